//! Warns where a live run could not decode or name its samples, and gives each warning only once.

use super::Live;
use crate::machine::{Root, capabilities};
use crate::model::chunk::{Chunk, MappingId, Warning};
use crate::model::event::Kind;

/// Mappings are read again after records were lost, so only this many samples without one are worth a warning.
const MIN_UNPLACED: u64 = 20;
const MAX_SAMPLES_PER_UNPLACED: u64 = 100;

#[derive(Default)]
pub struct Health {
    samples: u64,
    /// Those whose mapping is not known.
    unplaced: u64,
    /// The warnings of earlier chunks.
    said: Vec<Warning>,
}

impl Live {
    pub(super) fn assess(&mut self, chunk: &mut Chunk) {
        let taken = self.capture.assess(chunk, &mut self.tracker.sideband);
        let health = &mut self.health;
        for event in &chunk.events {
            if let Kind::Sample(sample) = &event.kind {
                health.samples += u64::from(sample.samples);
                if event.access().is_some_and(|access| access.mapping == MappingId(0)) {
                    health.unplaced += u64::from(sample.samples);
                }
            }
        }
        let has_lost_names = self.tracker.has_lost_records
            && health.unplaced >= MIN_UNPLACED.max(health.samples / MAX_SAMPLES_PER_UNPLACED);
        let is_thrashing = self.decoder.as_ref().is_some_and(|decoder| decoder.is_thrashing(taken));
        let confinement =
            if self.tracker.was_denied { capabilities::confinement(&Root::host()) } else { None };
        let denial = format!(
            "some processes' mappings or binaries could not be read; {}",
            confinement.as_deref().unwrap_or("CAP_SYS_PTRACE gives their names")
        );
        chunk.warnings.extend(Warning::those_that_apply(&[
            (
                is_thrashing,
                "recipes-full",
                "more code ran than the recipe table holds; raise --recipe-memory, or narrow the target",
            ),
            (
                has_lost_names,
                "mappings-lost",
                "mappings changed faster than they could be followed, so some lines have no name; narrow the target",
            ),
            (self.tracker.was_denied, "maps-denied", &denial),
            (
                self.run.machine.memory_ranges.is_empty(),
                "memory-kind-unknown",
                "the kind of memory is unknown: /proc/iomem shows addresses only with CAP_SYS_ADMIN",
            ),
        ]));
        if chunk.is_last {
            chunk.warnings.extend(self.allocations.iter().flat_map(|allocations| allocations.warnings()));
            chunk.warnings.extend(self.converter.stacks.warnings());
        }
        chunk.warnings.retain(|warning| health.said.iter().all(|said| said.code != warning.code));
        health.said.extend_from_slice(&chunk.warnings);
    }
}
