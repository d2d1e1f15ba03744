//! Tells whether only readers take a reader-writer lock, from the functions of the libraries that have one.

use physaddr_common::abi::Op;

use crate::model::names::Idiom;
use crate::profile::Profile;
use crate::profile::line::Uses;
use crate::runtime::vocabulary::{LockRole, lock_role};

/// True only if a reader was seen, and no code that could be a writer's.
pub fn has_only_readers(profile: &Profile, uses: &Uses<'_>) -> bool {
    let mut has_reader = false;
    for (key, _) in uses {
        let name = &profile.tables.site_names[key.site];
        let could_take_it = key.op != Op::Read || name.idiom == Some(Idiom::Lock);
        match lock_role(name) {
            // A reader sleeps only while a writer has the lock.
            _ if profile.waits.contains_key(key) => return false,
            LockRole::Reader => has_reader = true,
            LockRole::MayBeWriter if could_take_it => return false,
            _ => {}
        }
    }
    has_reader
}
