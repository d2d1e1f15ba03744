//! Times one of four Rust loops, at full size or as a twin that runs the same code on data in cache.
use std::collections::{BTreeMap, HashMap};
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

/// Looks up random keys in a hash table; the twin's table has fewer keys at the same load factor.
fn hash_map(full: bool, _: &mut Random) -> Batch {
    let keys = if full { 1 << 21 } else { 1 << 10 };
    let map: HashMap<usize, usize> = (0..keys).map(|key| (key, key)).collect();
    Box::new(move |random| {
        black_box((0..20_000).map(|_| map[&(random.draw() & (keys - 1))]).sum::<usize>());
        20_000
    })
}

/// Looks up random keys in many B-trees of 1,024 entries; the twin has just one such tree.
fn btree_maps(full: bool, random: &mut Random) -> Batch {
    let mut maps = vec![BTreeMap::new(); if full { 128 } else { 1 }];
    for map in &mut maps {
        while map.len() < 1024 {
            map.insert(random.draw() % 1024, 1_usize);
        }
    }
    Box::new(move |random| {
        let mut sum = 0;
        for _ in 0..20_000 {
            sum += maps[random.draw() & (maps.len() - 1)][&(random.draw() % 1024)];
        }
        black_box(sum);
        20_000
    })
}

/// Allocates, fills, sums and drops a buffer again and again; the twin's buffer is half as long.
fn scratch_buffers(full: bool, _: &mut Random) -> Batch {
    let length: u64 = if full { 2048 } else { 1024 };
    Box::new(move |random| {
        for _ in 0..400 {
            let salt = random.draw() as u64;
            let buffer: Vec<u64> = (0..length).map(|i| i ^ salt).collect();
            black_box(black_box(&buffer).iter().fold(0_u64, |sum, &word| sum.rotate_left(1) ^ word));
        }
        400 * length
    })
}

/// Computes the FNV checksum of a stream of bytes, block by block; the twin's stream is one block.
fn stream_checksum(full: bool, random: &mut Random) -> Batch {
    const BLOCK: usize = 16 << 10;
    let length = if full { 256 << 20 } else { BLOCK };
    let bytes: Vec<u8> = (0..length).map(|_| random.draw() as u8).collect();
    let mut at = 0;
    Box::new(move |_| {
        let mut hash = 0xcbf29ce484222325_u64;
        for _ in 0..64 {
            for &byte in &bytes[at..at + BLOCK] {
                hash = (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3);
            }
            at = (at + BLOCK) % length;
        }
        black_box(hash);
        64 * BLOCK as u64
    })
}

const LOOPS: [(&str, u32, &str, fn(bool, &mut Random) -> Batch); 4] = [
    ("hash-map", 69632, "latency", hash_map),
    ("btree-maps", 3584, "latency", btree_maps),
    ("scratch-buffers", 16, "latency", scratch_buffers),
    ("stream-checksum", 262144, "latency", stream_checksum),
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
