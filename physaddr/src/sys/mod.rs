//! Every `unsafe` block of the front end, behind safe functions.
#![allow(unsafe_code)]

pub mod file_bytes;
pub mod memory;
pub mod perf;
pub mod process;

use aya::maps::{MapData, RingBuf};
use rustix::time::{ClockId, clock_gettime};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The clock of BPF's timestamps.
pub fn monotonic_ns() -> u64 {
    nanoseconds(ClockId::Monotonic)
}

pub fn thread_time_ns() -> u64 {
    nanoseconds(ClockId::ThreadCPUTime)
}

fn nanoseconds(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

pub fn register_ring(ring: RingBuf<MapData>) -> std::io::Result<AsyncFd<RingBuf<MapData>>> {
    // SAFETY: the ring owns its descriptor, and never closes or changes it while it lives.
    Ok(unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE)? })
}

fn checked(result: libc::c_int) -> std::io::Result<libc::c_int> {
    if result < 0 { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
