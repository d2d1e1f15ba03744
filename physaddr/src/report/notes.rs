//! What a report says beside its rows: warnings of what it leaves out, and hints at better names.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::findings::Finding;
use super::query::{By, Query};
use crate::analysis::names::function_or_code;
use crate::analysis::samples::{ranked, share, sums};
use crate::analysis::sharing::{Lines, MIN_EVIDENCE};
use crate::model::chunk::{self, SiteId};
use crate::profile::Profile;
use crate::profile::coverage::SiteCoverage;

/// A view says what it leaves out from this share of the samples on. It names the code of this many instructions.
const MIN_OMITTED_SHARE: f64 = 0.15;
pub const MAX_OMITTED_SITES: usize = 200;
/// A binary with this share of all samples gets its hint, even if none of its lines is hot.
const MIN_SHARE_OF_HINTED_BINARY: f64 = 0.1;
/// Better names for colder code, or for lines further down, would not change what the user does next.
const MIN_SHARE_OF_HINT: f64 = 0.005;
const HINTED_LINES: usize = 5;
const MAX_HINTS: usize = 3;

#[derive(Clone, Debug)]
pub enum Warning {
    OfRun(chunk::Warning),
    Folded {
        samples: u64,
        most_of_a_line: u64,
    },
    /// The share of samples with no address, and of each function that has them. `by` is `None` if the input does not
    /// say where they were taken.
    Omitted {
        share: f64,
        functions: Vec<(Arc<str>, f64)>,
        by: Option<By>,
    },
    GuestChannels,
    NoAllocations,
    /// A glob of `--ignore`.
    Unmatched(String),
}

impl Warning {
    pub fn code(&self) -> &str {
        match self {
            Self::OfRun(warning) => &warning.code,
            Self::Folded { .. } => "folded",
            Self::Omitted { .. } => "samples-omitted",
            Self::GuestChannels => "guest-physical-channels",
            Self::NoAllocations => "no-allocations",
            Self::Unmatched(_) => "ignore-matches-nothing",
        }
    }
}

#[derive(Clone, Debug)]
pub enum Hint {
    FromNaming(Arc<str>),
    /// Contended data has no name, though its code has source lines.
    TypeWasDropped,
}

/// The sites whose samples the view leaves out, the most first. Empty if those are few.
pub fn omitted_sites(profile: &Profile, by: By) -> Vec<(SiteId, u64)> {
    let omitted = |site: &SiteCoverage| match by {
        By::Field | By::Type | By::Function if profile.has_code_of_all_samples() => site.unresolved,
        By::Lock => 0,
        _ if by.is_placement() => site.hidden(),
        _ => site.unaddressed.samples + site.unresolved,
    };
    let sites = profile.coverage.sites.iter().map(|(id, site)| (*id, omitted(site)));
    let sites: Vec<(SiteId, u64)> = ranked(sites.filter(|(_, samples)| *samples > 0));
    let samples: u64 = sites.iter().map(|(_, samples)| samples).sum();
    let is_much = samples as f64 >= MIN_OMITTED_SHARE * profile.totals.samples() as f64;
    if is_much && samples >= MIN_EVIDENCE { sites } else { Vec::new() }
}

pub fn omission(profile: &Profile, by: By) -> Option<Warning> {
    let (sites, all) = (omitted_sites(profile, by), profile.totals.samples() as f64);
    let named = sites.iter().take(MAX_OMITTED_SITES).filter(|(id, _)| *id != SiteId(0));
    let function_at = |id: &SiteId| function_or_code(&profile.tables.site_names[*id].frame).clone();
    let functions = ranked(named.map(|(id, samples)| (function_at(id), *samples)));
    let functions = functions.into_iter().map(|(name, samples)| (name, samples as f64 / all)).collect();
    let share = sites.iter().map(|(_, samples)| samples).sum::<u64>() as f64 / all;
    let by: Option<By> = profile.has_code_of_all_samples().then_some(by);
    (!sites.is_empty()).then_some(Warning::Omitted { share, functions, by })
}

/// The samples that the memory limit keeps out of this view's rows, and what to say of it.
pub fn folding(profile: &Profile, lines: &Lines<'_>, query: &Query) -> (u64, Option<Warning>) {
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
    let warning = Warning::Folded { samples: folded, most_of_a_line: profile.fold_error + max_dropped };
    (folded.saturating_sub(in_rows), Some(warning))
}

/// The hottest site of each, and the binary's whole weight.
pub fn hot_binaries(profile: &Profile) -> impl Iterator<Item = (SiteId, u64)> {
    let mut binaries = BTreeMap::<_, (u64, (u64, SiteId))>::new();
    for (id, site) in &profile.coverage.sites {
        let (weight, hottest) = binaries.entry(profile.tables.sites[*id].code.binary).or_default();
        (*weight, *hottest) = (weight.saturating_add(site.cpu.weight), (site.cpu.weight, *id).max(*hottest));
    }
    let hot =
        binaries.into_values().filter(|(weight, _)| share(profile, *weight) >= MIN_SHARE_OF_HINTED_BINARY);
    hot.map(|(weight, (_, site))| (site, weight))
}

/// For hot binaries and the code on the hottest lines, and only where the view shows names.
pub fn hints(profile: &Profile, lines: &Lines<'_>, query: &Query, findings: &[Finding]) -> Vec<Hint> {
    if !matches!(query.by, By::Line | By::Field | By::Type | By::Lock | By::Function) {
        return Vec::new();
    }
    let hint_at =
        |(site, weight): (SiteId, u64)| Some((profile.tables.site_names[site].hint.as_ref()?, weight));
    let hottest = query.chosen(lines).into_iter().take(query.limit().min(HINTED_LINES));
    let on_lines = hottest.flat_map(|line| lines.uses_of(line)).map(|(key, tally)| (key.site, tally.weight));
    let mut weights: BTreeMap<&Arc<str>, u64> = sums(on_lines.filter_map(hint_at));
    for (hint, weight) in hot_binaries(profile).filter_map(hint_at) {
        weights.entry(hint).and_modify(|known| *known = weight.max(*known)).or_insert(weight);
    }
    let hot = ranked(weights.into_iter().filter(|(_, weight)| share(profile, *weight) >= MIN_SHARE_OF_HINT));
    let lacks_type = |finding: &Finding| {
        finding.has_unnamed_data && finding.hottest.accesses.iter().any(|access| !access.is_foreign)
    };
    if hot.is_empty() && query.by == By::Line && findings.iter().any(lacks_type) {
        return vec![Hint::TypeWasDropped];
    }
    hot.into_iter().take(MAX_HINTS).map(|(hint, _)| Hint::FromNaming(hint.clone())).collect()
}
