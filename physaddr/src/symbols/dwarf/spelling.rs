//! Spells a member's declaration as its language does.

use std::ops::Range;

use gimli::constants as dw;

use super::{Debug, EntryId, Node, Unit};
use crate::model::layout::Language;

/// Of types within types. A hostile file can make them cycles, or trees.
const MAX_TYPES: u32 = 64;
const GO_EMBEDDED_FIELD: gimli::DwAt = gimli::DwAt(0x2903);

/// A namespace or a class, and the offsets of the entries in it.
pub(super) struct Scope(Range<usize>, String);

fn scopes_of(unit: &Unit) -> Option<Vec<Scope>> {
    let mut entries = unit.parsed.entries_raw(None).ok()?;
    let (mut scopes, mut open) = (Vec::<Scope>::new(), Vec::<(isize, usize)>::new());
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset().0, entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
        while let Some((_, position)) = open.pop_if(|(own, _)| *own >= depth) {
            scopes[position].0.end = offset;
        }
        if !matches!(
            abbreviation.tag(),
            dw::DW_TAG_namespace | dw::DW_TAG_class_type | dw::DW_TAG_structure_type
        ) {
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            continue;
        }
        for specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(*specification).ok()?;
            if attribute.name() == dw::DW_AT_name && abbreviation.has_children() {
                open.push((depth, scopes.len()));
                scopes.push(Scope(offset + 1..usize::MAX, unit.text(attribute.value())?));
            }
        }
    }
    // A library's inline namespaces.
    scopes.retain(|Scope(_, name)| !["__cxx11", "__1"].contains(&name.as_str()));
    Some(scopes)
}

/// Drops all that comes before `separator` in each path.
fn without_paths(name: &str, separator: &str) -> String {
    let is_break = |letter: char| !letter.is_alphanumeric() && !"_:./-{}#".contains(letter);
    name.split_inclusive(is_break).map(|path| path.rsplit(separator).next().unwrap_or(path)).collect()
}

struct Speller<'a> {
    debug: &'a Debug,
    language: Language,
    types_left: u32,
}

impl Debug {
    /// `owner` is the name of the struct.
    pub(super) fn declaration(&self, member: &Node, language: Language, owner: &str) -> String {
        let mut speller = Speller { debug: self, language, types_left: MAX_TYPES };
        let (name, of_type) = (self.name(member).unwrap_or_default(), self.type_of(member));
        match language {
            Language::Rust => {
                let spelled = without_paths(&speller.rust(of_type), "::")
                    .replace(", Global>", ">")
                    .replace(", RandomState>", ">");
                if super::paths::tuple_index(&name).is_some() {
                    spelled
                } else {
                    format!("{name}: {spelled}")
                }
            }
            Language::Go => {
                let whole = of_type.and_then(|id| self.name(&self.node(id)?)).unwrap_or_default();
                let owner = without_paths(owner, "/");
                let spelled = without_paths(
                    &without_paths(&whole, "/"),
                    owner.split_inclusive('.').next().unwrap_or("."),
                );
                let is_embedded =
                    member.entry.attr_value(GO_EMBEDDED_FIELD) == Some(gimli::AttributeValue::Flag(true));
                if is_embedded { spelled } else { format!("{name} {spelled}") }
            }
            _ => speller.c_member(member),
        }
    }
}

