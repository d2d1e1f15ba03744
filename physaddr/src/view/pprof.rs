//! `--format pprof`: every access with its stack, labelled with its data and verdict, and all other CPU time.

use std::io::{self, Write};

use prost::Message;
use rustc_hash::FxHashMap;

use super::text::plain;
use crate::analysis::backing::Backing;
use crate::model::data_name::DataName;
use crate::model::facts::json_name;
use crate::model::names::Frame;
use crate::profile::Profile;
use crate::report::{Key, Report, Rows, StalledAccess};

/// The parts of pprof's `profile.proto` that are used here, by their field numbers.
#[derive(Message)]
struct Document {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<Pair>,
    #[prost(message, repeated, tag = 2)]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = 4)]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    strings: Vec<String>,
    #[prost(uint64, tag = 10)]
    duration_ns: u64,
    #[prost(uint64, tag = 14)]
    default_sample_type: u64,
}

/// A type and its unit, a label and its text, or a function and a line in it.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
struct Pair {
    #[prost(uint64, tag = 1)]
    first: u64,
    #[prost(uint64, tag = 2)]
    second: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = 1)]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    values: Vec<u64>,
    #[prost(message, repeated, tag = 3)]
    labels: Vec<Pair>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Pair>,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
    #[prost(uint64, tag = 4)]
    file: u64,
}

#[derive(Default)]
struct Builder {
    document: Document,
    strings: FxHashMap<String, u64>,
    locations: FxHashMap<Frame, u64>,
    /// By locations and labels, the position of the sample that has them.
    samples: FxHashMap<(Vec<u64>, Vec<Pair>), usize>,
}

impl Builder {
    fn string(&mut self, text: &str) -> u64 {
        *self.strings.entry(plain(text)).or_insert_with_key(|text| {
            self.document.strings.push(text.clone());
            self.document.strings.len() as u64 - 1
        })
    }

    fn pair(&mut self, (first, second): (&str, &str)) -> Pair {
        Pair { first: self.string(first), second: self.string(second) }
    }

    fn sample<'a>(
        &mut self,
        frames: impl Iterator<Item = &'a Frame>,
        values: [u64; 4],
        labels: &[(&str, Option<&str>)],
    ) {
        let labels: Vec<Pair> =
            labels.iter().filter_map(|(name, text)| Some(self.pair((name, (*text)?)))).collect();
        let locations: Vec<u64> = frames.map(|frame| self.location(frame)).collect();
        let (types, samples) = (self.document.sample_types.len(), &mut self.document.samples);
        let position = *self.samples.entry((locations.clone(), labels.clone())).or_insert_with(|| {
            samples.push(Sample { locations, values: vec![0; types], labels });
            samples.len() - 1
        });
        for (sum, more) in samples[position].values.iter_mut().zip(values) {
            *sum = sum.saturating_add(more);
        }
    }

    fn add_samples_with_no_address(&mut self, profile: &Profile) {
        let mut sites: Vec<_> = profile.coverage.sites.iter().collect();
        sites.sort_unstable_by_key(|(id, _)| **id);
        for (id, site) in sites {
            let name = &profile.tables.site_names[*id];
            let frames = || name.inlined.iter().chain([&name.frame]).chain(&name.stack);
            if site.unaddressed.samples > 0 {
                let data: Option<String> = name.data.as_deref().map(DataName::to_string);
                let values = [site.unaddressed.samples, site.unaddressed.weight, 0, 0];
                self.sample(frames(), values, &[("data", data.as_deref())]);
            }
            if site.cpu.samples > 0 {
                self.sample(frames(), [0, 0, site.cpu.weight, 0], &[]);
            }
        }
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        let next = self.locations.len() as u64 + 1;
        let id = *self.locations.entry(frame.clone()).or_insert(next);
        if id == next {
            let name: u64 = self.string(frame.function.as_ref().unwrap_or(&frame.code));
            let file: u64 = self.string(frame.file.as_deref().unwrap_or_default());
            let line = Pair { first: id, second: frame.source_line.unwrap_or(0).into() };
            self.document.functions.push(Function { id, name, file });
            self.document.locations.push(Location { id, lines: vec![line] });
        }
        id
    }
}

pub fn write(
    out: &mut dyn Write,
    profile: &Profile,
    report: &Report<impl Rows>,
    stalled: Option<&[StalledAccess]>,
) -> io::Result<()> {
    let mut builder = Builder::default();
    builder.string("");
    let weight = if report.weight_unit == "ns" { ("time", "nanoseconds") } else { ("events", "count") };
    builder.document.sample_types =
        [("samples", "count"), weight, ("cpu", weight.1)].map(|kind| builder.pair(kind)).into();
    if stalled.is_some() {
        let stall: Pair = builder.pair(("stall", weight.1));
        builder.document.sample_types.push(stall);
    }
    builder.document.default_sample_type = builder.string(weight.0);
    builder.document.duration_ns = profile.duration_ns;
    for row in report.rows.each() {
        let Key::Line(line) = &row.key else { continue };
        let (verdict, backing) = (json_name(line.verdict), line.backing.as_ref().map(Backing::name));
        let [page_size, node] =
            [line.page_size.map(|size| size.to_string()), line.node.map(|node| node.to_string())];
        for access in line.accesses.iter().filter(|access| access.samples > 0) {
            let data = access.data.as_deref().map(DataName::to_string);
            let labels = [
                ("data", data.as_deref().or(backing.as_deref())),
                ("verdict", Some(&verdict)),
                ("op", access.op),
                ("page_size", page_size.as_deref()),
                ("node", node.as_deref()),
                ("thread", Some(&access.comm)),
                ("container", access.container.as_deref()),
            ];
            let frames = access.inlined.iter().chain([&access.frame]).chain(&access.stack);
            builder.sample(frames, [access.samples, access.weight, 0, 0], &labels);
        }
    }
    if profile.has_code_of_all_samples() && report.has_all_samples {
        builder.add_samples_with_no_address(profile);
    }
    for StalledAccess { site, data, weight } in stalled.unwrap_or_default() {
        let name = &profile.tables.site_names[*site];
        let frames = name.inlined.iter().chain([&name.frame]).chain(&name.stack);
        builder.sample(frames, [0, 0, 0, *weight], &[("data", Some(data))]);
    }
    let mut packed = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    packed.write_all(&builder.document.encode_to_vec())?;
    packed.finish().map(drop)
}
