//! Attaches programs to places in a file, for one process.
//!
//! The kernel waits for every CPU as it removes probes: once for each perf event, and once for a link that has many.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use perf_event_open_sys::bindings::perf_event_attr;
use rustc_hash::FxHashMap;

use crate::capture::programs::Programs;
use crate::machine::Root;
use crate::sys::bpf::link_uprobes;
use crate::sys::perf::{Event, Scope};
use crate::sys::target_files::Handle;

#[derive(Default)]
pub struct Uprobes {
    programs: FxHashMap<&'static str, OwnedFd>,
    /// The type of perf's uprobe events, on a kernel that has no links for them.
    event_type: Option<u32>,
}

/// Until Linux 6.10, a link saw only a process's main thread. The fix also began to refuse a negative pid, before it
/// looks at the path, and the stable releases that have one have the other.
fn has_sound_links(program: &OwnedFd) -> bool {
    let errno_for = |pid: i32| link_uprobes(program.as_fd(), c"/", &[0], pid as u32).err()?.raw_os_error();
    [errno_for(0), errno_for(-1)] == [Some(libc::EBADF), Some(libc::EINVAL)]
}

impl Uprobes {
    pub fn load(programs: &mut Programs, names: &[&'static str]) -> Result<Self> {
        match programs.for_uprobe_links(names) {
            Ok(loaded) if loaded.iter().take(1).all(has_sound_links) => {
                log::info!("uprobes are attached through links");
                return Ok(Self { programs: names.iter().copied().zip(loaded).collect(), event_type: None });
            }
            outcome => log::info!("uprobes are perf events ({:?})", outcome.map(drop)),
        }
        let event_type = Root::host()
            .number("sys/bus/event_source/devices/uprobe/type")
            .context("--allocations needs uprobes; boot a kernel built with CONFIG_UPROBE_EVENTS=y")?;
        let loaded = names.iter().map(|name| Ok((*name, programs.uprobe(name)?)));
        Ok(Self { programs: loaded.collect::<Result<_>>()?, event_type: Some(event_type) })
    }

    /// The probes last until their descriptors are closed.
    pub fn attach(
        &self,
        program: &str,
        file: &Handle,
        offsets: &[u64],
        pid: u32,
    ) -> io::Result<Vec<OwnedFd>> {
        let (program, path) = (self.programs[program].as_fd(), CString::new(file.path())?);
        let Some(event_type) = self.event_type else {
            return Ok(vec![link_uprobes(program, &path, offsets, pid)?]);
        };
        let open = |offset: &u64| {
            let mut attr = perf_event_attr::default();
            (attr.type_, attr.config1, attr.config2) =
                (event_type, path.as_ptr().expose_provenance() as u64, *offset);
            let event = Event::open(attr, Scope::Task(pid), None)?;
            event.attach(program)?;
            Ok(event.into())
        };
        offsets.iter().map(open).collect()
    }
}
