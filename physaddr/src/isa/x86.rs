//! x86-64, through iced.

use iced_x86::{
    Code, CodeSize, ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction as Decoded,
    InstructionInfoFactory, Mnemonic as M, OpAccess, OpKind, Register as R, UsedMemory,
};
use physaddr_common::abi::Op;
use physaddr_common::flags;
use physaddr_common::recipe::Operation;

use super::flags::{Condition, FlagEffect, FlagSource, FlagTest};
use super::{
    Anchor, Assignment, Convention, Extend, Flow, Formula, Index, Instruction, Isa, MemoryAccess, Operand,
    Outline, Register, Sum, Update,
};

/// The words of `pt_regs`, in the order of the encoding: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8…
const SLOTS: [Register; 16] = [10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0];
const RAX: Register = SLOTS[0];
const RCX: Register = SLOTS[1];
const RSP: Register = SLOTS[4];
const RBP: Register = SLOTS[5];

const ODDLY_ADDRESSED: &[M] = &[M::Xlatb, M::Enter, M::Tileloadd, M::Tileloaddt1, M::Tilestored, M::Clzero];
const PREFETCHES: &[M] = &[M::Prefetcht0, M::Prefetcht1, M::Prefetcht2, M::Prefetchnta, M::Prefetchw];
const MASKED_MOVES: &[M] =
    &[M::Vmaskmovps, M::Vmaskmovpd, M::Vpmaskmovd, M::Vpmaskmovq, M::Maskmovdqu, M::Vmaskmovdqu, M::Maskmovq];

pub struct X86;

impl Isa for X86 {
    fn decode<'a>(&self, bytes: &'a [u8], address: u64) -> Box<dyn Iterator<Item = Instruction> + 'a> {
        let mut factory = InstructionInfoFactory::new();
        Box::new(decoder(bytes, address).into_iter().map(move |decoded| {
            let rest = bytes.get(decoded.next_ip().wrapping_sub(address) as usize..).unwrap_or_default();
            lift(&decoded, &mut factory, rest)
        }))
    }

    fn outline(&self, bytes: &[u8], address: u64) -> Vec<Outline> {
        let mut is_backwards = false;
        let mut outline = |decoded: Decoded| {
            let (address, length, mnemonic) = (decoded.ip(), decoded.len().max(1) as u8, decoded.mnemonic());
            is_backwards = mnemonic == M::Std || (is_backwards && mnemonic != M::Cld);
            if decoded.is_invalid() || (is_backwards && decoded.is_string_instruction()) {
                return Outline::doubtful(address, length);
            }
            let (flow, is_padding) = (flow(&decoded), is_padding(mnemonic));
            // An address needs four bytes. A `call` or a branch has its own in `flow`.
            let may_name_address: bool = length > 4
                && matches!(flow, Flow::Next | Flow::IndirectJump | Flow::Call(None))
                && (decoded.memory_displacement64() >= 0x10000 && decoded.memory_displacement64() as i64 > 0
                    || decoded.is_ip_rel_memory_operand()
                    || decoded.try_immediate(1).is_ok_and(|number| number >= 0x10000));
            Outline { address, length, flow, is_padding, is_doubtful: false, may_name_address }
        };
        let (mut decoder, mut outlines) = (decoder(bytes, address), Vec::new());
        while decoder.can_decode() {
            // A JIT leaves zeros between its routines. They decode as a store, which nobody emits, and an odd number of
            // them would swallow the next routine's first bytes.
            let rest = &bytes[decoder.position()..];
            let zeros = match rest.iter().take(usize::from(u8::MAX)).take_while(|byte| **byte == 0).count() {
                // The rest of a long run must not be one byte.
                255 => 253,
                zeros => zeros,
            };
            if zeros >= 2 && decoder.set_position(decoder.position() + zeros).is_ok() {
                outlines.push(Outline::doubtful(decoder.ip(), zeros as u8));
                decoder.set_ip(decoder.ip().wrapping_add(zeros as u64));
            } else {
                outlines.push(outline(decoder.decode()));
            }
        }
        outlines
    }

    fn convention(&self) -> &'static Convention {
        &Convention {
            stack_pointer: RSP,
            frame_pointer: RBP,
            arguments: &[14, 13, 12, 11, 9, 8],
            result: RAX,
            preserved: 0b11_1111 | 1 << RSP,
            dwarf_registers: &[10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0],
            link: None,
        }
    }

    fn resync_bytes(&self) -> u64 {
        64
    }

    fn tls_start(&self, size: u64, align: u64) -> i64 {
        (size.checked_next_multiple_of(align.max(1)).unwrap_or(size) as i64).wrapping_neg()
    }

    fn traps_after_access(&self) -> bool {
        true
    }

    fn system_call(&self) -> &'static [u8] {
        &[0x0f, 0x05]
    }

    fn is_return(&self, code: &[u8]) -> bool {
        matches!(code, [0xc3, ..] | [0xf3, 0xc3, ..])
    }

    /// Pushes of a register, and direct jumps and branches.
    fn is_emulated(&self, code: &[u8]) -> bool {
        matches!(
            code,
            [0x50..=0x57 | 0x70..=0x7f | 0xe9 | 0xeb, ..] | [0x41, 0x50..=0x57, ..] | [0x0f, 0x80..=0x8f, ..]
        )
    }
}

