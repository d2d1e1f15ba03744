//! Every line of a profile, hottest first, with its uses and its verdict.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::evidence::{Evidence, Reason, Uses, bytes_of, total};
use super::summary::summary;
use super::unseen::UnseenThreads;
use super::verdict::{self, Judgement, Verdict};
use super::{lives, no_probes, probes};
use crate::model::chunk::SiteId;
use crate::profile::Profile;
use crate::profile::line::{Line, LineId, LineNumber, Tally, Use};

/// Where a profile's evidence comes from, with what each instruction shows over all its lines.
enum Rule {
    Probes(probes::Pools),
    NoProbes(no_probes::Pools),
}

impl Rule {
    fn of<'a>(profile: &Profile, lines: impl Iterator<Item = (&'a Line, &'a Uses<'a>)>) -> Self {
        if profile.has_probes() {
            Self::Probes(probes::Pools::of(profile, lines))
        } else {
            Self::NoProbes(no_probes::Pools::of(profile, lines))
        }
    }

    fn weigh(&self, profile: &Profile, line: LineNumber, uses: &Uses<'_>) -> Evidence {
        match self {
            Self::Probes(pools) => probes::weigh(profile, pools, line, uses),
            Self::NoProbes(pools) => no_probes::weigh(profile, pools, line, uses),
        }
    }
}

/// One for each life of each line, with no verdict yet. `uses` are in order of line, and those of a life are put side by side.
fn lives_of<'a>(profile: &'a Profile, uses: &mut [(&'a Use, &'a Tally)]) -> Vec<JudgedLine<'a>> {
    let mut lines: Vec<(&LineId, &Line)> = profile.lines.iter().collect();
    lines.sort_unstable_by_key(|(_, line)| line.number);
    let (mut all, mut start) = (Vec::with_capacity(lines.len()), 0);
    for (id, line) in lines {
        let count: usize = uses[start..].iter().take_while(|(key, _)| key.line == line.number).count();
        for length in lives::split(profile, &mut uses[start..start + count]) {
            let mut tally: Tally = total(&uses[start..start + length]);
            if let Some(dropped) = profile.dropped_uses.get(&line.number) {
                tally += dropped.folded;
            }
            let span = start as u32..(start + length) as u32;
            let (verdict, reason) = (Verdict::Unknown, Reason::TooFewSamples);
            all.push(JudgedLine { id, line, tally, rank: 0, span, verdict, reason, detail: None });
            start += length;
        }
    }
    all
}

pub struct JudgedLine<'a> {
    pub id: &'a LineId,
    pub line: &'a Line,
    pub tally: Tally,
    /// Its position in [`Lines::judged`]. A line's lives have one number, and a rank each.
    pub rank: u32,
    /// In [`Lines::uses`].
    span: Range<u32>,
    pub verdict: Verdict,
    pub reason: Reason,
    /// Only where there is more to say, since most lines of a large profile are cold.
    pub detail: Option<Box<Judgement>>,
}

pub struct Lines<'a> {
    /// By line, and folded uses last.
    pub uses: Vec<(&'a Use, &'a Tally)>,
    pub judged: Vec<JudgedLine<'a>>,
    /// Each is the positions in `judged` of lines that have one bug, hottest first.
    pub findings: Vec<Vec<usize>>,
}

