//! `--by lock`: finds the locks among a profile's lines, with their time and their callers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use physaddr_common::abi::Op;

use super::callers::{is_in_library, telling_name};
use super::describe::{backing, data_name, row};
use super::report::{Backing, Caller, Key, LockRow, Row};
use super::sharing::LOCK_BYTES;
use super::sharing::bytes_of;
use super::sharing::{JudgedLine, Lines};
use super::thresholds::diagnoses::MAX_LOCK_WORD_DISTANCE;
use crate::model::chunk::SiteId;
use crate::model::facts::Source;
use crate::model::names::{Frame, Idiom, is_library};
use crate::model::vocabulary::{is_lock, is_lock_function};
use crate::profile::Profile;
use crate::profile::coverage::Time;
use crate::profile::line::{Tally, Use};

/// All the locks with one name, or one that has none.
#[derive(Default)]
pub struct Lock<'a, 'b> {
    pub name: Arc<str>,
    pub is_named: bool,
    /// If not, it is some other futex, such as a condition variable's.
    pub is_lock: bool,
    pub uses: Vec<(&'a Use, &'a Tally)>,
    pub lines: Vec<&'b JudgedLine<'a>>,
    pub tally: Tally,
    pub waits: Time,
}

fn is_lock_code(profile: &Profile, site: SiteId) -> bool {
    profile.tables.site_names[site].idiom == Some(Idiom::Lock)
}

/// Whether the use shows its bytes to be a lock's own word.
fn is_lock_word(profile: &Profile, key: &Use) -> bool {
    if profile.waits.contains_key(key) {
        return profile
            .stacks_at(key)
            .iter()
            .map(|(site, _)| *site)
            .chain([key.site])
            .any(|site| is_lock_code(profile, site));
    }
    key.op == Op::Atomic
        && (is_lock_code(profile, key.site) || data_name(profile, key).is_some_and(|name| is_lock(&name)))
}

/// Whether the line could have a lock, before any names are known.
pub fn is_candidate(profile: &Profile, lines: &Lines<'_>, line: &JudgedLine<'_>) -> bool {
    lines.uses_of(line).iter().any(|(key, _)| key.op == Op::Atomic || profile.waits.contains_key(key))
}

/// Locks first, the most time first.
pub fn on<'a, 'b>(profile: &Profile, lines: &Lines<'a>, chosen: &[&'b JudgedLine<'a>]) -> Vec<Lock<'a, 'b>> {
    // Unnamed locks in two processes' heaps can have one label, so those also go by their line.
    let mut locks = BTreeMap::<(Arc<str>, Option<u32>), Lock<'a, 'b>>::new();
    for line in chosen.iter().filter(|line| is_candidate(profile, lines, line)) {
        let (uses, bytes) = (lines.uses_of(line), |key: &Use| bytes_of(key, profile.line_size));
        let mut words = BTreeMap::<u8, (&Use, bool)>::new();
        for (key, _) in uses {
            let is_word = is_lock_word(profile, key);
            if is_word || profile.waits.contains_key(key) {
                words.entry(bytes(key).offset).or_insert((key, false)).1 |= is_word;
            }
        }
        let own_name = |word: &Use| {
            let named = uses.iter().filter(|(key, _)| bytes(key).overlaps(bytes(word)));
            let named = named.filter_map(|(key, tally)| Some((telling_name(profile, key)?, tally.sightings)));
            let (name, _) = named.max_by_key(|(name, sightings)| (!name.is_pointee, *sightings))?;
            Some((name.without_indices().to_string().into(), None))
        };
        let name_of = |word: &Use| {
            let is_near = |first: &&Use| {
                u64::from(bytes(word).offset.abs_diff(bytes(first).offset)) < MAX_LOCK_WORD_DISTANCE
            };
            let first = words.values().map(|(key, _)| *key).find(is_near).unwrap_or(word);
            // Go's semaphore follows its mutex's state, and only the runtime uses it.
            let is_beside = bytes(word).offset - bytes(first).offset < 8 && is_in_library(profile, word.site);
            let borrowed = || own_name(first).filter(|_| is_beside);
            own_name(word).or_else(borrowed).unwrap_or_else(|| {
                let place = backing(&profile.tables.mappings[first.mapping], first.virt);
                (Backing::label(place.as_ref()).into(), Some(line.line.number.0))
            })
        };
        let names: BTreeMap<u8, (Arc<str>, Option<u32>)> =
            words.iter().map(|(offset, (word, _))| (*offset, name_of(word))).collect();
        for (key, tally) in uses {
            let own = bytes(key);
            let Some((offset, (word, is_lock))) = words.range(..=own.offset).next_back() else { continue };
            if !(own.offset == *offset
                || own.overlaps(bytes(word))
                || (is_lock_code(profile, key.site) && own.offset - offset < LOCK_BYTES))
            {
                continue;
            }
            let id = &names[offset];
            let lock = locks.entry(id.clone()).or_insert_with(|| Lock {
                name: id.0.clone(),
                is_named: id.1.is_none(),
                ..Lock::default()
            });
            lock.is_lock |= *is_lock;
            lock.uses.push((key, tally));
            lock.tally += **tally;
            lock.waits += profile.waits.get(key).copied().unwrap_or_default();
            if lock.lines.last().is_none_or(|last| last.line.number != line.line.number) {
                lock.lines.push(line);
            }
        }
    }
    let mut locks: Vec<Lock<'a, 'b>> =
        locks.into_values().filter(|lock| lock.tally.samples + lock.waits.samples > 0).collect();
    locks.sort_by_key(|lock| {
        std::cmp::Reverse((lock.is_lock, lock.tally.weight.saturating_add(lock.waits.weight)))
    });
    locks
}

