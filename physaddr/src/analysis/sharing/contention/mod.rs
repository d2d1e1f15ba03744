//! Judges a line by what probes saw other CPUs write to it.
//!
//! Every rule is a proportion of probes, so none depends on the number of CPUs, on pinning or on the run's length.

mod blame;
mod layout;
pub mod pooled;

use std::collections::BTreeSet;

use physaddr_common::abi::Op;
use physaddr_common::probe::{LINE_BYTES, WATCH_NS};

use self::blame::{Blame, WriteClassifier};
use self::layout::{Layout, ProbedAccess, part_of};
use super::lines::Uses;
use super::thresholds::probes::*;
use super::thresholds::{MIN_PARALLEL_TICKS, MIN_SIGHTINGS};
use super::verdict::{Judgement, Reason, Verdict, bytes_of, target_samples};
use crate::profile::Profile;
use crate::profile::contention::Changes;
use crate::profile::line::{Bytes, Line, Tally};

/// What probes saw while the sampled CPU was stopped.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Contention {
    pub probes: u64,
    pub changed: u64,
    pub slow_loads: u64,
    /// Changed words, summed over the probes: the sampled access's own, and others.
    pub own_words: u64,
    pub other_words: u64,
    /// Nothing changed, and yet the line was taken away again and again.
    pub silent: u64,
    pub estimated_handoffs_per_s: f64,
}

fn totals(profile: &Profile, uses: &Uses<'_>) -> (Tally, Changes) {
    let (mut tally, mut changes) = (Tally::default(), Changes::default());
    for (key, own) in uses {
        tally += **own;
        if let Some(own) = profile.changes.get(key).filter(|_| own.probes > 0) {
            changes += *own;
        }
    }
    (tally, changes)
}

/// `None` if the line was never probed.
pub fn summary(profile: &Profile, line: &Line, uses: &Uses<'_>) -> Option<Contention> {
    let (tally, changes) = totals(profile, uses);
    let period_ns = profile.run.timer_period_ns.filter(|_| tally.probes > 0)? as f64;
    let probes = f64::from(tally.probes);
    // Noise alone makes a few probes slow, in all of their rounds.
    let is_noise =
        (changes.changed as f64) < MIN_EVENTS && (changes.silent as f64) < MAX_QUIET_SILENT_RATE * probes;
    let writes_per_ns = if is_noise { 0.0 } else { changes.busy_rounds as f64 / (probes * WATCH_NS as f64) };
    // The line changes hands no more often than a rival writes it, nor than its users have time to wait for it.
    let span_ns =
        (line.seen_ns.saturating_sub(line.first_ns) + profile.run.window_ns.min(profile.duration_ns)) as f64;
    let cpus_waiting = (tally.placed().samples as f64).max(probes) * period_ns / span_ns.max(period_ns);
    let per_second = writes_per_ns.min(cpus_waiting / HANDOFF_NS) * 1e9;
    Some(Contention {
        probes: tally.probes.into(),
        changed: changes.changed,
        slow_loads: tally.slow_loads.into(),
        own_words: changes.own,
        other_words: changes.words.iter().sum(),
        silent: changes.silent,
        estimated_handoffs_per_s: per_second.round(),
    })
}

pub fn judge(profile: &Profile, uses: &Uses<'_>) -> Judgement {
    let (tally, changes) = totals(profile, uses);
    let probes = f64::from(tally.probes);
    let changed =
        if profile.line_size > LINE_BYTES { changes.changed.max(changes.adjacent) } else { changes.changed }
            as f64;
    let is_quiet = changed < MIN_EVENTS.max(MAX_QUIET_CHANGE_RATE * probes)
        && (changes.silent as f64) < MIN_EVENTS.max(MAX_QUIET_SILENT_RATE * probes);
    if is_quiet {
        return judge_quiet(profile, uses, tally, changed > 0.0 && changed * MIN_SIGHTINGS as f64 >= probes);
    }
    let target = target_samples(profile, uses).max(1) as f64;
    let mut case = Case::default();
    for part in parts(uses) {
        let layout = Layout::of(profile, uses.iter().filter(|(key, _)| part_of(key) == part));
        for blame in WriteClassifier::new(profile, &layout, tally.placed().samples as f64 / target).blame() {
            case.add(&layout, &blame, (part * LINE_BYTES % profile.line_size) as u8);
        }
    }
    if case.is_adjacent_false {
        let writes = uses.iter().map(|(key, _)| bytes_of(key, profile.line_size));
        case.victims.extend(writes.filter(|bytes| bytes.written && bytes.size != 0));
    }
    case.judgement(target)
}

/// No probe saw another CPU write, or hardly any.
fn judge_quiet(profile: &Profile, uses: &Uses<'_>, tally: Tally, saw_a_change: bool) -> Judgement {
    let tid = |at: usize| profile.tables.threads[uses[at].0.thread].tid;
    let (verdict, reason) = if tally.sightings < MIN_SIGHTINGS || saw_a_change {
        (Verdict::Unknown, Reason::TooFewSamples)
    } else if (1..uses.len()).all(|at| tid(at) == tid(0)) {
        (Verdict::Private, Reason::OneThread)
    } else if uses.iter().all(|(key, _)| key.op == Op::Read) {
        (Verdict::ReadOnly, Reason::NoWriteSeen)
    } else if u64::from(tally.probes) < MIN_SIGHTINGS {
        (Verdict::Unknown, Reason::TooFewSamples)
    } else if is_in_lockstep(profile, uses, tally) {
        (Verdict::TrueSharing, Reason::OverlappingWrites)
    } else if profile.parallel_ticks() >= MIN_PARALLEL_TICKS {
        (Verdict::Unknown, Reason::TakeTurns)
    } else {
        (Verdict::Unknown, Reason::NeverTwoCpus)
    };
    Judgement::plain(verdict, reason)
}

