//! Which function a call or a jump reaches through the global offset table.

use physaddr_common::abi::Op;
use zerocopy::FromBytes;

use super::Elf;
use crate::isa::{Anchor, Flow, Instruction};
use crate::model::address::VirtAddr;

/// The longest stub is arm64's, with a landing pad and an authenticated pointer.
const MAX_STUB_INSTRUCTIONS: usize = 6;

impl Elf {
    /// The slot that the instruction goes through, directly or by a stub.
    pub fn slot_used_by(&self, transfer: &Instruction) -> Option<VirtAddr> {
        let mut stub: Vec<Instruction> = match transfer.flow {
            Flow::Call(Some(target)) | Flow::Jump(target) | Flow::Branch(target) => {
                let code = self.bytes_at(VirtAddr(target))?;
                self.isa.decode(code, target).take(MAX_STUB_INSTRUCTIONS).collect()
            }
            Flow::Call(None) | Flow::IndirectJump => vec![transfer.clone()],
            Flow::Next | Flow::Stop => return None,
        };
        stub.truncate(stub.iter().position(|instruction| instruction.flow != Flow::Next)? + 1);
        stub.last().filter(|last| matches!(last.flow, Flow::IndirectJump | Flow::Call(None)))?;
        let page = stub.iter().flat_map(Instruction::assigned_sums).find(|sum| sum.anchor == Anchor::Code);
        let mut accesses = stub.iter().flat_map(|instruction| &instruction.accesses);
        let slot = accesses.find(|access| access.op == Op::Read)?.address;
        let base = if slot.anchor == Anchor::Code { 0 } else { page?.offset };
        Some(VirtAddr(base.wrapping_add(slot.offset) as u64))
    }

    /// For a slot that gets one of the file's own indirect functions, that function's resolver.
    pub fn resolver_for(&self, slot: VirtAddr) -> Option<VirtAddr> {
        let kinds = [object::elf::R_X86_64_IRELATIVE, object::elf::R_AARCH64_IRELATIVE];
        [".rela.plt", ".rela.iplt", ".rela.dyn"].into_iter().find_map(|name| {
            let (_, bytes) = self.section(name)?;
            let mut entries = bytes.chunks(24).filter_map(|entry| <[u64; 3]>::read_from_bytes(entry).ok());
            let [_, kind, addend] = entries.find(|[place, ..]| *place == slot.0)?;
            kinds.iter().any(|own| u64::from(own.0) == kind).then_some(VirtAddr(addend))
        })
    }
}
