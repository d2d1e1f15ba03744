//! Small made-up lines, and the verdict that each must get.

use std::ops::Range;

use physaddr_common::abi::Op;
use physaddr_common::probe::Probes;

use physaddr::analysis::sharing::{Lines, Reason};
use physaddr::model::address::{PageSize, PhysAddr, VirtAddr};
use physaddr::model::chunk::*;
use physaddr::model::event::{Address, Event, Evidence, Kind, Sample};
use physaddr::model::facts::{Input, Run, Source};
use physaddr::model::names::{Frame, Idiom, SiteName};
use physaddr::profile::Profile;
use physaddr::profile::filter::Filter;
use physaddr::profile::line::Handoffs;

use crate::verdicts::{run, sample};

/// Each case is a name, the reason for each life of its line, and its instructions. An instruction has:
///
/// - its threads, what it does, and the words that it reaches. A range such as `0-7` is picked from at random;
/// - `xN` for N samples in place of 400, `@A-B` to run only in those of the run's 10 windows, and `lines=N` to spread
///   over that many lines;
/// - what its probes see. `30%:1,own` is a change to word 1 and the sampled word in 30% of them. `other` is some other
///   word of its range. `once` says that only one of a probe's reads found a change. `silent` and `slow` change nothing,
///   and `differs=N` is the word that differs between silent probes.
const CASES: &str = "
two counters                        | DisjointWrites    | 1 add 0 95%:1 | 2 add 1 95%:0
counters with little of the time    | DisjointWrites    | 1 add 0 x100 95%:1 | 2 add 1 x100 95%:0 | 1-2 read 99 x5000
stores that hold up many others     | DisjointWrites    | 1 write 0 x100 95%:1 | 2 write 1 x100 95%:0 | 1-2 write 99 x5000
a reader beside a writer            | DisjointWrites    | 1 add 0 | 2 read 1 95%:0
a writer that no sample shows       | DisjointWrites    | 1 add 0 95%:1
stores of unchanged values          | DisjointWrites    | 1 write 0 90%:silent | 2 write 1 90%:silent
an unsampled store of a constant    | DisjointWrites    | 1-2 read 1 40%:silent differs=0
tasks that hop between threads      | DisjointWrites    | 1-2 add 0 40%:1 once | 1-2 add 1 40%:0 once
an element for each hopping task    | DisjointWrites    | 1-2 add 0-7 95%:other | 3 read 99 x20000
a hot array whose elements are picked | DisjointWrites  | 1-2 add 0-7 80%:other 12%:own
stripes whose rival mostly waits    | DisjointWrites    | 1-2 lock 0-7 85%:silent 7%:0,2,4,6 7%:1,3,5,7
a lock for each thread              | DisjointWrites    | 1 lock 0 90%:4 | 2 lock 4 90%:0
a queue that seldom polls           | DisjointWrites    | 1 add 0 95%:1 | 2 add 1 95%:0 | 1 read 1 x50 95%:own | 2 read 0 x50 95%:own
one bug in many objects             | DisjointWritesPooled | 1 add 0 lines=100 10%:1 | 2 add 1 lines=100 10%:0

a setting beside a common store     | DisjointAndOverlappingWrites | 1-2 write 0 x60 90%:silent | 1-2 read 1 90%:silent
a setting beside a free lock        | DisjointAndOverlappingWrites | 1-2 lock 0 90%:own | 1-2 read 5 90%:0
a setting beside a lock's data      | DisjointAndOverlappingWrites | 1-2 lock 0 90%:own,1 | 1-2 write 1 x40 | 1-2 read 5 50%:1 once
a thread's counter beside a common one | DisjointAndOverlappingWrites | 1-2 add 0 90%:own | 1 add 1 90%:0

