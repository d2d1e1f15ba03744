//! Folding, and the verdicts for an input with no probes, on streams of counts whose truth is known.

use physaddr::analysis::diagnoses::Kind;
use physaddr::analysis::sharing::Lines;
use physaddr::analysis::sharing::Verdict;
use physaddr::diff::{self, Change, Summary};
use physaddr::gate::{Doubts, Gate, Limit, gate};
use physaddr::model::address::{PageSize, PhysAddr, VirtAddr};
use physaddr::model::chunk::{BackingKind, Chunk, Mapping, MappingId, ProcessId, SiteId, Thread, ThreadId};
use physaddr::model::event::{self, Access, Address, Event, Evidence, Sample};
use physaddr::model::facts::{AddressSpace, Input, Run, Source};
use physaddr::profile::Profile;
use physaddr::profile::filter::Filter;
use physaddr::profile::line::Handoffs;
use physaddr::report::{self, Query};
use physaddr::report::{By, Key, Report};
use physaddr_common::abi::Op;

pub fn run() -> Run {
    let (window_ns, slot_ns, machine) = (100_000_000, 1_000_000, Default::default());
    Run {
        format_version: 1,
        beside: None,
        timer_period_ns: None,
        confirms: false,
        times_waits: false,
        charges_paging: false,
        source: Source::Timer,
        address_space: AddressSpace::Physical,
        frequency: Some(1000),
        window_ns,
        slot_ns,
        aggregated: true,
        machine,
    }
}

/// The thread, the address and the kind of access. Thread 9 is in a process of its own.
type Doing = (u32, u64, Op);

pub fn sample(address: u64, op: Op, evidence: Evidence) -> Sample {
    let access = Access {
        virt: VirtAddr(address),
        phys: Some(PhysAddr(address)),
        page_size: PageSize::from_shift(12),
        size: 8,
        op,
        mapping: MappingId(1),
        object: Default::default(),
        allocation: Default::default(),
    };
    Sample {
        samples: 1,
        times_seen: 1,
        weight: 1,
        callee: SiteId(0),
        address: Address::Known(access),
        evidence,
    }
}

/// One sample of an input with no probes.
pub fn count(tick: u64, cpu: u16, (thread, address, op): Doing) -> Event {
    let evidence = Evidence::Slots { slots: 1 << (tick % 128), level: Default::default(), handoffs: None };
    let kind = event::Kind::Sample(sample(address, op, evidence));
    Event { time_ns: tick * 1_000_000, thread: ThreadId(thread), cpu, ip: VirtAddr(0), site: SiteId(1), kind }
}

/// With the definitions that [`count`] refers to.
pub fn chunk(events: Vec<Event>, end_ns: u64) -> Chunk {
    let thread =
        |tid| (ThreadId(tid), Thread { process: ProcessId(1 + u32::from(tid == 9)), tid, comm: "t".into() });
    let mappings = vec![(MappingId(1), Mapping { kind: Some(BackingKind::Anonymous), ..Mapping::default() })];
    Chunk { events, threads: (1..800).map(thread).collect(), mappings, end_ns, ..Chunk::default() }
}

/// Three seconds, in which `doing` says what each CPU does at each tick.
fn profile(filter: Filter, cpus: u16, doing: impl Fn(u64, u16) -> Option<Doing>) -> Profile {
    let mut profile = Profile::new(run(), Input::Live, filter);
    for window in 0..30 {
        let count = |(tick, cpu): (u64, u16)| Some(count(tick, cpu, doing(tick, cpu)?));
        let counts = (window * 100..(window + 1) * 100)
            .flat_map(|tick| (0..cpus).map(move |cpu| (tick, cpu)))
            .filter_map(count)
            .collect();
        profile.add(&Chunk { is_last: window == 29, ..chunk(counts, (window + 1) * 100_000_000) });
    }
    profile
}

fn verdicts(report: &Report) -> Vec<Verdict> {
    report
        .rows
        .iter()
        .filter_map(|row| if let Key::Line(line) = &row.key { Some(line.verdict) } else { None })
        .collect()
}

fn judge(cpus: u16, doing: impl Fn(u64, u32) -> Option<Doing>) -> Vec<Verdict> {
    verdicts(&report::report(
        &profile(Filter::default(), cpus, |tick, cpu| doing(tick, cpu.into())),
        &Query::default(),
    ))
}

fn own_word(cpu: u32) -> Doing {
    (cpu + 1, u64::from(cpu) * 8, Op::Write)
}

pub fn scramble(tick: u64, cpu: u32) -> u64 {
    std::hash::BuildHasher::hash_one(
        &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default(),
        (tick, cpu),
    )
}

