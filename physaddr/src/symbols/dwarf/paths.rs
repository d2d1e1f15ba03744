//! The path of fields and elements that leads to an offset in a type.

use std::rc::Rc;

use super::types::{Member, Shape, Type};
use super::{Debug, EntryId, MAX_HOPS};
use crate::model::data_name::{DataName, Step};
use crate::model::layout::Holder;
use crate::runtime::library_types;

/// One step into a type.
struct Descent {
    steps: Vec<Step>,
    /// `None` where several members of a union may be meant.
    into: Option<EntryId>,
    offset: u64,
    /// No unknown index is left in that offset.
    is_exact: bool,
}

impl Descent {
    fn new(steps: Vec<Step>, into: Option<EntryId>, offset: u64) -> Self {
        Self { steps, into, offset, is_exact: false }
    }
}

/// The types that hold an offset, outermost first, each with that offset and the steps that led to it.
type Path = Vec<(Descent, Option<Rc<Type>>)>;

fn steps_of(path: &[(Descent, Option<Rc<Type>>)]) -> Vec<Step> {
    path.iter().flat_map(|(descent, _)| descent.steps.clone()).collect()
}

fn types_of(path: &Path) -> impl DoubleEndedIterator<Item = &Type> {
    path.iter().filter_map(|(_, found)| found.as_deref())
}

impl Debug {
    /// `stride` is what the offset may be off by a multiple of. An array that explains it sets it to 0.
    fn descend(&self, outer: &Type, offset: u64, stride: &mut u64) -> Option<Descent> {
        match &outer.shape {
            // Steps as long as the whole array lead out of it, to a neighbour.
            Shape::Array(..) | Shape::Subscripted(_) if outer.size != 0 && *stride >= outer.size => None,
            Shape::Array(element, strides) => {
                let (mut steps, mut offset, mut is_exact) = (Vec::new(), offset, *stride == 0);
                for step in strides {
                    steps.push(Step::Index(is_exact.then(|| (offset / step) as i64)));
                    offset %= step;
                    if !is_exact && stride.is_multiple_of(*step) {
                        (*stride, is_exact) = (0, false);
                    }
                }
                Some(Descent::new(steps, Some(*element), offset))
            }
            Shape::Subscripted(element) => {
                let size = Some(self.resolve(*element)?.size).filter(|size| *size != 0)?;
                *stride = if stride.is_multiple_of(size) { 0 } else { *stride };
                Some(Descent::new(vec![Step::Subscripts], Some(*element), offset % size))
            }
            Shape::Struct(members) => {
                let holding = members.iter().filter(|member| self.covers(outer, member, offset));
                let member =
                    holding.max_by_key(|member| self.resolve(member.of_type).map(|inner| inner.size))?;
                Some(into_member(outer, member, offset))
            }
            Shape::Union(members) => self.descend_into_union(outer, members, offset),
            _ => None,
        }
    }

    fn covers(&self, outer: &Type, member: &Member, offset: u64) -> bool {
        let (Some(within), Some(inner)) = (offset.checked_sub(member.offset), self.resolve(member.of_type))
        else {
            return false;
        };
        let is_flexible = inner.size == 0 && matches!(inner.shape, Shape::Array(..)) && offset >= outer.size;
        // An empty base class has a size of 1 and shares its place, and an enum's empty variant has the enum's size.
        let is_empty = matches!(&inner.shape, Shape::Struct(members) if members.is_empty())
            && (inner.size <= 1 || matches!(outer.shape, Shape::Union(_)));
        (within < inner.size && !is_empty) || is_flexible
    }

