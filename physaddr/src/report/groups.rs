//! The views that only add uses up by one key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::rows::{Key, LockRow, Row, RowFootprint};
use crate::advice::pages::{self, PageAdvice};
use crate::analysis::backing::{Backing, backing};
use crate::analysis::footprint;
use crate::analysis::locks::{Lock, thread_count};
use crate::analysis::names::{allocating_frame, binary_of};
use crate::analysis::placement::{MappingKey, PageUsage};
use crate::analysis::samples::DataSamples;
use crate::analysis::sharing::{JudgedLine, Lines, Uses};
use crate::analysis::stalls::{Stalls, Wait};
use crate::model::address::PageSize;
use crate::model::chunk::{JIT_PATH, Process, SiteId};
use crate::model::facts::AddressSpace;
use crate::model::names::{Frame, SiteName};
use crate::profile::Profile;
use crate::profile::coverage::Time;
use crate::profile::line::{LineId, Tally, Use};

/// Each group's key, the last of its uses, and its sum.
fn sum_by<'a, K: Ord>(uses: &Uses<'a>, key_of: impl Fn(&Use) -> K) -> BTreeMap<K, (&'a Use, Tally)> {
    let mut groups = BTreeMap::<K, (&Use, Tally)>::new();
    for (key, tally) in uses.iter().filter(|(_, tally)| tally.placed().samples > 0) {
        let group = groups.entry(key_of(key)).or_insert((key, Tally::default()));
        group.0 = std::cmp::max_by_key(group.0, key, |key| key.thread);
        group.1 += **tally;
    }
    groups
}

fn by_placement<K: Ord>(
    profile: &Profile,
    uses: &Uses<'_>,
    key_of: impl Fn(&Use) -> K,
    describe: impl Fn(K) -> Key,
) -> Vec<Row> {
    let row = |(group, (_, tally)): (K, (_, Tally))| {
        Row::with_unaddressed(profile, tally, tally.preceding, describe(group))
    };
    sum_by(uses, key_of).into_iter().map(row).collect()
}

/// With `has_all_samples`, those with no address count too, and a function that used no memory has a row.
pub fn functions(profile: &Profile, stalls: &Stalls<'_>, uses: &Uses<'_>, has_all_samples: bool) -> Vec<Row> {
    let key_of = |site: SiteId| {
        let SiteName { frame, is_script, .. } = &profile.tables.site_names[site];
        let binary: Arc<str> =
            if *is_script { JIT_PATH.into() } else { binary_of(profile, site).path.clone() };
        (frame.function.clone(), frame.file.clone(), binary)
    };
    let mut groups = BTreeMap::<_, (Tally, Time, Wait, u64)>::new();
    for (key, tally) in uses.iter().filter(|(_, tally)| tally.samples > 0) {
        let (total, _, wait, _) = groups.entry(key_of(key.site)).or_default();
        *total += **tally;
        *wait += stalls.of_own_samples(key, tally);
    }
    if profile.has_code_of_all_samples() {
        for (id, site) in &profile.coverage.sites {
            if has_all_samples {
                let (_, unaddressed, wait, _) = groups.entry(key_of(*id)).or_default();
                *unaddressed += site.unaddressed;
                *wait += stalls.of_site(*id, site.unaddressed);
            }
            groups.entry(key_of(*id)).and_modify(|(.., cpu_samples)| *cpu_samples += site.cpu.samples);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (.., cpu_samples))| std::cmp::Reverse(*cpu_samples));
    let rows =
        groups.into_iter().map(|((function, file, binary), (tally, unaddressed, wait, cpu_samples))| {
            let cpu_samples = profile.has_code_of_all_samples().then_some(cpu_samples);
            let key = Key::Function { function, file, binary, cpu_samples };
            Row::with_unaddressed(profile, tally, unaddressed, key).with_wait(stalls, wait)
        });
    rows.collect()
}

