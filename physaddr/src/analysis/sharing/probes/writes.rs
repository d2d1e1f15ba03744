//! Sorts the writes that an access's probes saw. A write is *true* if it falls on the access's own bytes, and *false* if
//! it falls on bytes that the sampled task has no business with.

use std::collections::{BTreeMap, BTreeSet};

use physaddr_common::abi::Op;
use physaddr_common::probe::{LINE_BYTES, WORDS};

use super::fields::{Access, Field, Fields};
use crate::analysis::sharing::rate::Rate;
use crate::analysis::sharing::thresholds::*;
use crate::model::chunk::Location;
use crate::model::names::Idiom;
use crate::runtime::vocabulary::{LockRole, lock_role};

/// What the probes of one field, or of all the elements of one array, saw. Numbers count probes unless they say words.
#[derive(Clone, Copy, Debug, Default)]
pub struct Writes {
    pub probes: f64,
    pub samples: f64,
    /// Another CPU wrote the line; and it wrote the access's own bytes.
    pub any: f64,
    pub own: f64,
    pub false_probes: f64,
    /// The words that were written falsely, or may have been.
    pub other_words: f64,
    /// The bytes that the false writes fell on, as far as they are known.
    pub false_bytes: u64,
    /// False writes fell on the other half of a 128-byte line.
    pub is_adjacent: bool,
    /// Other elements of the array were written, and nothing shows that tasks keep to theirs.
    pub is_picked_array: bool,
}

/// What is known of the whole line.
#[derive(Clone, Copy)]
pub struct Context {
    /// Of the samples of its processes.
    pub share: f64,
    /// Its silent probes are too many to be noise.
    pub has_silent_writes: bool,
    pub size: u64,
}

/// The changes that the probes of one array saw, before any are called false.
#[derive(Clone, Copy, Default)]
struct Changed {
    any: f64,
    own: f64,
    words: f64,
    /// The reads that found the line changed since the read before.
    reads: f64,
    /// A write's own probes saw its bytes change, or the samples show two writers.
    has_two_writers: bool,
    /// The code that writes one element was seen to use another along with it.
    is_used_together: bool,
}

impl Changed {
    fn is_shared(&self) -> bool {
        self.own >= MIN_EVENTS.max(MIN_OWN_OF_SHARED * self.any)
    }

    fn is_swept(&self) -> bool {
        let is_all_at_once = self.own >= MIN_OWN_OF_SWEPT_ARRAY * self.any
            || self.words >= MIN_WORDS_PER_READ_OF_SWEPT_ARRAY * self.reads;
        self.any >= MIN_EVENTS && !self.do_tasks_keep_apart() && (self.is_used_together || is_all_at_once)
    }

    fn do_tasks_keep_apart(&self) -> bool {
        Rate::of(self.own, self.any).is_surely_below(MIN_OWN_OF_SHARED)
    }
}

/// The words of `mask` that changed, summed over the access's probes.
fn changed_words(access: &Access<'_>, mask: u64) -> f64 {
    let has_changed = |word: &usize| (access.changes.changed_bytes & mask) >> (8 * word) & 0xff != 0;
    (0..WORDS).filter(has_changed).map(|word| access.changes.words[word] as f64).sum()
}

struct Sorter<'a> {
    fields: &'a Fields<'a>,
    context: Context,
    /// By array.
    changed: BTreeMap<usize, Changed>,
    /// By field.
    of_other_threads: Vec<u64>,
    /// The atomic words that several threads write at the same time, and those of them that may be locks.
    shared_atomics: u64,
    lock_words: u64,
    /// Those words, and all else that lock code uses beside them.
    lock_bytes: u64,
    /// Readers take those locks, and keep writing them while another reader holds them.
    is_read_lock: bool,
}

/// By array.
pub fn sort(fields: &Fields<'_>, context: Context) -> BTreeMap<usize, Writes> {
    let (sorter, mut arrays) = (Sorter::new(fields, context), BTreeMap::<usize, Writes>::new());
    for access in &fields.accesses {
        sorter.add(access, arrays.entry(fields.all[access.field].array).or_default());
    }
    arrays
}

