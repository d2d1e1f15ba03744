//! What a report is asked for.

use std::borrow::Cow;

use serde::Serialize;

use crate::analysis::sharing::{JudgedLine, Lines, Uses, Verdict};
use crate::profile::Profile;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum By {
    #[default]
    Line,
    Field,
    Type,
    Lock,
    Function,
    Process,
    Mapping,
    Region,
    Page,
    PageSize,
    Node,
    Memory,
    Channel,
    Allocation,
}

impl By {
    /// Whether a sample with no address goes where its instruction's next address lies.
    pub fn is_placement(self) -> bool {
        matches!(self, Self::Mapping | Self::Region | Self::PageSize | Self::Node | Self::Memory)
    }

    pub fn has_stall_share(self) -> bool {
        matches!(self, Self::Function | Self::Field | Self::Type | Self::Mapping | Self::Allocation)
    }

    pub fn counts_unaddressed(self) -> bool {
        self.is_placement() || matches!(self, Self::Field | Self::Type | Self::Function)
    }
}

/// How much of the profile an output needs names for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NameScope {
    #[default]
    View,
    /// The output shows more than the query's view.
    Everything,
    /// The output has no names. It needs only the code that tells a lock from a counter.
    Atomics,
}

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub by: By,
    /// 0 is all.
    pub rows: usize,
    pub verdict: Option<Verdict>,
    pub ignore: Vec<String>,
    pub names: NameScope,
    /// They take further names, so they are made only where they are shown or gated on.
    pub wants_diagnoses: bool,
}

impl Query {
    pub fn limit(&self) -> usize {
        if self.rows == 0 { usize::MAX } else { self.rows }
    }

    pub fn needs_diagnoses(&self) -> bool {
        self.wants_diagnoses || self.by == By::Type
    }

    /// A filter on lines leaves out the samples that are on none.
    pub fn has_all_samples(&self, profile: &Profile) -> bool {
        self.verdict.is_none() && !profile.filter.filters_by_address()
    }

    pub fn takes(&self, verdict: Verdict) -> bool {
        self.verdict.is_none_or(|wanted| wanted == verdict)
    }

    /// A line that only witnesses saw has no time to show, unless it is part of a finding.
    pub fn chosen<'a, 'b>(&self, lines: &'b Lines<'a>) -> Vec<&'b JudgedLine<'a>> {
        let is_chosen = |line: &&JudgedLine<'_>| {
            (line.tally.samples > 0 || line.verdict.is_finding()) && self.takes(line.verdict)
        };
        lines.judged.iter().filter(is_chosen).collect()
    }

    /// Those that pass the filters. A line that moved may have passed the address filters only for a while.
    pub fn uses<'a>(&self, profile: &Profile, lines: &'a Lines<'a>) -> Cow<'a, Uses<'a>> {
        let mut uses: Vec<_> = match self.verdict {
            Some(_) => self.chosen(lines).iter().flat_map(|line| lines.uses_of(line)).copied().collect(),
            None if profile.filter.filters_by_address() => lines.uses.clone(),
            None => return Cow::Borrowed(&lines.uses),
        };
        uses.retain(|(key, _)| !key.place.is_hidden);
        uses.into()
    }
}
