//! Samples without end. Each interval is judged as a profile of its own, and added to the metrics.

mod http;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;

use super::naming::{self, Naming};
use super::sampling::Sampling;
use super::{block_on, say, warn};
use crate::analysis::diagnoses;
use crate::analysis::sharing::Lines;
use crate::analysis::stalls::Stalls;
use crate::capture::plan::Plan;
use crate::machine::Root;
use crate::profile::Profile;
use crate::profile::filter::Filter;
use crate::report::{NameScope, Query, stalled_processes};
use crate::sources::binaries::Binaries;
use crate::view::metrics::{Cost, Metrics};

fn own_cost() -> Cost {
    let used = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let resident_pages =
        Root::host().text("proc/self/statm").and_then(|sizes| sizes.split(' ').nth(1)?.parse::<u64>().ok());
    Cost {
        cpu_seconds: used.tv_sec as f64 + used.tv_nsec as f64 / 1e9,
        resident_bytes: resident_pages.unwrap_or(0) * rustix::param::page_size() as u64,
        open_files: Root::host().names("proc/self/fd").len(),
    }
}

/// Nothing is drained meanwhile.
const MAX_NAMING: Duration = Duration::from_secs(1);

/// Only its code tells a lock from a counter.
async fn name_atomics(profile: &mut Profile, binaries: &mut Binaries) {
    let request =
        naming::request(profile, &Query { names: NameScope::Atomics, ..Query::default() }, binaries);
    if !request.sites.is_empty()
        && let Ok(mut naming) = Naming::start(&[])
    {
        naming.submit(request);
        if let Ok(names) = tokio::time::timeout(MAX_NAMING, naming.answer()).await {
            profile.tables.name(&names);
        }
    }
}

pub async fn run(plan: Plan, address: SocketAddr, interval: Duration, expiry: Duration) -> Result<()> {
    let listener = http::listen(address).map_err(|error| {
        anyhow!("cannot listen on {address} ({}); choose another address with --listen", error.kind())
    })?;
    listener.set_nonblocking(true)?;
    let mut sampling = Sampling::start(plan, None)?;
    let (mut profile, mut metrics) = (sampling.new_profile(Filter::default()), Metrics::default());
    metrics.add(&profile, &Lines::of(&profile), &[], &Default::default(), 0, 0);
    let (publisher, published) = tokio::sync::watch::channel(Bytes::from(metrics.render(&own_cost())));
    say(&format!("serving http://{}/metrics", listener.local_addr()?));
    std::thread::Builder::new()
        .name("http".into())
        .spawn(|| block_on(http::accept_forever(listener, published)))?;
    let mut interval_start_ns = 0;
    while let Some(chunk) = sampling.next().await {
        warn(&chunk.warnings);
        profile.add(&chunk);
        if chunk.end_ns - interval_start_ns >= interval.as_nanos() as u64 {
            profile.unite();
            profile.settle(u64::MAX);
            name_atomics(&mut profile, sampling.capture.binaries()).await;
            let lines = Lines::of(&profile);
            let stalls = Stalls::of(&profile, &lines);
            let (causes, waits) =
                (diagnoses::causes(&profile, &lines, &stalls, &[]), stalled_processes(&profile, &stalls));
            metrics.add(&profile, &lines, &causes, &waits, chunk.end_ns, expiry.as_nanos() as u64);
            publisher.send_replace(metrics.render(&own_cost()).into());
            sampling.capture.restart_definitions();
            (profile, interval_start_ns) = (sampling.new_profile(Filter::default()), chunk.end_ns);
        }
    }
    Ok(())
}
