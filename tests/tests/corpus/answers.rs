//! Each recording's verdict, diagnosis and names, against `tests/corpus/expected.txt`.

use std::collections::BTreeSet;

use physaddr_tests::build::project;
use physaddr_tests::corpus::{entries, recording};
use physaddr_tests::process::command;
use physaddr_tests::{assert_adds_up, has_warning, items, number, suite};
use serde_json::Value;

use crate::{replay, show};

/// A recording's name, and then its verdict, diagnosis and names.
fn expected() -> Vec<[String; 4]> {
    let table = std::fs::read_to_string(project("tests/corpus/expected.txt")).unwrap();
    let rows = table.lines().map(|line| line.split('#').next().unwrap()).filter(|line| !line.is_empty());
    let columns = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        [words[0].to_owned(), words[1].to_owned(), words[2].to_owned(), words[3..].join(" ")]
    };
    rows.map(columns).collect()
}

/// `slots[3].count` becomes `slots[].count`, and `table+0x40` becomes `table`: chance decides which element is hottest.
fn without_indices(name: &str) -> String {
    let mut parts = name.split("+0x").next().unwrap().split('[');
    let root = parts.next().unwrap().to_owned();
    parts
        .fold(root, |name, part| name + "[" + part.trim_start_matches(|letter: char| letter.is_ascii_digit()))
}

fn listed(words: BTreeSet<String>, separator: &str) -> String {
    if words.is_empty() { "-".to_owned() } else { Vec::from_iter(words).join(separator) }
}

/// As `expected.txt` defines them.
fn answers(report: &Value) -> [String; 3] {
    let (diagnoses, row) = (items(&report["diagnoses"]), &report["rows"][0]);
    if row.is_null() && diagnoses.is_empty() {
        return ["-"; 3].map(str::to_owned);
    }
    let verdict = items(&report["findings"]).first().unwrap_or(row)["verdict"].as_str().unwrap_or("-");
    let kinds = diagnoses.iter().map(|diagnosis| diagnosis["kind"].as_str().unwrap().to_owned());
    let name_of =
        |data: &Value| data.as_str().filter(|name| !name.starts_with(['[', '/'])).map(without_indices);
    let is_busy = |name: &String| {
        let own =
            items(&row["accesses"]).iter().filter(|access| name_of(&access["data"]).as_ref() == Some(name));
        own.map(|access| number(&access["samples"])).sum::<u64>() * 10 >= number(&row["samples"])
    };
    let names: BTreeSet<String> = match diagnoses.first() {
        Some(diagnosis) => items(&diagnosis["data"]).iter().filter_map(name_of).collect(),
        None => items(&row["accesses"])
            .iter()
            .filter_map(|access| name_of(&access["data"]))
            .filter(is_busy)
            .collect(),
    };
    [verdict.to_owned(), listed(kinds.collect(), "+"), listed(names, " ")]
}

#[test]
fn each_recording_has_its_verdict_diagnosis_and_names() {
    let mut wrong = String::new();
    for [name, verdicts, diagnoses, names] in expected() {
        let report = replay("-n 0", &name);
        assert_adds_up(&report);
        assert!(!has_warning(&report, "recording-incomplete"), "{name}");
        let found = answers(&report);
        let is_among =
            |(choices, found): (&String, &String)| choices.split('/').any(|choice| choice == found);
        if ![verdicts, diagnoses, names].iter().zip(&found).all(is_among) {
            let [verdict, diagnosis, names] = found;
            wrong += &format!("{name:<34} {verdict:<15} {diagnosis:<15} {names}\n");
        }
        // Having no diagnosis means something only if the workload was seen.
        let probes: u64 =
            items(&report["rows"]).iter().filter_map(|row| row["contention"]["probes"].as_u64()).sum();
        let [total, translated] = ["total", "translated"].map(|key| number(&report["samples"][key]));
        let has_no_lines = total >= 500 && translated * 100 <= total;
        // This one is there to show `diff` a fix that is too fast to judge by itself.
        let is_meant_short = name == "demo/frames-mended" && report["answer"]["conclusion"] == "cannot-tell";
        if probes < 50 && items(&report["diagnoses"]).is_empty() && !has_no_lines && !is_meant_short {
            wrong += &format!("{name} has only {probes} probes\n");
        }
    }
    assert!(wrong.is_empty(), "these differ from expected.txt:\n{wrong}");
}

/// So that the table cannot be made to agree with a wrong rule.
#[test]
fn the_table_expects_false_sharing_exactly_where_a_workload_was_written_to_have_it() {
    let table = expected();
    for workload in suite::all() {
        let [name, verdicts, ..] = table.iter().find(|row| row[0] == workload.name()).unwrap();
        for verdict in verdicts.split('/') {
            assert_eq!(["false-sharing", "mixed"].contains(&verdict), workload.shares_falsely, "{name}");
        }
    }
}

#[test]
fn every_workload_is_recorded_and_expected_and_the_corpus_is_under_10_mb() {
    let names: BTreeSet<String> = entries().into_iter().map(|entry| entry.name).collect();
    assert_eq!(names, expected().into_iter().map(|[name, ..]| name).collect());
    let found =
        command(&["find", "-name", "*.physaddr"]).current_dir(project("tests/corpus")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout).lines().count(), names.len());
    let bytes: u64 = names.iter().map(|name| std::fs::metadata(recording(name)).unwrap().len()).sum();
    assert!(bytes < 10_000_000, "{bytes}");
}

/// Each of the two lives has half of the time.
#[test]
fn a_block_that_is_used_again_is_two_things() {
    for how in ["malloc", "brk", "madvise", "file", "briefly", "contended"] {
        let report = replay("-n 2", &format!("lives/{how}"));
        let describe = |row: &Value| {
            assert!((0.4..0.6).contains(&row["share"].as_f64().unwrap()), "{how}: {row}");
            let names = items(&row["accesses"]).iter().filter_map(|access| access["data"].as_str());
            format!(
                "{} {}",
                row["verdict"].as_str().unwrap(),
                listed(names.map(str::to_owned).collect(), " ")
            )
        };
        let first = if how == "contended" { "true-sharing first.done" } else { "private first.done" };
        let lives: BTreeSet<String> = items(&report["rows"]).iter().map(describe).collect();
        assert_eq!(Vec::from_iter(lives), ["false-sharing pair.left pair.right", first], "{how}");
        assert_eq!(show("--fail-on false-sharing:70", &format!("lives/{how}")).status, Some(0), "{how}");
    }
}
