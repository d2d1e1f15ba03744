//! Gives each run the same input, and reads its metric from what it prints.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use regex_lite::Regex;

use crate::capture::plan::CommandStreams;
use crate::driver::output::give_to_invoker;
use crate::experiment::Skip;
use crate::model::text::parse_number;

/// Only this much of the output's end is kept.
const TAIL_BYTES: usize = 1 << 20;
/// The command's processes have all ended by then, unless one of them cannot be killed.
const MAX_WAIT_FOR_END: Duration = Duration::from_secs(2);

pub struct Streams {
    /// physaddr's own input if that is a file, and where the command is to start in it.
    input: Option<(File, u64)>,
    metric: Option<Regex>,
}

/// The end of one run's output, once the run is over.
pub struct Tail(mpsc::Receiver<Vec<u8>>);

impl Streams {
    pub fn new(metric: Option<Regex>) -> io::Result<Self> {
        let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let start: Option<u64> =
            if stdin.metadata()?.is_file() { Some(stdin.stream_position()?) } else { None };
        Ok(Self { input: start.map(|start| (stdin, start)), metric })
    }

    pub fn has_input(&self) -> bool {
        self.input.is_some()
    }

    /// For one run. Without a metric only stderr is read, since reading a large output would slow the command.
    pub fn open(&self) -> io::Result<(CommandStreams, Tail)> {
        let null = || File::options().read(true).write(true).open("/dev/null");
        let mut input: File = null()?;
        if let Some((file, start)) = &self.input {
            input = file.try_clone()?;
            input.seek(SeekFrom::Start(*start))?;
        }
        let (mut reader, writer) = io::pipe()?;
        let errors = File::from(OwnedFd::from(writer));
        // A script can open `/dev/stderr` only if its user owns the pipe.
        give_to_invoker(&errors);
        let output: File = if self.metric.is_some() { errors.try_clone()? } else { null()? };
        let (sender, tail) = mpsc::channel::<Vec<u8>>();
        std::thread::Builder::new().name("output".into()).spawn(move || {
            let mut kept: Vec<u8> = Vec::new();
            while matches!(reader.by_ref().take(TAIL_BYTES as u64).read_to_end(&mut kept), Ok(1..)) {
                kept.drain(..kept.len().saturating_sub(TAIL_BYTES));
            }
            let _ = sender.send(kept);
        })?;
        Ok((CommandStreams::Given(Arc::new([input, output, errors])), Tail(tail)))
    }

    /// The metric of a run that ended with `status`, if there is to be one.
    pub fn metric_of(&self, status: i32, tail: Tail) -> Result<Option<f64>, Skip> {
        let printed: Vec<u8> = tail.0.recv_timeout(MAX_WAIT_FOR_END).unwrap_or_default();
        let text: String = anstream::adapter::strip_str(&String::from_utf8_lossy(&printed)).to_string();
        if status != 0 {
            let last_line: Option<&str> =
                text.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty());
            return Err(Skip::Failed(status, last_line.map(str::to_owned)));
        }
        self.metric.as_ref().map(|metric| last_match(metric, &text)).transpose()
    }
}

/// Earlier matches are a benchmark's progress. A pattern with no group is the number itself.
fn last_match(metric: &Regex, text: &str) -> Result<f64, Skip> {
    let last = metric.captures_iter(text).last().ok_or(Skip::NoMetric(None))?;
    let group = last.iter().skip(1).flatten().next().unwrap_or(last.get(0).ok_or(Skip::NoMetric(None))?);
    parse_number(group.as_str()).ok_or_else(|| Skip::NoMetric(Some(group.as_str().to_owned())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_metric_is_the_last_match_and_a_number_above_zero() {
        let metric = Regex::new(r"tps = (\S+)|(\S+) ops").unwrap();
        assert_eq!(last_match(&metric, "tps = 5\ntps = 39,500.5\n"), Ok(39_500.5));
        assert_eq!(last_match(&metric, "1.2e3 ops"), Ok(1200.0));
        assert_eq!(last_match(&metric, "done"), Err(Skip::NoMetric(None)));
        for text in ["0", "nan", "inf", "-3", "1,5"] {
            assert_eq!(last_match(&metric, &format!("tps = {text}")), Err(Skip::NoMetric(Some(text.into()))));
        }
    }
}
