//! Compares two profiles by the names of their data, since addresses change between runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::diagnoses::{self, Diagnosis, Kind};
use super::report::Finding;
use super::sharing::Lines;
use super::sharing::Verdict;
use super::thresholds::diff::{MIN_DEVIATIONS, MIN_POINTS, MIN_RATIO};
use super::{fields, findings, gate};
use crate::model::chunk::Warning;
use crate::profile::Profile;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Side {
    pub samples: u64,
    pub share: f64,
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
    pub old: Option<Side>,
    pub new: Option<Side>,
    pub change: Change,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diff {
    pub schema: u32,
    pub warnings: Vec<Warning>,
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
}

/// What a comparison needs of one profile.
pub struct Summary<'a> {
    profile: &'a Profile,
    sides: BTreeMap<Arc<str>, Side>,
    findings: Vec<Finding>,
    diagnoses: Vec<Diagnosis>,
    pub blindness: Option<&'static str>,
    pub thinness: Option<&'static str>,
}

impl<'a> Summary<'a> {
    /// A run from which nothing says where its unaddressed samples were is compared by addressed time only.
    pub fn of_both(runs: [(&'a Profile, &Lines<'_>); 2], ignore: &[String]) -> [Self; 2] {
        let has_all_samples = runs.iter().all(|(profile, _)| profile.knows_all_code());
        runs.map(|(profile, lines)| Self::of(profile, lines, ignore, has_all_samples))
    }

