//! `physaddr try`. The figures that are checked come from the commands' own output, and not from a clock.

use physaddr_tests::build::{Scratch, compile};
use physaddr_tests::process::{Background, Outcome, eventually, physaddr, run, shell, try_command};
use physaddr_tests::{items, lacks};
use rustix::process::Signal;
use serde_json::{Value, json};

const METRIC: [&str; 2] = ["--metric", "tps = (\\S+)"];

fn script(flags: &[&str], text: &str) -> Outcome {
    try_command(&[&METRIC, flags].concat(), &["sh", "-c", text])
}

#[track_caller]
fn named(outcome: &Outcome, name: &str) -> Value {
    let all = &outcome.json()["experiments"];
    items(all).iter().find(|own| own["name"] == name).unwrap_or_else(|| panic!("{outcome:?}")).clone()
}

/// Those that are neither the notice nor progress.
fn messages(outcome: &Outcome) -> Vec<&str> {
    assert!(outcome.stderr.lines().next().unwrap().contains("will run many times"), "{outcome:?}");
    outcome
        .stderr
        .lines()
        .skip(1)
        .filter(|line| !line.contains(" left: ") && !line.contains("warning: "))
        .collect()
}

fn lines_of(file: &str) -> Vec<String> {
    std::fs::read_to_string(file).unwrap_or_default().lines().map(str::to_owned).collect()
}

fn exists(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|status| !status.contains(") Z "))
}

#[test]
fn the_sides_take_turns_and_each_run_starts_as_it_would_alone() {
    let scratch = Scratch::default();
    let [log, input, command] = ["log", "input", "command"].map(|name| scratch.path(name));
    std::fs::write(&input, "first line\n").unwrap();
    let text =
        format!("echo \"${{SIDE:-plain}}, $(cat), $(nice), $(nproc)\" >> {log}; echo noise; echo tps = 1");
    std::fs::write(&command, text).unwrap();
    let outcome = shell(&format!(
        "nice -n 3 sh {command} < {input} > /dev/null; \
         nice -n 3 $0 try --runs 3 --metric 'tps = (.)' --env SIDE=a --env SIDE=b -- sh {command} < {input}"
    ))
    .succeeded();
    let lines = lines_of(&log);
    let (sides, starts): (Vec<&str>, Vec<&str>) =
        lines.iter().map(|line| line.split_once(", ").unwrap()).unzip();
    // Alone, profiled, and then three rounds.
    assert_eq!(sides.join(" "), "plain plain plain a b b a plain plain a b");
    assert!(starts.iter().all(|start| *start == starts[0] && start.starts_with("first line")), "{starts:?}");
    assert!(outcome.stderr.contains("run 1, up to about") && messages(&outcome).is_empty(), "{outcome:?}");
    assert!(
        outcome.stdout.contains("SIDE=a      no gain") && !outcome.stdout.contains("noise"),
        "{outcome:?}"
    );
}

#[test]
fn the_gate_fails_only_for_a_gain_that_was_measured() {
    let steady = "echo tps = 7; echo tps = ${TPS:-1,000}";
    for (tps, limit, status) in [("1500", "20%", 3), ("1500", "60", 0), ("1500", "50", 4), ("500", "0", 0)] {
        let outcome =
            script(&["--env", &format!("TPS={tps}"), "--fail-on-gain", limit, "--runs", "2"], steady);
        let speedup: f64 = named(&outcome, "user")["speedup"].as_f64().unwrap();
        assert!(outcome.status == Some(status) && format!("{:.0}", speedup * 1000.0) == tps, "{outcome:?}");
    }
}

#[test]
fn with_nothing_to_try_the_gate_passes_unless_the_run_was_too_short() {
    let steps = compile("tests/workloads/try/steps.c", &["-O2"]);
    for (flags, millions, status) in [("", "2000", 0), ("", "1", 4), ("-D 1m", "2000", 4)] {
        let outcome = run(&mut physaddr(&format!("try --fail-on-gain 5 {flags}"), &[&steps, millions]));
        assert!(outcome.status == Some(status) && outcome.stdout.contains("nothing to try"), "{outcome:?}");
    }
}

#[test]
fn a_collectors_setting_takes_effect_if_it_reaches_the_busiest_process() {
    let program = compile("tests/workloads/reports/gzip_replies.go", &[]);
    for (start, took_effect) in [("", true), ("GOGC=100", false)] {
        let outcome =
            script(&["--runs", "2"], &format!("{start} timeout 1.5 {program} slow; sleep 0.7; echo tps = 1"));
        let own = named(&outcome.succeeded(), "setting");
        assert!(own["env"]["GOGC"] == "400" && own["took_effect"] == took_effect, "{own}");
    }
}

