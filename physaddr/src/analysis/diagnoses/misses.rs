//! Time that waits for memory: cache misses, small pages, and memory on another node.

use std::sync::Arc;

use super::hotspot::{Hotspot, MAX_LISTED};
use crate::analysis::footprint::{self, Footprint};
use crate::analysis::huge_pages::{self, HugePages};
use crate::analysis::placement::{MappingKey, PageUsage, Remote, small_page_bytes};
use crate::analysis::samples::{DataGroup, DataSamples, grouped, ranked, total};
use crate::analysis::sharing::Lines;
use crate::analysis::stalls::{Estimate, Stalls};
use crate::model::names::Idiom;
use crate::profile::Profile;
use crate::profile::line::Use;

/// Every program misses sometimes. So the whole interval of a wait must be over this share of its processes' time.
const MIN_WAIT_SHARE: f64 = 0.1;
/// The TLB's part is measured too low, and a setting is cheap to try.
const MIN_TLB_SHARE: f64 = 0.05;
/// Fewer samples may be one moment of a start-up.
const MIN_SAMPLES: u64 = 50;
/// Another node saves only a part of each miss, and its share counts hits too.
const MIN_REMOTE_SHARE: f64 = 0.1;
/// A field with less of its struct's misses may be paying for its neighbour's.
const MIN_SHARE_OF_HOT_FIELD: f64 = 0.05;

#[derive(Clone, Debug)]
pub struct CacheMisses {
    pub wait: Estimate,
    pub footprint: Option<Footprint>,
    /// The bytes of each level of cache.
    pub caches: Vec<u64>,
    /// The hottest function, and how its loop moves through the data.
    pub function: Option<Arc<str>>,
    pub idiom: Option<Idiom>,
    /// The positions of members that are used together, and lie on different lines.
    pub used_together: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct SmallPages {
    /// For the TLB alone. It is a part of the wait of the cache misses on the same data.
    pub wait: Estimate,
    pub footprint: Option<Footprint>,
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

/// Data that has no name, or waits too little for a diagnosis of its own, counts for its mapping.
pub fn cache_misses(profile: &Profile, lines: &Lines<'_>, stalls: &Stalls<'_>) -> Found<CacheMisses> {
    let waiting: Vec<DataSamples<'_>> = stalls.waiting(lines.uses.iter().copied());
    let sites = stalls.hot_sites(&waiting);
    let (hot, mut rest): (Vec<_>, Vec<_>) = waiting.into_iter().partition(|part| sites.contains(&part.site));
    let mut found: Found<CacheMisses> = Vec::new();
    for (group, parts) in grouped(profile, hot.into_iter().map(|part| part.named(profile))) {
        let is_named: bool = !matches!(group, DataGroup::Mapping(..));
        match misses_on(profile, stalls, &group, &parts) {
            Some(own) if is_named => found.push(own),
            _ => rest.extend(parts.into_iter().map(|part| DataSamples { name: None, ..part })),
        }
    }
    let mappings = grouped(profile, rest.into_iter());
    found.extend(mappings.iter().filter_map(|(mapping, parts)| misses_on(profile, stalls, mapping, parts)));
    found
}

pub fn small_pages(profile: &Profile, lines: &Lines<'_>, stalls: &Stalls<'_>) -> Found<SmallPages> {
    let waiting = stalls.waiting(lines.uses.iter().copied()).into_iter();
    let mappings = grouped(profile, waiting.filter(|part| is_on_small_page(profile, part)));
    mappings.iter().filter_map(|(mapping, parts)| tlb_misses_on(profile, stalls, mapping, parts)).collect()
}

fn stands_out(profile: &Profile, hotspot: &Hotspot, wait: &Estimate, least_share: f64) -> bool {
    let of_processes: f64 = wait.low / hotspot.share * hotspot.share_of_processes(profile);
    hotspot.samples >= MIN_SAMPLES && of_processes >= least_share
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

fn misses_on(
    profile: &Profile,
    stalls: &Stalls<'_>,
    group: &DataGroup,
    parts: &[DataSamples<'_>],
) -> Option<(Hotspot, CacheMisses)> {
    let wait: Estimate = stalls.estimate(stalls.of_parts(parts), stalls.tlb_part(parts))?;
    let least = (MIN_SHARE_OF_HOT_FIELD * total(parts).placed().weight as f64) as u64;
    let names =
        parts.iter().filter_map(|part| Some((part.name?.without_indices().to_string(), part.time().weight)));
    let hot = ranked(names).into_iter().filter(|(_, weight)| *weight >= least).take(MAX_LISTED);
    let mut data: Vec<Arc<str>> = hot.map(|(name, _)| name.into()).collect();
    if data.is_empty() {
        data.push(group.name(profile, parts));
    }
    let hotspot = Hotspot::of(profile, data, parts);
    if !stands_out(profile, &hotspot, &wait, MIN_WAIT_SHARE) {
        return None;
    }
    let loops = parts.iter().map(|part| {
        let name = &profile.tables.site_names[part.site];
        ((&name.frame.function, name.idiom), part.time().weight)
    });
    let (function, idiom) = ranked(loops).first()?.0;
    let together = used_together(profile, &hotspot, parts, least);
    let evidence = CacheMisses {
        wait,
        footprint: footprint::of(profile, parts),
        caches: profile.run.machine.caches.clone(),
        function: function.clone(),
        idiom,
        used_together: together.unwrap_or_default(),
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

fn tlb_misses_on(
    profile: &Profile,
    stalls: &Stalls<'_>,
    mapping: &DataGroup,
    parts: &[DataSamples<'_>],
) -> Option<(Hotspot, SmallPages)> {
    let wait: Estimate = stalls.estimate_for_tlb(stalls.of_parts(parts), stalls.tlb_part(parts)?)?;
    let hotspot = Hotspot::of(profile, vec![mapping.name(profile, parts)], parts);
    if !stands_out(profile, &hotspot, &wait, MIN_TLB_SHARE) {
        return None;
    }
    let (footprint, page_bytes) = (footprint::of(profile, parts), small_page_bytes(profile));
    Some((hotspot, SmallPages { wait, footprint, page_bytes, huge_pages: huge_pages_for(profile, parts)? }))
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
        let is_hot = hotspot.share_of_processes(profile) >= MIN_REMOTE_SHARE;
        is_hot.then_some((hotspot, RemoteMemory { remote_share, remote }))
    })
}
