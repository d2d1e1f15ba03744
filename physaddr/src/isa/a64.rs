//! A64. Loads and stores are few and regular classes of encoding, so they are read by bit field.
//! An access that is not listed here, as of SVE or the memory-copy instructions, has no known address.

use physaddr_common::abi::Op;
use physaddr_common::flags;
use physaddr_common::recipe::Operation;

use super::flags::{Condition, FlagEffect, FlagSource, FlagTest};
use super::{
    Anchor, Assignment, Convention, Extend, Flow, Formula, Index, Instruction, Isa, MemoryAccess, Operand,
    Register, Sum, Update,
};

/// As a base it is the stack pointer, and in most other places it reads as zero.
const SP_OR_ZERO: Register = 31;
const LINK: Register = 30;

pub struct A64;

impl Isa for A64 {
    fn decode<'a>(&self, bytes: &'a [u8], address: u64) -> Box<dyn Iterator<Item = Instruction> + 'a> {
        Box::new(bytes.as_chunks().0.iter().enumerate().map(move |(index, word)| {
            let address = address.wrapping_add(index as u64 * 4);
            let (flow, flags) = (Flow::Next, FlagEffect::Unchanged);
            let lifted = Instruction { address, length: 4, flow, flags, ..Instruction::default() };
            let mut lifter = Lifter { word: u32::from_le_bytes(*word), lifted };
            lifter.lift().map_or_else(|| Instruction::undecoded(address, 4), |()| lifter.lifted)
        }))
    }

    fn convention(&self) -> &'static Convention {
        &Convention {
            stack_pointer: SP_OR_ZERO,
            frame_pointer: 29,
            arguments: &[0, 1, 2, 3, 4, 5, 6, 7],
            result: 0,
            preserved: 0xbff8_0000,
            dwarf_registers: &[
                0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
                26, 27, 28, 29, 30, 31,
            ],
            link: Some(LINK),
        }
    }

    fn resync_bytes(&self) -> u64 {
        0
    }

    fn tls_start(&self, _: u64, align: u64) -> i64 {
        align.max(16) as i64
    }

    /// `svc #0`.
    fn system_call(&self) -> &'static [u8] {
        &[0x01, 0, 0, 0xd4]
    }

    fn is_return(&self, code: &[u8]) -> bool {
        code.starts_with(&0xd65f_03c0_u32.to_le_bytes())
    }

    /// Direct jumps and branches.
    fn is_emulated(&self, code: &[u8]) -> bool {
        self.decode(code, 0).next().is_some_and(|first| first.flow.jump_target().is_some())
    }

    fn traps_after_access(&self) -> bool {
        false
    }
}

struct Lifter {
    word: u32,
    lifted: Instruction,
}

/// Fields of the word, and the effects that several classes share.
impl Lifter {
    fn bits(&self, from: u32, count: u32) -> u32 {
        self.word >> from & ((1 << count) - 1)
    }

    fn bit(&self, at: u32) -> bool {
        self.bits(at, 1) == 1
    }

    fn signed(&self, from: u32, count: u32) -> i64 {
        i64::from((self.word << (32 - from - count)) as i32 >> (32 - count))
    }

    fn is(&self, mask: u32, value: u32) -> bool {
        self.word & mask == value
    }

    fn register(&self, from: u32) -> Register {
        self.bits(from, 5) as Register
    }

    fn unless_zero(&self, from: u32) -> Option<Register> {
        Some(self.register(from)).filter(|register| *register != SP_OR_ZERO)
    }

    fn relative(&self, from: u32, count: u32) -> u64 {
        self.lifted.address.wrapping_add_signed(self.signed(from, count) * 4)
    }

    /// Each field is where a register's number starts.
    fn note_sources(&mut self, fields: &[u32]) {
        let sources = fields.iter().filter_map(|from| self.unless_zero(*from));
        self.lifted.read = sources.fold(0, |mask, register| mask | 1 << register);
    }

    fn clobber(&mut self, register: Option<Register>) {
        self.lifted.written |= register.map_or(0, |register| 1 << register);
    }

    fn assign(&mut self, register: Option<Register>, formula: Option<Formula>, narrow: bool) {
        self.clobber(register);
        if let (Some(register), Some(formula)) = (register, formula) {
            self.lifted.assignments.push(Assignment { register, formula, narrow });
        }
    }

