//! Compares two profiles by the names of their data, since addresses change between runs.

mod cost;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

pub use self::cost::{Basis, Both, Cost};
use crate::analysis::diagnoses::{self, Cause, Kind};
use crate::analysis::doubt::{Doubt, has_dropped_hot_uses};
use crate::analysis::fields::{self, Field};
use crate::analysis::samples::share;
use crate::analysis::sharing::{Lines, Verdict};
use crate::analysis::stalls::{Estimate, RunWait, Stalls};
use crate::model::chunk;
use crate::profile::Profile;
use crate::report::{self, Finding};

/// A change of cost or of share must pass all three, since two runs of one program differ by more than sampling noise.
const MIN_DEVIATIONS: f64 = 4.0;
const MIN_POINTS: f64 = 0.02;
const MIN_RATIO: f64 = 1.5;
/// A whole run is cheaper or dearer only past this factor.
const MIN_RATIO_OF_RUN: f64 = 1.1;
/// OLD could have had a cause of this share, and no diagnosis of it.
const MAX_UNSEEN_SHARE: f64 = 0.1;

#[derive(Clone, Debug)]
pub enum Warning {
    OfRun(chunk::Warning),
    CouldNotSeeSharing { is_new: bool, doubt: Doubt },
    Folded,
    NamesDiffer,
    VersionsDiffer,
    SourcesDiffer,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct FieldShare {
    pub samples: u64,
    pub share: f64,
    pub stall_share: Option<f64>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    NewFinding,
    FindingGone,
    Verdict,
    Hotter,
    Colder,
    None,
}

#[derive(Clone, Debug, Serialize)]
pub struct DiffRow {
    pub name: Arc<str>,
    pub old: Option<FieldShare>,
    pub new: Option<FieldShare>,
    pub change: Change,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diff {
    pub schema: u32,
    pub warnings: Vec<Warning>,
    pub cost: Cost,
    pub memory_stall: Both<Estimate>,
    /// Changes first.
    pub rows: Vec<DiffRow>,
    pub diagnoses: Vec<DiagnosisChange>,
}

/// A diagnosis's share in each run that has it.
#[derive(Clone, Debug, Serialize)]
pub struct DiagnosisChange {
    pub kind: Kind,
    pub data: Vec<Arc<str>>,
    pub old: Option<f64>,
    pub new: Option<f64>,
    pub cost_share: Both<f64>,
}

/// What a comparison needs of one profile.
pub struct Summary<'a> {
    profile: &'a Profile,
    fields: BTreeMap<Arc<str>, FieldShare>,
    findings: Vec<Finding>,
    pub causes: Vec<Cause>,
    pub doubt: Option<Doubt>,
    pub wait: RunWait,
}

impl<'a> Summary<'a> {
    /// A run from which nothing says where its unaddressed samples were is compared by addressed time only.
    pub fn of_both(runs: [(&'a Profile, &Lines<'_>); 2], ignore: &[String]) -> [Self; 2] {
        let has_all_samples = runs.iter().all(|(profile, _)| profile.has_code_of_all_samples());
        runs.map(|(profile, lines)| {
            let stalls = Stalls::of(profile, lines);
            let in_run = |field: Field<'_>| {
                let (share, verdict) = (share(profile, field.weight()), field.verdict());
                let stall_share: Option<f64> = stalls.share_of_row(field.wait, field.weight());
                (field.name, FieldShare { samples: field.tally.samples, share, stall_share, verdict })
            };
            Self {
                profile,
                fields: fields::of(profile, lines, &stalls, has_all_samples)
                    .into_iter()
                    .map(in_run)
                    .collect(),
                findings: report::findings(profile, lines, ignore),
                causes: diagnoses::causes(profile, lines, &stalls, ignore),
                doubt: Doubt::of(profile, lines),
                wait: RunWait::of(&stalls),
            }
        })
    }

    /// A run that could not have seen sharing is no evidence that there was none.
    fn sharing_doubt(&self) -> Option<Doubt> {
        if self.findings.is_empty() { self.doubt } else { None }
    }

