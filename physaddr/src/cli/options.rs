//! The groups of flags that several commands share.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use physaddr_common::abi::MAX_CGROUPS;

use super::parse::{self, ChannelMasks, Globs, Numbers};
use crate::analysis::sharing::Verdict;
use crate::capture::plan::{CommandStreams, Plan, Rate, SourceChoice, StandIn, Target};
use crate::driver::input;
use crate::driver::output::Output;
use crate::gate::Limit;
use crate::machine::{Root, cgroups, docker};
use crate::model::address::PhysAddr;
use crate::model::facts::MemoryKind;
use crate::report::By;
use crate::view::{Format, json};

pub fn flatten(lists: &[Numbers]) -> Vec<u32> {
    BTreeSet::from_iter(lists.iter().flat_map(|list| list.0.iter().copied())).into_iter().collect()
}

#[derive(Args)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// The whole machine (the default without a command)
    #[arg(short, long, alias = "all-cpus", group = "what")]
    pub all: bool,
    /// These processes and their descendants, present and future
    #[arg(short, long, value_name = "PID[,PID]", value_parser = parse::ids, group = "what")]
    pub pid: Vec<Numbers>,
    /// These threads
    #[arg(short, long, value_name = "TID[,TID]", value_parser = parse::ids, group = "what")]
    pub tid: Vec<Numbers>,
    /// A cgroup and those below it
    #[arg(short = 'G', long, value_name = "PATH", group = "what")]
    pub cgroup: Vec<String>,
    /// Containers, each by its Docker name or a unique prefix of its id
    #[arg(long, value_name = "NAME|ID[,…]", value_delimiter = ',', group = "what")]
    pub container: Vec<String>,
    /// Leave descendants out
    #[arg(long)]
    no_inherit: bool,
    /// Only these CPUs, like 0-3,8
    #[arg(short = 'C', long, value_name = "CPUS", value_parser = parse::cpus)]
    pub cpu: Vec<Numbers>,
    /// Only user code
    #[arg(long, conflicts_with = "all_kernel")]
    pub all_user: bool,
    /// Only kernel code
    #[arg(long)]
    pub all_kernel: bool,
    /// A command to sample. After another target or -C, it only sets how long to sample
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

impl TargetArgs {
    /// What was meant by a COMMAND that is plainly none.
    fn mistaken_command(&self) -> Option<String> {
        let first = self.command.first()?.to_string_lossy();
        let path = std::env::var_os("PATH").unwrap_or_default();
        if !first.contains('/') && std::env::split_paths(&path).any(|folder| folder.join(&*first).is_file()) {
            return None;
        }
        if first == "-" || input::is_input(self.command[0].as_ref()) {
            return Some(format!(
                "{first} is an input, not a program; read it with `physaddr report {first}` or `physaddr script -i {first}`"
            ));
        }
        let words = self.command.iter().map(|word| word.to_string_lossy());
        let numbers = words.take_while(|word| parse::cpus(word).or(parse::ids(word)).is_ok());
        let numbers: String = Vec::from_iter(numbers).join(",");
        let lists = [("-p", &self.pid), ("-t", &self.tid), ("-C", &self.cpu)];
        let fix = match lists.into_iter().find(|(_, given)| !given.is_empty()) {
            _ if numbers.is_empty() => return None,
            Some((flag, given)) => {
                let given: Vec<String> = flatten(given).iter().map(u32::to_string).collect();
                format!("join the numbers with commas: {flag} {},{numbers}", given.join(","))
            }
            None => format!("for processes, give -p {numbers}"),
        };
        Some(format!("{first} would be run as a command; {fix}"))
    }

