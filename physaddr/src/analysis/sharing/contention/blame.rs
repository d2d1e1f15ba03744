//! Sorts the writes that probes saw into true and false, for each family of accesses on a line.
//!
//! A write is *false* if it falls on bytes that the sampled task does not use. Where nobody else writes the
//! access's own bytes, that is all of them. Where others do, the task may well use the neighbouring bytes too, as
//! with a lock and its data, so a write is false only on evidence that it is another task's.

use std::collections::BTreeSet;

use physaddr_common::probe::{LINE_BYTES, WORDS};

use super::layout::{Layout, ProbedAccess, Range};
use crate::analysis::sharing::thresholds::probes::*;
use crate::profile::Profile;

/// What one family's probes saw. Each number counts probes, unless it says words.
#[derive(Clone, Copy, Default)]
pub struct Blame {
    pub family: usize,
    pub probes: f64,
    pub samples: f64,
    /// Another CPU wrote the line.
    pub written: f64,
    pub own: f64,
    pub other_words: f64,
    busy_rounds: f64,
    pub false_probes: f64,
    /// The bytes that those writes fell on, as far as known.
    pub false_bytes: u64,
    pub is_adjacent_false: bool,
    /// Other elements of a table were written, and nothing says whether tasks keep to theirs.
    pub is_undecided: bool,
}

impl Blame {
    fn is_shared(&self) -> bool {
        self.own >= MIN_EVENTS && self.own >= MIN_OWN_OF_SHARED * self.written
    }

    pub fn rate(&self, probes: f64) -> f64 {
        probes / self.probes.max(1.0)
    }

    /// Whether this is true sharing: much of the contention would remain after padding.
    pub fn is_true(&self) -> bool {
        let is_mostly_own = self.own >= MIN_OWN_WORDS_OF_TRUE * (self.own + self.other_words);
        let has_other_cause = self.is_undecided || self.false_probes >= self.own;
        self.own >= MIN_EVENTS
            && self.rate(self.written) >= MIN_TRUE_RATE
            && (is_mostly_own || !has_other_cause)
    }
}

pub struct WriteClassifier<'a> {
    profile: &'a Profile,
    layout: &'a Layout,
    /// The line's share of the samples of its processes.
    share: f64,
    /// Slow reads with no change are taken for stores of an unchanged value.
    trusts_silence: bool,
}

impl<'a> WriteClassifier<'a> {
    pub fn new(profile: &'a Profile, layout: &'a Layout, share: f64) -> Self {
        // Those who wait for a lock exchange the same value over and over, and say nothing of its neighbours by that.
        let is_changing_lock = |index: usize| {
            let own = layout.accesses.iter().filter(|access| access.range == index);
            let (probes, changed) =
                own.fold((0.0, 0.0), |sum, own| (sum.0 + own.probes, sum.1 + own.changes.own as f64));
            layout.ranges[index].is_atomic && changed >= MIN_EVENTS.max(MIN_TRUE_RATE * probes)
        };
        Self { profile, layout, share, trusts_silence: !(0..layout.ranges.len()).any(is_changing_lock) }
    }

    pub fn blame(&self) -> Vec<Blame> {
        let totals: Vec<Blame> =
            self.layout.families().into_iter().map(|family| self.totals(family)).collect();
        let locks: Vec<&Blame> = totals.iter().filter(|total| self.is_lock(total)).collect();
        totals.iter().map(|total| self.with_false_writes(*total, &locks)).collect()
    }

    /// A word that one thread writes and others only poll, as a queue's index, is no lock.
    fn is_lock(&self, total: &Blame) -> bool {
        total.is_shared()
            && self.has_rival_writers(total.family)
            && self.layout.members(total.family).any(|range| range.is_atomic)
    }

    /// A word's second writer shows in the samples, or in the probes of the first.
    fn has_rival_writers(&self, family: usize) -> bool {
        let writes = self.accesses(family).filter(|(access, _)| access.is_write);
        let overwritten: f64 = writes.map(|(access, _)| access.changes.own as f64).sum();
        overwritten >= MIN_EVENTS || self.layout.members(family).any(|range| range.writers.len() > 1)
    }

    fn accesses(&self, family: usize) -> impl Iterator<Item = (&'a ProbedAccess, &'a Range)> {
        let layout = self.layout;
        layout
            .accesses
            .iter()
            .map(|access| (access, &layout.ranges[access.range]))
            .filter(move |(_, range)| range.family == family)
    }

