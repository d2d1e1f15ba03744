//! The worker that opens binaries, decodes their code and follows perf maps, while physaddr itself goes on draining.

use std::ffi::{CStr, OsString};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use physaddr_common::recipe_store::{CODE_BYTES, CodeLine, LineCheck};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::elf::debug_files::DebugSearch;
use crate::elf::{Elf, ElfFile, ProbeSites, Segments, Unwinding, WantedFunction};
use crate::isa::Instruction;
use crate::model::address::VirtAddr;
use crate::model::chunk::{BinaryId, Location};
use crate::recipes::{Block, Listings, Reach};
use crate::symbols::perf_map::{DatedEntry, FollowedMaps, PerfMap};
use crate::sys::target_files::{FileRoot, Handle};
use crate::sys::worker::{Allowance, Service};
use crate::sys::{monotonic_ns_at, thread_time_ns};
use crate::tasks::records::until_nul;

/// Samples seldom go back and forth between more.
const MIN_KEPT_BINARIES: usize = 8;

/// A file that a live process has mapped.
#[derive(Serialize, Deserialize)]
pub struct Mapped {
    /// Unless it has gone.
    pub pid: Option<u32>,
    pub root: Option<FileRoot>,
    pub path: OsString,
    pub addresses: Range<VirtAddr>,
    pub inode: u64,
    pub since_ns: u64,
}

/// A binary as a perf.data without build ids knows it, which can be found only on the machine that it ran on.
#[derive(Serialize, Deserialize)]
pub struct Inode {
    pub path: OsString,
    pub device: u64,
    pub number: u64,
    /// A time at which it ran. perf's clock is close to the monotonic one, within one boot.
    pub sampled_ns: u64,
    pub written_s: Option<i64>,
}

fn changed_ns(status: &rustix::fs::Stat) -> u64 {
    monotonic_ns_at(status.st_ctime, status.st_ctime_nsec as i64)
}

impl Inode {
    fn find(&self) -> Option<Handle> {
        let file = Handle::at(&self.path)?;
        let status = file.status()?;
        let is_same = (status.st_dev, status.st_ino) == (self.device, self.number)
            && changed_ns(&status) <= self.sampled_ns
            && self.written_s.is_none_or(|written_s| status.st_ctime <= written_s);
        let finding = if is_same { "has the same inode" } else { "has changed" };
        log::info!("  the input has no build id, and its path {finding}");
        is_same.then_some(file)
    }
}

/// Where to look for a binary.
#[derive(Serialize, Deserialize)]
pub enum Place {
    Mapped(Mapped),
    ByInode(Inode),
    ByBuildId {
        path: OsString,
        build_id: Vec<u8>,
        debug_dirs: Vec<OsString>,
    },
    Memory(Vec<u8>),
    /// In physaddr's own root.
    Path(OsString),
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// For as many of the addresses as fit in this much CPU time.
    Recipes(Vec<(VirtAddr, Reach)>, Duration),
    Access(VirtAddr, Stop),
    Symbols(Vec<String>),
    DefinedAmong(Vec<String>),
    Strings(Vec<VirtAddr>),
    UnwindingAt(VirtAddr),
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Open(Place),
    Ask(BinaryId, ElfFile, Question),
    ProbeSites(ElfFile, Vec<WantedFunction>),
    /// Has a reply, with no entries, if the map is there.
    FindMap(PerfMap, Option<FileRoot>),
    /// The latest entries for these addresses in a JIT's map.
    MapEntries(BinaryId, PerfMap, Option<FileRoot>, Vec<VirtAddr>),
}

#[derive(Serialize, Deserialize)]
pub struct Found {
    pub file: ElfFile,
    pub segments: Segments,
    pub build_id: Option<Vec<u8>>,
}

/// What stopped the CPU at an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stop {
    Sample,
    /// It may trap after its access.
    Watchpoint,
}

/// An instruction's only access.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SoleAccess {
    pub instruction: VirtAddr,
    pub size: u8,
    /// An [`Op`](physaddr_common::abi::Op)'s code.
    pub op: u8,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Found(Found),
    Recipes(Vec<Option<Block>>),
    Access(SoleAccess),
    Symbols(Vec<VirtAddr>),
    Strings(Vec<String>),
    Unwinding(Unwinding),
    ProbeSites(Vec<Option<ProbeSites>>),
    MapEntries(Vec<Option<DatedEntry>>),
}

#[derive(Default)]
pub struct CodeReader {
    search: Option<DebugSearch>,
    binaries: FxHashMap<BinaryId, Option<Elf>>,
    /// The latest to be asked about comes last.
    recent: Vec<BinaryId>,
    listings: Listings,
    maps: FollowedMaps,
    allowance: Allowance,
}

impl Service for CodeReader {
    const NAME: &'static CStr = c"physaddr-code";
    type Request = Request;
    type Reply = Option<Reply>;

    fn answer(&mut self, request: Request) -> Option<Reply> {
        let asked: Option<BinaryId> =
            if let Request::Ask(binary, ..) = request { Some(binary) } else { None };
        let reply: Option<Reply> = self.reply_to(request);
        self.recent.retain(|binary| Some(*binary) != asked);
        self.recent.extend(asked);
        self.allowance.keep(|| {
            self.listings = Listings::default();
            for binary in self.recent.drain(..self.recent.len().saturating_sub(MIN_KEPT_BINARIES)) {
                self.binaries.remove(&binary);
            }
        });
        reply
    }
}

