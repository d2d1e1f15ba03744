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

/// As BPF reports it: with the name that its folder has for it.
fn found(name: &str, generation: u64) -> Change {
    Change::Found(Region { name: name.as_bytes().into(), lacks_path: true, ..file(0x1000, generation) })
}

fn read(spaces: &mut Spaces, time_ns: u64, regions: Vec<Region>) {
    spaces.reconcile(1, Reading { regions, time_ns, extent: Extent::Whole }, 0);
}

fn name_at(spaces: &mut Spaces, time_ns: u64) -> Option<String> {
    let placed = spaces.latest(1).maps.region_at(VirtAddr(0x1000), time_ns)?;
    Some(String::from_utf8_lossy(&placed.region.name).into())
}

#[test]
fn a_found_file_gets_a_path_only_where_that_is_certainly_its_own() {
    for (name, later_generation, expected) in [
        ("data", 5, [Some("/data"), Some("/data")]),
        // A bind mount: it is there before the reading and after it.
        ("other", 5, [None, Some("/data")]),
        // The reading was of a file that had the inode's number between the two.
        ("other", 6, [None, None]),
    ] {
        let mut spaces = Spaces::default();
        spaces.latest(1);
        apply(&mut spaces, 10, 1, found(name, 5));
        assert_eq!(name_at(&mut spaces, 10), None);
        read(&mut spaces, 20, vec![file(0x1000, 0)]);
        apply(&mut spaces, 30, 1, found(name, later_generation));
        let names = [10, 30].map(|time_ns| name_at(&mut spaces, time_ns));
        assert_eq!(names.each_ref().map(Option::as_deref), expected, "{name} {later_generation}");
    }
}

#[test]
fn a_reading_names_found_memory_and_clears_the_code_that_has_gone() {
    let (mut spaces, anonymous) = (Spaces::default(), Region { name: b"".as_slice().into(), ..page(0x1000) });
    apply(&mut spaces, 1, 1, Change::Map(Region { executable: true, ..file(0x9000, 5) }));
    apply(&mut spaces, 10, 1, Change::Found(anonymous.clone()));
    assert!(spaces.latest(1).maps.has_surprise());
    read(&mut spaces, 20, vec![Region { name: b"[anon:arena]".as_slice().into(), ..anonymous }]);
    assert_eq!(name_at(&mut spaces, 10).unwrap(), "[anon:arena]");
    let maps = &spaces.latest(1).maps;
    assert_eq!([5, 10].map(|time_ns| maps.code_near(VirtAddr(0x1000), time_ns).count()), [1, 0]);
}
