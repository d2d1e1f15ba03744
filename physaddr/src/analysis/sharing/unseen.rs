//! Threads that spent much of their time at accesses with no address.

use rustc_hash::FxHashMap;

use super::lines::Uses;
use super::thresholds::gaps::*;
use super::verdict::Verdict;
use crate::model::chunk::{ProcessId, ThreadId};
use crate::profile::Profile;

/// All hidden samples, and those that may be writes.
type Hidden = [u64; 2];

/// The threads that spent much of their time on lines that nobody saw.
#[derive(Default)]
pub struct UnseenThreads {
    by_thread: FxHashMap<ThreadId, Hidden>,
    by_process: FxHashMap<ProcessId, Hidden>,
    all: Hidden,
}

impl UnseenThreads {
    pub fn of(profile: &Profile) -> Self {
        let mut unseen = Self::default();
        for (id, thread) in &profile.coverage.threads {
            if thread.hidden as f64 > MIN_HIDDEN_SHARE_OF_THREAD * thread.samples as f64 {
                let own = [thread.hidden, thread.hidden_writes];
                unseen.by_thread.insert(*id, own);
                for total in [
                    unseen.by_process.entry(profile.tables.threads[*id].process).or_default(),
                    &mut unseen.all,
                ] {
                    *total = [total[0] + own[0], total[1] + own[1]];
                }
            }
        }
        unseen
    }

    /// Whether they may be what would make a `private` or `read-only` line something else.
    pub fn cast_doubt_on(&self, profile: &Profile, verdict: Verdict, uses: &Uses<'_>) -> bool {
        let Some((first, _)) = uses.first() else { return false };
        let with_access = if profile.tables.mappings[first.mapping].shared {
            self.all
        } else {
            self.by_process.get(&profile.tables.threads[first.thread].process).copied().unwrap_or_default()
        };
        let hidden = match verdict {
            Verdict::Private => {
                with_access[0].saturating_sub(self.by_thread.get(&first.thread).map_or(0, |own| own[0]))
            }
            Verdict::ReadOnly => with_access[1],
            _ => 0,
        };
        let sightings = || uses.iter().map(|(_, tally)| tally.sightings).sum::<u64>();
        hidden >= MIN_HIDDEN_SAMPLES && hidden as f64 >= MIN_HIDDEN_PER_SIGHTING * sightings() as f64
    }
}
