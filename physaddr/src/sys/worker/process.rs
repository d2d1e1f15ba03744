//! Starts a worker's process, and tells whether it is running or waiting.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

/// A killed process that waits on a file system may never end.
const MAX_WAIT_FOR_END: Duration = Duration::from_millis(100);
const LAUNCHER_STACK_BYTES: usize = 128 << 10;

type Launch = (Command, Sender<io::Result<Child>>);

/// A command inherits the perf events of the thread that starts it. Workers must not, so they have a thread of
/// their own, which is older than any event.
static LAUNCHER: LazyLock<Sender<Launch>> = LazyLock::new(|| {
    let (sender, launches) = channel::<Launch>();
    let launch_all = move || {
        for (mut command, outcome) in launches {
            let _ = outcome.send(command.spawn());
        }
    };
    // Without the thread, each launch fails.
    let _ = std::thread::Builder::new()
        .name("launcher".into())
        .stack_size(LAUNCHER_STACK_BYTES)
        .spawn(launch_all);
    sender
});

/// Call this before any perf event is opened.
pub fn prepare() {
    LazyLock::force(&LAUNCHER);
}

/// It is killed when dropped.
pub struct Process {
    child: Child,
    pub socket: UnixStream,
}

impl Process {
    pub fn start(name: &CStr) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0(OsStr::from_bytes(name.to_bytes()))
            .arg(super::allowance::worker_bytes().to_string())
            .args(log::log_enabled!(log::Level::Info).then_some("-v"));
        // Ctrl-C must not reach it, and if it is stuck it must not hold a pipe of physaddr's open.
        command.process_group(0).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let (sender, outcome) = channel();
        LAUNCHER.send((command, sender)).map_err(|_| io::Error::from(io::ErrorKind::OutOfMemory))?;
        Ok(Self { child: outcome.recv().map_err(io::Error::other)??, socket })
    }

    pub fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(&self.child)
    }

    pub fn cpu_time(&self) -> Duration {
        let (mut clock, mut time) = (0, libc::timespec::default());
        // SAFETY: both calls only fill in what they are given.
        unsafe {
            if libc::clock_getcpuclockid(self.child.id() as libc::pid_t, &mut clock) == 0 {
                libc::clock_gettime(clock, &mut time);
            }
        }
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// False while any of its threads only waits for a CPU, as on a crowded machine.
    pub fn is_blocked(&self) -> bool {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", self.child.id())).into_iter().flatten().flatten();
        let states = Vec::from_iter(threads.filter_map(|thread| {
            let status: String = std::fs::read_to_string(thread.path().join("stat")).ok()?;
            status.rsplit_once(") ")?.1.chars().next()
        }));
        !states.is_empty() && !states.contains(&'R')
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub fn await_end(&mut self) -> Option<ExitStatus> {
        crate::sys::wait_until(MAX_WAIT_FOR_END, Duration::from_micros(100), || self.has_ended());
        self.child.try_wait().ok()?
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.kill().is_ok() {
            self.await_end();
        }
    }
}
