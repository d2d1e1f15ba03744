//! Runs a recipe as the kernel does, and checks the traps that the timer method must survive.

use physaddr::capture::decode::{Piece, recipe_at};
use physaddr::isa::flow::Listing;
use physaddr::isa::{self, Isa};
use physaddr_common::abi::Op;
use physaddr_common::arch::Arch;
use physaddr_common::recipe::{Access, CODE_PAGE, Effect, Machine, Step, THREAD_POINTER};
use physaddr_common::recipe_store::Header;
use physaddr_common::skip::Skip;

pub const START: u64 = 0x40_1800;
pub const FS_BASE: u64 = 0x7f00_0000_0000;

/// The accesses, and the reason that counts if none is timed.
pub fn follow(
    isa: &dyn Isa,
    piece: &Piece,
    ip: u64,
    saved: &[u64],
    load: impl Fn(u64, u32) -> Option<u64>,
) -> (Vec<Access>, Skip) {
    let words = recipe_at(isa, piece, piece.listing.position(ip).unwrap(), ip & !0xfff);
    let mut machine = Machine { registers: [0; 64], unknown: 0, turn: 0 };
    machine.registers[..saved.len()].copy_from_slice(saved);
    machine.registers[usize::from(CODE_PAGE)] = ip & !0xfff;
    machine.registers[usize::from(THREAD_POINTER)] = FS_BASE;
    let accesses = words[1..].iter().filter_map(|word| {
        if let Effect::Access(access) = machine.run(Step(*word), &load) { Some(access) } else { None }
    });
    (accesses.collect(), Skip::from_code(Header::unpack(words[0]).reason).unwrap())
}

pub fn x86_piece(code: &[u8]) -> Piece {
    Piece { listing: Listing::function(isa::of(Arch::X86_64), code, START), unwind: Vec::new() }
}

const RAX: u64 = 0xa000;
const RSI: u64 = 0x5000;
const RDI: u64 = 0xd000;
const SPILLED: u64 = 0x7770;

/// An address and a width.
type Timed = Result<(u64, u8), Skip>;

/// The code is in hex, with `|` where the interrupt lands. Gives the timed access and the witnesses.
fn interrupt(code: &str, rcx: u64, flags: u64) -> (Timed, Vec<(u64, Op)>) {
    let bytes = |text: &str| {
        text.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect::<Vec<u8>>()
    };
    let piece = x86_piece(&bytes(&code.replace('|', " ")));
    let mut saved = [0; 21];
    (saved[10], saved[11], saved[13], saved[14], saved[18], saved[19]) = (RAX, rcx, RSI, RDI, flags, 0x9000);
    let ip = START + bytes(code.split('|').next().unwrap()).len() as u64;
    let (accesses, reason) = follow(isa::of(Arch::X86_64), &piece, ip, &saved, |address, _| {
        (address == 0x8ff8).then_some(SPILLED)
    });
    let timed = accesses.iter().find(|access| access.timed).map(|access| (access.address, access.size));
    let witness = |access: &Access| (access.address, physaddr::profile::chunk::op_from_code(access.op));
    (timed.ok_or(reason), accesses.iter().filter(|access| !access.timed).map(witness).collect())
}

#[test]
fn an_overwritten_address_is_recomputed_or_counted() {
    // mov rax,[rax] alone; after lea rax,[rdi+8]; after a reload from the red zone.
    assert_eq!(
        interrupt("48 8b 00 | 48 89 07 c3", 0, 0),
        (Err(Skip::AddressOverwritten), vec![(RDI, Op::Write)])
    );
    assert_eq!(interrupt("48 8d 47 08 48 8b 00 | c3", 0, 0).0, Ok((RDI + 8, 8)));
    assert_eq!(interrupt("48 8b 44 24 f8 48 8b 00 | c3", 0, 0).0, Ok((SPILLED, 8)));
    // A store between could have changed the slot.
    assert_eq!(interrupt("48 8b 44 24 f8 48 89 37 48 8b 00 | c3", 0, 0).0, Err(Skip::AddressOverwritten));
}

