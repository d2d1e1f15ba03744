//! Locks, their callers, and the time asleep on them.

use physaddr_tests::build::compile;
use physaddr_tests::evidence::{LONG_MS, LONG_S, top_for};
use physaddr_tests::process::{facts, top};
use physaddr_tests::{accesses, items, number};
use serde_json::Value;

fn workload(name: &str, flags: &[&str]) -> String {
    compile(&format!("tests/workloads/{name}"), flags)
}

fn functions(frames: &Value) -> Vec<&str> {
    items(frames).iter().map(|frame| frame["function"].as_str().unwrap_or_default()).collect()
}

#[test]
fn each_kind_of_lock_is_named_with_its_caller() {
    let cases = [
        ("locks/ledger.c", &["-O2"][..], &["mutex", LONG_MS][..], "ledger.mutex", "deposit"),
        ("locks/ledger.c", &["-O0"], &["mutex", LONG_MS], "ledger.mutex", "deposit"),
        ("locks/ledger.c", &["-O2"], &["spin", LONG_MS], "ledger.busy", "enter"),
        ("locks/registry.cpp", &["-O2"], &[LONG_MS], "Registry.guard_", "Registry::visit"),
        // Three unoptimised library frames lie between the lock and its type.
        ("locks/registry.cpp", &["-O0"], &[LONG_MS], "[heap]", "Registry::visit"),
        ("locks/cache.go", &[], &[LONG_MS], "cache.mu", "get"),
        ("cases/service.rs", &["-O"], &[LONG_S, "mutex"], "State.sessions", "touch"),
    ];
    for (source, flags, arguments, name, caller) in cases {
        let program = workload(source, flags);
        let (report, _) =
            top_for(800, "--all-user -F 1999 --by lock", &[&[program.as_str()], arguments].concat());
        let row = &report["rows"][0];
        assert!(row["name"].as_str().is_some_and(|data| data.contains(name)), "{source} {flags:?}: {row}");
        assert!(functions(&row["callers"])[0].contains(caller), "{source} {flags:?}: {row}");
        assert!(row["waits"].is_null() && row["wait_ns"].is_null());
    }
}

#[test]
fn a_lock_in_shared_memory_is_one_row_with_the_sleep_that_its_processes_measured() {
    let (report, said) = top("--waits --by lock -n 0", &[&workload("locks/sleepers.c", &["-O2"])]);
    // A stray sample can fall on some other lock, of the kernel or of the C library. Nobody sleeps on those.
    let is_ours = |row: &&Value| number(&row["waits"]) > 0 || row["name"].to_string().contains("turn");
    let rows: Vec<&Value> = items(&report["rows"]).iter().filter(is_ours).collect();
    let [row] = rows[..] else { panic!("{rows:?}") };
    let measured = facts(&said, "waited")[0][0] as f64;
    assert!((0.9..1.1).contains(&(number(&row["wait_ns"]) as f64 / measured)), "{measured} {row}");
    assert_eq!((number(&row["processes"]), functions(&row["callers"])[0]), (3, "take_turn"));
}

#[test]
fn whole_stacks_need_no_frame_pointers() {
    let program = workload("locks/ledger.c", &["-O2", "-fomit-frame-pointer"]);
    let (report, _) = top_for(1200, "-g --all-user -n 1", &[&program, "mutex", LONG_MS]);
    let (mut whole, mut all) = (0, 0);
    for (_, access) in
        accesses(&report).filter(|(_, access)| access["data"].to_string().contains("ledger.mutex"))
    {
        let is_whole = |frames: &[&str]| matches!(frames, ["deposit" | "audit", "serve", "work"]);
        all += number(&access["samples"]);
        whole += number(&access["samples"]) * u64::from(functions(&access["stack"]).windows(3).any(is_whole));
    }
    assert!(all > 0 && whole * 10 >= all * 8, "{whole} of {all}: {}", report["rows"][0]);
}

#[test]
fn a_lock_that_threads_only_sleep_on_is_named_by_the_argument_of_its_call() {
    let cases = [
        ("locks/journal.cpp", &["-O2"][..], "mutex", "Journal.guard"),
        ("locks/journal.cpp", &["-O0"], "mutex", "Journal.guard"),
        ("locks/journal.cpp", &["-O2", "-static"], "shared", "Journal.pages"),
        ("locks/journal.cpp", &["-O2"], "semaphore", "Journal.slots"),
        ("locks/journal.rs", &["-O"], "", "Journal.length.lock"),
    ];
    for (source, flags, kind, name) in cases {
        let (report, _) = top("--waits --by lock -n 0", &[&workload(source, flags), kind]);
        let slept_on = items(&report["rows"]).iter().filter(|row| number(&row["waits"]) > 20);
        let names: Vec<&Value> = slept_on.map(|row| &row["name"]).collect();
        assert_eq!(names, [name], "{source} {flags:?} {kind}");
    }
}

#[test]
fn the_newer_futex_calls_are_timed_at_the_word_that_woke_them() {
    let (report, said) = top("--waits --by lock -n 0", &[&workload("locks/futexes.c", &["-O2"])]);
    for name in ["single", "second"] {
        let row = items(&report["rows"]).iter().find(|row| row["name"] == name);
        let (timed, measured) =
            (number(&row.expect(name)["wait_ns"]) as f64, facts(&said, name)[0][0] as f64);
        assert!((0.8..=1.0).contains(&(timed / measured)), "{name}: {timed} of {measured}");
    }
    assert!(items(&report["rows"]).iter().all(|row| row["name"] != "first"), "{}", report["rows"]);
}
