//! Finds the locks among a profile's lines, with their time and their callers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use physaddr_common::abi::Op;
use serde::Serialize;

use super::backing::Backing;
use super::names::{data_name, function_or_code, is_in_library, name_in_user_code};
use super::sharing::{JudgedLine, Lines, bytes_of};
use crate::model::chunk::SiteId;
use crate::model::chunk::ThreadId;
use crate::model::facts::Source;
use crate::model::names::{Frame, Idiom};
use crate::profile::Profile;
use crate::profile::coverage::Time;
use crate::profile::line::{LineNumber, Tally, Use};
use crate::runtime::is_library;
use crate::runtime::vocabulary::{LockRole, is_lock, is_lock_function, lock_role};

/// The C library's largest lock, `pthread_rwlock_t`.
const LOCK_BYTES: u8 = 56;
/// Atomic words with no name that lie this close are taken for one lock, as those of glibc's `rwlock`.
const MAX_LOCK_WORD_DISTANCE: u8 = 16;

/// What a lock or a counter is called.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WordName {
    pub text: Arc<str>,
    /// Only for a word with no name, since the heaps of two processes can give it one label.
    pub unnamed_line: Option<LineNumber>,
}

impl WordName {
    /// What `uses`, which are all of one word, call it. Failing that, the place of `start` in its mapping.
    pub fn of<'a>(
        profile: &Profile,
        uses: impl Iterator<Item = &'a (&'a Use, &'a Tally)>,
        start: &Use,
    ) -> Self {
        let named =
            uses.filter_map(|(key, tally)| Some((name_in_user_code(profile, key)?, tally.times_seen)));
        let (text, unnamed_line) =
            match named.max_by_key(|(name, times_seen)| (!name.is_pointee, *times_seen)) {
                Some((name, _)) => (name.without_indices().to_string(), None),
                None => (Backing::label(Backing::around(profile, start, 1).as_ref()), Some(start.line)),
            };
        Self { text: text.into(), unnamed_line }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Caller {
    #[serde(flatten)]
    pub frame: Frame,
    pub share: f64,
}

/// All the locks with one name, or one that has none.
#[derive(Default)]
pub struct Lock<'a, 'b> {
    pub name: WordName,
    /// If not, it is some other futex, such as a condition variable's.
    pub is_lock: bool,
    pub uses: Vec<(&'a Use, &'a Tally)>,
    pub lines: Vec<&'b JudgedLine<'a>>,
    pub tally: Tally,
    pub waits: Time,
}

/// Whether two threads update one word atomically.
pub fn has_two_takers<'a>(profile: &Profile, uses: impl Iterator<Item = &'a Use>) -> bool {
    let mut first_taker = BTreeMap::<(LineNumber, u8), ThreadId>::new();
    uses.filter(|key| key.op == Op::Atomic).any(|key| {
        let word: (LineNumber, u8) = (key.line, bytes_of(key, profile.line_size).offset);
        *first_taker.entry(word).or_insert(key.thread) != key.thread
    })
}

pub fn is_lock_code(profile: &Profile, site: SiteId) -> bool {
    profile.tables.site_names[site].idiom == Some(Idiom::Lock)
}

/// Whether the use shows its bytes to be a lock's own word.
fn is_lock_word(profile: &Profile, key: &Use) -> bool {
    if profile.waits.contains_key(key) {
        let deeper = profile.stacks_at(key).iter().map(|(site, _)| *site);
        return deeper.chain([key.site]).any(|site| is_lock_code(profile, site));
    }
    key.op == Op::Atomic
        && (is_lock_code(profile, key.site) || data_name(profile, key).is_some_and(|name| is_lock(name)))
}

pub fn thread_count<'a>(
    profile: &Profile,
    uses: impl IntoIterator<Item = &'a (&'a Use, &'a Tally)>,
) -> usize {
    uses.into_iter().map(|(key, _)| profile.tables.threads[key.thread].tid).collect::<BTreeSet<u32>>().len()
}

