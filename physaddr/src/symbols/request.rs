//! What is to be named, and where the names may be found.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::perf_map::PerfMap;
use crate::elf::ElfFile;
use crate::model::chunk::{Binary, BinaryId, Location, ObjectId, Site, SiteId};
use crate::model::object::Object;
use crate::sys::target_files::FileRoot;
use crate::sys::worker::Cause;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Request {
    pub sites: Vec<(SiteId, Site)>,
    /// Each with the code of one access to it.
    pub variables: Vec<(Location, Location)>,
    pub objects: Vec<(ObjectId, Object)>,
    /// For each of [`Self::locations`].
    pub binaries: FxHashMap<BinaryId, BinaryFiles>,
    pub jit_samples: FxHashMap<Location, JitSample>,
    /// No DWARF or debug file is read.
    pub is_symbols_only: bool,
}

impl Request {
    pub fn locations(&self) -> impl Iterator<Item = Location> {
        let code = self.sites.iter().flat_map(|(_, site)| [&site.code].into_iter().chain(&site.callers));
        code.chain(self.variables.iter().map(|(variable, _)| variable)).copied()
    }

    /// Neighbouring code needs the same functions and debug information. The kernel's comes last, since its symbols are read
    /// meanwhile.
    pub fn sort(&mut self) {
        self.sites.sort_unstable_by_key(|(_, site)| (site.code.address.is_kernel(), site.code));
        self.variables.sort_unstable();
    }

    /// Requests of their own, each for at most this many names.
    pub fn parts(&self, most: usize) -> impl Iterator<Item = Self> {
        let sites = self.sites.chunks(most).map(|sites| Self { sites: sites.to_vec(), ..Self::default() });
        let variables =
            self.variables.chunks(most).map(|part| Self { variables: part.to_vec(), ..Self::default() });
        // They read no binary, and first, so that the kernel's types are gone again before any is.
        let objects =
            (!self.objects.is_empty()).then(|| Self { objects: self.objects.clone(), ..Self::default() });
        objects.into_iter().chain(sites).chain(variables).map(|part| self.with_files(part))
    }

    fn with_files(&self, mut part: Self) -> Self {
        part.is_symbols_only = self.is_symbols_only;
        for location in part.locations().collect::<Vec<Location>>() {
            let files = || self.binaries.get(&location.binary).cloned().unwrap_or_default();
            part.binaries.entry(location.binary).or_insert_with(files);
            part.jit_samples.extend(self.jit_samples.get(&location).map(|sample| (location, *sample)));
        }
        part
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BinaryFiles {
    pub definition: Binary,
    pub elf: Option<ElfFile>,
    pub list: Option<ListSource>,
    /// Where its debug file or its perf map may be.
    pub root: Option<FileRoot>,
    /// Of its file system, or 0.
    pub device: u64,
    pub is_stalled: bool,
    /// A JIT whose own tables are read, so that a perf map would add little.
    pub names_itself: bool,
    /// What kept a worker from opening it.
    pub failure: Option<Cause>,
}

/// Symbols that come as text.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ListSource {
    Kallsyms,
    PerfMap(PerfMap),
}

/// What has happened to a JIT's code at a sampled address.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct JitSample {
    pub first_ns: u64,
    pub has_changed_since: bool,
    /// When the code was last seen before it was replaced.
    pub replaced_after_ns: Option<u64>,
}

impl JitSample {
    /// Whether a map that was written at `written_ns` may name other code than the sample was of.
    pub fn may_be_misnamed(self, written_ns: u64) -> bool {
        (self.first_ns < written_ns && self.has_changed_since)
            || self.replaced_after_ns.is_some_and(|ns| ns > written_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_names_only_the_code_of_its_own_moment() {
        let sample = JitSample { first_ns: 10, has_changed_since: false, replaced_after_ns: None };
        assert!(!sample.may_be_misnamed(5) && !sample.may_be_misnamed(20));
        assert!(JitSample { has_changed_since: true, ..sample }.may_be_misnamed(20));
        let successor = JitSample { replaced_after_ns: Some(7), ..sample };
        assert!(successor.may_be_misnamed(5) && !successor.may_be_misnamed(20));
    }
}
