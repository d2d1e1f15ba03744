use physaddr_tests::process::{Background, physaddr, run};
use physaddr_tests::{accesses, number};

#[test]
fn writes_are_counted_exactly_in_old_and_new_threads() {
    let mut writer = Background::probe(&["writes"]);
    let flags = format!("watch -d 60 --writes --format json -p {} watched+8", writer.pid());
    if cfg!(target_arch = "aarch64")
        && std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with("6.1.")
    {
        return run(&mut physaddr(&flags, &[])).assert_refusal(1, "trap its target in a loop");
    }
    let watch = Background::physaddr(&flags, &[]);
    writer.go();
    let report = watch.finish().succeeded().json();
    let mut by_thread = std::collections::BTreeMap::<u64, u64>::new();
    for (_, access) in accesses(&report) {
        assert_eq!((&access["op"], &access["data"]), (&"write".into(), &"watched[1]".into()), "{access}");
        *by_thread.entry(number(&access["tid"])).or_default() += number(&access["samples"]);
    }
    let mut counts: Vec<u64> = by_thread.into_values().collect();
    counts.sort_unstable();
    assert_eq!((counts, &report["source"]), (vec![234, 1000], &"watch".into()));
}
