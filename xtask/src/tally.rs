//! Counts tests as passed, failed or skipped, and prints how a run went.

use std::fmt;
use std::time::Duration;

const SLOWEST_SHOWN: usize = 10;
/// A test that cannot run prints this and what it needs, on a line of its own. Rust's harness then calls it `ok`.
const SKIP_MARK: &str = "SKIPPED: needs ";

/// One test's process, once it has ended.
pub struct Finished {
    pub name: String,
    pub has_succeeded: bool,
    pub time: Duration,
    /// What the test printed for its reader and, if it failed, the harness's report.
    pub output: String,
}

#[derive(Default)]
pub struct Tally {
    /// The needs that tests may lack. `None` allows any.
    expected_skips: Option<Vec<String>>,
    passed: usize,
    skipped: usize,
    failed: Vec<String>,
    times: Vec<(Duration, String)>,
}

impl Tally {
    /// A test that lacks anything but these needs, which have commas between them, fails.
    pub fn expecting_skips(needs: &str) -> Self {
        Self { expected_skips: Some(needs.split(',').map(str::to_owned).collect()), ..Self::default() }
    }

    /// Gives the lines that describe the test.
    pub fn add(&mut self, test: Finished) -> String {
        let needs: Vec<&str> =
            test.output.lines().filter_map(|line| line.trim_end().strip_prefix(SKIP_MARK)).collect();
        let is_expected = |need: &&str| {
            self.expected_skips.as_ref().is_none_or(|expected| expected.iter().any(|own| own == need))
        };
        let word: &str = if !test.has_succeeded {
            self.failed.push(test.name.clone());
            "FAILED"
        } else if !needs.iter().all(is_expected) {
            self.failed.push(format!("{}, which was not expected to be skipped", test.name));
            "FAILED"
        } else if needs.is_empty() {
            self.passed += 1;
            "ok"
        } else {
            self.skipped += 1;
            "skipped"
        };
        let mut lines = format!("{word:<7} {:5.1} s  {}", test.time.as_secs_f64(), test.name);
        for line in test.output.lines().filter(|line| !line.trim().is_empty()) {
            lines += &format!("\n{:17}{}", "", line.trim_end());
        }
        self.times.push((test.time, test.name));
        lines
    }

    /// A run of no tests has not passed: its filter was probably mistyped.
    pub fn has_passed(&self) -> bool {
        self.failed.is_empty() && !self.times.is_empty()
    }

    pub fn print_slowest_and_failed(&mut self) {
        self.times.sort_by(|a, b| b.cmp(a));
        println!("\nThe slowest:");
        for (time, name) in self.times.iter().take(SLOWEST_SHOWN) {
            println!("{:13.1} s  {name}", time.as_secs_f64());
        }
        println!();
        for name in &self.failed {
            println!("FAILED {name}");
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} passed, {} failed, {} skipped", self.passed, self.failed.len(), self.skipped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(mut tally: Tally, tests: &[(bool, &str)]) -> (String, bool) {
        for &(has_succeeded, output) in tests {
            let (name, output) = ("name".to_owned(), output.to_owned());
            tally.add(Finished { name, has_succeeded, time: Duration::ZERO, output });
        }
        (tally.to_string(), tally.has_passed())
    }

    #[test]
    fn a_skip_is_no_pass_and_an_unexpected_one_fails() {
        let tests = [(true, "a note\n"), (true, "SKIPPED: needs pmu\r\n"), (true, "SKIPPED: needs fuse\n")];
        assert_eq!(after(Tally::default(), &tests), ("1 passed, 0 failed, 2 skipped".into(), true));
        assert_eq!(
            after(Tally::expecting_skips("guest,pmu"), &tests),
            ("1 passed, 1 failed, 1 skipped".into(), false)
        );
    }

    #[test]
    fn a_skip_hides_no_failure_and_an_empty_run_does_not_pass() {
        assert_eq!(
            after(Tally::default(), &[(false, "SKIPPED: needs pmu\n")]),
            ("0 passed, 1 failed, 0 skipped".into(), false)
        );
        assert!(!after(Tally::default(), &[]).1);
    }
}
