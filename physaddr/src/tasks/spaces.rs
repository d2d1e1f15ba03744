//! Processes and their address spaces over time, kept up from the kernel's records of mappings, names, forks and exits.

use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::ids::Ids;
use super::inodes::{Holder, Inodes};
use super::maps::{Maps, Move, Reading};
use super::region::Region;
use crate::model::address::VirtAddr;
use crate::model::chunk::ProcessId;
use crate::sys::target_files::FileRoot;

/// A process's other threads may outlive the EXIT record of its leader.
const LINGER_NS: u64 = 2_000_000_000;
/// Of all live processes together, at about 170 bytes each. One process can have 65,530 by default.
pub const MAX_REGIONS: usize = 70_000;
const MAPS_PER_CHECK: u32 = 4096;
const MAX_NAMES: usize = 4096;

#[derive(Clone, Debug)]
pub enum Change {
    Map(Region),
    /// A sample was taken in it. No record need have said so.
    Found(Region),
    Unmap(Range<VirtAddr>),
    Move(Move),
    /// The task ran on these page tables. See [`Spaces::note_tables`].
    Tables(u64),
    Name(Arc<str>),
    Exec(Arc<str>),
    Fork {
        parent_pid: u32,
        parent_tid: u32,
    },
    Exit,
}

#[derive(Clone, Debug)]
pub struct TaskEvent {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub change: Change,
}

#[derive(Default)]
pub struct Space {
    pub id: ProcessId,
    pub pid: u32,
    pub lineage: u32,
    /// The first of the processes that have this one address space, if there are several.
    pub owner: Option<ProcessId>,
    pub maps: Maps,
    pub thread_names: FxHashMap<u32, Arc<str>>,
    pub container: Option<Arc<str>>,
    pub pod: Option<Arc<str>>,
    pub root: Option<Rc<FileRoot>>,
    pub ipc_namespace: Option<u64>,
    /// The record of the first `brk` does not say that it is the heap.
    pub heap_start: Option<VirtAddr>,
    /// When its mappings were last read, and how long that took.
    pub read_ns: Option<u64>,
    pub read_cost_ns: u64,
    pub sampled_ns: u64,
    /// It descends from none of the processes that are followed, and only has a pid that one of them had.
    is_stranger: bool,
    since_ns: u64,
    ended_ns: Option<u64>,
    /// Its page tables, and when it certainly had them.
    tables: Option<(u64, RangeInclusive<u64>)>,
    ended_threads: FxHashMap<u32, u64>,
}

impl Space {
    /// The names of the files whose code it has mapped.
    pub fn loaded_files(&self) -> Vec<&str> {
        const MAX_FILES: usize = 1024;
        self.maps.code().take(MAX_FILES).filter_map(|code| code.region.path().file_name()?.to_str()).collect()
    }

    pub fn is_alive(&self) -> bool {
        self.ended_ns.is_none()
    }

    /// A sample from after its end is of a thread that has outlived the leader.
    pub fn has_ended_since(&self, time_ns: u64) -> bool {
        self.ended_ns.is_some_and(|ended_ns| ended_ns >= time_ns)
    }

    pub fn end(&mut self, time_ns: u64) {
        self.ended_ns.get_or_insert(time_ns);
    }
}

pub enum Forgotten {
    Space(ProcessId),
    Thread(ProcessId, u32),
}

#[derive(Default)]
pub struct Spaces {
    /// The latest of a pid comes last.
    by_pid: FxHashMap<u32, Vec<Space>>,
    ids: Ids,
    inodes: Inodes,
    names: FxHashSet<Rc<[u8]>>,
    /// For some page tables, the pid and the space of the oldest process that still has them.
    by_tables: FxHashMap<u64, (u32, ProcessId)>,
    /// The pids that have each owner's address space.
    sharers: FxHashMap<ProcessId, Vec<u32>>,
    /// When records were last found to have been lost.
    distrusted_ns: u64,
    unchecked_maps: u32,
    /// Ignore the records of processes that are neither known nor children of known ones.
    pub known_only: bool,
    /// `/proc` can give a mapping again, so it may be dropped to save memory.
    pub can_read_again: bool,
}

