//! The contended byte ranges of a line, who uses each, and which of them belong together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::names::{data_name, own_frame, variable_at_offset};
use super::sharing::{JudgedLine, Uses, bytes_of};
use crate::model::chunk::ThreadId;
use crate::model::data_name::DataName;
use crate::model::layout::{Holder, LayoutId};
use crate::profile::Profile;
use crate::profile::line::Use;

/// A thread that uses some bytes less than this, beside their busiest user, only set them up or glances at them.
const MIN_PERCENT_OF_BUSIEST_USER: u64 = 5;
/// If named ranges outnumber the others like this, the others are stray accesses, and are left out.
const MIN_NAMED_PER_UNNAMED: usize = 2;

/// Who uses some bytes.
#[derive(Clone, Default)]
pub struct Usage {
    pub is_written: bool,
    /// How often each thread was seen to write it, and to use it at all.
    threads: BTreeMap<ThreadId, [u64; 2]>,
    functions: BTreeSet<Arc<str>>,
}

impl Usage {
    pub fn add(&mut self, profile: &Profile, key: &Use, times_seen: u64) {
        let is_written = bytes_of(key, profile.line_size).written;
        self.is_written |= is_written;
        let [writes, all] = self.threads.entry(key.thread).or_default();
        (*writes, *all) = (*writes + times_seen * u64::from(is_written), *all + times_seen);
        if is_written {
            self.functions.extend(own_frame(profile, key).function.clone());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.is_written |= other.is_written;
        self.functions.extend(other.functions.iter().cloned());
        for (thread, [writes, all]) in &other.threads {
            let own = self.threads.entry(*thread).or_default();
            *own = [own[0] + writes, own[1] + all];
        }
    }

    /// Its writers, or if it has none its readers. One that only set it up does not count.
    pub fn owners(&self) -> BTreeSet<ThreadId> {
        let times_seen =
            || self.threads.iter().map(|(id, counts)| (*id, counts[usize::from(!self.is_written)]));
        let most = times_seen().map(|(_, own)| own).max().unwrap_or(0).max(1);
        let busy = times_seen().filter(|(_, own)| own * 100 >= most * MIN_PERCENT_OF_BUSIEST_USER);
        busy.map(|(id, _)| id).collect()
    }

    /// Whether one thread has both, or the same code writes both, as with a lock and its data.
    fn goes_with(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(Self::owners);
        (own.len() == 1 && own == others)
            || (!own.is_disjoint(&others) && !self.functions.is_disjoint(&other.functions))
    }
}

pub struct ContendedRange {
    pub offset: u8,
    pub name: Option<Arc<DataName>>,
    pub usage: Usage,
    /// Of the use that gave the name.
    times_seen: u64,
}

impl ContendedRange {
    pub fn new(offset: u8, name: Option<Arc<DataName>>, is_written: bool) -> Self {
        Self { offset, name, usage: Usage { is_written, ..Usage::default() }, times_seen: 0 }
    }

    pub fn holders(&self) -> &[Holder] {
        self.name.as_deref().map_or(&[], |name| &name.holders)
    }

