//! The rows of each view. Their fields' names are JSON's keys, and `view/json.rs` turns their advice into text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use crate::advice::layout::Proposal;
use crate::advice::line::LineAdvice;
use crate::advice::pages::PageAdvice;
use crate::analysis::backing::Backing;
use crate::analysis::footprint::Footprint;
use crate::analysis::locks::Caller;
use crate::analysis::samples::{MemberHeat, share};
use crate::analysis::sharing::{Contention, Reason, Verdict};
use crate::analysis::stalls::{Stalls, Wait};
use crate::model::address::{PageSize, PhysAddr, VirtAddr};
use crate::model::data_name::DataName;
use crate::model::facts::MemoryKind;
use crate::model::layout::Layout;
use crate::model::names::Frame;
use crate::profile::Profile;
use crate::profile::coverage::Time;
use crate::profile::line::Tally;

/// A report's rows, which need not all be in memory at once.
pub trait Rows: Serialize {
    fn count(&self) -> usize;
    fn each(&self) -> impl Iterator<Item = Cow<'_, Row>>;
}

impl Rows for Vec<Row> {
    fn count(&self) -> usize {
        self.len()
    }

    fn each(&self) -> impl Iterator<Item = Cow<'_, Row>> {
        self.iter().map(Cow::Borrowed)
    }
}

/// Makes each row when it is asked for.
pub struct LazyRows<'a> {
    pub(super) count: usize,
    pub(super) make: Box<dyn Fn(usize) -> Row + 'a>,
}

impl<'a> LazyRows<'a> {
    pub(super) fn new<T: 'a>(items: Vec<T>, make: impl Fn(&T) -> Row + 'a) -> Self {
        Self { count: items.len(), make: Box::new(move |index| make(&items[index])) }
    }
}

impl Rows for LazyRows<'_> {
    fn count(&self) -> usize {
        self.count
    }

    fn each(&self) -> impl Iterator<Item = Cow<'_, Row>> {
        (0..self.count).map(&self.make).map(Cow::Owned)
    }
}

impl Serialize for LazyRows<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.each())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub samples: u64,
    pub weight: u64,
    pub share: f64,
    /// Only in the views whose weight includes such samples, and there null if the input cannot tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unaddressed: Option<Option<u64>>,
    /// Only in the views that have it, and there null if none of the row's time was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall_share: Option<Option<f64>>,
    #[serde(flatten)]
    pub key: Key,
}

impl Row {
    pub fn new(profile: &Profile, tally: Tally, key: Key) -> Self {
        let share = share(profile, tally.weight);
        Self {
            samples: tally.samples,
            weight: tally.weight,
            share,
            unaddressed: None,
            stall_share: None,
            key,
        }
    }

    pub fn with_wait(self, stalls: &Stalls<'_>, wait: Wait) -> Self {
        Self { stall_share: Some(stalls.share_of_row(wait, self.weight)), ..self }
    }

    pub fn verdict(&self) -> Option<Verdict> {
        match &self.key {
            Key::Line(line) => Some(line.verdict),
            Key::Field(field) => Some(field.verdict),
            _ => None,
        }
    }

    /// Its weight also has the time of samples with no address.
    pub fn with_unaddressed(profile: &Profile, tally: Tally, unaddressed: Time, key: Key) -> Self {
        let whole = Tally { weight: tally.weight.saturating_add(unaddressed.weight), ..tally };
        let unaddressed = Some(profile.has_code_of_all_samples().then_some(unaddressed.samples));
        Self { unaddressed, ..Self::new(profile, whole, key) }
    }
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
        #[serde(flatten)]
        footprint: RowFootprint,
        advice: PageAdvice,
    },
    Region {
        backing: Option<Backing>,
        pid: u32,
        virt: VirtAddr,
        page_size: Option<PageSize>,
        distinct_pages: usize,
        advice: PageAdvice,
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
    pub advice: LineAdvice,
    pub backing: Option<Backing>,
    pub contention: Option<Contention>,
    #[serde(flatten)]
    pub confirmation: Option<Confirmation>,
    #[serde(flatten)]
    pub hardware: Option<Hardware>,
    pub accesses: Vec<Access>,
}

impl LineRow {
    pub fn is_same_line(&self, other: &Self) -> bool {
        (self.phys, &self.backing) == (other.phys, &other.backing)
    }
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
    #[serde(flatten)]
    pub footprint: RowFootprint,
    /// With a layout, one for each of its members.
    pub fields: Vec<MemberHeat>,
    pub functions: Vec<Arc<str>>,
    #[serde(flatten)]
    pub proposal: TypeProposal,
    #[serde(skip)]
    pub layout: Option<Arc<Layout>>,
}

#[derive(Clone, Debug)]
pub struct TypeProposal(pub Option<Proposal>);

#[derive(Clone, Copy, Debug)]
pub struct RowFootprint(pub Option<Footprint>);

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
    #[serde(rename = "sightings")]
    pub times_seen: u64,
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
