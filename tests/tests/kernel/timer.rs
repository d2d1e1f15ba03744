use physaddr_tests::build::probe;
use physaddr_tests::process::{facts, physaddr, run, top_probe};
use physaddr_tests::{assert_adds_up, items, lacks, number};

use crate::translation::translate;

#[test]
fn a_hot_line_ranks_first_at_its_physical_address() {
    let (report, said) = top_probe("-n 0 --source timer", &["hot", "2500"]);
    assert_adds_up(&report);
    let (hot, first) = (&facts(&said, "hot")[0], &report["rows"][0]);
    assert_eq!(
        (number(&first["phys"]), number(&first["accesses"][0]["virt"])),
        (hot[1], hot[0]),
        "{}",
        report["samples"]
    );
    assert_eq!(
        (&first["verdict"], &first["accesses"][0]["op"], &first["accesses"][0]["function"]),
        (&"private".into(), &"write".into(), &"hammer".into())
    );
}

#[test]
fn a_page_that_moves_stays_one_row() {
    for how in ["collapse", "copy"] {
        let (report, said) = top_probe("--source timer --all-user", &["moving", how]);
        let (before, after) = (&facts(&said, "before")[0], &facts(&said, "after")[0]);
        assert_ne!(before[1], after[1]);
        let rows: Vec<_> = items(&report["rows"])
            .iter()
            .filter(|row| number(&row["accesses"][0]["virt"]) == before[0])
            .collect();
        assert_eq!(rows.len(), 1, "{how}");
        assert_eq!((&rows[0]["moved"], number(&rows[0]["phys"])), (&true.into(), after[1]), "{how}");
    }
}

#[test]
fn a_read_loop_lands_on_the_buffer_and_on_the_page_cache() {
    // An emulator interrupts only between blocks, which misses a copy loop that is not a `rep movs`.
    if lacks("real-interrupts", !physaddr_tests::is_in_guest()) {
        return;
    }
    let outcome =
        run(&mut physaddr("script --source timer --all-kernel -F 5000 --", &[&probe(), "reader", "1000"]))
            .succeeded();
    let (buffer, cache) = (facts(&outcome.stderr, "buffer").remove(0), facts(&outcome.stderr, "cache")[0][0]);
    let lines = outcome.json_lines();
    let on_page = |phys: u64| {
        lines
            .iter()
            .filter(|line| !line["phys"].is_null() && number(&line["phys"]).wrapping_sub(phys) < buffer[2])
            .collect::<Vec<_>>()
    };
    let (written, read) = (on_page(buffer[1]), on_page(cache));
    assert!(written.iter().any(|line| line["op"] == "write"
        && number(&line["virt"]) - buffer[0] == number(&line["phys"]) - buffer[1]));
    let direct = read.iter().find(|line| line["op"] == "read").expect("no sample read the page cache");
    assert!(number(&direct["virt"]) >> 63 == 1 && number(&direct["ip"]) >> 63 == 1);
    assert_eq!(translate(std::process::id(), number(&direct["virt"]))["phys"], direct["phys"]);
}
