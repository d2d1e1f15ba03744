//! Address spaces stay true when records are lost, and when there is no room for all of a maps.

use physaddr::model::address::VirtAddr;
use physaddr::tasks::maps::{Extent, Maps, Reading};
use physaddr::tasks::region::Region;
use physaddr::tasks::spaces::{Change, MAX_REGIONS, Spaces, TaskEvent};

use crate::storms::page;

fn apply(spaces: &mut Spaces, time_ns: u64, pid: u32, change: Change) {
    spaces.apply(TaskEvent { time_ns, pid, tid: pid, change });
}

fn file(start: u64, generation: u64) -> Region {
    Region { device: 1, inode: 7, generation, shared: true, name: b"/data".as_slice().into(), ..page(start) }
}

fn generation(spaces: &mut Spaces, pid: u32, address: u64) -> u64 {
    spaces.latest(pid).maps.region_at(VirtAddr(address), u64::MAX).unwrap().region.generation
}

#[test]
fn a_file_stays_one_when_the_first_to_map_it_has_gone() {
    let mut spaces = Spaces::default();
    for pid in [1, 2] {
        spaces.reconcile(
            pid,
            Reading { regions: vec![file(0x1000, 0)], time_ns: 1, extent: Extent::Whole },
            0,
        );
    }
    apply(&mut spaces, 2, 1, Change::Exit);
    apply(&mut spaces, 3, 3, Change::Map(file(0x5000, 99)));
    assert_eq!(generation(&mut spaces, 3, 0x5000), generation(&mut spaces, 2, 0x1000));
}

#[test]
fn a_loss_during_a_reading_leaves_the_code_and_the_doubt() {
    for extent in [Extent::Whole, Extent::Addresses] {
        let (mut spaces, code) = (Spaces::default(), Region { executable: true, ..page(0x1000) });
        apply(&mut spaces, 1, 1, Change::Map(code.clone()));
        spaces.distrust(5..20, |_| true);
        let regions = if extent == Extent::Whole { vec![code, page(0x9000)] } else { vec![page(0x9000)] };
        spaces.reconcile(1, Reading { regions, time_ns: 10, extent }, 0);
        let space = spaces.latest(1);
        assert!(
            space.maps.region_at(VirtAddr(0x1000), 30).is_some()
                && space.maps.region_at(VirtAddr(0x9000), 30).is_some()
        );
        assert!(space.maps.is_doubted() && space.read_ns.is_none());
    }
}

#[test]
fn a_process_whose_leader_has_exited_is_doubted_like_any_other() {
    let mut spaces = Spaces::default();
    apply(&mut spaces, 1, 1, Change::Map(page(0x1000)));
    apply(&mut spaces, 2, 1, Change::Exit);
    spaces.distrust(5..20, |_| true);
    spaces.reconcile(1, Reading::empty(30), 0);
    let maps = &spaces.latest(1).maps;
    assert!(maps.region_at(VirtAddr(0x1000), 3).is_some() && maps.region_at(VirtAddr(0x1000), 10).is_none());
}

#[test]
fn far_holes_do_not_reach_memory_that_a_partial_layout_lacks() {
    let mut maps = Maps::default();
    maps.shed();
    for index in 0..10_000 {
        maps.unmap(&page(index << 13).addresses, index + 1);
    }
    assert_eq!(maps.generation_at(VirtAddr(4096), u64::MAX), 0);
    assert_eq!(maps.generation_at(VirtAddr(9999 << 13), u64::MAX), 10_000);
    assert!(maps.entries() < 1000);
}

#[test]
fn the_copies_that_children_make_count_against_the_limit() {
    let mut spaces = Spaces::default();
    spaces.can_read_again = true;
    (0..30_000).for_each(|index| apply(&mut spaces, index, 1, Change::Map(page(index << 13))));
    spaces.make_room();
    for pid in 2..=10 {
        apply(&mut spaces, 40_000, pid, Change::Fork { parent_pid: 1, parent_tid: 1 });
        apply(&mut spaces, 40_001, pid, Change::Map(page(4096)));
    }
    spaces.make_room();
    assert!((1..=10).map(|pid| spaces.latest(pid).maps.entries()).sum::<usize>() <= MAX_REGIONS);
}
