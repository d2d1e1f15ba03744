//! What sampling costs programs that live in the kernel, as targets and as bystanders, beside perf at the same rate.

use physaddr_tests::build::Scratch;
use physaddr_tests::process::{Background, shell};
use rustix::process::Signal;

use crate::cost::{PERF_AT_SAME_RATE, QUIET_TOP, under_each};
use crate::programs::servers::{idle_postgres, idle_redis};
use crate::rounds::show;

/// The host's speed drifts, so each contender is set against the runs with no profiler on either side of it.
fn over_neighbours<const N: usize>(
    mut alone: impl FnMut() -> f64,
    contenders: [&dyn Fn() -> f64; N],
) -> [f64; N] {
    let mut before: f64 = alone();
    contenders.map(|contender| {
        let (time, after) = (contender(), alone());
        2.0 * time / (std::mem::replace(&mut before, after) + after)
    })
}

pub fn system_calls() {
    let scratch = Scratch::default();
    let perf = format!("{PERF_AT_SAME_RATE} -o {} --", scratch.path("perf.data"));
    let sleeper = Background::probe(&["sleeper"]);
    for name in ["mmap", "futex"] {
        let under =
            |profiler: &str| under_each([profiler], &format!("{name}_loop 1000"), "nanoseconds")[0][0];
        let beside = || {
            let _top = Background::physaddr(&format!("top -d 60 -p {}", sleeper.pid()), &[]);
            under("")
        };
        let title = format!("time for a round of {name} under perf, over that alone");
        show([&title, "  under top", "  while another process is top's target"], 25, || {
            over_neighbours(|| under(""), [&|| under(&perf), &|| under(&format!("{QUIET_TOP} --")), &beside])
        });
    }
}

/// `loads` are of about one second and of four, and `rate_in` reads the rate from what one prints.
fn serve(name: &str, server: Background, loads: [String; 2], rate_in: fn(&str) -> Option<f64>) {
    let scratch = Scratch::default();
    let perf = format!("{PERF_AT_SAME_RATE} -o {} -p {} --", scratch.path("perf.data"), server.pid());
    let top = format!("{QUIET_TOP} -p {} --", server.pid());
    for (load, length) in loads.iter().zip(["the first second", "the first 4 s"]) {
        let under = |profiler: &str| {
            let said: String = shell(&format!("{profiler} {load}")).succeeded().stdout;
            1.0 / said.lines().find_map(rate_in).unwrap_or_else(|| panic!("{said}"))
        };
        let title = format!("time for a request to {name} in {length} under perf, over that alone");
        show([&title, "  under top"], 11, || {
            over_neighbours(|| under(""), [&|| under(&perf), &|| under(&top)])
        });
    }
    server.signal(Signal::INT);
    server.finish().succeeded();
}

pub fn servers() {
    let scratch = Scratch::default();
    let (server, pgbench) = idle_postgres(&scratch, 5);
    let loads = [1, 4].map(|seconds| format!("{pgbench} -S -n -T {seconds}"));
    serve("PostgreSQL", server, loads, |line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
    let (server, benchmark) = idle_redis(&scratch, 1_000_000, true);
    let loads = [1, 4].map(|seconds| format!("{benchmark} -t get -n {}", seconds * 150_000));
    serve("Redis", server, loads, |line| line.strip_prefix("\"GET\",\"")?.split('"').next()?.parse().ok());
}
