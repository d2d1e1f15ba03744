//! Finds names apart from draining: after the run, or on a thread of their own while it goes on.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::progress::Progress;
use crate::model::names::Names;
use crate::profile::Profile;
use crate::report::{NameScope, Query, wanted_names};
use crate::sources::binaries::Binaries;
use crate::symbols::{Namer, Request};

/// For the names that `query` needs and the profile lacks.
pub fn request(profile: &Profile, query: &Query, binaries: &mut Binaries) -> Request {
    // Symbols are enough to tell a lock's code from a counter's, and cost far less than DWARF.
    let is_symbols_only = query.names == NameScope::Atomics;
    Request { is_symbols_only, ..binaries.naming_request(&profile.tables, &wanted_names(profile, query)) }
}

/// For a run that has ended.
pub struct LateNames {
    pub binaries: Binaries,
    pub namer: Namer,
}

impl LateNames {
    /// Gives the profile the names that `query` shows.
    pub fn fill(mut self, profile: &mut Profile, query: &Query) {
        let progress = Progress::on_stderr();
        progress.show("reading names…");
        let request = request(profile, query, &mut self.binaries);
        drop(self.binaries);
        // The worker needs its memory now, and sampling has ended.
        crate::sys::heap::trim();
        crate::sys::file_bytes::unmap_pages();
        profile.tables.name(&self.namer.name(&request));
    }
}

/// It works on one request at a time.
pub struct Naming {
    requests: mpsc::Sender<Request>,
    answers: UnboundedReceiver<Names>,
    pub is_busy: bool,
    is_sampling: Arc<AtomicBool>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Naming {
    pub fn start(debug_dirs: &[PathBuf]) -> std::io::Result<Self> {
        let ((requests, queue), (sender, answers)) = (mpsc::channel::<Request>(), unbounded_channel());
        let (debug_dirs, is_sampling) = (debug_dirs.to_vec(), Arc::<AtomicBool>::default());
        let shared = is_sampling.clone();
        let thread = std::thread::Builder::new().name("naming".into()).spawn(move || {
            let mut namer = Namer::new(&debug_dirs);
            namer.is_sampling = shared;
            for request in queue {
                let _ = sender.send(namer.name(&request));
            }
        })?;
        Ok(Self { requests, answers, is_busy: false, is_sampling, thread: Some(thread) })
    }

    pub fn note_sampling(&self, is_sampling: bool) {
        self.is_sampling.store(is_sampling, Relaxed);
    }

    pub fn submit(&mut self, request: Request) {
        let is_empty = request.sites.is_empty() && request.variables.is_empty() && request.objects.is_empty();
        self.is_busy = !is_empty && self.requests.send(request).is_ok();
    }

    /// The answer to the latest request, or no names if it has been taken. Dropping the future loses nothing.
    pub async fn answer(&mut self) -> Names {
        let names = if self.is_busy { self.answers.recv().await } else { None };
        self.is_busy = false;
        names.unwrap_or_default()
    }

    pub fn answer_if_ready(&mut self) -> Names {
        let names = self.answers.try_recv().ok();
        self.is_busy &= names.is_none();
        names.unwrap_or_default()
    }
}

impl Drop for Naming {
    /// An idle thread ends its worker at once. A busy one's is killed when physaddr exits.
    fn drop(&mut self) {
        self.requests = mpsc::channel().0;
        if !self.is_busy
            && let Some(thread) = self.thread.take()
        {
            let _ = thread.join();
        }
    }
}