/// The probes in which the access's own bytes were written.
fn own_changes(fields: &Fields<'_>, access: &Access<'_>) -> f64 {
    let is_all_own = access.changes.changed_bytes & !fields.own_bytes(&fields.all[access.field]) == 0;
    (if is_all_own { access.changes.changed } else { access.changes.own }) as f64
}

/// Code with no name, as in a stripped static binary, is taken for a lock's if it lies near the code that takes one.
fn is_lock_code(access: &Access<'_>, taking_code: &BTreeSet<Location>) -> bool {
    let is_near = |other: &Location| {
        other.binary == access.code.binary
            && other.address.0.abs_diff(access.code.address.0) < MAX_LOCK_CODE_BYTES
    };
    access.name.idiom == Some(Idiom::Lock)
        || (access.name.frame.function.is_none() && taking_code.iter().any(is_near))
}

impl<'a> Sorter<'a> {
    fn new(fields: &'a Fields<'a>, context: Context) -> Self {
        let mut changed = BTreeMap::<usize, Changed>::new();
        for access in &fields.accesses {
            let (field, seen) = (&fields.all[access.field], &access.changes);
            let (sum, own_bytes) = (changed.entry(field.array).or_default(), fields.own_bytes(field));
            let (is_write, own) = (access.op != Op::Read, own_changes(fields, access));
            sum.any += seen.changed as f64;
            sum.own += own;
            sum.words += own + changed_words(access, !own_bytes);
            sum.reads += seen.busy_rounds as f64;
            sum.has_two_writers |= field.writers.len() > 1 || (is_write && own >= MIN_EVENTS);
            sum.is_used_together |= is_write
                && seen.used_bytes & !own_bytes & fields.mask(|other| other.array == field.array) != 0;
        }
        let shared_atomics: u64 = fields.mask(|field| {
            field.is_atomic && changed[&field.array].is_shared() && changed[&field.array].has_two_writers
        });
        let mask_of = |access: &Access<'_>| fields.all[access.field].mask;
        let takers: Vec<&Access<'_>> = (fields.accesses.iter())
            .filter(|access| access.may_take_lock() && mask_of(access) & shared_atomics != 0)
            .collect();
        let lock_words: u64 = takers.iter().fold(0, |mask, access| mask | mask_of(access));
        let taking_code: BTreeSet<Location> = takers.iter().map(|access| access.code).collect();
        let in_lock_code =
            fields.accesses.iter().filter(|access| lock_words != 0 && is_lock_code(access, &taking_code));
        Self {
            fields,
            context,
            changed,
            of_other_threads: fields.all.iter().map(|field| fields.of_other_threads(field)).collect(),
            shared_atomics,
            lock_words,
            lock_bytes: in_lock_code.fold(lock_words, |mask, access| mask | mask_of(access)),
            is_read_lock: takers.iter().any(|access| lock_role(access.name) == LockRole::Reader),
        }
    }

    /// The bytes of a lock that the thread may be holding at this access. Its waiters write those, and that is no false
    /// sharing. Data that several threads write, and that never changes under any of them, is guarded even by a ticket.
    fn held_lock(&self, access: &Access<'_>, field: &Field) -> u64 {
        let words: u64 = if field.writers.len() > 1 { self.shared_atomics } else { self.lock_words };
        let taken = self.fields.mask(|word| word.mask & words != 0 && word.writers.contains_key(&access.tid));
        let Changed { any, reads, .. } = self.changed[&field.array];
        let is_free = any > 0.0 && reads >= MIN_WRITES_OF_FREE_LOCK * any && !self.is_read_lock;
        if taken == 0 || (is_free && field.writers.len() <= 1) { 0 } else { taken | self.lock_bytes }
    }

