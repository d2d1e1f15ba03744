//! Loads the BPF object, and runs its on-demand programs.

use std::io::{ErrorKind, Read};
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use aya::maps::{Map, MapData, RingBuf};
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{Iter, PerfEvent, Program, RawTracePoint, RawTracePointRunOptions, TestRun, UProbe};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use physaddr_common::abi::{
    CPU_BYTES, Config, Control, CpuState, MAILBOX_WORDS, Mailbox, Offsets, RECENT_TASKS, TABLE_SETS,
    Translation,
};
use physaddr_common::arch::is_kernel;
use physaddr_common::skip::Skip;
use physaddr_common::walk::Leaf;
use rustix::process::{Resource, getrlimit};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::hook::Hook;
use crate::machine::{Root, btf, capabilities};
use crate::sys::memory::SharedWords;

const BASIC_PROGRAMS: [&str; 3] = ["peek", "walk_from", "drain"];

pub type Page = [u8; 4096];

/// The sizes of the maps that vary.
pub struct Sizes {
    pub cpus: u32,
    pub ring_bytes: u32,
    pub recipe_words: u32,
    pub target_words: u32,
    pub calls: u32,
}

pub struct Programs {
    ebpf: Ebpf,
    pub offsets: Offsets,
    pub control: SharedWords,
    pub(super) mailbox: SharedWords,
    cpus: SharedWords,
    /// As it was loaded.
    object: Vec<[u32; 2]>,
    pub hooks: Vec<Hook>,
    logger: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
    /// What `peek` has copied out of the kernel.
    pub peeked_bytes: std::cell::Cell<u64>,
}

fn is_jit_off() -> bool {
    Root::host().text("proc/sys/net/core/bpf_jit_enable").is_some_and(|setting| setting == "0")
}

/// The verifier's log runs to pages, so it goes to `-v` and the user gets the cause.
fn refusal(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error: anyhow::Error = error.into();
    log::info!("{error:#}");
    let last = error.root_cause().to_string();
    let errno = error.root_cause().downcast_ref::<std::io::Error>().and_then(std::io::Error::raw_os_error);
    let is_locked_memory_limited = btf::host_types().is_ok_and(|types| types.are_maps_locked)
        && getrlimit(Resource::Memlock).current.is_some();
    match errno {
        Some(libc::ENOMEM) => anyhow!(
            "out of memory for the BPF maps; raise `ulimit -v`, or lower --recipe-memory and --ring-size"
        ),
        Some(libc::EPERM) if is_locked_memory_limited => anyhow!(
            "this kernel counts BPF maps as locked memory, which is limited; raise `ulimit -l`, or add CAP_SYS_RESOURCE"
        ),
        // arm64's JIT inlines some helpers, and the interpreter cannot stand in for it.
        Some(libc::EINVAL) if is_jit_off() => {
            anyhow!("this kernel needs its BPF JIT, which is off; run `sysctl net.core.bpf_jit_enable=1`")
        }
        _ => {
            let fix = capabilities::refusal_cause(&Root::host())
                .unwrap_or("run `physaddr doctor`, or add -v for the kernel's own words");
            let cause = last.lines().next().unwrap_or_default();
            anyhow!("the kernel refused physaddr's BPF program ({cause}): {fix}")
        }
    }
}

impl Programs {
    /// Fills in the configuration's architecture and offsets. The `expected` programs are verified side by side, and any
    /// others when they are first used.
    pub fn load(mut config: Config, sizes: &Sizes, expected: &[&str]) -> Result<Self> {
        if let Some(obstacle) = capabilities::sampling_obstacle() {
            return Err(anyhow!(obstacle));
        }
        crate::sys::inherited::raise_limits();
        config.arch = crate::isa::host_arch() as u32;
        let types = btf::host_types()?;
        config.offsets = types.offsets;
        // A kernel that has the cast may still refuse it to this kind of program.
        match Self::load_with(types.cast, config, sizes, expected) {
            Err(_) if types.cast.is_some() => Self::load_with(None, config, sizes, expected),
            outcome => outcome,
        }
    }

