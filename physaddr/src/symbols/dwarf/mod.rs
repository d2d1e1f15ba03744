//! DWARF: source lines, and the types and places of variables.

mod code_index;
mod fields;
mod frames;
mod globals;
mod layouts;
mod locals;
mod lookalikes;
mod paths;
mod scopes;
mod sections;
mod spelling;
mod types;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use gimli::{AttributeValue, DwAt, Reader as _, UnitOffset};
use rustc_hash::FxHashMap;

pub use self::globals::{Global, GlobalAddress};
pub use self::locals::{Home, Local};
use self::sections::{SUPPLEMENT, Sections};
pub use self::types::Type;
use crate::elf::Elf;
use crate::elf::debug_files::SplitFiles;
use crate::runtime::is_library_namespace;
use crate::sys::file_bytes::StableBytes;

type Reader = gimli::EndianReader<gimli::LittleEndian, StableBytes>;
type Entry = gimli::DebuggingInformationEntry<Reader>;

/// Bounds every walk along references, since a hostile file can make them cycles.
const MAX_HOPS: usize = 32;
const MAX_CHILDREN: usize = 4096;

/// An entry's offset in one of [`Debug::sections`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryId {
    section: usize,
    offset: usize,
}

struct Unit {
    start: EntryId,
    dwarf: Arc<gimli::Dwarf<Reader>>,
    parsed: gimli::Unit<Reader>,
    /// Its entries that are in a standard library's namespace.
    library_spans: OnceCell<Vec<std::ops::Range<usize>>>,
    scopes: OnceCell<Vec<scopes::Scope>>,
    functions: OnceCell<code_index::Ranges<EntryId>>,
    lines: OnceCell<code_index::Ranges<frames::Line>>,
    /// By function.
    inlined: RefCell<FxHashMap<EntryId, Rc<frames::Inlined>>>,
}

impl Unit {
    fn id_of(&self, offset: UnitOffset) -> EntryId {
        EntryId { offset: self.start.offset.wrapping_add(offset.0), ..self.start }
    }

    fn string(&self, value: AttributeValue<Reader>) -> Option<Reader> {
        self.dwarf.attr_string(&self.parsed, value).ok()
    }

    fn root(&self) -> Option<Entry> {
        self.parsed.entry(self.parsed.header.root_offset()).ok()
    }

    fn language(&self) -> Option<gimli::DwLang> {
        match self.root()?.attr_value(gimli::DW_AT_language)? {
            AttributeValue::Language(language) => Some(language),
            _ => None,
        }
    }

    /// `family` is a part of DWARF's name for each version of a language.
    fn is_written_in(&self, family: &str) -> bool {
        self.language()
            .and_then(|language| language.static_string())
            .is_some_and(|name| name.contains(family))
    }
}

/// A hostile file's strings can be of any length, so this is cut.
fn text(string: &Reader) -> Option<String> {
    Some(string.to_string_lossy().ok()?.chars().take(256).collect())
}

/// An entry, with the unit that gives its attributes their meaning.
#[derive(Clone)]
struct Node {
    unit: Rc<Unit>,
    entry: Entry,
}

impl Node {
    fn number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr(name)?.udata_value()
    }

    /// The length of an array's dimension, unless it is flexible.
    fn count(&self) -> Option<u64> {
        self.number(gimli::DW_AT_count).or_else(|| self.number(gimli::DW_AT_upper_bound)?.checked_add(1))
    }

    fn children(&self) -> Vec<Self> {
        let mut children = Vec::new();
        let Ok(mut tree) = self.unit.parsed.entries_tree(Some(self.entry.offset())) else { return children };
        let Ok(root) = tree.root() else { return children };
        let mut below = root.children();
        while children.len() < MAX_CHILDREN
            && let Ok(Some(child)) = below.next()
        {
            children.push(Self { unit: self.unit.clone(), entry: child.entry().clone() });
        }
        children
    }
}

pub struct Debug {
    sections: Sections,
    types: RefCell<FxHashMap<EntryId, Option<Rc<Type>>>>,
    globals: RefCell<globals::Index>,
    classes: OnceCell<scopes::Classes>,
    layouts: RefCell<layouts::Index>,
    crate_structs: RefCell<lookalikes::Index>,
    code: code_index::Index,
}

impl Debug {
    pub fn load(elf: &Elf, supplement: Option<&Elf>, split_files: SplitFiles) -> Option<Self> {
        let sections = Sections::load(elf, supplement, split_files)?;
        Some(Self {
            sections,
            types: RefCell::default(),
            globals: RefCell::default(),
            classes: OnceCell::new(),
            layouts: RefCell::default(),
            crate_structs: RefCell::default(),
            code: Default::default(),
        })
    }

    /// They are parsed again when they are needed.
    pub fn forget_units(&self) {
        self.sections.forget_units();
    }

    fn node(&self, id: EntryId) -> Option<Node> {
        let unit = self.sections.unit_holding(id)?;
        Some(Node { entry: unit.parsed.entry(UnitOffset(id.offset - unit.start.offset)).ok()?, unit })
    }

    fn reference(&self, node: &Node, name: DwAt) -> Option<EntryId> {
        match node.entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => Some(node.unit.id_of(offset)),
            AttributeValue::DebugInfoRef(offset) => Some(EntryId { offset: offset.0, ..node.unit.start }),
            AttributeValue::DebugInfoRefSup(offset) => {
                Some(EntryId { section: SUPPLEMENT, offset: offset.0 })
            }
            AttributeValue::DebugTypesRef(signature) => self.sections.type_with(signature),
            _ => None,
        }
    }

    /// The declaration that the entry completes, or the function of which it is a copy.
    fn origin_of(&self, node: &Node) -> Option<Node> {
        let inlined = self.reference(node, gimli::DW_AT_abstract_origin);
        self.node(inlined.or_else(|| self.reference(node, gimli::DW_AT_specification))?)
    }

    /// The entry, or the declaration that it completes, which has the attribute.
    fn holder_of(&self, node: &Node, name: DwAt) -> Option<Node> {
        std::iter::successors(Some(node.clone()), |node| self.origin_of(node))
            .take(MAX_HOPS)
            .find(|node| node.entry.has_attr(name))
    }

    fn name(&self, node: &Node) -> Option<String> {
        let holder = self.holder_of(node, gimli::DW_AT_name)?;
        text(&holder.unit.string(holder.entry.attr_value(gimli::DW_AT_name)?)?)
    }

    fn type_of(&self, node: &Node) -> Option<EntryId> {
        self.reference(&self.holder_of(node, gimli::DW_AT_type)?, gimli::DW_AT_type)
    }

    /// Whether the entry is declared within `std`, `core` or the like.
    fn is_in_library(&self, node: &Node) -> bool {
        let spans = node.unit.library_spans.get_or_init(|| {
            let root = node.unit.root().map(|entry| Node { unit: node.unit.clone(), entry });
            let top = root.map(|root| root.children()).unwrap_or_default();
            let ends = top.iter().skip(1).map(|next| next.entry.offset().0).chain([usize::MAX]);
            let is_standard = |node: &Node| {
                node.entry.tag() == gimli::DW_TAG_namespace
                    && self.name(node).is_some_and(|name| is_library_namespace(&name))
            };
            let standard = top.iter().zip(ends).filter(|(node, _)| is_standard(node));
            standard.map(|(node, end)| node.entry.offset().0..end).collect()
        });
        spans.iter().any(|span| span.contains(&node.entry.offset().0))
    }
}
