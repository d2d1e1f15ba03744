//! The physical memory that the kernel's page allocator manages, as opposed to devices and DAX.

use physaddr_common::ram::{MAX_RANGES, RamRange};

use super::{Root, iomem, numa};

/// The largest first, and at most as many as BPF has room for.
pub fn ranges(root: &Root) -> Vec<RamRange> {
    // Only the first is exact, and it needs CAP_SYS_ADMIN. A kernel without blocks has no DAX memory for a zone to span.
    let sources: [fn(&Root) -> Vec<RamRange>; 3] = [listed_in_iomem, memory_blocks, zones];
    let mut found = sources.iter().map(|read| read(root)).find(|found| !found.is_empty()).unwrap_or_default();
    found.sort_unstable_by_key(|range| range.start());
    found.dedup_by(|next, last| {
        let touches = next.start() <= last.end();
        if touches {
            *last = RamRange::around(last.start(), last.end().max(next.end()));
        }
        touches
    });
    found.sort_by_key(|range| std::cmp::Reverse(range.end() - range.start()));
    found.truncate(MAX_RANGES);
    found
}

fn listed_in_iomem(root: &Root) -> Vec<RamRange> {
    let listing = root.text("proc/iomem").unwrap_or_default();
    (listing.lines().filter_map(iomem::parse_line))
        .filter(|(start, last, name)| start < last && name.starts_with("System RAM"))
        .map(|(start, last, _)| RamRange::around(start, last.saturating_add(1)))
        .collect()
}

fn memory_blocks(root: &Root) -> Vec<RamRange> {
    let Some(size) = numa::block_bytes(root) else { return Vec::new() };
    let range_of =
        |block: u64| RamRange::around(block.saturating_mul(size), (block + 1).saturating_mul(size));
    root.numbered("sys/devices/system/memory", "memory").into_iter().map(u64::from).map(range_of).collect()
}

fn zones(root: &Root) -> Vec<RamRange> {
    let listing = root.text("proc/zoneinfo").unwrap_or_default();
    let spans = numa::zone_spans(&listing, rustix::param::page_size() as u64);
    spans.into_iter().map(|span| RamRange::around(span.start.0, span.end.0)).collect()
}
