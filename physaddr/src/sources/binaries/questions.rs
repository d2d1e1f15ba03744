//! What the rest of physaddr asks the worker about a binary.

use std::path::Path;

use super::reader::{Place, Question, Reply, Request, SoleAccess, Stop};
use super::{Binaries, Key};
use crate::elf::{ElfFile, ProbeSites, Unwinding, WantedFunction};
use crate::model::address::VirtAddr;
use crate::model::chunk::{BinaryId, Location};
use crate::recipes::{Block, Reach};
use crate::symbols::ListSource;
use crate::symbols::perf_map::DatedEntry;
use crate::sys::credit::Credit;
use crate::sys::worker::Cause;
use crate::tasks::spaces::Space;

/// Stands for the file system of any `/tmp`.
const TMP_DEVICE: u64 = u64::MAX;

impl Binaries {
    fn ask(&mut self, binary: BinaryId, question: Question) -> Option<Reply> {
        self.ask_and_charge(binary, question, |_| {})
    }

    /// For the first of the addresses, as far as the credit lasts. `None` if the binary's file cannot be read.
    pub fn recipes(
        &mut self,
        binary: BinaryId,
        addresses: Vec<(VirtAddr, Reach)>,
        credit: &mut Credit,
    ) -> Option<Vec<Option<Block>>> {
        let Some(budget) = credit.left() else { return Some(Vec::new()) };
        let question = Question::Recipes(addresses, budget);
        let reply = self.ask_and_charge(binary, question, |used| _ = credit.charge(used))?;
        let Reply::Recipes(blocks) = reply else { return None };
        Some(blocks)
    }

    /// `None` unless the instruction has just one access.
    pub fn sole_access(&mut self, code: Location, stop: Stop) -> Option<SoleAccess> {
        if let Some(known) = self.accesses.get(&(code, stop)) {
            return *known;
        }
        let reply = self.ask(code.binary, Question::Access(code.address, stop));
        let access = if let Some(Reply::Access(access)) = reply { Some(access) } else { None };
        if access.is_some() || !self.is_stalled(code.binary) {
            self.accesses.insert((code, stop), access);
        }
        access
    }

    /// `None` unless it has them all.
    pub fn symbols(&mut self, binary: BinaryId, names: &[&str]) -> Option<Vec<VirtAddr>> {
        let question = Question::Symbols(names.iter().map(|name| (*name).to_owned()).collect());
        let Reply::Symbols(addresses) = self.ask(binary, question)? else { return None };
        Some(addresses)
    }

    /// Those of the symbols that it defines.
    pub fn defined_among(&mut self, binary: BinaryId, names: &[&str]) -> Vec<String> {
        match self.ask(binary, Question::DefinedAmong(names.iter().map(|name| (*name).to_owned()).collect()))
        {
            Some(Reply::Strings(names)) => names,
            _ => Vec::new(),
        }
    }

    /// The C strings at these addresses.
    pub fn strings(&mut self, binary: BinaryId, addresses: Vec<VirtAddr>) -> Vec<String> {
        match self.ask(binary, Question::Strings(addresses)) {
            Some(Reply::Strings(texts)) => texts,
            _ => Vec::new(),
        }
    }

    pub fn unwinding_at(&mut self, code: Location) -> Option<Unwinding> {
        let question = Question::UnwindingAt(code.address);
        let Reply::Unwinding(unwinding) = self.ask(code.binary, question)? else { return None };
        Some(unwinding)
    }

    pub fn has_perf_map(&mut self, space: &Space, credit: &mut Credit) -> bool {
        // The process may have gone since its code was first sampled.
        let map = match self.known(&Key::Jit(space.id)).and_then(|jit| jit.files.list) {
            Some(ListSource::PerfMap(map)) => Some(map),
            _ => self.perf_map_of(space),
        };
        let Some(map) = map else { return false };
        let request = Request::FindMap(map, space.root.as_deref().cloned());
        matches!(self.request(TMP_DEVICE, request, |used| _ = credit.charge(used)), Ok(Some(_)))
    }

    /// The latest entry of a JIT's perf map for each address. `None` if it has no map, or if that cannot be read now.
    pub fn map_entries(
        &mut self,
        jit: BinaryId,
        addresses: Vec<VirtAddr>,
        credit: &mut Credit,
    ) -> Option<Vec<Option<DatedEntry>>> {
        let files = &self.by_id.get(&jit)?.files;
        let Some(ListSource::PerfMap(map)) = files.list else { return None };
        let request = Request::MapEntries(jit, map, files.root.clone(), addresses);
        match self.request(TMP_DEVICE, request, |used| _ = credit.charge(used)) {
            Ok(Some(Reply::MapEntries(entries))) => Some(entries),
            _ => None,
        }
    }

    /// For a binary that no process has mapped yet.
    pub fn open_path(&mut self, path: &Path) -> Option<ElfFile> {
        Some(self.open(path, 0, Some(Place::Path(path.into()))).ok()?.file)
    }

    /// One for each function, or none at all if the file cannot be read. `None` if its file system may answer later.
    pub fn probe_sites(
        &mut self,
        file: &ElfFile,
        device: u64,
        wanted: Vec<WantedFunction>,
    ) -> Option<Vec<Option<ProbeSites>>> {
        match self.request(device, Request::ProbeSites(file.clone(), wanted), |_| {}) {
            Ok(Some(Reply::ProbeSites(sites))) => Some(sites),
            Err(Cause::Stalled) => None,
            _ => Some(Vec::new()),
        }
    }
}
