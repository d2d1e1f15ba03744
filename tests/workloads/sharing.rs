//! The accuracy suite in Rust: `sharing SCENARIO MILLISECONDS|ROUNDSx`. `--cfg padded` gives each positive's twin.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Default)]
#[repr(C, align(128))]
struct Shared {
    hits: AtomicU64,
    #[cfg(padded)]
    gap: [u128; 8],
    misses: AtomicU64,
}

#[derive(Default)]
#[cfg_attr(padded, repr(align(128)))]
struct Shard(Mutex<u64>);

#[derive(Default)]
#[repr(align(128))]
struct Shards([Shard; 2]);

#[repr(align(128))]
struct Stop(AtomicBool);

static STOP: Stop = Stop(AtomicBool::new(false));

fn last_round() -> Option<u64> {
    std::env::args().nth(2)?.strip_suffix('x')?.parse().ok()
}

fn repeat(mut step: impl FnMut()) -> u64 {
    let (mut rounds, last) = (0, last_round().unwrap_or(u64::MAX));
    while !STOP.0.load(Relaxed) && rounds != last {
        step();
        rounds += 1;
    }
    rounds
}

#[inline(never)]
fn work(scenario: &str, id: usize, shared: &Shared, shards: &Shards) -> u64 {
    let own = Shared::default();
    match (scenario, id) {
        ("atomics" | "reader_beside_writer", 0) | ("one_counter", _) => repeat(|| drop(shared.hits.fetch_add(1, Relaxed))),
        ("atomics", _) => repeat(|| drop(shared.misses.fetch_add(1, Relaxed))),
        ("reader_beside_writer", _) => repeat(|| drop(black_box(shared.misses.load(Relaxed)))),
        ("sharded_locks", _) => repeat(|| *shards.0[id].0.lock().unwrap() += 1),
        ("one_lock", _) => repeat(|| *shards.0[0].0.lock().unwrap() += 1),
        ("on_own_stack", _) => repeat(|| drop(black_box(&own).hits.fetch_add(1, Relaxed))),
        _ => std::process::exit(2),
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (shared, shards) = (Arc::new(Shared::default()), Arc::new(Shards::default()));
    let threads = [0, 1].map(|id| {
        let (scenario, shared, shards) = (arguments[1].clone(), shared.clone(), shards.clone());
        std::thread::spawn(move || work(&scenario, id, &shared, &shards))
    });
    if last_round().is_none() {
        std::thread::sleep(Duration::from_millis(arguments[2].parse().unwrap()));
        STOP.0.store(true, Relaxed);
    }
    println!("fact operations {:x}", threads.map(|thread| thread.join().unwrap()).iter().sum::<u64>());
}
