//! Time on lines that are used too seldom to stay in a cache. It needs no verdict, so naming can ask for it too.

use rustc_hash::{FxHashMap, FxHashSet};

use super::backing::kind_of;
use super::samples::{DataSamples, ranked};
use super::sharing::Uses;
use crate::model::chunk::{BackingKind, SiteId};
use crate::profile::Profile;
use crate::profile::line::{Tally, Use};

/// A footprint cannot be estimated from fewer samples.
pub const MIN_MISS_SAMPLES: u64 = 100;
/// A line with more than one sample in this many is used often enough to stay in a cache.
const SAMPLES_PER_COLD_LINE: u64 = 1000;
/// Chance alone gives a cold line or instruction this many samples.
const MAX_CHANCE_SAMPLES: u64 = 2;
/// Names take time to read, so only this many instructions count, and only those with this share of their process.
const MAX_SITES: usize = 500;
const MIN_SHARE_OF_SITE: f64 = 0.003;

pub fn is_cold_line(profile: &Profile, line: &Tally) -> bool {
    line.placed().samples <= (profile.totals.samples() / SAMPLES_PER_COLD_LINE).max(MAX_CHANCE_SAMPLES)
}

/// Whether the use has time, on memory that the program can rearrange.
pub fn is_on_data(profile: &Profile, (key, tally): &(&Use, &Tally)) -> bool {
    tally.placed().samples > 0
        && !matches!(kind_of(profile, key), Some(BackingKind::Kernel | BackingKind::Stack))
}

/// The instructions with enough of the time of `cold` to be worth a name. None, if together they have too little.
pub fn hot_sites(profile: &Profile, cold: &Uses<'_>) -> FxHashSet<SiteId> {
    let mut sites = FxHashMap::<SiteId, (u64, u64)>::default();
    for (key, tally) in cold {
        let of_process = profile.totals.by_process.get(&profile.tables.threads[key.thread].process);
        sites.entry(key.site).or_insert((0, *of_process.unwrap_or(&0))).0 += tally.placed().samples;
    }
    sites.retain(|_, (samples, of_process)| is_hot_site(*samples, *of_process));
    let hot = ranked(sites.into_iter().map(|(site, (samples, _))| (site, samples)));
    if hot.iter().map(|(_, samples)| samples).sum::<u64>() < MIN_MISS_SAMPLES {
        return FxHashSet::default();
    }
    hot.into_iter().take(MAX_SITES).map(|(site, _)| site).collect()
}

fn is_hot_site(samples: u64, all: u64) -> bool {
    samples > MAX_CHANCE_SAMPLES && samples as f64 >= MIN_SHARE_OF_SITE * all as f64
}

/// Hot instructions whose samples have no address at all. They count for the struct that their types name.
pub fn without_address(profile: &Profile) -> impl Iterator<Item = DataSamples<'_>> {
    let parts = DataSamples::without_address(profile).into_iter();
    parts.filter(|part| is_hot_site(part.time().samples, profile.totals.samples()))
}
