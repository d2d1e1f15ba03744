//! What lay at each address, now and in the recent past.
//!
//! Counts arrive up to a window after their samples, so what is replaced is kept a little longer.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::region::Region;
use crate::model::address::VirtAddr;

/// What is left of a region, up to `end`, after later ones were laid over it.
#[derive(Clone, Debug)]
pub struct Placed<R = Rc<Region>> {
    pub end: VirtAddr,
    pub region: R,
    pub since_ns: u64,
}

#[derive(Clone)]
struct Replaced<R> {
    until_ns: u64,
    addresses: Range<VirtAddr>,
    /// `None` if nobody can say what lay there.
    placed: Option<Placed<R>>,
}

#[derive(Clone)]
pub struct Timeline<R> {
    /// By start. A child shares it with its parent until either changes.
    current: Rc<BTreeMap<VirtAddr, Placed<R>>>,
    /// In order of time.
    replaced: Vec<Replaced<R>>,
}

impl<R> Default for Timeline<R> {
    fn default() -> Self {
        Self { current: Rc::default(), replaced: Vec::new() }
    }
}

impl<R: Clone> Timeline<R> {
    /// A forked child's copy: the current entries, and no history.
    pub fn forked(&self) -> Self {
        Self { current: self.current.clone(), replaced: Vec::new() }
    }

    pub fn current(&self) -> &BTreeMap<VirtAddr, Placed<R>> {
        &self.current
    }

    /// Its part of the entries that it holds in common with others.
    pub fn own_entries(&self) -> usize {
        self.current.len() / Rc::strong_count(&self.current)
    }

    /// From the highest down.
    pub fn overlapping(
        &self,
        addresses: &Range<VirtAddr>,
    ) -> impl Iterator<Item = (&VirtAddr, &Placed<R>)> + use<'_, R> {
        let start = addresses.start;
        self.current.range(..addresses.end).rev().take_while(move |(_, placed)| placed.end > start)
    }

    fn replaced_after(&self, time_ns: u64) -> &[Replaced<R>] {
        &self.replaced[self.replaced.partition_point(|old| old.until_ns <= time_ns)..]
    }

    /// Where nothing lay then, it gives what came next: a record can come just after a sample, as when a stack grows.
    pub fn at(&self, address: VirtAddr, time_ns: u64) -> Option<&Placed<R>> {
        let current =
            self.overlapping(&(address..address.saturating_add(1))).next().map(|(_, placed)| placed);
        if current.is_some_and(|placed| placed.since_ns <= time_ns) {
            return current;
        }
        let covering = self.replaced_after(time_ns).iter().find(|old| old.addresses.contains(&address));
        covering.map_or(current, |old| old.placed.as_ref())
    }

    /// What lay there then, and has gone since.
    pub fn gone_since(&self, time_ns: u64) -> impl Iterator<Item = &Placed<R>> {
        let gone = self.replaced_after(time_ns).iter().filter_map(|old| old.placed.as_ref());
        gone.filter(move |placed| placed.since_ns <= time_ns)
    }

    /// Says whether anything lay there.
    pub fn clear(&mut self, addresses: &Range<VirtAddr>, time_ns: u64) -> bool {
        let Range { start, end } = *addresses;
        let hit: Vec<(VirtAddr, Placed<R>)> =
            self.overlapping(addresses).map(|(start, old)| (*start, old.clone())).collect();
        let until_ns = self.replaced.last().map_or(time_ns, |last| time_ns.max(last.until_ns));
        for (old_start, old) in &hit {
            let current = Rc::make_mut(&mut self.current);
            current.remove(old_start);
            if *old_start < start {
                current.insert(*old_start, Placed { end: start, ..old.clone() });
            }
            if end < old.end {
                current.insert(end, old.clone());
            }
            let addresses = start.max(*old_start)..end.min(old.end);
            let placed = Some(Placed { end: addresses.end, ..old.clone() });
            self.replaced.push(Replaced { until_ns, addresses, placed });
        }
        !hit.is_empty()
    }

    pub fn insert(&mut self, addresses: &Range<VirtAddr>, region: R, since_ns: u64) {
        self.clear(addresses, since_ns);
        Rc::make_mut(&mut self.current)
            .insert(addresses.start, Placed { end: addresses.end, region, since_ns });
    }

    pub fn set_current(&mut self, entries: BTreeMap<VirtAddr, Placed<R>>) {
        self.current = Rc::new(entries);
    }

    /// Changes during `gap` may have been missed, so nothing is known then of an address that changed at all.
    pub fn obscure(&mut self, gap: Range<u64>, agree: impl Fn(&R, &R) -> bool) {
        let in_gap = self.replaced.split_off(self.replaced.len() - self.replaced_after(gap.start).len());
        let (mut before, mut during) = (Vec::new(), Vec::new());
        for old in in_gap {
            let now = self.overlapping(&old.addresses).next();
            let is_same = now.zip(old.placed.as_ref()).is_some_and(|((start, now), then)| {
                *start <= old.addresses.start
                    && now.end >= old.addresses.end
                    && agree(&now.region, &then.region)
            });
            if is_same {
                during.push(old);
            } else {
                let until_ns = old.until_ns.max(gap.end);
                during.push(Replaced { until_ns, addresses: old.addresses.clone(), placed: None });
                before.push(Replaced { until_ns: gap.start, ..old });
            }
        }
        during.sort_by_key(|old| old.until_ns);
        self.replaced.extend(before.into_iter().chain(during));
    }

    pub fn forget_before(&mut self, time_ns: u64) {
        self.replaced.drain(..self.replaced.len() - self.replaced_after(time_ns).len());
        self.replaced.shrink_to(2 * self.replaced.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(start: u64, end: u64) -> Range<VirtAddr> {
        VirtAddr(start)..VirtAddr(end)
    }

    fn at(timeline: &Timeline<char>, address: u64, time_ns: u64) -> Option<char> {
        timeline.at(VirtAddr(address), time_ns).map(|placed| placed.region)
    }

    #[test]
    fn a_late_count_finds_what_lay_there_then() {
        let mut timeline = Timeline::default();
        timeline.insert(&range(0, 30), 'a', 1);
        timeline.insert(&range(10, 20), 'b', 5);
        assert_eq!(
            [5, 15, 25, 30].map(|address| at(&timeline, address, 6)),
            [Some('a'), Some('b'), Some('a'), None]
        );
        assert_eq!(at(&timeline, 15, 4), Some('a'));
        timeline.forget_before(5);
        assert_eq!(timeline.gone_since(0).count(), 0);
    }

    #[test]
    fn a_change_during_a_gap_is_unknown_for_all_of_it() {
        let mut timeline = Timeline::default();
        timeline.insert(&range(0, 10), 'a', 1);
        timeline.insert(&range(0, 10), 'b', 20);
        timeline.obscure(10..20, char::eq);
        assert_eq!([5, 15, 25].map(|time_ns| at(&timeline, 0, time_ns)), [Some('a'), None, Some('b')]);
    }
}
