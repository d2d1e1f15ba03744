//! The binaries of a run: each found once, and only if it is the very file that was mapped.
//!
//! This process only holds handles to them. A worker reads them: see `reader`.

mod questions;
mod reader;

use std::cell::Cell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use physaddr_common::recipe_store::CODE_BYTES;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

pub use self::reader::{CodeReader, Stop};
use self::reader::{Found, Inode, Mapped, Place, Question, Reply, Request, SoleAccess};
use super::rewrites::{self, Rewrites};
use crate::elf::{Segments, hex};
use crate::model::chunk::{Binary, BinaryId, BinaryKind, JIT_PATH, Location, ProcessId, SiteId};
use crate::model::names::Wanted;
use crate::model::tables::Tables;
use crate::runtime::is_library_binary;
use crate::symbols::perf_map::PerfMap;
use crate::symbols::{self, BinaryFiles, ListSource};
use crate::sys::monotonic_ns;
use crate::sys::target_files::Version;
use crate::sys::worker::{Cause, Progress, Stalls, Worker};
use crate::tasks::ids::Ids;
use crate::tasks::procfs;
use crate::tasks::spaces::Space;
use crate::tasks::timeline::Placed;

/// What one request may take of CPU time, and of waiting for files. Nothing drains the ring meanwhile; at the default
/// rate it has room for a longer wait than this.
const LIVE_LIMITS: [Duration; 2] = [Duration::from_secs(3), Duration::from_millis(250)];
/// For a file's binaries, whose search may read all of a cold `--debug-dir`, and before a command runs.
const PATIENT_LIMITS: [Duration; 2] = [Duration::from_secs(60); 2];
/// A shorter stall may be a busy disk's, so names are still tried.
const MIN_LASTING_STALL: Duration = Duration::from_millis(750);

/// Code in any further binary, or JIT, has no name.
const MAX_BINARIES: usize = 8192;

#[derive(Default)]
pub struct Opened {
    pub id: BinaryId,
    pub files: BinaryFiles,
    pub segments: Option<Segments>,
    /// Of its file, when that was opened.
    version: Option<Version>,
    checked_ns: Cell<u64>,
    /// The latest process through which it would not open.
    tried: Cell<ProcessId>,
    /// Its code made the worker fail, and is decoded from memory.
    is_unreadable: Cell<bool>,
    /// A JIT whose methods are named from its own memory, so it needs no perf map.
    pub names_itself: Cell<bool>,
}

impl Opened {
    /// What is added to the file's addresses, where `code` maps it. `None` if the file could not be read.
    pub fn bias(&self, code: &Placed) -> Option<u64> {
        self.segments.as_ref()?.bias(&code.region.addresses, code.region.offset)
    }

    fn new(id: BinaryId, mut files: BinaryFiles, found: Option<Found>) -> Self {
        let (file, segments) = found.map(|found| (found.file, found.segments)).unzip();
        let version = file.as_ref().and_then(|file| file.version());
        files.elf = file;
        Self { id, files, segments, version, checked_ns: monotonic_ns().into(), ..Self::default() }
    }
}

#[derive(Default)]
pub enum Origin {
    /// The processes are running here.
    #[default]
    Live,
    /// They ran elsewhere or earlier.
    File(Recorded),
}

/// What a file says of the binaries that ran.
#[derive(Default)]
pub struct Recorded {
    pub build_ids: FxHashMap<PathBuf, Vec<u8>>,
    /// When the file was last written, in seconds of the Unix epoch.
    pub written_s: Option<i64>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    File(u64, u64, PathBuf, Option<Rc<[u8]>>),
    Jit(ProcessId),
    Vdso,
    Kernel,
}

#[derive(Default)]
pub struct Binaries {
    pub origin: Origin,
    /// Nothing fills the ring yet, so a slow disk can be waited for.
    pub is_before_launch: bool,
    pub rewrites: Rewrites,
    /// Definitions that no chunk has carried yet.
    pub undefined: Vec<(BinaryId, Binary)>,
    debug_dirs: Vec<OsString>,
    by_key: FxHashMap<Key, BinaryId>,
    by_id: FxHashMap<BinaryId, Rc<Opened>>,
    accesses: FxHashMap<(Location, Stop), Option<SoleAccess>>,
    ids: Ids,
    reader: Worker<CodeReader>,
    stalls: Stalls,
}

