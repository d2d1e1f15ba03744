//! Has a worker find names, and keeps it within its limits. A binary that it fails on is read less deeply next time.

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::process::{getpriority_process, setpriority_process};

use super::debuginfod::Debuginfod;
use super::program::{Depth, Restriction};
use super::reader::{Job, NameReader, Reply};
use super::{BinaryFiles, Request};
use crate::model::address::VirtAddr;
use crate::model::chunk::BinaryId;
use crate::model::names::Names;
use crate::sys::credit::Credit;
use crate::sys::worker::{Cause, Failure, Progress, Service, Stalls, Worker};

/// For each binary.
pub(super) const CREDIT: Duration = Duration::from_secs(10);
/// For the debug information of all binaries together.
pub(super) const SHARED_CREDIT: Duration = Duration::from_secs(30);
/// A worker that is stuck for this long has stalled. A disk that has spun down can take longer, but a run must end
/// soon after its time.
const PATIENCE: Duration = Duration::from_secs(1);
/// After this many stalls in one request, a folder of debug files or `/tmp` is taken to be the cause, and is left out.
const MAX_STALLS: u32 = 3;
/// A worker has physaddr's high priority, so that names come on a crowded machine. One that kept it for longer would
/// push a thread of the target off its CPU, and hide that thread's sharing.
const MAX_URGENT_TIME: Duration = Duration::from_millis(100);
/// A tenth of a CPU, beside one busy thread.
const YIELDING_NICE: i32 = 10;
/// A request is split into batches of this many names, so that a worker's failure repeats only one batch.
const MAX_BATCH: usize = 512;

pub struct Namer {
    worker: Worker<NameReader>,
    debug_dirs: Vec<OsString>,
    debuginfod: Debuginfod,
    restrictions: FxHashMap<BinaryId, Restriction>,
    credits: FxHashMap<BinaryId, Credit>,
    shared_credit: Credit,
    stalls: Stalls,
    requests: u64,
    stalls_in_request: u32,
    ran_in_request: Duration,
    has_yielded: bool,
    /// While this is set, a long request gives way to the target.
    pub is_sampling: Arc<AtomicBool>,
}

impl Namer {
    pub fn new(debug_dirs: &[PathBuf]) -> Self {
        Self {
            worker: Worker::default(),
            debug_dirs: debug_dirs.iter().map(OsString::from).collect(),
            debuginfod: Debuginfod::default(),
            restrictions: FxHashMap::default(),
            credits: FxHashMap::default(),
            shared_credit: Credit::new(SHARED_CREDIT),
            stalls: Stalls::default(),
            requests: 0,
            stalls_in_request: 0,
            ran_in_request: Duration::ZERO,
            has_yielded: false,
            is_sampling: Arc::default(),
        }
    }

    pub fn name(&mut self, request: &Request) -> Names {
        self.requests += 1;
        (self.stalls_in_request, self.ran_in_request) = (0, Duration::ZERO);
        let mut names = Names::default();
        for part in request.parts(MAX_BATCH) {
            names.extend(self.ask(&part, None).names);
        }
        names
    }

    /// The addresses in the binary of the variables and functions with this name.
    pub fn find(&mut self, binary: BinaryId, files: BinaryFiles, name: &str) -> Vec<Range<VirtAddr>> {
        let request = Request { binaries: [(binary, files)].into_iter().collect(), ..Request::default() };
        self.ask(&request, Some(name)).symbols
    }