one counter                         | OverlappingWrites | 1-2 add 0 95%:own
two counters that both threads use  | OverlappingWrites | 1-2 add 0 95%:own,1 | 1-2 add 1 x40 95%:own,0
one busy lock of two                | OverlappingWrites | 1-2 lock 0-1 50%:own 10%:other | 3 read 99 x5000
a loop over all the words           | OverlappingWrites | 1-2 add 0-7 95%:0,1,2,3,4,5,6,7
that loop, now and then             | OverlappingWrites | 1-2 add 0-7 40%:0,1,2,3,4,5,6,7 10%:other once
a spin lock and its data            | OverlappingWrites | 1-2 lock 0 30%:own,1 60%:silent | 1-2 write 1 95%:silent | 1-2 read 2 95%:silent
data read under a busy lock         | OverlappingWrites | 1-2 lock 0 90%:own | 1-2 read 2 60%:0 once
data under a ticket                 | OverlappingWrites | 1-2 add 0 90%:own | 1-2 write 2 60%:0 once
a mutex that reads its own kind     | OverlappingWrites | 1-2 lock 0 90%:own | 1-2 peek 2 90%:0
data read under a read lock         | OverlappingWrites | 1-2 rdlock 0 95%:own | 1-2 read 2 95%:0
a ring that polls for each item     | OverlappingWrites | 1 add 0 95%:1 | 2 add 1 95%:0 | 1 read 1 95%:own | 2 read 0 95%:own
a ring whose consumer alone polls   | OverlappingWrites | 1 add 0 40%:1 | 2 add 1 40%:0 | 2 read 0 40%:own
a field seldom read beside a counter | OverlappingWrites | 1-2 add 0 x1000 95%:own | 1-2 read 1 x50 95%:0
a cache that threads overwrite in turn | Lockstep | 1-2 read 0 x1300 | 1-2 write 0 x50
the same with less time, seen to be taken | Lockstep | 1-2 read 0 x700 40%:slow | 1-2 write 0 x50

one thread                          | OneThread         | 1 add 0 30%:slow 5%:silent
only readers                        | NoWriteSeen       | 1-2 read 0 x1500
turns on two words                  | TakeTurns         | 1 add 0 15%:1 | 2 add 1 15%:0
turns on one word                   | TakeTurns         | 1-2 add 0 x950 10%:slow
a hot word that is seldom written   | TakeTurns         | 1-2 read 0 x1500 | 1-2 write 0 x10
written first, and then only read   | TakeTurns         | 1 write 0 x100 @0 | 1-2 read 0 x1700 @1-9
too close to the bar to call        | TooFewSamples     | 1 add 0 x40 30%:1 | 2 add 1 x40 30%:0
hardly seen                         | TooFewSamples     | 1 add 0 x4 100%:1 | 2 add 1 x4 100%:0
a cold line                         | SmallShare        | 1 add 0 x20 95%:1 | 2 add 1 x20 95%:0 | 3 read 99 x5000
a progress mark after each item     | SmallShare        | 1 write 0 x100 95%:1 | 2 write 1 x100 95%:0 | 1-2 read 99 x5000
such marks in many objects          | TooFewSamples     | 1 write 0 lines=100 10%:1 | 2 write 1 lines=100 10%:0 | 1-2 read 99 x12000
a line of a histogram               | SharedTable       | 1-2 add 0-7 30%:other 5%:own | 3 read 99 x5000
hopping tasks that store constants  | SharedTable       | 1-2 write 0-7 90%:silent
many locks that all threads take    | TooFewSamples     | 1-2 lock 0 lines=100 | 1-2 read 1 lines=100 10%:0
taken, and nothing shows by whom    | BytesUnknown      | 1 read 0 90%:silent

a block that is used again          | OneThread DisjointWrites | 3 add 0 x900 @0-6 | 1 add 0 @6-9 95%:1 | 2 add 1 @6-9 95%:0
two contended lives                 | OverlappingWrites DisjointWrites | 3-4 add 0 x900 @0-4 95%:own | 1 add 0 @5-9 95%:1 | 2 add 1 @5-9 95%:0
new code on the same data           | DisjointWrites    | 1 add 0 @0-2 95%:1 | 2 add 1 @0-2 95%:0 | 1 add 0 @3-9 95%:1 | 2 add 1 @3-9 95%:0
noise that comes and goes           | OneThread         | 1 add 0 @0-4 10%:silent | 1 add 1 @5-9
";

