//! The words for a line's verdict, evidence and advice, and for advice on pages. None promises a gain or denies one.

use super::text::{counted, percent, roughly};
use crate::advice::line::{Label, LineAdvice, Separation};
use crate::advice::owner::Owner;
use crate::advice::pages::{PageAdvice, PageFix};
use crate::analysis::huge_pages::{HugePages, Way};
use crate::analysis::placement::Remote;
use crate::analysis::sharing::{Contention, Reason, Verdict};
use crate::report::LineRow;
use crate::runtime::settings::{Setting, Variable};

pub const FEWER_SYSTEM_CALLS: &str = "It is the kernel's own. Make the system calls that lead there less often, or on an object for each thread.";

pub fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::FalseSharing => "false sharing",
        Verdict::Mixed => "mixed",
        Verdict::TrueSharing => "true sharing",
        Verdict::ReadOnly => "read-only",
        Verdict::Private => "private",
        Verdict::Unknown => "unknown",
    }
}

/// What the probes saw.
pub fn contention(line: &LineRow) -> Option<String> {
    let Contention { changed, own_words, other_words, silent, .. } = line.contention?;
    let Contention { probes: count, estimated_handoffs_per_s: handoffs, .. } = line.contention?;
    let probes = counted(count as usize, "probe", "probes");
    let of_probes = |part: u64| format!("{} of {probes}", percent(part as f64 / count as f64));
    let seen = if line.verdict_reason == Reason::Lockstep {
        format!(
            "Its {probes} hardly saw a write, but it has more time than threads that took turns could spend there. So they are in lockstep: each waits for another's write."
        )
    } else if handoffs == 0.0 && changed == 0 {
        // A finding then rests on the adjacent line, on other lines of the same code, or on watchpoints.
        return (!line.verdict.is_finding()).then(|| format!("No other CPU wrote the line in {probes}."));
    } else if silent > changed {
        let taken = of_probes(silent + changed);
        format!("Another CPU wrote the line in {taken}, mostly with values that were already there.")
    } else {
        let elsewhere = percent(other_words as f64 / (own_words + other_words) as f64);
        let place = match (own_words, other_words) {
            (0, _) => "always to bytes that the sampled access does not use".to_owned(),
            (_, 0) => "always to the sampled access's own bytes".to_owned(),
            _ => format!("{elsewhere} of the time to other words than the sampled one"),
        };
        format!("Another CPU wrote the line in {}, {place}.", of_probes(changed))
    };
    if !line.verdict.is_finding() {
        return Some(seen);
    }
    Some(format!("{seen} It changes hands an estimated {} times a second.", roughly(handoffs)))
}

fn listed(labels: &[Label]) -> String {
    let word = |label: &Label| match label {
        Label::Name(name) => name.to_string(),
        Label::Offset(offset) => format!("+{offset}"),
    };
    let words: Vec<String> = labels.iter().map(word).collect();
    let text = match words.as_slice() {
        [] => return "the contested bytes".to_owned(),
        [only] => only.clone(),
        [first @ .., last] if words.len() <= 4 => format!("{} and {last}", first.join(", ")),
        _ => format!("{} and {} more", words[..3].join(", "), words.len() - 3),
    };
    let has_name = labels.iter().any(|label| matches!(label, Label::Name(_)));
    if has_name { text } else { format!("the bytes at {text}") }
}

fn separation(separation: &Separation, size: u64) -> String {
    let give = |what: String| format!("Different threads write different bytes. Give {what}.");
    let align = |how: String| format!("Different threads {how}. Align each object to {size} bytes.");
    match separation {
        Separation::PadElements(array) => format!(
            "Different threads write different elements of {array}. Pad each element to {size} bytes."
        ),
        Separation::AlignType(name) => align(format!("use neighbouring objects of type {name}")),
        Separation::AlignObjects(fields) => align(format!("write neighbouring objects ({})", listed(fields))),
        Separation::MoveFromReaders { written, read } => {
            let (written, read) = (listed(written), listed(read));
            format!(
                "Writes to {written} take the line from the threads that read {read}. Move them {size} bytes apart."
            )
        }
        Separation::OwnLine(data) => give(format!("{} a cache line of its own", listed(data))),
        Separation::LineEach(data) => give(format!("{} a cache line each", listed(data))),
        Separation::LinePerGroup(groups) => {
            let groups: Vec<String> = groups.iter().map(|group| listed(group)).collect();
            give(format!("each of these a cache line: {}", groups.join("; ")))
        }
        Separation::Impossible(Owner::Kernel) => FEWER_SYSTEM_CALLS.into(),
        Separation::Impossible(_) => run_less_often(""),
    }
}

/// `place` is empty, or says where that code is.
pub fn run_less_often(place: &str) -> String {
    format!(
        "It belongs to a runtime or a standard library, so you cannot change its layout. Run the code that writes it{place} less often, or on fewer threads."
    )
}

