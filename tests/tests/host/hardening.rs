use std::os::unix::fs::MetadataExt;

use physaddr_tests::build::{Scratch, demo, probe};
use physaddr_tests::process::{Background, eventually, physaddr, run, shell, sleep_ms, top_probe};
use physaddr_tests::{FILL_TABLE, assert_adds_up, has_warning, items, number};
use rustix::process::Signal;

#[test]
fn storms_of_execs_and_threads_add_up_under_a_low_file_limit() {
    for kind in ["exec", "threads"] {
        let report = shell(&format!(
            "ulimit -n 1024; $0 top -n 0 --format json -- {} churn {kind} 1500 2>/dev/null",
            probe()
        ))
        .succeeded()
        .json();
        assert_adds_up(&report);
        assert!(number(&report["samples"]["translated"]) > 100 && report["samples"]["lost"] == 0, "{kind}");
    }
}

#[test]
fn files_that_take_turns_at_one_address_keep_their_own_names() {
    let (report, _) = top_probe("--source faults -n 0 --window 0", &["churn", "maps", "700"]);
    let mut named: Vec<_> = items(&report["rows"])
        .iter()
        .filter(|row| row["backing"]["kind"] == "shared")
        .map(|row| (row["backing"]["path"].as_str().unwrap(), number(&row["backing"]["offset"])))
        .collect();
    named.sort_unstable();
    assert_eq!(named, [("/memfd:even", 0), ("/memfd:odd", 64)]);
}

#[test]
fn a_stopped_consumer_and_a_full_ring_show_as_counted_loss() {
    let top = Background::physaddr(
        "top --source faults --ring-size 64K --by page-size --format json -- sh -c",
        &["sleep 0.3; $0 storm 100000", &probe()],
    );
    top.signal(Signal::STOP);
    sleep_ms(1500);
    top.signal(Signal::CONT);
    let report = top.finish().succeeded().json();
    let [total, lost] = ["total", "lost"].map(|key| number(&report["samples"][key]));
    assert!(lost > 0 && has_warning(&report, "samples-lost"));
    assert_eq!(total + lost, number(&report["capture"]["event_count"]));
}

#[test]
fn a_slow_reader_of_script_costs_counted_samples() {
    let outcome = shell(&format!(
        "$0 script --source faults --ring-size 64K -- {} storm 300000 | (sleep 2; wc -l)",
        probe()
    ));
    assert!(
        outcome.stderr.contains("ring buffer filled") && !outcome.stderr.contains(" 0 lost"),
        "{outcome:?}"
    );
}

#[test]
fn a_full_recipe_table_says_what_to_change() {
    let (report, _) = physaddr_tests::process::top(
        "-d 1500ms -n 0 --source timer --recipe-memory 256K",
        &["sqlite3", ":memory:", FILL_TABLE],
    );
    assert_adds_up(&report);
    assert!(has_warning(&report, "recipes-full"), "{}", report["samples"]);
}

#[test]
fn two_instances_run_at_once_and_a_killed_one_leaves_nothing() {
    let scratch = Scratch::default();
    let target = Background::probe(&["file_pair", &scratch.path("ring"), "0", "60000"]);
    let doomed = Background::physaddr(&format!("top -d 60 -p {}", target.pid()), &[]);
    let ids =
        shell(&format!("cat /proc/{}/fdinfo/* | sed -n 's/^\\(map\\|prog\\)_id:\\s*/\\1=/p'", doomed.pid()))
            .stdout;
    let ids: Vec<&str> = ids.lines().collect();
    let alive = || run(physaddr_tests::process::command(&[&probe(), "count_bpf"]).args(&ids)).status.unwrap();
    let hottest = || {
        run(&mut physaddr(&format!("top -d 500ms --format json -p {}", target.pid()), &[])).succeeded().json()
            ["rows"][0]["accesses"][0]["data"]
            .clone()
    };
    assert!(hottest() == "ring.head" && alive() >= 10);
    doomed.signal(Signal::KILL);
    doomed.finish();
    eventually("its programs and maps go", || (alive() == 0).then_some(()));
    assert_eq!(hottest(), "ring.head");
}

#[test]
fn a_fifo_a_device_or_a_bomb_in_place_of_debug_information_costs_only_names() {
    let scratch = Scratch::default();
    let link = "objcopy --only-keep-debug demo demo.debug && strip demo && objcopy --add-gnu-debuglink=demo.debug demo && rm demo.debug";
    let bomb = "truncate -s 200M zeros && objcopy --update-section .debug_info=zeros demo && objcopy --compress-debug-sections demo";
    for script in [
        format!("{link} && mkfifo demo.debug"),
        format!("{link} && ln -s /dev/zero demo.debug"),
        bomb.to_owned(),
    ] {
        let program = scratch.copy(&demo(false), "demo");
        shell(&format!("cd {} && rm -f demo.debug && {script}", scratch.path(""))).succeeded();
        let row = &physaddr_tests::process::top("-d 800ms", &[&program]).0["rows"][0];
        assert!(row["verdict"] == "false-sharing" && row["accesses"][0]["data"].is_null(), "{script}");
    }
}

#[test]
fn under_sudo_the_command_and_the_files_are_the_invokers() {
    let scratch = Scratch::default();
    let (output, recording) = (scratch.path("out"), scratch.path("run"));
    let mut top = physaddr("top -o", &[&output, "--record", &recording, "--", "sh", "-c", "id -u; id -G"]);
    assert_eq!(
        run(top.envs([("SUDO_UID", "1234"), ("SUDO_GID", "4321"), ("SUDO_USER", "")])).succeeded().stdout,
        "1234\n4321\n"
    );
    assert_eq!([output, recording].map(|path| std::fs::metadata(path).unwrap().uid()), [1234; 2]);
}
