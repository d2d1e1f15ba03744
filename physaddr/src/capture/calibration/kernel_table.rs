//! Finds arm64's top table for kernel addresses. The kernel keeps it in its image, and exports no pointer to it.

use std::ops::Range;

use physaddr_common::ram::RamRange;
use physaddr_common::walk::{Paging, walk};

use crate::capture::programs::Programs;

const PIECE_BYTES: u64 = 4096;
const TABLE_DESCRIPTOR: u64 = 0b11;
const ADDRESS_MASK: u64 = (1 << 48) - PIECE_BYTES;

/// `image` is a part of the kernel's image that holds the table, and `phys` is a frame of ours. Gives the shape of the
/// kernel's half, and the table's address.
pub fn find(
    programs: &Programs,
    ram: &[RamRange],
    user: &Paging,
    image: Range<u64>,
    phys: u64,
) -> Option<(Paging, u64)> {
    let page_size = 1u64 << user.page_shift;
    let is_ram = |phys: u64| ram.iter().any(|range| range.contains(phys));
    let leads_to_table = |entry: &u64| entry & 0b11 == TABLE_DESCRIPTOR && is_ram(entry & ADDRESS_MASK);
    // Other data can look like an entry, and following it would read a stranger's frame. So its neighbours must all be
    // entries as well, with the same attributes.
    let top_entry = |address: u64| {
        let entry = programs.peek::<u64>(address).filter(leads_to_table)?;
        let piece: [u64; PIECE_BYTES as usize / 8] = programs.peek(address & !(PIECE_BYTES - 1))?;
        let used: Vec<u64> = piece.into_iter().filter(|word| *word != 0).collect();
        let is_alike = |word: &u64| leads_to_table(word) && (word ^ entry) & 0x3ff == 0;
        used.iter().all(is_alike).then_some(entry)
    };
    let shape_at = |root: u64| {
        let is_top = |address: u64| address.wrapping_sub(root) < page_size;
        let read = |address: u64| match is_top(address) {
            true => top_entry(address),
            false => is_ram(address.wrapping_sub(user.direct_map)).then(|| programs.peek(address))?,
        };
        let fits = |paging: &Paging| {
            let has_image = std::cell::Cell::new(false);
            let _ = walk(paging, root, image.end, |address: u64| {
                has_image.set(top_entry(address).is_some());
                None
            });
            has_image.get()
                && walk(paging, root, user.direct_map.wrapping_add(phys), read)
                    .is_ok_and(|leaf| leaf.phys == phys)
        };
        [user.virtual_bits, 52, 48]
            .map(|virtual_bits| Paging { virtual_bits, ..*user })
            .into_iter()
            .find(fits)
    };
    let roots = (image.start.div_ceil(page_size)..image.end / page_size).rev().map(|page| page * page_size);
    { roots }.find_map(|root| Some((shape_at(root)?, root)))
}
