//! Finds the bytes that a path such as `.shard[3].hits` leads to.

use std::ops::Range;

use super::types::Shape;
use super::{Debug, EntryId};

/// Of base classes and anonymous members, through which a field is reached without being named.
const MAX_DEPTH: usize = 4;

impl Debug {
    /// Within a value of the type.
    pub fn bytes_at_path(&self, mut of_type: EntryId, mut path: &str) -> Option<Range<u64>> {
        let (mut offset, mut size, mut dimension) = (0u64, self.resolve(of_type)?.size, 0);
        while !path.is_empty() {
            let end =
                path.bytes().skip(1).position(|byte| b".[".contains(&byte)).map_or(path.len(), |at| at + 1);
            let (step, rest) = path.split_at(end);
            let distance = if let Some(name) = step.strip_prefix('.').filter(|_| dimension == 0) {
                let (distance, inner) = self.member_named(of_type, name, MAX_DEPTH)?;
                (of_type, size) = (inner, self.resolve(inner)?.size);
                distance
            } else {
                let Shape::Array(element, strides) = &self.resolve(of_type)?.shape else { return None };
                let index: u64 = step.strip_prefix('[')?.strip_suffix(']')?.parse().ok()?;
                let stride = *strides.get(dimension)?;
                let distance = index.checked_mul(stride).filter(|distance| *distance < size)?;
                (size, dimension) = (stride, (dimension + 1) % strides.len());
                of_type = if dimension == 0 { *element } else { of_type };
                distance
            };
            (offset, path) = (offset.checked_add(distance)?, rest);
        }
        Some(offset..offset.checked_add(size)?)
    }

    fn member_named(&self, owner: EntryId, name: &str, depth: usize) -> Option<(u64, EntryId)> {
        let (Shape::Struct(members) | Shape::Union(members)) = &self.resolve(owner)?.shape else {
            return None;
        };
        let is_it = |own: &str| own == name || super::paths::tuple_index(own) == Some(name);
        if let Some(own) = members.iter().find(|member| member.name.as_deref().is_some_and(is_it)) {
            return Some((own.offset, own.of_type));
        }
        members.iter().filter(|member| member.name.is_none()).find_map(|member| {
            let (offset, of_type) = self.member_named(member.of_type, name, depth.checked_sub(1)?)?;
            Some((member.offset.checked_add(offset)?, of_type))
        })
    }
}
