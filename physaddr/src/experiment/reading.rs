//! What one run of the command measured, or why it measured nothing.

/// Times are in seconds. All but `elapsed` count every process of the command, orphans included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub elapsed: f64,
    pub cpu: f64,
    /// The part of `cpu` that was in the kernel.
    pub kernel: f64,
    pub faults: f64,
    /// What `--metric` matched.
    pub metric: Option<f64>,
    /// `None` if the run was over before anything looked.
    pub peaks: Option<Peaks>,
}

/// The most that the command's processes were seen to have at one time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peaks {
    pub threads: usize,
    /// Those that any of the threads may run on.
    pub cpus: usize,
    pub resident_bytes: u64,
    /// The part of their anonymous memory that was on huge pages, when they had the most of that memory.
    pub huge_share: f64,
    /// Whether the busiest process had the experiment's variables, or if they preload libraries, those.
    pub has_change: bool,
}

impl Reading {
    /// With no metric, every run is taken to do the same work.
    pub fn work(&self) -> f64 {
        self.metric.unwrap_or(1.0)
    }

    /// A metric is the work of a set time, so it is a speed already.
    pub fn speed(&self) -> f64 {
        self.metric.unwrap_or(1.0 / self.elapsed)
    }
}

/// Why an experiment has no result.
#[derive(Clone, Debug, PartialEq)]
pub enum Skip {
    /// With its status as a shell gives it, and the last line that it printed.
    Failed(i32, Option<String>),
    /// With the text that the metric matched, if it did and that is no number above zero.
    NoMetric(Option<String>),
    /// The command ends at a set time, however fast it works, and there is no metric.
    SetTime,
    /// On one CPU it took much longer than all of its work.
    Spins,
    /// It moved itself to other CPUs than the one.
    PinsItself,
    Interrupted,
}

impl Skip {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Failed(..) | Self::NoMetric(_))
    }
}
