//! Samples until the run ends.

use std::time::Duration;

use anyhow::Result;

use super::naming::LateNames;
use super::progress::Progress;
use super::recorder::Recorder;
use super::sampling::Sampling;
use crate::capture::plan::Plan;
use crate::profile::Profile;
use crate::profile::filter::Filter;
use crate::symbols::Namer;
use crate::view::text::grouped;

/// A recorded profile has its names already. For any other, this gives what can find them.
pub async fn gather(
    plan: Plan,
    duration: Option<Duration>,
    filter: Filter,
    recorder: Option<&mut Recorder>,
) -> Result<(Profile, Option<LateNames>)> {
    let namer = Namer::new(&plan.debug_dirs);
    gather_from(&mut Sampling::start(plan, duration)?, namer, filter, recorder).await
}

pub async fn gather_from(
    sampling: &mut Sampling,
    namer: Namer,
    filter: Filter,
    mut recorder: Option<&mut Recorder>,
) -> Result<(Profile, Option<LateNames>)> {
    let mut profile = sampling.new_profile(filter);
    let progress = Progress::on_stderr();
    while let Some(mut chunk) = sampling.next().await {
        if let Some(recorder) = &mut recorder {
            profile.tables.define(&chunk);
            recorder.add(&mut chunk, &profile, sampling.capture.binaries()).await?;
        }
        profile.add(&chunk);
        let (seconds, samples) = (profile.duration_ns as f64 / 1e9, grouped(profile.totals.samples()));
        progress.show(&format!("sampling: {seconds:.1} s, {samples} samples. Ctrl-C stops."));
        sampling.confirm(&profile).await;
    }
    let late_names = || LateNames { binaries: std::mem::take(sampling.capture.binaries()), namer };
    Ok((profile, recorder.is_none().then(late_names)))
}
