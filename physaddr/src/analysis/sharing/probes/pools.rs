//! One bug can be spread over so many objects that a probe seldom finds a writer on its very line. The probes of one
//! instruction then add up over all the lines that it uses.

use physaddr_common::abi::Op;
use rustc_hash::{FxHashMap, FxHashSet};

use super::fields::{Access, Field, Fields};
use crate::analysis::sharing::evidence::{Uses, process_samples, total};
use crate::analysis::sharing::rate::Rate;
use crate::analysis::sharing::thresholds::*;
use crate::model::chunk::SiteId;
use crate::profile::Profile;
use crate::profile::line::{Bytes, Line};

#[derive(Default)]
struct Pool {
    /// Probes that saw the instruction's own bytes change, and other bytes.
    own: f64,
    other: f64,
    /// For each line, the rate of writes to other bytes times how long the line was in use.
    rate_ns: f64,
    span_ns: Option<(u64, u64)>,
    times_seen: f64,
    /// Of the observations on lines that were seen several times: all, and those that show no lock or second writer.
    judged: f64,
    exclusive: f64,
    contested_lines: usize,
    process_samples: f64,
}

/// The fields beside the access that another thread was seen to write.
fn rivals<'a>(fields: &'a Fields<'_>, access: &'a Access<'_>) -> impl Iterator<Item = &'a Field> {
    fields.written().filter(|other| {
        let is_by_another =
            other.writes_by_others(access.tid) > 0.0 || other.mask & access.changes.changed_bytes != 0;
        other.mask & fields.all[access.field].mask == 0 && is_by_another
    })
}

/// Under a lock, a thread writes what others write too, or reads beside the word that it wrote to take the lock.
fn is_exclusive(fields: &Fields<'_>, access: &Access<'_>) -> bool {
    let own: u64 = fields.all[access.field].mask;
    match access.op {
        Op::Read => fields.written().all(|other| !other.writers.contains_key(&access.tid)),
        _ => fields.written().all(|other| other.mask & own == 0 || other.writes_by_others(access.tid) == 0.0),
    }
}

impl Pool {
    fn add(&mut self, line: &Line, fields: &Fields<'_>, site: SiteId, is_well_seen: bool) {
        let (mut probes, mut other, mut is_contested) = (0.0, 0.0, false);
        for access in fields.accesses.iter().filter(|access| access.site == site) {
            let times_seen = access.tally.times_seen as f64;
            probes += f64::from(access.tally.probes);
            other += access.changes.other as f64;
            is_contested |= rivals(fields, access).next().is_some();
            self.own += access.changes.own as f64;
            self.times_seen += if access.can_stall { times_seen } else { 0.0 };
            if is_well_seen {
                self.judged += times_seen;
                self.exclusive += if is_exclusive(fields, access) { times_seen } else { 0.0 };
            }
        }
        let (first_ns, last_ns) = self.span_ns.unwrap_or((line.first_ns, line.seen_ns));
        self.span_ns = Some((first_ns.min(line.first_ns), last_ns.max(line.seen_ns)));
        self.rate_ns += other / probes.max(1.0) * line.seen_ns.saturating_sub(line.first_ns) as f64;
        self.other += other;
        self.contested_lines += usize::from(is_contested);
    }

    fn is_false_sharing(&self) -> bool {
        let (first_ns, last_ns) = self.span_ns.unwrap_or_default();
        self.contested_lines > 1
            && Rate::of(self.own, self.own + self.other).is_surely_below(MIN_OWN_OF_SHARED)
            && self.exclusive > MIN_AGREEMENT * self.judged
            // As many of its lines are being written at any moment as one line would need by itself.
            && self.rate_ns >= MIN_FALSE_RATE * last_ns.saturating_sub(first_ns).max(1) as f64
            && self.times_seen >= MIN_SHARE * self.process_samples
    }
}

/// The instructions that suffer false sharing over all their lines together.
pub struct Pools(FxHashSet<SiteId>);

impl Pools {
    pub fn of<'a>(profile: &Profile, lines: impl Iterator<Item = (&'a Line, &'a Uses<'a>)>) -> Self {
        let mut writes = FxHashMap::<SiteId, u64>::default();
        profile
            .changes
            .iter()
            .for_each(|(key, changes)| *writes.entry(key.site).or_default() += changes.other);
        writes.retain(|site, writes| *site != SiteId(0) && *writes >= MIN_EVIDENCE);
        let mut pools = FxHashMap::<SiteId, Pool>::default();
        for (line, uses) in
            lines.filter(|(_, uses)| uses.iter().any(|(key, _)| writes.contains_key(&key.site)))
        {
            let is_well_seen = total(uses).times_seen as f64 >= MIN_EVENTS;
            for fields in Fields::of(profile, uses) {
                let sites: FxHashSet<SiteId> = fields.accesses.iter().map(|access| access.site).collect();
                for site in sites.into_iter().filter(|site| writes.contains_key(site)) {
                    let pool = pools.entry(site).or_default();
                    pool.add(line, &fields, site, is_well_seen);
                    pool.process_samples = pool.process_samples.max(process_samples(profile, uses));
                }
            }
        }
        Self(pools.into_iter().filter(|(_, pool)| pool.is_false_sharing()).map(|(site, _)| site).collect())
    }

    /// The bytes of this line that those instructions contend for.
    pub fn contested(&self, profile: &Profile, uses: &Uses<'_>) -> Vec<Bytes> {
        let mut contested: Vec<Bytes> = Vec::new();
        if uses.iter().any(|(key, _)| self.0.contains(&key.site)) {
            for fields in Fields::of(profile, uses) {
                for access in fields.accesses.iter().filter(|access| self.0.contains(&access.site)) {
                    let own: Bytes = fields.all[access.field].bytes();
                    contested.extend(rivals(&fields, access).flat_map(|rival| [own, rival.bytes()]));
                }
            }
        }
        contested
    }
}
