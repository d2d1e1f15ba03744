//! `--by mapping` and `--by region`: huge pages and NUMA, with advice where the samples support it.

use std::collections::{BTreeMap, BTreeSet};

use super::describe::{backing, row_with};
use super::report::{Backing, Key, Row};
use super::sharing::Uses;
use super::thresholds::placement::*;
use crate::model::address::{PageSize, VirtAddr};
use crate::model::chunk::{Allocator, BackingKind, FileId, Mapping, ProcessId};
use crate::model::facts::Source;
use crate::profile::Profile;
use crate::profile::coverage::Time;
use crate::profile::line::{LineNumber, Tally, Use};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    Shared(FileId),
    PrivateFile(ProcessId, FileId),
    /// A heap or a stack is one mapping, however it grows.
    Growing(ProcessId, Option<BackingKind>),
    Anonymous(ProcessId, VirtAddr),
    /// The number is its part's.
    Kernel(u64),
}

fn identity(mapping: &Mapping) -> Identity {
    match (mapping.file, mapping.kind) {
        (Some(file), _) if mapping.shared => Identity::Shared(file),
        (Some(file), _) => Identity::PrivateFile(mapping.process, file),
        (None, Some(BackingKind::Kernel)) => Identity::Kernel(mapping.generation),
        (None, Some(BackingKind::Heap | BackingKind::Stack) | None) => {
            Identity::Growing(mapping.process, mapping.kind)
        }
        (None, _) => Identity::Anonymous(mapping.process, mapping.start),
    }
}

struct Spread<'a> {
    first: &'a Use,
    /// One whose code has a name, if any has.
    named: &'a Use,
    tally: Tally,
    by_page_size: BTreeMap<Option<PageSize>, u64>,
    /// The samples on each small page's worth of addresses, and whether it was mapped small.
    pages: BTreeMap<(u64, bool), u64>,
    /// By the CPU's node and the memory's.
    by_nodes: BTreeMap<(u16, u16), Time>,
}

impl<'a> Spread<'a> {
    fn gather<K: Ord>(
        profile: &Profile,
        uses: &Uses<'a>,
        key_of: impl Fn(&Use) -> Option<K>,
    ) -> BTreeMap<K, Self> {
        let small = profile.run.machine.page_size.max(4096);
        let mut spreads = BTreeMap::<K, Self>::new();
        for (key, tally) in uses.iter().filter(|(_, tally)| tally.placed().samples > 0) {
            let time = tally.placed();
            let Some(group) = key_of(key) else { continue };
            let empty = || Self {
                first: key,
                named: key,
                tally: Tally::default(),
                by_page_size: BTreeMap::new(),
                pages: BTreeMap::new(),
                by_nodes: BTreeMap::new(),
            };
            let spread = spreads.entry(group).or_insert_with(empty);
            spread.tally += **tally;
            if profile.tables.site_names[key.site].frame.file.is_some() {
                spread.named = key;
            }
            *spread.by_page_size.entry(key.page_size).or_default() += time.samples;
            if key.line != LineNumber::FOLDED {
                let mapping = &profile.tables.mappings[key.mapping];
                let position = if mapping.shared { mapping.offset_of(key.virt).0 } else { key.virt.0 };
                *spread
                    .pages
                    .entry((position / small, key.page_size.is_some_and(|size| size.bytes() == small)))
                    .or_default() += time.samples;
            }
            if let Some(nodes) = key.cpu_node.zip(key.place.node) {
                *spread.by_nodes.entry(nodes).or_default() += time;
            }
        }
        spreads
    }

    fn huge_share(&self, small: u64) -> Option<f64> {
        let known =
            self.by_page_size.iter().filter_map(|(size, samples)| Some((size.as_ref()?.bytes(), *samples)));
        let (huge, all) = known.fold((0, 0), |(huge, all), (size, samples)| {
            (huge + samples * u64::from(size > small), all + samples)
        });
        (all > 0).then(|| huge as f64 / all as f64)
    }

    /// The fewest small pages that hold most of the samples. One hot line among cold pages gives 1.
    fn busy_small_pages(&self) -> usize {
        let mut counts: Vec<u64> =
            self.pages.iter().filter(|((_, is_small), _)| *is_small).map(|(_, samples)| *samples).collect();
        counts.sort_unstable_by_key(|samples| std::cmp::Reverse(*samples));
        let wanted = (counts.iter().sum::<u64>() * BUSY_PERCENT).div_ceil(100);
        let before_each =
            counts.iter().scan(0, |held, samples| Some(std::mem::replace(held, *held + samples)));
        before_each.take_while(|held| *held < wanted).count()
    }

