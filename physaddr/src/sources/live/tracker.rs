//! Keeps the picture of live processes true: from records first, and from `/proc` where they fall short.

use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};

use physaddr_common::abi::Key;
use rustc_hash::FxHashMap;

use crate::capture::programs::Programs;
use crate::capture::sideband::Sideband;
use crate::model::address::VirtAddr;
use crate::model::chunk::ProcessId;
use crate::sources::attribute::Attributor;
use crate::sys::target_files::FileRoot;
use crate::sys::{monotonic_ns, thread_time_ns};
use crate::tasks::maps::Reading;
use crate::tasks::procfs::{self, Wanted};
use crate::tasks::spaces::Space;

/// The least time between reads of one process's maps, when an address is in none of them.
const RETRY_NS: u64 = 50_000_000;
/// How often to look for changes that left no record, and the time that may take in each window.
const REVIEW_NS: u64 = 1_000_000_000;
const REVIEW_BUDGET_NS: u64 = 2_000_000;
/// A process with many mappings is read less often: after this many times what its last reading took.
const RETRY_PER_COST: u64 = 8;
const REVIEW_PER_COST: u64 = 500;

/// A sample's key, its time, and an address that it needs.
pub type Need<'a> = (&'a Key, u64, VirtAddr);

pub struct Tracker {
    pub sideband: Sideband,
    pub attributor: Attributor,
    /// Processes in one container share a descriptor.
    roots: FxHashMap<(u64, u64), Weak<FileRoot>>,
    pub was_denied: bool,
    pub has_lost_records: bool,
}

impl Tracker {
    pub fn new(sideband: Sideband, mut attributor: Attributor) -> Self {
        attributor.spaces.can_read_again = true;
        Self { sideband, attributor, roots: FxHashMap::default(), was_denied: false, has_lost_records: false }
    }

    /// For the command, before it runs. Its fork would be taken for a stranger's, since physaddr itself is not followed.
    pub fn introduce(&mut self, pid: u32) {
        self.poll();
        self.attributor.spaces.latest(pid);
    }

    pub fn adopt(&mut self, pid: u32) {
        self.was_denied |= describe(self.attributor.spaces.latest(pid), &mut self.roots)
            .is_err_and(|error| is_denied(&error));
    }

    fn poll(&mut self) {
        let spaces = &mut self.attributor.spaces;
        if let Some(whole_until_ns) = self.sideband.poll(spaces) {
            self.has_lost_records = true;
            spaces.distrust(whole_until_ns..monotonic_ns(), procfs::exists);
        }
    }

    /// Records from `cpu` were missed for some time after `since_ns`.
    pub fn reopen_sideband(&mut self, cpu: u32, since_ns: u64) -> anyhow::Result<()> {
        if !self.sideband.is_inherited {
            self.poll();
            self.sideband.reopen(cpu)?;
            self.attributor.spaces.distrust(since_ns..monotonic_ns(), procfs::exists);
        }
        Ok(())
    }

    pub fn review_jit_code(&mut self, programs: &Programs) {
        let Attributor { spaces, catalog, .. } = &mut self.attributor;
        let rewrites = &mut catalog.binaries.rewrites;
        for page in rewrites.due(monotonic_ns()) {
            // A dead process's frame is soon another's.
            if spaces.is_alive(page.pid, page.process)
                && let Some(code) = programs.peek_frame(page.frame)
            {
                rewrites.note_code(page, &code, monotonic_ns());
            }
        }
    }