fn range(text: &str) -> Range<u64> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    first.parse().unwrap()..last.parse::<u64>().unwrap() + 1
}

fn pick(range: &Range<u64>, seed: impl std::hash::Hash) -> u64 {
    let hasher = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default();
    range.start + std::hash::BuildHasher::hash_one(&hasher, seed) % (range.end - range.start)
}

/// What the `nth` probe of an instruction sees, at `word` among `words`.
fn probe(options: &[&str], nth: u64, word: u64, words: &Range<u64>) -> Probes {
    let (mut probes, mut percentile) = (Probes { taken: 1, ..Probes::default() }, (nth * 37 % 100) as i64);
    let mut shares = options.iter().filter_map(|option| option.split_once("%:"));
    let seen = shares.find(|(percent, _)| {
        percentile -= percent.parse::<i64>().unwrap();
        percentile < 0
    });
    for what in seen.iter().flat_map(|(_, seen)| seen.split(',')) {
        let changed = match what {
            "slow" => return Probes { slow: 1, ..probes },
            "silent" => {
                let differs = options.iter().find_map(|option| option.strip_prefix("differs="));
                let differing_bytes = differs.map_or(0, |word| 1 << (8 * range(word).start));
                return Probes { silent: 1, busy_rounds: 7, differing_bytes, ..probes };
            }
            "own" => word,
            "other" => (word + pick(&(1..words.end), nth)) % words.end,
            number => number.parse().unwrap(),
        };
        (probes.changed, probes.busy_rounds) = (1, if options.contains(&"once") { 1 } else { 7 });
        probes.changed_bytes |= 1 << (8 * changed);
        if changed == word {
            probes.own = 1;
        } else {
            (probes.other, probes.words[changed as usize]) = (1, 1);
        }
    }
    probes
}

fn add_instruction(chunk: &mut Chunk, site: SiteId, instruction: &str) {
    let parts: Vec<&str> = instruction.split_whitespace().collect();
    let (threads, words, options) = (range(parts[0]), range(parts[2]), &parts[3..]);
    let option = |start: &str, default| {
        range(options.iter().find_map(|own| own.strip_prefix(start)).unwrap_or(default))
    };
    let (op, idiom, function) = match parts[1] {
        "read" => (Op::Read, None, "work"),
        "write" => (Op::Write, None, "work"),
        "add" => (Op::Atomic, Some(Idiom::Count), "work"),
        "lock" => (Op::Atomic, Some(Idiom::Lock), "pthread_mutex_lock"),
        "peek" => (Op::Read, Some(Idiom::Lock), "pthread_mutex_lock"),
        "rdlock" => (Op::Atomic, Some(Idiom::Lock), "pthread_rwlock_rdlock"),
        other => panic!("{other}"),
    };
    let frame = Frame { function: Some(function.into()), ..Frame::default() };
    chunk.names.sites.push((site, SiteName { frame, idiom, ..SiteName::default() }));
    let code = Location { address: VirtAddr(site.0.into()), ..Location::default() };
    chunk.sites.push((site, Site { code, ..Site::default() }));
    for nth in 0..option("x", "400").start {
        let [thread, word] = [(&threads, 0), (&words, 1)].map(|(range, salt)| pick(range, (nth, salt)));
        let address = 64 * pick(&(0..option("lines=", "1").start), (nth, site)) + 8 * word;
        let evidence = Evidence::Probes(probe(options, nth, word, &words));
        chunk.events.push(Event {
            time_ns: pick(&option("@", "0-9"), (nth, 2)) * 100_000_000,
            thread: ThreadId(thread as u32),
            cpu: thread as u16,
            ip: VirtAddr(0),
            site,
            kind: Kind::Sample(sample(address, op, evidence)),
        });
    }
}

/// One second at 1,000 Hz.
fn chunk(instructions: &[&str]) -> Chunk {
    let mut chunk = Chunk {
        threads: (1..5)
            .map(|tid| (ThreadId(tid), Thread { process: ProcessId(1), tid, comm: "t".into() }))
            .collect(),
        mappings: vec![(MappingId(1), Mapping { kind: Some(BackingKind::Heap), ..Mapping::default() })],
        end_ns: 1_000_000_000,
        ..Chunk::default()
    };
    (1..)
        .zip(instructions)
        .for_each(|(site, instruction)| add_instruction(&mut chunk, SiteId(site), instruction));
    chunk.events.sort_by_key(|event| event.time_ns);
    chunk
}