    /// Where the struct starts, from the start of the line.
    pub fn start_of(&self, holder: &Holder) -> Option<i64> {
        holder.is_exact.then(|| i64::from(self.offset).wrapping_sub(holder.offset as i64))
    }
}

/// In order of offset.
pub fn contended_ranges(profile: &Profile, line: &JudgedLine<'_>, uses: &Uses<'_>) -> Vec<ContendedRange> {
    let Some(detail) = &line.detail else { return Vec::new() };
    let mut ranges = BTreeMap::<u8, ContendedRange>::new();
    for (key, tally) in uses {
        let bytes = bytes_of(key, profile.line_size);
        if detail.is_contested(bytes) {
            let range =
                ranges.entry(bytes.offset).or_insert_with(|| ContendedRange::new(bytes.offset, None, false));
            range.usage.add(profile, key, tally.times_seen);
            if let Some(name) = data_name(profile, key)
                && (range.name.is_none() || tally.times_seen > range.times_seen)
            {
                (range.name, range.times_seen) = (Some(name.clone()), tally.times_seen);
            }
        }
    }
    if detail.has_unseen_writer {
        for bytes in &detail.contested {
            let variable = uses.first().and_then(|(key, _)| variable_at_offset(profile, key, bytes.offset));
            let name = variable.and_then(|variable| profile.tables.variable_names.get(&variable).cloned());
            ranges
                .entry(bytes.offset)
                .or_insert_with(|| ContendedRange::new(bytes.offset, name, bytes.written));
        }
    }
    let named = ranges.values().filter(|range| range.name.is_some()).count();
    let is_mostly_named = named >= 2 && named > MIN_NAMED_PER_UNNAMED * (ranges.len() - named);
    ranges.into_values().filter(|range| range.name.is_some() || !is_mostly_named).collect()
}

/// Sorts written data into the groups that can keep a line in common. Each is a list of positions.
pub fn groups(written: &[&Usage], has_reader: bool) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (position, usage) in written.iter().enumerate() {
        let is_its_own = |group: &mut Vec<usize>| group.iter().any(|other| written[*other].goes_with(usage));
        let mut joined: Vec<usize> = groups.extract_if(.., is_its_own).flatten().chain([position]).collect();
        joined.sort_unstable();
        groups.push(joined);
    }
    // A field that two threads write must not tie together those that each writes alone.
    let clashes = |group: &mut Vec<usize>| {
        let owners: Vec<BTreeSet<ThreadId>> = group.iter().map(|at| written[*at].owners()).collect();
        owners.iter().enumerate().any(|(at, own)| owners[..at].iter().any(|other| own.is_disjoint(other)))
    };
    let parted: Vec<usize> = groups.extract_if(.., clashes).flatten().collect();
    groups.extend(parted.into_iter().map(|position| vec![position]));
    groups.sort_unstable();
    // Tasks that move between threads all seem to have the same owners. The line is contended, so part them all.
    if groups.len() == 1 && !has_reader && written.iter().any(|usage| usage.owners().len() != 1) {
        return (0..written.len()).map(|position| vec![position]).collect();
    }
    groups
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collision {
    /// Between two objects of this type.
    Neighbours(LayoutId),
    /// Between the members of one object, with where that starts.
    Members(LayoutId, Option<i64>),
}

impl Collision {
    pub fn layout(self) -> LayoutId {
        let (Self::Neighbours(id) | Self::Members(id, _)) = self;
        id
    }
}

/// The outermost struct at which two ranges part ways.
fn between(profile: &Profile, a: &ContendedRange, b: &ContendedRange) -> Option<Collision> {
    a.holders().iter().find_map(|own| {
        let other = b.holders().iter().find(|other| other.layout == own.layout)?;
        let layout = profile.tables.layouts.get(&own.layout)?;
        match (a.start_of(own), b.start_of(other)) {
            (Some(start), Some(others)) if start != others => Some(Collision::Neighbours(own.layout)),
            (start, others) => (layout.member_at(own.offset)? != layout.member_at(other.offset)?)
                .then_some(Collision::Members(own.layout, start.or(others))),
        }
    })
}

/// A collision of neighbours comes first, since parting their members would not end it. Members that plainly have
/// different owners come before that.
pub fn collision(profile: &Profile, ranges: &[ContendedRange]) -> Option<Collision> {
    let pairs =
        ranges.iter().filter(|range| range.usage.is_written).flat_map(|a| ranges.iter().map(move |b| (a, b)));
    let ranked = pairs.filter_map(|(a, b)| {
        let (collision, [own, others]) = (between(profile, a, b)?, [a, b].map(|range| range.usage.owners()));
        let rank = match collision {
            _ if own.len() == 1 && own == others => return None,
            Collision::Members(..) if own.is_disjoint(&others) && !own.is_empty() && !others.is_empty() => 0,
            Collision::Neighbours(_) => 1,
            Collision::Members(..) => 2,
        };
        Some((rank, collision))
    });
    ranked.min_by_key(|(rank, _)| *rank).map(|(_, collision)| collision)
}
