//! The command line: one file for each command.

mod diff;
mod doctor;
mod experiments;
mod manual;
mod options;
pub mod parse;
mod present;
mod record;
mod report;
mod script;
mod serve;
mod top;
mod translate;
mod watch;

use anyhow::Result;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{ArgAction, Parser, Subcommand};

use crate::Usage;
use crate::driver::say;
use crate::sources::binaries::CodeReader;
use crate::symbols::NameReader;
use crate::sys::worker;

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done = 0,
    Failed = 1,
    Usage = 2,
    Matched = 3,
    CannotTell = 4,
    CommandFailed = 5,
}

const EXAMPLES: &str = "\
Examples:
  sudo physaddr top -- ./my-program       the hottest lines of one command
  sudo physaddr try -- ./my-program       what the changes that top suggests would gain
  sudo physaddr top -p 4121 --by field    of a process and its descendants, by struct field
  sudo physaddr record -o run.physaddr    save the whole machine until Ctrl-C
  physaddr report run.physaddr --live     browse that anywhere, without privileges

Exit status: 0 done, 1 failed, 2 usage, 3 a gate matched, 4 a gate could not tell, 5 COMMAND failed.";

/// A memory profiler for Linux: hot physical cache lines, who shares them, and what to change
#[derive(Parser)]
#[command(name = "physaddr", version, after_help = EXAMPLES, max_term_width = 100, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Say more on stderr; twice for the BPF programs' own log
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// Sample, print the hottest rows, and exit
    Top(top::Args),
    /// Measure what each suggested change gains, by running a command with and without it
    Try(experiments::Args),
    /// Save a recording that needs nothing else to be read
    Record(record::Args),
    /// Show a recording or a perf.data; needs no privileges
    Report(report::Args),
    /// Stream the counts as lines of JSON, live or from a file
    Script(script::Args),
    /// Show what changed between two recordings, matched by name
    Diff(diff::Args),
    /// Count every access to a few bytes, with a hardware watchpoint
    Watch(watch::Args),
    /// Translate a process's virtual addresses to physical ones
    Translate(translate::Args),
    /// Sample without end, and serve Prometheus metrics
    Serve(serve::Args),
    /// Try what physaddr needs, and give the fix for what fails
    Doctor(doctor::Args),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

struct StderrLog;

impl log::Log for StderrLog {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("physaddr")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            record.args().to_string().lines().for_each(say);
        }
    }

    fn flush(&self) {}
}

fn execute(cli: Cli) -> Result<Status> {
    if log::set_logger(&StderrLog).is_ok() {
        let levels = [log::LevelFilter::Warn, log::LevelFilter::Info, log::LevelFilter::Debug];
        log::set_max_level(levels[usize::from(cli.verbose.min(2))]);
    }
    match cli.command {
        Command::Top(args) => top::run(args),
        Command::Try(args) => experiments::run(args),
        Command::Record(args) => record::run(args),
        Command::Report(args) => report::run(args),
        Command::Script(args) => script::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Watch(args) => watch::run(args),
        Command::Translate(args) => translate::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man_page(),
    }
}

/// clap's message and its tips, without the usage, on one line.
fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let paragraphs = text
        .split("\n\n")
        .take_while(|paragraph| !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more"));
    let parts: Vec<String> = paragraphs
        .filter(|paragraph| !paragraph.trim_start().starts_with("tip: to pass"))
        .map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" ").replace("tip: ", ""))
        .collect();
    let message = parts.join("; ");
    let is_number = |word: &ContextValue| word.to_string().parse::<u32>().is_ok();
    let fix = match error.kind() {
        ErrorKind::ValueValidation => "",
        ErrorKind::UnknownArgument if error.get(ContextKind::InvalidArg).is_some_and(is_number) => {
            "; join several ids with commas, like -p 4121,4122"
        }
        _ => "; see --help",
    };
    format!("{}{fix}", message.trim_start_matches("error: "))
}

pub fn run() -> Status {
    crate::sys::process::survive_file_size_limit();
    crate::sys::heap::tune();
    if worker::serve::<CodeReader>() || worker::serve::<NameReader>() {
        return Status::Done;
    }
    worker::enable();
    let outcome = match Cli::try_parse() {
        Ok(cli) => execute(cli),
        Err(error)
            if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            // A closed pipe is no failure.
            let _ = error.print();
            Ok(if error.use_stderr() { Status::Usage } else { Status::Done })
        }
        Err(error) => Err(Usage(one_line(&error)).into()),
    };
    outcome.unwrap_or_else(|error| {
        say(&format!("{error:#}"));
        if error.is::<Usage>() { Status::Usage } else { Status::Failed }
    })
}