impl<'a> Lines<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut uses: Vec<(&Use, &Tally)> = profile.all_uses().collect();
        uses.sort_unstable_by_key(|(key, _)| *key);
        let mut judged: Vec<JudgedLine<'a>> = lives_of(profile, &mut uses);
        let of = |life: &JudgedLine<'_>| &uses[life.span.start as usize..life.span.end as usize];
        let rule = Rule::of(profile, judged.iter().map(|life| (life.line, of(life))));
        let unseen = UnseenThreads::of(profile);
        for life in &mut judged {
            let (number, own) = (life.line.number, of(life));
            let judgement = verdict::judge(profile, &unseen, (number, own), rule.weigh(profile, number, own));
            (life.verdict, life.reason) = (Verdict::of(judgement.reason), judgement.reason);
            if !judgement.contested.is_empty() || judgement.confirmed.is_some() {
                life.detail = Some(Box::new(judgement));
            }
        }
        judged.sort_unstable_by_key(|judged| {
            (Reverse((judged.tally.weight, judged.tally.times_seen)), judged.span.start, judged.line.number)
        });
        let mut lines = Self { uses, judged, findings: Vec::new() };
        lines.findings = lines.gather_findings(profile);
        if profile.filter.filters_by_address() {
            lines.drop_hidden();
        }
        lines.judged.iter_mut().enumerate().for_each(|(rank, line)| line.rank = rank as u32);
        lines
    }

    /// Last of all, so that a filter changes no verdict.
    fn drop_hidden(&mut self) {
        let shown: Vec<usize> =
            (0..self.judged.len()).filter(|at| !self.judged[*at].line.is_hidden).collect();
        for members in &mut self.findings {
            *members = members.iter().filter_map(|position| shown.binary_search(position).ok()).collect();
        }
        self.findings.retain(|members| !members.is_empty());
        self.judged.retain(|judged| !judged.line.is_hidden);
        let mut uses = Vec::new();
        for judged in &mut self.judged {
            let start = uses.len() as u32;
            uses.extend_from_slice(&self.uses[judged.span.start as usize..judged.span.end as usize]);
            judged.span = start..uses.len() as u32;
        }
        uses.extend_from_slice(self.folded());
        self.uses = uses;
    }

    pub fn uses_of(&self, line: &JudgedLine<'_>) -> &Uses<'a> {
        &self.uses[line.span.start as usize..line.span.end as usize]
    }

    pub fn folded(&self) -> &Uses<'a> {
        &self.uses[self.uses.partition_point(|(key, _)| key.line != LineNumber::FOLDED)..]
    }

    /// The sum over these lines, where they have probes.
    pub fn estimated_handoffs_per_s(&self, profile: &Profile, positions: &[usize]) -> Option<f64> {
        let of = |position: &usize| {
            let line = &self.judged[*position];
            Some(summary(profile, line.line, self.uses_of(line))?.estimated_handoffs_per_s)
        };
        positions.iter().filter_map(of).reduce(|sum, more| sum + more)
    }

    /// One bug can be spread over many objects, so lines are joined where one instruction writes contested bytes of both.
    fn gather_findings(&self, profile: &Profile) -> Vec<Vec<usize>> {
        let mut leaders = BTreeMap::<usize, usize>::new();
        let mut first_with_site = FxHashMap::<SiteId, usize>::default();
        let leader_of = |leaders: &BTreeMap<usize, usize>, mut member: usize| {
            while leaders[&member] != member {
                member = leaders[&member];
            }
            member
        };
        for (position, line) in self.judged.iter().enumerate().filter(|(_, line)| line.verdict.is_finding()) {
            leaders.insert(position, position);
            for (key, _) in self.uses_of(line) {
                let bytes = bytes_of(key, profile.line_size);
                if bytes.written && line.detail.as_ref().is_some_and(|detail| detail.is_contested(bytes)) {
                    let first: usize = *first_with_site.entry(key.site).or_insert(position);
                    let [a, b] = [first, position].map(|member| leader_of(&leaders, member));
                    leaders.insert(a.max(b), a.min(b));
                }
            }
        }
        let mut findings = BTreeMap::<usize, Vec<usize>>::new();
        for position in leaders.keys() {
            findings.entry(leader_of(&leaders, *position)).or_default().push(*position);
        }
        let mut findings: Vec<Vec<usize>> = findings.into_values().collect();
        findings.sort_by_cached_key(|members| {
            let handoffs = self.estimated_handoffs_per_s(profile, members).unwrap_or(0.0) as u64;
            let tally: Tally = members.iter().map(|position| self.judged[*position].tally).sum();
            Reverse((handoffs, tally.weight))
        });
        findings
    }
}
