//! While mappings change too often to be followed, each sample finds its own.

use physaddr_tests::build::{Scratch, compile};
use physaddr_tests::evidence::LONG_MS;
use physaddr_tests::process::{Background, eventually, top};
use physaddr_tests::{accesses, number};

const PAUSED: &str = "samples find their own";

fn is_hooked(top: &Background) -> bool {
    let mut files = std::fs::read_dir(format!("/proc/{}/fdinfo", top.pid())).unwrap().flatten();
    files.any(|file| std::fs::read_to_string(file.path()).is_ok_and(|text| text.contains("vm_unmapped_area")))
}

#[test]
fn another_processes_storm_passes_no_hook_and_following_resumes_after_it() {
    let target = Background::probe(&["sleeper"]);
    let top = Background::physaddr(&format!("top --source timer -d 300 -p {}", target.pid()), &[]);
    eventually("the hooks", || is_hooked(&top).then_some(()));
    let storm = Background::probe(&["mmap_loop", LONG_MS]);
    eventually("the hooks go", || (!is_hooked(&top)).then_some(()));
    drop(storm);
    eventually("them come back", || is_hooked(&top).then_some(()));
}

/// Of the samples at the address that files take turns at, and at the steady one: all of them, and those with a path.
fn check_files(mode: &str) -> [[u64; 2]; 2] {
    let (scratch, program) = (Scratch::default(), compile("tests/workloads/file_storm.c", &["-O2"]));
    let (report, said) = top("-v --source timer -F 2000 -n 0", &[&program, &scratch.path(""), mode, "2000"]);
    assert!(said.contains(PAUSED), "{said}");
    let mut samples = [[0; 2]; 2];
    for (row, access) in accesses(&report).filter(|(_, access)| access["op"] == "atomic") {
        let virt: u64 = number(&access["virt"]);
        let Some(place) = [0x10, 0x20].iter().position(|high| virt >> 8 == high << 24) else { continue };
        samples[place][0] += number(&access["samples"]);
        if let Some(path) = row["backing"]["path"].as_str() {
            let name = format!("{}-{}", ["turn", "steady"][place], virt % 64 / 8);
            assert!(
                path.ends_with(&name) && row["backing"]["offset"] == "0x0",
                "{} for {virt:#x}",
                row["backing"]
            );
            samples[place][1] += number(&access["samples"]);
        } else {
            assert!(row["backing"].is_null(), "{} for {virt:#x}", row["backing"]);
        }
    }
    samples
}

#[test]
fn files_that_take_turns_at_one_address_keep_their_own_names() {
    for [all, named] in check_files("kept") {
        assert!(all >= 50 && named * 10 >= all * 9, "{named} of {all}");
    }
}

#[test]
fn a_file_never_gets_the_name_of_the_one_whose_inode_number_it_has() {
    let [[in_turns, _], [steady, named]] = check_files("fresh");
    assert!(in_turns >= 50 && steady >= 20 && named * 10 >= steady * 9, "{in_turns}, {named} of {steady}");
}
