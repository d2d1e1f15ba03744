//! Reads a struct's whole layout, for `--by type` and for proposals.

use std::path::PathBuf;
use std::sync::Arc;

use gimli::{AttributeValue, constants as dw};
use rustc_hash::FxHashMap;

use super::paths::tuple_index;
use super::types::{Shape, Type};
use super::{Debug, EntryId, Node, text};
use crate::model::layout::{Language, Layout, LayoutId, Member, MemberKind};

/// Of structs within structs, when their alignment is worked out.
const MAX_DEPTH: usize = 8;

#[derive(Default)]
pub(super) struct Index {
    ids: FxHashMap<EntryId, Option<LayoutId>>,
    alignments: FxHashMap<EntryId, u64>,
    unsent: Vec<(LayoutId, Arc<Layout>)>,
}

fn language_of(node: &Node) -> Language {
    match node.unit.language() {
        Some(dw::DW_LANG_Rust) => Language::Rust,
        Some(dw::DW_LANG_Go) => Language::Go,
        // A unit that `dwz` made has no language.
        None
        | Some(dw::DW_LANG_C | dw::DW_LANG_C89 | dw::DW_LANG_C99 | dw::DW_LANG_C11 | dw::DW_LANG_C17) => {
            Language::C
        }
        Some(_) if node.unit.is_written_in("C_plus_plus") => Language::Cpp,
        Some(_) => Language::Other,
    }
}

fn file_of(node: &Node) -> Option<Arc<str>> {
    let AttributeValue::FileIndex(index) = node.entry.attr_value(dw::DW_AT_decl_file)? else { return None };
    let (unit, header) = (&node.unit, node.unit.parsed.line_program.as_ref()?.header());
    let file = header.file(index)?;
    // The folder shows whether the struct is a runtime's.
    let read = |value| text(&unit.string(value)?);
    let folder = PathBuf::from(file.directory(header).and_then(read).unwrap_or_default());
    Some(folder.join(read(file.path_name())?).to_string_lossy().into())
}

impl Debug {
    /// Those that names have come to refer to since the last call.
    pub fn take_layouts(&self) -> Vec<(LayoutId, Arc<Layout>)> {
        std::mem::take(&mut self.layouts.borrow_mut().unsent)
    }

    pub(super) fn layout_id(&self, of: &Type) -> Option<LayoutId> {
        if let Some(known) = self.layouts.borrow().ids.get(&of.id) {
            return *known;
        }
        let read = self.read_layout(of).map(|layout| (layout.id(), Arc::new(layout)));
        let (id, mut index) = (read.as_ref().map(|(id, _)| *id), self.layouts.borrow_mut());
        index.unsent.extend(read);
        *index.ids.entry(of.id).or_insert(id)
    }

    fn read_layout(&self, of: &Type) -> Option<Layout> {
        let (node, name) = (self.node(of.id)?, of.name.as_deref().unwrap_or_default());
        let (language, mut members) = (language_of(&node), Vec::<Member>::new());
        for child in node.children().iter().filter(|child| !child.entry.has_attr(dw::DW_AT_declaration)) {
            if !matches!(child.entry.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance) {
                continue;
            }
            let member = self.read_member(child, language, name)?;
            match members.last_mut() {
                Some(run) if run.kind == MemberKind::Bits && member.kind == MemberKind::Bits => {
                    run.size = member.end().saturating_sub(run.offset).max(run.size);
                    run.declaration = format!("{}; {}", run.declaration, member.declaration).into();
                }
                _ => members.push(member),
            }
        }
        // A closure is no struct that its user could lay out.
        let is_closure = name.starts_with('{')
            || (name.is_empty() && members.iter().all(|own| own.name.starts_with("__")));
        (!is_closure).then(|| Layout {
            name: name.into(),
            is_typedef: !name.is_empty() && self.name(&node).is_none(),
            language,
            size: of.size,
            file: file_of(&node),
            source_line: node.number(dw::DW_AT_decl_line).and_then(|line| line.try_into().ok()),
            members,
        })
    }

    /// `None` if its place is not fixed, as a virtual base class's.
    fn read_member(&self, node: &Node, language: Language, owner: &str) -> Option<Member> {
        let (of_type, name) = (self.type_of(node)?, self.name(node).unwrap_or_default());
        let found = self.resolve(of_type)?;
        let location = node.number(dw::DW_AT_data_member_location);
        let is_implicit =
            node.entry.tag() == dw::DW_TAG_inheritance || node.entry.has_attr(dw::DW_AT_artificial);
        let is_empty =
            matches!(&found.shape, Shape::Struct(members) if members.is_empty()) && found.size <= 1;
        let bit_field = (node.number(dw::DW_AT_bit_size), node.number(dw::DW_AT_data_bit_offset));
        let (kind, offset, size) = match bit_field {
            (Some(bits), Some(first)) => {
                (MemberKind::Bits, first / 8, (first % 8).saturating_add(bits).div_ceil(8))
            }
            (Some(_), None) => (MemberKind::Bits, location?, found.size),
            _ if is_implicit => (MemberKind::Implicit, location?, if is_empty { 0 } else { found.size }),
            _ if matches!(found.shape, Shape::Array(..)) => (MemberKind::Array, location?, found.size),
            _ => (MemberKind::Field, location?, found.size),
        };
        let declaration: Arc<str> = match (kind, self.declaration(node, language, owner)) {
            (MemberKind::Implicit, class) if name.is_empty() => format!("the base class {class}").into(),
            (MemberKind::Implicit, _) => "the vtable's pointer".into(),
            (_, declaration) => declaration.into(),
        };
        // rustc states every member's.
        let asked = node.number(dw::DW_AT_alignment);
        let natural = self.alignment(of_type, MAX_DEPTH);
        // A packed struct's members lie where their types could not.
        let align = asked.unwrap_or(natural).clamp(1, 1 << offset.trailing_zeros().min(30));
        let name =
            if name.is_empty() { found.name.clone().unwrap_or_else(|| "<anonymous>".into()) } else { name };
        let name = if language == Language::Rust { tuple_index(&name).unwrap_or(&name) } else { &name };
        Some(Member {
            name: name.into(),
            kind,
            offset,
            size,
            align,
            is_aligned: align > natural,
            declaration,
        })
    }

    fn alignment(&self, id: EntryId, depth: usize) -> u64 {
        let (Some(found), Some(depth)) = (self.resolve(id), depth.checked_sub(1)) else { return 1 };
        if let Some(known) = self.layouts.borrow().alignments.get(&found.id) {
            return *known;
        }
        let stated = self.node(found.id).and_then(|node| node.number(dw::DW_AT_alignment));
        let alignment = stated.unwrap_or_else(|| match &found.shape {
            Shape::Array(element, _) | Shape::Subscripted(element) => self.alignment(*element, depth),
            Shape::Struct(members) | Shape::Union(members) => {
                members.iter().map(|member| self.alignment(member.of_type, depth)).max().unwrap_or(1)
            }
            Shape::Scalar | Shape::Pointer(_) | Shape::Descriptor(_) => {
                1 << found.size.max(1).trailing_zeros().min(4)
            }
        });
        *self.layouts.borrow_mut().alignments.entry(found.id).or_insert(alignment)
    }
}
