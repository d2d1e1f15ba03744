//! Pure functions of a profile: grouping, verdicts, advice and differences.

mod advice;
mod callers;
mod charges;
pub mod describe;
pub mod diagnoses;
pub mod diff;
pub mod evidence;
mod fields;
pub mod findings;
mod footprint;
mod gaps;
pub mod gate;
mod groups;
mod locks;
mod placement;
pub mod proposal;
pub mod report;
pub mod sharing;
mod sides;
mod thresholds;
mod types;
pub mod unnamed;

use std::collections::{BTreeMap, BTreeSet};

use physaddr_common::skip::Standing;

use self::diagnoses::Diagnosis;
use self::report::{By, Finding, Key, LazyRows, LineRow, Report, Row, Samples, Transfer};
use self::sharing::Verdict;
use self::sharing::{JudgedLine, Lines};
use crate::model::chunk::{SiteId, Warning};
use crate::model::facts::AddressSpace;
use crate::model::names::Wanted;
use crate::model::object::Object;
use crate::profile::Profile;
use crate::profile::line::{Tally, Use};

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub by: By,
    /// 0 is all.
    pub rows: usize,
    pub verdict: Option<Verdict>,
    pub ignore: Vec<String>,
    /// The output shows more than this view, and so needs every name.
    pub names_everything: bool,
    /// They take further names, so they are made only where they are shown or gated on.
    pub wants_diagnoses: bool,
}

impl Query {
    fn limit(&self) -> usize {
        if self.rows == 0 { usize::MAX } else { self.rows }
    }

    fn needs_diagnoses(&self) -> bool {
        self.wants_diagnoses || self.by == By::Type
    }

    /// A filter on lines leaves out the samples that are on none.
    fn has_all_samples(&self, profile: &Profile) -> bool {
        self.verdict.is_none() && !profile.filter.filters_by_address()
    }

    /// A line that only witnesses saw has no time to show, unless it is part of a finding.
    fn chosen<'a, 'b>(&self, lines: &'b Lines<'a>) -> Vec<&'b JudgedLine<'a>> {
        let is_chosen = |line: &&JudgedLine<'_>| {
            (line.tally.samples > 0 || line.verdict.is_finding())
                && self.verdict.is_none_or(|verdict| verdict == line.verdict)
        };
        lines.judged.iter().filter(is_chosen).collect()
    }
}

