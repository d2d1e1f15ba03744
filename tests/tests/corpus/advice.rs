//! The evidence, advice and proposals that go with a verdict or a diagnosis.

use std::collections::BTreeMap;

use physaddr_tests::advice::{COLLIDING, COLLISIONS};
use physaddr_tests::corpus::collision_name;
use physaddr_tests::{items, number};
use serde_json::{Value, json};

use crate::{replay, show};

fn first_diagnosis(name: &str) -> Value {
    replay("", name)["diagnoses"][0].clone()
}

fn says(value: &Value, key: &str, words: &str) -> bool {
    value[key].as_str().is_some_and(|text| text.contains(words))
}

fn offsets(fields: &Value) -> Vec<(&str, u64)> {
    items(fields).iter().map(|field| (field["name"].as_str().unwrap(), number(&field["offset"]))).collect()
}

#[test]
fn sharded_counters_see_mostly_other_words_change() {
    for name in ["cases/shards", "cases/routes"] {
        let report = replay("", name);
        let contention = &report["rows"][0]["contention"];
        assert!(number(&contention["other_words"]) > 3 * number(&contention["own_words"]), "{contention}");
        assert!(report["findings"][0]["estimated_handoffs_per_s"].as_f64() > Some(0.0));
    }
}

#[test]
fn watchpoints_confirm_a_finding() {
    let row = &replay("", "demo/confirmed")["rows"][0];
    assert!(row["confirmed"] == true && row["handoffs_per_s"].as_f64() > Some(0.0), "{row}");
}

#[test]
fn a_word_that_is_only_read_is_parted_from_what_is_written_beside_it() {
    for (name, written, read) in [
        ("cases/settings", "service.last_user", "service.limit"),
        ("cases/straight", "service.last_user", "service.limit"),
        ("cases/shop", "shop.locks[0]", "shop.scale"),
    ] {
        let finding = &replay("", name)["findings"][0];
        assert!(
            says(finding, "advice", written) && says(finding, "advice", &format!("threads that read {read}")),
            "{finding}"
        );
    }
}

#[test]
fn one_contended_mutex_is_never_suspected() {
    for name in ["c-O2/one_lock", "locks/mutex-static", "locks/rust"] {
        let row = &replay("", name)["rows"][0];
        assert!(row["contention"].is_object() && !says(row, "advice", "false sharing"), "{name}: {row}");
    }
}

#[test]
fn a_field_with_sampled_writes_is_not_read_only() {
    let report = replay("--by field", "misses/cells");
    assert_ne!(
        items(&report["rows"]).iter().find(|row| row["data"] == "cells[]").unwrap()["verdict"],
        "read-only"
    );
}

#[test]
fn a_forked_line_is_read_only_and_its_copy_is_private() {
    let report = replay("-n 2", "processes/uncopied");
    assert_eq!(
        items(&report["rows"]).iter().map(|row| &row["verdict"]).collect::<Vec<_>>(),
        ["read-only", "private"]
    );
}

#[test]
fn each_language_gets_a_proposal_for_each_kind_of_collision() {
    for (source, _) in COLLIDING {
        for collision in COLLISIONS {
            let proposal = &first_diagnosis(&collision_name(source, collision))["proposal"];
            let size = proposal["size"].as_u64().unwrap_or_else(|| panic!("{source} {collision}"));
            assert!(size >= 64 && says(proposal, "source", "struct"), "{source} {collision}: {proposal}");
        }
    }
}

#[test]
fn neighbouring_objects_are_aligned_and_their_fields_left_together() {
    for (name, fields) in [("cases/jobs-O0", 7), ("cases/jobs-O2", 7), ("cases/latches", 1)] {
        let diagnosis = first_diagnosis(name);
        let proposal = &diagnosis["proposal"];
        assert_eq!(
            (number(&proposal["size"]), items(&proposal["fields"]).len()),
            (64, fields),
            "{diagnosis}"
        );
        assert!(
            says(proposal, "source", "aligned(64)") && !says(&diagnosis, "advice", "line each"),
            "{diagnosis}"
        );
    }
}

