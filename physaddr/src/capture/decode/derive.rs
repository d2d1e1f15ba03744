//! Expresses a register's value at one point of a path in terms of the registers at the interrupt.

use std::ops::Range;

use physaddr_common::abi::Op;
use physaddr_common::recipe::{
    CODE_PAGE, FIRST_TEMPORARY, LAST_TEMPORARY, MOST_STEPS, Operation, Step, THREAD_POINTER, ZERO,
};

use super::arrival::{Arrival, Guard};
use super::path::Path;
use crate::isa::{
    Anchor, Assignment, Comparison, Condition, Convention, Extend, Flow, Formula, Instruction, MemoryAccess,
    Register, Sum,
};
use crate::names::binary::ReturnAddress;

const STEP_CONSTANTS: Range<i64> = i32::MIN as i64..i32::MAX as i64;

/// A recipe register plus a constant that no step has added yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub register: u8,
    pub offset: i64,
}

impl Operand {
    fn of(register: u8) -> Self {
        Self { register, offset: 0 }
    }

    pub fn plus(self, offset: i64) -> Self {
        Self { offset: self.offset.wrapping_add(offset), ..self }
    }
}

/// How much of a value must be right.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Whole,
    LowHalf,
}

/// What a derivation may rest on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    /// The registers at the interrupt, and the frame.
    Registers,
    /// Those of them that the loop does not change.
    LoopConstants,
    /// Those, and any memory, which may have changed: good only for checking another derivation.
    Refetch,
}

/// One value that a register held: the register, the position that wrote it, and how it is wanted.
type Version = (Register, Option<usize>, Need, Method);

pub struct Deriver<'a> {
    convention: &'a Convention,
    path: &'a [&'a Instruction],
    now: usize,
    arrival: Arrival<'a>,
    /// The loop whose changing values the address in hand may not depend on.
    within_loop: &'a [Instruction],
    /// A register that is nonzero if the arrival's guard holds.
    guard: Option<u8>,
    /// The instruction whose address is in hand.
    subject: usize,
    method: Method,
    page: u64,
    frame_register: Option<Register>,
    steps: Vec<Step>,
    next_temporary: u8,
    /// `None` also marks a derivation in progress, which cuts cycles.
    derived: Vec<(Version, Option<Operand>)>,
}

