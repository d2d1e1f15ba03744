//! The worker that names sites and variables. Debug information is read only for what is asked.

use std::ffi::{CStr, OsString};
use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::program::{Depth, Program, Restriction};
use super::symbol_lists::{ListFile, ListFiles};
use super::{BinaryFiles, ListSource, Request, data, kernel};
use crate::elf::debug_files::DebugSearch;
use crate::model::address::VirtAddr;
use crate::model::chunk::BinaryId;
use crate::model::layout::LayoutId;
use crate::model::names::Names;
use crate::sys::worker::{Allowance, Service, note_subject};

/// A binary that takes longer to load is kept, since loading it again and again would use up its time.
const MAX_RELOAD_NS: u64 = 250_000_000;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub request: Request,
    /// The same for all parts of one request.
    pub number: u64,
    pub restrictions: FxHashMap<BinaryId, Restriction>,
    /// No debug file or perf map is looked for.
    pub is_own_files_only: bool,
    pub debug_dirs: Vec<OsString>,
    /// Servers are set, and their client is not installed.
    pub lacks_debuginfod: bool,
    /// To look for in the request's binaries.
    pub symbol: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub names: Names,
    pub symbols: Vec<Range<VirtAddr>>,
    /// The build ids of debug files that would give more.
    pub missing_ids: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct NameReader {
    search: Option<DebugSearch>,
    programs: FxHashMap<BinaryId, Option<Rc<Program>>>,
    lists: ListFiles,
    sent_layouts: FxHashSet<LayoutId>,
    allowance: Allowance,
}

impl Service for NameReader {
    const NAME: &'static CStr = c"physaddr-names";
    type Request = Job;
    type Reply = Reply;

    fn answer(&mut self, job: Job) -> Reply {
        let mut allowed =
            job.request.binaries.iter().filter(|(binary, _)| !job.restrictions.contains_key(binary));
        if allowed.any(|(_, files)| matches!(files.list, Some(ListSource::Kallsyms))) {
            self.lists.expect_kernel();
        }
        let search = self.search.get_or_insert_with(|| DebugSearch::new(&job.debug_dirs));
        let mut naming = Naming {
            job: &job,
            search,
            loaded: &mut self.programs,
            lists: &mut self.lists,
            allowance: &mut self.allowance,
        };
        let mut reply = Reply { names: Names::default(), symbols: Vec::new(), missing_ids: Vec::new() };
        reply.names.objects.extend(kernel::name_all(&job.request.objects, naming.lists));
        for (id, site) in &job.request.sites {
            reply.names.sites.push((*id, naming.site(site)));
            naming.keep_to_allowance();
        }
        for (variable, code) in &job.request.variables {
            let name = data::name_variable(&mut naming, *variable, *code);
            reply.names.variables.extend(name.map(|name| (*variable, name.into())));
            naming.keep_to_allowance();
        }
        if let Some(symbol) = &job.symbol {
            for program in job.request.binaries.keys().filter_map(|binary| naming.program(*binary)) {
                reply.symbols.extend(program.find(symbol));
            }
        }
        let used = job.request.binaries.keys().filter_map(|binary| self.programs.get(binary)?.as_ref());
        for program in used {
            reply.missing_ids.extend(program.missing_id.clone());
            let layouts = program.debug.iter().flat_map(|debug| debug.take_layouts());
            reply.names.layouts.extend(layouts.filter(|(id, _)| self.sent_layouts.insert(*id)));
        }
        reply
    }
}

/// The work on one job. Each binary is read when it is first needed.
pub struct Naming<'a> {
    pub(super) job: &'a Job,
    search: &'a DebugSearch,
    loaded: &'a mut FxHashMap<BinaryId, Option<Rc<Program>>>,
    lists: &'a mut ListFiles,
    allowance: &'a mut Allowance,
}

impl<'a> Naming<'a> {
    pub(super) fn files(&self, binary: BinaryId) -> &'a BinaryFiles {
        &self.job.request.binaries[&binary]
    }

    pub(super) fn restriction(&self, binary: BinaryId) -> Option<Restriction> {
        self.job.restrictions.get(&binary).copied()
    }

    fn keep_to_allowance(&mut self) {
        self.allowance.keep(|| {
            let is_slow = |program: &Rc<Program>| program.load_ns > MAX_RELOAD_NS;
            let is_needed = |binary: &BinaryId| self.job.request.binaries.contains_key(binary);
            self.loaded.retain(|binary, program| is_needed(binary) || program.as_ref().is_none_or(is_slow));
            self.loaded.values().flatten().for_each(|program| program.empty_caches());
        });
    }

    /// Says whether the binary's files may be read at all. If so, any failure from here on is blamed on it.
    fn turn_to(&self, binary: BinaryId) -> bool {
        let is_allowed =
            self.restriction(binary).is_none_or(|restriction| restriction.depth != Depth::Nothing);
        if is_allowed {
            note_subject(binary.0);
        }
        is_allowed
    }

    pub fn program(&mut self, binary: BinaryId) -> Option<Rc<Program>> {
        let (files, depth) = (self.files(binary), self.restriction(binary).map(|own| own.depth));
        if files.elf.is_none() || !self.turn_to(binary) {
            return None;
        }
        let depth = if self.job.request.is_symbols_only { Some(Depth::OwnSymbols) } else { depth };
        let search = (!self.job.is_own_files_only).then_some(self.search);
        let program =
            self.loaded.entry(binary).or_insert_with(|| Program::load(files, depth, search).map(Rc::new));
        program.clone().filter(|program| program.is_unchanged())
    }

    pub(super) fn list(&mut self, binary: BinaryId) -> Option<Rc<ListFile>> {
        let files = self.files(binary);
        let source: ListSource = files.list?;
        let is_allowed = matches!(source, ListSource::Kallsyms) || !self.job.is_own_files_only;
        if !is_allowed || !self.turn_to(binary) {
            return None;
        }
        self.lists.get(binary, source, files.root.as_ref(), self.job.number)
    }
}
