//! `physaddr try`: what the runs with and without a change say of its gain.

mod interval;
mod outcome;
mod plan;
mod reading;
mod trial;

pub use self::interval::{Conclusion, Interval};
pub use self::outcome::{Effect, Experiment, may_run_for_set_time};
pub use self::plan::{Caveat, Change, Plan, Variables};
pub use self::reading::{Peaks, Reading, Skip};
pub use self::trial::{GainGate, Trial};

#[cfg(test)]
mod tests;
