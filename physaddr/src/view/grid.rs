//! A report's rows as cells of text, for the table, the live view and HTML.

use std::collections::{BTreeMap, BTreeSet};

use unicode_width::UnicodeWidthStr;

use super::advice;
use super::text::{counted, distinct, fit, grouped, or_dash, percent, place, plain, short_function, sized};
use crate::advice::pages::PageAdvice;
use crate::analysis::backing::Backing;
use crate::analysis::samples::MemberHeat;
use crate::model::chunk::file_name;
use crate::model::data_name::DataName;
use crate::model::facts::json_name;
use crate::model::names::Frame;
use crate::report::{Access, By, Key, LineRow, Report, Row, RowFootprint, Rows};

const MAX_LISTED: usize = 3;

pub struct Grid {
    /// Those that start with `>` are aligned right, and those that start with `~` may be cut.
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Grid {
    pub fn new(headings: &[&str]) -> Self {
        Self { headings: headings.iter().map(|heading| (*heading).to_owned()).collect(), rows: Vec::new() }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| plain(&cell)).collect());
    }

    pub fn titles(&self) -> Vec<String> {
        self.headings.iter().map(|heading| heading.trim_start_matches(['>', '~']).to_owned()).collect()
    }

    pub fn has_titles(&self) -> bool {
        self.titles().iter().any(|title| !title.is_empty())
    }

    /// The titles if it has any, then each row, padded and within `width` where cutting allows.
    pub fn lines(&self, width: usize) -> Vec<String> {
        let (titles, widths) =
            (self.has_titles().then(|| self.titles()), self.widths(self.rows.iter(), width));
        titles.iter().chain(&self.rows).map(|row| self.line(row, &widths)).collect()
    }

    /// Of the columns, if these were its rows.
    pub fn widths(&self, rows: impl Iterator<Item = impl AsRef<[String]>>, width: usize) -> Vec<usize> {
        let mut widths: Vec<usize> = self.titles().iter().map(|title| title.width()).collect();
        for row in rows {
            widths.iter_mut().zip(row.as_ref()).for_each(|(most, cell)| *most = cell.width().max(*most));
        }
        let total = |widths: &[usize]| {
            widths.iter().filter(|width| **width > 0).map(|width| width + 2).sum::<usize>().saturating_sub(2)
        };
        widths.iter_mut().for_each(|column| *column = width.min(*column));
        while total(&widths) > width {
            let can_shrink = |column: &usize| self.headings[*column].starts_with('~') && widths[*column] > 10;
            let Some(widest) = (0..widths.len()).filter(can_shrink).max_by_key(|at| widths[*at]) else {
                break;
            };
            widths[widest] -= 1;
        }
        widths
    }

    pub fn line(&self, row: &[String], widths: &[usize]) -> String {
        let pad = |((cell, heading), width): ((&String, &String), &usize)| {
            let cell = fit(cell, *width);
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if heading.starts_with('>') { padding + &cell } else { cell + &padding }
        };
        let cells: Vec<String> =
            row.iter().zip(&self.headings).zip(widths).filter(|(_, width)| **width > 0).map(pad).collect();
        cells.join("  ").trim_end().to_owned()
    }
}

pub fn users<'a>(accesses: impl IntoIterator<Item = &'a Access>) -> String {
    let (mut containers, mut pids, mut tids) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for access in accesses {
        containers.extend(&access.container);
        pids.insert(access.pid);
        tids.insert(access.tid);
    }
    match containers.len() {
        _ if pids.is_empty() => "-".to_owned(),
        several @ 2.. => counted(several, "container", "containers"),
        _ => processes_or_threads(pids.len(), tids.len()),
    }
}

fn processes_or_threads(processes: usize, threads: usize) -> String {
    if processes > 1 {
        counted(processes, "process", "processes")
    } else {
        counted(threads, "thread", "threads")
    }
}

/// The busiest name on the line, and the second where the two have little in common.
pub fn data_label(line: &LineRow) -> String {
    let names: Vec<&DataName> = distinct(line.accesses.iter().filter_map(|access| access.data.as_deref()), 3);
    match names.as_slice() {
        [] => Backing::label(line.backing.as_ref()),
        [only] => only.to_string(),
        [first, second, rest @ ..] => {
            let mut pair = [first, second];
            pair.sort_by_key(|name| name.to_string());
            let [first, second] = pair;
            let second =
                first.owner().and_then(|owner| second.within(&owner)).unwrap_or_else(|| second.to_string());
            format!("{first}, {second}{}", if rest.is_empty() { "" } else { ", …" })
        }
    }
}

