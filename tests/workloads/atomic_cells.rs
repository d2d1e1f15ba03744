//! Two threads on separate `AtomicCell`s, too large for a native atomic. crossbeam guards such cells with
//! a table of locks, picked by address, and these two get neighbouring locks.

use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;

/// The table has 67 locks, and this size leaves a remainder of 1.
#[repr(C, align(128))]
struct Slot(AtomicCell<[u64; 4]>, [u8; 128 * 11 - 32]);

#[repr(align(128))]
struct Slots([Slot; 3]);

fn main() {
    let slots = Box::new(Slots(std::array::from_fn(|_| Slot(AtomicCell::new([0; 4]), [0; _]))));
    let until = Instant::now() + Duration::from_secs(3);
    let work = |slot: &Slot| std::iter::repeat_with(|| (0..10_000).for_each(|value| slot.0.store([value; 4]))).take_while(|()| Instant::now() < until).count();
    let rounds: usize = std::thread::scope(|scope| [0, 1].map(|index| { let slot = &slots.0[index]; scope.spawn(move || work(slot)) }).map(|thread| thread.join().unwrap()).iter().sum());
    println!("{:.0} million stores a second", rounds as f64 / 300.0);
}
