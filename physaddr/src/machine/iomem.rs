//! The kind of each range of physical memory, from `/proc/iomem`.

use crate::model::address::PhysAddr;
use crate::model::facts::{MemoryKind, PhysRange};

/// Sorted ranges that do not overlap. Empty when the reader may not see the addresses.
pub fn parse(iomem: &str) -> Vec<PhysRange<MemoryKind>> {
    let mut ancestors: Vec<(usize, &str)> = Vec::new();
    let mut ranges = Vec::new();
    for line in iomem.lines() {
        let Some((start, last, name)) = parse_line(line) else { continue };
        let indent = line.len() - line.trim_start().len();
        ancestors.retain(|(depth, _)| *depth < indent);
        ancestors.push((indent, name));
        // No real machine nests this deep, and each line reads all of its ancestors.
        ancestors.truncate(32);
        if start <= last && last != 0 {
            let end = PhysAddr(last.saturating_add(1));
            paint(&mut ranges, PhysRange { start: PhysAddr(start), end, value: classify(&ancestors) });
        }
    }
    let mut known: Vec<PhysRange<MemoryKind>> = Vec::new();
    for PhysRange { start, end, value } in ranges {
        match (known.last_mut(), value) {
            (Some(last), Some(value)) if last.end == start && last.value == value => last.end = end,
            (_, Some(value)) => known.push(PhysRange { start, end, value }),
            (_, None) => {}
        }
    }
    known
}

/// Its first and last address, and its name.
pub(super) fn parse_line(line: &str) -> Option<(u64, u64, &str)> {
    let (range, name) = line.split_once(" : ")?;
    let (start, last) = range.trim().split_once('-')?;
    Some((u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(last, 16).ok()?, name.trim()))
}

/// Onlined CXL and persistent memory are "System RAM" at the innermost level, so every ancestor counts.
fn classify(ancestors: &[(usize, &str)]) -> Option<MemoryKind> {
    let starts = |name: &str, prefix: &str| {
        name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    let any = |prefix: &str| ancestors.iter().any(|(_, name)| starts(name, prefix));
    let is_unusable = |name: &str| ["reserved", "ACPI", "RAM buffer"].iter().any(|word| starts(name, word));
    if any("CXL Window") {
        Some(MemoryKind::Cxl)
    } else if any("Persistent Memory") {
        Some(MemoryKind::Pmem)
    } else if any("Soft Reserved") || any("dax") {
        // Special-purpose memory, such as HBM: the firmware does not say what it is.
        Some(MemoryKind::Device)
    } else if any("System RAM") {
        Some(MemoryKind::Dram)
    } else if ancestors.iter().all(|(_, name)| is_unusable(name)) {
        None
    } else {
        Some(MemoryKind::Device)
    }
}

/// Lays `new` over the ranges that it overlaps.
fn paint<T: Copy>(ranges: &mut Vec<PhysRange<T>>, new: PhysRange<T>) {
    let first = ranges.partition_point(|range| range.end <= new.start);
    let after = ranges.partition_point(|range| range.start < new.end).max(first);
    let covered = &ranges[first..after];
    let left = covered.first().map(|old| PhysRange { end: new.start, ..*old });
    let right = covered.last().map(|old| PhysRange { start: new.end, ..*old });
    let parts = [left, Some(new), right].into_iter().flatten();
    ranges.splice(first..after, parts.filter(|range| range.start < range.end));
}
