//! What cannot be kept up with is counted, and physaddr leaves nothing behind.

use std::time::Instant;

use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::evidence::{LONG_MS, top_for};
use physaddr_tests::process::{Background, eventually, run, shell, sleep_ms};
use physaddr_tests::{FILL_TABLE, assert_adds_up, has_warning, number, timer_interrupts_on_second_cpu};
use rustix::process::Signal;

#[test]
fn a_stopped_consumer_and_a_full_ring_show_as_counted_loss() {
    let mut top = Background::physaddr(
        "top --source faults --ring-size 64K --by page-size --format json -- sh -c",
        &["echo started; read go; $0 storm 100000", &probe()],
    );
    // physaddr starts its command only after it has said that sampling has begun.
    top.await_text("started");
    top.signal(Signal::STOP);
    top.go();
    top.await_text("fact nanoseconds");
    top.signal(Signal::CONT);
    let report = top.finish().succeeded().json();
    let [total, lost] = ["total", "lost"].map(|key| number(&report["samples"][key]));
    assert!(lost > 0 && has_warning(&report, "samples-lost"));
    assert_eq!(total + lost, number(&report["capture"]["event_count"]));
}

#[test]
fn a_slow_reader_of_script_costs_counted_samples() {
    // Nothing reads its stdout until `finish`.
    let mut script =
        Background::physaddr("script --source faults --ring-size 64K --", &[&probe(), "storm", "300000"]);
    script.await_text("fact nanoseconds");
    let outcome = script.finish();
    assert!(
        outcome.stderr.contains("ring buffer filled") && !outcome.stderr.contains(" 0 lost"),
        "{outcome:?}"
    );
}

#[test]
fn a_full_recipe_table_says_what_to_change() {
    let (report, _) = top_for(
        1500,
        "-n 0 --source timer -F 10000 --recipe-memory 256K",
        &["sqlite3", ":memory:", FILL_TABLE],
    );
    assert_adds_up(&report);
    assert!(has_warning(&report, "recipes-full"), "{}", report["samples"]);
}

#[test]
fn two_instances_run_at_once_and_a_killed_one_leaves_nothing() {
    let scratch = Scratch::default();
    let target = Background::probe(&["file_pair", &scratch.path("ring"), "0", LONG_MS]);
    let doomed = Background::physaddr(&format!("top -d 60 -p {}", target.pid()), &[]);
    let ids =
        shell(&format!("cat /proc/{}/fdinfo/* | sed -n 's/^\\(map\\|prog\\)_id:\\s*/\\1=/p'", doomed.pid()))
            .stdout;
    let ids: Vec<&str> = ids.lines().collect();
    let alive = || run(physaddr_tests::process::command(&[&probe(), "count_bpf"]).args(&ids)).status.unwrap();
    let hottest = || {
        let top = Background::physaddr(&format!("top -d 60 --format json -p {}", target.pid()), &[]);
        top.stop_after_cpu_ms(&[target.pid()], 200).succeeded().json()["rows"][0]["accesses"][0]["data"]
            .clone()
    };
    assert!(hottest() == "ring.head" && alive() >= 10);
    doomed.signal(Signal::KILL);
    doomed.finish();
    eventually("its programs and maps go", || (alive() == 0).then_some(()));
    assert_eq!(hottest(), "ring.head");
}

#[test]
fn a_cpu_gets_timer_interrupts_only_while_it_runs_a_target() {
    // Far above any kernel's own tick.
    const FREQUENCY: f64 = 8000.0;
    let mut target = Background::probe(&["late_on_second_cpu", LONG_MS]);
    let _top =
        Background::physaddr(&format!("top --source timer -F {FREQUENCY} -d 300 -p {}", target.pid()), &[]);
    let is_running = || {
        let (before, started) = (timer_interrupts_on_second_cpu(), Instant::now());
        sleep_ms(300);
        (timer_interrupts_on_second_cpu() - before) / started.elapsed().as_secs_f64() >= FREQUENCY / 3.0
    };
    eventually("the second CPU's timer stop", || (!is_running()).then_some(()));
    target.go();
    eventually("it start again", || is_running().then_some(()));
}

#[test]
fn context_switches_pass_no_hook_once_that_costs_more_than_the_timers() {
    let target = Background::probe(&["sleeper"]);
    let top = Background::physaddr(&format!("top --source timer -d 300 -p {}", target.pid()), &[]);
    let is_hooked = || {
        let mut files = std::fs::read_dir(format!("/proc/{}/fdinfo", top.pid())).unwrap().flatten();
        files.any(|file| std::fs::read_to_string(file.path()).is_ok_and(|text| text.contains("sched_switch")))
    };
    eventually("the hook", || is_hooked().then_some(()));
    let _others = [(); 2].map(|()| Background::probe(&["futex_loop", LONG_MS]));
    eventually("the hook go", || (!is_hooked()).then_some(()));
}
