//! The time that waits for memory. `rates` turns timed loads into a rate for each access, `estimator` applies those to
//! any samples, and `run` says whether the whole run's figure is certain enough to act on.

mod estimator;
mod rates;
mod run;
mod wait;

pub use self::estimator::Stalls;
pub use self::run::{MIN_SHARE_OF_PROBLEM, RunWait, start_up_share};
pub use self::wait::{Basis, Estimate, Level, Wait};
