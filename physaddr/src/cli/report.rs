use std::path::PathBuf;

use anyhow::Result;

use super::Status;
use super::options::{ViewArgs, flatten};
use super::parse::{self, Numbers};
use super::present::Presenter;
use crate::driver::block_on;
use crate::driver::input::FileInput;
use crate::driver::live::Feed;
use crate::driver::output::keep_apart;
use crate::profile::filter::Filter;

#[derive(clap::Args)]
pub struct Args {
    /// A recording or a perf.data; - is stdin
    #[arg(required_unless_present = "input")]
    file: Option<PathBuf>,
    /// The same, as perf takes it
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
    /// Only the samples of these processes
    #[arg(short, long, value_name = "PID[,PID]", value_parser = parse::ids)]
    pid: Vec<Numbers>,
    /// Only the samples of these CPUs
    #[arg(short = 'C', long, value_name = "CPUS", value_parser = parse::cpus)]
    cpu: Vec<Numbers>,
    #[command(flatten)]
    view: ViewArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let presenter = Presenter::new(&args.view)?;
    let path = args.file.or(args.input).unwrap_or_default();
    keep_apart(&path, args.view.output.as_deref().filter(|output| output.as_os_str() != "-"))?;
    let mut input = FileInput::open(&path, &args.view.debug.debug_dir)?;
    let filter = Filter { pids: flatten(&args.pid), cpus: flatten(&args.cpu), ..presenter.filter.clone() };
    let profile = input.read_profile(filter)?;
    if args.view.live {
        return block_on(presenter.browse(Feed::File(Box::new(input)), profile, &args.view.debug.debug_dir));
    }
    presenter.present(profile, input.into_late_names())
}
