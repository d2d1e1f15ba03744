//! A worker's own side: it takes its limits, and answers until physaddr closes the socket.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use super::channel::{receive, send};
use super::{Message, Service};

const MAX_HEAP_BYTES: u64 = 1 << 30;
const MAX_STACK_BYTES: u64 = 8 << 20;
/// With this size the kernel writes no core dump, not even to a pipe.
const NO_CORE: u64 = 1;

/// Set only in a worker.
static SOCKET: OnceLock<UnixStream> = OnceLock::new();
static SUBJECT: AtomicU32 = AtomicU32::new(0);

fn tell(message: &Message<()>) {
    if let Some(socket) = SOCKET.get() {
        // If physaddr has gone, the next reply fails too.
        let _ = send(socket, message);
    }
}

/// Says what the worker is about to read. That is what a failure is blamed on.
pub fn note_subject(subject: u32) {
    if SUBJECT.swap(subject, Relaxed) != subject {
        tell(&Message::Subject(subject));
    }
}

struct Forwarder;

impl log::Log for Forwarder {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        tell(&Message::Log(record.args().to_string()));
    }

    fn flush(&self) {}
}

fn lower_limit(resource: Resource, limit: u64) -> io::Result<()> {
    let old: Rlimit = getrlimit(resource);
    let current = Some(old.maximum.map_or(limit, |most| most.min(limit)));
    Ok(setrlimit(resource, Rlimit { current, ..old })?)
}

/// Runs the service, if this process was started as its worker. Says whether it was.
pub fn serve<S: Service>() -> bool {
    let is_worker =
        std::env::args_os().next().is_some_and(|name| name.as_encoded_bytes() == S::NAME.to_bytes());
    if is_worker {
        // The only way out is an error, when the socket closes.
        let _ = answer_forever::<S>();
    }
    is_worker
}

fn answer_forever<S: Service>() -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // A service manager signals every process, and physaddr still needs names after that.
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: it takes numbers.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    rustix::thread::set_name(S::NAME)?;
    lower_limit(Resource::Data, MAX_HEAP_BYTES)?;
    lower_limit(Resource::Stack, MAX_STACK_BYTES)?;
    lower_limit(Resource::Core, NO_CORE)?;
    crate::sys::heap::exit_at_any_refusal();
    if let Some(Ok(bytes)) = std::env::args().nth(1).map(|text| text.parse()) {
        super::allowance::set_worker_bytes(bytes);
    }
    if std::env::args_os().len() > 2 && log::set_logger(&Forwarder).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
    let stdin = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (socket, mut service) = (SOCKET.get_or_init(|| stdin), S::default());
    loop {
        let request: S::Request = receive(socket)?;
        SUBJECT.store(0, Relaxed);
        send(socket, &Message::Reply(service.answer(request)))?;
    }
}
