use std::collections::BTreeSet;

use physaddr_tests::build::{Scratch, compile, demo, probe, project};
use physaddr_tests::evidence::{LONG_MS, top_for};
use physaddr_tests::process::{facts, report, shell, top};
use physaddr_tests::{accesses, demos_line, items, number};
use serde_json::Value;

fn c_scenario(flags: &[&str], scenario: &str, options: &str) -> Value {
    top_for(800, options, &[&compile("tests/workloads/sharing.c", flags), scenario, LONG_MS]).0
}

/// Of the first row's accesses that took time.
fn distinct(report: &Value, key: &str) -> Vec<String> {
    let timed = items(&report["rows"][0]["accesses"]).iter().filter(|access| number(&access["samples"]) > 5);
    timed
        .map(|access| access[key].as_str().unwrap_or("null").to_owned())
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn source_line(frame: &Value, file: &str) -> String {
    assert!(frame["file"].as_str().unwrap().ends_with(file), "{frame}");
    std::fs::read_to_string(project(file))
        .unwrap()
        .lines()
        .nth(number(&frame["source_line"]) as usize - 1)
        .unwrap()
        .to_owned()
}

#[test]
fn heap_fields_are_named_in_optimised_c_cpp_and_rust() {
    for flags in [["-O2", "-gdwarf-4"], ["-O2", "-gdwarf-5"], ["-O0", "-no-pie"]] {
        assert_eq!(
            distinct(&c_scenario(&flags, "atomics", ""), "data"),
            ["pair.left", "pair.right"],
            "{flags:?}"
        );
    }
    let cpp = top_for(600, "", &[&compile("tests/workloads/fields.cpp", &["-O2"])]).0;
    assert_eq!(distinct(&cpp, "data"), ["Queue.popped_", "Queue.pushed_"]);
    assert!(source_line(&cpp["rows"][0]["accesses"][0], "tests/workloads/fields.cpp").contains("fetch_add"));
    let rust = top_for(600, "", &[&compile("tests/workloads/sharing.rs", &["-O"]), "atomics", LONG_MS]).0;
    assert_eq!(distinct(&rust, "data"), ["Shared.hits", "Shared.misses"]);
    assert!(source_line(&rust["rows"][0]["accesses"][0], "tests/workloads/sharing.rs").contains("fetch_add"));
}

#[test]
fn globals_and_thread_locals_are_named_to_the_element() {
    let crowd = c_scenario(&["-O2"], "many_threads", "-F 1999 -n 1");
    assert!(
        accesses(&crowd)
            .all(|(_, access)| access["data"]
                == format!("slots[{}].count", number(&access["line_offset"]) / 8))
    );
    assert!(accesses(&crowd).count() >= 8);
    assert_eq!(distinct(&c_scenario(&["-O2"], "thread_locals", ""), "data"), ["own_counter"]);
    // Samples fall on the 64 lines at random. Of 400, a line gets none in one run of ten; of 5,000, never.
    let fields = c_scenario(&["-O2"], "many_objects", "-F 14999 --by field -n 2");
    assert_eq!(items(&fields["rows"]).len(), 2);
    assert!(
        items(&fields["rows"])
            .iter()
            .all(|row| row["lines"] == 64 && row["data"].as_str().unwrap().starts_with("pair.")),
        "{fields}"
    );
}

#[test]
fn neighbouring_mutexes_show_the_users_own_lines() {
    let report = c_scenario(&["-O2"], "neighbouring_locks", "-F 1999");
    let has = |row: &Value, name: &str| items(&row["accesses"]).iter().any(|access| access["data"] == name);
    let row = items(&report["rows"])
        .iter()
        .find(|row| has(row, "locks.first") && has(row, "locks.second"))
        .unwrap();
    for access in items(&row["accesses"]).iter().filter(|access| number(&access["samples"]) > 5) {
        let field = if number(&access["line_offset"]) < 40 { "first" } else { "second" };
        assert!(access["data"].is_null() || access["data"] == format!("locks.{field}"), "{access}");
        assert!(
            source_line(&access["stack"][0], "tests/workloads/sharing.c")
                .contains(&format!("pthread_mutex_lock(&both->{field})")),
            "{access}"
        );
    }
}

#[test]
fn whole_stacks_reach_past_the_caller() {
    let report = c_scenario(&["-O0"], "one_cpu", "-g");
    let stack: Vec<_> = items(&report["rows"][0]["accesses"][0]["stack"])
        .iter()
        .take(2)
        .map(|frame| frame["function"].as_str())
        .collect();
    assert_eq!(stack, [Some("one_cpu"), Some("work")]);
}

#[test]
fn whole_stacks_pass_a_function_that_realigns_its_stack() {
    let program = compile("tests/workloads/names/realigned.c", &["-O2"]);
    let (report, _) = top_for(600, "-g --all-user -n 1", &[&program]);
    let (mut whole, mut all) = (0, 0);
    for access in
        items(&report["rows"][0]["accesses"]).iter().filter(|access| access["function"] == "aligned")
    {
        let mut callers: Vec<_> =
            items(&access["stack"]).iter().filter_map(|frame| frame["function"].as_str()).collect();
        callers.dedup();
        all += number(&access["samples"]);
        whole += number(&access["samples"]) * u64::from(callers.starts_with(&["middle", "outer", "main"]));
    }
    assert!(all > 100 && whole * 10 >= all * 9, "{whole} of {all}");
}

#[test]
fn a_stripped_go_program_and_a_jit_have_function_names() {
    let go = top("", &[&compile("tests/workloads/spin.go", &["-ldflags=-s -w"])]).0;
    assert_eq!(distinct(&go, "function"), ["main.accumulate"]);
    assert!(source_line(&go["rows"][0]["accesses"][0], "tests/workloads/spin.go").contains("i"));

    let (jit, said) = top("--all-user -n 0", &[&compile("tests/workloads/jit.c", &["-O2"])]);
    let used = facts(&said, "used").remove(0);
    std::fs::remove_file(format!("/tmp/perf-{}.map", used[2])).unwrap();
    let compiled = accesses(&jit).filter(|(_, access)| access["function"] == "compiled_loop");
    assert_eq!(
        compiled.map(|(_, access)| number(&access["virt"])).collect::<BTreeSet<_>>(),
        [used[0], used[1]].into()
    );
    let (_, unlisted) = accesses(&jit).find(|(_, access)| number(&access["virt"]) == used[0] + 256).unwrap();
    assert!(unlisted["function"].is_null(), "{unlisted}");
}

#[test]
fn an_address_that_a_perf_map_lists_again_has_the_name_of_its_time() {
    let (report, _) = top("--all-user -n 0", &[&compile("tests/workloads/names/code_cache.c", &["-O2"])]);
    let (mut named, mut all) = ([0; 4], [0; 4]);
    for (_, access) in accesses(&report).filter(|(_, access)| access["op"] == "atomic") {
        let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", access["pid"]));
        let own = number(&access["virt"]) as usize % 4096 / 64;
        assert!(access["function"].is_null() || access["function"] == format!("method_{own}"), "{access}");
        all[own] += number(&access["samples"]);
        named[own] += if access["function"].is_null() { 0 } else { number(&access["samples"]) };
    }
    assert!(named.iter().zip(all).all(|(named, all)| all > 100 && named * 2 > all), "{named:?} of {all:?}");
    assert!(!report["hints"].to_string().contains("perf-PID"), "{}", report["hints"]);
}

#[test]
fn a_process_that_lives_50_ms_keeps_its_names() {
    let (report, _) = top("--source faults -n 0", &["sh", "-c", "$0 hot 20; true", &probe()]);
    assert!(accesses(&report).any(|(row, access)| access["function"] == "hot"
        && access["comm"] == "probe"
        && row["backing"]["kind"] == "anonymous"));
}

const FIELDS: [&str; 2] = ["stats.errors", "stats.requests"];

#[test]
fn separate_debug_files_are_found_during_the_run_and_after_it() {
    let scratch = Scratch::default();
    let (program, file, folder) =
        (scratch.copy(&demo(false), "demo"), scratch.path("run"), scratch.path("debug"));
    shell(&format!("mkdir {folder} && objcopy --only-keep-debug --compress-debug-sections {program} {folder}/any.debug && strip {program}")).succeeded();
    let stripped = top_for(600, &format!("--record {file}"), &[&program]).0;
    assert_eq!(
        (distinct(&stripped, "data"), distinct(&stripped, "function")),
        (vec!["null".to_owned()], vec!["null".to_owned()])
    );
    assert!(stripped["hints"][0].as_str().unwrap().contains("--debug-dir"));
    assert_eq!(distinct(&report(&format!("--debug-dir {folder}"), &file), "data"), FIELDS);
    shell(&format!(
        "mv {folder} {0} && objcopy --add-gnu-debuglink={0}/any.debug {program}",
        scratch.path(".debug")
    ))
    .succeeded();
    assert_eq!(distinct(&top_for(600, "", &[&program]).0, "data"), FIELDS);
}

#[test]
fn a_deleted_replaced_or_corrupt_binary_never_gives_a_wrong_name() {
    let (original, other) = (demo(false), compile("tests/workloads/sharing.c", &["-O2"]));
    let garbage = "head -c 3000 /dev/urandom > $0.junk; objcopy --update-section .debug_info=$0.junk --update-section .debug_line=$0.junk $0";
    for (script, keeps_names) in [
        ("$0 & until [ /proc/$!/exe -ef $0 ]; do :; done; sleep 0.1; rm $0; wait", true),
        ("$0 & until [ /proc/$!/exe -ef $0 ]; do :; done; sleep 0.1; cp $1 $0.new; mv $0.new $0; wait", true),
        ("(ulimit -t 1; $0); cat $1 > $0", false),
        ("(ulimit -t 1; $0); : > $0", false),
        (&format!("{garbage}; $0"), false),
    ] {
        // A folder of its own, since the last round's program may not have ended yet.
        let scratch = Scratch::default();
        let (report, _) = top_for(1500, "", &["sh", "-c", script, &scratch.copy(&original, "demo"), &other]);
        demos_line(&report);
        let (data, functions) = (distinct(&report, "data"), distinct(&report, "function"));
        assert!(data == FIELDS || (!keeps_names && data == ["null"]), "{script}: {data:?}");
        assert!(
            functions == ["count_errors", "count_requests"] || (!keeps_names && functions == ["null"]),
            "{script}: {functions:?}"
        );
    }
}

#[test]
fn verbose_says_what_was_tried_for_each_binary_and_each_unnamed_line() {
    let scratch = physaddr_tests::build::Scratch::default();
    let program = scratch.copy(&physaddr_tests::build::demo(false), "demo");
    let script = "objcopy --only-keep-debug demo demo.debug && strip demo && objcopy --add-gnu-debuglink=demo.debug demo";
    physaddr_tests::process::shell(&format!(
        "cd {} && {script} && cp /bin/true demo.debug",
        scratch.path("")
    ))
    .succeeded();
    let (_, said) = top_for(600, "-v", &[&program]);
    for part in [
        format!("{program}: looking for the binary"),
        format!("{program}.debug in the target's root has no DWARF"),
        ".debug in the target's root is absent".to_owned(),
        "line 1, [heap]+0x".to_owned(),
        "by its address: it is not among the globals".to_owned(),
        "DWARF: the binary has none".to_owned(),
    ] {
        assert!(said.contains(&part), "{part}: {said}");
    }
}

#[test]
fn a_field_is_watched_by_its_path() {
    use physaddr_tests::process::{Background, command, physaddr, run};
    let target = Background::workload(&mut command(&[&compile("tests/workloads/idle_counters.c", &["-O2"])]));
    let watch = |path: &str| physaddr(&format!("watch -d 60 --format json -p {}", target.pid()), &[path]);
    for path in ["stats.shard[3].hits", "&stats.shard[ 3 ].hits"] {
        let watching = Background::until(watch(path).arg("-v"), "sampling has begun");
        let report = watching.stop_after_cpu_ms(&[target.pid()], 20).succeeded().json();
        let names: std::collections::BTreeSet<String> =
            accesses(&report).map(|(_, access)| access["data"].to_string()).collect();
        assert_eq!(Vec::from_iter(names), ["\"stats.shard[3].hits\""]);
        // Other threads could be at the rest of the line.
        assert_eq!(report["rows"][0]["verdict_reason"], "watched-bytes-only");
    }
    run(&mut watch("stats.shard[4].hits")).assert_refusal(1, "no symbol or field");
}
