//! Where samples come from. `bpf`, `perf_data` and `recording` each yield the same stream of chunks.
//!
//! The first two start from the kernel's pids and addresses. They share `attribute`, which turns those into ids.

pub mod attribute;
pub mod binaries;
pub mod bpf;
mod count;
pub mod perf_data;
pub mod recording;
mod rewrites;
