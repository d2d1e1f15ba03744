//! One bug can be spread over many objects, so that a probe seldom finds a rival on its very line. The probes of
//! one instruction then add up over all the lines that it uses.

use std::collections::{BTreeMap, BTreeSet};

use physaddr_common::probe::byte_mask;

use crate::analysis::sharing::lines::{JudgedLine, Lines};
use crate::analysis::sharing::thresholds::probes::*;
use crate::analysis::sharing::verdict::{Verdict, bytes_of, target_samples};
use crate::model::chunk::SiteId;
use crate::profile::Profile;
use crate::profile::line::Bytes;

#[derive(Default)]
struct Pool {
    own: f64,
    other: f64,
    /// For each line, the rate of writes to other bytes times how long the line was in use.
    rate_ns: f64,
    span_ns: Option<(u64, u64)>,
    sightings: f64,
    /// Sightings that suggest true sharing or a lock, and all those on lines that were seen often enough to tell.
    in_common: f64,
    judged: f64,
    target_samples: f64,
    /// By position among the judged lines.
    victims: Vec<(usize, Vec<Bytes>)>,
}

impl Pool {
    fn add(&mut self, profile: &Profile, lines: &Lines<'_>, position: usize, site: SiteId) {
        let judged: &JudgedLine<'_> = &lines.judged[position];
        let all = lines.uses_of(judged);
        let (mut probes, mut other, mut victims) = (0.0, 0.0, BTreeSet::new());
        for (key, tally) in all.iter().filter(|(key, _)| key.site == site) {
            let (bytes, changes) =
                (bytes_of(key, profile.line_size), profile.changes.get(key).copied().unwrap_or_default());
            // Under a lock, a thread writes what others write too, or reads beside the lock that it wrote itself.
            let mut is_in_common = false;
            for (rival, _) in all {
                let its_bytes = bytes_of(rival, profile.line_size);
                let is_other_thread = rival.thread != key.thread;
                is_in_common |= its_bytes.written
                    && if bytes.written {
                        is_other_thread && its_bytes.overlaps(bytes)
                    } else {
                        !is_other_thread
                    };
                let has_changed =
                    byte_mask(its_bytes.offset.into(), its_bytes.size) & changes.changed_bytes != 0;
                if its_bytes.written && !its_bytes.overlaps(bytes) && (is_other_thread || has_changed) {
                    victims.extend([bytes, its_bytes]);
                }
            }
            (probes, other) = (probes + f64::from(tally.probes), other + changes.other as f64);
            self.own += changes.own as f64;
            self.sightings += tally.sightings as f64;
            if judged.tally.sightings as f64 >= MIN_SIGHTINGS_PER_THREAD {
                self.judged += tally.sightings as f64;
                self.in_common += if is_in_common { tally.sightings as f64 } else { 0.0 };
            }
        }
        let (first_ns, last_ns) = (judged.line.first_ns, judged.line.seen_ns);
        self.other += other;
        self.rate_ns += other / probes.max(1.0) * last_ns.saturating_sub(first_ns) as f64;
        self.span_ns = Some(
            self.span_ns.map_or((first_ns, last_ns), |span| (span.0.min(first_ns), span.1.max(last_ns))),
        );
        if !victims.is_empty() {
            self.target_samples = self.target_samples.max(target_samples(profile, all) as f64);
            self.victims.push((position, victims.into_iter().collect()));
        }
    }

    fn is_false_sharing(&self) -> bool {
        let span_ns =
            self.span_ns.map_or(0, |(first_ns, last_ns)| last_ns.saturating_sub(first_ns)).max(1) as f64;
        self.victims.len() > 1
            && self.other >= MIN_POOLED_PROBES
            && self.own <= MAX_OWN_OF_EXCLUSIVE * self.other
            && self.in_common < (1.0 - MIN_LOYALTY) * self.judged
            // As many of its lines are being written at any moment as one line would need by itself.
            && self.rate_ns / span_ns >= MIN_FALSE_RATE
            && self.sightings >= MIN_SHARE * self.target_samples
    }
}

/// The positions of the lines that are falsely shared only by this reckoning, each with its contested bytes.
pub fn lines(profile: &Profile, lines: &Lines<'_>) -> Vec<(usize, Vec<Bytes>)> {
    let mut others = BTreeMap::<SiteId, u64>::new();
    profile.changes.iter().for_each(|(key, changes)| *others.entry(key.site).or_default() += changes.other);
    others.retain(|site, other| *site != SiteId(0) && *other as f64 >= MIN_POOLED_PROBES);
    let mut pools = BTreeMap::<SiteId, Pool>::new();
    for (position, line) in lines.judged.iter().enumerate().filter(|_| !others.is_empty()) {
        let uses = Some(lines.uses_of(line)).filter(|uses| uses.len() <= MAX_POOLED_USES).unwrap_or_default();
        let sites: BTreeSet<SiteId> =
            uses.iter().map(|(key, _)| key.site).filter(|site| others.contains_key(site)).collect();
        sites.into_iter().for_each(|site| pools.entry(site).or_default().add(profile, lines, position, site));
    }
    let guilty = pools.into_values().filter(Pool::is_false_sharing).flat_map(|pool| pool.victims);
    guilty.filter(|(position, _)| lines.judged[*position].verdict == Verdict::Unknown).collect()
}
