//! Workers: copies of physaddr that read a target's files on its behalf.
//!
//! A file can be made to take endless time or memory, and a file system can stop answering. Neither a parser nor a
//! thread that waits on a page can be interrupted, but a process can be killed, or left behind.

mod allowance;
mod channel;
mod inside;
mod process;

use std::ffi::CStr;
use std::io;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::allowance::{Allowance, DEFAULT_LIMIT, own_part, set_limit};
pub use self::channel::Descriptor;
pub use self::inside::{note_subject, serve};
use self::process::Process;
pub use self::process::prepare;

/// How often a worker that has not answered is looked at.
const TICK: Duration = Duration::from_millis(10);

static IS_PHYSADDR: AtomicBool = AtomicBool::new(false);

/// Says that this program calls [`serve`]. Any other, such as a test, runs the services in its own process.
pub fn enable() {
    IS_PHYSADDR.store(true, Relaxed);
}

/// Each request must stand alone, since any may be the first that a new worker gets.
pub trait Service: Default {
    /// As `ps` shows it.
    const NAME: &'static CStr;
    type Request: Serialize + DeserializeOwned;
    type Reply: Serialize + DeserializeOwned;

    fn answer(&mut self, request: Self::Request) -> Self::Reply;
}

#[derive(Serialize, Deserialize)]
enum Message<R> {
    Subject(u32),
    Log(String),
    Reply(R),
}

/// Each completes a sentence about a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Cause {
    #[error("is on a file system that does not answer")]
    Stalled,
    #[error("takes too long to read")]
    OverTime,
    #[error("would bring the memory held for all binaries to over 1 GiB")]
    OverMemory,
    #[error("is nested too deeply, or otherwise crashes its reader")]
    Crashed,
    #[error("has no reader, since physaddr could not start another process")]
    NotStarted,
}

/// What a worker has done since it was last looked at.
#[derive(Clone, Copy)]
pub struct Progress {
    pub pid: rustix::process::Pid,
    pub subject: u32,
    pub ran: Duration,
    pub blocked: Duration,
    /// How long it has been blocked without running at all.
    pub stuck: Duration,
}

pub struct Failure {
    pub cause: Cause,
    /// The latest that the worker gave to [`note_subject`] in this request, or 0.
    pub subject: u32,
    stuck: Option<Process>,
}

/// The file systems on which a worker is stuck, by device.
#[derive(Default)]
pub struct Stalls(Vec<(u64, Instant, Process)>);

impl Stalls {
    /// A stalled worker is kept, since its end shows that the file system answers again.
    pub fn note(&mut self, device: u64, failure: Failure) {
        self.0.extend(failure.stuck.map(|process| (device, Instant::now(), process)));
    }

    /// For how long the file system has not answered.
    pub fn age(&mut self, device: u64) -> Option<Duration> {
        self.0.retain_mut(|(.., process)| !process.has_ended());
        self.0.iter().find(|(stalled, ..)| *stalled == device).map(|(_, since, _)| since.elapsed())
    }
}

/// Its process is started when it is first needed, and again after each failure.
#[derive(Default)]
pub struct Worker<S> {
    process: Option<Process>,
    in_process: S,
}

impl<S: Service> Worker<S> {
    /// `objection` is told how the worker spends its time, every few milliseconds, and can end the request.
    pub fn ask(
        &mut self,
        request: S::Request,
        objection: impl FnMut(Progress) -> Option<Cause>,
    ) -> Result<S::Reply, Failure> {
        if !IS_PHYSADDR.load(Relaxed) {
            return Ok(self.in_process.answer(request));
        }
        let mut process = match self.process.take_if(|process| !process.has_ended()) {
            Some(process) => process,
            None => Process::start(S::NAME).map_err(|error| {
                log::info!("cannot start {}: {error}", S::NAME.to_string_lossy());
                Failure { cause: Cause::NotStarted, subject: 0, stuck: None }
            })?,
        };
        let mut subject: u32 = 0;
        match converse::<S>(&process, &request, &mut subject, objection) {
            Ok(Ok(reply)) => {
                self.process = Some(process);
                Ok(reply)
            }
            Ok(Err(cause)) => {
                let _ = process.socket.shutdown(Shutdown::Both);
                Err(Failure { cause, subject, stuck: (cause == Cause::Stalled).then_some(process) })
            }
            Err(_) => {
                let cause = match process.await_end().and_then(|status| status.code()) {
                    Some(super::heap::OUT_OF_MEMORY) => Cause::OverMemory,
                    _ => Cause::Crashed,
                };
                Err(Failure { cause, subject, stuck: None })
            }
        }
    }
}

/// The outer error means that the worker has gone.
fn converse<S: Service>(
    process: &Process,
    request: &S::Request,
    subject: &mut u32,
    mut objection: impl FnMut(Progress) -> Option<Cause>,
) -> io::Result<Result<S::Reply, Cause>> {
    let tick = Timespec { tv_sec: 0, tv_nsec: TICK.as_nanos() as _ };
    let (mut cpu_time, mut stuck) = (process.cpu_time(), Duration::ZERO);
    channel::send(&process.socket, request)?;
    loop {
        let is_ready = rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&process.socket, PollFlags::IN)], Some(&tick))
        })? > 0;
        let ran: Duration = process.cpu_time().saturating_sub(cpu_time);
        cpu_time += ran;
        let is_blocked = !is_ready && process.is_blocked();
        stuck = if is_blocked && ran.is_zero() { stuck + TICK } else { Duration::ZERO };
        let blocked = if is_blocked { TICK } else { Duration::ZERO };
        let objection = objection(Progress { pid: process.pid(), subject: *subject, ran, blocked, stuck });
        let message: Option<Message<S::Reply>> =
            is_ready.then(|| channel::receive(&process.socket)).transpose()?;
        match message {
            Some(Message::Reply(reply)) => return Ok(Ok(reply)),
            _ if let Some(cause) = objection => return Ok(Err(cause)),
            Some(Message::Subject(next)) => *subject = next,
            Some(Message::Log(line)) => log::info!("{line}"),
            None => {}
        }
    }
}
