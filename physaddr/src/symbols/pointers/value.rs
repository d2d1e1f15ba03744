//! What is known of a register's value, and how that combines.

use std::sync::Arc;

use crate::model::data_name::DataName;
use crate::symbols::dwarf::EntryId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A plain number.
    Zero,
    /// The binary's own addresses.
    Image,
    ThreadPointer,
    /// The function's nth argument, as it was on entry.
    Argument(usize),
    /// The start of a value of this type, or of an array of them, with the pointer's name.
    Pointee(EntryId, Option<Arc<DataName>>),
    /// The same, for memory that a container holds, with the name of its elements.
    Element(EntryId, Arc<DataName>),
    /// The start of a local variable of this type.
    Local(EntryId, Option<Arc<DataName>>),
    /// Somewhere in the function's frame that is no variable's.
    Frame,
}

/// `origin + offset`, plus some multiple of `stride`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    pub origin: Origin,
    pub offset: i64,
    pub stride: u64,
}

fn common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

impl Value {
    /// Zero plus any multiple of 1, which can be any number.
    pub const UNKNOWN: Self = Self { origin: Origin::Zero, offset: 0, stride: 1 };

    pub fn at(origin: Origin, offset: i64) -> Self {
        Self { origin, offset, stride: 0 }
    }

    /// Its address names it, whatever the types of the code that uses it.
    pub fn is_global(&self) -> bool {
        matches!(self.origin, Origin::Image | Origin::ThreadPointer)
    }

    pub fn moved(&self, offset: i64, stride: u64) -> Self {
        let (offset, stride) = (self.offset.wrapping_add(offset), common_divisor(self.stride, stride));
        Self { origin: self.origin.clone(), offset, stride }
    }

    pub fn plus(&self, other: &Self) -> Self {
        match (&self.origin, &other.origin) {
            (_, Origin::Zero) => self.moved(other.offset, other.stride),
            (Origin::Zero, _) => other.moved(self.offset, self.stride),
            // An argument beside another pointer is an index.
            (_, Origin::Argument(_)) => self.plus(&Self::UNKNOWN),
            (Origin::Argument(_), _) => other.plus(&Self::UNKNOWN),
            _ => Self::UNKNOWN,
        }
    }

    pub fn times(&self, factor: i64) -> Self {
        let number = if self.origin == Origin::Zero { self } else { &Self::UNKNOWN };
        match (factor, number.stride.checked_mul(factor.unsigned_abs())) {
            (1, _) => self.clone(),
            (_, Some(stride)) => {
                Self { origin: Origin::Zero, offset: number.offset.wrapping_mul(factor), stride }
            }
            (_, None) => Self::UNKNOWN,
        }
    }

    /// Of a 32-bit or extended value: a number keeps its stride, and a pointer is lost.
    pub fn narrowed(&self) -> Self {
        if self.origin == Origin::Zero { self.clone() } else { Self::UNKNOWN }
    }

    /// What holds where control may have come with either value.
    pub fn join(&self, other: &Self) -> Self {
        let origin = match (&self.origin, &other.origin) {
            (a, b) if a == b => a.clone(),
            (
                Origin::Pointee(a, _) | Origin::Element(a, _),
                Origin::Pointee(b, _) | Origin::Element(b, _),
            ) if a == b => Origin::Pointee(*a, None),
            _ => return Self::UNKNOWN,
        };
        let stride =
            common_divisor(common_divisor(self.stride, other.stride), self.offset.abs_diff(other.offset));
        let offset = if origin == Origin::Zero && stride == 1 { 0 } else { self.offset };
        Self { origin, offset, stride }
    }
}
