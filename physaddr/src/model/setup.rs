//! What decides which settings work for a process, and how many page faults it has taken.

use super::chunk::ProcessId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Setup {
    /// Those of the symbols that tell an allocator or its version which the program or its C library defines.
    pub symbols: Vec<String>,
    /// Those of the options that physaddr gives advice on which it was started with, such as `GOGC=400`. Of a variable
    /// that holds a list of options, it also has the name.
    pub options: Vec<String>,
    /// By `prctl(PR_SET_THP_DISABLE)`.
    pub refuses_huge_pages: bool,
}

/// The kernel's counts for a process, from its start to the end of a chunk.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultCount {
    pub process: ProcessId,
    pub faults: u64,
    /// The most memory that it has had at once.
    pub peak_bytes: u64,
    /// How long a fault on a new page takes on this machine, or 0.
    pub fault_ns: u64,
}
