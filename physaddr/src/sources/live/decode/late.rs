//! Runs a recipe on a sample that came before the recipe was ready, from what the kernel kept of it.

use physaddr_common::abi::{Count, Miss, RED_ZONE_BYTES, Translation};
use physaddr_common::arch::Arch;
use physaddr_common::recipe::{FLAGS, Machine, Memory, THREAD_POINTER};
use physaddr_common::recipe_store::{CODE_BYTES, LINE_BYTES, LineCheck, first_hashed_line};
use physaddr_common::skip::Skip;
use zerocopy::IntoBytes;

use crate::model::address::VirtAddr;
use crate::model::chunk::Location;
use crate::recipes::Record;
use crate::sources::attribute::Attributor;

struct Snapshot<'a> {
    miss: &'a Miss,
    arch: Arch,
}

impl Memory for Snapshot<'_> {
    fn stack(&self, address: u64, bytes: u32) -> Option<u64> {
        let Miss { registers, first_stack_word, stack_words, stack, .. } = self.miss;
        let start = registers[usize::from(self.arch.stack_pointer())].wrapping_sub(RED_ZONE_BYTES);
        let held = stack.get(*first_stack_word as usize..)?.get(..*stack_words as usize)?.as_bytes();
        let offset = address.wrapping_sub(start).wrapping_sub(u64::from(*first_stack_word) * 8);
        let mut value = 0u64;
        let source = held.get(offset as usize..)?.get(..bytes as usize)?;
        value.as_mut_bytes().get_mut(..source.len())?.copy_from_slice(source);
        Some(value)
    }

    /// Other memory has moved on since.
    fn fetch(&self, _: u64, _: u32) -> Option<u64> {
        None
    }
}

impl Snapshot<'_> {
    /// The physical address, with the translation of a register that pointed into the same page.
    fn locate(&self, virt: u64) -> Option<(u64, Translation)> {
        let pages =
            self.miss.registers.iter().zip(self.miss.translations).filter(|(_, page)| page.skip() == 0);
        let (_, page) = { pages }.find(|(value, page)| (*value ^ virt) >> page.page_shift() == 0)?;
        let within = (1 << page.page_shift()) - 1;
        Some((page.phys() & !within | virt & within, page))
    }
}

/// Whether the code that the record rests on was the same at the time of the miss.
pub fn was_current(record: &Record, miss: &Miss, attributor: &mut Attributor) -> bool {
    let time_ns = miss.count.first_ns;
    let space = attributor.spaces.at(miss.count.key.pid, time_ns);
    let location = attributor.catalog.locate(space, VirtAddr(miss.ip), time_ns);
    let binaries = &mut attributor.catalog.binaries;
    // A JIT may have patched what the miss has no hash of. A file's code stays as it is.
    let is_fixed = location.is_some_and(|location| !binaries.is_jit(location.binary));
    let was_same = |check: &LineCheck| {
        let index = check.offset().wrapping_sub(first_hashed_line(miss.ip) as i64) / LINE_BYTES as i64;
        miss.line_hashes.get(index as usize).map_or(is_fixed, |hash| check.has_hash(*hash))
    };
    if !record.checks.iter().all(was_same) {
        return false;
    }
    if let Some(Location { binary, address }) = location {
        for check in &record.checks {
            let address =
                VirtAddr(address.align_down(CODE_BYTES as u64).0.wrapping_add_signed(check.offset()));
            binaries.rewrites.note_same_since(Location { binary, address }, LINE_BYTES as usize, time_ns);
        }
    }
    true
}

/// The counts that the kernel would have made of the sample. With no record, it counts as not decoded.
pub fn count(miss: &Miss, record: Option<&Record>, machine: &mut Machine) -> Vec<Count> {
    let snapshot = Snapshot { miss, arch: crate::isa::host_arch() };
    let (mut counts, steps) = (Vec::new(), record.map_or(&[][..], |record| &record.steps));
    let header = record.map(|record| record.header).unwrap_or_default();
    let reason = if record.is_some() { header.reason } else { Skip::NotDecoded as u8 };
    machine.reset(miss.ip, miss.count.first_ns, reason);
    machine.registers[..miss.registers.len()].copy_from_slice(&miss.registers);
    let thread_pointer = miss.registers[usize::from(THREAD_POINTER)];
    machine.begin(header.ways, miss.registers[usize::from(FLAGS)], thread_pointer);
    for (index, step) in (0..).zip(steps) {
        let Some(access) = machine.run(index, *step, &snapshot) else { continue };
        let located = snapshot.locate(access.address);
        let charge = machine.charge(&access, if located.is_some() { 0 } else { Skip::DecodedLate as u8 });
        let Some((charge, (phys, page))) = charge.zip(located) else { continue };
        let mut count =
            if charge.is_timed { miss.count } else { Count { samples: 0, weight: 0, ..miss.count } };
        machine.describe(access.shape, miss.ip, &mut count.key);
        let key = &mut count.key;
        (key.virt, key.phys, key.page_shift, key.skip) =
            (access.address, phys, page.page_shift(), charge.skip);
        counts.push(count);
    }
    if machine.outcome != 0 {
        let mut count = miss.count;
        machine.describe(machine.stalled, miss.ip, &mut count.key);
        count.key.skip = machine.outcome;
        counts.push(count);
    }
    counts
}
