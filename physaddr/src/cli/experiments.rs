use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use regex_lite::Regex;

use super::options::{DebugArgs, PlainOutputArgs};
use super::{Status, parse};
use crate::capture::plan::{Plan, Target};
use crate::driver::experiments::{self, Limits};
use crate::driver::output::Output;
use crate::driver::{block_on, say};
use crate::experiment::{GainGate, Skip, Trial, Variables};
use crate::view;

#[derive(clap::Args)]
#[command(
    override_usage = "physaddr try [OPTIONS] -- COMMAND...",
    after_help = "COMMAND runs many times. It must end by itself, and either do a fixed amount of work or print \
                        a --metric. Ctrl-C prints what was measured. If COMMAND fails, the exit status is 5."
)]
pub struct Args {
    /// One more experiment, of your own. For several variables in one, give 'A=1 B=2'
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse::variables)]
    env: Vec<Variables>,
    /// Runs of each side [default: from 5 to 50, until the interval is tight or a minute for each experiment is spent]
    #[arg(long, value_name = "N", value_parser = parse::runs)]
    runs: Option<usize>,
    /// For a command that runs for a set time: the first group of its last match in the output is the work done, so more is better
    #[arg(long, value_name = "REGEX", value_parser = parse::metric, allow_hyphen_values = true)]
    metric: Option<Regex>,
    /// Exit with 3 if an experiment certainly gains more, or with 4 if noise hides the answer
    #[arg(long, value_name = "PERCENT", value_parser = parse::gain)]
    fail_on_gain: Option<f64>,
    /// Leave the start out of the profile, though not out of the timed runs; a bare number is milliseconds
    #[arg(short = 'D', long, value_name = "TIME", value_parser = parse::delay)]
    delay: Option<Duration>,
    #[command(flatten)]
    output: PlainOutputArgs,
    #[command(flatten)]
    debug: DebugArgs,
    /// The command to measure
    #[arg(trailing_var_arg = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<Status> {
    let output = Output::check(args.output.output.as_deref())?;
    let plan = Plan {
        target: Target::Command,
        command: args.command,
        delay: args.delay.unwrap_or_default(),
        debug_dirs: args.debug.debug_dir,
        ..Plan::default()
    };
    let limits = Limits { runs: args.runs, max_speedup: args.fail_on_gain };
    let trial: Trial = block_on(experiments::run(plan, args.env, args.metric, limits))?;
    let failures = trial.experiments.iter().filter(|own| own.skipped != trial.stop);
    failures.filter_map(view::experiments::failure).for_each(|line| say(&line));
    // The line that says why the command failed is all that there is to say, if nothing was measured before.
    if args.output.is_json()
        || !trial.stop.as_ref().is_some_and(Skip::is_failure)
        || trial.experiments.iter().any(|own| own.speedup().is_some())
    {
        args.output.write_to(output, &view::experiments::json(&trial), |out| {
            view::experiments::write(out, &trial)
        })?;
    }
    if trial.has_command_failed() {
        return Ok(Status::CommandFailed);
    }
    let gate: GainGate<'_> = args.fail_on_gain.map_or(GainGate::Passed, |limit| trial.gate(limit));
    view::experiments::gate(gate).inspect(|text| say(text));
    Ok(match gate {
        GainGate::Passed => Status::Done,
        GainGate::Matched(_) => Status::Matched,
        GainGate::CannotTell(_) | GainGate::TooShort => Status::CannotTell,
    })
}
