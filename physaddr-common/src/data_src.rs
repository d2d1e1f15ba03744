//! Reads `perf_mem_data_src`, the word in which a PMU says how an access was served.

use crate::abi::Op;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataSrc(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    L1,
    FillBuffer,
    L2,
    L3,
    L4,
    OtherCache,
    Ram,
    Pmem,
    Cxl,
    Io,
    Uncached,
    /// Missed the level named, with no word on where it was found.
    Miss,
    Unknown,
}

impl Level {
    pub const fn name(self) -> &'static str {
        match self {
            Self::L1 => "l1",
            Self::FillBuffer => "fill-buffer",
            Self::L2 => "l2",
            Self::L3 => "l3",
            Self::L4 => "l4",
            Self::OtherCache => "other-cache",
            Self::Ram => "ram",
            Self::Pmem => "pmem",
            Self::Cxl => "cxl",
            Self::Io => "io",
            Self::Uncached => "uncached",
            Self::Miss => "miss",
            Self::Unknown => "unknown",
        }
    }
}

impl DataSrc {
    #[inline(always)]
    const fn field(self, from: u32, bits: u32) -> u64 {
        self.0 >> from & ((1 << bits) - 1)
    }

    #[inline(always)]
    pub const fn op(self) -> Op {
        let (load, store, locked) = (self.0 & 2 != 0, self.0 & 4 != 0, self.field(24, 2) & 2 != 0);
        if !load && !store {
            Op::Unknown
        } else if locked {
            Op::Atomic
        } else if store {
            Op::Write
        } else {
            Op::Read
        }
    }

    /// The line came dirty from another core.
    pub const fn hitm(self) -> bool {
        self.field(19, 5) & 0x10 != 0
    }

    pub const fn tlb_miss(self) -> bool {
        self.field(26, 7) & 4 != 0
    }

    /// Served from another NUMA node.
    pub const fn remote(self) -> bool {
        match self.field(33, 4) {
            0 | 0xf => self.field(5, 14) & 0xf00 != 0,
            _ => self.field(37, 1) != 0 && self.field(43, 3) != 1,
        }
    }

    pub const fn level(self) -> Level {
        let legacy = self.field(5, 14);
        // Intel reports an unknown source as a miss at level 3.
        if legacy & 6 == 4 {
            return Level::Miss;
        }
        match self.field(33, 4) {
            1 => Level::L1,
            2 | 5 => Level::L2,
            3 => Level::L3,
            4 | 6 => Level::L4,
            8 => Level::Uncached,
            9 => Level::Cxl,
            0xa => Level::Io,
            0xb => Level::OtherCache,
            0xc => Level::FillBuffer,
            0xd => Level::Ram,
            0xe => Level::Pmem,
            _ if legacy & 0x8 != 0 => Level::L1,
            _ if legacy & 0x10 != 0 => Level::FillBuffer,
            _ if legacy & 0x20 != 0 => Level::L2,
            _ if legacy & 0x40 != 0 => Level::L3,
            _ if legacy & 0x380 != 0 => Level::Ram,
            _ if legacy & 0xc00 != 0 => Level::OtherCache,
            _ if legacy & 0x1000 != 0 => Level::Io,
            _ if legacy & 0x2000 != 0 => Level::Uncached,
            _ => Level::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_from_real_machines_read_as_perf_reads_them() {
        for (word, op, level, hitm) in [
            (0x10268100142, Op::Read, Level::L1, false),
            (0x1026a100142, Op::Atomic, Level::L1, false),
            (0x11868100242, Op::Read, Level::FillBuffer, false),
            (0x10468100442, Op::Read, Level::L2, false),
            (0x10650100842, Op::Read, Level::L3, false),
            (0x68100442, Op::Read, Level::L2, false),
            (0x5080144, Op::Write, Level::L1, false),
            (0x629800842, Op::Read, Level::L3, true),
            (0x1a49081042, Op::Read, Level::Ram, false),
            (0x1e29080024, Op::Write, Level::Unknown, false),
            (0x1e05080021, Op::Unknown, Level::Unknown, false),
            (0x83649808042, Op::Read, Level::OtherCache, true),
        ] {
            let read = DataSrc(word);
            assert_eq!((read.op(), read.level(), read.hitm()), (op, level, hitm), "{word:#x}");
            assert!(!read.remote(), "{word:#x} was served on its own node");
        }
        assert!(DataSrc(0x10650100842).tlb_miss());
        assert!(!DataSrc(0x10268100142).tlb_miss());
    }
}
