//! Decides whether each line is shared, and how. "Verdicts" in `docs/how-it-works.md` explains the model.
//!
//! `lives` parts what used a line at different times. `probes`, or `no_probes` for an input without them, gives the
//! evidence on each part. `verdict` then decides, and nothing changes its answer.

mod evidence;
mod lines;
mod lives;
mod no_probes;
mod probes;
mod rate;
mod summary;
pub mod suspects;
mod thresholds;
mod unseen;
mod verdict;

pub use self::evidence::{Reason, Uses, bytes_of};
pub use self::lines::{JudgedLine, Lines};
pub use self::summary::{Contention, summary};
pub use self::thresholds::{MIN_EVENTS, MIN_EVIDENCE, MIN_PARALLEL_TICKS, MIN_SHARE};
pub use self::verdict::{Judgement, Verdict};
