//! The words for warnings, hints and the gate's result.

use super::text::short_function;
use super::{advice, diagnosis};
use crate::analysis::doubt::{Doubt, SharingDoubt, WaitDoubt};
use crate::analysis::sharing::{Reason, Verdict};
use crate::diff;
use crate::gate::Gate;
use crate::model::chunk::Warning;
use crate::report::{self, By, Hint, Key, Report, Row, Rows};

const MAX_LISTED_FUNCTIONS: usize = 3;

pub fn doubt(doubt: Doubt) -> String {
    let text: &str = match doubt {
        Doubt::FirstTouchesOnly => "page faults show first touches, not sharing; use another --source",
        Doubt::Incomplete => "the recording is incomplete; record it again",
        Doubt::SeveralRuns => "only the first run in the file was read; report each file by itself",
        Doubt::TooShort => "there were too few samples or windows; run the workload for a second or more",
        Doubt::SamplesLost => "too many samples were lost; lower the rate, or raise --ring-size",
        Doubt::FewAddresses => "too many samples are unresolved or have no address; --by function says where",
        Doubt::Filtered { phys, node, memory } => {
            let flags = [(phys, "--phys"), (node, "--node"), (memory, "--memory")];
            let given: Vec<&str> =
                flags.into_iter().filter(|(is_given, _)| *is_given).map(|(_, flag)| flag).collect();
            return format!("no line passes the filters; drop {}", given.join(" or "));
        }
        Doubt::NoPaging => {
            "this input does not show what the kernel's time is for; sample again with --source timer, and without --all-user"
        }
        Doubt::StartUp(percent) => {
            return format!(
                "{percent}% of the time went on page faults that soon ended, as at start-up; run it for longer, or skip that with -D"
            );
        }
        Doubt::Wait(doubt) => return wait_doubt(doubt),
        Doubt::Sharing(doubt) => match doubt {
            SharingDoubt::OneCpu => {
                "the target's threads hardly ran on two CPUs at once; give them two idle CPUs"
            }
            SharingDoubt::OneThread => "the target had only one busy thread, so nothing could be contended",
            SharingDoubt::MemoryLimit => "hot lines had more users than fit in memory; raise --memory-limit",
            SharingDoubt::MappingUnknown => {
                "a hot line's mapping could not be read, so other processes may share it; add CAP_SYS_PTRACE"
            }
            SharingDoubt::WriterNotSampled => {
                "other CPUs keep taking a hot line, and no sample shows which bytes they store; add them to the target"
            }
            SharingDoubt::BytesOrTimingUnknown => {
                "a hot line's bytes or timing were unknown; physaddr needs the binaries, and a rate and a window near its defaults"
            }
        },
    };
    text.to_owned()
}

fn wait_doubt(doubt: WaitDoubt) -> String {
    match doubt {
        WaitDoubt::NoProbes => "this input has no stall probes; sample again with this physaddr and --source timer".into(),
        WaitDoubt::UnsteadyClock => {
            "this machine's clock cannot time a single load, as under an emulator; use a machine whose clocksource is the CPU's counter".into()
        }
        WaitDoubt::InKernel(percent) => format!(
            "{percent}% of the time is in the kernel, whose loads it does not measure; --by function shows that code, and --all-user leaves it out"
        ),
        WaitDoubt::Bandwidth(percent) => format!(
            "{percent}% of the time is on data that is cached only briefly, where bandwidth may be the limit; time the code on data that fits the cache"
        ),
        WaitDoubt::Unreached(percent) => format!(
            "{percent}% of the time is at accesses that have no address, or whose memory or thread was soon gone; --by function says where"
        ),
        WaitDoubt::Contended(percent) => {
            format!("{percent}% of the time is on lines that other CPUs write; --by line shows them")
        }
        WaitDoubt::WideInterval => "the wait is neither clearly small nor clearly large; sample for longer".into(),
    }
}

