//! The wait for memory as pprof and Prometheus have it: by access, and by process.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::analysis::samples::DataSamples;
use crate::analysis::sharing::Lines;
use crate::analysis::stalls::{Stalls, Wait};
use crate::model::chunk::{ProcessId, SiteId};
use crate::profile::Profile;

#[derive(Clone, Debug)]
pub struct StalledAccess {
    pub site: SiteId,
    /// The data's name, or else its mapping's.
    pub data: Arc<str>,
    pub weight: u64,
}

/// `None` if the wait was not measured. With `has_all_samples`, those with no address count too.
pub fn stalled_accesses(
    profile: &Profile,
    lines: &Lines<'_>,
    has_all_samples: bool,
) -> Option<Vec<StalledAccess>> {
    let stalls = Stalls::of(profile, lines);
    stalls.basis.ok()?;
    let others = if has_all_samples { DataSamples::without_address(profile) } else { Vec::new() };
    let shown = lines.uses.iter().filter(|(key, _)| !key.place.is_hidden);
    let mut accesses: Vec<StalledAccess> = Vec::new();
    for part in shown.map(|entry| DataSamples::of_use(profile, entry)).chain(others) {
        if let weight @ 1.. = stalls.of_part(&part).waited as u64 {
            let data: Arc<str> = match part.name {
                Some(name) => name.to_string().into(),
                None => part.mapping(profile).name(profile, &[]),
            };
            accesses.push(StalledAccess { site: part.site, data, weight });
        }
    }
    accesses.sort_by_key(|access| access.site);
    Some(accesses)
}

/// Samples with no address count for the processes in which their instruction was probed.
pub fn stalled_processes(profile: &Profile, stalls: &Stalls<'_>) -> BTreeMap<ProcessId, Wait> {
    let mut waits = BTreeMap::<ProcessId, Wait>::new();
    for (key, tally) in
        profile.all_uses().filter(|(_, tally)| stalls.basis.is_ok() && tally.placed().samples > 0)
    {
        *waits.entry(profile.tables.threads[key.thread].process).or_default() += stalls.of_use(key, tally);
    }
    for part in DataSamples::without_address(profile) {
        let whole: Wait = stalls.of_part(&part);
        for (process, fraction) in stalls.processes_at(part.site) {
            let own: &mut Wait = waits.entry(process).or_default();
            own.waited += whole.waited * fraction;
            own.from_dram += whole.from_dram * fraction;
        }
    }
    waits
}
