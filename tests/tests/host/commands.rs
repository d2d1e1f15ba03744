use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::process::{Background, await_cpu_ms, physaddr, run, shell};
use physaddr_tests::{items, number};
use rustix::process::Signal;

#[test]
fn each_mistake_gets_one_line_and_its_status() {
    for (flags, status, cause) in [
        ("top -p 4194303", 1, "no process"),
        ("top -- /no/such/program", 1, "cannot run"),
        ("top -o /no/such/folder/out -d 1h", 1, "cannot write"),
        ("top -o / -d 1h", 1, "cannot write"),
        ("top --container 0123456789", 1, "no container"),
        ("top -G no/such/group", 1, "no cgroup"),
        ("report /no/such/file", 1, "no such file"),
        ("report /", 1, "is a directory"),
        ("report /dev/null", 1, "is empty"),
        ("top -F fast", 2, "whole number"),
        ("top -F 900k -- true", 2, "perf_event_max_sample_rate"),
        ("top -c 1 --source timer -- true", 2, "nanoseconds"),
        ("top --by colour", 2, "possible values"),
        ("top --by channel", 2, "--channel-bits"),
        ("top --live", 2, "needs a terminal"),
        ("top -a -p 1", 2, "cannot be used with"),
        ("top --phys 4096-8192", 2, "decimal or hexadecimal"),
        ("report run -o run", 2, "would replace"),
        ("reprot", 2, "report"),
    ] {
        run(&mut physaddr(flags, &[])).assert_refusal(status, cause);
    }
}

#[test]
fn a_failed_run_leaves_an_existing_file_as_it_was() {
    let scratch = Scratch::default();
    let file = scratch.path("old");
    std::fs::write(&file, "precious").unwrap();
    for command in ["top", "record"] {
        run(&mut physaddr(&format!("{command} -o {file} -- /no/such/program"), &[]))
            .assert_refusal(1, "cannot run");
    }
    assert_eq!(
        (
            std::fs::read_to_string(&file).unwrap().as_str(),
            std::fs::read_dir(scratch.path("")).unwrap().count()
        ),
        ("precious", 1)
    );
}

#[test]
fn a_closed_pipe_ends_quietly() {
    for command in
        ["top -n 0 --source faults", "top -n 0 --source faults --format csv", "script --source faults"]
    {
        let outcome = shell(&format!(
            "{{ $0 {command} -- sh -c '{} storm 9000 >/dev/null'; echo $? >&2; }} | head -1",
            probe()
        ));
        assert_eq!((outcome.stdout.lines().count(), outcome.stderr.as_str()), (1, "0\n"), "{command}");
    }
}

#[test]
fn the_commands_output_and_status_stay_out_of_the_json() {
    let outcome = run(&mut physaddr("top --format json -- sh -c", &["echo hi; exit 9"]));
    assert_eq!((outcome.status, &outcome.json()["command"]["exit_status"]), (Some(5), &9.into()));
    assert!(outcome.stderr.starts_with("hi\n"));
}

#[test]
fn a_signal_prints_what_was_gathered() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut top = Background::physaddr("top --format json --", &[&probe(), "hot", "60000"]);
        top.await_text("fact pid");
        await_cpu_ms(&[top.fact("pid")[0] as u32], 500);
        top.signal(signal);
        let report = top.finish().succeeded().json();
        assert!(number(&report["samples"]["translated"]) > 0 && report["command"]["exit_status"].is_null());
    }
}

#[test]
fn a_delay_skips_the_start() {
    let total = |flags: &str| {
        number(&physaddr_tests::process::top_probe(flags, &["storm", "1000"]).0["samples"]["total"])
    };
    assert_eq!((total("--source faults") >= 1000, total("--source faults -D 30s")), (true, 0));
}

#[test]
fn doctor_tries_every_source() {
    let checks = run(&mut physaddr("doctor --format json", &[])).succeeded().json();
    for name in ["btf", "capabilities", "self-check", "timer", "faults", "watchpoints"] {
        assert!(
            items(&checks["rows"]).iter().any(|check| check["name"] == name && check["status"] == "ok"),
            "{name}: {checks}"
        );
    }
    assert!(items(&checks["rows"]).iter().all(|check| check["status"] == "ok" || check["fix"].is_string()));
}

#[test]
fn the_self_test_gets_its_known_answers() {
    let said = run(&mut physaddr("doctor --self-test", &[]));
    let text = said.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(said.status, Some(0), "{}", said.stdout);
    for answer in [
        "2 threads: false sharing",
        "2 threads: true sharing",
        "address as in pagemap",
        "ok stalls a chain of loads",
        "fresh pages: 16 lines, 16 as in pagemap",
    ] {
        assert!(text.contains(answer), "{answer}: {text}");
    }
}

#[test]
fn the_manual_the_completions_and_the_bpf_log_have_content() {
    assert!(shell("$0 man").succeeded().stdout.contains("PHYSADDR TRANSLATE"));
    assert!(
        shell("$0 completions bash | bash -n && $0 completions zsh").succeeded().stdout.contains("--fail-on")
    );
    assert!(shell("$0 --version").stdout.starts_with("physaddr 0."));
    // Only a table with counts is drained. Each fault goes there, but a timer's sample does only if it has a recipe.
    let log =
        run(&mut physaddr("top -vv --source faults --", &[&probe(), "storm", "100"])).succeeded().stderr;
    assert!(log.contains("drained CPU"), "{log}");
}
