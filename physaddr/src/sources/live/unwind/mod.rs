//! Finds the callers in a copy of a stack: by `.eh_frame`, and by frame pointers in code that has none.

pub mod stacks;

use physaddr_common::abi::StackTop;
use physaddr_common::arch::RETURN_ADDRESS_MASK;
use rustc_hash::FxHashMap;

use crate::elf::{ReturnAddress, Unwinding};
use crate::isa;
use crate::model::address::VirtAddr;
use crate::model::chunk::{Location, ProcessId};
use crate::runtime::script::{self, Stubs};
use crate::sources::attribute::Catalog;
use crate::tasks::spaces::Space;

const MAX_REMEMBERED: usize = 1 << 15;

pub struct StackCopy<'a> {
    pub top: &'a StackTop,
    pub words: &'a [u64],
    pub time_ns: u64,
    /// The top's instruction is one that a call has returned to.
    pub is_after_call: bool,
}

#[derive(Clone, Copy)]
pub struct Code {
    pub ip: VirtAddr,
    /// An address in the instruction itself. For a return address, that is the call.
    pub inside: VirtAddr,
    pub is_library: bool,
    pub is_jit: bool,
    unwinding: Option<Unwinding>,
    /// The size of its frame, if it is one of an interpreter's [`Stubs`].
    stub_frame_bytes: Option<u64>,
}

pub struct Unwound {
    /// The top's own instruction, and then the return addresses.
    pub frames: Vec<Code>,
    /// It has more frames than were copied or asked for.
    pub is_cut: bool,
}

#[derive(Default)]
pub struct Unwinder {
    /// By a process, the time at which its code last changed, and an address.
    by_process: FxHashMap<(ProcessId, u64, VirtAddr), Code>,
    /// Each of these takes a request to the worker, so processes share them.
    unwindings: FxHashMap<Location, Option<Unwinding>>,
}

#[derive(Clone, Copy)]
struct Registers {
    ip: u64,
    stack_pointer: u64,
    frame_pointer: u64,
    link: Option<u64>,
}

enum End {
    Outermost,
    Cut,
}

/// An interpreter's process may have other JITs too.
fn stub_frame_bytes(space: &Space, ip: VirtAddr, time_ns: u64) -> Option<u64> {
    let region = &space.maps.region_at(ip, time_ns)?.region;
    let stubs: &Stubs =
        if region.writable { None } else { script::detect(&space.loaded_files()) }?.stubs.as_ref()?;
    (region.addresses.end - region.addresses.start)
        .is_multiple_of(stubs.arena_bytes)
        .then_some(stubs.frame_bytes)
}

impl Unwinder {
    pub fn unwind(
        &mut self,
        stack: &StackCopy<'_>,
        max_frames: usize,
        space: &Space,
        catalog: &mut Catalog,
    ) -> Unwound {
        if self.by_process.len().max(self.unwindings.len()) > MAX_REMEMBERED {
            *self = Self::default();
        }
        let StackTop { ip, stack_pointer, frame_pointer, link, .. } = *stack.top;
        let mut registers = Registers { ip, stack_pointer, frame_pointer, link: Some(link) };
        let mut frames: Vec<Code> = Vec::new();
        while frames.len() < max_frames {
            let inside = VirtAddr(registers.ip) - u64::from(stack.is_after_call || !frames.is_empty());
            let Some(code) = self.code_at(inside, stack.time_ns, space, catalog) else {
                return Unwound { frames, is_cut: false };
            };
            frames.push(Code { ip: VirtAddr(registers.ip), ..code });
            match stack.step(&code, registers) {
                Ok(callers) => registers = callers,
                Err(end) => return Unwound { frames, is_cut: matches!(end, End::Cut) },
            }
        }
        Unwound { frames, is_cut: true }
    }

