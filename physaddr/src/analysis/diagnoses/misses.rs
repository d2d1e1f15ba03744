//! Time on memory that is seldom used twice: cache misses, small pages, and memory on another node.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::hotspot::{Hotspot, MAX_LISTED};
use crate::analysis::cold::{self, MIN_MISS_SAMPLES};
use crate::analysis::footprint::{self, Position};
use crate::analysis::huge_pages::{self, HugePages};
use crate::analysis::placement::{MappingKey, PageUsage, Remote, small_page_bytes};
use crate::analysis::samples::{DataGroup, DataSamples, grouped, ranked, total};
use crate::analysis::sharing::{JudgedLine, Lines};
use crate::model::names::Idiom;
use crate::profile::Profile;
use crate::profile::line::{LineNumber, Tally, Use};

/// Every program misses sometimes, so data needs this share of its processes' samples.
const MIN_MISS_SHARE: f64 = 0.05;
/// Other pages or another node save only a part of each miss, so those need more.
const MIN_PLACEMENT_SHARE: f64 = 0.1;
/// A larger last cache is shared with dozens of cores, and often with other guests. Also for one of unknown size.
const MAX_CACHE_BYTES: u64 = 32 << 20;
/// A field with less of its struct's misses may be paying for its neighbour's.
const MIN_SHARE_OF_HOT_FIELD: f64 = 0.05;
/// A TLB holds up to about 4,000 small pages.
const MIN_PAGES_PAST_TLB: u64 = 4096;

#[derive(Clone, Debug)]
pub struct CacheMisses {
    pub footprint_bytes: u64,
    /// The bytes of each level of cache.
    pub caches: Vec<u64>,
    /// The hottest function, and how its loop moves through the data.
    pub function: Option<Arc<str>>,
    pub idiom: Option<Idiom>,
    /// The positions of members that are used together, and lie on different lines.
    pub used_together: Vec<usize>,
    /// Only if it is mostly on small pages.
    pub huge_pages: Option<HugePages>,
}

#[derive(Clone, Debug)]
pub struct SmallPages {
    pub footprint_bytes: u64,
    pub page_bytes: u64,
    pub huge_pages: HugePages,
}

#[derive(Clone, Debug)]
pub struct RemoteMemory {
    /// Of the mapping's time.
    pub remote_share: f64,
    pub remote: Remote,
}

type Found<Evidence> = Vec<(Hotspot, Evidence)>;

/// A mapping whose cache misses are known to be on small pages is not among the small pages again.
pub fn of(profile: &Profile, lines: &Lines<'_>) -> (Found<CacheMisses>, Found<SmallPages>) {
    let is_cold =
        |line: &&JudgedLine<'_>| cold::is_cold_line(profile, &line.tally) && !line.verdict.is_finding();
    let uses = lines.judged.iter().filter(is_cold).flat_map(|line| lines.uses_of(line)).chain(lines.folded());
    let cold: Vec<(&Use, &Tally)> = uses.filter(|entry| cold::is_on_data(profile, entry)).copied().collect();
    let sites = cold::hot_sites(profile, &cold);
    let hot = cold.iter().filter(|(key, _)| sites.contains(&key.site));
    let hot = hot.map(|entry| DataSamples::of_use(profile, entry));
    let (mut misses, mut covered) = (Vec::new(), BTreeSet::<DataGroup>::new());
    let unaddressed = cold::without_address(profile).filter(|part| part.name.is_some());
    for (group, parts) in grouped(profile, hot.chain(unaddressed)) {
        if let Some((hotspot, evidence)) = cache_misses(profile, &group, &parts) {
            if evidence.huge_pages.is_some() {
                covered.extend(parts.iter().map(|part| part.mapping(profile)));
            }
            misses.push((hotspot, evidence));
        }
    }
    let small = cold.iter().map(DataSamples::unnamed).filter(|part| is_on_small_page(profile, part));
    let mut mappings: BTreeMap<DataGroup, Vec<DataSamples<'_>>> = grouped(profile, small);
    mappings.retain(|mapping, _| !covered.contains(mapping));
    (misses, mappings.iter().filter_map(|(mapping, parts)| small_pages(profile, mapping, parts)).collect())
}

fn footprint_of<'a>(profile: &Profile, parts: impl IntoIterator<Item = &'a DataSamples<'a>>) -> u64 {
    let position = |part: &DataSamples<'_>| -> Option<(Position, u64)> {
        let key: &Use = part.key.filter(|key| key.line != LineNumber::FOLDED)?;
        let mapping = &profile.tables.mappings[key.mapping];
        let position = match mapping.file {
            Some(file) if mapping.shared => (FxBuildHasher.hash_one(file), mapping.offset_of(key.virt).0),
            _ => (profile.tables.threads[key.thread].process.0.into(), key.virt.0),
        };
        Some((position, part.time().samples))
    };
    let samples: Vec<(Position, u64)> = parts.into_iter().filter_map(position).collect();
    footprint::bytes(samples, profile.line_size, profile.fold_error > 0)
}

fn is_on_small_page(profile: &Profile, part: &DataSamples<'_>) -> bool {
    part.key.and_then(|key| key.page_size).is_some_and(|size| size.bytes() == small_page_bytes(profile))
}

/// For the busiest use that has a source file, since the file tells the language.
fn huge_pages_for(profile: &Profile, parts: &[DataSamples<'_>]) -> Option<HugePages> {
    let rank = |part: &&DataSamples<'_>| {
        (profile.tables.site_names[part.site].frame.file.is_some(), part.time().weight)
    };
    huge_pages::for_use(profile, parts.iter().filter(|part| part.key.is_some()).max_by_key(rank)?.key?)
}

