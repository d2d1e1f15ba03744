//! Time on memory that is seldom used twice: cache misses, small pages, and memory on another node.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{Diagnosis, Kind, MAX_FRAMES};
use crate::analysis::charges::{Charge, Subject, by_subject, ranked};
use crate::analysis::footprint::{self, Position};
use crate::analysis::placement::{huge_page_setting, remote_mappings};
use crate::analysis::proposal::{Wishes, propose};
use crate::analysis::sharing::{Lines, Uses};
use crate::analysis::thresholds::diagnoses::*;
use crate::model::chunk::{BackingKind, ProcessId, SiteId};
use crate::model::layout::Layout;
use crate::model::names::Idiom;
use crate::model::text::{percent, short_function, sized};
use crate::profile::Profile;
use crate::profile::line::{LineNumber, Tally, Use};

type Timed<'a> = (&'a Use, &'a Tally);

/// The user's accesses that have time, on lines that are too seldom used to stay in a cache.
fn cold_uses<'a>(profile: &Profile, lines: &Lines<'a>) -> Vec<Timed<'a>> {
    let most = (profile.totals.samples() / SAMPLES_PER_COLD_LINE).max(MAX_CHANCE_SAMPLES);
    let cold =
        lines.judged.iter().filter(|line| line.tally.placed().samples <= most && !line.verdict.is_finding());
    let is_data = |key: &Use| {
        !matches!(profile.tables.mappings[key.mapping].kind, Some(BackingKind::Kernel | BackingKind::Stack))
    };
    let uses = cold.flat_map(|line| lines.uses_of(line)).chain(lines.folded());
    uses.filter(|(key, tally)| tally.placed().samples > 0 && is_data(key)).copied().collect()
}

fn footprint_of<'a>(profile: &Profile, uses: impl Iterator<Item = (&'a Use, u64)>) -> u64 {
    let position = |key: &Use| -> Position {
        let mapping = &profile.tables.mappings[key.mapping];
        match mapping.file.filter(|_| mapping.shared) {
            Some(file) => (FxBuildHasher.hash_one(file), mapping.offset_of(key.virt).0),
            None => (profile.tables.threads[key.thread].process.0.into(), key.virt.0),
        }
    };
    let samples =
        uses.filter(|(key, _)| key.line != LineNumber::FOLDED).map(|(key, samples)| (position(key), samples));
    footprint::bytes(samples.collect(), profile.line_size, profile.fold_error > 0)
}

fn footprint_of_charges(profile: &Profile, charges: &[Charge<'_>]) -> u64 {
    footprint_of(
        profile,
        charges.iter().filter_map(|charge| Some((charge.key?, charge.tally.placed().samples))),
    )
}

fn cache_bytes(profile: &Profile) -> u64 {
    profile.run.machine.caches.last().map_or(MAX_CACHE_BYTES, |last| MAX_CACHE_BYTES.min(*last))
}

fn small_page_bytes(profile: &Profile) -> u64 {
    profile.run.machine.page_size.clamp(4096, 65536)
}

fn is_on_small_page(profile: &Profile, key: &Use) -> bool {
    key.page_size.is_some_and(|size| size.bytes() == small_page_bytes(profile))
}

/// Those with enough cold time to be worth a name. None, if no process has enough cold memory.
fn hot_sites(profile: &Profile, cold: &Uses<'_>) -> FxHashSet<SiteId> {
    let mut sites = FxHashMap::<SiteId, (u64, ProcessId)>::default();
    for (key, tally) in cold {
        sites.entry(key.site).or_insert((0, profile.tables.threads[key.thread].process)).0 +=
            tally.placed().samples;
    }
    let is_hot = |(_, (samples, process)): &(SiteId, (u64, ProcessId))| {
        *samples > MAX_CHANCE_SAMPLES
            && *samples as f64
                >= MIN_SHARE_OF_SITE * profile.totals.by_process.get(process).copied().unwrap_or(0) as f64
    };
    let hot = ranked(sites.into_iter().filter(is_hot).map(|(site, (samples, _))| (site, samples)));
    let is_enough = hot.iter().map(|(_, samples)| samples).sum::<u64>() >= MIN_MISS_SAMPLES;
    hot.into_iter().take(if is_enough { MAX_SITES } else { 0 }).map(|(site, _)| site).collect()
}

/// Sites whose samples have no address at all count for the struct that their types name.
fn hidden<'a>(profile: &Profile) -> impl Iterator<Item = Charge<'a>> {
    let least = (MIN_SHARE_OF_SITE * profile.totals.samples() as f64).max((MAX_CHANCE_SAMPLES + 1) as f64);
    Charge::hidden(profile).filter(move |charge| charge.tally.preceding.samples as f64 >= least)
}

pub fn to_name<'a>(profile: &Profile, lines: &Lines<'a>) -> (Vec<&'a Use>, Vec<SiteId>) {
    let cold = cold_uses(profile, lines);
    let sites = hot_sites(profile, &cold);
    let others = hidden(profile).map(|charge| charge.site).filter(|_| !sites.is_empty()).collect();
    (cold.into_iter().map(|(key, _)| key).filter(|key| sites.contains(&key.site)).collect(), others)
}