impl Spaces {
    fn begin(&mut self, pid: u32, since_ns: u64, space: Space) -> &mut Space {
        let id = self.ids.issue();
        let lineage = if space.lineage == 0 { id } else { space.lineage };
        let history = self.by_pid.entry(pid).or_default();
        if let Some(previous) = history.last_mut() {
            previous.end(since_ns);
        }
        // Few pids have a second.
        history.reserve_exact(1);
        history.push_mut(Space { id: ProcessId(id), pid, lineage, since_ns, ..space })
    }

    /// The address space that `pid` had then, made now if it is new to us.
    pub fn at(&mut self, pid: u32, time_ns: u64) -> &mut Space {
        if !self.by_pid.contains_key(&pid) {
            return self.begin(pid, 0, Space::default());
        }
        let history = self.by_pid.entry(pid).or_default();
        let position = history.iter().rposition(|space| space.since_ns <= time_ns).unwrap_or(0);
        &mut history[position]
    }

    fn find(&self, pid: u32, id: ProcessId) -> Option<&Space> {
        self.by_pid.get(&pid)?.iter().find(|space| space.id == id)
    }

    pub fn is_alive(&self, pid: u32, id: ProcessId) -> bool {
        self.find(pid, id).is_some_and(Space::is_alive)
    }

    pub fn living(&self) -> impl Iterator<Item = u32> {
        self.by_pid
            .values()
            .flatten()
            .filter(|space| space.is_alive() && !space.is_stranger)
            .map(|space| space.pid)
    }

    pub fn latest(&mut self, pid: u32) -> &mut Space {
        self.at(pid, u64::MAX)
    }

    /// Gives the region its file's generation, and a name that it shares with the file's other regions.
    fn admit(&mut self, pid: u32, region: &mut Region, time_ns: u64) {
        let still_maps = |(pid, address): Holder| {
            let space =
                self.by_pid.get(&pid).and_then(|history| history.last()).filter(|space| space.is_alive());
            let held = space.and_then(|space| space.maps.region_at(address, u64::MAX));
            held.is_some_and(|held| (held.region.device, held.region.inode) == (region.device, region.inode))
        };
        region.generation = self.inodes.generation(pid, region, time_ns, still_maps);
        if region.lacks_path
            && let Some(path) = self.inodes.path(region, time_ns)
        {
            (region.name, region.lacks_path) = (path, false);
        }
        if let Some(name) = self.names.get(&region.name) {
            region.name = name.clone();
        } else {
            if self.names.len() >= MAX_NAMES {
                self.names.clear();
            }
            self.names.insert(region.name.clone());
        }
    }

    /// Takes in what `/proc` showed of the pid's latest space.
    pub fn reconcile(&mut self, pid: u32, mut reading: Reading, changed_after_ns: u64) {
        reading.regions.iter_mut().for_each(|region| self.admit(pid, region, reading.time_ns));
        self.unchecked_maps = self.unchecked_maps.saturating_add(reading.regions.len() as u32);
        let (time_ns, has_lost_since) = (reading.time_ns, self.distrusted_ns > reading.time_ns);
        let space = self.latest(pid);
        space.read_ns = Some(time_ns);
        space.maps.reconcile(reading, changed_after_ns);
        if has_lost_since {
            space.read_ns = None;
            space.maps.doubt(time_ns);
        }
    }

    /// The spaces that the pid had before its latest cannot be read, so what is in doubt there stays unknown.
    pub fn give_up_on_past_of(&mut self, pid: u32) {
        for space in self.by_pid.get_mut(&pid).into_iter().flatten().rev().skip(1) {
            let time_ns = space.ended_ns.unwrap_or(0).max(self.distrusted_ns);
            space.read_ns.get_or_insert(time_ns);
            if space.maps.is_doubted() {
                space.maps.reconcile(Reading::empty(time_ns), time_ns);
            }
        }
    }

    /// How many more regions can be kept.
    pub fn room(&self) -> usize {
        MAX_REGIONS.saturating_sub(self.by_pid.values().flatten().map(|space| space.maps.entries()).sum())
    }

