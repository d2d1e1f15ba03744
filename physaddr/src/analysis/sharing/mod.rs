//! Decides whether each line is shared, and how. It imports nothing from the rest of `analysis`.

mod coincidence;
mod contention;
mod handoffs;
mod lines;
pub mod suspects;
mod thresholds;
mod unseen;
mod verdict;

pub use self::contention::{Contention, summary};
pub use self::lines::{JudgedLine, Lines, Uses};
pub use self::thresholds::gaps::MIN_HIDDEN_SAMPLES;
pub use self::thresholds::probes::{LOCK_BYTES, MIN_EVENTS, MIN_SLOW_LOADS_PER_WRITE};
pub use self::thresholds::{MIN_HOT_SHARE, MIN_PARALLEL_TICKS};
pub use self::verdict::{Judgement, Reason, Verdict, bytes_of};
