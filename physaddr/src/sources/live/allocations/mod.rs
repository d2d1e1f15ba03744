//! `--allocations`: follows the target's heap, and gives each sample the call that allocated its address.
//!
//! Samples are not merged in the kernel then, so each is put in order among the allocator's calls by its own time.

mod blocks;
mod probes;
mod uprobes;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use physaddr_common::abi::{Allocation, Control, Count};
use rustc_hash::FxHashMap;

use self::blocks::Blocks;
use self::probes::{MAX_PROCESSES, Probes, Search};
use super::unwind::{StackCopy, Unwinder};
use crate::capture::programs::Programs;
use crate::capture::ring::HeapChange;
use crate::model::address::VirtAddr;
use crate::model::chunk::{ProcessId, SiteId, Warning};
use crate::model::event::Event;
use crate::sources::attribute::{Attributor, Context};
use crate::sources::binaries::Binaries;
use crate::sys::worker::Cause;
use crate::tasks::invoker::Invoker;

const MAX_FRAMES: usize = 10;
/// No code changed at this time, so the process is searched when it is next sampled.
const UNSEARCHED: u64 = u64::MAX;

#[derive(Default)]
pub struct Allocations {
    probes: Probes,
    blocks: Blocks,
    unwinder: Unwinder,
    /// For each process that has blocks or was searched for allocators: its pid, and when its code had last changed.
    searched: FxHashMap<ProcessId, (u32, u64)>,
    losses: u32,
    /// One for each of the ring's counts that has been followed.
    owners: Vec<SiteId>,
    failure: Option<anyhow::Error>,
}

impl Allocations {
    pub fn new(programs: &mut Programs) -> Result<Self> {
        Ok(Self { probes: Probes::load(programs)?, ..Self::default() })
    }

    /// Before the command runs, so that its first calls are seen.
    pub fn trace_command(&mut self, pid: u32, files: &[PathBuf], binaries: &mut Binaries) -> Result<()> {
        binaries.is_before_launch = true;
        let outcome = files.iter().try_for_each(|path| {
            binaries.open_path(path).map_or(Ok(()), |file| self.probes.add(pid, &file, 0, binaries).map(drop))
        });
        binaries.is_before_launch = false;
        outcome
    }

    /// Finds the allocators in whatever these processes have mapped since the last call.
    pub fn trace(&mut self, pids: impl Iterator<Item = u32>, attributor: &mut Attributor) -> Result<()> {
        let Attributor { spaces, catalog, .. } = attributor;
        let known = self.searched.len();
        self.searched.retain(|process, (pid, _)| spaces.is_alive(*pid, *process));
        if self.searched.len() < known {
            self.probes.remove_exited();
            self.blocks.keep_processes(|process| self.searched.contains_key(&process));
            if self.probes.has_left_any_out {
                // There may be room now, so every process is searched again.
                self.searched.values_mut().for_each(|(_, changed_ns)| *changed_ns = UNSEARCHED);
            }
        }
        for pid in pids.filter(|pid| *pid != 0) {
            let space = &*spaces.latest(pid);
            let version = (pid, space.maps.code_changed_ns);
            if !space.is_alive() || self.searched.insert(space.id, version) == Some(version) {
                continue;
            }
            for placed in space.maps.code().filter(|placed| placed.region.has_file()) {
                let opened = catalog.binaries.of_region(space, placed);
                let search = match &opened.files.elf {
                    Some(file) => self.probes.add(pid, file, opened.files.device, &mut catalog.binaries)?,
                    None if opened.files.failure == Some(Cause::Stalled) => Search::Stalled,
                    None => Search::Done,
                };
                if search == Search::Stalled {
                    self.searched.insert(space.id, (pid, UNSEARCHED));
                }
            }
        }
        Ok(())
    }