/// Emitting steps.
impl<'a> Deriver<'a> {
    pub fn new(
        convention: &'a Convention,
        path: &'a Path<'a>,
        page: u64,
        frame_register: Option<Register>,
    ) -> Self {
        Self {
            convention,
            path: &path.instructions,
            now: path.now,
            arrival: path.arrival,
            within_loop: &[],
            guard: None,
            subject: 0,
            method: Method::Registers,
            page,
            frame_register,
            steps: Vec::new(),
            next_temporary: FIRST_TEMPORARY,
            derived: Vec::new(),
        }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// Keeps the steps that `build` adds only if it succeeds.
    pub fn attempt(&mut self, build: impl FnOnce(&mut Self) -> Option<()>) -> bool {
        let (steps, next_temporary, derived, guard) =
            (self.steps.len(), self.next_temporary, self.derived.len(), self.guard);
        let succeeded = build(self).is_some();
        if !succeeded {
            self.steps.truncate(steps);
            self.derived.truncate(derived);
            (self.next_temporary, self.guard) = (next_temporary, guard);
        }
        succeeded
    }

    pub fn push(&mut self, step: Step) -> Option<()> {
        (self.steps.len() < MOST_STEPS).then(|| self.steps.push(step))
    }

    fn compute(&mut self, operation: Operation, a: u8, b: u8, shift: u8, constant: i64) -> Option<Operand> {
        let into = Some(self.next_temporary).filter(|into| *into <= LAST_TEMPORARY && shift < 64)?;
        self.push(Step::compute(operation, into, a, b, shift, constant.try_into().ok()?))?;
        self.next_temporary += 1;
        Some(Operand::of(into))
    }

    /// The same value, with an offset in `offsets`.
    pub fn within(&mut self, value: Operand, offsets: Range<i64>) -> Option<Operand> {
        if offsets.contains(&value.offset) {
            Some(value)
        } else {
            self.compute(Operation::Add, value.register, ZERO, 0, value.offset)
        }
    }

    fn apply(&mut self, operation: Operation, value: Operand, shift: u8, constant: i64) -> Option<Operand> {
        let value = self.within(value, 0..1)?;
        self.compute(operation, value.register, ZERO, shift, constant)
    }

    fn extend(&mut self, value: Operand, extend: Extend) -> Option<Operand> {
        let operation = if extend.signed { Operation::SignExtend } else { Operation::ZeroExtend };
        self.apply(operation, value, 64 - extend.bits, 0)
    }

    pub fn unless_zero(&mut self, value: Operand, counter: Register) -> Option<Operand> {
        Some(self.compute(Operation::UnlessZero, value.register, counter, 0, 0)?.plus(value.offset))
    }

    /// `value`, but unknown if control may have come by a jump.
    pub fn if_fell_through(&mut self, value: Operand) -> Option<Operand> {
        let guard = match (self.guard, self.arrival.guard) {
            (_, Guard::None) => return Some(value),
            (Some(known), _) => known,
            (None, Guard::NotTaken(condition)) => self.not_taken(condition)?,
            (None, Guard::Repeated(comparison, is_equal)) => self.compare(comparison, is_equal)?,
        };
        self.guard = Some(guard);
        self.unless_zero(value, guard)
    }

    fn compare(
        &mut self,
        Comparison { register, slot, bytes, constant }: Comparison,
        is_equal: bool,
    ) -> Option<u8> {
        let value = match slot {
            Some(offset) if self.is_frame_register(register) => {
                self.compute(Operation::Load, register, ZERO, bytes.ilog2() as u8, offset)?
            }
            Some(_) => return None,
            None => Operand::of(register),
        };
        let difference =
            self.extend(value.plus(constant.wrapping_neg()), Extend { bits: bytes * 8, signed: false })?;
        Some(if is_equal { self.is_zero(difference)? } else { difference.register })
    }

    /// Only zero has its top bit clear, and set once one is taken away.
    fn is_zero(&mut self, value: Operand) -> Option<u8> {
        let below = self.apply(Operation::ShiftRight, value.plus(-1), 63, 0)?;
        let top = self.apply(Operation::ShiftRight, value, 63, 0)?;
        let both = self.combine(Operation::Subtract, below, top, 0)?;
        Some(self.apply(Operation::ShiftRight, both.plus(1), 1, 0)?.register)
    }

    fn not_taken(&mut self, condition: Condition) -> Option<u8> {
        let mut bits = self.apply(Operation::And, Operand::of(condition.flags), 0, condition.mask.into())?;
        if let Some((shift, mask)) = condition.parity {
            let folded = self.combine(Operation::Add, bits, bits, shift)?;
            bits = self.apply(Operation::And, folded, 0, mask.into())?;
        }
        // Only zero less one has its top bit set.
        Some(
            if condition.is_taken_on_zero {
                bits
            } else {
                self.apply(Operation::ShiftRight, bits.plus(-1), 63, 0)?
            }
            .register,
        )
    }

    pub fn caller(&mut self, source: ReturnAddress) {
        self.attempt(|deriver| {
            let register = match source {
                ReturnAddress::InRegister(register) => register,
                ReturnAddress::Saved(base, offset) => {
                    deriver.compute(Operation::Load, base, ZERO, 3, offset)?.register
                }
            };
            deriver.push(Step::caller(register))
        });
    }
}

/// Following values along the path.
impl Deriver<'_> {
    /// `sum` as the instruction at `at` saw it.
    pub fn address(&mut self, at: usize, sum: &Sum) -> Option<Operand> {
        self.subject = at;
        if at >= self.now || self.arrival.entered_loop.is_empty() {
            return self.derive_by(Method::Registers, at, sum);
        }
        let mut steady = None;
        self.attempt(|deriver| {
            steady = deriver.derive_by(Method::LoopConstants, at, sum);
            steady.map(drop)
        });
        // A loop may fetch its pointer anew on each round. Fetched once more, it must be the one in the register.
        steady.or_else(|| {
            let (held, fetched) =
                (self.derive_by(Method::Registers, at, sum)?, self.derive_by(Method::Refetch, at, sum)?);
            let difference = self.combine(Operation::Subtract, held, fetched, 0)?;
            let agrees = self.is_zero(difference)?;
            self.unless_zero(held, agrees)
        })
    }