    fn access(&mut self, address: Sum, size: u32, op: Op) {
        let access = MemoryAccess { address, size: size as u8, op, stored: None, is_return_address: false };
        self.lifted.accesses.push(access);
    }

    fn operand(&self, from: u32) -> Operand {
        self.unless_zero(from).map_or(Operand::Constant(0), Operand::Register)
    }

    /// Only a subtraction's carry is a borrow, so the others give only the sign and zero flags.
    fn set_flags(&mut self, source: Option<FlagSource>) {
        let known = match source {
            Some(FlagSource::Difference(..)) => flags::ALL & !flags::PARITY,
            _ => flags::ZERO | flags::SIGN,
        };
        let bytes = if self.bit(31) { 8 } else { 4 };
        self.lifted.flags =
            source.map_or(FlagEffect::Unknown, |source| FlagEffect::Set { source, bytes, known });
    }

    fn result_as_flag_source(&self) -> Option<FlagSource> {
        self.unless_zero(0).map(|result| FlagSource::Result(Operand::Register(result)))
    }

    /// For an instruction of which nothing is known but that it does not jump.
    fn give_up(&mut self, uses_memory: bool) {
        let undecoded = Instruction::undecoded(self.lifted.address, 4);
        self.lifted = Instruction { flow: Flow::Next, opaque: uses_memory, ..undecoded };
    }

    fn write_back(&mut self, sum: Sum) {
        let base = self.register(5);
        // Loading into the base as well is unpredictable.
        let formula = (!self.lifted.writes(base)).then_some(Formula::Sum(sum));
        self.lifted.assignments.retain(|assignment| assignment.register != base);
        self.assign(Some(base), formula, false);
    }

    fn extended_index(&self, shift: u32) -> Option<Index> {
        let extend = Some(Extend { bits: 8 << self.bits(13, 2), signed: self.bit(15) })
            .filter(|extend| extend.bits < 64);
        self.unless_zero(16).map(|register| Index { extend, ..Index::scaled(register, shift as u8) })
    }

    fn lift(&mut self) -> Option<()> {
        match self.bits(25, 4) {
            0b1000 | 0b1001 => {
                self.note_sources(&[5]);
                self.immediate_arithmetic()
            }
            0b1010 | 0b1011 => self.control()?,
            0b0100 | 0b0110 | 0b1100 | 0b1110 => self.load_or_store().unwrap_or_else(|| self.give_up(true)),
            // SVE, whose loads and stores have the top bit.
            0b0010 => self.give_up(self.bit(31)),
            0b0101 | 0b1101 => {
                // A multiplication adds a third register. A selection reads the flags.
                self.note_sources(if self.bits(24, 5) == 0b11011 { &[5, 10, 16] } else { &[5, 16] });
                self.lifted.reads_flags = self.is(0x1fe0_0000, 0x1a80_0000);
                self.register_arithmetic()
            }
            0b0111 | 0b1111 => self.vector_arithmetic(),
            _ => return None,
        }
        Some(())
    }
}

/// Loads and stores.
impl Lifter {
    fn load_or_store(&mut self) -> Option<()> {
        if self.is(0x3f00_0000, 0x0800_0000) {
            self.exclusive_or_ordered()
        } else if self.is(0xbe00_0000, 0x0c00_0000) {
            self.vector_structures()
        } else if self.is(0x3b00_0000, 0x1800_0000) {
            self.literal()
        } else if self.is(0x3a00_0000, 0x2800_0000) {
            self.pair()
        } else if self.is(0x3f20_0c00, 0x3820_0000) {
            self.atomic()
        } else if self.is(0x3f20_0c00, 0x1900_0000) {
            self.transfer(Sum::plus(self.register(5), self.signed(12, 9)))
        } else if self.is(0x3a00_0000, 0x3800_0000) {
            self.single()
        } else {
            None
        }
    }

    fn scale(&self) -> u32 {
        if self.bit(26) && self.bit(23) { 4 } else { self.bits(30, 2) }
    }

