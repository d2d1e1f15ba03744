//! What must hold of each parser for any input. The seeded tests and the fuzz targets both run these.
//!
//! Each module has `seeds`, which are valid inputs, and `check`, which panics on a fault.

pub mod btf;
pub mod iomem;
pub mod perf_data;
pub mod recipes;
pub mod recording;
pub mod sysfs;

use physaddr::analysis::sharing::Lines;
use std::io::Write;

use physaddr::driver::input::FileInput;
use physaddr::model::facts::PhysRange;
use physaddr::profile::Profile;
use physaddr::profile::filter::Filter;
use physaddr::report::By;
use physaddr::report::{self, Query};
use physaddr::view::{self, Format, Style};

pub const FORMATS: [Format; 5] = [Format::Table, Format::Json, Format::Csv, Format::Html, Format::Pprof];

/// Divides an input that stands for several files or frames.
const DIVIDER: &[u8] = b"\n----\n";

fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(at) = input.windows(DIVIDER.len()).position(|window| window == DIVIDER) {
        parts.push(&input[..at]);
        input = &input[at + DIVIDER.len()..];
    }
    parts.push(input);
    parts
}

pub fn read(bytes: &[u8]) -> anyhow::Result<Profile> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    FileInput::open(file.path(), &[])?.read_profile(Filter::default())
}

pub fn show(profile: &Profile, by: By, format: Format) {
    let lines = Lines::of(profile);
    let report =
        report::report_of(profile, &lines, &Query { by, rows: 5, wants_diagnoses: true, ..Query::default() });
    let mut out = Vec::new();
    view::write(
        &mut out,
        profile,
        &report,
        Style { format, leads_with_diagnoses: true, ..Style::default() },
        &Default::default(),
    )
    .unwrap();
    assert!(!out.is_empty());
    assert!(format == Format::Pprof || !out.contains(&0x1b), "an escape sequence got through");
}

/// A file gives one line of error, or counts that add up. `choice` picks the view.
fn check_file(bytes: &[u8], choice: u8) {
    match read(bytes) {
        Ok(profile) => {
            assert_eq!(
                profile.all_uses().map(|(_, tally)| tally.samples).sum::<u64>(),
                profile.totals.translated
            );
            let (views, choice) = (<By as clap::ValueEnum>::value_variants(), usize::from(choice));
            show(&profile, views[choice % views.len()], FORMATS[choice / views.len() % FORMATS.len()]);
        }
        Err(error) => assert_eq!(format!("{error:#}").lines().count(), 1),
    }
}

fn assert_ordered<T>(ranges: &[PhysRange<T>]) {
    assert!(ranges.iter().flat_map(|range| [range.start, range.end]).is_sorted());
}
