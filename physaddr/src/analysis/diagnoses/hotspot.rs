//! What every diagnosis has: its data, its code and its time.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::analysis::backing::kind_of;
use crate::analysis::samples::{DataSamples, MemberHeat, hottest_code, member_heat, share, total};
use crate::analysis::sharing::{JudgedLine, Lines, Uses};
use crate::model::chunk::{BackingKind, ProcessId};
use crate::model::layout::Layout;
use crate::model::names::Frame;
use crate::profile::Profile;
use crate::profile::line::Use;

/// A diagnosis lists this many functions, callers or names. More would push the next one off the screen.
pub const MAX_LISTED: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Hotspot {
    pub share: f64,
    pub samples: u64,
    pub samples_by_process: BTreeMap<ProcessId, u64>,
    /// The time that threads slept on it, over all CPU time.
    pub asleep_share: f64,
    /// The names of the data, or of its mapping.
    pub data: Vec<Arc<str>>,
    pub code: Vec<Frame>,
    /// The struct, with the heat of each member.
    pub layout: Option<(Arc<Layout>, Vec<MemberHeat>)>,
    pub busiest: Option<Use>,
    pub is_in_kernel: bool,
    /// Only for contention: the ranks of its lines, hottest first, and its uses of them.
    pub lines: Vec<usize>,
    pub uses: FxHashSet<Use>,
}

impl Hotspot {
    pub fn of(profile: &Profile, data: Vec<Arc<str>>, parts: &[DataSamples<'_>]) -> Self {
        let (time, code) = (total(parts).placed(), hottest_code(profile, parts, MAX_LISTED));
        let mut own =
            Self { share: share(profile, time.weight), samples: time.samples, data, code, ..Self::default() };
        for (key, time) in parts.iter().filter_map(|part| Some((part.key?, part.time()))) {
            *own.samples_by_process.entry(profile.tables.threads[key.thread].process).or_default() +=
                time.samples;
        }
        own.busiest = parts
            .iter()
            .filter_map(|part| Some((part.key?, part.time().weight)))
            .max_by_key(|(_, weight)| *weight)
            .map(|(key, _)| *key);
        let struct_of = |part: &DataSamples<'_>| Some(part.member(profile)?.0);
        let in_structs = parts.iter().filter_map(|part| Some((struct_of(part)?, part.time().weight)));
        if let Some((id, _)) = in_structs.max_by_key(|(_, weight)| *weight)
            && let Some(layout) = profile.tables.layouts.get(&id)
        {
            let in_it = parts.iter().filter(|part| struct_of(part) == Some(id));
            own.layout = Some((layout.clone(), member_heat(profile, Some(layout), in_it)));
        }
        own
    }

    pub fn on_lines(
        profile: &Profile,
        data: Vec<Arc<str>>,
        lines: &[&JudgedLine<'_>],
        uses: &Uses<'_>,
    ) -> Self {
        let parts: Vec<DataSamples<'_>> =
            uses.iter().map(|entry| DataSamples::of_use(profile, entry)).collect();
        Self {
            is_in_kernel: uses.iter().all(|(key, _)| kind_of(profile, key) == Some(BackingKind::Kernel)),
            lines: lines.iter().map(|line| line.rank).collect(),
            uses: uses.iter().map(|(key, _)| **key).collect(),
            ..Self::of(profile, data, &parts)
        }
    }

    /// Of all the samples of its own processes, so that a small program on a busy machine is not overlooked.
    pub fn share_of_processes(&self, profile: &Profile) -> f64 {
        let totals =
            self.samples_by_process.keys().filter_map(|process| profile.totals.by_process.get(process));
        self.samples as f64 / totals.sum::<u64>().max(1) as f64
    }

    pub fn hottest_line<'a, 'b>(&self, lines: &'b Lines<'a>) -> Option<&'b JudgedLine<'a>> {
        lines.judged.get(*self.lines.first()?)
    }
}
