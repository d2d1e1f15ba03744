//! Compares two profiles by the names of their data, since addresses change between runs.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;

use super::describe::share;
use super::fields;
use super::lines::Lines;
use super::report::Finding;
use super::verdict::Verdict;
use crate::profile::Profile;
use crate::profile::chunk::Warning;

/// A change of share must pass all three. Two runs of one program differ by more than sampling noise alone.
const LEAST_DEVIATIONS: f64 = 4.0;
const LEAST_POINTS: f64 = 0.02;
const LEAST_RATIO: f64 = 1.5;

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
    pub name: Rc<str>,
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
}

fn sides(profile: &Profile) -> BTreeMap<Rc<str>, Side> {
    let lines = Lines::of(profile);
    let side = |field: fields::Field<'_>| {
        (
            field.name.clone(),
            Side {
                samples: field.tally.samples,
                share: share(profile, field.tally),
                verdict: field.verdict(),
            },
        )
    };
    fields::of(profile, &lines).into_iter().map(side).collect()
}

/// One run may lack the debug information that the other has. Then a finding goes by the code that writes it.
fn is_renamed(finding: &Finding, others: &[Finding]) -> bool {
    others.iter().any(|other| {
        (finding.has_unnamed_data || other.has_unnamed_data)
            && !finding.functions.is_disjoint(&other.functions)
    })
}

fn findings_of(profile: &Profile, ignore: &[String]) -> Vec<Finding> {
    super::findings::of(profile, &Lines::of(profile), ignore)
}

pub fn compare(old: &Profile, new: &Profile) -> Diff {
    let (before, after) = (sides(old), sides(new));
    let totals = [old, new].map(|profile| profile.totals.samples().max(1) as f64);
    // A run that could not have seen sharing is no evidence that there was none.
    let findings = [old, new].map(|profile| findings_of(profile, &[]));
    let blindness = [(old, 0), (new, 1)]
        .map(|(profile, run)| super::findings::blindness(profile).filter(|_| findings[run].is_empty()));
    let renamed = (0..2)
        .flat_map(|run| findings[run].iter().map(move |finding| (run, finding)))
        .filter(|(run, finding)| is_renamed(finding, &findings[1 - run]));
    let renamed: Vec<&Rc<str>> = renamed
        .flat_map(|(_, finding)| &finding.fields)
        .filter(|name| !before.contains_key(*name) || !after.contains_key(*name))
        .collect();
    let mut rows: Vec<DiffRow> =
        (before.keys().chain(after.keys().filter(|name| !before.contains_key(*name))))
            .map(|name| {
                let [old, new] = [&before, &after].map(|sides| sides.get(name).copied());
                DiffRow {
                    name: name.clone(),
                    old,
                    new,
                    change: change(old, new, totals, blindness.map(|cause| cause.is_none())),
                }
            })
            .collect();
    rows.iter_mut().filter(|row| renamed.contains(&&row.name)).for_each(|row| row.change = Change::None);
    let largest =
        |row: &DiffRow| [row.old, row.new].iter().flatten().map(|side| side.share).fold(0.0, f64::max);
    rows.sort_by(|a, b| a.change.cmp(&b.change).then(largest(b).total_cmp(&largest(a))));

    let mut warnings = [old.warnings.clone(), new.warnings.clone()].concat();
    warnings.dedup();
    for (which, cause) in ["OLD", "NEW"].into_iter().zip(blindness) {
        warnings.extend(cause.map(|cause| {
            Warning::new("could-not-see-sharing", format!("{which} could not have shown sharing: {cause}"))
        }));
    }
    if !renamed.is_empty() {
        warnings.push(Warning::new(
            "names-differ",
            "both runs have a finding in the same code, under different names; build both with -g",
        ));
    }
    if old.run.source != new.run.source {
        warnings.push(Warning::new(
            "sources-differ",
            "the runs have different sources, so their shares measure different things",
        ));
    }
    Diff { schema: super::report::SCHEMA, warnings, rows }
}

/// The findings of `new` that write a field which no finding of `old` wrote.
pub fn new_findings(old: &Profile, new: &Profile, ignore: &[String]) -> Vec<Finding> {
    let [known, mut found] = [old, new].map(|profile| findings_of(profile, ignore));
    let is_known = |field: &Rc<str>| known.iter().any(|finding| finding.fields.contains(field));
    found.retain(|finding| {
        known.is_empty() || !(finding.fields.iter().all(is_known) || is_renamed(finding, &known))
    });
    found
}

fn change(old: Option<Side>, new: Option<Side>, totals: [f64; 2], could_see: [bool; 2]) -> Change {
    let [before, after] = [old, new].map(|side| side.map_or(0.0, |side| side.share));
    let pooled = (before * totals[0] + after * totals[1]) / (totals[0] + totals[1]);
    let deviation = (pooled * (1.0 - pooled) * (1.0 / totals[0] + 1.0 / totals[1])).sqrt();
    let has_moved = (after - before).abs() >= (LEAST_DEVIATIONS * deviation).max(LEAST_POINTS)
        && before.max(after) >= LEAST_RATIO * before.min(after);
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
        && before.min(after) >= LEAST_POINTS
    {
        Change::Verdict
    } else if has_moved {
        if after > before { Change::Hotter } else { Change::Colder }
    } else {
        Change::None
    }
}
