//! The commands in the docs, and a way to run each as a user would.

use std::io::Read;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::process::{Background, binary, command, run};

/// Every page that has commands, but for the tutorial, which is run as a whole. A guest has no copy of the files.
pub const PAGES: [(&str, &str); 6] = [
    ("README.md", include_str!("../../README.md")),
    ("docs/containers.md", include_str!("../../docs/containers.md")),
    ("docs/measuring-a-gain.md", include_str!("../../docs/measuring-a-gain.md")),
    ("docs/names.md", include_str!("../../docs/names.md")),
    ("docs/reading-a-report.md", include_str!("../../docs/reading-a-report.md")),
    ("docs/reference.md", include_str!("../../docs/reference.md")),
];

/// The lines of a page's `sh` blocks, without their comments.
pub fn commands(page: &str) -> Vec<String> {
    let joined: String = page.replace("\\\n", " ");
    let lines = joined.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines());
    lines.map(|line| line.split(" #").next().unwrap().trim().to_owned()).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The tests themselves are built and run by these.
    Cargo,
    /// Docker's and kubectl's.
    Container,
    /// physaddr's own, but it asks Docker for a container's name.
    Named,
    /// It samples the whole machine, or needs its cgroups.
    Machine,
    Local,
}

fn samples(line: &str) -> bool {
    ["top", "record", "serve", "watch"].iter().any(|name| line.contains(&format!("physaddr {name}")))
}

pub fn kind_of(line: &str) -> Kind {
    match line.split(' ').next().unwrap() {
        "cargo" => Kind::Cargo,
        "docker" | "kubectl" => Kind::Container,
        _ if line.ends_with("--container web") => Kind::Named,
        _ if samples(line) && !line.contains(" -p ") && !line.contains(" -- ") => Kind::Machine,
        _ => Kind::Local,
    }
}

pub fn all_of(kind: Kind) -> Vec<String> {
    PAGES.iter().flat_map(|(_, page)| commands(page)).filter(|line| kind_of(line) == kind).collect()
}

/// Runs the line in `folder`. One that samples is ended with Ctrl-C, once it has begun.
#[track_caller]
pub fn assert_works(line: &str, folder: &str) {
    let rest: &str = line.trim_start_matches("sudo ").strip_prefix("physaddr ").unwrap();
    let mut shell = command(&["sh", "-c", &format!("exec $0 -v {rest}"), &binary()]);
    shell.current_dir(folder);
    if line.contains("--live") {
        return assert_draws(line, &mut shell);
    }
    let outcome = if samples(line) && !line.contains(" -- ") {
        let running = Background::until(&mut shell, "sampling has begun");
        running.signal(Signal::INT);
        running.finish()
    } else {
        run(&mut shell)
    };
    assert_eq!(outcome.status, Some(0), "{line}: {outcome:?}");
}

fn assert_draws(line: &str, shell: &mut std::process::Command) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen: OwnedFd = openpt(flags).unwrap();
    unlockpt(&screen).unwrap();
    tcsetwinsize(&screen, Winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    let terminal = || Stdio::from(ioctl_tiocgptpeer(&screen, flags).unwrap());
    // With no controlling terminal, it takes its size from this one, and not from the test's own.
    let mut detached = command(&["setsid", "sh"]);
    detached.args(shell.get_args()).current_dir(shell.get_current_dir().unwrap());
    let mut child = detached.stdin(terminal()).stdout(terminal()).stderr(terminal()).spawn().unwrap();
    drop(detached);
    let (mut screen, mut drawn, mut block) = (std::fs::File::from(screen), String::new(), [0; 4096]);
    let mut has_drawn = false;
    while let Ok(bytes @ 1..) = screen.read(&mut block) {
        drawn += &String::from_utf8_lossy(&block[..bytes]);
        if !has_drawn && drawn.contains("Shares") {
            has_drawn = true;
            kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        }
    }
    assert!(child.wait().unwrap().success() && has_drawn, "{line}: {drawn}");
}
