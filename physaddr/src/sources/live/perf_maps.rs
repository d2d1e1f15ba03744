//! Names each window's JIT code by its perf map, and charges an interpreter's samples to the functions of its script.

use std::mem::offset_of;
use std::sync::Arc;
use std::time::Duration;

use physaddr_common::abi::{Control, Count, SCRIPT_WORDS, script_bit};
use rustc_hash::{FxHashMap, FxHashSet};

use super::unwind::stacks::Stacks;
use crate::capture::programs::Programs;
use crate::model::address::VirtAddr;
use crate::model::chunk::{BinaryId, Location, ProcessId, ScriptCaller, SiteId, ThreadId};
use crate::model::event::{Event, Kind, Sample};
use crate::runtime::script::{self, Interpreter, Listing};
use crate::sources::attribute::{Attributor, Catalog};
use crate::sources::binaries::Binaries;
use crate::symbols::perf_map::DatedEntry;
use crate::sys::credit::Credit;
use crate::sys::monotonic_ns;
use crate::tasks::spaces::Space;

const CREDIT: Duration = Duration::from_millis(200);
/// A runtime makes its map as it starts. One that has none is asked again ever more seldom.
const MIN_RETRY_NS: u64 = 5_000_000;
const MAX_RETRY_NS: u64 = 5_000_000_000;
/// With no map after this long, it was started without its flag.
const START_NS: u64 = 300_000_000;

struct Process {
    pid: u32,
    first_seen_ns: u64,
    /// When the code that was searched for an interpreter had last changed.
    searched_ns: Option<u64>,
    interpreter: Option<&'static Interpreter>,
    has_map: bool,
    /// Without one, when to look again.
    retry_ns: u64,
}

impl Process {
    /// Says whether it has a map, and looks for one if that is due.
    fn find_map(&mut self, space: &Space, binaries: &mut Binaries, credit: &mut Credit) -> bool {
        if self.has_map {
            return true;
        }
        let now_ns: u64 = monotonic_ns();
        if now_ns >= self.retry_ns && credit.left().is_some() {
            self.retry_ns = now_ns + ((now_ns - self.first_seen_ns) / 2).clamp(MIN_RETRY_NS, MAX_RETRY_NS);
            self.has_map = binaries.has_perf_map(space, credit);
        }
        self.has_map
    }

    fn runs_script(&self) -> bool {
        self.interpreter.is_some() && self.has_map
    }
}

pub struct PerfMaps {
    processes: FxHashMap<ProcessId, Process>,
    /// Faults and watchpoints come too often for a stack each.
    wants_stacks: bool,
    credit: Credit,
}

/// A process's entries at the end of one window.
struct Entries(FxHashMap<VirtAddr, DatedEntry>);

impl Entries {
    fn read(
        jit: BinaryId,
        mut addresses: Vec<VirtAddr>,
        binaries: &mut Binaries,
        credit: &mut Credit,
    ) -> Option<Self> {
        credit.left()?;
        addresses.sort_unstable();
        addresses.dedup();
        let entries = binaries.map_entries(jit, addresses.clone(), credit)?;
        Some(Self(addresses.into_iter().zip(entries).filter_map(|(at, entry)| Some((at, entry?))).collect()))
    }

    /// The entry that held from `time_ns` until now, unless the code was seen to change apart from it.
    fn held_since(&self, code: Location, time_ns: u64, catalog: &Catalog) -> Option<&Arc<str>> {
        let entry: &DatedEntry = self.0.get(&code.address)?;
        let history = catalog.binaries.rewrites.sample_at(code, time_ns);
        let is_doubtful: bool = time_ns < entry.certain_since_ns
            || history.is_some_and(|own| own.may_be_misnamed(entry.written_ns));
        (!is_doubtful).then_some(&entry.name)
    }
}

impl PerfMaps {
    pub fn new(wants_stacks: bool) -> Self {
        Self { processes: FxHashMap::default(), wants_stacks, credit: Credit::new(CREDIT) }
    }

