//! One line is one row, and two lines are two.

use std::collections::BTreeSet;

use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::evidence::{LONG_MS, Profiling, top_for};
use physaddr_tests::process::{Background, binary, command, facts, top_probe};
use physaddr_tests::{assert_adds_up, distinct, has_warning, items, lacks, number};
use rustix::process::Signal;
use serde_json::Value;

fn rows_at(report: &Value, line: u64) -> Vec<&Value> {
    items(&report["rows"])
        .iter()
        .filter(|row| distinct(row, "virt").iter().any(|virt| virt & !63 == line))
        .collect()
}

/// Two processes use the first two words of the hottest line.
#[track_caller]
fn assert_one_row_for_both(report: &Value) {
    assert_adds_up(report);
    let row = &report["rows"][0];
    assert_eq!((distinct(row, "pid").len(), distinct(row, "line_offset")), (2, [0, 8].into()), "{row}");
    assert_eq!(items(&report["rows"]).iter().filter(|other| other["phys"] == row["phys"]).count(), 1);
}

#[test]
fn a_segment_attached_twice_is_one_row_and_padded_it_is_two() {
    let (report, said) = top_probe("", &["segment", "8", "500"]);
    let row = &report["rows"][0];
    assert_eq!((&row["backing"]["kind"], &row["backing"]["offset"]), (&"shared".into(), &"0x100".into()));
    let users: BTreeSet<Vec<u64>> = items(&row["accesses"])
        .iter()
        .map(|access| vec![number(&access["pid"]), number(&access["virt"])])
        .collect();
    assert_eq!(users, facts(&said, "bumper").into_iter().collect());

    let (padded, _) = top_probe("-n 2", &["segment", "128", "500"]);
    let offsets: BTreeSet<u64> =
        items(&padded["rows"]).iter().map(|row| number(&row["backing"]["offset"])).collect();
    assert_eq!(offsets, [0x100, 0x180].into());
}

#[test]
fn a_private_mapping_shares_the_page_cache_until_it_writes() {
    for access in ["read-only", "writable"] {
        let scratch = Scratch::default();
        let command = [&probe(), "private_reader", &scratch.path(""), access, LONG_MS];
        assert_one_row_for_both(&top_for(600, "--all-user -n 0", &command).0);
    }
}

#[test]
fn a_file_is_one_through_overlayfs_and_through_its_upper_folder() {
    let scratch = Scratch::default();
    let script = format!(
        "cd {} && mkdir -p lower upper work merged && exec unshare -m sh -c \
         'mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work merged && exec \"$@\"' - \
         $0 top --format json --all-user -n 0 -- {} two_paths merged upper {LONG_MS}",
        scratch.path(""),
        probe()
    );
    let profiling = Profiling::start(&mut command(&["sh", "-c", &script, &binary()]));
    assert_one_row_for_both(&profiling.for_cpu_ms(600).succeeded().json());
}

#[test]
fn processes_with_one_address_space_share_its_lines() {
    assert_one_row_for_both(&top_for(600, "--all-user -n 0", &[&probe(), "one_space", LONG_MS]).0);
    let (report, said) = top_for(400, "--all-user -n 0", &[&probe(), "one_space", LONG_MS, "on-one-cpu"]);
    let rows = rows_at(&report, facts(&said, "line")[0][0]);
    assert_eq!(rows.iter().map(|row| distinct(row, "pid").len()).collect::<Vec<_>>(), [2]);
}

#[test]
fn a_forked_line_is_shared_until_it_is_copied() {
    let (report, said) = top_probe("--all-user -n 0", &["uncopied"]);
    let rows = rows_at(&report, facts(&said, "line")[0][0]);
    let is_written = |row: &Value| items(&row["accesses"]).iter().any(|access| access["op"] == "write");
    let shapes: Vec<_> = rows.iter().map(|row| (is_written(row), distinct(row, "pid").len())).collect();
    assert_eq!(shapes[..2], [(false, 2), (true, 1)]);
    assert_ne!(rows[0]["phys"], rows[1]["phys"]);
}

#[test]
fn a_new_file_with_a_deleted_ones_inode_is_another_row() {
    let scratch = Scratch::default();
    let from_its_start = top_probe("--all-user", &["replaced_file", &scratch.path("")]);
    let mut target = Background::probe(&["replaced_file", &scratch.path(""), "wait"]);
    let sampler = Background::physaddr(&format!("top --format json --all-user -p {}", target.pid()), &[]);
    target.go();
    let said = target.finish().succeeded().stdout;
    for (report, said) in [from_its_start, (sampler.finish().json(), said)] {
        let inodes = facts(&said, "inode");
        if lacks("inode-reuse", inodes[0] == inodes[1]) {
            return;
        }
        for (name, offset) in [("first", 0), ("second", 8)] {
            let named =
                items(&report["rows"]).iter().filter(|row| row["backing"]["path"] == scratch.path(name));
            let offsets: Vec<_> = named.map(|row| distinct(row, "line_offset")).collect();
            assert_eq!(offsets, [BTreeSet::from([offset])], "{name}");
        }
    }
}

#[test]
fn mappings_are_read_again_after_a_burst_that_overflows_their_records() {
    for kind in ["mappings", "threads"] {
        let scratch = Scratch::default();
        let mut target = Background::probe(&["burst", &scratch.path(""), kind]);
        let sampler =
            Background::physaddr(&format!("top --format json --all-user -d 60 -p {}", target.pid()), &[]);
        sampler.signal(Signal::STOP);
        target.go();
        target.await_text("fact line");
        sampler.signal(Signal::CONT);
        target.go();
        target.finish().succeeded();
        let report = sampler.finish().succeeded().json();
        assert_eq!(report["rows"][0]["backing"]["path"], scratch.path("file"), "{kind}");
        assert!(!has_warning(&report, "mappings-lost"), "{kind}");
    }
}

#[test]
#[ignore = "makes 180,000 mappings"]
fn mappings_beyond_those_that_are_kept_are_read_where_samples_need_them() {
    let (report, _) = top_probe("--all-user --by mapping -n 0", &["many_mappings", "3", "60000", "3000"]);
    let share_of = |is_known: bool| {
        let rows = items(&report["rows"]).iter().filter(|row| row["backing"].is_null() != is_known);
        rows.map(|row| number(&row["samples"])).sum::<u64>()
    };
    // How many are known depends on how fast the machine reads 60,000 mappings. Without reading, few would be.
    assert!(share_of(true) > share_of(false), "{} known, {} not", share_of(true), share_of(false));
}
