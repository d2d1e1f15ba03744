//! What the samples with no address keep a report from saying.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::report::By;
use super::sharing::MIN_HIDDEN_SAMPLES;
use super::thresholds::gaps::*;
use crate::model::chunk::{SiteId, Warning};
use crate::profile::Profile;
use crate::profile::coverage::SiteCoverage;

const MAX_NAMED_SITES: usize = 200;
const MAX_LISTED_FUNCTIONS: usize = 3;

/// Whether false sharing could lie unseen among the samples that have no address.
pub fn could_hide_sharing(profile: &Profile) -> bool {
    let (sites, total) = (&profile.coverage.sites, profile.totals.samples() as f64);
    let at_one_site = sites.iter().filter(|(id, _)| **id != SiteId(0)).map(|(_, site)| site.hidden()).max();
    sites.values().map(SiteCoverage::hidden).sum::<u64>() as f64 > MAX_HIDDEN_SHARE * total
        || at_one_site.unwrap_or(0) as f64 > MAX_HIDDEN_SHARE_OF_SITE * total
}

/// The sites whose samples the view leaves out, the most first. Empty if those are few.
pub fn omitted_sites(profile: &Profile, by: By) -> Vec<(SiteId, u64)> {
    let omitted = |site: &SiteCoverage| match by {
        By::Field | By::Type | By::Function if profile.knows_all_code() => site.unresolved,
        By::Lock => 0,
        _ if by.is_placement() => site.hidden(),
        _ => site.unaddressed.samples + site.unresolved,
    };
    let sites = profile.coverage.sites.iter().map(|(id, site)| (*id, omitted(site)));
    let mut sites: Vec<(SiteId, u64)> = sites.filter(|(_, samples)| *samples > 0).collect();
    let samples: u64 = sites.iter().map(|(_, samples)| samples).sum();
    if samples < MIN_HIDDEN_SAMPLES || (samples as f64) < MIN_OMITTED_SHARE * profile.totals.samples() as f64
    {
        return Vec::new();
    }
    sites.sort_unstable_by_key(|(id, samples)| (Reverse(*samples), *id));
    sites
}

/// Those whose names [`omission`] needs.
pub fn sites_to_name(profile: &Profile, by: By) -> impl Iterator<Item = SiteId> {
    omitted_sites(profile, by).into_iter().take(MAX_NAMED_SITES).map(|(id, _)| id)
}

pub fn omission(profile: &Profile, by: By) -> Option<Warning> {
    let sites = Some(omitted_sites(profile, by)).filter(|sites| !sites.is_empty())?;
    let percent = |samples: u64| (samples as f64 * 100.0 / profile.totals.samples() as f64).round();
    let mut by_function = BTreeMap::<Arc<str>, u64>::new();
    for (id, samples) in sites.iter().take(MAX_NAMED_SITES).filter(|(id, _)| *id != SiteId(0)) {
        let frame = &profile.tables.site_names[*id].frame;
        *by_function.entry(frame.function.clone().unwrap_or_else(|| frame.code.clone())).or_default() +=
            samples;
    }
    let mut functions: Vec<(Arc<str>, u64)> = by_function.into_iter().collect();
    functions.sort_by_key(|(_, samples)| Reverse(*samples));
    let listed = functions.iter().take(MAX_LISTED_FUNCTIONS).filter(|(_, samples)| percent(*samples) > 0.0);
    let listed: Vec<String> =
        listed.map(|(name, samples)| format!("{name} ({}%)", percent(*samples))).collect();
    let place =
        if listed.is_empty() { String::new() } else { format!(", such as those in {}", listed.join(", ")) };
    let next = match by {
        By::Function if profile.knows_all_code() => "they count only in the CPU column",
        _ if profile.knows_all_code() => "--by function counts them all",
        _ => "--format json lists the reasons",
    };
    let share = percent(sites.iter().map(|(_, samples)| samples).sum());
    Some(Warning::new(
        "samples-omitted",
        format!("this view leaves out the {share}% of samples that have no address{place}; {next}"),
    ))
}