    /// One run may lack the debug information that the other has. Then a finding goes by the code that writes it.
    fn has_under_other_names(&self, finding: &Finding) -> bool {
        self.findings.iter().any(|own| {
            (finding.has_unnamed_data || own.has_unnamed_data)
                && !finding.functions.is_disjoint(&own.functions)
        })
    }

    /// The fields of findings that `other` has too, without their names.
    fn renamed_in<'b>(&'b self, other: &'b Self) -> impl Iterator<Item = &'b Arc<str>> {
        let shared = self.findings.iter().filter(|finding| other.has_under_other_names(finding));
        let fields = shared.flat_map(|finding| &finding.fields);
        fields.filter(|name| !self.fields.contains_key(*name) || !other.fields.contains_key(*name))
    }

    fn cost_since(&self, old: &Self, work: Option<[f64; 2]>) -> Cost {
        let run = |own: &Self| cost::Run { profile: own.profile, wait: own.wait.estimate, doubt: own.doubt };
        Cost::of([old, self].map(run), work)
    }

    /// Data with no name is labelled by its address, which changes, so the code counts too.
    fn counterpart(&self, other: &Cause) -> Option<&Cause> {
        let is_unnamed = |cause: &Cause| cause.hotspot.data.iter().all(|name| name.starts_with(['[', '/']));
        self.causes.iter().filter(|own| own.kind == other.kind).find(|own| {
            have_same_data(own, other)
                || ((is_unnamed(own) || is_unnamed(other)) && have_same_code(own, other))
        })
    }

    fn could_show(&self, kind: Kind) -> bool {
        match kind {
            Kind::PageFaults => self.profile.run.charges_paging,
            kind => !kind.is_wait() || self.wait.estimate.is_some(),
        }
    }

    fn lacks(&self, cause: &Cause) -> bool {
        self.could_show(cause.kind) && self.counterpart(cause).is_none()
    }

    fn waited_for(&self, cause: &Cause) -> bool {
        self.causes.iter().any(|own| own.kind.is_wait() && have_same_data(own, cause))
    }

    /// Whether a cause of a later run is new or has grown. That run's CPU time is `ratio` times this one's.
    fn is_outdone_by(&self, cause: &Cause, ratio: f64) -> bool {
        let cost_of = |own: &Cause| own.cost_share().unwrap_or(own.hotspot.share);
        let cost: f64 = cost_of(cause) * ratio;
        // A fix gives what is left a larger share, and may turn one kind into another, as misses into streaming.
        let was_there =
            |own: &Cause| (have_same_data(own, cause) || have_same_code(own, cause)) && cost_of(own) >= cost;
        match self.counterpart(cause) {
            Some(own) => ratio >= MIN_RATIO_OF_RUN && cost >= MIN_RATIO * cost_of(own),
            None if !self.could_show(cause.kind) => cost >= MIN_RATIO,
            None if ratio > 1.0 / MIN_RATIO_OF_RUN => true,
            None => cost > MAX_UNSEEN_SHARE && !self.causes.iter().any(was_there),
        }
    }

    /// The causes that `--fail-on` looks at. What contention costs is not known, so only its being new counts.
    pub fn causes_since(&self, old: &Self, cost: &Cost) -> Vec<Cause> {
        let is_dearer: bool = cost.ratio.is_some_and(|ratio| ratio >= MIN_RATIO_OF_RUN);
        let is_worse = |own: &&Cause| match cost.ratio {
            // Streaming is what is left of misses once their data is used in order.
            _ if own.kind == Kind::Streaming && !is_dearer && old.waited_for(own) => false,
            Some(ratio) if !own.kind.is_sharing() => old.is_outdone_by(own, ratio),
            _ => old.lacks(own),
        };
        self.causes.iter().filter(is_worse).cloned().collect()
    }

    /// The findings that write a field which no finding of `old` wrote.
    pub fn findings_since(&self, old: &Self) -> Vec<Finding> {
        let is_known = |field: &Arc<str>| old.findings.iter().any(|finding| finding.fields.contains(field));
        let is_new = |finding: &&Finding| {
            // A writer that was not sampled leaves no field.
            let was_there = if finding.fields.is_empty() {
                old.findings.iter().any(|own| own.data == finding.data)
            } else {
                finding.fields.iter().all(is_known)
            };
            !was_there && !old.has_under_other_names(finding)
        };
        self.findings.iter().filter(is_new).cloned().collect()
    }
}

