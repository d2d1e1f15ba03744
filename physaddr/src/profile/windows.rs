//! When in the run something was seen. A set has 64 places, so in a long run each place stands for several windows.

/// A set of a profile's windows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::BitOrAssign)]
pub struct Windows(u64);

impl Windows {
    pub fn count(self) -> u32 {
        self.0.count_ones()
    }

    /// How many the two sets have in common.
    pub fn common(self, other: Self) -> u32 {
        (self.0 & other.0).count_ones()
    }

    pub fn is_within(self, other: Self) -> bool {
        self.0 & !other.0 == 0
    }

    /// All from the first to the last.
    pub fn without_gaps(self) -> Self {
        let up_to_last: u64 = u64::MAX.checked_shr(self.0.leading_zeros()).unwrap_or(0);
        Self(up_to_last & (self.0 | self.0.wrapping_neg()))
    }

    /// The same set after each two places have become one.
    fn halved(self) -> Self {
        Self((0..32).filter(|place| self.0 >> (2 * place) & 3 != 0).map(|place| 1 << place).sum())
    }
}

/// Turns a time into its place in a set.
pub struct WindowScale {
    start_ns: Option<u64>,
    place_ns: u64,
}

impl WindowScale {
    pub fn new(window_ns: u64) -> Self {
        Self { start_ns: None, place_ns: window_ns.max(1) }
    }

    pub fn time_in(&self, windows: Windows) -> u64 {
        self.place_ns.saturating_mul(windows.count().into())
    }

    /// If the time lies past the last place, the places are widened, and the sets in `existing` with them.
    pub fn at<'a>(&mut self, time_ns: u64, existing: impl Iterator<Item = &'a mut Windows>) -> Windows {
        let start_ns: u64 = *self.start_ns.get_or_insert(time_ns - time_ns % self.place_ns);
        let (elapsed_ns, mut halvings) = (time_ns.saturating_sub(start_ns), 0);
        while elapsed_ns / self.place_ns >= u64::BITS.into() {
            (self.place_ns, halvings) = (self.place_ns * 2, halvings + 1);
        }
        if halvings > 0 {
            existing.for_each(|set| *set = (0..halvings).fold(*set, |set, _| set.halved()));
        }
        Windows(1 << (elapsed_ns / self.place_ns))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_widens_the_places_of_earlier_sets() {
        let (mut scale, mut early) = (WindowScale::new(100), Windows::default());
        for time_ns in [5050, 5150, 5950] {
            early |= scale.at(time_ns, std::iter::empty());
        }
        assert_eq!((early, early.without_gaps()), (Windows(0b10_0000_0011), Windows(0b11_1111_1111)));
        let late = scale.at(5000 + 200 * 100, std::iter::once(&mut early));
        assert_eq!((early, late), (Windows(0b101), Windows(1 << 50)));
        assert_eq!(Windows::default().without_gaps(), Windows::default());
    }
}
