//! Two accesses can share a line only if they happen in the same windows. So a line whose block is freed and used again
//! has two *lives*, and each is judged and shown by itself.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::evidence::{Uses, has_one_thread, total};
use super::probes::{changes, has_silent_writes};
use super::rate::Rate;
use super::thresholds::{MIN_EVENTS, MIN_EVIDENCE, MIN_FALSE_RATE, MIN_TRUE_RATE};
use crate::analysis::names::data_name;
use crate::profile::Profile;
use crate::profile::line::{Tally, Use};
use crate::profile::windows::Windows;

type Life<'a> = Vec<(&'a Use, &'a Tally)>;

/// The probes that may have seen another CPU write.
fn writes_seen(profile: &Profile, uses: &Uses<'_>) -> u64 {
    uses.iter().filter_map(|(key, _)| profile.changes.get(key)).map(|seen| seen.changed + seen.silent).sum()
}

fn is_contended(profile: &Profile, uses: &Uses<'_>) -> bool {
    let (seen, tally) = (changes(profile, uses), total(uses));
    has_silent_writes(&seen, tally)
        || Rate::of(seen.changed as f64, tally.probes.into()).is_surely_at_least(MIN_TRUE_RATE)
}

/// A gap between the windows of a seldom sampled access is chance, so it is filled in.
fn windows_in_use(tally: Tally) -> Windows {
    let is_dense = tally.times_seen as f64 >= MIN_EVENTS * f64::from(tally.windows.count());
    if is_dense { tally.windows } else { tally.windows.without_gaps() }
}

/// Puts the sorted uses of each contended life side by side, and all the others after them. Gives the length of each part.
pub fn split(profile: &Profile, uses: &mut Uses<'_>) -> Vec<usize> {
    // Where the memory limit has dropped some uses, it is not known which life they were in.
    let is_whole = uses.first().is_some_and(|(key, _)| !profile.dropped_uses.contains_key(&key.line));
    if !is_whole || writes_seen(profile, uses) < MIN_EVIDENCE {
        return vec![uses.len()];
    }
    let (mut quiet, others) = without_other_types(profile, accesses(profile, uses));
    let mut lives: Vec<Life<'_>> = Vec::new();
    for life in by_time(others) {
        if !is_contended(profile, &life) {
            quiet.extend(life);
        } else if let Some(earlier) = lives.iter_mut().find(|earlier| is_same_data(profile, earlier, &life)) {
            earlier.extend(life);
        } else {
            lives.push(life);
        }
    }
    lives.push(quiet);
    let parts =
        lives.iter().enumerate().flat_map(|(part, life)| life.iter().map(move |(key, _)| (*key, part)));
    let parts: FxHashMap<&Use, usize> = parts.collect();
    uses.sort_by_key(|(key, _)| parts[key]);
    lives.iter().map(Vec::len).filter(|length| *length > 0).collect()
}

/// Code changes while data stays, as when a JIT compiles a method. Bytes with no name go by their thread.
fn is_same_data(profile: &Profile, first: &Uses<'_>, second: &Uses<'_>) -> bool {
    let identity = |(key, _): &(&Use, &Tally)| (key.virt, data_name(profile, key).ok_or(key.thread));
    let known: FxHashSet<_> = first.iter().map(identity).collect();
    second.iter().any(|own| known.contains(&identity(own)))
}

fn is_quiet(profile: &Profile, uses: &Uses<'_>) -> bool {
    Rate::of(writes_seen(profile, uses) as f64, total(uses).probes.into()).is_surely_below(MIN_FALSE_RATE)
}

/// The uses by instruction and address, busiest first. Threads come and go, so they stay together unless one had the
/// line to itself.
fn accesses<'a>(profile: &Profile, uses: &Uses<'a>) -> Vec<Life<'a>> {
    let mut accesses = BTreeMap::<_, Life<'a>>::new();
    for own in uses.chunk_by(|(first, _), (second, _)| first.is_same_but_for_placement(second)) {
        let (key, _) = own[0];
        let code = profile.tables.sites[key.site].code;
        accesses.entry((code, key.virt, is_quiet(profile, own))).or_default().extend(own);
    }
    let mut accesses: Vec<Life<'a>> = accesses.into_values().collect();
    accesses.sort_by_cached_key(|access| Reverse(total(access).times_seen));
    accesses
}

/// A block can change hands many times in one window. Its types then tell: a thread that had some bytes to itself, as a
/// field of another type than the one that is contended there, was in another life. Gives its uses, and the other accesses.
fn without_other_types<'a>(profile: &Profile, accesses: Vec<Life<'a>>) -> (Life<'a>, Vec<Life<'a>>) {
    let type_of = |access: &Life<'a>| {
        let (key, _) = access.first()?;
        data_name(profile, key).filter(|name| name.has_field()).map(|name| (key.virt, &name.root))
    };
    let contended: BTreeMap<_, _> = accesses
        .iter()
        .filter(|own| is_contended(profile, own) && !is_quiet(profile, own))
        .filter_map(type_of)
        .collect();
    let (apart, others): (Vec<Life<'a>>, Vec<Life<'a>>) = accesses.into_iter().partition(|access| {
        let is_other_type = type_of(access)
            .is_some_and(|(virt, own)| contended.get(&virt).is_some_and(|other| *other != own));
        is_other_type && is_quiet(profile, access) && has_one_thread(profile, access)
    });
    (apart.concat(), others)
}

fn by_time<'a>(accesses: Vec<Life<'a>>) -> Vec<Life<'a>> {
    // The busiest access of a life gives it its windows. One that was hardly seen starts none.
    let mut lives: Vec<(Windows, Life<'a>)> = Vec::new();
    for access in accesses {
        let tally: Tally = total(&access);
        let windows: Windows = windows_in_use(tally);
        let nearest = lives.iter_mut().rev().max_by_key(|(life, _)| life.common(windows));
        match nearest {
            Some((life, members))
                if tally.times_seen < MIN_EVIDENCE
                    || 2 * life.common(windows) > life.count().min(windows.count()) =>
            {
                members.extend(access);
            }
            _ => lives.push((windows, access)),
        }
    }
    lives.into_iter().map(|(_, members)| members).collect()
}