    /// The silent probes that other threads' known stores to these bytes account for.
    fn silent_on(&self, access: &ProbedAccess, mask: u64) -> f64 {
        if access.changes.silent == 0 || !self.trusts_silence {
            return 0.0;
        }
        let by_others = |range: &Range| range.writes() - range.writers.get(&access.tid).unwrap_or(&0.0);
        let all: f64 = self.layout.written().map(by_others).sum();
        let here: f64 = self.layout.written().filter(|range| range.mask & mask != 0).map(by_others).sum();
        let share = match self.unsampled_stores(access) {
            _ if all >= MIN_EVENTS => here / all,
            0 => 0.0,
            bytes => f64::from(bytes & mask != 0),
        };
        access.changes.silent as f64 * share
    }

    /// A store that never stalls is seldom sampled. Where the line is plainly being taken, the bytes that differed from
    /// one probe to the next stand for it, unless they are the access's own or its thread's.
    fn unsampled_stores(&self, access: &ProbedAccess) -> u64 {
        let (changes, own) = (&access.changes, self.layout.ranges[access.range].mask);
        let is_plainly_taken = changes.silent as f64 >= MIN_FALSE_PROBES.max(MIN_FALSE_RATE * access.probes);
        let is_threads_own =
            |range: &&Range| range.writers.get(&access.tid).is_some_and(|writes| *writes >= MIN_EVENTS);
        let by_thread = self.layout.written().filter(is_threads_own).fold(0, |mask, range| mask | range.mask);
        if is_plainly_taken && changes.differing_bytes & own == 0 {
            changes.differing_bytes & !by_thread
        } else {
            0
        }
    }

    /// The words of `mask` that changed, summed over the probes.
    fn words_on(access: &ProbedAccess, mask: u64) -> f64 {
        let has_changed = |word: &usize| (access.changes.changed_bytes & mask) >> (8 * word) & 0xff != 0;
        (0..WORDS).filter(has_changed).map(|word| access.changes.words[word] as f64).sum()
    }

    fn adjacent(&self, access: &ProbedAccess) -> f64 {
        if self.profile.line_size > LINE_BYTES { access.changes.adjacent as f64 } else { 0.0 }
    }

    fn totals(&self, family: usize) -> Blame {
        let mut total = Blame { family, ..Blame::default() };
        let is_table = self.layout.members(family).count() > 1;
        for (access, range) in self.accesses(family) {
            let (changes, own_bytes) = (&access.changes, self.layout.widened(range.mask));
            let (silent, silent_own) = (self.silent_on(access, u64::MAX), self.silent_on(access, own_bytes));
            let is_all_own = changes.changed_bytes & !own_bytes == 0;
            // A rival that waits for the stopped thread's lock shows nothing of how it uses the table's other locks.
            let is_lock_table = is_table && range.is_atomic && !self.trusts_silence;
            let waiting = if is_lock_table { changes.silent as f64 } else { 0.0 };
            total.probes += (access.probes - waiting).max(0.0);
            total.samples += access.samples;
            total.written += (changes.changed as f64 + silent).max(self.adjacent(access));
            total.own += if is_all_own { changes.changed } else { changes.own } as f64 + silent_own;
            total.other_words += Self::words_on(access, !own_bytes) + silent - silent_own;
            total.busy_rounds += changes.busy_rounds as f64;
        }
        total
    }

