//! Judges a line of an input that has no probes: a perf.data, or a version 1 recording.
//!
//! Sharing is inferred from samples that fell in one time slot on different CPUs. That needs a few busy threads,
//! timers that tick together, and some seconds.

use std::collections::BTreeMap;

use physaddr_common::abi::Op;

use super::thresholds::MIN_SIGHTINGS;
use super::thresholds::slots::*;
use super::verdict::{Judgement, Reason, Verdict, bytes_of, target_samples};
use crate::profile::Profile;
use crate::profile::contact::Meetings;
use crate::profile::line::{Bytes, LineNumber, Tally, Use};

/// The case for false sharing. Lines that the same code uses can pool theirs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Case {
    meetings: Meetings,
    windows: u32,
    written: u64,
    /// The sightings of all but the busiest byte range.
    others: u64,
    /// The sightings of ranges that several threads use, too seldom to show whether at the same time.
    unclear: u64,
    samples: u64,
    /// All the samples of the processes on the line.
    target_samples: u64,
}

impl Case {
    pub fn pool(mut self, other: &Self) -> Self {
        self.meetings += other.meetings;
        self.windows = self.windows.max(other.windows);
        self.written += other.written;
        self.others += other.others;
        self.unclear += other.unclear;
        self.samples += other.samples;
        self.target_samples = self.target_samples.max(other.target_samples);
        self
    }

    /// What the case lacks.
    pub fn doubt(&self) -> Option<Reason> {
        let Meetings { observed, expected } = self.meetings;
        // A plain store seldom stalls where it stands, so its sightings count as its share.
        let presence = self.samples.max(self.written.min(self.others));
        if expected == 0.0 {
            Some(Reason::NeverTwoCpus)
        } else if expected >= MIN_EXPECTED_MEETINGS && observed < MIN_CONCURRENT_RATIO * expected {
            Some(Reason::TakeTurns)
        } else if self.written.min(self.others) < MIN_SIGHTINGS
            || self.windows < MIN_WINDOWS
            || self.unclear * MIN_WRITES_PER_UNCLEAR > self.written
            || observed < MIN_MEETINGS.max(MIN_CONCURRENT_RATIO * expected)
        {
            Some(Reason::TooFewSamples)
        } else {
            ((presence as f64) < MIN_SHARE * self.target_samples as f64).then_some(Reason::SmallShare)
        }
    }
}

pub fn judge(profile: &Profile, line: LineNumber, uses: &[(&Use, &Tally)]) -> Judgement {
    let unknown = |reason: Reason| Judgement::plain(Verdict::Unknown, reason);
    let tid = |key: &Use| profile.tables.threads[key.thread].tid;
    let sightings: u64 = uses.iter().map(|(_, tally)| tally.sightings).sum();
    let cache_levels = profile.cache_levels.get(&line);
    // HITM says that another core wrote the line, even if no sample caught it at that.
    let was_written_elsewhere = cache_levels.is_some_and(|cache_levels| cache_levels.hitm > 0);
    let Some(contact) = profile.contacts.lines.get(&line) else {
        return match uses {
            _ if sightings < MIN_SIGHTINGS || was_written_elsewhere => unknown(Reason::TooFewSamples),
            [(first, _), ..] if uses.iter().all(|(key, _)| tid(key) == tid(first)) => {
                Judgement::plain(Verdict::Private, Reason::OneThread)
            }
            _ if uses.iter().all(|(key, _)| key.op == Op::Read) => {
                Judgement::plain(Verdict::ReadOnly, Reason::NoWriteSeen)
            }
            _ if uses.iter().any(|(key, _)| key.size == 0 || key.op == Op::Unknown) => {
                unknown(Reason::BytesUnknown)
            }
            _ => unknown(Reason::NeverTwoCpus),
        };
    };
    if uses.iter().all(|(key, _)| tid(key) == tid(uses[0].0)) {
        return if sightings < MIN_SIGHTINGS {
            unknown(Reason::TooFewSamples)
        } else {
            Judgement::plain(Verdict::Private, Reason::OneThread)
        };
    }
    if profile.run.slot_ns > MAX_SLOT_NS {
        return unknown(Reason::WindowTooLong);
    }
    let mut ranges = BTreeMap::<Bytes, BTreeMap<u32, u64>>::new();
    for (key, tally) in uses.iter().filter(|(key, _)| key.size != 0 && key.op != Op::Unknown) {
        *ranges.entry(bytes_of(key, profile.line_size)).or_default().entry(tid(key)).or_default() +=
            tally.sightings;
    }
    let mut pairs: Vec<((Bytes, Bytes), Meetings)> =
        contact.pairs.iter().map(|(pair, meetings)| (*pair, *meetings)).collect();
    pairs.sort_unstable_by_key(|(pair, _)| *pair);
    let layout = Layout::of(&ranges, &pairs);

    let mut case = Case { windows: contact.disjoint_windows, ..Case::default() };
    let (mut victims, mut apart) = (Vec::new(), Meetings::default());
    for ((a, b), meetings) in pairs.iter().filter(|((a, b), _)| layout.would_gain_apart(*a, *b)) {
        // Two of a line's users may take turns while others run together.
        if is_apart(meetings) {
            apart += *meetings;
        } else {
            case.meetings += *meetings;
            victims.extend([*a, *b]);
        }
    }
    victims.sort_unstable();
    victims.dedup();
    let seen = |bytes: &Bytes| ranges.get(bytes).map_or(0, |threads| threads.values().sum::<u64>());
    let around =
        |centre: &Bytes| victims.iter().filter(|bytes| bytes.overlaps(*centre)).map(seen).sum::<u64>();
    case.written = victims.iter().filter(|bytes| bytes.written).map(seen).sum();
    case.others = victims.iter().map(seen).sum::<u64>() - victims.iter().map(around).max().unwrap_or(0);
    // In a large table whose every element all threads update, no two are ever seen on one element together.
    let windows = profile.duration_ns / profile.run.window_ns.max(1);
    let is_unclear = |bytes: &&Bytes| {
        ranges.get(bytes).is_some_and(|threads| threads.len() > 1)
            && seen(bytes).saturating_pow(2) / PAIRS_PER_MEETING < windows
    };
    case.unclear = victims.iter().filter(|bytes| bytes.written).filter(is_unclear).map(seen).sum();
    case.samples = uses.iter().map(|(_, tally)| tally.samples).sum();
    case.target_samples = target_samples(profile, uses);

    let doubt = match case.doubt() {
        Some(Reason::NeverTwoCpus) if apart.expected > 0.0 || layout.changes_hands => Some(Reason::TakeTurns),
        Some(Reason::NeverTwoCpus) => Some(Reason::TooFewSamples),
        // The hardware has seen the line come dirty from another core: it does cost.
        Some(Reason::SmallShare)
            if cache_levels.is_some_and(|cache_levels| cache_levels.hitm >= MIN_SIGHTINGS) =>
        {
            None
        }
        doubt => doubt,
    };
    match (doubt, layout.is_truly_shared) {
        (None, false) => Judgement {
            victims,
            case: Some(case),
            ..Judgement::plain(Verdict::FalseSharing, Reason::DisjointWrites)
        },
        (None, true) => {
            Judgement { victims, ..Judgement::plain(Verdict::Mixed, Reason::DisjointAndOverlappingWrites) }
        }
        (Some(_), true) => Judgement::plain(Verdict::TrueSharing, Reason::OverlappingWrites),
        (Some(reason), false) => {
            let can_pool = reason != Reason::TakeTurns && !victims.is_empty();
            Judgement { victims, case: can_pool.then_some(case), ..unknown(reason) }
        }
    }
}

