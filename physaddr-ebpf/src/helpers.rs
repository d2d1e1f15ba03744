//! Safe forms of the kernel's helpers.

use core::ffi::c_void;

use aya_ebpf::helpers::generated as raw;
use physaddr_common::abi::placeholder;

use crate::config::config;

const MAX_REPEATS: u64 = 256;

/// A word of kernel memory, or 0 at a bad address.
///
/// A helper call costs tens of nanoseconds where returns are mitigated, and a sample needs dozens of words.
/// From Linux 6.2 a program can cast an address and load from it, and the kernel catches any fault.
#[inline(always)]
pub fn word(address: u64) -> u64 {
    match config!(word_type) {
        // SAFETY: the helper survives a bad address.
        0 => unsafe { aya_ebpf::helpers::bpf_probe_read_kernel(address as *const u64).unwrap_or(0) },
        // SAFETY: with a `word_type`, the loader has put a function of this signature in the placeholder's
        // stead, and a load through its result survives a bad address.
        word_type => unsafe {
            let cast: extern "C" fn(u64, u64) -> *const u64 =
                core::mem::transmute(placeholder::CAST as usize);
            cast(address, word_type.into()).read_volatile()
        },
    }
}

#[inline(always)]
pub fn member(object: u64, offset: u32) -> u64 {
    word(object.wrapping_add(u64::from(offset)))
}

#[inline(always)]
pub fn small_member(object: u64, offset: u32) -> u32 {
    member(object, offset) as u32
}

/// Fills `into` from kernel memory. Words that cannot be read are 0.
#[inline(always)]
pub fn words<const N: usize>(into: &mut [u64; N], address: u64) {
    if config!(word_type) == 0 {
        copy_from_kernel(into, N as u64 * 8, address);
    } else {
        for (index, slot) in into.iter_mut().enumerate() {
            *slot = member(address, index as u32 * 8);
        }
    }
}

/// The compiler would drop a bound that it can prove, and Linux 6.1's verifier cannot.
#[inline(always)]
fn bytes_that_fit<const N: usize>(bytes: u64) -> u32 {
    opaque(bytes).min(N as u64 * 8) as u32
}

/// Fills the first `bytes` of `into` from kernel memory, and says whether it could.
#[inline(always)]
pub fn copy_from_kernel<const N: usize>(into: &mut [u64; N], bytes: u64, address: u64) -> bool {
    let (into, from) = (into.as_mut_ptr().cast(), address as *const c_void);
    // SAFETY: the bytes fit `into`, and the helper survives a bad address.
    unsafe { raw::bpf_probe_read_kernel(into, bytes_that_fit::<N>(bytes), from) == 0 }
}

/// The same from user memory. It never faults a page in, but would read a device: see [`crate::memory`].
#[inline(always)]
pub fn copy_from_user<const N: usize>(into: &mut [u64; N], bytes: u64, address: u64) -> bool {
    let (into, from) = (into.as_mut_ptr().cast(), address as *const c_void);
    // SAFETY: the bytes fit `into`, and the helper survives a bad address.
    unsafe { raw::bpf_probe_read_user(into, bytes_that_fit::<N>(bytes), from) == 0 }
}

/// Defines a body for [`repeat`], or any function of two numbers. As a global function it is verified once, however often it is called.
macro_rules! loop_body {
    ($(#[$doc:meta])* fn $name:ident($index:tt, $argument:tt) $body:block) => {
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name(index: u64, argument: u64) -> u64 {
            // The verifier wants every argument set, and the compiler would not pass one that is unused.
            let ($index, $argument) = ($crate::helpers::opaque(index), $crate::helpers::opaque(argument));
            $body
        }
    };
}
pub(crate) use loop_body;

/// Defines a program that user space runs for its result. aya's `#[raw_tracepoint]` always returns 0.
macro_rules! on_demand {
    ($(#[$doc:meta])* fn $name:ident($context:tt) -> u32 $body:block) => {
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "raw_tp")]
        extern "C" fn $name(context: *mut core::ffi::c_void) -> u32 {
            let $context = aya_ebpf::programs::RawTracePointContext::new(context);
            $body
        }
    };
}
pub(crate) use on_demand;

/// Calls `body` with each index below `times`, until it gives a result other than 0. `bpf_loop` needs Linux 5.17.
#[inline(always)]
pub fn repeat(times: u16, body: extern "C" fn(u64, u64) -> u64, argument: u64) -> u64 {
    let (mut index, times) = (0, opaque(times.into()).min(MAX_REPEATS));
    while index < times {
        let result = body(index, argument);
        if result != 0 {
            return result;
        }
        index += 1;
    }
    0
}

/// The same number, of which the compiler knows nothing, so that it neither unrolls a loop nor drops a bound.
#[inline(always)]
pub fn opaque(mut number: u64) -> u64 {
    // SAFETY: it changes nothing.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) number, options(nostack, nomem)) };
    number
}

macro_rules! plain_helpers {
    ($($name:ident = $helper:ident -> $result:ty;)*) => {$(
        #[inline(always)]
        pub fn $name() -> $result {
            // SAFETY: it takes no arguments, and every program type here may call it.
            unsafe { raw::$helper() }
        }
    )*};
}

plain_helpers! {
    now_ns = bpf_ktime_get_ns -> u64;
    current_cpu = bpf_get_smp_processor_id -> u32;
    random = bpf_get_prandom_u32 -> u32;
    current_task = bpf_get_current_task -> u64;
}

/// Orders this CPU's accesses around a flag that an interrupt on the same CPU reads.
#[inline(always)]
pub fn set_flag(flag: &mut u64, value: u64) {
    core::hint::black_box(());
    // SAFETY: a reference is valid for writes.
    unsafe { core::ptr::write_volatile(flag, value) };
    core::hint::black_box(());
}

/// Adds to a word that other CPUs add to as well, then reads it.
#[inline(always)]
pub fn add_atomically(word: &mut u64, amount: u64) -> u64 {
    let word: *mut u64 = word;
    // SAFETY: a reference is aligned, and valid for reads and writes.
    unsafe {
        core::arch::asm!("lock *(u64 *)({word} + 0) += {amount}", word = in(reg) word, amount = in(reg) amount);
        word.read_volatile()
    }
}
