//! How to separate the data on a falsely shared line.

use std::sync::Arc;

use super::owner::{Owner, owner_of};
use crate::analysis::ranges::{Collision, ContendedRange, Usage, collision, contended_ranges, groups};
use crate::analysis::sharing::{JudgedLine, Reason, Uses, Verdict};
use crate::model::data_name::{DataName, Step};
use crate::profile::Profile;

/// How advice refers to a range of bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Label {
    Name(Arc<DataName>),
    Offset(u8),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Separation {
    PadElements(DataName),
    AlignType(Arc<str>),
    /// The objects that have these fields, whose type is not known.
    AlignObjects(Vec<Label>),
    MoveFromReaders {
        written: Vec<Label>,
        read: Vec<Label>,
    },
    OwnLine(Vec<Label>),
    LineEach(Vec<Label>),
    LinePerGroup(Vec<Vec<Label>>),
    /// The user cannot change this layout.
    Impossible(Owner),
}

/// A line that is not falsely shared has no separation. Its verdict and reason then say what to do.
#[derive(Clone, Debug, PartialEq)]
pub struct LineAdvice {
    pub separation: Option<Separation>,
    pub line_size: u64,
    pub verdict: Verdict,
    pub reason: Reason,
    pub has_unseen_writer: bool,
    /// Some bytes seem to be falsely shared, whatever the verdict.
    pub is_suspected: bool,
    /// No watchpoints were tried.
    pub can_confirm: bool,
}

impl LineAdvice {
    pub fn of(profile: &Profile, line: &JudgedLine<'_>, uses: &Uses<'_>) -> Self {
        Self {
            separation: line.verdict.is_finding().then(|| separation(profile, line, uses)),
            line_size: profile.line_size,
            verdict: line.verdict,
            reason: line.reason,
            has_unseen_writer: line.detail.as_ref().is_some_and(|detail| detail.has_unseen_writer),
            is_suspected: line.detail.as_ref().is_some_and(|detail| !detail.contested.is_empty()),
            can_confirm: !profile.run.confirms && profile.handoffs.is_empty(),
        }
    }

    pub fn can_pad(&self) -> bool {
        !matches!(self.separation, None | Some(Separation::Impossible(_)))
    }
}

fn separation(profile: &Profile, line: &JudgedLine<'_>, uses: &Uses<'_>) -> Separation {
    let ranges: Vec<ContendedRange> = contended_ranges(profile, line, uses);
    let collision: Option<Collision> = collision(profile, &ranges);
    let layouts = &profile.tables.layouts;
    let layout = collision.and_then(|collision| layouts.get(&collision.layout()));
    let Some((busiest, _)) = uses.iter().max_by_key(|(_, tally)| tally.times_seen) else {
        return separate(&ranges, None);
    };
    let owner_of_range = |range: &ContendedRange| {
        let outermost = range.holders().first().and_then(|holder| layouts.get(&holder.layout));
        Some(owner_of(profile, busiest, &range.name.as_ref()?.root, outermost.map(Arc::as_ref)))
    };
    // Without one struct to blame, it is enough that the user can move one of the ranges.
    let owner: Owner = match layout {
        Some(layout) => owner_of(profile, busiest, &layout.name, Some(layout)),
        None => (ranges.iter().filter_map(owner_of_range).min())
            .unwrap_or_else(|| owner_of(profile, busiest, "", None)),
    };
    match (collision, layout) {
        _ if owner != Owner::User => Separation::Impossible(owner),
        (Some(Collision::Neighbours(_)), Some(layout)) if !layout.name.is_empty() => {
            separate(&ranges, Some(layout.name.clone()))
        }
        _ => separate(&ranges, None),
    }
}

/// Each label once.
fn labels<'a>(ranges: impl Iterator<Item = &'a ContendedRange>) -> Vec<Label> {
    let mut labels: Vec<Label> = Vec::new();
    for range in ranges {
        let label = range.name.clone().map_or(Label::Offset(range.offset), Label::Name);
        if !labels.contains(&label) {
            labels.push(label);
        }
    }
    labels
}

/// The outermost array in which the writers part ways. Several fields of one element are not that.
fn array_of_different_elements(writers: &[&ContendedRange]) -> Option<DataName> {
    let names: Vec<&DataName> = writers.iter().map(|range| range.name.as_deref()).collect::<Option<_>>()?;
    let (first, others) = names.split_first().filter(|(_, others)| !others.is_empty())?;
    let agree = |depth: usize| others.iter().all(|other| other.path.get(depth) == first.path.get(depth));
    let depth = (0..first.path.len()).find(|depth| !agree(*depth));
    let is_any = |step: &Step| matches!(step, Step::Index(None) | Step::Subscripts);
    let is_element = |name: &&DataName, depth: usize| matches!(name.path.get(depth), Some(Step::Index(_)));
    let depth = match depth {
        Some(depth) if names.iter().all(|name| is_element(name, depth)) => depth,
        // With no indices to compare, only a name that comes twice shows two elements.
        _ if (1..names.len()).any(|at| names[..at].contains(&names[at])) => {
            first.path[..depth.unwrap_or(first.path.len())].iter().rposition(is_any)?
        }
        _ => return None,
    };
    let array = DataName { path: first.path[..depth].to_vec(), ..DataName::clone(first) };
    others.iter().all(|other| other.root == first.root).then(|| array.without_indices())
}

