//! Follows `munmap` and `mremap`, of which perf has no record.

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use physaddr_common::abi::{Control, Unmap};
use tokio::io::unix::AsyncFd;
use zerocopy::FromBytes;

use super::hook::Hook;
use super::programs::Programs;
use crate::model::address::VirtAddr;
use crate::sys::memory::SharedWords;
use crate::tasks::maps::Move;
use crate::tasks::spaces::{Change, TaskEvent};

pub struct Unmaps {
    pub ring: AsyncFd<RingBuf<MapData>>,
    control: SharedWords,
    hooks: [Hook; 2],
    lost: u64,
}

impl Unmaps {
    pub fn follow(programs: &mut Programs) -> Result<Self> {
        let on_call = programs
            .hook("on_mmap_lock", "mmap_lock_acquire_returned")
            .or_else(|_| programs.hook("on_system_call", "sys_enter"))?;
        let hooks = [on_call, programs.hook("on_room_found", "vm_unmapped_area")?];
        let ring = programs.ring("UNMAPS")?;
        let control = programs.share("CONTROL", size_of::<Control>())?;
        Ok(Self { ring: crate::sys::register(ring)?, control, hooks, lost: 0 })
    }

    /// Gives the bytes that it read.
    pub fn read(&mut self, events: &mut Vec<TaskEvent>) -> u64 {
        let mut bytes = 0;
        // At most one ring's worth, so that a storm cannot keep us here.
        while bytes < physaddr_common::abi::UNMAP_RING_BYTES.into()
            && let Some(record) = self.ring.get_mut().next()
        {
            bytes += record.len() as u64;
            if let Ok(unmap) = Unmap::read_from_bytes(&record)
                && unmap.pid != 0
                && let Some(change) = change_of(&unmap)
            {
                let Unmap { time_ns, pid, .. } = unmap;
                let event = |change: Change| TaskEvent { time_ns, pid, tid: pid, change };
                events.extend([Change::Tables(unmap.tables), change].map(event));
            }
        }
        bytes
    }

    /// Since the last call.
    pub fn has_lost_any(&mut self) -> bool {
        let lost = self.control.read::<u64>(std::mem::offset_of!(Control, lost_unmaps));
        (std::mem::replace(&mut self.lost, lost) != lost) | Hook::have_missed_any(&mut self.hooks)
    }
}

/// `None` for a call that the kernel refuses.
fn change_of(unmap: &Unmap) -> Option<Change> {
    let page = rustix::param::page_size() as u64;
    let pages = |start: u64, bytes: u64| {
        let start = crate::isa::host_arch().untag(start, u64::MAX);
        let end = start.checked_add(bytes.checked_next_multiple_of(page)?)?;
        (start.is_multiple_of(page) && end <= 1 << 56).then_some(VirtAddr(start)..VirtAddr(end))
    };
    let from = pages(unmap.start, unmap.bytes)?;
    Some(if unmap.new_start == 0 {
        Change::Unmap(from)
    } else {
        let keeps_source = unmap.flags & libc::MREMAP_DONTUNMAP as u64 != 0;
        let is_exact = unmap.flags & libc::MREMAP_FIXED as u64 != 0 || unmap.new_start == unmap.start;
        Change::Move(Move { from, to: pages(unmap.new_start, unmap.new_bytes)?, keeps_source, is_exact })
    })
}
