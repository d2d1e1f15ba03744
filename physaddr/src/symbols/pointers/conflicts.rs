//! Memory that is given two types, as an arena is: by two variables, by a function and its caller, or by a cast.

use std::rc::Rc;

use super::{Origin, Types, Value};
use crate::isa::{MemoryAccess, Register};
use crate::model::address::VirtAddr;
use crate::symbols::dwarf::{EntryId, Local, Type};

/// How what a caller passed agrees with the type that its callee declares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// The callee takes it as plain bytes, or the two cannot be compared.
    Undeclared,
    /// The caller's type is the declared one, or has it as a part.
    Holds,
    /// They are two of the user's structs, and neither has the other as a part.
    Unrelated,
    Unclear,
}

/// A variable's word that a register points into one of the user's structs.
struct Claim<'a> {
    local: &'a Local,
    register: Register,
    of_type: EntryId,
    offset: i64,
}

impl Types<'_> {
    fn users_struct(&self, id: EntryId) -> Option<Rc<Type>> {
        self.debug.resolve(id).filter(|found| found.is_plain_struct() && !found.is_library)
    }

    /// `start` is where the type of `pointer` would start, by the types of the `caller`.
    pub fn fit(&self, pointer: &Value, caller: &Types<'_>, start: &Value) -> Fit {
        let Origin::Pointee(id, _) = pointer.origin else { return Fit::Undeclared };
        let Some(declared) = self.debug.resolve(id).filter(|found| found.size > 1) else {
            return Fit::Undeclared;
        };
        let Some(passed) = caller.within(start, None) else { return Fit::Unclear };
        if caller.debug.holds(passed.of_type, passed.offset, &declared) {
            return Fit::Holds;
        }
        let other: Option<Rc<Type>> = caller.debug.users_struct_at(passed.of_type, passed.offset);
        match (self.users_struct(id), other) {
            (Some(_), Some(other)) if !self.debug.holds(id, 0, &other) => Fit::Unrelated,
            _ => Fit::Unclear,
        }
    }

    /// Whether the access could not be to the field that `pointer` leads to, so that the code has cast it. A compiler
    /// tests a part of a number or the tag of a pointer, but stores neither in parts.
    pub fn is_misfit(&self, pointer: &Value, access: &MemoryAccess) -> bool {
        let within = self.within(pointer, None).filter(|_| matches!(pointer.origin, Origin::Pointee(..)));
        let Some(own) = within.filter(|own| self.users_struct(own.of_type).is_some()) else { return false };
        self.debug.leaf_at(own.of_type, own.offset).is_some_and(|(leaf, _)| {
            let is_part: bool =
                leaf.is_scalar() && leaf.size <= 8 && (1..leaf.size).contains(&access.size.into());
            is_part && (access.stored.is_some() || (leaf.is_pointer() && access.size > 1))
        })
    }

    /// Whether another of the user's structs has a member of the same type where `pointer` is in its own.
    pub fn has_lookalike(&self, pointer: &Value, code: VirtAddr) -> bool {
        let is_by_type: bool = matches!(pointer.origin, Origin::Pointee(..) | Origin::Element(..));
        is_by_type
            && self
                .within(pointer, None)
                .is_some_and(|own| self.debug.has_lookalike(own.of_type, own.offset, code))
    }

    fn disagree(&self, first: &Claim<'_>, second: &Claim<'_>) -> bool {
        // Whether the second struct starts within the first, and if so whether it is a part of it.
        let holds = |outer: &Claim<'_>, inner: &Claim<'_>| {
            let (start, found) =
                (outer.offset.wrapping_sub(inner.offset) as u64, self.debug.resolve(inner.of_type)?);
            (start < self.debug.resolve(outer.of_type)?.size)
                .then(|| self.debug.holds(outer.of_type, start, &found))
        };
        first.register == second.register
            && first.of_type != second.of_type
            && holds(first, second).max(holds(second, first)) == Some(false)
    }

    /// Where variables give one register two types, keeps the one of the function that the instruction is in. Gives
    /// one bit for each register that is still in doubt.
    pub fn settle(&self, live: &mut Vec<&Local>, address: u64) -> u32 {
        let claims: Vec<Claim<'_>> = (live.iter())
            .filter_map(|local| match self.stated(local)? {
                (register, Value { origin: Origin::Pointee(of_type, _), offset, .. }) => {
                    self.users_struct(of_type).map(|_| Claim { local, register, of_type, offset })
                }
                _ => None,
            })
            .collect();
        let mut contested: u32 = 0;
        for claim in &claims {
            let rivals = claims.iter().filter(|other| self.disagree(claim, other));
            let Some(strongest) = rivals.map(|other| other.local.inlining_at(address)).max() else {
                continue;
            };
            let own: Option<usize> = claim.local.inlining_at(address);
            if own <= strongest {
                live.retain(|local| !std::ptr::eq(*local, claim.local));
                contested |= 1 << claim.register;
            }
        }
        let remains = |claim: &&Claim<'_>| live.iter().any(|local| std::ptr::eq(*local, claim.local));
        claims.iter().filter(remains).fold(contested, |contested, claim| contested & !(1 << claim.register))
    }
}
