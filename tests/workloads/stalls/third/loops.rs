// Times one of five Rust loops, at full size or as a twin that runs the same code on data kept in cache.
use std::collections::HashMap;
use std::hint::black_box;
use std::process::exit;
use std::time::Instant;

// A batch does about a millisecond of work and returns the number of steps that it took.
type Batch = Box<dyn FnMut(&mut Random) -> usize>;

struct Random(u64);

impl Random {
    fn draw(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e3779b97f4a7c15);
        let x = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58476d1ce4e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d049bb133111eb);
        x ^ x >> 31
    }

    fn below(&mut self, limit: usize) -> usize {
        (self.draw() >> 32) as usize * limit >> 32
    }
}

// Keeps the count, sum and maximum of random sales by shop; the twin has fewer shops at the same load factor.
fn group_by(full: bool, _: &mut Random) -> Batch {
    let shops = if full { 1 << 17 } else { 1 << 9 };
    let mut groups: HashMap<usize, [u64; 3]> = (0..shops).map(|shop| (shop, [0; 3])).collect();
    Box::new(move |random| {
        for _ in 0..20000 {
            let price = random.draw() >> 50;
            let [count, sum, most] = groups.entry(random.below(shops)).or_default();
            (*count, *sum, *most) = (*count + 1, *sum + price, price.max(*most));
        }
        20000
    })
}

// Tests random keys against a half-full Bloom filter with up to seven probes; the twin's filter is smaller.
fn bloom_filter(full: bool, random: &mut Random) -> Batch {
    let words: Vec<u64> = (0..if full { 16 << 20 } else { 2048 }).map(|_| random.draw()).collect();
    Box::new(move |random| {
        let mask = words.len() * 64 - 1;
        for _ in 0..10000 {
            let hash = random.draw() as usize;
            let mut probes = (0..7).map(|i| ((hash >> 32) + i * (hash & mask | 1)) & mask);
            black_box(probes.all(|bit| words[bit / 64] >> (bit % 64) & 1 == 1));
        }
        10000
    })
}

// Transposes one of many 256-row matrices, untiled, a column a step; the twin has one narrow matrix.
fn plain_transpose(full: bool, random: &mut Random) -> Batch {
    let (matrices, width) = if full { (16, 4099) } else { (1, 9) };
    let from: Vec<u64> = (0..matrices * 256 * width).map(|_| random.draw()).collect();
    let (mut to, mut at) = (from.clone(), 0);
    Box::new(move |_| {
        for _ in 0..2000 {
            let column = &from[at / width * 256 * width + at % width..];
            for (y, cell) in to[at * 256..][..256].iter_mut().enumerate() {
                *cell = column[y * width];
            }
            at = (at + 1) % (matrices * width);
        }
        black_box(&to);
        2000
    })
}

// Dithers a grey image to black and white by error diffusion, row by row; the twin's image has 16 rows.
fn dither_image(full: bool, random: &mut Random) -> Batch {
    let height = if full { 128 << 10 } else { 16 };
    let image: Vec<u8> = (0..height * 1024).map(|_| random.draw() as u8).collect();
    let (mut errors, mut y) = (vec![0i32; 1024], 0);
    Box::new(move |_| {
        for _ in 0..300 {
            let (mut dots, mut carried) = (vec![0u8; 1024], 0);
            for ((dot, below), &grey) in dots.iter_mut().zip(&mut errors).zip(&image[y * 1024..]) {
                let level = grey as i32 + carried + *below;
                let shade = (127 - level) >> 31 & 255;
                (*dot, carried, *below) = (shade as u8, (level - shade) >> 1, (level - shade) >> 1);
            }
            black_box(dots);
            y = (y + 1) % height;
        }
        300
    })
}

// Codes fresh random bytes by moving each to the front of one of 64 lists; the twin has 32 lists.
fn move_to_front(full: bool, _: &mut Random) -> Batch {
    let mut lists: Vec<Vec<u8>> = vec![(0..=255).collect(); if full { 64 } else { 32 }];
    Box::new(move |random| {
        for _ in 0..10000 {
            let (context, byte) = (random.below(lists.len()), random.draw() as u8);
            let rank = lists[context].iter().position(|&known| known == byte).unwrap();
            lists[context][..=rank].rotate_right(1);
            black_box(rank);
        }
        10000
    })
}

const LOOPS: [(&str, u32, &str, fn(bool, &mut Random) -> Batch); 5] = [
    ("group-by", 8448, "latency", group_by),
    ("bloom-filter", 131072, "latency", bloom_filter),
    ("plain-transpose", 262336, "latency", plain_transpose),
    ("dither-image", 131072, "latency", dither_image),
    ("move-to-front", 16, "latency", move_to_front),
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
