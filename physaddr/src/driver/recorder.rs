//! Writes a recording as the run goes, with the names that it will need.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use rustc_hash::FxHashSet;

use super::naming::Naming;
use super::output::{Output, cannot_write, give_to_invoker};
use crate::Usage;
use crate::model::chunk::{BinaryKind, Chunk, Location};
use crate::model::event::{Kind, first_in_each_word};
use crate::model::names::Wanted;
use crate::profile::Profile;
use crate::sources::binaries::Binaries;
use crate::sources::recording::Writer;

const MAX_REMEMBERED: usize = 1 << 18;

pub struct Recorder {
    /// Where the bytes go. Beside an older file, that is not yet the final path.
    path: PathBuf,
    replaces: Option<PathBuf>,
    is_ours: bool,
    file: File,
    writer: Option<Writer<File>>,
    naming: Naming,
    /// What waits for `naming` to be free.
    wanted: Wanted,
    asked: FxHashSet<Location>,
    /// Nothing more is written after it.
    failure: Option<anyhow::Error>,
    /// The run has a report to give as well, so it outlasts a failure.
    pub is_beside_report: bool,
}

/// `FILE.partial`, or the first of `FILE.partial2` and so on that is free.
fn create_beside(path: &Path) -> io::Result<(PathBuf, File)> {
    for number in 1..1000 {
        let extension = if number == 1 { "partial" } else { &format!("partial{number}") };
        let partial = path.with_added_extension(extension);
        match create(&partial) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return Ok((partial, created?)),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

/// Physical addresses and names are for the owner alone.
fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).inspect(give_to_invoker)
}

impl Recorder {
    pub fn create(requested: &Path, debug_dirs: &[PathBuf]) -> Result<Self> {
        let naming = Naming::start(debug_dirs)?;
        let (path, file, replaces, is_ours) = match Output::check(Some(requested))? {
            output if output.is_terminal() => {
                bail!(Usage("a recording is binary; give -o FILE, or redirect stdout".into()))
            }
            Output::Stdout => {
                ("the output".into(), io::stdout().as_fd().try_clone_to_owned()?.into(), None, false)
            }
            Output::Stream(path, file) => (path, file, None, false),
            Output::Replace(path) if path.symlink_metadata().is_err() => {
                let file = create(&path).map_err(|error| cannot_write(&path, &error))?;
                (path, file, None, true)
            }
            Output::Replace(path) | Output::InPlace(path, _) => {
                let (partial, file) = create_beside(&path).map_err(|error| cannot_write(&path, &error))?;
                (partial, file, Some(path), true)
            }
        };
        let (wanted, asked, failure, is_beside_report) = Default::default();
        Ok(Self {
            path,
            replaces,
            is_ours,
            file,
            writer: None,
            naming,
            wanted,
            asked,
            failure,
            is_beside_report,
        })
    }

    /// `profile` has the chunk's definitions. The names that have been found by now go with the chunk, and the last
    /// waits for them all.
    pub async fn add(&mut self, chunk: &mut Chunk, profile: &Profile, binaries: &mut Binaries) -> Result<()> {
        self.note_wanted(chunk, profile);
        self.naming.note_sampling(!chunk.is_last);
        let names = if chunk.is_last { self.naming.answer().await } else { self.naming.answer_if_ready() };
        chunk.names.extend(names);
        if !self.naming.is_busy {
            self.naming.submit(binaries.naming_request(&profile.tables, &std::mem::take(&mut self.wanted)));
        }
        if chunk.is_last {
            chunk.names.extend(self.naming.answer().await);
        }
        let mut write = || {
            let writer = match &mut self.writer {
                Some(writer) => writer,
                None => self.writer.insert(Writer::new(self.file.try_clone()?, &profile.run)?),
            };
            writer.add(chunk)
        };
        if self.failure.is_none()
            && let Err(error) = write()
        {
            let error: anyhow::Error = cannot_write(&self.path, &error);
            let is_readable: bool = self.writer.is_some() && self.is_ours;
            self.failure =
                Some(if is_readable { anyhow!("{error}; what it holds so far can be read") } else { error });
        }
        self.failure.take_if(|_| !self.is_beside_report).map_or(Ok(()), Err)
    }

    fn note_wanted(&mut self, chunk: &Chunk, profile: &Profile) {
        let tables = &profile.tables;
        self.wanted.objects.extend(chunk.objects.iter().map(|(id, _)| *id));
        self.wanted.sites.extend(chunk.sites.iter().map(|(id, _)| *id));
        if chunk.is_last {
            // A JIT may have written its map since its code was first sampled.
            let is_jit = |location: &Location| tables.binaries[location.binary].kind == BinaryKind::Jit;
            let in_jit =
                tables.sites.iter().filter(|(_, site)| is_jit(&site.code) || site.callers.iter().any(is_jit));
            self.wanted.sites.extend(in_jit.map(|(id, _)| id));
        }
        if self.asked.len() > MAX_REMEMBERED {
            self.asked.clear();
        }
        for event in &chunk.events {
            let Some(access) = event.access() else { continue };
            // Also the first byte of each word that only probes saw written.
            let written: u64 = match &event.kind {
                Kind::Sample(sample) | Kind::TimerBeside(sample)
                    if let Some(probes) = sample.evidence.probes() =>
                {
                    probes.changed_bytes | probes.differing_bytes
                }
                _ => 0,
            };
            let (mapping, line) = (&tables.mappings[access.mapping], access.virt.align_down(64));
            let addresses = first_in_each_word(written).map(|offset| line + offset.into());
            for variable in addresses.chain([access.virt]).filter_map(|virt| mapping.variable_at(virt)) {
                if self.asked.insert(variable) {
                    self.wanted.variables.push((variable, event.site));
                }
            }
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        if self.is_ours {
            self.file.sync_data().map_err(|error| cannot_write(&self.path, &error))?;
        }
        let Some(target) = &self.replaces else { return Ok(()) };
        std::fs::rename(&self.path, target).map_err(|error| {
            anyhow!("{}; the recording is in {}", cannot_write(target, &error), self.path.display())
        })
    }
}

impl Drop for Recorder {
    /// A run that never began leaves nothing behind.
    fn drop(&mut self) {
        if self.is_ours && self.writer.is_none() {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
