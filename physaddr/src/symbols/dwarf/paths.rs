//! The path of fields and elements that leads to an offset in a type.

use std::rc::Rc;

use super::types::{Member, Shape, Type};
use super::{Debug, EntryId, MAX_HOPS};
use crate::model::data_name::{DataName, Step};
use crate::model::layout::Holder;
use crate::runtime::library_types;

/// The name of a C++ object's pointer to its virtual functions.
const VTABLE: &str = "<vtable>";

/// One step into a type.
struct Descent {
    steps: Vec<Step>,
    /// `None` where several members of a union may be meant.
    into: Option<Rc<Type>>,
    offset: u64,
    /// No unknown index is left in that offset.
    is_exact: bool,
}

impl Descent {
    fn new(steps: Vec<Step>, into: Option<Rc<Type>>, offset: u64) -> Self {
        Self { steps, into, offset, is_exact: false }
    }
}

fn steps_of(path: &[Descent]) -> Vec<Step> {
    path.iter().flat_map(|descent| descent.steps.clone()).collect()
}

fn types_of(path: &[Descent]) -> impl DoubleEndedIterator<Item = &Type> {
    path.iter().filter_map(|descent| descent.into.as_deref())
}

impl Debug {
    /// `stride` is what the offset may be off by a multiple of. An array that explains it sets it to 0.
    fn descend(&self, outer: &Type, offset: u64, stride: &mut u64) -> Option<Descent> {
        match &outer.shape {
            // Steps as long as the whole array lead out of it, to a neighbour.
            Shape::Array(..) | Shape::Subscripted(_) if outer.size != 0 && *stride >= outer.size => None,
            Shape::Array(element, strides) => {
                let (mut steps, mut offset, is_exact) = (Vec::new(), offset, *stride == 0);
                for step in strides {
                    steps.push(Step::Index(is_exact.then(|| (offset / step) as i64)));
                    offset %= step;
                    if stride.is_multiple_of(*step) {
                        *stride = 0;
                    }
                }
                Some(Descent::new(steps, self.resolve(*element), offset))
            }
            Shape::Subscripted(element) => {
                let size = Some(self.resolve(*element)?.size).filter(|size| *size != 0)?;
                *stride = if stride.is_multiple_of(size) { 0 } else { *stride };
                Some(Descent::new(vec![Step::Subscripts], self.resolve(*element), offset % size))
            }
            Shape::Struct(members) => {
                let holding = members.iter().filter(|member| self.covers(outer, member, offset));
                let member =
                    holding.max_by_key(|member| self.resolve(member.of_type).map(|inner| inner.size))?;
                Some(self.enter(outer, member, offset))
            }
            Shape::Union(members) => self.descend_into_union(outer, members, offset),
            _ => None,
        }
    }

    fn enter(&self, outer: &Type, member: &Member, offset: u64) -> Descent {
        let step = member.name.as_deref().and_then(|name| match &outer.name {
            Some(library_type) if outer.is_library => library_types::member(library_type, name),
            None if outer.is_library => None,
            _ if name.starts_with("_vptr") => Some(Step::Field(VTABLE.into())),
            _ => Some(Step::Field(tuple_index(name).unwrap_or(name).into())),
        });
        Descent::new(step.into_iter().collect(), self.resolve(member.of_type), offset - member.offset)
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
        if let [only] = holding[..] {
            return Some(self.enter(outer, only, offset));
        } else if holding.is_empty() || outer.is_library || outer.name.is_some() {
            return None;
        }
        let field_within = |member: &Member| {
            let Shape::Struct(inner) = &self.resolve(member.of_type)?.shape else { return None };
            inner.iter().rfind(|inner| inner.offset <= offset - member.offset)?.name.clone()
        };
        let names = holding.iter().map(|member| member.name.clone().or_else(|| field_within(member)));
        let names: Vec<String> = names.collect::<Option<_>>()?;
        Some(Descent::new(vec![Step::Field(names.join("|").into())], None, 0))
    }

    /// The types that hold the offset, outermost first.
    fn path(&self, root: EntryId, offset: u64, stride: &mut u64) -> Vec<Descent> {
        let (mut path, mut is_in_library) = (Vec::new(), false);
        let mut next = self.resolve(root).map(|root| Descent::new(Vec::new(), Some(root), offset));
        while let Some(mut step) = next.take()
            && path.len() < MAX_HOPS
        {
            step.is_exact = *stride == 0;
            next = step.into.as_ref().and_then(|found| self.descend(found, step.offset, stride));
            if let (Some(found), Some(next)) = (&step.into, &mut next) {
                // What a library's type is made of is its own business too, except for its user's types.
                let has_private_name = found.name.as_deref().is_none_or(|name| name.starts_with(['_', '(']));
                is_in_library = found.is_library || (is_in_library && has_private_name);
                if is_in_library && !found.is_library && found.is_struct() {
                    next.steps.clear();
                }
            }
            path.push(step);
        }
        path
    }

