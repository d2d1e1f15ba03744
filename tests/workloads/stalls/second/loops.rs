//! Times one of five Rust loops, at full size or as a twin that runs the same code on data in cache.
use std::collections::{BTreeSet, BinaryHeap, HashSet};
use std::fmt::Write;
use std::hint::black_box;
use std::process::exit;
use std::time::Instant;

/// Does about a millisecond of work and returns the number of steps that it took.
type Batch = Box<dyn FnMut(&mut Random) -> u64>;

struct Random(u64);

impl Random {
    fn draw(&mut self) -> usize {
        self.0 = self.0.wrapping_add(0x9e3779b97f4a7c15);
        let x = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58476d1ce4e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d049bb133111eb);
        (x ^ x >> 31) as usize
    }
}

/// Checks random names against a hash set of strings; the twin's set has fewer at the same load factor.
fn name_set(full: bool, _: &mut Random) -> Batch {
    fn spell(name: &mut String, number: usize) {
        name.clear();
        write!(name, "user-{}", 1_000_000 + number).unwrap();
    }
    let names = if full { 1 << 16 } else { 1 << 8 };
    let (mut set, mut name) = (HashSet::new(), String::new());
    for number in 0..names {
        spell(&mut name, number);
        set.insert(name.clone());
    }
    Box::new(move |random| {
        for _ in 0..10_000 {
            spell(&mut name, random.draw() & (names - 1));
            black_box(set.contains(&name));
        }
        10_000
    })
}

/// Sums 32 members from a random point in one of many B-tree sets of 2,048; the twin has just one set.
fn btree_ranges(full: bool, random: &mut Random) -> Batch {
    let mut sets = vec![BTreeSet::new(); if full { 2048 } else { 1 }];
    for set in &mut sets {
        while set.len() < 2048 {
            set.insert(random.draw() >> 16);
        }
    }
    Box::new(move |random| {
        for _ in 0..3000 {
            let set = &sets[random.draw() & (sets.len() - 1)];
            black_box(set.range(random.draw() >> 16..).take(32).sum::<usize>());
        }
        3000
    })
}

/// Merges one bitmap into another with exclusive or, block by block; the twin's bitmaps are one block.
fn bitmap_merge(full: bool, random: &mut Random) -> Batch {
    const BLOCK: usize = 2048;
    let length = if full { 64 << 20 } else { BLOCK };
    let mut words = vec![random.draw(); 2 * length];
    let mut at = 0;
    Box::new(move |_| {
        let (to, from) = words.split_at_mut(length);
        for _ in 0..512 {
            to[at..at + BLOCK].iter_mut().zip(&from[at..at + BLOCK]).for_each(|(a, b)| *a ^= b);
            at = (at + BLOCK) % length;
        }
        512 * BLOCK as u64
    })
}

/// Fills one of four binary heaps with fresh random numbers and drains it; the twin has just one heap.
fn heap_drain(full: bool, _: &mut Random) -> Batch {
    let mut heaps = vec![BinaryHeap::new(); if full { 4 } else { 1 }];
    Box::new(move |random| {
        for turn in 0..32 {
            let which = turn & (heaps.len() - 1);
            let heap = &mut heaps[which];
            for _ in 0..1000 {
                heap.push(random.draw());
            }
            while let Some(top) = heap.pop() {
                black_box(top);
            }
        }
        32 * 1000
    })
}

/// Turns each record of a table into short-lived strings and joins them; the twin's table is shorter.
fn csv_lines(full: bool, random: &mut Random) -> Batch {
    let length = if full { 4 << 20 } else { 512 };
    let mut field = || 100_000 + (random.draw() % 900_000) as u32;
    let records: Vec<[u32; 8]> = (0..length).map(|_| std::array::from_fn(|_| field())).collect();
    let mut at = 0;
    Box::new(move |_| {
        for _ in 0..4000 {
            let fields: Vec<String> = records[at].iter().map(u32::to_string).collect();
            black_box(fields.join(","));
            at = (at + 1) & (length - 1);
        }
        4000
    })
}

const LOOPS: [(&str, u32, &str, fn(bool, &mut Random) -> Batch); 5] = [
    ("name-set", 5248, "latency", name_set),
    ("btree-ranges", 69632, "latency", btree_ranges),
    ("bitmap-merge", 1048576, "bandwidth", bitmap_merge),
    ("heap-drain", 32, "latency", heap_drain),
    ("csv-lines", 131072, "latency", csv_lines),
];

fn seconds_a_step(batch: &mut Batch, random: &mut Random, seconds: f64) -> f64 {
    let (start, mut steps) = (Instant::now(), 0);
    loop {
        steps += batch(random);
        let elapsed = start.elapsed().as_secs_f64();
        if elapsed >= seconds {
            return elapsed / steps as f64;
        }
    }
}

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    for (name, kib, limit, make) in LOOPS {
        if args.is_empty() {
            println!("{name} {kib} {limit}");
        } else if args.len() == 3 && args[0] == name && (args[1] == "full" || args[1] == "twin") {
            let seconds = args[2].parse().expect("SECONDS is a number");
            let mut random = Random(1);
            let mut batch = make(black_box(args[1] == "full"), &mut random);
            seconds_a_step(&mut batch, &mut random, 0.1);
            println!("fact ready 0");
            let step = seconds_a_step(&mut batch, &mut random, seconds);
            println!("fact picoseconds {:x}", (step * 1e12).round() as u64);
            exit(0);
        }
    }
    if !args.is_empty() {
        eprintln!("usage: loops [NAME full|twin SECONDS]");
        exit(2);
    }
}
