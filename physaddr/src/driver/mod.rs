//! Runs capture and analysis over time: once, live, confirming or serving.

pub mod doctor;
pub mod excerpts;
pub mod experiments;
pub mod input;
pub mod live;
pub mod naming;
pub mod once;
pub mod output;
mod progress;
pub mod recorder;
pub mod sampling;
pub mod self_test;
pub mod serve;
pub mod translate;

use std::io::Write;

use crate::view::text::plain;

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic if that is closed.
pub fn say(text: &str) {
    let _ = writeln!(std::io::stderr(), "physaddr: {}", plain(text));
}

pub fn warn(warnings: &[crate::model::chunk::Warning]) {
    warnings.iter().for_each(|warning| say(&format!("warning: {}", warning.message)));
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
