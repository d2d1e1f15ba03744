//! The answer to one query, which every output shows: its rows, findings and diagnoses.

mod findings;
mod groups;
mod lines;
mod notes;
mod query;
mod rows;
mod stalls;
mod types;
mod wanted;

use std::collections::BTreeMap;

use clap::ValueEnum;
use physaddr_common::skip::Standing;
use serde::Serialize;

pub use self::findings::{DiagnosisRow, Finding, findings};
pub use self::notes::{Hint, Warning};
pub use self::query::{By, NameScope, Query};
pub use self::rows::{Access, Key, LazyRows, LineRow, Row, RowFootprint, Rows, TypeProposal};
pub use self::stalls::{StalledAccess, stalled_accesses, stalled_processes};
pub use self::wanted::{MAX_SHARE_OF_FLAT_LINE, is_heat_flat, wanted_names};
use crate::analysis::answer::Answer;
use crate::analysis::doubt::{Doubt, WaitDoubt};
use crate::analysis::findings::unmatched_globs;
use crate::analysis::sharing::Lines;
use crate::analysis::stalls::{Estimate, RunWait, Stalls};
use crate::analysis::{fields, locks};
use crate::model::chunk::CommandRun;
use crate::model::facts::{AddressSpace, Input, Source};
use crate::profile::{CaptureTotals, Profile};

pub const SCHEMA: u32 = 1;
const ROWS_OF_OTHER_VIEW: usize = 10;

#[derive(Clone, Debug, Serialize)]
pub struct Report<R = Vec<Row>> {
    pub schema: u32,
    pub source: Source,
    /// A PMU ran, as the source or beside it.
    #[serde(skip)]
    pub has_pmu: bool,
    #[serde(skip)]
    pub has_allocations: bool,
    pub input: Input,
    pub duration_s: f64,
    pub frequency: Option<u64>,
    pub by: By,
    pub line_size: u64,
    pub address_space: AddressSpace,
    pub command: Option<CommandRun>,
    pub warnings: Vec<Warning>,
    pub samples: Samples,
    pub weight: u64,
    pub weight_unit: &'static str,
    pub capture: CaptureTotals,
    /// Only where the query wants diagnoses, since one of those could overrule it.
    pub answer: Option<Answer>,
    pub memory_stall: Option<Estimate>,
    #[serde(skip)]
    pub wait_doubt: Option<WaitDoubt>,
    /// Before `-n` cut them.
    pub row_count: usize,
    pub rows: R,
    pub findings: Vec<Finding>,
    pub diagnoses: Vec<DiagnosisRow>,
    /// What would give better names.
    pub hints: Vec<Hint>,
    /// No filter has left out the samples that have no address.
    #[serde(skip)]
    pub has_all_samples: bool,
    #[serde(skip)]
    pub doubt: Option<Doubt>,
}

impl<R> Report<R> {
    /// It has diagnoses, and none is of a line. The hottest lines would then be the kernel's, a collector's, or any.
    pub fn is_answered_without_rows(&self) -> bool {
        !self.diagnoses.is_empty() && self.diagnoses.iter().all(|row| row.line.is_none())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Samples {
    pub total: u64,
    pub translated: u64,
    /// Two parts of `skipped`: the access is known and its address is not; and the instruction is uncertain.
    pub unaddressed: u64,
    pub unresolved: u64,
    pub lost: u64,
    pub folded: u64,
    pub skipped: BTreeMap<&'static str, u64>,
}

/// For a profile that has its names, and is shown once.
pub fn report(profile: &Profile, query: &Query) -> Report {
    report_of(profile, &Lines::of(profile), query)
}

pub fn report_of<'a>(profile: &'a Profile, lines: &'a Lines<'a>, query: &Query) -> Report {
    assemble(profile, lines, query, |rows| (0..rows.count).map(rows.make).collect())
}

/// As [`report`], for an output that goes through the rows one by one.
pub fn lazy_report<'a>(profile: &'a Profile, lines: &'a Lines<'a>, query: &Query) -> Report<LazyRows<'a>> {
    assemble(profile, lines, query, |rows| rows)
}

/// The first rows of each view that the profile can fill, except for `query`'s own if that lists names.
pub fn other_views<'a>(profile: &'a Profile, lines: &'a Lines<'a>, query: &Query) -> Vec<Report> {
    let is_of_use = |by: &By| match by {
        By::Channel => !profile.filter.channel_masks.is_empty(),
        By::Allocation => has_allocations(profile),
        _ => *by != query.by || by.is_placement(),
    };
    let query = |by: By| Query { by, rows: ROWS_OF_OTHER_VIEW, ..Query::default() };
    let views = By::value_variants().iter().copied().filter(is_of_use);
    views.map(|by| report_of(profile, lines, &query(by))).collect()
}

fn has_allocations(profile: &Profile) -> bool {
    profile.tables.block_bytes.iter().next().is_some()
}

