//! Shows any change in how the corpus is judged, on cold lines too.
//!
//! `expected.txt` has what is right, for each recording's first answer. `snapshot.txt` has only what physaddr says now.

use std::collections::BTreeMap;

use physaddr_tests::build::project;
use physaddr_tests::corpus::entries;
use physaddr_tests::items;

use crate::replay;

/// The number of findings, and of the lines with each verdict and reason.
fn describe(name: &str) -> String {
    let (report, mut lines) = (replay("-n 0", name), BTreeMap::<String, usize>::new());
    for row in items(&report["rows"]) {
        let [verdict, reason] = ["verdict", "verdict_reason"].map(|key| row[key].as_str().unwrap());
        *lines.entry(format!("{verdict} ({reason})")).or_default() += 1;
    }
    let lines: Vec<String> = lines.iter().map(|(judgement, count)| format!("{count} {judgement}")).collect();
    format!("{name}: {} found; {}", items(&report["findings"]).len(), lines.join(", "))
}

#[test]
fn every_line_is_judged_as_in_the_snapshot() {
    let path = project("tests/corpus/snapshot.txt");
    let now: Vec<String> = entries().iter().map(|entry| describe(&entry.name)).collect();
    if std::env::var_os("PHYSADDR_UPDATE_SNAPSHOT").is_some() {
        std::fs::write(&path, now.join("\n") + "\n").unwrap();
    }
    let kept = std::fs::read_to_string(path).unwrap();
    let kept: Vec<String> = kept.lines().map(str::to_owned).collect();
    let gone = kept.iter().filter(|line| !now.contains(line)).map(|line| format!("- {line}\n"));
    let new = now.iter().filter(|line| !kept.contains(line)).map(|line| format!("+ {line}\n"));
    let changes: String = gone.chain(new).collect();
    assert!(changes.is_empty(), "{changes}If that is meant, run this again with PHYSADDR_UPDATE_SNAPSHOT=1.");
}
