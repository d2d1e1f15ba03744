//! Parses perf's records about tasks and mappings, from the kernel or from a perf.data.

use std::rc::Rc;

use bytes::Buf;
use perf_event_open_sys::bindings as perf;

use super::region::Region;
use super::spaces::{Change, TaskEvent};
use crate::model::address::{FileOffset, VirtAddr};

pub const HEADER_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u32,
    pub body: &'a [u8],
}

impl<'a> Record<'a> {
    /// Takes the first record off `bytes`, if all of it is there.
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut header = bytes.get(..HEADER_BYTES)?;
        let (kind, misc, size) = (header.get_u32_le(), header.get_u16_le(), usize::from(header.get_u16_le()));
        let body = bytes.get(HEADER_BYTES..size)?;
        bytes.advance(size);
        Some(Self { kind, misc: misc.into(), body })
    }

    pub fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || Self::take(&mut bytes))
    }

    pub fn task_event(self, time_ns: u64) -> Option<TaskEvent> {
        let mut body = self.body;
        let (pid, second) = (body.try_get_u32_le().ok()?, body.try_get_u32_le().ok()?);
        let (tid, change) = match self.kind {
            perf::PERF_RECORD_MMAP | perf::PERF_RECORD_MMAP2 => (second, Change::Map(self.region(body)?)),
            perf::PERF_RECORD_COMM => {
                let name = String::from_utf8_lossy(until_nul(body)).into();
                let is_exec = self.misc & perf::PERF_RECORD_MISC_COMM_EXEC != 0;
                (second, if is_exec { Change::Exec(name) } else { Change::Name(name) })
            }
            perf::PERF_RECORD_FORK => (
                body.try_get_u32_le().ok()?,
                Change::Fork { parent_pid: second, parent_tid: body.try_get_u32_le().ok()? },
            ),
            perf::PERF_RECORD_EXIT => (body.try_get_u32_le().ok()?, Change::Exit),
            _ => return None,
        };
        // Pid 0 is a task outside our namespace, and -1 is the kernel.
        (pid as i32 > 0).then_some(TaskEvent { time_ns, pid, tid, change })
    }

    fn region(self, mut body: &[u8]) -> Option<Region> {
        let is_detailed = self.kind == perf::PERF_RECORD_MMAP2;
        if body.len() < if is_detailed { 56 } else { 24 } {
            return None;
        }
        let (start, length, offset) = (body.get_u64_le(), body.get_u64_le(), body.get_u64_le());
        let is_data = self.misc & perf::PERF_RECORD_MISC_MMAP_DATA != 0;
        let mut region = Region {
            addresses: VirtAddr(start)..VirtAddr(start.checked_add(length)?),
            offset: FileOffset(offset),
            writable: is_data,
            executable: !is_data,
            ..Region::default()
        };
        if is_detailed {
            let mut identity = body.split_off(..24)?;
            if self.misc & perf::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
                region.build_id = identity.get(4..4 + usize::from(identity[0])).map(Rc::from);
            } else {
                region.device = rustix::fs::makedev(identity.get_u32_le(), identity.get_u32_le());
                (region.inode, region.generation) = (identity.get_u64_le(), identity.get_u64_le());
            }
            let (protection, flags) = (body.get_i32_le(), body.get_i32_le());
            (region.writable, region.executable) =
                (protection & libc::PROT_WRITE != 0, protection & libc::PROT_EXEC != 0);
            (region.shared, region.hugetlb) = (flags & libc::MAP_SHARED != 0, flags & libc::MAP_HUGETLB != 0);
        }
        Some(Region { name: until_nul(body).into(), ..region })
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or(bytes)
}