/// For a report that has no diagnosis.
pub fn on_hottest_line(report: &Report<impl Rows>) -> Option<&'static str> {
    let hottest: Reason = match report.rows.each().next().as_deref() {
        Some(Row { key: Key::Line(line), .. }) if report.diagnoses.is_empty() => line.verdict_reason,
        _ => return None,
    };
    if hottest == Reason::TakeTurns {
        return Some("Threads take turns on the hottest line, and may be waiting there. See #1.");
    }
    let is_shared: bool = Verdict::of(hottest) == Verdict::TrueSharing;
    is_shared.then_some("The hottest line is truly shared, by no lock or counter that is known. See #1.")
}

/// A gate that passes says nothing.
pub fn gate(gate: &Gate) -> Option<String> {
    match gate {
        Gate::Passed => None,
        Gate::Matched { kind, verdict, data, share } => {
            let what: &str = verdict.map_or(diagnosis::name(*kind), advice::verdict);
            Some(format!("--fail-on matched: {what} in {} ({:.1}%)", data.join(", "), share * 100.0))
        }
        Gate::CannotTell(own) => Some(format!("--fail-on could not tell: {}", doubt(*own))),
    }
}

pub fn hint(hint: &Hint) -> &str {
    match hint {
        Hint::FromNaming(text) => text,
        Hint::TypeWasDropped => {
            "some contested data has no name, as when the optimiser drops a pointer's type; -O1 or -O0 may keep it"
        }
    }
}

pub fn warning(warning: &report::Warning) -> Warning {
    use report::Warning::*;
    let message: String = match warning {
        OfRun(own) => own.message.clone(),
        Unmatched(glob) => format!(
            "--ignore '{glob}' matches no data of any diagnosis; a glob must match a whole name, so try * at its ends"
        ),
        Folded { samples, most_of_a_line } => format!(
            "the details of {samples} samples were folded away, and a line may lack up to {most_of_a_line}; raise --memory-limit"
        ),
        Omitted { share, functions, by } => {
            let percent = |share: &f64| (share * 100.0).round();
            let top = functions.iter().take(MAX_LISTED_FUNCTIONS).filter(|(_, own)| percent(own) > 0.0);
            let listed = Vec::from_iter(
                top.map(|(name, own)| format!("{} ({}%)", short_function(name), percent(own))),
            );
            let place =
                if listed.is_empty() { "" } else { &format!(", such as those in {}", listed.join(", ")) };
            let next: &str = match by {
                Some(By::Function) => "they count only in the CPU column",
                Some(_) => "--by function counts them all",
                None => "--format json lists the reasons",
            };
            let share: f64 = percent(share);
            format!("this view leaves out the {share}% of samples that have no address{place}; {next}")
        }
        GuestChannels => "in a VM, address bits above the host's page size mean little for channels".into(),
        NoAllocations => {
            "no sample is in a traced block; sample with --allocations, from before the blocks are allocated"
                .into()
        }
    };
    Warning::new(warning.code(), message)
}

pub fn diff_warning(warning: &diff::Warning) -> Warning {
    use diff::Warning::*;
    let (code, message): (&str, &str) = match warning {
        OfRun(own) => (&own.code, &own.message),
        CouldNotSeeSharing { is_new, doubt: own } => {
            let run: &str = if *is_new { "NEW" } else { "OLD" };
            ("could-not-see-sharing", &format!("{run} could not have shown sharing: {}", doubt(*own)))
        }
        Folded => (
            "folded",
            "hot lines had more users than fit in memory, so no change is marked; compare shorter runs",
        ),
        NamesDiffer => (
            "names-differ",
            "both runs have a finding in the same code, under different names; build both with -g",
        ),
        VersionsDiffer => (
            "versions-differ",
            "only one recording has format version 1, so only time that has an address is compared",
        ),
        SourcesDiffer => {
            ("sources-differ", "the runs have different sources, so their shares measure different things")
        }
    };
    Warning::new(code, message)
}
