//! Works back from the saved state to the values on a path that led to it.
//!
//! If the path ran, each register's last value equals the saved one. That gives some unknowns a value. Where it
//! gives a value twice, the two must agree, which is a test of whether the path ran at all.

use std::collections::BTreeMap;

use physaddr_common::flags::ALL;
use physaddr_common::recipe::{FLAGS, Operation};

use super::replay::{Cell, Region, Replay};
use super::terms::{Node, Term, Terms};

/// Of terms, for one value. Shared operands could otherwise make the search exponential.
const MAX_VISITS: u32 = 200;

/// What may be read again, beside the thread's own frame. Another thread can have changed it since.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refetch {
    Nothing,
    /// What the path itself cannot have overwritten.
    Intact,
    Anything,
}

/// Two values that are equal if the path ran.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Check {
    pub strength: Strength,
    pub sides: [Term; 2],
}

/// In order of what a check tells for what it costs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    LastBranch,
    Flags,
    Value,
    EarlierBranch,
    /// Only that a register's upper bits are empty.
    Range,
}

pub struct Solution<'a> {
    pub replay: Replay<'a>,
    terms: &'a Terms,
    /// A term's value from the saved state, and how many of its low bits that gets right.
    known: BTreeMap<Term, (Term, u8)>,
    /// Without those that [`Self::checks`] adds.
    equalities: Vec<Check>,
    visits_left: u32,
}

impl<'a> Solution<'a> {
    /// For a path that has not run yet, whose values need no working back.
    pub fn ahead(replay: Replay<'a>) -> Self {
        let terms = replay.place.terms;
        Self { replay, terms, known: BTreeMap::new(), equalities: Vec::new(), visits_left: 0 }
    }

    /// For telling ways apart, where a frame's slots may be trusted past a store through a pointer. Unoptimised
    /// code has no other record of its tests. The saved values of the registers in `ignored` are not used.
    pub fn for_checks(mut replay: Replay<'a>, ignored: u32) -> Self {
        for cell in replay.cells.iter_mut().filter(|cell| cell.region == Region::Stack) {
            cell.is_intact = cell.is_likely_intact;
        }
        Self::solve(replay, ignored)
    }

    pub fn behind(replay: Replay<'a>) -> Self {
        Self::solve(replay, 0)
    }

    fn solve(replay: Replay<'a>, ignored: u32) -> Self {
        let mut solution = Self::ahead(replay);
        let registers: Vec<(u8, Term)> = solution.replay.changed_registers().collect();
        for (register, value) in registers.into_iter().filter(|(register, _)| ignored >> register & 1 == 0) {
            solution.learn(value, solution.terms.saved(register), 64);
        }
        for index in 0..solution.replay.cells.len() {
            solution.learn_from_stack(solution.replay.cells[index]);
        }
        // Operands come before their terms, so one pass from the top sees all that it learns on the way.
        let mut next = solution.known.last_key_value().map(|(term, _)| *term);
        while let Some(term) = next {
            let (value, bits) = solution.known[&term];
            solution.visits_left = MAX_VISITS;
            match solution.rebuild(term, bits, Refetch::Nothing) {
                Some(rebuilt) => solution.require(Strength::Value, [value, rebuilt], bits),
                None => solution.invert(term, value, bits),
            }
            next = solution.known.range(..term).next_back().map(|(term, _)| *term);
        }
        solution
    }

    fn learn_from_stack(&mut self, cell: Cell) -> Option<()> {
        let value = cell.value.filter(|_| cell.region == Region::Stack && cell.is_intact)?;
        let (base, offset) = self.terms.split(cell.address);
        let place = self.replay.place;
        let address = place.frame_registers().find_map(|register| {
            let (last_base, last_offset) = self.terms.split(self.replay.register(register));
            let saved = self.terms.saved(register);
            (last_base == base).then(|| self.terms.plus(saved, offset.wrapping_sub(last_offset)))
        })?;
        let held = self.terms.apply(Operation::LoadStack, address, Term::ZERO, cell.bytes * 8);
        self.learn(value, held, cell.bytes * 8);
        Some(())
    }

    fn learn(&mut self, term: Term, value: Term, bits: u8) {
        if self.terms.is_ground(term) {
            return self.require(Strength::Value, [term, value], bits);
        }
        let (other, other_bits) = *self.known.entry(term).or_insert((value, bits));
        self.require(Strength::Value, [other, value], bits.min(other_bits));
        if bits > other_bits {
            self.known.insert(term, (value, bits));
        }
    }

    fn require(&mut self, strength: Strength, sides: [Term; 2], bits: u8) {
        if bits > 0 && sides[0] != sides[1] {
            let sides = sides.map(|side| self.terms.low_bits(side, bits));
            self.equalities.extend((sides[0] != sides[1]).then_some(Check { strength, sides }));
        }
    }

