//! The stream that every input produces: events, and the definitions that they refer to.

use std::sync::Arc;

use physaddr_common::abi::Op;
use serde::{Deserialize, Serialize};

use super::address::{FileOffset, PhysAddr, VirtAddr};
use super::event::Event;
use super::names::Names;
use super::object::Object;
use super::pattern::Pattern;
use super::setup::{FaultCount, Setup};

macro_rules! ids {
    ($($name:ident),*) => {$(
        /// 0 stands for "unknown".
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u32);
    )*};
}

ids!(ProcessId, ThreadId, MappingId, BinaryId, SiteId, ObjectId);

/// One address space: a process that calls `exec` becomes another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub comm: Arc<str>,
    pub container: Option<Arc<str>>,
    /// The uid of its Kubernetes pod.
    pub pod: Option<Arc<str>>,
    /// The same across `exec`, and different when a pid is reused.
    pub lineage: u32,
    /// The first of the processes that have this one address space, if there are several.
    pub owner: Option<ProcessId>,
    pub allocator: Option<Allocator>,
}

/// What manages a process's heap, where a loaded file shows that it is not the C library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocator {
    Java,
    Node,
    Jemalloc,
    Tcmalloc,
    Mimalloc,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub comm: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum BackingKind {
    Anonymous,
    Heap,
    Stack,
    File,
    Shared,
    Hugetlb,
    Kernel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// A System V segment's inode is its id, which only this IPC namespace makes unique.
    pub namespace: u64,
    /// Differs for a file that got a deleted one's inode number.
    pub generation: u64,
}

/// The loaded binary whose variables a mapping holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Image {
    pub binary: BinaryId,
    pub bias: VirtAddr,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub process: ProcessId,
    pub kind: Option<BackingKind>,
    pub path: Option<Arc<str>>,
    pub file: Option<FileId>,
    pub start: VirtAddr,
    pub end: VirtAddr,
    pub offset: FileOffset,
    pub shared: bool,
    pub writable: bool,
    pub image: Option<Image>,
    /// Differs for private memory that is mapped again at one address.
    pub generation: u64,
    /// Its first bytes were looked at, and are not those of memory that glibc's malloc has mapped.
    pub is_outside_malloc: bool,
}

impl Mapping {
    pub fn bytes(&self) -> u64 {
        self.end - self.start
    }

    pub fn offset_of(&self, virt: VirtAddr) -> FileOffset {
        self.offset + (virt - self.start)
    }

    /// A device can give each opener other memory at one offset.
    pub fn is_device(&self) -> bool {
        let has_prefix = |path: &str| path.starts_with("/dev/") || path.starts_with("anon_inode:");
        self.kind == Some(BackingKind::File) && self.path.as_deref().is_some_and(has_prefix)
    }

