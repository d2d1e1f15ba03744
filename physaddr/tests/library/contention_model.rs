//! A model of one line and its writers, under the real probe and the real analysis, on any number of CPUs.

use physaddr::analysis::report::{Key, Report};
use physaddr::analysis::sharing::Contention;
use physaddr::analysis::sharing::Verdict;
use physaddr::analysis::{self, Query};
use physaddr::model::chunk::SiteId;
use physaddr::model::event::{Event, Evidence, Kind};
use physaddr::model::facts::{Input, Run};
use physaddr::profile::Profile;
use physaddr::profile::filter::Filter;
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

#[derive(Clone, Copy, Debug)]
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
            Sweep => self.line[self.line.iter().sum::<u64>() as usize % 8] += 1,
            Setting => self.line[0] = rival.into(),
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
        let only_read = matches!(self.program, Program::TicketLockWithData) && before == self.line;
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
    analysis::report(&profile, &Query::default())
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
    // The percentages of `docs/measurements.md`: changed, own words, other words, and silent.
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
fn verdicts_are_the_same_on_any_number_of_cpus() {
    for (program, verdict) in [
        (Program::Shards, Verdict::FalseSharing),
        (Program::HoppingShards, Verdict::FalseSharing),
        (Program::OneCounter, Verdict::TrueSharing),
        (Program::LockWithData, Verdict::TrueSharing),
        (Program::TicketLockWithData, Verdict::TrueSharing),
        (Program::Setting, Verdict::Mixed),
        (Program::Turns, Verdict::Unknown),
    ] {
        for (cpus, ticks) in [(2, 250), (2, 3000), (64, 250), (256, 250)] {
            assert_eq!(
                first_row(&simulate(program, cpus, 0, ticks)).0,
                verdict,
                "{program:?} on {cpus} for {ticks} ms"
            );
        }
    }
}

