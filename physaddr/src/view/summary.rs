//! The lines above every view: what was measured, and what that means.

use super::text::{counted, grouped, percent};
use crate::model::facts::{AddressSpace, Source};
use crate::report::{By, Report, Rows};

pub fn measured(report: &Report<impl Rows>) -> String {
    let name = match report.source {
        Source::Pebs => "PEBS",
        Source::Ibs => "IBS",
        Source::Timer => "timer",
        Source::Faults => "page faults",
        Source::Watch => "watchpoint",
        Source::Other => "perf event",
    };
    let rate = report.frequency.map(|frequency| format!(" at {} Hz", grouped(frequency))).unwrap_or_default();
    let samples = &report.samples;
    let part = |count: u64| percent(count as f64 / samples.total.max(1) as f64);
    let split = match report.source {
        Source::Faults | Source::Watch => format!("{} translated", part(samples.translated)),
        _ => format!("{} unresolved", part(samples.unresolved)),
    };
    let (total, lost) = (counted(samples.total as usize, "sample", "samples"), grouped(samples.lost));
    format!("{:.1} s · {name}{rate} · {total}, {split}, {lost} lost", report.duration_s)
}

pub fn meaning(report: &Report<impl Rows>) -> String {
    let shares = match report.source {
        Source::Timer => "Shares are of CPU time.",
        Source::Faults => "Shares are of first touches, not of heat.",
        Source::Watch => "Shares are of accesses.",
        Source::Pebs | Source::Ibs | Source::Other => "Shares are of sampled events.",
    };
    let addresses = match report.address_space {
        AddressSpace::Physical => "Addresses are physical.",
        AddressSpace::GuestPhysical => "Addresses are guest-physical.",
        AddressSpace::Virtual => "The file has no physical addresses.",
    };
    let is_unverified = report.warnings.iter().any(|warning| warning.code() == "source-unverified");
    let mut text = format!("{shares} {addresses}");
    // A few samples lose their address in any program.
    let unaddressed = report.samples.unaddressed as f64 / report.samples.total.max(1) as f64;
    if unaddressed >= 0.01 && report.source != Source::Faults {
        text += &format!(" {} are at accesses with no address.", percent(unaddressed));
    }
    text + if is_unverified { " This source is not yet verified on hardware." } else { "" }
}

/// Why a view has no rows.
pub fn no_rows(report: &Report<impl Rows>) -> &'static str {
    match (report.samples.total, report.samples.translated) {
        (0, _) if report.source == Source::Watch => "Nothing accessed those bytes.",
        _ if report.warnings.iter().any(|warning| warning.code() == "filter-matches-nothing") => {
            "No row passes the filters."
        }
        (0, _) => "No samples: the target hardly ran. Sample for longer, or raise -F.",
        _ if report.by == By::Lock => "No lock was sampled. --waits also finds those that threads sleep on.",
        (_, 0) => "No sample has an address. --by function shows where the time went.",
        _ => "No row passes the filters.",
    }
}