impl Binaries {
    pub fn new(origin: Origin, debug_dirs: &[PathBuf]) -> Self {
        Self { origin, debug_dirs: debug_dirs.iter().map(OsString::from).collect(), ..Self::default() }
    }

    pub fn is_live(&self) -> bool {
        matches!(self.origin, Origin::Live)
    }

    pub fn clear(&mut self) {
        (self.by_key, self.by_id, self.accesses, self.rewrites, self.reader) = Default::default();
    }

    pub fn is_jit(&self, id: BinaryId) -> bool {
        self.by_id.get(&id).is_some_and(|opened| opened.files.definition.kind == BinaryKind::Jit)
    }

    pub fn is_library(&self, id: BinaryId) -> bool {
        self.by_id.get(&id).is_some_and(|opened| is_library_binary(&opened.files.definition))
    }

    /// Takes in the page of code around `location`, as it was just read from `frame`.
    pub fn note_code(&mut self, location: Location, space: &Space, frame: u64, code: &[u8; CODE_BYTES]) {
        if self.is_jit(location.binary) {
            let start = rewrites::page_of(location);
            let page = rewrites::Page { start, pid: space.pid, process: space.id, frame };
            self.rewrites.note_code(page, code, monotonic_ns());
        }
    }

    fn add(&mut self, key: Key, files: BinaryFiles, found: Option<Found>) -> Rc<Opened> {
        let opened = Rc::new(Opened::new(BinaryId(self.ids.issue()), files, found));
        self.undefined.push((opened.id, opened.files.definition.clone()));
        self.by_key.insert(key, opened.id);
        self.by_id.insert(opened.id, opened.clone());
        opened
    }

    fn known(&self, key: &Key) -> Option<Rc<Opened>> {
        self.by_id.get(self.by_key.get(key)?).cloned()
    }

    /// What stands for each new binary, once there is no room for more.
    fn overflow(&self) -> Option<Rc<Opened>> {
        (self.by_id.len() >= MAX_BINARIES).then(Rc::default)
    }

    pub fn kernel(&mut self) -> Rc<Opened> {
        self.known(&Key::Kernel).unwrap_or_else(|| {
            let definition = Binary { kind: BinaryKind::Kernel, path: "[kernel]".into(), build_id: None };
            let list = self.is_live().then_some(ListSource::Kallsyms);
            self.add(Key::Kernel, BinaryFiles { definition, list, ..BinaryFiles::default() }, None)
        })
    }

    /// The runtime names its map by the pid that it sees. Only a live process's map is surely its own.
    fn perf_map_of(&self, space: &Space) -> Option<PerfMap> {
        let (uid, started) = if self.is_live() { procfs::owner_and_start(space.pid) } else { None }?;
        Some(PerfMap { pid: procfs::status_number(space.pid, "NSpid").unwrap_or(space.pid), uid, started })
    }

    pub fn jit(&mut self, space: &Space) -> Rc<Opened> {
        if let Some(known) = self.known(&Key::Jit(space.id)).or_else(|| self.overflow()) {
            return known;
        }
        let list: Option<ListSource> = self.perf_map_of(space).map(ListSource::PerfMap);
        let definition = Binary { kind: BinaryKind::Jit, path: JIT_PATH.into(), build_id: None };
        let root = space.root.as_deref().cloned();
        self.add(Key::Jit(space.id), BinaryFiles { definition, list, root, ..BinaryFiles::default() }, None)
    }

