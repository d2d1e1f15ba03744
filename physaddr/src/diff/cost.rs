//! What two runs cost in CPU time, for the same work.

use serde::Serialize;

use crate::analysis::doubt::Doubt;
use crate::analysis::stalls::Estimate;
use crate::model::facts::Source;
use crate::profile::Profile;

/// Runs this near in length may both have ended at a set time, and so done different amounts of work.
const MAX_FACTOR_OF_SAME_TIME: f64 = 1.1;
const MIN_SHARE_BESIDE_UNMEASURED: f64 = 0.1;
const MAX_UNMEASURED_SHARE: f64 = 0.5;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Both<T> {
    pub old: Option<T>,
    pub new: Option<T>,
}

impl<T> From<[Option<T>; 2]> for Both<T> {
    fn from([old, new]: [Option<T>; 2]) -> Self {
        Self { old, new }
    }
}

/// What the times of a [`Cost`] are for. The first two make them comparable, and the others say why they are not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// One unit of `--work`.
    Work,
    /// The whole command, which is taken to have done the same work.
    Command,
    /// A run is not known to be that of a command from its start to a good end.
    PartOfRun,
    CommandFailed,
    SameDuration,
    /// A run's samples are not all of its CPU time.
    NoCpuTime,
}

/// Its fields are JSON's keys.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cost {
    pub basis: Basis,
    /// NEW's CPU time over OLD's, if they are comparable.
    pub ratio: Option<f64>,
    pub cpu_s: Both<f64>,
    pub stalled_s: Both<f64>,
}

/// What the cost needs of one run.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub profile: &'a Profile,
    pub wait: Option<Estimate>,
    pub doubt: Option<Doubt>,
}

impl Run<'_> {
    fn cpu_s(self) -> Option<f64> {
        let is_whole =
            !matches!(self.doubt, Some(Doubt::Incomplete | Doubt::SeveralRuns | Doubt::SamplesLost));
        let has_time: bool = self.profile.run.source == Source::Timer && self.profile.totals.weight > 0;
        (is_whole && has_time).then_some(self.profile.totals.weight as f64 / 1e9)
    }

    fn has_failed(self) -> bool {
        self.profile.command.as_ref().is_some_and(|own| own.failure().is_some())
    }

    /// Contention and the kernel's time are not measured. A small wait beside much of those says nothing.
    fn stalled_share(self) -> Option<f64> {
        let Estimate { share, high, .. } = self.wait?;
        (share >= MIN_SHARE_BESIDE_UNMEASURED || high - share <= MAX_UNMEASURED_SHARE).then_some(share)
    }

    fn is_whole_command(self) -> bool {
        self.profile
            .command
            .as_ref()
            .is_some_and(|own| own.is_target && own.exit_status == Some(0) && !own.lacks_start)
    }
}

impl Cost {
    /// `work` has the units of work in each run, if they were given.
    pub fn of(runs: [Run<'_>; 2], work: Option<[f64; 2]>) -> Self {
        let [old, new] = runs.map(|run| run.profile);
        let [shorter, longer] =
            [u64::min, u64::max].map(|pick| pick(old.duration_ns, new.duration_ns) as f64);
        // `--all-user` turns paging off. Older formats lack it anyway.
        let is_kernel_in_one: bool = old.has_stall_probes()
            && new.has_stall_probes()
            && old.run.charges_paging != new.run.charges_paging;
        let basis: Basis = match work {
            _ if is_kernel_in_one || runs.iter().any(|run| run.cpu_s().is_none()) => Basis::NoCpuTime,
            Some(_) => Basis::Work,
            None if runs.iter().any(|run| run.has_failed()) => Basis::CommandFailed,
            None if !runs.iter().all(|run| run.is_whole_command()) => Basis::PartOfRun,
            None if longer <= MAX_FACTOR_OF_SAME_TIME * shorter => Basis::SameDuration,
            None => Basis::Command,
        };
        let units: [f64; 2] = work.filter(|_| basis == Basis::Work).unwrap_or([1.0; 2]);
        let cpu_s: [Option<f64>; 2] = [0, 1].map(|side| Some(runs[side].cpu_s()? / units[side]));
        let stalled_s: [Option<f64>; 2] = [0, 1].map(|side| Some(cpu_s[side]? * runs[side].stalled_share()?));
        let ratio: Option<f64> = match (basis, cpu_s) {
            (Basis::Work | Basis::Command, [Some(old), Some(new)]) => Some(new / old),
            _ => None,
        };
        Self { basis, ratio, cpu_s: cpu_s.into(), stalled_s: stalled_s.into() }
    }
}