    /// Looks for interpreters among the processes of these samples, and has the kernel send the stacks of those with a map.
    pub fn notice<'a>(
        &mut self,
        counts: impl Iterator<Item = &'a Count>,
        attributor: &mut Attributor,
        programs: &Programs,
    ) {
        let now_ns: u64 = monotonic_ns();
        for count in counts.filter(|count| count.key.tables() != 0) {
            let space: &Space = attributor.spaces.at(count.key.pid, count.first_ns);
            let process = self.processes.entry(space.id).or_insert(Process {
                pid: space.pid,
                first_seen_ns: now_ns,
                searched_ns: None,
                interpreter: None,
                has_map: false,
                retry_ns: 0,
            });
            let ran_script: bool = process.runs_script();
            if self.wants_stacks && process.searched_ns != Some(space.maps.code_changed_ns) {
                process.searched_ns = Some(space.maps.code_changed_ns);
                process.interpreter = script::detect(&space.loaded_files());
            }
            if process.interpreter.is_some() {
                process.find_map(space, &mut attributor.catalog.binaries, &mut self.credit);
            }
            if process.runs_script() != ran_script {
                self.ask_for_stacks(programs);
            }
        }
    }

    fn ask_for_stacks(&self, programs: &Programs) {
        let mut scripts: [u64; SCRIPT_WORDS] = [0; SCRIPT_WORDS];
        for (word, mask) in
            self.processes.values().filter(|own| own.runs_script()).map(|own| script_bit(own.pid))
        {
            scripts[word] |= mask;
        }
        programs.control.write(offset_of!(Control, scripts), &scripts);
    }

    /// Each event was made from the count at its position.
    pub fn describe(
        &mut self,
        counts: &[Count],
        events: &mut [Event],
        stacks: &mut Stacks,
        attributor: &mut Attributor,
        programs: &Programs,
    ) {
        self.notice(counts.iter(), attributor, programs);
        let mut by_process = FxHashMap::<ProcessId, Vec<(&Count, &mut Event)>>::default();
        for (count, event) in counts.iter().zip(events) {
            let process: ProcessId = attributor.spaces.at(count.key.pid, count.first_ns).id;
            by_process.entry(process).or_default().push((count, event));
        }
        for mut events in by_process.into_values() {
            let (first, _) = events[0];
            let space: &Space = attributor.spaces.at(first.key.pid, first.first_ns);
            self.describe_process(&mut events, stacks, space, &mut attributor.catalog);
        }
        let ended = self.processes.extract_if(|id, process| !attributor.spaces.is_alive(process.pid, *id));
        if ended.filter(|(_, process)| process.runs_script()).count() > 0 {
            self.ask_for_stacks(programs);
        }
    }

    fn describe_process(
        &mut self,
        events: &mut [(&Count, &mut Event)],
        stacks: &mut Stacks,
        space: &Space,
        catalog: &mut Catalog,
    ) {
        let Some(process) = self.processes.get_mut(&space.id) else { return };
        if let (Some(interpreter), false) = (process.interpreter, process.has_map) {
            let has_started: bool = monotonic_ns() > process.first_seen_ns + START_NS;
            return give_hint(has_started.then_some(interpreter.hint), events, stacks, catalog);
        }
        let interpreter: Option<&Interpreter> = process.interpreter;
        let frames_of = |count: &Count| if interpreter.is_some() { stacks.frames(count) } else { &[] };
        let mut addresses: Vec<VirtAddr> = Vec::new();
        for (count, event) in events.iter_mut() {
            addresses.extend(
                sites_of(event).filter_map(|site| catalog.jit_code_of(*site)).map(|code| code.address),
            );
            addresses.extend(frames_of(count).iter().map(|frame| frame.inside));
        }
        if addresses.is_empty() {
            return;
        }
        let jit = catalog.binaries.jit(space);
        if jit.names_itself.get() || !process.find_map(space, &mut catalog.binaries, &mut self.credit) {
            return;
        }
        let Some(entries) = Entries::read(jit.id, addresses, &mut catalog.binaries, &mut self.credit) else {
            return;
        };
        for (count, event) in events {
            // The stack starts in the callee, where there is one.
            for (depth, site) in sites_of(event).enumerate() {
                let own = catalog
                    .jit_code_of(*site)
                    .and_then(|code| entries.held_since(code, count.first_ns, catalog));
                if let Some(entry) = own {
                    *site = catalog.in_method(*site, entry.clone());
                }
                let frames = frames_of(count).iter().skip(depth).map(|frame| {
                    let code = Location { binary: jit.id, address: frame.inside };
                    match entries.held_since(code, count.first_ns, catalog) {
                        Some(entry) => Listing::Entry(entry),
                        None if frame.is_jit => Listing::Unknown,
                        None => Listing::Native,
                    }
                });
                if let Some(caller) = interpreter.and_then(|interpreter| interpreter.caller(frames)) {
                    *site = catalog.in_script(*site, caller);
                }
            }
        }
    }
}

/// The interrupted site if the access was the call that led to it, and then the access's own.
fn sites_of(event: &mut Event) -> impl Iterator<Item = &mut SiteId> {
    let callee: Option<&mut SiteId> = match &mut event.kind {
        Kind::Sample(Sample { callee, .. }) if *callee != SiteId(0) => Some(callee),
        _ => None,
    };
    callee.into_iter().chain([&mut event.site])
}

/// For the events of one process. A short stack is found by the site of its access, so that changes with them.
fn give_hint(
    hint: Option<&str>,
    events: &mut [(&Count, &mut Event)],
    stacks: &mut Stacks,
    catalog: &mut Catalog,
) {
    let caller = ScriptCaller::Hidden(hint.map(Arc::from));
    let threads: FxHashSet<ThreadId> = events.iter().map(|(_, event)| event.thread).collect();
    let samples = stacks.samples.iter_mut().filter(|sample| threads.contains(&sample.thread));
    for site in
        events.iter_mut().flat_map(|(_, event)| sites_of(event)).chain(samples.map(|sample| &mut sample.site))
    {
        *site = catalog.in_script(*site, caller.clone());
    }
}
