//! Estimates how much memory some samples are spread over, from how often they repeat.
//!
//! With few samples no line repeats, and larger blocks are counted in place of lines. Those are taken to be in use
//! throughout, so the estimate is then of the span.

/// With this many blocks seen twice, the estimate's standard error is about a fifth.
const MIN_DOUBLES: u64 = 24;
/// If at most one block in this many was seen only once, few blocks were missed.
const MIN_SEEN_PER_SINGLE: u64 = 4;
/// This many repeats bound the footprint to within this factor. Chance breaks that bound in under one run of 200.
const MIN_DOUBLES_FOR_BOUND: u64 = 6;
const MAX_SPAN_PER_BOUND: f64 = 4.0;

/// An address space or a file, and a place in it.
pub type Position = (u64, u64);

struct Estimate {
    bytes: f64,
    doubles: u64,
    is_sure: bool,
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
        is_sure: doubles >= MIN_DOUBLES || singles * MIN_SEEN_PER_SINGLE <= seen,
    }
}

/// `samples` has each position's count. If cold lines were folded away, a line's own count means nothing.
pub fn bytes(mut samples: Vec<(Position, u64)>, line_size: u64, was_folded: bool) -> u64 {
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
    let mut bound = f64::MAX;
    for estimate in by_line.into_iter().chain(by_block) {
        if estimate.is_sure {
            // A few repeats of small blocks show that the large ones are mostly unused.
            return if estimate.bytes > MAX_SPAN_PER_BOUND * bound { bound } else { estimate.bytes } as u64;
        }
        if estimate.doubles >= MIN_DOUBLES_FOR_BOUND {
            bound = bound.min(estimate.bytes);
        }
    }
    0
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
        bytes((0..samples).map(|_| draw()).collect(), 64, false) as f64 / footprint as f64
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
    fn a_few_lines_far_apart_are_not_their_span() {
        assert!(ratio(1 << 20, 1 << 16, 800, 1) < 2.0);
    }
}