fn profile(source: Source, chunk: &Chunk) -> Profile {
    let run = Run { format_version: 2, timer_period_ns: Some(1_000_000), source, ..run() };
    let mut profile = Profile::new(run, Input::Live, Filter::default());
    profile.add(chunk);
    profile
}

/// Those of the line at address 0, the hottest life first.
fn reasons(profile: &Profile) -> Vec<Reason> {
    let lines = Lines::of(profile);
    lines.judged.iter().filter(|life| life.line.phys == Some(PhysAddr(0))).map(|life| life.reason).collect()
}

#[test]
fn each_line_gets_its_verdict() {
    let mut wrong = String::new();
    for case in CASES.lines().filter(|case| !case.is_empty()) {
        let columns: Vec<&str> = case.split('|').map(str::trim).collect();
        let found = reasons(&profile(Source::Timer, &chunk(&columns[2..])));
        let found = Vec::from_iter(found.iter().map(|reason| format!("{reason:?}"))).join(" ");
        if found != columns[1] {
            wrong += &format!("{}: {found}, not {}\n", columns[0], columns[1]);
        }
    }
    assert!(wrong.is_empty(), "{wrong}");
}

#[test]
fn a_page_that_changes_size_under_one_instruction_starts_no_life() {
    let mut chunk = chunk(&["1 add 0 @0-4 60%:silent", "1 add 0 @5-9"]);
    for event in chunk.events.iter_mut().filter(|event| event.site == SiteId(2)) {
        let Kind::Sample(Sample { address: Address::Known(access), .. }) = &mut event.kind else { panic!() };
        (event.site, access.page_size) = (SiteId(1), PageSize::from_shift(21));
    }
    assert_eq!(reasons(&profile(Source::Timer, &chunk)), [Reason::BytesUnknown]);
}

#[test]
fn watchpoints_speak_only_where_the_samples_have_no_answer() {
    use Reason::*;
    for (source, instructions, [disjoint, overlapping], reason) in [
        (Source::Timer, &["1-2 read 0"][..], [400, 0], DisjointHandoffs),
        (Source::Timer, &["1-2 read 0"], [10, 0], NoWriteSeen),
        (Source::Timer, &["1 add 0 15%:1", "2 add 1 15%:0"], [400, 0], TakeTurns),
        (Source::Timer, &["1-2 add 0 95%:own"], [400, 0], OverlappingWrites),
        (Source::Watch, &["1-2 add 0 x9"], [0, 400], OverlappingHandoffs),
        (Source::Watch, &["1 add 0"], [0, 0], WatchedBytesOnly),
        (Source::Watch, &["1-2 read 0"], [0, 0], WatchedBytesOnly),
    ] {
        let mut profile = profile(source, &chunk(instructions));
        let handoffs = Handoffs { armed_ns: 5_000_000, hits: 1000, disjoint, overlapping };
        profile.handoffs = profile.lines.values().map(|line| (line.number, handoffs)).collect();
        assert_eq!(reasons(&profile), [reason], "{source:?} {instructions:?}");
    }
}

#[test]
fn the_manual_lists_every_threshold_with_its_value() {
    let manual = include_str!("../../../docs/how-it-works.md");
    let constants = include_str!("../../src/analysis/sharing/thresholds.rs")
        .lines()
        .filter_map(|line| line.strip_prefix("pub const "));
    let rows: Vec<String> = constants
        .map(|line| {
            let (name, value) = (line.split(':').next().unwrap(), line.split("= ").last().unwrap());
            format!("| `{name}` | {} |", value.trim_end_matches(';').parse::<f64>().unwrap())
        })
        .collect();
    let missing: Vec<&String> = rows.iter().filter(|row| !manual.contains(*row)).collect();
    assert!(!rows.is_empty() && missing.is_empty(), "{missing:#?}");
}
