//! Finds the mappings that a sample has used, in the kernel's own tree of them. That costs nothing between samples, so it
//! takes over where mappings change too often to be followed.
//!
//! The tree is a maple tree. Its nodes, mappings, files and inodes are freed by RCU, so none goes while a sampler runs.

use physaddr_common::abi::{ABSENT, FoundMapping};

use crate::config::config;
use crate::helpers::{
    copy_from_kernel, current_task, loop_body, member, on_demand, repeat, small_member, word,
};
use crate::maps::{control, current_sample, mailbox};
use crate::sample::{MAX_PAGES, Sample};
use crate::unmaps;

const USE_RCU: u32 = 2;
/// A pointer to a node has the node's type in its low byte.
const NODE_MASK: u64 = 0xff;
const LEAF: u64 = 1;
const INNER_WITH_GAPS: u64 = 3;
const MAX_PIVOTS: u64 = 15;
/// Enough for a million mappings.
const MAX_HEIGHT: usize = 10;

#[inline(always)]
fn type_of(node: u64) -> u64 {
    node >> 3 & 0xf
}

/// Reports the mapping of each page that the sample has used.
#[inline(always)]
pub fn report(sample: &mut Sample) {
    if config!(offsets.mm_tree_root) != ABSENT && control().is_some_and(|control| control.finds_mappings != 0)
    {
        (sample.found.pid, sample.found.time_ns) = (sample.count.key.pid, sample.count.first_ns);
        sample.found.end = 0;
        repeat(sample.page_count.min(MAX_PAGES as u64) as u16, report_page, 0);
    }
}

loop_body! {
    fn report_page(index, _) {
        let Some(sample) = current_sample() else { return 1 };
        let (virt, found) = (sample.pages[index as usize % MAX_PAGES], &mut sample.found);
        if !(found.start..found.end).contains(&virt) && find(sample.task, virt, found).is_some() {
            unmaps::send(found);
        }
        0
    }
}

on_demand! {
    /// Puts the current task's mapping of the address in the mailbox. Returns 0 if it could.
    fn find_mapping(context) -> u32 {
        let found = mailbox().and_then(|mailbox| mailbox.words.first_chunk_mut::<{ size_of::<FoundMapping>() / 8 }>());
        let Some(found) = found else { return 1 };
        u32::from(find(current_task(), context.arg(0), zerocopy::transmute_mut!(found)).is_none())
    }
}

loop_body! {
    /// A node has its parent, then the last address of each slot but its last, and then the slots.
    fn slot_for(node, virt) {
        let slots: u64 = match type_of(node) {
            INNER_WITH_GAPS => config!(offsets.gap_node_slots),
            _ => config!(offsets.node_slots),
        }
        .into();
        let (node, mut offset) = (node & !NODE_MASK, 0);
        while offset + 8 < slots.min(MAX_PIVOTS * 8 + 8) {
            // Older kernels leave the pivot of the last slot in use at 0.
            if word(node.wrapping_add(offset + 8)).wrapping_sub(1) >= virt.wrapping_sub(1) {
                break;
            }
            offset += 8;
        }
        word(node.wrapping_add(slots + offset))
    }
}

/// Another thread may be changing the tree, so only a mapping that itself says that it holds `virt` is believed.
#[inline(always)]
fn find(task: u64, virt: u64, found: &mut FoundMapping) -> Option<()> {
    found.end = 0;
    let mm: u64 = member(task, config!(offsets.task_mm));
    let mut node: u64 = member(mm, config!(offsets.mm_tree_root));
    if small_member(mm, config!(offsets.mm_tree_flags)) & USE_RCU == 0 {
        return None;
    }
    for _ in 1..MAX_HEIGHT {
        if node == 0 || type_of(node) == LEAF {
            break;
        }
        node = slot_for(node, virt);
    }
    let vma: u64 = if type_of(node) == LEAF { slot_for(node, virt) } else { 0 };
    found.start = member(vma, config!(offsets.vma_start));
    found.page_offset = member(vma, config!(offsets.vma_page_offset));
    found.flags = member(vma, config!(offsets.vma_flags));
    let file: u64 = member(vma, config!(offsets.vma_file));
    (found.device, found.inode, found.generation, found.name_bytes) = (0, 0, 0, 0);
    if file != 0 {
        describe_file(file, found);
    }
    let end: u64 = member(vma, config!(offsets.vma_end));
    let is_unchanged: bool = member(vma, config!(offsets.vma_mm)) == mm
        && member(vma, config!(offsets.vma_file)) == file
        && member(vma, config!(offsets.vma_start)) == found.start
        && member(vma, config!(offsets.vma_page_offset)) == found.page_offset;
    (is_unchanged && (found.start..end).contains(&virt)).then(|| found.end = end)
}

#[inline(always)]
fn describe_file(file: u64, found: &mut FoundMapping) {
    let inode: u64 = member(file, config!(offsets.file_inode));
    found.inode = member(inode, config!(offsets.inode_number));
    found.generation = small_member(inode, config!(offsets.inode_generation));
    found.device =
        small_member(member(inode, config!(offsets.inode_super_block)), config!(offsets.block_device));
    let dentry: u64 = member(file, config!(offsets.file_dentry));
    let length: u64 = small_member(dentry, config!(offsets.dentry_name_length)).into();
    let bytes: u64 = length.min(size_of_val(&found.name) as u64);
    let name: u64 = member(dentry, config!(offsets.dentry_name));
    copy_from_kernel(&mut found.name, bytes, name.wrapping_add(length - bytes));
    found.name_bytes = bytes as u32;
}
