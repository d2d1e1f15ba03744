//! Maps a target's file without letting the target crash us by truncating it.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex, Once, PoisonError, Weak};

use bytes::Bytes;
use memmap2::{Mmap, UncheckedAdvice};

/// Bytes that gimli's readers can share.
#[derive(Clone, Debug, Default, derive_more::Deref)]
#[deref(forward)]
pub struct StableBytes(pub Bytes);

// SAFETY: moving a `Bytes` does not move what it points at.
unsafe impl gimli::StableDeref for StableBytes {}
// SAFETY: a clone of a `Bytes` points at the same memory.
unsafe impl gimli::CloneStableDeref for StableBytes {}

static MAPPED: Mutex<Vec<Weak<Mmap>>> = Mutex::new(Vec::new());

struct Mapped(Arc<Mmap>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Takes every file's pages out of this process, and those of its own code. They stay in the page cache, and come back when
/// they are read.
pub fn unmap_pages() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    // SAFETY: the linker puts only read-only segments between the two, with no relocations, so they read the same afterwards.
    unsafe { libc::madvise(start.cast_mut().cast(), end.addr() - start.addr(), libc::MADV_DONTNEED) };
    for file in MAPPED.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade) {
        // SAFETY: nothing has been written to the mapping, so it reads the same afterwards.
        let _ = unsafe { file.unchecked_advise(UncheckedAdvice::DontNeed) };
    }
}

pub fn map(file: &File) -> io::Result<Bytes> {
    static GUARD: Once = Once::new();
    GUARD.call_once(install_truncation_guard);
    // SAFETY: another process can change these bytes. Every reader checks its bounds against the length,
    // which is fixed, and the guard covers truncation, so a change can garble a parse and no more.
    let file = Arc::new(unsafe { Mmap::map(file)? });
    let mut mapped = MAPPED.lock().unwrap_or_else(PoisonError::into_inner);
    mapped.retain(|other| other.strong_count() > 0);
    mapped.push(Arc::downgrade(&file));
    Ok(Bytes::from_owner(Mapped(file)))
}

fn install_truncation_guard() {
    // SAFETY: a zeroed `sigaction` is valid, and the handler has the signature that SA_SIGINFO calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = read_as_zeros as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

extern "C" fn read_as_zeros(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `siginfo`. The page that is replaced has no contents any more,
    // and these calls are safe in a signal handler.
    unsafe {
        let size = libc::getauxval(libc::AT_PAGESZ) as usize;
        let page = (*info).si_addr().map_addr(|address| address & !(size - 1));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        if (*info).si_code != libc::BUS_ADRERR
            || libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) == libc::MAP_FAILED
        {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
        }
    }
}
