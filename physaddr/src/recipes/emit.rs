//! Turns terms into a recipe's steps. Each is computed once.

use physaddr_common::recipe::{FIRST_RESULT, MAX_STEPS, Operation, Step, ZERO};

use super::terms::{Node, Term, Terms};

pub struct Emitter<'a> {
    terms: &'a Terms,
    pub steps: Vec<Step>,
    /// No step is added past this many.
    pub limit: usize,
    computed: Vec<(Term, u8)>,
}

impl<'a> Emitter<'a> {
    pub fn new(terms: &'a Terms) -> Self {
        Self { terms, steps: Vec::new(), limit: MAX_STEPS, computed: Vec::new() }
    }

    /// Keeps the steps that `build` adds only if it succeeds.
    pub fn attempt(&mut self, build: impl FnOnce(&mut Self) -> Option<()>) -> bool {
        let (steps, computed) = (self.steps.len(), self.computed.len());
        let succeeded = build(self).is_some();
        if !succeeded {
            self.steps.truncate(steps);
            self.computed.truncate(computed);
        }
        succeeded
    }

    /// Gives the register that has its result.
    pub fn push(&mut self, step: Step) -> Option<u8> {
        let index = Some(self.steps.len()).filter(|index| *index < self.limit)?;
        self.steps.push(step);
        Some(FIRST_RESULT + index as u8)
    }

    /// A register, and a constant that no step has added to it yet.
    pub fn with_offset(&mut self, term: Term) -> Option<(u8, i32)> {
        let (base, offset) = self.terms.split(term);
        match i32::try_from(offset as i64) {
            Ok(offset) => Some((self.register(base)?, offset)),
            Err(_) => Some((self.register(term)?, 0)),
        }
    }

    pub fn register(&mut self, term: Term) -> Option<u8> {
        if let Some((_, register)) = self.computed.iter().find(|(known, _)| *known == term) {
            return Some(*register);
        }
        let step = match self.terms.node(term) {
            Node::Constant(0) => return Some(ZERO),
            Node::Saved(register) => return Some(register),
            Node::Unknown => return None,
            Node::Constant(value) => self.constant(value)?,
            Node::Apply { operation, a, b, width } => self.application(operation, [a, b], width)?,
        };
        let register = self.push(step)?;
        self.computed.push((term, register));
        Some(register)
    }

    fn constant(&mut self, value: u64) -> Option<Step> {
        let low = value as i32;
        let high = match (value.wrapping_sub(low as u64) >> 32) as i32 {
            0 => ZERO,
            high => self.push(Step::new(Operation::Add, ZERO, ZERO, 0, high))?,
        };
        Some(Step::new(Operation::Add, ZERO, high, 32, low))
    }

    fn application(&mut self, operation: Operation, [a, b]: [Term; 2], width: u8) -> Option<Step> {
        if matches!(operation, Operation::LoadStack | Operation::Fetch) {
            let (base, offset) = self.with_offset(a)?;
            return Some(Step::new(operation, base, ZERO, width / 8, offset));
        }
        let a = self.register(a)?;
        let (b, shift, constant) = match (operation, self.terms.node(b)) {
            (Operation::ZeroExtend | Operation::SignExtend, _) => (ZERO, 64 - width, 0),
            (Operation::Lookup, _) => (ZERO, 0, self.terms.as_constant(b)? as i32),
            (Operation::IfZero, _) => (self.register(b)?, 0, 0),
            (Operation::Compare, _) => self.with_offset(b).map(|(b, offset)| (b, 64 - width, offset))?,
            (_, Node::Apply { operation: Operation::ShiftLeft, a: index, b: count, .. })
                if let Some(count) = self.terms.as_constant(count) =>
            {
                (self.register(index)?, count as u8, 0)
            }
            _ => self.with_offset(b).map(|(b, offset)| (b, 0, offset))?,
        };
        Some(Step::new(operation, a, b, shift, constant))
    }
}