    pub fn holders(&self, root: EntryId, offset: u64, mut stride: u64) -> Vec<Holder> {
        let (path, mut holders) = (self.path(root, offset, &mut stride), Vec::new());
        for (position, step) in path.iter().enumerate() {
            let Some(found) = &step.into else { continue };
            if stride != 0 || found.is_library || !matches!(found.shape, Shape::Struct(_)) {
                continue;
            }
            // A nameless struct that is a member is declared with its owner.
            let stands_alone = position == 0 || matches!(step.steps.last(), Some(Step::Index(_)));
            let Some(next) = path.get(position + 1) else { continue };
            if found.name.is_some() || (stands_alone && !next.steps.is_empty()) {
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
        if stride != 0 {
            return None;
        }
        let is_own = |found: &Type| found.is_struct() && !found.is_library && found.name.is_some();
        let Some(own) = types_of(&path).position(is_own) else {
            let (root, steps) = (types_of(&path).next().filter(|root| root.is_library)?, steps_of(&path));
            let owner = library_types::counted_pointer(root.name.as_deref()?)?;
            return (!steps.is_empty()).then(|| owner.then(steps));
        };
        let name = path[own].into.as_ref()?.name.as_deref()?.split('<').next()?;
        let (steps, is_closure) = (steps_of(&path[own + 1..]), name.starts_with('{'));
        let rest = if steps.is_empty() { vec![Step::Offset(path[own].offset)] } else { steps };
        (!is_closure).then(|| DataName::new(name).then(rest))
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
        let leaf = path.last().filter(|last| last.offset == 0 && stride == 0)?.into.as_ref()?;
        let (pointee, is_descriptor) = match leaf.shape {
            Shape::Pointer(pointee) => (pointee?, false),
            Shape::Descriptor(element) => (element, true),
            _ => return None,
        };
        let is_librarys = match types_of(&path).rfind(|found| found.is_struct()) {
            Some(holder) => holder.is_library,
            // A hash table's buckets are bare pointers to its nodes.
            None => self.resolve(pointee).is_some_and(|node| node.is_library && node.has_prefix("_")),
        };
        let mut counts_for = None;
        if is_librarys && self.resolve(pointee).is_some_and(|count| count.has_prefix("_Sp_counted_base<")) {
            let mut names = types_of(&path).rev().filter_map(|found| found.name.as_deref());
            counts_for = names.find_map(library_types::counted_pointer);
        }
        Some(Pointer { pointee, is_descriptor, is_librarys, counts_for })
    }

    /// Whether code must cast it to use what it points at: it points at plain bytes, as `void *` does, or at one of
    /// several types, or is the number that Rust casts pointers to.
    pub fn is_raw_pointer(&self, of_type: EntryId) -> bool {
        let is_raw = |own: Rc<Type>| {
            (own.is_scalar() && own.size <= 1)
                || matches!(own.shape, Shape::Union(_))
                || own.has_prefix("variant<")
        };
        self.resolve(of_type).is_some_and(|found| match found.shape {
            Shape::Pointer(pointee) => pointee.and_then(|id| self.resolve(id)).is_none_or(is_raw),
            _ => found.name.as_deref() == Some("usize"),
        })
    }

    /// The type of the innermost of the user's fields at `offset` in `outer`, and the offset in that.
    pub(super) fn field_type_at(&self, outer: EntryId, offset: u64) -> Option<(Rc<Type>, u64)> {
        let mut steps =
            self.path(outer, offset, &mut 0).into_iter().filter_map(|step| Some((step.into?, step.offset)));
        steps.find(|(found, _)| found.is_library || found.is_scalar())
    }

    /// The innermost of the user's structs that starts at `offset` in `outer`.
    pub fn users_struct_at(&self, outer: EntryId, offset: u64) -> Option<Rc<Type>> {
        let starting = self.path(outer, offset, &mut 0).into_iter().filter(|step| step.offset == 0);
        starting.filter_map(|step| step.into).rfind(|found| found.is_plain_struct() && !found.is_library)
    }

    /// The innermost type at `offset` in `outer`, and the offset in that.
    pub fn leaf_at(&self, outer: EntryId, offset: u64) -> Option<(Rc<Type>, u64)> {
        let last: Descent = self.path(outer, offset, &mut 0).pop()?;
        Some((last.into?, last.offset))
    }

    /// Whether a value of type `inner` starts at `offset` in `outer`.
    pub fn holds(&self, outer: EntryId, offset: u64, inner: &Type) -> bool {
        let is_it =
            |found: Rc<Type>| (found.size == inner.size || inner.size == 0) && found.name == inner.name;
        self.path(outer, offset, &mut 0)
            .into_iter()
            .any(|step| step.offset == 0 && step.into.is_some_and(is_it))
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

/// Rust calls a tuple's members `__0`, `__1` and so on.
pub(super) fn tuple_index(name: &str) -> Option<&str> {
    name.strip_prefix("__").filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
}
