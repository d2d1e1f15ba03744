//! Which threads use which bytes of one probed line, as far as samples and witnesses show.

use std::collections::BTreeMap;

use physaddr_common::abi::Op;
use physaddr_common::probe::{LINE_BYTES, byte_mask};

use crate::analysis::sharing::evidence::{Uses, bytes_of};
use crate::analysis::sharing::thresholds::*;
use crate::model::chunk::{Location, SiteId};
use crate::model::names::{Idiom, SiteName};
use crate::profile::Profile;
use crate::profile::contention::Changes;
use crate::profile::line::{Bytes, Tally, Use};
use crate::profile::windows::Windows;

/// Every way to use 64 bytes that compilers emit fits. A hostile recording could list thousands.
const MAX_FIELDS: usize = 256;

/// How often each thread was seen, by its id.
type Threads = BTreeMap<u32, f64>;

/// Bytes that some access covers exactly.
#[derive(Default)]
pub struct Field {
    offset: u8,
    size: u8,
    /// One bit for each of the 64 probed bytes.
    pub mask: u64,
    pub users: Threads,
    pub writers: Threads,
    pub written_in: Windows,
    pub is_atomic: bool,
    /// Fields that one instruction reaches are taken for the elements of an array, and have the same number here.
    pub array: usize,
}

impl Field {
    pub fn bytes(&self) -> Bytes {
        Bytes { offset: self.offset, size: self.size, written: !self.writers.is_empty() }
    }

    pub fn has_several_users(&self) -> bool {
        self.users.values().filter(|seen| **seen >= MIN_EVENTS).count() > 1
    }

    pub fn uses(&self) -> f64 {
        sum(&self.users)
    }

    pub fn writes(&self) -> f64 {
        sum(&self.writers)
    }

    pub fn writes_by_others(&self, tid: u32) -> f64 {
        self.writes() - self.writers.get(&tid).unwrap_or(&0.0)
    }
}

/// One thread's use of a field from one instruction, with what its probes saw.
pub struct Access<'a> {
    pub field: usize,
    pub tid: u32,
    pub site: SiteId,
    pub code: Location,
    pub name: &'a SiteName,
    pub op: Op,
    pub tally: Tally,
    pub changes: Changes,
    /// False for a plain store in a thread that seldom stores.
    pub can_stall: bool,
}

impl Access<'_> {
    /// A plain store seldom stalls where it stands, so a write counts every time that it was seen.
    pub fn samples(&self) -> f64 {
        let samples = if self.op == Op::Read { self.tally.placed().samples } else { self.tally.times_seen };
        if self.can_stall { samples as f64 } else { 0.0 }
    }

    /// An atomic update is taken for a lock's unless its code shows that it counts.
    pub fn may_take_lock(&self) -> bool {
        self.op == Op::Atomic && self.name.idiom != Some(Idiom::Count)
    }
}

#[derive(Default)]
pub struct Fields<'a> {
    /// The offset of these 64 bytes in the profile's line, which may be longer.
    pub start: u8,
    pub all: Vec<Field>,
    pub accesses: Vec<Access<'a>>,
}

fn sum(threads: &Threads) -> f64 {
    threads.values().sum()
}

/// With fewer observations of each thread, two sets of threads can differ by chance.
fn is_well_seen(threads: &Threads) -> bool {
    !threads.is_empty() && sum(threads) >= MIN_EVENTS * threads.len() as f64
}

impl<'a> Fields<'a> {
    /// One for each aligned 64 bytes of the line, since a probe watches no more.
    pub fn of(profile: &'a Profile, uses: &Uses<'_>) -> Vec<Self> {
        let mut parts = BTreeMap::<u8, (Self, BTreeMap<SiteId, usize>)>::new();
        for (key, tally) in uses.iter().filter(|(key, _)| key.size != 0 && key.op != Op::Unknown) {
            let start = (key.virt.align_down(LINE_BYTES).0 % profile.line_size) as u8;
            let (part, first_of_site) = parts.entry(start).or_default();
            part.start = start;
            if let Some(field) = part.add(profile, key, tally)
                && key.site != SiteId(0)
            {
                part.join(*first_of_site.entry(key.site).or_insert(field), field);
            }
        }
        let mut parts: Vec<Self> = parts.into_values().map(|(part, _)| part).collect();
        for part in &mut parts {
            let least: f64 = MIN_SHARE_OF_WRITES * part.all.iter().map(|field| field.writes()).sum::<f64>();
            part.all
                .iter_mut()
                .filter(|field| field.writes() <= least)
                .for_each(|field| field.writers.clear());
        }
        parts
    }