/// Rivals that wait for the stopped thread, as at a ticket lock, take the line once and then rest. Only the probe's
/// first read shows it, and only the samples say which bytes.
fn is_in_lockstep(profile: &Profile, uses: &Uses<'_>, tally: Tally) -> bool {
    let is_in_common_use = |part: u64| {
        let layout = Layout::of(profile, uses.iter().filter(|(key, _)| part_of(key) == part));
        // Waiting for a word that nobody writes is no sign of true sharing. The store that ends a wait is seldom seen.
        let with_writers = layout.ranges.iter().filter(|range| !range.writers.is_empty());
        let written = with_writers.fold(0, |mask, range| mask | range.mask);
        let probes = |is_written: bool| -> f64 {
            let is_so =
                |access: &&ProbedAccess| (layout.ranges[access.range].mask & written != 0) == is_written;
            layout.accesses.iter().filter(is_so).map(|access| access.probes).sum()
        };
        probes(true) >= probes(false)
            && layout
                .written()
                .all(|range| range.users.len() > 1 && layout.members(range.family).count() == 1)
    };
    f64::from(tally.slow_loads) >= MIN_FALSE_PROBES.max(MIN_FALSE_RATE * f64::from(tally.probes))
        && tally.samples as f64 >= MIN_SHARE_OF_CACHED * target_samples(profile, uses) as f64
        && parts(uses).into_iter().all(is_in_common_use)
}

fn parts(uses: &Uses<'_>) -> BTreeSet<u64> {
    uses.iter().map(|(key, _)| part_of(key)).collect()
}

/// The evidence over all of a line's families.
#[derive(Default)]
struct Case {
    /// Of the families that suffer false writes often.
    false_probes: f64,
    probes: f64,
    samples: f64,
    victims: BTreeSet<Bytes>,
    has_unseen_writer: bool,
    is_adjacent_false: bool,
    /// Of all families.
    all_false_probes: f64,
    all_probes: f64,
    all_samples: f64,
    written: f64,
    true_probes: f64,
    is_undecided: bool,
}

impl Case {
    /// `start` is the offset of the layout's 64 bytes in the line.
    fn add(&mut self, layout: &Layout, blame: &Blame, start: u8) {
        self.all_probes += blame.probes;
        self.all_samples += blame.samples;
        self.all_false_probes += blame.false_probes;
        self.written += blame.written;
        self.true_probes += if blame.is_true() { blame.written } else { 0.0 };
        self.is_undecided |= blame.is_undecided;
        if blame.false_probes < MIN_EVENTS || blame.rate(blame.false_probes) < MIN_FALSE_RATE {
            return;
        }
        self.false_probes += blame.false_probes;
        self.probes += blame.probes;
        self.samples += blame.samples;
        self.is_adjacent_false |= blame.is_adjacent_false;
        self.victims.extend(layout.members(blame.family).map(|range| range.bytes()));
        let mut unexplained = blame.false_bytes;
        for range in layout.written().filter(|range| range.mask & blame.false_bytes != 0) {
            self.victims.insert(range.bytes());
            unexplained &= !range.mask;
        }
        // One stray byte beside known writes is more likely a rare write that no sample met.
        if unexplained == blame.false_bytes && unexplained != 0 {
            self.has_unseen_writer = true;
            let words = (0..LINE_BYTES as u8).step_by(8).filter(|word| unexplained >> word & 0xff != 0);
            let first_byte = |word: u8| start + word + (unexplained >> word).trailing_zeros() as u8;
            self.victims.extend(words.map(|word| Bytes { offset: first_byte(word), size: 1, written: true }));
        }
    }

    fn judgement(self, target_samples: f64) -> Judgement {
        let spread = (self.false_probes * (1.0 - self.false_probes / self.probes.max(1.0)).max(0.0)).sqrt();
        let is_certain = self.false_probes >= MIN_FALSE_PROBES
            && self.false_probes - CERTAINTY_DEVIATIONS * spread >= MIN_CERTAIN_FALSE_RATE * self.probes;
        let is_true = self.true_probes > 0.0;
        let is_minor = is_true && self.samples < MIN_SHARE_BESIDE_TRUE * self.all_samples;
        let is_false = is_certain && !is_minor && self.samples >= MIN_SHARE * target_samples;
        let (verdict, reason) = match (is_false, is_true) {
            (true, false) => (Verdict::FalseSharing, Reason::DisjointWrites),
            (true, true) => (Verdict::Mixed, Reason::DisjointAndOverlappingWrites),
            // "Padding will not help" must not be said of a line whose writes are mostly false.
            (false, true) if self.true_probes > self.all_false_probes => {
                return Judgement::plain(Verdict::TrueSharing, Reason::OverlappingWrites);
            }
            _ if is_certain => (Verdict::Unknown, Reason::SmallShare),
            _ if self.false_probes > 0.0 => (Verdict::Unknown, Reason::TooFewSamples),
            _ if self.written < MIN_EVENTS => (Verdict::Unknown, Reason::BytesUnknown),
            _ if self.is_undecided => (Verdict::Unknown, Reason::SharedTable),
            _ if self.all_probes < MIN_PROBES_FOR_TURNS => (Verdict::Unknown, Reason::TooFewSamples),
            _ => (Verdict::Unknown, Reason::TakeTurns),
        };
        let victims = self.victims.into_iter().collect();
        Judgement { victims, has_unseen_writer: self.has_unseen_writer, ..Judgement::plain(verdict, reason) }
    }
}