    fn single(&mut self) -> Option<()> {
        let base = self.register(5);
        if self.bit(24) {
            return self.transfer(Sum::plus(base, i64::from(self.bits(10, 12) << self.scale())));
        }
        let moved = Sum::plus(base, self.signed(12, 9));
        match (self.bit(21), self.bits(10, 2)) {
            (true, 0b10) if self.bit(14) => self.transfer(Sum {
                index: self.extended_index(self.scale() * self.bits(12, 1)),
                ..Sum::plus(base, 0)
            }),
            (true, _) => None,
            (false, 0b01) => self.transfer(Sum::plus(base, 0)).map(|()| self.write_back(moved)),
            (false, 0b11) => self.transfer(moved).map(|()| self.write_back(moved)),
            (false, _) => self.transfer(moved),
        }
    }

    /// One register to or from `address`.
    fn transfer(&mut self, address: Sum) -> Option<()> {
        let (size, operation, bytes) = (self.bits(30, 2), self.bits(22, 2), 1 << self.scale());
        match (self.bit(26), size, operation) {
            (true, 1.., 2..) | (false, 2.., 3) => return None,
            (true, ..) => self.access(address, bytes, if self.bit(22) { Op::Read } else { Op::Write }),
            (false, 3, 2) => self.lifted.is_prefetch = true,
            (false, _, 0) => {
                self.access(address, bytes, Op::Write);
                self.lifted.accesses[0].stored = Some(self.operand(0));
            }
            // A nil check: Go loads a byte into its scratch register, and others load into the zero register.
            (false, ..) if self.is(0xffff_fc1f, 0x3980_001b) || self.unless_zero(0).is_none() => {
                self.access(address, 0, Op::Read);
                self.clobber(self.unless_zero(0));
            }
            (false, ..) => {
                self.access(address, bytes, Op::Read);
                let load = Formula::Load { address, bytes: bytes as u8, signed: operation >= 2 };
                self.assign(self.unless_zero(0), Some(load), operation == 3);
            }
        }
        Some(())
    }

    fn literal(&mut self) -> Option<()> {
        let bytes = match (self.bit(26), self.bits(30, 2)) {
            (false, 3) => return Some(()),
            (true, 3) => return None,
            (false, 2) => 4,
            (_, size) => 4 << size,
        };
        self.access(Sum::anchored(Anchor::Code, self.relative(5, 19) as i64), bytes, Op::Read);
        self.clobber(self.unless_zero(0).filter(|_| !self.bit(26)));
        Some(())
    }

    fn pair(&mut self) -> Option<()> {
        let (is_vector, is_load) = (self.bit(26), self.bit(22));
        let bytes = match (is_vector, self.bits(30, 2)) {
            (_, 3) => return None,
            (true, size) => 4 << size,
            (false, 1) if !is_load => return None,
            (false, size) => 4 << (size / 2),
        };
        let moved = Sum::plus(self.register(5), self.signed(15, 7) * i64::from(bytes));
        let address = if self.bits(23, 2) == 0b01 { Sum { offset: 0, ..moved } } else { moved };
        self.access(address, 2 * bytes, if is_load { Op::Read } else { Op::Write });
        for (field, offset) in [(0, address.offset), (10, address.offset + i64::from(bytes))] {
            let address = Sum { offset, ..address };
            let load = Formula::Load { address, bytes: bytes as u8, signed: self.bit(30) };
            self.assign(self.unless_zero(field).filter(|_| is_load && !is_vector), Some(load), false);
        }
        if self.bit(23) {
            self.write_back(moved);
        }
        Some(())
    }

    fn exclusive_or_ordered(&mut self) -> Option<()> {
        let (size, is_load) = (self.bits(30, 2), self.bit(22));
        let (bytes, op, results) = match (self.bit(23), self.bit(21)) {
            (true, false) if is_load => (1 << size, Op::Read, [self.unless_zero(0), None]),
            (true, false) => (1 << size, Op::Write, [None, None]),
            (true, true) => (1 << size, Op::Atomic, [self.unless_zero(16), None]),
            (false, true) if size < 2 => {
                (8 << size, Op::Atomic, [self.unless_zero(16), Some(self.register(16) | 1)])
            }
            // An exclusive load may be a wait for a change. The store is what makes it an update.
            (false, is_pair) if is_load => {
                (1 << (size + u32::from(is_pair)), Op::Read, [self.unless_zero(0), self.unless_zero(10)])
            }
            (false, is_pair) => (1 << (size + u32::from(is_pair)), Op::Atomic, [self.unless_zero(16), None]),
        };
        if self.bit(21) && (self.bit(23) || size < 2) {
            self.lifted.update = Some(Update::CompareExchange(self.register(16)));
        }
        self.access(Sum::plus(self.register(5), 0), bytes, op);
        results.into_iter().for_each(|register| self.clobber(register));
        Some(())
    }

