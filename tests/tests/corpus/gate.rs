//! `--fail-on` and `diff`.

use physaddr_tests::corpus::recording;
use physaddr_tests::process::{physaddr, run};

use crate::show;

#[test]
fn the_gate_has_the_documented_statuses() {
    for (name, flags, status) in [
        ("demo/plain", "false-sharing:50", 3),
        ("demo/plain", "false-sharing --ignore stats.*", 0),
        ("demo/padded", "false-sharing", 0),
        ("demo/one-cpu", "false-sharing", 4),
        // A quarter of a second is enough, even from one of two CPUs.
        ("cases/shards-brief", "false-sharing", 3),
        ("cases/shards-one-side", "false-sharing", 3),
        ("cases/progress", "false-sharing,true-sharing", 0),
        ("cases/compute", "false-sharing,lock", 0),
        ("cases/checks", "true-sharing", 3),
        ("cases/interfaces", "false-sharing", 3),
        ("cases/interfaces", "true-sharing", 3),
        // One diagnosis has both causes.
        ("cases/tangled-line", "false-sharing", 3),
        ("cases/tangled-line", "lock", 3),
        ("cases/tangled-line", "hot-counter", 0),
        ("cases/arc", "hot-counter", 3),
        ("cases/arc", "lock --fail-on Hot_Counter:10%", 3),
        ("cases/arc", "lock", 0),
        // It has format version 2, and so no stall probes.
        ("cases/arc", "lock,cache-misses", 4),
        ("stalls/contended", "lock,cache-misses", 0),
        ("stalls/map", "cache-misses", 3),
        ("stalls/map", "small-pages", 3),
        ("stalls/map", "cache-misses:100", 0),
        ("cases/arc", "hot-counter:100", 0),
        ("cases/arc", "hot-counter --ignore Arc*", 0),
    ] {
        assert_eq!(show(&format!("--fail-on {flags}"), name).status, Some(status), "{name} {flags}");
    }
    show("--fail-on slow", "cases/arc").assert_refusal(2, "hot-counter, lock");
}

#[test]
fn a_filter_that_hides_every_line_is_the_only_flag_blamed() {
    let outcome = show("--fail-on false-sharing --phys 0x0-0x1", "demo/plain");
    assert!(outcome.status == Some(4) && outcome.stderr.ends_with("; drop --phys\n"), "{outcome:?}");
}

#[test]
fn the_gate_does_not_pass_beside_a_thread_that_is_unseen() {
    let outcome = show("--fail-on false-sharing", "cases/unseen");
    assert!([Some(3), Some(4)].contains(&outcome.status), "{outcome:?}");
}

#[test]
fn diff_sees_the_fix_and_no_change_between_two_runs() {
    for (old, new, status, headline) in [
        ("plain", "padded", 0, "False sharing is gone from 2 fields."),
        ("padded", "plain", 3, "New false sharing in 2 fields."),
        ("plain", "again", 0, "No change of verdict."),
        ("nameless", "plain", 0, "No change of verdict."),
        ("plain", "nameless", 0, "No change of verdict."),
    ] {
        let [old, new] = [old, new].map(|name| recording(&format!("demo/{name}")));
        let outcome = run(&mut physaddr("diff --fail-on false-sharing", &[&old, &new]));
        assert_eq!(
            (outcome.status, outcome.stdout.lines().next()),
            (Some(status), Some(headline)),
            "{old} {new}"
        );
    }
}
