//! Memory that is shared with the kernel.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A mapping, seen as atomic words because the kernel may write it at any time.
pub struct SharedWords {
    start: *mut AtomicU64,
    bytes: usize,
}

// SAFETY: a shared reference reaches the memory only as atomic words.
unsafe impl Sync for SharedWords {}

impl SharedWords {
    pub fn of(file: impl AsFd, bytes: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe { mmap(std::ptr::null_mut(), bytes, READ_WRITE, MapFlags::SHARED, file, 0)? };
        Ok(Self { start: start.cast(), bytes })
    }

    /// Private, untouched memory, at `hint` if that is free.
    pub fn anonymous(hint: usize, bytes: usize) -> io::Result<Self> {
        let hint = std::ptr::without_provenance_mut(hint);
        // SAFETY: without MAP_FIXED, no existing memory is replaced.
        let start = unsafe { mmap_anonymous(hint, bytes, READ_WRITE, MapFlags::PRIVATE)? };
        Ok(Self { start: start.cast(), bytes })
    }

    pub fn address(&self) -> u64 {
        self.start as u64
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, this long, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start, self.bytes / 8) }
    }

    /// Takes the word's page out of the page tables, so that its next use faults. Only a file's page keeps its contents.
    pub fn unmap_page_of(&self, word: usize) -> io::Result<()> {
        use rustix::mm::{Advice, madvise};
        let page_bytes: usize = rustix::param::page_size();
        let page = self.words()[word].as_ptr().map_addr(|address| address / page_bytes * page_bytes);
        // SAFETY: the page is in this mapping, which stays usable, and whose words may change at any time.
        unsafe { madvise(page.cast(), page_bytes, Advice::LinuxDontNeed) }.map_err(io::Error::from)
    }

    /// Makes the memory PROT_NONE while `look` runs.
    pub fn while_inaccessible<T>(&mut self, look: impl FnOnce() -> T) -> io::Result<T> {
        use rustix::mm::{MprotectFlags, mprotect};
        // SAFETY: the exclusive borrow keeps everything from touching the memory meanwhile.
        unsafe { mprotect(self.start.cast(), self.bytes, MprotectFlags::empty())? };
        let seen = look();
        // SAFETY: this gives back the access that the mapping began with.
        unsafe { mprotect(self.start.cast(), self.bytes, MprotectFlags::READ | MprotectFlags::WRITE)? };
        Ok(seen)
    }

    /// `T` must be whole words, at a word's boundary. Each word is read atomically.
    pub fn read<T: FromBytes + IntoBytes>(&self, byte_offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.read_into(byte_offset, value.as_mut_bytes());
        value
    }

    pub fn read_into(&self, byte_offset: usize, into: &mut [u8]) {
        for (bytes, word) in into.as_chunks_mut().0.iter_mut().zip(&self.words()[byte_offset / 8..]) {
            *bytes = word.load(Ordering::Acquire).to_ne_bytes();
        }
    }

    pub fn write<T: IntoBytes + Immutable + ?Sized>(&self, byte_offset: usize, value: &T) {
        for (bytes, word) in value.as_bytes().as_chunks().0.iter().zip(&self.words()[byte_offset / 8..]) {
            word.store(u64::from_ne_bytes(*bytes), Ordering::Release);
        }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: this is our mapping, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.start.cast(), self.bytes) };
    }
}