    fn atomic(&mut self) -> Option<()> {
        let op = match self.bits(12, 4) {
            0..=8 => Op::Atomic,
            0b1100 => Op::Read,
            _ => return None,
        };
        self.lifted.update = Some(if self.bit(15) { Update::Exchange } else { Update::Arithmetic });
        self.access(Sum::plus(self.register(5), 0), 1 << self.bits(30, 2), op);
        self.clobber(self.unless_zero(0));
        Some(())
    }

    fn vector_structures(&mut self) -> Option<()> {
        let bytes = if self.bit(24) {
            let registers = (self.bits(13, 1) << 1 | self.bits(21, 1)) + 1;
            let element_shift = match self.bits(14, 2) {
                2 => 2 + self.bits(10, 1),
                3 => self.bits(10, 2),
                scale => scale,
            };
            registers << element_shift
        } else {
            let registers =
                [4, 0, 4, 0, 3, 0, 3, 1, 2, 0, 2].get(self.bits(12, 4) as usize).filter(|_| !self.bit(21))?;
            registers * (8 << self.bits(30, 1))
        };
        if bytes == 0 || (!self.bit(23) && self.register(16) != 0) {
            return None;
        }
        let address = Sum::plus(self.register(5), 0);
        self.access(address, bytes, if self.bit(22) { Op::Read } else { Op::Write });
        if self.bit(23) {
            self.write_back(match self.unless_zero(16) {
                Some(step) => Sum { index: Some(Index::scaled(step, 0)), ..address },
                None => Sum { offset: bytes.into(), ..address },
            });
        }
        Some(())
    }
}

/// Everything else: where control goes, and which registers change.
impl Lifter {
    fn control(&mut self) -> Option<()> {
        self.lifted.flow = if self.is(0x7c00_0000, 0x1400_0000) {
            let target = self.relative(0, 26);
            if self.bit(31) { Flow::Call(Some(target)) } else { Flow::Jump(target) }
        } else if self.is(0xff00_0000, 0x5400_0000) {
            self.lifted.condition = self.flag_test(0).map(Condition::Flags);
            Flow::Branch(self.relative(5, 19))
        } else if self.is(0x7e00_0000, 0x3400_0000) {
            self.test_bits(if self.bit(31) { u64::MAX } else { u32::MAX.into() });
            Flow::Branch(self.relative(5, 19))
        } else if self.is(0x7e00_0000, 0x3600_0000) {
            self.test_bits(1 << (self.bits(31, 1) << 5 | self.bits(19, 5)));
            Flow::Branch(self.relative(5, 14))
        } else if self.is(0xfe00_0000, 0xd600_0000) {
            // The forms that authenticate their pointer go to other bits than the register's.
            self.lifted.target = self.is(0xffdf_fc1f, 0xd61f_0000).then(|| self.operand(5));
            [Flow::IndirectJump, Flow::Call(None)]
                .get(self.bits(21, 3) as usize)
                .copied()
                .unwrap_or(Flow::Stop)
        } else if self.is(0xffe0_001f, 0xd400_0001) {
            Flow::Call(None)
        } else if self.is(0xffc0_0000, 0xd500_0000) {
            return self.system();
        } else {
            return None;
        };
        Some(())
    }

    /// The table of the condition whose code starts at this bit.
    fn flag_test(&self, from: u32) -> Option<u32> {
        use FlagTest::{Below, BelowOrEqual, Equal, Less, LessOrEqual, Negative, Overflow};
        // Each with whether the even code of its pair is the negation.
        const TESTS: [(FlagTest, bool); 7] = [
            (Equal, false),
            (Below, true),
            (Negative, false),
            (Overflow, false),
            (BelowOrEqual, true),
            (Less, true),
            (LessOrEqual, true),
        ];
        let (test, is_negated) = TESTS.get(self.bits(from + 1, 3) as usize)?;
        Some(test.table(*is_negated != self.bit(from)))
    }

    fn test_bits(&mut self, mask: u64) {
        let holds_on_zero = !self.bit(24);
        self.lifted.condition =
            self.unless_zero(0).map(|register| Condition::Bits { register, mask, holds_on_zero });
    }

