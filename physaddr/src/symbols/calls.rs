//! The calls in a binary: what each one calls, and with which arguments.

use super::pointers::{Origin, Value};
use super::program::Program;
use crate::elf::demangle;
use crate::isa::{Flow, Instruction, Outline};
use crate::model::address::VirtAddr;
use crate::model::names::Frame;

impl Program {
    /// Whether a thread that sleeps in the kernel would return to this instruction.
    pub fn is_after_system_call(&self, address: VirtAddr) -> bool {
        let call: &[u8] = self.elf.isa.system_call();
        self.elf.bytes_at(address - call.len() as u64).is_some_and(|code| code.starts_with(call))
    }

    /// An argument of the call that returns to `return_address`.
    pub fn argument(&self, return_address: VirtAddr, index: usize, use_types: bool) -> Option<Value> {
        let pointers = self.pointers(return_address - 1, use_types)?;
        pointers.values.get(&pointers.listing.ending_at(return_address.0)?)?.get(index).cloned()
    }

    /// The first parameter of the function at `code` that points at one of the user's structs: as an argument, and by
    /// its type.
    pub fn typed_parameter(&self, code: VirtAddr) -> Option<(Value, Value)> {
        let (index, declared) = self.pointers(code, true)?.typed_parameter.clone()?;
        Some((Value::at(Origin::Argument(index), 0), declared))
    }

    /// Whether the function at `code` casts a raw pointer or a number to the type that `pointer` has.
    pub fn is_cast(&self, code: VirtAddr, pointer: &Value) -> bool {
        let Origin::Pointee(of_type, _) = pointer.origin else { return false };
        self.pointers(code, true).is_some_and(|own| own.cast_types.contains(&of_type))
    }

    fn call_before(&self, return_address: VirtAddr) -> Option<Instruction> {
        let listing = &self.pointers(return_address - 1, true)?.listing;
        let instruction: &Instruction = &listing[listing.ending_at(return_address.0)?];
        matches!(instruction.flow, Flow::Call(_)).then(|| instruction.clone())
    }

    /// The function that the call before `return_address` names.
    pub fn callee_name(&self, return_address: VirtAddr) -> Option<String> {
        let call: Instruction = self.call_before(return_address)?;
        match self.target_of(&call).and_then(|target| self.symbol_at(target)) {
            Some(symbol) => Some(symbol.name()),
            None => Some(demangle(&String::from_utf8_lossy(self.import_of(&call)?))),
        }
    }

    /// The function of this binary that the call before `return_address` names, with the place of its jump out if it has
    /// only one. If the stack shows another binary's code in its stead, it has made a tail call.
    pub fn tail_caller(&self, return_address: VirtAddr) -> Option<Frame> {
        let target: VirtAddr = self.target_of(&self.call_before(return_address)?)?;
        self.symbol_at(target).filter(|symbol| symbol.addresses.start == target)?;
        let listing = &self.pointers(target, true)?.listing;
        let leaves = |own: &&Outline| own.flow.jump_target().is_some_and(|to| listing.position(to).is_none());
        match Vec::from_iter(listing.outlines.iter().filter(leaves))[..] {
            [only] => self.frames_at(VirtAddr(only.address)).pop(),
            _ => Some(Frame { source_line: None, ..self.frames_at(target).pop()? }),
        }
    }

    /// Within this binary. rustc calls other crates through slots of the global offset table.
    fn target_of(&self, call: &Instruction) -> Option<VirtAddr> {
        match call.flow {
            Flow::Call(Some(target)) => Some(VirtAddr(target)),
            _ => self.elf.symbols().own_address_in(self.elf.slot_used_by(call)?),
        }
    }

    fn import_of(&self, call: &Instruction) -> Option<&[u8]> {
        self.elf.symbols().import_in(self.elf.slot_used_by(call)?)
    }

    /// Whether the call that returns to `return_address` went straight to the function at `callee_address`, with the
    /// argument unchanged. After a tail call in between, the arguments could be any others.
    pub fn calls(
        &self,
        return_address: VirtAddr,
        callee: &Self,
        callee_address: VirtAddr,
        index: usize,
    ) -> bool {
        let (Some(call), Some(function)) =
            (self.call_before(return_address), callee.elf.function_at(callee_address))
        else {
            return false;
        };
        if std::ptr::eq(self, callee) && self.target_of(&call) == Some(function.start) {
            return true;
        }
        let Some(name) = self.import_of(&call) else { return false };
        // The resolver of `memcpy` and its kind picks code that has no exported name.
        let is_string_function = name.starts_with(b"mem") || name.starts_with(b"str");
        callee.elf.symbols().exported_as(name).any(|symbol| {
            callee.leads_to(symbol.addresses.start, function.start, index)
                || (symbol.is_indirect && is_string_function)
        })
    }

    /// Whether the function at `entry` is the one at `start`, or only jumps there with the argument unchanged.
    fn leads_to(&self, entry: VirtAddr, start: VirtAddr, argument: usize) -> bool {
        let register = self.elf.isa.convention().arguments[argument];
        let mut wrapper = self.elf.isa.decode(self.elf.bytes_at(entry).unwrap_or_default(), entry.0).take(4);
        entry == start
            || wrapper
                .find(|step| step.flow != Flow::Next || step.writes(register))
                .is_some_and(|last| last.flow == Flow::Jump(start.0))
    }
}
