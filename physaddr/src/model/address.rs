//! The kinds of address and size, kept apart by type.

use std::fmt;
use std::ops::{Add, Sub};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

macro_rules! hex_number {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
        #[display("{_0:#x}")]
        pub struct $name(pub u64);

        impl $name {
            /// `size` is a power of two.
            pub fn align_down(self, size: u64) -> Self {
                Self(self.0 & !(size - 1))
            }

            pub fn saturating_add(self, bytes: u64) -> Self {
                Self(self.0.saturating_add(bytes))
            }
        }

        /// Arithmetic wraps, as the machine's does: a target or a file can give any number.
        impl Add<u64> for $name {
            type Output = Self;

            fn add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }
        }

        impl Sub<u64> for $name {
            type Output = Self;

            fn sub(self, bytes: u64) -> Self {
                Self(self.0.wrapping_sub(bytes))
            }
        }

        impl Sub for $name {
            type Output = u64;

            fn sub(self, other: Self) -> u64 {
                self.0.wrapping_sub(other.0)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let text = String::deserialize(input)?;
                u64::from_str_radix(text.trim_start_matches("0x"), 16).map(Self).map_err(serde::de::Error::custom)
            }
        }
    )*};
}

hex_number! {
    /// Also one of a binary's own addresses, before the loader adds its bias.
    VirtAddr;
    PhysAddr;
    /// Also an offset in a shared memory segment, or in an anonymous mapping.
    FileOffset;
}

impl VirtAddr {
    pub fn is_kernel(self) -> bool {
        physaddr_common::arch::is_kernel(self.0)
    }
}

/// A power of two, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PageSize(std::num::NonZeroU8);

impl PageSize {
    pub fn from_shift(shift: u8) -> Option<Self> {
        std::num::NonZeroU8::new(shift).filter(|_| (12..48).contains(&shift)).map(Self)
    }

    pub fn from_bytes(bytes: u64) -> Option<Self> {
        bytes.is_power_of_two().then(|| Self::from_shift(bytes.ilog2() as u8)).flatten()
    }

    pub fn shift(self) -> u8 {
        self.0.get()
    }

    pub fn bytes(self) -> u64 {
        1 << self.shift()
    }
}

impl fmt::Display for PageSize {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = ["K", "M", "G", "T"][usize::from(self.shift() / 10 - 1)];
        write!(out, "{}{unit}", 1 << (self.shift() % 10))
    }
}

impl Serialize for PageSize {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_u64(self.bytes())
    }
}
