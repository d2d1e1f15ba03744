//! Tells when a hook runs so often on some CPU that whatever runs there would notice.

/// A leaky bucket for each CPU.
pub struct Gauge {
    runs_per_s: u64,
    burst: u64,
    read_ns: u64,
    /// For each CPU: its count of runs when last read, and how far it is ahead of the rate.
    cpus: Vec<(u64, u64)>,
}

impl Gauge {
    /// `counts` has each CPU's runs so far.
    pub fn new(runs_per_s: u64, burst: u64, counts: impl Iterator<Item = u64>, now_ns: u64) -> Self {
        Self { runs_per_s, burst, read_ns: now_ns, cpus: counts.map(|count| (count, 0)).collect() }
    }

    pub fn is_exceeded(&mut self, counts: impl Iterator<Item = u64>, now_ns: u64) -> bool {
        let elapsed_us: u64 = (now_ns - std::mem::replace(&mut self.read_ns, now_ns)) / 1000;
        let allowed: u64 = elapsed_us * self.runs_per_s / 1_000_000;
        for ((last, ahead), count) in self.cpus.iter_mut().zip(counts) {
            *ahead = (*ahead + count.saturating_sub(std::mem::replace(last, count))).saturating_sub(allowed);
        }
        self.cpus.iter().any(|(_, ahead)| *ahead > self.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_busy_cpu_exceeds_it_however_quiet_the_others_and_the_past() {
        const SECOND: u64 = 1_000_000_000;
        let mut gauge = Gauge::new(1000, 500, [7; 64].into_iter(), 0);
        let mut read = |first: u64, seconds: u64| {
            gauge.is_exceeded([first].into_iter().chain([7; 63]), seconds * SECOND)
        };
        assert_eq!(
            [read(7, 100), read(1407, 101), read(2407, 102), read(3607, 103)],
            [false, false, false, true]
        );
    }
}
