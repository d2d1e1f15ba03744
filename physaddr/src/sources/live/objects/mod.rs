//! Looks at the memory around a window's addresses, for what only a running program can say of them.

mod java;
mod kernel;
mod memory;

use std::time::Duration;

use physaddr_common::abi;
use rustc_hash::FxHashMap;

use self::java::Jvm;
use self::kernel::Kernel;
use crate::capture::programs::Programs;
use crate::model::chunk::ProcessId;
use crate::model::event::Event;
use crate::sources::attribute::Attributor;
use crate::sys::credit::Credit;

const CREDIT: Duration = Duration::from_millis(50);
const MAX_PROCESSES: usize = 4096;

/// A count as the kernel gave it, and as its chunk will have it.
type Pair<'a> = (&'a abi::Count, &'a mut Event);

pub struct Objects {
    /// With when to look again. `None` for a process that is no JVM that we know.
    jvms: FxHashMap<ProcessId, (u64, Option<Box<Jvm>>)>,
    kernel: Option<Kernel>,
    credit: Credit,
}

impl Objects {
    pub fn new(programs: &Programs) -> Self {
        Self { jvms: FxHashMap::default(), kernel: Kernel::find(programs), credit: Credit::new(CREDIT) }
    }

    pub fn describe(
        &mut self,
        raw: &[abi::Count],
        events: &mut [Event],
        attributor: &mut Attributor,
        programs: &mut Programs,
    ) {
        let (mut in_kernel, mut by_process) = (Vec::new(), FxHashMap::<ProcessId, Vec<Pair<'_>>>::default());
        for (raw, count) in raw.iter().zip(events) {
            if count.access().is_some_and(|access| access.virt.is_kernel()) {
                in_kernel.extend(count.access_mut().map(|access| (raw, access)));
            } else if raw.key.tables() != 0 {
                by_process
                    .entry(attributor.spaces.at(raw.key.pid, raw.first_ns).id)
                    .or_default()
                    .push((raw, count));
            }
        }
        if self.jvms.len() > MAX_PROCESSES {
            self.jvms.retain(|id, _| by_process.contains_key(id));
        }
        for (process, mut pairs) in by_process {
            let (retry_ns, jvm) = self.jvms.entry(process).or_default();
            if jvm.is_none() {
                *jvm = Jvm::find(pairs[0].0, retry_ns, attributor, programs).map(Box::new);
            }
            match jvm {
                Some(jvm) => jvm.describe(&mut pairs, attributor, programs, &mut self.credit),
                None => {}
            }
        }
        if let Some(kernel) = &mut self.kernel {
            kernel.describe(&mut in_kernel, attributor, programs, &mut self.credit);
        }
    }
}