    /// The largest maps give way. They must be read again before the next count is attributed.
    pub fn make_room(&mut self) {
        if !self.can_read_again || self.unchecked_maps < MAPS_PER_CHECK {
            return;
        }
        self.unchecked_maps = 0;
        let mut all_maps: Vec<&mut Maps> =
            self.by_pid.values_mut().flatten().map(|space| &mut space.maps).collect();
        let mut entries: usize = all_maps.iter().map(|maps| maps.entries()).sum();
        all_maps.sort_by_cached_key(|maps| maps.entries());
        while entries > MAX_REGIONS
            && let Some(maps) = all_maps.pop()
        {
            entries = entries.saturating_sub(maps.entries());
            maps.shed();
        }
    }

    /// For the process, and for any others that have its address space.
    fn change_maps(&mut self, pid: u32, change: impl Fn(&mut Maps)) {
        let space = self.latest(pid);
        change(&mut space.maps);
        let Some(owner) = space.owner else { return };
        for other in self.sharers.get(&owner).into_iter().flatten().filter(|other| **other != pid) {
            let latest = self.by_pid.get_mut(other).and_then(|history| history.last_mut());
            if let Some(space) = latest.filter(|space| space.owner == Some(owner)) {
                change(&mut space.maps);
            }
        }
    }

    /// Processes that had the same page tables at one time have one address space, as after `clone(CLONE_VM)`.
    /// At different times it says nothing, since the tables' frame is soon used again.
    pub fn note_tables(&mut self, pid: u32, time_ns: u64, tables: u64) {
        let distrusted_ns = self.distrusted_ns;
        let space = self.at(pid, time_ns);
        let held = match space.tables.take() {
            Some((own, held)) if own == tables => time_ns.min(*held.start())..=time_ns.max(*held.end()),
            // Unless the record of an `exec` was lost, it has had them from its start.
            None if space.since_ns > distrusted_ns => space.since_ns.min(time_ns)..=time_ns,
            _ => time_ns..=time_ns,
        };
        space.tables = Some((tables, held.clone()));
        let (id, owner) = (space.id, space.owner.unwrap_or(space.id));
        let (other_pid, other_id) = *self.by_tables.entry(tables).or_insert((pid, id));
        if other_id == id {
            return;
        }
        let other = self.find(other_pid, other_id);
        let is_at_once = other.and_then(|other| other.tables.as_ref()).is_some_and(|(its, then)| {
            *its == tables && then.start() <= held.end() && held.start() <= then.end()
        });
        let other_owner = other.map_or(owner, |other| other.owner.unwrap_or(other.id));
        // A child may be gone before its sibling is born, and their parent is there for both.
        let has_gone = other.is_none_or(|other| other.ended_ns.is_some_and(|ended_ns| ended_ns < time_ns));
        if has_gone || (is_at_once && id < other_id) {
            self.by_tables.insert(tables, (pid, id));
        }
        if is_at_once && other_owner != owner {
            self.unite(owner.min(other_owner), owner.max(other_owner));
        }
    }

    fn unite(&mut self, owner: ProcessId, other: ProcessId) {
        let is_member = |space: &&mut Space| [owner, other].contains(&space.owner.unwrap_or(space.id));
        let mut members: Vec<&mut Space> = self.by_pid.values_mut().flatten().filter(is_member).collect();
        members.sort_unstable_by_key(|space| space.id);
        let source = members.iter().find(|space| space.is_alive()).or(members.first());
        let Some(maps) = source.map(|source| source.maps.clone()) else { return };
        for space in &mut members {
            // Each has missed the others' records so far.
            (space.owner, space.read_ns, space.maps) = (Some(owner), None, maps.clone());
        }
        self.sharers.remove(&other);
        self.sharers.insert(owner, members.iter().map(|space| space.pid).collect());
    }

