//! Runs a recipe as the kernel does, and checks the traps that the timer method must survive.

use physaddr::isa;
use physaddr::isa::flow::{Listing, Part};
use physaddr::recipes::{Piece, Recipe, recipe_at};
use physaddr_common::abi::Op;
use physaddr_common::arch::Arch;
use physaddr_common::recipe::{Access, Machine, Memory};
use physaddr_common::skip::Skip;

pub const START: u64 = 0x40_1800;
pub const FS_BASE: u64 = 0x7f00_0000_0000;

pub struct Loads<F>(pub F);

impl<F: Fn(u64, u32) -> Option<u64>> Memory for Loads<F> {
    fn stack(&self, address: u64, bytes: u32) -> Option<u64> {
        self.0(address, bytes)
    }

    fn fetch(&self, address: u64, bytes: u32) -> Option<u64> {
        self.0(address, bytes)
    }
}

/// The accesses, and the reason that counts if none is timed.
pub fn follow(
    arch: Arch,
    piece: &Piece,
    ip: u64,
    saved: &[u64],
    load: impl Fn(u64, u32) -> Option<u64>,
) -> (Vec<Access>, Skip) {
    let (accesses, machine) = run(arch, piece, ip, saved, load);
    (accesses, Skip::from_code(machine.outcome).unwrap())
}

fn run(
    arch: Arch,
    piece: &Piece,
    ip: u64,
    saved: &[u64],
    load: impl Fn(u64, u32) -> Option<u64>,
) -> (Vec<Access>, Machine) {
    let Recipe { header, steps, .. } = recipe_at(piece, piece.listing.position(ip).unwrap());
    let (mut machine, memory) = (Machine::default(), Loads(load));
    machine.reset(ip, 0, header.reason);
    machine.registers[..saved.len()].copy_from_slice(saved);
    machine.begin(header.ways, arch.flags(&machine.registers), FS_BASE);
    if header.needs_call_site != 0 {
        machine.find_call_site(&memory);
    }
    let accesses = (0..).zip(steps).filter_map(|(index, step)| machine.run(index, step, &memory)).collect();
    (accesses, machine)
}

pub fn piece(arch: Arch, code: &[u8]) -> Piece {
    let part = Part { address: START, bytes: code.to_vec().into() };
    Piece { listing: Listing::of_functions(isa::of(arch), vec![part]), unwind: Vec::new() }
}

// Words of x86's `pt_regs`.
const RAX: usize = 10;
const RCX: usize = 11;
const RDX: usize = 12;
const RSI: usize = 13;
const RDI: usize = 14;
const EFLAGS: usize = 18;
const RSP: usize = 19;
const ZERO_FLAG: u64 = 0x40;
const PARITY_FLAG: u64 = 4;

/// An address and a width.
type Timed = Result<(u64, u8), Skip>;