    /// The bytes on which a write is false for this access, and the elements of its array that are left in doubt.
    fn false_bytes(&self, access: &Access<'_>, field: &Field) -> (u64, u64) {
        let (changed, of_other_threads) = (&self.changed[&field.array], self.of_other_threads[access.field]);
        let is_only_writer = field.writers.contains_key(&access.tid) && !changed.has_two_writers;
        let is_shared = (changed.is_shared() && !is_only_writer) || field.mask & self.lock_bytes != 0;
        // A task that shares its own bytes may well use the neighbouring ones too, as with a lock and its data.
        let outside_array = if is_shared { of_other_threads } else { !self.held_lock(access, field) };

        let elements: u64 = self.fields.mask(|other| other.array == field.array) & !field.mask;
        let is_hot = self.context.share >= MIN_SHARE_OF_PICKED_ARRAY && changed.any >= MIN_EVENTS;
        let (in_array, in_doubt) = if changed.is_swept() {
            (elements & of_other_threads, 0)
        } else if changed.do_tasks_keep_apart() || is_hot {
            (elements, 0)
        } else {
            (elements & of_other_threads, elements & !of_other_threads)
        };
        let in_use: u64 = self.fields.own_bytes(field) | self.fields.polled_by(access);
        ((outside_array & !elements | in_array) & !in_use, in_doubt & !in_use)
    }

    /// A silent probe does not say which bytes were stored. They are those that other threads were seen to write, each
    /// with its weight. If no such store was sampled, they are the bytes that differed from one silent probe to the next.
    fn silent_stores(&self, access: &Access<'_>) -> Vec<(u64, f64)> {
        let by_others = self.fields.written().map(|field| (field.mask, field.writes_by_others(access.tid)));
        let by_others: Vec<(u64, f64)> = by_others.filter(|(_, writes)| *writes > 0.0).collect();
        let all: f64 = by_others.iter().map(|(_, writes)| writes).sum();
        if all >= MIN_EVENTS {
            return by_others.into_iter().map(|(mask, writes)| (mask, writes / all)).collect();
        }
        let by_thread = self.fields.mask(|field| field.writers.get(&access.tid) >= Some(&MIN_EVENTS));
        let differing: u64 = access.changes.differing_bytes;
        let is_neighbours =
            differing & self.fields.all[access.field].mask == 0 && differing & !by_thread != 0;
        if is_neighbours { vec![(differing & !by_thread, 1.0)] } else { Vec::new() }
    }

    fn add(&self, access: &Access<'_>, sum: &mut Writes) {
        let (field, seen) = (&self.fields.all[access.field], &access.changes);
        let (false_bytes, in_doubt) = self.false_bytes(access, field);
        let (mut probes, mut own) = (f64::from(access.tally.probes), own_changes(self.fields, access));
        let (mut any, mut other_words) = (seen.changed as f64, changed_words(access, false_bytes | in_doubt));
        let mut false_probes: f64 = changed_words(access, false_bytes).min(seen.other as f64);
        sum.false_bytes |= seen.changed_bytes & false_bytes;
        if self.lock_words != 0 {
            // A waiter that spins stores the same value over and over. That hides what it would do if it were not waiting.
            probes -= seen.silent as f64;
        } else if self.context.has_silent_writes && seen.silent > 0 {
            for (bytes, weight) in self.silent_stores(access) {
                let silent: f64 = seen.silent as f64 * weight;
                any += silent;
                if bytes & self.fields.own_bytes(field) != 0 {
                    own += silent;
                } else if bytes & false_bytes != 0 {
                    (false_probes, other_words) = (false_probes + silent, other_words + silent);
                    sum.false_bytes |= bytes & false_bytes;
                } else if bytes & in_doubt != 0 {
                    other_words += silent;
                }
            }
        }
        let has_own_bytes = !self.changed[&field.array].is_shared() && in_doubt == 0;
        if self.context.size > LINE_BYTES && has_own_bytes && seen.adjacent as f64 > false_probes {
            (any, false_probes, sum.is_adjacent) =
                (any.max(seen.adjacent as f64), seen.adjacent as f64, true);
        }
        sum.probes += probes.max(0.0);
        sum.samples += access.samples();
        sum.any += any;
        sum.own += own;
        sum.false_probes += false_probes;
        sum.other_words += other_words;
        sum.is_picked_array |= in_doubt != 0;
    }
}
