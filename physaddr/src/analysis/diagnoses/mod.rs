//! Diagnoses: which data is slow, why, and what to change. None promises a speed-up, since a share of time is not a cost.

mod contended;
mod misses;
mod sharing;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::charges::{Charge, hottest_code};
use super::proposal::Proposal;
use super::report::{Access, Caller, Finding, LineRow, TypeField};
use super::sharing::Lines;
use super::types;
use crate::model::chunk::{ProcessId, SiteId};
use crate::model::facts::Source;
use crate::model::layout::Layout;
use crate::model::names::Frame;
use crate::profile::Profile;
use crate::profile::coverage::Time;
use crate::profile::line::{Tally, Use};

pub use self::contended::atomic_uses;

const MAX_FRAMES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    FalseSharing,
    HotCounter,
    Lock,
    CacheMisses,
    SmallPages,
    RemoteMemory,
}

impl Kind {
    pub fn words(self) -> &'static str {
        ["false sharing", "hot counter", "contended lock", "cache misses", "small pages", "remote memory"]
            [self as usize]
    }

    /// It shows only while the target runs on two CPUs.
    pub fn is_sharing(self) -> bool {
        self <= Self::Lock
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    pub kind: Kind,
    pub share: f64,
    pub samples: u64,
    /// The names of the data, or of its mapping.
    pub data: Vec<Arc<str>>,
    pub code: Vec<Frame>,
    pub evidence: String,
    pub advice: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footprint_bytes: Option<u64>,
    pub proposal: Option<Proposal>,
    /// By `--ignore`.
    pub ignored: bool,
    /// The struct, with the heat of each member.
    #[serde(skip)]
    pub layout: Option<(Arc<Layout>, Vec<TypeField>)>,
    /// For sharing: the hottest line, and the accesses to it that are the trouble.
    #[serde(skip)]
    pub line: Option<(Box<LineRow>, Vec<Access>)>,
    #[serde(skip)]
    pub callers: Vec<Caller>,
    /// Cache misses on small pages have that diagnosis's advice too.
    #[serde(skip)]
    pub is_on_small_pages: bool,
    #[serde(skip)]
    pub samples_by_process: BTreeMap<ProcessId, u64>,
    /// The share, plus any time asleep.
    #[serde(skip)]
    pub rank: f64,
}

impl Diagnosis {
    /// With the time and the code of `charges`, and nothing said yet.
    fn of(profile: &Profile, kind: Kind, data: Vec<Arc<str>>, charges: &[Charge<'_>]) -> Self {
        let Time { samples, weight } = charges.iter().map(|charge| charge.tally).sum::<Tally>().placed();
        let share = weight as f64 / profile.totals.weight.max(1) as f64;
        let mut samples_by_process = BTreeMap::<ProcessId, u64>::new();
        for (key, tally) in charges.iter().filter_map(|charge| Some((charge.key?, charge.tally))) {
            *samples_by_process.entry(profile.tables.threads[key.thread].process).or_default() +=
                tally.placed().samples;
        }
        let busiest = charges
            .iter()
            .max_by_key(|charge| (charge.holder(profile).is_some(), charge.tally.placed().weight));
        let layout = busiest.and_then(|charge| charge.holder(profile)).map(|(holder, layout, _)| {
            let is_in_it = |charge: &&Charge<'_>| {
                charge.holder(profile).is_some_and(|(own, ..)| own.layout == holder.layout)
            };
            (layout.clone(), types::fields(profile, Some(layout), charges.iter().filter(is_in_it)))
        });
        Self {
            kind,
            share,
            samples,
            data,
            code: hottest_code(profile, charges, MAX_FRAMES),
            evidence: String::new(),
            advice: String::new(),
            footprint_bytes: None,
            proposal: None,
            ignored: false,
            layout,
            line: None,
            callers: Vec::new(),
            is_on_small_pages: false,
            samples_by_process,
            rank: share,
        }
    }

    /// Of all the samples of its own processes, so that a small program on a busy machine is not overlooked.
    fn own_share(&self, profile: &Profile) -> f64 {
        let all: u64 =
            self.samples_by_process.keys().filter_map(|process| profile.totals.by_process.get(process)).sum();
        self.samples as f64 / all.max(1) as f64
    }

    pub fn is_of(&self, kind: Kind) -> bool {
        self.kind == kind || (kind == Kind::SmallPages && self.is_on_small_pages)
    }
}

/// First touches and a watchpoint's hits say nothing of where time goes.
pub fn can_diagnose(profile: &Profile) -> bool {
    !matches!(profile.run.source, Source::Faults | Source::Watch)
}

/// The uses and the other sites whose names [`of`] needs, beside those of the findings.
pub fn to_name<'a>(profile: &Profile, lines: &Lines<'a>) -> (Vec<&'a Use>, Vec<SiteId>) {
    if !can_diagnose(profile) {
        return Default::default();
    }
    let (mut uses, sites) = misses::to_name(profile, lines);
    uses.extend(
        contended::candidates(profile, lines)
            .iter()
            .flat_map(|line| lines.uses_of(line))
            .map(|(key, _)| *key),
    );
    (uses, sites)
}

/// The most time first. There is one for each of `findings`, which are those of `lines`.
pub fn of(profile: &Profile, lines: &Lines<'_>, findings: &[Finding], ignore: &[String]) -> Vec<Diagnosis> {
    if !can_diagnose(profile) {
        return Vec::new();
    }
    let (mut all, claimed) = contended::of(profile, lines);
    all.extend(misses::of(profile, lines));
    let patterns: Vec<wildmatch::WildMatch> =
        ignore.iter().map(|pattern| wildmatch::WildMatch::new(pattern)).collect();
    for diagnosis in &mut all {
        diagnosis.ignored =
            diagnosis.data.iter().all(|name| patterns.iter().any(|pattern| pattern.matches(name)));
    }
    all.extend(sharing::of(profile, lines, findings, &claimed));
    all.sort_by(|a, b| b.rank.total_cmp(&a.rank));
    all
}
