//! The answer that every format shows. Its serialised form is the JSON output.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::diagnoses::Diagnosis;
use super::proposal::{Placed, Proposal};
use super::sharing::{Contention, Reason, Verdict};
use crate::model::address::{FileOffset, PageSize, PhysAddr, VirtAddr};
use crate::model::chunk::{BackingKind, CommandRun, Warning};
use crate::model::data_name::{DataName, Step};
use crate::model::facts::{AddressSpace, Input, MemoryKind, Source};
use crate::model::layout::Layout;
use crate::model::names::Frame;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum By {
    #[default]
    Line,
    Field,
    Type,
    Lock,
    Function,
    Process,
    Mapping,
    Region,
    Page,
    PageSize,
    Node,
    Memory,
    Channel,
    Allocation,
}

impl By {
    /// Whether a sample with no address goes where its instruction's next address lies.
    pub fn is_placement(self) -> bool {
        matches!(self, Self::Mapping | Self::Region | Self::PageSize | Self::Node | Self::Memory)
    }

    pub fn counts_unaddressed(self) -> bool {
        self.is_placement() || matches!(self, Self::Field | Self::Type | Self::Function)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Report<R = Vec<Row>> {
    pub schema: u32,
    pub source: Source,
    /// A PMU ran, as the source or beside it.
    #[serde(skip)]
    pub has_pmu: bool,
    #[serde(skip)]
    pub has_allocations: bool,
    pub input: Input,
    pub duration_s: f64,
    pub frequency: Option<u64>,
    pub by: By,
    pub line_size: u64,
    pub address_space: AddressSpace,
    pub command: Option<CommandRun>,
    pub warnings: Vec<Warning>,
    pub samples: Samples,
    pub weight: u64,
    pub weight_unit: &'static str,
    pub capture: Transfer,
    /// Before `-n` cut them.
    pub row_count: usize,
    pub rows: R,
    pub findings: Vec<Finding>,
    pub diagnoses: Vec<Diagnosis>,
    /// What would give better names.
    pub hints: Vec<Arc<str>>,
    /// No filter has left out the samples that have no address.
    #[serde(skip)]
    pub has_all_samples: bool,
    /// Why this run could not have seen false sharing.
    #[serde(skip)]
    pub blindness: Option<&'static str>,
    /// Why it could not have shown anything else either.
    #[serde(skip)]
    pub thinness: Option<&'static str>,
}

/// A report's rows, which need not all be in memory at once.
pub trait Rows: Serialize {
    fn count(&self) -> usize;
    fn row(&self, index: usize) -> Cow<'_, Row>;

    fn each(&self) -> impl Iterator<Item = Cow<'_, Row>> {
        (0..self.count()).map(|index| self.row(index))
    }
}

impl Rows for Vec<Row> {
    fn count(&self) -> usize {
        self.len()
    }

    fn row(&self, index: usize) -> Cow<'_, Row> {
        Cow::Borrowed(&self[index])
    }
}

/// Makes each row when it is asked for.
pub struct LazyRows<'a> {
    pub(super) count: usize,
    pub(super) make: Box<dyn Fn(usize) -> Row + 'a>,
}

impl Rows for LazyRows<'_> {
    fn count(&self) -> usize {
        self.count
    }

    fn row(&self, index: usize) -> Cow<'_, Row> {
        Cow::Owned((self.make)(index))
    }
}

