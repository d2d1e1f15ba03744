//! Processes, their threads and their mappings over time, from perf's records and from `/proc`.

pub mod ids;
mod inodes;
pub mod invoker;
pub mod maps;
pub mod procfs;
pub mod records;
pub mod region;
pub mod spaces;
pub mod timeline;
