//! The mappings of one address space over time, from records and from readings of `/proc`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::region::Region;
use super::timeline::{Placed, Timeline};
use crate::model::address::VirtAddr;

/// Past this many, the holes that lie together are joined.
const MIN_HOLES_TO_JOIN: usize = 1024;
/// This many holes take the memory of one region.
const HOLES_PER_ENTRY: usize = 4;

/// What `mremap` did.
#[derive(Clone, Debug)]
pub struct Move {
    pub from: Range<VirtAddr>,
    pub to: Range<VirtAddr>,
    /// The old addresses stay mapped, and are empty.
    pub keeps_source: bool,
    /// Otherwise the kernel may yet raise `to`, to align it for huge pages.
    pub is_exact: bool,
}

/// What `/proc` showed at `time_ns`, in order of address.
pub struct Reading {
    pub regions: Vec<Region>,
    pub time_ns: u64,
    pub extent: Extent,
}

impl Reading {
    pub fn empty(time_ns: u64) -> Self {
        Self { regions: Vec::new(), time_ns, extent: Extent::Whole }
    }
}

/// How much of an address space a reading has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// There were more regions than could be kept.
    CodeAndAddresses,
    /// Only the regions that samples asked for.
    Addresses,
}

#[derive(Clone, Default)]
pub struct Maps {
    regions: Timeline<Rc<Region>>,
    /// The executable ones again, since they are few.
    code: Timeline<Rc<Region>>,
    /// When each address was last unmapped.
    holes: Timeline<()>,
    joined_holes: usize,
    /// When code was last mapped or replaced.
    pub code_changed_ns: u64,
    /// Records may have been lost from this time on.
    doubted_ns: Option<u64>,
    /// When a sample last found its mapping here.
    found_ns: u64,
    /// When the first sample since the last reading found one that no record had given.
    surprised_ns: Option<u64>,
    /// To save memory, it has only its code and what samples have asked for.
    pub is_partial: bool,
}

impl Maps {
    pub fn forked(&self) -> Self {
        let (regions, code, holes) = (self.regions.forked(), self.code.forked(), self.holes.forked());
        Self { regions, code, holes, ..*self }
    }

    pub fn region_at(&self, address: VirtAddr, time_ns: u64) -> Option<&Placed> {
        // What came next is no answer if something was unmapped first.
        let is_next = |placed: &Placed| self.generation_at(address, placed.since_ns) <= time_ns;
        let placed: &Placed = self.regions.at(address, time_ns)?;
        (!placed.region.lacks_path && (placed.since_ns <= time_ns || is_next(placed))).then_some(placed)
    }

    /// Differs for memory that is mapped again at one address. It is the time of the unmapping before, or 0.
    pub fn generation_at(&self, address: VirtAddr, time_ns: u64) -> u64 {
        // Only a hole replaces a hole, so this spares a search of the past.
        if self.holes.overlapping(&(address..address.saturating_add(1))).next().is_none() {
            return 0;
        }
        let hole = self.holes.at(address, time_ns).filter(|hole| hole.since_ns <= time_ns);
        hole.map_or(0, |hole| hole.since_ns)
    }

    pub fn code(&self) -> impl Iterator<Item = &Placed> {
        self.code.current().values()
    }

    /// Among others, the code that lay just below and just above `address` then.
    pub fn code_near(&self, address: VirtAddr, time_ns: u64) -> impl Iterator<Item = &Placed> {
        const EACH_SIDE: usize = 3;
        let current = self.code.current();
        let below = current.range(..address).rev().take(EACH_SIDE);
        let starts = below.chain(current.range(address..).take(EACH_SIDE)).map(|(start, _)| *start);
        starts.filter_map(move |start| self.code.at(start, time_ns)).chain(self.code.gone_since(time_ns))
    }

    /// A measure of its memory.
    pub fn entries(&self) -> usize {
        self.regions.own_entries() + self.holes.own_entries() / HOLES_PER_ENTRY
    }

    fn clear(&mut self, addresses: &Range<VirtAddr>, time_ns: u64) {
        self.regions.clear(addresses, time_ns);
        if self.code.clear(addresses, time_ns) {
            self.code_changed_ns = self.code_changed_ns.saturating_add(1).max(time_ns);
        }
    }