    fn code_at(&mut self, ip: VirtAddr, time_ns: u64, space: &Space, catalog: &mut Catalog) -> Option<Code> {
        let key = (space.id, space.maps.code_changed_ns, ip);
        // Another library may have had the address before the change.
        let is_current = time_ns >= space.maps.code_changed_ns;
        if is_current && let Some(known) = self.by_process.get(&key) {
            return Some(*known);
        }
        let location = if ip.is_kernel() { None } else { catalog.locate(space, ip, time_ns) }?;
        let (binaries, binary) = (&mut catalog.binaries, location.binary);
        let unwinding =
            self.unwindings.get(&location).copied().unwrap_or_else(|| binaries.unwinding_at(location));
        let (is_library, is_jit) = (binaries.is_library(binary), binaries.is_jit(binary));
        let stub_frame_bytes: Option<u64> = if is_jit { stub_frame_bytes(space, ip, time_ns) } else { None };
        let code = Code { ip, inside: ip, is_library, is_jit, unwinding, stub_frame_bytes };
        // A stalled file may answer later.
        if !binaries.is_stalled(binary) {
            self.unwindings.insert(location, unwinding);
            self.by_process.extend(is_current.then_some((key, code)));
        }
        Some(code)
    }
}

impl StackCopy<'_> {
    fn word(&self, address: u64) -> Result<u64, End> {
        let index = address.checked_sub(self.top.stack_pointer).ok_or(End::Outermost)? / 8;
        match self.words.get(index as usize) {
            Some(word) if index < self.top.words => Ok(*word),
            _ => Err(End::Cut),
        }
    }

    /// The caller's registers.
    fn step(&self, code: &Code, own: Registers) -> Result<Registers, End> {
        let convention = isa::of(isa::host_arch()).convention();
        let (ip, stack_pointer, frame_pointer) = match &code.unwinding {
            // In the middle of its call, a stub that does keep a frame pointer has it at the top of the stack.
            None if let Some(bytes) = code.stub_frame_bytes
                && code.inside.0 != own.ip
                && own.frame_pointer != own.stack_pointer =>
            {
                let frame: u64 = own.stack_pointer.wrapping_add(bytes);
                (self.word(frame.wrapping_sub(8))?, frame, own.frame_pointer)
            }
            None if own.frame_pointer < own.stack_pointer || !own.frame_pointer.is_multiple_of(8) => {
                return Err(End::Outermost);
            }
            None => {
                let record = own.frame_pointer;
                (self.word(record.wrapping_add(8))?, record.wrapping_add(16), self.word(record)?)
            }
            Some(Unwinding::Unknown) => return Err(End::Cut),
            Some(Unwinding::Realigned(slot)) => {
                let frame: u64 = self.word(own.frame_pointer.wrapping_add_signed(*slot))?;
                (self.word(frame.wrapping_sub(8))?, frame, self.word(own.frame_pointer)?)
            }
            Some(Unwinding::Row(row)) => {
                let base = match row.frame_register {
                    register if register == convention.stack_pointer => own.stack_pointer,
                    register if register == convention.frame_pointer => own.frame_pointer,
                    _ => return Err(End::Cut),
                };
                let frame = base.wrapping_add_signed(row.frame_offset);
                let ip = match row.return_address.ok_or(End::Outermost)? {
                    ReturnAddress::Saved(_, offset) => self.word(base.wrapping_add_signed(offset))?,
                    ReturnAddress::InRegister(_) => own.link.ok_or(End::Outermost)?,
                };
                // After its `pop`, an epilogue's row still names the slot.
                let slot = row.saved_frame_pointer.map(|offset| frame.wrapping_add_signed(offset));
                let slot = slot.filter(|slot| *slot >= own.stack_pointer);
                (ip, frame, slot.map_or(Ok(own.frame_pointer), |slot| self.word(slot))?)
            }
        };
        Ok(Registers { ip: ip & RETURN_ADDRESS_MASK, stack_pointer, frame_pointer, link: None })
    }
}
