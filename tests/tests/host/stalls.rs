//! Stall probes on this machine's own caches and clock.

use physaddr_tests::build::compile;
use physaddr_tests::evidence::{LONG_S, Profiling, top_for};
use physaddr_tests::number;
use physaddr_tests::process::physaddr;

#[test]
fn a_chain_waits_though_its_loads_overwrite_their_address() {
    let program = compile("tests/workloads/stalls/cases/callback.c", &["-O2"]);
    let mut top = physaddr("top --format json --all-user --by function --", &[&program]);
    let report = Profiling::start(&mut top).once_ready().for_cpu_ms(1500).succeeded().json();
    let (row, wait) = (&report["rows"][0], &report["memory_stall"]);
    assert!(row["function"] == "walk" && number(&row["unaddressed"]) > 9 * number(&row["samples"]), "{row}");
    assert!(row["stall_share"].as_f64() > Some(0.6), "{row} {wait}");
    assert_eq!(report["diagnoses"][0]["code"][0]["function"], "walk", "{}", report["diagnoses"]);
}

#[test]
fn a_chain_in_l1_does_not_wait() {
    let program = compile("tests/workloads/stalls/cases/stalls.c", &["-O2"]);
    let (report, _) = top_for(2000, "--all-user", &[&program, "chase-l1", "full", LONG_S]);
    let (samples, answer) = (&report["samples"], &report["answer"]);
    assert!(number(&samples["translated"]) * 10 > number(&samples["total"]), "{samples}");
    assert!(
        answer["conclusion"] == "no-problem" && answer["text"].as_str().unwrap().contains("in chase ("),
        "{answer}"
    );
}

/// A hit in L3 is so short that the probe's own work could hide it. The chain loses about three quarters of its time.
#[test]
fn a_chain_in_l3_waits() {
    let program = compile("tests/workloads/stalls/cases/stalls.c", &["-O2"]);
    let (report, _) = top_for(2000, "--all-user", &[&program, "chase-l3", "full", LONG_S]);
    let wait = &report["memory_stall"];
    assert!(report["answer"]["conclusion"] == "problem" && wait["high"].as_f64() > Some(0.7), "{wait}");
}
