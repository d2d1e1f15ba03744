//! The whole rule for an input that has no probes: a perf.data, or a version 1 recording.
//!
//! Two samples *meet* if they fell in one time slot on different CPUs. Threads that run together meet as often as chance
//! predicts, and threads that take turns hardly ever. That needs a few busy threads and some seconds.

use std::collections::{BTreeMap, BTreeSet};

use physaddr_common::abi::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::evidence::{Evidence, Reason, Uses, bytes_of, has_one_thread, process_samples, total};
use super::thresholds::{MIN_AGREEMENT, MIN_EVENTS, MIN_EVIDENCE, MIN_SHARE};
use crate::model::chunk::SiteId;
use crate::profile::Profile;
use crate::profile::contact::{Contact, Meetings};
use crate::profile::line::{Bytes, Line, LineNumber};

/// A lack of meetings says something only where chance predicts this many.
const MIN_EXPECTED_MEETINGS: f64 = 2.0 * MIN_EVENTS;
/// Of the meetings that chance predicts: from the first on, threads run together, and under the second they take turns.
const MIN_TOGETHER_RATIO: f64 = 0.6;
const MAX_APART_RATIO: f64 = 0.25;
/// Longer slots hold several of a scheduler's turns, so threads that take turns would seem to meet.
const MAX_SLOT_NS: u64 = 12_000_000;
/// Two threads on one field meet about once for this many pairs of their samples in a window. Where that predicts no
/// meeting in the whole run, the field may be truly shared without its showing.
const PAIRS_PER_MEETING: u64 = 16;
/// A field with this share of its samples from one thread is that thread's, though a monitor reads it now and then.
const MIN_SHARE_OF_OWNER: f64 = 0.95;

/// What speaks for false sharing on one line, or on all the lines that one instruction writes.
#[derive(Clone, Copy, Debug, Default)]
struct Support {
    meetings: Meetings,
    windows: u32,
    /// Observations of the contested fields: the writes, and all but those of the busiest field.
    written: u64,
    others: u64,
    /// The writes to fields that several threads use, too seldom to show whether at the same time.
    unclear: u64,
    samples: u64,
    process_samples: f64,
}

impl Support {
    fn add(&mut self, other: &Self) {
        self.meetings += other.meetings;
        self.windows = self.windows.max(other.windows);
        self.written += other.written;
        self.others += other.others;
        self.unclear += other.unclear;
        self.samples += other.samples;
        self.process_samples = self.process_samples.max(other.process_samples);
    }

    /// Why it is not enough, if it is not.
    fn doubt(&self) -> Option<Reason> {
        let Meetings { observed, expected } = self.meetings;
        // A plain store seldom stalls where it stands, so it counts every time that it was seen.
        let samples = self.samples.max(self.written.min(self.others)) as f64;
        if expected >= MIN_EXPECTED_MEETINGS && observed < MIN_TOGETHER_RATIO * expected {
            Some(Reason::TakeTurns)
        } else if self.written.min(self.others) < MIN_EVIDENCE
            || f64::from(self.windows) < MIN_EVENTS
            || self.unclear * MIN_EVIDENCE > self.written
            || observed < MIN_EVENTS.max(MIN_TOGETHER_RATIO * expected)
        {
            Some(Reason::TooFewSamples)
        } else if samples < MIN_SHARE * self.process_samples {
            Some(Reason::SmallShare)
        } else {
            None
        }
    }
}

fn is_apart(meetings: &Meetings) -> bool {
    meetings.expected >= MIN_EXPECTED_MEETINGS && meetings.observed < MAX_APART_RATIO * meetings.expected
}

/// Which threads use which bytes of a line, and which bytes they have in common.
#[derive(Default)]
struct Fields {
    /// How often each thread was seen on each.
    threads: BTreeMap<Bytes, BTreeMap<u32, u64>>,
    common: BTreeSet<Bytes>,
    /// The threads that use the common fields.
    sharers: BTreeSet<u32>,
    is_truly_shared: bool,
    /// Some uses were seen to take turns.
    has_turns: bool,
    contested: Vec<Bytes>,
    support: Support,
}

