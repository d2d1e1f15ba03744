//! The evidence for one line: who touched which bytes, and how.

use std::collections::{BTreeMap, BTreeSet};

use super::advice;
use super::grid::{Grid, data_label, short_container, users};
use super::text::{counted, distinct, grouped, or_dash, percent, place, plain, short_function};
use crate::analysis::backing::Backing;
use crate::analysis::locks::Caller;
use crate::model::data_name::DataName;
use crate::report::{Access, LineRow, Report, Rows};

/// In a library's function, the caller is what the user needs to see.
fn code(access: &Access) -> String {
    match (access.stack.first(), &access.frame.function) {
        (Some(caller), Some(function)) if access.is_foreign => {
            format!("{} from {}", short_function(function), place(caller))
        }
        (Some(caller), None) => format!("{} from {}", access.frame.code, place(caller)),
        _ => place(&access.frame),
    }
}

/// Users that do the same thing share a row, unless `per_thread`. At most `most` rows, by offset.
pub fn evidence(
    accesses: &[Access],
    report: &Report<impl Rows>,
    per_thread: bool,
    most: usize,
) -> (Grid, usize) {
    let mut groups = BTreeMap::<_, Vec<&Access>>::new();
    for access in accesses {
        // Without names, each instruction of an unrolled loop would be a row.
        let place = if access.frame.function.is_some() || per_thread { code(access) } else { String::new() };
        let data: Option<String> = access.data.as_deref().map(DataName::to_string);
        let key = (access.line_offset, access.size, access.op, data, place, per_thread.then_some(access.tid));
        groups.entry(key).or_default().push(access);
    }
    let weigh = |members: &[&Access]| {
        let weight = members.iter().map(|access| access.weight).fold(0, u64::saturating_add);
        (weight, members.iter().map(|access| access.times_seen).sum::<u64>())
    };
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, members)| std::cmp::Reverse(weigh(members)));
    let omitted = groups.len().saturating_sub(most);
    groups.truncate(most);
    groups.sort_by_key(|((offset, ..), _)| *offset);
    let mut grid = Grid::new(&["", ">", "", ">", "~", "~", "~"]);
    for ((offset, size, op, data, ..), members) in groups {
        let first = members[0];
        let who = if members.iter().any(|access| access.tid != first.tid) {
            format!("×{}", users(members.iter().copied()))
        } else if let Some(container) = &first.container {
            format!("{} {} in {}", first.comm, first.tid, short_container(container))
        } else {
            format!("{} {}", first.comm, first.tid)
        };
        let share = match weigh(&members).0 {
            0 => "seen".to_owned(),
            weight => percent(weight as f64 / report.weight.max(1) as f64),
        };
        let size = size.map_or_else(|| "? B".to_owned(), |size| format!("{size} B"));
        let data: String = data.unwrap_or_default();
        grid.push([format!("+{offset}"), size, or_dash(op), share, data, who, code(first)]);
    }
    (grid, omitted)
}

/// Its headings are empty.
pub fn callers(callers: &[Caller]) -> Grid {
    let mut grid = Grid::new(&[">", "", "~"]);
    callers.iter().for_each(|caller| grid.push([percent(caller.share), "from".into(), place(&caller.frame)]));
    grid
}

pub fn title(line: &LineRow) -> String {
    plain(&format!("{} in {}", advice::verdict(line.verdict), data_label(line)))
}

/// Where the line is mapped, and what watchpoints or the PMU said of it.
pub fn facts(line: &LineRow, line_size: u64) -> String {
    let addresses = BTreeSet::from_iter(line.accesses.iter().map(|access| access.virt.align_down(line_size)));
    let mapped = match Vec::from_iter(addresses).as_slice() {
        [only] => only.to_string(),
        [first, second] => format!("{first} and {second}"),
        several => counted(several.len(), "address", "addresses"),
    };
    let mut facts = vec![format!("{} at {mapped}", Backing::label(line.backing.as_ref()))];
    let calls = distinct(line.accesses.iter().filter_map(|access| access.allocation.as_ref().map(place)), 3);
    if !calls.is_empty() {
        facts.push(format!("allocated by {}", calls.join(", ")));
    }
    if let Some(watched) = line.confirmation {
        let result = if watched.confirmed { "confirmed" } else { "not confirmed" };
        facts.push(format!(
            "{result}: {} handoffs/s under watchpoints",
            grouped(watched.handoffs_per_s as u64)
        ));
    }
    if let Some(hardware) = &line.hardware {
        let mark = if hardware.pmu_unverified { "from the PMU, unverified: " } else { "" };
        facts.push(format!("{mark}{} HITM", grouped(hardware.hitm)));
        facts.extend(hardware.latency_cycles.map(|cycles| format!("{cycles:.0} cycles")));
        facts.extend(hardware.levels.iter().map(|(level, samples)| format!("{level} {}", grouped(*samples))));
    }
    plain(&facts.join(" · "))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Nobody,
    /// An index into [`ByteMap::threads`].
    Thread(usize),
    Several,
}

pub struct ByteMap {
    /// Each byte's users, and whether any wrote it.
    pub bytes: Vec<(Owner, bool)>,
    /// Busiest first.
    pub threads: Vec<String>,
}

impl ByteMap {
    pub fn of(accesses: &[Access], line_size: u64) -> Self {
        let mut map = Self { bytes: vec![(Owner::Nobody, false); line_size as usize], threads: Vec::new() };
        let mut indices = BTreeMap::<u32, usize>::new();
        for access in accesses {
            let index = *indices.entry(access.tid).or_insert_with(|| {
                map.threads.push(plain(&format!("{} {}", access.comm, access.tid)));
                map.threads.len() - 1
            });
            let (own, size) = (Owner::Thread(index), access.size.unwrap_or(0));
            for (owner, is_written) in
                map.bytes.iter_mut().skip(access.line_offset as usize).take(size.into())
            {
                *owner = if [Owner::Nobody, own].contains(owner) { own } else { Owner::Several };
                *is_written |= matches!(access.op, Some("write" | "atomic"));
            }
        }
        map
    }

    /// A letter for each thread, capital where it writes, so that the map reads without colour too.
    pub fn letter((owner, is_written): (Owner, bool)) -> char {
        match owner {
            Owner::Nobody => '·',
            Owner::Several if is_written => '#',
            Owner::Several => '=',
            Owner::Thread(index) => char::from((index % 26) as u8 + if is_written { b'A' } else { b'a' }),
        }
    }
}
