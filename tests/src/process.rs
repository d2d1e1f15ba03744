//! Runs physaddr and workloads, and ends each process that it starts.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::build::probe;

/// How long a test waits for anything, which must be enough in an emulator on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn binary() -> String {
    std::env::var("PHYSADDR_BIN").expect("run this through `cargo xtask`")
}

pub fn command(words: &[&str]) -> Command {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).stdin(Stdio::null());
    command
}

/// `flags` is split at spaces, and `rest` is not.
pub fn physaddr(flags: &str, rest: &[&str]) -> Command {
    command(&[&[binary().as_str()], flags.split_whitespace().collect::<Vec<_>>().as_slice(), rest].concat())
}

/// A script in which `$0` is physaddr.
pub fn shell(script: &str) -> Outcome {
    run(&mut command(&["sh", "-c", script, &binary()]))
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Outcome {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Outcome { status: output.status.code(), stdout, stderr }
}

/// The numbers of each line of `text` that states the fact.
pub fn facts(text: &str, name: &str) -> Vec<Vec<u64>> {
    let prefix = format!("fact {name} ");
    let numbers =
        |line: &str| line.split(' ').map(|number| u64::from_str_radix(number, 16).unwrap()).collect();
    text.lines().filter_map(|line| line.strip_prefix(&prefix)).map(numbers).collect()
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One line, with this in its cause, and then a fix.
    #[track_caller]
    pub fn assert_refusal(&self, status: i32, cause: &str) {
        assert_eq!(
            (self.status, self.stderr.lines().count(), self.stdout.as_str()),
            (Some(status), 1, ""),
            "{self:?}"
        );
        assert!(
            self.stderr.contains(cause) && (self.stderr.contains("; ") || self.stderr.contains(": give")),
            "{self:?}"
        );
    }
}

/// `physaddr top` on a command. Gives the report, and what the command printed.
#[track_caller]
pub fn top(flags: &str, command: &[&str]) -> (Value, String) {
    let outcome = run(&mut physaddr(&format!("top --format json {flags} --"), command)).succeeded();
    (outcome.json(), outcome.stderr)
}

/// `physaddr try` on a command, with JSON as its output.
pub fn try_command(flags: &[&str], command: &[&str]) -> Outcome {
    run(&mut physaddr("try --format json", &[flags, &["--"], command].concat()))
}

#[track_caller]
pub fn top_probe(flags: &str, arguments: &[&str]) -> (Value, String) {
    top(flags, &[&[probe().as_str()], arguments].concat())
}

#[track_caller]
pub fn report(flags: &str, file: &str) -> Value {
    run(&mut physaddr(&format!("report --format json {flags}"), &[file])).succeeded().json()
}

pub struct Background {
    child: Child,
    /// The stream that was waited on, and what it has said.
    stream: BufReader<Box<dyn Read + Send>>,
    pub said: String,
}

impl Background {
    fn start(command: &mut Command, from_stdout: bool, sign: &str) -> Self {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stream: Box<dyn Read + Send> = if from_stdout {
            Box::new(child.stdout.take().unwrap())
        } else {
            Box::new(child.stderr.take().unwrap())
        };
        let mut started = Self { child, stream: BufReader::new(stream), said: String::new() };
        if !started.read_until(sign) {
            panic!("{command:?} ended early: {:?}", started.finish());
        }
        started
    }

    /// False if the stream ends first.
    fn read_until(&mut self, sign: &str) -> bool {
        while !self.said.contains(sign) {
            if self.stream.read_line(&mut self.said).unwrap() == 0 {
                return false;
            }
        }
        true
    }

    /// Returns once the stream that was first waited on has said `sign` too.
    #[track_caller]
    pub fn await_text(&mut self, sign: &str) {
        assert!(self.read_until(sign), "never saw {sign}: {}", self.said);
    }

    /// Returns once the workload has said that it is ready.
    pub fn workload(command: &mut Command) -> Self {
        Self::until_fact(command, "ready")
    }

    pub fn until_fact(command: &mut Command, name: &str) -> Self {
        Self::start(command, true, &format!("fact {name}"))
    }

    pub fn probe(arguments: &[&str]) -> Self {
        Self::workload(command(&[&probe()]).args(arguments))
    }

    /// Returns once the program has said `sign` on stderr.
    pub fn until(command: &mut Command, sign: &str) -> Self {
        Self::start(command, false, sign)
    }

    /// Returns once sampling has begun.
    pub fn physaddr(flags: &str, rest: &[&str]) -> Self {
        Self::until(&mut physaddr(&format!("-v {flags}"), rest), "sampling has begun")
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn fact(&self, name: &str) -> Vec<u64> {
        facts(&self.said, name).remove(0)
    }

    pub fn go(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Ends physaddr as Ctrl-C does, once each of its targets has run for this much longer.
    pub fn stop_after_cpu_ms(self, targets: &[u32], milliseconds: u64) -> Outcome {
        await_cpu_ms(targets, milliseconds);
        self.signal(Signal::INT);
        self.finish()
    }

    pub fn finish(mut self) -> Outcome {
        let is_stdout = self.child.stdout.is_none();
        let mut other: Box<dyn Read + Send> = if is_stdout {
            Box::new(self.child.stderr.take().unwrap())
        } else {
            Box::new(self.child.stdout.take().unwrap())
        };
        let reader = std::thread::spawn(move || std::io::read_to_string(&mut other).unwrap());
        self.stream.read_to_string(&mut self.said).unwrap();
        let (said, other) = (std::mem::take(&mut self.said), reader.join().unwrap());
        let (stdout, stderr) = if is_stdout { (said, other) } else { (other, said) };
        Outcome { status: self.child.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// The user and system time in the text of a `/proc/PID/stat`, with that of the children that have ended.
pub fn cpu_ms(status: &str) -> u64 {
    const TICK_MS: u64 = 10;
    let user_and_system = status.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
    user_and_system.map(|ticks| ticks.parse::<u64>().unwrap() * TICK_MS).sum()
}

/// Returns once each process has run for this much longer, however busy the machine is.
#[track_caller]
pub fn await_cpu_ms(pids: &[u32], milliseconds: u64) {
    let used_ms = |pid: &u32| cpu_ms(&std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap());
    let ends_ms: Vec<u64> = pids.iter().map(|pid| used_ms(pid) + milliseconds).collect();
    eventually("the workload run", || {
        pids.iter().zip(&ends_ms).all(|(pid, end)| used_ms(pid) >= *end).then_some(())
    });
}

/// Polls until `look` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "never saw {what}");
        sleep_ms(50);
    }
}