pub fn processes(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    let describe = |(last, tally): (&Use, Tally)| {
        let Process { pid, comm, container, .. } = profile.tables.process_of(last.thread).clone();
        Row::new(profile, tally, Key::Process { pid, comm, container })
    };
    let groups = sum_by(uses, |key| profile.tables.process_of(key.thread).lineage);
    groups.into_values().filter(|(_, tally)| tally.samples > 0).map(describe).collect()
}

/// Calls on one line of source are one row, whatever is above them.
pub fn allocations(profile: &Profile, stalls: &Stalls<'_>, uses: &Uses<'_>) -> Vec<Row> {
    let mut waits = BTreeMap::<SiteId, Wait>::new();
    uses.iter().for_each(|(key, tally)| {
        *waits.entry(key.allocation).or_default() += stalls.of_own_samples(key, tally)
    });
    let mut groups = BTreeMap::<_, (Option<&Frame>, Tally, Wait, Option<u64>)>::new();
    for (call, (_, tally)) in sum_by(uses, |key| key.allocation) {
        if tally.samples > 0 {
            let frame = allocating_frame(profile, call);
            let place =
                frame.map(|frame| (&frame.function, &frame.file, frame.source_line.ok_or(&frame.code)));
            let (_, total, wait, bytes) =
                groups.entry(place).or_insert((frame, Tally::default(), Wait::default(), None));
            *wait += waits[&call];
            *total += tally;
            *bytes = frame.map(|_| profile.tables.block_bytes[call]).max(*bytes);
        }
    }
    let rows = groups.into_values().map(|(frame, tally, wait, bytes)| {
        let Frame { function, file, source_line, code } = frame.cloned().unwrap_or_default();
        let code = frame.is_some().then_some(code);
        Row::new(profile, tally, Key::Allocation { function, file, source_line, code, bytes })
            .with_wait(stalls, wait)
    });
    rows.collect()
}

pub fn page_sizes(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    by_placement(profile, uses, |key| key.page_size, |page_size| Key::PageSize { page_size })
}

pub fn nodes(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    let describe = |(cpu_node, node)| Key::Node { cpu_node, node };
    by_placement(profile, uses, |key| (key.cpu_node, key.place.node), describe)
}

pub fn memory_kinds(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    let key_of = |key: &Use| (key.place.memory, profile.run.machine.tier_of(key.place.node));
    by_placement(profile, uses, key_of, |(memory, tier)| Key::Memory { memory, tier })
}

/// An idle channel is what the user is looking for, so each has a row.
pub fn channels(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    if profile.run.address_space == AddressSpace::Virtual {
        let all = sum_by(uses, |_| ()).into_values();
        return all.map(|(_, tally)| Row::new(profile, tally, Key::Channel { channel: None })).collect();
    }
    let mut tallies = vec![Tally::default(); 1 << profile.filter.channel_masks.len()];
    uses.iter().for_each(|(key, tally)| tallies[usize::from(key.place.channel)] += **tally);
    let describe = |(channel, tally)| Row::new(profile, tally, Key::Channel { channel: Some(channel as u8) });
    tallies.into_iter().enumerate().map(describe).collect()
}

