//! Memory that is given two types, as an arena is: by two variables, by a function and its caller, or by a cast.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Origin, Types, Value};
use crate::isa::{MemoryAccess, Outline, Register};
use crate::symbols::dwarf::{EntryId, Home, Local, Type};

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

#[derive(Default)]
pub struct Settled {
    /// For each instruction, one bit for each register that has no certain type.
    pub contested: Vec<u32>,
    /// The structs that the function casts a raw pointer to.
    pub cast_types: FxHashSet<EntryId>,
}

impl Types<'_> {
    fn users_struct(&self, id: EntryId) -> Option<Rc<Type>> {
        self.debug.resolve(id).filter(|found| found.is_plain_struct() && !found.is_library)
    }

    /// `start` is where the type of `pointer` would start, by the types of the `caller`.
    pub fn fit(&self, pointer: &Value, caller: &Types<'_>, start: &Value) -> Fit {
        let Origin::Pointee(id, _) = pointer.origin else { return Fit::Undeclared };
        let Some(declared) = self.debug.resolve(id).filter(|found| found.size > 1 || found.is_struct())
        else {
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

    /// The struct that `pointer` is in, and the offset there, if only its type names it.
    pub fn typed_place(&self, pointer: &Value) -> Option<(EntryId, u64)> {
        let is_by_type: bool = matches!(pointer.origin, Origin::Pointee(..) | Origin::Element(..));
        let own = if is_by_type { self.within(pointer, None) } else { None }?;
        self.debug.typed_name(own.of_type, own.offset, 0).map(|_| (own.of_type, own.offset))
    }

    /// The structs that two blocks of one function have pointers to, where the second pointer has left no trace. A
    /// compiler does that when it merges two branches that have the same code.
    pub fn vanished_rivals(&self, locals: &[Local]) -> FxHashSet<(EntryId, EntryId)> {
        let pointees = |has_vanished: bool| -> FxHashSet<(EntryId, EntryId)> {
            let own = locals.iter().filter(|local| matches!(local.home, Home::Nowhere) == has_vanished);
            let pointee = |local: &Local| {
                let (function, pointee) =
                    (local.function_of_block()?, self.debug.pointer_at(local.of_type, 0, 0)?.pointee);
                self.users_struct(pointee).map(|_| (function, pointee))
            };
            own.filter_map(pointee).collect()
        };
        let (vanished, mut pairs) = (pointees(true), FxHashSet::default());
        if vanished.is_empty() {
            return pairs;
        }
        for (function, kept) in pointees(false) {
            pairs
                .extend(vanished.iter().filter(|(own, _)| *own == function).map(|(_, rival)| (kept, *rival)));
        }
        pairs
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

    fn claims<'a>(&self, live: &[&'a Local]) -> Vec<Claim<'a>> {
        let claim = |local: &&'a Local| match self.stated(local)? {
            (register, Value { origin: Origin::Pointee(of_type, _), offset, .. }) => {
                self.users_struct(of_type).map(|_| Claim { local, register, of_type, offset })
            }
            _ => None,
        };
        live.iter().filter_map(claim).collect()
    }

    /// The variables that could hold an address with no type, as a `void *` does, each with its register.
    fn raw_pointers<'a>(&self, live: &[&'a Local]) -> Vec<(&'a Local, Register)> {
        let raw = |local: &&'a Local| {
            let Home::Value(number, _) = local.home else { return None };
            self.debug.is_raw_pointer(local.of_type).then_some((*local, self.register(number)?))
        };
        live.iter().filter_map(raw).collect()
    }

    /// Where variables give one register two types, keeps the one of the function that the instruction is in. Gives
    /// one bit for each register that is still in doubt.
    fn settle_rivals<'a>(&self, live: &mut Vec<&'a Local>, claims: &mut Vec<Claim<'a>>, address: u64) -> u32 {
        let is_beaten = |claim: &Claim<'_>| {
            let mut rivals = claims.iter().filter(|other| self.disagree(claim, other));
            rivals.any(|other| other.local.inlining_at(address) >= claim.local.inlining_at(address))
        };
        let mut is_beaten = Vec::from_iter(claims.iter().map(is_beaten)).into_iter();
        let mut contested: u32 = 0;
        for beaten in claims.extract_if(.., |_| is_beaten.next() == Some(true)) {
            live.retain(|local| !std::ptr::eq(*local, beaten.local));
            contested |= 1 << beaten.register;
        }
        claims.iter().fold(contested, |contested, claim| contested & !(1 << claim.register))
    }

    /// `live` are the variables at the function's start.
    pub fn typed_parameter(&self, live: &[&Local]) -> Option<(usize, Value)> {
        let claims: Vec<Claim<'_>> = self.claims(live);
        self.elf.isa.convention().arguments.iter().enumerate().find_map(|(index, register)| {
            let claim: &Claim<'_> = claims.iter().find(|claim| claim.register == *register)?;
            Some((index, Value::at(Origin::Pointee(claim.of_type, None), claim.offset)))
        })
    }

    /// Drops from each instruction's variables those whose type may not be the memory's there.
    pub fn settle(&self, live: &mut [Vec<&Local>], instructions: &[Outline]) -> Settled {
        // For each raw pointer, the variables of inner scopes that give it a type. That holds only within those.
        let mut casts = FxHashMap::<EntryId, FxHashMap<EntryId, &Local>>::default();
        let mut settled = Settled::default();
        for (live, instruction) in live.iter_mut().zip(instructions) {
            let (mut claims, address) = (self.claims(live), instruction.address);
            let mut doubted: u32 = self.settle_rivals(live, &mut claims, address);
            for (raw, register) in self.raw_pointers(live) {
                let own = casts.entry(raw.variable).or_default();
                let typed = claims.iter().filter(|claim| claim.register == register);
                for Claim { local, of_type, .. } in typed.clone() {
                    // A library's own view of the memory, as when it frees it, is no cast of the user's.
                    if raw.name.is_some() {
                        settled.cast_types.insert(*of_type);
                    }
                    if local.is_inside_scope_of(raw) {
                        own.insert(local.variable, local);
                    }
                }
                let mut known = own.values().copied().chain(typed.map(|claim| claim.local));
                if !own.is_empty() && !known.any(|local| local.inlining_at(address).is_some()) {
                    live.retain(|local| !own.contains_key(&local.variable));
                    doubted |= 1 << register;
                }
            }
            settled.contested.push(doubted);
        }
        settled
    }
}
