//! Notices when a JIT replaces code that was sampled.
//!
//! A perf map may list only the code of the moment at which it is written. A sample of earlier code at the same
//! address would get its successor's name, and a sample of later code its predecessor's.

use std::collections::{BTreeMap, VecDeque};

use physaddr_common::recipe_store::CODE_BYTES;
use rustc_hash::FxHashMap;

use crate::model::chunk::{Location, ProcessId};
use crate::symbols::JitSample;

const MAX_PAGES: usize = 2048;
const REVIEW_NS: u64 = 1_000_000_000;
const MAX_REVIEWED_AT_ONCE: usize = 64;
/// Code that is only patched, as when a call gets a new target, differs in fewer of a block's bytes.
const BLOCK_BYTES: usize = 64;
const MIN_REPLACED_BYTES: usize = 24;
/// An instruction is taken to lie in the stretch where it starts, and the next.
const STRETCH_BYTES: usize = 8;

type Code = [u8; CODE_BYTES];

/// A page of a JIT's code.
#[derive(Clone, Copy)]
pub struct Page {
    pub start: Location,
    pub pid: u32,
    pub process: ProcessId,
    pub frame: u64,
}

struct History {
    page: Page,
    code: Box<Code>,
    read_ns: u64,
    /// When each block that has been replaced was last seen with its earlier code.
    replaced_after_ns: BTreeMap<usize, u64>,
    /// When each stretch was last seen to have changed, by its number in the page.
    changed_ns: BTreeMap<usize, u64>,
    /// When each offset was first sampled.
    sampled_ns: BTreeMap<usize, u64>,
}

impl History {
    fn update(&mut self, code: &Code, now_ns: u64) {
        for (block, (old, new)) in self.code.chunks(BLOCK_BYTES).zip(code.chunks(BLOCK_BYTES)).enumerate() {
            let changed: Vec<usize> = (0..BLOCK_BYTES).filter(|at| old[*at] != new[*at]).collect();
            let is_replaced = changed.len() >= MIN_REPLACED_BYTES;
            self.replaced_after_ns.extend(is_replaced.then_some((block, self.read_ns)));
            let changed = if is_replaced { (0..BLOCK_BYTES).collect() } else { changed };
            self.changed_ns
                .extend(changed.iter().map(|at| ((block * BLOCK_BYTES + at) / STRETCH_BYTES, now_ns)));
        }
        (*self.code, self.read_ns) = (*code, now_ns);
    }
}

#[derive(Default)]
pub struct Rewrites {
    pages: FxHashMap<Location, History>,
    /// When each page was last reviewed, earliest first.
    reviewed: VecDeque<(u64, Location)>,
}

pub fn page_of(location: Location) -> Location {
    Location { address: location.address.align_down(CODE_BYTES as u64), ..location }
}

fn offset_of(location: Location) -> usize {
    location.address.0 as usize % CODE_BYTES
}

impl Rewrites {
    /// Takes in what the page holds now.
    pub fn note_code(&mut self, page: Page, code: &Code, now_ns: u64) {
        let has_room = self.pages.len() < MAX_PAGES;
        if let Some(history) = self.pages.get_mut(&page.start) {
            history.page = page;
            history.update(code, now_ns);
        } else if has_room {
            let history = History {
                page,
                code: Box::new(*code),
                read_ns: now_ns,
                replaced_after_ns: BTreeMap::new(),
                changed_ns: BTreeMap::new(),
                sampled_ns: BTreeMap::new(),
            };
            self.pages.insert(page.start, history);
            self.reviewed.push_back((now_ns, page.start));
        }
    }

    /// The `bytes` at `start` were as they are now at `time_ns` already, so a sample of then is of this code.
    pub fn note_same_since(&mut self, start: Location, bytes: usize, time_ns: u64) {
        if let Some(history) = self.pages.get_mut(&page_of(start)) {
            let stretches = offset_of(start) / STRETCH_BYTES..(offset_of(start) + bytes) / STRETCH_BYTES;
            for (_, changed_ns) in history.changed_ns.range_mut(stretches) {
                *changed_ns = time_ns.min(*changed_ns);
            }
        }
    }

    pub fn note_sample(&mut self, location: Location, time_ns: u64) {
        if let Some(history) = self.pages.get_mut(&page_of(location)) {
            let first_ns = history.sampled_ns.entry(offset_of(location)).or_insert(time_ns);
            *first_ns = time_ns.min(*first_ns);
        }
    }

    /// The pages to read again, since new code that gets no sample would go unnoticed.
    pub fn due(&mut self, now_ns: u64) -> Vec<Page> {
        let next = || self.reviewed.pop_front_if(|(reviewed_ns, _)| *reviewed_ns + REVIEW_NS <= now_ns);
        let due: Vec<Page> = std::iter::from_fn(next)
            .take(MAX_REVIEWED_AT_ONCE)
            .map(|(_, start)| self.pages[&start].page)
            .collect();
        self.reviewed.extend(due.iter().map(|page| (now_ns, page.start)));
        due
    }

    /// `None` unless the location is in a page that is followed, and was sampled.
    pub fn first_sample_at(&self, location: Location) -> Option<JitSample> {
        self.sample_at(location, *self.pages.get(&page_of(location))?.sampled_ns.get(&offset_of(location))?)
    }

    /// `None` unless the location is in a page that is followed.
    pub fn sample_at(&self, location: Location, first_ns: u64) -> Option<JitSample> {
        let history = self.pages.get(&page_of(location))?;
        let stretch = offset_of(location) / STRETCH_BYTES;
        Some(JitSample {
            first_ns,
            has_changed_since: history.changed_ns.range(stretch..=stretch + 1).any(|(_, ns)| *ns > first_ns),
            replaced_after_ns: history.replaced_after_ns.get(&(offset_of(location) / BLOCK_BYTES)).copied(),
        })
    }
}