fn is_apart(meetings: &Meetings) -> bool {
    meetings.expected >= MIN_EXPECTED_MEETINGS && meetings.observed < MAX_APART_RATIO * meetings.expected
}

/// Which of a line's byte ranges are, or may be, in common use.
struct Layout<'a> {
    /// The sightings of each range, by thread.
    ranges: &'a BTreeMap<Bytes, BTreeMap<u32, u64>>,
    common: Vec<Bytes>,
    /// The threads that use the common ranges.
    sharers: Vec<u32>,
    is_truly_shared: bool,
    /// Some bytes pass from thread to thread, with the task that owns them.
    changes_hands: bool,
}

impl<'a> Layout<'a> {
    fn of(ranges: &'a BTreeMap<Bytes, BTreeMap<u32, u64>>, pairs: &[((Bytes, Bytes), Meetings)]) -> Self {
        let mut layout = Self {
            ranges,
            common: Vec::new(),
            sharers: Vec::new(),
            is_truly_shared: false,
            changes_hands: false,
        };
        let overlapping: Vec<_> = pairs.iter().filter(|((a, b), _)| a.overlaps(*b)).collect();
        for range in ranges.keys() {
            let mut by_thread = BTreeMap::<u32, u64>::new();
            for (tid, sightings) in
                ranges.iter().filter(|(other, _)| other.overlaps(*range)).flat_map(|(_, threads)| threads)
            {
                *by_thread.entry(*tid).or_default() += sightings;
            }
            let mut meetings = Meetings::default();
            overlapping
                .iter()
                .filter(|((a, b), _)| a == range || b == range)
                .for_each(|(_, more)| meetings += *more);
            if by_thread.len() < 2 || meetings.expected == 0.0 {
                continue;
            }
            if is_apart(&meetings) {
                layout.changes_hands = true;
                continue;
            }
            layout.is_truly_shared |= meetings.observed >= 1.0;
            // A monitor that reads a thread's counter now and then does not make it everybody's.
            let total: u64 = by_thread.values().sum();
            if by_thread.values().all(|sightings| sightings * 100 < total * MIN_PERCENT_OF_OWNER) {
                layout.common.push(*range);
                layout.sharers.extend(by_thread.keys());
            }
        }
        layout.sharers.sort_unstable();
        layout.sharers.dedup();
        layout
    }

    /// Whether the range's users would leave the line alone if the range moved away.
    fn is_bystander(&self, range: Bytes) -> bool {
        let Some(threads) = self.ranges.get(&range) else { return false };
        let outside: u64 = threads
            .iter()
            .filter(|(tid, _)| self.sharers.binary_search(tid).is_err())
            .map(|(_, sightings)| sightings)
            .sum();
        outside * 100 >= threads.values().sum::<u64>() * MIN_PERCENT_OF_BYSTANDERS
    }

    fn would_gain_apart(&self, a: Bytes, b: Bytes) -> bool {
        let threads = |range: &Bytes| self.ranges.get(range).into_iter().flat_map(BTreeMap::keys);
        let is_one_thread = threads(&a).chain(threads(&b)).all(|tid| Some(tid) == threads(&a).next());
        match (self.common.contains(&a), self.common.contains(&b)) {
            _ if a.overlaps(b) || is_one_thread => false,
            (true, true) => false,
            (true, false) => self.is_bystander(b),
            (false, true) => self.is_bystander(a),
            // Threads that contend for a lock also read the words beside it, so two such ranges are not false sharing.
            (false, false) => (a.written && b.written) || self.is_bystander(a) || self.is_bystander(b),
        }
    }
}