    fn load_with(
        cast: Option<btf::Cast>,
        mut config: Config,
        sizes: &Sizes,
        expected: &[&str],
    ) -> Result<Self> {
        log::info!("reading kernel memory {}", if cast.is_some() { "directly" } else { "through a helper" });
        config.word_type = cast.map_or(0, |cast| cast.word_type);
        let is_logging = log::log_enabled!(log::Level::Debug);
        let log_level: &u8 = if is_logging { &(aya_log::Level::Debug as u8) } else { &0 };
        let object = super::object::configured(&config, cast.map(|cast| cast.function));
        let mut ebpf = plain_loader()
            .verifier_log_level(VerifierLogLevel::DEBUG | VerifierLogLevel::STATS)
            .override_global(aya_log::LEVEL, log_level, true)
            .map_max_entries("CPUS", sizes.cpus)
            .map_max_entries("TABLE", sizes.cpus * TABLE_SETS)
            .map_max_entries("RING", sizes.ring_bytes)
            .map_max_entries("RECIPES", sizes.recipe_words)
            .map_max_entries("TARGETS", sizes.target_words)
            .map_max_entries("CALLS", sizes.calls)
            .load(object.as_bytes())
            .map_err(refusal)?;
        verify_together(&mut ebpf, &[expected, &BASIC_PROGRAMS].concat());
        let mut programs = Self {
            logger: if is_logging { aya_log::EbpfLogger::init(&mut ebpf).ok() } else { None },
            control: share(&ebpf, "CONTROL", size_of::<Control>())?,
            mailbox: share(&ebpf, "MAILBOX", size_of::<Mailbox>())?,
            cpus: share(&ebpf, "CPUS", sizes.cpus as usize * CPU_BYTES)?,
            offsets: config.offsets,
            peeked_bytes: 0.into(),
            hooks: Vec::new(),
            object,
            ebpf,
        };
        for name in BASIC_PROGRAMS {
            programs.load_raw(name)?;
        }
        super::calibration::calibrate(&programs).inspect_err(|_| programs.flush_log())?;
        Ok(programs)
    }

    pub fn flush_log(&mut self) {
        self.logger.iter_mut().for_each(aya_log::EbpfLogger::flush);
    }

    pub fn share(&self, name: &str, bytes: usize) -> Result<SharedWords> {
        share(&self.ebpf, name, bytes)
    }

    /// The map stays here too, for the programs that are linked later.
    pub fn ring(&self, name: &str) -> Result<RingBuf<MapData>> {
        let Some(Map::RingBuf(map)) = self.ebpf.map(name) else { return Err(anyhow!(missing(name))) };
        Map::RingBuf(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?).try_into().map_err(refusal)
    }

    fn program(&mut self, name: &str) -> Result<&mut Program> {
        self.ebpf.program_mut(name).with_context(|| missing(name))
    }

    pub fn load_raw(&mut self, name: &str) -> Result<&mut RawTracePoint> {
        let program: &mut RawTracePoint = self.program(name)?.try_into()?;
        if program.fd().is_err() {
            program.load().map_err(refusal)?;
        }
        Ok(program)
    }

    /// For the rest of the run.
    pub fn hook(&mut self, name: &str, tracepoint: &str) -> Result<Hook> {
        self.load_raw(name)?.attach(tracepoint).map_err(refusal)?;
        self.count_misses(name)
    }

    /// Until the link is dropped.
    pub fn link(&mut self, name: &str, tracepoint: &str) -> Result<RawTracePointLink> {
        let program = self.load_raw(name)?;
        let link = program.attach(tracepoint).map_err(refusal)?;
        Ok(program.take_link(link)?)
    }

    pub fn count_misses(&mut self, name: &str) -> Result<Hook> {
        let hook = Hook::new(self.load_raw(name)?.fd()?.as_fd().try_clone_to_owned()?);
        self.hooks.push(hook.clone());
        Ok(hook)
    }

