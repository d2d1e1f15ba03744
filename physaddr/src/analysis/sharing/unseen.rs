//! Threads that spent much of their time at accesses with no address. Those could be to any line within their reach.

use rustc_hash::FxHashMap;

use super::evidence::{Reason, Uses, total};
use super::thresholds::{MAX_HIDDEN_SHARE, MIN_EVIDENCE};
use crate::model::chunk::{ProcessId, ThreadId};
use crate::profile::Profile;

#[derive(Clone, Copy, Default)]
struct Hidden {
    samples: u64,
    /// Those that are not known to be reads.
    writes: u64,
}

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
            if thread.hidden as f64 > MAX_HIDDEN_SHARE * thread.samples as f64 {
                let process = unseen.by_process.entry(profile.tables.threads[*id].process).or_default();
                for sum in [unseen.by_thread.entry(*id).or_default(), process, &mut unseen.all] {
                    sum.samples += thread.hidden;
                    sum.writes += thread.hidden_writes;
                }
            }
        }
        unseen
    }

    /// Whether they could be the second thread of a private line, or the writer of a read-only one.
    pub fn could_change(&self, profile: &Profile, reason: Reason, uses: &Uses<'_>) -> bool {
        let Some((first, _)) = uses.first() else { return false };
        let in_reach: Hidden = if profile.tables.mappings[first.mapping].shared {
            self.all
        } else {
            self.by_process.get(&profile.tables.threads[first.thread].process).copied().unwrap_or_default()
        };
        let hidden: u64 = if reason == Reason::OneThread {
            in_reach.samples.saturating_sub(self.by_thread.get(&first.thread).map_or(0, |own| own.samples))
        } else {
            in_reach.writes
        };
        hidden >= MIN_EVIDENCE.max(total(uses).times_seen / MIN_EVIDENCE)
    }
}
