//! True sharing with a known cause: a lock, or a counter that is updated atomically.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use physaddr_common::abi::Op;
use rustc_hash::FxHashSet;

use super::{Diagnosis, Kind, MAX_FRAMES};
use crate::analysis::callers::telling_name;
use crate::analysis::charges::Charge;
use crate::analysis::describe::{accesses, backing, data_name, line_row};
use crate::analysis::evidence;
use crate::analysis::locks::{self, Lock};
use crate::analysis::report::{Backing, Key};
use crate::analysis::sharing::MIN_EVENTS;
use crate::analysis::sharing::{JudgedLine, Lines, Uses};
use crate::analysis::sharing::{Verdict, bytes_of};
use crate::analysis::thresholds::diagnoses::*;
use crate::model::chunk::{BackingKind, ThreadId};
use crate::model::facts::Source;
use crate::model::names::Idiom;
use crate::model::text::{counted, short_function};
use crate::model::vocabulary::{is_count, is_reference_count};
use crate::profile::Profile;
use crate::profile::line::{Tally, Use};

const KERNEL_ADVICE: &str = "It is the kernel's own. Make the system calls that lead there less often, or on an object for each thread.";

fn is_kernels(profile: &Profile, uses: &Uses<'_>) -> bool {
    uses.iter().all(|(key, _)| profile.tables.mappings[key.mapping].kind == Some(BackingKind::Kernel))
}

fn is_truly_shared(line: &JudgedLine<'_>) -> bool {
    matches!(line.verdict, Verdict::TrueSharing | Verdict::Mixed)
}

/// The lines on which a lock or a counter could be contended.
pub fn candidates<'a, 'b>(profile: &Profile, lines: &'b Lines<'a>) -> Vec<&'b JudgedLine<'a>> {
    let is_possible = |line: &&JudgedLine<'_>| {
        let has_waits = lines.uses_of(line).iter().any(|(key, _)| profile.waits.contains_key(key));
        is_truly_shared(line)
            || has_waits
            || (line.verdict == Verdict::Unknown && f64::from(line.tally.slow_loads) >= MIN_EVENTS)
    };
    lines.judged.iter().filter(|line| locks::is_candidate(profile, lines, line)).filter(is_possible).collect()
}

/// The atomic uses of the hot candidates. Naming only these is enough to tell a lock from a counter.
pub fn atomic_uses<'a>(profile: &Profile, lines: &Lines<'a>) -> Vec<&'a Use> {
    let hot =
        candidates(profile, lines).into_iter().filter(|line| line.tally.samples >= MIN_CONTENDED_SAMPLES);
    hot.flat_map(|line| lines.uses_of(line)).map(|(key, _)| *key).filter(|key| key.op == Op::Atomic).collect()
}

/// The diagnoses of locks and counters, and the uses whose time those account for.
pub fn of<'a>(profile: &Profile, lines: &Lines<'a>) -> (Vec<Diagnosis>, FxHashSet<&'a Use>) {
    let (candidates, mut diagnoses, mut claimed) =
        (candidates(profile, lines), Vec::new(), FxHashSet::default());
    let locks: Vec<Lock<'a, '_>> = locks::on(profile, lines, &candidates);
    for lock in locks.iter().filter(|lock| lock.is_lock) {
        if let Some(diagnosis) = of_lock(profile, lines, lock) {
            diagnoses.push(diagnosis);
            claimed.extend(lock.uses.iter().map(|(key, _)| *key));
        }
    }
    // The kernel's queue for a futex is contended because the lock is, and has no fix of its own.
    let is_futex_queue = |own: &Diagnosis| {
        own.advice == KERNEL_ADVICE
            && own
                .code
                .iter()
                .all(|frame| frame.function.as_deref().is_some_and(|name| name.contains("futex")))
    };
    if diagnoses.iter().any(|own| own.advice != KERNEL_ADVICE) {
        diagnoses.retain(|own| !is_futex_queue(own));
    }
    let in_locks: FxHashSet<&Use> = locks.iter().flat_map(|lock| &lock.uses).map(|(key, _)| *key).collect();
    for ((name, _), counter) in counters(profile, lines, &candidates, &in_locks) {
        if let Some(diagnosis) = of_counter(profile, lines, name, &counter) {
            diagnoses.push(diagnosis);
            claimed.extend(counter.uses.iter().map(|(key, _)| *key));
        }
    }
    (diagnoses, claimed)
}