    fn system(&mut self) -> Option<()> {
        const READ_THREAD_POINTER: u32 = 0xd53b_d040;
        const ZERO_BLOCK: u32 = 0xd50b_7420;
        const NOP: u32 = 0xd503_201f;
        // `yield`, `wfe` and `isb`. Runtimes use the last because `yield` takes no time on most cores.
        self.lifted.is_pause = [0xd503_203f, 0xd503_205f, 0xd503_3fdf].contains(&self.word);
        if self.is(!31, READ_THREAD_POINTER) {
            self.assign(self.unless_zero(0), Some(Formula::Sum(Sum::anchored(Anchor::Thread, 0))), false);
        } else if self.bit(21) {
            self.clobber(self.unless_zero(0));
        } else if self.is(!31, ZERO_BLOCK) {
            // The block's size is the machine's choice.
            self.access(Sum { base: self.unless_zero(0), ..Sum::default() }, 0, Op::Write);
        } else if self.bits(19, 2) == 1 {
            // Other cache maintenance.
            return None;
        } else if self.is(0xffff_f0df, 0xd503_309f) {
            // `dsb` and `dmb`. Those that order only loads wait for no store.
            self.lifted.is_fence = self.bit(9);
        } else if self.word == NOP {
            self.lifted.is_padding = true;
        } else if self.is(0xffff_f01f, NOP) {
            // Some hints sign or check these registers.
            self.lifted.written |= 1 << LINK | 1 << 17;
        } else {
            self.lifted.flags = FlagEffect::Unknown;
        }
        Some(())
    }

    fn immediate_arithmetic(&mut self) {
        let (narrow, source) = (!self.bit(31), self.unless_zero(5));
        let mut result = self.unless_zero(0);
        let formula = match self.bits(23, 3) {
            0b000 | 0b001 => {
                let (offset, pc) =
                    (self.signed(5, 19) << 2 | i64::from(self.bits(29, 2)), self.lifted.address as i64);
                let address = if self.bit(31) {
                    (pc & !0xfff).wrapping_add(offset << 12)
                } else {
                    pc.wrapping_add(offset)
                };
                return self.assign(result, Some(Formula::Sum(Sum::anchored(Anchor::Code, address))), false);
            }
            0b010 => {
                let (left, constant) =
                    (self.register(5), i64::from(self.bits(10, 12) << (12 * self.bits(22, 1))));
                if self.bit(29) {
                    let compared =
                        FlagSource::Difference(Operand::Register(left), Operand::Constant(constant));
                    self.set_flags(if self.bit(30) { Some(compared) } else { self.result_as_flag_source() });
                } else {
                    result = Some(self.register(0));
                }
                Some(Formula::Sum(Sum::plus(left, if self.bit(30) { -constant } else { constant })))
            }
            0b011 => return self.clobber(Some(self.register(0))),
            0b100 => {
                let mask = self.logical_mask();
                if self.bits(29, 2) == 3 {
                    let tested =
                        |mask: i64| FlagSource::Conjunction(self.operand(5), Operand::Constant(mask));
                    self.set_flags(mask.map(tested));
                } else {
                    result = Some(self.register(0));
                }
                match (source, mask, self.bits(29, 2)) {
                    (Some(source), Some(mask), 0 | 3) => {
                        Some(Formula::with_constant(Operation::And, source, mask))
                    }
                    (None, Some(mask), 1) => Some(Formula::constant(mask)),
                    _ => None,
                }
            }
            0b101 if !self.bit(29) => {
                let constant = i64::from(self.bits(5, 16)) << (16 * self.bits(21, 2));
                Some(Formula::constant(if self.bit(30) { constant } else { !constant }))
            }
            0b110 => source.and_then(|source| self.bit_field(source)),
            _ => None,
        };
        self.assign(result, formula, narrow);
    }

    fn logical_mask(&self) -> Option<i64> {
        let length = (self.bits(22, 1) << 6 | (!self.bits(10, 6) & 63)).checked_ilog2()?;
        let width = 1 << length;
        let run = u64::MAX >> (63 - self.bits(10, 6) % width);
        let repeated = (0..64).step_by(width as usize).fold(0, |mask, at| mask | run << at);
        Some(repeated.rotate_right(self.bits(16, 6)) as i64)
    }