    /// Applies the changes in order, and finds the owners of the counts that have come since the last call.
    pub fn follow(
        &mut self,
        changes: Vec<HeapChange>,
        counts: &[Count],
        programs: &Programs,
        attributor: &mut Attributor,
    ) {
        let mut waiting: Vec<usize> = (self.owners.len()..counts.len()).collect();
        waiting.sort_unstable_by_key(|index| std::cmp::Reverse(counts[*index].first_ns));
        self.owners.resize(counts.len(), SiteId(0));
        for HeapChange { event, allocation } in changes {
            self.note_losses(event.losses);
            while let Some(index) = waiting.pop_if(|index| counts[*index].first_ns < event.time_ns) {
                self.owners[index] = self.owner(&counts[index], attributor).unwrap_or_default();
            }
            let (space, address) =
                (&*attributor.spaces.at(event.pid, event.time_ns), VirtAddr(event.address));
            let Some(Allocation { top, stack: words, bytes, .. }) = allocation.as_deref() else {
                self.blocks.free(space.id, address);
                continue;
            };
            let copy = StackCopy { top, words, time_ns: event.time_ns, is_after_call: true };
            let frames = self.unwinder.unwind(&copy, MAX_FRAMES, space, &mut attributor.catalog).frames;
            let outside = frames.iter().skip_while(|code| code.is_library);
            let mut stack: Vec<VirtAddr> = outside.map(|code| code.ip).collect();
            if stack.is_empty() {
                stack.push(VirtAddr(top.ip));
            }
            self.searched.entry(space.id).or_insert((event.pid, UNSEARCHED));
            self.blocks.allocate(space.id, address, *bytes, event.time_ns, &stack);
        }
        self.note_losses(programs.control.read::<Control>(0).lost_heap_events as u32);
        for index in waiting {
            self.owners[index] = self.owner(&counts[index], attributor).unwrap_or_default();
        }
    }

    /// Gives each event the owner that was found for its count, and traces the processes that were sampled.
    pub fn finish_chunk(
        &mut self,
        counts: &[Count],
        events: &mut [Event],
        attributor: &mut Attributor,
        is_last: bool,
    ) {
        for (event, owner) in events.iter_mut().zip(self.owners.drain(..)) {
            if let Some(access) = event.access_mut() {
                access.allocation = owner;
            }
        }
        if !is_last && let Err(error) = self.trace(counts.iter().map(|count| count.key.pid), attributor) {
            self.failure = Some(error);
        }
    }

    /// After a loss, any block may have been freed.
    fn note_losses(&mut self, losses: u32) {
        if std::mem::replace(&mut self.losses, losses) != losses {
            self.blocks.keep_processes(|_| false);
        }
    }

    fn owner(&self, count: &Count, attributor: &mut Attributor) -> Option<SiteId> {
        let (key, space) = (&count.key, &*attributor.spaces.at(count.key.pid, count.first_ns));
        // The probes end with the main thread, and any other may free a block unseen after that.
        if key.page_shift == 0 || !(space.is_alive() || space.has_ended_since(count.first_ns)) {
            return None;
        }
        let block = self.blocks.holding(space.id, VirtAddr(key.virt), count.first_ns)?;
        let (first, callers) = block.stack.split_first()?;
        let (time_ns, ip) = (block.since_ns, Some(*first - 1));
        let call = Context { time_ns, pid: key.pid, tid: key.tid, ip, virt: None, callers };
        let (_, site, _) = attributor.attribute(call);
        attributor.catalog.note_block(site, block.bytes);
        Some(site)
    }

    /// For the end of the run.
    pub fn warnings(&self) -> Vec<Warning> {
        let too_many = format!(
            "only {MAX_PROCESSES} processes at a time have their allocations traced; narrow the target"
        );
        let failure = self.failure.as_ref().map(ToString::to_string).unwrap_or_default();
        let conditions = [
            (self.failure.is_some(), "allocations-failed", &*failure),
            (
                self.probes.has_refused_any,
                "allocator-unsafe",
                "an allocator has no safe place for a probe, so its blocks have no owner; build it with unwind tables and without -pg",
            ),
            (
                !self.probes.has_found_any && !self.probes.has_refused_any,
                "allocator-unknown",
                "no allocator that --allocations knows was found; a static binary needs its symbols",
            ),
            (self.probes.has_left_any_out, "allocations-untraced", &too_many),
            (
                self.losses != 0,
                "allocations-lost",
                "the ring buffer filled, so older blocks have no owner; raise --ring-size",
            ),
            (
                self.blocks.has_dropped_any,
                "allocations-folded",
                "more blocks were allocated than are kept, so some of the smaller have no owner",
            ),
        ];
        Warning::those_that_apply(&conditions)
    }
}

/// The program, and the libraries that the loader says it will map.
pub fn files_of_command(program: &OsStr) -> Vec<PathBuf> {
    let folders = match std::env::var_os("PATH") {
        Some(path) if !program.as_bytes().contains(&b'/') => path,
        _ => ".".into(),
    };
    let found =
        std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file());
    let mut ldd = Command::new("ldd");
    ldd.args(&found).stdin(Stdio::null());
    if let Some(invoker) = Invoker::behind_sudo() {
        invoker.run_as(&mut ldd);
    }
    let listing =
        ldd.output().map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    // Such as `libc.so.6 => /lib/libc.so.6 (0x00007f3a1c000000)`.
    let libraries = listing.lines().filter_map(|line| line.rsplit_once(" (0x")?.0.rsplit("=> ").next());
    found.into_iter().chain(libraries.map(|path| Path::new(path.trim()).to_owned())).collect()
}