    /// Nothing says which member the code means. Where several lie at the offset, the name has them all.
    fn descend_into_union(&self, outer: &Type, members: &[Member], offset: u64) -> Option<Descent> {
        let is_padding = |member: &&Member| {
            self.resolve(member.of_type)
                .is_some_and(|inner| matches!(&inner.shape, Shape::Array(_, strides) if strides[..] == [1]))
        };
        let mut holding: Vec<&Member> =
            members.iter().filter(|member| self.covers(outer, member, offset)).collect();
        if !holding.iter().all(is_padding) {
            holding.retain(|member| !is_padding(member));
        }
        match holding[..] {
            [only] => Some(into_member(outer, only, offset)),
            _ if outer.is_library || outer.name.is_some() => None,
            _ => {
                let name_of = |member: &&Member| {
                    let field_within = || match self.resolve(member.of_type)?.shape {
                        Shape::Struct(ref inner) => {
                            inner.iter().rfind(|inner| inner.offset <= offset - member.offset)?.name.clone()
                        }
                        _ => None,
                    };
                    member.name.clone().or_else(field_within)
                };
                let names: Vec<String> = holding.iter().map(name_of).collect::<Option<_>>()?;
                (!names.is_empty()).then(|| Descent::new(vec![Step::Field(names.join("|").into())], None, 0))
            }
        }
    }

    fn path(&self, root: EntryId, offset: u64, stride: &mut u64) -> Path {
        let (mut path, mut is_in_library) = (Path::new(), false);
        let mut next = self.resolve(root).map(|_| Descent::new(Vec::new(), Some(root), offset));
        while let Some(mut step) = next.take()
            && path.len() < MAX_HOPS
        {
            step.is_exact = *stride == 0;
            let found = step.into.and_then(|id| self.resolve(id));
            next = found.as_ref().and_then(|found| self.descend(found, step.offset, stride));
            // What a library's type is made of is its own business too, as far as its user's types are not among it.
            let is_internal = |found: &Type| {
                found.is_library
                    || (is_in_library
                        && found.name.as_deref().is_none_or(|name| name.starts_with(['_', '('])))
            };
            if let (Some(found), Some(next)) = (&found, &mut next) {
                if !found.is_library && found.is_struct() && is_internal(found) {
                    next.steps.clear();
                }
                is_in_library = is_internal(found);
            }
            path.push((step, found));
        }
        path
    }

    pub fn holders(&self, root: EntryId, offset: u64, mut stride: u64) -> Vec<Holder> {
        let (path, mut holders) = (self.path(root, offset, &mut stride), Vec::new());
        for (position, (step, found)) in path.iter().enumerate().filter(|_| stride == 0) {
            let Some(found) =
                found.as_deref().filter(|found| matches!(found.shape, Shape::Struct(_)) && !found.is_library)
            else {
                continue;
            };
            // A nameless struct that is a member is declared with its owner.
            let stands_alone = position == 0 || matches!(step.steps.last(), Some(Step::Index(_)));
            let has_own_members = path
                .get(position + 1)
                .is_some_and(|(next, _)| !next.steps.is_empty() || found.name.is_some());
            if (found.name.is_some() || stands_alone) && has_own_members {
                let Descent { offset, is_exact, .. } = *step;
                holders.extend(self.layout_id(found).map(|layout| Holder { layout, offset, is_exact }));
            }
        }
        holders
    }

    /// Such as `.shard[3].hits`, for a variable of the type.
    pub fn field_path(&self, root: EntryId, offset: u64, mut stride: u64) -> Option<Vec<Step>> {
        let path = self.path(root, offset, &mut stride);
        (stride == 0 && !path.is_empty()).then(|| steps_of(&path))
    }

    /// Such as `ring.head`, from the outermost struct that is the user's own; or such as `Arc<Config>.strong`.
    pub fn typed_name(&self, root: EntryId, offset: u64, mut stride: u64) -> Option<DataName> {
        let path = self.path(root, offset, &mut stride);
        let is_own = |found: &Type| found.is_struct() && !found.is_library && found.name.is_some();
        let Some(own) = path.iter().position(|(_, found)| found.as_deref().is_some_and(is_own)) else {
            let steps = Some(steps_of(&path)).filter(|steps| stride == 0 && !steps.is_empty());
            return Some(counted_pointer(&path)?.then(steps?));
        };
        let (steps, (step, found)) = (steps_of(&path[own + 1..]), &path[own]);
        let name = found.as_ref()?.name.as_deref()?.split('<').next()?;
        let is_closure = name.starts_with('{');
        let rest = if steps.is_empty() { vec![Step::Offset(step.offset)] } else { steps };
        (stride == 0 && !is_closure).then(|| DataName::new(name).then(rest))
    }

