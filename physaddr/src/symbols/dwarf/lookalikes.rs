//! Finds Rust structs that could have the same code as another, so that rustc may have merged their functions.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::scopes::structs_of;
use super::{Debug, EntryId, Type, Unit, text};
use crate::model::address::VirtAddr;

/// A crate with more is taken to have a lookalike for everything.
const MAX_STRUCTS: usize = 256;

/// By a crate's root source file: the user's structs that it describes, one of each name.
pub(super) type Index = FxHashMap<String, Rc<[Rc<Type>]>>;

/// rustc names each of a crate's units `ROOT/@/UNIT`.
fn crate_of(unit: &Unit) -> Option<String> {
    Some(text(unit.parsed.name.as_ref()?)?.split("/@/").next()?.to_owned())
}

impl Debug {
    fn read_structs(&self, root: &str) -> Rc<[Rc<Type>]> {
        let units = self.sections.own_starts().filter_map(|start| self.sections.parse_unit(start));
        let own = units.filter(|unit| crate_of(unit).as_deref() == Some(root));
        let mut names = FxHashSet::<String>::default();
        // A closure's or a tuple's name starts with a bracket, and a reference's with `&`.
        let is_new = |found: &Rc<Type>| {
            let name: &str = found.name.as_deref().unwrap_or_default();
            !found.is_library && name.starts_with(char::is_alphabetic) && names.insert(name.to_owned())
        };
        own.flat_map(|unit| structs_of(&unit))
            .filter_map(|id| self.resolve(id))
            .filter(is_new)
            .take(MAX_STRUCTS)
            .collect()
    }

    /// Whether the crate of `code` has another struct with the same type at `offset` as the user's struct `of_type`.
    pub fn has_lookalike(&self, of_type: EntryId, offset: u64, code: VirtAddr) -> bool {
        let unit = self.unit_start_at(code).and_then(|start| self.sections.unit_holding(start));
        let (Some(root), Some(own)) = (unit.and_then(|unit| crate_of(&unit)), self.resolve(of_type)) else {
            return false;
        };
        let Some((leaf, within)) =
            self.leaf_at(of_type, offset).filter(|_| self.typed_name(of_type, offset, 0).is_some())
        else {
            return false;
        };
        let structs: Rc<[Rc<Type>]> = self
            .crate_structs
            .borrow_mut()
            .entry(root)
            .or_insert_with_key(|root| self.read_structs(root))
            .clone();
        let is_lookalike = |other: &Rc<Type>| {
            let is_related: bool = self.holds(other.id, 0, &own) || self.holds(of_type, 0, other);
            let is_same = |(found, at): (Rc<Type>, u64)| {
                (&found.name, found.size, at) == (&leaf.name, leaf.size, within)
            };
            !is_related && offset < other.size && self.leaf_at(other.id, offset).is_some_and(is_same)
        };
        structs.len() == MAX_STRUCTS || structs.iter().any(is_lookalike)
    }
}
