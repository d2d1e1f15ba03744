//! The gate that a user's CI puts on a run, and why a run may not be able to tell.

use super::describe::share;
use super::diagnoses::{Diagnosis, Kind};
use super::report::Finding;
use super::sharing::Lines;
use super::sharing::{MIN_HOT_SHARE, MIN_PARALLEL_TICKS};
use super::sharing::{Reason, Verdict};
use super::thresholds::gate::{MAX_LOST_PERCENT, MIN_SAMPLES, MIN_WINDOWS};
use crate::model::facts::Source;
use crate::profile::Profile;

#[derive(Clone, Debug, PartialEq)]
pub enum Gate {
    Passed,
    Matched(String),
    CannotTell(String),
}

/// One `--fail-on`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub kind: Kind,
    /// A fraction.
    pub min_share: f64,
}

/// What a run, or the new part of one, has to show.
pub struct Outcome<'a> {
    pub findings: &'a [Finding],
    pub diagnoses: &'a [Diagnosis],
    pub blindness: Option<&'static str>,
    pub thinness: Option<&'static str>,
}

pub fn gate(outcome: &Outcome<'_>, limits: &[Limit]) -> Gate {
    let matched = |limit: &Limit| {
        let (words, data, share) = if limit.kind == Kind::FalseSharing {
            let finding = outcome
                .findings
                .iter()
                .find(|finding| !finding.ignored && finding.share >= limit.min_share)?;
            (finding.verdict.words(), &finding.data, finding.share)
        } else {
            let mut of_kind = outcome.diagnoses.iter().filter(|diagnosis| diagnosis.is_of(limit.kind));
            let diagnosis =
                of_kind.find(|diagnosis| !diagnosis.ignored && diagnosis.share >= limit.min_share)?;
            (limit.kind.words(), &diagnosis.data, diagnosis.share)
        };
        Some(Gate::Matched(format!("{words} in {} ({:.1}%)", data.join(", "), share * 100.0)))
    };
    let doubt = |limit: &Limit| if limit.kind.is_sharing() { outcome.blindness } else { outcome.thinness };
    let cannot_tell = || limits.iter().find_map(doubt).map(|cause| Gate::CannotTell(cause.to_owned()));
    limits.iter().find_map(matched).or_else(cannot_tell).unwrap_or(Gate::Passed)
}

/// Why this run could not have shown any diagnosis.
pub fn thinness(profile: &Profile, lines: &Lines<'_>) -> Option<&'static str> {
    let totals = &profile.totals;
    if profile.run.source == Source::Faults {
        Some("page faults show first touches, not sharing; use another --source")
    } else if profile.warnings.iter().any(|warning| warning.code == "recording-incomplete") {
        Some("the recording is incomplete; record it again")
    } else if profile.warnings.iter().any(|warning| warning.code == "trailing-data") {
        Some("only the first run in the file was read; report each file by itself")
    } else if totals.samples() < MIN_SAMPLES || profile.duration_ns < MIN_WINDOWS * profile.run.window_ns {
        Some("there were too few samples or windows; run the workload for a second or more")
    } else if totals.lost > totals.samples() * MAX_LOST_PERCENT / 100 {
        Some("too many samples were lost; lower the rate, or raise --ring-size")
    } else if super::gaps::could_hide_sharing(profile) {
        Some("too many samples are unresolved or have no address; --by function says where")
    } else if lines.judged.is_empty() {
        Some("no line was seen; drop --phys, --node and --memory, or use another --source")
    } else {
        None
    }
}

/// Why this run could not have seen sharing.
pub fn blindness(profile: &Profile, lines: &Lines<'_>) -> Option<&'static str> {
    let has_hot = |reasons: &[Reason]| {
        let mut unknown = lines
            .judged
            .iter()
            .filter(|line| line.verdict == Verdict::Unknown && reasons.contains(&line.reason));
        unknown.any(|line| share(profile, line.tally) >= MIN_HOT_SHARE)
    };
    if let Some(cause) = thinness(profile, lines) {
        Some(cause)
    } else if profile.parallel_ticks() < MIN_PARALLEL_TICKS {
        Some("the target hardly ran on two CPUs at once; give it two CPUs and two busy threads")
    } else if has_dropped_hot_uses(profile) {
        Some("hot lines had more users than fit in memory; raise --memory-limit")
    } else if has_hot(&[Reason::MappingUnknown]) {
        Some("a hot line's mapping could not be read, so other processes may share it; add CAP_SYS_PTRACE")
    } else if !profile.has_slots() && has_hot(&[Reason::BytesUnknown]) {
        Some(
            "other CPUs keep taking a hot line, and no sample shows which bytes they store; add them to the target",
        )
    } else if has_hot(&[Reason::WindowTooLong, Reason::BytesUnknown]) {
        Some(
            "a hot line's bytes or timing were unknown; use the default -F and --window, with the binaries present",
        )
    } else {
        None
    }
}

pub fn has_dropped_hot_uses(profile: &Profile) -> bool {
    share(profile, profile.dropped_uses.values().map(|dropped_uses| dropped_uses.folded).sum())
        >= MIN_HOT_SHARE
}
