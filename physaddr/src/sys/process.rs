//! System calls about processes that no safe crate wraps.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use super::checked;

/// Makes `command` run as another user, with that user's groups.
pub fn run_as(command: &mut Command, uid: u32, gid: u32, groups: Vec<u32>) {
    let change_user = move || {
        // SAFETY: `groups` is as long as stated, and the other calls take numbers.
        unsafe {
            checked(libc::setgroups(groups.len(), groups.as_ptr()))?;
            checked(libc::setgid(gid))?;
            checked(libc::setuid(uid)).map(drop)
        }
    };
    // SAFETY: the closure allocates nothing and takes no locks.
    unsafe { command.pre_exec(change_user) };
}

pub struct Spawned {
    pub child: Child,
    /// Keeps the thread that forked it. A program that asks for a signal at its parent's death gets that when this thread ends.
    _parent: Sender<()>,
}

/// Spawns `command`, and calls `prepare` with its pid before it runs its program. If that fails, it never does.
pub fn spawn_prepared<E>(
    mut command: Command,
    prepare: impl FnOnce(u32) -> Result<(), E>,
) -> Result<io::Result<Spawned>, E> {
    let (mut ours, theirs) = match UnixStream::pair() {
        Ok(pair) => pair,
        Err(error) => return Ok(Err(error)),
    };
    let (our_end, their_end) = (ours.as_raw_fd(), theirs.as_raw_fd());
    let wait = move || {
        // SAFETY: the child has its own copies of both descriptors. With ours closed, it sees if physaddr dies.
        let mut theirs = unsafe {
            libc::close(our_end);
            UnixStream::from_raw_fd(their_end)
        };
        theirs.write_all(&std::process::id().to_ne_bytes())?;
        theirs.read_exact(&mut [0])
    };
    // SAFETY: the closure allocates nothing and takes no locks.
    unsafe { command.pre_exec(wait) };
    let ((sender, outcome), (parent, released)) = (channel::<io::Result<Child>>(), channel::<()>());
    // `spawn` returns only after `exec`.
    let spawner = std::thread::Builder::new().name("parent".into()).spawn(move || {
        let _ = sender.send(command.spawn());
        drop((command, theirs));
        let _ = released.recv();
    });
    let mut pid = [0; 4];
    if spawner.is_ok() && ours.read_exact(&mut pid).is_ok() {
        prepare(u32::from_ne_bytes(pid)).inspect_err(|_| _ = ours.shutdown(std::net::Shutdown::Both))?;
        let _ = ours.write_all(&[0]);
    }
    let child = spawner.and_then(|_| outcome.recv().map_err(io::Error::other)?);
    Ok(child.map(|child| Spawned { child, _parent: parent }))
}

pub fn shell_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}

/// A child that has exited. Its figures include those of the descendants that it waited for.
pub struct Exit {
    pub pid: u32,
    /// As a shell gives it.
    pub status: i32,
    pub user: Duration,
    pub kernel: Duration,
    pub faults: u64,
}

#[derive(Clone, Copy)]
pub enum Children {
    All,
    /// For the main thread, the orphans that it has adopted. Other threads start commands and workers.
    OfThisThread,
}

/// Takes one child that has exited, without waiting.
pub fn reap(children: Children) -> Option<Exit> {
    let flags: libc::c_int = match children {
        Children::All => libc::WNOHANG,
        Children::OfThisThread => libc::WNOHANG | libc::__WNOTHREAD,
    };
    let (mut status, mut usage) = (0, libc::rusage::default());
    // SAFETY: the call only fills in what it is given.
    let pid: libc::pid_t = unsafe { libc::wait4(-1, &mut status, flags, &mut usage) };
    let time = |own: libc::timeval| Duration::new(own.tv_sec as u64, own.tv_usec as u32 * 1000);
    (pid > 0).then(|| Exit {
        pid: pid as u32,
        status: shell_status(ExitStatus::from_raw(status)),
        user: time(usage.ru_utime),
        kernel: time(usage.ru_stime),
        faults: (usage.ru_minflt + usage.ru_majflt) as u64,
    })
}

/// The kernel's `struct procmap_query`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct MapQuery {
    size: u64,
    query_flags: u64,
    query_address: u64,
    pub start: u64,
    pub end: u64,
    pub flags: u64,
    pub page_size: u64,
    pub offset: u64,
    pub inode: u64,
    pub major: u32,
    pub minor: u32,
    name_size: u32,
    build_id_size: u32,
    name_address: u64,
    build_id_address: u64,
}

/// The mapping at or after `address` in an open `/proc/PID/maps`, and its name (Linux 6.11 and later).
pub fn next_mapping<'a>(
    maps: &File,
    address: u64,
    name: &'a mut [u8; 4096],
) -> io::Result<(MapQuery, &'a [u8])> {
    const PROCMAP_QUERY: u32 = 0xc068_6611;
    const COVERING_OR_NEXT: u64 = 0x10;
    let mut query = MapQuery {
        size: size_of::<MapQuery>() as u64,
        query_flags: COVERING_OR_NEXT,
        query_address: address,
        name_size: name.len() as u32,
        name_address: name.as_mut_ptr() as u64,
        ..MapQuery::default()
    };
    // SAFETY: the kernel writes `query` and at most `name_size` bytes of `name`.
    checked(unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) })?;
    Ok((query, name.get(..query.name_size.saturating_sub(1) as usize).unwrap_or_default()))
}

static FIRST_SIGNAL_NS: AtomicU64 = AtomicU64::new(0);

/// True as soon as the signal has come, before the runtime has seen it.
pub fn was_signalled() -> bool {
    FIRST_SIGNAL_NS.load(Relaxed) != 0
}

/// Lets a repeat of the signal end the process, even while it is blocked on a reader that has stalled.
pub fn exit_on_repeat(signal: libc::c_int) -> io::Result<()> {
    // `timeout` sends one request twice in quick succession.
    const PATIENCE_NS: u64 = 1_000_000_000;
    let on_signal = move || {
        let now = super::monotonic_ns();
        if FIRST_SIGNAL_NS
            .compare_exchange(0, now, Relaxed, Relaxed)
            .is_err_and(|first| now.saturating_sub(first) > PATIENCE_NS)
        {
            // SAFETY: `_exit` is safe in a signal handler.
            unsafe { libc::_exit(1) };
        }
    };
    // SAFETY: the handler only reads a clock and an atomic.
    unsafe { signal_hook_registry::register(signal, on_signal) }.map(drop)
}

/// Lets a write past `ulimit -f` fail as any other does.
pub fn survive_file_size_limit() {
    // SAFETY: the handler does nothing.
    let _ = unsafe { signal_hook_registry::register(libc::SIGXFSZ, || {}) };
}

/// Runs `work` on a thread of its own that can open no file, if the kernel allows such a filter. `None` without a thread.
pub fn without_files<T: Send + 'static>(work: fn() -> T) -> Option<T> {
    let restricted = move || {
        let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
        let mut steps = [
            step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
            step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_openat as u32, 1),
            step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOENT as u32, 0),
            step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        let _ = rustix::thread::set_no_new_privs(true);
        // SAFETY: the filter is as long as it says. Like the flag above, it binds only this thread.
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const filter) };
        work()
    };
    std::thread::Builder::new().spawn(restricted).ok()?.join().ok()
}