impl Fields {
    fn of(profile: &Profile, contact: &Contact, uses: &Uses<'_>) -> Self {
        let mut fields = Self::default();
        for (key, tally) in uses.iter().filter(|(key, _)| key.size != 0 && key.op != Op::Unknown) {
            let threads = fields.threads.entry(bytes_of(key, profile.line_size)).or_default();
            *threads.entry(profile.tables.threads[key.thread].tid).or_default() += tally.times_seen;
        }
        let pairs: BTreeMap<(Bytes, Bytes), Meetings> =
            contact.pairs.iter().map(|(pair, own)| (*pair, *own)).collect();
        for field in Vec::from_iter(fields.threads.keys().copied()) {
            let mut meetings = Meetings::default();
            let own = pairs.iter().filter(|((a, b), _)| a.overlaps(*b) && (*a == field || *b == field));
            own.for_each(|(_, more)| meetings += *more);
            fields.note_common(field, meetings);
        }
        for ((a, b), meetings) in pairs {
            if !fields.are_unrelated(a, b) {
                continue;
            }
            // Two of a line's users may take turns while others run together.
            if is_apart(&meetings) {
                fields.has_turns = true;
            } else {
                fields.support.meetings += meetings;
                fields.contested.extend([a, b]);
            }
        }
        fields.contested.sort_unstable();
        fields.contested.dedup();
        fields.support = fields.count(profile, contact, uses);
        fields
    }

    /// `meetings` are those of the field with the bytes that overlap it.
    fn note_common(&mut self, field: Bytes, meetings: Meetings) {
        let mut users = BTreeMap::<u32, u64>::new();
        for (_, threads) in self.threads.iter().filter(|(other, _)| other.overlaps(field)) {
            threads.iter().for_each(|(tid, seen)| *users.entry(*tid).or_default() += seen);
        }
        if users.len() < 2 || meetings.expected == 0.0 {
            return;
        } else if is_apart(&meetings) {
            self.has_turns = true;
            return;
        }
        self.is_truly_shared |= meetings.observed >= 1.0;
        let all = users.values().sum::<u64>() as f64;
        if users.values().all(|seen| (*seen as f64) < MIN_SHARE_OF_OWNER * all) {
            self.common.insert(field);
            self.sharers.extend(users.keys());
        }
    }

    fn seen(&self, field: &Bytes) -> u64 {
        self.threads.get(field).map_or(0, |threads| threads.values().sum())
    }

    /// Whether the field's users have nothing to do with the line's common fields.
    fn is_bystander(&self, field: Bytes) -> bool {
        let Some(threads) = self.threads.get(&field) else { return false };
        let outside: u64 =
            threads.iter().filter(|(tid, _)| !self.sharers.contains(tid)).map(|(_, seen)| seen).sum();
        outside as f64 >= MIN_AGREEMENT * self.seen(&field) as f64
    }

    fn are_unrelated(&self, a: Bytes, b: Bytes) -> bool {
        let threads = |field: &Bytes| self.threads.get(field).into_iter().flat_map(BTreeMap::keys);
        let is_one_thread = threads(&a).chain(threads(&b)).all(|tid| Some(tid) == threads(&a).next());
        match (self.common.contains(&a), self.common.contains(&b)) {
            _ if a.overlaps(b) || is_one_thread => false,
            (true, true) => false,
            (true, false) => self.is_bystander(b),
            (false, true) => self.is_bystander(a),
            // Threads that contend for a lock also read the words beside it, so two such fields are not unrelated.
            (false, false) => (a.written && b.written) || self.is_bystander(a) || self.is_bystander(b),
        }
    }

