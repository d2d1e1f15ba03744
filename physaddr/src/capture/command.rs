//! The command that physaddr starts.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};

use super::plan::{CommandStreams, Plan, Target};
use crate::model::chunk::CommandRun;
use crate::sys::process::{Spawned, shell_status, spawn_prepared};
use crate::sys::wait_until;
use crate::tasks::invoker::Invoker;
use crate::tasks::procfs;

const GRACE: Duration = Duration::from_secs(2);
/// A command may pass the request on as it exits.
const DESCENDANTS_GRACE: Duration = Duration::from_millis(100);
const POLL: Duration = Duration::from_millis(2);

/// Starts `words` as it would start alone, but for `env`. `prepare` gets its pid before it runs.
pub fn spawn(
    words: &[OsString],
    streams: &CommandStreams,
    env: &[(String, String)],
    prepare: impl FnOnce(u32) -> Result<()>,
) -> Result<Spawned> {
    let (program, arguments) = words.split_first().context("there is no command to run")?;
    let mut command = Command::new(program);
    command.args(arguments);
    match streams {
        CommandStreams::Stdout => &mut command,
        CommandStreams::Stderr => command.stdout(std::io::stderr().as_fd().try_clone_to_owned()?),
        CommandStreams::Discard => command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()),
        CommandStreams::Given(files) => {
            command.stdin(files[0].try_clone()?).stdout(files[1].try_clone()?).stderr(files[2].try_clone()?)
        }
    };
    crate::sys::inherited::pass_on(&mut command);
    if let Some(invoker) = Invoker::behind_sudo() {
        invoker.run_as(&mut command);
    }
    command.envs(env.iter().cloned());
    spawn_prepared(command, prepare)?.map_err(|error| {
        let fix = if error.kind() == std::io::ErrorKind::NotFound {
            "check its name, or give its path, as in ./program"
        } else {
            "check that it is an executable file"
        };
        anyhow!("cannot run {} ({error}); {fix}", program.display())
    })
}

pub struct Launched(Spawned);

impl Launched {
    /// `prepare` gets its pid before it runs.
    pub fn start(plan: &Plan, prepare: impl FnOnce(u32) -> Result<()>) -> Result<Option<Self>> {
        if plan.command.is_empty() {
            return Ok(None);
        }
        Ok(Some(Self(spawn(&plan.command, &plan.command_streams, &[], prepare)?)))
    }

    pub fn pid(&self) -> u32 {
        self.0.child.id()
    }

    /// As a shell gives it.
    pub fn exit_status(&mut self) -> Option<i32> {
        self.0.child.try_wait().ok()?.map(shell_status)
    }

    /// Gives those of its processes that run on, with their names. `descendants` need only have the orphans.
    pub fn end(mut self, mut descendants: BTreeSet<u32>) -> Vec<(u32, Arc<str>)> {
        if self.exit_status().is_none() {
            descendants.extend(procfs::with_descendants(vec![self.pid()]));
        }
        drop(self);
        wait_until(DESCENDANTS_GRACE, POLL, || {
            descendants.retain(|pid| !procfs::has_exited(*pid));
            descendants.is_empty()
        });
        descendants.into_iter().filter_map(|pid| Some((pid, procfs::comm(pid, pid)?))).collect()
    }

    pub fn outcome(&mut self, plan: &Plan) -> CommandRun {
        CommandRun {
            argv: plan.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            exit_status: self.exit_status(),
            is_target: plan.target == Target::Command,
            lacks_start: !plan.delay.is_zero(),
        }
    }
}

impl Drop for Launched {
    /// As perf does, end a command that outlasts the run. One that ignores the request is left to run.
    fn drop(&mut self) {
        if self.exit_status().is_none() && kill_process(Pid::from_child(&self.0.child), Signal::TERM).is_ok()
        {
            wait_until(GRACE, POLL, || self.exit_status().is_some());
        }
    }
}
