use physaddr_tests::build::probe;
use physaddr_tests::evidence::{LONG_MS, top_until};
use physaddr_tests::process::{facts, top_probe};
use physaddr_tests::{accesses, assert_adds_up, is_in_guest, items, lacks, number};
use serde_json::Value;

#[test]
fn a_pipes_fields_are_named_with_no_debug_package() {
    // An emulator interrupts only between blocks, which on arm64 leaves hardly a kernel sample with an address.
    if lacks("real-interrupts", !(is_in_guest() && cfg!(target_arch = "aarch64"))) {
        return;
    }
    // An emulator's kernel is slow to decode, and is seldom interrupted at the lock itself.
    let (flags, field) = if is_in_guest() { ("--window 1s", "ring_size") } else { ("", "mutex") };
    let is_anchor = |access: &Value| {
        access["data"] == format!("pipe_inode_info.{field}")
            && (is_in_guest() || access["function"].as_str().is_some_and(|name| name.contains("mutex")))
    };
    let (report, _) = top_until(
        &format!("--all-kernel -n 0 -F 997 {flags}"),
        &[&probe(), "one_pipe", LONG_MS],
        |report, _| {
            number(&report["samples"]["total"]) >= 1000
                && accesses(report).any(|(_, access)| is_anchor(access))
        },
    );
    assert_adds_up(&report);
    let in_pipe: Vec<_> = accesses(&report)
        .filter(|(_, access)| {
            access["data"].as_str().is_some_and(|name| name.starts_with("pipe_inode_info."))
        })
        .collect();
    let (row, anchor) = in_pipe.iter().find(|(_, access)| is_anchor(access)).unwrap();
    assert_eq!(row["backing"]["path"], "[kernel direct map]");
    // The whole struct is under 256 bytes.
    for (_, access) in &in_pipe {
        assert!(number(&access["virt"]).abs_diff(number(&anchor["virt"])) < 256, "{access}");
    }
}

#[test]
fn each_block_is_owned_by_the_call_that_last_allocated_it() {
    let (report, said) = top_probe("--allocations --all-user -n 0", &["reused_block", "300"]);
    assert_adds_up(&report);
    let blocks = facts(&said, "block");
    assert_eq!(blocks[0][0], blocks[1][0], "the block was not reused");
    let mut owners: Vec<Vec<u64>> = accesses(&report)
        .filter(|(_, access)| access["function"] == "hammer" && !access["allocation"].is_null())
        .map(|(_, access)| vec![number(&access["virt"]) - 96, number(&access["allocation"]["source_line"])])
        .collect();
    owners.sort_by_key(|owner| owner[1]);
    owners.dedup();
    assert_eq!(owners, blocks, "{:?}", items(&report["warnings"]));
}
