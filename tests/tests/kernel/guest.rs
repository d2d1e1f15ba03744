//! These change the machine, or need its shape: two nodes, reserved huge pages and persistent memory.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::evidence::{LONG_MS, top_until};
use physaddr_tests::process::{
    Background, await_cpu_ms, command, eventually, facts, physaddr, report, run, shell, top_probe,
};
use physaddr_tests::{accesses, assert_adds_up, has_warning, is_in_guest, items, lacks, note, number};
use serde_json::Value;

use crate::steering::direct_map;
use crate::timer::check_move;
use crate::translation::{check_faults, translate};

macro_rules! in_guest {
    ($($(#[$attribute:meta])* fn $name:ident() $body:block)*) => {$(
        $(#[$attribute])*
        #[test]
        fn $name() {
            if !lacks("guest", is_in_guest()) $body
        }
    )*};
}

fn record_probe(scratch: &Scratch, arguments: &[&str]) -> (String, String) {
    let file = scratch.path("run");
    (
        file.clone(),
        run(physaddr(&format!("record --all-user -o {file} --"), &[&probe()]).args(arguments))
            .succeeded()
            .stdout,
    )
}

fn set_cpu(cpu: u64, is_online: bool) {
    fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), if is_online { "1" } else { "0" }).unwrap();
}

