use std::collections::BTreeSet;

use physaddr_tests::process::{Background, facts, top_probe};
use physaddr_tests::{assert_adds_up, items, number};

use crate::phase_ms;

#[test]
fn a_commands_total_equals_the_events_own_count() {
    let (report, _) = top_probe("--source faults -c 1 -n 0 --by page-size", &["storm", "20000"]);
    assert_adds_up(&report);
    assert!(number(&report["samples"]["total"]) >= 20_000);
    assert_eq!(
        (&report["samples"]["total"], number(&report["samples"]["lost"])),
        (&report["capture"]["event_count"], 0)
    );
}

fn sample_family(flags: &str) -> (BTreeSet<u64>, BTreeSet<u64>, u64) {
    let mut family = Background::probe(&["family", "250"]);
    let parent = family.pid();
    let top = Background::physaddr(
        &format!("top -d 60 --source timer --format json --by process {flags} {parent}"),
        &[],
    );
    family.go();
    let workers = facts(&family.finish().stdout, "worker").concat().into_iter().collect();
    // It ends by itself, since its targets have gone.
    let report = top.finish().succeeded().json();
    assert!(report["duration_s"].as_f64().unwrap() < 59.0);
    (items(&report["rows"]).iter().map(|row| number(&row["pid"])).collect(), workers, parent.into())
}

#[test]
fn a_parent_covers_its_workers_present_and_future() {
    let (sampled, mut expected, parent) = sample_family("-p");
    expected.insert(parent);
    assert_eq!((sampled, expected.len()), (expected.clone(), 5));
}

#[test]
fn descendants_can_be_left_out() {
    for flags in ["--no-inherit -p", "-t"] {
        let (sampled, _, parent) = sample_family(flags);
        assert_eq!(sampled, [parent].into(), "{flags}");
    }
}

#[test]
fn the_next_owner_of_a_targets_pid_is_not_sampled() {
    let mut owners = Background::probe(&["reuse", "250"]);
    let pids = owners.fact("pids");
    let top = Background::physaddr(
        &format!("top -d 60 --format json --by process -p {},{}", pids[0], pids[1]),
        &[],
    );
    owners.go();
    let report = top.finish().succeeded().json();
    let sampled = items(&report["rows"]).iter().filter(|row| number(&row["pid"]) == pids[0]);
    assert_eq!(sampled.map(|row| &row["comm"]).collect::<Vec<_>>(), ["first"]);
}

#[test]
fn owners_of_one_pid_keep_their_own_lines_and_names() {
    let (report, _) = top_probe("--all-user -n 0", &["reuse", phase_ms()]);
    assert_adds_up(&report);
    let mut names = Vec::new();
    for row in items(&report["rows"]) {
        let Some(name) = row["backing"]["path"].as_str().and_then(|path| path.strip_prefix("/memfd:")) else {
            continue;
        };
        assert!(items(&row["accesses"]).iter().all(|access| access["comm"] == name), "{row}");
        names.push(name);
    }
    names.sort_unstable();
    assert_eq!(names, ["first", "fourth", "second", "third"], "{}", report["rows"]);
}
