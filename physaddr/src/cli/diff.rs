use std::path::{Path, PathBuf};

use anyhow::Result;

use super::options::{DebugArgs, GateArgs, PlainOutputArgs};
use super::present::gate_status;
use super::{Status, parse};
use crate::analysis::findings::unmatched_globs;
use crate::analysis::sharing::Lines;
use crate::diff::{self, Change, Summary};
use crate::driver::input::FileInput;
use crate::driver::output::keep_apart;
use crate::driver::warn;
use crate::gate::{Doubts, gate};
use crate::profile::Profile;
use crate::profile::filter::Filter;
use crate::report::{By, Query, Warning};
use crate::view;

#[derive(clap::Args)]
#[command(
    after_help = "--fail-on looks only at what OLD did not have, or what costs more than it did there."
)]
pub struct Args {
    /// The earlier recording or perf.data
    old: PathBuf,
    /// The later one
    new: PathBuf,
    /// The units of work in each run, where they differ
    #[arg(long, value_name = "OLD,NEW", value_parser = parse::work)]
    work: Option<[f64; 2]>,
    /// How many rows, or `all`, which is 0 too. Every change is shown whatever this is
    #[arg(short = 'n', long, value_name = "N", value_parser = parse::rows, default_value_t = 20)]
    rows: usize,
    #[command(flatten)]
    output: PlainOutputArgs,
    #[command(flatten)]
    gate: GateArgs,
    #[command(flatten)]
    debug: DebugArgs,
}

pub fn run(args: Args) -> Result<Status> {
    keep_apart(&args.old, args.output.output.as_deref())?;
    keep_apart(&args.new, args.output.output.as_deref())?;
    let query = Query { by: By::Field, wants_diagnoses: true, ..Query::default() };
    let read = |path: &Path| -> Result<Profile> {
        let mut input = FileInput::open(path, &args.debug.debug_dir)?;
        let mut profile = input.read_profile(Filter::default())?;
        if let Some(names) = input.into_late_names() {
            names.fill(&mut profile, &query);
        }
        Ok(profile)
    };
    let (old, new) = (read(&args.old)?, read(&args.new)?);
    let lacks_stall_probes: bool = !old.has_stall_probes() || !new.has_stall_probes();
    let lacks_paging: bool = !old.run.charges_paging || !new.run.charges_paging;
    let (ignore, lines) = (args.gate.ignore(), [&old, &new].map(Lines::of));
    let runs = [(&old, &lines[0]), (&new, &lines[1])];
    let [old, new] = Summary::of_both(runs, &ignore);
    let data = old.causes.iter().chain(&new.causes).flat_map(|cause| &cause.hotspot.data);
    let unmatched: Vec<String> = unmatched_globs(&ignore, &runs, data);
    warn(&Vec::from_iter(unmatched.into_iter().map(|glob| view::notes::warning(&Warning::Unmatched(glob)))));
    let mut diff = diff::compare(&old, &new, args.work);
    let changes = diff.rows.iter().filter(|row| row.change != Change::None).count();
    diff.rows.truncate(if args.rows == 0 { usize::MAX } else { args.rows.max(changes) });
    warn(&Vec::from_iter(diff.warnings.iter().map(view::notes::diff_warning)));
    args.output.write(&diff, |out| view::diff::write(out, &diff))?;
    // What OLD could not have shown is not known to be new.
    let of_wait = if old.wait.estimate.is_none() { old.wait.doubt } else { new.wait.doubt };
    let doubts = Doubts {
        of_run: new.doubt,
        of_wait,
        lacks_stall_probes,
        lacks_paging,
        is_cheaper: diff.is_new_cheaper(),
    };
    Ok(gate_status(&gate(
        &new.findings_since(&old),
        &new.causes_since(&old, &diff.cost),
        doubts,
        &args.gate.fail_on,
    )))
}
