//! The views that only add uses up by one key.

use std::collections::BTreeMap;

use super::describe::{backing, row};
use super::lines::{JudgedLine, Lines, Uses};
use super::report::{Key, Row};
use crate::profile::Profile;
use crate::profile::facts::AddressSpace;
use crate::profile::line::{LineId, Tally, Use};
use crate::units::PageSize;

/// `describe` gets each group's key and the last of its uses.
fn sum_by<K: Ord>(
    profile: &Profile,
    uses: &Uses<'_>,
    key_of: impl Fn(&Use) -> K,
    describe: impl Fn(K, &Use) -> Key,
) -> Vec<Row> {
    let mut groups = BTreeMap::<K, (&Use, Tally)>::new();
    for (key, tally) in uses.iter().filter(|(_, tally)| tally.samples > 0) {
        let group = groups.entry(key_of(key)).or_insert((key, Tally::default()));
        group.0 = std::cmp::max_by_key(group.0, key, |key| key.thread);
        group.1 += **tally;
    }
    groups.into_iter().map(|(group, (last, tally))| row(profile, tally, describe(group, last))).collect()
}

pub fn functions(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    let tables = &profile.tables;
    let key_of = |key: &Use| {
        let frame = &tables.site_names[key.site].frame;
        (
            frame.function.clone(),
            frame.file.clone(),
            tables.binaries[tables.sites[key.site].code.binary].path.clone(),
        )
    };
    sum_by(profile, uses, key_of, |(function, file, binary), _| Key::Function { function, file, binary })
}

pub fn processes(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    let describe = |_, last: &Use| {
        let process = profile.tables.process_of(last.thread);
        Key::Process { pid: process.pid, comm: process.comm.clone(), container: process.container.clone() }
    };
    sum_by(profile, uses, |key| profile.tables.process_of(key.thread).lineage, describe)
}

pub fn page_sizes(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    sum_by(profile, uses, |key| key.page_size, |page_size, _| Key::PageSize { page_size })
}

pub fn nodes(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    sum_by(
        profile,
        uses,
        |key| (key.cpu_node, key.place.node),
        |(cpu_node, node), _| Key::Node { cpu_node, node },
    )
}

pub fn memory_kinds(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    let key_of = |key: &Use| (key.place.memory, profile.run.machine.tier_of(key.place.node));
    sum_by(profile, uses, key_of, |(memory, tier), _| Key::Memory { memory, tier })
}

/// An idle channel is what the user is looking for, so each has a row.
pub fn channels(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    if profile.run.address_space == AddressSpace::Virtual {
        return sum_by(profile, uses, |_| (), |(), _| Key::Channel { channel: None });
    }
    let mut tallies = vec![Tally::default(); 1 << profile.shaping.channel_masks.len()];
    uses.iter().for_each(|(key, tally)| tallies[usize::from(key.place.channel)] += **tally);
    tallies
        .into_iter()
        .enumerate()
        .map(|(channel, tally)| row(profile, tally, Key::Channel { channel: Some(channel as u8) }))
        .collect()
}

/// By each line's latest page.
pub fn pages<'a>(profile: &Profile, lines: &Lines<'a>, chosen: &[&JudgedLine<'a>]) -> Vec<Row> {
    let size_of = |line: &JudgedLine<'_>| line.line.page_size.map_or(4096, PageSize::bytes);
    let mut pages = BTreeMap::<_, (&JudgedLine<'a>, Tally)>::new();
    for line in chosen.iter().filter(|line| line.tally.samples > 0) {
        let size = size_of(line);
        let without_phys = line.line.phys.is_none().then_some(match *line.id {
            LineId::Private(process, virt) => LineId::Private(process, virt.align_down(size)),
            LineId::Shared(file, offset) | LineId::Cached(file, offset, _) => {
                LineId::Shared(file, offset.align_down(size))
            }
            LineId::Kernel(address) => LineId::Kernel(address & !(size - 1)),
        });
        pages
            .entry((line.line.phys.map(|phys| phys.align_down(size)), size, without_phys))
            .or_insert((line, Tally::default()))
            .1 += line.tally;
    }
    let describe = |((phys, size, _), (line, tally)): ((_, u64, _), (&JudgedLine<'a>, Tally))| {
        let backing = lines
            .uses_of(line)
            .first()
            .and_then(|(key, _)| backing(&profile.tables.mappings[key.mapping], key.virt.align_down(size)));
        row(profile, tally, Key::Page { phys, page_size: line.line.page_size, backing })
    };
    pages.into_iter().map(describe).collect()
}
