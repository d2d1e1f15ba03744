use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::Status;
use super::options::{SamplingArgs, TargetArgs, ViewArgs};
use super::present::Presenter;
use crate::capture::plan::CommandStreams;
use crate::driver::live::Feed;
use crate::driver::output::keep_apart;
use crate::driver::recorder::Recorder;
use crate::driver::sampling::Sampling;
use crate::driver::{block_on, once};
use crate::report::By;

pub const DEFAULT_DURATION: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(
    after_help = "Without -d or --live, top samples for 5 s, or until COMMAND exits. Ctrl-C prints what was gathered."
)]
pub struct Args {
    /// Also save the run as a recording
    #[arg(long, value_name = "FILE", conflicts_with = "live")]
    record: Option<PathBuf>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    view: ViewArgs,
}

pub fn run(mut args: Args) -> Result<Status> {
    args.sampling.allocations |= args.view.by == Some(By::Allocation);
    let presenter = Presenter::new(&args.view)?;
    if let Some(path) = &args.record {
        keep_apart(path, Some(args.view.output.as_deref().unwrap_or("-".as_ref())))?;
    }
    let command_streams = if args.view.live { CommandStreams::Discard } else { presenter.command_streams() };
    let plan = args.sampling.plan(&args.target, &args.view.debug, command_streams)?;
    block_on(async {
        if args.view.live {
            let sampling = Sampling::start(plan, args.sampling.duration)?;
            let profile = sampling.new_profile(presenter.filter.clone());
            let feed = Feed::Capture(Box::new(sampling));
            return presenter.browse(feed, profile, &args.view.debug.debug_dir).await;
        }
        let mut recorder =
            args.record.as_deref().map(|path| Recorder::create(path, &plan.debug_dirs)).transpose()?;
        recorder.iter_mut().for_each(|recorder| recorder.is_beside_report = true);
        let duration = args.sampling.duration.or(plan.command.is_empty().then_some(DEFAULT_DURATION));
        let (profile, names) =
            once::gather(plan, duration, presenter.filter.clone(), recorder.as_mut()).await?;
        let saved: Result<()> = recorder.map_or(Ok(()), Recorder::finish);
        let status: Result<Status> = presenter.present(profile, names);
        saved.and(status)
    })
}