    pub fn plan(&self) -> Result<Plan> {
        if let Some(mistake) = self.mistaken_command() {
            anyhow::bail!(crate::Usage(mistake));
        }
        let root = Root::host();
        let by_path = self.cgroup.iter().map(|path| cgroups::find_cgroup(&root, path));
        let by_id = self.container.iter().map(|id| cgroups::find_container(&root, &docker::host(), id));
        let folders = by_path.chain(by_id).collect::<Result<Vec<_>>>()?;
        let target = match folders.len() as u32 {
            1..=MAX_CGROUPS => Target::Cgroups(folders),
            count if count > MAX_CGROUPS => anyhow::bail!(crate::Usage(format!(
                "at most {MAX_CGROUPS} cgroups can be sampled; give --cgroup a parent of them"
            ))),
            _ if !self.pid.is_empty() => Target::Processes(flatten(&self.pid)),
            _ if !self.tid.is_empty() => Target::Threads(flatten(&self.tid)),
            _ if self.all || self.command.is_empty() || !self.cpu.is_empty() => Target::Machine,
            _ => Target::Command,
        };
        Ok(Plan {
            target,
            inherit: !self.no_inherit,
            user: !self.all_kernel,
            kernel: !self.all_user,
            command: self.command.clone(),
            cpus: flatten(&self.cpu),
            ..Plan::default()
        })
    }
}

#[derive(Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// How long to sample, like 5, 500ms or 2m
    #[arg(short, long, value_name = "TIME", value_parser = parse::duration)]
    pub duration: Option<Duration>,
    /// Skip the start; a bare number is milliseconds
    #[arg(short = 'D', long, value_name = "TIME", value_parser = parse::delay)]
    delay: Option<Duration>,
    /// Where addresses come from
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    source: SourceChoice,
    /// Samples a second on each CPU [default: 397, and less past 32 CPUs]
    #[arg(short = 'F', long = "freq", value_name = "HZ", value_parser = parse::count, conflicts_with = "count")]
    frequency: Option<u64>,
    /// Sample every nth event; for the timer, every nth nanosecond [faults: 1]
    #[arg(short, long, value_name = "EVERY_NTH", value_parser = parse::count)]
    count: Option<u64>,
    /// The least load latency that PEBS or IBS samples [PEBS: 30]
    #[arg(long, value_name = "CYCLES", value_parser = parse::cycles)]
    ldlat: Option<u16>,
    /// How long the kernel gathers a count; 0 sends each sample
    #[arg(long, value_name = "TIME", value_parser = parse::window, default_value = "100ms")]
    window: Duration,
    /// Whole call stacks. They need no frame pointers
    #[arg(short = 'g', long = "stacks")]
    stacks: bool,
    /// Check the hot lines with watchpoints, which slows the target for moments
    #[arg(long)]
    confirm: bool,
    /// Trace the allocator, to say which call allocated heap data. Each of its calls then traps
    #[arg(long)]
    pub allocations: bool,
    /// Also time the waits on futexes, for --by lock. Each system call on the machine then passes a tracepoint
    #[arg(long)]
    pub waits: bool,
    /// For tests: run page faults beside the timer, in a PMU's place
    #[arg(long, hide = true)]
    faults_stand_in: Option<StandIn>,
    /// The ring buffer's size [default: by source and CPUs]
    #[arg(long, value_name = "SIZE", value_parser = parse::size_within::<64, 1024>)]
    ring_size: Option<u64>,
    /// Room for the timer's decoded code [default: 2M for each CPU, from 4M to 32M]
    #[arg(long, value_name = "SIZE", value_parser = parse::size_within::<256, 128>)]
    recipe_memory: Option<u64>,
}

impl SamplingArgs {
    pub fn plan(
        &self,
        target: &TargetArgs,
        debug: &DebugArgs,
        command_streams: CommandStreams,
    ) -> Result<Plan> {
        if self.confirm && self.source == SourceChoice::Faults {
            anyhow::bail!(crate::Usage(
                "--confirm needs hot lines, and faults show only first touches; use another --source".into()
            ));
        }
        let targeted = target.plan()?;
        if self.allocations && targeted.target == Target::Machine {
            anyhow::bail!(crate::Usage(
                "tracing allocations would slow every process; give a command, -p, --cgroup or --container"
                    .into()
            ));
        }
        Ok(Plan {
            command_streams,
            allocations: self.allocations,
            waits: self.waits,
            source: self.source,
            rate: self.frequency.map(Rate::Frequency).or(self.count.map(Rate::Period)),
            min_latency: self.ldlat,
            delay: self.delay.unwrap_or_default(),
            window: self.window,
            stacks: self.stacks,
            confirm: self.confirm,
            stand_in: self.faults_stand_in,
            debug_dirs: debug.debug_dir.clone(),
            ring_bytes: self.ring_size.map(|size| size as u32),
            recipe_bytes: self.recipe_memory.map(|size| size as u32),
            ..targeted
        })
    }
}

