use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::evidence::{LONG_MS, top_for};
use physaddr_tests::process::{Background, facts, physaddr, run, top, top_probe};
use physaddr_tests::{FILL_TABLE, accesses, assert_adds_up, lacks, note, number};

#[test]
fn one_hot_line_in_a_gibibyte_ranks_first_and_the_addresses_are_real() {
    let mut needle = Background::probe(&["needle", LONG_MS]);
    let top = Background::physaddr(&format!("top --format json -n 0 -p {}", needle.pid()), &[]);
    let (arena, hot, stop) = (needle.fact("arena"), needle.fact("hot"), needle.fact("stop")[0]);
    // It ends before the workload does: the kernel's work of freeing the memory has no oracle here.
    needle.go();
    let report = top.stop_after_cpu_ms(&[needle.pid()], 2500).succeeded().json();
    assert_adds_up(&report);
    assert_eq!(number(&report["rows"][0]["phys"]), hot[1] & !63);
    let is_used = |virt: u64| {
        [hot[0], stop].contains(&virt)
            || (virt.wrapping_sub(arena[0]) < arena[1] && virt % 64 == (virt - arena[0]) / 64 % 7 * 8)
    };
    let real: u64 = accesses(&report)
        .filter(|(_, access)| is_used(number(&access["virt"])))
        .map(|(_, access)| number(&access["samples"]))
        .sum();
    let share = real as f64 / number(&report["samples"]["translated"]) as f64;
    note(&format!(
        "{:.2}% of {} samples name a used address",
        share * 100.0,
        report["samples"]["translated"]
    ));
    assert!(share >= 0.99);
}

#[test]
fn most_of_sqlites_user_samples_resolve() {
    let (report, _) = top("--all-user --source timer", &["sqlite3", ":memory:", FILL_TABLE]);
    let share = number(&report["samples"]["translated"]) as f64 / number(&report["samples"]["total"]) as f64;
    note(&format!("{:.0}% resolved", share * 100.0));
    assert!(share >= 0.55, "{}", report["samples"]);
}

#[test]
fn many_samples_share_each_ring_record() {
    let scratch = Scratch::default();
    let (report, _) = top_for(
        3000,
        "-F 10000 --source timer",
        &[&probe(), "named", &scratch.path("ring"), "one", "two", LONG_MS],
    );
    let ratio = number(&report["samples"]["total"]) / number(&report["capture"]["ring_records"]);
    note(&format!("{ratio} samples a record"));
    assert!(ratio >= 20);
}

#[test]
fn hardware_sampling_finds_the_hot_line_where_a_pmu_exists() {
    let has = |path: &str| std::path::Path::new("/sys/bus/event_source/devices").join(path).exists();
    let source = if has("ibs_op") { "ibs" } else { "pebs" };
    let refusal = run(&mut physaddr(&format!("top --source {source} -- true"), &[]));
    if lacks("pmu", refusal.status == Some(0)) {
        return refusal.assert_refusal(1, "use --source timer");
    }
    let (report, said) = top_probe(&format!("--source {source} -n 0"), &["segment", "8", "500"]);
    assert_adds_up(&report);
    let row = &report["rows"][0];
    assert!(
        facts(&said, "bumper").iter().any(|bumper| bumper[1] == number(&row["accesses"][0]["virt"])),
        "{row}"
    );
    assert!(row["hitm"].is_u64() && row["levels"].is_object());
}