fn have_same_data(one: &Cause, other: &Cause) -> bool {
    one.hotspot.data.iter().any(|name| other.hotspot.data.contains(name))
}

fn have_same_code(one: &Cause, other: &Cause) -> bool {
    let mut named = one.hotspot.code.iter().filter(|frame| frame.function.is_some());
    named.any(|frame| other.hotspot.code.iter().any(|own| own.function == frame.function))
}

impl Diff {
    /// So much so that it is no regression, whatever it could not measure.
    pub fn is_new_cheaper(&self) -> bool {
        self.cost.ratio.is_some_and(|ratio| ratio <= 1.0 / MIN_RATIO)
    }
}

/// `work` has the units of work in each run, if they were given.
pub fn compare(old: &Summary<'_>, new: &Summary<'_>, work: Option<[f64; 2]>) -> Diff {
    let cost: Cost = new.cost_since(old, work);
    let doubts = [old, new].map(Summary::sharing_doubt);
    let renamed: Vec<&Arc<str>> = old.renamed_in(new).chain(new.renamed_in(old)).collect();
    // Nothing says which fields the dropped uses were of.
    let has_dropped_uses = [old, new].iter().any(|run| has_dropped_hot_uses(run.profile));
    let do_versions_differ = (old.profile.run.format_version == 1) != (new.profile.run.format_version == 1);
    // Later versions find more addresses than the first, which alone would make everything hotter.
    let totals = [old, new].map(|run| &run.profile.totals);
    let totals =
        totals.map(|all| if do_versions_differ { all.translated } else { all.samples() }.max(1) as f64);
    let comparable = |field: Option<FieldShare>, total: f64| match field {
        Some(own) if do_versions_differ => Some(FieldShare { share: own.samples as f64 / total, ..own }),
        _ => field,
    };
    let could_see = doubts.map(|doubt| doubt.is_none());
    let row = |name: &Arc<str>| {
        let [old, new] = [old, new].map(|run| run.fields.get(name).copied());
        let change = if has_dropped_uses || renamed.contains(&name) {
            Change::None
        } else {
            change(comparable(old, totals[0]), comparable(new, totals[1]), totals, cost.ratio, could_see)
        };
        DiffRow { name: name.clone(), old, new, change }
    };
    let added = new.fields.keys().filter(|name| !old.fields.contains_key(*name));
    let mut rows: Vec<DiffRow> = old.fields.keys().chain(added).map(row).collect();
    let largest =
        |row: &DiffRow| [row.old, row.new].iter().flatten().map(|field| field.share).fold(0.0, f64::max);
    rows.sort_by(|a, b| a.change.cmp(&b.change).then(largest(b).total_cmp(&largest(a))));

    let added = new.profile.warnings.iter().filter(|own| !old.profile.warnings.contains(own));
    let mut warnings: Vec<Warning> =
        old.profile.warnings.iter().chain(added).cloned().map(Warning::OfRun).collect();
    for (is_new, doubt) in [false, true].into_iter().zip(doubts) {
        warnings.extend(doubt.map(|doubt| Warning::CouldNotSeeSharing { is_new, doubt }));
    }
    warnings.extend(has_dropped_uses.then_some(Warning::Folded));
    warnings.extend((!renamed.is_empty()).then_some(Warning::NamesDiffer));
    warnings.extend(do_versions_differ.then_some(Warning::VersionsDiffer));
    warnings.extend((old.profile.run.source != new.profile.run.source).then_some(Warning::SourcesDiffer));
    let compare = |own: &Cause, old: Option<&Cause>, new: Option<&Cause>| {
        let cost_share = Both { old: old.and_then(Cause::cost_share), new: new.and_then(Cause::cost_share) };
        let [old, new] = [old, new].map(|cause| Some(cause?.hotspot.share));
        DiagnosisChange { kind: own.kind, data: own.hotspot.data.clone(), old, new, cost_share }
    };
    let present = new.causes.iter().map(|own| compare(own, old.counterpart(own), Some(own)));
    let gone = old.causes.iter().filter(|own| new.lacks(own)).map(|own| compare(own, Some(own), None));
    let memory_stall = Both { old: old.wait.estimate, new: new.wait.estimate };
    Diff {
        schema: report::SCHEMA,
        warnings,
        cost,
        memory_stall,
        rows,
        diagnoses: present.chain(gone).collect(),
    }
}