fn headings(by: By) -> &'static [&'static str] {
    match by {
        By::Line => &["PHYSICAL LINE", "PAGE", "NODE", "VERDICT", "~DATA", "USERS"],
        By::Field => &["~DATA", ">LINES", "VERDICT", "USERS"],
        By::Type => &["~TYPE OR MAPPING", ">SIZE", ">FOOTPRINT", "~FIELDS", "~FUNCTIONS"],
        By::Lock => &["~LOCK", ">ASLEEP", ">WAITS", "USERS", "~FIRST CALLER"],
        By::Function => &[">CPU", "~FUNCTION", "~FILE", ">SAMPLES"],
        By::Process => &[">PID", "~COMMAND", "CONTAINER", ">SAMPLES"],
        By::Mapping => &["~MAPPING", "START", ">PID", ">FOOTPRINT", ">HUGE", ">REMOTE", "ADVICE"],
        By::Region => &["~MAPPING", "REGION", ">PID", "PAGE", ">PAGES SEEN", "ADVICE"],
        By::Page => &["PHYSICAL PAGE", "PAGE", "~DATA", ">SAMPLES"],
        By::PageSize => &["PAGE", ">SAMPLES"],
        By::Node => &["CPU NODE", "MEMORY NODE", ">SAMPLES"],
        By::Memory => &["MEMORY", "TIER", ">SAMPLES"],
        By::Channel => &["CHANNEL", ">SAMPLES"],
        By::Allocation => &["~ALLOCATED BY", ">LARGEST BYTES", ">SAMPLES"],
    }
}

pub fn short_container(id: &str) -> &str {
    &id[..id.floor_char_boundary(12)]
}

fn footprint(RowFootprint(own): RowFootprint) -> String {
    or_dash(own.map(|own| format!("{}{}", if own.is_lower_bound() { "≥ " } else { "" }, sized(own.bytes))))
}

fn cells(row: &Row, report: &Report<impl Rows>) -> Vec<String> {
    let samples = grouped(row.samples + row.unaddressed.flatten().unwrap_or(0));
    let name = |backing: &Option<Backing>| Backing::name_or_unknown(backing.as_ref());
    let gist = |advice: &PageAdvice| advice.0.first().map_or("", advice::keyword).to_owned();
    match &row.key {
        Key::Line(line) => {
            let phys = or_dash(line.phys) + if line.moved { " moved" } else { "" };
            let (page_size, node) = (or_dash(line.page_size), or_dash(line.node));
            let verdict = advice::verdict(line.verdict).into();
            vec![phys, page_size, node, verdict, data_label(line), users(&line.accesses)]
        }
        Key::Field(field) => vec![
            field.name.to_string(),
            grouped(field.lines as u64),
            advice::verdict(field.verdict).into(),
            users(&field.accesses),
        ],
        Key::Type(own) => {
            let mut fields: Vec<&MemberHeat> = own.fields.iter().filter(|field| field.share > 0.0).collect();
            fields.sort_by(|a, b| b.share.total_cmp(&a.share));
            let several = if own.processes > 1 { format!(" ×{}", own.processes) } else { String::new() };
            let fields: Vec<&str> = fields.iter().take(MAX_LISTED).map(|field| &*field.name).collect();
            let code: Vec<String> =
                own.functions.iter().take(MAX_LISTED).map(|name| short_function(name)).collect();
            let size: String = or_dash(own.size.map(grouped));
            vec![
                format!("{}{several}", own.name),
                size,
                footprint(own.footprint),
                fields.join(", "),
                code.join(", "),
            ]
        }
        Key::Lock(lock) => vec![
            format!("{}{}", lock.name, if lock.is_lock { "" } else { " (no lock)" }),
            or_dash(lock.wait_ns.map(|ns| format!("{:.2} s", ns as f64 / 1e9))),
            or_dash(lock.waits.map(grouped)),
            processes_or_threads(lock.processes, lock.threads),
            or_dash(lock.callers.first().map(|caller| place(&caller.frame))),
        ],
        Key::Function { function, file, binary, cpu_samples } => {
            let cpu = cpu_samples.map(|samples| percent(samples as f64 / report.samples.total.max(1) as f64));
            let function = short_function(function.as_deref().unwrap_or("[unnamed]"));
            vec![or_dash(cpu), function, file_name(file.as_deref().unwrap_or(binary)).into(), samples]
        }
        Key::Process { pid, comm, container } => {
            let container = or_dash(container.as_deref().map(short_container));
            vec![pid.to_string(), comm.to_string(), container, samples]
        }
        Key::Mapping { backing, pid, virt, huge_share, remote_share, footprint: own, advice } => {
            let [huge, remote] = [huge_share, remote_share].map(|share| or_dash(share.map(percent)));
            vec![name(backing), virt.to_string(), or_dash(*pid), footprint(*own), huge, remote, gist(advice)]
        }
        Key::Region { backing, pid, virt, page_size, distinct_pages, advice } => {
            let pages = distinct_pages.to_string();
            vec![name(backing), virt.to_string(), pid.to_string(), or_dash(*page_size), pages, gist(advice)]
        }
        Key::Page { phys, page_size, backing } => {
            vec![or_dash(*phys), or_dash(*page_size), Backing::label(backing.as_ref()), samples]
        }
        Key::PageSize { page_size } => vec![or_dash(*page_size), samples],
        Key::Node { cpu_node, node } => vec![or_dash(*cpu_node), or_dash(*node), samples],
        Key::Memory { memory, tier } => vec![or_dash(memory.map(json_name)), or_dash(*tier), samples],
        Key::Channel { channel } => vec![or_dash(*channel), samples],
        Key::Allocation { function, file, source_line, code, bytes } => {
            let (function, file, source_line) = (function.clone(), file.clone(), *source_line);
            let call = code.clone().map(|code| place(&Frame { function, file, source_line, code }));
            vec![call.unwrap_or("[no traced block]".into()), or_dash(bytes.map(grouped)), samples]
        }
    }
}

