//! Works on a box that is aligned as usual, and then on one that is aligned more. `boxes CPU_MILLISECONDS`
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

unsafe extern "C" {
    /// The CPU time so far, in microseconds.
    safe fn clock() -> i64;
}

#[derive(Default)]
#[repr(align(128))]
struct Padded(AtomicU64);

fn main() {
    let milliseconds: i64 = std::env::args().nth(1).unwrap().parse().unwrap();
    let plain = Box::new(AtomicU64::new(0));
    let padded = Box::new(Padded(AtomicU64::new(0)));
    for word in std::hint::black_box([&*plain, &padded.0]) {
        let end = clock() + milliseconds * 1000;
        while clock() < end {
            (0..100_000).for_each(|_| _ = word.fetch_add(1, SeqCst));
        }
    }
}
