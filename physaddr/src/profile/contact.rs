//! For the inputs that have no probes, perf.data and version 1 recordings: evidence that two CPUs were on a line
//! at the same time, gathered window by window.

use rustc_hash::FxHashMap;

use super::line::{Bytes, LineNumber};

/// How often two uses fell in one time slot on different CPUs, and how often chance predicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, derive_more::AddAssign)]
pub struct Meetings {
    pub observed: f64,
    pub expected: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Contact {
    /// At least one of each pair is written. The smaller comes first.
    pub pairs: FxHashMap<(Bytes, Bytes), Meetings>,
    /// The windows in which disjoint bytes were used from different CPUs.
    pub disjoint_windows: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Touch {
    pub window: u64,
    pub line: LineNumber,
    /// One identity on two frames, as while a page migrates, is two lines to the caches.
    pub frame: u64,
    pub bytes: Bytes,
    pub cpu: u16,
    pub slots: u128,
}

/// The slots in which at least one CPU was seen, and at least two.
#[derive(Clone, Copy, Default)]
struct Presence {
    once: u128,
    twice: u128,
}

impl Presence {
    fn of(cpus: impl Iterator<Item = u128>) -> Self {
        cpus.fold(Self::default(), |seen, slots| Self {
            once: seen.once | slots,
            twice: seen.twice | (seen.once & slots),
        })
    }
}

#[derive(Default)]
pub struct Contacts {
    /// Of the windows that may still get counts.
    pub(super) touches: Vec<Touch>,
    running: FxHashMap<(u64, u16), u128>,
    pub lines: FxHashMap<LineNumber, Contact>,
    pub pair_count: usize,
    /// The slots in which the target ran on two CPUs or more.
    pub parallel_slots: u64,
}

impl Contacts {
    pub fn note_running(&mut self, window: u64, cpu: u16, slots: u128) {
        *self.running.entry((window, cpu)).or_default() |= slots;
    }

    /// Turns the windows before `window` into evidence.
    pub fn settle(&mut self, window: u64, slots_per_window: f64) {
        let mut running: Vec<((u64, u16), u128)> = self.running.extract_if(|key, _| key.0 < window).collect();
        running.sort_unstable();
        for cpus in running.chunk_by(|a, b| a.0.0 == b.0.0) {
            self.parallel_slots += u64::from(Presence::of(cpus.iter().map(|cpu| cpu.1)).twice.count_ones());
        }
        let mut ended: Vec<Touch> = self.touches.extract_if(.., |touch| touch.window < window).collect();
        ended.sort_unstable();
        ended.dedup_by(|later, kept| {
            let is_same = Touch { slots: kept.slots, ..*later } == *kept;
            kept.slots |= if is_same { later.slots } else { 0 };
            is_same
        });
        for touches in ended.chunk_by(|a, b| (a.window, a.line, a.frame) == (b.window, b.line, b.frame)) {
            if touches.iter().any(|touch| touch.cpu != touches[0].cpu)
                && touches.iter().any(|touch| touch.bytes.written)
            {
                self.compare(touches, slots_per_window);
            }
        }
    }

    /// `touches` are those of one line in one window, in order.
    fn compare(&mut self, touches: &[Touch], slots_per_window: f64) {
        // Every way to use 64 bytes fits; a hostile recording could list thousands more.
        const MAX_RANGES: usize = 256;
        let ranges: Vec<(&[Touch], Presence)> =
            (touches.chunk_by(|a, b| a.bytes == b.bytes).take(MAX_RANGES))
                .map(|cpus| (cpus, Presence::of(cpus.iter().map(|cpu| cpu.slots))))
                .collect();
        let contact = self.lines.entry(touches[0].line).or_default();
        let pairs_before = contact.pairs.len();
        let mut met_disjoint = false;
        for (index, (first, _)) in ranges.iter().enumerate() {
            for (second, presence) in &ranges[index..] {
                let (a, b) = (first[0].bytes, second[0].bytes);
                if !a.written && !b.written {
                    continue;
                }
                let mut meetings = Meetings::default();
                for touch in *first {
                    let own = second
                        .binary_search_by_key(&touch.cpu, |other| other.cpu)
                        .map_or(0, |at| second[at].slots);
                    let others = presence.twice | (presence.once & !own);
                    meetings.observed += f64::from((touch.slots & others).count_ones());
                    meetings.expected +=
                        f64::from(touch.slots.count_ones() * others.count_ones()) / slots_per_window;
                }
                if meetings.expected > 0.0 {
                    *contact.pairs.entry((a, b)).or_default() += meetings;
                    met_disjoint |= !a.overlaps(b);
                }
            }
        }
        contact.disjoint_windows += u32::from(met_disjoint);
        self.pair_count += contact.pairs.len() - pairs_before;
    }

    pub fn retain(&mut self, is_kept: impl Fn(LineNumber) -> bool) {
        self.touches.retain(|touch| is_kept(touch.line));
        self.lines.retain(|line, _| is_kept(*line));
        self.pair_count = self.lines.values().map(|contact| contact.pairs.len()).sum();
    }
}
