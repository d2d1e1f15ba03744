//! A whole trial, and `--fail-on-gain`.

use super::outcome::Experiment;
use super::plan::{Caveat, Change};
use super::reading::Skip;
use crate::analysis::doubt::Doubt;
use crate::report::Report;

/// All that `try` found.
pub struct Trial {
    /// Of the run that was profiled.
    pub report: Report,
    pub experiments: Vec<Experiment>,
    /// What ended the trial early.
    pub stop: Option<Skip>,
}

#[derive(Clone, Copy, Debug)]
pub enum GainGate<'a> {
    Passed,
    Matched(&'a Experiment),
    /// With the experiment that is in doubt, unless the trial ended early.
    CannotTell(Option<&'a Experiment>),
    /// There is no experiment, and the profiled run could not have suggested one.
    TooShort,
}

impl Trial {
    /// physaddr's own changes may well break a command. That is no failure of the user's.
    pub fn has_command_failed(&self) -> bool {
        let of_user = self.experiments.iter().filter(|own| own.plan.change == Change::User);
        let mut skips = of_user.flat_map(|own| &own.skipped).chain(&self.stop);
        skips.any(Skip::is_failure)
    }

    pub fn gate(&self, max_speedup: f64) -> GainGate<'_> {
        if self.experiments.is_empty() && self.stop.is_none() && self.report.doubt == Some(Doubt::TooShort) {
            return GainGate::TooShort;
        }
        gate(&self.experiments, self.stop.is_some(), max_speedup)
    }
}

pub(super) fn gate(experiments: &[Experiment], is_cut_short: bool, max_speedup: f64) -> GainGate<'_> {
    let mut gate = if is_cut_short { GainGate::CannotTell(None) } else { GainGate::Passed };
    for own in experiments.iter().filter(|own| own.counts_for_gate()) {
        let is_in_doubt: bool = match own.speedup() {
            Some(_) if own.caveats().contains(&Caveat::Metric) => true,
            Some(speedup) if speedup.low > max_speedup => return GainGate::Matched(own),
            Some(speedup) => speedup.high > max_speedup || own.has_failed_to_apply(),
            None => false,
        };
        if is_in_doubt && matches!(gate, GainGate::Passed) {
            gate = GainGate::CannotTell(Some(own));
        }
    }
    gate
}
