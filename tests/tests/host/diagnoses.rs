//! The corpus has the diagnoses. These tests need a live run as well.

use std::collections::BTreeSet;

use physaddr_tests::advice::{COLLIDING, COLLISIONS, follow};
use physaddr_tests::build::compile;
use physaddr_tests::corpus::{collision_name, recording};
use physaddr_tests::evidence::{LONG_MS, LONG_S, Profiling, on_first_line, top_until};
use physaddr_tests::process::{physaddr, report, run, top};
use physaddr_tests::{accesses, items, number};

#[test]
#[ignore = "compiles and runs 12 programs"]
fn each_language_can_paste_its_proposals_and_is_then_free_of_false_sharing() {
    for (source, flags) in COLLIDING {
        let proposals = COLLISIONS.map(|collision| {
            report("", &recording(&collision_name(source, collision)))["diagnoses"][0]["proposal"].clone()
        });
        let mended = follow(source, flags, &proposals);
        for collision in COLLISIONS {
            let (report, _) = top_until("", &[&mended, collision, LONG_MS], on_first_line(200));
            assert!(items(&report["diagnoses"]).is_empty(), "{source} {collision}: {}", report["diagnoses"]);
            // Not its verdict: a goroutine changes threads, which leaves that unknown.
            let seen = &report["rows"][0]["contention"];
            assert!(number(&seen["probes"]) > 10 * number(&seen["changed"]), "{source} {collision}: {seen}");
        }
    }
}

/// A recording names everything. Without one, physaddr looks up only the names that its report needs.
#[test]
fn a_hash_tables_misses_are_on_memory_and_have_the_names_that_a_diagnosis_needs() {
    let program = compile("tests/workloads/cases/lookups.c", &["-O2"]);
    let mut top = physaddr("top --format json --all-user -F 1999 --", &[&program, LONG_S, "hash"]);
    let report = Profiling::start(&mut top).once_ready().for_cpu_ms(1500).succeeded().json();
    let [total, translated, unaddressed] =
        ["total", "translated", "unaddressed"].map(|key| number(&report["samples"][key]));
    assert!((translated + unaddressed) * 10 >= total * 9, "{}", report["samples"]);
    let diagnosis = &report["diagnoses"][0];
    assert!(
        diagnosis["code"][0]["function"] == "lookup" && diagnosis["proposal"]["type"] == "entry",
        "{diagnosis}"
    );
    assert!(diagnosis["data"][0].as_str().unwrap().starts_with("entry."), "{diagnosis}");
}

#[test]
fn a_block_that_is_used_again_does_not_keep_the_name_of_its_first_life() {
    let (report, _) = top("--all-user -n 1", &[&compile("tests/workloads/names/reused.c", &["-O2"]), "1000"]);
    let names_in = |function: &str| -> BTreeSet<Option<&str>> {
        let own = accesses(&report).filter(|(_, access)| access["function"] == function);
        own.map(|(_, access)| access["data"].as_str()).collect()
    };
    assert_eq!(names_in("visit"), [Some("session.hits")].into());
    assert_eq!(names_in("scribble"), [None].into());
}

#[test]
fn memory_that_is_never_touched_is_not_said_to_fault() {
    let program = compile("tests/workloads/untouched.c", &["-O2"]);
    let said = run(&mut physaddr("top --source timer --", &[&program])).succeeded().stdout;
    assert!(
        said.contains("calls that map and release memory") && said.contains("Keep the memory mapped"),
        "{said}"
    );
}
