//! The run's configuration, as constants in the instructions. A map would cost a load for each use.

use physaddr_common::abi::{Config, placeholder};
use physaddr_common::arch::Arch;

/// One member of [`Config`].
macro_rules! config {
    ($($member:ident).+) => {{
        const OFFSET: usize = core::mem::offset_of!(physaddr_common::abi::Config, $($member).+);
        $crate::config::member::<OFFSET, _>(|config| config.$($member).+)
    }};
}
pub(crate) use config;

/// The closure only gives the member's type.
#[inline(always)]
pub fn member<const OFFSET: usize, T: zerocopy::FromBytes>(_: fn(&Config) -> T) -> T {
    let value: u64;
    // SAFETY: the instruction only loads a constant.
    unsafe {
        core::arch::asm!(
            "{value} = {placeholder} ll",
            value = out(reg) value,
            placeholder = const (placeholder::CONFIG as usize) << 32 | size_of::<T>() << 16 | OFFSET,
            options(pure, nomem, nostack),
        );
    }
    T::read_from_prefix(&value.to_le_bytes()).map_or_else(|_| T::new_zeroed(), |(member, _)| member)
}

#[inline(always)]
pub fn enabled(flag: u32) -> bool {
    config!(flags) & flag != 0
}

#[inline(always)]
pub fn arch() -> Arch {
    Arch::from_code(config!(arch))
}