    pub fn map(&mut self, region: Rc<Region>, time_ns: u64) {
        let addresses = region.addresses.clone();
        if addresses.is_empty() {
            return;
        }
        self.clear(&addresses, time_ns);
        if region.executable {
            self.code.insert(&addresses, region.clone(), time_ns);
            self.code_changed_ns = self.code_changed_ns.saturating_add(1).max(time_ns);
        }
        self.regions.insert(&addresses, region, time_ns);
    }

    pub fn unmap(&mut self, addresses: &Range<VirtAddr>, time_ns: u64) {
        if addresses.is_empty() {
            return;
        }
        self.clear(addresses, time_ns);
        self.holes.insert(addresses, (), time_ns);
        if self.holes.current().len() > MIN_HOLES_TO_JOIN.max(2 * self.joined_holes) {
            // Partial maps cannot say where nothing is mapped.
            if self.is_partial { self.forget_older_holes() } else { self.join_holes() }
        }
    }

    /// What lies at its addresses, from the highest down, and whether that is all of it and agrees with it.
    fn compare(&self, region: &Region) -> (Vec<(VirtAddr, Placed)>, bool) {
        let Range { start, end } = region.addresses;
        let part = |(own, placed): (&VirtAddr, &Placed)| {
            (start.max(*own), Placed { end: placed.end.min(end), ..placed.clone() })
        };
        let known: Vec<(VirtAddr, Placed)> = self.regions.overlapping(&region.addresses).map(part).collect();
        let is_known: bool = known.iter().map(|(own, placed)| placed.end - *own).sum::<u64>() == end - start
            && known.iter().all(|(_, placed)| placed.region.agrees_with(region));
        (known, is_known)
    }

    /// Takes in the mapping that a sample found.
    pub fn note_found(&mut self, found: &Region, time_ns: u64) {
        self.found_ns = self.found_ns.max(time_ns);
        let known: Vec<(VirtAddr, Placed)> = self.compare(found).0;
        let is_same_file = |own: &Region| own.device != found.device || own.generation == found.generation;
        let is_known = |placed: &Placed| {
            let own: &Region = &placed.region;
            placed.end == found.addresses.end
                && own.agrees_with(found)
                && is_same_file(own)
                && !found.has_better_name_than(own)
        };
        if self.regions.current().get(&found.addresses.start).is_some_and(is_known)
            || known.iter().any(|(_, placed)| placed.since_ns > time_ns)
        {
            return;
        }
        let mut region: Region = found.clone();
        for (start, Placed { end, region: own, .. }) in known {
            if !own.has_backing_of(found) || !is_same_file(&own) {
                self.unmap(&(start..end), time_ns);
            } else if !found.has_better_name_than(&own) {
                // It has grown, as a heap or a stack does, and keeps its name.
                region = Region {
                    addresses: found.addresses.clone(),
                    offset: found.offset,
                    writable: found.writable,
                    executable: false,
                    ..Region::clone(&own)
                };
            }
        }
        self.map(Rc::new(region), time_ns);
        self.surprised_ns.get_or_insert(time_ns);
    }

    /// Whether a sample has found a mapping that no record gave. A reading may give its path, and show what else has changed.
    pub fn has_surprise(&self) -> bool {
        self.surprised_ns.is_some()
    }

    fn forget_older_holes(&mut self) {
        let mut holes: Vec<(VirtAddr, Placed<()>)> = self.holes.current().clone().into_iter().collect();
        holes.sort_unstable_by_key(|(_, hole)| std::cmp::Reverse(hole.since_ns));
        holes.truncate(MIN_HOLES_TO_JOIN / 2);
        self.joined_holes = holes.len();
        self.holes.set_current(holes.into_iter().collect());
    }

    /// Where nothing is mapped, a later time serves as well as the true one.
    fn join_holes(&mut self) {
        let mut joined: Vec<(VirtAddr, Placed<()>)> = Vec::new();
        for (start, hole) in self.holes.current() {
            match joined.last_mut() {
                Some((first, last)) if self.regions.overlapping(&(*first..hole.end)).next().is_none() => {
                    (last.end, last.since_ns) = (hole.end, last.since_ns.max(hole.since_ns));
                }
                _ => joined.push((*start, hole.clone())),
            }
        }
        self.joined_holes = joined.len();
        self.holes.set_current(joined.into_iter().collect());
    }