fn hex(text: &str) -> Vec<u8> {
    text.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

fn summary((accesses, reason): (Vec<Access>, Skip)) -> (Timed, Vec<(u64, Op)>) {
    let timed =
        accesses.iter().find(|access| access.is_timed()).map(|access| (access.address, access.shape.size));
    let witness = |access: &Access| (access.address, physaddr::model::event::op_from_code(access.shape.op));
    (timed.ok_or(reason), accesses.iter().filter(|access| !access.is_timed()).map(witness).collect())
}

fn load_from(memory: &[(u64, u64)]) -> impl Fn(u64, u32) -> Option<u64> {
    |address, bytes| {
        memory.iter().find(|word| word.0 == address).map(|word| word.1 & u64::MAX >> (64 - 8 * bytes))
    }
}

/// The code is in hex, with `|` where the interrupt lands. Gives the timed access and the witnesses.
fn interrupt(code: &str, registers: &[(usize, u64)], memory: &[(u64, u64)]) -> (Timed, Vec<(u64, Op)>) {
    let piece = piece(Arch::X86_64, &hex(&code.replace('|', " ")));
    let mut saved = [0; 21];
    for (word, value) in [(RAX, 0xa000), (RSI, 0x5000), (RDI, 0xd000), (RSP, 0x9000)].iter().chain(registers)
    {
        saved[*word] = *value;
    }
    let ip = START + hex(code.split('|').next().unwrap()).len() as u64;
    summary(follow(Arch::X86_64, &piece, ip, &saved, load_from(memory)))
}

fn timed(code: &str, registers: &[(usize, u64)], memory: &[(u64, u64)]) -> Timed {
    interrupt(code, registers, memory).0
}

#[test]
fn an_overwritten_address_is_recomputed_or_counted() {
    // mov rax,[rax] alone; after lea rax,[rdi+8]; after a reload from the red zone.
    assert_eq!(
        interrupt("48 8b 00 | 48 89 07 c3", &[], &[]),
        (Err(Skip::AddressOverwritten), vec![(0xd000, Op::Write)])
    );
    assert_eq!(timed("48 8d 47 08 48 8b 00 | c3", &[], &[]), Ok((0xd008, 8)));
    assert_eq!(timed("48 8b 44 24 f8 48 8b 00 | c3", &[], &[(0x8ff8, 0x7770)]), Ok((0x7770, 8)));
    // A store between could have changed the slot.
    assert_eq!(
        timed("48 8b 44 24 f8 48 89 37 48 8b 00 | c3", &[], &[(0x8ff8, 0x7770)]),
        Err(Skip::AddressOverwritten)
    );
}

#[test]
fn a_pointer_is_fetched_again_only_if_it_still_leads_to_what_was_loaded() {
    // mov rax,[rdi]; mov rax,[rax+8]
    let code = "48 8b 07 48 8b 40 08 | c3";
    assert_eq!(timed(code, &[], &[(0xd000, 0x7000), (0x7008, 0xa000)]), Ok((0x7008, 8)));
    assert_eq!(timed(code, &[], &[(0xd000, 0x7000), (0x7008, 0xb000)]), Err(Skip::AddressOverwritten));
}

#[test]
fn a_list_walk_shows_its_next_node_only_if_it_goes_on() {
    // again: mov rax,[rax+0x78]; sub edx,1; jae again
    let code = "48 8b 40 78 | 83 ea 01 73 f7 c3";
    assert_eq!(interrupt(code, &[(RDX, 5)], &[]), (Err(Skip::AddressOverwritten), vec![(0xa078, Op::Read)]));
    assert_eq!(interrupt(code, &[(RDX, 0)], &[]).1, []);
}

#[test]
fn an_address_is_recomputed_through_a_conditional_move() {
    // cmp rcx,rdx; mov rax,rsi; cmovb rax,rdi; mov rax,[rax+8]
    let code = "48 39 d1 48 89 f0 48 0f 42 c7 48 8b 40 08 | c3";
    assert_eq!(timed(code, &[(RCX, 1), (RDX, 2), (EFLAGS, 1)], &[]), Ok((0xd008, 8)));
    assert_eq!(timed(code, &[(RCX, 2), (RDX, 1)], &[]), Ok((0x5008, 8)));
}

#[test]
fn a_lost_address_has_a_stand_in_only_where_one_is_like_it() {
    for (code, stand_in) in [
        // again: mov rax,[rax+rcx*8]; test rax,rax; jne again
        ("48 8b 04 c8 | 48 85 c0 75 f7 c3", 0xa010),
        // mov rax,[rax+8]; mov rax,[rax+8]
        ("48 8b 40 08 | 48 8b 40 08 c3", 0xa008),
        // mov eax,[rdi+rax*8+24]; mov eax,[rdi+rax*8+12]
        ("8b 44 c7 18 | 8b 44 c7 0c c3", 0xd000 + 8 * 0xa000 + 24),
        // and eax,31; movzx eax,byte [rdi+rax+24]
        ("83 e0 1f 0f b6 44 07 18 | c3", 0xd018),
        // A vtable is hot, whatever its object is. mov rax,[rax]; call [rax]
        ("48 8b 00 | ff 10 c3", 0),
        // An entry of a large table is no index into it. and eax,esi; mov eax,[rdi+rax*4]
        ("21 f0 8b 04 87 | c3", 0),
    ] {
        let mut saved = [0; 21];
        (saved[RAX], saved[RCX], saved[RDI]) = (0xa000, 2, 0xd000);
        let ip = START + hex(code.split('|').next().unwrap()).len() as u64;
        let (_, machine) =
            run(Arch::X86_64, &piece(Arch::X86_64, &hex(&code.replace('|', " "))), ip, &saved, |_, _| None);
        assert_eq!((machine.outcome, machine.stand_in), (Skip::AddressOverwritten as u8, stand_in), "{code}");
    }
}

#[test]
fn any_number_of_branches_are_struck_out_by_the_flags() {
    // je over; jb over; js over; mov [rdi],rcx; over:
    let code = "74 07 72 05 78 03 48 89 0f | c3";
    assert_eq!(timed(code, &[], &[]), Ok((0xd000, 8)));
    for flag in [ZERO_FLAG, 1, 0x80] {
        assert_eq!(timed(code, &[(EFLAGS, flag)], &[]), Err(Skip::NoMemoryAccess));
    }
    // je over; inc [rdi]; over: the increment may have set the flag itself.
    assert_eq!(timed("74 03 48 ff 07 | c3", &[(EFLAGS, ZERO_FLAG)], &[]), Err(Skip::BranchTarget));
}

#[test]
fn a_compare_is_charged_on_both_sides_of_its_branch() {
    // cmp [rax],rdi; jne over; nop; ret; over:
    assert_eq!(timed("48 39 38 75 02 | 90 c3 c3", &[(EFLAGS, ZERO_FLAG)], &[]), Ok((0xa000, 8)));
    assert_eq!(timed("48 39 38 75 02 90 c3 | c3", &[], &[]), Ok((0xa000, 8)));
}

#[test]
fn the_arms_of_an_if_are_told_apart_by_making_its_test_again() {
    // test rcx,rcx; je else; inc [rdi]; jmp end; else: inc [rsi]; end:
    let code = "48 85 c9 74 05 48 ff 07 eb 03 48 ff 06 | c3";
    assert_eq!(interrupt(code, &[], &[]), (Ok((0x5000, 8)), vec![]));
    for rcx in [1, 1 << 63, u64::MAX] {
        assert_eq!(
            interrupt(code, &[(RCX, rcx)], &[]),
            (Err(Skip::NoMemoryAccess), vec![(0xd000, Op::Write)])
        );
    }
    // One arm overwrites rcx.
    assert_eq!(timed("48 85 c9 74 05 48 0f c9 eb 03 48 ff 06 | c3", &[], &[]), Err(Skip::BranchTarget));
}

#[test]
fn the_way_into_a_loop_is_struck_out_by_what_it_left_in_a_register() {
    // mov ecx,9; jmp test; again: add rdi,8; mov [rdi],rax; test: dec ecx; jnz again
    let code = "b9 09 00 00 00 eb 07 48 83 c7 08 48 89 07 | ff c9 75 f5 c3";
    assert_eq!(timed(code, &[(RCX, 4), (EFLAGS, PARITY_FLAG)], &[]), Ok((0xd000, 8)));
    assert_eq!(timed(code, &[(RCX, 9), (EFLAGS, PARITY_FLAG)], &[]), Err(Skip::BranchTarget));
    assert_eq!(timed(code, &[(RCX, 9), (EFLAGS, ZERO_FLAG)], &[]), Err(Skip::NoMemoryAccess));
}

#[test]
fn a_way_in_that_leaves_no_trace_yields_only_to_a_round_that_is_about_to_run() {
    // jmp test; again: mov rdx,[rdi]; lock inc [rdx]; test: cmp dword [rsi],0; je again
    let code = "eb 07 48 8b 17 f0 48 ff 02 | 83 3e 00 74 f4 c3";
    let with = |pointer: u64, stop: u64| timed(code, &[(RDX, 0x7000)], &[(0xd000, pointer), (0x5000, stop)]);
    assert_eq!(with(0x7000, 0), Ok((0x7000, 8)));
    assert_eq!(with(0x7008, 0), Err(Skip::BranchTarget));
    assert_eq!(with(0x7000, 1), Err(Skip::BranchTarget));
}

#[test]
fn a_return_is_struck_out_by_the_stack() {
    // jmp compare; call far; over: ret; compare: cmp [rdi],rax; jne over
    let code = "eb 06 e8 00 10 00 00 | c3 48 39 07 75 fa c3";
    assert_eq!(timed(code, &[], &[(0x8ff8, 0x1234)]), Ok((0xd000, 8)));
    assert_eq!(timed(code, &[(EFLAGS, ZERO_FLAG)], &[(0x8ff8, START + 7)]), Err(Skip::NoMemoryAccess));
}

#[test]
fn a_functions_first_instruction_is_charged_to_the_call_that_led_straight_there() {
    const AFTER: u64 = START + 0x100;
    let called_by = |call: &str, more: &[(u64, u64)]| {
        let bytes = [vec![0x90; 8], hex(call)].concat();
        let code = u64::from_le_bytes(*bytes.last_chunk().unwrap());
        timed("| c3", &[(RCX, START), (6, 0xb000)], &[&[(0x9000, AFTER), (AFTER - 8, code)], more].concat())
    };
    // Direct; through rcx; through rdx, which leads elsewhere; to another function, which made a tail call.
    assert_eq!(called_by("e8 00 ff ff ff", &[]), Err(Skip::NoMemoryAccess));
    assert_eq!(called_by("ff d1", &[]), Err(Skip::NoMemoryAccess));
    assert_eq!(called_by("ff d2", &[]), Err(Skip::BranchTarget));
    assert_eq!(called_by("e8 00 01 00 00", &[(AFTER + 0x100, 0xc3)]), Err(Skip::BranchTarget));
    for (call, slot) in [
        ("ff 50 18", 0xa018),
        ("41 ff 53 f8", 0xaff8),
        ("ff 15 00 20 00 00", AFTER + 0x2000),
        ("ff 54 24 10", 0x9018),
        ("ff 14 f5 00 00 01 00", 0x3_8000),
    ] {
        assert_eq!(called_by(call, &[(slot, START)]), Ok((slot, 8)), "{call}");
        assert_eq!(called_by(call, &[(slot, START + 1)]), Err(Skip::BranchTarget), "{call}");
    }
    // Through a PLT stub: jmp [rip+0x1000].
    let stub = [(AFTER + 0x100, 0x1000_25ff), (AFTER + 0x1106, START)];
    assert_eq!(called_by("e8 00 01 00 00", &stub), Ok((AFTER + 0x1106, 8)));
}

#[test]
fn a_case_that_is_also_fallen_into_is_told_from_its_jump() {
    // jmp [rcx*8+0x500000]; first: mov [rdi],rax; second: ret
    let mut piece = piece(Arch::X86_64, &hex("ff 24 cd 00 00 50 00 48 89 07 c3"));
    let table: Vec<u8> = [START + 7, START + 10].into_iter().flat_map(u64::to_le_bytes).collect();
    piece.listing.find_cases(|address| (address == 0x50_0000).then_some(&table[..]));
    let at_second = |rcx: u64| {
        let mut saved = [0; 21];
        (saved[RCX], saved[RDI]) = (rcx, 0xd000);
        let memory = [(0x50_0000, START + 7), (0x50_0008, START + 10)];
        summary(follow(Arch::X86_64, &piece, START + 10, &saved, load_from(&memory))).0
    };
    assert_eq!([0, 1].map(at_second), [Ok((0xd000, 8)), Ok((0x50_0008, 8))]);
}

#[test]
fn a_fence_pays_for_the_store_before_it_and_a_nil_check_uses_no_bytes() {
    // mov [rdi+16],rax; mov [rsp],rax; then lock add dword [rsp-0x40],0 or mfence
    for fence in ["f0 83 44 24 c0 00", "0f ae f0"] {
        assert_eq!(timed(&format!("48 89 47 10 48 89 04 24 {fence} | c3"), &[], &[]), Ok((0xd010, 8)));
        assert_eq!(timed(&format!("48 8b 07 {fence} | c3"), &[], &[]), Err(Skip::NoMemoryAccess));
    }
    // test [rdi],al: alone, and with a branch that reads its flags.
    assert_eq!(timed("84 07 | 48 8b 47 08 c3", &[], &[]), Ok((0xd000, 0)));
    assert_eq!(timed("84 07 | 74 00 c3", &[], &[]), Ok((0xd000, 1)));
}

#[test]
fn segments_copies_and_masks() {
    assert_eq!(timed("64 48 ff 04 25 f0 ff ff ff | c3", &[], &[]), Ok((FS_BASE - 16, 8)));
    assert_eq!(timed("65 48 ff 07 | c3", &[], &[]), Err(Skip::UnsupportedInstruction));
    // rep movsq: after it, part-way through, and with nothing left to copy.
    assert_eq!(timed("f3 48 a5 | c3", &[], &[]), Ok((0xd000 - 8, 8)));
    assert_eq!(timed("f8 | f3 48 a5 c3", &[(RCX, 5)], &[]), Ok((0xd000, 8)));
    assert_eq!(timed("f8 | f3 48 a5 c3", &[], &[]), Err(Skip::NoMemoryAccess));
    // vmovdqu8 [rdi]{k1},ymm16 claims no bytes.
    assert_eq!(timed("62 e1 7f 29 7f 07 | c3", &[], &[]), Ok((0xd000, 0)));
    assert_eq!(timed("48 8d 07 0f 18 0f | c3", &[], &[]), Err(Skip::NoMemoryAccess));
}

#[test]
fn a64_branches_and_fences_are_treated_alike() {
    let timed = |words: &[u32], x0: u64, pstate: u64| {
        let code: Vec<u8> = words.iter().chain(&[0xd65f_03c0]).flat_map(|word| word.to_le_bytes()).collect();
        let mut saved = [0; 34];
        (saved[0], saved[1], saved[33]) = (x0, 0xd000, pstate);
        summary(follow(
            Arch::Arm64,
            &piece(Arch::Arm64, &code),
            START + 4 * words.len() as u64,
            &saved,
            |_, _| None,
        ))
        .0
    };
    const STORE: u32 = 0xf900_0022; // str x2,[x1]
    // cbz x0,over
    assert_eq!(
        [0, 7].map(|x0| timed(&[0xb400_0040, STORE], x0, 0)),
        [Err(Skip::NoMemoryAccess), Ok((0xd000, 8))]
    );
    // b.hi over, with the carry set and clear
    assert_eq!(
        [1 << 29, 0].map(|flags| timed(&[0x5400_0048, STORE], 0, flags)),
        [Err(Skip::NoMemoryAccess), Ok((0xd000, 8))]
    );
    // dmb ish
    assert_eq!(timed(&[STORE, 0xd503_3bbf], 0, 0), Ok((0xd000, 8)));
}

#[test]
fn zeros_between_a_jits_routines_are_not_code() {
    for zeros in [2, 17, 18, 255, 256] {
        // jmp rcx; zeros; then a routine: mov rdx,[rdi]; ret
        let code = [vec![0x90; 64], hex("ff e1"), vec![0; zeros], hex("48 8b 17 c3")].concat();
        let entry = START + 66 + zeros as u64;
        let mut saved = [0; 21];
        (saved[RAX], saved[RDI]) = (0xa000, 0xd000);
        let at = |ip: u64| {
            let part = Part { address: START, bytes: code.clone().into() };
            let piece =
                Piece { listing: Listing::sweep(isa::of(Arch::X86_64), part, ip), unwind: Vec::new() };
            summary(follow(Arch::X86_64, &piece, ip, &saved, load_from(&[])))
        };
        assert_eq!(at(entry).0, Err(Skip::BranchTarget), "{zeros}");
        assert_eq!(at(entry + 3), (Ok((0xd000, 8)), Vec::new()), "{zeros}");
    }
}

#[test]
fn a_recipe_rests_on_the_far_code_that_it_read() {
    // over: ret, then far away: cmp [rdi],rax; jne over
    let code = [hex("cc c3"), vec![0xcc; 0x1000], hex("48 39 07 0f 85 f6 ef ff ff c3")].concat();
    let mut lines = recipe_at(&piece(Arch::X86_64, &code), 1).lines;
    lines.sort_unstable();
    assert_eq!(lines, [START, START + 0x1000]);
}

#[test]
fn a_sweep_of_kernel_code_ends_at_the_padding_and_has_every_jump_of_the_function() {
    let (page, function, sampled, last) = (0xffff_ffff_8100_0000, 0x200, 0x800, 0xe00);
    for padding in [0x90, 0xcc] {
        // `cld` does nothing here.
        let mut code = [0xfc; 4096];
        // The second run is code that was patched out.
        for run in [function - 16, sampled - 32, last + 16] {
            code[run..run + 11].fill(padding);
        }
        for source in [function, last] {
            code[source] = 0xe9;
            code[source + 1..source + 5].copy_from_slice(&(sampled as i32 - source as i32 - 5).to_le_bytes());
        }
        let pages = [Some(&[0xfc; 4096]), Some(&code), Some(&[0xfc; 4096])];
        let sweep = |ip: u64| physaddr::recipes::from_memory(isa::of(Arch::X86_64), pages, ip).listing;
        let listing = sweep(page + sampled as u64);
        let sources = listing.targets[&(page + sampled as u64)].iter();
        let offsets = sources.map(|source| (listing.outlines[*source].address - page) as usize);
        assert_eq!(Vec::from_iter(offsets), [function, last]);
        assert!(listing.outlines.len() < 4096);
        // A JIT pads within its functions too.
        assert!(sweep(START).outlines.len() > 2 * 4096);
    }
}
