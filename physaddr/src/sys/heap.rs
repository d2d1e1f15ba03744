//! Ends the run in one line when memory runs out.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The exit status.
pub const OUT_OF_MEMORY: i32 = 1;

/// Only a reservation for what a damaged file claims is this large, and its caller expects a refusal.
static MAX_NEEDED_BYTES: AtomicUsize = AtomicUsize::new(1 << 30);

/// For a worker, whose exit status must say that it met its limit.
pub fn exit_at_any_refusal() {
    MAX_NEEDED_BYTES.store(usize::MAX, Relaxed);
}

/// Fixes glibc's mmap threshold. Otherwise it rises as large blocks are freed, and later ones stay in the heap. It also
/// keeps to one arena, since each reserves 64 MiB of addresses, and the other threads hardly allocate.
pub fn tune() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes numbers.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives the heap's free pages back to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes a number.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn checked(block: *mut u8, bytes: usize) -> *mut u8 {
    const MESSAGE: &[u8] = b"physaddr: out of memory; raise `ulimit -v`, or lower --memory-limit\n";
    if block.is_null() && bytes < MAX_NEEDED_BYTES.load(Relaxed) {
        // SAFETY: the buffer is as long as stated, and neither call allocates.
        unsafe {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(OUT_OF_MEMORY);
        }
    }
    block
}

struct Checked;

#[global_allocator]
static ALLOCATOR: Checked = Checked;

// SAFETY: each call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Checked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: our caller keeps the contract.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: our caller keeps the contract.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: our caller keeps the contract.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: our caller keeps the contract.
        checked(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }
}