/// The names that the query's report shows and the profile lacks. Reading them all could take long.
pub fn wanted_names(profile: &Profile, lines: &Lines<'_>, query: &Query) -> Wanted {
    let shown = query.chosen(lines).into_iter().take(if query.by == By::Line { query.limit() } else { 0 });
    let in_findings = lines.findings.iter().flatten().map(|position| &lines.judged[*position]);
    let by = if query.names_everything { By::Function } else { query.by };
    let with_locks =
        lines.judged.iter().filter(|line| by == By::Lock && locks::is_candidate(profile, lines, line));
    let mut uses: Vec<&Use> = match by {
        By::Field | By::Type | By::Function => lines.uses.iter().map(|(key, _)| *key).collect(),
        _ => shown
            .chain(in_findings)
            .chain(with_locks)
            .flat_map(|line| lines.uses_of(line))
            .map(|(key, _)| *key)
            .collect(),
    };
    let (diagnosed, diagnosed_sites) =
        if query.needs_diagnoses() { diagnoses::to_name(profile, lines) } else { Default::default() };
    uses.extend(diagnosed);
    let tables = &profile.tables;
    let with_no_address = (profile.coverage.sites.iter())
        .filter(|(_, site)| {
            by == By::Function || (matches!(by, By::Field | By::Type) && site.unaddressed.samples > 0)
        })
        .map(|(id, _)| *id);
    let sites: BTreeSet<_> = uses
        .iter()
        .flat_map(|key| profile.stacks_at(key).iter().map(|(site, _)| *site).chain([key.site]))
        .chain(diagnosed_sites)
        .chain(tables.block_bytes.iter().map(|(call, _)| call))
        .chain(
            with_no_address
                .chain(gaps::sites_to_name(profile, query.by))
                .chain(hot_binaries(profile).into_iter().map(|(site, _)| site))
                .filter(|_| profile.knows_all_code()),
        )
        .filter(|site| tables.site_names[*site].frame.code.is_empty())
        .collect();
    let variables =
        uses.iter().filter_map(|key| Some((tables.mappings[key.mapping].variable_at(key.virt)?, key.site)));
    // Bytes that only probes saw written.
    let unsampled =
        lines.findings.iter().flatten().map(|position| &lines.judged[*position]).flat_map(|line| {
            let victims = line.detail.iter().flat_map(|detail| &detail.victims);
            let first = lines.uses_of(line).first();
            victims.filter_map(move |bytes| {
                Some((describe::variable_at_offset(profile, first?.0, bytes.offset)?, first?.0.site))
            })
        });
    let variables: BTreeMap<_, _> = unsampled
        .chain(variables)
        .filter(|(variable, _)| tables.variable_names.get(variable).is_none())
        .collect();
    let objects: BTreeSet<_> = uses.iter().map(|key| key.object).collect();
    let objects = objects
        .into_iter()
        .filter(|id| tables.objects[*id] != Object::Opaque && tables.object_names.get(id).is_none());
    Wanted {
        sites: sites.into_iter().collect(),
        variables: variables.into_iter().collect(),
        objects: objects.collect(),
    }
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

/// Whether no line stands out, so that a list of lines would say nothing.
pub fn is_heat_flat(profile: &Profile, lines: &Lines<'_>) -> bool {
    use thresholds::diagnoses::{MAX_SHARE_OF_FLAT_LINE, MIN_FLAT_SAMPLES};
    diagnoses::can_diagnose(profile)
        && profile.totals.samples() >= MIN_FLAT_SAMPLES
        && lines.findings.is_empty()
        && lines
            .judged
            .first()
            .is_some_and(|hottest| describe::share(profile, hottest.tally) < MAX_SHARE_OF_FLAT_LINE)
}

fn assemble<'a, R>(
    profile: &'a Profile,
    lines: &'a Lines<'a>,
    query: &Query,
    finish: impl FnOnce(LazyRows<'a>) -> R,
) -> Report<R> {
    let findings = findings::of(profile, lines, &query.ignore);
    let diagnoses = if query.needs_diagnoses() {
        diagnoses::of(profile, lines, &findings, &query.ignore)
    } else {
        Vec::new()
    };
    let (rows, row_count) = rows(profile, lines, query, &diagnoses);
    let totals = &profile.totals;
    let (folded, folded_warning) = folding(profile, lines, query);
    let mut warnings = profile.warnings.clone();
    warnings.extend(folded_warning.into_iter().chain(gaps::omission(profile, query.by)));
    if query.by == By::Channel && profile.run.address_space == AddressSpace::GuestPhysical {
        warnings.push(Warning::new(
            "guest-physical-channels",
            "in a VM, address bits above the host's page size mean little for channels",
        ));
    }
    let has_allocations = profile.tables.block_bytes.iter().next().is_some();
    if query.by == By::Allocation && !has_allocations {
        warnings.push(Warning::new(
            "no-allocations",
            "no sample is in a traced block; sample with --allocations, from before the blocks are allocated",
        ));
    }
    let mut hints = hints(profile, lines, query);
    let is_unnamed_in_source = |finding: &Finding| {
        let has_source = |line: &LineRow| line.accesses.iter().any(|access| !access.is_foreign);
        finding.has_unnamed_data && matches!(&finding.hottest.key, Key::Line(line) if has_source(line))
    };
    if hints.is_empty() && query.by == By::Line && findings.iter().any(is_unnamed_in_source) {
        hints.push("some contested data has no name, as when the optimiser drops a pointer's type; -O1 or -O0 may keep it".into());
    }
    Report {
        schema: report::SCHEMA,
        source: profile.run.source,
        has_pmu: profile.run.has_pmu(),
        has_allocations,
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
        capture: Transfer {
            event_count: totals.event_count,
            kernel_samples: totals.kernel_samples,
            ring_records: totals.ring_records,
            kernel_bytes: totals.kernel_bytes,
            bpf_ns: Some(totals.bpf_ns).filter(|ns| *ns != 0),
        },
        row_count,
        rows: finish(rows),
        findings,
        diagnoses,
        hints,
        has_all_samples: query.has_all_samples(profile),
        blindness: gate::blindness(profile, lines),
        thinness: gate::thinness(profile, lines),
    }
}

/// The samples that the memory limit keeps out of this view's rows, and what to say of it.
fn folding(profile: &Profile, lines: &Lines<'_>, query: &Query) -> (u64, Option<Warning>) {
    let needs_lines = matches!(query.by, By::Line | By::Field | By::Lock | By::Page | By::Region)
        || query.verdict.is_some();
    let folded: u64 = lines.folded().iter().map(|(_, tally)| tally.samples).sum();
    if !needs_lines || folded == 0 {
        return (0, None);
    }
    let dropped_uses = profile.dropped_uses.values().map(|dropped_uses| dropped_uses.folded.samples);
    let (in_rows, max_dropped) = match query.by {
        By::Line | By::Page => (dropped_uses.sum(), 0),
        _ => (0, dropped_uses.max().unwrap_or(0)),
    };
    let message = format!(
        "the details of {folded} samples were folded away, and a line may lack up to {}; raise --memory-limit",
        profile.fold_error + max_dropped
    );
    (folded.saturating_sub(in_rows), Some(Warning::new("folded", message)))
}

/// Also gives their number before the query's limit.
fn rows<'a>(
    profile: &'a Profile,
    lines: &'a Lines<'a>,
    query: &Query,
    diagnoses: &[Diagnosis],
) -> (LazyRows<'a>, usize) {
    let chosen = query.chosen(lines);
    if query.by == By::Line {
        let all = chosen.len();
        let make = Box::new(move |index: usize| describe::line_row(profile, lines, chosen[index]));
        return (LazyRows { count: all.min(query.limit()), make }, all);
    }
    let (rows, all) = grouped_rows(profile, lines, &chosen, query, diagnoses);
    (LazyRows { count: rows.len(), make: Box::new(move |index| rows[index].clone()) }, all)
}

