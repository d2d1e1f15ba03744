//! What a struct's layout must do, and how the needs of several diagnoses become one.

use std::collections::BTreeMap;

use crate::analysis::names::data_name;
use crate::analysis::ranges::{Collision, ContendedRange, Usage, collision, contended_ranges, groups};
use crate::analysis::sharing::{JudgedLine, Lines};
use crate::model::layout::{Holder, Layout, LayoutId};
use crate::profile::Profile;

/// Members are given by their positions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StructChange {
    /// These are read together, and go first.
    pub together: Vec<usize>,
    /// Each of these has writers of its own, and gets a line of its own after the rest.
    pub apart: Vec<Vec<usize>>,
    /// No two objects may share a line.
    pub is_aligned: bool,
}

impl StructChange {
    /// Two members share a line only if no change parts them. Parting wins, since a contended line costs more than a
    /// second one.
    pub fn merge(changes: &[&Self]) -> Self {
        let groups_of = |member: &usize| -> Vec<usize> {
            let group = |change: &&Self| change.apart.iter().position(|group| group.contains(member));
            changes.iter().map(|change| group(change).unwrap_or(usize::MAX)).collect()
        };
        let (mut merged, mut apart) = (Self::default(), BTreeMap::<Vec<usize>, Vec<usize>>::new());
        for member in changes.iter().flat_map(|change| change.apart.iter().flatten()) {
            let group = apart.entry(groups_of(member)).or_default();
            if !group.contains(member) {
                group.push(*member);
            }
        }
        for member in changes.iter().flat_map(|change| &change.together) {
            if !apart.contains_key(&groups_of(member)) && !merged.together.contains(member) {
                merged.together.push(*member);
            }
        }
        Self {
            apart: apart.into_values().collect(),
            is_aligned: changes.iter().any(|own| own.is_aligned),
            ..merged
        }
    }

    /// What ends the false sharing on the line.
    pub fn for_line(profile: &Profile, lines: &Lines<'_>, line: &JudgedLine<'_>) -> Option<(LayoutId, Self)> {
        let ranges: Vec<ContendedRange> = contended_ranges(profile, line, lines.uses_of(line));
        let (id, start) = match collision(profile, &ranges)? {
            Collision::Neighbours(id) => return Some((id, Self { is_aligned: true, ..Self::default() })),
            Collision::Members(id, start) => (id, start),
        };
        let usages =
            members_usage(profile, lines, line, &ranges, (id, profile.tables.layouts.get(&id)?), start);
        let (members, written): (Vec<usize>, Vec<&Usage>) =
            usages.iter().filter(|(_, usage)| usage.is_written).unzip();
        let groups = groups(&written, members.len() < usages.len());
        let apart = groups.iter().map(|group| group.iter().map(|at| members[*at]).collect()).collect();
        Some((id, Self { apart, ..Self::default() }))
    }
}

/// Of the contended members, and of those that the same object has written elsewhere: they must not land beside a reader.
fn members_usage(
    profile: &Profile,
    lines: &Lines<'_>,
    line: &JudgedLine<'_>,
    ranges: &[ContendedRange],
    (id, layout): (LayoutId, &Layout),
    start: Option<i64>,
) -> BTreeMap<usize, Usage> {
    let own = |holders: &[Holder]| holders.iter().find(|holder| holder.layout == id).copied();
    let mut usages = BTreeMap::<usize, Usage>::new();
    for range in ranges {
        let holder =
            own(range.holders()).filter(|holder| range.start_of(holder).is_none_or(|own| Some(own) == start));
        if let Some(member) = holder.and_then(|holder| layout.member_at(holder.offset)) {
            usages.entry(member).or_default().merge(&range.usage);
        }
    }
    let Some(((first, _), start)) = lines.uses_of(line).first().zip(start) else { return usages };
    let start: u64 = first.virt.align_down(profile.line_size).0.wrapping_add_signed(start);
    let mut others = BTreeMap::<usize, Usage>::new();
    for (key, tally) in lines.uses.iter().filter(|(key, _)| key.mapping == first.mapping) {
        let offset: u64 = key.virt.0.wrapping_sub(start);
        if offset < layout.size
            && data_name(profile, key)
                .is_none_or(|name| name.holders.is_empty() || own(&name.holders).is_some())
            && let Some(member) = layout.member_at(offset)
            && !usages.contains_key(&member)
        {
            others.entry(member).or_default().add(profile, key, tally.times_seen);
        }
    }
    usages.extend(others.into_iter().filter(|(_, usage)| usage.is_written));
    usages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_change_undoes_another() {
        let first = StructChange { apart: vec![vec![0, 1], vec![2]], ..StructChange::default() };
        let second =
            StructChange { apart: vec![vec![1], vec![3]], together: vec![2, 4, 5], is_aligned: true };
        let apart = vec![vec![1], vec![0], vec![2], vec![3]];
        assert_eq!(
            StructChange::merge(&[&first, &second]),
            StructChange { apart, together: vec![4, 5], is_aligned: true }
        );
        assert_eq!(StructChange::merge(&[&first, &first]), first);
    }
}