impl CodeReader {
    fn reply_to(&mut self, request: Request) -> Option<Reply> {
        let (binary, file, question) = match request {
            Request::Open(place) => return self.open(place).map(Reply::Found),
            Request::ProbeSites(file, wanted) => {
                let elf = file.reopen()?;
                let sites = wanted.iter().map(|wanted| elf.probe_sites(wanted));
                return Some(Reply::ProbeSites(sites.collect()));
            }
            Request::FindMap(map, root) => {
                return map.find(root.as_ref()).ok().map(|_| Reply::MapEntries(Vec::new()));
            }
            Request::MapEntries(binary, map, root, addresses) => {
                return self.maps.entries(binary, map, root.as_ref(), &addresses).map(Reply::MapEntries);
            }
            Request::Ask(binary, file, question) => (binary, file, question),
        };
        let elf: &Elf = self.binaries.entry(binary).or_insert_with(|| file.reopen()).as_ref()?;
        if !elf.is_unchanged() {
            return None;
        }
        match question {
            Question::Recipes(addresses, budget) => Some(Reply::Recipes(blocks(
                elf,
                binary,
                &addresses,
                budget,
                &mut self.listings,
                &mut self.allowance,
            ))),
            Question::Symbols(names) => {
                names.iter().map(|name| elf.symbols().named(name)).collect::<Option<_>>().map(Reply::Symbols)
            }
            Question::DefinedAmong(names) => Some(Reply::Strings(elf.defined_among(&names))),
            Question::UnwindingAt(address) => elf.unwinding_at(address).map(Reply::Unwinding),
            Question::Strings(addresses) => {
                const MAX_BYTES: usize = 256;
                let text_at = |address: VirtAddr| {
                    let bytes = elf.bytes_at(address).unwrap_or_default();
                    String::from_utf8_lossy(until_nul(&bytes[..bytes.len().min(MAX_BYTES)])).into_owned()
                };
                Some(Reply::Strings(addresses.into_iter().map(text_at).collect()))
            }
            Question::Access(trap, Stop::Watchpoint) if elf.isa.traps_after_access() => {
                let listing = elf.listing(elf.function_at(trap - 1)?)?;
                sole_access(&listing[listing.ending_at(trap.0)?])
            }
            Question::Access(address, _) => {
                sole_access(&elf.isa.decode(elf.bytes_at(address)?, address.0).next()?)
            }
        }
    }

    fn open(&mut self, place: Place) -> Option<Found> {
        let (file, elf) = match place {
            Place::Mapped(mapped) => ElfFile::open(mapped.find()?).or_else(|| {
                log::info!("  it is no 64-bit ELF file for x86-64 or arm64, or its tables are too large");
                None
            }),
            Place::ByBuildId { path, build_id, debug_dirs } => {
                let search = self.search.get_or_insert_with(|| DebugSearch::new(&debug_dirs));
                search.binary(path.as_ref(), &build_id)
            }
            Place::ByInode(inode) => ElfFile::open(inode.find()?),
            Place::Memory(bytes) => ElfFile::in_memory(bytes),
            Place::Path(path) => ElfFile::open(Handle::at(path)?),
        }?;
        Some(Found { file, segments: elf.segments, build_id: elf.build_id })
    }
}

impl Mapped {
    /// Only the very file that was mapped.
    fn find(&self) -> Option<Handle> {
        let Range { start: VirtAddr(start), end: VirtAddr(end) } = self.addresses;
        if let Some(pid) = self.pid {
            for link in [format!("/proc/{pid}/map_files/{start:x}-{end:x}"), format!("/proc/{pid}/exe")] {
                if let Some(file) = self.check(Handle::at(&link), &link, u64::MAX) {
                    return Some(file);
                }
            }
        }
        // Once its process has gone, a deleted file's inode number is soon another file's.
        let by_path = |root: Option<&FileRoot>, tried: &str| {
            self.check(root?.find(Path::new(&self.path)), tried, self.since_ns)
        };
        by_path(self.root.as_ref(), "its path in the target's root")
            .or_else(|| by_path(FileRoot::at("/").ok().as_ref(), "its path in physaddr's root"))
    }

    fn check(&self, file: Option<Handle>, tried: &str, unchanged_since_ns: u64) -> Option<Handle> {
        let objection: Option<&str> = match file.as_ref().and_then(Handle::status) {
            None => Some("cannot be opened"),
            Some(status) if status.st_ino != self.inode => Some("is another file"),
            Some(status) if changed_ns(&status) > unchanged_since_ns => {
                Some("has changed since it was mapped")
            }
            Some(_) => None,
        };
        log::info!("  {tried} {}", objection.unwrap_or("matches"));
        if objection.is_none() { file } else { None }
    }
}

fn sole_access(instruction: &Instruction) -> Option<Reply> {
    let [only] = instruction.accesses.as_slice() else { return None };
    let instruction = VirtAddr(instruction.address);
    Some(Reply::Access(SoleAccess { instruction, size: only.size, op: only.op as u8 }))
}

fn blocks(
    elf: &Elf,
    binary: BinaryId,
    addresses: &[(VirtAddr, Reach)],
    budget: Duration,
    listings: &mut Listings,
    allowance: &mut Allowance,
) -> Vec<Option<Block>> {
    let deadline_ns = thread_time_ns() + budget.as_nanos() as u64;
    let block_at = |(address, reach): &(VirtAddr, Reach)| {
        allowance.keep(|| *listings = Listings::default());
        let piece = listings.function_at(elf, Location { binary, address: *address })?;
        let page = address.align_down(CODE_BYTES as u64);
        let check_for =
            |offset: i64| LineCheck::new(offset, &elf.mapped_at::<CodeLine>(page + offset as u64)?);
        Block::at(&piece, address.0, *reach == Reach::Block, check_for)
    };
    addresses.iter().take_while(|_| thread_time_ns() < deadline_ns).map(block_at).collect()
}
