// Threads that sleep on a lock on the heap, and hardly ever run in its code.
use std::sync::Mutex;
use std::thread::{scope, sleep};
use std::time::Duration;

struct Journal {
    length: Mutex<u64>,
}

#[inline(never)]
fn append(journal: &Journal) {
    let mut length = journal.length.lock().unwrap();
    sleep(Duration::from_millis(3));
    *length += 1;
    drop(length);
    sleep(Duration::from_micros(200));
}

fn main() {
    let journal = std::hint::black_box(Box::new(Journal { length: Mutex::new(0) }));
    scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..50).for_each(|_| append(&journal)));
        }
    });
}
