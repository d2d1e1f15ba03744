//! Keeps the picture of live processes true: from records first, and from `/proc` where they fall short.

use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};

use physaddr_common::arch::is_kernel;
use rustc_hash::FxHashMap;

use super::programs::Programs;
use super::sideband::{Records, Sideband};
use crate::names::attribute::Attributor;
use crate::names::procfs;
use crate::names::region::Region;
use crate::names::spaces::Space;
use crate::names::target_files::FileRoot;
use crate::profile::chunk::ProcessId;
use crate::sys::monotonic_ns;

/// The least time between reads of one process's maps, when an address is in none of them.
const RETRY_NS: u64 = 50_000_000;
/// How often to look for what `mremap` has changed, and the time that may take in each window.
const REVIEW_NS: u64 = 1_000_000_000;
const REVIEW_BUDGET_NS: u64 = 2_000_000;

struct Reading {
    space: ProcessId,
    pid: u32,
    time_ns: u64,
    regions: Vec<Region>,
}

pub struct Tracker {
    pub sideband: Sideband,
    pub attributor: Attributor,
    /// Processes in one container share a descriptor.
    roots: FxHashMap<(u64, u64), Weak<FileRoot>>,
    pub was_denied: bool,
    pub has_lost_records: bool,
}

impl Tracker {
    pub fn new(sideband: Sideband, attributor: Attributor) -> Self {
        Self { sideband, attributor, roots: FxHashMap::default(), was_denied: false, has_lost_records: false }
    }

    pub fn adopt(&mut self, pid: u32) {
        self.was_denied |= describe(self.attributor.spaces.latest(pid), &mut self.roots)
            .is_err_and(|error| is_denied(&error));
    }

    fn poll(&mut self) {
        let spaces = &mut self.attributor.spaces;
        if self.sideband.poll(spaces) == Records::SomeLost {
            self.has_lost_records = true;
            spaces.distrust(monotonic_ns(), procfs::exists);
        }
    }

    pub fn review_jit_code(&mut self, programs: &Programs) {
        let Attributor { spaces, catalog, .. } = &mut self.attributor;
        let rewrites = &mut catalog.binaries.rewrites;
        for page in rewrites.due(monotonic_ns()) {
            // A dead process's frame is soon another's.
            let is_alive = spaces.is_alive(page.pid, page.process);
            if let Some(code) = is_alive.then(|| programs.peek_frame(page.frame)).flatten() {
                rewrites.note_code(page, &code, monotonic_ns());
            }
        }
    }

    /// Brings the processes of these samples up to date. Each is a pid, a time and an address.
    pub fn prepare(&mut self, samples: impl Iterator<Item = (u32, u64, u64)>, changed_after_ns: u64) {
        self.poll();
        let now = monotonic_ns();
        let mut due = FxHashMap::<u32, u64>::default();
        for (pid, time_ns, address) in samples.filter(|(pid, ..)| *pid != 0) {
            let space = self.attributor.spaces.at(pid, time_ns);
            let age = space.read_ns.map_or(u64::MAX, |read_ns| now.saturating_sub(read_ns));
            if age < RETRY_NS || !space.is_alive() && space.read_ns.is_some() {
                continue;
            }
            if age == u64::MAX
                || (address != 0 && !is_kernel(address) && space.region_at(address, time_ns).is_none())
            {
                due.insert(pid, u64::MAX);
            } else if age >= REVIEW_NS {
                due.entry(pid).or_insert(age);
            }
        }
        let mut due: Vec<(u32, u64)> = due.into_iter().collect();
        due.sort_unstable_by_key(|(_, age)| std::cmp::Reverse(*age));
        let affordable =
            due.into_iter().filter(|(_, age)| *age == u64::MAX || monotonic_ns() - now < REVIEW_BUDGET_NS);
        self.refresh(affordable.map(|(pid, _)| pid), changed_after_ns);
    }

    pub fn refresh(&mut self, pids: impl Iterator<Item = u32>, changed_after_ns: u64) {
        let readings: Vec<Reading> = pids.map(|pid| self.read(pid)).collect();
        if !readings.is_empty() {
            // The records of whatever happened during the reads overrule them.
            self.poll();
        }
        for Reading { space, pid, time_ns, regions } in readings {
            let latest = self.attributor.spaces.latest(pid);
            if latest.id == space {
                latest.reconcile(regions, time_ns, changed_after_ns);
            }
        }
    }

    fn read(&mut self, pid: u32) -> Reading {
        let time_ns = monotonic_ns();
        let regions = procfs::regions(pid);
        self.was_denied |= regions.as_ref().is_err_and(is_denied);
        if self.attributor.spaces.latest(pid).read_ns.is_none() {
            self.adopt(pid);
        }
        let space = self.attributor.spaces.latest(pid);
        if regions.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) && !procfs::exists(pid) {
            // Its exit may have been recorded before we knew of it.
            space.end(time_ns);
        }
        Reading { space: space.id, pid, time_ns, regions: regions.unwrap_or_default() }
    }
}

fn is_denied(error: &io::Error) -> bool {
    error.kind() == ErrorKind::PermissionDenied
}

/// A process that has gone keeps what it inherited. Newer kernels show the maps with CAP_PERFMON alone, and
/// still refuse the root, which is the error here.
fn describe(space: &mut Space, roots: &mut FxHashMap<(u64, u64), Weak<FileRoot>>) -> io::Result<()> {
    let pid = space.pid;
    if let Some(name) = procfs::comm(pid, pid) {
        space.thread_names.entry(pid).or_insert(name);
    }
    space.container = procfs::container(pid).unwrap_or(space.container.take());
    space.heap_start = procfs::heap_start(pid).or(space.heap_start);
    space.ipc_namespace = procfs::ipc_namespace(pid).or(space.ipc_namespace);
    let root = FileRoot::at(format!("/proc/{pid}/root"))?;
    let identity = root.identity()?;
    roots.retain(|_, root| root.strong_count() > 0);
    let root = roots.get(&identity).and_then(Weak::upgrade).unwrap_or_else(|| Rc::new(root));
    roots.insert(identity, Rc::downgrade(&root));
    space.root = Some(root);
    Ok(())
}