#[test]
fn c_is_told_to_align_and_java_to_use_contended() {
    assert!(says(&first_diagnosis("demo/plain")["proposal"], "source", "_Alignas(64) atomic_long errors;"));
    assert!(says(
        &first_diagnosis("cases/meters")["proposal"],
        "source",
        "@jdk.internal.vm.annotation.Contended"
    ));
}

#[test]
fn a_line_with_two_causes_has_one_diagnosis_that_does_not_contradict_itself() {
    let report = replay("", "cases/tangled-line");
    let [diagnosis] = items(&report["diagnoses"]) else { panic!("{}", report["diagnoses"]) };
    let mut kinds: Vec<&str> =
        items(&diagnosis["causes"]).iter().filter_map(|own| own["kind"].as_str()).collect();
    kinds.sort_unstable();
    assert_eq!(kinds, ["false-sharing", "lock"]);
    assert!(says(diagnosis, "advice", "Take it less often") && diagnosis["proposal"]["type"] == "desk");
    assert!(!says(diagnosis, "advice", "Padding will not help."), "{diagnosis}");
}

#[test]
fn a_struct_has_one_proposal_that_serves_all_its_diagnoses() {
    let report = replay("", "cases/tangled-struct");
    let [first, second] = items(&report["diagnoses"]) else { panic!("{}", report["diagnoses"]) };
    let fields: BTreeMap<&str, u64> = offsets(&first["proposal"]["fields"]).into_iter().collect();
    for pair in [["reads", "writes"], ["hits", "misses"]] {
        assert_ne!(fields[pair[0]] / 64, fields[pair[1]] / 64, "{first}");
    }
    assert!(second["proposal"].is_null() && says(second, "advice", "An earlier diagnosis"), "{second}");
}

#[test]
fn a_runtimes_type_is_not_the_users_to_pad() {
    let diagnosis = first_diagnosis("cases/interfaces");
    // Both of its causes have this advice, which is given once.
    assert_eq!(
        diagnosis["advice"].as_str().unwrap().matches("belongs to a runtime").count(),
        1,
        "{diagnosis}"
    );
    assert!(diagnosis["proposal"].is_null(), "{diagnosis}");
    assert!(!["pad", "Pad", "apart"].iter().any(|word| says(&diagnosis, "advice", word)), "{diagnosis}");
}

#[test]
fn the_share_of_false_sharing_is_not_called_a_cost() {
    assert!(says(&first_diagnosis("demo/plain"), "advice", "not a cost: padding may gain nothing"));
}

#[test]
fn a_lock_is_told_to_publish_a_snapshot_only_if_no_writer_takes_it() {
    let readers =
        ["c-O2/read_lock", "c-O0/read_lock", "locks/readers-go", "locks/readers-cpp", "locks/readers-rust"];
    for name in readers.into_iter().chain(["locks/writers-go", "locks/writers-cpp", "locks/go", "locks/rust"])
    {
        let diagnosis = first_diagnosis(name);
        assert_eq!(diagnosis["kind"], "lock", "{name}");
        let said = [says(&diagnosis, "evidence", "only readers"), says(&diagnosis, "advice", "snapshot")];
        assert_eq!(said, [readers.contains(&name); 2], "{name}: {diagnosis}");
    }
}

#[test]
fn a_cloned_arc_should_be_borrowed() {
    let diagnosis = first_diagnosis("cases/arc");
    assert!(says(&diagnosis, "advice", "Borrow it in") && says(&diagnosis, "advice", "admit"), "{diagnosis}");
}

#[test]
fn a_hash_table_misses_on_two_fields_that_should_be_neighbours() {
    let diagnosis = first_diagnosis("misses/hash");
    assert_eq!(diagnosis["code"][0]["function"], "lookup");
    assert_eq!(offsets(&diagnosis["proposal"]["fields"]), [("key", 0), ("next", 8), ("payload", 16)]);
    let row = &replay("--by type", "misses/hash")["rows"][0];
    assert_eq!((&row["type"], &row["size"]), (&json!("entry"), &json!(128)));
    assert_eq!(offsets(&row["fields"]), [("key", 0), ("payload", 8), ("next", 120)]);
    assert_eq!(offsets(&row["proposal"]), offsets(&diagnosis["proposal"]["fields"]));
    let table = show("", "misses/hash").succeeded().stdout;
    assert!(table.contains("cache misses on entry.") && !table.contains("SHARE"), "{table}");
    assert!(show("-n 5", "misses/hash").succeeded().stdout.contains("No line stands out"));
}