/// With what the probes saw on the hottest line.
fn begin(
    profile: &Profile,
    lines: &Lines<'_>,
    kind: Kind,
    name: Arc<str>,
    uses: &Uses<'_>,
    hottest: &JudgedLine<'_>,
) -> Diagnosis {
    let charges: Vec<Charge<'_>> =
        uses.iter().map(|(key, tally)| Charge::of_use(profile, key, tally)).collect();
    let mut diagnosis = Diagnosis::of(profile, kind, vec![name], &charges);
    let tids: BTreeSet<u32> = uses.iter().map(|(key, _)| profile.tables.threads[key.thread].tid).collect();
    let verb = if kind == Kind::Lock { "Taken" } else { "Updated atomically" };
    diagnosis.evidence = format!("{verb} by {}.", counted(tids.len(), "thread", "threads"));
    if let Key::Line(line) = line_row(profile, lines, hottest).key {
        diagnosis.evidence.extend(
            evidence::contention(&line).filter(|_| is_truly_shared(hottest)).map(|seen| format!(" {seen}")),
        );
        let on_line: Vec<(&Use, &Tally)> =
            uses.iter().filter(|(key, _)| key.line == hottest.line.number).copied().collect();
        diagnosis.line = Some((line, accesses(profile, &on_line)));
    }
    diagnosis
}

fn is_costly(profile: &Profile, diagnosis: &Diagnosis) -> bool {
    diagnosis.samples >= MIN_CONTENDED_SAMPLES && diagnosis.own_share(profile) >= MIN_CONTENDED_SHARE
}

/// A truly shared line is not enough, since the sharing may be of the lock's neighbour.
fn is_contended(profile: &Profile, lock: &Lock<'_, '_>) -> bool {
    let has_two_takers = |uses: &Uses<'_>| {
        let mut first_taker = BTreeMap::<u8, ThreadId>::new();
        uses.iter().filter(|(key, _)| key.op == Op::Atomic).any(|(key, _)| {
            *first_taker.entry(bytes_of(key, profile.line_size).offset).or_insert(key.thread) != key.thread
        })
    };
    let is_changed = |(key, _): &(&Use, &Tally)| {
        profile.changes.get(key).is_some_and(|changes| changes.own as f64 >= MIN_EVENTS)
    };
    let is_often_away =
        f64::from(lock.tally.slow_loads) >= MIN_RATE_OF_TAKEN_LOCK * f64::from(lock.tally.probes);
    lock.uses.chunk_by(|a, b| a.0.line == b.0.line).zip(&lock.lines).any(|(uses, line)| {
        if is_truly_shared(line) {
            has_two_takers(uses) || uses.iter().any(is_changed)
        } else {
            is_often_away && has_two_takers(uses)
        }
    })
}

fn of_lock(profile: &Profile, lines: &Lines<'_>, lock: &Lock<'_, '_>) -> Option<Diagnosis> {
    // Only the timer's weights are times.
    let cpu_ns =
        if profile.run.source == Source::Timer { profile.totals.weight } else { profile.duration_ns } as f64;
    let wait_share = lock.waits.weight as f64 / cpu_ns.max(1.0);
    let is_slept_on = wait_share >= MIN_WAIT_SHARE && lock.waits.samples >= MIN_CONTENDED_SAMPLES;
    let is_contended = is_contended(profile, lock);
    if !is_slept_on && (!is_contended || lock.tally.samples < MIN_CONTENDED_SAMPLES) {
        return None;
    }
    let mut diagnosis = begin(profile, lines, Kind::Lock, lock.name.clone(), &lock.uses, lock.lines[0]);
    if !is_slept_on && !is_costly(profile, &diagnosis) {
        return None;
    }
    if lock.waits.samples > 0 {
        let waits = counted(lock.waits.samples as usize, "wait", "waits");
        diagnosis.evidence +=
            &format!(" They slept on it for {:.2} s in all, in {waits}.", lock.waits.weight as f64 / 1e9);
    } else if !is_truly_shared(lock.lines[0]) {
        diagnosis.evidence += " Its line had often just been on another CPU.";
    }
    let own: FxHashSet<&Use> = lock.uses.iter().map(|(key, _)| *key).collect();
    let is_other = |(key, _): &&(&Use, &Tally)| !own.contains(key);
    let beside = lines
        .uses_of(lock.lines[0])
        .iter()
        .filter(is_other)
        .filter_map(|(key, _)| telling_name(profile, key));
    let mut beside: BTreeSet<String> = beside.map(|name| name.without_indices().to_string()).collect();
    beside.remove(&*lock.name);
    if !beside.is_empty() {
        diagnosis.evidence +=
            &format!(" On its line too: {}.", Vec::from_iter(beside.into_iter().take(MAX_FRAMES)).join(", "));
    }
    diagnosis.callers = lock.callers(profile);
    diagnosis.callers.truncate(MAX_FRAMES);
    if !diagnosis.callers.is_empty() {
        diagnosis.code = diagnosis.callers.iter().map(|caller| caller.frame.clone()).collect();
    }
    let first = diagnosis.callers.first().and_then(|caller| caller.frame.function.as_deref());
    let place = first.map(|function| format!(" in {}", short_function(function))).unwrap_or_default();
    let padding = if is_truly_shared(lock.lines[0]) { "Padding will not help. " } else { "" };
    diagnosis.advice = format!(
        "{padding}Take it less often{place}, by doing a batch of work each time; or split its data into shards with a lock each.{}",
        if profile.run.times_waits { "" } else { " --waits adds the time asleep on it." }
    );
    if is_kernels(profile, &lock.uses) {
        diagnosis.advice = KERNEL_ADVICE.into();
    }
    diagnosis.rank += wait_share;
    Some(diagnosis)
}

