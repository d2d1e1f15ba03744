//! Two threads on separate `AtomicCell`s, too large for a native atomic. crossbeam guards such cells with
//! a table of locks, picked by address, and these two get neighbouring locks.

use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;

#[repr(align(128))]
struct Slot(AtomicCell<[u64; 4]>);

/// The number of locks in 0.8.17.
const LOCKS: usize = 97;

fn main() {
    let slots: Vec<Slot> = (0..LOCKS).map(|_| Slot(AtomicCell::new([0; 4]))).collect();
    let until = Instant::now() + Duration::from_secs(3);
    let work = |lock: usize| {
        let slot = slots.iter().find(|slot| slot.0.as_ptr().addr() % LOCKS == lock).unwrap();
        let round = || (0..10_000).for_each(|value| slot.0.store([value; 4]));
        std::iter::repeat_with(round).take_while(|()| Instant::now() < until).count()
    };
    let rounds = std::thread::scope(|scope| {
        [0, 1].map(|lock| scope.spawn(move || work(lock))).map(|thread| thread.join().unwrap())
    });
    println!("{:.0} million stores a second", rounds.iter().sum::<usize>() as f64 / 300.0);
}