    pub fn apply(&mut self, TaskEvent { time_ns, pid, tid, change }: TaskEvent) {
        let actor = if let Change::Fork { parent_pid, .. } = change { parent_pid } else { pid };
        let introduces =
            matches!(change, Change::Map(_) | Change::Name(_) | Change::Exec(_) | Change::Fork { .. });
        if !self.by_pid.contains_key(&actor) && (self.known_only || !introduces) {
            // The pid of a process that we knew now belongs to a stranger.
            if actor != pid && self.by_pid.contains_key(&pid) {
                self.begin(pid, time_ns, Space { is_stranger: true, ..Space::default() });
            }
            return;
        }
        let space = self.latest(actor);
        let inherited = |space: &Space| Space {
            container: space.container.clone(),
            pod: space.pod.clone(),
            root: space.root.clone(),
            ipc_namespace: space.ipc_namespace,
            is_stranger: space.is_stranger,
            ..Space::default()
        };
        match change {
            Change::Map(mut region) => {
                self.admit(pid, &mut region, time_ns);
                let region = Rc::new(region);
                self.change_maps(pid, |maps| maps.map(region.clone(), time_ns));
                self.unchecked_maps = self.unchecked_maps.saturating_add(1);
            }
            // Code has its records at all times.
            Change::Found(region) if region.executable => {}
            Change::Found(mut region) => {
                self.admit(pid, &mut region, time_ns);
                self.change_maps(pid, |maps| maps.note_found(&region, time_ns));
                self.unchecked_maps = self.unchecked_maps.saturating_add(1);
            }
            Change::Unmap(addresses) => self.change_maps(pid, |maps| maps.unmap(&addresses, time_ns)),
            Change::Move(moved) => self.change_maps(pid, |maps| maps.remap(&moved, time_ns)),
            Change::Tables(tables) => self.note_tables(pid, time_ns, tables),
            Change::Name(name) => drop(space.thread_names.insert(tid, name)),
            Change::Exec(name) => {
                let thread_names = [(tid, name)].into_iter().collect();
                let next = Space { lineage: space.lineage, thread_names, ..inherited(space) };
                self.begin(pid, time_ns, next);
            }
            Change::Fork { parent_tid, .. } => {
                let name = space.thread_names.get(&parent_tid).map(|name| (tid, name.clone()));
                if actor == pid {
                    space.ended_threads.remove(&tid);
                    space.thread_names.extend(name);
                    return;
                }
                let child = Space {
                    maps: space.maps.forked(),
                    heap_start: space.heap_start,
                    thread_names: name.into_iter().collect(),
                    ..inherited(space)
                };
                if let Some((_, held)) = &mut space.tables {
                    *held = *held.start()..=time_ns.max(*held.end());
                }
                // Its first change copies the maps that it shares.
                self.unchecked_maps = self.unchecked_maps.saturating_add(child.maps.entries() as u32);
                self.begin(pid, time_ns, child);
            }
            Change::Exit if pid == tid => space.ended_ns = Some(time_ns),
            Change::Exit => drop(space.ended_threads.insert(tid, time_ns)),
        }
    }

    /// Records were lost during `gap`, so any mapping or name may have been replaced, and any process have exited.
    /// A live one is read again when it is next sampled.
    pub fn distrust(&mut self, gap: Range<u64>, exists: impl Fn(u32) -> bool) {
        // Also those that have ended, since threads can outlive their leader.
        for space in self.by_pid.values_mut().flatten() {
            space.maps.doubt(gap.start);
            space.read_ns = None;
            if space.is_alive() && exists(space.pid) {
                space.thread_names.clear();
            } else {
                space.end(gap.end);
            }
        }
        self.distrusted_ns = gap.end;
    }

    /// Drops what no sample from `time_ns` on can need.
    pub fn forget_before(&mut self, time_ns: u64) -> Vec<Forgotten> {
        let mut forgotten = Vec::new();
        self.by_pid.retain(|_, history| {
            history.retain_mut(|space| {
                space.maps.forget_before(time_ns);
                let is_old = |_: &u32, ended_ns: &mut u64| ended_ns.saturating_add(LINGER_NS) < time_ns;
                for (tid, _) in space.ended_threads.extract_if(is_old) {
                    space.thread_names.remove(&tid);
                    forgotten.push(Forgotten::Thread(space.id, tid));
                }
                let is_needed = space.ended_ns.is_none_or(|ended_ns| {
                    ended_ns.max(space.sampled_ns).saturating_add(LINGER_NS) > time_ns
                });
                forgotten.extend((!is_needed).then_some(Forgotten::Space(space.id)));
                is_needed
            });
            !history.is_empty()
        });
        self.by_tables.retain(|_, (pid, _)| self.by_pid.contains_key(pid));
        self.sharers.retain(|_, pids| {
            pids.retain(|pid| self.by_pid.contains_key(pid));
            pids.len() > 1
        });
        forgotten
    }
}
