//! Threads that write only in answer to each other, as at a ticket lock, write nothing while one of them is stopped. Their
//! time shows them instead: if a field has more time than one CPU can give, its threads must be at it together.

use super::fields::{Field, Fields};
use crate::analysis::sharing::evidence::{Uses, total};
use crate::analysis::sharing::rate::Rate;
use crate::analysis::sharing::thresholds::*;
use crate::model::facts::Source;
use crate::profile::Profile;
use crate::profile::line::Tally;

pub fn is_shown(profile: &Profile, uses: &Uses<'_>) -> bool {
    let (Source::Timer, Some(period_ns)) = (profile.run.source, profile.run.timer_period_ns) else {
        return false;
    };
    let busy = uses.iter().map(|(_, tally)| **tally).filter(|tally| tally.sightings >= MIN_EVIDENCE);
    let windows = busy.sum::<Tally>().windows;
    let ticks = profile.window_scale.time_in(windows) as f64 / period_ns as f64;
    // A sample probes one line at most, so one CPU gives at most one probe for each tick.
    let is_enough = |tally: Tally| {
        let probes = f64::from(tally.probes);
        let was_taken = Rate::of(tally.slow_loads.into(), probes).is_surely_at_least(MIN_FALSE_RATE);
        let cpus: f64 = if was_taken { MIN_CPUS_OF_TAKEN_FIELD } else { 1.0 };
        probes - DEVIATIONS * probes.sqrt() > cpus * ticks
    };
    if windows.count() == 0 || !is_enough(total(uses)) {
        return false;
    }
    Fields::of(profile, uses).iter().any(|fields| {
        let common: u64 = fields.mask(Field::is_written_in_common);
        let on_them = fields.accesses.iter().filter(|access| fields.all[access.field].mask & common != 0);
        is_enough(on_them.map(|access| access.tally).filter(|tally| tally.windows.is_within(windows)).sum())
    })
}
