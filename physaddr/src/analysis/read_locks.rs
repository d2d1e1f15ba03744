//! Tells whether only readers take a reader-writer lock, from the functions of the libraries that have one.

use physaddr_common::abi::Op;

use super::sharing::Uses;
use crate::model::names::{Idiom, is_library};
use crate::model::text::short_function;
use crate::profile::Profile;

/// Parts of the names of readers' functions: glibc's, which `std::shared_mutex` calls, then Go's, Rust's and parking_lot's.
const READERS: [&str; 13] = [
    "pthread_rwlock_rd",
    "pthread_rwlock_tryrd",
    "pthread_rwlock_timedrd",
    "pthread_rwlock_clockrd",
    "sync.(*RWMutex).RLock",
    "sync.(*RWMutex).TryRLock",
    "sync.(*RWMutex).RUnlock",
    "RwLock::read",
    "RwLock::try_read",
    "RwLockReadGuard",
    "RwLock::lock_shared",
    "RwLock::try_lock_shared",
    "RwLock::unlock_shared",
];
/// Readers and writers both release a lock with this, so it shows neither.
const RELEASE: &str = "pthread_rwlock_unlock";

/// True only if a reader was seen, and no code that could be a writer's.
pub fn has_only_readers(profile: &Profile, uses: &Uses<'_>) -> bool {
    let mut has_reader = false;
    for (key, _) in uses {
        let name = &profile.tables.site_names[key.site];
        let frames = name.inlined.iter().chain([&name.frame]).chain(&name.stack);
        let functions: Vec<String> =
            frames.filter_map(|frame| frame.function.as_deref()).map(short_function).collect();
        let is_in = |part: &str| functions.iter().any(|function| function.contains(part));
        // Go gives the atomic of an inlined `RLock` to its caller. It never inlines a writer's functions.
        let is_go = name.frame.file.as_deref().is_some_and(|file| file.ends_with(".go"));
        let is_neutral = is_in(RELEASE) || (is_go && name.inlined.is_empty() && !is_library(&name.frame));
        // A reader sleeps only while a writer has the lock.
        if profile.waits.contains_key(key) {
            return false;
        } else if READERS.into_iter().any(is_in) {
            has_reader = true;
        } else if (key.op != Op::Read || name.idiom == Some(Idiom::Lock)) && !is_neutral {
            return false;
        }
    }
    has_reader
}
