use physaddr_tests::build::probe;
use physaddr_tests::evidence::{LONG_MS, top_until};
use physaddr_tests::process::facts;
use physaddr_tests::{assert_adds_up, distinct, items, number, row_at};
use serde_json::Value;

use crate::phase_ms;

#[test]
fn probes_see_the_neighbours_words_change_and_never_their_own() {
    // A thread that was seen in only a window or two may by chance have none in common with the others.
    let busy_threads = |row: &Value| {
        let samples_of = |tid: &u64| -> u64 {
            let own = items(&row["accesses"]).iter().filter(|access| number(&access["tid"]) == *tid);
            own.map(|access| number(&access["samples"])).sum()
        };
        distinct(row, "tid").iter().filter(|tid| samples_of(tid) >= 150).count() as u64
    };
    let is_enough = |report: &Value, said: &str| {
        facts(said, "threads").iter().any(|fact| {
            row_at(report, fact[1]).is_some_and(|row| {
                row["contention"]["changed"].as_u64() >= Some(20) && busy_threads(row) >= fact[0]
            })
        })
    };
    let (report, said) = top_until(
        "--source timer --all-user -n 0",
        &[&probe(), "neighbours", LONG_MS, phase_ms()],
        is_enough,
    );
    assert_adds_up(&report);
    let [threads, line] = facts(&said, "threads")[0][..] else { panic!() };
    let row = row_at(&report, line).unwrap();
    assert!(number(&row["contention"]["other_words"]) > 0 && row["contention"]["own_words"] == 0, "{row}");
    assert_eq!(distinct(row, "line_offset"), (0..threads).map(|word| word * 8).collect());
}

/// A driver maps a device by frame number too.
#[test]
fn probes_leave_a_pfn_map_alone() {
    // The two words are read in turns, so the first has had the same chances of a probe as the second.
    let is_enough = |report: &Value, said: &str| {
        facts(said, "words").iter().any(|words| {
            row_at(report, words[0]).is_some_and(|row| number(&row["samples"]) >= 50)
                && row_at(report, words[1])
                    .is_some_and(|row| row["contention"]["probes"].as_u64() >= Some(20))
        })
    };
    let (report, said) =
        top_until("--source timer --all-user -n 0", &[&probe(), "special", LONG_MS], is_enough);
    let special = row_at(&report, facts(&said, "words")[0][0]).unwrap();
    assert!(special["contention"].is_null(), "{special}");
}
