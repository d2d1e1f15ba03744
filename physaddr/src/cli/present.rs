//! From the view flags to a printed report and an exit status.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::Status;
use super::options::{ViewArgs, flatten};
use crate::Usage;
use crate::analysis::diagnoses::{self, Cause, Kind};
use crate::analysis::sharing::Lines;
use crate::capture::plan::CommandStreams;
use crate::driver::live::{self, Feed};
use crate::driver::naming::LateNames;
use crate::driver::output::Output;
use crate::driver::{excerpts, say, warn};
use crate::gate::{Doubts, Gate, Limit, gate};
use crate::model::chunk::{CommandRun, Warning};
use crate::model::facts::{AddressSpace, Input};
use crate::profile::Profile;
use crate::profile::filter::Filter;
use crate::report::{self, By, NameScope, Query};
use crate::sys::worker;
use crate::view::live::Browser;
use crate::view::{self, Extras, Format, Style};

const DEFAULT_ROWS: usize = 20;
const LIVE_ROWS: usize = 200;

pub struct Presenter {
    query: Query,
    /// No flag asks for lines, so the view is whichever says the most.
    chooses_view: bool,
    pub filter: Filter,
    output: Output,
    style: Style,
    fail_on: Vec<Limit>,
}

impl Presenter {
    /// Checks all that can be checked before sampling.
    pub fn new(args: &ViewArgs) -> Result<Self> {
        if args.by == Some(By::Channel) && args.channel_bits.is_none() {
            bail!(Usage("--by channel needs the memory controller's hash, which physaddr does not guess; add --channel-bits, like 8^12,9^13".into()));
        }
        if args.live {
            live::check_terminal()?;
        }
        let output = Output::check(args.output.as_deref())?;
        if args.format == Format::Pprof && output.is_terminal() {
            bail!(Usage("a pprof profile is binary; give -o FILE, or redirect stdout".into()));
        }
        let extension = args.output.as_deref().and_then(|path| path.extension()?.to_str());
        if let (Format::Table, Some(format @ ("html" | "json" | "csv"))) = (args.format, extension) {
            say(&format!("warning: -o writes a table whatever the file's name; add --format {format}"));
        }
        let (by, rows) = match args.format {
            // pprof does its own grouping, from every access.
            Format::Pprof => (By::Line, 0),
            _ => (args.by.unwrap_or_default(), if args.live { LIVE_ROWS } else { DEFAULT_ROWS }),
        };
        // To ask for every row is to accept the memory for it, within reason.
        let default_limit = if args.rows == Some(0) { 1280 << 20 } else { worker::DEFAULT_LIMIT };
        let memory_limit: usize = args.memory_limit.map_or(default_limit, |limit| limit as usize);
        worker::set_limit(memory_limit);
        let filter = Filter {
            phys: args.phys.clone(),
            nodes: flatten(&args.node),
            memory: args.memory,
            line_size: args.line_size,
            channel_masks: args.channel_bits.clone().unwrap_or_default().0,
            memory_limit: worker::own_part(memory_limit),
            ..Filter::default()
        };
        let leads_with_diagnoses =
            args.by.is_none() && args.verdict.is_none() && args.format == Format::Table;
        let is_gated = args.gate.fail_on.iter().any(|limit| limit.kind != Kind::FalseSharing);
        let is_whole = matches!(args.format, Format::Pprof | Format::Html);
        let shows_diagnoses =
            leads_with_diagnoses || args.live || matches!(args.format, Format::Json | Format::Html);
        let query = Query {
            by,
            rows: args.rows.unwrap_or(rows),
            verdict: args.verdict,
            ignore: args.gate.ignore(),
            names: if is_whole { NameScope::Everything } else { NameScope::View },
            wants_diagnoses: shows_diagnoses || is_gated,
        };
        let colour = output.wants_colour();
        let wants_rows: bool = args.rows.is_some() || args.per_thread || filter.filters_by_address();
        let style = Style {
            format: args.format,
            per_thread: args.per_thread,
            colour,
            leads_with_diagnoses,
            wants_rows,
        };
        let chooses_view: bool =
            args.by.is_none() && args.verdict.is_none() && !args.per_thread && !filter.filters_by_address();
        Ok(Self { chooses_view, query, filter, output, style, fail_on: args.gate.fail_on.clone() })
    }

    pub fn command_streams(&self) -> CommandStreams {
        if self.output.is_stdout() && self.style.format != Format::Table {
            CommandStreams::Stderr
        } else {
            CommandStreams::Stdout
        }
    }