#[test]
fn runs_go_on_while_the_interval_is_wide() {
    let scratch = Scratch::default();
    // The runs give 1, 2, 3, 1, 2, 3, whichever side they are of.
    let noisy = format!("echo >> {0}; echo tps = $(($(wc -l < {0}) % 3 + 1))", scratch.path("log"));
    for (text, runs, conclusion) in [("echo tps = 5", 5, "no-gain"), (&noisy, 50, "too-noisy")] {
        let own = named(&script(&["--env", "UNUSED=1"], text).succeeded(), "user");
        assert!(own["runs"] == runs && own["conclusion"] == conclusion, "{own}");
    }
}

#[test]
fn a_run_that_fails_or_has_no_metric_gets_one_line_and_no_speedup() {
    let scratch = Scratch::default();
    let fails_later = format!("echo >> {0}; echo tps = 1; [ $(wc -l < {0}) != 2 ]", scratch.path("log"));
    for (text, cause) in [
        ("printf 'no \\033[31mdisk\\n' >&2; exit 7", "sh exited with status 7, after \"no disk\"; "),
        ("echo done", "sh printed nothing that --metric matches; "),
        ("echo tps = 0", "sh printed \"0\" as its metric"),
        (&fails_later, "sh exited with status 1"),
        ("echo tps = 9; [ -z \"$BAD\" ] || kill -KILL $$", "with BAD=1, the command exited with status 137"),
        ("[ -n \"$BAD\" ] || echo tps = 9", "with BAD=1, the command printed nothing"),
    ] {
        let outcome = script(&["--env", "BAD=1", "--fail-on-gain", "5"], text);
        let own = named(&outcome, "user");
        assert!(matches!(messages(&outcome)[..], [only] if only.contains(cause)), "{outcome:?}");
        assert!(
            outcome.status == Some(5) && own["speedup"].is_null() && own["skipped"].is_string(),
            "{outcome:?}"
        );
    }
    for (flags, cause) in
        [("--runs 1", "from 2"), ("--env GOGC", "NAME=VALUE"), ("--metric (", "regular expression")]
    {
        run(&mut physaddr(&format!("try {flags} -- true"), &[])).assert_refusal(2, cause);
    }
    run(&mut physaddr("try -o /nowhere/out -- true", &[])).assert_refusal(1, "cannot write");
}

#[test]
fn a_daemon_is_ended_after_each_run_and_no_other_process_is() {
    let scratch = Scratch::default();
    let [daemons, other] = ["daemons", "other"].map(|name| scratch.path(name));
    let command = format!(
        "for pid in $(cat {daemons}); do grep -qs \") [RS] \" /proc/$pid/stat && exit 1; done; \
         (setsid sleep 100 & echo $! >> {daemons}); sleep 0.3; echo tps = 1"
    );
    let outcome = shell(&format!(
        "touch {daemons}; sleep 100 > /dev/null 2>&1 & echo $! > {other}; \
         exec $0 try --runs 2 --metric '= (.)' --env A=1 -- sh -c '{command}'"
    ));
    let other: &str = &lines_of(&other)[0];
    let has_survived: bool = exists(other);
    shell(&format!("kill {other}"));
    assert!(has_survived && outcome.status == Some(0), "{outcome:?}");
    assert!(matches!(messages(&outcome)[..], [only] if only.contains("left sleep running")), "{outcome:?}");
    assert_eq!(Vec::from_iter(lines_of(&daemons).iter().map(|pid| exists(pid))), [false; 5]);
}

#[test]
fn a_script_can_wait_for_its_daemons_pid_to_go() {
    let text = "pid=$(sleep 0.05 > /dev/null & echo $!); for i in $(seq 500); do kill -0 $pid || exec echo tps = 1; sleep 0.01; done";
    assert_eq!(named(&script(&["--runs", "2", "--env", "A=1"], text).succeeded(), "user")["runs"], 2);
}

#[test]
fn ctrl_c_prints_what_was_measured_and_ends_the_command() {
    let scratch = Scratch::default();
    let log = scratch.path("log");
    // The eighth run is the first of the fourth round. It takes the request to end for a good end.
    let text = format!(
        "trap 'echo tps = 999; exit 0' TERM; echo $$ >> {log}; [ $(wc -l < {log}) = 8 ] && sleep 100; echo tps = ${{TPS:-1}}"
    );
    let mut command =
        physaddr("try --format json --runs 9 --env TPS=2", &[METRIC[0], METRIC[1], "sh", "-c", &text]);
    let running = Background::until(&mut command, "many times");
    let last: String = eventually("the eighth run", || lines_of(&log).get(7).cloned());
    running.signal(Signal::INT);
    let own = named(&running.finish().succeeded(), "user");
    assert!(
        own["runs"] == 3 && format!("{:.2}", own["speedup"].as_f64().unwrap()) == "2.00" && !exists(&last),
        "{own}"
    );
}

