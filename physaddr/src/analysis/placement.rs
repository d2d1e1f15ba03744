//! How the time on a mapping or a region is spread over pages and NUMA nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::backing::kind_of;
use super::sharing::Uses;
use crate::model::address::{PageSize, VirtAddr};
use crate::model::chunk::{BackingKind, FileId, ProcessId};
use crate::profile::Profile;
use crate::profile::coverage::Time;
use crate::profile::line::{LineNumber, Tally, Use};

/// The busy pages are the fewest that hold this much of the samples, which leaves out pages that were touched once.
const BUSY_PERCENT: u64 = 80;
/// Moving memory pays only if one other node clearly has most of its use: this many samples, and this share.
const MIN_REMOTE_SAMPLES: u64 = 50;
const MIN_REMOTE_SHARE: f64 = 2.0 / 3.0;

pub fn small_page_bytes(profile: &Profile) -> u64 {
    profile.run.machine.page_size.clamp(4096, 65536)
}

/// Equal for the mappings that a user would call one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum MappingKey {
    Shared(FileId),
    PrivateFile(ProcessId, FileId),
    /// A heap or a stack is one mapping, however it grows.
    Growing(ProcessId, Option<BackingKind>),
    Anonymous(ProcessId, VirtAddr),
    /// The number is its part's.
    Kernel(u64),
}

impl MappingKey {
    pub fn of(profile: &Profile, key: &Use) -> Self {
        let mapping = &profile.tables.mappings[key.mapping];
        match (mapping.file, mapping.kind) {
            (Some(file), _) if mapping.shared => Self::Shared(file),
            (Some(file), _) => Self::PrivateFile(mapping.process, file),
            (None, Some(BackingKind::Kernel)) => Self::Kernel(mapping.generation),
            (None, Some(BackingKind::Heap | BackingKind::Stack) | None) => {
                Self::Growing(mapping.process, mapping.kind)
            }
            (None, _) => Self::Anonymous(mapping.process, mapping.start),
        }
    }
}

/// The use's address, or in shared memory its offset. A folded use has neither.
fn position(profile: &Profile, key: &Use) -> Option<u64> {
    let mapping = &profile.tables.mappings[key.mapping];
    let position = if mapping.shared { mapping.offset_of(key.virt).0 } else { key.virt.0 };
    (key.line != LineNumber::FOLDED).then_some(position)
}

/// Memory on `node` that is mostly used from `cpu_node`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Remote {
    pub pid: u32,
    pub node: u16,
    pub cpu_node: u16,
    pub can_move_memory: bool,
    pub can_move_threads: bool,
}

pub struct PageUsage<'a> {
    pub first: &'a Use,
    /// A use whose code has a source file, if any has.
    pub with_source: &'a Use,
    pub tally: Tally,
    by_page_size: BTreeMap<Option<PageSize>, u64>,
    /// The samples on each small page's worth of addresses, and whether it was mapped small.
    pages: BTreeMap<(u64, bool), u64>,
    /// By the CPU's node and the memory's.
    by_nodes: BTreeMap<(u16, u16), Time>,
}

impl<'a> PageUsage<'a> {
    pub fn by_mapping(profile: &Profile, uses: &Uses<'a>) -> BTreeMap<MappingKey, Self> {
        Self::gather(profile, uses, |key| Some(MappingKey::of(profile, key)))
    }

    /// A region is as large as a huge page.
    pub fn by_region(profile: &Profile, uses: &Uses<'a>) -> BTreeMap<(MappingKey, u64), Self> {
        let size: u64 = profile.run.machine.huge_page_size();
        Self::gather(profile, uses, |key| {
            Some((MappingKey::of(profile, key), position(profile, key)? / size))
        })
    }

