//! Keeps a profile within its memory limit by merging the coldest lines away, and forgetting what only they needed.

use rustc_hash::FxHashSet;

use super::Profile;
use super::chunk::{MappingId, ProcessId, Retired, SiteId, ThreadId};
use super::line::{LineNumber, Tally, Use};
use crate::units::VirtAddr;

/// A use and a line of its own, with the hash tables' slack and a report's working space.
const BYTES_PER_USE: usize = 300;

impl Profile {
    fn most_uses(&self) -> usize {
        (self.shaping.memory_limit / BYTES_PER_USE).max(64)
    }

    pub(super) fn is_full(&self) -> bool {
        self.uses.len() + self.contacts.pair_count / 4 >= self.most_uses()
    }

    /// Frees about half of the room. Folded uses lose their address, and keep their task, code and place.
    pub(super) fn fold(&mut self) {
        let mut sightings: Vec<u64> = self.lines.values().map(|line| line.sightings).collect();
        let middle = sightings.len() / 2;
        let threshold = if sightings.is_empty() { 0 } else { *sightings.select_nth_unstable(middle).1 };
        // A line that is dropped and comes back has lost at most this much, each time.
        self.fold_error += threshold;
        let lines: Vec<_> = self.lines.drain().filter(|(_, line)| line.sightings > threshold).collect();
        self.lines.extend(lines);
        let kept: FxHashSet<LineNumber> = self.lines.values().map(|line| line.number).collect();
        self.contacts.retain(|line| kept.contains(&line));
        self.served.retain(|line, _| kept.contains(line));
        self.handoffs.retain(|line, _| kept.contains(line));
        self.rekey(
            |key| !kept.contains(&key.line),
            |key| Use { line: LineNumber::FOLDED, virt: VirtAddr(0), size: 0, ..key },
        );

        let is_folded = |key: &Use| key.line == LineNumber::FOLDED;
        let is_crowded = |profile: &Self| {
            profile.uses.keys().filter(|key| is_folded(key)).count() > profile.most_uses() / 4
        };
        if is_crowded(self) {
            self.rekey(is_folded, |key| Use { site: SiteId(0), ..key });
        }
        if is_crowded(self) {
            self.rekey(is_folded, |key| Use { thread: ThreadId(0), mapping: MappingId(0), ..key });
        }
    }

    /// A storm of forks would otherwise pile up definitions without end.
    pub(super) fn retire(&mut self, retired: &Retired) {
        self.retired.extend(retired);
        if self.retired.count() < self.retired_in_use + self.most_uses() / 8 {
            return;
        }
        let tables = &mut self.tables;
        let (threads, mappings): (FxHashSet<ThreadId>, FxHashSet<MappingId>) =
            self.uses.keys().map(|key| (key.thread, key.mapping)).unzip();
        let processes: FxHashSet<ProcessId> = threads.iter().map(|id| tables.threads[*id].process).collect();
        tables.threads.forget(&mut self.retired.threads, &threads);
        tables.mappings.forget(&mut self.retired.mappings, &mappings);
        tables.processes.forget(&mut self.retired.processes, &processes);
        self.retired_in_use = self.retired.count();

        let by_process = &mut self.totals.by_process;
        let unowned: u64 =
            by_process.extract_if(|id, _| !tables.processes.contains(*id)).map(|(_, samples)| samples).sum();
        by_process.insert(ProcessId(0), unowned);
    }

    fn rekey(&mut self, is_chosen: impl Fn(&Use) -> bool, change: impl Fn(Use) -> Use) {
        let mut merged = rustc_hash::FxHashMap::<Use, Tally>::default();
        for (key, tally) in
            self.uses.extract_if(|key, _| is_chosen(key)).filter(|(_, tally)| tally.samples > 0)
        {
            *merged.entry(change(key)).or_default() += tally;
        }
        // Taking entries out leaves tombstones, which would make the table grow again.
        let kept: Vec<(Use, Tally)> = self.uses.drain().collect();
        self.uses.extend(kept.into_iter().chain(merged));
    }
}
