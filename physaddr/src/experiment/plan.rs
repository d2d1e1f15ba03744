//! The experiments that a profile's diagnoses suggest.

use crate::analysis::diagnoses::Kind;
use crate::analysis::doubt::WaitDoubt;
use crate::analysis::locks::{has_two_takers, is_lock_code};
use crate::analysis::samples::share;
use crate::analysis::sharing::Verdict;
use crate::model::names::Idiom;
use crate::profile::Profile;
use crate::profile::line::Use;
use crate::report::{DiagnosisRow, Report};
use crate::runtime::settings::Goal;

/// Less time in spin-wait loops, or waiting for memory, moves a ratio by no more than its noise.
const MIN_SHARE_OF_SPINNING: f64 = 0.05;
const MIN_SHARE_OF_WAIT: f64 = 0.1;
/// A probe stops a lock's holder. If this many see the line taken again and again and left unchanged, its waiters spin.
const MIN_RATE_OF_SPIN_LOCK: f64 = 0.5;

/// A reason that a ratio may not be the gain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Caveat {
    /// One CPU ends this too, and padding does not.
    TrueSharing,
    Spinning,
    ResizedPool,
    /// Much of the saving is in the kernel.
    KernelTime,
    SiblingThreads,
    SharedBandwidth,
    /// A run with the change takes longer after one without it, and such runs were not counted.
    SlowStart,
    /// The elapsed time changed as if the work were fixed.
    Metric,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// With what the profile and the machine show that could mislead it.
    OneCpu(Vec<Caveat>),
    Setting(Goal),
    User,
}

/// Names and values.
pub type Variables = Vec<(String, String)>;

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub change: Change,
    pub diagnosis: Option<Kind>,
    pub env: Variables,
}

impl Plan {
    pub fn of_user(env: Variables) -> Self {
        Self { change: Change::User, diagnosis: None, env }
    }

    /// The libraries in its `LD_PRELOAD`.
    pub fn preloads(&self) -> Vec<String> {
        let lists = self.env.iter().filter(|(name, _)| name == "LD_PRELOAD");
        lists
            .flat_map(|(_, list)| list.split([':', ' ']))
            .filter(|path| !path.is_empty())
            .map(str::to_owned)
            .collect()
    }

    /// One for each setting, in the order of the diagnoses, and then one for all sharing. `has_siblings` says that
    /// some of the command's CPUs are threads of one core.
    pub fn all(profile: &Profile, report: &Report, has_siblings: bool) -> Vec<Self> {
        let mut plans: Vec<Self> = Vec::new();
        for DiagnosisRow { diagnosis, advice, .. } in &report.diagnoses {
            let Some(setting) = &advice.setting else { continue };
            let env: Variables =
                setting.variables.iter().map(|own| (own.name.to_owned(), own.value.clone())).collect();
            if plans.iter().all(|plan| plan.env != env) {
                plans.push(Self {
                    change: Change::Setting(setting.goal),
                    diagnosis: Some(diagnosis.main.kind),
                    env,
                });
            }
        }
        plans.extend(one_cpu(profile, report, has_siblings));
        plans
    }
}

fn share_of_pauses(profile: &Profile) -> f64 {
    let sites = profile.coverage.sites.iter();
    let after_pause = sites.filter(|(id, _)| profile.tables.site_names[**id].idiom == Some(Idiom::Spin));
    share(profile, after_pause.map(|(_, site)| site.off_memory_weight).fold(0, u64::saturating_add))
}

fn rate_of_silent_probes(profile: &Profile, uses: &[&Use]) -> f64 {
    let silent: u64 = uses.iter().filter_map(|key| Some(profile.changes.get(key)?.silent)).sum();
    let probes: u64 = uses.iter().filter_map(|key| Some(u64::from(profile.uses.get(key)?.probes))).sum();
    silent as f64 / probes.max(1) as f64
}

fn one_cpu(profile: &Profile, report: &Report, has_siblings: bool) -> Option<Plan> {
    let causes = || report.diagnoses.iter().flat_map(|row| row.diagnosis.causes());
    let sharing: Vec<Kind> = causes().map(|cause| cause.kind).filter(|kind| kind.is_sharing()).collect();
    // Threads that keep step with each other can leave contended lines with no verdict.
    if sharing.is_empty() && !matches!(report.wait_doubt, Some(WaitDoubt::Contended(_))) {
        return None;
    }
    let diagnosis: Option<Kind> =
        sharing.iter().find(|own| **own == Kind::FalseSharing).or(sharing.first()).copied();
    // Each of a line's many locks may be too seldom contended for a diagnosis of its own.
    let uses =
        causes().filter(|cause| cause.kind == Kind::FalseSharing).flat_map(|cause| &cause.hotspot.uses);
    let of_locks: Vec<&Use> = uses.filter(|key| is_lock_code(profile, key.site)).collect();
    let has_shared_locks: bool = has_two_takers(profile, of_locks.iter().copied());
    let is_mixed: bool = has_shared_locks
        || sharing.iter().any(|own| *own != Kind::FalseSharing)
        || report.findings.iter().any(|finding| finding.verdict == Verdict::Mixed);
    let spins: bool = share_of_pauses(profile) >= MIN_SHARE_OF_SPINNING
        || (has_shared_locks && rate_of_silent_probes(profile, &of_locks) >= MIN_RATE_OF_SPIN_LOCK);
    let waiting: f64 = report.memory_stall.map_or(0.0, |wait| wait.share);
    let caveats = [
        (Caveat::TrueSharing, diagnosis == Some(Kind::FalseSharing) && is_mixed),
        (Caveat::Spinning, spins),
        (Caveat::SiblingThreads, has_siblings),
        (Caveat::SharedBandwidth, waiting >= MIN_SHARE_OF_WAIT),
    ];
    let caveats: Vec<Caveat> =
        caveats.into_iter().filter(|(_, applies)| *applies).map(|(own, _)| own).collect();
    Some(Plan { change: Change::OneCpu(caveats), diagnosis, env: Vec::new() })
}
