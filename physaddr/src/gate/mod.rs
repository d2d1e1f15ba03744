//! `--fail-on`: the gate that a user's CI puts on a run, or on what is new in one.

use std::sync::Arc;

use crate::analysis::diagnoses::{Cause, Kind};
use crate::analysis::doubt::{Doubt, WaitDoubt};
use crate::analysis::sharing::Verdict;
use crate::report::Finding;

#[derive(Clone, Debug, PartialEq)]
pub enum Gate {
    Passed,
    /// Only a finding has a verdict.
    Matched {
        kind: Kind,
        verdict: Option<Verdict>,
        data: Vec<Arc<str>>,
        share: f64,
    },
    CannotTell(Doubt),
}

/// One `--fail-on`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub kind: Kind,
    /// A fraction.
    pub min_share: f64,
}

/// Why a run that matches no limit may have the problem all the same.
#[derive(Clone, Copy, Debug, Default)]
pub struct Doubts {
    pub of_run: Option<Doubt>,
    pub of_wait: Option<WaitDoubt>,
    /// Only stall probes show the TLB's part of a wait, and whether its data is used in order.
    pub lacks_stall_probes: bool,
    pub lacks_paging: bool,
    /// The run costs far less than the one that it is compared with, which leaves only contention in doubt.
    pub is_cheaper: bool,
}

impl Doubts {
    fn about(&self, kind: Kind) -> Option<Doubt> {
        match (self.of_run, self.of_wait) {
            _ if self.is_cheaper && !kind.is_sharing() => None,
            // These two need no addresses.
            (Some(Doubt::FewAddresses), _)
                if kind == Kind::GarbageCollection || (kind == Kind::PageFaults && !self.lacks_paging) =>
            {
                None
            }
            (Some(doubt), _) if kind.is_sharing() || !matches!(doubt, Doubt::Sharing(_)) => Some(doubt),
            _ if kind == Kind::PageFaults && self.lacks_paging => Some(Doubt::NoPaging),
            _ if kind.is_wait() && kind != Kind::CacheMisses && self.lacks_stall_probes => {
                Some(Doubt::Wait(WaitDoubt::NoProbes))
            }
            // Time on contended lines is of other kinds.
            (_, Some(WaitDoubt::Contended(_))) => None,
            (_, Some(doubt)) if kind.is_wait() => Some(Doubt::Wait(doubt)),
            _ => None,
        }
    }
}

/// False sharing goes by the findings, which have all the time on their lines. Any other kind goes by its causes.
pub fn gate(findings: &[Finding], causes: &[Cause], doubts: Doubts, limits: &[Limit]) -> Gate {
    let matched = |&Limit { kind, min_share }: &Limit| {
        if kind == Kind::FalseSharing {
            let Finding { verdict, data, share, .. } =
                findings.iter().find(|own| !own.ignored && own.share >= min_share)?;
            return Some(Gate::Matched { kind, verdict: Some(*verdict), data: data.clone(), share: *share });
        }
        let mut of_kind = causes.iter().filter(|own| own.kind == kind && !own.ignored);
        let hotspot = &of_kind.find(|own| own.hotspot.share >= min_share)?.hotspot;
        Some(Gate::Matched { kind, verdict: None, data: hotspot.data.clone(), share: hotspot.share })
    };
    let in_doubt = || limits.iter().find_map(|limit| doubts.about(limit.kind)).map(Gate::CannotTell);
    limits.iter().find_map(matched).or_else(in_doubt).unwrap_or(Gate::Passed)
}
