//! Runs the page-table walk for a task.

use core::cell::Cell;

use physaddr_common::abi::{ABSENT, Translation};
use physaddr_common::arch::{Arch, is_kernel};
use physaddr_common::paging::Work;
use physaddr_common::ram::MAX_RANGES;
use physaddr_common::skip::Skip;
use physaddr_common::walk::{Leaf, Paging, format, is_write_protected, walk};

use crate::config::{arch, config};
use crate::helpers::{member, opaque, word};
use crate::maps::control;

const MIN_HUGE_PAGE_SHIFT: u8 = 21;

/// The user half of a task's address space.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Space {
    /// 0 if the task has none.
    pub root: u64,
    pub untag_mask: u64,
}

#[inline(always)]
pub fn space_of(task: u64) -> Space {
    let mm = member(task, config!(offsets.task_mm));
    if mm == 0 {
        return Space { root: 0, untag_mask: u64::MAX };
    }
    let untag_mask = match config!(offsets.mm_untag_mask) {
        ABSENT => u64::MAX,
        offset => member(mm, offset),
    };
    Space { root: member(mm, config!(offsets.mm_pgd)), untag_mask }
}

/// For the untagged `virt`, through the tables of the current task.
#[inline(always)]
pub fn translate(user_root: u64, virt: u64) -> Translation {
    Translation(walk_own(user_root, virt))
}

/// A global function, so that the walk is verified once. Older kernels let one return only a number.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_own(user_root: u64, virt: u64) -> u64 {
    translate_with(user_root, virt, |address: u64| Some(word(address))).0
}

/// The code of the page fault that an access of the current task would take, or of [`Work::Trap`] if it would take none.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn fault_at(user_root: u64, virt: u64, is_write: u64) -> u64 {
    let (Some(control), false) = (control(), is_kernel(virt)) else { return Work::Trap as u64 };
    let entry = Cell::<u64>::new(0);
    let page: Translation = translate_with(user_root, virt, |address: u64| {
        entry.set(word(address));
        Some(entry.get())
    });
    let work: Work = match page.skip() {
        code if code == Skip::NotPresent as u8 => Work::MissingPage,
        code if code == Skip::Swapped as u8 => Work::SwappedPage,
        0 if is_write != 0 && is_write_protected(&control.user, entry.get()) => {
            // Memory that has only been read is on one of the kernel's pages of zeros: a special one, or a huge one. A
            // huge page that a fork has shared is split before it is copied.
            if page.is_ram() && page.page_shift() < MIN_HUGE_PAGE_SHIFT {
                Work::ProtectedPage
            } else {
                Work::MissingPage
            }
        }
        _ => Work::Trap,
    };
    work as u64
}

/// The same as [`translate`] through another task's tables, which may have been freed, and hold anything since.
#[inline(never)]
pub fn translate_foreign(user_root: u64, virt: u64) -> Translation {
    /// In each of x86's top tables, the last entry leads to the kernel's image.
    const LAST_ENTRY: u32 = 511 * 8;
    let Some(control) = control() else { return Translation::failed(Skip::Unreadable) };
    if is_kernel(virt) || user_root == 0 {
        return translate(0, virt);
    }
    if arch() == Arch::X86_64 && member(user_root, LAST_ENTRY) != member(control.kernel_root, LAST_ENTRY) {
        return Translation::failed(Skip::Unreadable);
    }
    let read = |address: u64| {
        (is_ram_frame(address.wrapping_sub(control.user.direct_map)) != 0).then(|| word(address))
    };
    translate_with(user_root, virt, read)
}

/// A global function, so that it is verified once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_ram_frame(phys: u64) -> u64 {
    let Some(control) = control() else { return 0 };
    let mut index: u64 = 0;
    while index < MAX_RANGES as u64 {
        let range = control.ram[opaque(index) as usize % MAX_RANGES];
        if range.contains(phys) {
            return 1;
        }
        index = opaque(index + 1);
    }
    0
}

#[inline(always)]
fn translate_with(user_root: u64, virt: u64, read: impl Fn(u64) -> Option<u64>) -> Translation {
    let Some(control) = control() else { return Translation::failed(Skip::Unreadable) };
    let (paging, root, without_root) = if is_kernel(virt) {
        (&control.kernel, control.kernel_root, Skip::Unreadable)
    } else {
        (&control.user, user_root, Skip::NoAddressSpace)
    };
    if root == 0 {
        return Translation::failed(without_root);
    }
    // With these as constants, x86's walk is a fraction of the size. A timer finds none of it in the caches.
    let walked = match arch() {
        Arch::X86_64 => walk(&Paging { format: format::X86_64, page_shift: 12, ..*paging }, root, virt, read),
        Arch::Arm64 => walk(paging, root, virt, read),
    };
    let checked = walked.map(|leaf| Leaf { is_ram: leaf.is_ram && is_ram_frame(leaf.phys) != 0, ..leaf });
    checked.map_or_else(Translation::failed, Translation::found)
}
