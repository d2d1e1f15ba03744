//! What the tests and benchmarks share. They treat physaddr as a user does: as a program.
//!
//! **Internal.** Every item here may change in any release.
#![doc(hidden)]

pub mod advice;
pub mod build;
pub mod chromium;
pub mod corpus;
pub mod docs;
pub mod evidence;
pub mod hostile;
pub mod process;
pub mod suite;
pub mod toolchains;

use std::collections::BTreeSet;
use std::io::Write;

use serde_json::Value;

pub fn number(value: &Value) -> u64 {
    let hex = || u64::from_str_radix(value.as_str()?.strip_prefix("0x")?, 16).ok();
    value.as_u64().or_else(hex).unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// Every access of a report, with its row.
pub fn accesses(report: &Value) -> impl Iterator<Item = (&Value, &Value)> {
    items(&report["rows"])
        .iter()
        .flat_map(|row| items(&row["accesses"]).iter().map(move |access| (row, access)))
}

/// The hottest row with an access at this address.
pub fn row_at(report: &Value, virt: u64) -> Option<&Value> {
    accesses(report).find(|(_, access)| number(&access["virt"]) == virt).map(|(row, _)| row)
}

/// The values of a number among a row's accesses.
pub fn distinct(row: &Value, key: &str) -> BTreeSet<u64> {
    items(&row["accesses"]).iter().map(|access| number(&access[key])).collect()
}

/// The first row, which must be the line in which the demo's two threads count.
#[track_caller]
pub fn demos_line(report: &Value) -> &Value {
    let row = &report["rows"][0];
    assert!(distinct(row, "line_offset") == [0, 8].into() && distinct(row, "tid").len() >= 2, "{row}");
    row
}

/// For a report by field: the rows that have 5% of the time or more, in order of name.
pub fn hot_fields(report: &Value) -> Vec<&str> {
    let hot = items(&report["rows"]).iter().filter(|row| row["share"].as_f64() >= Some(0.05));
    let mut names: Vec<&str> = hot.filter_map(|row| row["name"].as_str()).collect();
    names.sort_unstable();
    names
}

/// For a report with `-n 0` and no filter. Each sample that the kernel counted is in a row, has a reason, or is lost.
pub fn assert_adds_up(report: &Value) {
    let samples = &report["samples"];
    if report["input"] != "perf-data" && !has_warning(report, "recording-incomplete") {
        let (total, lost) = (number(&samples["total"]), number(&samples["lost"]));
        // Throttling loses samples that the kernel's program never saw.
        assert!(
            (total..=total + lost).contains(&number(&report["capture"]["kernel_samples"])),
            "{samples} {}",
            report["capture"]
        );
    }
    let in_rows: u64 = items(&report["rows"]).iter().map(|row| number(&row["samples"])).sum();
    assert_eq!(in_rows + number(&samples["folded"]), number(&samples["translated"]));
}

pub fn has_warning(report: &Value, code: &str) -> bool {
    items(&report["warnings"]).iter().any(|warning| warning["code"] == code)
}

/// Prints past the test harness's capture.
pub fn note(text: &str) {
    std::io::stderr().write_all(format!("{text}\n").as_bytes()).unwrap();
}

/// Whether a test that lacks `requirement` should return. `cargo xtask` then counts it as skipped.
pub fn lacks(requirement: &str, is_present: bool) -> bool {
    if !is_present {
        note(&format!("SKIPPED: needs {requirement}"));
    }
    !is_present
}

pub fn is_in_guest() -> bool {
    std::env::var_os("PHYSADDR_IN_GUEST").is_some()
}

/// For `sqlite3`: fills an indexed table.
pub const FILL_TABLE: &str = "create table t(a, b); create index i on t(b); with recursive c(x) as \
    (select 1 union all select x + 1 from c where x < 1000000) insert into t select x, hex(randomblob(12)) from c;";

pub fn timer_interrupts_on_second_cpu() -> f64 {
    let table = std::fs::read_to_string("/proc/interrupts").unwrap();
    let row = table.lines().find(|line| line.contains("LOC:") || line.contains("arch_timer")).unwrap();
    row.split_whitespace().nth(2).unwrap().parse().unwrap()
}