#[test]
fn each_verdict() {
    use Verdict::*;
    assert_eq!(judge(2, |_, cpu| Some(own_word(cpu))), [FalseSharing]);
    assert_eq!(
        judge(2, |_, cpu| Some((cpu + 1, u64::from(cpu) * 8, [Op::Write, Op::Read][cpu as usize]))),
        [FalseSharing]
    );
    // Two processes that are on one frame at once share it, whatever their mappings say.
    assert_eq!(judge(2, |_, cpu| Some((1 + cpu * 8, u64::from(cpu) * 8, Op::Write))), [FalseSharing]);
    assert_eq!(judge(2, |_, cpu| Some((cpu + 1, 0, Op::Atomic))), [TrueSharing]);
    assert_eq!(
        judge(2, |tick, cpu| Some(if scramble(tick, cpu).is_multiple_of(2) {
            own_word(cpu)
        } else {
            (cpu + 1, 32, Op::Atomic)
        })),
        [Mixed]
    );
    assert_eq!(judge(2, |_, cpu| Some((cpu + 1, 0, Op::Read))), [ReadOnly]);
    assert_eq!(judge(2, |_, cpu| Some((cpu + 1, u64::from(cpu) * 64, Op::Write))), [Private, Private]);
}

#[test]
fn look_alikes_are_not_false_sharing() {
    // Turns of one tick; one CPU; a lock whose users all read its other words; one frame with two owners in turn.
    assert_eq!(judge(2, |tick, cpu| (tick % 2 == u64::from(cpu)).then(|| own_word(cpu))), [Verdict::Unknown]);
    assert_eq!(judge(1, |tick, _| Some(own_word(tick as u32 % 2))), [Verdict::Unknown]);
    assert_eq!(
        judge(2, |tick, cpu| Some(
            [(cpu + 1, 0, Op::Atomic), (cpu + 1, 16, Op::Read)][scramble(tick, cpu) as usize % 2]
        )),
        [Verdict::TrueSharing]
    );
    assert_eq!(
        judge(2, |tick, cpu| (tick / 1500 == u64::from(cpu)).then_some((
            1 + cpu * 8,
            u64::from(cpu) * 8,
            Op::Write
        ))),
        [Verdict::Private, Verdict::Private]
    );
}

#[test]
fn tasks_that_hop_between_threads_carry_their_bytes() {
    assert_eq!(
        judge(2, |tick, cpu| Some((cpu + 1, (tick / 7 + u64::from(cpu)) % 2 * 8, Op::Write))),
        [Verdict::FalseSharing]
    );
    assert_eq!(
        judge(2, |tick, cpu| Some((cpu + 1, (tick / 7 + u64::from(cpu)) % 2 * 64, Op::Write))),
        [Verdict::Unknown; 2]
    );
}

#[test]
fn one_bug_over_many_objects_is_one_finding() {
    let spread = profile(Filter::default(), 2, |tick, cpu| {
        Some((u32::from(cpu) + 1, scramble(tick, cpu.into()) % 128 * 64 + u64::from(cpu) * 8, Op::Write))
    });
    let findings = report::report(&spread, &Query::default()).findings;
    assert!(matches!(findings.as_slice(), [only] if only.lines > 100), "{}", findings.len());
}

#[test]
fn a_table_that_all_threads_update_is_no_finding() {
    for words in [64, 512, 2048, 8192] {
        let table = profile(Filter::default(), 2, |tick, cpu| {
            Some((u32::from(cpu) + 1, scramble(tick, cpu.into()) % words * 8, Op::Atomic))
        });
        assert_eq!(report::report(&table, &Query::default()).findings.len(), 0, "{words} words");
    }
}

#[test]
fn adjacent_lines_are_one_at_128_bytes() {
    let wide = profile(Filter { line_size: Some(128), ..Filter::default() }, 2, |_, cpu| {
        Some((u32::from(cpu) + 1, u64::from(cpu) * 64, Op::Write))
    });
    assert_eq!(verdicts(&report::report(&wide, &Query::default())), [Verdict::FalseSharing]);
}

#[test]
fn a_gate_that_saw_one_cpu_cannot_tell() {
    let gate_on = |cpus| {
        let own_line = |_, cpu| Some((u32::from(cpu) + 1, u64::from(cpu) * 64, Op::Write));
        let report = report::report(&profile(Filter::default(), cpus, own_line), &Query::default());
        gate(
            &[],
            &[],
            Doubts { of_run: report.doubt, ..Doubts::default() },
            &[Limit { kind: Kind::FalseSharing, min_share: 0.0 }],
        )
    };
    assert!(matches!([gate_on(1), gate_on(2)], [Gate::CannotTell(_), Gate::Passed]));
}

#[test]
fn a_line_whose_mapping_is_unknown_is_not_private_and_the_gate_cannot_tell() {
    let mut unmapped =
        profile(Filter::default(), 2, |_, cpu| Some((u32::from(cpu) + 1, u64::from(cpu) * 64, Op::Write)));
    unmapped.tables.mappings = Default::default();
    let report = report::report(&unmapped, &Query::default());
    assert_eq!(verdicts(&report), [Verdict::Unknown; 2]);
    assert!(
        report
            .doubt
            .is_some_and(|doubt| physaddr::view::notes::doubt(doubt).contains("mapping could not be read"))
    );
}