    fn ask(&mut self, request: &Request, symbol: Option<&str>) -> Reply {
        loop {
            let job = self.job(request, symbol);
            let restrictions = job.restrictions.clone();
            self.shared_credit.left();
            self.credits.values_mut().for_each(|credit| _ = credit.left());
            let objection = |Progress { pid, subject, ran, blocked, stuck }: Progress| {
                self.ran_in_request += ran;
                if self.ran_in_request > MAX_URGENT_TIME || self.has_yielded {
                    self.has_yielded =
                        self.ran_in_request > MAX_URGENT_TIME && self.is_sampling.load(Relaxed);
                    let nice =
                        if self.has_yielded { YIELDING_NICE } else { getpriority_process(None).unwrap_or(0) };
                    // Without CAP_SYS_NICE it cannot rise again, which matters only on a crowded machine.
                    let _ = setpriority_process(Some(pid), nice);
                }
                let (binary, used) = (BinaryId(subject), ran + blocked);
                let has_own = self.credits.entry(binary).or_insert_with(|| Credit::new(CREDIT)).charge(used);
                let reads_dwarf = !restrictions.contains_key(&binary)
                    && request.binaries.get(&binary).is_some_and(|files| files.elf.is_some());
                let has_shared = !reads_dwarf || self.shared_credit.charge(used);
                if stuck >= PATIENCE {
                    Some(Cause::Stalled)
                } else {
                    (!has_own || !has_shared).then_some(Cause::OverTime)
                }
            };
            let failure = match self.worker.ask(job, objection) {
                Ok(reply) => {
                    let known = (self.debug_dirs.len(), self.debuginfod.is_missing);
                    self.debug_dirs
                        .extend(reply.missing_ids.iter().filter_map(|id| self.debuginfod.fetch(id)));
                    if known == (self.debug_dirs.len(), self.debuginfod.is_missing) {
                        return reply;
                    }
                    // The old one has read those binaries without their debug files.
                    self.worker = Worker::default();
                    continue;
                }
                Err(failure) => failure,
            };
            let (binary, cause) = (BinaryId(failure.subject), failure.cause);
            match request.binaries.get(&binary).filter(|_| failure.subject != 0) {
                Some(files) if restrictions.get(&binary).is_none_or(|old| old.depth != Depth::Nothing) => {
                    self.restrict(binary, files, failure);
                }
                // No file is to blame. With none to read, this process can give each site its binary's name itself.
                _ => return self.without_files(request, cause),
            }
        }
    }

    fn job(&mut self, request: &Request, symbol: Option<&str>) -> Job {
        let mut restrictions = FxHashMap::<BinaryId, Restriction>::default();
        for (binary, files) in &request.binaries {
            if files.is_stalled || (files.device != 0 && self.stalls.age(files.device).is_some()) {
                restrictions.insert(*binary, Restriction { depth: Depth::Nothing, cause: Cause::Stalled });
            } else if let Some(restriction) = self.restrictions.get(binary) {
                restrictions.insert(*binary, *restriction);
            }
        }
        Job {
            request: request.clone(),
            number: self.requests,
            is_own_files_only: self.stalls_in_request >= MAX_STALLS,
            restrictions,
            debug_dirs: self.debug_dirs.clone(),
            lacks_debuginfod: self.debuginfod.is_missing,
            symbol: symbol.map(str::to_owned),
        }
    }

    fn restrict(&mut self, binary: BinaryId, files: &BinaryFiles, failure: Failure) {
        let old: Option<Restriction> = self.restrictions.get(&binary).copied();
        let depth = Depth::after_failure(old.map(|old| old.depth), failure.cause);
        log::info!("{}: what was being read {}; {depth}", files.definition.path, failure.cause);
        self.restrictions.insert(binary, Restriction { depth, cause: failure.cause });
        // The next worker must read the others again, which is not their fault.
        self.credits.clear();
        self.stalls_in_request += u32::from(failure.cause == Cause::Stalled);
        // Until the last depth, it may have been a debug file's file system that stalled.
        self.stalls.note(if depth == Depth::Nothing { files.device } else { 0 }, failure);
    }

    fn without_files(&mut self, request: &Request, cause: Cause) -> Reply {
        let restrictions =
            request.binaries.keys().map(|binary| (*binary, Restriction { depth: Depth::Nothing, cause }));
        NameReader::default().answer(Job { restrictions: restrictions.collect(), ..self.job(request, None) })
    }
}
