//! Why a run that shows no problem may still have one.

use super::samples::share;
use super::sharing::{Lines, MIN_PARALLEL_TICKS, MIN_SHARE, Reason, Verdict};
use crate::model::chunk::SiteId;
use crate::model::facts::Source;
use crate::profile::Profile;
use crate::profile::coverage::SiteCoverage;

/// With fewer samples, a line that has 5% of the time is seen too seldom for a verdict.
const MIN_SAMPLES: u64 = 200;
/// A shorter run is mostly start-up.
const MIN_WINDOWS: u64 = 3;
/// Samples are lost in bursts, so past this a whole phase of the program may be missing.
const MAX_LOST_PERCENT: u64 = 10;
/// If more of all samples have no address, in all or at one instruction, a contended line could be among them.
const MAX_HIDDEN_SHARE: f64 = 0.25;
const MAX_HIDDEN_SHARE_OF_SITE: f64 = 0.1;
/// Threads with less of the samples could not have contended for much.
const MIN_PERCENT_OF_BUSY_THREAD: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    FirstTouchesOnly,
    Incomplete,
    SeveralRuns,
    TooShort,
    SamplesLost,
    FewAddresses,
    /// Filters hid every line. It says which of them were given.
    Filtered {
        phys: bool,
        node: bool,
        memory: bool,
    },
    /// The run could have shown any other diagnosis.
    Sharing(SharingDoubt),
    /// The same for the diagnoses of a wait, and for page faults. [`Doubt::of`] never gives these, or the last.
    Wait(WaitDoubt),
    NoPaging,
    /// This percentage of the time was paging that did not last.
    StartUp(u8),
}

/// Why the time that waits for memory is not known well enough. Each number is a percentage of all time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitDoubt {
    NoProbes,
    UnsteadyClock,
    InKernel(u8),
    Bandwidth(u8),
    Unreached(u8),
    Contended(u8),
    WideInterval,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharingDoubt {
    OneCpu,
    OneThread,
    MemoryLimit,
    MappingUnknown,
    WriterNotSampled,
    BytesOrTimingUnknown,
}

impl Doubt {
    pub fn of(profile: &Profile, lines: &Lines<'_>) -> Option<Self> {
        let (totals, filter) = (&profile.totals, &profile.filter);
        let has_warning = |code: &str| profile.warnings.iter().any(|warning| warning.code == code);
        Some(if profile.run.source == Source::Faults {
            Self::FirstTouchesOnly
        } else if has_warning("recording-incomplete") {
            Self::Incomplete
        } else if has_warning("trailing-data") {
            Self::SeveralRuns
        } else if totals.samples() < MIN_SAMPLES || profile.duration_ns < MIN_WINDOWS * profile.run.window_ns
        {
            Self::TooShort
        } else if totals.lost > totals.samples() * MAX_LOST_PERCENT / 100 {
            Self::SamplesLost
        } else if has_few_addresses(profile) {
            Self::FewAddresses
        } else if lines.judged.is_empty() && !profile.lines.is_empty() {
            let (phys, node, memory) =
                (filter.phys.is_some(), !filter.nodes.is_empty(), filter.memory.is_some());
            Self::Filtered { phys, node, memory }
        } else {
            Self::Sharing(sharing_doubt(profile, lines)?)
        })
    }
}

fn has_few_addresses(profile: &Profile) -> bool {
    let (sites, total) = (&profile.coverage.sites, profile.totals.samples() as f64);
    let at_one_site = sites.iter().filter(|(id, _)| **id != SiteId(0)).map(|(_, site)| site.hidden()).max();
    sites.values().map(SiteCoverage::hidden).sum::<u64>() as f64 > MAX_HIDDEN_SHARE * total
        || at_one_site.unwrap_or(0) as f64 > MAX_HIDDEN_SHARE_OF_SITE * total
}

fn sharing_doubt(profile: &Profile, lines: &Lines<'_>) -> Option<SharingDoubt> {
    let has_hot = |reason: Reason| {
        let mut hot = lines.judged.iter().filter(|line| share(profile, line.tally.weight) >= MIN_SHARE);
        hot.any(|line| line.verdict == Verdict::Unknown && line.reason == reason)
    };
    if profile.parallel_ticks() < MIN_PARALLEL_TICKS {
        Some(if has_several_busy_threads(profile) { SharingDoubt::OneCpu } else { SharingDoubt::OneThread })
    } else if has_dropped_hot_uses(profile) {
        Some(SharingDoubt::MemoryLimit)
    } else if has_hot(Reason::MappingUnknown) {
        Some(SharingDoubt::MappingUnknown)
    } else if profile.has_probes() && has_hot(Reason::BytesUnknown) {
        Some(SharingDoubt::WriterNotSampled)
    } else if has_hot(Reason::WindowTooLong) || has_hot(Reason::BytesUnknown) {
        Some(SharingDoubt::BytesOrTimingUnknown)
    } else {
        None
    }
}

pub fn has_dropped_hot_uses(profile: &Profile) -> bool {
    let weights = profile.dropped_uses.values().map(|dropped| dropped.folded.weight);
    share(profile, weights.fold(0, u64::saturating_add)) >= MIN_SHARE
}

/// Any number of threads may share the time, so it goes by what the busiest leaves to the others.
pub fn has_several_busy_threads(profile: &Profile) -> bool {
    let samples = || profile.coverage.threads.values().map(|thread| thread.samples);
    let (all, busiest) = (samples().sum::<u64>(), samples().max().unwrap_or(0));
    (all - busiest) * 100 >= all.max(1) * MIN_PERCENT_OF_BUSY_THREAD
}
