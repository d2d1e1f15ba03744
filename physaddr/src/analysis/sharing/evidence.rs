//! What a run shows of one line. Probes give it where the input has them, and coinciding samples where it has none.

use std::collections::BTreeSet;

use physaddr_common::abi::Op;
use serde::Serialize;

use crate::profile::Profile;
pub use crate::profile::line::Uses;
use crate::profile::line::{Bytes, Tally, Use};

/// Why a line has its verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    DisjointWrites,
    /// Too few probes on this line alone, and enough over all the lines that the same instruction uses.
    DisjointWritesPooled,
    DisjointHandoffs,
    OverlappingWrites,
    OverlappingHandoffs,
    /// The threads write only in answer to each other, and their time shows that they are at the line together.
    Lockstep,
    DisjointAndOverlappingWrites,
    NoWriteSeen,
    OneThread,
    TooFewSamples,
    SmallShare,
    NeverTwoCpus,
    TakeTurns,
    /// Other CPUs take the line, and nothing shows which bytes they use.
    BytesUnknown,
    WindowTooLong,
    FirstTouchesOnly,
    /// `physaddr watch` sees only the watched bytes of the line.
    WatchedBytesOnly,
    /// `-p` or `-C` on a report may have left the line's other users out.
    Filtered,
    /// The memory limit left too few of the line's users.
    Folded,
    /// Threads that could use the line spent much of their time at accesses with no address.
    UnseenAccesses,
    /// Its mapping could not be read, so other processes may have it too.
    MappingUnknown,
    /// Tasks pick any of its words, as in a histogram, and the line has little of the time.
    SharedTable,
}

#[derive(Clone, Debug)]
pub struct Evidence {
    pub reason: Reason,
    /// No other CPU was seen to write the line, so it may be private or read-only. `reason` is for when it is neither.
    pub is_quiet: bool,
    /// The bytes that are, or may be, falsely shared.
    pub contested: Vec<Bytes>,
    /// No sample shows who made the writes that the probes saw.
    pub has_unseen_writer: bool,
}

impl Evidence {
    pub fn of(reason: Reason) -> Self {
        Self { reason, is_quiet: false, contested: Vec::new(), has_unseen_writer: false }
    }

    pub fn quiet(otherwise: Reason) -> Self {
        Self { is_quiet: true, ..Self::of(otherwise) }
    }
}

pub fn bytes_of(key: &Use, line_size: u64) -> Bytes {
    Bytes {
        offset: (key.virt.0 % line_size) as u8,
        size: key.size,
        written: matches!(key.op, Op::Write | Op::Atomic),
    }
}

pub fn total(uses: &Uses<'_>) -> Tally {
    uses.iter().map(|(_, tally)| **tally).sum()
}

pub fn has_one_thread(profile: &Profile, uses: &Uses<'_>) -> bool {
    let tid = |key: &Use| profile.tables.threads[key.thread].tid;
    uses.windows(2).all(|pair| tid(pair[0].0) == tid(pair[1].0))
}

/// All the samples of the processes that use the line. Shares are of these, so that a busy machine hides nothing.
pub fn process_samples(profile: &Profile, uses: &Uses<'_>) -> f64 {
    let processes: BTreeSet<_> =
        uses.iter().map(|(key, _)| profile.tables.threads[key.thread].process).collect();
    processes.iter().filter_map(|process| profile.totals.by_process.get(process)).sum::<u64>().max(1) as f64
}
