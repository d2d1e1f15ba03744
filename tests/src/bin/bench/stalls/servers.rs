//! Whether servers with large data get the same first diagnosis run after run.

use std::collections::BTreeMap;

use physaddr_tests::build::Scratch;
use physaddr_tests::process::{physaddr, run as run_command, sleep_ms};

use crate::programs::servers::{Service, large_postgres, large_redis};

const RUNS: usize = 10;
/// PostgreSQL takes about this long to read its tables into its buffers.
const WARM_UP_MS: u64 = 20_000;

fn first_diagnoses(name: &str, start: fn(&Scratch) -> Service) {
    let (scratch, mut counts) = (Scratch::default(), BTreeMap::<String, usize>::new());
    let service: Service = start(&scratch);
    sleep_ms(WARM_UP_MS);
    for _ in 0..RUNS {
        let flags = format!("top --format json -n 1 -d 10 -p {}", service.server.pid());
        let report = run_command(&mut physaddr(&flags, &[])).succeeded().json();
        let first = &report["diagnoses"][0];
        let title = format!("{} on {}", first["kind"], first["data"]);
        println!(
            "{name}: {title}, cost {:.3}; {}",
            first["cost_share"].as_f64().unwrap_or(0.0),
            report["answer"]["text"]
        );
        *counts.entry(title).or_default() += 1;
    }
    counts.iter().for_each(|(title, count)| println!("{name}: {count} of {RUNS} runs begin with {title}"));
    service.stop();
}

pub fn run() {
    first_diagnoses("PostgreSQL", large_postgres);
    first_diagnoses("Redis", large_redis);
}