impl Serialize for LazyRows<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.each())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Samples {
    pub total: u64,
    pub translated: u64,
    /// Two parts of `skipped`: the access is known and its address is not; and the instruction is uncertain.
    pub unaddressed: u64,
    pub unresolved: u64,
    pub lost: u64,
    pub folded: u64,
    pub skipped: BTreeMap<&'static str, u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Transfer {
    pub event_count: Option<u64>,
    pub ring_records: u64,
    pub kernel_bytes: u64,
    pub bpf_ns: Option<u64>,
    pub kernel_samples: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub samples: u64,
    pub weight: u64,
    pub share: f64,
    /// Only in the views whose weight includes such samples, and there null if the input cannot tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unaddressed: Option<Option<u64>>,
    #[serde(flatten)]
    pub key: Key,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Key {
    Line(Box<LineRow>),
    Field(FieldRow),
    Type(Box<TypeRow>),
    Lock(LockRow),
    Function {
        function: Option<Arc<str>>,
        file: Option<Arc<str>>,
        binary: Arc<str>,
        cpu_samples: Option<u64>,
    },
    Process {
        pid: u32,
        comm: Arc<str>,
        container: Option<Arc<str>>,
    },
    Mapping {
        backing: Option<Backing>,
        pid: Option<u32>,
        virt: VirtAddr,
        huge_share: Option<f64>,
        remote_share: Option<f64>,
        advice: Option<String>,
    },
    Region {
        backing: Option<Backing>,
        pid: u32,
        virt: VirtAddr,
        page_size: Option<PageSize>,
        distinct_pages: usize,
        advice: Option<String>,
    },
    Page {
        phys: Option<PhysAddr>,
        page_size: Option<PageSize>,
        backing: Option<Backing>,
    },
    PageSize {
        page_size: Option<PageSize>,
    },
    Node {
        cpu_node: Option<u16>,
        node: Option<u16>,
    },
    Memory {
        memory: Option<MemoryKind>,
        tier: Option<u16>,
    },
    Channel {
        channel: Option<u8>,
    },
    /// All `None` for the memory that no traced call allocated.
    Allocation {
        function: Option<Arc<str>>,
        file: Option<Arc<str>>,
        source_line: Option<u32>,
        code: Option<Arc<str>>,
        /// Of the largest block that was sampled.
        bytes: Option<u64>,
    },
}

#[derive(Clone, Debug, Serialize)]
pub struct LineRow {
    pub phys: Option<PhysAddr>,
    pub page_size: Option<PageSize>,
    pub node: Option<u16>,
    pub memory: Option<MemoryKind>,
    pub tier: Option<u16>,
    pub moved: bool,
    pub verdict: Verdict,
    pub verdict_reason: Reason,
    pub advice: Option<String>,
    pub backing: Option<Backing>,
    pub contention: Option<Contention>,
    #[serde(flatten)]
    pub confirmation: Option<Confirmation>,
    #[serde(flatten)]
    pub hardware: Option<Hardware>,
    pub accesses: Vec<Access>,
}

#[derive(Clone, Debug, Serialize)]
pub struct FieldRow {
    pub data: Option<Arc<str>>,
    /// `data`, or for unnamed data its backing and the code that uses it.
    pub name: Arc<str>,
    pub lines: usize,
    pub verdict: Verdict,
    pub accesses: Vec<Access>,
}

/// A struct, or data that is in none.
#[derive(Clone, Debug, Serialize)]
pub struct TypeRow {
    #[serde(rename = "type")]
    pub type_name: Option<Arc<str>>,
    /// `type`, or else the data's name or its mapping's.
    pub name: Arc<str>,
    pub size: Option<u64>,
    pub lines: usize,
    pub processes: usize,
    /// With a layout, one for each of its members.
    pub fields: Vec<TypeField>,
    pub functions: Vec<Arc<str>>,
    pub proposal: Option<Vec<Placed>>,
    pub proposed_size: Option<u64>,
    pub proposed_source: Option<String>,
    #[serde(skip)]
    pub layout: Option<Arc<Layout>>,
    #[serde(skip)]
    pub whole_proposal: Option<Proposal>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TypeField {
    pub name: Arc<str>,
    pub offset: Option<u64>,
    pub size: Option<u64>,
    pub share: f64,
    pub written: bool,
    /// The threads that were seen to write it.
    pub writers: usize,
    #[serde(skip)]
    pub is_seen: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct LockRow {
    pub data: Option<Arc<str>>,
    /// `data`, or else its place in its mapping.
    pub name: Arc<str>,
    /// If not, it is some other futex.
    pub is_lock: bool,
    pub lines: usize,
    pub processes: usize,
    pub threads: usize,
    pub waits: Option<u64>,
    pub wait_ns: Option<u64>,
    pub callers: Vec<Caller>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Caller {
    #[serde(flatten)]
    pub frame: Frame,
    pub share: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Confirmation {
    pub confirmed: bool,
    pub handoffs_per_s: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Hardware {
    pub hitm: u64,
    pub levels: BTreeMap<&'static str, u64>,
    /// The mean, over the samples that have one.
    pub latency_cycles: Option<f64>,
    pub latency_total_cycles: u64,
    /// physaddr read these from the PMU itself, which has not been verified on hardware.
    pub pmu_unverified: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Backing {
    pub kind: BackingKind,
    pub path: Option<Arc<str>>,
    pub inode: Option<u64>,
    pub offset: Option<FileOffset>,
}

impl Backing {
    pub fn name(&self) -> String {
        match (self.path.as_deref(), self.inode) {
            (Some("/dev/zero"), _) => "[shared anonymous]".to_owned(),
            (Some(path), Some(id)) if path.starts_with("/SYSV") => format!("[sysv {id}]"),
            (Some(path), _) => path.to_owned(),
            (None, _) => format!("[{}]", crate::model::facts::json_name(self.kind)),
        }
    }

    /// For data that has no name of its own.
    pub fn data_name(backing: Option<&Self>) -> DataName {
        let Some(backing) = backing else { return DataName::new("[unknown]") };
        DataName::new(backing.name()).then(backing.offset.map(|offset| Step::Offset(offset.0)))
    }

    pub fn label(backing: Option<&Self>) -> String {
        Self::data_name(backing).to_string()
    }
}

fn as_text<S: serde::Serializer>(name: &Option<Arc<DataName>>, out: S) -> Result<S::Ok, S::Error> {
    name.as_deref().map(DataName::to_string).serialize(out)
}

#[derive(Clone, Debug, Serialize)]
pub struct Access {
    pub pid: u32,
    pub tid: u32,
    pub comm: Arc<str>,
    pub container: Option<Arc<str>>,
    pub virt: VirtAddr,
    pub line_offset: u64,
    pub size: Option<u8>,
    pub op: Option<&'static str>,
    pub samples: u64,
    pub sightings: u64,
    pub weight: u64,
    #[serde(serialize_with = "as_text")]
    pub data: Option<Arc<DataName>>,
    #[serde(flatten)]
    pub frame: Frame,
    pub inlined: Vec<Frame>,
    pub stack: Vec<Frame>,
    /// Only with `--allocations`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Frame>,
    /// The code is not the user's own, or has no source line.
    #[serde(skip)]
    pub is_foreign: bool,
}

/// One bug: lines that the same code shares falsely.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub samples: u64,
    pub share: f64,
    pub lines: usize,
    /// How often its lines change hands. `None` without probes.
    pub estimated_handoffs_per_s: Option<f64>,
    /// The names of the contested data, or of its backing.
    pub data: Vec<Arc<str>>,
    pub advice: String,
    /// By `--ignore`.
    pub ignored: bool,
    /// The rows of `--by field` that it writes, which are what `diff` matches.
    #[serde(skip)]
    pub fields: std::collections::BTreeSet<Arc<str>>,
    /// The code that writes them.
    #[serde(skip)]
    pub functions: std::collections::BTreeSet<Arc<str>>,
    #[serde(skip)]
    pub has_unnamed_data: bool,
    #[serde(skip)]
    pub hottest: Row,
}