fn assemble<'a, R>(
    profile: &'a Profile,
    lines: &'a Lines<'a>,
    query: &Query,
    finish: impl FnOnce(LazyRows<'a>) -> R,
) -> Report<R> {
    let (findings, totals) = (findings(profile, lines, &query.ignore), &profile.totals);
    let (stalls, doubt) = (Stalls::of(profile, lines), Doubt::of(profile, lines));
    let (wait, mut diagnoses, mut answer) = (RunWait::of(&stalls), Vec::new(), None);
    if query.needs_diagnoses() {
        diagnoses = findings::diagnoses(profile, lines, &stalls, &query.ignore);
        answer =
            Some(Answer::of(profile, wait, doubt, diagnoses.first().map(|first| first.diagnosis.main.kind)));
    }
    let mut rows = rows(profile, lines, stalls, query, &diagnoses);
    let row_count: usize = rows.count;
    // A matrix with cells missing would misstate the remote share.
    if query.by != By::Node {
        rows.count = row_count.min(query.limit());
    }
    let (folded, folded_warning) = notes::folding(profile, lines, query);
    let mut warnings: Vec<Warning> = profile.warnings.iter().cloned().map(Warning::OfRun).collect();
    warnings.extend(folded_warning.into_iter().chain(notes::omission(profile, query.by)));
    let data = diagnoses.iter().flat_map(|row| row.diagnosis.causes()).flat_map(|cause| &cause.hotspot.data);
    warnings.extend(
        unmatched_globs(&query.ignore, &[(profile, lines)], data).into_iter().map(Warning::Unmatched),
    );
    if query.by == By::Channel && profile.run.address_space == AddressSpace::GuestPhysical {
        warnings.push(Warning::GuestChannels);
    } else if query.by == By::Allocation && !has_allocations(profile) {
        warnings.push(Warning::NoAllocations);
    }
    Report {
        schema: SCHEMA,
        source: profile.run.source,
        has_pmu: profile.run.has_pmu(),
        has_allocations: has_allocations(profile),
        input: profile.input,
        duration_s: (profile.duration_ns as f64 / 1e6).round() / 1e3,
        frequency: profile.run.frequency,
        by: query.by,
        line_size: profile.line_size,
        address_space: profile.run.address_space,
        command: profile.command.clone(),
        warnings,
        samples: Samples {
            total: totals.samples(),
            translated: totals.translated,
            unaddressed: totals.skipped_as(Standing::Unaddressed),
            unresolved: totals.skipped_as(Standing::Unresolved),
            lost: totals.lost,
            folded,
            skipped: totals.skipped.iter().map(|(reason, samples)| (reason.name(), *samples)).collect(),
        },
        weight: totals.weight,
        weight_unit: profile.run.source.weight_unit(),
        capture: totals.capture,
        answer,
        memory_stall: wait.estimate,
        wait_doubt: wait.doubt,
        row_count,
        rows: finish(rows),
        hints: notes::hints(profile, lines, query, &findings),
        findings,
        diagnoses,
        has_all_samples: query.has_all_samples(profile),
        doubt,
    }
}

/// All of them, hottest first.
fn rows<'a>(
    profile: &'a Profile,
    lines: &'a Lines<'a>,
    stalls: Stalls<'a>,
    query: &Query,
    diagnoses: &[DiagnosisRow],
) -> LazyRows<'a> {
    let (uses, has_all_samples) = (&query.uses(profile, lines), query.has_all_samples(profile));
    let mut rows: Vec<Row> = match query.by {
        By::Line => return LazyRows::new(query.chosen(lines), |line| lines::row(profile, lines, line)),
        By::Field => {
            let mut fields = fields::of(profile, lines, &stalls, has_all_samples);
            fields.retain(|field| query.takes(field.verdict()));
            return LazyRows::new(fields, move |field| {
                lines::field_row(profile, field).with_wait(&stalls, field.wait)
            });
        }
        By::Lock => {
            // A futex that is only slept on has no samples.
            let all = Vec::from_iter(lines.judged.iter().filter(|line| query.takes(line.verdict)));
            return LazyRows::new(locks::on(profile, lines, &all), |lock| groups::lock(profile, lock));
        }
        By::Type => types::rows(profile, &stalls, uses, has_all_samples, diagnoses),
        By::Function => groups::functions(profile, &stalls, uses, has_all_samples),
        By::Process => groups::processes(profile, uses),
        By::Mapping => groups::mappings(profile, &stalls, uses),
        By::Region => groups::regions(profile, uses),
        By::Page => groups::pages(profile, lines, &query.chosen(lines)),
        By::PageSize => groups::page_sizes(profile, uses),
        By::Node => groups::nodes(profile, uses),
        By::Memory => groups::memory_kinds(profile, uses),
        By::Channel => groups::channels(profile, uses),
        By::Allocation => groups::allocations(profile, &stalls, uses),
    };
    rows.sort_by_key(|row| std::cmp::Reverse(row.weight));
    LazyRows::new(rows, Row::clone)
}