fn decoder(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
}

fn is_padding(mnemonic: M) -> bool {
    matches!(mnemonic, M::Nop | M::Int3)
}

fn slot(register: R) -> Option<Register> {
    register.is_gpr().then(|| SLOTS.get(register.full_register().number()).copied()).flatten()
}

fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// `rest` is the code that follows it.
fn lift(decoded: &Decoded, factory: &mut InstructionInfoFactory, rest: &[u8]) -> Instruction {
    // APX adds registers that `pt_regs` lacks.
    let is_extended = |register: R| register.is_gpr() && slot(register).is_none();
    let info = factory.info(decoded);
    if decoded.is_invalid() || info.used_registers().iter().any(|used| is_extended(used.register())) {
        return Instruction::undecoded(decoded.ip(), decoded.len().max(1) as u8);
    }
    let mask_of = |is_wanted: fn(OpAccess) -> bool| {
        let wanted = info.used_registers().iter().filter(|used| is_wanted(used.access()));
        wanted.filter_map(|used| slot(used.register())).fold(0, |mask, register| mask | 1 << register)
    };
    let mut lifted = Instruction {
        address: decoded.ip(),
        length: decoded.len() as u8,
        flow: flow(decoded),
        condition: flag_test(decoded).filter(|_| decoded.is_jcc_short_or_near()).map(Condition::Flags),
        target: operand(decoded, 0)
            .filter(|_| decoded.is_jmp_near_indirect() || decoded.is_call_near_indirect()),
        flags: flag_effect(decoded),
        written: mask_of(is_write),
        read: mask_of(|access| access != OpAccess::Write),
        reads_flags: decoded.rflags_read() != 0,
        added: added(decoded),
        is_prefetch: PREFETCHES.contains(&decoded.mnemonic()),
        is_pause: decoded.mnemonic() == M::Pause,
        fuses: matches!(decoded.mnemonic(), M::Cmp | M::Test),
        update: update(decoded),
        is_fence: is_fence(decoded),
        is_padding: is_padding(decoded.mnemonic()),
        ..Instruction::default()
    };
    for memory in info.used_memory().iter().filter(|memory| memory.access() != OpAccess::NoMemAccess) {
        match access(decoded, memory) {
            Some(access) => lifted.accesses.push(access),
            None => lifted.opaque = true,
        }
    }
    if decoded.is_string_instruction() {
        lifted.repeat = (decoded.has_rep_prefix() || decoded.has_repne_prefix()).then_some(RCX);
    }
    if lifted.opaque {
        lifted.accesses.clear();
    }
    if lifted.fuses && !lifted.accesses.is_empty() && is_nil_check(decoded, rest) {
        (lifted.accesses[0].size, lifted.fuses, lifted.flags) = (0, false, FlagEffect::Unknown);
    }
    lifted.assignments.extend(assignment(decoded));
    let moved = |register: Register, from: Register, by: i64| Assignment {
        register,
        formula: Formula::Sum(Sum::plus(from, by)),
        narrow: false,
    };
    match decoded.mnemonic() {
        M::Push | M::Pop if decoded.op0_register() != R::RSP => {
            lifted.assignments.push(moved(RSP, RSP, decoded.stack_pointer_increment().into()));
        }
        M::Leave if decoded.code() == Code::Leaveq => lifted.assignments.push(moved(RSP, RBP, 8)),
        _ if decoded.is_string_instruction() && lifted.repeat.is_none() => {
            let pointers =
                lifted.accesses.iter().filter_map(|access| Some((access.address.base?, access.size)));
            lifted.assignments.extend(pointers.map(|(base, size)| moved(base, base, size.into())));
        }
        _ => {}
    }
    lifted
}

