//! What probes saw of other CPUs' writes, and how much of the time the target ran on several CPUs.

use physaddr_common::probe::{Probes, WORDS};
use rustc_hash::FxHashMap;

use crate::model::event::Event;

/// The sum of [`Probes`], for a use whose line was seen to be written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Changes {
    pub changed: u64,
    pub own: u64,
    pub other: u64,
    pub silent: u64,
    pub adjacent: u64,
    pub busy_rounds: u64,
    pub words: [u64; WORDS],
    pub changed_bytes: u64,
    pub used_bytes: u64,
    pub differing_bytes: u64,
}

impl Changes {
    /// `None` if the line was quiet, as nearly all are.
    pub fn of(probes: &Probes) -> Option<Self> {
        (probes.changed | probes.silent | probes.adjacent != 0).then(|| Self {
            changed: probes.changed.into(),
            own: probes.own.into(),
            other: probes.other.into(),
            silent: probes.silent.into(),
            adjacent: probes.adjacent.into(),
            busy_rounds: probes.busy_rounds.into(),
            words: probes.words.map(u64::from),
            changed_bytes: probes.changed_bytes,
            used_bytes: probes.used_bytes,
            differing_bytes: probes.differing_bytes,
        })
    }
}

impl std::ops::AddAssign for Changes {
    fn add_assign(&mut self, other: Self) {
        self.changed += other.changed;
        self.own += other.own;
        self.other += other.other;
        self.silent += other.silent;
        self.adjacent += other.adjacent;
        self.busy_rounds += other.busy_rounds;
        self.words.iter_mut().zip(other.words).for_each(|(own, more)| *own += more);
        self.changed_bytes |= other.changed_bytes;
        self.used_bytes |= other.used_bytes;
        self.differing_bytes |= other.differing_bytes;
    }
}

/// An estimate of the timer's ticks at which two threads ran on two CPUs, among events that span `ticks`.
/// Each event comes with its number of samples.
pub fn parallel_ticks<'a>(events: impl Iterator<Item = (&'a Event, u32)>, ticks: f64) -> f64 {
    let (mut by_cpu, mut by_thread) = (FxHashMap::<u16, f64>::default(), FxHashMap::<u32, f64>::default());
    for (event, samples) in events {
        *by_cpu.entry(event.cpu).or_default() += f64::from(samples);
        *by_thread.entry(event.thread.0).or_default() += f64::from(samples);
    }
    // Each pair of samples falls on one tick by chance.
    let pairs = |samples: Vec<f64>| {
        (samples.iter().sum::<f64>().powi(2) - samples.iter().map(|own| own * own).sum::<f64>()) / 2.0
    };
    (pairs(by_cpu.into_values().collect()).min(pairs(by_thread.into_values().collect())) / ticks.max(1.0))
        .min(ticks)
}
