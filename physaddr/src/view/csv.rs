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
    let own: &str = match report.by {
        By::Line => &format!(
            "phys page_size node memory tier moved verdict verdict_reason advice {BACKING} confirmed handoffs_per_s"
        ),
        By::Field => "data name lines verdict",
        By::Type => {
            "type name size lines processes proposed_size fields.name fields.offset fields.size fields.share fields.written"
        }
        By::Lock => {
            "data name is_lock lines processes threads waits wait_ns callers.function callers.file callers.source_line callers.share"
        }
        By::Function => "function file binary",
        By::Process => "pid comm container",
        By::Mapping => &format!("{BACKING} pid virt huge_share remote_share advice"),
        By::Region => &format!("{BACKING} pid virt page_size distinct_pages advice"),
        By::Page => &format!("phys page_size {BACKING}"),
        By::PageSize => "page_size",
        By::Node => "cpu_node node",
        By::Memory => "memory tier",
        By::Channel => "channel",
        By::Allocation => "function file source_line code bytes",
    };
    let (is_line, lists_accesses) = (report.by == By::Line, matches!(report.by, By::Line | By::Field));
    let pmu = format!("hitm latency_cycles {}", nested("levels", LEVELS));
    // New columns go last, so that no earlier one moves.
    let groups: [(bool, &str); _] = [
        (true, "samples weight share"),
        (true, own),
        (is_line && report.source.is_hardware(), &pmu),
        (lists_accesses, &nested("accesses", ACCESS)),
        (is_line, &nested("contention", CONTENTION)),
        (is_line && report.has_pmu && !report.source.is_hardware(), &pmu),
        (report.by.counts_unaddressed(), "unaddressed"),
        (report.by == By::Function, "cpu_samples"),
        (
            lists_accesses && report.has_allocations,
            &nested("accesses.allocation", "function file source_line"),
        ),
        (is_line && report.has_pmu, "pmu_unverified"),
        (report.by.has_stall_share(), "stall_share"),
        (matches!(report.by, By::Type | By::Mapping), "footprint_bytes footprint_is_lower_bound"),
    ];
    let present = groups.iter().filter(|(is_present, _)| *is_present);
    present.flat_map(|(_, names)| names.split(' ')).map(str::to_owned).collect()
}

fn nested(parent: &str, names: &str) -> String {
    Vec::from_iter(names.split(' ').map(|name| format!("{parent}.{name}"))).join(" ")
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
