//! Tells the kernel which tasks to sample.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem::offset_of;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, bail};

use physaddr_common::abi::{Control, MAX_CGROUPS, MAX_TASK_IDS, filter, target};

use super::hook::Hook;
use super::plan::{Plan, Target};
use super::programs::Programs;
use crate::machine::cgroups;
use crate::sys::memory::SharedWords;
use crate::tasks::procfs;

pub fn filter_for(plan: &Plan, is_inherited: bool) -> u32 {
    match &plan.target {
        Target::Machine => filter::NONE,
        Target::Command if is_inherited && plan.inherit => filter::NONE,
        Target::Threads(_) => filter::THREADS,
        Target::Cgroups(paths) if paths.iter().all(|path| cgroups::is_unified(path)) => filter::CGROUP,
        _ => filter::PROCESSES,
    }
}

/// The process of each task. A thread's id stands for its process.
pub fn processes_of(ids: &[u32]) -> Result<Vec<u32>> {
    let own_pid = std::fs::read_link("/proc/self").ok().and_then(|link| link.to_str()?.parse().ok());
    if !ids.is_empty() && own_pid != Some(std::process::id()) {
        bail!("/proc is not that of physaddr's pid namespace; mount it with `mount -t proc proc /proc`");
    }
    let process = |id: &u32| {
        procfs::status_number(*id, "Tgid").with_context(|| {
            format!("no process or thread has id {id}; find it with `ps -eLf`, in physaddr's pid namespace")
        })
    };
    ids.iter().map(process).collect()
}

/// The kernel's map of targets: a byte for each task id, which holds its role.
pub struct Targets {
    filter: u32,
    roles: SharedWords,
    hooks: Vec<Hook>,
    /// The word that last held a target.
    occupied: Cell<usize>,
}

impl Targets {
    pub fn words_for(filter: u32) -> u32 {
        if matches!(filter, filter::PROCESSES | filter::THREADS) { MAX_TASK_IDS / 8 } else { 1 }
    }

    pub fn new(filter: u32, programs: &Programs) -> Result<Self> {
        let roles = programs.share("TARGETS", Self::words_for(filter) as usize * 8)?;
        Ok(Self { filter, roles, hooks: Vec::new(), occupied: Cell::new(0) })
    }

    fn set_role(&self, id: u32, role: u8) {
        if let Some(word) = self.roles.words().get(id as usize / 8) {
            let shift = id % 8 * 8;
            word.update(Relaxed, Relaxed, |roles| roles & !(0xff << shift) | u64::from(role) << shift);
        }
    }

    fn add(&self, id: u32) {
        self.set_role(id, target::SAMPLED);
        // The kernel's hook will never remove a task that has exited already.
        if procfs::has_exited(id) && (self.filter == filter::THREADS || procfs::threads(id).len() <= 1) {
            self.set_role(id, target::NONE);
        }
    }

    /// physaddr's later children are its workers, and no targets.
    pub fn end_launch(&self, plan: &Plan, command: u32) {
        if plan.target == Target::Command {
            self.set_role(std::process::id(), target::NONE);
            // The kernel may have skipped the hook.
            self.set_role(command, target::SAMPLED);
        }
    }

    /// If a hook has missed a fork or an exit, asks `/proc` which targets are left, and what children they have.
    pub fn catch_up(&mut self, plan: &Plan) {
        if Hook::have_missed_any(&mut self.hooks) {
            let roles = self.roles.words().iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
            let ids = (0..).zip(roles).filter(|(_, role)| *role == target::SAMPLED).map(|(id, _)| id);
            self.add_processes(ids.collect(), self.filter == filter::PROCESSES && plan.inherit);
        }
    }

    pub fn are_gone(&self) -> bool {
        let words = self.roles.words();
        let is_occupied = |at: &usize| words[*at].load(Relaxed) != 0;
        // Twice over, since a child can take an id that the search has passed, and its parent then exit.
        let mut search = [self.occupied.get()].into_iter().chain(0..words.len()).chain(0..words.len());
        search.find(is_occupied).map(|at| self.occupied.set(at)).is_none()
    }

    /// Gives the processes that are known to be among the targets.
    pub fn install(&mut self, plan: &Plan, programs: &mut Programs) -> Result<Vec<u32>> {
        if self.filter == filter::PROCESSES {
            // Before the search for descendants, so that none is born unseen.
            self.hooks.push(programs.hook("on_fork", "sched_process_fork")?);
        }
        if matches!(self.filter, filter::PROCESSES | filter::THREADS) {
            self.hooks.push(programs.hook("on_exit", "sched_process_exit")?);
        }
        let members_of =
            |paths: &[PathBuf]| paths.iter().flat_map(|path| cgroups::processes_under(path)).collect();
        Ok(match &plan.target {
            Target::Machine => Vec::new(),
            Target::Command => {
                self.set_role(std::process::id(), target::LAUNCHER);
                Vec::new()
            }
            Target::Threads(tids) => {
                tids.iter().for_each(|tid| self.add(*tid));
                processes_of(tids)?
            }
            Target::Cgroups(paths) if self.filter == filter::CGROUP => {
                install_cgroups(paths, programs)?;
                members_of(paths)
            }
            Target::Cgroups(paths) => self.add_processes(members_of(paths), plan.inherit),
            Target::Processes(pids) => self.add_processes(processes_of(pids)?, plan.inherit),
        })
    }

    fn add_processes(&self, pids: Vec<u32>, with_descendants: bool) -> Vec<u32> {
        let mut members: BTreeSet<u32> = pids.into_iter().filter(|pid| *pid != std::process::id()).collect();
        let mut new: Vec<u32> = members.iter().copied().collect();
        while !new.is_empty() {
            new.drain(..).for_each(|pid| self.add(pid));
            if with_descendants {
                // A child born after the listing, to a parent not yet in the map, shows in the next listing.
                let listed = procfs::with_descendants(members.iter().copied().collect());
                new.extend(listed.into_iter().filter(|pid| members.insert(*pid)));
            }
        }
        members.into_iter().collect()
    }
}

fn install_cgroups(paths: &[PathBuf], programs: &Programs) -> Result<()> {
    let id_of = |path: &PathBuf| {
        let status = path
            .metadata()
            .with_context(|| format!("cannot open {}; check that the cgroup still exists", path.display()))?;
        Ok(status.ino())
    };
    let ids: Vec<u64> = paths.iter().cycle().take(MAX_CGROUPS as usize).map(id_of).collect::<Result<_>>()?;
    programs.control.write(offset_of!(Control, cgroup_ids), ids.as_slice());
    Ok(())
}