    fn with_false_writes(&self, mut total: Blame, locks: &[&Blame]) -> Blame {
        let layout = self.layout;
        let members: Vec<&Range> = layout.members(total.family).collect();
        let is_in_shared_lock = members.iter().all(|range| {
            let mut lock_words = locks.iter().flat_map(|lock| layout.members(lock.family));
            lock_words.any(|lock| layout.is_part_of_lock(self.profile, range, lock))
        });
        let is_shared = total.is_shared() || is_in_shared_lock;
        let is_only_polled = !is_in_shared_lock && !self.has_rival_writers(total.family);
        let guards = locks.iter().filter(|lock| self.guards(lock, &total, &members));
        let guard_bytes =
            guards.flat_map(|lock| layout.members(lock.family)).fold(0, |mask, lock| mask | lock.mask);
        let elements = members.iter().fold(0, |mask, range| mask | range.mask);
        let are_elements_apart = self.do_tasks_keep_to_elements(&total, &members);
        let is_swept = self.does_a_rival_sweep(&total, &members);
        let foreign_to = |range: &Range, is_shared: bool| {
            let siblings = if is_swept { 0 } else { elements & !layout.used_together(range) };
            let foreign = match (is_shared, siblings != 0 && !are_elements_apart) {
                (_, true) => layout.of_other_threads(range) & !elements,
                (true, false) => layout.of_other_threads(range) | siblings,
                (false, false) => !guard_bytes,
            };
            (foreign & !layout.widened(range.mask), siblings != 0 && !are_elements_apart)
        };
        let foreign: Vec<Option<[(u64, bool); 2]>> = layout
            .ranges
            .iter()
            .map(|range| {
                (range.family == total.family)
                    .then(|| [false, true].map(|is_shared| foreign_to(range, is_shared)))
            })
            .collect();
        for (access, range) in self.accesses(total.family) {
            // Readers see a word change under them. For its only writer, nobody else writes it.
            let is_shared = is_shared && !(is_only_polled && range.writers.contains_key(&access.tid));
            let (foreign, is_undecided) = foreign[access.range].unwrap_or_default()[usize::from(is_shared)];
            let foreign = foreign & !layout.polled_beside(range, access.tid);
            let silent = self.silent_on(access, foreign);
            let changed = Self::words_on(access, foreign).min(access.changes.other as f64) + silent;
            let adjacent = if is_shared || is_undecided { 0.0 } else { self.adjacent(access) };
            total.false_probes += changed.max(adjacent);
            total.false_bytes |= access.changes.changed_bytes & foreign;
            if silent > 0.0 {
                let is_by_others = |range: &&Range| range.writers.keys().any(|tid| *tid != access.tid);
                total.false_bytes |= layout
                    .written()
                    .filter(is_by_others)
                    .fold(self.unsampled_stores(access), |mask, range| mask | range.mask)
                    & foreign;
            }
            total.is_adjacent_false |= adjacent > changed;
            total.is_undecided |= is_undecided;
        }
        total
    }

    /// Whether the family is used only while the lock is held. Its holder is stopped then, so nobody else is seen to
    /// write the guarded bytes although others do, and unless waiters take tickets the line is quieter than at the lock.
    fn guards(&self, lock: &Blame, total: &Blame, members: &[&Range]) -> bool {
        let mut words = self.layout.members(lock.family);
        let (Some(word), None) = (words.next(), words.next()) else { return false };
        let has_many_writers = members.iter().any(|range| range.writers.len() > 1);
        let is_quieter = total.rate(total.written) < MAX_RATE_UNDER_LOCK * lock.rate(lock.written);
        let beside_lock = !self.layout.widened(word.mask);
        let data_writes: f64 =
            self.accesses(total.family).map(|(access, _)| Self::words_on(access, beside_lock)).sum();
        let is_data_still = lock.rate(lock.other_words) >= MIN_FALSE_RATE
            && total.rate(data_writes) <= MAX_OWN_OF_EXCLUSIVE * lock.rate(lock.other_words);
        has_many_writers || is_quieter || is_data_still
    }

    /// Whether more words change at once than there can be writers, and the sampled one nearly always among them.
    /// Then a rival goes through all the elements, and would take every line that padding gave them.
    fn does_a_rival_sweep(&self, total: &Blame, members: &[&Range]) -> bool {
        let threads: BTreeSet<&u32> = members.iter().flat_map(|range| range.writers.keys()).collect();
        let cpus: usize = self.profile.run.machine.nodes.iter().map(|node| node.cpus.len()).sum();
        let writers = if cpus == 0 { threads.len() } else { threads.len().min(cpus) };
        total.own > MAX_OWN_OF_PAIR * total.written
            && total.own + total.other_words > writers.max(2) as f64 * total.written
    }

    /// Whether the elements that one instruction reaches are different tasks', or at least gain from being apart.
    fn do_tasks_keep_to_elements(&self, total: &Blame, members: &[&Range]) -> bool {
        if total.own <= MAX_OWN_OF_EXCLUSIVE * total.written && total.written >= MIN_FALSE_PROBES
            || self.layout.are_threads_loyal(total.family)
        {
            return true;
        }
        let is_pair_in_common_use = members.len() < 3 && total.own > MAX_OWN_OF_PAIR * total.written;
        let writes_in_bursts = total.busy_rounds >= MIN_ROUNDS_PER_WORD * (total.own + total.other_words);
        !is_pair_in_common_use && (writes_in_bursts || self.share >= MIN_SHARE_OF_TABLE_LINE)
    }
}