/// `neighbours` is the type of the objects that collide, if that is known to be the trouble.
fn separate(ranges: &[ContendedRange], neighbours: Option<Arc<str>>) -> Separation {
    let writers: Vec<&ContendedRange> = ranges.iter().filter(|range| range.usage.is_written).collect();
    let written = labels(writers.iter().copied());
    let mut read = labels(ranges.iter().filter(|range| !range.usage.is_written));
    read.retain(|label| !written.contains(label));
    let usages: Vec<&Usage> = writers.iter().map(|range| &range.usage).collect();
    let groups: Vec<Vec<usize>> = groups(&usages, !read.is_empty());
    let has_one_writer =
        usages.iter().all(|usage| usage.owners().len() == 1 && usage.owners() == usages[0].owners());
    // One name in two places of a line is one field of two objects.
    let is_repeated = |range: &&ContendedRange| {
        let is_twin =
            |other: &ContendedRange| other.name == range.name && other.offset.abs_diff(range.offset) >= 8;
        range.name.is_some() && ranges.iter().any(is_twin)
    };
    if !has_one_writer && let Some(array) = array_of_different_elements(&writers) {
        Separation::PadElements(array)
    } else if let Some(name) = neighbours {
        Separation::AlignType(name)
    } else if !has_one_writer && writers.iter().all(is_repeated) {
        Separation::AlignObjects(written)
    } else if (written.len() <= 1 || groups.len() == 1) && !read.is_empty() {
        Separation::MoveFromReaders { written, read }
    } else if written.len() == 1 && ranges.len() == 1 {
        Separation::OwnLine(written)
    } else if written.len() == 1 {
        // One name cannot tell the ranges apart, and their offsets can.
        Separation::LineEach(ranges.iter().map(|range| Label::Offset(range.offset)).collect())
    } else if (2..written.len()).contains(&groups.len()) {
        Separation::LinePerGroup(
            groups.iter().map(|group| labels(group.iter().map(|at| writers[*at]))).collect(),
        )
    } else {
        Separation::LineEach(written)
    }
}

#[cfg(test)]
mod tests {
    use super::Separation::*;
    use super::*;

    fn name(path: &[Step]) -> DataName {
        DataName::new("data").then(path.iter().cloned())
    }

    fn label(path: &[Step]) -> Label {
        Label::Name(name(path).into())
    }

    fn range(offset: u8, path: &[Step], is_written: bool) -> ContendedRange {
        ContendedRange::new(offset, Some(name(path).into()), is_written)
    }

    #[test]
    fn each_shape_has_its_own_fix() {
        let (a, b) = (&[Step::Field("a".into())], &[Step::Field("b".into())]);
        let offsets = |second: u8| LineEach(vec![Label::Offset(0), Label::Offset(second)]);
        let from_readers = |written: Vec<Label>| MoveFromReaders { written, read: vec![label(b)] };
        for (ranges, fix) in [
            (vec![range(0, a, true), range(8, b, true)], LineEach(vec![label(a), label(b)])),
            (vec![range(0, a, true), range(32, a, true)], AlignObjects(vec![label(a)])),
            (vec![range(0, a, true), range(4, a, true)], offsets(4)),
            (vec![range(0, a, true), range(8, b, false)], from_readers(vec![label(a)])),
            (vec![range(8, b, false)], from_readers(vec![])),
            ([0, 8].map(|offset| ContendedRange::new(offset, None, true)).into(), offsets(8)),
        ] {
            assert_eq!(separate(&ranges, None), fix);
        }
    }

    #[test]
    fn an_array_is_blamed_only_where_its_elements_differ() {
        let (at, field) = (|index| Step::Index(Some(index)), |name: &str| Step::Field(name.into()));
        let fix = |a: &[Step], b: &[Step]| separate(&[range(0, a, true), range(8, b, true)], None);
        let any = || Step::Index(None);
        assert_eq!(fix(&[at(3), field("v"), at(1)], &[at(4), field("k")]), PadElements(name(&[])));
        let inner = PadElements(name(&[any(), field("v")]));
        assert_eq!(fix(&[at(3), field("v"), at(0)], &[at(3), field("v"), at(1)]), inner);
        assert_eq!(fix(&[any()], &[any()]), PadElements(name(&[])));
        assert!(matches!(fix(&[at(0), field("a")], &[at(0), field("b")]), LineEach(_)));
    }
}
