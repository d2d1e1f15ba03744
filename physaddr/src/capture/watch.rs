//! Rotates the CPU's few watchpoints over one line, for `--confirm`.

use std::mem::offset_of;

use anyhow::Result;
use physaddr_common::abi::Control;

use super::Capture;
use super::events::Events;
use super::plan::Watchpoint;
use crate::model::suspect::Suspect;

const SLOTS: usize = 4;

/// The watchpoints of each round. A handoff shows only between words that are armed together, so the busiest word is in
/// every round.
pub fn rounds(suspect: &Suspect) -> Vec<Vec<Watchpoint>> {
    let addresses = &suspect.addresses[..suspect.addresses.len().min(SLOTS / 2)];
    let ([_, ..], [busiest, others @ ..]) = (addresses, suspect.words.as_slice()) else { return Vec::new() };
    let at_each_address = |&word: &u64| {
        addresses.iter().map(move |(_, line)| Watchpoint {
            address: *line + word,
            bytes: 8,
            writes_only: false,
        })
    };
    let rounds = others.chunks(SLOTS / addresses.len() - 1);
    rounds.map(|words| [busiest].into_iter().chain(words).flat_map(at_each_address).collect()).collect()
}

impl Capture {
    /// The watchpoints count until the events are disabled.
    pub fn arm(&mut self, suspect: &Suspect, watchpoints: &[Watchpoint]) -> Result<Events> {
        let events = Events::watch(watchpoints, &self.plan, &self.cpus, &self.programs.sampler("on_watch")?)?;
        let control = &self.programs.control;
        control.write(offset_of!(Control, watch_bytes), &8u64);
        control.write(offset_of!(Control, watch_mask), &!(suspect.line_size - 1));
        control.write(offset_of!(Control, watch_phys), &suspect.phys.0);
        control.write(offset_of!(Control, last_hit), &0u64);
        events.enable()?;
        Ok(events)
    }
}
