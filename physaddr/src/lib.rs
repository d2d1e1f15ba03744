//! physaddr's front end.
//!
//! **Internal.** These Rust items exist for the binary and its tests, and may change in any release.
//! What is promised is the command line, its JSON, the metrics and the recording format.
#![doc(hidden)]

pub mod advice;
pub mod analysis;
pub mod capture;
pub mod cli;
pub mod diff;
pub mod driver;
pub mod elf;
pub mod experiment;
pub mod gate;
pub mod isa;
pub mod machine;
pub mod model;
pub mod profile;
pub mod recipes;
pub mod report;
pub mod runtime;
pub mod sources;
pub mod symbols;
pub mod sys;
pub mod tasks;
pub mod view;

/// An error in how physaddr was called: exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);