pub fn of(profile: &Profile, lines: &Lines<'_>) -> Vec<Diagnosis> {
    let cold = cold_uses(profile, lines);
    let sites = hot_sites(profile, &cold);
    let charges = cold
        .iter()
        .filter(|(key, _)| sites.contains(&key.site))
        .map(|(key, tally)| Charge::of_use(profile, key, tally));
    let (mut diagnoses, mut advised) = (Vec::new(), BTreeSet::<Subject>::new());
    for (subject, charges) in
        by_subject(profile, charges.chain(hidden(profile).filter(|charge| charge.name.is_some())))
    {
        if let Some(diagnosis) = cache_misses(profile, &subject, &charges) {
            advised.extend(
                charges.iter().filter(|_| diagnosis.is_on_small_pages).map(|charge| charge.mapping(profile)),
            );
            diagnoses.push(diagnosis);
        }
    }
    let mut by_mapping = BTreeMap::<Subject, Vec<Charge<'_>>>::new();
    for charge in cold.iter().filter(|(key, _)| is_on_small_page(profile, key)).map(unnamed) {
        by_mapping.entry(charge.mapping(profile)).or_default().push(charge);
    }
    by_mapping.retain(|mapping, _| !advised.contains(mapping));
    diagnoses
        .extend(by_mapping.iter().filter_map(|(mapping, charges)| small_pages(profile, mapping, charges)));
    diagnoses.extend(
        remote_mappings(profile, &lines.uses)
            .iter()
            .filter_map(|(uses, advice)| remote_memory(profile, uses, advice)),
    );
    diagnoses
}

fn unnamed<'a>((key, tally): &Timed<'a>) -> Charge<'a> {
    Charge { site: key.site, key: Some(key), tally: **tally, name: None }
}

/// The use with a source file that has the most time, since that tells the language.
fn busiest<'a>(profile: &Profile, charges: &[Charge<'a>]) -> Option<&'a Use> {
    let rank = |charge: &&Charge<'_>| {
        (profile.tables.site_names[charge.site].frame.file.is_some(), charge.tally.placed().weight)
    };
    charges.iter().filter(|charge| charge.key.is_some()).max_by_key(rank)?.key
}

