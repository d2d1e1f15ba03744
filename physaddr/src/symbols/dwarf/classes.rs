//! Finds a C++ class by its whole name. A compiler may describe it in only one of the units that use it.

use std::hash::BuildHasher;

use gimli::{Reader as _, constants as dw};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Debug, EntryId, Node, Unit};

const ANONYMOUS: &str = "(anonymous namespace)";

/// By the hash of the name: the definition and its size, or `None` if several differ.
#[derive(Default)]
pub(super) struct Index(FxHashMap<u64, Option<(EntryId, u64)>>);

/// Calls `visit` with each class's entry, its whole name, and its size unless it is only declared.
fn each_class(unit: &Unit, mut visit: impl FnMut(EntryId, &str, Option<u64>)) -> Option<()> {
    let mut entries = unit.parsed.entries_raw(None).ok()?;
    // The depth of each open scope, and the length of the name before it.
    let (mut name, mut scopes) = (String::new(), Vec::<(isize, usize)>::new());
    while !entries.is_empty() {
        let (id, depth) = (unit.id_of(entries.next_offset()), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
        while let Some((_, length)) = scopes.pop_if(|(own, _)| *own >= depth) {
            name.truncate(length);
        }
        let is_class = matches!(abbreviation.tag(), dw::DW_TAG_class_type | dw::DW_TAG_structure_type);
        if !is_class && abbreviation.tag() != dw::DW_TAG_namespace {
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            continue;
        }
        let (mut own, mut size) = (None, None);
        for specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(*specification).ok()?;
            match attribute.name() {
                dw::DW_AT_name => own = unit.dwarf.attr_string(&unit.parsed, attribute.value()).ok(),
                dw::DW_AT_byte_size => size = attribute.udata_value(),
                _ => {}
            }
        }
        scopes.push((depth, name.len()));
        name += if name.is_empty() { "" } else { "::" };
        name += own.as_ref().and_then(|own| own.to_string_lossy().ok()).as_deref().unwrap_or(ANONYMOUS);
        if is_class && own.is_some() {
            visit(id, &name, size);
        }
    }
    Some(())
}

fn is_cpp(unit: &Unit) -> bool {
    // A unit that `dwz` made has no language.
    unit.language()
        .is_none_or(|language| language.static_string().is_some_and(|name| name.contains("C_plus_plus")))
}

impl Debug {
    fn class_named(&self, name: &str) -> Option<EntryId> {
        let index = self.classes.get_or_init(|| {
            let mut index = Index::default();
            let units =
                self.sections.all_starts().into_iter().filter_map(|start| self.sections.parse_unit(start));
            for unit in units.filter(|unit| is_cpp(unit)) {
                each_class(&unit, |id, name, size| {
                    let Some(size) = size else { return };
                    let known = index.0.entry(FxBuildHasher.hash_one(name)).or_insert(Some((id, size)));
                    // Each unit has an anonymous namespace of its own.
                    known.take_if(|(first, its_size)| {
                        *its_size != size || (*first != id && name.contains(ANONYMOUS))
                    });
                });
            }
            index
        });
        Some((*index.0.get(&FxBuildHasher.hash_one(name))?)?.0)
    }

    pub(super) fn definition_of(&self, declaration: &Node) -> Option<EntryId> {
        let (wanted, mut name) = (declaration.unit.id_of(declaration.entry.offset()), None);
        // The search reads every unit, and a library's classes stay out of names anyway.
        if is_cpp(&declaration.unit) && !self.is_in_library(declaration) {
            each_class(&declaration.unit, |id, whole, _| {
                name = name.take().or((id == wanted).then(|| whole.to_owned()))
            });
        }
        self.class_named(&name?)
    }
}
