//! The kernel's time on a program's pages, against the kernel's own accounts from `getrusage`.

use physaddr_tests::process::{facts, top_probe};
use physaddr_tests::{items, number};
use serde_json::Value;

/// The report, and the share of the CPU time that the workload's first process spent in the kernel.
fn profile(how: &str) -> (Value, f64) {
    let (report, said) = top_probe("--source timer", &["paging", how, "2000"]);
    let [in_kernel, rest] = facts(&said, "usage")[0][..] else { panic!("{said}") };
    (report, in_kernel as f64 / (in_kernel + rest) as f64)
}

#[track_caller]
fn assert_paging(how: &str, cause: &str, evidence: &str) {
    let (report, in_kernel) = profile(how);
    let diagnosis = &report["diagnoses"][0];
    let code = Vec::from_iter(items(&diagnosis["code"]).iter().map(|frame| frame["function"].as_str()));
    assert!(
        diagnosis["kind"] == "page-faults" && code.starts_with(&[Some(cause), Some("touch_pages")]),
        "{diagnosis}"
    );
    assert!(diagnosis["evidence"].as_str().unwrap().contains(evidence), "{diagnosis}");
    assert!((diagnosis["cost_share"].as_f64().unwrap() - in_kernel).abs() < 0.2, "{in_kernel}: {diagnosis}");
}

#[test]
fn faults_after_madvise_are_charged_to_the_code_that_drops_the_pages_and_touches_them() {
    assert_paging("madvise", "drop_pages", "with madvise");
}

#[test]
fn faults_after_a_fork_are_told_by_their_write_protected_pages() {
    assert_paging("fork", "share_pages", "that a fork has shared");
}

#[test]
fn faults_within_a_read_are_charged_to_its_caller() {
    let (report, in_kernel) = profile("read");
    let diagnosis = &report["diagnoses"][0];
    assert!(
        diagnosis["kind"] == "page-faults" && diagnosis["code"][1]["function"] == "fill_pages",
        "{diagnosis}"
    );
    assert!(diagnosis["cost_share"].as_f64().unwrap() > in_kernel - 0.3, "{in_kernel}: {diagnosis}");
}

#[test]
fn other_time_in_the_kernel_is_no_paging() {
    let (report, in_kernel) = profile("calls");
    assert!(
        in_kernel > 0.2 && number(&report["samples"]["total"]) > 200,
        "{in_kernel}: {}",
        report["samples"]
    );
    assert!(items(&report["diagnoses"]).is_empty(), "{}", report["diagnoses"]);
}
