//! What watchpoints add to a verdict: they see every access to a few words, in order.

use super::lines::Uses;
use super::thresholds::watchpoints::*;
use super::verdict::{Judgement, Reason, Verdict, bytes_of};
use crate::profile::line::{Bytes, Handoffs};

/// They overrule the samples where they saw enough.
pub fn weigh(sampled: Judgement, handoffs: &Handoffs, uses: &Uses<'_>, line_size: u64) -> Judgement {
    let is_busy = |count: u64| count >= MIN_HANDOFFS && count * MAX_HITS_PER_HANDOFF >= handoffs.hits;
    let with =
        |is_confirmed: bool, judgement: Judgement| Judgement { confirmed: Some(is_confirmed), ..judgement };
    if handoffs.hits < MIN_HITS {
        return with(false, sampled);
    }
    let is_disjoint = is_busy(handoffs.disjoint)
        && handoffs.overlapping * MIN_DISJOINT_PER_OVERLAPPING <= handoffs.disjoint;
    let all_handoffs = handoffs.disjoint + handoffs.overlapping;
    match sampled.verdict {
        Verdict::FalseSharing | Verdict::Mixed if is_busy(handoffs.disjoint) => with(true, sampled),
        // Probes saw the whole line, and watchpoints only some of its words.
        Verdict::FalseSharing | Verdict::Mixed if sampled.is_observed => with(false, sampled),
        Verdict::TrueSharing if is_busy(all_handoffs) => with(true, sampled),
        // Watchpoints slow a thread enough to run its turn into the next one's.
        _ if is_disjoint && matches!(sampled.reason, Reason::TakeTurns | Reason::SharedTable) => {
            with(false, sampled)
        }
        _ if is_disjoint => {
            let mut victims: Vec<Bytes> = uses
                .iter()
                .map(|(key, _)| bytes_of(key, line_size))
                .filter(|bytes| bytes.size != 0)
                .collect();
            victims.sort_unstable();
            victims.dedup();
            with(
                true,
                Judgement { victims, ..Judgement::plain(Verdict::FalseSharing, Reason::DisjointHandoffs) },
            )
        }
        _ if sampled.is_observed && sampled.reason == Reason::TakeTurns => with(false, sampled),
        _ if is_busy(handoffs.overlapping) => {
            with(true, Judgement::plain(Verdict::TrueSharing, Reason::OverlappingHandoffs))
        }
        _ if handoffs.armed_ns >= MAX_ARMED_NS
            && all_handoffs * MIN_HITS_PER_TURN < handoffs.hits
            && sampled.case.is_some() =>
        {
            with(false, Judgement::plain(Verdict::Unknown, Reason::TakeTurns))
        }
        // A few milliseconds can fall in a pause. That fails to confirm, and does not refute strong evidence.
        _ => with(false, sampled),
    }
}