    fn of(profile: &'a Profile, lines: &Lines<'_>, ignore: &[String], has_all_samples: bool) -> Self {
        let side = |field: fields::Field<'_>| {
            let side = Side {
                samples: field.tally.samples,
                share: field.weight() as f64 / profile.totals.weight.max(1) as f64,
                verdict: field.verdict(),
            };
            (field.name, side)
        };
        let findings = findings::of(profile, lines, ignore);
        Self {
            profile,
            sides: fields::of(profile, lines, has_all_samples).into_iter().map(side).collect(),
            diagnoses: diagnoses::of(profile, lines, &findings, ignore),
            findings,
            thinness: gate::thinness(profile, lines),
            blindness: gate::blindness(profile, lines),
        }
    }

    /// A run that could not have seen sharing is no evidence that there was none.
    fn doubt(&self) -> Option<&'static str> {
        self.blindness.filter(|_| self.findings.is_empty())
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
        shared
            .flat_map(|finding| &finding.fields)
            .filter(|name| !self.sides.contains_key(*name) || !other.sides.contains_key(*name))
    }

    /// Data with no name is labelled by its address, which changes, so the code counts too.
    fn counterpart(&self, other: &Diagnosis) -> Option<&Diagnosis> {
        let is_unnamed =
            |diagnosis: &Diagnosis| diagnosis.data.iter().all(|name| name.starts_with(['[', '/']));
        self.diagnoses.iter().filter(|own| own.kind == other.kind).find(|own| {
            let is_others = |function: &Arc<str>| {
                other.code.iter().any(|frame| frame.function.as_ref() == Some(function))
            };
            own.data.iter().any(|name| other.data.contains(name))
                || ((is_unnamed(own) || is_unnamed(other))
                    && own.code.iter().filter_map(|frame| frame.function.as_ref()).any(is_others))
        })
    }

    pub fn diagnoses_since(&self, old: &Self) -> Vec<Diagnosis> {
        let new_part = |own: &Diagnosis| match old.counterpart(own) {
            None => Some(own.clone()),
            Some(was) => (own.is_on_small_pages && !was.is_on_small_pages)
                .then(|| Diagnosis { kind: Kind::SmallPages, ..own.clone() }),
        };
        self.diagnoses.iter().filter_map(new_part).collect()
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

pub fn compare(old: &Summary<'_>, new: &Summary<'_>) -> Diff {
    let totals = [old, new].map(|run| run.profile.totals.samples().max(1) as f64);
    let doubts = [old, new].map(Summary::doubt);
    let renamed: Vec<&Arc<str>> = old.renamed_in(new).chain(new.renamed_in(old)).collect();
    // Nothing says which fields the dropped uses were of.
    let has_dropped_uses = [old, new].iter().any(|run| gate::has_dropped_hot_uses(run.profile));
    let do_versions_differ = old.profile.run.format_version != new.profile.run.format_version;
    let addressed = [old, new].map(|run| run.profile.totals.translated.max(1) as f64);
    let row = |name: &Arc<str>| {
        let [old, new] = [old, new].map(|run| run.sides.get(name).copied());
        let could_see = doubts.map(|doubt| doubt.is_none());
        let change = if has_dropped_uses || renamed.contains(&name) {
            Change::None
        } else if do_versions_differ {
            // A later version finds more addresses, which alone would make everything hotter.
            let of_addressed = |side: Option<Side>, total: f64| {
                side.map(|side| Side { share: side.samples as f64 / total, ..side })
            };
            change(of_addressed(old, addressed[0]), of_addressed(new, addressed[1]), addressed, could_see)
        } else {
            change(old, new, totals, could_see)
        };
        DiffRow { name: name.clone(), old, new, change }
    };
    let added = new.sides.keys().filter(|name| !old.sides.contains_key(*name));
    let mut rows: Vec<DiffRow> = old.sides.keys().chain(added).map(row).collect();
    let largest =
        |row: &DiffRow| [row.old, row.new].iter().flatten().map(|side| side.share).fold(0.0, f64::max);
    rows.sort_by(|a, b| a.change.cmp(&b.change).then(largest(b).total_cmp(&largest(a))));

    let mut warnings = old.profile.warnings.clone();
    warnings.extend(new.profile.warnings.iter().filter(|own| !old.profile.warnings.contains(own)).cloned());
    for (which, cause) in ["OLD", "NEW"].into_iter().zip(doubts) {
        warnings.extend(cause.map(|cause| {
            Warning::new("could-not-see-sharing", format!("{which} could not have shown sharing: {cause}"))
        }));
    }
    if has_dropped_uses {
        warnings.push(Warning::new(
            "folded",
            "hot lines had more users than fit in memory, so no change is marked; compare shorter runs",
        ));
    }
    if !renamed.is_empty() {
        warnings.push(Warning::new(
            "names-differ",
            "both runs have a finding in the same code, under different names; build both with -g",
        ));
    }
    if do_versions_differ {
        warnings.push(Warning::new(
            "versions-differ",
            "the recordings have different format versions, so only time that has an address is compared",
        ));
    }
    if old.profile.run.source != new.profile.run.source {
        warnings.push(Warning::new(
            "sources-differ",
            "the runs have different sources, so their shares measure different things",
        ));
    }
    let compare = |own: &Diagnosis, old: Option<&Diagnosis>, new: Option<&Diagnosis>| {
        let [old, new] = [old, new].map(|diagnosis| Some(diagnosis?.share));
        DiagnosisChange { kind: own.kind, data: own.data.clone(), old, new }
    };
    let present = new.diagnoses.iter().map(|own| compare(own, old.counterpart(own), Some(own)));
    let gone = old.diagnoses_since(new).iter().map(|own| compare(own, Some(own), None)).collect::<Vec<_>>();
    Diff { schema: super::report::SCHEMA, warnings, rows, diagnoses: present.chain(gone).collect() }
}

fn change(old: Option<Side>, new: Option<Side>, totals: [f64; 2], could_see: [bool; 2]) -> Change {
    let [before, after] = [old, new].map(|side| side.map_or(0.0, |side| side.share));
    let pooled = (before * totals[0] + after * totals[1]) / (totals[0] + totals[1]);
    let deviation = (pooled * (1.0 - pooled) * (1.0 / totals[0] + 1.0 / totals[1])).sqrt();
    let has_moved = (after - before).abs() >= (MIN_DEVIATIONS * deviation).max(MIN_POINTS)
        && before.max(after) >= MIN_RATIO * before.min(after);
    let [was, is] = [old, new].map(|side| side.map_or(Verdict::Unknown, |side| side.verdict));
    // `unknown` is a lack of evidence. It counts against a finding only if the time has gone too.
    if is.is_finding()
        && !was.is_finding()
        && could_see[0]
        && (was != Verdict::Unknown || (has_moved && after > before))
    {
        Change::NewFinding
    } else if was.is_finding()
        && !is.is_finding()
        && could_see[1]
        && (is != Verdict::Unknown || (has_moved && after < before))
    {
        Change::FindingGone
    } else if was != is
        && ![was, is].iter().any(|verdict| *verdict == Verdict::Unknown || verdict.is_finding())
        && before.min(after) >= MIN_POINTS
    {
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
        let [old, new] = [old, new].map(|(share, verdict)| Some(Side { samples: 0, share, verdict }));
        change(old, new, [samples; 2], [true; 2])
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
    fn a_finding_is_not_gone_for_lack_of_evidence() {
        let finding = (0.5, Verdict::FalseSharing);
        assert_eq!(between(finding, (0.5, Verdict::Unknown), 10_000.0), Change::None);
        assert_eq!(between(finding, (0.01, Verdict::Unknown), 10_000.0), Change::FindingGone);
        assert_eq!(between(finding, (0.5, Verdict::Private), 10_000.0), Change::FindingGone);
    }
}