    fn count(&self, profile: &Profile, contact: &Contact, uses: &Uses<'_>) -> Support {
        let seen = |test: &dyn Fn(&Bytes) -> bool| -> u64 {
            self.contested.iter().filter(|field| test(field)).map(|field| self.seen(field)).sum()
        };
        let busiest = self.contested.iter().map(|centre| seen(&|field| field.overlaps(*centre))).max();
        // In a large table whose every element all threads update, no two are ever seen on one element together.
        let windows: u64 = profile.duration_ns / profile.run.window_ns.max(1);
        let is_unclear = |field: &Bytes| {
            self.threads.get(field).is_some_and(|threads| threads.len() > 1)
                && self.seen(field).saturating_pow(2) / PAIRS_PER_MEETING < windows
        };
        Support {
            meetings: self.support.meetings,
            windows: contact.disjoint_windows,
            written: seen(&|field| field.written),
            others: seen(&|_| true) - busiest.unwrap_or(0),
            unclear: seen(&|field| field.written && is_unclear(field)),
            samples: total(uses).samples,
            process_samples: process_samples(profile, uses),
        }
    }

    /// The instructions that write the contested fields, if this line may lend its support to theirs.
    fn pooling_sites(&self, profile: &Profile, uses: &Uses<'_>) -> FxHashSet<SiteId> {
        if self.is_truly_shared || self.support.doubt() == Some(Reason::TakeTurns) {
            return FxHashSet::default();
        }
        let is_contested = |bytes: Bytes| bytes.written && self.contested.contains(&bytes);
        uses.iter()
            .filter(|(key, _)| is_contested(bytes_of(key, profile.line_size)))
            .map(|(key, _)| key.site)
            .collect()
    }
}

/// One bug can be spread over many objects, so each instruction's support adds up over its lines.
pub struct Pools(FxHashMap<SiteId, Support>);

impl Pools {
    pub fn of<'a>(profile: &Profile, lines: impl Iterator<Item = (&'a Line, &'a Uses<'a>)>) -> Self {
        let mut pools = FxHashMap::<SiteId, Support>::default();
        for (line, uses) in lines {
            if let Some(contact) = profile.contacts.lines.get(&line.number) {
                let fields = Fields::of(profile, contact, uses);
                for site in fields.pooling_sites(profile, uses) {
                    pools.entry(site).or_default().add(&fields.support);
                }
            }
        }
        Self(pools)
    }
}

pub fn weigh(profile: &Profile, pools: &Pools, line: LineNumber, uses: &Uses<'_>) -> Evidence {
    // HITM says that another core wrote the line, even if no sample caught it at that.
    let hitm: u64 = profile.cache_levels.get(&line).map_or(0, |levels| levels.hitm);
    let Some(contact) = profile.contacts.lines.get(&line) else {
        return if hitm > 0 || total(uses).times_seen < MIN_EVIDENCE {
            Evidence::of(Reason::TooFewSamples)
        } else if uses.iter().any(|(key, _)| key.size == 0 || key.op == Op::Unknown) {
            Evidence::quiet(Reason::BytesUnknown)
        } else {
            Evidence::quiet(Reason::NeverTwoCpus)
        };
    };
    if has_one_thread(profile, uses) {
        return Evidence::quiet(Reason::TooFewSamples);
    } else if profile.run.slot_ns > MAX_SLOT_NS {
        return Evidence::of(Reason::WindowTooLong);
    }
    let fields = Fields::of(profile, contact, uses);
    let is_enough = |site: &SiteId| pools.0.get(site).is_some_and(|pool| pool.doubt().is_none());
    let doubt = match fields.support.doubt() {
        Some(Reason::SmallShare) if hitm >= MIN_EVIDENCE => None,
        Some(_) if fields.contested.is_empty() && fields.has_turns => Some(Reason::TakeTurns),
        doubt => doubt,
    };
    let reason = match (doubt, fields.is_truly_shared) {
        (None, false) => Reason::DisjointWrites,
        (None, true) => Reason::DisjointAndOverlappingWrites,
        (Some(_), true) => return Evidence::of(Reason::OverlappingWrites),
        (Some(_), false) if fields.pooling_sites(profile, uses).iter().any(is_enough) => {
            Reason::DisjointWritesPooled
        }
        (Some(doubt), false) => doubt,
    };
    Evidence { contested: fields.contested, ..Evidence::of(reason) }
}
