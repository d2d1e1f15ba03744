//! `--fail-on` and `diff`.

use physaddr_tests::build::Scratch;
use physaddr_tests::corpus::recording;
use physaddr_tests::items;
use physaddr_tests::process::{Outcome, physaddr, run};

use crate::show;

#[test]
fn the_gate_has_the_documented_statuses() {
    for (name, flags, status) in [
        ("demo/plain", "false-sharing:50", 3),
        ("demo/plain", "false-sharing --ignore stats.*", 0),
        ("demo/plain", "false-sharing --ignore other,stats.*", 0),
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
        let outcome = diff("--fail-on false-sharing", &format!("demo/{old}"), &format!("demo/{new}"));
        assert_eq!(
            (outcome.status, outcome.stdout.lines().next()),
            (Some(status), Some(headline)),
            "{old} {new}"
        );
    }
}

fn diff(flags: &str, old: &str, new: &str) -> Outcome {
    run(&mut physaddr(&format!("diff {flags}"), &[&recording(old), &recording(new)]))
}

/// The fixed twins in `causes` do a multiple of the work, which their sources give as `SCALE`.
#[test]
fn diff_fails_a_regression_and_passes_its_fix() {
    let gate = "--fail-on cache-misses,cache-conflicts,streaming,page-faults,small-pages";
    for (slow, fast, scale) in [
        ("causes/column-4096", "causes/column-fixed", Some(10)),
        ("causes/churn", "causes/churn-fixed", Some(7)),
        ("causes/gather", "causes/gather-fixed", Some(5)),
        ("demo/frames", "demo/frames-by-row", None),
        ("demo/frames", "demo/frames-mended", None),
        ("demo/frames-by-row", "demo/frames-mended", None),
    ] {
        let [of_fix, of_regression] = scale.map_or([gate.to_owned(), gate.to_owned()], |scale| {
            [format!("{gate} --work 1,{scale}"), format!("{gate} --work {scale},1")]
        });
        let (fix, regression) = (diff(&of_fix, slow, fast), diff(&of_regression, fast, slow));
        assert!(fix.status == Some(0) && fix.stdout.contains("times less CPU time"), "{fast}: {fix:?}");
        assert!(
            regression.status == Some(3) && regression.stdout.contains("times as much CPU"),
            "{regression:?}"
        );
    }
}

#[test]
fn diff_fails_a_cause_that_both_runs_have_only_if_it_costs_more() {
    for (work, status) in [("1,1", 0), ("1.2,1", 0), ("2,1", 3), ("1,2", 0)] {
        let outcome = diff(&format!("--fail-on cache-misses --work {work}"), "stalls/map", "stalls/map");
        assert_eq!(outcome.status, Some(status), "{work}: {outcome:?}");
    }
}

#[test]
fn diff_calls_no_data_hotter_for_its_larger_share_of_less_time() {
    let fix = diff("--format json --work 1,7", "causes/churn", "causes/churn-fixed").succeeded().json();
    let buffer = items(&fix["rows"]).iter().find(|row| row["name"] == "b[]").unwrap();
    let [old, new] = ["old", "new"].map(|run| buffer[run]["share"].as_f64().unwrap());
    assert!(new > 10.0 * old && buffer["change"] == "none", "{buffer}");
    let [old, new] = ["old", "new"].map(|run| fix["cost"]["cpu_s"][run].as_f64().unwrap());
    assert!(
        old > 8.0 * new && fix["cost"]["stalled_s"]["new"].as_f64().is_some_and(|own| own < new),
        "{fix}"
    );
}

#[test]
fn diff_names_the_kinds_that_one_run_alone_has() {
    let table = diff("", "causes/churn-fixed", "causes/churn").succeeded().stdout;
    assert!(table.contains("Diagnosed only in NEW: page faults.") && !table.contains("No change"), "{table}");
}

#[test]
fn diff_says_where_the_amounts_of_work_are_unknown() {
    for (old, new, basis) in
        [("demo/frames", "demo/frames", "same-duration"), ("causes/svc", "causes/svc-fixed", "part-of-run")]
    {
        let cost = &diff("--format json", old, new).succeeded().json()["cost"];
        assert!(cost["basis"] == basis && cost["ratio"].is_null(), "{cost}");
        let table = diff("", old, new).stdout;
        assert!(
            table.contains("The amounts of work are unknown") && !table.contains("costs more"),
            "{table}"
        );
    }
}

#[test]
fn diff_takes_no_stream_for_new_where_its_data_missed_before() {
    // A recording that is cut short has no cost to compare.
    let (scratch, whole) = (Scratch::default(), std::fs::read(recording("causes/column-4096")).unwrap());
    std::fs::write(scratch.path("old"), &whole[..whole.len() - 1]).unwrap();
    let files = [scratch.path("old"), recording("causes/column-fixed")];
    let outcome = run(&mut physaddr("diff --fail-on streaming --format json", &[&files[0], &files[1]]));
    let diff = outcome.json();
    assert!(diff["cost"]["basis"] == "no-cpu-time" && diff["diagnoses"][0]["kind"] == "streaming", "{diff}");
    assert_ne!(outcome.status, Some(3));
}

#[test]
fn a_glob_that_matches_nothing_is_named() {
    let outcome = show("--fail-on false-sharing --ignore stats.*,stat", "demo/plain");
    let warnings = Vec::from_iter(outcome.stderr.lines().filter(|line| line.contains("matches no data")));
    assert!(matches!(warnings[..], [only] if only.contains("--ignore 'stat'")), "{outcome:?}");
}
