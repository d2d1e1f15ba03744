//! A capture that knows when to stop: at its deadline, on a signal, or when its target has gone.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::Instant;

use crate::analysis::sharing::suspects;
use crate::capture::plan::Plan;
use crate::model::chunk::{Chunk, Warning};
use crate::model::facts::Input;
use crate::profile::Profile;
use crate::profile::filter::Filter;
use crate::sources::live::Live;

const CONFIRM_INTERVAL: Duration = Duration::from_millis(500);

/// Requests to stop.
pub struct Interrupts([Signal; 3]);

impl Interrupts {
    pub fn listen() -> std::io::Result<Self> {
        [libc::SIGINT, libc::SIGTERM].into_iter().try_for_each(crate::sys::process::exit_on_repeat)?;
        // `nohup` asks that a hang-up be ignored.
        let hangup = if crate::sys::inherited::was_ignored(libc::SIGHUP) {
            SignalKind::terminate()
        } else {
            SignalKind::hangup()
        };
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(hangup)?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    }

    /// Does not wait.
    pub async fn has_come(&mut self) -> bool {
        tokio::select! {
            biased;
            () = self.next() => true,
            () = std::future::ready(()) => crate::sys::process::was_signalled(),
        }
    }
}

pub struct Sampling {
    pub capture: Live,
    interrupts: Interrupts,
    child_changes: Signal,
    deadline: Option<Instant>,
    next_confirmation: Option<Instant>,
    warnings: Vec<Warning>,
    /// The processes of the command that outlived it, with their names. Any that are still here at the end get a warning.
    pub left_running: Vec<(u32, Arc<str>)>,
    is_done: bool,
}

impl Sampling {
    pub fn start(plan: Plan, duration: Option<Duration>) -> Result<Self> {
        // Before the command starts, so that neither its exit nor an early Ctrl-C is missed.
        let (interrupts, child_changes) = (Interrupts::listen()?, signal(SignalKind::child())?);
        let (delay, confirms) = (plan.delay, plan.confirm);
        let capture = Live::start(plan)?;
        let start = Instant::now() + delay;
        Ok(Self {
            capture,
            interrupts,
            child_changes,
            deadline: duration.map(|duration| start + duration),
            next_confirmation: confirms.then(|| start + CONFIRM_INTERVAL),
            warnings: Vec::new(),
            left_running: Vec::new(),
            is_done: false,
        })
    }

    pub fn new_profile(&self, filter: Filter) -> Profile {
        Profile::new(self.capture.run.clone(), Input::Live, filter)
    }

    /// `None` after the last chunk. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Chunk> {
        while !self.is_done {
            let is_due = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
            if is_due || self.capture.has_target_ended() {
                return Some(self.stop());
            }
            let deadline = self.deadline.unwrap_or_else(|| Instant::now() + Duration::from_secs(3600));
            tokio::select! {
                biased;
                () = self.interrupts.next() => return Some(self.stop()),
                _ = self.child_changes.recv() => {}
                () = tokio::time::sleep_until(deadline) => {}
                chunk = self.capture.next_chunk() => return Some(chunk),
            }
        }
        None
    }

    /// Gives the last chunk, and ends a command that is still running.
    pub fn stop(&mut self) -> Chunk {
        self.is_done = true;
        let mut chunk = self.capture.finish();
        self.left_running = self.capture.end_command();
        chunk.warnings.append(&mut self.warnings);
        // Ctrl-C reaches the command too. That is no failure of its own.
        if let Some(command) = &mut chunk.command
            && crate::sys::process::was_signalled()
            && command.exit_status == Some(128 + libc::SIGINT)
        {
            command.exit_status = None;
        }
        chunk
    }

    /// Watches the profile's suspects, if that was asked for and is due.
    pub async fn confirm(&mut self, profile: &Profile) {
        if self.is_done || self.next_confirmation.is_none_or(|due| Instant::now() < due) {
            return;
        }
        self.next_confirmation = None;
        for suspect in suspects::of(profile) {
            if let Err(error) = self.capture.confirm(&suspect).await {
                self.warnings.push(Warning::new("confirm-failed", format!("--confirm stopped: {error}")));
                return;
            }
        }
        self.next_confirmation = Some(Instant::now() + CONFIRM_INTERVAL);
    }
}

impl Drop for Sampling {
    /// Only now, since a live view has the terminal until then. A recording must not repeat the pids later.
    fn drop(&mut self) {
        const MAX_LISTED: usize = 5;
        if self.left_running.is_empty() {
            return;
        }
        let listed = self.left_running.iter().take(MAX_LISTED).map(|(pid, name)| format!("{name} {pid}"));
        let mut listed: String = Vec::from_iter(listed).join(", ");
        if self.left_running.len() > MAX_LISTED {
            listed += &format!(" and {} more", self.left_running.len() - MAX_LISTED);
        }
        super::say(&format!(
            "warning: still running from the command: {listed}; end them with `kill`, if they should not"
        ));
    }
}