    fn gather<K: Ord>(
        profile: &Profile,
        uses: &Uses<'a>,
        key_of: impl Fn(&Use) -> Option<K>,
    ) -> BTreeMap<K, Self> {
        let (small, mut groups) = (small_page_bytes(profile), BTreeMap::<K, Self>::new());
        for (key, tally) in uses.iter().filter(|(_, tally)| tally.placed().samples > 0) {
            let (time, Some(group)) = (tally.placed(), key_of(key)) else { continue };
            let usage = groups.entry(group).or_insert_with(|| {
                let (tally, by_page_size, pages, by_nodes) = Default::default();
                Self { first: key, with_source: key, tally, by_page_size, pages, by_nodes }
            });
            usage.tally += **tally;
            if profile.tables.site_names[key.site].frame.file.is_some() {
                usage.with_source = key;
            }
            *usage.by_page_size.entry(key.page_size).or_default() += time.samples;
            if let Some(position) = position(profile, key) {
                let is_small = key.page_size.is_some_and(|size| size.bytes() == small);
                *usage.pages.entry((position / small, is_small)).or_default() += time.samples;
            }
            if let Some(nodes) = key.cpu_node.zip(key.place.node) {
                *usage.by_nodes.entry(nodes).or_default() += time;
            }
        }
        groups
    }

    pub fn commonest_page_size(&self) -> Option<PageSize> {
        *self.by_page_size.iter().max_by_key(|(_, samples)| **samples)?.0
    }

    pub fn distinct_pages(&self) -> usize {
        self.pages.keys().map(|(page, _)| page).collect::<BTreeSet<_>>().len()
    }

    pub fn huge_share(&self, profile: &Profile) -> Option<f64> {
        let known =
            self.by_page_size.iter().filter_map(|(size, samples)| Some((size.as_ref()?.bytes(), *samples)));
        share_where(known.map(|(bytes, samples)| (bytes > small_page_bytes(profile), samples)))
    }

    pub fn remote_share(&self) -> Option<f64> {
        share_where(self.by_nodes.iter().map(|((cpu, memory), time)| (cpu != memory, time.weight)))
    }

    /// The fewest small pages that hold most of the samples. One hot line among cold pages gives 1.
    pub fn busy_small_pages(&self) -> usize {
        let mut counts: Vec<u64> =
            self.pages.iter().filter(|((_, is_small), _)| *is_small).map(|(_, samples)| *samples).collect();
        counts.sort_unstable_by_key(|samples| std::cmp::Reverse(*samples));
        let wanted = (counts.iter().sum::<u64>() * BUSY_PERCENT).div_ceil(100);
        let before_each =
            counts.iter().scan(0, |held, samples| Some(std::mem::replace(held, *held + samples)));
        before_each.take_while(|held| *held < wanted).count()
    }

    /// `None` also where neither the memory nor the threads could move.
    pub fn remote(&self, profile: &Profile) -> Option<Remote> {
        let machine = &profile.run.machine;
        let (&(cpu_node, node), time) = self.by_nodes.iter().max_by_key(|(_, time)| time.weight)?;
        let can_move_memory = machine.node_ranges.iter().any(|range| range.value == cpu_node);
        let can_move_threads = machine.nodes.iter().any(|other| other.id == node && !other.cpus.is_empty());
        let is_clear = cpu_node != node
            && kind_of(profile, self.first) != Some(BackingKind::Kernel)
            && time.samples >= MIN_REMOTE_SAMPLES
            && time.weight as f64 > MIN_REMOTE_SHARE * self.tally.placed().weight as f64
            && (can_move_memory || can_move_threads);
        let pid = profile.tables.process_of(self.first.thread).pid;
        is_clear.then_some(Remote { pid, node, cpu_node, can_move_memory, can_move_threads })
    }
}

/// The share of the amounts that are marked, if there are any amounts.
fn share_where(amounts: impl Iterator<Item = (bool, u64)>) -> Option<f64> {
    let (mut marked, mut all) = (0.0, 0.0);
    for (is_marked, amount) in amounts {
        marked += if is_marked { amount as f64 } else { 0.0 };
        all += amount as f64;
    }
    (all > 0.0).then(|| marked / all)
}
