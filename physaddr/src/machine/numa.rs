//! NUMA nodes, their tiers, and the physical memory that each holds.

use super::Root;
use crate::model::address::PhysAddr;
use crate::model::facts::{Node, PhysRange};

const NODES: &str = "sys/devices/system/node";
const TIERS: &str = "sys/devices/virtual/memory_tiering";

pub fn nodes(root: &Root) -> Vec<Node> {
    let tiers: Vec<(u32, Vec<u32>)> = (root.numbered(TIERS, "memory_tier").into_iter())
        .filter_map(|tier| Some((tier, root.list(&format!("{TIERS}/memory_tier{tier}/nodelist"))?)))
        .collect();
    let node = |id: u32, cpus: Vec<u32>| {
        let tier = tiers.iter().find(|(_, nodes)| nodes.contains(&id)).map(|(tier, _)| *tier as u16);
        Node { id: id as u16, cpus, tier }
    };
    let ids = root.numbered(NODES, "node");
    if ids.is_empty() {
        // A kernel without NUMA.
        return vec![node(0, root.online_cpus())];
    }
    let cpus_in = |folder: &str| {
        root.list(&format!("{folder}/cpulist")).unwrap_or_else(|| root.numbered(folder, "cpu"))
    };
    ids.into_iter().map(|id| node(id, cpus_in(&format!("{NODES}/node{id}")))).collect()
}

/// Sorted ranges that do not overlap. Memory that two nodes claim is in none.
pub fn ranges(root: &Root, page_size: u64) -> Vec<PhysRange<u16>> {
    let ids = root.numbered(NODES, "node");
    if ids.len() <= 1 {
        let node = ids.first().map_or(0, |id| *id as u16);
        return vec![PhysRange { start: PhysAddr(0), end: PhysAddr(u64::MAX), value: node }];
    }
    let zones = unambiguous(zone_spans(&root.text("proc/zoneinfo").unwrap_or_default(), page_size));
    let blocks = unambiguous(memory_blocks(root, &ids));
    // Zones settle a block that spans nodes and cover device memory; blocks settle interleaved zones.
    unambiguous(blocks.into_iter().chain(zones).collect())
}

pub(super) fn block_bytes(root: &Root) -> Option<u64> {
    u64::from_str_radix(&root.text("sys/devices/system/memory/block_size_bytes")?, 16).ok()
}

fn memory_blocks(root: &Root, ids: &[u32]) -> Vec<PhysRange<u16>> {
    let Some(size) = block_bytes(root) else { return Vec::new() };
    let blocks_of = |id: u32| {
        let blocks = root.numbered(&format!("{NODES}/node{id}"), "memory").into_iter();
        blocks.filter_map(move |block| span(u64::from(block), 1, size, id as u16))
    };
    ids.iter().copied().flat_map(blocks_of).collect()
}

/// `count` units of memory, from the `first`.
pub fn span(first: u64, count: u64, unit: u64, node: u16) -> Option<PhysRange<u16>> {
    let (start, end) = (first.checked_mul(unit)?, first.checked_add(count)?.checked_mul(unit)?);
    (start < end).then_some(PhysRange { start: PhysAddr(start), end: PhysAddr(end), value: node })
}

pub fn zone_spans(zoneinfo: &str, page_size: u64) -> Vec<PhysRange<u16>> {
    let zone = |text: &str| {
        let number =
            |name: &str| text.lines().find_map(|line| line.trim().strip_prefix(name)?.trim().parse().ok());
        let node: u16 = text.split_once(',')?.0.trim().parse().ok()?;
        span(number("start_pfn:")?, number("spanned")?, page_size, node)
    };
    zoneinfo.split("Node ").filter_map(zone).collect()
}

/// Merges the ranges of each node, and drops the parts on which nodes disagree.
pub fn unambiguous(claims: Vec<PhysRange<u16>>) -> Vec<PhysRange<u16>> {
    let edges_of = |claim: PhysRange<u16>| [(claim.start, 1, claim.value), (claim.end, -1, claim.value)];
    let mut edges: Vec<(PhysAddr, i32, u16)> = claims.into_iter().flat_map(edges_of).collect();
    edges.sort_unstable();
    let mut open = std::collections::BTreeMap::<u16, i32>::new();
    let mut ranges: Vec<PhysRange<u16>> = Vec::new();
    let mut start = PhysAddr(0);
    for (end, change, node) in edges {
        if let Some(&value) = open.keys().next().filter(|_| open.len() == 1 && start < end) {
            match ranges.last_mut() {
                Some(last) if last.end == start && last.value == value => last.end = end,
                _ => ranges.push(PhysRange { start, end, value }),
            }
        }
        *open.entry(node).or_default() += change;
        open.retain(|_, claims| *claims != 0);
        start = end;
    }
    ranges
}
