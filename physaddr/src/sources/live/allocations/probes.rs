//! Puts uprobes on the allocators of each traced process.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;

use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::uprobes::Uprobes;
use crate::capture::programs::Programs;
use crate::elf::{ElfFile, ProbeSites, WantedFunction};
use crate::model::address::FileOffset;
use crate::runtime;
use crate::sources::binaries::Binaries;
use crate::tasks::procfs;

/// On older kernels each takes dozens of perf events, which are slow to close.
pub const MAX_PROCESSES: usize = 16;
/// Ordinary allocators need under a hundred.
const MAX_PROBES_PER_FILE: usize = 512;

/// A BPF program, and how many arguments it reads.
type Program = (&'static str, usize);

const ON_FREE: Program = ("on_free", 1);
const ON_REALLOC: Program = ("on_realloc", 2);
const ON_MALLOC: Program = ("on_malloc", 1);
const ON_FILL: &str = "on_fill";
const ON_RETURN: &str = "on_return";

/// Each program, and the C functions whose arguments it understands.
const FUNCTIONS: [(Program, &str); 6] = [
    (ON_FREE, "free free_sized free_aligned_sized dallocx sdallocx free_size free_aligned"),
    (ON_REALLOC, "realloc rallocx realloc_aligned"),
    (ON_MALLOC, "malloc valloc pvalloc mallocx malloc_aligned zalloc_aligned"),
    (("on_calloc", 2), "calloc"),
    (("on_memalign", 2), "memalign aligned_alloc"),
    (("on_posix_memalign", 3), "posix_memalign"),
];

/// In the order in which they are attached. Those that free come first, so that no block is seen allocated and not freed.
fn program_names() -> Vec<&'static str> {
    FUNCTIONS.iter().map(|((name, _), _)| *name).chain([ON_FILL, ON_RETURN]).collect()
}

/// Each symbol with its program, and how many at the start are C's.
fn symbols() -> (Vec<(String, Program)>, usize) {
    let mut symbols = Vec::new();
    for (program, names) in FUNCTIONS {
        for name in names.split(' ') {
            let prefixes = runtime::ALL.iter().flat_map(|runtime| runtime.malloc_prefixes);
            symbols.extend(prefixes.map(|prefix| (format!("{prefix}{name}"), program)));
        }
    }
    let c_functions = symbols.len();
    // `delete`, `delete[]`, `new` and `new[]`, with each set of further arguments.
    for rest in ["", "St11align_val_t", "RKSt9nothrow_t", "St11align_val_tRKSt9nothrow_t"] {
        symbols.extend(
            ["_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm"].map(|name| (format!("{name}{rest}"), ON_FREE)),
        );
        symbols.extend(["_Znwm", "_Znam"].map(|name| (format!("{name}{rest}"), ON_MALLOC)));
    }
    (symbols, c_functions)
}

/// The program for each place. `None` if a block could be freed unseen, since it would then keep a wrong owner.
fn placements(
    found: impl Iterator<Item = (Program, ProbeSites)>,
) -> Option<BTreeMap<FileOffset, &'static str>> {
    let mut placed = BTreeMap::new();
    for (program, ProbeSites { entry, returns, fills }) in found {
        match entry {
            Some(entry) => _ = placed.entry(entry).or_insert(program.0),
            None if [ON_FREE, ON_REALLOC].contains(&program) => return None,
            None => continue,
        }
        let exits = returns.into_iter().map(|site| (site, ON_RETURN));
        for (site, program) in exits.chain(fills.into_iter().map(|site| (site, ON_FILL))) {
            placed.entry(site).or_insert(program);
        }
    }
    (placed.len() <= MAX_PROBES_PER_FILE).then_some(placed)
}

#[derive(Default)]
struct Traced {
    files: FxHashSet<(u32, u32, u64)>,
    probes: Vec<OwnedFd>,
}

