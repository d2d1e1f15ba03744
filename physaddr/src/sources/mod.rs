//! Where samples come from. `live`, `perf_data` and `recording` each yield the same stream of chunks.
//!
//! The first two start from the kernel's pids and addresses. They share `attribute`, which turns those into ids.

pub mod attribute;
pub mod binaries;
mod count;
pub mod live;
pub mod perf_data;
pub mod recording;
mod rewrites;
