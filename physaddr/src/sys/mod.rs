//! Every `unsafe` block of the front end, behind safe functions.
#![allow(unsafe_code)]

pub mod bpf;
pub mod credit;
pub mod file_bytes;
pub mod heap;
pub mod inherited;
pub mod memory;
pub mod perf;
pub mod process;
pub mod target_files;
pub mod worker;

use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use aya::maps::{MapData, RingBuf};
use rustix::time::{ClockId, clock_gettime};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// The clock of BPF's timestamps.
pub fn monotonic_ns() -> u64 {
    nanoseconds(ClockId::Monotonic)
}

/// A file's timestamp on that clock. Times before it began are 0.
pub fn monotonic_ns_at(unix_seconds: i64, extra_ns: i64) -> u64 {
    let began_ns = i128::from(nanoseconds(ClockId::Realtime)) - i128::from(monotonic_ns());
    (i128::from(unix_seconds) * 1_000_000_000 + i128::from(extra_ns) - began_ns).clamp(0, u64::MAX.into())
        as u64
}

pub fn thread_time_ns() -> u64 {
    nanoseconds(ClockId::ThreadCPUTime)
}

fn nanoseconds(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Asks `is_done` after each `pause`, for at most `limit`.
pub fn wait_until(limit: Duration, pause: Duration, mut is_done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_done() && started.elapsed() < limit {
        std::thread::sleep(pause);
    }
}

/// A type that owns its descriptor, and never closes or changes it while it lives.
pub trait Pollable: AsRawFd {}

impl Pollable for RingBuf<MapData> {}
impl Pollable for perf::RecordBuffer {}

pub fn register<T: Pollable>(source: T) -> std::io::Result<AsyncFd<T>> {
    // SAFETY: that is what `Pollable` stands for, and only the two types above have it.
    Ok(unsafe { AsyncFd::register_with_interest(source, Interest::READABLE)? })
}

fn checked(result: libc::c_int) -> std::io::Result<libc::c_int> {
    if result < 0 { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}
