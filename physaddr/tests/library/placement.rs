//! Advice on huge pages, for samples whose pages are known.

use physaddr::model::address::VirtAddr;
use physaddr::model::facts::Input;
use physaddr::profile::Profile;
use physaddr::profile::filter::Filter;
use physaddr::report::{self, Query};
use physaddr::report::{By, Key};
use physaddr_common::abi::Op;

use crate::verdicts::{chunk, count, run};

const REGION: u64 = 2 << 20;

/// Whether the first region is to be promoted, with these samples on its pages and one on each of `others` regions.
fn is_promoted(samples: &[u64], others: u64) -> bool {
    let own = (0..).zip(samples).flat_map(|(page, samples)| (0..*samples).map(move |_| page * 4096));
    let addresses = own.chain((1..=others).map(|region| region * REGION));
    let counts = (0..).zip(addresses).map(|(tick, address)| count(tick, 0, (1, address, Op::Read)));
    let mut chunk = chunk(counts.collect(), 1_000_000_000);
    chunk.is_last = true;
    chunk.mappings[0].1.end = VirtAddr(1 << 30);
    let mut profile = Profile::new(run(), Input::Live, Filter::default());
    profile.add(&chunk);
    let report = report::report(&profile, &Query { by: By::Region, ..Query::default() });
    let advice = report.rows.iter().find_map(|row| match &row.key {
        Key::Region { virt: VirtAddr(0), advice, .. } => Some(advice),
        _ => None,
    });
    physaddr::view::advice::for_pages(advice.unwrap()).is_some_and(|advice| advice.starts_with("promote"))
}

#[test]
fn busy_pages_hold_at_least_four_fifths_of_the_samples() {
    assert!(is_promoted(&[1; 79], 0));
    assert!(!is_promoted(&[1; 78], 0));
}

#[test]
fn few_samples_promote_a_region_only_if_they_are_spread_in_a_mapping_that_is_busy_all_over() {
    for spread in [[1, 1].as_slice(), &[1, 1, 1, 1], &[2, 1, 1], &[2, 1, 1, 1], &[2, 1, 1, 1, 1], &[9; 5]] {
        assert!(is_promoted(spread, 500) && !is_promoted(spread, 100), "{spread:?}");
    }
    for narrow in [[1].as_slice(), &[2], &[4, 1], &[9, 9, 9], &[30, 1, 1, 1, 1, 1]] {
        assert!(!is_promoted(narrow, 500), "{narrow:?}");
    }
}
