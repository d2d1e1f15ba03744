//! Divides `--memory-limit` between physaddr and its two workers, and keeps a worker within its part.
//!
//! A worker gives up only what it can read or work out again, so the limit costs time and no names.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const DEFAULT_LIMIT: usize = 128 << 20;
/// More would hardly make them faster.
const MAX_FOR_WORKERS: usize = 256 << 20;
/// With less, a worker would give everything up after each step.
const MIN_WORKER_BYTES: usize = 16 << 20;

static WORKER_BYTES: AtomicUsize = AtomicUsize::new(workers_part(DEFAULT_LIMIT));

/// What is left for physaddr's own process.
pub const fn own_part(limit: usize) -> usize {
    let for_workers: usize = limit / 4 * 3;
    limit - if for_workers < MAX_FOR_WORKERS { for_workers } else { MAX_FOR_WORKERS }
}

/// Of each worker. A third is left for what one step may add before the next check.
const fn workers_part(limit: usize) -> usize {
    (limit - own_part(limit)) / 3
}

/// For the workers that start from now on.
pub fn set_limit(limit: usize) {
    set_worker_bytes(workers_part(limit).max(MIN_WORKER_BYTES));
}

pub(super) fn set_worker_bytes(bytes: usize) {
    WORKER_BYTES.store(bytes, Relaxed);
}

pub(super) fn worker_bytes() -> usize {
    WORKER_BYTES.load(Relaxed)
}

pub struct Allowance {
    statm: Option<File>,
    /// The heap that was left when its caches were last emptied.
    needed_bytes: usize,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { statm: File::open("/proc/self/statm").ok(), needed_bytes: 0 }
    }
}

impl Allowance {
    /// The resident bytes of the heap, and of mapped files.
    fn resident(&self) -> Option<[usize; 2]> {
        let mut text = [0; 128];
        let length: usize = self.statm.as_ref()?.read_at(&mut text, 0).ok()?;
        let mut pages = str::from_utf8(&text[..length]).ok()?.split(' ').skip(1).map(str::parse::<usize>);
        let (all, of_files) = (pages.next()?.ok()?, pages.next()?.ok()?);
        Some([all.saturating_sub(of_files), of_files].map(|pages| pages * rustix::param::page_size()))
    }

    /// Call this between steps of work. It unmaps the pages of files first, and calls `empty_caches` if the heap itself is large.
    pub fn keep(&mut self, empty_caches: impl FnOnce()) {
        let (Some([heap, files]), allowed) = (self.resident(), worker_bytes()) else { return };
        // What the work needs is exempt, or every step would start from nothing.
        if heap > (allowed / 4 * 3).max(self.needed_bytes + allowed / 4) {
            empty_caches();
            crate::sys::heap::trim();
            self.needed_bytes = self.resident().map_or(0, |[heap, _]| heap);
        }
        if files > allowed.saturating_sub(heap).max(allowed / 3) {
            crate::sys::file_bytes::unmap_pages();
        }
    }
}
