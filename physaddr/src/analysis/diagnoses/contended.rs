//! The causes of true sharing: a lock, a counter that is updated atomically, or other bytes that several threads write.

use std::collections::{BTreeMap, BTreeSet};

use physaddr_common::abi::Op;
use rustc_hash::FxHashSet;

use super::hotspot::{Hotspot, MAX_LISTED};
use crate::analysis::locks::{self, Caller, Lock, WordName, thread_count};
use crate::analysis::names::{data_name, name_in_user_code};
use crate::analysis::sharing::{JudgedLine, Lines, MIN_EVENTS, Uses, Verdict, bytes_of};
use crate::model::facts::Source;
use crate::model::names::{Frame, Idiom};
use crate::profile::Profile;
use crate::profile::coverage::Time;
use crate::profile::line::{Tally, Use};
use crate::runtime::vocabulary::{is_count, is_reference_count};

/// Fewer samples or waits may be one stall.
pub const MIN_CONTENDED_SAMPLES: u64 = 10;
/// Of its processes' samples. Fixing a colder lock or counter gains nothing that a user could measure.
const MIN_CONTENDED_SHARE: f64 = 0.02;
/// A lock counts whatever its verdict if threads sleep on it for this share of the CPU time.
const MIN_WAIT_SHARE: f64 = 0.05;
/// A lock's waiters sleep, so probes may see no write. It is contended if this many find its line on another CPU.
const MIN_RATE_OF_TAKEN_LOCK: f64 = 0.2;

#[derive(Clone, Debug)]
pub struct ContendedLock {
    pub threads: usize,
    pub waits: Time,
    /// Its hottest line is.
    pub is_truly_shared: bool,
    pub has_only_readers: bool,
    /// The other data on that line.
    pub neighbours: Vec<String>,
    pub callers: Vec<Caller>,
}

#[derive(Clone, Debug)]
pub struct HotCounter {
    pub threads: usize,
    pub is_reference_count: bool,
}

fn is_truly_shared(line: &JudgedLine<'_>) -> bool {
    matches!(line.verdict, Verdict::TrueSharing | Verdict::Mixed)
}

/// The lines on which a lock or a counter could be contended, and the locks on them.
pub struct Candidates<'a, 'b> {
    profile: &'b Profile,
    lines: &'b Lines<'a>,
    chosen: Vec<&'b JudgedLine<'a>>,
    locks: Vec<Lock<'a, 'b>>,
    in_locks: FxHashSet<&'a Use>,
}

