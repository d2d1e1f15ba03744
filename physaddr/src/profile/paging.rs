//! The kernel's time on each process's pages, by the user code that caused it.

use std::collections::BTreeMap;
use std::sync::Arc;

use physaddr_common::paging::Work;
use rustc_hash::FxHashMap;

use super::coverage::Time;
use super::{START_UP_NS, median};
use crate::model::chunk::{BackingKind, Mapping, ProcessId, SiteId};
use crate::model::event::Event;
use crate::model::setup::FaultCount;
use crate::model::tables::Tables;

/// Past this many, the lighter half are dropped.
const MAX_KEYS: usize = 2048;
/// A fault on a small page seldom takes longer, with the copy that fills it.
const MAX_FAULT_NS: u64 = 5000;
/// Where faults are slow, as under an emulator, one in a read takes up to this many times as long as a bare one.
const MAX_FILLING_PER_FAULT: u64 = 2;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PagingKey {
    pub process: ProcessId,
    pub site: SiteId,
    pub work: Work,
    /// At the time, most of the process's faults took it past the most memory that it had ever had.
    pub was_growing: bool,
    /// Of a fault's mapping. Memory that is mapped again and again is one mapping here.
    backing: (Option<BackingKind>, Option<Arc<str>>),
}

#[derive(Clone, Debug, Default)]
pub struct PagingTime {
    pub time: Time,
    /// The part of its weight that came after the run's first second.
    pub later_weight: u64,
    pub first_ns: u64,
    pub last_ns: u64,
    /// The largest of a fault's mappings.
    pub mapping: Mapping,
    pub is_in_thread: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    last: FaultCount,
    last_ns: Option<u64>,
    is_growing: bool,
    /// How much more time the faults of the latest chunk can explain.
    unspent_ns: u64,
    /// Those that were taken between two counts, and the time that they took to come.
    pub counted: u64,
    pub counted_ns: u64,
}

impl Faults {
    pub fn peak_bytes(&self) -> u64 {
        self.last.peak_bytes
    }
}

#[derive(Debug, Default)]
pub struct Paging {
    pub by_key: BTreeMap<PagingKey, PagingTime>,
    pub faults: FxHashMap<ProcessId, Faults>,
}

impl Paging {
    /// It comes before the events of its chunk, which ends at `time_ns`.
    pub(super) fn add_count(&mut self, count: FaultCount, time_ns: u64, page_bytes: u64) {
        let own: &mut Faults = self.faults.entry(count.process).or_default();
        let faults: u64 = count.faults.saturating_sub(own.last.faults);
        own.is_growing = count.peak_bytes.saturating_sub(own.last.peak_bytes) / page_bytes > faults / 2;
        if let Some(last_ns) = own.last_ns.replace(time_ns) {
            own.counted = own.counted.saturating_add(faults);
            own.counted_ns = own.counted_ns.saturating_add(time_ns.saturating_sub(last_ns));
        }
        let each_ns: u64 = MAX_FAULT_NS.max(count.fault_ns.saturating_mul(MAX_FILLING_PER_FAULT));
        (own.last, own.unspent_ns) = (count, faults.saturating_mul(each_ns));
    }

    pub(super) fn add(&mut self, event: &Event, work: Work, mapping: &Mapping, time: Time, tables: &Tables) {
        if self.by_key.len() >= MAX_KEYS {
            let median: u64 = median(self.by_key.values().map(|own| own.time.weight));
            self.by_key.retain(|_, own| own.time.weight > median);
        }
        let thread = &tables.threads[event.thread];
        if work.is_fault() {
            let own: Option<&mut Faults> = self.faults.get_mut(&thread.process);
            let unspent_ns: u64 = own.map_or(0, |own| {
                let left_ns: u64 = own.unspent_ns.saturating_sub(time.weight);
                std::mem::replace(&mut own.unspent_ns, left_ns)
            });
            // Without enough faults, the reads are short ones into a buffer that they never fill.
            if work == Work::Filling && unspent_ns < time.weight {
                return;
            }
        }
        // A process that ended before it was counted had only just started.
        let was_growing: bool = self.faults.get(&thread.process).is_none_or(|own| own.is_growing);
        let backing = (mapping.kind, mapping.path.clone());
        let key = PagingKey { process: thread.process, site: event.site, work, was_growing, backing };
        let own =
            self.by_key.entry(key).or_insert(PagingTime { first_ns: u64::MAX, ..PagingTime::default() });
        own.time += time;
        own.later_weight =
            own.later_weight.saturating_add(if event.time_ns >= START_UP_NS { time.weight } else { 0 });
        (own.first_ns, own.last_ns) = (own.first_ns.min(event.time_ns), own.last_ns.max(event.time_ns));
        own.is_in_thread |= thread.tid != tables.processes[thread.process].pid;
        if mapping.bytes() >= own.mapping.bytes() {
            own.mapping = mapping.clone();
        }
    }
}
