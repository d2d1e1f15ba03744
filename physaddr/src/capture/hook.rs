//! A program on a tracepoint, and the events that it has missed.
//!
//! From Linux 7.0 such a program can be preempted. Until it goes on, the kernel skips it for every event on that CPU.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use crate::sys::bpf::recursion_misses;

#[derive(Clone)]
pub struct Hook {
    program: Arc<OwnedFd>,
    seen_misses: u64,
}

impl Hook {
    pub fn new(program: OwnedFd) -> Self {
        Self { program: Arc::new(program), seen_misses: 0 }
    }

    /// The events may have been any process's.
    pub fn misses(&self) -> u64 {
        recursion_misses(self.program.as_fd()).unwrap_or(self.seen_misses)
    }

    /// Since the last call.
    pub fn have_missed_any(hooks: &mut [Self]) -> bool {
        let mut has_missed = false;
        for hook in hooks {
            let misses = hook.misses();
            has_missed |= std::mem::replace(&mut hook.seen_misses, misses) != misses;
        }
        has_missed
    }
}
