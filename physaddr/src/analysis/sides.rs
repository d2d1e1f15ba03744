//! The contested stretches of a line, who uses each, and which of them belong together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::callers::own_frame;
use super::describe::{data_name, variable_at_offset};
use super::sharing::bytes_of;
use super::sharing::{JudgedLine, Uses};
use super::thresholds::{MIN_NAMED_PER_UNNAMED, MIN_PERCENT_OF_SIDES_USER};
use crate::model::chunk::ThreadId;
use crate::model::data_name::DataName;
use crate::model::layout::{Holder, LayoutId};
use crate::profile::Profile;
use crate::profile::line::Use;

/// Who uses some bytes.
#[derive(Clone, Default)]
pub struct Usage {
    pub is_written: bool,
    /// The sightings of each thread: its writes, and all.
    threads: BTreeMap<ThreadId, [u64; 2]>,
    functions: BTreeSet<Arc<str>>,
}

impl Usage {
    pub fn add(&mut self, profile: &Profile, key: &Use, sightings: u64) {
        let is_written = bytes_of(key, profile.line_size).written;
        self.is_written |= is_written;
        let [writes, all] = self.threads.entry(key.thread).or_default();
        (*writes, *all) = (*writes + sightings * u64::from(is_written), *all + sightings);
        self.functions.extend(own_frame(profile, key).function.clone().filter(|_| is_written));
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
        let sightings =
            || self.threads.iter().map(|(id, counts)| (*id, counts[usize::from(!self.is_written)]));
        let most = sightings().map(|(_, own)| own).max().unwrap_or(0).max(1);
        sightings()
            .filter(|(_, own)| own * 100 >= most * MIN_PERCENT_OF_SIDES_USER)
            .map(|(id, _)| id)
            .collect()
    }

    /// Whether one thread has both, or the same code writes both, as with a lock and its data.
    pub fn goes_with(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(Self::owners);
        (own.len() == 1 && own == others)
            || (!own.is_disjoint(&others) && !self.functions.is_disjoint(&other.functions))
    }
}

/// A stretch of a line that is contested.
#[derive(Default)]
pub struct Side {
    pub offset: u8,
    pub name: Option<Arc<DataName>>,
    pub usage: Usage,
    /// Of the use that gave the name.
    sightings: u64,
}

impl Side {
    pub fn new(offset: u8, name: Option<Arc<DataName>>, is_written: bool) -> Self {
        Self { offset, name, usage: Usage { is_written, ..Usage::default() }, sightings: 0 }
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
pub fn sides(profile: &Profile, line: &JudgedLine<'_>, uses: &Uses<'_>) -> Vec<Side> {
    let Some(detail) = &line.detail else { return Vec::new() };
    let mut sides = BTreeMap::<u8, Side>::new();
    for (key, tally) in uses {
        let bytes = bytes_of(key, profile.line_size);
        if detail.has_victim(bytes) {
            let side = sides.entry(bytes.offset).or_insert_with(|| Side::new(bytes.offset, None, false));
            side.usage.add(profile, key, tally.sightings);
            if let Some(name) =
                data_name(profile, key).filter(|_| side.name.is_none() || tally.sightings > side.sightings)
            {
                (side.name, side.sightings) = (Some(name), tally.sightings);
            }
        }
    }
    for bytes in detail.victims.iter().filter(|_| detail.has_unseen_writer) {
        let name = uses.first().and_then(|(key, _)| {
            profile.tables.variable_names.get(&variable_at_offset(profile, key, bytes.offset)?).cloned()
        });
        sides.entry(bytes.offset).or_insert_with(|| Side::new(bytes.offset, name, bytes.written));
    }
    // Where most of the contested bytes have names, a stray unnamed access adds only noise.
    let named = sides.values().filter(|side| side.name.is_some()).count();
    let is_mostly_named = named >= 2 && named > MIN_NAMED_PER_UNNAMED * (sides.len() - named);
    sides.into_values().filter(|side| side.name.is_some() || !is_mostly_named).collect()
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
    // Tasks that hop between threads all look alike, and yet something here collides.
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

/// The outermost struct at which two sides part ways.
fn between(profile: &Profile, a: &Side, b: &Side) -> Option<Collision> {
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

/// Parting an object's members does nothing for a collision with its neighbour, so that comes first, unless different
/// threads plainly have the members too.
pub fn collision(profile: &Profile, sides: &[Side]) -> Option<Collision> {
    let pairs =
        sides.iter().filter(|side| side.usage.is_written).flat_map(|a| sides.iter().map(move |b| (a, b)));
    let ranked = pairs.filter_map(|(a, b)| {
        let (collision, [own, others]) = (between(profile, a, b)?, [a, b].map(|side| side.usage.owners()));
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
