//! A profiled program must behave as it does alone.

use physaddr_tests::build::{ALLOCATOR_BUILDS, Scratch, compile};
use physaddr_tests::process::{Background, Outcome, binary, command, run};

/// Each with the last line that it prints.
const PROGRAMS: [(&str, &str); 4] = [
    ("refusals.cpp", "refused 30"),
    ("backtraces.c", "cut 0"),
    ("sigpipe.c", "peer left"),
    ("sandboxed.c", "done"),
];
const IGNORING_SIGPIPE: [&str; 4] = ["sh", "-c", "trap '' PIPE; exec \"$@\"", "sh"];
const ALL_FLAGS: &str = "--allocations --waits --confirm -g";

fn each_program(builds: &[&[&str]], check: impl Fn(&str, &Outcome)) {
    for (build, (file, last_line)) in builds.iter().flat_map(|build| PROGRAMS.map(|program| (build, program)))
    {
        let program = compile(&format!("tests/workloads/harm/{file}"), build);
        let alone = run(command(&IGNORING_SIGPIPE).arg(&program));
        // Debian's mimalloc is built as C, so its `new` aborts where it should throw.
        if file != "refusals.cpp" || !build.concat().contains("mimalloc") {
            assert_eq!((alone.status, alone.stdout.lines().last()), (Some(0), Some(last_line)), "{build:?}");
        }
        check(&program, &alone);
    }
}

#[track_caller]
fn assert_was_probed(flags: &str, log: &str) {
    assert_eq!(log.contains("probes for an allocator"), flags.contains("--allocations"), "{log}");
}

fn check_as_command(flags: &str, program: &str, alone: &Outcome) {
    let scratch = Scratch::default();
    let mut record = command(&IGNORING_SIGPIPE);
    record.args([&binary(), "-v", "record", "-o", &scratch.path("run")]).args(flags.split_whitespace());
    let outcome = run(record.args(["--", program]));
    assert_eq!(
        (outcome.status, &outcome.stdout),
        (Some(if alone.status == Some(0) { 0 } else { 5 }), &alone.stdout),
        "{flags} {program}: {}",
        outcome.stderr
    );
    assert_was_probed(flags, &outcome.stderr);
}

fn check_while_running(flags: &str, program: &str, alone: &Outcome) {
    let mut target = Background::workload(command(&IGNORING_SIGPIPE).arg(program));
    let top = Background::physaddr(&format!("top -d 100 {flags} -p {}", target.pid()), &[]);
    let cost = top.said.find("to each malloc and free");
    assert_eq!(cost.is_some(), flags.contains("--allocations"), "{}", top.said);
    assert!(cost <= top.said.find("probes for an allocator"), "{}", top.said);
    target.go();
    let outcome = target.finish();
    assert_eq!(
        (outcome.status, &outcome.stdout),
        (alone.status, &alone.stdout),
        "{flags} {program}: {}",
        outcome.stderr
    );
    assert_was_probed(flags, &top.finish().succeeded().stderr);
}

#[test]
fn a_static_command_behaves_as_it_does_alone() {
    each_program(&ALLOCATOR_BUILDS[1..2], |program, alone| check_as_command(ALL_FLAGS, program, alone));
}

#[test]
fn a_running_process_with_jemalloc_behaves_as_it_does_alone() {
    each_program(&ALLOCATOR_BUILDS[2..3], |program, alone| check_while_running(ALL_FLAGS, program, alone));
}

#[test]
#[ignore = "repeats two tests for each flag and each allocator"]
fn programs_behave_as_they_do_alone_under_every_flag_with_every_allocator() {
    let flags = [
        "",
        "--allocations",
        "--waits",
        "--confirm",
        "-g",
        "--source faults",
        "-F 20000 --window 0",
        ALL_FLAGS,
    ];
    each_program(&ALLOCATOR_BUILDS, |program, alone| {
        for flags in flags {
            check_as_command(flags, program, alone);
            check_while_running(flags, program, alone);
        }
    });
}

#[test]
fn a_command_inherits_under_top_just_what_it_does_alone() {
    let (heir, scratch) = (compile("tests/workloads/harm/heir.c", &["-O2"]), Scratch::default());
    let (file, physaddr) = (scratch.path("list"), binary());
    let list = |before: &[&str]| {
        run(&mut command(&[before, &[&heir, "list", &file]].concat())).succeeded();
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
        std::fs::remove_file(&file).unwrap();
        text
    };
    let plain = list(&[]);
    for setting in [&[][..], &[&heir, "odd"]] {
        let alone = list(setting);
        assert_eq!(alone == plain, setting.is_empty());
        for flags in ["", ALL_FLAGS] {
            let top: Vec<&str> = [&physaddr, "top"].into_iter().chain(flags.split_whitespace()).collect();
            let profiled = list(&[setting, &top, &["--"]].concat());
            // The environment may hold secrets, so only what differs is shown.
            let differing: Vec<_> =
                alone.lines().zip(profiled.lines()).filter(|(a, b)| a != b).take(3).collect();
            assert!(alone == profiled, "{setting:?} {flags}: {differing:?}");
        }
    }
}
