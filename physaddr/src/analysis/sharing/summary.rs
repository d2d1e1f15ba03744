//! The figures that a report gives for a line's probes.

use physaddr_common::probe::WATCH_NS;
use serde::Serialize;

use super::evidence::{Uses, total};
use super::probes;
use super::thresholds::MIN_EVENTS;
use crate::profile::Profile;
use crate::profile::line::Line;

/// About what a line takes to come from another core, which bounds how often a stalled CPU can have got it.
const HANDOFF_NS: f64 = 60.0;

/// What probes saw while the sampled CPU was stopped.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Contention {
    pub probes: u64,
    pub changed: u64,
    pub slow_loads: u64,
    /// Changed words, summed over the probes: the sampled access's own, and others.
    pub own_words: u64,
    pub other_words: u64,
    /// Nothing changed, and yet the line was taken away again and again.
    pub silent: u64,
    pub estimated_handoffs_per_s: f64,
}

/// `None` if the line was never probed.
pub fn summary(profile: &Profile, line: &Line, uses: &Uses<'_>) -> Option<Contention> {
    let (tally, changes) = (total(uses), probes::changes(profile, uses));
    let (period_ns, probes) = (profile.run.timer_period_ns? as f64, f64::from(tally.probes));
    if tally.probes == 0 {
        return None;
    }
    let is_noise = (changes.changed as f64) < MIN_EVENTS && !probes::has_silent_writes(&changes, tally);
    let writes_per_ns = if is_noise { 0.0 } else { changes.busy_rounds as f64 / (probes * WATCH_NS as f64) };
    // The line changes hands no more often than another CPU writes it, nor than its users have time to wait for it.
    let span_ns =
        (line.seen_ns.saturating_sub(line.first_ns) + profile.run.window_ns.min(profile.duration_ns)) as f64;
    let cpus_waiting = (tally.placed().samples as f64).max(probes) * period_ns / span_ns.max(period_ns);
    Some(Contention {
        probes: tally.probes.into(),
        changed: changes.changed,
        slow_loads: tally.slow_loads.into(),
        own_words: changes.own,
        other_words: changes.words.iter().sum(),
        silent: changes.silent,
        estimated_handoffs_per_s: (writes_per_ns.min(cpus_waiting / HANDOFF_NS) * 1e9).round(),
    })
}
