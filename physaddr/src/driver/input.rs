//! Reads a recording or a perf.data, whichever a file is.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind::{IsADirectory, NotFound, PermissionDenied, UnexpectedEof};
use std::io::{self, BufReader, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use super::naming::LateNames;
use crate::machine::Root;
use crate::model::chunk::{Chunk, Location, SiteId};
use crate::model::facts::{Input, Run};
use crate::model::names::{Frame, SiteName, Wanted};
use crate::profile::Profile;
use crate::profile::filter::Filter;
use crate::sources::binaries::{Binaries, Origin};
use crate::sources::{perf_data, recording};
use crate::symbols::Namer;

enum Reader {
    Recording(Box<recording::Reader<BufReader<File>>>),
    PerfData(Box<perf_data::Reader>),
}

pub struct FileInput {
    name: String,
    reader: Reader,
    debug_dirs: Vec<PathBuf>,
}

/// Whether the path is a regular file that holds a recording or a perf.data.
pub fn is_input(path: &Path) -> bool {
    let mut magic = [0; 8];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && [recording::MAGIC, perf_data::MAGIC].contains(&&magic)
}

fn compressed(tool: &str) -> anyhow::Error {
    anyhow!("is compressed with {tool}; unpack it on the way in, as in `{tool} -dc FILE | physaddr report -`")
}

fn describe(error: io::Error) -> anyhow::Error {
    anyhow!(match error.kind() {
        NotFound => "no such file; check the path, or make one with `physaddr record -o FILE`",
        IsADirectory => "is a directory; give a recording's or a perf.data's own path",
        PermissionDenied => "permission denied; a recording is its owner's alone, so use sudo or chown it",
        UnexpectedEof => "is empty, or ends within its first bytes; copy or record it again",
        _ => return anyhow!("{error}; check the path"),
    })
}

fn open_reader(path: &Path, debug_dirs: &[PathBuf]) -> Result<Reader> {
    // `perf record --threads` writes a folder, with the header in `data` and the records in `data.0` and on.
    let header_path = path.join("data");
    let is_folder = is_input(&header_path);
    let numbers = if is_folder { Root::at(path).numbered("", "data.") } else { Vec::new() };
    let parts = numbers.iter().map(|number| File::open(path.join(format!("data.{number}"))));
    let parts: Vec<File> = parts.collect::<io::Result<_>>().map_err(describe)?;
    let mut file = match path.to_str() {
        Some("-") if io::stdin().is_terminal() => {
            bail!("is a terminal; pipe a recording in, or give its path")
        }
        Some("-") => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        _ => File::open(if is_folder { &header_path } else { path }),
    }
    .map_err(describe)?;
    let mut magic = [0; 8];
    file.read_exact(&mut magic).map_err(describe)?;
    match &magic {
        recording::MAGIC => Ok(Reader::Recording(Box::new(recording::Reader::new(BufReader::new(file))?))),
        perf_data::MAGIC => Ok(Reader::PerfData(Box::new(perf_data::Reader::new(file, parts, debug_dirs)?))),
        b"2ELIFREP" => {
            bail!("is a perf.data from a big-endian machine; physaddr reads those of x86-64 and arm64")
        }
        [0x1f, 0x8b, ..] => Err(compressed("gzip")),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Err(compressed("zstd")),
        [0xfd, b'7', b'z', ..] => Err(compressed("xz")),
        [b'B', b'Z', b'h', ..] => Err(compressed("bzip2")),
        [b'{', ..] => bail!(
            "looks like JSON output, which cannot be read back; make a recording with `physaddr record -o FILE`"
        ),
        _ => {
            bail!("is neither a physaddr recording nor a perf.data; make one with `physaddr record -o FILE`")
        }
    }
}

impl FileInput {
    pub fn open(path: &Path, debug_dirs: &[PathBuf]) -> Result<Self> {
        let name = if path == Path::new("-") { "stdin".to_owned() } else { path.display().to_string() };
        crate::sys::inherited::raise_limits();
        let reader = open_reader(path, debug_dirs).context(name.clone())?;
        Ok(Self { name, reader, debug_dirs: debug_dirs.to_vec() })
    }

    pub fn run(&self) -> &Run {
        match &self.reader {
            Reader::Recording(reader) => &reader.run,
            Reader::PerfData(reader) => &reader.run,
        }
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        match &mut self.reader {
            Reader::Recording(reader) => Ok(reader.next()),
            Reader::PerfData(reader) => reader.next_chunk().with_context(|| self.name.clone()),
        }
    }

    pub fn read_profile(&mut self, filter: Filter) -> Result<Profile> {
        let input =
            if matches!(self.reader, Reader::Recording(_)) { Input::Recording } else { Input::PerfData };
        let mut profile = Profile::new(self.run().clone(), input, filter);
        while let Some(chunk) = self.next_chunk()? {
            profile.add(&chunk);
        }
        if input == Input::Recording && !self.debug_dirs.is_empty() {
            self.rename(&mut profile);
        }
        Ok(profile)
    }

    /// `None` for a recording, which has its names already.
    pub fn binaries(&mut self) -> Option<&mut Binaries> {
        match &mut self.reader {
            Reader::Recording(_) => None,
            Reader::PerfData(reader) => Some(reader.binaries()),
        }
    }

    pub fn into_late_names(mut self) -> Option<LateNames> {
        Some(LateNames { binaries: std::mem::take(self.binaries()?), namer: Namer::new(&self.debug_dirs) })
    }

    /// Improves a recording's names from local files with the same build ids.
    fn rename(&self, profile: &mut Profile) {
        let mut binaries = Binaries::new(Origin::File(Default::default()), &self.debug_dirs);
        profile.tables.binaries.iter().for_each(|(id, binary)| binaries.adopt(id, binary));
        let tables = &profile.tables;
        let variables: BTreeMap<Location, SiteId> = (profile.all_uses())
            .filter_map(|(key, _)| Some((tables.mappings[key.mapping].variable_at(key.virt)?, key.site)))
            .collect();
        let wanted = Wanted {
            sites: tables.sites.iter().map(|(id, _)| id).collect(),
            variables: variables.into_iter().collect(),
            objects: Vec::new(),
        };
        let mut names = Namer::new(&self.debug_dirs).name(&binaries.naming_request(tables, &wanted));
        for (id, name) in &mut names.sites {
            *name = better(profile.tables.site_names[*id].clone(), std::mem::take(name));
        }
        names
            .variables
            .retain(|(variable, name)| !name.has_offset() || !tables.variable_names.contains_key(variable));
        profile.tables.name(&names);
    }
}

fn better(old: SiteName, new: SiteName) -> SiteName {
    let detail =
        |frame: Option<&Frame>| frame.map(|frame| (frame.source_line.is_some(), frame.function.is_some()));
    let is_frame_better = !old.is_script && detail(Some(&new.frame)) > detail(Some(&old.frame));
    let is_stack_better = is_frame_better && new.stack.len() > old.stack.len()
        || detail(new.stack.first()) > detail(old.stack.first());
    let stack = if is_stack_better && !old.is_script { new.stack } else { old.stack };
    let idiom = if is_frame_better { new.idiom } else { old.idiom.or(new.idiom) };
    let why_unnamed = if old.data.is_none() { new.why_unnamed } else { None };
    let (frame, inlined, hint) =
        if is_frame_better { (new.frame, new.inlined, new.hint) } else { (old.frame, old.inlined, old.hint) };
    let hint = if new.data.is_none() { hint } else { None };
    SiteName {
        frame,
        inlined,
        hint,
        stack,
        why_unnamed,
        data: new.data.or(old.data),
        idiom,
        is_script: old.is_script,
    }
}