    pub fn remap(&mut self, Move { from, to, keeps_source, is_exact }: &Move, time_ns: u64) {
        let source = self.region_at(from.start, u64::MAX).map(|placed| placed.region.clone());
        if from.start == to.start {
            self.unmap(&(to.end..from.end), time_ns);
        } else {
            self.unmap(from, time_ns);
            self.unmap(to, time_ns);
        }
        let Some(source) = source.filter(|source| *is_exact || !source.has_file()) else { return };
        let offset = source.offset_of(from.start);
        for addresses in [to].into_iter().chain(keeps_source.then_some(from)) {
            let region = Region { addresses: addresses.clone(), offset, ..Region::clone(&source) };
            self.map(Rc::new(region), time_ns);
        }
    }

    pub fn doubt(&mut self, since_ns: u64) {
        self.doubted_ns.get_or_insert(since_ns);
    }

    pub fn is_doubted(&self) -> bool {
        self.doubted_ns.is_some()
    }

    /// A change of which there is no record is taken to be no earlier than `changed_after_ns`.
    pub fn reconcile(&mut self, Reading { regions, time_ns, extent }: Reading, changed_after_ns: u64) {
        let doubted_ns = self.doubted_ns.take_if(|_| extent != Extent::Addresses);
        if doubted_ns.is_some() {
            self.clear_stale(&self.regions.forked(), &regions, time_ns);
        }
        // A mapping that a sample has found may lie where an unloaded library had its variables.
        let surprised_ns: Option<u64> = self.surprised_ns.take_if(|surprised_ns| *surprised_ns < time_ns);
        if self.found_ns != 0 && extent != Extent::Addresses && !regions.is_empty() {
            self.clear_stale(&self.code.forked(), &regions, surprised_ns.unwrap_or(time_ns));
        }
        // Each sample so far has said what lay at its own addresses.
        let changed_after_ns: u64 = changed_after_ns.max(self.found_ns.saturating_add(1));
        for region in regions {
            let (known, is_known) = self.compare(&region);
            let newest = known.iter().map(|(_, placed)| placed.since_ns).max();
            // A record of what happened during the reading overrules it.
            let was_unmapped =
                self.holes.overlapping(&region.addresses).any(|(_, hole)| hole.since_ns >= time_ns);
            if was_unmapped || newest.is_some_and(|newest| newest >= time_ns) {
                continue;
            } else if !is_known {
                self.map(Rc::new(region), newest.map_or(time_ns, |newest| changed_after_ns.max(newest + 1)));
            } else if known.iter().any(|(_, placed)| region.has_better_name_than(&placed.region)) {
                self.map(Rc::new(region), newest.unwrap_or(time_ns));
            }
        }
        if let Some(doubted_ns) = doubted_ns {
            self.regions.obscure(doubted_ns..time_ns, |now, then| now.agrees_with(then));
            self.code.obscure(doubted_ns..time_ns, |now, then| now.agrees_with(then));
        }
        self.is_partial = extent != Extent::Whole;
    }

    /// Clears those of `known` that are not among `live`.
    fn clear_stale(&mut self, known: &Timeline<Rc<Region>>, live: &[Region], time_ns: u64) {
        let is_stale = |(start, placed): &(&VirtAddr, &Placed)| {
            let there = live.get(live.partition_point(|region| region.addresses.end <= **start));
            let stands =
                |region: &Region| region.addresses.start < placed.end && region.agrees_with(&placed.region);
            placed.since_ns < time_ns && !there.is_some_and(stands)
        };
        for (start, placed) in known.current().iter().filter(is_stale) {
            self.clear(&(*start..placed.end), time_ns);
        }
    }

    /// Keeps only the code. The rest can be read again where a sample needs it.
    pub fn shed(&mut self) {
        self.regions.set_current(BTreeMap::clone(self.code.current()));
        self.forget_older_holes();
        self.is_partial = true;
    }

    pub fn forget_before(&mut self, time_ns: u64) {
        self.regions.forget_before(time_ns);
        self.code.forget_before(time_ns);
        self.holes.forget_before(time_ns);
    }
}