    fn remote_share(&self) -> Option<f64> {
        let all: u64 = self.by_nodes.values().map(|time| time.weight).fold(0, u64::saturating_add);
        let remote =
            self.by_nodes.iter().filter(|((cpu, memory), _)| cpu != memory).map(|(_, time)| time.weight);
        (all > 0).then(|| remote.fold(0, u64::saturating_add) as f64 / all as f64)
    }

    fn remote_advice(&self, profile: &Profile) -> Option<String> {
        let machine = &profile.run.machine;
        let (&(cpu_node, node), tally) = self.by_nodes.iter().max_by_key(|(_, tally)| tally.weight)?;
        let has_memory = machine.node_ranges.iter().any(|range| range.value == cpu_node);
        let has_cpus = machine.nodes.iter().any(|other| other.id == node && !other.cpus.is_empty());
        let pid = profile.tables.process_of(self.first.thread).pid;
        let fixes = [
            has_memory.then(|| format!("move it with `migratepages {pid} {node} {cpu_node}`")),
            has_cpus.then(|| format!("run its threads there with `numactl --cpunodebind={node}`")),
        ];
        let fixes: Vec<String> = fixes.into_iter().flatten().collect();
        let is_clear = cpu_node != node
            && profile.tables.mappings[self.first.mapping].kind != Some(BackingKind::Kernel)
            && tally.samples >= REMOTE_SAMPLES
            && tally.weight as f64 > MIN_REMOTE_SHARE * self.tally.placed().weight as f64
            && !fixes.is_empty();
        is_clear.then(|| {
            format!("is on node {node} and mostly used from node {cpu_node}; {}", fixes.join(", or "))
        })
    }
}

/// How to get huge pages for the memory of this use, from whatever allocated it.
pub fn huge_page_setting(profile: &Profile, key: &Use) -> Option<String> {
    const SETTING: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
    let tables = &profile.tables;
    let mode: Option<&str> = profile.run.machine.huge_pages.as_deref();
    let is_go = tables.site_names[key.site].frame.file.as_deref().is_some_and(|file| file.ends_with(".go"));
    let allocator = tables.process_of(key.thread).allocator;
    let how = match (
        tables.mappings[key.mapping].kind.filter(|_| profile.run.source != Source::Faults)?,
        allocator,
    ) {
        (BackingKind::Shared, _) => {
            return Some("use MAP_HUGETLB or SHM_HUGETLB, or madvise(MADV_HUGEPAGE) with transparent_hugepage/shmem_enabled set to advise".into());
        }
        (kind, _) if !matches!(kind, BackingKind::Anonymous | BackingKind::Heap) => return None,
        // These runtimes leave it to the kernel.
        _ if is_go || allocator == Some(Allocator::Node) => {
            return (mode != Some("always")).then(|| format!("write always to {SETTING}"));
        }
        (_, Some(Allocator::Java)) => "run java with -XX:+UseTransparentHugePages",
        (_, Some(Allocator::Jemalloc)) => {
            "call madvise(MADV_HUGEPAGE) on it before first use, or for jemalloc set MALLOC_CONF=thp:always"
        }
        (_, Some(Allocator::Tcmalloc)) => {
            "call madvise(MADV_HUGEPAGE) on it before first use, or for tcmalloc point TCMALLOC_MEMFS_MALLOC_PATH into a hugetlbfs mount"
        }
        (_, Some(Allocator::Mimalloc)) => {
            "call madvise(MADV_HUGEPAGE) on it before first use, or for mimalloc set MIMALLOC_LARGE_OS_PAGES=1"
        }
        _ => {
            "call madvise(MADV_HUGEPAGE) on it before first use, or for malloc set GLIBC_TUNABLES=glibc.malloc.hugetlb=1"
        }
    };
    Some(if mode == Some("never") {
        format!("write madvise to {SETTING}, then {how}")
    } else {
        how.to_owned()
    })
}

fn promote_advice(profile: &Profile, spread: &Spread<'_>) -> Option<String> {
    Some(format!(
        "promote: heat is spread over many small pages; {}",
        huge_page_setting(profile, spread.named)?
    ))
}

fn demote_advice(profile: &Profile, mapping: &Mapping) -> Option<String> {
    let how = match mapping.kind.filter(|_| profile.run.source != Source::Faults)? {
        BackingKind::Anonymous | BackingKind::Heap | BackingKind::Shared => {
            "call madvise(MADV_NOHUGEPAGE) on it before first use"
        }
        BackingKind::Hugetlb => "map it without hugetlb",
        _ => return None,
    };
    Some(format!(
        "demote: little of this huge page is ever sampled; if the rest is unused, {how} to save memory"
    ))
}