fn cache_misses(profile: &Profile, subject: &Subject, charges: &[Charge<'_>]) -> Option<Diagnosis> {
    let addressed: u64 = charges
        .iter()
        .filter(|charge| charge.key.is_some())
        .map(|charge| charge.tally.placed().samples)
        .sum();
    let footprint = (addressed >= MIN_MISS_SAMPLES)
        .then(|| footprint_of_charges(profile, charges))
        .filter(|bytes| *bytes > cache_bytes(profile))?;
    let weight_of = |charge: &Charge<'_>| charge.tally.placed().weight;
    let least =
        (MIN_SHARE_OF_HOT_FIELD * charges.iter().map(|charge| weight_of(charge) as f64).sum::<f64>()) as u64;
    let names = charges
        .iter()
        .filter_map(|charge| Some((charge.name.as_ref()?.without_indices().to_string(), weight_of(charge))));
    let mut data: Vec<Arc<str>> = ranked(names)
        .into_iter()
        .filter(|(_, weight)| *weight >= least)
        .take(MAX_FRAMES)
        .map(|(name, _)| name.into())
        .collect();
    data.extend(data.is_empty().then(|| subject.name(profile, charges[0].name.as_deref())));
    let mut diagnosis = Some(Diagnosis::of(profile, Kind::CacheMisses, data, charges))
        .filter(|own| own.own_share(profile) >= MIN_MISS_SHARE)?;
    diagnosis.footprint_bytes = Some(footprint);

    let caches: Vec<String> = profile.run.machine.caches.iter().map(|bytes| sized(*bytes)).collect();
    let held =
        if caches.is_empty() { String::new() } else { format!("; the caches hold {}", caches.join(", ")) };
    diagnosis.evidence = format!("The accesses are spread over about {}{held}.", sized(footprint));
    let names = &profile.tables.site_names;
    let idioms = charges
        .iter()
        .map(|charge| ((&names[charge.site].frame.function, names[charge.site].idiom), weight_of(charge)));
    let (function, idiom) = ranked(idioms).first()?.0;
    let place = function
        .as_deref()
        .map(|function| format!("In {}, e", short_function(function)))
        .unwrap_or("E".into());
    let general = match idiom {
        Some(Idiom::Chain) => {
            diagnosis.evidence += &format!(" {place}ach load waits for the one before.");
            "Nothing can prefetch a chain: keep its nodes in order of use, or follow several chains at once."
        }
        Some(Idiom::Stride(bytes)) => {
            diagnosis.evidence += &format!(" {place}ach round steps {} bytes further.", bytes.unsigned_abs());
            "Keep what the loop reads in a dense array of its own, or do more in each pass over it."
        }
        _ => "Make the data smaller, use it in order of address, or prefetch it some accesses ahead.",
    };
    let mut advice: Vec<String> = vec![general.into()];
    if let Some((layout, _)) = diagnosis.layout.clone()
        && let Some(together) = read_together(profile, &layout, charges, least)
    {
        let names: Vec<&str> = together.iter().map(|member| &*layout.members[*member].name).collect();
        diagnosis.evidence +=
            &format!(" {} are used together, and lie on different lines.", names.join(" and "));
        advice.insert(0, format!("Move {} beside {}.", names[1..].join(" and "), names[0]));
        diagnosis.proposal = propose(&layout, &Wishes { together, ..Wishes::default() }, profile.line_size);
    }
    let on_small_pages =
        charges.iter().filter(|charge| charge.key.is_some_and(|key| is_on_small_page(profile, key)));
    let is_mostly_small =
        2 * on_small_pages.map(|charge| charge.tally.placed().samples).sum::<u64>() > addressed;
    if let Some(setting) = huge_page_setting(profile, busiest(profile, charges)?).filter(|_| is_mostly_small)
    {
        advice.push(format!("It is on small pages; for huge ones, {setting}."));
        diagnosis.is_on_small_pages = true;
    }
    diagnosis.advice = advice.join(" ");
    Some(diagnosis)
}

/// The hot members that the hottest function uses, if they would fit in one line and cannot be in one now.
fn read_together(
    profile: &Profile,
    layout: &Layout,
    charges: &[Charge<'_>],
    least: u64,
) -> Option<Vec<usize>> {
    let weights =
        charges.iter().map(|charge| (&charge.frame(profile).function, charge.tally.placed().weight));
    let function = ranked(weights).first()?.0;
    let own = charges.iter().filter(|charge| charge.frame(profile).function == *function);
    let members =
        ranked(own.filter_map(|charge| Some((charge.holder(profile)?.2, charge.tally.placed().weight))));
    let mut hot: Vec<usize> = members
        .into_iter()
        .filter(|(member, weight)| *weight >= least && *member < layout.members.len())
        .map(|(member, _)| member)
        .collect();
    hot.sort_by_key(|member| layout.members[*member].offset);
    let (first, last) = (&layout.members[*hot.first()?], &layout.members[*hot.last()?]);
    let bytes = hot.iter().map(|member| layout.members[*member].size).fold(0, u64::saturating_add);
    (hot.len() > 1 && bytes <= profile.line_size && last.end() - first.offset > profile.line_size)
        .then_some(hot)
}

fn small_pages(profile: &Profile, mapping: &Subject, charges: &[Charge<'_>]) -> Option<Diagnosis> {
    let page = small_page_bytes(profile);
    let mut diagnosis = Diagnosis::of(profile, Kind::SmallPages, vec![mapping.name(profile, None)], charges);
    if diagnosis.samples < MIN_MISS_SAMPLES || diagnosis.own_share(profile) < MIN_PLACEMENT_SHARE {
        return None;
    }
    // A TLB serves one process at a time.
    let (process, _) = diagnosis.samples_by_process.iter().max_by_key(|(_, samples)| **samples)?;
    let uses = charges.iter().filter_map(|charge| Some((charge.key?, charge.tally.placed().samples)));
    let is_seen = |key: &Use| {
        profile.tables.mappings[key.mapping].shared || profile.tables.threads[key.thread].process == *process
    };
    let footprint = Some(footprint_of(profile, uses.filter(|(key, _)| is_seen(key))))
        .filter(|bytes| bytes / page >= MIN_PAGES_PAST_TLB)?;
    diagnosis.evidence = format!(
        "The time is spread over about {} of {}K pages, which is more than a TLB covers.",
        sized(footprint),
        page >> 10
    );
    diagnosis.advice =
        format!("Use huge pages: {}.", huge_page_setting(profile, busiest(profile, charges)?)?);
    Some(diagnosis)
}

fn remote_memory(profile: &Profile, uses: &Uses<'_>, advice: &str) -> Option<Diagnosis> {
    let is_remote =
        |(key, _): &&Timed<'_>| key.cpu_node.zip(key.place.node).is_some_and(|(cpu, memory)| cpu != memory);
    let charges: Vec<Charge<'_>> = uses.iter().filter(is_remote).map(unnamed).collect();
    let name = charges.first()?.mapping(profile).name(profile, None);
    let mut diagnosis = Diagnosis::of(profile, Kind::RemoteMemory, vec![name], &charges);
    let all: u64 = uses.iter().map(|(_, tally)| tally.placed().samples).sum();
    diagnosis.evidence = format!(
        "{} of its time is from a CPU on another node than the memory's, cache hits included.",
        percent(diagnosis.samples as f64 / all.max(1) as f64)
    );
    diagnosis.advice = format!("It {advice}.");
    (diagnosis.own_share(profile) >= MIN_PLACEMENT_SHARE).then_some(diagnosis)
}