fn shows_stalls(report: &Report<impl Rows>) -> bool {
    report.by.has_stall_share() && report.memory_stall.is_some()
}

pub fn empty(report: &Report<impl Rows>) -> Grid {
    let stalled: &[&str] = if shows_stalls(report) { &[">STALLED"] } else { &[] };
    Grid::new(&[&[">#", ">SHARE"], stalled, headings(report.by)].concat())
}

pub fn numbered(index: usize, row: &Row, report: &Report<impl Rows>) -> Vec<String> {
    let own = cells(row, report).into_iter().map(|cell| plain(&cell));
    let stalled = shows_stalls(report).then(|| or_dash(row.stall_share.flatten().map(percent)));
    [(index + 1).to_string(), percent(row.share)].into_iter().chain(stalled).chain(own).collect()
}

pub fn rows(report: &Report<impl Rows>) -> impl Iterator<Item = Vec<String>> {
    report.rows.each().enumerate().map(|(index, row)| numbered(index, &row, report))
}

pub fn of(report: &Report<impl Rows>) -> Grid {
    Grid { rows: rows(report).collect(), ..empty(report) }
}

/// The CPUs' nodes down, and the memory's across. Also gives the remote share.
pub fn node_matrix(report: &Report<impl Rows>) -> (Grid, Option<f64>) {
    let mut cells = BTreeMap::<(Option<u16>, Option<u16>), f64>::new();
    for row in report.rows.each() {
        if let Key::Node { cpu_node, node } = row.key {
            cells.insert((cpu_node, node), row.share);
        }
    }
    let (cpu_nodes, nodes): (BTreeSet<Option<u16>>, BTreeSet<Option<u16>>) = cells.keys().copied().unzip();
    let mut grid = Grid::new(&["CPU NODE"]);
    grid.headings.extend(nodes.iter().map(|node| format!(">MEMORY ON {}", or_dash(*node))));
    for cpu_node in cpu_nodes {
        let shares = nodes.iter().map(|node| percent(cells.get(&(cpu_node, *node)).copied().unwrap_or(0.0)));
        grid.push([or_dash(cpu_node)].into_iter().chain(shares));
    }
    let known = || cells.iter().filter(|((cpu_node, node), _)| cpu_node.is_some() && node.is_some());
    let remote = known().filter(|((cpu, memory), _)| cpu != memory).fold(0.0, |sum, (_, share)| sum + share);
    let all: f64 = known().map(|(_, share)| share).sum();
    (grid, (all > 0.0).then(|| remote / all))
}