fn added(decoded: &Decoded) -> Option<Operand> {
    match (decoded.mnemonic(), operand(decoded, 0)?, operand(decoded, 1)) {
        (M::Add, Operand::Memory, added) => added,
        (M::Sub, Operand::Memory, Some(Operand::Constant(taken))) => {
            Some(Operand::Constant(taken.wrapping_neg()))
        }
        (M::Inc, Operand::Memory, _) => Some(Operand::Constant(1)),
        (M::Dec, Operand::Memory, _) => Some(Operand::Constant(-1)),
        _ => None,
    }
}

fn update(decoded: &Decoded) -> Option<Update> {
    match decoded.mnemonic() {
        M::Xchg | M::Bts => Some(Update::Exchange),
        M::Cmpxchg | M::Cmpxchg8b | M::Cmpxchg16b => Some(Update::CompareExchange(RAX)),
        _ => decoded.has_lock_prefix().then_some(Update::Arithmetic),
    }
}

/// Compilers and HotSpot prefer a locked no-op on the stack to `mfence`.
fn is_fence(decoded: &Decoded) -> bool {
    match decoded.mnemonic() {
        M::Mfence | M::Sfence => true,
        M::Add | M::Or => {
            decoded.has_lock_prefix()
                && decoded.memory_base() == R::RSP
                && decoded.try_immediate(1).is_ok_and(|value| value == 0)
        }
        _ => false,
    }
}

/// Go and HotSpot compare with memory only so that a bad pointer faults, and never look at the flags.
fn is_nil_check(comparison: &Decoded, rest: &[u8]) -> bool {
    const LOOK_AHEAD: usize = 8;
    let is_gos_form = comparison.code() == Code::Test_rm8_r8 && comparison.op1_register() == R::AL;
    for next in decoder(rest, 0).into_iter().take(LOOK_AHEAD) {
        if next.rflags_read() != 0 {
            return false;
        }
        match next.flow_control() {
            FlowControl::Next if matches!(next.mnemonic(), M::Cmp | M::Test | M::Add | M::Sub | M::Xor) => {
                return true;
            }
            FlowControl::Next => {}
            _ => break,
        }
    }
    is_gos_form
}

fn flow(decoded: &Decoded) -> Flow {
    let target = (decoded.op0_kind() == OpKind::NearBranch64).then(|| decoded.near_branch_target());
    match (decoded.flow_control(), target) {
        (FlowControl::Next, _) => Flow::Next,
        (FlowControl::ConditionalBranch | FlowControl::XbeginXabortXend, Some(target)) => {
            Flow::Branch(target)
        }
        (FlowControl::UnconditionalBranch, Some(target)) => Flow::Jump(target),
        (FlowControl::IndirectBranch, _) => Flow::IndirectJump,
        (FlowControl::Call | FlowControl::IndirectCall | FlowControl::XbeginXabortXend, _) => {
            Flow::Call(target)
        }
        _ => Flow::Stop,
    }
}

/// The table of a conditional instruction.
fn flag_test(decoded: &Decoded) -> Option<u32> {
    use ConditionCode as C;
    let code = decoded.condition_code();
    let test = match code {
        C::e | C::ne => FlagTest::Equal,
        C::b | C::ae => FlagTest::Below,
        C::be | C::a => FlagTest::BelowOrEqual,
        C::s | C::ns => FlagTest::Negative,
        C::l | C::ge => FlagTest::Less,
        C::le | C::g => FlagTest::LessOrEqual,
        C::o | C::no => FlagTest::Overflow,
        C::p | C::np => FlagTest::EvenParity,
        C::None => return None,
    };
    let is_negated = matches!(code, C::ne | C::ae | C::a | C::ns | C::ge | C::g | C::no | C::np);
    Some(test.table(is_negated))
}

fn operand(decoded: &Decoded, index: u32) -> Option<Operand> {
    match decoded.try_op_kind(index).ok()? {
        _ if index >= decoded.op_count() => None,
        OpKind::Register if matches!(decoded.op_register(index), R::AH | R::BH | R::CH | R::DH) => None,
        OpKind::Register => slot(decoded.op_register(index)).map(Operand::Register),
        OpKind::Memory => Some(Operand::Memory),
        _ => decoded.try_immediate(index).ok().map(|value| Operand::Constant(value as i64)),
    }
}

