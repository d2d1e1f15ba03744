//! Two threads read under an RwLock. `readers MILLISECONDS`

use std::hint::black_box;
use std::sync::RwLock;
use std::time::Duration;

static PORT: RwLock<u64> = RwLock::new(80);

fn main() {
    for _ in 0..2 {
        std::thread::spawn(|| {
            loop {
                black_box(*PORT.read().unwrap());
            }
        });
    }
    std::thread::sleep(Duration::from_millis(std::env::args().nth(1).unwrap().parse().unwrap()));
}
