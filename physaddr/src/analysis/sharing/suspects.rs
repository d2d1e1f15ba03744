//! The lines that `--confirm` should watch.

use std::collections::BTreeMap;

use physaddr_common::arch::is_kernel;

use super::lines::{JudgedLine, Lines};
use super::thresholds::MIN_SHARE;
use crate::model::suspect::Suspect;
use crate::profile::Profile;
use crate::profile::line::Tally;

/// Each hit traps, so a line that has not been seen to change hands is watched for no longer than this in all.
const MAX_ARMED_NS: u64 = 60_000_000;
/// For the same reason, only this many lines are watched in each round.
const MAX_SUSPECTS: usize = 4;
/// A plain store seldom stalls where it stands, so a line is hot too if this many samples in 100 witnessed it.
const MIN_PERCENT_SEEN_OF_HOT: u64 = 5;

fn busiest_first<K: Ord>(counts: BTreeMap<K, u64>) -> Vec<K> {
    let mut counts: Vec<(K, u64)> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    counts.into_iter().map(|(key, _)| key).collect()
}

/// Any hot line is worth watching, whatever its verdict: sampling may never have seen the store that makes it shared.
pub fn of(profile: &Profile) -> Vec<Suspect> {
    let lines = Lines::of(profile);
    let is_due = |line: &&JudgedLine<'_>| {
        let is_settled = line.detail.as_ref().is_some_and(|detail| detail.confirmed == Some(true));
        let armed_ns = profile.handoffs.get(&line.line.number).map_or(0, |handoffs| handoffs.armed_ns);
        let is_hot = line.tally.weight as f64 / profile.totals.weight.max(1) as f64 >= MIN_SHARE
            || line.tally.times_seen * 100 >= profile.totals.samples() * MIN_PERCENT_SEEN_OF_HOT;
        !is_settled && armed_ns < MAX_ARMED_NS && (is_hot || line.verdict.is_finding())
    };
    let describe = |line: &JudgedLine<'_>| {
        let mut words: BTreeMap<u64, u64> = (0..profile.line_size).step_by(8).map(|word| (word, 0)).collect();
        let (mut addresses, mut mappings) = (BTreeMap::new(), BTreeMap::new());
        for (key, Tally { times_seen, .. }) in
            lines.uses_of(line).iter().filter(|(key, _)| !is_kernel(key.virt.0))
        {
            *words.entry(key.virt.0 % profile.line_size / 8 * 8).or_default() += times_seen;
            *addresses.entry(key.virt.align_down(profile.line_size)).or_default() += times_seen;
            mappings.insert(key.virt.align_down(profile.line_size), key.mapping);
        }
        let addresses: Vec<_> =
            busiest_first(addresses).into_iter().map(|virt| (mappings[&virt], virt)).collect();
        let phys = line.line.phys.filter(|_| !addresses.is_empty())?;
        Some(Suspect { phys, line_size: profile.line_size, addresses, words: busiest_first(words) })
    };
    let mut due: Vec<&JudgedLine<'_>> = lines.judged.iter().filter(is_due).collect();
    due.sort_by_key(|line| profile.handoffs.contains_key(&line.line.number));
    due.into_iter().filter_map(describe).take(MAX_SUSPECTS).collect()
}
