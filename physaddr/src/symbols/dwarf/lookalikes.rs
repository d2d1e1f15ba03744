//! Finds structs that could have the same code as another, so that a compiler may have merged that.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::scopes::structs_of;
use super::{Debug, EntryId, Type, Unit, text};
use crate::model::address::VirtAddr;

const MAX_STRUCTS: usize = 4096;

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

    pub fn is_rust(&self, code: VirtAddr) -> bool {
        self.unit_at(code).is_some_and(|unit| unit.is_written_in("Rust"))
    }

    fn unit_at(&self, code: VirtAddr) -> Option<Rc<Unit>> {
        self.sections.unit_holding(self.unit_start_at(code)?)
    }

    /// Whether two structs are different, and have a field of the same type at `offset`.
    pub fn look_alike(&self, first: EntryId, second: EntryId, offset: u64) -> bool {
        let field = |outer: EntryId, other: EntryId| {
            let is_apart: bool =
                offset < self.resolve(outer)?.size && !self.holds(outer, 0, &*self.resolve(other)?);
            let (found, within) = if is_apart { self.field_type_at(outer, offset) } else { None }?;
            Some((found.name.clone(), found.size, within))
        };
        field(second, first).is_some_and(|own| field(first, second) == Some(own))
    }

    /// The names of the structs in the Rust crate of `code` that look like `of_type` at `offset`.
    pub fn lookalikes(&self, of_type: EntryId, offset: u64, code: VirtAddr) -> Vec<String> {
        let Some(root) = self.unit_at(code).and_then(|unit| crate_of(&unit)) else { return Vec::new() };
        let structs: Rc<[Rc<Type>]> = self
            .crate_structs
            .borrow_mut()
            .entry(root)
            .or_insert_with_key(|root| self.read_structs(root))
            .clone();
        let alike = structs.iter().filter(|other| self.look_alike(of_type, other.id, offset));
        alike.filter_map(|other| Some(other.name.as_deref()?.split('<').next()?.to_owned())).collect()
    }
}
