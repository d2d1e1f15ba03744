//! Names for code and data.
//!
//! A [`Namer`] takes a [`Request`], and has a worker read the binaries that it lists. Within the worker, `site` names
//! code, and `data` names data.

mod calls;
mod data;
mod debuginfod;
mod dwarf;
mod kernel;
mod merged;
mod namer;
pub mod perf_map;
mod pointers;
mod program;
mod reader;
mod request;
mod site;
mod symbol_lists;

pub use self::namer::Namer;
pub use self::reader::NameReader;
pub use self::request::{BinaryFiles, JitSample, ListSource, Request};