    pub fn variable_at(&self, virt: VirtAddr) -> Option<Location> {
        self.image.map(|image| Location { binary: image.binary, address: virt - image.bias.0 })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BinaryKind {
    /// Locations are the file's own addresses.
    Elf,
    /// Locations are file offsets.
    #[default]
    Unread,
    /// Locations are addresses in the process.
    Jit,
    Kernel,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binary {
    pub kind: BinaryKind,
    pub path: Arc<str>,
    /// In hex.
    pub build_id: Option<String>,
}

/// The path of the binary that stands for all of a process's JIT code.
pub const JIT_PATH: &str = "[jit]";

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Location {
    pub binary: BinaryId,
    pub address: VirtAddr,
}

/// An accessing instruction and the return addresses above it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Site {
    pub code: Location,
    pub callers: Vec<Location>,
    /// What a JIT's own tables, or its perf map, called the code at the time.
    pub method: Option<Arc<str>>,
    pub script: Option<ScriptCaller>,
}

/// What is known of the script's function on whose behalf an interpreter ran some code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScriptCaller {
    /// Its entry in the perf map.
    Listed(Arc<str>),
    /// The process lacks a flag that would show the function, which this hint gives. There is none while it starts.
    Hidden(Option<Arc<str>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Warning {
    pub code: String,
    pub message: String,
}

impl Warning {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into() }
    }

    /// Each condition is whether it applies, a code and a message.
    pub fn those_that_apply(conditions: &[(bool, &str, &str)]) -> Vec<Self> {
        let applying = conditions.iter().filter(|(applies, ..)| *applies);
        applying.map(|(_, code, message)| Self::new(code, *message)).collect()
    }

    pub fn trailing_data() -> Self {
        Self::new(
            "trailing-data",
            "more follows the end of the run, as when files are joined, and was not read; report each file by itself",
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CommandRun {
    pub argv: Vec<String>,
    /// `None` if it was still running when sampling ended.
    pub exit_status: Option<i32>,
    /// Otherwise it only set how long to sample, or the recording does not say.
    #[serde(skip)]
    pub is_target: bool,
    /// `-D` left its start out.
    #[serde(skip)]
    pub lacks_start: bool,
}

impl CommandRun {
    /// Its exit status, if it has ended and that is not 0.
    pub fn failure(&self) -> Option<i32> {
        self.exit_status.filter(|status| *status != 0)
    }
}

pub fn op_name(op: Op) -> Option<&'static str> {
    [None, Some("read"), Some("write"), Some("atomic")][op as usize]
}

/// Watchpoints were armed on the line at `virt`.
#[derive(Clone, Copy, Debug)]
pub struct Watched {
    pub mapping: MappingId,
    pub virt: VirtAddr,
    pub phys: PhysAddr,
    pub armed_ns: u64,
}

/// One look further up the stack of an access than its site reaches.
#[derive(Clone, Copy, Debug)]
pub struct StackSample {
    pub thread: ThreadId,
    pub site: SiteId,
    pub virt: VirtAddr,
    /// The same instruction, with more callers.
    pub deeper: SiteId,
    pub weight: u64,
}

/// Definitions that no later event refers to.
#[derive(Clone, Debug, Default)]
pub struct Retired {
    pub processes: Vec<ProcessId>,
    pub threads: Vec<ThreadId>,
    pub mappings: Vec<MappingId>,
}

impl Retired {
    pub fn count(&self) -> usize {
        self.processes.len() + self.threads.len() + self.mappings.len()
    }

    pub fn extend(&mut self, more: &Self) {
        self.processes.extend(&more.processes);
        self.threads.extend(&more.threads);
        self.mappings.extend(&more.mappings);
    }
}

/// A definition stands until a later one with the same id replaces it.
#[derive(Clone, Debug, Default)]
pub struct Chunk {
    /// Every sample before this time is in this chunk or an earlier one.
    pub end_ns: u64,
    pub lost: u64,
    pub processes: Vec<(ProcessId, Process)>,
    pub threads: Vec<(ThreadId, Thread)>,
    pub mappings: Vec<(MappingId, Mapping)>,
    pub binaries: Vec<(BinaryId, Binary)>,
    pub sites: Vec<(SiteId, Site)>,
    pub objects: Vec<(ObjectId, Object)>,
    /// For calls of an allocator, the largest of their blocks that has been sampled.
    pub block_bytes: Vec<(SiteId, u64)>,
    pub stacks: Vec<StackSample>,
    /// What each new trace showed of an instruction.
    pub patterns: Vec<(Location, Pattern)>,
    pub setups: Vec<(ProcessId, Setup)>,
    pub faults: Vec<FaultCount>,
    pub names: Names,
    pub retired: Retired,
    pub warnings: Vec<Warning>,
    pub watched: Vec<Watched>,
    pub command: Option<CommandRun>,
    /// The perf events' own count, where they counted the target alone.
    pub event_count: Option<u64>,
    /// In the last chunk: the samples that reached the BPF program, by its own count.
    pub kernel_samples: Option<u64>,
    /// What crossed from the kernel for this chunk.
    pub ring_records: u64,
    pub kernel_bytes: u64,
    /// What the timer's BPF program took for this chunk, by its own clock, and the part of that in stall probes.
    pub bpf_ns: u64,
    pub stall_probe_ns: u64,
    pub is_last: bool,
    pub events: Vec<Event>,
}
