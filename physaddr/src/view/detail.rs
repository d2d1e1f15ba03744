//! The evidence for one line: who touched which bytes, and how.

use std::collections::BTreeMap;

use super::advice;
use super::grid::{Grid, data_label, short_container, users};
use super::text::{counted, grouped, or_dash, percent, place, plain, short_function};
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
        let key = (
            access.line_offset,
            access.size,
            access.op,
            access.data.as_deref().map(DataName::to_string),
            place,
            per_thread.then_some(access.tid),
        );
        groups.entry(key).or_default().push(access);
    }
    let weigh = |members: &[&Access]| {
        members
            .iter()
            .fold((0u64, 0), |sum, access| (sum.0.saturating_add(access.weight), sum.1 + access.sightings))
    };
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, members)| std::cmp::Reverse(weigh(members)));
    let omitted = groups.len().saturating_sub(most);
    groups.truncate(most);
    groups.sort_by_key(|((offset, ..), _)| *offset);
    let mut grid = Grid::new(&["", ">", "", ">", "~", "~", "~"]);
    for ((offset, size, op, data, ..), members) in groups {
        let first = members[0];
        let who = match (members.iter().all(|access| access.tid == first.tid), &first.container) {
            (true, Some(container)) => {
                format!("{} {} in {}", first.comm, first.tid, short_container(container))
            }
            (true, None) => format!("{} {}", first.comm, first.tid),
            (false, _) => format!("×{}", users(members.iter().copied())),
        };
        let share = match weigh(&members).0 {
            0 => "seen".to_owned(),
            weight => percent(weight as f64 / report.weight.max(1) as f64),
        };
        let size = size.map_or_else(|| "? B".to_owned(), |size| format!("{size} B"));
        grid.push([
            format!("+{offset}"),
            size,
            or_dash(op),
            share,
            data.unwrap_or_default(),
            who,
            code(first),
        ]);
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
    let mut addresses: Vec<_> =
        line.accesses.iter().map(|access| access.virt.align_down(line_size)).collect();
    addresses.sort_unstable();
    addresses.dedup();
    let mapped = match addresses.as_slice() {
        [only] => only.to_string(),
        [first, second] => format!("{first} and {second}"),
        several => counted(several.len(), "address", "addresses"),
    };
    let mut facts = vec![format!("{} at {mapped}", Backing::label(line.backing.as_ref()))];
    let mut calls: Vec<String> = Vec::new();
    for call in line.accesses.iter().filter_map(|access| access.allocation.as_ref().map(place)) {
        calls.extend((!calls.contains(&call) && calls.len() < 3).then_some(call));
    }
    facts.extend((!calls.is_empty()).then(|| format!("allocated by {}", calls.join(", "))));
    facts.extend(line.confirmation.map(|watched| {
        format!(
            "{}confirmed: {} handoffs/s under watchpoints",
            if watched.confirmed { "" } else { "not " },
            grouped(watched.handoffs_per_s as u64)
        )
    }));
    if let Some(hardware) = &line.hardware {
        let mark = if hardware.pmu_unverified { "from the PMU, unverified: " } else { "" };
        facts.push(format!("{mark}{} HITM", grouped(hardware.hitm)));
        facts.extend(hardware.latency_cycles.map(|cycles| format!("{cycles:.0} cycles")));
        facts.extend(hardware.levels.iter().map(|(level, samples)| format!("{level} {}", grouped(*samples))));
    }
    plain(&facts.join(" · "))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Owner {
    #[default]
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
            for (owner, is_written) in
                map.bytes.iter_mut().skip(access.line_offset as usize).take(access.size.unwrap_or(0).into())
            {
                *owner = if [Owner::Nobody, Owner::Thread(index)].contains(owner) {
                    Owner::Thread(index)
                } else {
                    Owner::Several
                };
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
