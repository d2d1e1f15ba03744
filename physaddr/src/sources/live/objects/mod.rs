//! Looks at the memory around a window's addresses, for what only a running program can say of them.

mod kernel;
mod memory;
mod process;
mod slabs;

use std::time::Duration;

use physaddr_common::abi::{Count, origin};
use rustc_hash::FxHashMap;

use self::kernel::Kernel;
pub use self::memory::Snapshot;
use self::process::ProcessNames;
use crate::capture::programs::Programs;
use crate::model::chunk::ProcessId;
use crate::model::event::Event;
use crate::sources::attribute::Attributor;
use crate::sys::credit::Credit;

const CREDIT: Duration = Duration::from_millis(50);
const MAX_PROCESSES: usize = 4096;

pub struct Objects {
    processes: FxHashMap<ProcessId, ProcessNames>,
    kernel: Option<Kernel>,
    credit: Credit,
}

impl Objects {
    pub fn new(programs: &Programs) -> Self {
        Self { processes: FxHashMap::default(), kernel: Kernel::find(programs), credit: Credit::new(CREDIT) }
    }

    pub fn describe(
        &mut self,
        counts: &[Count],
        events: &mut [Event],
        attributor: &mut Attributor,
        programs: &Programs,
    ) {
        let mut in_kernel = Vec::new();
        let mut by_process = FxHashMap::<ProcessId, Vec<(&Count, &mut Event)>>::default();
        // A stall probe's object may be gone, and its sample has the name.
        for (count, event) in counts.iter().zip(events).filter(|(count, _)| count.key.origin != origin::STALL)
        {
            if event.access().is_some_and(|access| access.virt.is_kernel()) {
                in_kernel.extend(event.access_mut().map(|access| (count, access)));
            } else if count.key.tables() != 0 {
                let process = attributor.spaces.at(count.key.pid, count.first_ns).id;
                by_process.entry(process).or_default().push((count, event));
            }
        }
        if self.processes.len() > MAX_PROCESSES {
            self.processes.retain(|id, _| by_process.contains_key(id));
        }
        for (process, mut events) in by_process {
            let names = self.processes.entry(process).or_default();
            names.describe(&mut events, attributor, programs, &mut self.credit);
        }
        if let Some(kernel) = &mut self.kernel {
            kernel.describe(&mut in_kernel, attributor, programs, &mut self.credit);
        }
    }
}
