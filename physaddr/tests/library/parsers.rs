//! Released recordings still open, and no damage to any input makes a parser panic.

use physaddr::analysis::sharing::Lines;
use physaddr::analysis::sharing::Verdict;
use physaddr::machine::{btf, iomem, numa, pmu};
use physaddr::model::event::{Address, Kind};
use physaddr::profile::Profile;
use physaddr::report::{self, Query};
use physaddr::report::{By, Key};
use physaddr::sources::recording::{self, Reader, Writer};
use physaddr_common::arch::Arch;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::any_input::{self, FORMATS, read, show};
use crate::{fixture, reference_data};

fn released(name: &str) -> Vec<u8> {
    std::fs::read(fixture(name)).unwrap()
}

fn show_every_way(profile: &Profile) {
    for by in <By as clap::ValueEnum>::value_variants() {
        FORMATS.into_iter().for_each(|format| show(profile, *by, format));
    }
}

#[test]
fn a_recording_of_every_format_version_opens_whole() {
    for version in 1..=recording::VERSION {
        let profile = read(&released(&format!("v{version}-x86_64.physaddr"))).unwrap();
        let report = report::report(&profile, &Query::default());
        let Key::Line(line) = &report.rows[0].key else { panic!() };
        assert!(report.warnings.is_empty() && line.verdict == Verdict::FalseSharing);
        assert_eq!(report.findings[0].data, ["stats.errors".into(), "stats.requests".into()]);
        show_every_way(&profile);
    }
}

#[test]
fn version_1_cannot_tell_where_its_unaddressed_samples_were() {
    let [old, new] = [1, 2].map(|version| read(&released(&format!("v{version}-x86_64.physaddr"))).unwrap());
    let row = |profile| {
        serde_json::to_value(
            &report::report(profile, &Query { by: By::Function, ..Query::default() }).rows[0],
        )
        .unwrap()
    };
    let keys = |profile| ["unaddressed", "cpu_samples"].map(|key| row(profile).get(key).unwrap().is_null());
    assert_eq!([keys(&old), keys(&new)], [[true; 2], [false; 2]]);

    let [old, new] =
        physaddr::diff::Summary::of_both([(&old, &Lines::of(&old)), (&new, &Lines::of(&new))], &[]);
    let diff = physaddr::diff::compare(&old, &new, None);
    assert!(diff.rows.iter().all(|row| row.change == physaddr::diff::Change::None), "{:?}", diff.rows);
    assert!(matches!(diff.warnings[0], physaddr::diff::Warning::VersionsDiffer));
}

#[test]
fn a_recording_from_the_other_architecture_opens() {
    let profile = read(&released("v1-arm64.physaddr")).unwrap();
    let Key::Line(line) = &report::report(&profile, &Query::default()).rows[0].key else { panic!() };
    assert_eq!((profile.run.machine.arch.as_str(), line.page_size.unwrap().bytes()), ("aarch64", 32 << 20));
    assert_eq!(line.accesses[0].frame.function.as_deref(), Some("hammer"));
}

#[test]
fn a_cut_or_a_flipped_bit_anywhere_gives_a_warning_or_one_line() {
    let whole = released("v1-x86_64.physaddr");
    let total = read(&whole).unwrap().totals.samples();
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [&whole[..at], &flipped] {
            match read(damaged) {
                Ok(part) => assert!(
                    part.warnings[0].code == "recording-incomplete" && part.totals.samples() <= total,
                    "{at}"
                ),
                Err(error) => assert!(format!("{error:#}").contains("; "), "{at}: {error:#}"),
            }
        }
    }
    let newer = [&whole[..8], &[9, 0, 0, 0], &whole[12..]].concat();
    assert!(format!("{:#}", read(&newer).err().unwrap()).contains("install a newer physaddr"));
}

#[test]
fn skylakes_loads_have_their_levels_and_weight() {
    let Some(path) = reference_data("skylake-loads.perf.data") else { return };
    let profile = read(&std::fs::read(path).unwrap()).unwrap();
    let mut levels = std::collections::BTreeMap::new();
    profile
        .cache_levels
        .values()
        .flat_map(|cache_levels| &cache_levels.levels)
        .for_each(|(level, samples)| *levels.entry(level.name()).or_insert(0) += samples);
    assert_eq!(levels, [("l1", 4), ("fill-buffer", 5), ("l2", 1), ("l3", 4)].into());
    assert_eq!(
        (
            profile.totals.translated,
            profile.cache_levels.values().map(|cache_levels| cache_levels.latency).sum::<u64>()
        ),
        (14, 1725)
    );
    assert!(profile.lines.values().all(|line| line.phys.is_none()) && profile.run.machine.nodes.len() == 2);
    show_every_way(&profile);
}

#[test]
fn a_perf_data_without_addresses_is_refused_with_the_command_that_works() {
    let Some(path) = reference_data("hybrid-no-memory-samples.perf.data") else { return };
    assert!(
        format!("{:#}", read(&std::fs::read(path).unwrap()).err().unwrap())
            .contains("perf mem record --phys-data")
    );
}