impl<'a, 'b> Candidates<'a, 'b> {
    pub fn of(profile: &'b Profile, lines: &'b Lines<'a>) -> Self {
        let could_be_contended = |line: &&JudgedLine<'_>| {
            is_truly_shared(line)
                || lines.uses_of(line).iter().any(|(key, _)| profile.waits.contains_key(key))
                || (line.verdict == Verdict::Unknown && f64::from(line.tally.slow_loads) >= MIN_EVENTS)
        };
        let chosen: Vec<&JudgedLine<'a>> = lines.judged.iter().filter(could_be_contended).collect();
        let locks: Vec<Lock<'a, 'b>> = locks::on(profile, lines, &chosen);
        let in_locks = locks.iter().flat_map(|lock| &lock.uses).map(|(key, _)| *key).collect();
        Self { profile, lines, chosen, locks, in_locks }
    }

    pub fn locks(&self) -> Vec<(Hotspot, ContendedLock)> {
        let locks = self.locks.iter().filter(|lock| lock.is_lock);
        let mut found: Vec<(Hotspot, ContendedLock)> = locks.filter_map(|lock| self.diagnose(lock)).collect();
        // The kernel's queue for a futex is contended because the user's lock is, and has no fix of its own.
        if found.iter().any(|(hotspot, _)| !hotspot.is_in_kernel) {
            let is_futex =
                |frame: &Frame| frame.function.as_deref().is_some_and(|name| name.contains("futex"));
            found.retain(|(hotspot, _)| !(hotspot.is_in_kernel && hotspot.code.iter().all(is_futex)));
        }
        found
    }

    fn has_enough_time(&self, hotspot: &Hotspot) -> bool {
        hotspot.samples >= MIN_CONTENDED_SAMPLES
            && hotspot.share_of_processes(self.profile) >= MIN_CONTENDED_SHARE
    }

    /// Whether probes saw another CPU write the use's own bytes.
    fn is_changed(&self, key: &Use) -> bool {
        self.profile.changes.get(key).is_some_and(|changes| changes.own as f64 >= MIN_EVENTS)
    }

    /// A truly shared line is not enough, since the sharing may be of the lock's neighbour.
    fn is_contended(&self, lock: &Lock<'_, '_>) -> bool {
        let has_two_takers =
            |uses: &Uses<'_>| locks::has_two_takers(self.profile, uses.iter().map(|(key, _)| *key));
        let Tally { slow_loads, probes, .. } = lock.tally;
        let is_often_away = f64::from(slow_loads) >= MIN_RATE_OF_TAKEN_LOCK * f64::from(probes);
        lock.uses.chunk_by(|a, b| a.0.line == b.0.line).zip(&lock.lines).any(|(uses, line)| {
            if is_truly_shared(line) {
                has_two_takers(uses) || uses.iter().any(|(key, _)| self.is_changed(key))
            } else {
                is_often_away && has_two_takers(uses)
            }
        })
    }

    fn diagnose(&self, lock: &Lock<'_, '_>) -> Option<(Hotspot, ContendedLock)> {
        let (profile, hottest) = (self.profile, lock.lines.first()?);
        // Only the timer's weights are times.
        let cpu_ns =
            if profile.run.source == Source::Timer { profile.totals.weight } else { profile.duration_ns };
        let mut hotspot = Hotspot::on_lines(profile, vec![lock.name.text.clone()], &lock.lines, &lock.uses);
        hotspot.asleep_share = lock.waits.weight as f64 / cpu_ns.max(1) as f64;
        let is_slept_on =
            hotspot.asleep_share >= MIN_WAIT_SHARE && lock.waits.samples >= MIN_CONTENDED_SAMPLES;
        let is_busy = lock.tally.samples >= MIN_CONTENDED_SAMPLES && self.has_enough_time(&hotspot);
        if !(is_slept_on || (is_busy && self.is_contended(lock))) {
            return None;
        }
        let others = self.lines.uses_of(hottest).iter().filter(|(key, _)| !hotspot.uses.contains(key));
        let names = others.filter_map(|(key, _)| name_in_user_code(profile, key));
        let mut neighbours: BTreeSet<String> = names.map(|name| name.without_indices().to_string()).collect();
        neighbours.remove(&*lock.name.text);
        let callers: Vec<Caller> = lock.callers(profile).into_iter().take(MAX_LISTED).collect();
        if !callers.is_empty() {
            hotspot.code = callers.iter().map(|caller| caller.frame.clone()).collect();
        }
        let evidence = ContendedLock {
            threads: thread_count(profile, &lock.uses),
            waits: lock.waits,
            is_truly_shared: is_truly_shared(hottest),
            has_only_readers: lock.has_only_readers(profile),
            neighbours: neighbours.into_iter().take(MAX_LISTED).collect(),
            callers,
        };
        Some((hotspot, evidence))
    }

    /// By name, the words of `lines` that have a use of this kind and a second thread.
    fn words(
        &self,
        lines: impl Iterator<Item = &'b &'b JudgedLine<'a>>,
        is_of_kind: impl Fn(&Uses<'_>) -> bool,
    ) -> Vec<(Hotspot, Vec<(&'a Use, &'a Tally)>)> {
        let mut words = BTreeMap::<WordName, (Vec<&JudgedLine<'a>>, Vec<(&Use, &Tally)>)>::new();
        for line in lines {
            let mut by_offset = BTreeMap::<u8, Vec<(&Use, &Tally)>>::new();
            for own in self.lines.uses_of(line) {
                by_offset.entry(bytes_of(own.0, self.profile.line_size).offset).or_default().push(*own);
            }
            for own in by_offset.into_values().filter(|own| is_of_kind(own)) {
                let first: &Use = own[0].0;
                if own.iter().any(|(key, _)| key.thread != first.thread || self.is_changed(key)) {
                    let (lines, uses) =
                        words.entry(WordName::of(self.profile, own.iter(), first)).or_default();
                    lines.push(line);
                    uses.extend(own);
                }
            }
        }
        let words = words.into_iter().map(|(name, (lines, uses))| {
            (Hotspot::on_lines(self.profile, vec![name.text], &lines, &uses), uses)
        });
        words.filter(|(hotspot, _)| self.has_enough_time(hotspot)).collect()
    }

    fn is_counting(&self, key: &Use) -> bool {
        match self.profile.tables.site_names[key.site].idiom {
            _ if key.op != Op::Atomic || self.in_locks.contains(key) => false,
            Some(idiom) => idiom == Idiom::Count,
            None => data_name(self.profile, key).is_some_and(|name| is_count(name)),
        }
    }

    pub fn counters(&self) -> Vec<(Hotspot, HotCounter)> {
        let lines = self.chosen.iter().filter(|line| is_truly_shared(line));
        let counters = self.words(lines, |uses| uses.iter().any(|(key, _)| self.is_counting(key)));
        let diagnose = |(hotspot, uses): (Hotspot, Vec<(&Use, &Tally)>)| {
            let mut names = uses.iter().filter_map(|(key, _)| data_name(self.profile, key));
            let is_reference_count = names.any(|name| is_reference_count(name));
            (hotspot, HotCounter { threads: thread_count(self.profile, &uses), is_reference_count })
        };
        counters.into_iter().map(diagnose).collect()
    }

    /// Words that several threads write, each with their number. A line's lock or counter explains its other words too.
    pub fn stores(&self) -> Vec<(Hotspot, usize)> {
        let is_explained = |(key, _): &(&Use, &Tally)| self.in_locks.contains(key) || self.is_counting(key);
        let lines = self
            .chosen
            .iter()
            .filter(|line| is_truly_shared(line) && !self.lines.uses_of(line).iter().any(is_explained));
        let writers =
            |uses: &Uses<'_>| thread_count(self.profile, uses.iter().filter(|(key, _)| key.op != Op::Read));
        let words = self.words(lines, |uses| writers(uses) > 1);
        words.into_iter().map(|(hotspot, uses)| (hotspot, writers(&uses))).collect()
    }
}
