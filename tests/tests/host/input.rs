//! Input as people type it, and the limits that their shells set.

use physaddr_tests::build::{Scratch, demo, probe, project, text};
use physaddr_tests::process::{facts, physaddr, report, run, shell};
use physaddr_tests::{has_warning, items, number};
use rustix::process::{Pid, Signal, kill_process};

fn fixture(name: &str) -> String {
    text(project("physaddr/tests/fixtures").join(name))
}

#[test]
fn a_command_that_is_plainly_none_gets_what_was_meant() {
    let recording = fixture("v1-x86_64.physaddr");
    for (flags, fix) in [
        ("top -p 4121 4122 4123 -d 1".to_owned(), "-p 4121,4122,4123"),
        ("record -o /dev/null -t 7 8".to_owned(), "-t 7,8"),
        ("top -C 0 1".to_owned(), "-C 0,1"),
        ("top 4121".to_owned(), "give -p 4121"),
        (format!("report {recording} -p 4121 4122"), "with commas"),
        (format!("script {recording}"), "script -i"),
        (format!("top {}", fixture("faults.perf.data")), "physaddr report"),
    ] {
        run(&mut physaddr(&flags, &[])).assert_refusal(2, fix);
    }
}

#[test]
fn a_program_whose_name_is_a_number_runs() {
    let scratch = Scratch::default();
    std::fs::copy("/bin/echo", scratch.path("2048")).unwrap();
    let outcome = run(physaddr("top -- 2048 played", &[]).env("PATH", scratch.path(""))).succeeded();
    assert!(outcome.stdout.contains("played"), "{}", outcome.stdout);
}

#[test]
fn the_advice_for_a_compressed_file_works() {
    let packed = format!("gzip -c {}", fixture("v1-x86_64.physaddr"));
    shell(&format!("{packed} | $0 report -")).assert_refusal(1, "gzip -dc FILE | physaddr report -");
    shell(&format!("{packed} | gzip -dc | $0 report -")).succeeded();
}

#[test]
fn the_second_of_two_joined_files_is_not_dropped_in_silence() {
    let scratch = Scratch::default();
    let piped = scratch.path("piped");
    shell(&format!("perf record -q -e minor-faults -c 1 -d -o - -- true > {piped}")).succeeded();
    for file in ["v1-x86_64.physaddr", "v2-x86_64.physaddr", "faults.perf.data"]
        .map(fixture)
        .into_iter()
        .chain([piped])
    {
        let (alone, joined) =
            (report("", &file), shell(&format!("cat {file} {file} | $0 report --format json -")).json());
        assert!(has_warning(&joined, "trailing-data") && !has_warning(&alone, "trailing-data"), "{file}");
        assert_eq!(joined["samples"], alone["samples"]);
    }
}

#[test]
fn an_address_filter_picks_rows_and_changes_no_verdict() {
    for file in ["v1-x86_64.physaddr", "v2-x86_64.physaddr"].map(fixture) {
        let whole = report("", &file);
        let line = number(&whole["rows"][0]["phys"]);
        for [first, last] in [[0, 7], [8, 15], [40, 63]].map(|range| range.map(|offset| line + offset)) {
            let flags = format!("report --format json --fail-on false-sharing --phys {first:#x}-{last:#x}");
            let outcome = run(&mut physaddr(&flags, &[&file]));
            assert_eq!(outcome.status, Some(3));
            assert_eq!(items(&outcome.json()["rows"]), &items(&whole["rows"])[..1]);
        }
        assert!(
            items(&report(&format!("--phys {:#x}-{:#x}", line + 64, line + 127), &file)["findings"])
                .is_empty()
        );
    }
}

#[test]
fn what_the_command_leaves_running_is_named() {
    let start = "sleep 60 > /dev/null 2>&1 & printf 'fact child %x\\n' $!";
    for (flags, script) in [("-d 300ms", format!("{start}; wait")), ("", format!("({start}); sleep 0.3"))] {
        let outcome = run(&mut physaddr(&format!("top {flags} -- sh -c"), &[&script])).succeeded();
        let child = facts(&outcome.stdout, "child")[0][0];
        kill_process(Pid::from_raw(child as i32).unwrap(), Signal::KILL).unwrap();
        assert!(
            outcome.stderr.contains(&format!("still running from the command: sleep {child};")),
            "{}",
            outcome.stderr
        );
    }
    let ended = run(&mut physaddr("top -d 300ms --", &[&demo(false)])).succeeded();
    assert!(!ended.stderr.contains("still running"), "{}", ended.stderr);
}

#[test]
fn a_shells_limits_end_a_run_in_one_line() {
    let scratch = Scratch::default();
    let (file, output) = (scratch.path("recording"), scratch.path("output"));
    run(&mut physaddr("record --source faults -o", &[&file, "--", &probe(), "storm", "300000"])).succeeded();
    for command in ["top -- true".to_owned(), format!("report -n 0 {file}")] {
        shell(&format!("ulimit -v 22000; $0 {command}")).assert_refusal(1, "ulimit -v");
    }
    std::fs::write(&output, "precious").unwrap();
    shell(&format!("ulimit -f 1; $0 report --format json -o {output} {}", fixture("v1-x86_64.physaddr")))
        .assert_refusal(1, "ulimit -f");
    assert_eq!(std::fs::read_to_string(&output).unwrap(), "precious");
}
