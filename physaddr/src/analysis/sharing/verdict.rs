//! Judges one line. A wrong "false sharing" costs a user a day, so doubt gives `unknown`.
//! `docs/reading-a-report.md` states the rule in words.

use std::collections::BTreeSet;

use physaddr_common::abi::Op;
use serde::Serialize;

use super::coincidence::{self, Case};
use super::lines::Uses;
use super::thresholds::MIN_SIGHTINGS;
use super::{contention, handoffs};
use crate::model::facts::Source;
use crate::profile::Profile;
use crate::profile::line::{Bytes, DroppedUses, LineNumber, Use};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    FalseSharing,
    Mixed,
    TrueSharing,
    ReadOnly,
    Private,
    Unknown,
}

impl Verdict {
    /// Moving bytes apart would help.
    pub fn is_finding(self) -> bool {
        matches!(self, Self::FalseSharing | Self::Mixed)
    }

    pub fn words(self) -> &'static str {
        ["false sharing", "mixed", "true sharing", "read-only", "private", "unknown"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    DisjointWrites,
    /// Too thin on this line alone, and clear over all the lines that the same code uses.
    DisjointWritesPooled,
    DisjointHandoffs,
    OverlappingWrites,
    OverlappingHandoffs,
    DisjointAndOverlappingWrites,
    NoWriteSeen,
    OneThread,
    TooFewSamples,
    SmallShare,
    NeverTwoCpus,
    TakeTurns,
    BytesUnknown,
    WindowTooLong,
    FirstTouchesOnly,
    /// `-p` or `-C` on a report may have left the line's other users out.
    Filtered,
    /// The memory limit left too few of the line's users.
    Folded,
    /// Threads that could use the line spent much of their time at accesses with no address.
    UnseenAccesses,
    /// Its mapping could not be read, so other processes may have it too.
    MappingUnknown,
    /// Tasks pick among its words, as in a histogram, and seldom queue for it.
    SharedTable,
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    pub reason: Reason,
    /// Without probes, where the line has disjoint uses and nothing against them.
    pub case: Option<Case>,
    /// The bytes that would gain from being moved apart.
    pub victims: Vec<Bytes>,
    pub confirmed: Option<bool>,
    /// It rests on probes.
    pub is_observed: bool,
    /// No sample shows who made the writes that the probes saw.
    pub has_unseen_writer: bool,
}

impl Judgement {
    /// A read of bytes that others write counts as well as the writes.
    pub fn has_victim(&self, bytes: Bytes) -> bool {
        self.victims.contains(&bytes)
            || (self.is_observed && self.victims.contains(&Bytes { written: true, ..bytes }))
    }

    pub fn plain(verdict: Verdict, reason: Reason) -> Self {
        Self {
            verdict,
            reason,
            case: None,
            victims: Vec::new(),
            confirmed: None,
            is_observed: false,
            has_unseen_writer: false,
        }
    }
}

pub fn bytes_of(key: &Use, line_size: u64) -> Bytes {
    Bytes {
        offset: (key.virt.0 % line_size) as u8,
        size: key.size,
        written: matches!(key.op, Op::Write | Op::Atomic),
    }
}

pub fn judge(profile: &Profile, line: LineNumber, uses: &Uses<'_>) -> Judgement {
    let sampled = if profile.run.source == Source::Faults {
        Judgement::plain(Verdict::Unknown, Reason::FirstTouchesOnly)
    } else if profile.has_slots() {
        coincidence::judge(profile, line, uses)
    } else {
        Judgement { is_observed: true, ..contention::judge(profile, uses) }
    };
    let is_filtered = !profile.filter.pids.is_empty() || !profile.filter.cpus.is_empty();
    let is_quiet = matches!(sampled.verdict, Verdict::Private | Verdict::ReadOnly);
    if is_filtered && is_quiet {
        return Judgement::plain(Verdict::Unknown, Reason::Filtered);
    }
    if is_quiet && uses.iter().all(|(key, _)| profile.tables.mappings[key.mapping].kind.is_none()) {
        return Judgement::plain(Verdict::Unknown, Reason::MappingUnknown);
    }
    // HITM says that another core wrote the line, even if no probe caught it at that. A PMU that only runs beside
    // the timer has no say.
    if is_quiet
        && profile.run.source != Source::Timer
        && profile.cache_levels.get(&line).is_some_and(|cache_levels| cache_levels.hitm >= MIN_SIGHTINGS)
    {
        return Judgement::plain(Verdict::Unknown, Reason::TooFewSamples);
    }
    // The evidence went with the uses that the memory limit dropped, so a verdict needs most of it to be newer.
    let is_outweighed = |dropped_uses: &DroppedUses| {
        let held: u64 = uses.iter().map(|(_, tally)| tally.sightings).sum();
        held.saturating_sub(dropped_uses.kept_sightings)
            > dropped_uses.folded.sightings + dropped_uses.kept_sightings
    };
    if profile.dropped_uses.get(&line).is_some_and(|dropped_uses| is_quiet || !is_outweighed(dropped_uses)) {
        return Judgement::plain(Verdict::Unknown, Reason::Folded);
    }
    match profile
        .handoffs
        .get(&line)
        .filter(|handoffs| handoffs.armed_ns > 0 || profile.run.source == Source::Watch)
    {
        Some(watched) => handoffs::weigh(sampled, watched, uses, profile.line_size),
        None => sampled,
    }
}

/// All the samples of the processes on the line.
pub fn target_samples(profile: &Profile, uses: &Uses<'_>) -> u64 {
    let processes: BTreeSet<_> =
        uses.iter().map(|(key, _)| profile.tables.threads[key.thread].process).collect();
    processes.iter().filter_map(|process| profile.totals.by_process.get(process)).sum()
}
