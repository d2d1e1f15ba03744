//! Stops following data mappings while some CPU changes them in a storm.
//!
//! The hooks and perf's records slow each `mmap` on the machine, whoever calls it. Without them, each sample finds its own
//! mappings instead. That cannot tell private memory from what had its address before, so following is tried again.

use std::mem::offset_of;

use physaddr_common::abi::{Control, FoundMapping, Mailbox};

use super::gauge::Gauge;
use super::programs::Programs;
use super::sideband::Sideband;
use super::unmaps::region_of;
use crate::sys::monotonic_ns;

/// With the records that go with them, this many runs of the hooks take about 1% of a CPU in a VM.
const RUNS_PER_S: u64 = 20_000;
/// Enough for a large program to start.
const BURST: u64 = 5_000;
/// The pause doubles for as long as each try meets the storm again.
const MIN_PAUSE_NS: u64 = 500_000_000;
const MAX_PAUSE_NS: u64 = 8_000_000_000;

pub struct Storms {
    /// `None` during a pause.
    gauge: Option<Gauge>,
    /// When the latest pause ends, and its length, which is 0 once the storms are over.
    resumes_ns: u64,
    pause_ns: u64,
}

fn runs(programs: &Programs) -> impl Iterator<Item = u64> {
    programs.cpu_states().map(|state| state.mapping_hook_runs)
}

/// Samples go on finding their mappings until the storms are over, and what they hid is then read from `/proc`.
fn set_finding(programs: &Programs, is_on: bool) {
    programs.control.write(offset_of!(Control, finds_mappings), &u64::from(is_on));
}

fn new_gauge(programs: &Programs) -> Option<Gauge> {
    Some(Gauge::new(RUNS_PER_S, BURST, runs(programs), monotonic_ns()))
}

/// Has BPF find the mapping of physaddr's own code.
fn can_find_mappings(programs: &mut Programs) -> bool {
    let address = can_find_mappings as *const () as u64;
    let is_found: bool = programs.offsets.mm_tree_root != physaddr_common::abi::ABSENT
        && programs.load_raw("find_mapping").is_ok()
        && programs.run("find_mapping", [address, 0], None) == Some(0);
    let region = region_of(&programs.mailbox.read::<FoundMapping>(offset_of!(Mailbox, words)));
    is_found && region.executable && !region.writable && !region.shared && region.inode != 0
}

impl Storms {
    /// `None` if samples cannot find their mappings on this kernel.
    pub fn new(programs: &mut Programs) -> Option<Self> {
        let is_able: bool = can_find_mappings(programs);
        log::info!("samples {} find their mappings", if is_able { "can" } else { "cannot" });
        is_able.then(|| Self { gauge: new_gauge(programs), resumes_ns: 0, pause_ns: 0 })
    }

    pub fn review(&mut self, sideband: &mut Sideband, programs: &mut Programs) {
        let now_ns: u64 = monotonic_ns();
        match &mut self.gauge {
            Some(gauge) => {
                if !gauge.is_exceeded(runs(programs), now_ns) {
                    if self.pause_ns != 0 && now_ns - self.resumes_ns > MAX_PAUSE_NS {
                        self.pause_ns = 0;
                        sideband.note_gap(now_ns);
                        set_finding(programs, false);
                    }
                    return;
                }
                let is_same_storm: bool = now_ns - self.resumes_ns < self.pause_ns;
                self.pause_ns =
                    if is_same_storm { MAX_PAUSE_NS.min(2 * self.pause_ns) } else { MIN_PAUSE_NS };
                (self.gauge, self.resumes_ns) = (None, now_ns + self.pause_ns);
                log::info!("mappings change too often to be followed, so samples find their own");
                set_finding(programs, true);
                sideband.pause_data();
            }
            None if now_ns >= self.resumes_ns => {
                self.gauge = new_gauge(programs);
                sideband.resume_data(programs);
            }
            None => {}
        }
    }
}