#[test]
fn a_branch_target_is_charged_only_when_the_flags_rule_the_branch_out() {
    // je over; inc [rdi]; over: mov [rsi],rax
    let code = "74 03 48 ff 07 | 48 89 06 c3";
    assert_eq!(interrupt(code, 0, 0x40), (Err(Skip::BranchTarget), vec![(RSI, Op::Write)]));
    assert_eq!(interrupt(code, 0, 0).0, Ok((RDI, 8)));
    // Two branches lead here.
    assert_eq!(interrupt("74 05 72 03 48 ff 07 | c3", 0, 0).0, Err(Skip::BranchTarget));
}

#[test]
fn a_loop_entered_at_its_test_is_charged_only_for_an_address_that_does_not_change() {
    assert_eq!(interrupt("eb 03 48 ff 07 | 48 ff c9 75 f8 c3", 0, 0).0, Ok((RDI, 8)));
    assert_eq!(interrupt("eb 03 48 ff 07 | 48 ff cf 75 f8 c3", 0, 0).0, Err(Skip::BranchTarget));
}

#[test]
fn a_pointer_that_a_loop_fetches_on_each_round_must_match_its_register() {
    // jmp test; mov rax,[rdi]; inc [rax]; test: dec rcx; jnz back
    let piece = x86_piece(&[0xeb, 6, 0x48, 0x8b, 0x07, 0x48, 0xff, 0x00, 0x48, 0xff, 0xc9, 0x75, 0xf5, 0xc3]);
    let mut saved = [0; 21];
    (saved[10], saved[14]) = (RAX, RDI);
    let timed = |stored: u64| {
        let (accesses, _) = follow(isa::of(Arch::X86_64), &piece, START + 8, &saved, |address, _| {
            (address == RDI).then_some(stored)
        });
        accesses.iter().find(|access| access.timed).map(|access| access.address)
    };
    assert_eq!([RAX, RAX + 8].map(timed), [Some(RAX), None]);
}

#[test]
fn the_end_of_an_if_else_is_charged_when_the_test_can_be_made_again() {
    // test rcx,rcx; je else; inc [rdi]; jmp end; else: inc [rsi]; end:
    let code = "48 85 c9 74 05 48 ff 07 eb 03 48 ff 06 | c3";
    assert_eq!(
        [0, 1, 1 << 63, u64::MAX].map(|rcx| interrupt(code, rcx, 0).0.ok()),
        [Some((RSI, 8)), None, None, None]
    );
    assert_eq!([0, 1].map(|rcx| interrupt(&code.replace("74", "75"), rcx, 0).0.ok()), [None, Some((RSI, 8))]);
    // One arm changes rcx.
    assert_eq!(interrupt("48 85 c9 74 05 48 ff c9 eb 03 48 ff 06 | c3", 0, 0).0, Err(Skip::BranchTarget));
}

#[test]
fn segments_copies_and_masks() {
    assert_eq!(interrupt("64 48 ff 04 25 f0 ff ff ff | c3", 0, 0).0, Ok((FS_BASE - 16, 8)));
    assert_eq!(interrupt("65 48 ff 07 | c3", 0, 0).0, Err(Skip::UnsupportedInstruction));
    // rep movsq: after it, part-way through, and with nothing left to copy.
    assert_eq!(interrupt("f3 48 a5 | c3", 0, 0).0, Ok((RDI - 8, 8)));
    assert_eq!(interrupt("90 | f3 48 a5 c3", 5, 0).0, Ok((RDI, 8)));
    assert_eq!(interrupt("90 | f3 48 a5 c3", 0, 0).0, Err(Skip::NoMemoryAccess));
    // vmovdqu8 [rdi]{k1},ymm16 claims no bytes.
    assert_eq!(interrupt("62 e1 7f 29 7f 07 | c3", 0, 0).0, Ok((RDI, 0)));
    assert_eq!(interrupt("48 8d 07 0f 18 0f | c3", 0, 0).0, Err(Skip::NoMemoryAccess));
}
