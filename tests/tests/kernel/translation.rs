use std::collections::HashMap;

use physaddr_tests::process::{Background, facts, physaddr, run, top_probe};
use physaddr_tests::{accesses, assert_adds_up, is_in_guest, items, note, number};
use serde_json::Value;

/// Checks each fault that the workload reported, and gives their page sizes.
pub fn check_faults(report: &Value, said: &str, kind: &str, backing: &[&str]) -> Vec<u64> {
    let rows: HashMap<_, _> = accesses(report)
        .map(|(row, access)| ((number(&access["pid"]), number(&access["virt"])), row))
        .collect();
    let check = |fault: Vec<u64>| {
        let row = rows.get(&(fault[0], fault[1])).unwrap_or_else(|| panic!("no row for {kind} {fault:x?}"));
        assert_eq!(
            (number(&row["phys"]), number(&row["page_size"])),
            (fault[2] & !(number(&report["line_size"]) - 1), fault[3]),
            "{kind} {row}"
        );
        assert!(backing.iter().any(|backing| row["backing"]["kind"] == *backing), "{kind} {row}");
        fault[3]
    };
    facts(said, kind).into_iter().map(check).collect()
}

#[test]
fn every_line_equals_pagemap_and_every_page_size_equals_perfs() {
    let (report, said) = top_probe("--source faults -n 0", &["pages"]);
    assert_adds_up(&report);
    let kinds: [(&str, &[&str]); 5] = [
        ("anonymous", &["anonymous"]),
        ("shared", &["shared"]),
        ("file", &["file", "shared"]),
        ("copied", &["anonymous"]),
        ("transparent", &["anonymous"]),
    ];
    let sizes = kinds.map(|(kind, backing)| check_faults(&report, &said, kind, backing));
    assert!(sizes.iter().all(|sizes| !sizes.is_empty()));
    assert!(sizes[4].iter().any(|size| *size >= 2 << 20), "no transparent huge page was had");
    note(&format!("{} addresses", sizes.concat().len()));
    assert!(sizes.concat().len() >= 10_000);
}

pub fn translate(pid: u32, address: u64) -> Value {
    let rows =
        run(&mut physaddr(&format!("translate --format json -p {pid} {address:#x}"), &[])).succeeded().json();
    rows["rows"][0].clone()
}

#[test]
fn a_sleeping_process_is_translated_and_each_failure_has_its_reason() {
    let sleeper = Background::probe(if is_in_guest() { &["sleeper", "swap"] } else { &["sleeper"] });
    let kinds = ["touched", "protected", "not_present", "unmapped", "swapped"];
    let kinds = &kinds[..if is_in_guest() { 5 } else { 4 }];
    let addresses: Vec<String> = kinds.iter().map(|kind| format!("{:#x}", sleeper.fact(kind)[0])).collect();
    let answers = run(&mut physaddr(
        &format!("translate --format json -p {} {}", sleeper.pid(), addresses.join(" ")),
        &[],
    ))
    .succeeded()
    .json();
    assert_eq!(items(&answers["rows"]).len(), kinds.len());
    for (kind, row) in kinds.iter().zip(items(&answers["rows"])) {
        match sleeper.fact(kind).get(1) {
            Some(phys) => assert_eq!(
                (number(&row["phys"]), &row["backing"]["kind"]),
                (*phys, &"anonymous".into()),
                "{kind}"
            ),
            None => assert_eq!((&row["phys"], &row["reason"]), (&Value::Null, &(*kind).into())),
        }
    }
}
