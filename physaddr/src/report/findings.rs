//! Findings and diagnoses, with the lines and the advice that go with them.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::lines::{accesses, line_row};
use super::rows::{Access, LineRow};
use crate::advice::diagnosis::{self, Advice};
use crate::advice::line::LineAdvice;
use crate::analysis::diagnoses::{self, Diagnosis};
use crate::analysis::names::data_name;
use crate::analysis::samples::{MemberHeat, member_heat, share, sums};
use crate::analysis::sharing::{JudgedLine, Lines, Verdict, bytes_of};
use crate::analysis::stalls::Stalls;
use crate::analysis::{fields, findings};
use crate::profile::Profile;
use crate::profile::line::{Tally, Use};

/// Code with less of a line's use may not be seen in the next run, and `diff` would take that for a change.
const MIN_PERCENT_OF_WRITER: u64 = 2;

/// One bug: lines that the same code shares falsely.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub samples: u64,
    pub share: f64,
    pub lines: usize,
    /// How often its lines change hands. `None` without probes.
    pub estimated_handoffs_per_s: Option<f64>,
    /// The names of the contended data, or of its backing.
    pub data: Vec<Arc<str>>,
    pub advice: LineAdvice,
    /// By `--ignore`.
    pub ignored: bool,
    /// The rows of `--by field` that it writes, which are what `diff` matches.
    #[serde(skip)]
    pub fields: BTreeSet<Arc<str>>,
    /// The code that writes them.
    #[serde(skip)]
    pub functions: BTreeSet<Arc<str>>,
    #[serde(skip)]
    pub has_unnamed_data: bool,
    #[serde(skip)]
    pub hottest: LineRow,
    #[serde(skip)]
    pub hottest_share: f64,
}

#[derive(Clone, Debug)]
pub struct DiagnosisRow {
    pub diagnosis: Diagnosis,
    pub advice: Advice,
    /// For contention: the hottest line, and the accesses to it that are the trouble.
    pub line: Option<(LineRow, Vec<Access>)>,
    /// Of the struct that the proposal changes, or else of the hottest one.
    pub members: Vec<MemberHeat>,
}

impl DiagnosisRow {
    /// Whether `physaddr try` has an experiment for it.
    pub fn can_be_tried(&self) -> bool {
        self.advice.setting.is_some() || self.diagnosis.main.kind.is_sharing()
    }
}

fn contended_writes<'a>(profile: &Profile, lines: &Lines<'a>, line: &JudgedLine<'_>) -> Vec<&'a Use> {
    let Some(detail) = &line.detail else { return Vec::new() };
    let mut sites = sums(lines.uses_of(line).iter().map(|(key, tally)| (key.site, tally.times_seen)));
    sites.retain(|_, times_seen| *times_seen * 100 >= line.tally.times_seen * MIN_PERCENT_OF_WRITER);
    let is_contended = |key: &&Use| {
        let bytes = bytes_of(key, profile.line_size);
        bytes.written && sites.contains_key(&key.site) && detail.is_contested(bytes)
    };
    lines.uses_of(line).iter().map(|(key, _)| *key).filter(is_contended).collect()
}

pub fn findings(profile: &Profile, lines: &Lines<'_>, ignore: &[String]) -> Vec<Finding> {
    let describe = |(members, positions): (Vec<&JudgedLine<'_>>, &Vec<usize>)| {
        let tally: Tally = members.iter().map(|line| line.tally).sum();
        let (data, ignored) = findings::data_of(profile, lines, &members, ignore);
        let writes: Vec<&Use> =
            members.iter().flat_map(|line| contended_writes(profile, lines, line)).collect();
        let function_of = |key: &&Use| profile.tables.site_names[key.site].frame.function.clone();
        let hottest: LineRow = line_row(profile, lines, members[0]);
        Finding {
            verdict: hottest.verdict,
            samples: tally.samples,
            share: share(profile, tally.weight),
            lines: members.len(),
            estimated_handoffs_per_s: lines.estimated_handoffs_per_s(profile, positions),
            data,
            advice: hottest.advice.clone(),
            ignored,
            fields: writes.iter().map(|key| fields::name_of(profile, key).0).collect(),
            functions: writes.iter().filter_map(function_of).collect(),
            has_unnamed_data: writes.iter().any(|key| data_name(profile, key).is_none()),
            hottest,
            hottest_share: share(profile, members[0].tally.weight),
        }
    };
    findings::all(lines).zip(&lines.findings).map(describe).collect()
}

pub fn diagnoses<'a>(
    profile: &'a Profile,
    lines: &Lines<'a>,
    stalls: &Stalls<'a>,
    ignore: &[String],
) -> Vec<DiagnosisRow> {
    let diagnoses: Vec<Diagnosis> = diagnoses::of(profile, lines, stalls, ignore);
    let advice: Vec<Advice> = diagnosis::for_all(profile, lines, &diagnoses);
    let describe = |(diagnosis, advice): (Diagnosis, Advice)| {
        let line = diagnosis.main.hotspot.hottest_line(lines).map(|line| {
            let mut uses = lines.uses_of(line).to_vec();
            uses.retain(|(key, _)| diagnosis.causes().any(|cause| cause.hotspot.uses.contains(key)));
            (line_row(profile, lines, line), accesses(profile, &uses))
        });
        let members: Vec<MemberHeat> = match (&advice.proposal, &diagnosis.main.hotspot.layout) {
            (Some(proposal), Some((layout, heat))) if layout.id() == proposal.layout.id() => heat.clone(),
            (Some(proposal), _) => member_heat(profile, Some(&proposal.layout), []),
            (None, hottest) => hottest.iter().flat_map(|(_, heat)| heat.clone()).collect(),
        };
        DiagnosisRow { diagnosis, advice, line, members }
    };
    diagnoses.into_iter().zip(advice).map(describe).collect()
}
