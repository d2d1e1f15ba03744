use physaddr_tests::build::{ALLOCATOR_BUILDS, Scratch, compile, probe, project};
use physaddr_tests::process::{Background, binary, command, physaddr, report, run, top, top_probe};
use physaddr_tests::{has_warning, items, lacks, number};
use serde_json::Value;

/// The source and the size of each call that has more than a stray sample. Unoptimised, the loop around an access can
/// have nearly all of the time, so the test is not of its share.
fn hot_calls(report: &Value, file: &str) -> Vec<(String, u64)> {
    let source = std::fs::read_to_string(project(file)).unwrap();
    let hot =
        items(&report["rows"]).iter().filter(|row| number(&row["samples"]) >= 5 && !row["bytes"].is_null());
    let mut calls: Vec<(String, u64)> = hot
        .map(|row| {
            assert!(row["file"].as_str().is_some_and(|own| own.ends_with(file)), "{row}");
            (
                source.lines().nth(number(&row["source_line"]) as usize - 1).unwrap().trim().to_owned(),
                number(&row["bytes"]),
            )
        })
        .collect();
    calls.sort();
    calls
}

#[test]
fn new_and_containers_are_traced() {
    check_new_and_containers(&["-O2"]);
}

#[test]
#[ignore = "repeats a test with five other builds"]
fn new_and_containers_are_traced_in_each_allocator() {
    for flags in [&[&["-O0"][..]], &ALLOCATOR_BUILDS[1..]].concat() {
        check_new_and_containers(flags);
    }
}

fn check_new_and_containers(flags: &[&str]) {
    let file = "tests/workloads/names/blocks.cpp";
    let (report, _) = top("--by allocation", &[&compile(file, flags), "150"]);
    let expected =
        [("auto *single = new std::atomic<long>;", 8), ("std::vector<std::atomic<long>> many(1000);", 8000)];
    assert_eq!(hot_calls(&report, file), expected.map(|(line, bytes)| (line.to_owned(), bytes)), "{flags:?}");
}

#[test]
fn every_way_out_of_each_allocator_gives_an_owner() {
    let file = "tests/workloads/names/ways_out.cpp";
    for flags in ALLOCATOR_BUILDS {
        let (report, _) = top("--by allocation -F 997 -n 0", &[&compile(file, flags)]);
        let mut sizes: Vec<u64> = hot_calls(&report, file).into_iter().map(|(_, bytes)| bytes).collect();
        sizes.sort_unstable();
        assert_eq!(sizes, [24, 48, 72, 88, 100, 384, 640, 700, 5000, 300_000, 400_000, 1 << 20], "{flags:?}");
    }
}

#[test]
fn rusts_boxes_are_traced_and_a_recording_keeps_their_calls() {
    let (file, scratch) = ("tests/workloads/names/boxes.rs", Scratch::default());
    for level in ["-O", "-Copt-level=0"] {
        let (program, recording) = (scratch.copy(&compile(file, &[level]), "boxes"), scratch.path(level));
        run(&mut physaddr("record --allocations -F 7999 -o", &[&recording, "--", &program, "400"]))
            .succeeded();
        std::fs::remove_file(program).unwrap();
        let report = report("--by allocation", &recording);
        let calls = hot_calls(&report, file);
        let expected = [
            ("let padded = Box::new(Padded(AtomicU64::new(0)));", 128),
            ("let plain = Box::new(AtomicU64::new(0));", 8),
        ];
        assert_eq!(calls, expected.map(|(line, bytes)| (line.to_owned(), bytes)), "{level}: {report}");
    }
}

#[test]
fn a_child_is_traced_from_its_first_samples_on() {
    let (report, _) = top("--by allocation", &["sh", "-c", "$0 reused_block 300; true", &probe()]);
    let calls = hot_calls(&report, "tests/workloads/probe/names.c");
    assert!(calls.iter().any(|(line, bytes)| line.contains("posix_memalign") && *bytes == 700), "{calls:?}");
}

#[test]
fn a_block_keeps_its_owner_when_another_process_ends() {
    let (report, _) = top_probe("--by allocation --all-user --window 100ms", &["kept_block", "400"]);
    assert_eq!(hot_sizes(&report), [300]);
}

#[test]
fn a_block_does_not_keep_its_old_owner_once_the_main_thread_has_gone() {
    let (report, _) = top_probe("--by allocation --window 1s", &["leaderless_block", "300"]);
    assert_eq!(hot_sizes(&report), [400]);
}

fn hot_sizes(report: &Value) -> Vec<u64> {
    let calls = hot_calls(report, "tests/workloads/probe/names.c");
    let mut sizes: Vec<u64> = calls.into_iter().map(|(_, bytes)| bytes).collect();
    sizes.sort_unstable();
    sizes
}

/// Gives `profile` the words that run a command beside a file system that is late once, and the probe's path there.
fn sizes_from_slow_mount(profile: impl Fn(&[&str], &str) -> Value) -> Vec<u64> {
    let (scratch, server) = (Scratch::default(), compile("tests/workloads/stalling_fs.c", &["-O2"]));
    let folder = scratch.path("");
    let mut server =
        Background::workload(&mut command(&[&server, &folder, &probe(), "physaddr-code", "500"]));
    server.go();
    let report = profile(&["nsenter", "-m", "-t", &server.pid().to_string()], &scratch.path("program"));
    server.signal(rustix::process::Signal::TERM);
    assert!(server.finish().stdout.contains("fact stalled"));
    hot_sizes(&report)
}

#[test]
fn a_command_on_a_slow_disk_is_traced_from_its_start() {
    if lacks("fuse", std::path::Path::new("/dev/fuse").exists()) {
        return;
    }
    let sizes = sizes_from_slow_mount(|enter, program| {
        let mut top = command(&[enter, &[&binary(), "top", "--by=allocation", "--format=json"]].concat());
        run(top.args(["--", program, "reused_block", "200"])).succeeded().json()
    });
    assert_eq!(sizes, [196, 200, 700, 3000, 5000]);
}

#[test]
#[ignore = "needs a target that runs for six seconds"]
fn a_process_on_a_slow_disk_is_traced_once_the_disk_answers() {
    if lacks("fuse", std::path::Path::new("/dev/fuse").exists()) {
        return;
    }
    let sizes = sizes_from_slow_mount(|enter, program| {
        let target = Background::until_fact(
            &mut command(&[enter, &[program, "reused_block", "1200"]].concat()),
            "block",
        );
        let flags = format!("top --by allocation --format json -p {}", target.pid());
        run(&mut physaddr(&flags, &[])).succeeded().json()
    });
    assert!(sizes.contains(&700), "{sizes:?}");
}

#[test]
fn what_cannot_be_traced_is_said() {
    run(&mut physaddr("top --allocations", &[])).assert_refusal(2, "every process");
    let (report, _) = top("--by allocation", &[&compile("tests/workloads/spin.go", &["-ldflags=-s -w"])]);
    assert!(has_warning(&report, "allocator-unknown") && has_warning(&report, "no-allocations"));
}