    /// Brings the processes of these samples up to date.
    pub fn prepare<'a>(&mut self, samples: impl Iterator<Item = Need<'a>> + Clone, changed_after_ns: u64) {
        self.poll();
        let (now, spaces) = (monotonic_ns(), &mut self.attributor.spaces);
        spaces.make_room();
        let samples = samples.filter(|(key, ..)| key.pid != 0);
        for (key, time_ns, _) in samples.clone().filter(|(key, ..)| key.tables() != 0) {
            spaces.note_tables(key.pid, time_ns, key.tables());
        }
        let mut due = FxHashMap::<u32, (u64, Vec<VirtAddr>)>::default();
        for (&Key { pid, .. }, time_ns, address) in samples {
            let space = spaces.at(pid, time_ns);
            let age = space.read_ns.map_or(u64::MAX, |read_ns| now.saturating_sub(read_ns));
            if space.has_ended_since(time_ns) && space.read_ns.is_some() && !space.maps.is_doubted() {
                continue;
            }
            let is_user = address != VirtAddr(0) && !address.is_kernel();
            let is_urgent: bool = space.maps.is_partial || space.maps.has_surprise();
            let retry_ns = (space.read_cost_ns * RETRY_PER_COST).max(if is_urgent { 0 } else { RETRY_NS });
            let is_unknown = || space.maps.has_surprise() || space.maps.region_at(address, time_ns).is_none();
            if age == u64::MAX || (age >= retry_ns && is_user && is_unknown()) {
                let (urgency, addresses) = due.entry(pid).or_default();
                *urgency = u64::MAX;
                addresses.extend(is_user.then_some(address));
            } else if age >= REVIEW_NS.max(space.read_cost_ns * REVIEW_PER_COST) && !space.maps.is_partial {
                due.entry(pid).or_insert((age, Vec::new()));
            }
        }
        let mut due: Vec<(u32, (u64, Vec<VirtAddr>))> = due.into_iter().collect();
        due.sort_unstable_by_key(|(_, (urgency, _))| std::cmp::Reverse(*urgency));
        let affordable = (due.into_iter())
            .filter(|(_, (urgency, _))| *urgency == u64::MAX || monotonic_ns() - now < REVIEW_BUDGET_NS);
        self.refresh(affordable.map(|(pid, (_, addresses))| (pid, addresses)), changed_after_ns);
    }

    /// Each is a pid, and the addresses whose mappings it must have even if there is no room for the rest.
    pub fn refresh(&mut self, processes: impl Iterator<Item = (u32, Vec<VirtAddr>)>, changed_after_ns: u64) {
        let mut room = None;
        let readings: Vec<(u32, ProcessId, Reading)> = processes
            .map(|(pid, addresses)| {
                let room = room.get_or_insert_with(|| self.attributor.spaces.room());
                (pid, self.attributor.spaces.latest(pid).id, self.read(pid, addresses, room))
            })
            .collect();
        if !readings.is_empty() {
            // The records of whatever happened during the reads overrule them.
            self.poll();
        }
        for (pid, id, reading) in readings {
            let spaces = &mut self.attributor.spaces;
            if spaces.latest(pid).id == id {
                spaces.reconcile(pid, reading, changed_after_ns);
            }
            spaces.give_up_on_past_of(pid);
        }
    }

    fn read(&mut self, pid: u32, mut addresses: Vec<VirtAddr>, room: &mut usize) -> Reading {
        let (time_ns, started_ns) = (monotonic_ns(), thread_time_ns());
        let space = self.attributor.spaces.latest(pid);
        let (known, is_first) = (space.maps.entries(), space.read_ns.is_none());
        addresses.sort_unstable();
        let is_addresses_only = space.maps.is_partial && !is_first && !space.maps.is_doubted();
        let max_others = if space.maps.is_partial { 0 } else { *room + known };
        let reading = procfs::regions(pid, Wanted { addresses: &addresses, max_others, is_addresses_only });
        space.read_cost_ns = thread_time_ns() - started_ns;
        if reading.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) && !procfs::exists(pid) {
            // Its exit may have been recorded before we knew of it.
            space.end(time_ns);
        }
        self.was_denied |= reading.as_ref().is_err_and(is_denied);
        if is_first {
            self.adopt(pid);
        }
        let reading = reading.unwrap_or(Reading::empty(time_ns));
        *room = room.saturating_sub(reading.regions.len().saturating_sub(known));
        reading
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
    if let Some(ids) = procfs::container(pid) {
        [space.container, space.pod] = ids;
    }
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
