//! Tasks that hop between tokio's threads, each with its counter: `hopping-tasks SCENARIO MILLISECONDS|ROUNDSx`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const TASKS: usize = 8;

#[repr(align(128))]
struct Counters([AtomicU64; TASKS * 16]);

static COUNTERS: Counters = Counters([const { AtomicU64::new(0) }; TASKS * 16]);

async fn count(counter: &AtomicU64, until: Instant, rounds: usize) {
    for _ in (0..rounds).take_while(|_| Instant::now() < until) {
        for _ in 0..20_000 {
            counter.fetch_add(1, Relaxed);
        }
        // A task that wakes from a timer goes to whichever thread is free.
        tokio::time::sleep(Duration::ZERO).await;
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (milliseconds, rounds): (u32, usize) = match arguments[2].strip_suffix('x') {
        Some(rounds) => (u32::MAX, rounds.parse().unwrap()),
        None => (arguments[2].parse().unwrap(), usize::MAX),
    };
    let until = Instant::now() + Duration::from_millis(milliseconds.into());
    let step = match arguments[1].as_str() {
        "neighbours" => 1,
        "carried" => 16,
        _ => 0,
    };
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    let tasks: Vec<_> =
        (0..TASKS).map(|task| runtime.spawn(count(&COUNTERS.0[task * step], until, rounds))).collect();
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
    println!("fact operations {:x}", COUNTERS.0.iter().map(|counter| counter.load(Relaxed)).sum::<u64>());
}