/// A seed with some of its bytes overwritten, and some inserted.
fn damaged(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![Just(0), Just(255), b'0'..=b'9', any::<u8>()];
    let changes = prop::collection::vec((any::<Index>(), byte, prop::bool::weighted(0.1)), 1..12);
    (prop::sample::select(seeds), any::<u8>(), changes).prop_map(|(mut bytes, first, changes)| {
        // The first byte of some inputs chooses the view.
        bytes[0] ^= first * u8::from(bytes[0] == 0);
        for (at, value, is_inserted) in changes {
            let at = at.index(bytes.len());
            bytes.splice(at..at + usize::from(!is_inserted), [value]);
        }
        bytes
    })
}

macro_rules! seeded {
    ($($parser:ident),*) => {
        mod damaged_input {
            use super::*;

            proptest! {
                #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
                $(
                    #[test]
                    fn $parser(input in damaged(any_input::$parser::seeds())) {
                        any_input::$parser::check(&input);
                    }
                )*
            }
        }
    };
}

seeded!(recording, perf_data, btf, recipes, sysfs, iomem);

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// A checksum stops accidents. This is a file that was made to be wrong.
    #[test]
    fn forged_counts_still_add_up(forgeries in prop::collection::vec((0..8u8, any::<u64>()), 1..30)) {
        let whole = released("v1-x86_64.physaddr");
        let reader = Reader::new(&whole[8..]).unwrap();
        let mut forged = Vec::new();
        let mut writer = Writer::new(&mut forged, &reader.run).unwrap();
        let mut forgeries = forgeries.into_iter();
        for mut chunk in reader {
            for (event, (field, value)) in chunk.events.iter_mut().zip(forgeries.by_ref().take(3)) {
                let Kind::Sample(sample) = &mut event.kind else { continue };
                match (field, &mut sample.address) {
                    (0, _) => event.time_ns = value,
                    (1, Address::Known(access)) => access.virt.0 = value | 0xfff0,
                    (2, _) => sample.weight = value,
                    (3, Address::Known(access)) => access.size = value as u8,
                    (4, Address::Known(access)) => access.mapping.0 = value as u32,
                    (5, _) => event.thread.0 = value as u32,
                    (6, Address::Known(access)) => access.phys = Some(physaddr::model::address::PhysAddr(value)),
                    _ => sample.samples = value as u32,
                }
            }
            writer.add(&chunk).unwrap();
        }
        let profile = read(&forged).unwrap();
        prop_assert_eq!(profile.all_uses().map(|(_, tally)| tally.samples).sum::<u64>(), profile.totals.translated);
        show_every_way(&profile);
    }

    #[test]
    fn made_up_btf_is_refused(types in prop::collection::vec(prop_oneof![0..16u32, (0..20u32, 0..3u32).prop_map(|(kind, members)| kind << 24 | members)], 0..200)) {
        let strings = b"\0task_struct\0mm\0";
        let header = [0x0001_eb9f, 24, 0, types.len() as u32 * 4, types.len() as u32 * 4, strings.len() as u32];
        let bytes: Vec<u8> = header.iter().chain(&types).flat_map(|word| word.to_le_bytes()).chain(*strings).collect();
        prop_assert!(btf::kernel_types(&bytes).is_err());
    }

    #[test]
    fn any_bytes_give_recipes_that_fit(code in prop::collection::vec(any::<u8>(), 4096), sampled in 0..1024u16, is_arm: bool) {
        let (isa, code) = (physaddr::isa::of(if is_arm { Arch::Arm64 } else { Arch::X86_64 }), code.try_into().unwrap());
        let address = !0xfff + u64::from(sampled) * 4;
        let piece = physaddr::recipes::from_memory(isa, [None, Some(&code), None], address);
        let recipe = physaddr::recipes::recipe_at(&piece, piece.listing.position(address).unwrap());
        prop_assert!(recipe.steps.len() <= physaddr_common::recipe::MAX_STEPS && recipe.lines.contains(&(address & !63)));
    }

    #[test]
    fn kernel_text_gives_ordered_ranges(iomem in "( {0,4}[0-9af]{1,16}-[0-9af]{1,16} : (System RAM|CXL Window|é)\n){0,20}", zones in "(Node [0-9], z\n spanned [0-9]{1,20}\n start_pfn: [0-9]{1,20}\n){0,9}", format in "config[0-3]?:[0-9,-]{0,9}") {
        let (kinds, nodes) = (iomem::parse(&iomem), numa::unambiguous(numa::zone_spans(&zones, 4096)));
        prop_assert!(kinds.iter().flat_map(|range| [range.start, range.end]).is_sorted());
        prop_assert!(nodes.iter().flat_map(|range| [range.start, range.end]).is_sorted());
        let mut config = [0; 3];
        prop_assert!(pmu::place(&mut config, &format, 1).is_none() || config.iter().map(|word| word.count_ones()).sum::<u32>() == 1);
    }
}