/// By each line's latest page.
pub fn pages<'a>(profile: &Profile, lines: &Lines<'a>, chosen: &[&JudgedLine<'a>]) -> Vec<Row> {
    let size_of = |line: &JudgedLine<'_>| line.line.page_size.map_or(4096, PageSize::bytes);
    let mut pages = BTreeMap::<_, (&JudgedLine<'a>, Tally)>::new();
    for line in chosen.iter().filter(|line| line.tally.samples > 0) {
        let size = size_of(line);
        let without_phys = line.line.phys.is_none().then_some(match *line.id {
            LineId::Private(process, virt, generation) => {
                LineId::Private(process, virt.align_down(size), generation)
            }
            LineId::Uncopied(..) => *line.id,
            LineId::Shared(file, offset) | LineId::Cached(file, offset, _) => {
                LineId::Shared(file, offset.align_down(size))
            }
            LineId::Kernel(address) => LineId::Kernel(address & !(size - 1)),
        });
        let page = (line.line.phys.map(|phys| phys.align_down(size)), size, without_phys);
        pages.entry(page).or_insert((line, Tally::default())).1 += line.tally;
    }
    let describe = |((phys, size, _), (line, tally)): ((_, u64, _), (&JudgedLine<'a>, Tally))| {
        let backing = lines.uses_of(line).first().and_then(|(key, _)| Backing::around(profile, key, size));
        Row::new(profile, tally, Key::Page { phys, page_size: line.line.page_size, backing })
    };
    pages.into_iter().map(describe).collect()
}

pub fn mappings(profile: &Profile, stalls: &Stalls<'_>, uses: &Uses<'_>) -> Vec<Row> {
    let mut parts = BTreeMap::<MappingKey, Vec<DataSamples<'_>>>::new();
    for entry in uses.iter().filter(|(_, tally)| tally.placed().samples > 0) {
        parts.entry(MappingKey::of(profile, entry.0)).or_default().push(DataSamples::unnamed(entry));
    }
    let describe = |(whole, usage): (MappingKey, PageUsage<'_>)| {
        let mapping = &profile.tables.mappings[usage.first.mapping];
        let pid: u32 = profile.tables.processes[mapping.process].pid;
        let key = Key::Mapping {
            backing: backing(mapping, mapping.start),
            pid: (pid != 0 && !mapping.shared).then_some(pid),
            virt: mapping.start,
            huge_share: usage.huge_share(profile),
            remote_share: usage.remote_share(),
            footprint: RowFootprint(footprint::of(profile, &parts[&whole])),
            advice: pages::for_mapping(profile, &usage),
        };
        Row::with_unaddressed(profile, usage.tally, usage.tally.preceding, key)
            .with_wait(stalls, stalls.of_parts(&parts[&whole]))
    };
    PageUsage::by_mapping(profile, uses).into_iter().map(describe).collect()
}

pub fn regions(profile: &Profile, uses: &Uses<'_>) -> Vec<Row> {
    let mut wide = PageUsage::by_mapping(profile, uses);
    wide.retain(|_, usage| pages::is_wide(usage));
    let describe = |((whole, _), usage): ((MappingKey, u64), PageUsage<'_>)| {
        let mapping = &profile.tables.mappings[usage.first.mapping];
        let virt = usage.first.virt.align_down(profile.run.machine.huge_page_size());
        let key = Key::Region {
            backing: backing(mapping, virt.max(mapping.start)),
            pid: profile.tables.process_of(usage.first.thread).pid,
            virt,
            page_size: usage.commonest_page_size(),
            distinct_pages: usage.distinct_pages(),
            advice: PageAdvice(Vec::from_iter(pages::for_region(profile, &usage, wide.contains_key(&whole)))),
        };
        Row::with_unaddressed(profile, usage.tally, usage.tally.preceding, key)
    };
    PageUsage::by_region(profile, uses).into_iter().map(describe).collect()
}

pub fn lock(profile: &Profile, lock: &Lock<'_, '_>) -> Row {
    let pids: BTreeSet<u32> =
        lock.uses.iter().map(|(key, _)| profile.tables.process_of(key.thread).pid).collect();
    let described = LockRow {
        data: lock.name.unnamed_line.is_none().then(|| lock.name.text.clone()),
        name: lock.name.text.clone(),
        is_lock: lock.is_lock,
        lines: lock.lines.len(),
        processes: pids.len(),
        threads: thread_count(profile, &lock.uses),
        waits: profile.run.times_waits.then_some(lock.waits.samples),
        wait_ns: profile.run.times_waits.then_some(lock.waits.weight),
        callers: lock.callers(profile),
    };
    Row::new(profile, lock.tally, Key::Lock(described))
}
