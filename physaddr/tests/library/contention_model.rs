//! A model of one line and its writers, under the real probe and the real analysis, on any number of CPUs.

use physaddr::analysis::sharing::Contention;
use physaddr::analysis::sharing::Verdict;
use physaddr::model::chunk::SiteId;
use physaddr::model::event::{Event, Evidence, Kind};
use physaddr::model::facts::{Input, Run};
use physaddr::model::names::{Frame, Idiom, Names, SiteName};
use physaddr::profile::Profile;
use physaddr::profile::filter::Filter;
use physaddr::report::{self, Query};
use physaddr::report::{Key, Report};
use physaddr_common::abi::Op;
use physaddr_common::probe::{Bus, Line, MAX_ROUNDS, Probe, Probes, byte_mask};

use crate::verdicts::{chunk, count, run, sample, scramble};

const LINE: u64 = 0x1000;
const WEEK_MS: u64 = 7 * 24 * 3600 * 1000;
// Round figures for a server's cores.
const ROUND_NS: u64 = 35;
const MISS_NS: u64 = 40;
const OWN_WRITE_NS: u64 = 8;
/// From the interrupt to the probe, in a VM.
const INTERRUPT_NS: u64 = 10_000;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Program {
    /// Eight counters, and three times as many threads as CPUs, or 24. A thread keeps to its counter.
    Shards,
    /// The same, with tasks that hop between threads.
    HoppingShards,
    OneCounter,
    /// Every thread adds to all eight counters in turn, in a loop that shows no witnesses.
    Sweep,
    /// A test-and-set lock in word 0 guards a total in word 1 and a constant in word 2.
    LockWithData,
    /// Waiters take a ticket, so the lock's word changes while its holder is stopped.
    TicketLockWithData,
    /// Every thread stores its own constant to word 0 and reads word 1.
    Setting,
    /// Every thread reads word 0, and stores its own constant there only if it finds another.
    Cache,
    /// One thread at a time has the line, each with a word of its own, for 200 µs.
    Turns,
}

/// What a sample stopped a CPU at.
struct Stop {
    thread: u32,
    site: u32,
    word: u64,
    op: Op,
}

struct Machine {
    program: Program,
    cpus: u64,
    state: u64,
    now_ns: u64,
    /// Rivals have run up to this time.
    written_ns: u64,
    line: Line,
    /// The threads that are running on the other CPUs and using the line.
    rivals: Vec<u32>,
    holds_lock: bool,
}

impl Machine {
    fn random(&mut self, below: u64) -> u64 {
        self.state += 1;
        scramble(self.state, 0) % below
    }

    /// `None` if the CPU is not at the line.
    fn interrupt(&mut self, tick: u64, cpu: u64) -> Option<Stop> {
        use Program::*;
        let cpus = self.cpus;
        let threads = if matches!(self.program, Shards | HoppingShards) { (3 * cpus).max(24) } else { cpus };
        let mut running = |cpu: u64| (cpu + cpus * self.random(threads / cpus)) as u32;
        let first_of_pair = running(cpu);
        self.rivals = (0..cpus).filter(|other| *other != cpu).map(running).collect();
        let (thread, choice) = (first_of_pair, self.random(4));
        self.holds_lock = matches!(self.program, LockWithData | TicketLockWithData) && choice >= 2;
        let stop = |site: u32, word: u64, op: Op| Some(Stop { thread, site, word, op });
        match self.program {
            Shards | HoppingShards => {
                // Any of the threads may run beside this one.
                self.rivals =
                    (1..cpus).map(|_| self.random(threads) as u32).filter(|rival| *rival != thread).collect();
                let own = Stop { thread, site: 1, word: u64::from(thread) % 8, op: Op::Atomic };
                Some(if matches!(self.program, Shards) { own } else { Stop { thread: cpu as u32, ..own } })
            }
            OneCounter => stop(1, 0, Op::Atomic),
            Sweep => stop(1, scramble(tick, cpu as u32) % 8, Op::Atomic),
            LockWithData | TicketLockWithData => match choice {
                2 => stop(2, 1, Op::Write),
                3 => stop(3, 2, Op::Read),
                _ => stop(1, 0, Op::Atomic),
            },
            Cache => stop(1 + u32::from(choice == 0), 0, if choice == 0 { Op::Write } else { Op::Read }),
            Setting if choice == 0 => stop(1, 0, Op::Write),
            Setting => stop(2, 1, Op::Read),
            Turns => {
                let has_turn_ended = self.random(200_000) < INTERRUPT_NS;
                self.rivals =
                    ((cpu + 1) % cpus..).take(has_turn_ended.into()).map(|next| next as u32).collect();
                stop(1, cpu % 8, Op::Atomic).filter(|_| scramble(tick, 1) % cpus == cpu)
            }
        }
    }

