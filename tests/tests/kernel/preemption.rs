//! From Linux 7.0 the kernel skips a hook while another run of it is preempted. These workloads wait for such a moment.

use physaddr_tests::build::Scratch;
use physaddr_tests::process::{facts, top_probe};
use physaddr_tests::{accesses, has_warning, is_in_guest, lacks, number};
use serde_json::Value;

use crate::phase_ms;
use crate::unmaps::rows_at_line;

fn lacks_preemptible_hooks() -> bool {
    let is_preemptible = std::fs::read_to_string("/proc/cmdline").unwrap().contains("preempt=full");
    lacks("guest", is_in_guest()) || lacks("preemptible-hooks", is_preemptible)
}

fn assert_was_skipped(report: &Value, said: &str) {
    assert!(facts(said, "skipped")[0][0] > 0 && has_warning(report, "events-lost"), "{}", report["warnings"]);
}

#[test]
fn a_child_whose_fork_was_missed_is_sampled() {
    if lacks_preemptible_hooks() {
        return;
    }
    let (report, said) = top_probe("--all-user -n 0", &["unseen_fork", phase_ms()]);
    assert_was_skipped(&report, &said);
    let child = facts(&said, "child")[0][0];
    assert!(accesses(&report).any(|(_, access)| number(&access["pid"]) == child), "{}", report["samples"]);
}

#[test]
fn a_file_whose_move_was_missed_does_not_get_the_old_ones_name() {
    if lacks_preemptible_hooks() {
        return;
    }
    let scratch = Scratch::default();
    let [old, new] = ["0", "1"].map(|name| scratch.path(name));
    let (report, said) = top_probe("--all-user -n 0", &["unseen_move", phase_ms(), &old, &new]);
    assert_was_skipped(&report, &said);
    let mut named = rows_at_line(&report, &said);
    named.retain(|(path, _)| !path.is_empty());
    assert_eq!(named, [(old, vec![0]), (new, vec![8])]);
}