#[test]
fn a_list_is_a_chain_of_loads() {
    let diagnosis = first_diagnosis("misses/list");
    assert!(says(&diagnosis, "evidence", "waits for the one before"), "{diagnosis}");
}

#[test]
fn footprints_are_within_a_factor_of_two_and_advice_fits_the_allocator() {
    for (name, mebibytes, setting) in
        [("misses/glibc-128M", 128, "GLIBC_TUNABLES"), ("misses/jemalloc-512M", 512, "MALLOC_CONF")]
    {
        let diagnosis = first_diagnosis(name);
        assert!(
            (mebibytes / 2..mebibytes * 2).contains(&(number(&diagnosis["footprint_bytes"]) >> 20)),
            "{diagnosis}"
        );
        // The workload turns huge pages off, so that the setting alone would do nothing.
        assert!(
            says(&diagnosis, "advice", setting)
                && says(&diagnosis, "advice", "prctl")
                && diagnosis["setting"].is_null(),
            "{diagnosis}"
        );
    }
}

#[test]
fn a_program_with_nothing_to_mend_is_told_so() {
    for name in ["stalls/padded", "cases/two-roles"] {
        let table = show("", name).succeeded().stdout;
        assert!(table.starts_with("Memory is not what slows"), "{table}");
    }
}

#[test]
fn a_ticket_lock_that_has_no_verdict_is_not_called_healthy() {
    let table = show("", "c-O2/ticket_lock").succeeded().stdout;
    assert!(table.contains("may be waiting there") && !table.contains("is not what slows"), "{table}");
}

#[test]
fn following_the_promote_advice_changes_the_page_size() {
    for view in ["--by mapping", "--by region -n 0"] {
        // The arena is used evenly, but a region's few samples can fall on one page by chance.
        let report = replay(view, "pages/scatter");
        let (promoted, others): (Vec<_>, Vec<_>) = (items(&report["rows"]).iter())
            .filter(|row| row["backing"]["kind"] == "anonymous" && number(&row["samples"]) > 1)
            .partition(|row| says(row, "advice", "promote") && says(row, "advice", "MADV_HUGEPAGE"));
        assert!(promoted.len() > 9 * others.len(), "{view}: {} promoted, but not {others:?}", promoted.len());
    }
    let sizes = ["pages/scatter", "pages/scatter-huge"]
        .map(|name| number(&replay("--by page-size", name)["rows"][0]["page_size"]));
    assert_eq!(sizes, [4096, 2 << 20]);
    assert!(replay("--by mapping", "pages/scatter-huge")["rows"][0]["huge_share"].as_f64() > Some(0.5));
}

#[test]
fn one_hot_line_is_advised_only_out_of_a_huge_page() {
    let [small, huge] =
        ["pages/one-line", "pages/one-line-huge"].map(|name| replay("--by region", name)["rows"][0].clone());
    assert!(number(&small["samples"]) >= 200 && small["advice"].is_null(), "{small}");
    assert!(says(&huge, "advice", "demote"), "{huge}");
}

#[test]
fn a_diagnosis_that_try_can_measure_ends_with_its_command() {
    let commands = |name: &str| -> Vec<String> {
        let table = crate::show("", name).succeeded().stdout;
        table
            .replace("\\\n", "")
            .lines()
            .filter_map(|line| Some(line.split_once("physaddr try -- ")?.1.to_owned()))
            .collect()
    };
    // Its page faults have a setting, and its cache conflicts have none.
    assert!(matches!(&commands("demo/frames")[..], [only] if only.contains("frames")));
    // It was still running when sampling ended.
    assert_eq!(commands("causes/churn-jemalloc"), ["COMMAND, which starts the program and ends"]);
    assert_eq!([commands("cases/arc").len(), commands("causes/column-4096").len()], [1, 0]);
    assert!(says(&first_diagnosis("cases/arc"), "advice", "not a cost"));
}
