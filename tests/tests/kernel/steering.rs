//! A target must not be able to steer a read into the kernel or a device. Hardware watchpoints are the oracle.

use std::fs;

use physaddr_tests::build::probe;
use physaddr_tests::process::{Background, binary, command, eventually, facts, physaddr, run, shell};
use physaddr_tests::{is_in_guest, items, lacks, number, row_at};

use crate::phase_ms;

pub fn direct_map() -> String {
    let log = run(&mut physaddr("translate -v -p 1 0x0", &[])).stderr;
    log.trim().rsplit(' ').next().unwrap().to_owned()
}

#[test]
fn kernel_addresses_in_a_targets_registers_cause_no_kernel_read() {
    if lacks("guest", is_in_guest()) {
        return;
    }
    let mut workload = Background::probe(&["kernel_bait", &direct_map(), phase_ms()]);
    let top = Background::physaddr(
        &format!("top --format json -g --waits -F 997 -n 0 -d 100 -p {}", workload.pid()),
        &[],
    );
    workload.go();
    let (said, report) = (workload.finish().succeeded().stdout, top.finish().succeeded().json());
    let [bait, on_purpose, while_profiled] = facts(&said, "bait")[0][..] else { panic!("{said}") };
    assert!(on_purpose > 0 && number(&report["samples"]["total"]) >= 200, "{said} {}", report["samples"]);
    assert_eq!(while_profiled, 0);
    assert_eq!(row_at(&report, bait), None);
}

#[test]
fn a_dax_file_is_neither_probed_nor_read_as_a_stack() {
    const ALL_BUT_SYS_ADMIN: u64 = ((1 << 40) - 1) & !(1 << 21);
    if lacks("guest", is_in_guest()) || lacks("persistent-memory", cfg!(target_arch = "x86_64")) {
        return;
    }
    // Which of these are modules depends on the kernel.
    shell(
        "for name in libnvdimm nd_btt nd_pmem nd_e820 crc16 crc32c_generic mbcache jbd2 ext4; do insmod /modules/$name.ko; done",
    );
    eventually("the device", || fs::exists("/dev/pmem0").unwrap().then_some(()));
    shell("mke2fs -b 4096 /dev/pmem0 && mkdir /dax && mount -t ext4 -o dax /dev/pmem0 /dax").succeeded();
    let flags = "--format json -g -F 997 -n 0";
    let workload = format!("{} dax_bait {} 1500 /dax/file", probe(), direct_map());
    let usual = shell(&format!("$0 top {flags} -- {workload}"));
    // Without CAP_SYS_ADMIN, /proc/iomem hides its addresses. The workload needs that capability, so it starts first.
    fs::write("/proc/sys/kernel/perf_event_paranoid", "2").unwrap();
    let script = format!("read go; exec {workload}");
    let mut waiting =
        Background::workload(&mut command(&["sh", "-c", &format!("echo fact ready; {script}")]));
    let top = format!(
        "{} with_capabilities {ALL_BUT_SYS_ADMIN:x} $0 -v top -d 100 {flags} -p {}",
        probe(),
        waiting.pid()
    );
    let top = Background::until(&mut command(&["sh", "-c", &top, &binary()]), "sampling has begun");
    waiting.go();
    let (said, limited) = (waiting.finish().stdout, top.finish());
    shell("umount /dax").succeeded();
    for (report, said) in [(usual.json(), usual.stderr), (limited.json(), said)] {
        let (on_purpose, bait) = (facts(&said, "on_purpose").remove(0), facts(&said, "bait").remove(0));
        assert!(on_purpose.iter().all(|hits| *hits > 0) && bait[0] >> 27 == 32, "{said}");
        let row = items(&report["rows"]).iter().find(|row| number(&row["phys"]) == bait[0]).unwrap();
        assert!(number(&row["samples"]) >= 50 && row["contention"].is_null(), "{row}");
        assert!(
            facts(&said, "in_ram")[0][0] > 0,
            "no stall probe read through the task's own address: {said}"
        );
        assert_eq!(bait[1..], [0, 0, 0]);
    }
}
