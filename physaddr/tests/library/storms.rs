//! A long run keeps a bounded number of definitions, however many tasks and mappings come and go.

use physaddr::analysis::sharing::Lines;
use physaddr::model::address::{FileOffset, VirtAddr};
use physaddr::model::chunk::Chunk;
use physaddr::model::event::{Event, Kind};
use physaddr::model::facts::Input;
use physaddr::profile::Profile;
use physaddr::profile::filter::Filter;
use physaddr::report::{self, Query};
use physaddr::report::{By, Key};
use physaddr::sources::attribute::{Attributor, Context};
use physaddr::sources::binaries::{Binaries, Origin};
use physaddr::tasks::region::Region;
use physaddr::tasks::spaces::{Change, MAX_REGIONS, Spaces, TaskEvent};
use physaddr_common::abi::Op;

use crate::verdicts::{count, run};

const TASKS: u32 = 100_000;
const HOT_SAMPLES: u32 = 1_000_000;

pub fn page(start: u64) -> Region {
    Region {
        lacks_path: false,
        addresses: VirtAddr(start)..VirtAddr(start + 4096),
        offset: FileOffset(0),
        device: 0,
        inode: 0,
        generation: 0,
        name: b"//anon".as_slice().into(),
        build_id: None,
        shared: false,
        writable: true,
        executable: false,
        hugetlb: false,
    }
}

/// Each millisecond a task maps a page, is sampled there, and exits. The first is hot, and a process of its own.
fn storm(pid_of: fn(u32) -> u32) -> Profile {
    let mut attributor = Attributor::new(Binaries::new(Origin::File(Default::default()), &[]));
    let mut profile = Profile::new(run(), Input::Live, Filter { memory_limit: 1 << 20, ..Filter::default() });
    let mut events = Vec::new();
    for tid in 1..=TASKS {
        let (pid, name, samples) = if tid == 1 { (1, "hot", HOT_SAMPLES) } else { (pid_of(tid), "cold", 1) };
        let (time_ns, address) = (u64::from(tid) * 1_000_000, u64::from(tid) << 13);
        for change in [Change::Name(name.into()), Change::Map(page(address)), Change::Exit] {
            attributor.spaces.apply(TaskEvent { time_ns, pid, tid, change });
        }
        let (thread, site, mapping) = attributor.attribute(Context {
            time_ns,
            pid,
            tid,
            ip: Some(VirtAddr(0)),
            virt: Some(VirtAddr(address)),
            callers: &[],
        });
        let mut event = Event { thread, site, ..count(tid.into(), 0, (0, address, Op::Read)) };
        event.access_mut().unwrap().mapping = mapping;
        let Kind::Sample(sample) = &mut event.kind else { unreachable!() };
        (sample.samples, sample.weight) = (samples, samples.into());
        events.push(event);
        if tid % 100 == 0 {
            let events = std::mem::take(&mut events);
            profile.add(&Chunk { events, end_ns: time_ns, ..attributor.take_chunk(time_ns) });
        }
    }
    profile
}

#[test]
fn storms_of_processes_threads_and_mappings_are_forgotten_and_a_hot_one_is_kept() {
    for profile in [storm(|tid| tid), storm(|_| TASKS + 1)] {
        let tables = &profile.tables;
        let kept =
            [tables.processes.iter().count(), tables.threads.iter().count(), tables.mappings.iter().count()];
        assert!(kept.iter().all(|kept| *kept < TASKS as usize / 4), "{kept:?}");
        assert_eq!(profile.totals.by_process.values().sum::<u64>(), u64::from(HOT_SAMPLES + TASKS - 1));
        assert!(profile.totals.by_process.len() <= kept[0] + 1);
        assert!(
            profile.all_uses().all(|(key, _)| key.mapping.0 == 0 || tables.mappings.contains(key.mapping))
        );
        let hottest = &report::report(&profile, &Query { by: By::Process, ..Query::default() }).rows[0];
        assert!(matches!(&hottest.key, Key::Process { pid: 1, comm, .. } if &**comm == "hot"));
        assert_eq!(hottest.samples, u64::from(HOT_SAMPLES));
    }
}

#[test]
fn threads_that_have_gone_count_against_the_limit() {
    let profile = storm(|_| TASKS + 1);
    let (threads, mappings) = (profile.tables.threads.iter().count(), profile.tables.mappings.iter().count());
    // Those of the last 2 s may still be sampled, and up to 12,000 mappings are not yet known to have gone.
    let gone = threads.saturating_sub(2200) + mappings.saturating_sub(12_100);
    assert!((profile.all_uses().count() + gone) * 360 <= profile.filter.memory_limit, "{threads} {mappings}");
}

#[test]
fn live_processes_keep_a_bounded_number_of_mappings() {
    let mut spaces = Spaces::default();
    spaces.can_read_again = true;
    for pid in 1..=10 {
        for index in 0..60_000 {
            let region = Region { executable: index == 0, ..page(index << 13) };
            spaces.apply(TaskEvent { time_ns: index, pid, tid: pid, change: Change::Map(region) });
        }
        spaces.make_room();
    }
    assert!((1..=10).map(|pid| spaces.latest(pid).maps.entries()).sum::<usize>() <= MAX_REGIONS);
    assert!((1..=10).all(|pid| spaces.latest(pid).maps.region_at(VirtAddr(0), u64::MAX).is_some()));
}

#[test]
fn rows_that_are_made_one_by_one_are_the_same() {
    let (profile, query) = (storm(|tid| tid), Query::default());
    let lazily = serde_json::to_string(&report::lazy_report(&profile, &Lines::of(&profile), &query)).unwrap();
    assert_eq!(lazily, serde_json::to_string(&report::report(&profile, &query)).unwrap());
    assert!(lazily.matches("verdict_reason").count() > 100);
}
