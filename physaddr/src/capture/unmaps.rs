//! Reads BPF's reports on mappings: `munmap` and `mremap`, of which perf has no record, and the mappings that samples found.

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use aya::programs::raw_trace_point::RawTracePointLink;
use physaddr_common::abi::{Control, FoundMapping, Unmap};
use tokio::io::unix::AsyncFd;
use zerocopy::{FromBytes, IntoBytes};

use super::hook::Hook;
use super::programs::Programs;
use crate::model::address::{FileOffset, VirtAddr};
use crate::sys::memory::SharedWords;
use crate::tasks::maps::Move;
use crate::tasks::region::Region;
use crate::tasks::spaces::{Change, TaskEvent};

pub struct Unmaps {
    pub ring: AsyncFd<RingBuf<MapData>>,
    control: SharedWords,
    /// Each program, with its tracepoint.
    programs: [(&'static str, &'static str); 2],
    hooks: [Hook; 2],
    links: Vec<RawTracePointLink>,
    lost: u64,
}

impl Unmaps {
    pub fn follow(programs: &mut Programs) -> Result<Self> {
        let mut link =
            |(name, tracepoint)| programs.link(name, tracepoint).map(|link| ((name, tracepoint), link));
        let (on_call, first) = link(("on_mmap_lock", "mmap_lock_acquire_returned"))
            .or_else(|_| link(("on_system_call", "sys_enter")))?;
        let (on_move, second) = link(("on_room_found", "vm_unmapped_area"))?;
        Ok(Self {
            ring: crate::sys::register(programs.ring("UNMAPS")?)?,
            control: programs.share("CONTROL", size_of::<Control>())?,
            programs: [on_call, on_move],
            hooks: [programs.count_misses(on_call.0)?, programs.count_misses(on_move.0)?],
            links: vec![first, second],
            lost: 0,
        })
    }

    pub fn detach(&mut self) {
        self.links.clear();
    }

    pub fn attach(&mut self, programs: &mut Programs) -> Result<()> {
        let links = self.programs.iter().map(|(name, tracepoint)| programs.link(name, tracepoint));
        self.links = links.collect::<Result<_>>()?;
        Ok(())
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
            } else if let Ok(found @ FoundMapping { time_ns, pid, .. }) =
                FoundMapping::read_from_bytes(&record)
            {
                events.push(TaskEvent { time_ns, pid, tid: pid, change: Change::Found(region_of(&found)) });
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

pub(super) fn region_of(found: &FoundMapping) -> Region {
    const VM_WRITE: u64 = 0x2;
    const VM_EXEC: u64 = 0x4;
    const VM_MAYSHARE: u64 = 0x80;
    const VM_GROWSDOWN: u64 = 0x100;
    const VM_HUGETLB: u64 = 0x40_0000;
    const MINOR_BITS: u32 = 20;
    let name: &[u8] = found.name.as_bytes().get(..found.name_bytes as usize).unwrap_or_default();
    // A System V segment is in no folder, and the kernel gives it this path.
    let is_segment: bool =
        found.flags & VM_MAYSHARE != 0 && name.len() == "SYSV00000000".len() && name.starts_with(b"SYSV");
    let is_stack: bool = found.device == 0 && found.flags & VM_GROWSDOWN != 0;
    Region {
        addresses: VirtAddr(found.start)..VirtAddr(found.end),
        offset: FileOffset(found.page_offset.wrapping_mul(rustix::param::page_size() as u64)),
        device: rustix::fs::makedev(found.device >> MINOR_BITS, found.device % (1 << MINOR_BITS)),
        inode: found.inode,
        generation: found.generation.into(),
        name: if is_segment {
            [b"/", name].concat().into()
        } else if is_stack {
            b"[stack]"[..].into()
        } else {
            name.into()
        },
        lacks_path: found.device != 0 && !is_segment,
        build_id: None,
        shared: found.flags & VM_MAYSHARE != 0,
        writable: found.flags & VM_WRITE != 0,
        executable: found.flags & VM_EXEC != 0,
        hugetlb: found.flags & VM_HUGETLB != 0,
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
