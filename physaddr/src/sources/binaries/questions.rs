//! What the rest of physaddr asks the worker about a binary.

use std::path::Path;

use physaddr_common::abi::Op;

use super::Binaries;
use super::reader::{Place, Question, Reply, Request};
use crate::elf::{ElfFile, ProbeSites, UnwindRow, WantedFunction};
use crate::model::address::VirtAddr;
use crate::model::chunk::{BinaryId, Location};
use crate::model::event::op_from_code;
use crate::recipes::Block;
use crate::sys::credit::Credit;
use crate::sys::worker::Cause;

impl Binaries {
    fn ask(&mut self, binary: BinaryId, question: Question) -> Option<Reply> {
        self.ask_and_charge(binary, question, |_| {})
    }

    /// For the first of the addresses, as far as the credit lasts. `None` if the binary's file cannot be read.
    pub fn recipes(
        &mut self,
        binary: BinaryId,
        addresses: Vec<VirtAddr>,
        credit: &mut Credit,
    ) -> Option<Vec<Option<Block>>> {
        let Some(budget) = credit.left() else { return Some(Vec::new()) };
        match self
            .ask_and_charge(binary, Question::Recipes(addresses, budget), |used| _ = credit.charge(used))?
        {
            Reply::Recipes(blocks) => Some(blocks),
            _ => None,
        }
    }

    /// The size and kind of the instruction's access, if it has just one.
    pub fn access_at(&mut self, code: Location) -> Option<(u8, Op)> {
        let Reply::Access(access) = self.ask(code.binary, Question::AccessAt(code.address))? else {
            return None;
        };
        Some((access.size, op_from_code(access.op)))
    }

    /// The instruction that set off a watchpoint, and its kind of access.
    pub fn access_before_trap(&mut self, trap: Location) -> Option<(VirtAddr, Op)> {
        let Reply::Access(access) = self.ask(trap.binary, Question::AccessBeforeTrap(trap.address))? else {
            return None;
        };
        Some((access.instruction, op_from_code(access.op)))
    }

    /// `None` unless it has them all.
    pub fn symbols(&mut self, binary: BinaryId, names: &[&str]) -> Option<Vec<VirtAddr>> {
        let question = Question::Symbols(names.iter().map(|name| (*name).to_owned()).collect());
        let Reply::Symbols(addresses) = self.ask(binary, question)? else { return None };
        Some(addresses)
    }

    /// The C strings at these addresses.
    pub fn strings(&mut self, binary: BinaryId, addresses: Vec<VirtAddr>) -> Vec<String> {
        match self.ask(binary, Question::Strings(addresses)) {
            Some(Reply::Strings(texts)) => texts,
            _ => Vec::new(),
        }
    }

    pub fn unwind_row_at(&mut self, code: Location) -> Option<UnwindRow> {
        let Reply::UnwindRow(row) = self.ask(code.binary, Question::UnwindRowAt(code.address))? else {
            return None;
        };
        Some(row)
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
