//! physaddr's BPF programs: glue between the kernel's helpers and `physaddr-common`.
//!
//! One object serves x86-64 and arm64. All state lives in maps, which keeps the stack small and lets the
//! verifier check each loop body once.
#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(asm_experimental_arch))]

macro_rules! for_bpf {
    ($($item:item)*) => { $(#[cfg(target_arch = "bpf")] $item)* };
}

for_bpf! {
    mod addressed;
    mod config;
    mod helpers;
    mod maps;
    mod on_demand;
    mod outbox;
    mod sample;
    mod table;
    mod targets;
    mod timer;
    mod translate;
    mod watch;

    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! {
        // The verifier refuses this loop, so a program that could panic does not load.
        loop {}
    }

    #[unsafe(link_section = "license")]
    #[unsafe(no_mangle)]
    static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
}

#[cfg(not(target_arch = "bpf"))]
fn main() {
    eprintln!("these programs run in the kernel: build them with `cargo xtask bpf`");
}