    fn write(&mut self, rival: u32) {
        use Program::*;
        match self.program {
            Shards | HoppingShards | Turns => self.line[rival as usize % 8] += 1,
            OneCounter => self.line[0] += 1,
            // One of several rivals makes a few writes before it loses the line, and each is at its own place in the loop.
            Sweep if self.rivals.len() > 1 => {
                let first = self.random(8);
                (first..first + MISS_NS / OWN_WRITE_NS).for_each(|word| self.line[word as usize % 8] += 1);
            }
            Sweep => self.line[self.line.iter().sum::<u64>() as usize % 8] += 1,
            Setting | Cache => self.line[0] = rival.into(),
            LockWithData if self.holds_lock => self.line[0] = 1,
            // With many CPUs, some waiter is always arriving.
            TicketLockWithData if self.holds_lock => {
                self.line[0] += u64::from(self.random(400) < self.cpus.min(40)) << 32
            }
            LockWithData | TicketLockWithData => {
                let word = self.random(2) as usize;
                self.line[word] = if matches!((self.program, word), (LockWithData, 0)) {
                    self.line[0] ^ 1
                } else {
                    self.line[word] + 1
                };
            }
        }
    }

    /// Lets the rivals run, and says whether any took the line. One keeps it between writes, and several pass it on.
    fn catch_up(&mut self) -> bool {
        let write_ns = if self.rivals.len() > 1 { MISS_NS } else { OWN_WRITE_NS };
        let writes = (self.now_ns - self.written_ns) / write_ns;
        self.written_ns += writes * write_ns;
        let before = self.line;
        for _ in (0..writes.min(16)).take(if self.rivals.is_empty() { 0 } else { usize::MAX }) {
            let rival = self.random(self.rivals.len() as u64);
            self.write(self.rivals[rival as usize]);
        }
        let only_read =
            matches!(self.program, Program::TicketLockWithData | Program::Cache) && before == self.line;
        writes > 0 && !self.rivals.is_empty() && !only_read
    }
}

impl Bus for Machine {
    fn now_ns(&mut self) -> u64 {
        self.now_ns
    }

    fn read(&mut self, address: u64, into: &mut Line) {
        self.now_ns += ROUND_NS;
        *into = [0; 8];
        if address == LINE {
            self.now_ns += if self.catch_up() { MISS_NS } else { 0 };
            *into = self.line;
        }
    }
}

/// One sample of the timer, with its probe.
fn probed(tick: u64, cpu: u16, site: u32, (thread, address, op): (u32, u64, Op), probes: Probes) -> Event {
    let kind = Kind::Sample(sample(address, op, Evidence::Probes(probes)));
    Event { site: SiteId(site), kind, ..count(tick, cpu, (thread, address, op)) }
}

/// The report of `ticks` milliseconds that begin at `first_tick`.
fn simulate(program: Program, cpus: u64, first_tick: u64, ticks: u64) -> Report {
    let run = Run { format_version: 2, timer_period_ns: Some(1_000_000), ..run() };
    let mut profile = Profile::new(run, Input::Live, Filter::default());
    let name = |site: u32| {
        let is_lock = matches!(program, Program::LockWithData | Program::TicketLockWithData);
        let idiom = (site == 1).then_some(if is_lock { Idiom::Lock } else { Idiom::Count });
        let frame = Frame { function: Some("work".into()), ..Frame::default() };
        (SiteId(site), SiteName { frame, idiom, ..SiteName::default() })
    };
    profile.tables.name(&Names { sites: (1..4).map(name).collect(), ..Names::default() });
    let (state, now_ns, written_ns) = (0, 0, 0);
    let mut machine = Machine {
        program,
        cpus,
        state,
        now_ns,
        written_ns,
        line: [0; 8],
        rivals: Vec::new(),
        holds_lock: false,
    };
    let mut probe = Probe::default();
    for start in (0..ticks).step_by(50) {
        let mut counts: Vec<Event> = Vec::new();
        for (tick, cpu) in (start..start + 50).flat_map(|tick| (0..cpus).map(move |cpu| (tick, cpu))) {
            let Some(Stop { thread, site, word, op }) = machine.interrupt(tick, cpu) else { continue };
            machine.now_ns += INTERRUPT_NS;
            probe.begin(LINE, 0);
            (0..MAX_ROUNDS).take_while(|index| probe.round(*index, &mut machine)).for_each(drop);
            let mut probes = Probes::default();
            assert!(probe.finish(byte_mask(word * 8, 8), &mut machine, &mut probes));
            counts.push(probed(
                first_tick + tick,
                cpu as u16,
                site,
                (thread + 10, LINE + word * 8, op),
                probes,
            ));
        }
        profile.add(&chunk(counts, (first_tick + start + 50) * 1_000_000));
    }
    report::report(&profile, &Query::default())
}

fn first_row(report: &Report) -> (Verdict, Contention) {
    let Key::Line(line) = &report.rows[0].key else { panic!() };
    (line.verdict, line.contention.unwrap())
}

