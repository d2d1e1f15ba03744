//! Charges a sample in the kernel to the user code that led there, if that was by a page fault or a call on its mappings.

use physaddr_common::abi::{flag, origin};
use physaddr_common::paging::Work;

use crate::config::{arch, enabled};
use crate::helpers::{loop_body, member, repeat};
use crate::maps::current_sample;
use crate::sample::Sample;
use crate::translate::fault_at;
use crate::{miss, recipes, stacks, table};

const MAX_ACCESS_BYTES: u64 = 64;

/// The sample has been counted. It is turned into one of the user code, so nothing may use it afterwards.
#[inline(always)]
pub fn note(sample: &mut Sample) -> Option<()> {
    if sample.is_user || !sample.has_user_addresses() {
        return None;
    }
    let registers: u64 = stacks::user_registers()?;
    let saved = |index: u32| member(registers, index * 8);
    let user = arch().context(saved);
    if !user.user || user.compat {
        return None;
    }
    let work: Work = Work::of_entry(arch(), saved)?;
    let mut virt: u64 = 0;
    if work == Work::Filling {
        let [_, buffer, bytes] = arch().arguments();
        virt =
            arch().untag(saved(buffer).wrapping_add(saved(bytes)).wrapping_sub(1), sample.space.untag_mask);
        if fault_at(sample.space.root, virt, 1) != Work::MissingPage as u64 {
            return None;
        }
    }
    (sample.is_user, sample.registers, sample.ip) = (true, registers, user.ip);
    sample.machine.reset(user.ip, 0, 0);
    let key = &mut sample.count.key;
    (key.phys, key.virt, key.ip, key.callee_ip, key.caller) = (0, virt, user.ip, 0, 0);
    (key.size, key.op, key.page_shift, key.skip, key.code_frame) = (0, 0, 0, 0, 0);
    (key.origin, key.data_src) = (origin::PAGING, work as u64);
    key.set_tables(sample.space.root);
    if work == Work::Trap {
        match recipes::prepare(sample) {
            Some(steps) => _ = repeat(steps, find_fault, 0),
            None => _ = miss::report(sample, false),
        }
        sample.count.key.caller = sample.machine.caller;
    }
    if sample.count.key.virt != 0 {
        sample.note_page(sample.count.key.virt);
    }
    (sample.count.samples, sample.count.weight) = (0, sample.period);
    table::add_current();
    if enabled(flag::SHORT_STACKS) && sample.count.key.stack == 0 {
        stacks::send_if_due(&sample.count, registers, work != Work::Trap);
    }
    Some(())
}

loop_body! {
    /// An instruction that faults has not run yet, so the recipe gives its own accesses among those ahead.
    fn find_fault(index, _) {
        let Some(sample) = current_sample() else { return 1 };
        let Some(access) = recipes::run_step(sample, index) else { return 0 };
        if access.shape.ip != sample.ip {
            return 0;
        }
        // A wide access may fault only on its second page. One under a mask has no size.
        let bytes: u64 = if access.shape.size == 0 { MAX_ACCESS_BYTES } else { access.shape.size.into() };
        let mut virt: u64 = arch().untag(access.address, sample.space.untag_mask);
        let mut work: u64 = fault_at(sample.space.root, virt, access.is_write().into());
        if work == Work::Trap as u64 && (virt & 0xfff) + bytes > 4096 {
            virt = virt.wrapping_add(bytes - 1);
            work = fault_at(sample.space.root, virt, access.is_write().into());
        }
        if work != Work::Trap as u64 {
            (sample.count.key.virt, sample.count.key.data_src) = (virt, work);
        }
        work
    }
}
