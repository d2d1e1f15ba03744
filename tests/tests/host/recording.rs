use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use physaddr_tests::build::{Scratch, demo, probe};
use physaddr_tests::evidence::{Profiling, top_for};
use physaddr_tests::process::{Background, binary, command, eventually, physaddr, report, run, shell};
use physaddr_tests::{has_warning, items, number};
use rustix::process::Signal;

#[test]
fn a_report_equals_top_and_script_adds_up_to_it() {
    check_reports_against_top("line mapping function field");
}

#[test]
#[ignore = "repeats a test in every other view"]
fn a_report_equals_top_in_the_other_views() {
    check_reports_against_top("page region page-size node memory channel process");
}

fn check_reports_against_top(views: &str) {
    let scratch = Scratch::default();
    let file = scratch.path("run");
    for view in views.split(' ') {
        let flags = format!("-n 0 --channel-bits 6,7 --by {view}");
        let (mut live, _) = top_for(200, &format!("-F 1999 --record {file} {flags}"), &[&demo(false)]);
        assert!(!items(&live["rows"]).is_empty(), "{view}");
        live["input"] = "recording".into();
        assert_eq!(live, report(&flags, &file), "{view}");
    }
    let mut scripted = BTreeMap::new();
    for line in run(&mut physaddr("script -i", &[&file])).succeeded().json_lines() {
        *scripted.entry(line["phys"].as_str().map(|_| number(&line["phys"]) & !63)).or_insert(0) +=
            number(&line["samples"]);
    }
    let lines = report("-n 0", &file);
    let mut reported = BTreeMap::from([(
        None,
        number(&lines["samples"]["total"]) - number(&lines["samples"]["translated"]),
    )]);
    items(&lines["rows"])
        .iter()
        .for_each(|row| *reported.entry(Some(number(&row["phys"]))).or_insert(0) += number(&row["samples"]));
    reported.retain(|_, samples| *samples > 0);
    assert_eq!(scripted, reported);
}

#[test]
fn a_recording_is_private_and_needs_neither_privileges_nor_the_binary() {
    let scratch = Scratch::default();
    let (program, file, reader) =
        (scratch.copy(&demo(false), "demo"), scratch.path("run"), scratch.copy(&binary(), "physaddr"));
    Profiling::start(&mut physaddr("record -o", &[&file, "--", &program])).for_cpu_ms(600).succeeded();
    std::fs::remove_file(program).unwrap();
    assert_eq!(std::fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let table = run(command(&[&reader, "report", "-"])
        .stdin(std::fs::File::open(&file).unwrap())
        .uid(65534)
        .current_dir("/"))
    .succeeded()
    .stdout;
    assert!(table.contains("stats.errors") && table.contains("count_errors"), "{table}");
    let total = |flags: &str| number(&report(flags, &file)["samples"]["total"]);
    assert_eq!((total("-C 0") + total("-C 1-4095"), total("-p 1")), (total(""), 0));
}

#[test]
fn window_0_gives_one_line_for_each_sample() {
    let outcome = run(&mut physaddr("script --window 0 --", &[&probe(), "segment", "8", "500"])).succeeded();
    let lines = outcome.json_lines();
    assert!(lines.len() > 100 && lines.iter().all(|line| line["samples"] == 1 && line["window_ns"] == 0));
    assert!(outcome.stderr.contains(&format!("physaddr: {} samples", lines.len())), "{}", outcome.stderr);
}

#[test]
fn a_killed_recorder_leaves_a_readable_prefix_and_the_older_file() {
    let scratch = Scratch::default();
    let (file, target) =
        (scratch.path("run"), Background::probe(&["file_pair", &scratch.path("ring"), "0", "60000"]));
    std::fs::write(&file, "older").unwrap();
    let recorder = Background::physaddr(&format!("record -o {file} -p {}", target.pid()), &[]);
    eventually("the line in the partial file", || {
        let outcome = run(&mut physaddr("report", &[&scratch.path("run.partial")]));
        outcome.stdout.contains("ring.head").then_some(())
    });
    recorder.signal(Signal::KILL);
    recorder.finish();
    let prefix = report("", &scratch.path("run.partial"));
    assert!(
        has_warning(&prefix, "recording-incomplete")
            && prefix["rows"][0]["accesses"][0]["data"] == "ring.head"
    );
    assert_eq!(std::fs::read_to_string(file).unwrap(), "older");
}

#[test]
fn a_full_disk_gives_one_line_and_keeps_what_was_written() {
    let scratch = Scratch::default();
    let (disk, probe) = (scratch.path(""), probe());
    let script = format!(
        "mount -t tmpfs -o size=64k none {disk}; $0 record --source faults -o {disk}/run -- {probe} storm 900000; status=$?
         $0 report {disk}/run >/dev/null 2>&1 && exit $status"
    );
    run(&mut command(&["unshare", "-m", "sh", "-c", &script, &binary()]))
        .assert_refusal(1, "free some space");
    shell("$0 top -- true > /dev/full").assert_refusal(1, "free some space");
}

#[test]
fn top_gives_its_whole_report_though_its_recording_fills_the_disk() {
    let scratch = Scratch::default();
    let (disk, probe) = (scratch.path(""), probe());
    let script = format!(
        "mount -t tmpfs -o size=64k none {disk}; $0 top --source faults --by page-size --format json --record {disk}/run -- {probe} storm 200000"
    );
    let outcome = run(&mut command(&["unshare", "-m", "sh", "-c", &script, &binary()]));
    let report = outcome.json();
    assert!(outcome.status == Some(1) && outcome.stderr.contains("free some space"), "{outcome:?}");
    assert!(number(&report["samples"]["total"]) + number(&report["samples"]["lost"]) >= 200_000, "{report}");
}
