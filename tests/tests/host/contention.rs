//! What probes, watchpoints and a second source capture of a line. The corpus has the verdicts that follow.

use physaddr_tests::build::{Scratch, compile, probe};
use physaddr_tests::evidence::{LONG_MS, Profiling, record_until, top_until};
use physaddr_tests::process::{facts, physaddr, run, top, top_probe};
use physaddr_tests::{accesses, assert_adds_up, distinct, has_warning, lacks, number, row_at};
use serde_json::Value;

/// A program in which two threads count in neighbouring words, until it is ended.
pub fn neighbours() -> [String; 3] {
    [compile("tests/workloads/sharing.c", &["-O2"]), "atomics".to_owned(), LONG_MS.to_owned()]
}

/// The threads of the hottest line have often run at the same time.
pub fn has_seen_both_run(report: &Value, _: &str) -> bool {
    let [changed, probes] =
        ["changed", "probes"].map(|key| report["rows"][0]["contention"][key].as_u64().unwrap_or(0));
    changed >= 200 && changed * 3 >= probes
}

#[test]
fn watchpoints_see_a_contended_line_change_hands() {
    let (report, _) = top_until("--confirm", &neighbours().each_ref().map(String::as_str), |report, _| {
        report["rows"][0]["handoffs_per_s"].as_f64() > Some(0.0)
    });
    assert_eq!(distinct(&report["rows"][0], "line_offset"), [0, 8].into());
}

/// The corpus has the gate's other cases.
#[test]
fn a_live_run_ends_with_the_gates_status() {
    let scratch = Scratch::default();
    let file = scratch.path("run");
    let mut gated = physaddr(&format!("top --fail-on false-sharing --record {file} --"), &[]);
    let outcome = Profiling::start(gated.args(neighbours())).until(&file, has_seen_both_run);
    assert_eq!(outcome.status, Some(3), "{outcome:?}");
    for (script, status) in [("true", 4), ("exit 7", 5)] {
        let outcome = run(&mut physaddr("top --fail-on false-sharing -- sh -c", &[script]));
        assert_eq!(outcome.status, Some(status), "{outcome:?}");
    }
}

#[test]
fn a_pmu_beside_the_timer_adds_its_levels_to_the_same_rows() {
    let (report, said) = top_probe("--faults-stand-in sound --all-user -n 0", &["refault", "500"]);
    assert_adds_up(&report);
    let (row, faults) = (&report["rows"][0], facts(&said, "faults")[0][0]);
    assert_eq!(
        (&report["source"], &report["weight_unit"], &report["samples"]["lost"]),
        (&"timer".into(), &"ns".into(), &0.into())
    );
    assert!((1..=faults).contains(&number(&row["levels"]["unknown"])) && row["hitm"] == 0, "{row}");
    assert!(number(&row["contention"]["probes"]) > 0 && row["contention"]["changed"] == 0, "{row}");
    assert_eq!(
        number(&report["weight"]),
        number(&report["samples"]["total"]) * (1_000_000_000 / number(&report["frequency"]))
    );
}

#[test]
fn a_pmu_that_fails_or_gives_nonsense_does_not_change_the_timers_report() {
    for behaviour in ["refusing", "nonsense"] {
        let flags = format!("--faults-stand-in {behaviour} --ring-size 64K -F 997 -n 0");
        let (report, said) = top_probe(&flags, &["refault", "400"]);
        assert_adds_up(&report);
        let (row, word) = (&report["rows"][0], facts(&said, "faults")[0][1]);
        assert_eq!(Some(row), row_at(&report, word + 8));
        assert_eq!((&row["verdict"], &report["samples"]["lost"]), (&"private".into(), &0.into()), "{row}");
        assert_eq!(has_warning(&report, "source-fallback"), behaviour == "refusing");
        if behaviour == "refusing" {
            assert!(row["hitm"].is_null(), "{row}");
        } else {
            assert!(number(&row["hitm"]) >= 10 && row["pmu_unverified"] == true, "{row}");
        }
    }
}

#[test]
fn a_pmu_that_floods_leaves_the_ring_to_the_timer() {
    let (report, _) =
        top_probe("--faults-stand-in nonsense --ring-size 64K --all-user -n 0", &["storm", "100000"]);
    assert_adds_up(&report);
    let (samples, records) =
        (number(&report["samples"]["total"]), number(&report["capture"]["ring_records"]));
    assert!(report["samples"]["lost"] == 0 && samples > 0 && records < 20_000, "{samples} {records}");
}

#[test]
fn a_pmus_figures_are_marked_as_unverified() {
    let (scratch, words) = (Scratch::default(), [&probe(), "refault", "300"]);
    let file = scratch.path("run");
    run(&mut physaddr(&format!("record --faults-stand-in sound --all-user -o {file} --"), &words))
        .succeeded();
    let output = |flags: &str| run(&mut physaddr(&format!("report {flags}"), &[&file])).succeeded().stdout;
    let csv = output("--format csv");
    assert!(csv.lines().zip(["pmu_unverified", ",true"]).all(|(line, end)| line.ends_with(end)), "{csv}");
    assert!(output("--format table").contains("from the PMU, unverified: 0 HITM"));
}

#[test]
fn generated_code_gets_its_width_from_the_decoder() {
    if lacks("x86-64", cfg!(target_arch = "x86_64")) {
        return;
    }
    // With a frequency, faults take the path of a PMU's samples.
    let (report, said) =
        top("--source faults -F 2000 --all-user -n 0", &[&probe(), "refault", "700", "generated"]);
    let word = facts(&said, "faults")[0][1];
    let known =
        accesses(&report).filter(|(_, access)| number(&access["virt"]) == word && !access["size"].is_null());
    let shapes: Vec<String> =
        known.map(|(_, access)| format!("{} {}", access["size"], access["op"])).collect();
    assert_eq!(shapes, ["2 \"atomic\""]);
}

#[test]
fn no_value_of_the_target_is_in_a_recording() {
    let scratch = Scratch::default();
    let file = scratch.path("recording");
    let (_, said) = record_until(&file, "", &[&probe(), "secrets", LONG_MS], |report, _| {
        report["rows"][0]["contention"]["changed"].as_u64() >= Some(200)
    });
    // The frames follow a header of 12 bytes. Each has a length, a checksum and its packed contents.
    let (packed, mut plain) = (std::fs::read(&file).unwrap(), Vec::new());
    let mut rest = &packed[12..];
    while let Some((length, _)) = rest.split_first_chunk() {
        let (frame, next) = rest[8..].split_at(u32::from_le_bytes(*length) as usize);
        plain.extend(zstd::decode_all(frame).unwrap());
        rest = next;
    }
    let holds = |bytes: &[u8]| plain.windows(bytes.len()).any(|window| window == bytes);
    // Every value that the workload holds in its line, its registers and its frame has these upper bytes.
    let [secret, address] = facts(&said, "secret")[0][..] else { panic!() };
    assert!(holds(&address.to_le_bytes()));
    assert!(!holds(&secret.to_le_bytes()[2..]) && !holds(&secret.to_string().as_bytes()[..12]));
    assert!(!holds(format!("{:x}", secret >> 16).as_bytes()));
}
