//! Checks the estimate of the wait for memory on a loop whose wait is known: the same loop, on data that fits in L1,
//! takes only the time that is no wait.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};

use super::profile;
use crate::analysis::doubt::WaitDoubt;
use crate::capture::plan::{Plan, SourceChoice};
use crate::report::Report;
use crate::view::text::percent;

/// The first fits in any L1, and the second in no L2.
const SMALL_BYTES: usize = 8 << 10;
const LARGE_BYTES: usize = 32 << 20;
const WORDS_PER_LINE: usize = 8;
const STEPS: usize = 10_000;
const TIMED_ROUNDS: usize = 30;
const ENOUGH_SAMPLES: u64 = 300;
const MAX_ERROR: f64 = 0.25;

/// Each line has the index of the next, in an order that no prefetcher follows.
struct Chain {
    words: Vec<usize>,
    position: AtomicUsize,
}

impl Chain {
    fn new(bytes: usize) -> Self {
        let lines: usize = bytes / size_of::<usize>() / WORDS_PER_LINE;
        // This step visits every line, since their number is a power of two.
        let next = |line: usize| (line.wrapping_mul(0x5851_f42d) + 0x1405_7b7f) % lines;
        let words = (0..lines * WORDS_PER_LINE).map(|word| next(word / WORDS_PER_LINE) * WORDS_PER_LINE);
        Self { words: words.collect(), position: AtomicUsize::new(0) }
    }

    #[inline(never)]
    fn follow(&self) {
        let mut at: usize = self.position.load(Relaxed);
        for _ in 0..STEPS {
            at = self.words[at];
        }
        self.position.store(black_box(at), Relaxed);
    }

    fn cpu_seconds(&self) -> f64 {
        let started = clock_gettime(ClockId::ThreadCPUTime);
        (0..TIMED_ROUNDS).for_each(|_| self.follow());
        let ended = clock_gettime(ClockId::ThreadCPUTime);
        (ended.tv_sec - started.tv_sec) as f64 + (ended.tv_nsec - started.tv_nsec) as f64 / 1e9
    }
}

/// `None` if this machine's clock cannot time a load.
async fn estimate(chain: Chain) -> Result<Option<f64>> {
    let (plan, chain) = (Plan { source: SourceChoice::Timer, ..Plan::default() }, Arc::new(chain));
    let is_enough = |report: &Report| report.samples.total >= ENOUGH_SAMPLES;
    let report: Report = profile(plan, 1, move |_| chain.follow(), is_enough).await?;
    if report.wait_doubt == Some(WaitDoubt::UnsteadyClock) {
        return Ok(None);
    }
    let found =
        report.memory_stall.with_context(|| format!("{} samples gave no estimate", report.samples.total))?;
    Ok(Some(found.share))
}

/// `None` as for [`estimate`].
pub async fn try_stalls() -> Result<Option<String>> {
    let (small, large) = (Chain::new(SMALL_BYTES), Chain::new(LARGE_BYTES));
    let truth: f64 = (1.0 - small.cpu_seconds() / large.cpu_seconds()).max(0.0);
    let (Some(in_cache), Some(outside)) = (estimate(small).await?, estimate(large).await?) else {
        return Ok(None);
    };
    let [in_cache_text, outside_text, truth_text] = [in_cache, outside, truth].map(percent);
    let facts =
        format!("{in_cache_text} waits in 8 KiB; {outside_text} in 32 MiB, where it loses {truth_text}");
    ensure!(in_cache <= MAX_ERROR && (outside - truth).abs() <= MAX_ERROR, "the estimate is off: {facts}");
    Ok(Some(facts))
}
