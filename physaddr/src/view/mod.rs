//! All English about a result, and one file for each output. Nothing here runs an analysis.

pub mod advice;
mod answer;
mod causes;
mod csv;
pub mod detail;
pub mod diagnosis;
pub mod diff;
pub mod experiments;
pub mod grid;
mod html;
pub mod json;
mod layout;
pub mod live;
pub mod metrics;
pub mod notes;
mod pprof;
pub mod script;
mod style;
pub mod summary;
mod syntax;
mod table;
pub mod text;
pub mod unnamed;
mod wait;

use std::io::{self, Write};

pub use self::style::{Excerpts, Extras, Format, Style};
use crate::profile::Profile;
use crate::report::{Report, Rows};

pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    report: &Report<impl Rows>,
    style: Style,
    extras: &Extras,
) -> io::Result<()> {
    match style.format {
        Format::Table => table::write(out, report, style),
        Format::Json => json::write(out, report),
        Format::Csv => csv::write(out, report),
        Format::Html => html::write(out, profile, report, extras),
        Format::Pprof => pprof::write(out, profile, report, extras.stalled.as_deref()),
    }
}