#[test]
fn a_library_that_is_not_preloaded_has_not_taken_effect() {
    let flags =
        ["--runs", "2", "--env", "LD_PRELOAD=libm.so.6", "--env", "LD_PRELOAD=libnone.so", "--env", "A=1"];
    let trial = script(&flags, "sleep 0.2; echo tps = 1").succeeded().json();
    let effects = Vec::from_iter(items(&trial["experiments"]).iter().map(|own| own["took_effect"].as_bool()));
    assert_eq!(effects, [Some(true), Some(false), None]);
}

/// The program is a daemon, whose faults and time no parent of its collects.
#[test]
fn a_setting_is_added_to_the_variable_and_seen_to_take_effect_unless_the_command_replaces_it() {
    let (scratch, churn) = (Scratch::default(), compile("tests/workloads/causes/churn.c", &["-O2"]));
    let log = scratch.path("log");
    for (start, took_effect) in [("", true), ("GLIBC_TUNABLES=", false)] {
        let text = format!("echo $GLIBC_TUNABLES >> {log}; ({start} {churn} slow &) | sed s/TIME.*/1/");
        let mut command = physaddr("try --format json --runs 2 --metric 1 sh -c", &[&text]);
        let own = named(&run(command.env("GLIBC_TUNABLES", "glibc.malloc.perturb=0")).succeeded(), "setting");
        assert!(own["diagnosis"] == "page-faults" && own["took_effect"] == took_effect, "{own}");
        let applied = format!("glibc.malloc.perturb=0:{}", own["env"]["GLIBC_TUNABLES"].as_str().unwrap());
        assert!(lines_of(&log).contains(&applied) && applied.contains("trim_threshold"), "{own}");
    }
}

#[test]
#[ignore = "fills 1 GiB six times"]
fn huge_pages_are_seen_to_be_granted() {
    let mode = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    if lacks("transparent huge pages on request", mode.contains("[madvise]")) {
        return;
    }
    let outcome = try_command(&["--runs", "2"], &[&compile("tests/workloads/causes/positions.c", &["-O2"])]);
    let own = named(&outcome.succeeded(), "setting");
    assert!(own["diagnosis"] == "small-pages" && own["took_effect"] == true, "{own}");
}

fn on_one_cpu(words: &[&str]) -> Value {
    named(&try_command(&["--runs", "2"], words).succeeded(), "one-cpu")
}

fn has_caveat(own: &Value, caveat: &str) -> bool {
    items(&own["caveats"]).contains(&json!(caveat))
}

#[test]
fn a_run_on_one_cpu_has_one_and_says_where_that_misleads() {
    let program = compile("tests/workloads/try/sharers.c", &["-O2"]);
    let [plain, pool, pause] = ["plain", "pool", "pause"].map(|mode| on_one_cpu(&[&program, mode]));
    assert!(
        plain["diagnosis"] == "false-sharing" && plain["took_effect"] == true && plain["low"].is_f64(),
        "{plain}"
    );
    let found =
        [&plain, &pool, &pause].map(|own| ["resized-pool", "spinning"].map(|name| has_caveat(own, name)));
    assert_eq!(found, [[false, false], [true, false], [false, true]], "{plain} {pool} {pause}");
    for (mode, cause) in [("pinned", "chooses its own CPUs"), ("turns", "spin")] {
        let own = on_one_cpu(&[&program, mode]);
        assert!(own["speedup"].is_null() && own["skipped"].as_str().unwrap().contains(cause), "{own}");
    }
}

#[test]
fn locks_that_both_threads_take_are_true_sharing_however_many_they_are() {
    let program = compile("tests/workloads/sharing.c", &["-O2"]);
    let found =
        [("lock_stripes", "30000000x"), ("neighbouring_locks", "15000000x")].map(|(scenario, rounds)| {
            let own = on_one_cpu(&[&program, scenario, rounds]);
            own["diagnosis"] != "false-sharing" || has_caveat(&own, "true-sharing")
        });
    assert_eq!(found, [true, false]);
}

/// On one CPU it would take half the CPU time, and seem to gain twice.
#[test]
fn a_command_that_runs_for_a_set_time_needs_a_metric() {
    let program = compile("tests/workloads/sharing.c", &["-O2"]);
    let outcome = try_command(&["--fail-on-gain", "10"], &[&program, "atomics", "1000"]);
    assert!(outcome.status == Some(4) && named(&outcome, "one-cpu")["speedup"].is_null(), "{outcome:?}");
    assert!(
        messages(&outcome)[0].contains("runs for a set time") && messages(&outcome)[0].contains("--metric")
    );
    let steps = compile("tests/workloads/try/steps.c", &["-O2"]);
    let own =
        named(&try_command(&["--runs", "2", "--env", "UNUSED=1"], &[&steps, "200"]).succeeded(), "user");
    assert!(own["skipped"].is_null(), "{own}");
}