    /// The forms of `ubfm` and `sbfm` that compilers use for indices.
    fn bit_field(&self, source: Register) -> Option<Formula> {
        let (rotation, top, width) =
            (self.bits(16, 6) as u8, self.bits(10, 6) as u8, if self.bit(31) { 64 } else { 32 });
        let signed = *[Some(true), None, Some(false)].get(self.bits(29, 2) as usize)?.as_ref()?;
        let extend = Extend { bits: top + 1, signed };
        if rotation >= width || top >= width {
            None
        } else if rotation == 0 {
            Some(Formula::Extend(source, extend))
        } else if top < rotation {
            let index = Index { extend: Some(extend), ..Index::scaled(source, width - rotation) };
            Some(Formula::Sum(Sum { index: Some(index), ..Sum::default() }))
        } else {
            let shift = Formula::with_constant(Operation::ShiftRight, source, rotation.into());
            (top == width - 1 && !signed).then_some(shift)
        }
    }

    fn register_flags(&mut self) {
        let is_logical = self.is(0x1f00_0000, 0x0a00_0000);
        if !self.bit(29) || (is_logical && !self.bit(30)) {
            return;
        }
        let is_plain = self.bits(21, 3) == 0 && self.bits(10, 6) == 0;
        let source = match self.bits(24, 5) {
            0b01010 if is_plain => Some(FlagSource::Conjunction(self.operand(5), self.operand(16))),
            0b01011 if is_plain && self.bit(30) => {
                Some(FlagSource::Difference(self.operand(5), self.operand(16)))
            }
            0b01010 | 0b01011 => self.result_as_flag_source(),
            _ => None,
        };
        self.set_flags(source);
    }

    /// `csel`, `and`, `orr`, `eor` and `mul` of two plain registers.
    fn combination(&self) -> Option<Formula> {
        if self.is(0x7fe0_0c00, 0x1a80_0000) {
            return Some(Formula::Select(self.flag_test(12)?, self.operand(5), self.operand(16)));
        }
        let operation = if self.is(0x1fe0_fc00, 0x0a00_0000) {
            [Operation::And, Operation::Or, Operation::Xor, Operation::And][self.bits(29, 2) as usize]
        } else {
            self.is(0x7fe0_fc00, 0x1b00_7c00).then_some(Operation::Multiply)?
        };
        Some(Formula::Combine(operation, self.unless_zero(5)?, self.operand(16)))
    }

    fn register_arithmetic(&mut self) {
        self.register_flags();
        let mut result = self.unless_zero(0);
        let negate = |index: Option<Index>| index.map(|index| Index { negated: self.bit(30), ..index });
        let sum = if self.is(0x1fe0_0000, 0x0b20_0000) {
            result = if self.bit(29) { result } else { Some(self.register(0)) };
            let index = negate(self.extended_index(self.bits(10, 3)));
            Some(Sum { index, ..Sum::plus(self.register(5), 0) })
        } else if self.is(0x1fe0_0000, 0x0b00_0000) {
            let index = self.unless_zero(16).map(|register| Index::scaled(register, self.bits(10, 6) as u8));
            Some(Sum { base: self.unless_zero(5), index: negate(index), ..Sum::default() })
        } else if self.is(0x7fe0_ffe0, 0x2a00_03e0) {
            Some(Sum { base: self.unless_zero(16), ..Sum::default() })
        } else if self.is(0x1fe0_0000, 0x1a40_0000) {
            // A conditional compare has flags where others have a result.
            return;
        } else {
            // `irg` can write the stack pointer.
            result = if self.is(0xffe0_fc00, 0x9ac0_1000) { Some(self.register(0)) } else { result };
            None
        };
        self.assign(result, sum.map(Formula::Sum).or_else(|| self.combination()), !self.bit(31));
    }

    fn vector_arithmetic(&mut self) {
        let converts = self.is(0x5f20_fc00, 0x1e20_0000) || self.is(0x5f20_0000, 0x1e00_0000);
        let extracts = self.is(0xbfe0_ec00, 0x0e00_2c00);
        self.clobber(self.unless_zero(0).filter(|_| converts || extracts));
        // `fcmp`, `fccmp` and `fjcvtzs`.
        if self.is(0x5f20_3c00, 0x1e20_2000)
            || self.is(0x5f20_0c00, 0x1e20_0400)
            || self.is(0xffff_fc00, 0x1e7e_0000)
        {
            self.set_flags(None);
        }
    }
}
