//! Asks physaddr about an interrupted state. No other file of the oracle uses its API.

use physaddr::model::address::VirtAddr;
use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;

use physaddr::elf::Elf;
use physaddr::recipes::{self, CodePage, Piece, Recipe, recipe_at};
use physaddr_common::abi;
use physaddr_common::arch::Arch;
use physaddr_common::recipe::{Machine, Memory};
use physaddr_common::skip::{Skip, Standing};

use crate::memory::MappedFile;
use crate::truth::{Op, Registers};

/// Every `ip` is an address in the process, not in the file.
#[derive(Clone, Debug)]
pub struct Answer {
    pub timed: Timed,
    pub witnesses: Vec<Witness>,
}

#[derive(Clone, Copy, Debug)]
pub enum Timed {
    NoMemory,
    Access { ip: u64, address: Option<u64>, size: u8, op: Op },
    Unresolved(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub struct Witness {
    pub ip: u64,
    pub address: u64,
    pub size: u8,
    pub op: Op,
}

impl Answer {
    pub fn unresolved(reason: &'static str) -> Self {
        Self { timed: Timed::Unresolved(reason), witnesses: Vec::new() }
    }
}

struct Binary {
    elf: Elf,
    pieces: HashMap<u64, Option<Piece>>,
}

impl Binary {
    /// From the function's listing, or like physaddr from a sweep where there is none.
    fn recipe(&mut self, address: u64) -> Option<Recipe> {
        let elf: &Elf = &self.elf;
        let listed = elf.function_at(VirtAddr(address)).and_then(|function| {
            let piece = self
                .pieces
                .entry(function.start.0)
                .or_insert_with(|| recipes::from_binary(elf, function))
                .as_ref()?;
            Some(recipe_at(piece, piece.listing.position(address)?))
        });
        listed.or_else(|| {
            let page: u64 = address & !0xfff;
            let pages: [Option<CodePage>; 3] =
                [page.wrapping_sub(4096), page, page + 4096].map(|page| elf.mapped_at(VirtAddr(page)));
            let piece: Piece = recipes::from_memory(elf.isa, pages.each_ref().map(Option::as_ref), address);
            Some(recipe_at(&piece, piece.listing.position(address)?))
        })
    }
}

struct Tracee<F>(F);

impl<F: Fn(u64, u32) -> Option<u64>> Memory for Tracee<F> {
    fn stack(&self, address: u64, bytes: u32) -> Option<u64> {
        self.0(address, bytes)
    }

    fn fetch(&self, address: u64, bytes: u32) -> Option<u64> {
        (address % 4096 + u64::from(bytes) <= 4096).then(|| self.0(address, bytes).unwrap_or(0))
    }
}

/// Serves one process.
#[derive(Default)]
pub struct Engine {
    binaries: HashMap<Rc<Path>, Binary>,
    recipes: HashMap<u64, Option<Recipe>>,
    machine: Box<Machine>,
    turn: u64,
}

impl Engine {
    pub fn answer(
        &mut self,
        file: &MappedFile,
        registers: &Registers,
        load: impl Fn(u64, u32) -> Option<u64>,
    ) -> Answer {
        let recipe: &Option<Recipe> = self.recipes.entry(registers.ip).or_insert_with(|| {
            let binary: &mut Binary = self.binaries.entry(file.path.clone()).or_insert_with(|| Binary {
                elf: Elf::open(&File::open(&file.path).unwrap()).unwrap(),
                pieces: HashMap::new(),
            });
            binary.recipe(registers.ip.wrapping_sub(file.bias))
        });
        let Some(Recipe { header, steps, .. }) = recipe else { return Answer::unresolved("not_decoded") };
        let arch: Arch =
            if registers.saved.len() == Arch::Arm64.saved_words() { Arch::Arm64 } else { Arch::X86_64 };
        let (machine, memory) = (&mut self.machine, Tracee(load));
        self.turn += 1;
        machine.reset(registers.ip, self.turn, header.reason);
        machine.registers[..registers.saved.len()].copy_from_slice(&registers.saved);
        // The kernel's `pt_regs` for arm64 has no thread pointer.
        let thread_pointer: u64 = if arch == Arch::X86_64 { registers.thread_pointer } else { 0 };
        machine.begin(header.ways, arch.flags(&machine.registers), thread_pointer);
        if header.needs_call_site != 0 {
            machine.find_call_site(&memory);
        }

        let (mut address, mut witnesses): (Option<u64>, Vec<Witness>) = (None, Vec::new());
        for (index, step) in (0..).zip(steps) {
            let Some(access) = machine.run(index, *step, &memory) else { continue };
            if access.is_timed() {
                address = Some(access.address);
            } else {
                let shape = access.shape;
                witnesses.push(Witness {
                    ip: shape.ip,
                    address: access.address,
                    size: shape.size,
                    op: op(shape.op),
                });
            }
        }
        let (reason, stalled) = (Skip::from_code(machine.outcome).unwrap(), machine.stalled);
        let timed: Timed = match reason.standing() {
            Standing::NotOnMemory => Timed::NoMemory,
            Standing::Unaddressed if reason == Skip::AddressOverwritten => {
                Timed::Access { ip: stalled.ip, address, size: stalled.size, op: op(stalled.op) }
            }
            _ => Timed::Unresolved(reason.name()),
        };
        Answer { timed, witnesses }
    }
}

fn op(code: u8) -> Op {
    match physaddr::model::event::op_from_code(code) {
        abi::Op::Read => Op::Read,
        abi::Op::Write => Op::Write,
        abi::Op::Atomic => Op::Atomic,
        abi::Op::Unknown => panic!("a recipe gave an access with no op"),
    }
}