    fn derive_by(&mut self, method: Method, at: usize, sum: &Sum) -> Option<Operand> {
        self.method = method;
        self.within_loop = if method == Method::Registers { &[] } else { self.arrival.entered_loop };
        self.partial_sum(at, sum, Need::Whole)
    }

    fn partial_sum(&mut self, at: usize, sum: &Sum, need: Need) -> Option<Operand> {
        let mut total = match sum.anchor {
            Anchor::None => Operand::of(ZERO),
            Anchor::Code => Operand::of(CODE_PAGE).plus((self.page as i64).wrapping_neg()),
            Anchor::Thread => Operand::of(THREAD_POINTER),
        };
        if let Some(base) = sum.base {
            let base = self.value(at, base, need)?;
            total = self.combine(Operation::Add, total, base, 0)?;
        }
        if let Some(index) = sum.index {
            let value = match index.extend {
                Some(extend) => self.extended(at, index.register, extend)?,
                None => self.value(at, index.register, need)?,
            };
            total = self.combine(
                if index.negated { Operation::Subtract } else { Operation::Add },
                total,
                value,
                index.shift,
            )?;
        }
        Some(total.plus(sum.offset))
    }

    fn combine(&mut self, operation: Operation, a: Operand, b: Operand, shift: u8) -> Option<Operand> {
        let scaled = b.offset.wrapping_shl(shift.into());
        let offset = if operation == Operation::Add {
            a.offset.wrapping_add(scaled)
        } else {
            a.offset.wrapping_sub(scaled)
        };
        let registers = match (a.register, b.register) {
            (register, ZERO) => Operand::of(register),
            (ZERO, register) if shift == 0 && operation == Operation::Add => Operand::of(register),
            (a, b) => self.compute(operation, a, b, shift, 0)?,
        };
        Some(registers.plus(offset))
    }

    fn extended(&mut self, at: usize, register: Register, extend: Extend) -> Option<Operand> {
        let value = self.value(at, register, if extend.bits <= 32 { Need::LowHalf } else { Need::Whole })?;
        self.extend(value, extend)
    }

    /// The register just before the instruction at `at`.
    fn value(&mut self, at: usize, register: Register, need: Need) -> Option<Operand> {
        let writer = self.path[..at].iter().rposition(|instruction| instruction.writes(register));
        let overwriter = (at..self.path.len()).find(|position| self.path[*position].writes(register));
        let is_born = writer.is_none_or(|writer| writer < self.now);
        if is_born
            && overwriter.is_none_or(|overwriter| overwriter >= self.now)
            && !self.changes_in_loop(register)
        {
            return Some(Operand::of(register));
        }
        let version = (register, writer, need, self.method);
        if let Some((_, known)) = self.derived.iter().find(|(other, _)| *other == version) {
            return *known;
        }
        let slot = self.derived.len();
        self.derived.push((version, None));
        let readers = overwriter
            .filter(|_| is_born)
            .map_or(0..0, |last| writer.map_or(0, |writer| writer + 1)..last + 1);
        let value = self.undo(readers, register, need).or_else(|| self.redo(writer?, register, need));
        self.derived[slot].1 = value;
        value
    }

    fn changes_in_loop(&self, register: Register) -> bool {
        let is_scratch = self.convention.preserved >> register & 1 == 0;
        self.within_loop.iter().any(|instruction| {
            instruction.writes(register) || (is_scratch && matches!(instruction.flow, Flow::Call(_)))
        })
    }