#[test]
fn two_cpus_show_what_real_ones_do() {
    let shares = |program| {
        let Contention { probes, changed, own_words, other_words, silent, .. } =
            first_row(&simulate(program, 2, 0, 3000)).1;
        [changed, own_words, other_words, silent].map(|count| count * 100 / probes)
    };
    // The percentages of real probes on two cores of a Zen 4: changed, own words, other words, and silent.
    for (program, measured) in [
        (Program::Shards, [98, 8, 90, 0]),
        (Program::OneCounter, [98, 98, 0, 0]),
        (Program::Turns, [9, 0, 9, 2]),
        (Program::Setting, [0, 0, 0, 95]),
    ] {
        let modelled = shares(program);
        assert!(
            modelled.iter().zip(measured).all(|(own, real)| own.abs_diff(real) <= 6),
            "{program:?}: {modelled:?}"
        );
    }
}

#[test]
fn every_shape_has_the_same_verdict_from_2_to_256_cpus() {
    use Program::*;
    let mut wrong = Vec::new();
    for program in <Program as clap::ValueEnum>::value_variants() {
        let verdict = match program {
            Shards | HoppingShards => Verdict::FalseSharing,
            OneCounter | Sweep | LockWithData | TicketLockWithData | Cache => Verdict::TrueSharing,
            Setting => Verdict::Mixed,
            Turns => Verdict::Unknown,
        };
        for (cpus, ticks) in [(2, 3000), (2, 250), (4, 250), (8, 250), (16, 250), (64, 250), (256, 250)] {
            let found = first_row(&simulate(*program, cpus, 0, ticks)).0;
            if found != verdict {
                wrong.push(format!("{program:?} on {cpus} for {ticks} ms is {found:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_finding_keeps_its_field_among_hundreds_of_writers() {
    let [few, many] = [2, 256].map(|cpus| simulate(Program::Shards, cpus, 0, 250).findings.remove(0).fields);
    assert!(!few.is_empty() && few == many, "{few:?} {many:?}");
}

#[test]
fn the_last_interval_of_a_week_finds_what_the_first_would() {
    let [first, last] = [0, WEEK_MS].map(|start| simulate(Program::Shards, 2, start, 1000).findings);
    assert_eq!(first.len(), 1);
    assert_eq!(serde_json::to_value(first).unwrap(), serde_json::to_value(last).unwrap());
}

/// A line that never changes. Each of its reads takes as much longer as the list says.
struct Misses(u64, std::vec::IntoIter<u64>);

impl Bus for Misses {
    fn now_ns(&mut self) -> u64 {
        self.0
    }

    fn read(&mut self, address: u64, into: &mut Line) {
        self.0 += ROUND_NS + if address == LINE { self.1.next().unwrap_or(0) } else { 0 };
        *into = [0; 8];
    }
}

#[test]
fn few_misses_show_a_rival_only_if_the_first_read_missed_as_far() {
    for (misses, silent) in [
        (vec![130, 0, 0, 0, 160], 1),
        (vec![130], 0),
        (vec![130, 0, 40], 0),
        (vec![0, 0, 0, 160], 0),
        (vec![40, 0, 0, 40], 0),
        (vec![25, 0, 25, 0, 0, 25, 0, 0, 25, 0, 0, 25], 1),
        (vec![0, 0, 25, 0, 0, 25, 0, 0, 25, 0, 0, 25], 0),
    ] {
        let (mut probe, mut probes) = (Probe::default(), Probes::default());
        let mut bus = Misses(0, misses.clone().into_iter());
        probe.begin(LINE, 0);
        (0..MAX_ROUNDS).take_while(|index| probe.round(*index, &mut bus)).for_each(drop);
        assert!(probe.finish(1, &mut bus, &mut probes));
        assert_eq!(probes.silent, silent, "{misses:?}");
    }
}

/// Each reading of its clock takes from 400 to 700 ns.
struct SlowClock(u64);

impl Bus for SlowClock {
    fn now_ns(&mut self) -> u64 {
        self.0 += 400 + scramble(self.0, 0) % 300;
        self.0
    }

    fn read(&mut self, _: u64, into: &mut Line) {
        *into = [0; 8];
    }
}

#[test]
fn the_jitter_of_a_slow_clock_is_no_rival() {
    let (mut probe, mut bus) = (Probe::default(), SlowClock(0));
    for _ in 0..200 {
        let mut probes = Probes::default();
        probe.begin(LINE, 0);
        (0..MAX_ROUNDS).take_while(|index| probe.round(*index, &mut bus)).for_each(drop);
        assert!(probe.finish(1, &mut bus, &mut probes));
        assert_eq!(probes.silent, 0);
    }
}

/// Its clock jumps in the middle of the probe.
struct Preempted(u64);

impl Bus for Preempted {
    fn now_ns(&mut self) -> u64 {
        self.0 += if self.0 == 10 * ROUND_NS { 1_000_000 } else { ROUND_NS };
        self.0
    }

    fn read(&mut self, _: u64, into: &mut Line) {
        *into = [self.0; 8];
    }
}

#[test]
fn a_probe_that_overran_is_no_probe() {
    let (mut probe, mut bus, mut probes) = (Probe::default(), Preempted(0), Probes::default());
    probe.begin(LINE, 0);
    (0..MAX_ROUNDS).take_while(|index| probe.round(*index, &mut bus)).for_each(drop);
    assert!(!probe.finish(1, &mut bus, &mut probes));
    assert_eq!(probes, Probes::default());
}
