//! Types, as far as names need them.

use std::rc::Rc;

use gimli::constants as dw;

use super::{Debug, EntryId, MAX_HOPS, Node, Reader};
use crate::runtime::library_types::{is_library_type, is_library_typedef};

pub struct Member {
    /// `None` for a base class or an anonymous struct.
    pub name: Option<String>,
    pub offset: u64,
    pub of_type: EntryId,
}

pub enum Shape {
    Scalar,
    Pointer(Option<EntryId>),
    /// The element, and the distance between neighbours in each dimension.
    Array(EntryId, Vec<u64>),
    /// Fortran's, whose bounds may be known only at run time.
    Subscripted(EntryId),
    /// What stands for such an array that lies elsewhere. It starts with the address of the elements.
    Descriptor(EntryId),
    Struct(Vec<Member>),
    /// Also an enum with data.
    Union(Vec<Member>),
}

pub struct Type {
    /// Its definition, behind any `typedef` or qualifier.
    pub(super) id: EntryId,
    pub name: Option<String>,
    /// 0 if unknown.
    pub size: u64,
    /// Its members are a standard library's own business, and stay out of names.
    pub is_library: bool,
    pub(super) shape: Shape,
}

impl Type {
    pub(super) fn has_prefix(&self, prefix: &str) -> bool {
        self.name.as_deref().is_some_and(|name| name.starts_with(prefix))
    }

    pub fn is_scalar(&self) -> bool {
        matches!(self.shape, Shape::Scalar | Shape::Pointer(_))
    }

    pub fn is_pointer(&self) -> bool {
        matches!(self.shape, Shape::Pointer(_))
    }

    /// Neither a union nor an enum.
    pub fn is_plain_struct(&self) -> bool {
        matches!(self.shape, Shape::Struct(_))
    }

    pub fn is_struct(&self) -> bool {
        matches!(self.shape, Shape::Struct(_) | Shape::Union(_))
    }
}

impl Debug {
    pub fn resolve(&self, id: EntryId) -> Option<Rc<Type>> {
        self.resolve_within(id, MAX_HOPS)
    }

    fn resolve_within(&self, id: EntryId, hops: usize) -> Option<Rc<Type>> {
        if let Some(known) = self.types.borrow().get(&id) {
            return known.clone();
        }
        let read = self.read_type(id, hops.checked_sub(1)?).map(Rc::new);
        self.types.borrow_mut().insert(id, read.clone());
        read
    }

    fn read_type(&self, id: EntryId, hops: usize) -> Option<Type> {
        let node = self.node(id)?;
        let (name, inner) = (self.name(&node), self.reference(&node, dw::DW_AT_type));
        let mut size = node.number(dw::DW_AT_byte_size).unwrap_or(0);
        let definition = || node.entry.has_attr(dw::DW_AT_declaration).then(|| self.definition_of(&node))?;
        if let Some(elsewhere) = self.reference(&node, dw::DW_AT_signature).or_else(definition) {
            return self.read_type(elsewhere, hops.checked_sub(1)?);
        }
        let shape = match node.entry.tag() {
            dw::DW_TAG_typedef => {
                let named = self.read_type(inner?, hops.checked_sub(1)?)?;
                let is_library = named.is_library || name.as_deref().is_some_and(is_library_typedef);
                return Some(Type { name: named.name.or(name), is_library, ..named });
            }
            dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_restrict_type
            | dw::DW_TAG_atomic_type => return self.read_type(inner?, hops.checked_sub(1)?),
            dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => {
                size = 8;
                Shape::Pointer(inner)
            }
            dw::DW_TAG_array_type if node.entry.has_attr(dw::DW_AT_data_location) => {
                size = 8;
                Shape::Descriptor(inner?)
            }
            dw::DW_TAG_array_type if node.unit.is_written_in("Fortran") => {
                let count = |dimension: &Node| {
                    let bound = |name: gimli::DwAt| signed(dimension.entry.attr(name)?);
                    let (first, last) =
                        (bound(dw::DW_AT_lower_bound).unwrap_or(1), bound(dw::DW_AT_upper_bound)?);
                    u64::try_from(last.checked_sub(first)?.checked_add(1)?).ok()
                };
                let element = self.resolve_within(inner?, hops)?.size;
                let times = |size: u64, dimension: &Node| size.checked_mul(count(dimension)?);
                size = node.children().iter().try_fold(element, times).unwrap_or(0);
                Shape::Subscripted(inner?)
            }
            dw::DW_TAG_array_type => {
                size = self.resolve_within(inner?, hops)?.size;
                let mut strides = Vec::new();
                for dimension in node.children().iter().rev().take(MAX_HOPS) {
                    strides.insert(0, Some(size).filter(|size| *size != 0)?);
                    size = size.checked_mul(dimension.count().unwrap_or(0))?;
                }
                Shape::Array(inner?, strides)
            }
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type => self.members(&node),
            dw::DW_TAG_union_type => Shape::Union(self.stored_members(&node.children())),
            _ => Shape::Scalar,
        };
        // In a type unit, only a declaration is inside the namespace.
        let declared = self.reference(&node, dw::DW_AT_specification).and_then(|id| self.node(id));
        let is_library = matches!(shape, Shape::Struct(_) | Shape::Union(_))
            && (self.is_in_library(declared.as_ref().unwrap_or(&node))
                || name.as_deref().is_some_and(is_library_type));
        Some(Type { id, name, size, is_library, shape })
    }

    fn members(&self, node: &Node) -> Shape {
        let children = node.children();
        match children.iter().find(|child| child.entry.tag() == dw::DW_TAG_variant_part) {
            Some(variants) => {
                let variants =
                    variants.children().into_iter().filter(|child| child.entry.tag() == dw::DW_TAG_variant);
                Shape::Union(variants.flat_map(|variant| self.stored_members(&variant.children())).collect())
            }
            None => Shape::Struct(self.stored_members(&children)),
        }
    }

    fn stored_members(&self, children: &[Node]) -> Vec<Member> {
        let is_stored = |child: &&Node| {
            matches!(child.entry.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance)
                && ![dw::DW_AT_bit_size, dw::DW_AT_declaration].iter().any(|name| child.entry.has_attr(*name))
        };
        let member = |child: &Node| {
            // A union's members need not say, and a virtual base class has an expression.
            let place = child.entry.attr(dw::DW_AT_data_member_location);
            let offset = place.map_or(Some(0), |offset| offset.udata_value())?;
            Some(Member { name: self.name(child), offset, of_type: self.type_of(child)? })
        };
        children.iter().filter(is_stored).filter_map(member).collect()
    }
}

/// gfortran gives a negative bound in the signed form, and any other in whichever is shortest.
fn signed(bound: &gimli::Attribute<Reader>) -> Option<i64> {
    bound.udata_value().map(|bound| bound as i64).or_else(|| bound.sdata_value())
}