    /// Gives the position of the use's field.
    fn add(&mut self, profile: &'a Profile, key: &Use, tally: &Tally) -> Option<usize> {
        let Bytes { offset, size, written } = bytes_of(key, profile.line_size);
        let known = self.all.iter().position(|field| (field.offset, field.size) == (offset, size));
        let position: usize = known.unwrap_or(self.all.len());
        if position == MAX_FIELDS {
            return None;
        } else if known.is_none() {
            let mask = byte_mask(offset.into(), size);
            self.all.push(Field { offset, size, mask, array: position, ..Field::default() });
        }
        let (field, tid) = (&mut self.all[position], profile.tables.threads[key.thread].tid);
        *field.users.entry(tid).or_default() += tally.times_seen as f64;
        if written {
            *field.writers.entry(tid).or_default() += tally.times_seen as f64;
            field.written_in |= tally.windows;
        }
        field.is_atomic |= key.op == Op::Atomic;
        let thread = profile.coverage.threads.get(&key.thread).copied().unwrap_or_default();
        let stores = (thread.writes_seen + thread.hidden_writes) as f64;
        self.accesses.push(Access {
            can_stall: key.op != Op::Write || stores >= MIN_SHARE_OF_STORES * thread.samples as f64,
            field: position,
            tid,
            site: key.site,
            code: profile.tables.sites[key.site].code,
            name: &profile.tables.site_names[key.site],
            op: key.op,
            tally: *tally,
            changes: profile.changes.get(key).copied().unwrap_or_default(),
        });
        Some(position)
    }

    fn join(&mut self, a: usize, b: usize) {
        let [kept, dropped] = [a, b].map(|field| self.all[field].array);
        self.all.iter_mut().filter(|field| field.array == dropped).for_each(|field| field.array = kept);
    }

    pub fn written(&self) -> impl Iterator<Item = &Field> {
        self.all.iter().filter(|field| !field.writers.is_empty())
    }

    /// The bytes of all the fields that pass the test.
    pub fn mask(&self, test: impl Fn(&Field) -> bool) -> u64 {
        self.all.iter().filter(|field| test(field)).fold(0, |mask, field| mask | field.mask)
    }

    /// The field's bytes, and those of each write that overlaps it. A counter changes only its low bytes, so a change to
    /// any of these may be a write to the field.
    pub fn own_bytes(&self, field: &Field) -> u64 {
        field.mask | self.mask(|other| !other.writers.is_empty() && other.mask & field.mask != 0)
    }

    /// The bytes that are written by other threads than those that use the field.
    pub fn of_other_threads(&self, field: &Field) -> u64 {
        self.mask(|other| {
            let strangers = other.writers.iter().filter(|(tid, _)| !field.users.contains_key(tid));
            is_well_seen(&field.users)
                && is_well_seen(&other.writers)
                && strangers.map(|(_, writes)| writes).sum::<f64>() >= MIN_AGREEMENT * other.writes()
        })
    }

    /// The bytes that one other thread writes, where either thread keeps reading the other's field, as at the ends of a ring
    /// buffer. The two would pass a line back and forth however far apart the fields lay.
    pub fn polled_by(&self, access: &Access<'_>) -> u64 {
        let polls = |tid: u32, own: &Field, other: &Field| {
            let of_thread = |threads: &Threads| threads.get(&tid).copied().unwrap_or_default();
            let (writes, all) = (of_thread(&own.writers), of_thread(&own.users));
            other.writers.len() == 1
                && other.writes_by_others(tid) >= MIN_EVENTS
                && of_thread(&other.users) >= (MIN_POLLS_PER_USE * writes.max(all - writes)).max(MIN_EVENTS)
        };
        let field: &Field = &self.all[access.field];
        self.mask(|other| {
            let is_polled =
                access.op != Op::Read && other.writers.keys().any(|tid| polls(*tid, other, field));
            polls(access.tid, field, other) || (is_polled && other.writers.len() == 1)
        })
    }
}