fn flag_effect(decoded: &Decoded) -> FlagEffect {
    const OF_A_RESULT: u64 = flags::ZERO | flags::SIGN | flags::PARITY;
    if decoded.rflags_modified() == 0 {
        return FlagEffect::Unchanged;
    }
    let (source, known) = match (decoded.mnemonic(), operand(decoded, 0), operand(decoded, 1)) {
        (M::Cmp | M::Sub, Some(left @ Operand::Register(_)), Some(right))
        | (M::Cmp, Some(left), Some(right)) => (FlagSource::Difference(left, right), flags::ALL),
        (M::Test, Some(left), Some(right)) => (FlagSource::Conjunction(left, right), flags::ALL),
        (M::And | M::Or | M::Xor, Some(result), _) => (FlagSource::Result(result), flags::ALL),
        (M::Add | M::Sub | M::Adc | M::Sbb | M::Inc | M::Dec | M::Neg, Some(result), _) => {
            (FlagSource::Result(result), OF_A_RESULT)
        }
        (M::Shl | M::Shr | M::Sar, Some(result), Some(Operand::Constant(count))) if count & 31 != 0 => {
            (FlagSource::Result(result), OF_A_RESULT)
        }
        _ => return FlagEffect::Unknown,
    };
    let is_memory = decoded.op0_kind() == OpKind::Memory;
    let bytes = if is_memory { decoded.memory_size().size() } else { decoded.op0_register().size() };
    FlagEffect::Set { source, bytes: bytes as u8, known }
}

fn sum(base: R, index: R, scale: u32, offset: u64) -> Option<Sum> {
    let optional = |register: R| if register == R::None { Some(None) } else { slot(register).map(Some) };
    let index = optional(index)?.map(|index| Index::scaled(index, scale.max(1).ilog2() as u8));
    Some(Sum { anchor: Anchor::None, base: optional(base)?, index, offset: offset as i64 })
}

/// The explicit memory operand, as `lea` would compute it.
fn operand_sum(decoded: &Decoded) -> Option<Sum> {
    match decoded.memory_base() {
        R::RIP => Some(Sum::anchored(Anchor::Code, decoded.memory_displacement64() as i64)),
        base if base.is_gpr32() || decoded.memory_index().is_gpr32() || base == R::EIP => None,
        base => {
            sum(base, decoded.memory_index(), decoded.memory_index_scale(), decoded.memory_displacement64())
        }
    }
}

/// The ABI has the thread pointer point at itself.
fn reads_thread_pointer(decoded: &Decoded) -> bool {
    decoded.op1_kind() == OpKind::Memory
        && decoded.memory_segment() == R::FS
        && decoded.memory_size().size() == 8
        && operand_sum(decoded) == Some(Sum::default())
        && !physaddr_common::arch::is_kernel(decoded.ip())
}

fn in_segment(sum: Sum, segment: R, ip: u64) -> Option<Sum> {
    match (segment, physaddr_common::arch::is_kernel(ip)) {
        (R::FS, false) if sum.anchor == Anchor::None => Some(Sum { anchor: Anchor::Thread, ..sum }),
        // The kernel's per-CPU data. Its code never moves, so an address relative to that is a constant.
        (R::GS, true) => Some(Sum { anchor: Anchor::Thread, ..sum }),
        // A task's own `gs` base is in no place that a sample can read it from.
        (R::FS | R::GS, _) => None,
        _ => Some(sum),
    }
}

fn access(decoded: &Decoded, memory: &UsedMemory) -> Option<MemoryAccess> {
    let mnemonic = decoded.mnemonic();
    // A bit offset in a register moves the address; these others have addressing of their own.
    let is_odd = (matches!(mnemonic, M::Bt | M::Bts | M::Btr | M::Btc)
        && decoded.op1_kind() == OpKind::Register)
        || ODDLY_ADDRESSED.contains(&mnemonic);
    if is_odd || memory.address_size() != CodeSize::Code64 {
        return None;
    }
    let address = if decoded.is_ip_rel_memory_operand() && memory.base() != R::RSP {
        operand_sum(decoded)?
    } else {
        sum(memory.base(), memory.index(), memory.scale(), memory.displacement())?
    };
    let is_masked = decoded.op_mask() != R::None || MASKED_MOVES.contains(&mnemonic);
    let size =
        if decoded.is_string_instruction() { decoded.memory_size() } else { memory.memory_size() }.size();
    let op = if decoded.has_lock_prefix() || mnemonic == M::Xchg {
        Op::Atomic
    } else if is_write(memory.access()) {
        Op::Write
    } else {
        Op::Read
    };
    Some(MemoryAccess {
        address: in_segment(address, memory.segment(), decoded.ip())?,
        size: if is_masked || size > 64 { 0 } else { size as u8 },
        op,
        stored: match mnemonic {
            M::Mov if op == Op::Write => operand(decoded, 1),
            M::Push if op == Op::Write => operand(decoded, 0).filter(|pushed| *pushed != Operand::Memory),
            _ => None,
        },
        is_return_address: mnemonic == M::Ret || (mnemonic == M::Call && op == Op::Write),
    })
}