#[test]
fn folding_keeps_the_totals_and_the_hot_rows_on_256_cpus() {
    let doing = |tick, cpu: u16| {
        Some(if cpu < 8 {
            own_word(cpu.into())
        } else {
            (u32::from(cpu) + 10, scramble(tick, cpu.into()) >> 20 << 6, Op::Read)
        })
    };
    let folded = profile(Filter { memory_limit: 4 << 20, ..Filter::default() }, 256, doing);
    assert!(folded.all_uses().count() < 20_000);
    let lines = report::report(&folded, &Query::default());
    assert_eq!(lines.rows.iter().map(|row| row.samples).sum::<u64>() + lines.samples.folded, 256 * 3000);
    assert_eq!(
        (lines.rows[0].samples, verdicts(&lines)[0], lines.warnings[0].code()),
        (24_000, Verdict::FalseSharing, "folded")
    );
    assert_eq!(
        report::report(&folded, &Query { by: By::PageSize, ..Query::default() }).rows[0].samples,
        256 * 3000
    );
}

#[test]
fn a_burst_of_handoffs_does_not_overrule_samples_that_show_turns() {
    let in_turn = |tick, cpu: u16| (tick / 250 % 2 == u64::from(cpu)).then(|| own_word(cpu.into()));
    let mut turns = profile(Filter::default(), 2, in_turn);
    let burst = Handoffs { armed_ns: 5_000_000, hits: 1000, disjoint: 400, overlapping: 0 };
    turns.handoffs = turns.lines.values().map(|line| (line.number, burst)).collect();
    assert_eq!(verdicts(&report::report(&turns, &Query::default())), [Verdict::Unknown]);
}

/// 32 lines are written all over by 250 threads. Beside them, `first_cpus` share one line falsely.
fn crowded(memory_limit: usize, first_cpus: u16) -> Profile {
    profile(Filter { memory_limit, ..Filter::default() }, 72, |tick, cpu| {
        let (line, word) = (u64::from(cpu) % 32 + 1, scramble(tick, cpu.into()) % 8);
        let thread = (scramble(tick, u32::from(cpu) + 100) % 250) as u32 + 10;
        Some(if cpu < first_cpus {
            own_word(cpu.into())
        } else {
            (thread, (line << 20) + word * 8, Op::Write)
        })
    })
}

#[test]
fn hot_lines_with_more_users_than_fit_keep_their_counts_and_get_no_wrong_verdict() {
    let profiles = [1 << 30, 1 << 20].map(|memory_limit| crowded(memory_limit, 8));
    let [whole, folded] = profiles.each_ref().map(|profile| report::report(profile, &Query::default()));
    let samples = |report: &Report| report.rows.iter().map(|row| row.samples).collect::<Vec<u64>>();
    assert_eq!(samples(&folded), samples(&whole));
    assert_eq!((verdicts(&folded)[0], folded.warnings[0].code()), (Verdict::FalseSharing, "folded"));
    let mut pairs = verdicts(&folded).into_iter().zip(verdicts(&whole));
    assert_eq!(pairs.find(|(folded, whole)| folded != whole && *folded != Verdict::Unknown), None);
    for by in
        <By as clap::ValueEnum>::value_variants().iter().filter(|by| ![By::Channel, By::Lock].contains(by))
    {
        let report = report::report(&profiles[1], &Query { by: *by, ..Query::default() });
        assert_eq!(samples(&report).iter().sum::<u64>() + report.samples.folded, 72 * 3000, "{by:?}");
    }
    let lines = profiles.each_ref().map(Lines::of);
    let [old, new] = Summary::of_both([0, 1].map(|at| (&profiles[at], &lines[at])), &[]);
    assert!(diff::compare(&old, &new, None).rows.iter().all(|row| row.change == Change::None));
}

#[test]
fn a_gate_cannot_tell_when_hot_lines_were_thinned() {
    let report = report::report(&crowded(1 << 20, 0), &Query::default());
    assert!(
        report.findings.is_empty()
            && report
                .doubt
                .is_some_and(|doubt| physaddr::view::notes::doubt(doubt).contains("--memory-limit"))
    );
}

#[test]
fn channels_follow_the_given_hash() {
    let filter = Filter { channel_masks: vec![0x1100, 0x2200], ..Filter::default() };
    let hashed = profile(filter, 3, |_, cpu| Some((1, [0x1100, 0x0100, 0x3000][usize::from(cpu)], Op::Read)));
    let rows = report::report(&hashed, &Query { by: By::Channel, ..Query::default() }).rows;
    let busy = rows.iter().filter_map(|row| {
        if let Key::Channel { channel } = row.key { channel.filter(|_| row.samples > 0) } else { None }
    });
    assert_eq!((busy.collect::<Vec<u8>>(), rows.len()), (vec![0, 1, 3], 4));
}