pub fn mappings(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    let tables = &profile.tables;
    let describe = |spread: Spread<'_>| {
        let mapping = &tables.mappings[spread.first.mapping];
        let promote = (spread.busy_small_pages() >= PROMOTE_MAPPING_PAGES)
            .then(|| promote_advice(profile, &spread))
            .flatten();
        let advice: Vec<String> =
            [spread.remote_advice(profile).map(|advice| format!("remote: it {advice}")), promote]
                .into_iter()
                .flatten()
                .collect();
        let key = Key::Mapping {
            backing: backing(mapping, mapping.start),
            pid: Some(tables.processes[mapping.process].pid).filter(|pid| *pid != 0 && !mapping.shared),
            virt: mapping.start,
            huge_share: spread.huge_share(profile.run.machine.page_size.max(4096)),
            remote_share: spread.remote_share(),
            advice: (!advice.is_empty()).then(|| advice.join(". ")),
        };
        row_with(profile, spread.tally, spread.tally.preceding, key)
    };
    Spread::gather(profile, uses, |key| Some(identity(&tables.mappings[key.mapping])))
        .into_values()
        .map(describe)
        .collect()
}

/// The uses of each mapping that is mostly used from one other node, with the advice for it.
pub fn remote_mappings<'a>(profile: &Profile, uses: &Uses<'a>) -> Vec<(Vec<(&'a Use, &'a Tally)>, String)> {
    let identity_of = |key: &Use| identity(&profile.tables.mappings[key.mapping]);
    let has_nodes = profile.run.machine.nodes.len() > 1;
    let spreads = Spread::gather(profile, if has_nodes { uses } else { &[] }, |key| Some(identity_of(key)));
    let with_uses = |(own, spread): (Identity, Spread<'_>)| {
        let advice = spread.remote_advice(profile)?;
        Some((uses.iter().filter(|(key, _)| identity_of(key) == own).copied().collect(), advice))
    };
    spreads.into_iter().filter_map(with_uses).collect()
}

pub fn regions(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    let (tables, machine) = (&profile.tables, &profile.run.machine);
    let size = machine.huge_page_size();
    let identity_of = |key: &Use| identity(&tables.mappings[key.mapping]);
    // In a large mapping each region gets few samples, and the mapping as a whole supplies the evidence.
    let wide: BTreeSet<Identity> = (Spread::gather(profile, uses, |key| Some(identity_of(key))).into_iter())
        .filter_map(|(identity, spread)| {
            (spread.busy_small_pages() >= PROMOTE_MAPPING_PAGES).then_some(identity)
        })
        .collect();
    let describe = |((identity, _), spread): ((Identity, u64), Spread<'_>)| {
        let mapping = &tables.mappings[spread.first.mapping];
        let virt = spread.first.virt.align_down(size);
        let page_size =
            spread.by_page_size.iter().max_by_key(|(_, samples)| **samples).and_then(|(size, _)| *size);
        let distinct_pages = spread.pages.keys().map(|(page, _)| page).collect::<BTreeSet<_>>().len();
        let is_sparse = distinct_pages as u64 * machine.page_size.max(4096) * DEMOTE_FRACTION <= size;
        let enough_if_wide: usize = (spread.tally.placed().samples as usize / 2 + 1)
            .clamp(MIN_PROMOTE_WIDE_REGION_PAGES, MAX_PROMOTE_WIDE_REGION_PAGES);
        let advice = match spread.busy_small_pages() {
            _ if page_size.is_some_and(|page| page.bytes() >= size) => (is_sparse
                && spread.tally.placed().samples >= DEMOTE_SAMPLES
                && page_size.is_some_and(|page| page.bytes() == size))
            .then(|| demote_advice(profile, mapping)),
            // A huge page must lie wholly within its mapping.
            _ if virt < mapping.start || virt.0.saturating_add(size) > mapping.end.0 => None,
            busy => (busy >= PROMOTE_REGION_PAGES || (busy >= enough_if_wide && wide.contains(&identity)))
                .then(|| promote_advice(profile, &spread)),
        };
        let backing: Option<Backing> = backing(mapping, virt.max(mapping.start));
        let pid = tables.process_of(spread.first.thread).pid;
        row_with(
            profile,
            spread.tally,
            spread.tally.preceding,
            Key::Region { backing, pid, virt, page_size, distinct_pages, advice: advice.flatten() },
        )
    };
    let region_of = |key: &Use| {
        let mapping = &tables.mappings[key.mapping];
        let position = if mapping.shared { mapping.offset_of(key.virt).0 } else { key.virt.0 };
        (key.line != LineNumber::FOLDED).then(|| (identity_of(key), position / size))
    };
    Spread::gather(profile, uses, region_of).into_iter().map(describe).collect()
}
