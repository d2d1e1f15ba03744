use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::process::{facts, top, top_probe};
use physaddr_tests::{items, number};
use serde_json::Value;

/// Of each row at the workload's line, the path and the offsets that it has samples at.
pub fn rows_at_line(report: &Value, said: &str) -> Vec<(String, Vec<u64>)> {
    let line = facts(said, "line")[0][0];
    let describe = |row: &Value| {
        let accesses = items(&row["accesses"]).iter().filter(|access| number(&access["virt"]) & !63 == line);
        let offsets: std::collections::BTreeSet<u64> =
            accesses.map(|access| number(&access["line_offset"])).collect();
        (row["backing"]["path"].as_str().unwrap_or_default().to_owned(), Vec::from_iter(offsets))
    };
    let mut rows: Vec<_> =
        items(&report["rows"]).iter().map(describe).filter(|row| !row.1.is_empty()).collect();
    rows.sort();
    rows
}

fn rows_of(arguments: &[&str]) -> Vec<(String, Vec<u64>)> {
    let (report, said) = top_probe("--source timer --all-user -n 0", arguments);
    rows_at_line(&report, &said)
}

#[test]
fn private_memory_is_another_row_only_once_it_is_mapped_again() {
    let rows = rows_of(&["mapped_again"]);
    assert_eq!(rows, [0, 8, 16, 24, 32].map(|offset| (String::new(), vec![offset])));
}

#[test]
fn a_file_that_is_moved_to_anothers_address_keeps_its_own_name() {
    let scratch = Scratch::default();
    let rows = rows_of(&["moved_files", &scratch.path("")]);
    assert_eq!(rows, [(scratch.path("0"), vec![0]), (scratch.path("1"), vec![8])]);
}

/// From Linux 6.4 the tree of mappings is always freed by RCU. Before 6.1 there is no such tree.
#[test]
fn samples_can_find_their_mappings_where_the_kernel_allows_it() {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version = Vec::from_iter(release.split('.').take(2).map(|number| number.parse::<u32>().unwrap()));
    let (_, said) = top("-v --source timer", &[&probe(), "hot", "10"]);
    let can = said.contains("samples can find their mappings");
    assert!(if can { version[..] >= [6, 1][..] } else { version[..] < [6, 4][..] }, "{release}: {said}");
}
