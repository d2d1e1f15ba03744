//! The self-test's memory, and what pagemap says of it.
//!
//! The kernel may move a page at any time, so a frame that is read after a run need not be the one that was sampled.
//! The pages therefore exist before the run, and a pipe holds a reference to each, which stops the kernel from moving it.

use std::fs::File;
use std::io::{PipeReader, PipeWriter};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::param::page_size;
use rustix::pipe::{SpliceFlags, splice};

use crate::model::address::{PhysAddr, VirtAddr};
use crate::sys::memory::SharedWords;

/// As many as a new pipe can hold.
pub const PAGES: usize = 16;

pub struct Arena {
    /// For the workload. The first use of each page faults.
    pub mapping: &'static SharedWords,
    /// The same pages, mapped again for pagemap.
    twin: SharedWords,
    frames_at_start: Vec<Option<PhysAddr>>,
    _holder: (PipeReader, PipeWriter),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agreement {
    Agrees,
    /// A pipe may be too small to hold every page.
    PageMoved,
    /// Without CAP_SYS_ADMIN, pagemap gives no frames.
    Unknown,
}

pub fn address_of(word: &AtomicU64) -> VirtAddr {
    VirtAddr(word.as_ptr().addr() as u64)
}

fn frame_of(mapping: &SharedWords, page: usize) -> Option<PhysAddr> {
    const IS_PRESENT: u64 = 1 << 63;
    const FRAME: u64 = (1 << 55) - 1;
    let (word, mut entry) = (&mapping.words()[page * page_size() / 8], [0; 8]);
    let (pagemap, page_bytes) = (File::open("/proc/self/pagemap").ok()?, page_size() as u64);
    // This maps the page.
    std::hint::black_box(word.load(Relaxed));
    pagemap.read_exact_at(&mut entry, address_of(word).0 / page_bytes * 8).ok()?;
    let entry = u64::from_ne_bytes(entry);
    // While the kernel tries to move a page, its entry is absent, and the low bits are no frame.
    (entry & IS_PRESENT != 0 && entry & FRAME != 0).then_some(PhysAddr((entry & FRAME) * page_bytes))
}

/// `before` and `after` are pagemap's addresses from either side of the run.
fn compare(sampled: PhysAddr, before: Option<PhysAddr>, after: Option<PhysAddr>) -> Result<Agreement> {
    if [before, after].contains(&Some(sampled)) {
        return Ok(Agreement::Agrees);
    }
    let (Some(before), Some(after)) = (before, after) else { return Ok(Agreement::Unknown) };
    ensure!(before != after, "its line is at {sampled}, and pagemap says {before} before and after the run");
    Ok(Agreement::PageMoved)
}

impl Arena {
    pub fn new() -> Result<Self> {
        let (file, bytes) =
            (File::from(memfd_create("self-test", MemfdFlags::CLOEXEC)?), PAGES * page_size());
        file.write_all_at(&vec![1; bytes], 0)?;
        let holder = std::io::pipe()?;
        splice(&file, Some(&mut 0), &holder.1, None, bytes, SpliceFlags::NONBLOCK)?;
        let twin = SharedWords::of(&file, bytes)?;
        let frames_at_start = (0..PAGES).map(|page| frame_of(&twin, page)).collect();
        // The workload's threads may outlive any scope, so their mapping stays.
        let mapping = Box::leak(Box::new(SharedWords::of(&file, bytes)?));
        Ok(Self { mapping, twin, frames_at_start, _holder: holder })
    }

    pub fn contains(&self, virt: VirtAddr) -> bool {
        virt - VirtAddr(self.mapping.address()) < size_of_val(self.mapping.words()) as u64
    }

    /// Fails if pagemap shows that `virt` was never at `sampled`.
    pub fn check(&self, virt: VirtAddr, sampled: PhysAddr) -> Result<Agreement> {
        let offset = (virt - VirtAddr(self.mapping.address())) as usize;
        let (page, within) = (offset / page_size(), (offset % page_size()) as u64);
        let [before, after] = [self.frames_at_start[page], frame_of(&self.twin, page)]
            .map(|frame| frame.map(|frame| PhysAddr(frame.0 + within)));
        compare(sampled, before, after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_page_that_stayed_can_show_an_address_to_be_wrong() {
        let [first, second, third] = [0x1000, 0x2000, 0x3000].map(PhysAddr);
        for (before, after, expected) in [
            (Some(first), Some(first), Some(Agreement::Agrees)),
            (Some(first), Some(second), Some(Agreement::Agrees)),
            (Some(second), Some(first), Some(Agreement::Agrees)),
            (Some(second), Some(third), Some(Agreement::PageMoved)),
            (Some(second), Some(second), None),
            (Some(second), None, Some(Agreement::Unknown)),
            (None, None, Some(Agreement::Unknown)),
        ] {
            assert_eq!(compare(first, before, after).ok(), expected, "{before:?} {after:?}");
        }
    }
}
