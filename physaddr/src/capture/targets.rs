//! Tells the kernel which tasks to sample.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use aya::maps::{CgroupArray, HashMap, MapData};
use physaddr_common::abi::{filter, target};

use super::plan::{Plan, Target};
use super::programs::Programs;
use crate::machine::cgroups;
use crate::names::procfs;

pub const MOST_TARGETS: u32 = 32768;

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

/// Fills the kernel's map of targets, and gives the processes that are known to be among them.
pub fn install(plan: &Plan, chosen_filter: u32, programs: &mut Programs) -> Result<Vec<u32>> {
    let processes = add_targets(plan, chosen_filter, programs)?;
    let mut map = target_map(programs)?;
    // The kernel's hook will never remove a task that has exited already.
    let has_exited = |id: &u32| {
        if chosen_filter == filter::THREADS {
            procfs::has_exited(*id)
        } else {
            procfs::has_exited(*id) && procfs::threads(*id).len() <= 1
        }
    };
    for id in
        map.keys().flatten().filter(|id| *id != std::process::id()).filter(has_exited).collect::<Vec<u32>>()
    {
        let _ = map.remove(&id);
    }
    Ok(processes)
}

fn target_map(programs: &mut Programs) -> Result<HashMap<&mut MapData, u32, u32>> {
    Ok(programs.ebpf.map_mut("TARGETS").context("no TARGETS map")?.try_into()?)
}

fn add_targets(plan: &Plan, chosen_filter: u32, programs: &mut Programs) -> Result<Vec<u32>> {
    if chosen_filter == filter::PROCESSES {
        // Before the search for descendants, so that none is born unseen.
        programs.hook("on_fork", "sched_process_fork")?;
    }
    if matches!(chosen_filter, filter::PROCESSES | filter::THREADS) {
        programs.hook("on_exit", "sched_process_exit")?;
    }
    let unified = match &plan.target {
        Target::Cgroups(paths) if chosen_filter == filter::CGROUP => paths.as_slice(),
        _ => &[],
    };
    for (index, path) in (0..).zip(unified) {
        let folder = std::fs::File::open(path)
            .with_context(|| format!("cannot open {}; check that the cgroup still exists", path.display()))?;
        CgroupArray::try_from(programs.ebpf.map_mut("CGROUP").context("no CGROUP map")?)?
            .set(index, folder, 0)?;
    }
    let mut map = target_map(programs)?;
    let mut add = |id: u32, role: u32| {
        map.insert(id, role, 0)
            .with_context(|| format!("the target has over {MOST_TARGETS} tasks; use --cgroup or -a"))
    };
    let members_of =
        |paths: &[std::path::PathBuf]| paths.iter().flat_map(|path| cgroups::processes_under(path)).collect();
    let roots = match &plan.target {
        Target::Machine => return Ok(Vec::new()),
        Target::Command => return add(std::process::id(), target::LAUNCHER).map(|()| Vec::new()),
        Target::Threads(tids) => {
            return tids
                .iter()
                .try_for_each(|tid| add(*tid, target::SAMPLED))
                .and_then(|()| processes_of(tids));
        }
        Target::Cgroups(paths) if chosen_filter == filter::CGROUP => return Ok(members_of(paths)),
        Target::Cgroups(paths) => members_of(paths),
        Target::Processes(pids) => processes_of(pids)?,
    };
    let mut members = BTreeSet::new();
    let mut found = roots;
    while !found.is_empty() {
        let parents = if plan.inherit { procfs::parents() } else { Vec::new() };
        let known = members.len();
        while let Some(pid) = found.pop() {
            if pid != std::process::id() && members.insert(pid) {
                add(pid, target::SAMPLED)?;
                found.extend(parents.iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| *child));
            }
        }
        // A child born after the listing, to a parent not yet in the map, shows in the next listing.
        if members.len() > known && plan.inherit {
            found.extend(
                procfs::parents()
                    .into_iter()
                    .filter(|(pid, parent)| members.contains(parent) && !members.contains(pid))
                    .map(|(pid, _)| pid),
            );
        }
    }
    Ok(members.into_iter().collect())
}

pub fn are_gone(programs: &Programs) -> bool {
    let map = programs.ebpf.map("TARGETS").and_then(|map| HashMap::<_, u32, u32>::try_from(map).ok());
    map.is_some_and(|map| map.keys().next().is_none())
}
