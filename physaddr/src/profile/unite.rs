//! Joins the lines that have different backings and are one line to the caches.
//!
//! Frames change owner all the time, so one frame is not enough: the two must be on it at the same time. That shows
//! when one is seen there both before and after the other.

use std::hash::Hash;
use std::ops::AddAssign;

use physaddr_common::abi::Op;
use rustc_hash::FxHashMap;

use super::Profile;
use super::line::{Line, LineId, LineNumber, Use};
use crate::model::address::PhysAddr;
use crate::model::chunk::ProcessId;
use crate::model::event::Access;
use crate::model::facts::Source;

/// The search sorts all lines, so it waits for this many counts for each.
const COUNTS_PER_LINE: usize = 4;
/// A search among this few takes no time.
const FEW_LINES: usize = 512;
/// A frame that many have had in turn is not searched further than this.
const MAX_CANDIDATES: usize = 8;
/// Without probes, a line that is seen this often and never moves is not being freed and faulted in by turns.
const MIN_TIMES_SEEN_OF_STEADY: u64 = 10;

/// Those that last longest come first, and give the joined line its identity.
fn precedence(id: &LineId) -> u8 {
    match id {
        LineId::Shared(..) => 0,
        LineId::Cached(..) => 1,
        LineId::Uncopied(..) => 2,
        LineId::Private(..) | LineId::Kernel(_) => 3,
    }
}

/// Adds each entry whose key is renamed to that of its new key.
fn rename<K: Hash + Eq, V: AddAssign + Default>(
    map: &mut FxHashMap<K, V>,
    new_key: impl Fn(&K) -> Option<K>,
) {
    for (key, value) in map.extract_if(|key, _| new_key(key).is_some()).collect::<Vec<(K, V)>>() {
        *map.entry(new_key(&key).unwrap_or(key)).or_default() += value;
    }
}

impl Profile {
    pub(super) fn owner_of(&self, process: ProcessId) -> ProcessId {
        self.owners.get(&process).copied().unwrap_or(process)
    }

    /// The line that this one was joined to, for as long as the two stay on one frame.
    pub(super) fn follow_alias(&mut self, id: LineId, access: &Access) -> LineId {
        let Some(&target) = self.aliases.get(&id) else { return id };
        let phys = access.phys.map(|phys| phys.align_down(self.line_size));
        let is_copied = matches!(target, LineId::Uncopied(..)) && matches!(access.op, Op::Write | Op::Atomic);
        if !is_copied && self.lines.get(&target).is_some_and(|line| line.phys == phys) {
            return target;
        }
        self.aliases.remove(&id);
        id
    }

    pub(super) fn unite_if_due(&mut self, counts: usize, is_last: bool) {
        self.counts_since_union += counts;
        if is_last
            || self.lines.len() <= FEW_LINES
            || self.counts_since_union >= COUNTS_PER_LINE * self.lines.len()
        {
            self.unite();
        }
    }

    pub fn unite(&mut self) {
        self.counts_since_union = 0;
        // The kernel clears a frame before its owner has it, and frees it after.
        let users = self.lines.iter().filter(|(id, _)| !matches!(id, LineId::Kernel(_)));
        let mut frames: Vec<(PhysAddr, &LineId)> =
            users.filter_map(|(id, line)| Some((line.phys?, id))).collect();
        frames.sort_unstable_by_key(|(phys, _)| *phys);
        let contested = frames.chunk_by(|a, b| a.0 == b.0).filter(|ids| ids.len() > 1);
        let mut unions = Vec::new();
        for ids in contested {
            let mut ids: Vec<&LineId> = ids.iter().map(|(_, id)| *id).collect();
            ids.sort_by_cached_key(|id| {
                (precedence(id), std::cmp::Reverse(self.lines[*id].times_seen), **id)
            });
            for (position, id) in ids.iter().enumerate() {
                let mut candidates = ids[..position].iter().take(MAX_CANDIDATES);
                unions.extend(candidates.find(|first| self.are_one(first, id)).map(|first| (**first, **id)));
            }
        }
        let mut numbers = FxHashMap::<LineNumber, LineNumber>::default();
        for (first, second) in unions {
            numbers.extend(self.join(first, second));
        }
        if numbers.is_empty() {
            return;
        }
        let new_use = |key: &Use| Some(Use { line: *numbers.get(&key.line)?, ..*key });
        rename(&mut self.uses, new_use);
        rename(&mut self.changes, new_use);
        rename(&mut self.waits, new_use);
        rename(&mut self.cache_levels, |line| numbers.get(line).copied());
        rename(&mut self.handoffs, |line| numbers.get(line).copied());
        rename(&mut self.dropped_uses, |line| numbers.get(line).copied());
        self.contacts.retain(|line| !numbers.contains_key(&line));
    }

    /// They are on one frame, and `first` has no lower precedence.
    fn are_one(&self, first: &LineId, second: &LineId) -> bool {
        let (a, b) = (&self.lines[first], &self.lines[second]);
        // A page fault is as often a frame's change of owner as not.
        let is_at_once = a.held_ns < b.seen_ns && b.held_ns < a.seen_ns && self.run.source != Source::Faults;
        let is_steady = |line: &Line| !line.moved && line.times_seen >= MIN_TIMES_SEEN_OF_STEADY;
        // A private page that is freed can come back, with another's use of the frame in between.
        let is_surely_shared =
            a.was_changed || b.was_changed || (!self.has_probes() && is_steady(a) && is_steady(b));
        match (*first, *second) {
            (LineId::Shared(file, offset), LineId::Cached(other, at, _)) if (file, offset) == (other, at) => {
                true
            }
            (_, LineId::Shared(..) | LineId::Cached(..)) => is_at_once,
            (LineId::Private(process, virt, generation), LineId::Private(other, at, its_generation))
                if self.owner_of(process) == self.owner_of(other) && virt == at =>
            {
                is_at_once || generation == its_generation
            }
            (
                LineId::Private(_, virt, _) | LineId::Uncopied(_, virt),
                LineId::Private(_, at, _) | LineId::Uncopied(_, at),
            ) => is_at_once && (is_surely_shared || (virt == at && !a.is_written && !b.is_written)),
            _ => is_at_once && (is_surely_shared || !b.is_written),
        }
    }

    /// Merges two lines. Gives the number of the one that is removed, and of the one that stays.
    fn join(&mut self, mut first: LineId, second: LineId) -> Option<(LineNumber, LineNumber)> {
        // An earlier union on this frame may have taken it in.
        while !self.lines.contains_key(&first) {
            first = *self.aliases.get(&first)?;
        }
        let (mut line, other) = (self.lines.remove(&first)?, self.lines.remove(&second)?);
        line.first_ns = line.first_ns.min(other.first_ns);
        line.held_ns = line.held_ns.min(other.held_ns);
        line.seen_ns = line.seen_ns.max(other.seen_ns);
        line.times_seen += other.times_seen;
        line.moved |= other.moved;
        line.is_hidden &= other.is_hidden;
        line.is_written |= other.is_written;
        line.was_changed |= other.was_changed;
        let id = match (first, second) {
            // Whichever writes first gets a copy, and the line must not go with it.
            (LineId::Private(process, virt, _), LineId::Private(other, ..))
                if !line.is_written
                    && !line.was_changed
                    && self.owner_of(process) != self.owner_of(other) =>
            {
                LineId::Uncopied(line.number.0, virt)
            }
            _ => first,
        };
        self.aliases.extend([first, second].into_iter().filter(|old| *old != id).map(|old| (old, id)));
        let numbers = (other.number, line.number);
        self.lines.insert(id, line);
        Some(numbers)
    }
}