    /// Works back from a copy of the register, or from the register plus a constant.
    fn undo(&mut self, readers: Range<usize>, register: Register, need: Need) -> Option<Operand> {
        let path = self.path;
        readers.rev().find_map(|reader| {
            path[reader].assignments.iter().find_map(|assignment| match assignment.formula {
                Formula::Sum(sum)
                    if sum.lone_base() == Some(register) && (!assignment.narrow || need == Need::LowHalf) =>
                {
                    Some(self.value(reader + 1, assignment.register, need)?.plus(sum.offset.wrapping_neg()))
                }
                _ => None,
            })
        })
    }

    /// Repeats the instruction that gave the register its value.
    fn redo(&mut self, at: usize, register: Register, need: Need) -> Option<Operand> {
        let Assignment { formula, narrow, .. } = *self.path[at].assignment(register)?;
        let inner = if narrow { Need::LowHalf } else { need };
        let low_half = Extend { bits: 32, signed: false };
        let value = match formula {
            Formula::Sum(sum) => self.partial_sum(at, &sum, inner)?,
            Formula::Extend(source, extend) => self.extended(at, source, extend)?,
            Formula::And(source, mask) => {
                let mask = if narrow { i64::from(mask as i32) } else { mask };
                self.value(at, source, inner).and_then(|value| self.apply(Operation::And, value, 0, mask))?
            }
            Formula::Multiply(source, factor) => self
                .value(at, source, inner)
                .and_then(|value| self.apply(Operation::Multiply, value, 0, factor))?,
            Formula::ShiftRight(source, count) => {
                let value = if narrow {
                    self.extended(at, source, low_half)
                } else {
                    self.value(at, source, Need::Whole)
                }?;
                return self.apply(Operation::ShiftRight, value, count, 0);
            }
            Formula::Load { address, bytes: 8, .. }
                if self.method == Method::Refetch
                    && address.base.is_none_or(|base| !self.is_frame_register(base)) =>
            {
                let place = self.partial_sum(at, &address, Need::Whole)?;
                self.compute(Operation::Load, place.register, ZERO, 3, place.offset)?
            }
            Formula::Load { address, bytes, signed } => self.reload(at, &address, bytes, signed)?,
        };
        if narrow && need == Need::Whole { self.extend(value, low_half) } else { Some(value) }
    }

    pub fn is_frame_register(&self, register: Register) -> bool {
        register == self.convention.stack_pointer || Some(register) == self.frame_register
    }

    /// Only a slot of the thread's own frame, with no store between that could reach it, still holds its value.
    fn reload(&mut self, at: usize, address: &Sum, bytes: u8, signed: bool) -> Option<Operand> {
        let base = address
            .lone_base()
            .filter(|base| self.is_frame_register(*base) && bytes.is_power_of_two() && bytes <= 8)?;
        let misses_slot = |store: &MemoryAccess| {
            let distance = store.address.offset.wrapping_sub(address.offset);
            let is_apart = distance >= bytes.into() || distance <= -i64::from(store.size);
            store.address.anchor == Anchor::Code
                || (store.address.lone_base() == Some(base) && store.size != 0 && is_apart)
        };
        let is_harmless = |between: &&Instruction| {
            !between.opaque
                && !between.writes(base)
                && between.accesses.iter().all(|access| access.op == Op::Read || misses_slot(access))
        };
        // A pointer that is stored through does not point at its own slot.
        let is_subject = |between: usize| {
            between == self.subject
                && self.path[between].accesses.iter().all(|access| access.address.base != Some(base))
        };
        let between = (at.min(self.now)..at.max(self.now))
            .filter(|between| !is_subject(*between) || self.path[*between].writes(base));
        let stores_to_slot = |access: &MemoryAccess| {
            access.op != Op::Read && access.address.base == Some(base) && !misses_slot(access)
        };
        let varies = self.changes_in_loop(base)
            || self.within_loop.iter().flat_map(|instruction| &instruction.accesses).any(stores_to_slot);
        if varies || !between.map(|between| &self.path[between]).all(is_harmless) {
            return None;
        }
        let slot = self.within(Operand::of(base).plus(address.offset), STEP_CONSTANTS)?;
        let value = self.compute(Operation::Load, slot.register, ZERO, bytes.ilog2() as u8, slot.offset)?;
        if signed { self.extend(value, Extend { bits: bytes * 8, signed }) } else { Some(value) }
    }
}