    pub async fn browse(self, feed: Feed, mut profile: Profile, debug_dirs: &[PathBuf]) -> Result<Status> {
        let mut browser =
            Browser::new(self.query, !self.filter.channel_masks.is_empty(), self.style.per_thread);
        browser.chooses_page = self.chooses_view && diagnoses::can_diagnose(&profile);
        live::browse(feed, &mut profile, browser, debug_dirs).await?;
        Ok(own_command_status(&profile).unwrap_or(Status::Done))
    }

    pub fn present(mut self, mut profile: Profile, names: Option<LateNames>) -> Result<Status> {
        if let Some(cause) = futile_filter(&profile) {
            profile.warn(Warning::new("filter-matches-nothing", cause));
        }
        self.style.leads_with_diagnoses &= diagnoses::can_diagnose(&profile);
        self.chooses_view &=
            diagnoses::can_diagnose(&profile) && matches!(self.style.format, Format::Table | Format::Html);
        if self.chooses_view && report::is_heat_flat(&profile) {
            self.query.by = By::Type;
        }
        if let Some(names) = names {
            names.fill(&mut profile, &self.query);
        }
        let (profile, lines) = (&profile, Lines::of(&profile));
        // Lines that are shared falsely are worth listing, however cold. The names for types include theirs.
        if self.chooses_view && !lines.findings.is_empty() {
            self.query.by = By::Line;
        }
        if log::log_enabled!(log::Level::Info) {
            view::unnamed::explain(profile, &lines, &self.query).iter().for_each(|line| log::info!("{line}"));
        }
        let report = report::lazy_report(profile, &lines, &self.query);
        let shows_rows: bool = self.style.shows_rows(&report);
        let warnings = report
            .warnings
            .iter()
            .filter(|own| shows_rows || !matches!(own, report::Warning::Omitted { .. }));
        warn(&Vec::from_iter(warnings.map(view::notes::warning)));
        let mut extras = Extras::default();
        if self.style.format == Format::Html {
            extras.excerpts = excerpts::around(&report.diagnoses);
            extras.other_views = report::other_views(profile, &lines, &self.query);
        } else if self.style.format == Format::Pprof {
            extras.stalled = report::stalled_accesses(profile, &lines, report.has_all_samples);
        }
        self.output.write(|out| view::write(out, profile, &report, self.style, &extras))?;
        let causes: Vec<Cause> =
            report.diagnoses.iter().flat_map(|row| row.diagnosis.causes()).cloned().collect();
        let doubts = Doubts {
            of_run: report.doubt,
            of_wait: report.wait_doubt,
            lacks_stall_probes: !profile.has_stall_probes(),
            lacks_paging: !profile.run.charges_paging,
            is_cheaper: false,
        };
        let gate: Status = gate_status(&gate(&report.findings, &causes, doubts, &self.fail_on));
        Ok(own_command_status(profile).unwrap_or(gate))
    }
}

fn futile_filter(profile: &Profile) -> Option<String> {
    let (filter, machine) = (&profile.filter, &profile.run.machine);
    if profile.run.address_space == AddressSpace::Virtual && filter.filters_by_address() {
        Some("the file has no physical addresses to filter by; record it with --phys-data".to_owned())
    } else if profile.totals.samples() == 0 && !(filter.pids.is_empty() && filter.cpus.is_empty()) {
        Some("no sample in the file passes -p and -C; --by process lists its processes".to_owned())
    } else if filter.memory.is_some() && machine.memory_ranges.is_empty() {
        Some("--memory keeps nothing, since the kind of memory is unknown".to_owned())
    } else {
        let id =
            filter.nodes.iter().find(|id| machine.nodes.iter().all(|node| u32::from(node.id) != **id))?;
        Some(format!("the machine has no node {id}; --by node lists them"))
    }
}

pub fn gate_status(gate: &Gate) -> Status {
    view::notes::gate(gate).inspect(|text| say(text));
    match gate {
        Gate::Passed => Status::Done,
        Gate::Matched { .. } => Status::Matched,
        Gate::CannotTell(_) => Status::CannotTell,
    }
}

/// A recorded command's failure is not this run's.
fn own_command_status(profile: &Profile) -> Option<Status> {
    if profile.input == Input::Live { command_status(profile.command.as_ref()) } else { None }
}

pub fn command_status(command: Option<&CommandRun>) -> Option<Status> {
    let status = command?.failure()?;
    say(&format!("{} exited with status {status}", command?.argv.first()?));
    Some(Status::CommandFailed)
}
