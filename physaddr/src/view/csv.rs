//! `--format csv`: JSON's names, with nested ones joined by a dot, and one line for each access, field or caller.

use std::io::{self, Write};

use serde_json::Value;

use super::text::plain;
use crate::report::{By, Report, Rows};

const BACKING: &str = "backing.kind backing.path backing.inode backing.offset";
const ACCESS: &str = "pid tid comm container virt line_offset size op samples sightings weight data function file source_line code \
                      stack.function stack.file stack.source_line";
const CONTENTION: &str = "probes changed slow_loads own_words other_words silent estimated_handoffs_per_s";
/// A row has one of these at most, and a line for each item in it.
const LISTS: [&str; 3] = ["accesses", "fields", "callers"];
const LEVELS: &str = "l1 fill-buffer l2 l3 l4 other-cache ram pmem cxl io uncached miss unknown";

/// Fixed for each view, so that a script can rely on them even when there are no rows.
fn columns(report: &Report<impl Rows>) -> Vec<String> {
    let own = match report.by {
        By::Line => format!(
            "phys page_size node memory tier moved verdict verdict_reason advice {BACKING} confirmed handoffs_per_s"
        ),
        By::Field => "data name lines verdict".into(),
        By::Type => "type name size lines processes proposed_size fields.name fields.offset fields.size fields.share fields.written".into(),
        By::Lock => "data name is_lock lines processes threads waits wait_ns callers.function callers.file callers.source_line callers.share".into(),
        By::Function => "function file binary".into(),
        By::Process => "pid comm container".into(),
        By::Mapping => format!("{BACKING} pid virt huge_share remote_share advice"),
        By::Region => format!("{BACKING} pid virt page_size distinct_pages advice"),
        By::Page => format!("phys page_size {BACKING}"),
        By::PageSize => "page_size".into(),
        By::Node => "cpu_node node".into(),
        By::Memory => "memory tier".into(),
        By::Channel => "channel".into(),
        By::Allocation => "function file source_line code bytes".into(),
    };
    let mut columns: Vec<String> =
        format!("samples weight share {own}").split(' ').map(str::to_owned).collect();
    let pmu_columns = || {
        ["hitm", "latency_cycles"]
            .map(str::to_owned)
            .into_iter()
            .chain(LEVELS.split(' ').map(|level| format!("levels.{level}")))
    };
    if report.by == By::Line && report.source.is_hardware() {
        columns.extend(pmu_columns());
    }
    if matches!(report.by, By::Line | By::Field) {
        columns.extend(ACCESS.split_whitespace().map(|name| format!("accesses.{name}")));
    }
    // Last, so that no earlier column moves.
    if report.by == By::Line {
        columns.extend(CONTENTION.split(' ').map(|name| format!("contention.{name}")));
        if report.has_pmu && !report.source.is_hardware() {
            columns.extend(pmu_columns());
        }
    }
    columns.extend(report.by.counts_unaddressed().then(|| "unaddressed".to_owned()));
    columns.extend((report.by == By::Function).then(|| "cpu_samples".to_owned()));
    if report.has_allocations && matches!(report.by, By::Line | By::Field) {
        columns.extend(["function", "file", "source_line"].map(|name| format!("accesses.allocation.{name}")));
    }
    columns.extend((report.by == By::Line && report.has_pmu).then(|| "pmu_unverified".to_owned()));
    columns
}

fn cell(row: &Value, item: &Value, column: &str) -> String {
    let (root, path) = match column.split_once('.') {
        Some((list, path)) if LISTS.contains(&list) => (item, path),
        _ => (row, column),
    };
    // Of a stack, the first caller.
    match path.split('.').fold(root, |value, name| &value.get(0).unwrap_or(value)[name]) {
        Value::Null => String::new(),
        // A spreadsheet would run these as formulas.
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", plain(text))
        }
        Value::String(text) => plain(text),
        other => other.to_string(),
    }
}

pub fn write(out: &mut dyn Write, report: &Report<impl Rows>) -> io::Result<()> {
    let columns = columns(report);
    let mut writer = ::csv::Writer::from_writer(out);
    let keep_cause = |error: ::csv::Error| match error.into_kind() {
        ::csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    writer.write_record(&columns).map_err(keep_cause)?;
    for row in report.rows.each() {
        let row = serde_json::to_value(row)?;
        let items = LISTS.iter().find_map(|list| row[list].as_array()).filter(|items| !items.is_empty());
        for item in items.map_or([Value::Null].as_slice(), Vec::as_slice) {
            writer.write_record(columns.iter().map(|column| cell(&row, item, column))).map_err(keep_cause)?;
        }
    }
    writer.flush()
}
