//! `--fail-on`: the gate that a user's CI puts on a run, or on what is new in one.

use std::sync::Arc;

use crate::analysis::diagnoses::{Cause, Kind};
use crate::analysis::doubt::Doubt;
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

/// False sharing goes by the findings, which have all the time on their lines. Any other kind goes by its causes.
pub fn gate(findings: &[Finding], causes: &[Cause], doubt: Option<Doubt>, limits: &[Limit]) -> Gate {
    let matched = |&Limit { kind, min_share }: &Limit| {
        if kind == Kind::FalseSharing {
            let Finding { verdict, data, share, .. } =
                findings.iter().find(|own| !own.ignored && own.share >= min_share)?;
            return Some(Gate::Matched { kind, verdict: Some(*verdict), data: data.clone(), share: *share });
        }
        let mut of_kind = causes.iter().filter(|own| own.is_of(kind) && !own.ignored);
        let hotspot = &of_kind.find(|own| own.hotspot.share >= min_share)?.hotspot;
        Some(Gate::Matched { kind, verdict: None, data: hotspot.data.clone(), share: hotspot.share })
    };
    let is_in_doubt = |limit: &Limit| limit.kind.is_sharing() || !matches!(doubt, Some(Doubt::Sharing(_)));
    match (limits.iter().find_map(matched), doubt) {
        (Some(matched), _) => matched,
        (None, Some(doubt)) if limits.iter().any(is_in_doubt) => Gate::CannotTell(doubt),
        _ => Gate::Passed,
    }
}
