//! What to sample, and how.

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::model::address::VirtAddr;
use crate::model::facts::Run;

/// A verdict needs a few dozen probes, from any CPUs. So a large machine samples each less often, which also keeps
/// the stream within what one core can drain. The rates are primes, so as not to keep step with a target.
pub const fn default_frequency(cpus: usize) -> u64 {
    match cpus {
        0..=32 => 397,
        33..=128 => 199,
        _ => 101,
    }
}

/// More CPUs run more code in the same time.
pub fn default_recipe_bytes(cpus: usize) -> u32 {
    (cpus as u32 * 2).clamp(4, 32) << 20
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Target {
    #[default]
    Machine,
    Processes(Vec<u32>),
    Threads(Vec<u32>),
    Cgroups(Vec<PathBuf>),
    Command,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SourceChoice {
    /// The timer, with PEBS or IBS beside it if either works
    #[default]
    Auto,
    /// Intel's load and store sampling
    Pebs,
    /// AMD's instruction sampling
    Ibs,
    /// Addresses derived from interrupted instructions; needs no PMU
    Timer,
    /// Page faults: first touches, not heat
    Faults,
}

/// For tests: page faults run beside the timer, as a PMU would that behaves in this way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StandIn {
    Sound,
    /// It passes its trial, and then its events do not open.
    Refusing,
    /// It fires far too often, and gives random values.
    Nonsense,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Frequency(u64),
    Period(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Watchpoint {
    pub address: VirtAddr,
    pub bytes: u8,
    pub writes_only: bool,
}

#[derive(Clone, Debug)]
pub enum CommandStreams {
    Stdout,
    /// Our stdout carries data.
    Stderr,
    /// The live view has the terminal.
    Discard,
    /// Its input, output and errors.
    Given(Arc<[File; 3]>),
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub target: Target,
    pub inherit: bool,
    /// The target, or with another target what sets the length of the run.
    pub command: Vec<OsString>,
    pub command_streams: CommandStreams,
    /// Empty means all.
    pub cpus: Vec<u32>,
    pub user: bool,
    pub kernel: bool,
    pub source: SourceChoice,
    /// Takes the place of the source.
    pub watchpoint: Option<Watchpoint>,
    pub rate: Option<Rate>,
    pub min_latency: Option<u16>,
    pub delay: Duration,
    pub window: Duration,
    pub stacks: bool,
    pub confirm: bool,
    pub allocations: bool,
    pub waits: bool,
    /// Whether to read the memory around addresses, and the top of a stack now and then.
    pub wants_names: bool,
    pub stand_in: Option<StandIn>,
    pub debug_dirs: Vec<PathBuf>,
    pub ring_bytes: Option<u32>,
    pub recipe_bytes: Option<u32>,
}

impl Plan {
    /// Whether the kernel merges each window's samples. `--allocations` needs the time of every one.
    pub fn is_aggregated(&self) -> bool {
        !self.window.is_zero() && !self.allocations
    }

    /// With `--window 0` samples are not merged, but analysis still uses the default window.
    pub fn window_ns(&self) -> u64 {
        if self.window.is_zero() { Run::DEFAULT_WINDOW_NS } else { self.window.as_nanos() as u64 }
    }
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            target: Target::Machine,
            inherit: true,
            command: Vec::new(),
            command_streams: CommandStreams::Stdout,
            cpus: Vec::new(),
            user: true,
            kernel: true,
            source: SourceChoice::Auto,
            watchpoint: None,
            rate: None,
            min_latency: None,
            delay: Duration::ZERO,
            window: Duration::from_nanos(Run::DEFAULT_WINDOW_NS),
            stacks: false,
            confirm: false,
            allocations: false,
            waits: false,
            wants_names: true,
            stand_in: None,
            debug_dirs: Vec::new(),
            ring_bytes: None,
            recipe_bytes: None,
        }
    }
}
