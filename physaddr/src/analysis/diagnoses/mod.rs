//! Diagnoses: which data is slow, and why. Each kind has a file that finds its hotspots and their evidence.

pub mod contended;
pub mod hotspot;
pub mod misses;

use rustc_hash::FxHashSet;
use serde::Serialize;

use self::hotspot::Hotspot;
use super::findings::{self, is_ignored};
use super::sharing::Lines;
use super::stalls::{Basis, Estimate, Stalls};
use crate::model::facts::Source;
use crate::profile::Profile;
use crate::profile::line::Use;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    FalseSharing,
    HotCounter,
    Lock,
    TrueSharing,
    CacheMisses,
    SmallPages,
    RemoteMemory,
}

impl Kind {
    /// It shows only while the target runs on two CPUs.
    pub fn is_sharing(self) -> bool {
        matches!(self, Self::FalseSharing | Self::HotCounter | Self::Lock | Self::TrueSharing)
    }

    /// It rests on the measured wait for memory.
    pub fn is_wait(self) -> bool {
        matches!(self, Self::CacheMisses | Self::SmallPages)
    }
}

#[derive(Clone, Debug)]
pub enum Evidence {
    /// The verdicts on its lines say it all.
    FalseSharing,
    HotCounter(contended::HotCounter),
    Lock(contended::ContendedLock),
    /// Plain stores to the same bytes, by this many threads.
    TrueSharing(usize),
    CacheMisses(misses::CacheMisses),
    SmallPages(misses::SmallPages),
    RemoteMemory(misses::RemoteMemory),
}

#[derive(Clone, Debug)]
pub struct Cause {
    pub kind: Kind,
    pub hotspot: Hotspot,
    pub evidence: Evidence,
    /// By `--ignore`.
    pub ignored: bool,
}

impl Cause {
    /// The wait that a perfect fix would end. The cost of contention is not known.
    pub fn wait(&self) -> Option<&Estimate> {
        match &self.evidence {
            Evidence::CacheMisses(misses) => Some(&misses.wait),
            Evidence::SmallPages(pages) => Some(&pages.wait),
            _ => None,
        }
    }

    pub fn cost_share(&self) -> Option<f64> {
        self.wait().filter(|wait| wait.basis == Basis::Probes).map(|wait| wait.share)
    }

    fn rank(&self) -> f64 {
        self.wait().map_or(self.hotspot.share + self.hotspot.asleep_share, |wait| wait.share)
    }
}

/// Causes that have a line in common are one diagnosis, so that the line gets one piece of advice.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// The cause with the most time.
    pub main: Cause,
    pub others: Vec<Cause>,
}

impl Diagnosis {
    pub fn causes(&self) -> impl Iterator<Item = &Cause> {
        [&self.main].into_iter().chain(&self.others)
    }

    pub fn share(&self) -> f64 {
        self.causes().map(|cause| cause.hotspot.share).sum()
    }

    /// The figure that it is listed with.
    pub fn cost_or_share(&self) -> f64 {
        self.main.wait().map_or(self.share(), |wait| wait.share)
    }
}

/// First touches and a watchpoint's hits say nothing of where time goes.
pub fn can_diagnose(profile: &Profile) -> bool {
    !matches!(profile.run.source, Source::Faults | Source::Watch)
}

fn of_kind<T>(kind: Kind, found: Vec<(Hotspot, T)>, evidence: fn(T) -> Evidence) -> Vec<Cause> {
    let cause = |(hotspot, own)| Cause { kind, hotspot, evidence: evidence(own), ignored: false };
    found.into_iter().map(cause).collect()
}

/// Every cause by itself. No two have the same samples of a contended line.
pub fn causes(profile: &Profile, lines: &Lines<'_>, stalls: &Stalls<'_>, ignore: &[String]) -> Vec<Cause> {
    if !can_diagnose(profile) {
        return Vec::new();
    }
    let contention = contended::Candidates::of(profile, lines);
    let mut all: Vec<Cause> = of_kind(Kind::Lock, contention.locks(), Evidence::Lock);
    all.extend(of_kind(Kind::HotCounter, contention.counters(), Evidence::HotCounter));
    all.extend(of_kind(Kind::TrueSharing, contention.stores(), Evidence::TrueSharing));
    all.extend(of_kind(
        Kind::CacheMisses,
        misses::cache_misses(profile, lines, stalls),
        Evidence::CacheMisses,
    ));
    all.extend(of_kind(Kind::SmallPages, misses::small_pages(profile, lines, stalls), Evidence::SmallPages));
    all.extend(of_kind(Kind::RemoteMemory, misses::remote(profile, lines).collect(), Evidence::RemoteMemory));
    for cause in &mut all {
        cause.ignored = cause.hotspot.data.iter().all(|name| is_ignored(ignore, name));
    }

    let counted: FxHashSet<Use> = all.iter().flat_map(|cause| &cause.hotspot.uses).copied().collect();
    for finding in findings::all(lines) {
        let mut uses = Vec::from_iter(finding.iter().flat_map(|line| lines.uses_of(line)).copied());
        uses.retain(|(key, _)| !counted.contains(key));
        let (data, ignored) = findings::data_of(profile, lines, &finding, ignore);
        let hotspot = Hotspot::on_lines(profile, data, &finding, &uses);
        all.push(Cause { kind: Kind::FalseSharing, hotspot, evidence: Evidence::FalseSharing, ignored });
    }
    all.sort_by(|a, b| b.rank().total_cmp(&a.rank()));
    all
}

/// The highest cost first. Where no cost is known, the share stands in for it.
pub fn of(profile: &Profile, lines: &Lines<'_>, stalls: &Stalls<'_>, ignore: &[String]) -> Vec<Diagnosis> {
    let mut groups: Vec<(FxHashSet<usize>, Vec<Cause>)> = Vec::new();
    for cause in causes(profile, lines, stalls, ignore) {
        let own: FxHashSet<usize> = cause.hotspot.lines.iter().copied().collect();
        let mut group = (own.clone(), vec![cause]);
        for (lines, causes) in groups.extract_if(.., |(lines, _)| !lines.is_disjoint(&own)) {
            group.0.extend(lines);
            group.1.extend(causes);
        }
        groups.push(group);
    }
    let mut all: Vec<Diagnosis> = Vec::new();
    for (_, mut others) in groups {
        others.sort_by(|a, b| b.rank().total_cmp(&a.rank()));
        all.push(Diagnosis { main: others.remove(0), others });
    }
    let rank = |diagnosis: &Diagnosis| diagnosis.causes().map(Cause::rank).sum::<f64>();
    all.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
    all
}