fn assignment(decoded: &Decoded) -> Option<Assignment> {
    if decoded.mnemonic() == M::Cdqe {
        let formula = Formula::Extend(RAX, Extend { bits: 32, signed: true });
        return Some(Assignment { register: RAX, formula, narrow: false });
    }
    let Some(Operand::Register(register)) = operand(decoded, 0) else { return None };
    if decoded.op0_register().size() < 4 {
        return None;
    }
    let narrow = decoded.op0_register().size() == 4;
    let immediate = decoded.try_immediate(decoded.op_count() - 1).ok();
    let constant = immediate.map(|value| if narrow { i64::from(value as i32) } else { value as i64 });
    let source = if let Some(Operand::Register(source)) = operand(decoded, 1) { Some(source) } else { None };
    let count = constant.map(|count| count as u8 & if narrow { 31 } else { 63 });
    let combined = |index: Register, negated: bool| Sum {
        index: Some(Index { negated, ..Index::scaled(index, 0) }),
        ..Sum::plus(register, 0)
    };
    let signed = matches!(decoded.mnemonic(), M::Movsx | M::Movsxd);
    let formula = match (decoded.mnemonic(), source, constant) {
        (M::Lea, ..) => Formula::Sum(operand_sum(decoded)?),
        (M::Mov, ..) if reads_thread_pointer(decoded) => Formula::Sum(Sum::anchored(Anchor::Thread, 0)),
        (M::Mov | M::Movzx | M::Movsx | M::Movsxd, ..) if decoded.op1_kind() == OpKind::Memory => {
            let address = in_segment(operand_sum(decoded)?, decoded.memory_segment(), decoded.ip())?;
            Formula::Load { address, bytes: decoded.memory_size().size() as u8, signed }
        }
        (M::Add, ..) if reads_thread_pointer(decoded) => {
            Formula::Sum(Sum { anchor: Anchor::Thread, ..Sum::plus(register, 0) })
        }
        (M::Mov, Some(source), _) => Formula::Sum(Sum::plus(source, 0)),
        (M::Mov, _, Some(constant)) => Formula::constant(constant),
        (M::Movzx | M::Movsx | M::Movsxd, Some(source), _) => {
            Formula::Extend(source, Extend { bits: decoded.op1_register().size() as u8 * 8, signed })
        }
        (M::Xor | M::Sub, Some(source), _) if source == register => Formula::Sum(Sum::default()),
        (M::Add, Some(source), _) => Formula::Sum(combined(source, false)),
        (M::Sub, Some(source), _) => Formula::Sum(combined(source, true)),
        (M::Add, _, Some(constant)) => Formula::Sum(Sum::plus(register, constant)),
        (M::Sub, _, Some(constant)) => Formula::Sum(Sum::plus(register, constant.wrapping_neg())),
        (M::Inc, ..) => Formula::Sum(Sum::plus(register, 1)),
        (M::Dec, ..) => Formula::Sum(Sum::plus(register, -1)),
        (M::And, _, Some(mask)) => Formula::with_constant(Operation::And, register, mask),
        (M::Imul, Some(source), Some(factor)) => Formula::with_constant(Operation::Multiply, source, factor),
        (M::Shl | M::Sal, ..) => {
            Formula::Sum(Sum { index: Some(Index::scaled(register, count?)), ..Sum::default() })
        }
        (M::Shr, ..) => Formula::with_constant(Operation::ShiftRight, register, count?.into()),
        (M::Sar, ..) => Formula::with_constant(Operation::ShiftRightSigned, register, count?.into()),
        (M::Pop, ..) => Formula::Load { address: Sum::plus(RSP, 0), bytes: 8, signed: false },
        (M::Not, ..) => Formula::with_constant(Operation::Xor, register, -1),
        (M::Neg, ..) => Formula::Sum(Sum { base: None, ..combined(register, true) }),
        // Only `cmov` has a condition and two operands.
        _ if decoded.op_count() == 2
            && let Some(table) = flag_test(decoded) =>
        {
            Formula::Select(table, operand(decoded, 1)?, Operand::Register(register))
        }
        (mnemonic, ..) if decoded.op_count() == 2 => {
            let operation = match mnemonic {
                M::Add => Operation::Add,
                M::Sub => Operation::Subtract,
                M::And => Operation::And,
                M::Or => Operation::Or,
                M::Xor => Operation::Xor,
                M::Imul => Operation::Multiply,
                _ => return None,
            };
            Formula::Combine(operation, register, operand(decoded, 1)?)
        }
        _ => return None,
    };
    Some(Assignment { register, formula, narrow })
}
