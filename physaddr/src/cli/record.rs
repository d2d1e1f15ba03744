use std::path::PathBuf;

use anyhow::Result;

use super::Status;
use super::options::{DebugArgs, SamplingArgs, TargetArgs};
use super::present::command_status;
use crate::capture::plan::CommandStreams;
use crate::driver::output::means_stdout;
use crate::driver::recorder::Recorder;
use crate::driver::{block_on, once, say, warn};
use crate::profile::filter::Filter;
use crate::view::text::grouped;

#[derive(clap::Args)]
#[command(
    after_help = "Without -d or a command, record runs until Ctrl-C. An older FILE stays until the run has ended well; \
                        meanwhile the new one is FILE.partial."
)]
pub struct Args {
    /// The recording to write; - is stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    debug: DebugArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let command_streams =
        if means_stdout(&args.output) { CommandStreams::Stderr } else { CommandStreams::Stdout };
    let plan = args.sampling.plan(&args.target, &args.debug, command_streams)?;
    let mut recorder = Recorder::create(&args.output, &plan.debug_dirs)?;
    // The file has every count. This profile serves only the progress line and --confirm.
    let filter = Filter { memory_limit: 8 << 20, ..Filter::default() };
    let (profile, _) = block_on(once::gather(plan, args.sampling.duration, filter, Some(&mut recorder)))?;
    recorder.finish()?;
    warn(&profile.warnings);
    let (samples, path) = (grouped(profile.totals.samples()), args.output.display());
    let seconds = profile.duration_ns as f64 / 1e9;
    say(&format!("recorded {samples} samples in {seconds:.1} s; read them with `physaddr report {path}`"));
    Ok(command_status(profile.command.as_ref()).unwrap_or(Status::Done))
}