impl Speller<'_> {
    fn node(&mut self, id: Option<EntryId>) -> Option<Node> {
        self.types_left = self.types_left.checked_sub(1)?;
        let node = self.debug.node(id?)?;
        self.debug.reference(&node, dw::DW_AT_signature).map_or(Some(node), |id| self.debug.node(id))
    }

    fn inner(&self, node: &Node) -> Option<EntryId> {
        self.debug.reference(node, dw::DW_AT_type)
    }

    fn rust(&mut self, id: Option<EntryId>) -> String {
        let Some(node) = self.node(id) else { return "_".to_owned() };
        match self.debug.name(&node) {
            Some(name) => name,
            None if node.entry.tag() == dw::DW_TAG_array_type => {
                format!("[{}; {}]", self.rust(self.inner(&node)), counts(&node).concat())
            }
            None => format!("*const {}", self.rust(self.inner(&node))),
        }
    }

    fn c_member(&mut self, member: &Node) -> String {
        let bits = member.number(dw::DW_AT_bit_size).map(|bits| format!(" : {bits}"));
        self.c(self.debug.type_of(member), self.debug.name(member).unwrap_or_default())
            + &bits.unwrap_or_default()
    }

    /// C builds a declarator outwards from the name.
    fn c(&mut self, id: Option<EntryId>, declarator: String) -> String {
        let join = |base: &str, declarator: &str| format!("{base} {declarator}").trim_end().to_owned();
        let Some(node) = self.node(id) else { return join("void", &declarator) };
        let (inner, tag) = (self.inner(&node), node.entry.tag());
        let bound = || {
            if declarator.starts_with(['*', '&']) { format!("({declarator})") } else { declarator.clone() }
        };
        match tag {
            dw::DW_TAG_pointer_type => self.c(inner, format!("*{declarator}")),
            dw::DW_TAG_reference_type => self.c(inner, format!("&{declarator}")),
            dw::DW_TAG_rvalue_reference_type => self.c(inner, format!("&&{declarator}")),
            dw::DW_TAG_restrict_type => self.c(inner, declarator),
            dw::DW_TAG_const_type | dw::DW_TAG_volatile_type | dw::DW_TAG_atomic_type => {
                let word = match tag {
                    dw::DW_TAG_const_type => "const",
                    dw::DW_TAG_volatile_type => "volatile",
                    _ => "_Atomic",
                };
                match inner.and_then(|id| self.debug.node(id)).map(|inner| inner.entry.tag()) {
                    Some(dw::DW_TAG_pointer_type) => self.c(inner, join(word, &declarator)),
                    // GCC may qualify both an array and its elements.
                    _ => {
                        let rest = self.c(inner, declarator);
                        if rest.starts_with(word) { rest } else { join(word, &rest) }
                    }
                }
            }
            dw::DW_TAG_array_type => self.c(inner, format!("{}[{}]", bound(), counts(&node).join("]["))),
            dw::DW_TAG_subroutine_type => {
                let parameter = |child: &Node| match self.inner(child) {
                    None => "...".to_owned(),
                    of_type => self.c(of_type, String::new()),
                };
                let parameters: Vec<String> = node.children().iter().map(parameter).collect();
                let list = if parameters.is_empty() { "void".to_owned() } else { parameters.join(", ") };
                self.c(inner, format!("{}({list})", bound()))
            }
            _ => join(&self.c_name(&node), &declarator),
        }
    }

    fn c_name(&mut self, node: &Node) -> String {
        let keyword = match node.entry.tag() {
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type => "struct ",
            dw::DW_TAG_union_type => "union ",
            dw::DW_TAG_enumeration_type => "enum ",
            _ => "",
        };
        match self.debug.name(node) {
            Some(name) if self.language == Language::Cpp => {
                let scopes = node.unit.scopes.get_or_init(|| scopes_of(&node.unit).unwrap_or_default());
                let around =
                    scopes.iter().filter(|Scope(entries, _)| entries.contains(&node.entry.offset().0));
                around.map(|Scope(_, scope)| format!("{scope}::")).chain([name]).collect()
            }
            Some(name) => format!("{keyword}{name}"),
            None => {
                let part = |child: &Node| match child.entry.tag() {
                    dw::DW_TAG_member => Some(format!("{}; ", self.c_member(child))),
                    dw::DW_TAG_enumerator => Some(format!("{}, ", self.debug.name(child)?)),
                    _ => None,
                };
                let parts: String =
                    node.children().iter().take(MAX_TYPES as usize).filter_map(part).collect();
                format!("{keyword}{{ {parts}}}")
            }
        }
    }
}

/// Of each dimension. A flexible array's is empty.
fn counts(array: &Node) -> Vec<String> {
    let count = |dimension: &Node| dimension.count().map(|count| count.to_string()).unwrap_or_default();
    array.children().iter().take(MAX_TYPES as usize).map(count).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_go_from_every_argument() {
        assert_eq!(without_paths("Mutex<std::vec::Vec<&app::Order, u8>>", "::"), "Mutex<Vec<&Order, u8>>");
        assert_eq!(without_paths("map[string]*example.com/shop/db.Row", "/"), "map[string]*db.Row");
    }
}
