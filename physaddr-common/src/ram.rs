//! Which frames are ordinary RAM.
//!
//! A page-table entry does not always say. Persistent memory and other DAX mappings are cached like RAM and look like
//! it, but a read of a poisoned line there is a machine check in the kernel.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub const MAX_RANGES: usize = 64;
/// The kernel adds device memory in aligned pieces of 2 MiB, so none shares such a piece with RAM.
const PIECE_SHIFT: u32 = 21;

/// In one word, so that a program never sees half of a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct RamRange(u64);

impl RamRange {
    /// The whole pieces that these physical addresses touch.
    pub fn around(start: u64, end: u64) -> Self {
        let clamp = |piece: u64| piece.min(u32::MAX.into());
        Self(clamp(end.div_ceil(1 << PIECE_SHIFT)) << 32 | clamp(start >> PIECE_SHIFT))
    }

    #[inline(always)]
    pub const fn start(self) -> u64 {
        (self.0 as u32 as u64) << PIECE_SHIFT
    }

    #[inline(always)]
    pub const fn end(self) -> u64 {
        self.0 >> 32 << PIECE_SHIFT
    }

    #[inline(always)]
    pub const fn contains(self, phys: u64) -> bool {
        self.start() <= phys && phys < self.end()
    }
}
