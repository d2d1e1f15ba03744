//! The JSON of a recording, as `docs/recording-format.md` specifies it.
//!
//! Released files depend on every key and word here. When the model changes, adapt the conversion, and leave these.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::convert::{Wire, objects, words};
use super::data_name::DataName;
use crate::model::address::{FileOffset, PhysAddr, VirtAddr};
use crate::model::chunk::{BinaryId, MappingId, ObjectId, ProcessId, SiteId, ThreadId};
use crate::model::layout::LayoutId;
use crate::model::{chunk, facts, layout, names, pattern, setup};

type Text = Arc<str>;

words! {
    Source = facts::Source { Pebs: "pebs", Ibs: "ibs", Timer: "timer", Faults: "faults", Watch: "watch", Other: "other", };
    AddressSpace = facts::AddressSpace { Physical: "physical", GuestPhysical: "guest-physical", Virtual: "virtual", };
    MemoryKind = facts::MemoryKind { Dram: "dram", Pmem: "pmem", Cxl: "cxl", Device: "device", };
    BinaryKind = chunk::BinaryKind { Elf: "elf", Unread: "unread", Jit: "jit", Kernel: "kernel", };
    Language = layout::Language { C: "c", Cpp: "c++", Rust: "rust", Go: "go", Java: "java", Other: "other", };
    MemberKind = layout::MemberKind { Field: "field", Array: "array", Bits: "bits", Implicit: "implicit", };
    Order = pattern::Order { Dependent: "dependent", Independent: "independent", Strided: "strided", Sequential: "sequential", };
    Allocator = chunk::Allocator { Java: "java", Node: "node", Jemalloc: "jemalloc", Tcmalloc: "tcmalloc", Mimalloc: "mimalloc", };
    BackingKind = chunk::BackingKind {
        Anonymous: "anonymous", Heap: "heap", Stack: "stack", File: "file", Shared: "shared", Hugetlb: "hugetlb",
        Kernel: "kernel",
    };
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Idiom {
    Lock,
    Count,
    Chain,
    Spin,
    Stride(i32),
}

/// Version 2 has the stride of an innermost loop, which need not be the one that matters. It reads as no idiom.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AnyIdiom(Option<Idiom>);

impl Wire<Option<names::Idiom>> for AnyIdiom {
    fn of(model: &Option<names::Idiom>) -> Self {
        Self(model.map(|idiom| match idiom {
            names::Idiom::Lock => Idiom::Lock,
            names::Idiom::Count => Idiom::Count,
            names::Idiom::Chain => Idiom::Chain,
            names::Idiom::Spin => Idiom::Spin,
        }))
    }

    fn into_model(self) -> Option<names::Idiom> {
        match self.0? {
            Idiom::Lock => Some(names::Idiom::Lock),
            Idiom::Count => Some(names::Idiom::Count),
            Idiom::Chain => Some(names::Idiom::Chain),
            Idiom::Spin => Some(names::Idiom::Spin),
            Idiom::Stride(_) => None,
        }
    }
}

impl Wire<Arc<layout::Layout>> for Layout {
    fn of(model: &Arc<layout::Layout>) -> Self {
        Wire::<layout::Layout>::of(model)
    }

    fn into_model(self) -> Arc<layout::Layout> {
        Arc::new(self.into_model())
    }
}

objects! {
    Run = facts::Run {
        source: Source,
        address_space: AddressSpace,
        frequency: Option<u64>,
        window_ns: u64,
        #[serde(default, skip_serializing)]
        slot_ns: u64,
        beside: Option<Source>,
        timer_period_ns: Option<u64>,
        #[serde(default)]
        confirms: bool,
        #[serde(default)]
        times_waits: bool,
        #[serde(default)]
        charges_paging: bool,
        aggregated: bool,
        machine: Machine,
    } without format_version;

    Machine = facts::MachineFacts {
        arch: String,
        kernel: String,
        is_guest: bool,
        line_size: Option<u16>,
        #[serde(default)]
        caches: Vec<u64>,
        page_size: u64,
        huge_pages: Option<String>,
        nodes: Vec<Node>,
        node_ranges: Vec<NodeRange>,
        memory_ranges: Vec<MemoryRange>,
    };
    Node = facts::Node { id: u16, cpus: Vec<u32>, tier: Option<u16>, };
    NodeRange = facts::PhysRange<u16> { start: PhysAddr, end: PhysAddr, value: u16, };
    MemoryRange = facts::PhysRange<facts::MemoryKind> { start: PhysAddr, end: PhysAddr, value: MemoryKind, };

    #[derive(Default)]
    #[serde(default)]
    Chunk = chunk::Chunk {
        end_ns: u64,
        lost: u64,
        processes: Vec<(ProcessId, Process)>,
        threads: Vec<(ThreadId, Thread)>,
        mappings: Vec<(MappingId, Mapping)>,
        binaries: Vec<(BinaryId, Binary)>,
        sites: Vec<(SiteId, Site)>,
        block_bytes: Vec<(SiteId, u64)>,
        stacks: Vec<StackSample>,
        patterns: Vec<(Location, Pattern)>,
        setups: Vec<(ProcessId, Setup)>,
        faults: Vec<FaultCount>,
        names: Names,
        retired: Retired,
        warnings: Vec<Warning>,
        watched: Vec<Watched>,
        command: Option<Command>,
        event_count: Option<u64>,
        kernel_samples: Option<u64>,
        ring_records: u64,
        kernel_bytes: u64,
        bpf_ns: u64,
        stall_probe_ns: u64,
        is_last: bool,
    } without events, objects;

    Process = chunk::Process {
        pid: u32,
        comm: Text,
        container: Option<Text>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pod: Option<Text>,
        lineage: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        owner: Option<ProcessId>,
        #[serde(skip_serializing_if = "Option::is_none")]
        allocator: Option<Allocator>,
    };
    Setup = setup::Setup { symbols: Vec<String>, options: Vec<String>, refuses_huge_pages: bool, };
    FaultCount = setup::FaultCount {
        process: ProcessId, faults: u64, peak_bytes: u64,
        #[serde(default)]
        fault_ns: u64,
    };
    Pattern = pattern::Pattern {
        order: Order, stride_bytes: u64, is_tight: bool, has_conflicts: bool, is_spread: bool, is_prefetched: bool,
        #[serde(default)]
        is_hashed: bool,
    };
    Thread = chunk::Thread { process: ProcessId, tid: u32, comm: Text, };
    Mapping = chunk::Mapping {
        process: ProcessId,
        kind: Option<BackingKind>,
        path: Option<Text>,
        file: Option<File>,
        start: VirtAddr,
        end: VirtAddr,
        offset: FileOffset,
        shared: bool,
        writable: bool,
        image: Option<Image>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_outside_malloc: bool,
        #[serde(default)]
        generation: u64,
    };
    File = chunk::FileId {
        device: u64,
        inode: u64,
        namespace: u64,
        #[serde(default)]
        generation: u64,
    };
    Image = chunk::Image { binary: BinaryId, bias: VirtAddr, };
    Binary = chunk::Binary { kind: BinaryKind, path: Text, build_id: Option<String>, };
    Location = chunk::Location { binary: BinaryId, address: VirtAddr, };
    Site = chunk::Site { code: Location, callers: Vec<Location>, } without method, script;

    #[derive(Default)]
    Names = names::Names {
        sites: Vec<(SiteId, SiteName)>,
        variables: Vec<(Location, DataName)>,
        #[serde(default)]
        objects: Vec<(ObjectId, DataName)>,
        #[serde(default)]
        layouts: Vec<(LayoutId, Layout)>,
    };
    Layout = layout::Layout {
        name: Text,
        is_typedef: bool,
        language: Language,
        size: u64,
        file: Option<Text>,
        source_line: Option<u32>,
        members: Vec<Member>,
    };
    Member = layout::Member { name: Text, kind: MemberKind, offset: u64, size: u64, align: u64, is_aligned: bool, declaration: Text, };
    Holder = layout::Holder { layout: LayoutId, offset: u64, is_exact: bool, };
    SiteName = names::SiteName {
        frame: Frame,
        inlined: Vec<Frame>,
        stack: Vec<Frame>,
        data: Option<DataName>,
        #[serde(default)]
        idiom: AnyIdiom,
        why_unnamed: Option<Text>,
        hint: Option<Text>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_script: bool,
    };
    Frame = names::Frame { function: Option<Text>, file: Option<Text>, source_line: Option<u32>, code: Text, };

    #[derive(Default)]
    #[serde(default)]
    Retired = chunk::Retired { processes: Vec<ProcessId>, threads: Vec<ThreadId>, mappings: Vec<MappingId>, };
    Warning = chunk::Warning { code: String, message: String, };
    Watched = chunk::Watched { mapping: MappingId, virt: VirtAddr, phys: PhysAddr, armed_ns: u64, };
    StackSample = chunk::StackSample {
        thread: ThreadId, site: SiteId, virt: VirtAddr, deeper: SiteId, weight: u64,
    };
    Command = chunk::CommandRun {
        argv: Vec<String>,
        exit_status: Option<i32>,
        #[serde(default)]
        is_target: bool,
        #[serde(default)]
        lacks_start: bool,
    };
}
