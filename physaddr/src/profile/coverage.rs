//! Where the samples were taken, with an address or without, and how much of each thread's time has none.

use physaddr_common::abi::Op;
use physaddr_common::arch::is_kernel;
use physaddr_common::skip::{Skip, Standing};
use rustc_hash::FxHashMap;

use crate::model::chunk::{SiteId, ThreadId};
use crate::model::event::{Event, Sample};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Time {
    pub samples: u64,
    pub weight: u64,
}

impl std::ops::AddAssign for Time {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.weight = self.weight.saturating_add(other.weight);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SiteCoverage {
    /// Every sample that was taken here, as perf would count it.
    pub cpu: Time,
    /// At this access, with no address.
    pub unaddressed: Time,
    /// Those of them for which the access's next address is known.
    pub with_successor: u64,
    /// Taken here, after an instruction that is not certain.
    pub unresolved: u64,
    /// The weight of those taken after an instruction with no access.
    pub off_memory_weight: u64,
    /// A bit for each word of a line at which its access was seen, in a sample or as a witness.
    pub words_seen: u8,
}

impl SiteCoverage {
    /// The samples that may have been on any line at all.
    pub fn hidden(&self) -> u64 {
        self.unaddressed.samples.saturating_sub(self.with_successor) + self.unresolved
    }
}

/// Of user code alone, since the kernel's time is seldom on a thread's own data.
#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadCoverage {
    pub samples: u64,
    pub hidden: u64,
    /// Those of the hidden samples that are not known to be reads.
    pub hidden_writes: u64,
    /// Its writes with an address, as samples or witnesses. This alone includes the kernel's code.
    pub writes_seen: u64,
    pub has_stall_probes: bool,
}

#[derive(Debug, Default)]
pub struct Coverage {
    pub sites: FxHashMap<SiteId, SiteCoverage>,
    pub threads: FxHashMap<ThreadId, ThreadCoverage>,
}

impl Coverage {
    pub fn add(&mut self, event: &Event, sample: &Sample) {
        let word: u8 = sample.address.access().map_or(0, |access| 1 << (access.virt.0 / 8 % 8));
        if sample.samples == 0 {
            self.sites.entry(event.site).and_modify(|site| site.words_seen |= word);
            return;
        }
        let time = Time { samples: sample.samples.into(), weight: sample.weight };
        let taken_at = if sample.callee == SiteId(0) { event.site } else { sample.callee };
        let site: &mut SiteCoverage = self.sites.entry(taken_at).or_default();
        site.cpu += time;
        site.words_seen |= word;
        let is_hidden = match sample.address.skip().map(Skip::standing) {
            None => false,
            Some(Standing::NotOnMemory) => {
                let weight: &mut u64 = &mut self.sites.entry(taken_at).or_default().off_memory_weight;
                *weight = weight.saturating_add(time.weight);
                false
            }
            Some(Standing::Unresolved) => {
                self.sites.entry(taken_at).or_default().unresolved += time.samples;
                true
            }
            Some(Standing::Unaddressed) => {
                let has_successor = sample.address.access().is_some();
                let site = self.sites.entry(event.site).or_default();
                site.unaddressed += time;
                site.with_successor += time.samples * u64::from(has_successor);
                !has_successor
            }
        };
        if !is_kernel(event.ip.0) {
            let (_, op) = sample.address.size_and_op();
            let thread = self.threads.entry(event.thread).or_default();
            thread.samples += time.samples;
            thread.hidden += time.samples * u64::from(is_hidden);
            thread.hidden_writes += time.samples * u64::from(is_hidden && op != Op::Read);
        }
    }
}
