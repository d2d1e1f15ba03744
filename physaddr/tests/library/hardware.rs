//! The choice of PEBS and IBS events, against what perf opens on real machines.

use physaddr::capture::events::{hardware_attr, leader_attr, open_stepping_down};
use physaddr::capture::plan::{Plan, Rate, SourceChoice};
use physaddr::capture::source::{check_watchpoints, choose};
use physaddr::machine::Root;
use physaddr::model::facts::Source;
use physaddr_common::arch::Arch;

use crate::tree;

const INTEL: &str = "format/event config:0-7;format/umask config:8-15;caps/max_precise 3;";
const LDLAT: &str = "format/ldlat config1:0-15;";
const GOLDEN_COVE: &str = "type 4;events/mem-loads event=0xcd,umask=0x1,ldlat=3;events/mem-stores event=0xcd,umask=0x2;events/mem-loads-aux event=0x03,umask=0x82;";

fn sysfs(pmus: &[(&str, &[&str])]) -> tempfile::TempDir {
    let mut files = Vec::new();
    for (name, lists) in pmus {
        let entries = lists.iter().flat_map(|list| list.split(';')).filter_map(|entry| entry.split_once(' '));
        files.extend(entries.map(|(path, text)| {
            (format!("sys/bus/event_source/devices/{name}/{path}"), format!("{text}\n"))
        }));
    }
    tree(files)
}

/// Each event as "type config config1 precise_ip", with its leader first.
fn opened(pmus: &[(&str, &[&str])], refuses_level_3: u64) -> Vec<String> {
    let (folder, plan) = (sysfs(pmus), Plan { rate: Some(Rate::Period(1000)), ..Plan::default() });
    let chosen = choose(&Root::at(folder.path()), &plan, |_| Ok(())).unwrap();
    assert!(chosen.warnings.iter().any(|warning| warning.code == "source-unverified"));
    let mut opened = Vec::new();
    for event in &chosen.hardware {
        let kernel =
            |attr: perf_event_open_sys::bindings::perf_event_attr| match (attr.config, attr.precise_ip()) {
                (config, 3) if config == refuses_level_3 => {
                    Err(std::io::Error::from_raw_os_error(libc::EINVAL))
                }
                _ => Ok(attr),
            };
        let (attr, _) = open_stepping_down(hardware_attr(event, chosen.rate, &plan), kernel).unwrap();
        assert_eq!((attr.wakeup_events, attr.watermark()), (u32::from(chosen.source == Source::Pebs), 0));
        assert_eq!(
            (attr.exclude_hv(), attr.exclude_kernel(), attr.exclude_guest(), attr.exclude_idle()),
            (0, 0, 0, 0)
        );
        let both = leader_attr(event, &plan).into_iter().chain([attr]);
        opened.extend(
            both.map(|attr| {
                format!("{} {:#x} {} {}", attr.type_, attr.config, attr.config1, attr.precise_ip())
            }),
        );
    }
    opened
}

// Three differences from perf, all on purpose. Small cores stay at precision 2.
// perf's ldlat of 30 shows as 31, because it ORs the alias's 3
// in. And perf samples the aux leader at precision 3, while here it only counts: BPF has no use for it.
#[test]
fn events_agree_with_perfs() {
    let skylake =
        "type 4;events/mem-loads event=0xcd,umask=0x1,ldlat=3;events/mem-stores event=0xd0,umask=0x82";
    assert_eq!(opened(&[("cpu", &[INTEL, LDLAT, skylake])], 0), ["4 0x1cd 30 3", "4 0x82d0 0 3"]);
    let golden_cove = ["4 0x8203 0 0", "4 0x1cd 30 2", "4 0x2cd 0 3"];
    assert_eq!(opened(&[("cpu", &[INTEL, LDLAT, GOLDEN_COVE])], 0x1cd), golden_cove);
    // This Alder Lake's small cores have no ldlat format.
    let atom = "type 10;cpus 8-15;events/mem-loads event=0xd0,umask=0x5,ldlat=3;events/mem-stores event=0xd0,umask=0x6";
    let hybrid = opened(
        &[("cpu_core", &[INTEL, LDLAT, GOLDEN_COVE, "cpus 0-7"]), ("cpu_atom", &[INTEL, atom])],
        0x1cd,
    );
    assert_eq!(hybrid, [["10 0x5d0 30 2", "10 0x6d0 0 2"].as_slice(), &golden_cove].concat());
    assert_eq!(
        opened(&[("ibs_op", &["type 11;format/cnt_ctl config:19"]), ("cpu", &["type 4"])], 1),
        ["11 0x0 0 0"]
    );
}

#[test]
fn auto_keeps_the_pmu_beside_the_timer_unless_a_flag_is_in_the_pmus_terms() {
    let folder = sysfs(&[("cpu", &[INTEL, LDLAT, GOLDEN_COVE])]);
    let sources = |plan: Plan| {
        choose(&Root::at(folder.path()), &plan, |_| Ok(()))
            .unwrap()
            .sources()
            .map(|(source, _)| source)
            .collect::<Vec<_>>()
    };
    for rate in [None, Some(Rate::Frequency(500))] {
        assert_eq!(sources(Plan { rate, ..Plan::default() }), [Source::Timer, Source::Pebs]);
    }
    for plan in [
        Plan { rate: Some(Rate::Period(5000)), ..Plan::default() },
        Plan { min_latency: Some(50), ..Plan::default() },
        Plan { source: SourceChoice::Pebs, ..Plan::default() },
    ] {
        assert_eq!(sources(plan), [Source::Pebs, Source::Timer]);
    }
    assert_eq!(sources(Plan { source: SourceChoice::Timer, ..Plan::default() }), [Source::Timer]);
}

#[test]
fn only_auto_falls_back_and_it_says_so() {
    let folder = sysfs(&[("cpu", &[INTEL, LDLAT, GOLDEN_COVE])]);
    let with = |source| {
        choose(&Root::at(folder.path()), &Plan { source, ..Plan::default() }, |_| Err("no addresses".into()))
    };
    let fallen = with(SourceChoice::Auto).unwrap();
    assert_eq!((fallen.source, fallen.warnings[0].code.as_str()), (Source::Timer, "source-fallback"));
    assert!(with(SourceChoice::Pebs).err().unwrap().to_string().contains("no addresses; use --source timer"));
    let garbled = sysfs(&[("cpu", &[INTEL, "type 4;events/mem-loads \u{1}\u{fffd}=\u{2}"])]);
    assert_eq!(
        choose(&Root::at(garbled.path()), &Plan::default(), |_| Ok(())).unwrap().source,
        Source::Timer
    );
}

#[test]
fn old_arm64_kernels_get_no_watchpoints() {
    let allows = |release, arch| {
        check_watchpoints(&Root::at(tree([("proc/sys/kernel/osrelease", release)]).path()), arch).is_ok()
    };
    assert_eq!(
        [
            allows("6.1.0-9-arm64", Arch::Arm64),
            allows("6.12.3+deb12", Arch::Arm64),
            allows("6.1.0", Arch::X86_64)
        ],
        [false, true, true]
    );
}
