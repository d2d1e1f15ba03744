//! Every line of a profile, hottest first, with its uses and its verdict.

use rustc_hash::FxHashMap;

use super::coincidence::Case;
use super::contention;
use super::unseen::UnseenThreads;
use super::verdict::{self, Judgement, Reason, Verdict};
use crate::model::chunk::SiteId;
use crate::profile::Profile;
use crate::profile::line::{Line, LineId, LineNumber, Tally, Use};

pub type Uses<'a> = [(&'a Use, &'a Tally)];

pub struct JudgedLine<'a> {
    pub id: &'a LineId,
    pub line: &'a Line,
    pub tally: Tally,
    /// In [`Lines::uses`].
    span: std::ops::Range<u32>,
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
        uses.sort_unstable_by_key(|(key, _)| {
            (
                key.line,
                key.virt,
                key.thread,
                key.site,
                key.size,
                key.op as u8,
                key.mapping,
                key.object,
                key.allocation,
                key.place,
                key.cpu_node,
            )
        });
        let mut by_number: Vec<(&LineId, &Line)> = profile.lines.iter().collect();
        by_number.sort_unstable_by_key(|(_, line)| line.number);
        let (mut start, unseen) = (0, UnseenThreads::of(profile));
        let mut judged = Vec::with_capacity(by_number.len());
        for (id, line) in by_number {
            let own = &uses[start..];
            let own = &own[..own.iter().position(|(key, _)| key.line != line.number).unwrap_or(own.len())];
            let mut judgement = verdict::judge(profile, line.number, own);
            if unseen.cast_doubt_on(profile, judgement.verdict, own) {
                (judgement.verdict, judgement.reason) = (Verdict::Unknown, Reason::UnseenAccesses);
            }
            let span = start as u32..(start + own.len()) as u32;
            start += own.len();
            let (verdict, reason) = (judgement.verdict, judgement.reason);
            let detail =
                (!judgement.victims.is_empty() || judgement.confirmed.is_some()).then(|| Box::new(judgement));
            judged.push(JudgedLine {
                id,
                line,
                tally: own
                    .iter()
                    .map(|(_, tally)| *tally)
                    .chain(profile.dropped_uses.get(&line.number).map(|dropped_uses| &dropped_uses.folded))
                    .copied()
                    .sum(),
                span,
                verdict,
                reason,
                detail,
            });
        }
        judged.sort_unstable_by_key(|judged| {
            (std::cmp::Reverse((judged.tally.weight, judged.tally.sightings)), judged.line.number)
        });
        let mut lines = Self { uses, judged, findings: Vec::new() };
        for (position, victims) in contention::pooled::lines(profile, &lines) {
            let line = &mut lines.judged[position];
            (line.verdict, line.reason) = (Verdict::FalseSharing, Reason::DisjointWritesPooled);
            let detail = line.detail.get_or_insert_with(|| {
                Box::new(Judgement::plain(Verdict::FalseSharing, Reason::DisjointWritesPooled))
            });
            detail.victims.extend(victims);
        }
        lines.gather_findings(profile);
        if profile.filter.filters_by_address() {
            lines.drop_hidden();
        }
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
            Some(contention::summary(profile, line.line, self.uses_of(line))?.estimated_handoffs_per_s)
        };
        positions.iter().filter_map(of).reduce(|sum, more| sum + more)
    }

    /// One bug can be spread over many objects. Without probes, lines that share code also share their evidence here.
    fn gather_findings(&mut self, profile: &Profile) {
        for group in self.groups(profile) {
            let case_of = |position: &usize| self.judged[*position].detail.as_ref()?.case;
            let pooled =
                group.iter().filter_map(case_of).fold(Case::default(), |pooled, case| pooled.pool(&case));
            let poolable: Vec<usize> =
                group.iter().copied().filter(|position| case_of(position).is_some()).collect();
            for position in poolable.into_iter().filter(|_| pooled.doubt().is_none()) {
                let line = &mut self.judged[position];
                if line.verdict == Verdict::Unknown {
                    (line.verdict, line.reason) = (Verdict::FalseSharing, Reason::DisjointWritesPooled);
                }
            }
            let members: Vec<usize> =
                group.into_iter().filter(|position| self.judged[*position].verdict.is_finding()).collect();
            self.findings.extend((!members.is_empty()).then_some(members));
        }
        let mut findings = std::mem::take(&mut self.findings);
        let weight = |members: &[usize]| {
            members.iter().map(|position| self.judged[*position].tally).sum::<Tally>().weight
        };
        findings.sort_by_cached_key(|members| {
            let handoffs = self.estimated_handoffs_per_s(profile, members).unwrap_or(0.0) as u64;
            (std::cmp::Reverse((handoffs, weight(members))), members[0])
        });
        self.findings = findings;
    }

    /// The lines with disjoint uses, joined where one site writes the contested bytes of both.
    fn groups(&self, profile: &Profile) -> Vec<Vec<usize>> {
        let mut leaders: Vec<usize> = Vec::new();
        let mut members: Vec<usize> = Vec::new();
        let mut first_with_site = FxHashMap::<SiteId, usize>::default();
        let leader_of = |leaders: &[usize], mut member: usize| {
            while leaders[member] != member {
                member = leaders[member];
            }
            member
        };
        for (position, line) in self.judged.iter().enumerate() {
            let Some(detail) =
                line.detail.as_ref().filter(|detail| detail.case.is_some() || line.verdict.is_finding())
            else {
                continue;
            };
            let own = members.len();
            members.push(position);
            leaders.push(own);
            for (key, _) in self.uses_of(line) {
                let bytes = verdict::bytes_of(key, profile.line_size);
                if bytes.written && detail.has_victim(bytes) {
                    let [a, b] = [*first_with_site.entry(key.site).or_insert(own), own]
                        .map(|member| leader_of(&leaders, member));
                    leaders[a.max(b)] = a.min(b);
                }
            }
        }
        let mut groups = std::collections::BTreeMap::<usize, Vec<usize>>::new();
        for (member, position) in members.into_iter().enumerate() {
            groups.entry(leader_of(&leaders, member)).or_default().push(position);
        }
        groups.into_values().collect()
    }
}