pub fn for_line(advice: &LineAdvice) -> Option<String> {
    if let Some(own) = &advice.separation {
        let mut text: String = separation(own, advice.line_size);
        if advice.has_unseen_writer {
            text += " No sample shows the other writer: it may be a store that never stalls, another process, the kernel or a device.";
        }
        if advice.verdict == Verdict::Mixed && advice.can_pad() {
            text += " Some bytes are truly shared too, and padding will not help those.";
        }
        return Some(text);
    }
    let text: &str = match advice.reason {
        _ if advice.verdict == Verdict::TrueSharing => {
            "Threads use the same bytes, so padding will not help. Split the data by thread, or update it less often."
        }
        Reason::TakeTurns => {
            "The threads seem to take turns on it, which is harmless. If they spin there while they wait, as at a ticket lock, treat it as true sharing."
        }
        Reason::WatchedBytesOnly => "Only the watched bytes were seen. physaddr top judges the whole line.",
        Reason::NeverTwoCpus => {
            "Its threads were never seen on two CPUs at once. If they should be, give them two idle CPUs."
        }
        Reason::Folded => "It has more users than fit in memory. Raise --memory-limit.",
        Reason::WindowTooLong => "To tell whether threads run together, use the default -F and --window.",
        Reason::SharedTable => {
            "Threads pick among many words here. A table for each thread would end the sharing."
        }
        Reason::MappingUnknown => {
            "Its mapping could not be read, so other processes may share it. CAP_SYS_PTRACE would tell."
        }
        Reason::UnseenAccesses => {
            "Other threads spent much time at accesses with no address, which may be to this line."
        }
        Reason::TooFewSamples if advice.is_suspected && advice.can_confirm => {
            "This may be false sharing. Sample for longer, or add --confirm."
        }
        Reason::TooFewSamples if advice.is_suspected => "This may be false sharing. Sample for longer.",
        _ => return None,
    };
    Some(text.to_owned())
}

/// Such as `GOGC=400`.
pub fn assignment(name: &str, value: &str) -> String {
    if value.contains(' ') { format!("{name}='{value}'") } else { format!("{name}={value}") }
}

pub fn assignments(setting: &Setting) -> Vec<String> {
    setting.variables.iter().map(|Variable { name, value, .. }| assignment(name, value)).collect()
}

/// What to do for huge pages, where [`HugePages::setting`] has none to show by itself.
pub fn huge_pages(HugePages { way, needs_madvise_mode, is_refused, .. }: &HugePages) -> String {
    const FOLDER: &str = "/sys/kernel/mm/transparent_hugepage";
    let how: String = match way {
        Way::Setting(setting) => format!("for {} set {}", setting.reader, assignments(setting).join(" ")),
        Way::Madvise => "align it to 2 MiB, and call madvise(MADV_HUGEPAGE) on it before first use".into(),
        Way::AlwaysMode => format!("its runtime has no setting for them, so write always to {FOLDER}/enabled"),
        Way::MountOption => "remount its tmpfs with huge=within_size".into(),
        Way::ShmemMode => format!("map it with MAP_HUGETLB or SHM_HUGETLB, or write within_size to {FOLDER}/shmem_enabled"),
        Way::Postgres => "set vm.nr_hugepages to PostgreSQL's shared_memory_size_in_huge_pages, and restart it with huge_pages=on".into(),
    };
    match (needs_madvise_mode, is_refused) {
        (true, _) => format!("write madvise to {FOLDER}/enabled, then {how}"),
        (false, true) => format!("stop it turning them off with prctl(PR_SET_THP_DISABLE), then {how}"),
        (false, false) => how,
    }
}

/// It follows "it".
pub fn remote(Remote { pid, node, cpu_node, can_move_memory, can_move_threads }: Remote) -> String {
    let memory = can_move_memory.then(|| format!("move it with `migratepages {pid} {node} {cpu_node}`"));
    let threads =
        can_move_threads.then(|| format!("run its threads there with `numactl --cpunodebind={node}`"));
    let fixes: Vec<String> = memory.into_iter().chain(threads).collect();
    format!("is on node {node} and mostly used from node {cpu_node}; {}", fixes.join(", or "))
}

pub fn keyword(fix: &PageFix) -> &'static str {
    match fix {
        PageFix::Move(_) => "remote",
        PageFix::Promote(_) => "promote",
        PageFix::Demote { .. } => "demote",
    }
}

pub fn for_pages(PageAdvice(fixes): &PageAdvice) -> Option<String> {
    let demote = |how: &str| {
        format!("little of this huge page is ever sampled; if the rest is unused, {how} to save memory")
    };
    let words = |fix: &PageFix| match fix {
        PageFix::Move(own) => format!("it {}", remote(*own)),
        PageFix::Promote(own) => format!("heat is spread over many small pages; {}", huge_pages(own)),
        PageFix::Demote { is_hugetlb: true } => demote("map it without hugetlb"),
        PageFix::Demote { is_hugetlb: false } => {
            demote("call madvise(MADV_NOHUGEPAGE) on it before first use")
        }
    };
    let sentences: Vec<String> =
        fixes.iter().map(|fix| format!("{}: {}", keyword(fix), words(fix))).collect();
    (!fixes.is_empty()).then(|| sentences.join(". "))
}