fn grouped_rows<'a>(
    profile: &Profile,
    lines: &Lines<'a>,
    chosen: &[&JudgedLine<'a>],
    query: &Query,
    diagnoses: &[Diagnosis],
) -> (Vec<Row>, usize) {
    // A line that moved may have passed the address filters only for a while.
    let is_shown = |(key, _): &&(&Use, &Tally)| !key.place.is_hidden;
    let filtered: Option<Vec<(&Use, &Tally)>> = match query.verdict {
        Some(_) => {
            Some(chosen.iter().flat_map(|line| lines.uses_of(line)).filter(is_shown).copied().collect())
        }
        None => {
            profile.filter.filters_by_address().then(|| lines.uses.iter().filter(is_shown).copied().collect())
        }
    };
    let uses = filtered.as_deref().unwrap_or(&lines.uses);
    let has_all_samples = query.has_all_samples(profile);
    let mut rows = match query.by {
        By::Line | By::Field => {
            let mut fields = fields::of(profile, lines, has_all_samples);
            fields.retain(|field| query.verdict.is_none_or(|verdict| verdict == field.verdict()));
            let count = fields.len();
            return (fields.into_iter().take(query.limit()).map(|field| field.row(profile)).collect(), count);
        }
        By::Type => return types::rows(profile, uses, has_all_samples, diagnoses, query.limit()),
        By::Lock => {
            // A futex that is only slept on has no samples.
            let is_chosen =
                |line: &&JudgedLine<'_>| query.verdict.is_none_or(|verdict| verdict == line.verdict);
            let locks = locks::on(profile, lines, &lines.judged.iter().filter(is_chosen).collect::<Vec<_>>());
            return (locks.iter().take(query.limit()).map(|lock| lock.row(profile)).collect(), locks.len());
        }
        By::Function => groups::functions(profile, uses, has_all_samples),
        By::Process => groups::processes(profile, uses),
        By::Mapping => placement::mappings(profile, uses),
        By::Region => placement::regions(profile, uses),
        By::Page => groups::pages(profile, lines, chosen),
        By::PageSize => groups::page_sizes(profile, uses),
        By::Node => groups::nodes(profile, uses),
        By::Memory => groups::memory_kinds(profile, uses),
        By::Channel => groups::channels(profile, uses),
        By::Allocation => groups::allocations(profile, uses),
    };
    rows.sort_by_key(|row| std::cmp::Reverse(row.weight));
    let count = rows.len();
    // A matrix with cells missing would misstate the remote share.
    if query.by != By::Node {
        rows.truncate(query.limit());
    }
    (rows, count)
}

/// The hottest site of each, and the binary's whole weight.
fn hot_binaries(profile: &Profile) -> Vec<(SiteId, u64)> {
    let mut binaries = BTreeMap::<_, (u64, (u64, SiteId))>::new();
    for (id, site) in &profile.coverage.sites {
        let (weight, hottest) = binaries.entry(profile.tables.sites[*id].code.binary).or_default();
        (*weight, *hottest) = (weight.saturating_add(site.cpu.weight), (site.cpu.weight, *id).max(*hottest));
    }
    let least = thresholds::MIN_SHARE_OF_HINTED_BINARY * profile.totals.weight as f64;
    binaries
        .into_values()
        .filter(|(weight, _)| *weight as f64 >= least)
        .map(|(weight, (_, site))| (site, weight))
        .collect()
}

/// For hot binaries and the code on the hottest lines, and only where the view shows names.
fn hints(profile: &Profile, lines: &Lines<'_>, query: &Query) -> Vec<std::sync::Arc<str>> {
    const MAX_HINTS: usize = 3;
    let shown = if matches!(query.by, By::Line | By::Field | By::Type | By::Lock | By::Function) {
        query.limit().min(thresholds::HINTED_LINES)
    } else {
        0
    };
    let mut weights = BTreeMap::<_, Tally>::new();
    for (key, tally) in query.chosen(lines).into_iter().take(shown).flat_map(|line| lines.uses_of(line)) {
        if let Some(hint) = &profile.tables.site_names[key.site].hint {
            *weights.entry(hint.clone()).or_default() += **tally;
        }
    }
    for (site, weight) in hot_binaries(profile).into_iter().filter(|_| shown > 0) {
        if let Some(hint) = &profile.tables.site_names[site].hint {
            let known = weights.entry(hint.clone()).or_default();
            known.weight = known.weight.max(weight);
        }
    }
    let mut hints: Vec<_> = weights
        .into_iter()
        .filter(|(_, tally)| describe::share(profile, *tally) >= thresholds::MIN_SHARE_OF_HINT)
        .collect();
    hints.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.weight));
    hints.into_iter().take(MAX_HINTS).map(|(hint, _)| hint).collect()
}
