use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;

use super::options::TargetArgs;
use super::{Status, parse};
use crate::capture::plan::{Plan, Rate, SourceChoice};
use crate::driver::{block_on, serve};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve /metrics; :9747 is every interface
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9747", value_parser = parse::listen_address)]
    listen: SocketAddr,
    /// How much sampling each verdict rests on, and how often the metrics change
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse::duration)]
    interval: Duration,
    /// Drop the series of a workload that has not run for this long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse::duration)]
    expire: Duration,
    /// Samples a second on each CPU
    #[arg(short = 'F', long = "freq", value_name = "HZ", value_parser = parse::count, default_value_t = 67)]
    frequency: u64,
    /// Where addresses come from. The metrics are in seconds, which the timer alone measures
    #[arg(long, value_enum, default_value = "timer", ignore_case = true)]
    source: SourceChoice,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status> {
    if args.source == SourceChoice::Faults {
        anyhow::bail!(crate::Usage(
            "the metrics are of time, which faults do not measure; use another --source".into()
        ));
    }
    // Each window interrupts every busy CPU to drain it.
    let window = (args.interval / 10).clamp(Plan::default().window, Duration::from_millis(500));
    let plan = Plan {
        source: args.source,
        wants_names: false,
        window,
        rate: Some(Rate::Frequency(args.frequency)),
        ..args.target.plan()?
    };
    block_on(serve::run(plan, args.listen, args.interval, args.expire))?;
    Ok(Status::Done)
}