    /// The outermost container of a standard library at the offset, by its type.
    pub fn container_name(&self, root: EntryId, offset: u64) -> Option<DataName> {
        let path = self.path(root, offset, &mut 0);
        types_of(&path)
            .filter(|found| found.is_library)
            .find_map(|found| library_types::container(found.name.as_deref()?))
    }

    /// Whether the bytes are a reference count that its own type does not say the object of.
    pub fn is_count(&self, root: EntryId, offset: u64) -> bool {
        let path = self.path(root, offset, &mut 0);
        types_of(&path).all(|found| found.is_library || !found.is_struct())
            && steps_of(&path).iter().any(library_types::is_count)
    }

    /// The pointer that is stored at `offset`.
    pub fn pointer_at(&self, root: EntryId, offset: u64, mut stride: u64) -> Option<Pointer> {
        let path = self.path(root, offset, &mut stride);
        let (Descent { offset: 0, .. }, Some(leaf)) = path.last().filter(|_| stride == 0)? else {
            return None;
        };
        let (pointee, is_descriptor) = match leaf.shape {
            Shape::Pointer(pointee) => (pointee?, false),
            Shape::Descriptor(element) => (element, true),
            _ => return None,
        };
        // A hash table's buckets are bare pointers to its nodes.
        let is_to_node = || {
            self.resolve(pointee).is_some_and(|found| {
                found.is_library && found.name.as_deref().is_some_and(|name| name.starts_with('_'))
            })
        };
        let is_librarys = types_of(&path)
            .rfind(|found| found.is_struct())
            .map_or_else(is_to_node, |holder| holder.is_library);
        let is_to_count = || {
            self.resolve(pointee).is_some_and(|found| {
                found.name.as_deref().is_some_and(|name| name.starts_with("_Sp_counted_base<"))
            })
        };
        let owner = (is_librarys && is_to_count()).then(|| {
            types_of(&path).rev().find_map(|found| library_types::counted_pointer(found.name.as_deref()?))
        });
        Some(Pointer { pointee, is_descriptor, is_librarys, counts_for: owner.flatten() })
    }

    /// Whether a value of type `inner` starts at `offset` in `outer`.
    pub fn holds(&self, outer: EntryId, offset: u64, inner: &Type) -> bool {
        let is_it = |(step, found): &(Descent, Option<Rc<Type>>)| {
            step.offset == 0
                && found.as_ref().is_some_and(|found| found.size == inner.size && found.name == inner.name)
        };
        self.path(outer, offset, &mut 0).iter().any(is_it)
    }
}

pub struct Pointer {
    pub pointee: EntryId,
    /// It leads to a Fortran array's elements.
    pub is_descriptor: bool,
    /// It is a member of a standard library's type, such as a container.
    pub is_librarys: bool,
    /// It leads to the reference count of this.
    pub counts_for: Option<DataName>,
}

fn counted_pointer(path: &Path) -> Option<DataName> {
    library_types::counted_pointer(types_of(path).next().filter(|found| found.is_library)?.name.as_deref()?)
}

fn into_member(outer: &Type, member: &Member, offset: u64) -> Descent {
    let step = member.name.as_deref().and_then(|name| match &outer.name {
        Some(library_type) if outer.is_library => library_types::member(library_type, name),
        None if outer.is_library => None,
        _ => Some(Step::Field(tuple_index(name).unwrap_or(name).into())),
    });
    Descent::new(step.into_iter().collect(), Some(member.of_type), offset - member.offset)
}

/// Rust calls a tuple's members `__0`, `__1` and so on.
pub(super) fn tuple_index(name: &str) -> Option<&str> {
    name.strip_prefix("__").filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
}
