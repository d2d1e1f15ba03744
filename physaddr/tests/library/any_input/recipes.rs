//! An input is an architecture, a sampled offset, and the start of a page of code.

use physaddr::capture::decode::{CodePage, Piece, page_record};
use physaddr::isa::{self, flow::Listing};
use physaddr_common::arch::Arch;
use physaddr_common::recipe::{CODE_PAGE, Effect, MOST_STEPS, Machine, Step};
use physaddr_common::recipe_store::{CODE_BYTES, Header, find_recipe};
use physaddr_common::skip::Skip;

/// The last page, so that addresses wrap.
const PAGE: u64 = !0xfff;
const MOST_BYTES: usize = 512;

pub fn seeds() -> Vec<Vec<u8>> {
    // jmp test; again: mov rax,[rsp+8]; lock inc [rax+rcx*8]; test: cmp dword [rip],0; je again; rep movsb; ret
    let x86 = b"\xeb\x0a\x48\x8b\x44\x24\x08\xf0\x48\xff\x04\xc8\x83\x3d\0\0\0\0\0\x74\xed\xf3\xa4\xc3";
    // again: ldr x1,[sp,8]; add x1,x1,x2; ldr x1,[x1]; str x1,[x0],8; cbnz x1,again; ret
    let a64: [u32; 6] = [0xf940_07e1, 0x8b02_0021, 0xf940_0021, 0xf800_8401, 0xb5ff_ff81, 0xd65f_03c0];
    vec![
        [&[0, 0], x86.as_slice()].concat(),
        [1, 0].into_iter().chain(a64.into_iter().flat_map(u32::to_le_bytes)).collect(),
    ]
}

pub fn check(input: &[u8]) {
    let [arch, sampled, bytes @ ..] = input else { return };
    let (isa, bytes) = (isa::of(Arch::from_code(u32::from(arch & 1))), &bytes[..bytes.len().min(MOST_BYTES)]);
    let mut code: CodePage = [0; CODE_BYTES];
    code[..bytes.len()].copy_from_slice(bytes);
    let listing = Listing::sweep(isa, bytes, PAGE, &[PAGE + u64::from(sampled & !3)]);
    let starts: Vec<u32> =
        listing.instructions.iter().map(|instruction| instruction.address as u32 & 0xfff).collect();
    let record = page_record(isa, &code, PAGE, &[Piece { listing, unwind: Vec::new() }]);
    for start in starts {
        let at = find_recipe(0, start, |at| record.get(at as usize).copied())
            .expect("an instruction has no recipe");
        let header = Header::unpack(record[at as usize]);
        assert!(usize::from(header.steps) <= MOST_STEPS && Skip::from_code(header.reason).is_some());
        assert!(
            timed_accesses(&record[at as usize + 1..][..header.steps.into()]) <= 1,
            "one sample counts twice"
        );
    }
}

fn timed_accesses(steps: &[u64]) -> usize {
    let mut machine = Machine { registers: [0x1234; 64], unknown: 0, turn: 0 };
    machine.registers[usize::from(CODE_PAGE)] = PAGE;
    let effects = steps.iter().map(|step| machine.run(Step(*step), |address, _| Some(address)));
    effects.filter(|effect| matches!(effect, Effect::Access(access) if access.timed)).count()
}
