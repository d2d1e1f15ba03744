//! What the words in a name say: whether a function is a lock's, and whether data is a lock or a count.

use super::{ALL, contains_any, glibc, go, starts_with_any};
use crate::model::data_name::{DataName, Step};
use crate::model::names::SiteName;
use crate::model::text::short_function;

const LOCK_WORDS: [&str; 18] = [
    "lock",
    "unlock",
    "trylock",
    "rdlock",
    "wrlock",
    "timedlock",
    "rlock",
    "wlock",
    "runlock",
    "rwlock",
    "spinlock",
    "spinunlock",
    "mutex",
    "shmtx",
    "rwsem",
    "lockref",
    "semacquire",
    "semrelease",
];
/// A function with one of these only mentions a lock.
const OTHER_WORDS: [&str; 10] =
    ["free", "and", "under", "with", "no", "without", "count", "stats", "cond", "fn"];
const COUNT_WORDS: [&str; 8] = ["count", "counter", "refcount", "refcnt", "refs", "usage", "strong", "weak"];

/// `LWLockAcquire` has lw, lock and acquire. Digits end a word.
fn words(identifier: &str) -> Vec<String> {
    let letters: Vec<char> = identifier.chars().collect();
    let mut spaced = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let is_lower = |at: usize| letters.get(at).is_some_and(|letter| letter.is_lowercase());
        if letter.is_uppercase() && (is_lower(at.wrapping_sub(1)) || is_lower(at + 1)) {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

fn ends_with_one_of(identifier: &str, wanted: &[&str]) -> bool {
    words(identifier).last().is_some_and(|word| wanted.contains(&word.as_str()))
}

/// Such as `pthread_mutex_lock`, `LWLockAcquire` or `RwLock::read_contended`.
pub fn is_lock_function(name: &str) -> bool {
    let name = short_function(name);
    let mut parts = name.rsplit([':', '.']).filter(|part| !part.is_empty());
    let own: Vec<String> = words(parts.next().unwrap_or_default());
    let has = |wanted: &[&str]| own.iter().any(|word| wanted.contains(&word.as_str()));
    (has(&LOCK_WORDS) && !has(&OTHER_WORDS))
        || parts.next().is_some_and(|owner| ends_with_one_of(owner, &LOCK_WORDS))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockRole {
    Reader,
    /// The code shows neither a reader nor a writer, and a writer would show elsewhere.
    Either,
    MayBeWriter,
}

/// What the code of an access to a reader-writer lock says of its taker.
pub fn lock_role(name: &SiteName) -> LockRole {
    let frames = name.inlined.iter().chain([&name.frame]).chain(&name.stack);
    // Rust's newer mangling writes a method as `<Type>::name`.
    let functions: Vec<String> = frames
        .filter_map(|frame| Some(short_function(frame.function.as_deref()?).replace('>', "")))
        .collect();
    if ALL.iter().any(|runtime| functions.iter().any(|function| contains_any(function, runtime.read_locks))) {
        LockRole::Reader
    } else if functions.iter().any(|function| function.contains(glibc::RWLOCK_RELEASE))
        || go::may_be_inlined_reader(name)
    {
        LockRole::Either
    } else {
        LockRole::MayBeWriter
    }
}

fn parts(name: &DataName) -> impl Iterator<Item = &str> {
    let fields =
        name.path.iter().filter_map(|step| if let Step::Field(field) = step { Some(&**field) } else { None });
    [&*name.root].into_iter().chain(fields)
}

/// For data that is updated atomically.
pub fn is_lock(name: &DataName) -> bool {
    parts(name).any(|part| {
        ends_with_one_of(part, &LOCK_WORDS) || ALL.iter().any(|runtime| runtime.locks.contains(&part))
    })
}

/// For data that is updated atomically.
pub fn is_count(name: &DataName) -> bool {
    ALL.iter().any(|runtime| runtime.counters.contains(&&*name.root))
        || parts(name).last().is_some_and(|part| ends_with_one_of(part, &COUNT_WORDS))
}

pub fn is_reference_count(name: &DataName) -> bool {
    ALL.iter().any(|runtime| starts_with_any(&name.root, runtime.reference_counts))
        || parts(name).last().is_some_and(|part| {
            words(part).iter().any(|word| ["ref", "refs", "refcnt", "refcount"].contains(&word.as_str()))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_locks_own_functions_are_told_from_those_that_mention_one() {
        let locks = "___pthread_mutex_lock __lll_lock_wait LWLockAcquire sync.(*Mutex).lockSlow runtime.lock2 _raw_spin_lock_irqsave \
                     parking_lot::raw_rwlock::RawRwLock::grab std::sys::sync::mutex::futex::Mutex::spin";
        assert_eq!(locks.split(' ').find(|name| !is_lock_function(name)), None);
        let others = "read_block clock_gettime lock_free_push LockManager::admit pthread_cond_wait drop_in_place<MutexGuard<u8>> mutex_demo::main";
        assert_eq!(others.split(' ').find(|name| is_lock_function(name)), None);
    }

    #[test]
    fn data_goes_by_the_last_word_of_a_field() {
        let name = |field: &str| DataName::new("stats").then([Step::Field(field.into())]);
        assert_eq!(
            ["table_lock", "lock_waits", "block"].map(|field| is_lock(&name(field))),
            [true, false, false]
        );
        assert_eq!(["use_count", "account"].map(|field| is_count(&name(field))), [true, false]);
    }
}
