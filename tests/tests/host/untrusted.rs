//! Whatever a target's files hold, they cost only names.

use std::os::unix::fs::MetadataExt;

use physaddr_tests::build::{Scratch, compile, demo};
use physaddr_tests::evidence::top_for;
use physaddr_tests::process::{Background, command, eventually, facts, physaddr, report, run, shell};
use physaddr_tests::{accesses, assert_adds_up, demos_line, items, lacks, number};
use rustix::process::Signal;
use serde_json::Value;

const MOVE_DEBUG_INFO_OUT: &str =
    "objcopy --only-keep-debug demo demo.debug && strip demo && objcopy --add-gnu-debuglink=demo.debug demo";

fn top_demo(command: &[&str]) -> Value {
    top_for(400, "", command).0
}

/// Of the demo's line, which must still be found.
fn data_name(report: &Value) -> Option<&str> {
    demos_line(report)["accesses"][0]["data"].as_str()
}

#[test]
fn a_fifo_a_device_or_a_bomb_in_place_of_debug_information_is_passed_over() {
    let scratch = Scratch::default();
    let bomb = "truncate -s 200M zeros && objcopy --update-section .debug_info=zeros demo && objcopy --compress-debug-sections demo";
    let unlinked = format!("{MOVE_DEBUG_INFO_OUT} && rm demo.debug");
    for script in [
        format!("{unlinked} && mkfifo demo.debug"),
        format!("{unlinked} && ln -s /dev/zero demo.debug"),
        // Without a build id, only the checksum of all of it could match the file.
        format!("objcopy -R .note.gnu.build-id demo && {MOVE_DEBUG_INFO_OUT} && truncate -s 1T demo.debug"),
        bomb.to_owned(),
    ] {
        let program = scratch.copy(&demo(false), "demo");
        shell(&format!("cd {} && rm -f demo.debug && {script}", scratch.path(""))).succeeded();
        assert_eq!(data_name(&top_demo(&[&program])), None, "{script}");
    }
}

#[test]
fn one_repetitive_section_is_not_taken_for_a_bomb() {
    let scratch = Scratch::default();
    let program = scratch.copy(&demo(false), "demo");
    let script = "objcopy --dump-section .debug_abbrev=table demo && truncate -s 2M table && truncate -s 100K rest \
        && objcopy --update-section .debug_abbrev=table --add-section .rest=rest demo && objcopy --compress-debug-sections demo";
    shell(&format!("cd {} && {script}", scratch.path(""))).succeeded();
    assert!(data_name(&top_demo(&[&program])).is_some_and(|name| name.starts_with("stats.")));
}

#[test]
fn a_link_out_of_the_targets_root_is_not_followed() {
    let scratch = Scratch::default();
    let here = scratch.path("");
    scratch.copy(&compile("demo/counters.c", &["-O2", "-static"]), "demo");
    shell(&format!(
        "cd {here} && {MOVE_DEBUG_INFO_OUT} && mkdir -p root/old && mv demo root && cp demo.debug root/inside"
    ))
    .succeeded();
    for (destination, is_inside) in
        [("/inside", true), ("../demo.debug", false), (&scratch.path("demo.debug"), false)]
    {
        let script = format!(
            "cd {here} && ln -sf {destination} root/demo.debug && mount --bind root root && cd root && pivot_root . old && exec /demo"
        );
        let report = top_demo(&["unshare", "-m", "sh", "-c", &script]);
        assert_eq!(data_name(&report).is_some(), is_inside, "{destination}");
    }
}

#[test]
fn a_perf_map_is_used_only_if_it_is_a_file_of_the_process_or_of_root() {
    let scratch = Scratch::default();
    let (jit, written) = (compile("tests/workloads/jit.c", &["-O2"]), scratch.path("map"));
    for (plant, is_used) in [
        ("ln -s $1 $map", true),
        ("mkfifo $map", false),
        ("ln -s /dev/zero $map", false),
        ("chown 65534 $1; ln -s $1 $map", false),
    ] {
        let script = format!("map=/tmp/perf-$$.map; {plant}; exec $0 $1");
        let (report, said) = top_for(400, "--all-user", &["sh", "-c", &script, &jit, &written]);
        std::fs::remove_file(format!("/tmp/perf-{}.map", facts(&said, "used")[0][2])).unwrap();
        let (_, hottest) = accesses(&report).next().unwrap();
        assert_eq!(
            (&hottest["op"], hottest["function"] == "compiled_loop"),
            (&"atomic".into(), is_used),
            "{plant}"
        );
    }
}

