use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Status;
use super::options::{DebugArgs, GateArgs, PlainOutputArgs};
use super::present::gate_status;
use crate::analysis::Query;
use crate::analysis::diff::{self, Change, Summary};
use crate::analysis::gate::{Outcome, gate};
use crate::analysis::report::By;
use crate::analysis::sharing::Lines;
use crate::driver::input::FileInput;
use crate::driver::naming::LateNames;
use crate::driver::output::keep_apart;
use crate::driver::warn;
use crate::profile::Profile;
use crate::profile::filter::Filter;
use crate::view;

#[derive(clap::Args)]
#[command(after_help = "--fail-on looks only at what OLD did not have.")]
pub struct Args {
    /// The earlier recording or perf.data
    old: PathBuf,
    /// The later one
    new: PathBuf,
    /// How many rows; 0 is all. Every change is shown whatever this is
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    rows: usize,
    #[command(flatten)]
    output: PlainOutputArgs,
    #[command(flatten)]
    gate: GateArgs,
    #[command(flatten)]
    debug: DebugArgs,
}

pub fn run(args: Args) -> Result<Status> {
    [&args.old, &args.new]
        .into_iter()
        .try_for_each(|input| keep_apart(input, args.output.output.as_deref()))?;
    let query = Query {
        by: By::Field,
        rows: 1,
        wants_diagnoses: true,
        ignore: args.gate.ignore.clone(),
        ..Query::default()
    };
    let read = |path: &Path| -> Result<(Profile, Option<LateNames>)> {
        let mut input = FileInput::open(path, &args.debug.debug_dir)?;
        Ok((input.read_profile(Filter::default())?, input.into_late_names()))
    };
    let ((old, old_names), (new, new_names)) = (read(&args.old)?, read(&args.new)?);
    let [old_lines, new_lines] = [(&old, old_names), (&new, new_names)].map(|(profile, names)| {
        let lines = Lines::of(profile);
        if let Some(names) = names {
            names.fill(profile, &lines, &query);
        }
        lines
    });
    let [old, new] = Summary::of_both([(&old, &old_lines), (&new, &new_lines)], &args.gate.ignore);
    let mut diff = diff::compare(&old, &new);
    let changes = diff.rows.iter().filter(|row| row.change != Change::None).count();
    diff.rows.truncate(if args.rows == 0 { usize::MAX } else { args.rows.max(changes) });
    warn(&diff.warnings);
    args.output.write(&diff, |out| view::diff::write(out, &diff))?;
    let (findings, diagnoses) = (&new.findings_since(&old), &new.diagnoses_since(&old));
    Ok(gate_status(gate(
        &Outcome { findings, diagnoses, blindness: new.blindness, thinness: new.thinness },
        &args.gate.fail_on,
    )))
}
