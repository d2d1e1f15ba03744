//! Every sample has a place, in code as compilers really write it.

use physaddr_tests::build::{Scratch, compile, compile_with, project};
use physaddr_tests::evidence::{LONG_S, Profiling, top_for, top_until};
use physaddr_tests::process::{facts, physaddr, report, top};
use physaddr_tests::{accesses, distinct, items, lacks, note, number};
use serde_json::Value;

const USUAL_BUILDS: &str = "gcc-O2 clang-O0";
const OTHER_BUILDS: &str = "gcc-O0 gcc-O1 gcc-O3 clang-O1 clang-O2 clang-O3";

/// Makes a test that calls the function with the case's usual builds, and a long one with the others.
macro_rules! in_each_build {
    ($check:ident, $case:literal) => {
        mod $check {
            #[test]
            fn usual_builds() {
                super::check_builds(super::$check, $case, super::USUAL_BUILDS);
            }

            #[test]
            #[ignore = "repeats a test under each compiler and level"]
            fn other_builds() {
                super::check_builds(super::$check, $case, super::OTHER_BUILDS);
            }
        }
    };
}

/// `check` gets the build's name and its program.
fn check_builds(check: fn(&str, &str), case: &str, builds: &str) {
    for build in builds.split(' ') {
        let (compiler, level) = build.split_at(build.find('-').unwrap());
        let compiler = match (compiler, case.ends_with(".cpp")) {
            ("gcc", true) => "g++",
            (_, true) => "clang++",
            _ => compiler,
        };
        check(build, &compile_with(Some(compiler), &format!("tests/workloads/cases/{case}"), &[level]));
    }
}

fn share(report: &Value, keys: &[&str]) -> f64 {
    let samples = &report["samples"];
    keys.iter().map(|key| number(&samples[key])).sum::<u64>() as f64 / number(&samples["total"]) as f64
}

in_each_build!(a_loop_that_is_entered_at_its_test_is_addressed, "workers.cpp");
fn a_loop_that_is_entered_at_its_test_is_addressed(build: &str, program: &str) {
    let (report, _) = top_for(1000, "--all-user", &[program, LONG_S]);
    let is_done = |access: &Value| access["data"] == "Worker.done";
    let (row, _) =
        accesses(&report).find(|(_, access)| is_done(access)).unwrap_or_else(|| panic!("{build}: {report}"));
    let mut writes = items(&row["accesses"]).iter().filter(|access| access["op"] == "atomic");
    assert!(distinct(row, "tid").len() >= 2 && writes.all(is_done), "{build}: {row}");
    assert!(
        !build.ends_with("-O2") || share(&report, &["translated"]) >= 0.9,
        "{build}: {}",
        report["samples"]
    );
}

in_each_build!(a_list_walk_counts_for_its_function_and_its_field, "lookups.c");
fn a_list_walk_counts_for_its_function_and_its_field(build: &str, program: &str) {
    let scratch = Scratch::default();
    let file = scratch.path("list");
    let mut record = physaddr("record --all-user -o", &[&file, "--", program, LONG_S, "list"]);
    Profiling::start(&mut record).once_ready().for_cpu_ms(1000).succeeded();
    let [function, field] =
        ["function", "field"].map(|by| report(&format!("--by {by}"), &file)["rows"][0].clone());
    assert_eq!((&function["function"], &field["data"]), (&"walk".into(), &"entry.next".into()), "{build}");
    assert!(
        number(&function["cpu_samples"]) >= number(&function["unaddressed"]) + number(&function["samples"])
    );
    assert!(field["share"].as_f64().unwrap() > 0.5, "{build}: {field}");
}

in_each_build!(a_table_of_blocks_gives_the_blocks_page_size, "blocks.c");
fn a_table_of_blocks_gives_the_blocks_page_size(build: &str, program: &str) {
    // With transparent huge pages always on, the heap's would be either size.
    let never_huge = "import ctypes, os, sys; ctypes.CDLL(None).prctl(41, 1, 0, 0, 0); os.execv(sys.argv[1], sys.argv[1:])";
    let command = ["/usr/bin/python3", "-c", never_huge, program];
    let mut top = physaddr("top --format json --by page-size --all-user --", &command);
    let report = Profiling::start(&mut top).once_ready().for_cpu_ms(600).succeeded().json();
    let first = &report["rows"][0];
    assert!(first["page_size"] == 4096 && first["share"].as_f64().unwrap() > 0.5, "{build}: {report}");
}

