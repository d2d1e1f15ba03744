//! Symbolic values. Equal expressions get one id, and a term's operands have lower ids than it has.

use std::cell::RefCell;

use physaddr_common::recipe::Operation;
use rustc_hash::FxHashMap;

use crate::isa::Extend;
use crate::isa::flags::FlagTest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(u32);

impl Term {
    pub const ZERO: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Constant(u64),
    /// A register of the recipe's machine, as the interrupt found it.
    Saved(u8),
    /// A value that the code once had, and that may or may not be found again.
    Unknown,
    /// `width` is in bits, for the operations that extend, compare or load.
    Apply {
        operation: Operation,
        a: Term,
        b: Term,
        width: u8,
    },
}

pub struct Terms {
    /// Each with whether it is free of unknowns.
    nodes: RefCell<Vec<(Node, bool)>>,
    ids: RefCell<FxHashMap<Node, Term>>,
}

impl Default for Terms {
    fn default() -> Self {
        const USUAL_COUNT: usize = 128;
        let ids = FxHashMap::with_capacity_and_hasher(USUAL_COUNT, Default::default());
        let terms = Self { nodes: Vec::with_capacity(USUAL_COUNT).into(), ids: ids.into() };
        terms.constant(0);
        terms
    }
}

impl Terms {
    pub fn node(&self, term: Term) -> Node {
        self.nodes.borrow()[term.0 as usize].0
    }

    /// Whether the kernel can compute it as it stands.
    pub fn is_ground(&self, term: Term) -> bool {
        self.nodes.borrow()[term.0 as usize].1
    }

    pub fn as_constant(&self, term: Term) -> Option<u64> {
        if let Node::Constant(value) = self.node(term) { Some(value) } else { None }
    }

    fn add(&self, node: Node, is_ground: bool) -> Term {
        let mut nodes = self.nodes.borrow_mut();
        nodes.push((node, is_ground));
        Term(nodes.len() as u32 - 1)
    }

    fn intern(&self, node: Node, is_ground: bool) -> Term {
        *self.ids.borrow_mut().entry(node).or_insert_with(|| self.add(node, is_ground))
    }

    pub fn constant(&self, value: u64) -> Term {
        self.intern(Node::Constant(value), true)
    }

    pub fn saved(&self, register: u8) -> Term {
        self.intern(Node::Saved(register), true)
    }

    pub fn unknown(&self) -> Term {
        self.add(Node::Unknown, false)
    }

    /// The term as something that is no constant, or zero, plus a constant.
    pub fn split(&self, term: Term) -> (Term, u64) {
        match self.node(term) {
            Node::Constant(value) => (Term::ZERO, value),
            Node::Apply { operation: Operation::Add, a, b, .. } if let Some(offset) = self.as_constant(b) => {
                (a, offset)
            }
            _ => (term, 0),
        }
    }

    pub fn plus(&self, term: Term, offset: u64) -> Term {
        let (base, own) = self.split(term);
        match (base, own.wrapping_add(offset)) {
            (_, 0) => base,
            (Term::ZERO, sum) => self.constant(sum),
            (_, sum) => self.unsimplified(Operation::Add, base, self.constant(sum), 0),
        }
    }

    pub fn binary(&self, operation: Operation, a: Term, b: Term) -> Term {
        self.apply(operation, a, b, 0)
    }

    pub fn with_constant(&self, operation: Operation, a: Term, constant: u64) -> Term {
        self.binary(operation, a, self.constant(constant))
    }

    pub fn extend(&self, term: Term, Extend { bits, signed }: Extend) -> Term {
        self.apply(if signed { Operation::SignExtend } else { Operation::ZeroExtend }, term, Term::ZERO, bits)
    }

    pub fn low_bits(&self, term: Term, bits: u8) -> Term {
        self.apply(Operation::ZeroExtend, term, Term::ZERO, bits)
    }

    /// 1 if the value is zero, else 0.
    pub fn is_zero(&self, value: Term) -> Term {
        let flags = self.apply(Operation::Compare, value, Term::ZERO, 64);
        self.with_constant(Operation::Lookup, flags, FlagTest::Equal.table(false).into())
    }

    /// The value that a term has wherever it has one.
    pub fn unguarded(&self, term: Term) -> Term {
        match self.node(term) {
            Node::Apply { operation: Operation::IfZero, a, .. } => self.unguarded(a),
            _ => term,
        }
    }

    fn unsimplified(&self, operation: Operation, a: Term, b: Term, width: u8) -> Term {
        self.intern(Node::Apply { operation, a, b, width }, self.is_ground(a) && self.is_ground(b))
    }

    /// Constants move outwards, so that two addresses in one object have the same base.
    pub fn apply(&self, operation: Operation, a: Term, b: Term, width: u8) -> Term {
        use Operation::{Add, And, IfZero, Or, ShiftLeft, SignExtend, Subtract, Xor, ZeroExtend};
        let ((a_base, a_offset), (b_base, b_offset)) = (self.split(a), self.split(b));
        let (sum, difference) = (a_offset.wrapping_add(b_offset), a_offset.wrapping_sub(b_offset));
        match operation {
            Add if a_base == Term::ZERO || b_base == Term::ZERO => self.plus(a_base.max(b_base), sum),
            Add => self.plus(self.unsimplified(Add, a_base, b_base, 0), sum),
            Subtract if a_base == b_base => self.constant(difference),
            Subtract if b_base == Term::ZERO => self.plus(a_base, difference),
            Subtract => self.plus(self.unsimplified(Subtract, a_base, b_base, 0), difference),
            ShiftLeft if b_base == Term::ZERO => {
                let is_idle = a_base == Term::ZERO || b == Term::ZERO;
                let base = if is_idle { a_base } else { self.unsimplified(ShiftLeft, a_base, b, 0) };
                self.plus(base, a_offset << (b_offset & 63))
            }
            ZeroExtend | SignExtend => self.extension(operation, a, width),
            Xor if a == b => Term::ZERO,
            And if a == b => a,
            Or | Xor | IfZero if b == Term::ZERO => a,
            Or | Xor if a == Term::ZERO => b,
            _ => self.unsimplified(operation, a, b, width),
        }
    }

    fn extension(&self, operation: Operation, term: Term, bits: u8) -> Term {
        use Operation::{Fetch, LoadStack, SignExtend, ZeroExtend};
        let unused = 64u8.saturating_sub(bits);
        match self.node(term) {
            _ if unused == 0 => term,
            Node::Constant(value) if operation == SignExtend => {
                self.constant(((value << unused) as i64 >> unused) as u64)
            }
            Node::Constant(value) => self.constant(value << unused >> unused),
            Node::Apply { operation: ZeroExtend | LoadStack | Fetch, width, .. }
                if width < bits || (width == bits && operation == ZeroExtend) =>
            {
                term
            }
            Node::Apply { operation: ZeroExtend | SignExtend, a, width, .. } if width >= bits => {
                self.extension(operation, a, bits)
            }
            _ => self.unsimplified(operation, term, Term::ZERO, bits),
        }
    }
}
