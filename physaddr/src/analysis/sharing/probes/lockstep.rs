//! Threads that write only in answer to each other, as at a ticket lock, write nothing while one of them is stopped. Their
//! time shows them instead: if a field has more time than one CPU can give, its threads must be at it together.

use super::fields::{Field, Fields};
use crate::analysis::sharing::evidence::{Uses, total};
use crate::analysis::sharing::rate::Rate;
use crate::analysis::sharing::thresholds::*;
use crate::model::facts::Source;
use crate::profile::Profile;
use crate::profile::line::Tally;

/// Whether the first read of a probe often had to fetch the line.
fn is_taken(tally: Tally) -> bool {
    Rate::of(tally.slow_loads.into(), tally.probes.into()).is_surely_at_least(MIN_FALSE_RATE)
}

pub fn is_shown(profile: &Profile, uses: &Uses<'_>) -> bool {
    let (Source::Timer, Some(period_ns)) = (profile.run.source, profile.run.timer_period_ns) else {
        return false;
    };
    let busy = uses.iter().map(|(_, tally)| **tally).filter(|tally| tally.times_seen >= MIN_EVIDENCE);
    let windows = busy.sum::<Tally>().windows;
    let ticks = profile.window_scale.time_in(windows) as f64 / period_ns as f64;
    // A sample probes one line at most, so one CPU gives at most one probe for each tick.
    let is_enough = |tally: Tally| {
        let probes = f64::from(tally.probes);
        let cpus: f64 = if is_taken(tally) { MIN_CPUS_OF_TAKEN_FIELD } else { 1.0 };
        probes - DEVIATIONS * probes.sqrt() > cpus * ticks
    };
    let all: Tally = total(uses);
    if windows.count() == 0 || !is_enough(all) {
        return false;
    }
    // The store that ends a wait is seldom sampled, so a few will do if the line was found taken.
    let min_writes = |field: &Field| {
        if is_taken(all) { MIN_EVENTS } else { (MIN_SHARE_OF_WRITES * field.uses()).max(MIN_EVIDENCE as f64) }
    };
    Fields::of(profile, uses).iter().any(|fields| {
        // Writes that belong to an earlier or a later phase of the program say nothing of this one.
        let is_written_throughout =
            |field: &Field| 2 * field.written_in.without_gaps().common(windows) > windows.count();
        let common: u64 = fields.mask(|field| {
            field.has_several_users() && field.writes() >= min_writes(field) && is_written_throughout(field)
        });
        let on_them = fields.accesses.iter().filter(|access| fields.all[access.field].mask & common != 0);
        is_enough(on_them.map(|access| access.tally).filter(|tally| tally.windows.is_within(windows)).sum())
    })
}