fn cache_misses(
    profile: &Profile,
    group: &DataGroup,
    parts: &[DataSamples<'_>],
) -> Option<(Hotspot, CacheMisses)> {
    let addressed: u64 = total(parts.iter().filter(|part| part.key.is_some())).placed().samples;
    if addressed < MIN_MISS_SAMPLES {
        return None;
    }
    let (footprint_bytes, caches) = (footprint_of(profile, parts), profile.run.machine.caches.clone());
    let least = (MIN_SHARE_OF_HOT_FIELD * total(parts).placed().weight as f64) as u64;
    let names =
        parts.iter().filter_map(|part| Some((part.name?.without_indices().to_string(), part.time().weight)));
    let hot = ranked(names).into_iter().filter(|(_, weight)| *weight >= least).take(MAX_LISTED);
    let mut data: Vec<Arc<str>> = hot.map(|(name, _)| name.into()).collect();
    if data.is_empty() {
        data.push(group.name(profile, parts));
    }
    let hotspot = Hotspot::of(profile, data, parts);
    let cache_bytes: u64 = caches.last().map_or(MAX_CACHE_BYTES, |last| MAX_CACHE_BYTES.min(*last));
    if footprint_bytes <= cache_bytes || hotspot.share_of_processes(profile) < MIN_MISS_SHARE {
        return None;
    }
    let loops = parts.iter().map(|part| {
        let name = &profile.tables.site_names[part.site];
        ((&name.frame.function, name.idiom), part.time().weight)
    });
    let (function, idiom) = ranked(loops).first()?.0;
    let together = used_together(profile, &hotspot, parts, least);
    let small: u64 = total(parts.iter().filter(|part| is_on_small_page(profile, part))).placed().samples;
    let evidence = CacheMisses {
        footprint_bytes,
        caches,
        function: function.clone(),
        idiom,
        used_together: together.unwrap_or_default(),
        huge_pages: if small > addressed / 2 { huge_pages_for(profile, parts) } else { None },
    };
    Some((hotspot, evidence))
}

/// The hot members that the hottest function uses, if they would fit in one line and cannot be in one now.
fn used_together(
    profile: &Profile,
    hotspot: &Hotspot,
    parts: &[DataSamples<'_>],
    least: u64,
) -> Option<Vec<usize>> {
    let (layout, _) = hotspot.layout.as_ref()?;
    let function =
        ranked(parts.iter().map(|part| (&part.frame(profile).function, part.time().weight))).first()?.0;
    let own = parts.iter().filter(|part| part.frame(profile).function == *function);
    let mut members = ranked(own.filter_map(|part| Some((part.member(profile)?.1, part.time().weight))));
    members.retain(|(member, weight)| *weight >= least && *member < layout.members.len());
    let mut hot: Vec<usize> = members.into_iter().map(|(member, _)| member).collect();
    hot.sort_by_key(|member| layout.members[*member].offset);
    let span: u64 = layout.members[*hot.last()?].end() - layout.members[*hot.first()?].offset;
    let bytes = hot.iter().map(|member| layout.members[*member].size).fold(0, u64::saturating_add);
    (hot.len() > 1 && bytes <= profile.line_size && span > profile.line_size).then_some(hot)
}

fn small_pages(
    profile: &Profile,
    mapping: &DataGroup,
    parts: &[DataSamples<'_>],
) -> Option<(Hotspot, SmallPages)> {
    let hotspot = Hotspot::of(profile, vec![mapping.name(profile, parts)], parts);
    if hotspot.samples < MIN_MISS_SAMPLES || hotspot.share_of_processes(profile) < MIN_PLACEMENT_SHARE {
        return None;
    }
    // A TLB serves one process at a time, so only the busiest one's memory counts.
    let (process, _) = hotspot.samples_by_process.iter().max_by_key(|(_, samples)| **samples)?;
    let is_its = |key: &Use| {
        profile.tables.mappings[key.mapping].shared || profile.tables.threads[key.thread].process == *process
    };
    let footprint_bytes = footprint_of(profile, parts.iter().filter(|part| part.key.is_some_and(is_its)));
    let (page_bytes, huge_pages) = (small_page_bytes(profile), huge_pages_for(profile, parts)?);
    let evidence = SmallPages { footprint_bytes, page_bytes, huge_pages };
    (footprint_bytes / page_bytes >= MIN_PAGES_PAST_TLB).then_some((hotspot, evidence))
}

/// The mappings that are mostly used from one other node.
pub fn remote(profile: &Profile, lines: &Lines<'_>) -> impl Iterator<Item = (Hotspot, RemoteMemory)> {
    let uses = if profile.run.machine.nodes.len() > 1 { lines.uses.as_slice() } else { &[] };
    PageUsage::by_mapping(profile, uses).into_iter().filter_map(move |(mapping, usage)| {
        let remote: Remote = usage.remote(profile)?;
        let is_remote =
            |key: &Use| key.cpu_node.zip(key.place.node).is_some_and(|(cpu, memory)| cpu != memory);
        let own = uses.iter().filter(|(key, _)| MappingKey::of(profile, key) == mapping && is_remote(key));
        let parts: Vec<DataSamples<'_>> = own.map(DataSamples::unnamed).collect();
        let hotspot =
            Hotspot::of(profile, vec![parts.first()?.mapping(profile).name(profile, &parts)], &parts);
        let remote_share = hotspot.samples as f64 / usage.tally.placed().samples.max(1) as f64;
        let is_hot = hotspot.share_of_processes(profile) >= MIN_PLACEMENT_SHARE;
        is_hot.then_some((hotspot, RemoteMemory { remote_share, remote }))
    })
}
