//! The evidence for each diagnosis that is not of contention, and the words for its one change.

use super::text::{grouped, percent, place, sized};
use crate::advice::change::Change;
use crate::analysis::diagnoses::collection::Collection;
use crate::analysis::diagnoses::faults::{Origin, PageFaults, Releaser};
use crate::analysis::diagnoses::hotspot::Hotspot;
use crate::analysis::diagnoses::misses::{CacheMisses, Walk};
use crate::analysis::diagnoses::placement::SmallPages;
use crate::analysis::diagnoses::splits::Split;
use crate::analysis::footprint::Footprint;
use crate::analysis::rearrangement::Rearrangement;
use crate::analysis::stalls::Level;
use crate::model::pattern::{Order, Pattern};

const MAX_HOLES: usize = 3;

/// Such as "a, b and c".
fn listed(words: &[String]) -> String {
    match words {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => words.concat(),
    }
}

/// The clause after the place of the hottest code, and then the other functions.
fn at_code(hotspot: &Hotspot, clause: &str) -> String {
    let Some((first, others)) = hotspot.code.split_first() else { return super::wait::sentence(clause) };
    let others: String =
        listed(&Vec::from_iter(others.iter().filter(|own| own.function.is_some()).map(place)));
    let also: String = if others.is_empty() { others } else { format!(" Also in {others}.") };
    format!("{}: {clause}.{also}", place(first))
}

/// Such as "8 KiB" or "24,008 bytes". A stride matters to the byte.
fn exactly(bytes: u64) -> String {
    if bytes.is_multiple_of(1024) {
        format!("{} KiB", grouped(bytes / 1024))
    } else {
        format!("{} bytes", grouped(bytes))
    }
}

fn movement(pattern: Option<Pattern>, walk: Walk) -> String {
    let Some(Pattern { order, stride_bytes, has_conflicts, .. }) = pattern else {
        return "its accesses miss the caches".into();
    };
    let step: String = if stride_bytes == 0 { "a line or more".into() } else { exactly(stride_bytes) };
    let moves: String = match order {
        Order::Strided if walk == Walk::Column => format!("it walks down a column, {step} at a step"),
        Order::Strided => format!("it uses a little of every {step}"),
        _ if has_conflicts => "its objects lie a multiple of 1 KiB apart".into(),
        Order::Dependent => "each load waits for the one before".into(),
        Order::Independent => "its addresses are scattered, but each is known early".into(),
        Order::Sequential if walk == Walk::Bulk => {
            "it copies, fills or scans the data in order, as fast as memory allows".into()
        }
        Order::Sequential => "it goes through the data in order, as fast as memory allows".into(),
    };
    if has_conflicts {
        moves + ". Such lines fall in a few of a cache's sets, and evict each other"
    } else {
        moves
    }
}

pub fn misses(hotspot: &Hotspot, misses: &CacheMisses) -> String {
    let has_source: bool =
        misses.pattern.is_none_or(|own| !own.has_conflicts && own.order != Order::Sequential);
    let source: &str = match misses.wait.level {
        Some(Level::Dram) if has_source => ", and most lines come from DRAM",
        Some(Level::L3) if has_source => ", and most lines come from L3",
        _ => "",
    };
    let text: String = at_code(hotspot, &(movement(misses.pattern, misses.walk) + source));
    let Some(((layout, _), rearrangement)) = hotspot.layout.as_ref().zip(misses.rearrangement.as_ref())
    else {
        return text;
    };
    let name = |at: &usize| layout.members[*at].name.to_string();
    match rearrangement {
        Rearrangement::Gather { members, lines } => {
            format!(
                "{text} It uses {}, which lie on {lines} lines.",
                listed(&Vec::from_iter(members.iter().map(name)))
            )
        }
        Rearrangement::Pack { holes, .. } => {
            let mut each = Vec::from_iter(
                holes.iter().take(MAX_HOLES).map(|(after, bytes)| format!("{bytes} after {}", name(after))),
            );
            each.extend((holes.len() > MAX_HOLES).then(|| "more".to_owned()));
            let bytes: u64 = holes.iter().map(|(_, bytes)| bytes).fold(0, |sum, own| own.saturating_add(sum));
            format!("{text} Holes take {bytes} of the struct's {} bytes: {}.", layout.size, listed(&each))
        }
    }
}

pub fn small_pages(hotspot: &Hotspot, pages: &SmallPages) -> String {
    at_code(
        hotspot,
        &format!(
            "it uses more {}K pages than the TLB holds, which is part of each miss",
            pages.page_bytes >> 10
        ),
    )
}

pub fn split(hotspot: &Hotspot, Split { is_atomic, crosses_page, bytes, first_bytes }: Split) -> String {
    let (what, boundary) = (
        if is_atomic { "an atomic" } else { "an access" },
        if crosses_page { "a page" } else { "a cache line" },
    );
    let effect: &str = match (is_atomic, crosses_page) {
        (true, _) => "That locks the memory bus, and stalls every CPU of the machine",
        (false, true) => "The CPU makes it in two parts, and cannot forward a store to the next load",
        (false, false) => "Some CPUs hide most of that cost, so the gain may be far less than the share",
    };
    at_code(
        hotspot,
        &format!("{what} of {bytes} bytes starts {first_bytes} before the end of {boundary}. {effect}"),
    )
}

/// It follows "page faults".
pub fn fault_origin(faults: &PageFaults) -> &'static str {
    match faults.origin {
        Origin::Released if faults.releaser == Releaser::OfFile => {
            "on a file that is mapped or written back again and again"
        }
        Origin::Released => "on memory that was just freed",
        Origin::FirstTouch => "on memory that is touched for the first time",
        Origin::CopyOnWrite => "that copy pages after a fork",
        Origin::Swap => "on memory that was swapped out or is being moved",
    }
}

