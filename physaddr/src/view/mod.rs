//! One file for each output. All are pure functions of a report or a profile.

mod csv;
pub mod detail;
mod diagnosis;
pub mod diff;
pub mod grid;
mod html;
pub mod json;
mod layout;
pub mod live;
pub mod metrics;
mod pprof;
pub mod script;
pub mod summary;
mod table;
pub mod text;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use crate::analysis::report::{Report, Rows};
use crate::analysis::sharing::Lines;
use crate::profile::Profile;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Html,
    Pprof,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub format: Format,
    pub per_thread: bool,
    pub colour: bool,
    pub leads_with_diagnoses: bool,
}

/// The numbered lines of source around a file's hot line.
pub type Excerpts = BTreeMap<(Arc<str>, u32), Vec<(u32, String)>>;

pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    lines: &Lines<'_>,
    report: &Report<impl Rows>,
    style: Style,
    excerpts: &Excerpts,
) -> io::Result<()> {
    match style.format {
        Format::Table => table::write(out, report, style),
        Format::Json => json::write(out, report),
        Format::Csv => csv::write(out, report),
        Format::Html => html::write(out, profile, lines, report, excerpts),
        Format::Pprof => pprof::write(out, profile, report),
    }
}