/// With the `ratio` of the runs' CPU times it compares costs, and without it shares.
fn change(
    old: Option<FieldShare>,
    new: Option<FieldShare>,
    totals: [f64; 2],
    ratio: Option<f64>,
    could_see: [bool; 2],
) -> Change {
    let [before, after] = [old, new].map(|field| field.map_or(0.0, |field| field.share));
    let pooled = (before * totals[0] + after * totals[1]) / (totals[0] + totals[1]);
    let (before, after, variance): (f64, f64, f64) = match ratio {
        None => (before, after, pooled * (1.0 - pooled) * (1.0 / totals[0] + 1.0 / totals[1])),
        // Both become parts of the dearer run's time.
        Some(ratio) => {
            let [of_old, of_new] = [1.0, ratio].map(|time| time / ratio.max(1.0));
            let variance: f64 = before * of_old.powi(2) / totals[0] + after * of_new.powi(2) / totals[1];
            (before * of_old, after * of_new, variance)
        }
    };
    let has_moved = (after - before).abs() >= (MIN_DEVIATIONS * variance.sqrt()).max(MIN_POINTS)
        && before.max(after) >= MIN_RATIO * before.min(after);
    let [was, is] = [old, new].map(|field| field.map_or(Verdict::Unknown, |field| field.verdict));
    // `unknown` is a lack of evidence. It counts against a finding only if the time has gone too.
    let is_absent = |verdict: Verdict, is_colder: bool| {
        !verdict.is_finding() && (verdict != Verdict::Unknown || (has_moved && is_colder))
    };
    if is.is_finding() && could_see[0] && is_absent(was, before < after) {
        Change::NewFinding
    } else if was.is_finding() && could_see[1] && is_absent(is, after < before) {
        Change::FindingGone
    } else if was != is && is_absent(was, false) && is_absent(is, false) && before.min(after) >= MIN_POINTS {
        Change::Verdict
    } else if has_moved {
        if after > before { Change::Hotter } else { Change::Colder }
    } else {
        Change::None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn between(old: (f64, Verdict), new: (f64, Verdict), samples: f64) -> Change {
        at_ratio(old, new, samples, None)
    }

    fn at_ratio(old: (f64, Verdict), new: (f64, Verdict), samples: f64, ratio: Option<f64>) -> Change {
        let [old, new] = [old, new]
            .map(|(share, verdict)| Some(FieldShare { samples: 0, share, stall_share: None, verdict }));
        change(old, new, [samples; 2], ratio, [true; 2])
    }

    #[test]
    fn a_share_must_move_beyond_noise() {
        let private = |share| (share, Verdict::Private);
        assert_eq!(between(private(0.1), private(0.2), 10_000.0), Change::Hotter);
        assert_eq!(between(private(0.1), private(0.2), 100.0), Change::None);
        assert_eq!(between(private(0.5), private(0.6), 1e6), Change::None);
        assert_eq!(between(private(0.001), private(0.01), 1e6), Change::None);
    }

    #[test]
    fn with_the_cost_known_a_larger_share_of_less_time_is_colder() {
        let at =
            |old, new, ratio| at_ratio((old, Verdict::Private), (new, Verdict::Private), 1000.0, Some(ratio));
        assert_eq!(at(0.3, 0.9, 0.08), Change::Colder);
        assert_eq!(at(0.07, 0.9, 0.08), Change::None);
        assert_eq!(at(0.9, 0.9, 11.0), Change::Hotter);
    }

    #[test]
    fn a_finding_is_not_gone_for_lack_of_evidence() {
        let finding = (0.5, Verdict::FalseSharing);
        assert_eq!(between(finding, (0.5, Verdict::Unknown), 10_000.0), Change::None);
        assert_eq!(between(finding, (0.01, Verdict::Unknown), 10_000.0), Change::FindingGone);
        assert_eq!(between(finding, (0.5, Verdict::Private), 10_000.0), Change::FindingGone);
    }
}