/// Locks first, the most time first.
pub fn on<'a, 'b>(profile: &Profile, lines: &Lines<'a>, chosen: &[&'b JudgedLine<'a>]) -> Vec<Lock<'a, 'b>> {
    let mut locks = BTreeMap::<WordName, Lock<'a, 'b>>::new();
    for line in chosen {
        let (uses, bytes) = (lines.uses_of(line), |key: &Use| bytes_of(key, profile.line_size));
        let mut words = BTreeMap::<u8, (&Use, bool)>::new();
        for (key, _) in uses {
            let is_word = is_lock_word(profile, key);
            if is_word || profile.waits.contains_key(key) {
                words.entry(bytes(key).offset).or_insert((key, false)).1 |= is_word;
            }
        }
        let name_of = |word: &Use| {
            let is_near =
                |first: &&Use| bytes(word).offset.abs_diff(bytes(first).offset) < MAX_LOCK_WORD_DISTANCE;
            let first = words.values().map(|(key, _)| *key).find(is_near).unwrap_or(word);
            WordName::of(profile, uses.iter().filter(|(key, _)| bytes(key).overlaps(bytes(word))), first)
        };
        let names: BTreeMap<u8, WordName> =
            words.iter().map(|(offset, (word, _))| (*offset, name_of(word))).collect();
        for (key, tally) in uses {
            let own = bytes(key);
            let Some((offset, (word, is_lock))) = words.range(..=own.offset).next_back() else { continue };
            let is_other_word = is_lock_code(profile, key.site) && own.offset - offset < LOCK_BYTES;
            if own.offset != *offset && !own.overlaps(bytes(word)) && !is_other_word {
                continue;
            }
            let name: &WordName = &names[offset];
            let lock =
                locks.entry(name.clone()).or_insert_with(|| Lock { name: name.clone(), ..Lock::default() });
            lock.is_lock |= *is_lock;
            lock.uses.push((key, tally));
            lock.tally += **tally;
            lock.waits += profile.waits.get(key).copied().unwrap_or_default();
            if lock.lines.last().is_none_or(|last| last.line.number != line.line.number) {
                lock.lines.push(line);
            }
        }
    }
    locks.retain(|_, lock| lock.tally.samples + lock.waits.samples > 0);
    let mut locks = Vec::from_iter(locks.into_values());
    locks.sort_by_key(|lock| Reverse((lock.is_lock, lock.tally.weight.saturating_add(lock.waits.weight))));
    locks
}

/// The first frame that is neither a library's nor the lock's own. `None` if the stack does not reach one.
fn caller_at(profile: &Profile, site: SiteId) -> Option<&Frame> {
    let name = &profile.tables.site_names[site];
    let is_locks_own = |name: &str| is_lock_function(name) || name.contains("pthread_");
    let is_caller =
        |frame: &&Frame| !is_library(frame) && !frame.function.as_deref().is_some_and(is_locks_own);
    let is_own = !is_in_library(profile, site) && (name.frame.function.is_some() || name.stack.is_empty());
    is_own.then_some(&name.frame).into_iter().chain(&name.stack).find(is_caller)
}

impl Lock<'_, '_> {
    /// Of a reader-writer lock. True only if a reader was seen, and no code that could be a writer's.
    pub fn has_only_readers(&self, profile: &Profile) -> bool {
        let mut has_reader = false;
        for (key, _) in &self.uses {
            let could_take_it = key.op != Op::Read || is_lock_code(profile, key.site);
            match lock_role(&profile.tables.site_names[key.site]) {
                // A reader sleeps only while a writer has the lock.
                _ if profile.waits.contains_key(key) => return false,
                LockRole::Reader => has_reader = true,
                LockRole::MayBeWriter if could_take_it => return false,
                _ => {}
            }
        }
        has_reader
    }

    /// The most time first. Their shares are of the lock's time, awake and asleep.
    pub fn callers(&self, profile: &Profile) -> Vec<Caller> {
        let mut times = BTreeMap::<_, (&Frame, f64)>::new();
        let mut all = 0.0;
        for (key, tally) in &self.uses {
            // Only the timer's weights are times.
            let asleep: u64 = match profile.waits.get(key) {
                Some(waits) if profile.run.source == Source::Timer => waits.weight,
                _ => 0,
            };
            let (time, own) = (tally.weight as f64 + asleep as f64, [(key.site, 1)]);
            let stacks = if caller_at(profile, key.site).is_some() { &own } else { profile.stacks_at(key) };
            let seen: f64 = stacks.iter().map(|(_, weight)| *weight as f64).sum();
            all += time;
            for &(site, weight) in stacks {
                let Some(frame) = caller_at(profile, site) else { continue };
                let place = (function_or_code(frame), &frame.file, frame.source_line);
                times.entry(place).or_insert((frame, 0.0)).1 += time * weight as f64 / seen.max(1.0);
            }
        }
        let timed = times.into_values().filter(|(_, time)| *time > 0.0);
        let mut callers: Vec<Caller> =
            timed.map(|(frame, time)| Caller { frame: frame.clone(), share: time / all }).collect();
        callers.sort_by(|a, b| b.share.total_cmp(&a.share));
        callers
    }
}