    pub fn of_region(&mut self, space: &Space, placed: &Placed) -> Rc<Opened> {
        let region = &placed.region;
        let key = if region.is_vdso() {
            Key::Vdso
        } else {
            Key::File(region.device, region.inode, region.path().to_owned(), region.build_id.clone())
        };
        let known = self.known(&key);
        if let Some(known) = known.as_ref().filter(|known| !self.is_worth_opening_again(known, space, placed))
        {
            return known.clone();
        }
        if let Some(unknown) = self.overflow() {
            return unknown;
        }
        let recorded_id: Option<Vec<u8>> = match &self.origin {
            Origin::Live => None,
            Origin::File(Recorded { build_ids: ids, .. }) => {
                region.build_id.as_deref().map(Vec::from).or_else(|| ids.get(region.path()).cloned())
            }
        };
        let place = match recorded_id.clone() {
            Some(build_id) => Some(self.by_build_id(region.path(), build_id)),
            None if let Origin::File(recorded) = &self.origin => (region.inode != 0).then(|| {
                Place::ByInode(Inode {
                    path: region.path().into(),
                    device: region.device,
                    number: region.inode,
                    sampled_ns: space.sampled_ns,
                    written_s: recorded.written_s,
                })
            }),
            None if region.is_vdso() => procfs::own_vdso().map(Place::Memory),
            None => Some(Place::Mapped(Mapped {
                pid: space.is_alive().then_some(space.pid),
                root: space.root.as_deref().cloned(),
                path: region.path().into(),
                addresses: region.addresses.clone(),
                inode: region.inode,
                since_ns: placed.since_ns,
            })),
        };
        let (found, failure) = match self.open(region.path(), region.device, place) {
            Ok(found) => (Some(found), None),
            Err(failure) => (None, failure),
        };
        if let Some(known) = known
            .filter(|known| known.files.failure == failure && known.segments.is_none() && found.is_none())
        {
            return known;
        }
        let build_id = found.as_ref().and_then(|found| found.build_id.as_deref()).or(recorded_id.as_deref());
        let kind = if found.is_some() { BinaryKind::Elf } else { BinaryKind::Unread };
        let definition =
            Binary { kind, path: region.path().to_string_lossy().into(), build_id: build_id.map(hex) };
        let (root, device) = (space.root.as_deref().cloned(), region.device);
        self.add(key, BinaryFiles { definition, root, device, failure, ..BinaryFiles::default() }, found)
    }

    fn is_worth_opening_again(&mut self, known: &Opened, space: &Space, placed: &Placed) -> bool {
        match (&known.files.elf, known.files.failure) {
            _ if !self.is_live() => false,
            // A program that is rebuilt in place is then mapped anew.
            (Some(_), _) if placed.since_ns < known.checked_ns.get() => false,
            (Some(file), _) => {
                known.checked_ns.set(monotonic_ns());
                file.version() != known.version
            }
            (None, Some(Cause::Stalled)) => self.stalls.age(known.files.device).is_none(),
            (None, Some(Cause::OverTime | Cause::OverMemory | Cause::Crashed)) => false,
            // The first process to run a file may have gone before it could be opened, and a later one be alive.
            (None, None | Some(Cause::NotStarted)) => {
                space.is_alive() && known.tried.replace(space.id) != space.id
            }
        }
    }

    /// Whether what is known of the binary may get better when its file system answers again.
    pub fn is_stalled(&mut self, id: BinaryId) -> bool {
        self.by_id.get(&id).is_some_and(|opened| {
            opened.files.failure == Some(Cause::Stalled)
                || (opened.files.elf.is_some() && self.stalls.age(opened.files.device).is_some())
        })
    }

    /// Takes in a recording's binary, if a local file has its build id.
    pub fn adopt(&mut self, id: BinaryId, definition: &Binary) {
        let digits = definition.build_id.as_deref().unwrap_or_default();
        let build_id: Option<Vec<u8>> = (0..digits.len() / 2)
            .map(|at| u8::from_str_radix(digits.get(at * 2..at * 2 + 2)?, 16).ok())
            .collect();
        let (Some(build_id), BinaryKind::Elf) = (build_id, definition.kind) else { return };
        let path = Path::new(&*definition.path);
        let found = self.open(path, 0, Some(self.by_build_id(path, build_id))).ok();
        let files = BinaryFiles { definition: definition.clone(), ..BinaryFiles::default() };
        self.by_id.insert(id, Rc::new(Opened::new(id, files, found)));
    }

    fn by_build_id(&self, path: &Path, build_id: Vec<u8>) -> Place {
        Place::ByBuildId { path: path.into(), build_id, debug_dirs: self.debug_dirs.clone() }
    }

