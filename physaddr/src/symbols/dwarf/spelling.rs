//! Spells a member's declaration as its language does.

use gimli::constants as dw;

use super::paths::tuple_index;
use super::{Debug, EntryId, Node};
use crate::model::layout::Language;

/// Of types within types. A hostile file can make them cycles, or trees.
const MAX_TYPES: u32 = 64;
const GO_EMBEDDED_FIELD: gimli::DwAt = gimli::DwAt(0x2903);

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
                let spelled = without_paths(&speller.rust(of_type), "::");
                let spelled = spelled.replace(", Global>", ">").replace(", RandomState>", ">");
                if tuple_index(&name).is_some() { spelled } else { format!("{name}: {spelled}") }
            }
            Language::Go => {
                let whole = of_type.and_then(|id| self.name(&self.node(id)?)).unwrap_or_default();
                let owner = without_paths(owner, "/");
                let package = owner.split_inclusive('.').next().unwrap_or(".");
                let spelled = without_paths(&without_paths(&whole, "/"), package);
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
            dw::DW_TAG_const_type => self.qualified("const", inner, declarator),
            dw::DW_TAG_volatile_type => self.qualified("volatile", inner, declarator),
            dw::DW_TAG_atomic_type => self.qualified("_Atomic", inner, declarator),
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

    fn qualified(&mut self, word: &str, id: Option<EntryId>, declarator: String) -> String {
        if id
            .and_then(|id| self.debug.node(id))
            .is_some_and(|node| node.entry.tag() == dw::DW_TAG_pointer_type)
        {
            return self.c(id, join(word, &declarator));
        }
        // GCC may qualify both an array and its elements.
        let rest = self.c(id, declarator);
        if rest.starts_with(word) { rest } else { join(word, &rest) }
    }

    fn c_name(&mut self, node: &Node) -> String {
        let keyword = match node.entry.tag() {
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type => "struct ",
            dw::DW_TAG_union_type => "union ",
            dw::DW_TAG_enumeration_type => "enum ",
            _ => "",
        };
        match self.debug.name(node) {
            Some(name) if self.language == Language::Cpp => node.qualifier() + &name,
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

fn join(base: &str, declarator: &str) -> String {
    format!("{base} {declarator}").trim_end().to_owned()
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