in_guest! {
    fn each_lines_node_equals_move_pages() {
        let (report, said) = top_probe("--source faults -n 0", &["interleaved"]);
        let nodes: HashMap<u64, u64> = accesses(&report).map(|(row, access)| (number(&access["virt"]), number(&row["node"]))).collect();
        let expected = facts(&said, "node");
        assert_eq!((expected.len(), expected.iter().map(|page| page[2]).sum::<u64>()), (500, 250));
        assert!(expected.iter().all(|page| nodes[&page[0]] == page[2]));
    }

    fn a_line_on_the_far_node_is_remote() {
        let scratch = Scratch::default();
        let (file, said) = record_probe(&scratch, &["placed", "2500"]);
        let (placed, first) = (facts(&said, "node").remove(0), report("", &file)["rows"][0].clone());
        assert_eq!((number(&first["phys"]), number(&first["node"]), placed[2]), (placed[1], 1, 1));
        let mapping = &report("--by mapping", &file)["rows"][0];
        assert!(mapping["remote_share"] == 1.0 && mapping["advice"].as_str().unwrap().contains("migratepages"), "{mapping}");
        assert!(items(&report("--node 0", &file)["rows"]).iter().all(|row| row["phys"] != first["phys"]));
    }

    fn a_migrated_line_counts_under_the_node_that_it_was_on() {
        let scratch = Scratch::default();
        let (file, said) = record_probe(&scratch, &["placed", "2500", "migrate"]);
        let (after, first) = (facts(&said, "node").remove(1), report("", &file)["rows"][0].clone());
        assert_eq!((number(&first["phys"]), number(&first["node"]), after[2], &first["moved"]), (after[1], 0, 0, &true.into()));
        let matrix = report("--by node", &file);
        for node in [0, 1] {
            let cell = items(&matrix["rows"]).iter().find(|row| row["cpu_node"] == 0 && row["node"] == node).unwrap();
            assert!(number(&cell["samples"]) * 5 > number(&first["samples"]), "{matrix}");
        }
    }

    // Compaction moves pages by the same code, but cannot be told which page to move.
    fn samples_follow_a_migrated_page_and_a_held_one_stays() {
        check_move("migrate");
    }

    fn the_self_test_passes_while_the_kernel_is_asked_to_move_its_pages() {
        // With one CPU it leaves out the verdicts, which an emulator cannot give.
        let script = format!("taskset 1 $0 doctor --self-test & {} shuttle $! memfd:self-test >&2; wait $!", probe());
        let outcome = shell(&script);
        let text = outcome.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains("ok faults fresh pages: 16 lines, 16 as in pagemap"), "{outcome:?}");
        assert!(facts(&outcome.stderr, "asked")[0][0] >= 32, "{outcome:?}");
    }

    fn every_hugetlb_size_that_can_be_had_equals_the_kernels() {
        let mut shifts = Vec::new();
        for folder in fs::read_dir("/sys/kernel/mm/hugepages").unwrap().map(|entry| entry.unwrap().path()) {
            fs::write(folder.join("nr_hugepages"), "1").unwrap();
            let kib: u64 = folder.to_str().unwrap().rsplit('-').next().unwrap().trim_end_matches("kB").parse().unwrap();
            shifts.push((kib << 10).ilog2());
        }
        assert!(shifts.contains(&21) && shifts.contains(&30));
        let words: Vec<String> = ["pages".to_owned()].into_iter().chain(shifts.iter().map(u32::to_string)).collect();
        let (report, said) = top_probe("--source faults -n 0", &words.iter().map(String::as_str).collect::<Vec<_>>());
        let sizes = check_faults(&report, &said, "hugetlb", &["hugetlb"]);
        note(&format!("sizes {sizes:?}"));
        assert_eq!(sizes, shifts.iter().map(|shift| 1 << shift).collect::<Vec<u64>>());
    }

    fn persistent_memory_is_told_apart() {
        if lacks("persistent-memory", cfg!(target_arch = "x86_64")) {
            return;
        }
        let scratch = Scratch::default();
        let (file, _) = record_probe(&scratch, &["pages", "21", "pmem"]);
        let kept = report("--memory pmem -n 0", &file);
        assert_eq!(items(&kept["rows"]).iter().map(|row| (number(&row["phys"]), row["memory"].as_str())).collect::<Vec<_>>(), [((4 << 30) + 64, Some("pmem"))]);
        assert!(kept["rows"][0]["contention"].is_null(), "a device's memory was probed");
        assert!(items(&report("--memory dram -n 0", &file)["rows"]).iter().all(|row| row["memory"] == "dram"));
    }

    fn vmalloc_and_direct_map_addresses_equal_pagemap() {
        fs::write("/proc/sys/kernel/kptr_restrict", "1").unwrap();
        let owner = Background::probe(&["bpf_array"]);
        let (page, phys) = (owner.fact("array")[0], owner.fact("array")[1]);
        // The array's header takes a page before its values.
        let listing = fs::read_to_string("/proc/vmallocinfo").unwrap();
        let start = listing.lines().find(|line| line.contains(" pages=78 ")).unwrap().split('-').next().unwrap();
        assert_eq!(number(&translate(2, number(&start.into()) + 2 * page)["phys"]), phys);
        assert_eq!(number(&translate(1, number(&direct_map().into()).wrapping_add(phys))["phys"]), phys);
    }

    fn the_whole_machine_can_be_sampled() {
        // An emulated physaddr may need seconds to decode a whole machine's code, its own included.
        let (report, said) = top_until("-a -n 0", &[&probe(), "placed", LONG_MS], |report, said| {
            let is_placed = |access: &Value| facts(said, "node").iter().any(|placed| number(&access["virt"]) == placed[0]);
            accesses(report).any(|(_, access)| access["comm"] == "probe" && is_placed(access))
        });
        assert_adds_up(&report);
        let placed = facts(&said, "node").remove(0);
        assert!(items(&report["rows"]).iter().any(|row| number(&row["phys"]) == placed[1] && row["node"] == placed[2]));
        assert!(accesses(&report).all(|(_, access)| number(&access["virt"]) >> 63 == 1 || !access["comm"].as_str().unwrap().starts_with("kworker")));
    }

    // Each command takes seconds to load under emulation, and none depends on the architecture.
    #[cfg(target_arch = "x86_64")]
    fn the_docs_commands_for_a_whole_machine_run() {
        use physaddr_tests::docs;
        let (scratch, lines) = (Scratch::default(), docs::all_of(docs::Kind::Machine));
        let containers = ["3f2a", "91bc"].map(|id| format!("docker-{id:0<64}.scope"));
        for name in containers.iter().map(String::as_str).chain(["postgresql.service"]) {
            fs::create_dir_all(format!("/sys/fs/cgroup/system.slice/{name}")).unwrap();
        }
        lines.iter().for_each(|line| docs::assert_works(line, &scratch.path("")));
        assert!(lines.len() >= 7);
    }

    fn an_offline_cpu_is_left_out() {
        set_cpu(1, false);
        let (named, outcome) = (run(&mut physaddr("top -C 1 -- true", &[])), std::panic::catch_unwind(|| top_probe("-n 0", &["hot", "1500"])));
        set_cpu(1, true);
        named.assert_refusal(1, "CPU 1 is not online");
        let (report, said) = outcome.unwrap();
        assert_adds_up(&report);
        assert_eq!(number(&report["rows"][0]["phys"]), facts(&said, "hot")[0][1]);
    }

    fn a_cpu_that_goes_offline_keeps_its_counts() {
        let mut top = Background::physaddr("top --format json -n 0 --window 60s -- taskset 2", &[&probe(), "hot", "3000"]);
        top.await_text("fact pid");
        await_cpu_ms(&[top.fact("pid")[0] as u32], 1500);
        set_cpu(1, false);
        let outcome = top.finish();
        set_cpu(1, true);
        let report = outcome.json();
        assert_adds_up(&report);
        assert!(has_warning(&report, "cpus-changed") && report["samples"]["lost"] == 0, "{}", report["samples"]);
        assert_eq!(number(&report["rows"][0]["phys"]), facts(&outcome.stderr, "hot")[0][1]);
    }

    fn a_cpu_is_sampled_once_it_comes_online_and_again_when_it_returns() {
        for is_online_at_start in [false, true] {
            let mut worker = Background::probe(&["late_on_second_cpu", "1500"]);
            set_cpu(1, is_online_at_start);
            let top = Background::physaddr(&format!("top -d 60 --all-user --format json -p {}", worker.pid()), &[]);
            set_cpu(1, false);
            set_cpu(1, true);
            worker.go();
            let (said, report) = (worker.finish().stdout, top.finish().succeeded().json());
            let first = &report["rows"][0];
            assert_eq!(number(&first["phys"]), facts(&said, "hot")[0][1], "{}", report["samples"]);
            assert!(first["backing"]["kind"] == "anonymous" && has_warning(&report, "cpus-changed"), "{first}");
        }
    }

    fn many_cpus_with_gaps_in_their_numbers_are_each_sampled_under_their_own() {
        if lacks("many-cpus", fs::exists("/sys/devices/system/cpu/cpu15").unwrap()) {
            return;
        }
        let (offline, used) = ([1, 2, 7, 8, 9], [3, 10, 14]);
        offline.iter().for_each(|cpu| set_cpu(*cpu, false));
        let script: String = used.iter().map(|cpu| format!("taskset -c {cpu} $0 hot 6000; ")).collect();
        let outcome = run(&mut physaddr("script --all-user -- sh -c", &[&script, &probe()]));
        offline.iter().for_each(|cpu| set_cpu(*cpu, true));
        let (lines, hot) = (outcome.json_lines(), facts(&outcome.stderr, "hot"));
        for (index, cpu) in used.into_iter().enumerate() {
            let pid = facts(&outcome.stderr, "pid")[index][0];
            let is_hot = |line: &&Value| line["pid"] == pid && !line["phys"].is_null() && number(&line["phys"]) == hot[index][1];
            let places: BTreeSet<_> = lines.iter().filter(is_hot).map(|line| (number(&line["cpu"]), number(&line["node"]))).collect();
            assert_eq!(places, [(cpu, cpu / 8)].into());
        }
    }

    fn the_last_of_many_cpus_has_no_tick_and_is_sampled_on_after_each_throttling() {
        if lacks("many-cpus", fs::exists("/sys/devices/system/cpu/cpu15").unwrap()) {
            return;
        }
        let limit = "/proc/sys/kernel/perf_event_max_sample_rate";
        let usual = fs::read(limit).unwrap();
        fs::write(limit, "5000").unwrap();
        let outcome = run(&mut physaddr("top --format json -n 0 -F 997 -C 15 -- taskset -c 15", &[&probe(), "gaps", "3000"]));
        fs::write(limit, usual).unwrap();
        let report = outcome.json();
        assert_adds_up(&report);
        let [total, lost] = ["total", "lost"].map(|key| number(&report["samples"][key]));
        note(&format!("{total} samples, {lost} lost"));
        assert!(outcome.stderr.contains("nohz_full") && lost > 0 && total > lost, "{total} {lost} {}", outcome.stderr);
    }

    fn throttling_is_counted_as_loss() {
        let limit = "/proc/sys/kernel/perf_event_max_sample_rate";
        let usual = fs::read(limit).unwrap();
        fs::write(limit, "250").unwrap();
        let outcome = run(&mut physaddr("top --format json -n 0 -c 500000 --", &[&probe(), "hot", "2000"]));
        fs::write(limit, usual).unwrap();
        assert!(outcome.stderr.contains("raise kernel.perf_event_max_sample_rate"), "{}", outcome.stderr);
        let report = outcome.json();
        assert_adds_up(&report);
        assert!(has_warning(&report, "throttled") && number(&report["samples"]["lost"]) > number(&report["samples"]["total"]), "{}", report["samples"]);
    }

    fn each_refusal_of_a_containers_capabilities_has_its_cause_and_its_fix() {
        const THREE: u64 = 1 << 39 | 1 << 38 | 1 << 19;
        const IPC_LOCK: u64 = 1 << 14;
        const SYS_ADMIN: u64 = 1 << 21;
        const SYS_RESOURCE: u64 = 1 << 24;
        let with = |capabilities: u64, locked_kib: &str, flags: &str| {
            shell(&format!("ulimit -l {locked_kib}; exec {} with_capabilities {capabilities:x} $0 {flags}", probe()))
        };
        let set = |name: &str, value: &str| fs::write(format!("/proc/sys/kernel/perf_event_{name}"), value).unwrap();
        // These are Debian's kernels, at their default.
        set("paranoid", "3");
        let doctor = with(THREE, "unlimited", "doctor");
        assert!(doctor.status == Some(1) && doctor.stdout.contains("fix: add CAP_SYS_ADMIN"), "{doctor:?}");
        with(THREE | SYS_ADMIN | IPC_LOCK | SYS_RESOURCE, "0", "top -- true").succeeded();
        set("paranoid", "2");
        with(THREE, "unlimited", "top -- true").succeeded();
        set("mlock_kb", "0");
        let locked = with(THREE, "0", "top -- true");
        set("mlock_kb", "516");
        let are_maps_locked = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with("5.10.");
        locked.assert_refusal(1, if are_maps_locked { "CAP_SYS_RESOURCE" } else { "CAP_IPC_LOCK" });
    }

    fn metrics_on_every_interface_have_the_pods_uid_over_both_protocols() {
        use std::io::Write;
        let uid = "6b1c0e52-7f0a-4d3e-9c55-0123456789ab";
        let pod = format!("/sys/fs/cgroup/kubepods/pod{uid}");
        fs::create_dir_all(format!("{pod}/{:064}", 7)).unwrap();
        fs::write("/proc/sys/net/ipv6/bindv6only", "1").unwrap();
        let _server = Background::physaddr(&format!("serve --listen :9747 --interval 500ms -G {pod}"), &[]);
        let script = format!("echo $$ > {pod}/{:064}/cgroup.procs; echo fact ready; exec {} hot 60000", 7, probe());
        let _worker = Background::workload(&mut command(&["sh", "-c", &script]));
        for address in ["127.0.0.1:9747", "[::1]:9747"] {
            eventually("the pod's metrics", || {
                let mut stream = std::net::TcpStream::connect(address).unwrap();
                stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
                std::io::read_to_string(stream).unwrap().find(&format!("container_id=\"000000000000\",uid=\"{uid}\""))
            });
        }
    }

    fn the_bpf_jit_may_be_off() {
        let switch = "/proc/sys/net/core/bpf_jit_enable";
        fs::write(switch, "0").unwrap();
        let outcome = run(&mut physaddr("top --format json --source faults --", &[&probe(), "storm", "100"]));
        fs::write(switch, "1").unwrap();
        // Whether an arm64 kernel refuses depends on its stable release.
        if cfg!(target_arch = "aarch64") && outcome.status != Some(0) {
            return outcome.assert_refusal(1, "net.core.bpf_jit_enable=1");
        }
        assert!(number(&outcome.succeeded().json()["samples"]["translated"]) >= 100);
    }

    fn lockdown_allows_integrity_and_names_confidentiality() {
        fs::write("/sys/kernel/security/lockdown", "integrity").unwrap();
        assert!(number(&top_probe("--source faults", &["storm", "100"]).0["samples"]["translated"]) >= 100);
        fs::write("/sys/kernel/security/lockdown", "confidentiality").unwrap();
        run(&mut physaddr("top -- true", &[])).assert_refusal(1, "confidentiality lockdown");
    }
}