#[derive(Args, Default)]
pub struct DebugArgs {
    /// A folder of debug files or unstripped binaries, matched by build id
    #[arg(long, value_name = "DIR", value_parser = parse::folder)]
    pub debug_dir: Vec<PathBuf>,
}

#[derive(Args, Default)]
pub struct GateArgs {
    #[arg(help = format!("Exit with 3 on a diagnosis of at least PERCENT, or with 4 if the run could not tell. KIND is one of {}", parse::kinds()))]
    #[arg(long, value_name = "KIND[:PERCENT]", value_parser = parse::fail_on, value_delimiter = ',')]
    pub fail_on: Vec<Limit>,
    /// Names of data that --fail-on passes over; * and ? match
    #[arg(long, value_name = "GLOB[,GLOB]", value_parser = parse::globs)]
    ignore: Vec<Globs>,
}

impl GateArgs {
    pub fn ignore(&self) -> Vec<String> {
        self.ignore.iter().flat_map(|globs| globs.0.clone()).collect()
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "View")]
pub struct ViewArgs {
    /// What a row is [default: line. A table then leads with diagnoses, and is by type if no line stands out]
    #[arg(long, value_enum, value_name = "KEY", ignore_case = true)]
    pub by: Option<By>,
    /// How many rows, or `all`, which is 0 too [default: 20; 200 with --live; all for pprof]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse::rows)]
    pub rows: Option<usize>,
    /// Keep a view open in the terminal
    #[arg(long, conflicts_with_all = ["format", "output", "fail_on"])]
    pub live: bool,
    /// Only these physical addresses, as in /proc/iomem
    #[arg(long, value_name = "START-END", value_parser = parse::phys_range)]
    pub phys: Option<RangeInclusive<PhysAddr>>,
    /// Only memory on these NUMA nodes, like 0 or 0,2-3
    #[arg(long, value_name = "NODES", value_parser = parse::nodes)]
    pub node: Vec<Numbers>,
    /// Only this kind of memory
    #[arg(long, value_enum, value_name = "KIND", ignore_case = true)]
    pub memory: Option<MemoryKind>,
    /// Only lines with this verdict
    #[arg(long, value_enum, ignore_case = true)]
    pub verdict: Option<Verdict>,
    /// List each thread, and the detail of every row
    #[arg(long)]
    pub per_thread: bool,
    /// 128 covers adjacent-line prefetch [default: the machine's]
    #[arg(long, value_name = "64|128|256", value_parser = |text: &str| parse::one_of(text, [64, 128, 256]))]
    pub line_size: Option<u16>,
    /// The memory controller's hash, for --by channel, like 8^12,9^13
    #[arg(long, value_name = "BITS", value_parser = parse::channel_bits)]
    pub channel_bits: Option<ChannelMasks>,
    /// For physaddr and its workers together; cold lines are folded away to fit [default: 128M, or 1280M with -n 0]
    #[arg(long, value_name = "SIZE", value_parser = parse::size_within::<64, 65536>)]
    pub memory_limit: Option<u64>,
    /// The form of the output
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// Write to FILE, which is replaced only by a whole result
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub gate: GateArgs,
    #[command(flatten)]
    pub debug: DebugArgs,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum PlainFormat {
    #[default]
    Table,
    Json,
}

#[derive(Args)]
pub struct PlainOutputArgs {
    /// The form of the output
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: PlainFormat,
    /// Write to FILE
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

impl PlainOutputArgs {
    pub fn is_json(&self) -> bool {
        self.format == PlainFormat::Json
    }

    /// Writes `value` as JSON, or lets `table` show it.
    pub fn write(
        &self,
        value: &impl serde::Serialize,
        table: impl FnOnce(&mut dyn std::io::Write) -> std::io::Result<()>,
    ) -> Result<()> {
        self.write_to(Output::check(self.output.as_deref())?, value, table)
    }

    /// For an output that was checked before a long run.
    pub fn write_to(
        &self,
        output: Output,
        value: &impl serde::Serialize,
        table: impl FnOnce(&mut dyn std::io::Write) -> std::io::Result<()>,
    ) -> Result<()> {
        output.write(|out| match self.format {
            PlainFormat::Table => table(out),
            PlainFormat::Json => json::write(out, value),
        })
    }
}
