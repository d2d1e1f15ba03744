//! False sharing: a finding, with its struct laid out anew.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{Diagnosis, Kind};
use crate::analysis::charges::Charge;
use crate::analysis::describe::data_name;
use crate::analysis::evidence;
use crate::analysis::proposal::{Proposal, Wishes, propose};
use crate::analysis::report::{Finding, Key};
use crate::analysis::sharing::{JudgedLine, Lines};
use crate::analysis::sides::{Collision, Side, Usage, collision, groups, sides};
use crate::analysis::thresholds::diagnoses::MAX_PROPOSALS;
use crate::analysis::types;
use crate::model::layout::{Holder, Language, Layout, LayoutId};
use crate::model::text::counted;
use crate::profile::Profile;
use crate::profile::line::Use;

/// `claimed` are the uses whose time a lock or a counter has.
pub fn of(
    profile: &Profile,
    lines: &Lines<'_>,
    findings: &[Finding],
    claimed: &FxHashSet<&Use>,
) -> Vec<Diagnosis> {
    let diagnose = |(number, (finding, positions)): (usize, (&Finding, &Vec<usize>))| {
        let uses = positions.iter().flat_map(|position| lines.uses_of(&lines.judged[*position]));
        let charges: Vec<Charge<'_>> = uses
            .filter(|(key, _)| !claimed.contains(key))
            .map(|(key, tally)| Charge::of_use(profile, key, tally))
            .collect();
        let mut diagnosis = Diagnosis::of(profile, Kind::FalseSharing, finding.data.clone(), &charges);
        (diagnosis.advice, diagnosis.ignored) = (finding.advice.clone(), finding.ignored);
        if let Key::Line(line) = &finding.hottest.key {
            diagnosis.evidence = evidence::contention(line)
                .unwrap_or_else(|| "CPUs were seen on different bytes of the line at the same time.".into());
            diagnosis.line = Some((line.clone(), line.accesses.clone()));
        }
        if finding.lines > 1 {
            diagnosis.evidence +=
                &format!(" The same code shares {}.", counted(finding.lines - 1, "more line", "more lines"));
        }
        let hottest = &lines.judged[positions[0]];
        if let Some((id, proposal)) =
            (number < MAX_PROPOSALS).then(|| lay_out(profile, lines, hottest)).flatten()
            && let Some(layout) = profile.tables.layouts.get(&id)
        {
            let is_global = |(key, _): &(&Use, _)| profile.tables.mappings[key.mapping].image.is_some();
            diagnosis.advice += match layout.language {
                Language::C if !lines.uses_of(hottest).iter().all(is_global) => {
                    " On the heap that takes aligned_alloc, since malloc aligns only to 16 bytes."
                }
                Language::Java => {
                    " @Contended is in jdk.internal.vm.annotation, and needs -XX:-RestrictContended."
                }
                _ => "",
            };
            if diagnosis.layout.as_ref().is_none_or(|(own, _)| own.id() != id) {
                diagnosis.layout = Some((layout.clone(), types::fields(profile, Some(layout), [])));
            }
            diagnosis.proposal = Some(proposal);
        }
        diagnosis
    };
    findings.iter().zip(&lines.findings).enumerate().map(diagnose).collect()
}

fn lay_out(profile: &Profile, lines: &Lines<'_>, line: &JudgedLine<'_>) -> Option<(LayoutId, Proposal)> {
    let sides: Vec<Side> = sides(profile, line, lines.uses_of(line));
    let collision = collision(profile, &sides)?;
    let (Collision::Neighbours(id) | Collision::Members(id, _)) = collision;
    let layout: &Layout = profile.tables.layouts.get(&id)?;
    let wishes = match collision {
        Collision::Neighbours(_) => Wishes { is_aligned: true, ..Wishes::default() },
        Collision::Members(_, start) => {
            let usages = members_usage(profile, lines, line, &sides, (id, layout), start);
            let (members, written): (Vec<usize>, Vec<&Usage>) = usages
                .iter()
                .filter(|(_, usage)| usage.is_written)
                .map(|(member, usage)| (*member, usage))
                .unzip();
            let groups = groups(&written, members.len() < usages.len());
            Wishes {
                apart: groups.iter().map(|group| group.iter().map(|at| members[*at]).collect()).collect(),
                ..Wishes::default()
            }
        }
    };
    Some((id, propose(layout, &wishes, profile.line_size)?))
}

/// Of the contested members, and of those that the same object has written elsewhere: they must not land beside a reader.
fn members_usage(
    profile: &Profile,
    lines: &Lines<'_>,
    line: &JudgedLine<'_>,
    sides: &[Side],
    (id, layout): (LayoutId, &Layout),
    start: Option<i64>,
) -> BTreeMap<usize, Usage> {
    let own = |holders: &[Holder]| holders.iter().find(|holder| holder.layout == id).copied();
    let mut usages = BTreeMap::<usize, Usage>::new();
    for side in sides {
        let holder =
            own(side.holders()).filter(|holder| side.start_of(holder).is_none_or(|own| Some(own) == start));
        if let Some(member) = holder.and_then(|holder| layout.member_at(holder.offset)) {
            usages.entry(member).or_default().merge(&side.usage);
        }
    }
    let Some(((first, _), start)) = lines.uses_of(line).first().zip(start) else { return usages };
    let start: u64 = first.virt.align_down(profile.line_size).0.wrapping_add_signed(start);
    let mut others = BTreeMap::<usize, Usage>::new();
    for (key, tally) in lines
        .uses
        .iter()
        .filter(|(key, _)| key.mapping == first.mapping && key.virt.0.wrapping_sub(start) < layout.size)
    {
        let is_its = data_name(profile, key)
            .is_none_or(|name| name.holders.is_empty() || own(&name.holders).is_some());
        if let Some(member) = layout
            .member_at(key.virt.0.wrapping_sub(start))
            .filter(|member| is_its && !usages.contains_key(member))
        {
            others.entry(member).or_default().add(profile, key, tally.sightings);
        }
    }
    usages.extend(others.into_iter().filter(|(_, usage)| usage.is_written));
    usages
}