    /// The error is the worker's failure, if it was that.
    fn open(&mut self, path: &Path, device: u64, place: Option<Place>) -> Result<Found, Option<Cause>> {
        log::info!("{}: looking for the binary", path.display());
        let Some(place) = place else {
            log::info!("  the input has no build id for it");
            return Err(None);
        };
        // Binaries may use half of the descriptors. Events and `/proc` need the rest.
        if getrlimit(Resource::Nofile).current.is_some_and(|limit| self.by_id.len() as u64 > limit / 2) {
            log::info!("  too many files are open; raise `ulimit -n`");
            return Err(None);
        }
        match self.request(device, Request::Open(place), |_| {}) {
            Ok(Some(Reply::Found(found))) => Ok(found),
            Ok(_) => Err(None),
            Err(cause) => {
                log::info!("  it {cause}");
                Err(Some(cause))
            }
        }
    }

    fn request(
        &mut self,
        device: u64,
        request: Request,
        mut charge: impl FnMut(Duration),
    ) -> Result<Option<Reply>, Cause> {
        if self.stalls.age(device).is_some() {
            return Err(Cause::Stalled);
        }
        let [max_ran, max_blocked] =
            if self.is_live() && !self.is_before_launch { LIVE_LIMITS } else { PATIENT_LIMITS };
        let (mut ran, mut blocked) = (Duration::ZERO, Duration::ZERO);
        let objection = |progress: Progress| {
            charge(progress.ran + progress.blocked);
            (ran, blocked) = (ran + progress.ran, blocked + progress.blocked);
            if blocked >= max_blocked {
                Some(Cause::Stalled)
            } else {
                (ran >= max_ran).then_some(Cause::OverTime)
            }
        };
        self.reader.ask(request, objection).map_err(|failure| {
            let cause = failure.cause;
            self.stalls.note(device, failure);
            cause
        })
    }

    fn ask_and_charge(
        &mut self,
        binary: BinaryId,
        question: Question,
        charge: impl FnMut(Duration),
    ) -> Option<Reply> {
        let opened = self.by_id.get(&binary).filter(|opened| !opened.is_unreadable.get())?.clone();
        let request = Request::Ask(binary, opened.files.elf.clone()?, question);
        match self.request(opened.files.device, request, charge) {
            Ok(reply) => reply,
            Err(Cause::Stalled | Cause::NotStarted) => None,
            Err(cause) => {
                log::info!("{} {cause}, so its code is decoded from memory", opened.files.definition.path);
                opened.is_unreadable.set(true);
                None
            }
        }
    }

    /// All that a namer needs to find the names, on any thread.
    pub fn naming_request(&mut self, tables: &Tables, wanted: &Wanted) -> symbols::Request {
        let with_code = |&(variable, site): &(Location, SiteId)| (variable, tables.sites[site].code);
        let mut request = symbols::Request {
            sites: wanted.sites.iter().map(|id| (*id, tables.sites[*id].clone())).collect(),
            variables: wanted.variables.iter().map(with_code).collect(),
            objects: wanted.objects.iter().map(|id| (*id, tables.objects[*id].clone())).collect(),
            ..symbols::Request::default()
        };
        request.sort();
        let locations: Vec<Location> = request.locations().collect();
        for location in locations {
            request.binaries.entry(location.binary).or_insert_with(|| self.files_of(location.binary, tables));
            request
                .jit_samples
                .extend(self.rewrites.first_sample_at(location).map(|sample| (location, sample)));
        }
        request
    }

    fn files_of(&mut self, binary: BinaryId, tables: &Tables) -> BinaryFiles {
        let Some(Opened { files, names_itself, .. }) = self.by_id.get(&binary).map(Rc::as_ref) else {
            return BinaryFiles { definition: tables.binaries[binary].clone(), ..BinaryFiles::default() };
        };
        let is_stalled = files.device != 0 && self.stalls.age(files.device) >= Some(MIN_LASTING_STALL);
        BinaryFiles { is_stalled, names_itself: names_itself.get(), ..files.clone() }
    }
}