pub fn faults(hotspot: &Hotspot, faults: &PageFaults) -> String {
    let (faulting, calling) = (faults.faulting.as_ref().map(place), faults.calling.as_ref().map(place));
    let cause: Option<String> = match (faults.origin, &faults.releaser, calling) {
        (Origin::CopyOnWrite, _, Some(calling)) => Some(format!("{calling} forks.")),
        (Origin::Released, Releaser::Allocator, Some(calling)) => Some(format!(
            "{calling} allocates or frees it, and the allocator gives it back to the kernel each time."
        )),
        (Origin::Released, Releaser::Allocator, None) => {
            Some("The allocator gives it back to the kernel each time.".into())
        }
        (Origin::Released, Releaser::Collector, _) => {
            Some("The collector gives it back to the kernel each time.".into())
        }
        (Origin::Released, Releaser::Program(Some(call)), Some(calling)) => {
            let call: &str = call.trim_start_matches("__GI_").trim_start_matches('_');
            Some(format!("{calling} gives it back to the kernel each time, with {call}."))
        }
        (Origin::Released, _, Some(calling)) => {
            Some(format!("{calling} gives it back to the kernel each time."))
        }
        _ => None,
    };
    let effect: Option<String> = faulting.map(|faulting| match faults.origin {
        Origin::Released => format!("{faulting} faults it in again."),
        Origin::FirstTouch => {
            format!("{faulting} keeps faulting in new memory, which the kernel must find and zero.")
        }
        Origin::CopyOnWrite => {
            format!("{faulting} writes to pages that a fork has shared, and each such page faults.")
        }
        Origin::Swap => format!("{faulting} waits for it to come back."),
    });
    if cause.is_none() && effect.is_none() {
        return at_code(hotspot, "the kernel keeps changing the mappings");
    }
    Vec::from_iter(cause.into_iter().chain(effect)).join(" ")
}

pub fn collection(hotspot: &Hotspot, collection: &Collection) -> String {
    let share: String = percent(hotspot.share);
    let start = format!("The collector of {} has {share} of the CPU time.", collection.runtime);
    match listed(&Vec::from_iter(hotspot.code.iter().map(place))).as_str() {
        "" => start,
        code if collection.has_allocators => format!("{start} Most is allocated by {code}."),
        code => format!("{start} The program's own time is mostly in {code}."),
    }
}

/// Such as "about 180 MiB".
pub fn footprint(own: Footprint) -> String {
    format!("{} {}", if own.is_lower_bound() { "at least" } else { "about" }, sized(own.bytes))
}

/// A change that has a setting ends with a colon, and the setting follows it.
pub fn change(change: &Change, reader: Option<&str>) -> String {
    let or_set = |own: &str, what: &str| match reader {
        Some(reader) => format!("{own}, or have {reader} {what}:"),
        None => format!("{own}."),
    };
    let text: &str = match change {
        Change::GatherFields => "Put those fields side by side.",
        Change::CloseHoles => "Order its fields by alignment, so that more of the data fits in each line.",
        Change::FewerHops => {
            "Use a container with fewer hops, such as a flat hash map or a B-tree; or keep the nodes in order of use."
        }
        Change::Prefetch => "Prefetch each address some rounds ahead, or look up a batch at a time.",
        Change::ShrinkPrefetched => {
            "It prefetches already. What is left is to make the data smaller, or to use it in order of address."
        }
        Change::Shrink => {
            "Make the data smaller, so that more of it stays in the caches; or use it in order of address."
        }
        Change::SwapLoops => {
            "Swap the loops, so that the inner one goes along a row. If they cannot be swapped, work in tiles."
        }
        Change::SwapLoopsOrPadRows => {
            "Swap the loops, so that the inner one goes along a row. If they cannot be swapped, pad each row by a cache line."
        }
        Change::Stagger => "Pad each object by a cache line, so that they no longer start in the same sets.",
        Change::DenseArray => {
            "Keep what the loop uses in a dense array of its own, or move the rest of each element behind a pointer."
        }
        Change::CopyLess => {
            "Only moving less helps: copy what has changed, or share the data in place of a copy."
        }
        Change::ReadLess => {
            "Only moving less helps: do more in each pass over the data, or use smaller types."
        }
        Change::Align(bytes) => {
            return format!(
                "Align it to {bytes} bytes: reorder or unpack its struct, or round up its offset in the buffer."
            );
        }
        Change::ReuseBuffer => return or_set("Reuse the buffer", "keep freed memory"),
        Change::KeepPages => {
            "Keep the memory mapped, and reuse it. Where it must be zero, clear it with memset."
        }
        Change::KeepFileMapped => {
            "Keep the file mapped. If it is only read or written once, use read or write with one buffer."
        }
        Change::TouchLess => {
            "Touch less memory: use smaller types, or free and reuse what is no longer needed."
        }
        Change::AvoidFork => {
            "Start programs with posix_spawn or vfork. If the child needs the memory, fork less often, and keep what is written away from what is only read."
        }
        Change::MoreMemory => {
            "Give it more memory, or raise its cgroup's limit. If no swap is in use, NUMA balancing or compaction is moving its pages."
        }
        Change::AllocateLess => {
            return or_set(
                "Allocate less, by reusing objects and keeping fewer pointers",
                "collect less often, for more memory",
            );
        }
    };
    text.to_owned()
}
