//! Reads what advice on settings needs to know of the busy processes, and how many page faults they take.

use std::sync::LazyLock;

use physaddr_common::abi::{Count, origin};
use rustc_hash::FxHashMap;

use super::objects::Snapshot;
use crate::capture::programs::Programs;
use crate::model::chunk::{BackingKind, Chunk, ProcessId};
use crate::model::setup::{FaultCount, Setup};
use crate::runtime::live::Memory;
use crate::runtime::{is_malloc_mapping, settings};
use crate::sources::attribute::Attributor;
use crate::sources::binaries::Binaries;
use crate::sys::memory::SharedWords;
use crate::sys::thread_time_ns;
use crate::tasks::procfs;
use crate::tasks::spaces::Space;

/// No diagnosis rests on fewer.
const MIN_SAMPLES: u64 = 20;
/// For each chunk. The rest wait for a later one, or go without.
const MAX_READINGS: usize = 32;
/// A smaller mapping holds no huge page.
const MIN_MAPPING_BYTES: u64 = 2 << 20;

/// The quickest of a few rounds, since a host may have to find a guest's page first.
static FAULT_NS: LazyLock<u64> = LazyLock::new(|| (0..3).filter_map(|_| time_a_fault()).min().unwrap_or(0));

fn time_a_fault() -> Option<u64> {
    const PAGES: usize = 32;
    let page_bytes: usize = rustix::param::page_size();
    let memory = SharedWords::anonymous(0, PAGES * page_bytes).ok()?;
    let began_ns: u64 = thread_time_ns();
    (0..PAGES).for_each(|page| memory.write(page * page_bytes, &1u64));
    Some((thread_time_ns() - began_ns) / PAGES as u64)
}

#[derive(Default)]
struct Seen {
    pid: u32,
    /// As in a count's key.
    tables: u64,
    samples: u64,
    /// In this chunk.
    paging_samples: u32,
    has_setup: bool,
}

#[derive(Default)]
pub struct Setups(FxHashMap<ProcessId, Seen>);

impl Setups {
    pub fn note(&mut self, counts: &[Count], attributor: &mut Attributor) {
        for Count { key, first_ns, samples, times_seen, .. } in
            counts.iter().filter(|own| own.key.tables() != 0)
        {
            let seen: &mut Seen = self.0.entry(attributor.spaces.at(key.pid, *first_ns).id).or_default();
            let paging_samples: u32 = if key.origin == origin::PAGING { *times_seen } else { 0 };
            (seen.pid, seen.tables) = (key.pid, key.tables());
            seen.samples += u64::from(samples + paging_samples);
            seen.paging_samples += paging_samples;
        }
    }

    pub fn add_faults(&mut self, chunk: &mut Chunk, attributor: &Attributor) {
        self.0.retain(|id, seen| attributor.spaces.is_alive(seen.pid, *id));
        let mut faulting = Vec::from_iter(self.0.iter_mut().filter(|(_, seen)| seen.paging_samples > 0));
        faulting.sort_unstable_by_key(|(_, seen)| std::cmp::Reverse(seen.paging_samples));
        for (process, seen) in faulting.into_iter().take(MAX_READINGS) {
            seen.paging_samples = 0;
            let counts: Option<[u64; 2]> = procfs::faults_and_peak_bytes(seen.pid);
            chunk.faults.extend(counts.map(|[faults, peak_bytes]| FaultCount {
                process: *process,
                faults,
                peak_bytes,
                fault_ns: *FAULT_NS,
            }));
        }
    }

    /// Only advice needs these.
    pub fn add_setups(&mut self, chunk: &mut Chunk, attributor: &mut Attributor, programs: &Programs) {
        let busy = self.0.iter_mut().filter(|(_, seen)| !seen.has_setup && seen.samples >= MIN_SAMPLES);
        for (process, seen) in busy.take(MAX_READINGS) {
            seen.has_setup = true;
            let setup = setup_of(attributor.spaces.latest(seen.pid), &mut attributor.catalog.binaries);
            chunk.setups.extend(setup.map(|setup| (*process, setup)));
        }
        let mappings = chunk.mappings.iter_mut().map(|(_, mapping)| mapping);
        let large = mappings
            .filter(|own| own.kind == Some(BackingKind::Anonymous) && own.bytes() >= MIN_MAPPING_BYTES);
        for mapping in large.take(MAX_READINGS) {
            let Some(seen) = self.0.get(&mapping.process) else { continue };
            let memory: &dyn Memory = &Snapshot::of_task(programs, seen.tables);
            // malloc writes the first page at once.
            let head: Option<[u64; 2]> = memory.read(mapping.start.0);
            mapping.is_outside_malloc = !head.is_some_and(|head| is_malloc_mapping(mapping.start, head));
        }
    }
}

fn setup_of(space: &Space, binaries: &mut Binaries) -> Option<Setup> {
    let (program, wanted) = (procfs::program(space.pid)?, settings::telling_symbols());
    let mut setup = Setup {
        symbols: Vec::new(),
        options: settings::options_among(procfs::environment_and_arguments(space.pid).split('\0')),
        refuses_huge_pages: procfs::status_number(space.pid, "THP_enabled") == Some(0),
    };
    for code in space.maps.code() {
        let name: &[u8] = code.region.path().file_name().unwrap_or_default().as_encoded_bytes();
        if code.region.path() == program || name.starts_with(b"libc.so") || name.starts_with(b"libc-") {
            let binary = binaries.of_region(space, code).id;
            setup.symbols.extend(binaries.defined_among(binary, &wanted));
        }
    }
    Some(setup)
}
