//! The layout of the array of words through which user space hands recipes to the kernel.
//!
//! It starts with a set-associative directory from code frame to page record. A page record is a copy
//! of the code, then a 16-bit index entry for each of its bytes, then the recipes. A recipe is a
//! [`Header`] and its steps.

pub const CODE_BYTES: usize = 4096;
pub const CODE_WORDS: u32 = CODE_BYTES as u32 / 8;
pub const INDEX_WORDS: u32 = CODE_BYTES as u32 / 4;
pub const DIRECTORY_WAYS: u32 = 4;
pub const DIRECTORY_WORDS: u32 = 4096 * DIRECTORY_WAYS;

/// A recipe may depend on this much code, all of which is compared with the copy at each use.
pub const CHECKED_WORDS: usize = 16;

const POSITION_BITS: u32 = 24;

/// The first word of the code that is checked for an interrupt at `offset` in its page.
#[inline(always)]
pub const fn first_checked_word(offset: u32) -> u32 {
    let centred = (offset / 8).saturating_sub(CHECKED_WORDS as u32 / 2);
    let last = CODE_WORDS - CHECKED_WORDS as u32;
    if centred < last { centred } else { last }
}

#[inline(always)]
pub const fn directory_set(frame: u64) -> u32 {
    (frame.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52) as u32 * DIRECTORY_WAYS
}

/// One word, so that the kernel never sees half of an update.
pub const fn directory_entry(frame: u64, position: u32) -> u64 {
    frame << POSITION_BITS | position as u64
}

#[inline(always)]
pub const fn split_directory_entry(entry: u64) -> (u64, u32) {
    (entry >> POSITION_BITS, entry as u32 & ((1 << POSITION_BITS) - 1))
}

/// Where the record for the code frame starts.
#[inline(always)]
pub fn find_page(frame: u64, word: impl Fn(u32) -> Option<u64>) -> Option<u32> {
    for way in 0..DIRECTORY_WAYS {
        let (held, position) = split_directory_entry(word(directory_set(frame) + way)?);
        if held == frame && position != 0 {
            return Some(position);
        }
    }
    None
}

/// Where the header is of the recipe for an interrupt at `offset`, if an instruction starts there.
#[inline(always)]
pub fn find_recipe(page: u32, offset: u32, word: impl Fn(u32) -> Option<u64>) -> Option<u32> {
    let entry = (word(page + CODE_WORDS + offset / 4)? >> (offset % 4 * 16)) as u16;
    (entry != 0).then_some(page + u32::from(entry))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub steps: u8,
    /// The [`crate::skip::Skip`] code that counts the sample if no step takes its time.
    pub reason: u8,
}

impl Header {
    pub const fn pack(self) -> u64 {
        self.steps as u64 | (self.reason as u64) << 8
    }

    #[inline(always)]
    pub const fn unpack(word: u64) -> Self {
        Self { steps: word as u8, reason: (word >> 8) as u8 }
    }
}
