//! The BPF object, with its placeholders filled in.

use physaddr_common::abi::{Config, placeholder};
use zerocopy::IntoBytes;

static OBJECT: &[u8] = include_bytes!("../../bpf/physaddr.o");

/// The first half of each instruction: its operation, and then its registers.
const CALL_HELPER: u32 = 0x85;
const CALL_KERNEL_FUNCTION: u32 = 0x2085;
const LOAD_CONSTANT: u8 = 0x18;

/// `cast_function` is a BTF id. aya does not link calls to the kernel's functions itself.
pub fn configured(config: &Config, cast_function: Option<u32>) -> Vec<[u32; 2]> {
    let mut words = vec![[0; 2]; OBJECT.len().div_ceil(8)];
    words.as_mut_bytes()[..OBJECT.len()].copy_from_slice(OBJECT);
    for at in 1..words.len() {
        match (words[at - 1], words[at], cast_function) {
            (_, [CALL_HELPER, placeholder::CAST], Some(function)) => {
                words[at] = [CALL_KERNEL_FUNCTION, function]
            }
            ([operation, member], [0, placeholder::CONFIG], _) if operation as u8 == LOAD_CONSTANT => {
                let (offset, size) = (member as usize & 0xffff, member as usize >> 16);
                let mut halves = [0; 2];
                halves.as_mut_bytes()[..size].copy_from_slice(&config.as_bytes()[offset..][..size]);
                [words[at - 1][1], words[at][1]] = halves;
            }
            _ => {}
        }
    }
    words
}