#[test]
fn a_rival_that_sweeps_the_line_shares_it_truly() {
    assert_eq!(first_row(&simulate(Program::Sweep, 2, 0, 1000)).0, Verdict::TrueSharing);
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

#[test]
fn slow_reads_of_a_word_that_nobody_writes_are_not_true_sharing() {
    let verdict = |(waited_for, rarely_written): (u64, u64)| {
        let run = Run { format_version: 2, timer_period_ns: Some(1_000_000), ..run() };
        let mut profile = Profile::new(run, Input::Live, Filter::default());
        let sample = |(tick, cpu): (u64, u16)| {
            let (site, address, op) = match (tick, cpu) {
                (1, 0) => (3, rarely_written, Op::Write),
                _ if tick % 3 == 0 => (1, LINE, Op::Write),
                _ => (2, waited_for, Op::Read),
            };
            let probes = Probes { taken: 1, slow: 1, ..Probes::default() };
            probed(tick, cpu, site, (10 + u32::from(cpu), address, op), probes)
        };
        profile
            .add(&chunk((0..100).flat_map(|tick| [(tick, 0), (tick, 1)]).map(sample).collect(), 100_000_000));
        first_row(&analysis::report(&profile, &Query::default())).0
    };
    let cases = [(LINE, LINE), (LINE + 8, LINE + 8), (LINE + 8, LINE)];
    assert_eq!(cases.map(verdict), [Verdict::TrueSharing, Verdict::TrueSharing, Verdict::Unknown]);
}

#[test]
fn an_unsampled_store_is_found_though_its_rival_rests_for_half_of_the_run() {
    let verdict = |busy_ticks: u64| {
        let run = Run { format_version: 2, timer_period_ns: Some(1_000_000), ..run() };
        let mut profile = Profile::new(run, Input::Live, Filter::default());
        let sample = |(tick, cpu): (u64, u16)| {
            let silent = u16::from(tick < busy_ticks);
            let probes = Probes { taken: 1, silent, differing_bytes: silent.into(), ..Probes::default() };
            probed(tick, cpu, 1, (10 + u32::from(cpu), LINE + 8, Op::Read), probes)
        };
        profile
            .add(&chunk((0..100).flat_map(|tick| [(tick, 0), (tick, 1)]).map(sample).collect(), 100_000_000));
        first_row(&analysis::report(&profile, &Query::default())).0
    };
    assert_eq!([95, 40, 5].map(verdict), [Verdict::FalseSharing, Verdict::FalseSharing, Verdict::ReadOnly]);
}

#[test]
fn lock_stripes_share_falsely_though_the_rival_mostly_waits_for_the_stopped_thread() {
    let run = Run { format_version: 2, timer_period_ns: Some(1_000_000), ..run() };
    let mut profile = Profile::new(run, Input::Live, Filter::default());
    let sample = |(tick, cpu): (u64, u16)| {
        let (stripe, own) = (tick % 8, (tick / 8 % 2) as u16);
        let mut probes = Probes { taken: 1, slow: 1, silent: 1, ..Probes::default() };
        if tick % 7 == 0 {
            (probes.silent, probes.changed, probes.own, probes.other) = (0, 1, own, 1);
            probes.words = std::array::from_fn(|word| u16::from(word as u64 != stripe));
            probes.changed_bytes = 0x0101_0101_0101_0101;
        }
        probed(tick, cpu, 1, (10 + u32::from(cpu), LINE + 8 * stripe, Op::Atomic), probes)
    };
    let counts = (0..1000).flat_map(|tick| [(tick, 0), (tick, 1)]).map(sample).collect();
    profile.add(&chunk(counts, 1_000_000_000));
    assert_eq!(first_row(&analysis::report(&profile, &Query::default())).0, Verdict::FalseSharing);
}

#[test]
fn an_index_that_one_thread_writes_is_no_lock_over_its_neighbour() {
    // A queue. Each end writes its own index, and the consumer now and then polls the producer's.
    let verdict = |do_stores_meet_writes: bool| {
        let run = Run { format_version: 2, timer_period_ns: Some(1_000_000), ..run() };
        let mut profile = Profile::new(run, Input::Live, Filter::default());
        let sample = |(tick, cpu): (u64, u16)| {
            let is_poll = cpu == 0 && tick % 5 == 0;
            let (site, word, op) =
                if is_poll { (3, 1, Op::Read) } else { (1 + u32::from(cpu), usize::from(cpu), Op::Atomic) };
            let is_second_writer = do_stores_meet_writes && cpu == 1 && tick % 10 == 0;
            let changed = if is_second_writer { 1 } else { usize::from(1 - cpu) };
            let mut probes = Probes { taken: 1, slow: 1, ..Probes::default() };
            if tick % 3 != 0 {
                (probes.changed, probes.changed_bytes) = (1, 1 << (8 * changed));
                (probes.own, probes.other) = (u16::from(changed == word), u16::from(changed != word));
                probes.words[changed] = probes.other;
            }
            probed(tick, cpu, site, (10 + u32::from(cpu), LINE + 8 * word as u64, op), probes)
        };
        let counts = (0..1000).flat_map(|tick| [(tick, 0), (tick, 1)]).map(sample).collect();
        profile.add(&chunk(counts, 1_000_000_000));
        first_row(&analysis::report(&profile, &Query::default())).0
    };
    assert_eq!([false, true].map(verdict), [Verdict::FalseSharing, Verdict::TrueSharing]);
}

#[test]
fn a_write_to_bytes_that_the_thread_polls_as_often_is_not_false() {
    // The consumer of an empty ring reads its own index, and at every nth sample the producer's.
    let verdict = |nth: u64| {
        let run = Run { format_version: 2, timer_period_ns: Some(1_000_000), ..run() };
        let mut profile = Profile::new(run, Input::Live, Filter::default());
        let sample = |(tick, cpu): (u64, u16)| {
            let (site, word, op) = match cpu {
                1 => (1, 1, Op::Atomic),
                _ if tick % nth == 0 => (2, 1, Op::Read),
                _ => (3, 0, Op::Read),
            };
            let mut probes = Probes { taken: 1, slow: 1, ..Probes::default() };
            if cpu == 0 {
                (probes.changed, probes.changed_bytes) = (1, 1 << 8);
                (probes.own, probes.other, probes.words[1]) = (word, 1 - word, 1 - word);
            }
            probed(tick, cpu, site, (10 + u32::from(cpu), LINE + 8 * u64::from(word), op), probes)
        };
        let counts = (0..1000).flat_map(|tick| [(tick, 0), (tick, 1)]).map(sample).collect();
        profile.add(&chunk(counts, 1_000_000_000));
        first_row(&analysis::report(&profile, &Query::default())).0
    };
    assert_eq!([2, 8].map(verdict), [Verdict::TrueSharing, Verdict::Mixed]);
}

#[test]
fn the_only_writer_of_a_polled_word_still_suffers_from_its_neighbour() {
    // A queue whose ends both poll the other's index at every nth sample.
    let verdict = |nth: u64| {
        let run = Run { format_version: 2, timer_period_ns: Some(1_000_000), ..run() };
        let mut profile = Profile::new(run, Input::Live, Filter::default());
        let sample = |(tick, cpu): (u64, u16)| {
            let (is_poll, others) = (tick % nth == 0, 1 - cpu);
            let (word, op) = if is_poll { (others, Op::Read) } else { (cpu, Op::Atomic) };
            let mut probes = Probes { taken: 1, slow: 1, changed: 1, ..Probes::default() };
            (probes.own, probes.other) = (is_poll.into(), (!is_poll).into());
            (probes.changed_bytes, probes.words[usize::from(others)]) = (1 << (8 * others), probes.other);
            probed(
                tick,
                cpu,
                u32::from(1 + 2 * cpu + word),
                (10 + u32::from(cpu), LINE + 8 * u64::from(word), op),
                probes,
            )
        };
        let counts = (0..1000).flat_map(|tick| [(tick, 0), (tick, 1)]).map(sample).collect();
        profile.add(&chunk(counts, 1_000_000_000));
        first_row(&analysis::report(&profile, &Query::default())).0
    };
    assert_eq!([2, 8].map(verdict), [Verdict::TrueSharing, Verdict::FalseSharing]);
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
