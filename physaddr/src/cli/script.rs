use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Status;
use super::options::{DebugArgs, SamplingArgs, TargetArgs, flatten};
use super::present::command_status;
use crate::capture::plan::{CommandStreams, Plan};
use crate::driver::input::FileInput;
use crate::driver::output::cannot_write;
use crate::driver::sampling::Sampling;
use crate::driver::{block_on, say, warn};
use crate::model::chunk::Chunk;
use crate::model::event::Kind;
use crate::model::facts::Run;
use crate::model::tables::Tables;
use crate::profile::filter::Filter;
use crate::view::script;

/// An endless run forgets its definitions this often, so that its memory stays flat.
const CHUNKS_PER_RESTART: u32 = 100;

#[derive(clap::Args)]
#[command(
    after_help = "Without -d, -i or a command, script runs until Ctrl-C. The totals go to stderr at the end."
)]
pub struct Args {
    /// Read a recording or a perf.data; - is stdin. -p and -C filter it
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["SamplingArgs", "command", "all", "tid", "cgroup", "container", "all_user", "all_kernel"])]
    input: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
}

#[derive(Default)]
struct Printer {
    tables: Tables,
    filter: Filter,
    translated: u64,
    skipped: u64,
    lost: u64,
}

impl Printer {
    /// A slow reader blocks this, and the kernel then counts what it cannot send. False once the reader has gone.
    fn print(&mut self, run: &Run, chunk: &Chunk) -> Result<bool> {
        warn(&chunk.warnings);
        self.tables.define(chunk);
        self.lost = self.lost.saturating_add(chunk.lost);
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let written = chunk.events.iter().try_for_each(|event| match &event.kind {
            Kind::Sample(sample) if sample.samples > 0 && self.filter.takes_task(event, &self.tables) => {
                let total =
                    if sample.address.skip().is_some() { &mut self.skipped } else { &mut self.translated };
                *total += u64::from(sample.samples);
                script::write(&mut out, run, &self.tables, event, sample)
            }
            _ => Ok(()),
        });
        match written.and_then(|()| out.flush()) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            Err(error) => Err(cannot_write(Path::new("the output"), &error)),
        }
    }
}

pub fn run(args: Args) -> Result<Status> {
    if args.sampling.allocations {
        anyhow::bail!(crate::Usage(
            "script prints no names, so it has no use for --allocations; give that to top or record".into()
        ));
    }
    if args.sampling.waits {
        anyhow::bail!(crate::Usage(
            "script prints samples, and a wait is none; give --waits to top or record".into()
        ));
    }
    let mut printer = Printer::default();
    let mut command = None;
    let is_complete = if let Some(path) = &args.input {
        printer.filter =
            Filter { pids: flatten(&args.target.pid), cpus: flatten(&args.target.cpu), ..Filter::default() };
        let mut input = FileInput::open(path, &[])?;
        loop {
            let Some(chunk) = input.next_chunk()? else { break true };
            if !printer.print(input.run(), &chunk)? {
                break false;
            }
        }
    } else {
        block_on(async {
            let plan = args.sampling.plan(&args.target, &DebugArgs::default(), CommandStreams::Stderr)?;
            let mut sampling = Sampling::start(Plan { wants_names: false, ..plan }, args.sampling.duration)?;
            for number in (0..CHUNKS_PER_RESTART).cycle() {
                let Some(chunk) = sampling.next().await else { break };
                if !printer.print(&sampling.capture.run, &chunk)? {
                    return Ok(false);
                }
                command = chunk.command;
                if number == 0 {
                    sampling.capture.restart_definitions();
                    printer.tables = Tables::default();
                }
            }
            Ok(true)
        })?
    };
    if is_complete {
        let Printer { translated, skipped, lost, .. } = printer;
        let samples = translated + skipped;
        say(&format!("{samples} samples: {translated} translated, {skipped} skipped, {lost} lost"));
    }
    Ok(command_status(command.as_ref()).unwrap_or(Status::Done))
}
