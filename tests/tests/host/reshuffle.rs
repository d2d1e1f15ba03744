//! Every row and name, against a process that changes its address space at random and knows what it holds.

use std::collections::{BTreeMap, BTreeSet};

use physaddr_tests::build::{Scratch, compile};
use physaddr_tests::process::{facts, top};
use physaddr_tests::{accesses, assert_adds_up, items, number};
use serde_json::Value;

const FLAGS: &str = "--all-user -n 0 -F 4000";

fn plugins(scratch: &Scratch) -> Vec<String> {
    let build = |number: u64| {
        compile("tests/workloads/plugin.c", &["-O2", "-shared", "-fPIC", &format!("-DNUMBER={number}")])
    };
    (0..3).map(|number| scratch.copy(&build(number), &format!("plugin_{number}"))).collect()
}

fn reshuffle(flags: &str, words: &[&str], plugins: &[String]) -> (Value, String) {
    let program = compile("tests/workloads/reshuffle.c", &["-O2"]);
    top(
        flags,
        &[&[program.as_str()], words, &plugins.iter().map(String::as_str).collect::<Vec<_>>()].concat(),
    )
}

/// Plugin N uses word N. Gives the samples of each.
fn check_plugins(report: &Value, plugins: &[String]) -> [u64; 3] {
    let mut samples = [0; 3];
    for (row, access) in accesses(report) {
        let [function, data] = ["function", "data"].map(|key| access[key].as_str().unwrap_or_default());
        if access["op"] == "atomic" && (function.starts_with("work_") || data.starts_with("cells_")) {
            let word = number(&access["line_offset"]) as usize / 8;
            assert_eq!([function, data], [format!("work_{word}"), format!("cells_{word}[{word}]")]);
            assert_eq!(row["backing"]["path"], plugins[word]);
            samples[word] += number(&access["samples"]);
        }
    }
    samples
}

#[test]
fn a_library_that_takes_anothers_address_gets_its_own_time() {
    let scratch = Scratch::default();
    let plugins = plugins(&scratch);
    let [first, second, _] = check_plugins(&reshuffle(FLAGS, &["swap"], &plugins[..2]).0, &plugins);
    assert!(first > 0 && second > 3 * first, "{first} {second}");
}

#[test]
fn every_row_is_one_piece_of_memory_under_its_own_name() {
    check_seeds("1");
}

#[test]
#[ignore = "repeats a test with more seeds"]
fn every_row_is_one_piece_of_memory_under_more_seeds() {
    check_seeds(&std::env::var("PHYSADDR_SEEDS").unwrap_or("2 3 4 5".into()));
}

fn check_seeds(seeds: &str) {
    for seed in seeds.split_whitespace() {
        let scratch = Scratch::default();
        let plugins = plugins(&scratch);
        let (report, said) = reshuffle(FLAGS, &[&scratch.path(""), seed, "100"], &plugins);
        assert_adds_up(&report);
        assert!(check_plugins(&report, &plugins).iter().sum::<u64>() > 0, "seed {seed}");
        // By pid, number and address: the address space, if it is private, and the file.
        let visits: BTreeMap<[u64; 3], [u64; 2]> = facts(&said, "visit")
            .iter()
            .map(|fact| ([fact[0], fact[1], fact[2]], [fact[3], fact[4]]))
            .collect();
        let mut frames = BTreeMap::<[u64; 2], Vec<&Value>>::new();
        let mut only_read = BTreeSet::new();
        for row in items(&report["rows"]) {
            let mut pieces = BTreeSet::new();
            for access in
                items(&row["accesses"]).iter().filter(|access| number(&access["virt"]) >> 20 == 1 << 16)
            {
                let user = access["function"].as_str().and_then(|name| name.strip_prefix("use_"));
                let piece =
                    u64::from_str_radix(user.unwrap_or_else(|| panic!("seed {seed}: {access}")), 8).unwrap();
                let visit = [number(&access["pid"]), piece, number(&access["virt"])];
                let [space, file] = *visits.get(&visit).unwrap_or_else(|| panic!("seed {seed}: {access}"));
                let path = match (file, space) {
                    (0, 0) => Some("/dev/zero".to_owned()),
                    (0, _) => None,
                    _ => Some(scratch.path(&file.to_string())),
                };
                let backing = &row["backing"];
                assert!(
                    backing.is_object() && backing["path"].as_str() == path.as_deref(),
                    "seed {seed}: {backing} for {visit:x?}"
                );
                assert!(path.is_none() || backing["offset"] == "0x40", "seed {seed}: {backing}");
                pieces.insert([piece, space]);
                only_read.extend((access["op"] == "read").then_some([piece, space]));
            }
            assert!(pieces.len() <= 1, "seed {seed}: one row has {pieces:x?}");
            pieces.into_iter().for_each(|piece| frames.entry(piece).or_default().push(&row["phys"]));
        }
        for (piece, frames) in &frames {
            // A private mapping of a file goes by its frame, which the kernel may change at any time.
            let has_moved = only_read.contains(piece)
                && frames.iter().map(|phys| number(phys)).collect::<BTreeSet<_>>().len() == frames.len();
            assert!(frames.len() == 1 || has_moved, "seed {seed}: {piece:x?} has rows at {frames:?}");
        }
        let pieces: BTreeSet<[u64; 2]> = visits.iter().map(|(visit, place)| [visit[1], place[0]]).collect();
        assert!(frames.len() * 10 >= pieces.len() * 8, "seed {seed}: {} of {}", frames.len(), pieces.len());
    }
}
