//! Where plain uprobes can see a function's arguments and its result, with no effect on the program.
//!
//! A breakpoint inside an instruction corrupts it, so a function gets none unless all of it decodes consistently.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Elf, Function};
use crate::isa::flow::Listing;
use crate::isa::{Flow, Instruction};
use crate::model::address::{FileOffset, VirtAddr};

/// That one function reaches by tail calls, with their cold parts.
const MAX_FUNCTIONS: usize = 32;
const MAX_PROLOGUE_INSTRUCTIONS: usize = 8;
/// These return their first argument. All of a program uses them, so their own returns must not trap.
const FILLS: [&[u8]; 3] = [b"memset", b"memcpy", b"memmove"];

#[derive(Serialize, Deserialize)]
pub struct WantedFunction {
    pub name: String,
    /// How many of its first arguments are needed.
    pub arguments: usize,
    pub has_result: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ProbeSites {
    /// Where the arguments, the stack pointer and the return address are still as the caller left them.
    pub entry: Option<FileOffset>,
    /// Return instructions, also of the functions that it reaches by tail calls. One that is missing costs only a result.
    pub returns: BTreeSet<FileOffset>,
    /// Tail calls whose first argument is the result.
    pub fills: BTreeSet<FileOffset>,
}

impl Elf {
    /// `None` if the file has no such function.
    pub fn probe_sites(&self, wanted: &WantedFunction) -> Option<ProbeSites> {
        let start = self.symbols().named(&wanted.name)?;
        let entry = self.entry_site(start, wanted.arguments);
        let mut sites = ProbeSites {
            entry: entry.and_then(|entry| self.segments.offset_of_code(entry)),
            ..ProbeSites::default()
        };
        let (mut waiting, mut seen) = (Vec::from_iter(wanted.has_result.then_some(start)), BTreeSet::new());
        while let Some(address) = waiting.pop().filter(|_| seen.len() < MAX_FUNCTIONS) {
            if let Some(function) = self.function_at(address).filter(|function| seen.insert(function.start))
                && let Some(listing) = self.certain_listing(function, address)
            {
                waiting.extend(listing.iter().filter_map(|exit| self.note_exit(exit, &listing, &mut sites)));
            }
        }
        Some(sites)
    }

    /// Only if it all decodes, and `entry` and each of its own jumps land on an instruction's start.
    fn certain_listing(&self, function: &Function, entry: VirtAddr) -> Option<Listing> {
        let listing = self.listing(function)?;
        let is_inside = |target: &&u64| (function.start.0..function.end.0).contains(*target);
        let is_start = |address: &u64| listing.position(*address).is_some();
        let is_certain = is_start(&entry.0)
            && listing.targets.keys().filter(is_inside).all(is_start)
            && listing.outlines.iter().all(|outline| !outline.is_doubtful);
        is_certain.then_some(listing)
    }

    /// The kernel emulates a few instructions, and single-steps the others, which takes a second trap.
    ///
    /// It is never a call or a no-op. Emulating a call breaks a shadow stack on older kernels, and newer ones turn a
    /// probed no-op into a call and a system call.
    fn entry_site(&self, start: VirtAddr, arguments: usize) -> Option<VirtAddr> {
        let (listing, convention) =
            (self.certain_listing(self.function_at(start)?, start)?, self.isa.convention());
        let needed = convention.arguments.iter().take(arguments).chain([&convention.stack_pointer]);
        let needed: Vec<u8> = needed.copied().chain(convention.link).collect();
        let is_harmless = |instruction: &Instruction| {
            instruction.flow == Flow::Next
                && !instruction.opaque
                && instruction.accesses.iter().all(|access| access.op == physaddr_common::abi::Op::Read)
                && !needed.iter().any(|register| instruction.writes(*register))
                && !listing.is_join(instruction.end())
        };
        let next = |position: &usize| listing.below(*position).filter(|_| is_harmless(&listing[*position]));
        let prologue = std::iter::successors(listing.position(start.0), next).take(MAX_PROLOGUE_INSTRUCTIONS);
        let usable = prologue
            .map(|position| &listing[position])
            .filter(|instruction| !instruction.is_padding && !matches!(instruction.flow, Flow::Call(_)));
        let is_stepped =
            |site: &VirtAddr| !self.bytes_at(*site).is_some_and(|code| self.isa.is_emulated(code));
        usable.map(|instruction| VirtAddr(instruction.address)).min_by_key(is_stepped)
    }

    /// Gives where the instruction leads, if that is another function to search.
    fn note_exit(&self, exit: &Instruction, listing: &Listing, sites: &mut ProbeSites) -> Option<VirtAddr> {
        let (address, target) = (VirtAddr(exit.address), exit.flow.jump_target());
        if self.isa.is_return(self.bytes_at(address)?) {
            sites.returns.extend(self.segments.offset_of_code(address));
        }
        if exit.flow != Flow::IndirectJump && listing.position(target?).is_some() {
            return None;
        }
        let (symbols, slot) = (self.symbols(), self.slot_used_by(exit));
        let import = slot.and_then(|slot| symbols.import_in(slot));
        let next = match import {
            Some(name) => symbols.named(&String::from_utf8_lossy(name)),
            None => slot.and_then(|slot| self.resolver_for(slot)).or(target.map(VirtAddr)),
        };
        let own = next.map(|next| symbols.starting_at(next)).unwrap_or_default();
        if own.iter().map(|symbol| &*symbol.raw_name).chain(import).any(|name| FILLS.contains(&name)) {
            // A probe on a branch would also fire when that is not taken.
            let is_certain = !matches!(exit.flow, Flow::Branch(_));
            sites.fills.extend(self.segments.offset_of_code(address).filter(|_| is_certain));
            return None;
        }
        // A resolver is not the code that it chooses.
        next.filter(|_| !own.iter().any(|symbol| symbol.is_indirect))
    }
}
