//! The words for a report's first lines, which say whether memory is the problem.

use super::notes;
use super::text::{percent, plain, short_function};
use crate::analysis::diagnoses::Kind;
use crate::analysis::doubt::{Doubt, SharingDoubt};
use crate::analysis::stalls::answer::{Answer, Conclusion};
use crate::analysis::stalls::{Basis, Estimate, Level};
use crate::report::{Report, Rows};

/// A smaller wait is not worth a sentence beside another problem, and neither is a smaller part of the TLB.
const MIN_SHARE_TO_MENTION: f64 = 0.1;
/// Past this, a few points of error would change the ceiling many times over.
const MAX_SHARE_WITH_CEILING: f64 = 0.8;

fn points(share: f64) -> String {
    format!("{:.0}", share * 100.0)
}

/// Such as "about 70% of the CPU time waits for it (64 to 76%)".
pub fn wait(Estimate { share, low, high, basis, .. }: &Estimate, what: &str) -> String {
    let (share, low, high) = (points(*share), points(*low), points(*high));
    match basis {
        Basis::Probes => format!("about {share}% of the CPU time waits for {what} ({low} to {high}%)"),
        Basis::Levels => {
            format!("about {share}% of the sampled latency is in cache misses ({low} to {high}%)")
        }
    }
}

pub fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// Where the data comes from, and the TLB's part.
pub fn source(estimate: &Estimate) -> Option<String> {
    let level: &str = match estimate.level? {
        Level::L3 => "L3",
        Level::Dram => "DRAM",
    };
    let tlb: String = match estimate.tlb_share.map(|share| share / estimate.share) {
        Some(part @ MIN_SHARE_TO_MENTION..) => {
            format!(", and TLB misses are about {}% of the wait", points(part))
        }
        _ => String::new(),
    };
    Some(format!("The awaited data mostly comes from {level}{tlb}."))
}

/// The most that a perfect fix could gain, from the top of the interval.
pub fn ceiling(estimate: &Estimate) -> Option<f64> {
    let has_ceiling: bool = estimate.basis == Basis::Probes && estimate.high <= MAX_SHARE_WITH_CEILING;
    has_ceiling.then(|| (10.0 / (1.0 - estimate.high)).ceil() / 10.0)
}

/// The answer, and then any sentences that add to it. Empty if the report has none.
pub fn of(report: &Report<impl Rows>) -> Vec<String> {
    let mut said: Vec<String> = report.answer.iter().flat_map(sentences).collect();
    said.extend(notes::on_hottest_line(report).map(str::to_owned));
    said.iter().map(|text| plain(text)).collect()
}

pub fn sentences(Answer { conclusion, estimate }: &Answer) -> Vec<String> {
    let large: Option<&Estimate> = estimate.as_ref().filter(|own| own.share >= MIN_SHARE_TO_MENTION);
    let mut said: Vec<String> = Vec::new();
    match (conclusion, estimate) {
        (Conclusion::Problem(None | Some(Kind::CacheMisses | Kind::SmallPages)), Some(estimate)) => {
            let place: &str = if large.is_some() { "here" } else { "for some of these processes" };
            said.push(format!("Memory is a problem {place}: {}.", wait(estimate, "it")));
            said.extend(source(estimate));
            if *conclusion == Conclusion::Problem(None) {
                said.push("No one piece of data stands out. --by function shows which code waits.".into());
            }
        }
        (Conclusion::Problem(kind), _) => {
            let cause: &str = match kind {
                Some(kind) if kind.is_sharing() => "threads contend for the same data or cache lines",
                Some(Kind::RemoteMemory) => "much of it is used from another NUMA node",
                _ => "some data keeps missing the caches",
            };
            said.push(format!("Memory is a problem here: {cause}."));
            said.extend(large.map(|estimate| sentence(&wait(estimate, "cache misses"))));
        }
        (Conclusion::NoProblem { functions, start_up_share, ran_in_turns }, _) => {
            let measured: String = estimate.iter().map(|own| format!(": {}", wait(own, "it"))).collect();
            said.push(format!("Memory is not what slows this program{measured}."));
            let listed = functions
                .iter()
                .map(|(name, share)| format!("{} ({})", short_function(name), percent(*share)));
            said.push(match Vec::from_iter(listed).join(", ").as_str() {
                "" => "The time is spread over many functions. A CPU profiler will say more.".into(),
                listed => format!("The most time is in {listed}. A CPU profiler will say more."),
            });
            if *start_up_share >= MIN_SHARE_TO_MENTION {
                let share: String = percent(*start_up_share);
                said.push(format!("The kernel took {share} of the time in the first second alone, as when pages are first touched."));
            }
            if *ran_in_turns {
                let cause: String = notes::doubt(Doubt::Sharing(SharingDoubt::OneCpu));
                said.push(format!("Sharing could not have shown: {cause}."));
            }
        }
        (Conclusion::CannotTell(doubt), _) => {
            said.push(format!(
                "physaddr cannot tell whether memory is the problem: {}.",
                notes::doubt(*doubt)
            ));
            said.extend(
                estimate.map(|own| sentence(&format!("as far as it was measured, {}", wait(&own, "memory")))),
            );
        }
    }
    said
}