/// Abbreviations 1 to 3 are a unit, a function and an inlined call, each with children and a range of code.
const SCOPES: &[u8] =
    b"\x01\x11\x01\x11\x01\x12\x07\0\0\x02\x2e\x01\x11\x01\x12\x07\0\0\x03\x1d\x01\x11\x01\x12\x07\0\0";

/// An entry of one of those kinds that covers all of the program.
fn scope(abbreviation: u8) -> Vec<u8> {
    [[abbreviation].as_slice(), &1u64.to_le_bytes(), &(1u64 << 32).to_le_bytes()].concat()
}

/// A DWARF 4 unit. Its second entry is at offset 28.
fn unit(entries: &[u8]) -> Vec<u8> {
    let body = [b"\x04\0".as_slice(), &[0; 4], &[8], &scope(1), entries].concat();
    [(body.len() as u32).to_le_bytes().to_vec(), body].concat()
}

/// Profiles the demo with this DWARF in place of its own. Gives the hint. It is recorded, so that the DWARF is read
/// while samples still come.
fn hint_for_dwarf(more_abbreviations: &[u8], units: &[u8]) -> Option<String> {
    let scratch = Scratch::default();
    let program = scratch.copy(&demo(false), "demo");
    std::fs::write(scratch.path("abbrev"), [SCOPES, more_abbreviations, &[0]].concat()).unwrap();
    std::fs::write(scratch.path("info"), units).unwrap();
    let sections =
        "-R .debug_aranges --update-section .debug_abbrev=abbrev --update-section .debug_info=info";
    shell(&format!("cd {} && objcopy {sections} demo", scratch.path(""))).succeeded();
    let (report, _) = top_for(1500, &format!("-F 10000 --record {}", scratch.path("run")), &[&program]);
    assert_eq!((data_name(&report), number(&report["samples"]["lost"])), (None, 0));
    assert!(report["rows"][0]["accesses"][0]["function"].as_str().unwrap().starts_with("count_"));
    items(&report["hints"]).first().map(|hint| hint.as_str().unwrap().to_owned())
}

#[test]
fn dwarf_whose_references_are_cycles_ends() {
    // A struct that is its own member, a typedef of itself, and an argument that is its own origin.
    let kinds =
        b"\x04\x13\x01\x0b\x0b\0\0\x05\x0d\0\x49\x11\x38\x0b\0\0\x06\x16\0\x49\x11\0\0\x07\x0f\0\x49\x11\0\0\
                  \x08\x05\0\x49\x11\x31\x11\x02\x18\0\0";
    let types = [4, 64, 5, 28, 0, 0, 6, 34, 7, 28, 7, 34];
    // In rdi, rsi, rax and rdx.
    let arguments = [[8, 36, 57, 1, 0x55], [8, 38, 62, 1, 0x54], [8, 36, 57, 1, 0x50], [8, 38, 57, 1, 0x51]];
    let hint =
        hint_for_dwarf(kinds, &unit(&[types.as_slice(), &scope(2), arguments.as_flattened()].concat()));
    assert!(hint.is_none_or(|hint| !hint.contains("so it is not used")));
}

#[test]
fn dwarf_that_is_a_million_entries_deep_costs_only_its_own_frames() {
    let deep = unit(&[scope(2), scope(3).repeat(1_000_000)].concat());
    assert!(hint_for_dwarf(&[], &deep).is_none_or(|hint| !hint.contains("so it is not used")));
}

#[test]
#[ignore = "uses up the limits of 1 GiB and 10 s"]
fn dwarf_that_is_large_or_slow_is_given_up_at_its_limit() {
    // One kind of entry with millions of attributes that take no bytes.
    let wide = |millions: usize| {
        [b"\x04\x0b\0".as_slice(), &b"\x3f\x19".repeat(millions * 1_000_000), &[0, 0]].concat()
    };
    assert!(hint_for_dwarf(&wide(70), &unit(&[])).unwrap().contains("over 1 GiB"));
    let long = unit(&[scope(2), vec![4; 1_000_000]].concat());
    assert!(hint_for_dwarf(&wide(1), &long).unwrap().contains("over 10 s"));
}

