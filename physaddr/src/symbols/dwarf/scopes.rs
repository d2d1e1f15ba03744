//! A unit's namespaces and classes. They give a type its whole name, by which a C++ class is found: a compiler may
//! describe it in only one of the units that use it.

use std::hash::BuildHasher;
use std::ops::Range;

use gimli::{Reader as _, constants as dw};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Debug, EntryId, Node, Reader, Unit, text};

const ANONYMOUS: &str = "(anonymous namespace)";

/// By the hash of a class's whole name: the definition and its size, or `None` if several differ.
pub(super) type Classes = FxHashMap<u64, Option<(EntryId, u64)>>;

/// A namespace or a class.
pub(super) struct Scope {
    /// The offsets of its own entry and of those in it.
    entries: Range<usize>,
    name: Option<Reader>,
    /// Only a class that is defined here has one.
    size: Option<u64>,
}

/// In order of offset.
fn read_scopes(unit: &Unit) -> Option<Vec<Scope>> {
    let mut entries = unit.parsed.entries_raw(None).ok()?;
    let (mut scopes, mut open) = (Vec::<Scope>::new(), Vec::<(isize, usize)>::new());
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset().0, entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
        while let Some((_, position)) = open.pop_if(|(own, _)| *own >= depth) {
            scopes[position].entries.end = offset;
        }
        let tag = abbreviation.tag();
        if !matches!(tag, dw::DW_TAG_namespace | dw::DW_TAG_class_type | dw::DW_TAG_structure_type) {
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            continue;
        }
        let mut scope = Scope { entries: offset..usize::MAX, name: None, size: None };
        for specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(*specification).ok()?;
            match attribute.name() {
                dw::DW_AT_name => scope.name = unit.string(attribute.value()),
                dw::DW_AT_byte_size => scope.size = attribute.udata_value(),
                _ => {}
            }
        }
        open.push((depth, scopes.len()));
        scopes.push(scope);
    }
    Some(scopes)
}

/// The structs that the unit defines.
pub(super) fn structs_of(unit: &Unit) -> Vec<EntryId> {
    let defined = read_scopes(unit).unwrap_or_default().into_iter().filter(|scope| scope.size.is_some());
    defined.map(|scope| unit.id_of(gimli::UnitOffset(scope.entries.start))).collect()
}

/// Of the last of the scopes, which the others hold.
fn whole_name(scopes: &[&Scope]) -> Option<String> {
    scopes.last()?.name.as_ref()?;
    let names = scopes.iter().map(|scope| scope.name.as_ref().and_then(|name| name.to_string_lossy().ok()));
    Some(names.map(|name| name.unwrap_or(ANONYMOUS.into())).collect::<Vec<_>>().join("::"))
}

fn is_cpp(unit: &Unit) -> bool {
    // A unit that `dwz` made has no language.
    unit.language().is_none() || unit.is_written_in("C_plus_plus")
}

impl Node {
    /// Outermost first. A class is the last of its own.
    fn scopes(&self) -> Vec<&Scope> {
        let all = self.unit.scopes.get_or_init(|| read_scopes(&self.unit).unwrap_or_default());
        all.iter().filter(|scope| scope.entries.contains(&self.entry.offset().0)).collect()
    }

    /// What C++ source writes before its name, such as `std::chrono::`.
    pub(super) fn qualifier(&self) -> String {
        const INLINE_NAMESPACES: [&str; 2] = ["__cxx11", "__1"];
        let around = self.scopes().into_iter().filter(|scope| scope.entries.start != self.entry.offset().0);
        let names = around.filter_map(|scope| text(scope.name.as_ref()?));
        names.filter(|name| !INLINE_NAMESPACES.contains(&name.as_str())).map(|name| name + "::").collect()
    }
}

impl Debug {
    fn read_classes(&self) -> Classes {
        let mut classes = Classes::default();
        let units =
            self.sections.all_starts().into_iter().filter_map(|start| self.sections.parse_unit(start));
        for unit in units.filter(|unit| is_cpp(unit)) {
            let (scopes, mut open) = (read_scopes(&unit).unwrap_or_default(), Vec::<&Scope>::new());
            for scope in &scopes {
                open.truncate(open.partition_point(|outer| outer.entries.contains(&scope.entries.start)));
                open.push(scope);
                let Some(size) = scope.size else { continue };
                let Some(name) = whole_name(&open) else { continue };
                let id = unit.id_of(gimli::UnitOffset(scope.entries.start));
                let known = classes.entry(FxBuildHasher.hash_one(&name)).or_insert(Some((id, size)));
                // Each unit has an anonymous namespace of its own.
                known.take_if(|(first, own)| *own != size || (*first != id && name.contains(ANONYMOUS)));
            }
        }
        classes
    }

    pub(super) fn definition_of(&self, declaration: &Node) -> Option<EntryId> {
        let is_class = matches!(declaration.entry.tag(), dw::DW_TAG_class_type | dw::DW_TAG_structure_type);
        // The search reads every unit, and a library's classes stay out of names anyway.
        if !is_class || !is_cpp(&declaration.unit) || self.is_in_library(declaration) {
            return None;
        }
        let hash = FxBuildHasher.hash_one(whole_name(&declaration.scopes())?);
        self.classes.get_or_init(|| self.read_classes()).get(&hash)?.map(|(id, _)| id)
    }
}
