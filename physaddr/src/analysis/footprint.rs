//! Estimates how much memory some samples are spread over, from how often they repeat.
//!
//! With few samples no line repeats, and larger blocks are counted in place of lines. Those are taken to be in use
//! throughout, so the estimate is then of the span.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::samples::DataSamples;
use crate::profile::Profile;
use crate::profile::line::{LineNumber, Use};

/// Fewer samples support no figure at all.
const MIN_SAMPLES: u64 = 100;
/// With even heat, blocks of any size give one estimate. If larger ones give this much more, the samples have missed
/// data that is seldom used.
const MAX_SPAN_PER_WHOLE: f64 = 2.0;
/// With this many blocks seen twice, the estimate's standard error is about a fifth.
const MIN_DOUBLES: u64 = 24;
/// If at most one block in this many was seen only once, few blocks were missed.
const MIN_SEEN_PER_SINGLE: u64 = 4;
/// This many repeats bound the footprint to within this factor. Chance breaks that bound in under one run of 200.
const MIN_DOUBLES_FOR_BOUND: u64 = 6;
const MAX_SPAN_PER_BOUND: f64 = 4.0;

/// An address space or a file, and a place in it.
type Position = (u64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    pub bytes: u64,
    /// Where the samples show only that it is at least `bytes`: the size of the ranges that they lie in.
    pub span_bytes: Option<u64>,
}

impl Footprint {
    pub fn is_lower_bound(self) -> bool {
        self.span_bytes.is_some()
    }
}

struct Estimate {
    bytes: f64,
    doubles: u64,
    /// Few blocks were missed.
    is_complete: bool,
}

/// Chao's estimate of the number of species, from those that were seen once and twice.
fn estimate(counts: impl Iterator<Item = u64>, shift: u32) -> Estimate {
    let (mut seen, mut singles, mut doubles) = (0u64, 0u64, 0u64);
    for count in counts {
        seen += 1;
        singles += u64::from(count == 1);
        doubles += u64::from(count == 2);
    }
    let unseen = (singles * singles.saturating_sub(1)) as f64 / (2 * (doubles + 1)) as f64;
    Estimate {
        bytes: (seen as f64 + unseen) * 2f64.powi(shift as i32),
        doubles,
        is_complete: singles * MIN_SEEN_PER_SINGLE <= seen,
    }
}

/// `samples` has each position's count. If cold lines were folded away, a line's own count means nothing.
fn of_positions(mut samples: Vec<(Position, u64)>, line_size: u64, was_folded: bool) -> Option<Footprint> {
    samples.sort_unstable();
    let line_shift = line_size.ilog2();
    let is_same = |shift: u32| {
        move |(a, _): &(Position, u64), (b, _): &(Position, u64)| a.0 == b.0 && a.1 >> shift == b.1 >> shift
    };
    let whole = |line: &[(Position, u64)]| (line[0].0, line.iter().map(|(_, count)| count).sum::<u64>());
    let lines: Vec<(Position, u64)> = samples.chunk_by(is_same(line_shift)).map(whole).collect();
    let by_line = (!was_folded).then(|| estimate(lines.iter().map(|(_, count)| *count), line_shift));
    let by_block =
        (12..40).map(|shift| estimate(lines.chunk_by(is_same(shift)).map(|block| block.len() as u64), shift));
    let (mut bound, mut found): (f64, Option<f64>) = (f64::MAX, None);
    for estimate in by_line.into_iter().chain(by_block) {
        if found.is_none() && (estimate.doubles >= MIN_DOUBLES || estimate.is_complete) {
            // A few repeats of small blocks show that the large ones are mostly unused.
            found = Some(if estimate.bytes > MAX_SPAN_PER_BOUND * bound { bound } else { estimate.bytes });
        }
        if let Some(bytes) = found
            && estimate.is_complete
        {
            let is_uneven: bool = estimate.bytes > MAX_SPAN_PER_WHOLE * bytes;
            return Some(Footprint {
                bytes: bytes as u64,
                span_bytes: is_uneven.then_some(estimate.bytes as u64),
            });
        }
        if estimate.doubles >= MIN_DOUBLES_FOR_BOUND {
            bound = bound.min(estimate.bytes);
        }
    }
    None
}

pub fn of(profile: &Profile, parts: &[DataSamples<'_>]) -> Option<Footprint> {
    let position = |part: &DataSamples<'_>| -> Option<(Position, u64)> {
        let key: &Use = part.key.filter(|key| key.line != LineNumber::FOLDED)?;
        let mapping = &profile.tables.mappings[key.mapping];
        let position = match mapping.file {
            Some(file) if mapping.shared => (FxBuildHasher.hash_one(file), mapping.offset_of(key.virt).0),
            _ => (profile.tables.threads[key.thread].process.0.into(), key.virt.0),
        };
        Some((position, part.time().samples))
    };
    let samples: Vec<(Position, u64)> =
        parts.iter().filter_map(position).filter(|(_, samples)| *samples > 0).collect();
    if samples.iter().map(|(_, samples)| samples).sum::<u64>() < MIN_SAMPLES {
        return None;
    }
    of_positions(samples, profile.line_size, profile.fold_error > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One line in each `stride` bytes is used.
    fn ratio(footprint: u64, stride: u64, samples: u64, mut state: u64) -> f64 {
        let mut draw = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            ((1, 0x7f00_1234_5000 + (state >> 24) % (footprint / 64) * stride), 1)
        };
        of_positions((0..samples).map(|_| draw()).collect(), 64, false).unwrap().bytes as f64
            / footprint as f64
    }

    #[test]
    fn any_size_is_found_within_a_factor_of_two() {
        for (shift, samples, seed) in
            (20..=34).flat_map(|shift| [300, 1500, 50_000].map(|samples| (shift, samples, shift + samples)))
        {
            let ratio = ratio(1 << shift, 64, samples, seed);
            assert!((0.5..2.0).contains(&ratio), "2^{shift} bytes, {samples} samples: {ratio}");
        }
    }

    #[test]
    fn only_uneven_heat_makes_it_a_lower_bound() {
        for (hot_bytes, is_lower_bound) in [(1 << 30, false), (1 << 22, true)] {
            let mut state: u64 = 1;
            let mut draw = |sample: u64| {
                state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
                ((1, (state >> 24) % if sample.is_multiple_of(3) { 1 << 30 } else { hot_bytes }), 1)
            };
            let found = of_positions((0..1500).map(&mut draw).collect(), 64, false).unwrap();
            assert_eq!(found.is_lower_bound(), is_lower_bound, "{found:?}");
            assert!(found.bytes < 1 << 31 && (is_lower_bound || found.bytes > 1 << 29), "{found:?}");
        }
    }

    #[test]
    fn a_few_lines_far_apart_are_not_their_span() {
        assert!(ratio(1 << 20, 1 << 16, 800, 1) < 2.0);
    }
}