#[test]
#[ignore = "writes files of 50 MB and more"]
fn oversized_notes_unwind_entries_and_links_cost_only_names() {
    let scratch = Scratch::default();
    let entry = |body: &[u8]| [&(body.len() as u32).to_le_bytes(), body].concat();
    // A common entry with a megabyte of augmentation, and many functions that each have it parsed again.
    let mut unwind = entry(&[b"\0\0\0\0\x01".as_slice(), &vec![b'S'; 1 << 20], b"\0\x01\x78\x10"].concat());
    for _ in 0..1_000_000 {
        unwind.extend(entry(&[(unwind.len() as u32 + 4).to_le_bytes().as_slice(), &[1; 16]].concat()));
    }
    let link = [b"/x\0".as_slice(), &vec![1; 50 << 20]].concat();
    for (contents, options, is_named) in [
        (unwind, "--rename-section .eh_frame=.unused --add-section .eh_frame=contents", true),
        (link, "--add-section .gnu_debugaltlink=contents", true),
        (vec![0; 65 << 20], "--add-section .note.zeros=contents", false),
    ] {
        let program = scratch.copy(&demo(false), "demo");
        std::fs::write(scratch.path("contents"), contents).unwrap();
        shell(&format!("cd {} && objcopy {options} demo", scratch.path(""))).succeeded();
        let report = top_demo(&[&program]);
        assert_eq!(demos_line(&report)["accesses"][0]["function"].is_string(), is_named, "{options}");
    }
}

/// Records the demo, from a file system that never answers the tasks whose names start with `stalled`.
fn record_from_stalling_mount(stalled: &str) -> Value {
    let (scratch, server) = (Scratch::default(), compile("tests/workloads/stalling_fs.c", &["-O2"]));
    let (folder, file) = (scratch.path("mount"), scratch.path("run"));
    std::fs::create_dir(&folder).unwrap();
    let mut server = Background::workload(&mut command(&[&server, &folder, &demo(false), stalled]));
    let recorder = Background::physaddr(&format!("record -d 60 -p {} -o", server.pid()), &[&file]);
    server.go();
    eventually("the demo's line", || {
        let outcome = run(&mut physaddr("report --format json", &[&file]));
        (outcome.status == Some(0) && outcome.json()["rows"][0]["samples"].as_u64() >= Some(200))
            .then_some(())
    });
    recorder.signal(Signal::INT);
    recorder.finish().succeeded();
    server.signal(Signal::TERM);
    let outcome = server.finish();
    assert!(
        !facts(&outcome.stdout, "stalled").is_empty() && facts(&outcome.stdout, "gave_up").is_empty(),
        "{outcome:?}"
    );
    report("-n 0", &file)
}

#[test]
fn a_binary_on_a_stalled_file_system_costs_only_its_names() {
    if lacks("fuse", std::path::Path::new("/dev/fuse").exists()) {
        return;
    }
    // From the start, and only once its code has been decoded.
    for stalled in ["physaddr", "physaddr-names"] {
        let report = record_from_stalling_mount(stalled);
        assert_adds_up(&report);
        assert_eq!((data_name(&report), number(&report["samples"]["lost"])), (None, 0), "{stalled}");
        assert!(report["hints"][0].as_str().unwrap().contains("does not answer"), "{}", report["hints"]);
    }
}

#[test]
fn under_sudo_the_command_and_the_files_are_the_invokers() {
    let scratch = Scratch::default();
    let (output, recording) = (scratch.path("out"), scratch.path("run"));
    let mut top = physaddr("top -o", &[&output, "--record", &recording, "--", "sh", "-c", "id -u; id -G"]);
    assert_eq!(
        run(top.envs([("SUDO_UID", "1234"), ("SUDO_GID", "4321"), ("SUDO_USER", "")])).succeeded().stdout,
        "1234\n4321\n"
    );
    assert_eq!([output, recording].map(|path| std::fs::metadata(path).unwrap().uid()), [1234; 2]);
}