    pub fn sampler(&mut self, name: &str) -> Result<OwnedFd> {
        let program: &mut PerfEvent = self.program(name)?.try_into()?;
        if program.fd().is_err() {
            program.load().map_err(refusal)?;
        }
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    pub fn uprobe(&mut self, name: &str) -> Result<OwnedFd> {
        let program: &mut UProbe = self.program(name)?.try_into()?;
        program.load().map_err(refusal)?;
        Ok(program.fd()?.as_fd().try_clone_to_owned()?)
    }

    /// The same programs for [`crate::sys::bpf::link_uprobes`], which aya 0.14 cannot load them for.
    pub fn for_uprobe_links(&self, names: &[&str]) -> Result<Vec<OwnedFd>> {
        let mut object = aya_obj::Object::parse(self.object.as_bytes())?;
        let maps = std::mem::take(&mut object.maps);
        let sections = object.functions.keys().map(|(section, _)| *section).collect();
        let fd_of = |name: &str| match self.ebpf.map(name) {
            Some(Map::Array(map) | Map::LruHashMap(map) | Map::RingBuf(map)) => map.fd().as_fd().as_raw_fd(),
            // Only other programs use it.
            _ => -1,
        };
        object.relocate_maps(maps.iter().map(|(name, map)| (name.as_str(), fd_of(name), map)), &sections)?;
        object.relocate_calls(&sections)?;
        let load = |name: &&str| {
            let program = object.programs.get(*name).with_context(|| missing(name))?;
            let function = object.functions.get(&program.function_key()).with_context(|| missing(name))?;
            Ok(crate::sys::bpf::load_for_uprobe_links(&function.instructions, &program.license)?)
        };
        names.iter().map(load).collect()
    }

    /// `None` if it could not run, as on a CPU that is offline.
    pub fn run(&self, name: &str, arguments: [u64; 2], cpu: Option<u32>) -> Option<u32> {
        let program: &RawTracePoint = self.ebpf.program(name)?.try_into().ok()?;
        let mut options = RawTracePointRunOptions { cpu, ..RawTracePointRunOptions::new() };
        options.args[..2].copy_from_slice(&arguments);
        program.test_run(options).ok().map(|result| result.return_value)
    }

    pub fn cpu_state(&self, cpu: u32) -> CpuState {
        self.cpus.read(cpu as usize * CPU_BYTES)
    }

    pub fn cpu_states(&self) -> impl Iterator<Item = CpuState> {
        (0..self.cpus.words().len() * 8 / CPU_BYTES).map(|cpu| self.cpu_state(cpu as u32))
    }

    pub fn end_rest(&self, cpu: u32) {
        self.cpus.write(cpu as usize * CPU_BYTES + offset_of!(CpuState, is_resting), &0u64);
    }

    /// Kernel memory: whole words, and at most a mailbox of them. The caller must know that it is RAM and in use.
    pub fn peek<T: FromBytes + IntoBytes>(&self, address: u64) -> Option<T> {
        self.run("peek", [address, size_of::<T>() as u64], None).filter(|status| *status == 0)?;
        self.peeked_bytes.update(|bytes| bytes + size_of::<T>() as u64);
        Some(self.mailbox.read(offset_of!(Mailbox, words)))
    }

    /// The 4K at `address`, if they are RAM. `root` is the kernel's pointer to a task's top table, or 0 for the kernel's
    /// own memory. A task's pointers never lead into the kernel.
    pub fn peek_page(&self, root: u64, address: u64) -> Option<Page> {
        if is_kernel(address) != (root == 0) {
            return None;
        }
        let leaf = self.walk_from(root, address).ok().filter(|leaf| leaf.is_ram)?;
        // The direct map need not hold kernel code.
        if root == 0 { self.peek(address) } else { self.peek_frame(leaf.phys >> 12) }
    }

    /// A frame that a walk has shown to be RAM, through the direct map. That faults nothing in, and needs no access to
    /// the memory's owner.
    pub fn peek_frame(&self, frame: u64) -> Option<Page> {
        self.peek(self.direct_map().wrapping_add(frame << 12))
    }

    pub fn direct_map(&self) -> u64 {
        self.control.read(offset_of!(Control, user.direct_map))
    }

    /// The kernel's pointer to this thread.
    pub fn own_task(&self) -> Option<u64> {
        self.run("peek", [0, 0], None)?;
        Some(self.mailbox.read(offset_of!(Mailbox, task)))
    }

    /// The kernel's pointer to the task from which all others descend. It lies in the kernel's image.
    pub fn init_task(&self) -> Option<u64> {
        let parent = |task: &u64| {
            self.peek::<u64>(task.wrapping_add(self.offsets.task_real_parent.into()))
                .filter(|parent| parent != task)
        };
        std::iter::successors(self.own_task(), parent).take(10_000).last()
    }

    /// The kernel's pointer to a thread that was sampled in its code. It may have ended, or be another thread by now.
    pub fn recent_task(&self, tid: u32) -> u64 {
        self.control.read(offset_of!(Control, tasks) + tid as usize % RECENT_TASKS * 8)
    }

    fn post(&self, pid: u32, addresses: &[u64]) {
        let questions = addresses.iter().flat_map(|address| [*address, Skip::NoAddressSpace as u64]);
        self.mailbox.write(offset_of!(Mailbox, pid), &u64::from(pid));
        self.mailbox.write(offset_of!(Mailbox, addresses), &(addresses.len() as u64));
        self.mailbox.write(offset_of!(Mailbox, task), &0u64);
        self.mailbox.write(offset_of!(Mailbox, words), questions.collect::<Vec<u64>>().as_slice());
    }

    fn answer(&self, index: usize) -> Result<Leaf, Skip> {
        let found: Translation = self.mailbox.read(offset_of!(Mailbox, words) + index * 16 + 8);
        match found.skip() {
            0 => {
                Ok(Leaf { phys: found.phys(), page_shift: found.page_shift().into(), is_ram: found.is_ram() })
            }
            skip => Err(Skip::from_code(skip).unwrap_or(Skip::Unreadable)),
        }
    }

    /// The sampler's own walk, through the user tables at the kernel pointer `root`.
    pub fn walk_from(&self, root: u64, address: u64) -> Result<Leaf, Skip> {
        self.post(0, &[address]);
        self.run("walk_from", [root, 0], None).ok_or(Skip::Unreadable)?;
        self.answer(0)
    }

    /// The same walk in a process that need not be running.
    pub fn walk_process(&mut self, pid: u32, addresses: &[u64]) -> Result<Vec<Result<Leaf, Skip>>> {
        let mut answers = Vec::new();
        for batch in addresses.chunks(MAILBOX_WORDS / 2) {
            self.post(pid, batch);
            let program: &mut Iter = self.program("walk_task")?.try_into()?;
            if program.fd().is_err() {
                program.load("task", &aya::Btf::from_sys_fs()?).map_err(refusal)?;
            }
            let link = program.attach().map_err(refusal)?;
            let mut tasks = program.take_link(link)?.into_file().map_err(refusal)?;
            // The kernel gives up after a million tasks with no output, and goes on when asked again.
            while tasks.read(&mut [0; 8]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {}
            let was_found = self.mailbox.read::<u64>(offset_of!(Mailbox, task)) != 0;
            for (index, address) in batch.iter().enumerate() {
                // A kernel thread has no address space, but its kernel addresses still translate.
                answers.push(if was_found { self.answer(index) } else { self.walk_from(0, *address) });
            }
        }
        Ok(answers)
    }

    pub fn without_sampling() -> Result<Self> {
        let sizes = Sizes { cpus: 1, ring_bytes: 1 << 16, recipe_words: 1, target_words: 1, calls: 1 };
        Self::load(Config::new_zeroed(), &sizes, &[])
    }
}

/// aya parses the kernel's BTF for each new loader, and cannot be told not to. The programs need none of that, and it takes
/// 25 MB and a fifth of a short run. It does without if it cannot open the file.
fn plain_loader() -> EbpfLoader<'static> {
    let mut loader = crate::sys::process::without_files(EbpfLoader::new).unwrap_or_default();
    loader.btf(None);
    loader
}

/// A sampler takes longer to verify than all the others, so it gets a thread. A program that fails here is tried again
/// when it is used, which gives the reason.
fn verify_together(ebpf: &mut Ebpf, names: &[&str]) {
    std::thread::scope(|scope| {
        let mut others: Vec<&mut RawTracePoint> = Vec::new();
        for (_, program) in ebpf.programs_mut().filter(|(name, _)| names.contains(name)) {
            match program {
                Program::PerfEvent(sampler) => {
                    drop(std::thread::Builder::new().spawn_scoped(scope, || sampler.load()))
                }
                Program::RawTracePoint(other) => others.push(other),
                _ => {}
            }
        }
        others.into_iter().for_each(|other| drop(other.load()));
        super::calibration::prepare();
    });
}

fn missing(name: &str) -> String {
    format!("the BPF object lacks {name}; rebuild it with `cargo xtask bpf`")
}

fn share(ebpf: &Ebpf, name: &str, bytes: usize) -> Result<SharedWords> {
    let Some(Map::Array(map)) = ebpf.map(name) else { return Err(anyhow!(missing(name))) };
    SharedWords::of(map.fd().as_fd(), bytes).map_err(refusal)
}
