// rustc merges the functions of these two structs, and keeps only those of the one that is hardly used.
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
struct Hits {
    local: AtomicU64,
}

#[derive(Default)]
struct Misses {
    reads: AtomicU64,
}

impl Hits {
    #[inline(never)]
    fn count(&self) {
        self.local.fetch_add(1, Relaxed);
    }
}

impl Misses {
    #[inline(never)]
    fn count(&self) {
        self.reads.fetch_add(1, Relaxed);
    }
}

fn main() {
    let (hits, misses) = (black_box(Box::new(Hits::default())), black_box(Box::new(Misses::default())));
    hits.count();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..20_000_000_000u64).for_each(|_| misses.count()));
    });
}