/// The first frame that is neither a library's nor the lock's own. `None` if the stack does not reach one.
fn caller_at(profile: &Profile, site: SiteId) -> Option<&Frame> {
    let name = &profile.tables.site_names[site];
    let is_caller = |frame: &&Frame| {
        !is_library(frame)
            && !frame
                .function
                .as_deref()
                .is_some_and(|name| is_lock_function(name) || name.contains("pthread_"))
    };
    let is_own = !is_in_library(profile, site) && (name.frame.function.is_some() || name.stack.is_empty());
    is_own.then_some(&name.frame).into_iter().chain(&name.stack).find(is_caller)
}

impl Lock<'_, '_> {
    /// The most time first. Their shares are of the lock's time, awake and asleep.
    pub fn callers(&self, profile: &Profile) -> Vec<Caller> {
        let mut times = BTreeMap::<_, (&Frame, f64)>::new();
        let mut all = 0.0;
        for (key, tally) in &self.uses {
            // Only the timer's weights are times.
            let asleep = profile
                .waits
                .get(key)
                .filter(|_| profile.run.source == Source::Timer)
                .map_or(0, |waits| waits.weight);
            let (time, own) = (tally.weight as f64 + asleep as f64, [(key.site, 1)]);
            let stacks = if caller_at(profile, key.site).is_some() { &own } else { profile.stacks_at(key) };
            let seen: f64 = stacks.iter().map(|(_, weight)| *weight as f64).sum();
            all += time;
            for (frame, weight) in
                stacks.iter().filter_map(|(site, weight)| Some((caller_at(profile, *site)?, *weight)))
            {
                let place = (frame.function.as_ref().unwrap_or(&frame.code), &frame.file, frame.source_line);
                times.entry(place).or_insert((frame, 0.0)).1 += time * weight as f64 / seen.max(1.0);
            }
        }
        let timed = times.into_values().filter(|(_, time)| *time > 0.0);
        let mut callers: Vec<Caller> =
            timed.map(|(frame, time)| Caller { frame: frame.clone(), share: time / all }).collect();
        callers.sort_by(|a, b| b.share.total_cmp(&a.share));
        callers
    }

    pub fn threads(&self, profile: &Profile) -> usize {
        self.uses
            .iter()
            .map(|(key, _)| profile.tables.threads[key.thread].tid)
            .collect::<BTreeSet<u32>>()
            .len()
    }

    pub fn row(&self, profile: &Profile) -> Row {
        let pids: BTreeSet<u32> =
            self.uses.iter().map(|(key, _)| profile.tables.process_of(key.thread).pid).collect();
        let lock = LockRow {
            data: self.is_named.then(|| self.name.clone()),
            name: self.name.clone(),
            is_lock: self.is_lock,
            lines: self.lines.len(),
            processes: pids.len(),
            threads: self.threads(profile),
            waits: profile.run.times_waits.then_some(self.waits.samples),
            wait_ns: profile.run.times_waits.then_some(self.waits.weight),
            callers: self.callers(profile),
        };
        row(profile, self.tally, Key::Lock(lock))
    }
}
