//! Machine facts, from real sysfs trees and the shapes that `/proc/iomem` takes.

use physaddr::machine::{Root, cgroups};
use physaddr::model::address::PhysAddr;
use physaddr::model::facts::{MachineFacts, MemoryKind};
use physaddr::sources::recording::{Reader, Writer};

use crate::{reference_data, tree};

/// As a reader of a recording gets them.
fn recorded_facts(root: &Root) -> MachineFacts {
    let mut file = Vec::new();
    Writer::new(&mut file, &physaddr::model::facts::Run { machine: root.facts(), ..crate::verdicts::run() })
        .unwrap();
    Reader::new(&file[8..]).unwrap().run.machine
}

/// Also checks every memory block against the node whose folder lists it.
fn real_machine(name: &str) -> Option<MachineFacts> {
    let folder = tempfile::tempdir().unwrap();
    let mut tar = std::process::Command::new("tar");
    assert!(
        tar.args(["--strip-components=1", "-xf"])
            .arg(reference_data(name)?)
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    let root = Root::at(folder.path());
    // These trees list blocks and lack their size. Without it no address has a node, since none is guessed.
    assert!(recorded_facts(&root).node_ranges.is_empty());
    let size = 2 << 30;
    std::fs::create_dir_all(root.path("sys/devices/system/memory")).unwrap();
    std::fs::write(root.path("sys/devices/system/memory/block_size_bytes"), "80000000\n").unwrap();
    let facts = recorded_facts(&root);
    for node in &facts.nodes {
        for block in root.numbered(&format!("sys/devices/system/node/node{}", node.id), "memory") {
            assert_eq!(
                facts.node_of(PhysAddr(u64::from(block) * size + size / 2)),
                Some(node.id),
                "block {block}"
            );
        }
    }
    Some(facts)
}

#[test]
fn a_xeon_with_interleaved_cpus() {
    let Some(facts) = real_machine("xeon-4-nodes.sysfs.tar.bz2") else { return };
    assert_eq!(
        facts.nodes.iter().map(|node| (node.id, node.cpus.len(), node.cpus[1])).collect::<Vec<_>>(),
        [(0, 20, 4), (1, 20, 5), (2, 20, 6), (3, 20, 7)]
    );
    assert_eq!(
        facts.node_ranges.iter().map(|range| (range.start.0 >> 31, range.value)).collect::<Vec<_>>(),
        [(1000, 1), (1135, 3)]
    );
}

#[test]
fn a_guest_with_memory_tiers() {
    let Some(facts) = real_machine("qemu-memory-tiers.sysfs.tar.bz2") else { return };
    let shapes: Vec<_> = facts.nodes.iter().map(|node| (node.id, node.cpus.len())).collect();
    assert_eq!(shapes, [(0, 2), (1, 2), (2, 2), (4, 0), (6, 0), (8, 0), (9, 0)]);
}

#[test]
fn sparse_nodes_without_memory_blocks() {
    let zone = |node: u32, first: u32| {
        format!(
            "Node {node}, zone Normal\n  pages free 1\n        spanned  256\n  start_pfn:           {first}\n"
        )
    };
    let zoneinfo =
        [zone(0, 0), "Node 8, zone Normal\n        spanned  0\n".into(), zone(250, 256), zone(255, 500)]
            .concat();
    let nodes = [(0, "0-1"), (8, "2"), (250, ""), (255, "")]
        .map(|(node, cpus)| (format!("sys/devices/system/node/node{node}/cpulist"), cpus));
    let others = [
        ("proc/zoneinfo".to_owned(), zoneinfo.as_str()),
        ("sys/devices/virtual/memory_tiering/memory_tier22/nodelist".to_owned(), "250,255"),
    ];
    let facts = recorded_facts(&Root::at(tree(nodes.into_iter().chain(others)).path()));
    // Pages 500 to 511 lie in two nodes' spans.
    assert_eq!(
        [10, 300, 505, 600, 900].map(|page| facts.node_of(PhysAddr(page * facts.page_size))),
        [Some(0), Some(250), None, Some(255), None]
    );
    assert_eq!([0, 250].map(|node| facts.tier_of(Some(node))), [None, Some(22)]);
}

#[test]
fn every_iomem_shape() {
    for (nesting, kind) in [
        ("Persistent Memory>namespace0.0", Some(MemoryKind::Pmem)),
        ("Persistent Memory>dax3.0>System RAM (kmem)", Some(MemoryKind::Pmem)),
        ("CXL Window 0>region0>dax0.0>System RAM (kmem)", Some(MemoryKind::Cxl)),
        ("Soft Reserved>CXL Window 1>dax4.0>System RAM (kmem)", Some(MemoryKind::Cxl)),
        ("CXL Window 9>region9>Soft Reserved>dax18.0>System RAM (kmem)", Some(MemoryKind::Cxl)),
        ("System RAM>Kernel data", Some(MemoryKind::Dram)),
        ("System RAM>reserved", Some(MemoryKind::Dram)),
        ("PCI Bus 0000:00>0000:00:02.0", Some(MemoryKind::Device)),
        ("reserved", None),
    ] {
        let nested = nesting
            .split('>')
            .enumerate()
            .map(|(depth, name)| format!("{}1000{depth}0400-1ffffffff : {name}\n", "  ".repeat(depth)));
        let iomem = format!(
            "00001000-0009fbff : System RAM\n{}200000000-2ffffffff : System RAM\n",
            nested.collect::<String>()
        );
        let facts = recorded_facts(&Root::at(tree([("proc/iomem", iomem)]).path()));
        let dram = Some(MemoryKind::Dram);
        assert_eq!(
            [0x9fbff, 0x9fc00, 0x1_8000_0000, 0x2_0000_0000].map(|at| facts.memory_of(PhysAddr(at))),
            [dram, None, kind, dram],
            "{nesting}"
        );
    }
    assert!(physaddr::machine::iomem::parse("00000000-00000000 : System RAM\n").is_empty());
}

#[test]
fn containers_are_found_in_each_runtimes_layout() {
    let layouts = [
        "docker/ID",
        "system.slice/docker-ID.scope",
        "kubepods.slice/pod.slice/cri-containerd-ID.scope",
        "kubepods/besteffort/pod/crio-ID.scope",
        "machine.slice/libpod-ID.scope",
    ];
    let ids: Vec<String> = (0..layouts.len()).map(|index| format!("ab{index}{}", "0".repeat(61))).collect();
    let paths: Vec<String> = layouts.iter().zip(&ids).map(|(layout, id)| layout.replace("ID", id)).collect();
    let monitor = format!("machine.slice/libpod-conmon-{}.scope", ids[4]);
    let folder = tree(
        paths
            .iter()
            .chain([&monitor, &String::new()])
            .map(|path| (format!("sys/fs/cgroup/{path}/cgroup.procs"), "")),
    );
    let root = Root::at(folder.path());
    for (path, id) in paths.iter().zip(&ids) {
        assert!(
            cgroups::find_container(&root, "", &format!("containerd://{}", &id[..3].to_uppercase()))
                .unwrap()
                .ends_with(path)
        );
        assert_eq!(cgroups::container_in(&format!("0::/{path}/init")), Some(id.as_str()));
    }
    let find = |host: &str, wanted: &str| {
        cgroups::find_container(&root, host, wanted).map_err(|error| error.to_string())
    };
    let socket = folder.path().join("docker.sock");
    let host = format!("unix://{}", socket.display());
    assert!(find(&host, "ab").unwrap_err().contains("5 containers"));
    assert!(find(&host, "web").unwrap_err().contains("Docker cannot be asked"));

    // An engine that has one container, whose name starts another's id, and that answers for it whatever is asked.
    let (engine, id) = (std::os::unix::net::UnixListener::bind(socket).unwrap(), ids[1].clone());
    std::thread::spawn(move || {
        for (mut client, is_running) in engine.incoming().flatten().zip([true, true, true, false]) {
            std::io::Read::read(&mut client, &mut [0; 256]).unwrap();
            let body = serde_json::json!({ "Id": id, "Name": "/ab0", "State": { "Running": is_running } });
            std::io::Write::write_all(&mut client, format!("HTTP/1.0 200 OK\r\n\r\n{body}").as_bytes())
                .unwrap();
        }
    });
    assert!(find(&host, "ab0").unwrap().ends_with(&paths[1]));
    assert!(find(&host, "ab2").unwrap().ends_with(&paths[2]));
    assert!(find(&host, "web").unwrap_err().contains("no container has the name web"));
    assert!(find(&host, "ab0").unwrap_err().contains("not running"));
}

#[test]
fn ram_leaves_out_dax_memory_whichever_listing_can_be_read() {
    const GIB: u64 = 1 << 30;
    let ram = |files: &[(&str, &str)]| -> Vec<(u64, u64)> {
        let ranges = physaddr::machine::ram::ranges(&Root::at(tree(files.iter().copied()).path()));
        ranges.iter().map(|range| (range.start(), range.end())).collect()
    };
    let iomem = "00001000-0009fbff : System RAM\n00100000-3ffdefff : System RAM\n  01000000-01ffffff : Kernel code\n\
        40000000-7fffffff : PCI Bus 0000:00\n100000000-1ffffffff : Persistent Memory\n  100000000-13fffffff : namespace0.0\n\
        \x20 180000000-1ffffffff : dax1.0\n    180000000-1ffffffff : System RAM (kmem)\n";
    let hidden = ("proc/iomem", "00000000-00000000 : System RAM\n");
    let zones = (
        "proc/zoneinfo",
        "Node 0, zone Normal\n spanned 1048576\n start_pfn: 0\nNode 0, zone Device\n spanned 9\n",
    );
    let blocks = ["block_size_bytes", "memory0/online", "memory6/online", "memory7/online"]
        .map(|name| format!("sys/devices/system/memory/{name}"));
    let blocks: Vec<(&str, &str)> = blocks.iter().map(|path| (&**path, "40000000")).collect();
    let expected = [(6 * GIB, 8 * GIB), (0, GIB)];
    assert_eq!(ram(&[("proc/iomem", iomem), zones]), expected);
    assert_eq!(ram(&[&[hidden, zones], &blocks[..]].concat()), expected);
    assert_eq!(ram(&[hidden, zones]), [(0, (1 << 20) * rustix::param::page_size() as u64)]);
}
