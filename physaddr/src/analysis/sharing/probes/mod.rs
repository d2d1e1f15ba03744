//! The evidence for an input with probes. Every rule is a proportion of probes, so none depends on the number of CPUs, on
//! pinning or on the length of the run.

mod fields;
mod lockstep;
mod pools;
mod writes;

use physaddr_common::probe::LINE_BYTES;

use self::fields::Fields;
pub use self::pools::Pools;
use self::writes::{Context, Writes};
use super::evidence::{Evidence, Reason, Uses, bytes_of, process_samples, total};
use super::rate::Rate;
use super::thresholds::*;
use super::verdict::Verdict;
use crate::model::event::first_in_each_word;
use crate::model::facts::Source;
use crate::profile::Profile;
use crate::profile::contention::Changes;
use crate::profile::line::{Bytes, LineNumber, Tally};

/// What all the probes of the line saw.
pub fn changes(profile: &Profile, uses: &Uses<'_>) -> Changes {
    let mut sum = Changes::default();
    for (key, _) in uses.iter().filter(|(_, tally)| tally.probes > 0) {
        sum += profile.changes.get(key).copied().unwrap_or_default();
    }
    sum
}

pub fn has_silent_writes(changes: &Changes, tally: Tally) -> bool {
    let silent = changes.silent as f64;
    silent >= MIN_EVENTS && Rate::of(silent, tally.probes.into()).is_surely_at_least(MAX_SILENT_NOISE)
}

pub fn weigh(profile: &Profile, pools: &Pools, line: LineNumber, uses: &Uses<'_>) -> Evidence {
    let evidence: Evidence = weigh_alone(profile, line, uses);
    if Verdict::of(evidence.reason) != Verdict::Unknown {
        return evidence;
    }
    let contested: Vec<Bytes> = pools.contested(profile, uses);
    if !contested.is_empty() {
        Evidence { contested, ..Evidence::of(Reason::DisjointWritesPooled) }
    } else if lockstep::is_shown(profile, uses) {
        Evidence::of(Reason::Lockstep)
    } else {
        evidence
    }
}

fn weigh_alone(profile: &Profile, line: LineNumber, uses: &Uses<'_>) -> Evidence {
    let (tally, seen) = (total(uses), changes(profile, uses));
    let changed =
        (if profile.line_size > LINE_BYTES { seen.changed.max(seen.adjacent) } else { seen.changed }) as f64;
    let has_silent_writes = has_silent_writes(&seen, tally);
    if !has_silent_writes && changed < MIN_EVENTS.max(MIN_SHARE * f64::from(tally.probes)) {
        return weigh_quiet(profile, line, tally, changed);
    }
    let process_samples: f64 = process_samples(profile, uses);
    let context = Context {
        share: tally.placed().samples as f64 / process_samples,
        has_silent_writes,
        size: profile.line_size,
    };
    let (mut evidence, mut arrays) = (Evidence::of(Reason::TakeTurns), Vec::<Writes>::new());
    for fields in Fields::of(profile, uses) {
        for (array, writes) in writes::sort(&fields, context) {
            if is_false(&writes) {
                note_contested(&mut evidence, &fields, array, writes.false_bytes);
            }
            arrays.push(writes);
        }
    }
    if arrays.iter().any(|writes| writes.is_adjacent && is_false(writes)) {
        let used = uses.iter().map(|(key, _)| bytes_of(key, profile.line_size));
        evidence.contested.extend(used.filter(|bytes| bytes.written && bytes.size != 0));
    }
    Evidence { reason: reason(&arrays, process_samples), ..evidence }
}

/// Hardly any probe saw another CPU write.
fn weigh_quiet(profile: &Profile, line: LineNumber, tally: Tally, changed: f64) -> Evidence {
    // HITM says that another core wrote the line. A PMU that only runs beside the timer has no say.
    let has_hitm = profile.run.source != Source::Timer
        && profile.cache_levels.get(&line).is_some_and(|levels| levels.hitm >= MIN_EVIDENCE);
    if has_hitm || (changed > 0.0 && changed * MIN_EVIDENCE as f64 >= tally.probes.into()) {
        Evidence::of(Reason::TooFewSamples)
    } else if u64::from(tally.probes) < MIN_EVIDENCE {
        Evidence::quiet(Reason::TooFewSamples)
    } else if profile.parallel_ticks() < MIN_PARALLEL_TICKS {
        Evidence::quiet(Reason::NeverTwoCpus)
    } else {
        Evidence::quiet(Reason::TakeTurns)
    }
}

fn is_false(writes: &Writes) -> bool {
    Rate::of(writes.false_probes, writes.probes).is_surely_at_least(MIN_FALSE_RATE)
}

fn is_true(writes: &Writes) -> bool {
    writes.own >= MIN_EVENTS
        && Rate::of(writes.any, writes.probes).is_surely_at_least(MIN_TRUE_RATE)
        && writes.own >= MIN_TRUE_PART * (writes.own + writes.other_words)
}

fn reason(arrays: &[Writes], process_samples: f64) -> Reason {
    let sum = |test: fn(&Writes) -> bool, value: fn(&Writes) -> f64| -> f64 {
        arrays.iter().filter(|writes| test(writes)).map(value).sum()
    };
    let all = |value: fn(&Writes) -> f64| sum(|_| true, value);
    let (false_probes, false_samples) =
        (sum(is_false, |own| own.false_probes), sum(is_false, |own| own.samples));
    let true_probes: f64 = sum(is_true, |own| own.any);
    let has_false = false_probes >= MIN_EVIDENCE as f64;
    let is_hot = false_samples >= MIN_SHARE * process_samples;
    let may_be_shared = |writes: &Writes| {
        let may_reach =
            |hits: f64, rate: f64| hits >= MIN_EVENTS && !Rate::of(hits, writes.probes).is_surely_below(rate);
        may_reach(writes.false_probes, MIN_FALSE_RATE) || may_reach(writes.own, MIN_TRUE_RATE)
    };

    if has_false && is_hot && true_probes < MIN_EVIDENCE as f64 {
        Reason::DisjointWrites
    } else if has_false && is_hot && false_samples >= MIN_FALSE_PART * all(|own| own.samples) {
        Reason::DisjointAndOverlappingWrites
    } else if true_probes > all(|own| own.false_probes) {
        Reason::OverlappingWrites
    } else if has_false {
        Reason::SmallShare
    } else if all(|own| own.any) < MIN_EVENTS {
        Reason::BytesUnknown
    } else if arrays.iter().any(|writes| writes.is_picked_array) {
        Reason::SharedTable
    } else if arrays.iter().any(may_be_shared) {
        Reason::TooFewSamples
    } else {
        Reason::TakeTurns
    }
}

/// The fields that suffer, and those that the false writes fell on.
fn note_contested(evidence: &mut Evidence, fields: &Fields<'_>, array: usize, false_bytes: u64) {
    let suffering = fields.all.iter().filter(|field| field.array == array);
    let written: Vec<Bytes> =
        fields.written().filter(|field| field.mask & false_bytes != 0).map(|field| field.bytes()).collect();
    if written.is_empty() && false_bytes != 0 {
        evidence.has_unseen_writer = true;
        let offsets = first_in_each_word(false_bytes).map(|offset| fields.start + offset);
        evidence.contested.extend(offsets.map(|offset| Bytes { offset, size: 1, written: true }));
    }
    evidence.contested.extend(suffering.map(|field| field.bytes()).chain(written));
}