in_each_build!(no_thread_is_given_the_other_arms_write, "two-roles.c");
fn no_thread_is_given_the_other_arms_write(build: &str, program: &str) {
    let (report, _) = top_for(800, "--all-user -n 0 -F 997", &[program]);
    let mut names: Vec<&str> = accesses(&report).filter_map(|(_, access)| access["data"].as_str()).collect();
    names.retain(|name| name.starts_with("sent") || name.starts_with("received"));
    names.sort_unstable();
    names.dedup();
    assert_eq!(names, ["received[1]", "sent[0]"], "{build}");
}

#[test]
fn a_contended_mutex_is_placed() {
    let (report, _) =
        top_for(1500, "", &[&compile("tests/workloads/cases/service.rs", &["-O"]), LONG_S, "mutex"]);
    assert!(share(&report, &["unresolved"]) <= 0.1, "{}", report["samples"]);
}

#[test]
fn a_watchpoints_hit_at_a_join_is_charged_to_the_store() {
    let program = compile("tests/workloads/cases/else-arm.c", &["-O0"]);
    let is_total = |access: &&Value| access["data"].as_str().is_some_and(|name| name.starts_with("totals["));
    let (report, _) = top_until("--confirm --all-user -n 0", &[&program, "plain", LONG_S], |report, _| {
        accesses(report).any(|(row, access)| is_total(&access) && row["handoffs_per_s"].is_number())
    });
    let source = std::fs::read_to_string(project("tests/workloads/cases/else-arm.c")).unwrap();
    let line = source.lines().position(|line| line.contains("mine[bins[item]] +=")).unwrap() + 1;
    let writes: Vec<&Value> = accesses(&report)
        .map(|(_, access)| access)
        .filter(is_total)
        .filter(|access| access["op"] != "read")
        .collect();
    assert!(!writes.is_empty() && writes.iter().all(|access| access["source_line"] == line), "{writes:?}");
}

#[test]
fn a_volatile_stores_fence_is_charged_to_the_field() {
    let classes = compile("tests/workloads/cases/Meters.java", &[]);
    let (report, _) = top_for(3000, "--all-user", &["java", "-cp", &classes, "Meters", LONG_S]);
    let writes = items(&report["rows"][0]["accesses"]).iter().filter(|access| access["op"] == "write");
    let samples: u64 = writes.map(|access| number(&access["samples"])).sum();
    assert!(samples * 10 >= number(&report["samples"]["total"]), "{}", report["rows"][0]);
    assert!(
        accesses(&report)
            .all(|(row, access)| access["op"] != "atomic" || row["share"].as_f64().unwrap() < 0.05)
    );
}

#[test]
#[ignore = "starts 2,000 busy threads"]
fn decoding_keeps_up_in_a_crowd() {
    let program = compile("tests/workloads/crowd.c", &["-O2"]);
    for crowd in [["threads", "2000"], ["processes", "200"]] {
        let (report, _) = top("", &[&program, crowd[0], crowd[1]]);
        note(&format!("{:.1}% unresolved", share(&report, &["unresolved"]) * 100.0));
        assert!(
            share(&report, &["unresolved"]) <= 0.1 && report["samples"]["lost"] == 0,
            "{}",
            report["samples"]
        );
    }
}

#[test]
fn patched_code_loses_few_samples_and_no_stale_recipe_runs() {
    if lacks("x86-64", cfg!(target_arch = "x86_64")) {
        return;
    }
    let (report, said) = top("--all-user -n 0", &[&compile("tests/workloads/patched.c", &["-O2"])]);
    let used = facts(&said, "used").remove(0);
    let is_near = |virt: &u64| used.iter().any(|word| word / 512 == virt / 512);
    let mut seen: Vec<u64> =
        accesses(&report).map(|(_, access)| number(&access["virt"])).filter(is_near).collect();
    seen.sort_unstable();
    seen.dedup();
    assert!(seen.contains(&used[1]) && seen.contains(&used[2]), "{seen:x?} against {used:x?}");
    // Each patch loses the samples taken until it is decoded, which is a tenth of them on a slow machine.
    assert!(
        seen.iter().all(|virt| used.contains(virt)) && share(&report, &["unresolved"]) <= 0.25,
        "{}",
        report["samples"]
    );
}