    /// Learns what a term's value says of its operands.
    fn invert(&mut self, term: Term, value: Term, bits: u8) {
        use Operation::{Add, And, Or, ShiftLeft, SignExtend, Subtract, Xor, ZeroExtend};
        let Node::Apply { operation, a, b, width } = self.terms.node(term) else { return };
        let inverse = match operation {
            Add => Subtract,
            Subtract => Add,
            other => other,
        };
        let mut resolved = |operand: Term| self.resolve_bits(operand, bits, Refetch::Nothing);
        let (operand, its_value, its_bits) = match operation {
            Add | Subtract | Xor if let Some(b) = resolved(b) => {
                (a, self.terms.binary(inverse, value, b), bits)
            }
            Subtract if let Some(a) = resolved(a) => (b, self.terms.binary(Subtract, a, value), bits),
            Add | Xor if let Some(a) = resolved(a) => (b, self.terms.binary(inverse, value, a), bits),
            // A shifted operand leaves the other's low bits as they were, as in a xorshift generator.
            Add | Or | Xor if let Some(count) = self.shift_of(a) => (b, value, bits.min(count)),
            Add | Or | Xor if let Some(count) = self.shift_of(b) => (a, value, bits.min(count)),
            ShiftLeft if let Some(count) = self.shift_of(term) => {
                (a, self.terms.binary(Operation::ShiftRight, value, b), bits.saturating_sub(count))
            }
            ZeroExtend | SignExtend | And => {
                let again = self.terms.apply(operation, value, b, width);
                let kept = match self.terms.as_constant(b) {
                    _ if operation != And => width,
                    Some(mask) => mask.trailing_ones() as u8,
                    None => return,
                };
                if kept < bits {
                    self.require(Strength::Range, [value, again], bits);
                }
                (a, value, bits.min(kept))
            }
            _ => return,
        };
        if its_bits > 0 {
            self.learn(operand, its_value, its_bits);
        }
    }

    /// The term from the saved state, if that still tells it.
    pub fn resolve(&mut self, term: Term, refetch: Refetch) -> Option<Term> {
        self.resolve_bits(term, 64, refetch)
    }

    /// Only the low `bits` of the result are right.
    fn resolve_bits(&mut self, term: Term, bits: u8, refetch: Refetch) -> Option<Term> {
        self.visits_left = MAX_VISITS;
        self.look_up(term, bits, refetch)
    }

    fn look_up(&mut self, term: Term, bits: u8, refetch: Refetch) -> Option<Term> {
        self.visits_left = self.visits_left.checked_sub(1)?;
        match self.known.get(&term) {
            _ if self.terms.is_ground(term) => Some(term),
            _ if bits == 0 => Some(Term::ZERO),
            Some((value, known_bits)) if *known_bits >= bits => Some(*value),
            _ => self.rebuild(term, bits, refetch),
        }
    }

    /// Computes the term again from its operands.
    fn rebuild(&mut self, term: Term, bits: u8, refetch: Refetch) -> Option<Term> {
        use Operation::{
            Add, And, Compare, Multiply, Or, ShiftLeft, ShiftRight, SignExtend, Subtract, Xor, ZeroExtend,
        };
        let Node::Apply { operation, a, b, width } = self.terms.node(term) else {
            return self.fetch_again(term, refetch);
        };
        let needed = match (operation, self.terms.as_constant(b)) {
            (And, Some(mask)) => bits.min(64 - mask.leading_zeros() as u8),
            (Add | Subtract | And | Or | Xor | Multiply, _) => bits,
            (ShiftLeft, Some(count)) => bits.saturating_sub(count as u8 & 63),
            (ShiftRight, Some(count)) => (bits + (count as u8 & 63)).min(64),
            (ZeroExtend | SignExtend, _) => bits.min(width),
            (Compare, _) => width,
            _ => 64,
        };
        let (a, b) = (self.look_up(a, needed, refetch)?, self.look_up(b, needed, refetch)?);
        Some(self.terms.apply(operation, a, b, width))
    }

    fn fetch_again(&mut self, value: Term, refetch: Refetch) -> Option<Term> {
        if refetch == Refetch::Nothing {
            return None;
        }
        let cell = *self.replay.cells.iter().find(|cell| !cell.is_store && cell.value == Some(value))?;
        let address = Some(cell.address).filter(|_| cell.is_intact || refetch == Refetch::Anything)?;
        let address = self.look_up(address, 64, refetch)?;
        Some(self.terms.apply(Operation::Fetch, address, Term::ZERO, cell.bytes * 8))
    }

    /// A load's address by way of pointers that are fetched again, if it still holds what the load got.
    pub fn refetched_address(&mut self, address: Term) -> Option<Term> {
        let cell =
            *self.replay.cells.iter().rfind(|cell| cell.address == address).filter(|cell| !cell.is_store)?;
        let loaded = self.resolve_bits(cell.value?, cell.bytes * 8, Refetch::Nothing)?;
        let address = self.resolve(address, Refetch::Intact)?;
        let loaded = self.terms.low_bits(loaded, cell.bytes * 8);
        let held = self.terms.apply(Operation::Fetch, address, Term::ZERO, cell.bytes * 8);
        let difference = self.terms.binary(Operation::Xor, loaded, held);
        Some(self.terms.binary(Operation::IfZero, address, difference))
    }

    /// All that the saved state must satisfy if the path ran, the best first.
    pub fn checks(&mut self) -> Vec<Check> {
        let mut checks = self.equalities.clone();
        let mut strength = Strength::LastBranch;
        for turn in self.replay.turns.clone().into_iter().rev() {
            if let Some(contrary) =
                turn.by_saved_flags.or_else(|| self.resolve(turn.by_operands?, Refetch::Nothing))
            {
                checks.push(Check { strength, sides: [contrary, Term::ZERO] });
                strength = Strength::EarlierBranch;
            }
        }
        if let Some((flags, known)) = self.replay.flags
            && let Some(flags) = self.resolve(flags, Refetch::Nothing)
        {
            let sides = [flags, self.terms.saved(FLAGS)];
            let masked = |side: Term| {
                if known == ALL { side } else { self.terms.with_constant(Operation::And, side, known) }
            };
            checks.push(Check { strength: Strength::Flags, sides: sides.map(masked) });
        }
        checks.sort_by_key(|check| check.strength);
        checks
    }

    /// The count, if the term is a shift to the left by a constant.
    fn shift_of(&self, term: Term) -> Option<u8> {
        let Node::Apply { operation: Operation::ShiftLeft, b, .. } = self.terms.node(term) else {
            return None;
        };
        self.terms.as_constant(b).map(|count| count as u8 & 63)
    }
}
