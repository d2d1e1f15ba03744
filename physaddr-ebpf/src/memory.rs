//! Every read at an address that comes from a task's registers or memory.
//!
//! A task can put any value in a register, and can map a device. So a read keeps to the half of the address space
//! that the caller names, and to pages that the walk has shown to be ordinary RAM.

use physaddr_common::arch::is_kernel;
use physaddr_common::recipe::Memory;
use physaddr_common::skip::Skip;

use crate::config::arch;
use crate::helpers::{copy_from_kernel, copy_from_user, current_task, opaque};
use crate::maps::{control, current_sample};
use crate::sample::Sample;
use crate::translate::{space_of, translate};

const PAGE: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Half {
    User,
    Kernel,
}

/// Copies at most `bytes`, up to the first page that is not RAM in that half. Gives how many it copied.
#[inline(always)]
pub fn read_ram<const N: usize>(half: Half, into: &mut [u64; N], bytes: u64, address: u64) -> u64 {
    let mut checked: u64 = 0;
    for _ in 0..=(N as u64 * 8).div_ceil(PAGE) {
        let next = address.wrapping_add(checked);
        if checked >= bytes || is_ram_at(next, u64::from(half == Half::Kernel)) == 0 {
            break;
        }
        checked += PAGE - next % PAGE;
    }
    let bytes = checked.min(bytes);
    let is_copied = match half {
        Half::User => copy_from_user(into, bytes, address),
        Half::Kernel => copy_from_kernel(into, bytes, address),
    };
    if is_copied { bytes } else { 0 }
}

/// A global function, so that it is verified once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_ram_at(address: u64, in_kernel: u64) -> u64 {
    let virt = arch().untag(address, u64::MAX);
    u64::from(
        u64::from(is_kernel(virt)) == opaque(in_kernel)
            && translate(space_of(current_task()).root, virt).is_ram(),
    )
}

/// The word at a user address of the current task.
#[inline(always)]
pub fn user_word(address: u64) -> Option<u64> {
    let mut word = [0];
    (read_ram(Half::User, &mut word, 8, address) == 8).then_some(word[0])
}

/// The interrupted task's memory, as recipes read it.
pub struct TaskMemory;

impl Memory for TaskMemory {
    #[inline(always)]
    fn stack(&self, address: u64, bytes: u32) -> Option<u64> {
        let sample = current_sample()?;
        // The interrupt's own frame has overwritten the kernel's stack below its pointer.
        if !sample.is_user && !is_in_frame(sample, address) {
            return None;
        }
        (fetch(address, bytes) == Fetched::Value).then(|| sample.fetched[0])
    }

    #[inline(always)]
    fn fetch(&self, address: u64, bytes: u32) -> Option<u64> {
        if fetch(address, bytes) == Fetched::Nothing { None } else { Some(current_sample()?.fetched[0]) }
    }
}

/// No function of the kernel has a frame as large as a page.
#[inline(always)]
fn is_in_frame(sample: &Sample, address: u64) -> bool {
    address.wrapping_sub(sample.machine.registers[arch().stack_pointer() as usize]) < PAGE
}

#[derive(PartialEq, Eq)]
enum Fetched {
    Nothing,
    Unmapped,
    Value,
}

/// User memory is read through the direct map, at the frame that the walk gave.
#[inline(never)]
fn fetch(address: u64, bytes: u32) -> Fetched {
    let (Some(sample), Some(control)) = (current_sample(), control()) else { return Fetched::Nothing };
    let virt = arch().untag(address, sample.space.untag_mask);
    let (page, offset) = (sample.translate_page(virt), virt % PAGE);
    sample.fetched = [0];
    if page.skip() == Skip::NotPresent as u8 || page.skip() == Skip::BadAddress as u8 {
        return Fetched::Unmapped;
    }
    let alias = control.user.direct_map.wrapping_add(page.phys() | offset);
    // Kernel code holds a system call's arguments in its registers too, and the direct map has frames that nobody uses.
    let is_wild = virt == alias && !is_in_frame(sample, virt);
    let source = if is_kernel(virt) { virt } else { alias };
    let is_read = page.is_ram()
        && !is_wild
        && offset + u64::from(bytes) <= PAGE
        && copy_from_kernel(&mut sample.fetched, bytes.into(), source);
    if is_read { Fetched::Value } else { Fetched::Nothing }
}
