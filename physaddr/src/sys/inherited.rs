//! What physaddr inherited and then changes for itself. A command gets it back, and so starts as it would alone.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const SIGNALS: std::ops::RangeInclusive<libc::c_int> = 1..=64;
/// Each CPU and each binary takes descriptors, and buffers count as locked memory.
const RAISED_LIMITS: [Resource; 2] = [Resource::Nofile, Resource::Memlock];

/// The kernel's `struct sigaction`, which starts with the handler. The C library's own call hides two of the signals.
type Action = [usize; 4];

#[derive(Clone, Copy)]
struct Inherited {
    /// A bit for each signal, as in the kernel.
    ignored: u64,
    blocked: u64,
    /// Standard input, output and error.
    is_closed: [bool; 3],
    limits: [Rlimit; 2],
}

/// Before `main`, Rust's runtime ignores SIGPIPE, and opens `/dev/null` on each standard descriptor that is closed.
/// This runs earlier still.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_AT_START: extern "C" fn() = {
    extern "C" fn note() {
        inherited();
    }
    note
};

fn inherited() -> Inherited {
    static AT_START: OnceLock<Inherited> = OnceLock::new();
    *AT_START.get_or_init(|| Inherited {
        ignored: SIGNALS.filter(|signal| swap_handler(*signal, None) == libc::SIG_IGN).map(bit).sum(),
        blocked: swap_mask(None),
        // SAFETY: the request only reads a descriptor's flags.
        is_closed: [0, 1, 2].map(|fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0),
        limits: RAISED_LIMITS.map(getrlimit),
    })
}

fn bit(signal: libc::c_int) -> u64 {
    1 << (signal - 1)
}

fn swap_handler(signal: libc::c_int, is_ignored: Option<bool>) -> libc::sighandler_t {
    let new: Option<Action> =
        is_ignored.map(|is_ignored| [if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }, 0, 0, 0]);
    let mut old: Action = [0; 4];
    // SAFETY: both actions are as long as the kernel's, and the new one has no code to run.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal, pointer_to(&new), &raw mut old, size_of::<u64>())
    };
    old[0]
}

fn swap_mask(new: Option<u64>) -> u64 {
    let (new, mut old): (*const u64, u64) = (pointer_to(&new), 0);
    // SAFETY: both masks are as long as stated.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, new, &raw mut old, size_of::<u64>())
    };
    old
}

fn pointer_to<T>(value: &Option<T>) -> *const T {
    value.as_ref().map_or(std::ptr::null(), std::ptr::from_ref)
}

pub fn was_ignored(signal: libc::c_int) -> bool {
    inherited().ignored & bit(signal) != 0
}

pub fn raise_limits() {
    for (resource, old) in RAISED_LIMITS.into_iter().zip(inherited().limits) {
        // "Unlimited" needs CAP_SYS_RESOURCE, and is never allowed for descriptors. Else take the hard limit.
        let _ = setrlimit(resource, Rlimit { current: None, maximum: None })
            .or_else(|_| setrlimit(resource, Rlimit { current: old.maximum, ..old }));
    }
}

pub fn pass_on(command: &mut Command) {
    let Inherited { ignored, blocked, is_closed, limits } = inherited();
    let restore = move || {
        SIGNALS.for_each(|signal| _ = swap_handler(signal, Some(ignored & bit(signal) != 0)));
        swap_mask(Some(blocked));
        for (fd, _) in (0..).zip(is_closed).filter(|(_, is_closed)| *is_closed) {
            // SAFETY: this is the child's own copy, and nothing uses it before `exec`.
            unsafe { libc::close(fd) };
        }
        for (resource, limit) in RAISED_LIMITS.into_iter().zip(limits) {
            setrlimit(resource, limit)?;
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(restore) };
}