struct Counter<'a, 'b> {
    uses: Vec<(&'a Use, &'a Tally)>,
    hottest: &'b JudgedLine<'a>,
}

/// By name, and those with none by their line too.
fn counters<'a, 'b>(
    profile: &Profile,
    lines: &Lines<'a>,
    candidates: &[&'b JudgedLine<'a>],
    in_locks: &FxHashSet<&Use>,
) -> BTreeMap<(Arc<str>, Option<u32>), Counter<'a, 'b>> {
    let counts = |key: &Use| match profile.tables.site_names[key.site].idiom {
        _ if key.op != Op::Atomic || in_locks.contains(key) => false,
        Some(idiom) => idiom == Idiom::Count,
        None => data_name(profile, key).is_some_and(|name| is_count(&name)),
    };
    let mut counters = BTreeMap::new();
    for line in candidates.iter().filter(|line| is_truly_shared(line)) {
        let (uses, bytes) = (lines.uses_of(line), |key: &Use| bytes_of(key, profile.line_size));
        let offsets: BTreeSet<u8> =
            uses.iter().filter(|(key, _)| counts(key)).map(|(key, _)| bytes(key).offset).collect();
        for offset in offsets {
            let own: Vec<(&Use, &Tally)> =
                uses.iter().filter(|(key, _)| bytes(key).offset == offset).copied().collect();
            let has_rival = |(key, _): &(&Use, &Tally)| {
                key.thread != own[0].0.thread
                    || profile.changes.get(key).is_some_and(|changes| changes.own as f64 >= MIN_EVENTS)
            };
            let named =
                own.iter().filter_map(|(key, tally)| Some((telling_name(profile, key)?, tally.sightings)));
            let id = match named.max_by_key(|(name, sightings)| (!name.is_pointee, *sightings)) {
                Some((name, _)) => (name.without_indices().to_string().into(), None),
                None => {
                    let place = backing(&profile.tables.mappings[own[0].0.mapping], own[0].0.virt);
                    (Backing::label(place.as_ref()).into(), Some(line.line.number.0))
                }
            };
            if own.iter().any(has_rival) {
                let counter = counters.entry(id).or_insert(Counter { uses: Vec::new(), hottest: line });
                counter.uses.extend(own);
            }
        }
    }
    counters
}

fn of_counter(
    profile: &Profile,
    lines: &Lines<'_>,
    name: Arc<str>,
    counter: &Counter<'_, '_>,
) -> Option<Diagnosis> {
    let mut diagnosis = begin(profile, lines, Kind::HotCounter, name, &counter.uses, counter.hottest);
    let mut names = counter.uses.iter().filter_map(|(key, _)| data_name(profile, key));
    let first = diagnosis.code.first().and_then(|frame| frame.function.as_deref());
    let place = first.map(|function| format!(" in {}", short_function(function))).unwrap_or_default();
    diagnosis.advice = if is_kernels(profile, &counter.uses) {
        KERNEL_ADVICE.into()
    } else if names.any(|name| is_reference_count(&name)) {
        format!(
            "Each copy of the pointer writes this count. Borrow it{place} in place of a copy, or give each thread an object of its own."
        )
    } else {
        format!(
            "Padding will not help. Give each thread a counter of its own, and sum them to read; or count locally{place}, and add in batches."
        )
    };
    is_costly(profile, &diagnosis).then_some(diagnosis)
}