#[derive(PartialEq, Eq)]
pub enum Search {
    Done,
    /// The file is worth adding again.
    Stalled,
}

#[derive(Default)]
pub struct Probes {
    uprobes: Uprobes,
    traced: FxHashMap<u32, Traced>,
    pub has_found_any: bool,
    pub has_left_any_out: bool,
    /// Some allocator had no safe place for a probe.
    pub has_refused_any: bool,
}

impl Probes {
    pub fn load(programs: &mut Programs) -> Result<Self> {
        let mut probes = Self::default();
        probes.uprobes = Uprobes::load(programs, &program_names())?;
        Ok(probes)
    }

    /// Probes whatever allocator the file has, in that process alone. The file need not be mapped yet.
    pub fn add(&mut self, pid: u32, file: &ElfFile, device: u64, binaries: &mut Binaries) -> Result<Search> {
        if !self.traced.contains_key(&pid) && self.traced.len() >= MAX_PROCESSES {
            self.has_left_any_out = true;
            return Ok(Search::Done);
        }
        let Some(handle) = file.handle() else { return Ok(Search::Done) };
        let Some(identity) = handle.identity() else { return Ok(Search::Done) };
        let traced = self.traced.entry(pid).or_default();
        if traced.files.contains(&identity) {
            return Ok(Search::Done);
        }
        let (symbols, c_functions) = symbols();
        let wanted = symbols.iter().map(|(name, program)| WantedFunction {
            name: name.clone(),
            arguments: program.1,
            has_result: *program != ON_FREE,
        });
        let Some(sites) = binaries.probe_sites(file, device, wanted.collect()) else {
            return Ok(Search::Stalled);
        };
        traced.files.insert(identity);
        // The C++ library's own `new` only calls `malloc`.
        if sites.iter().take(c_functions).all(Option::is_none) {
            return Ok(Search::Done);
        }
        let found = symbols.iter().zip(sites).filter_map(|((_, program), sites)| Some((*program, sites?)));
        let Some(placed) = placements(found) else {
            self.has_refused_any = true;
            return Ok(Search::Done);
        };
        log::info!("{} probes for an allocator of process {pid}", placed.len());
        for program in program_names() {
            let own = placed.iter().filter(|(_, own)| **own == program);
            let offsets: Vec<u64> = own.map(|(offset, _)| offset.0).collect();
            if offsets.is_empty() {
                continue;
            }
            match self.uprobes.attach(program, handle, &offsets, pid) {
                Ok(probes) => traced.probes.extend(probes),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(Search::Done),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    bail!("the kernel refused the uprobes of --allocations; add CAP_SYS_ADMIN")
                }
                Err(error) => {
                    bail!("cannot probe the allocator of process {pid} ({error}); drop --allocations")
                }
            }
        }
        self.has_found_any = true;
        Ok(Search::Done)
    }

    /// Closing takes too long for the thread that drains.
    pub fn remove_exited(&mut self) {
        self.traced
            .extract_if(|pid, _| !procfs::exists(*pid))
            .for_each(|(_, traced)| _ = close_aside(traced));
    }
}

/// The kernel waits for every CPU at each descriptor, and those waits can overlap.
fn close_aside(mut traced: Traced) -> Vec<JoinHandle<()>> {
    const MAX_THREADS: usize = 16;
    let share = traced.probes.len().div_ceil(MAX_THREADS);
    let start = |_| {
        let own: Vec<OwnedFd> = traced.probes.split_off(traced.probes.len().saturating_sub(share));
        std::thread::Builder::new().stack_size(64 << 10).spawn(|| drop(own)).ok()
    };
    (0..MAX_THREADS).filter_map(start).collect()
}

impl Drop for Probes {
    fn drop(&mut self) {
        let closing: Vec<JoinHandle<()>> =
            self.traced.drain().flat_map(|(_, traced)| close_aside(traced)).collect();
        closing.into_iter().for_each(|thread| _ = thread.join());
    }
}
