//! Gives a line its verdict, once. A wrong "false sharing" costs a user a day, so any doubt gives `unknown`.

use serde::Serialize;

use super::evidence::{Evidence, Reason, Uses, bytes_of, has_one_thread, total};
use super::thresholds::{MAX_HITS_PER_HANDOFF, MIN_EVIDENCE, MIN_WATCHPOINT_HITS};
use super::unseen::UnseenThreads;
use crate::model::facts::Source;
use crate::profile::Profile;
use crate::profile::line::{Bytes, Handoffs, LineNumber};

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
    pub fn of(reason: Reason) -> Self {
        use Reason::*;
        match reason {
            DisjointWrites | DisjointWritesPooled | DisjointHandoffs => Self::FalseSharing,
            DisjointAndOverlappingWrites => Self::Mixed,
            OverlappingWrites | OverlappingHandoffs | Lockstep => Self::TrueSharing,
            NoWriteSeen => Self::ReadOnly,
            OneThread => Self::Private,
            _ => Self::Unknown,
        }
    }

    /// Some of the line's bytes are falsely shared.
    pub fn is_finding(self) -> bool {
        matches!(self, Self::FalseSharing | Self::Mixed)
    }
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub reason: Reason,
    /// The bytes that are, or may be, falsely shared.
    pub contested: Vec<Bytes>,
    /// Whether watchpoints saw the line change hands as the verdict says. `None` if there were none.
    pub confirmed: Option<bool>,
    /// No sample shows who made the writes that the probes saw.
    pub has_unseen_writer: bool,
}

impl Judgement {
    /// A read of contested bytes counts as well as the writes to them.
    pub fn is_contested(&self, bytes: Bytes) -> bool {
        self.contested.contains(&bytes) || self.contested.contains(&Bytes { written: true, ..bytes })
    }
}

pub fn judge(
    profile: &Profile,
    unseen: &UnseenThreads,
    (line, uses): (LineNumber, &Uses<'_>),
    evidence: Evidence,
) -> Judgement {
    let is_watched = |handoffs: &&Handoffs| handoffs.armed_ns > 0 || profile.run.source == Source::Watch;
    let handoffs: Option<&Handoffs> = profile.handoffs.get(&line).filter(is_watched);
    let watched: Option<Reason> = handoffs.and_then(reason_from_watchpoints);
    // Watchpoints slow threads until their turns overlap, so they have no say where the samples have an answer.
    let has_answer = Verdict::of(evidence.reason) != Verdict::Unknown
        || (matches!(evidence.reason, Reason::TakeTurns | Reason::SharedTable)
            && !is_one_sided(profile, uses));

    let reason = if profile.run.source == Source::Faults {
        Reason::FirstTouchesOnly
    } else if has_lost_its_evidence(profile, line, uses) {
        Reason::Folded
    } else if has_answer {
        evidence.reason
    } else if let Some(reason) = watched {
        reason
    } else if evidence.is_quiet && is_one_sided(profile, uses) {
        private_or_read_only(profile, unseen, line, uses)
    } else {
        evidence.reason
    };

    let mut contested: Vec<Bytes> = evidence.contested;
    if reason == Reason::DisjointHandoffs {
        contested.extend(uses.iter().map(|(key, _)| bytes_of(key, profile.line_size)));
        contested.retain(|bytes| bytes.size != 0);
    }
    contested.sort_unstable();
    contested.dedup();
    let confirmed = handoffs.map(|handoffs| match Verdict::of(reason) {
        Verdict::FalseSharing | Verdict::Mixed => is_frequent(handoffs, handoffs.disjoint),
        Verdict::TrueSharing => is_frequent(handoffs, handoffs.disjoint + handoffs.overlapping),
        _ => false,
    });
    Judgement { reason, contested, confirmed, has_unseen_writer: evidence.has_unseen_writer }
}

fn is_frequent(handoffs: &Handoffs, count: u64) -> bool {
    handoffs.hits >= MIN_WATCHPOINT_HITS && count * MAX_HITS_PER_HANDOFF >= handoffs.hits
}

/// Watchpoints see every access to a few words, in order.
fn reason_from_watchpoints(handoffs: &Handoffs) -> Option<Reason> {
    if is_frequent(handoffs, handoffs.overlapping) {
        Some(Reason::OverlappingHandoffs)
    } else if is_frequent(handoffs, handoffs.disjoint) {
        Some(Reason::DisjointHandoffs)
    } else {
        None
    }
}

/// The memory limit drops a use's probes with it, so a verdict needs most of the line's observations to be newer.
fn has_lost_its_evidence(profile: &Profile, line: LineNumber, uses: &Uses<'_>) -> bool {
    let Some(dropped) = profile.dropped_uses.get(&line) else { return false };
    let newer = total(uses).times_seen.saturating_sub(dropped.kept_times_seen);
    newer <= dropped.folded.times_seen + dropped.kept_times_seen
}

/// Whether the samples show only one thread, or only reads.
fn is_one_sided(profile: &Profile, uses: &Uses<'_>) -> bool {
    has_one_thread(profile, uses) || uses.iter().all(|(key, _)| key.op == physaddr_common::abi::Op::Read)
}

/// These two verdicts say that something did not happen, so they need a full view of the line.
fn private_or_read_only(
    profile: &Profile,
    unseen: &UnseenThreads,
    line: LineNumber,
    uses: &Uses<'_>,
) -> Reason {
    let reason = if has_one_thread(profile, uses) { Reason::OneThread } else { Reason::NoWriteSeen };
    if profile.run.source == Source::Watch {
        Reason::WatchedBytesOnly
    } else if total(uses).times_seen < MIN_EVIDENCE {
        Reason::TooFewSamples
    } else if !profile.filter.pids.is_empty() || !profile.filter.cpus.is_empty() {
        Reason::Filtered
    } else if uses.iter().all(|(key, _)| profile.tables.mappings[key.mapping].kind.is_none()) {
        Reason::MappingUnknown
    } else if profile.dropped_uses.contains_key(&line) {
        Reason::Folded
    } else if unseen.could_change(profile, reason, uses) {
        Reason::UnseenAccesses
    } else {
        reason
    }
}
