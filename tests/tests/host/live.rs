use physaddr_tests::build::{Scratch, probe};
use physaddr_tests::corpus::recording;
use physaddr_tests::evidence::{LONG_MS, LONG_S};
use physaddr_tests::process::{binary, command, eventually, run, sleep_ms};

/// A tmux server of our own, with one shell in it.
struct Terminal(String);

impl Terminal {
    fn open(scratch: &Scratch, line: &str) -> Self {
        let terminal = Self(scratch.path("tmux"));
        terminal.tmux(&["-u", "-f", "/dev/null", "new-session", "-d", "-x", "80", "-y", "24", "sh"]);
        terminal.keys(&[line, "Enter"]);
        terminal
    }

    fn tmux(&self, words: &[&str]) -> String {
        run(command(&["tmux", "-S", &self.0]).args(words).env("LC_ALL", "C.UTF-8")).stdout
    }

    fn keys(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    #[track_caller]
    fn await_text(&self, text: &str) -> String {
        self.await_screen(text, |screen| screen.contains(text).then(|| screen.to_owned()))
    }

    #[track_caller]
    fn await_screen(&self, what: &str, look: impl Fn(&str) -> Option<String>) -> String {
        eventually(what, || {
            let screen = self.tmux(&["capture-pane", "-p"]);
            look(&screen).or_else(|| {
                println!("not yet {what}:\n{screen}");
                None
            })
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn the_live_view_updates_pauses_filters_opens_and_restores_the_terminal() {
    let scratch = Scratch::default();
    let workload = format!("{} named {} one two {LONG_MS}", probe(), scratch.path("ring"));
    let terminal = Terminal::open(
        &scratch,
        &format!(
            "{} top --live -- timeout {LONG_S} {workload}; echo ended $? $(stty -a | grep -c ' icanon')",
            binary()
        ),
    );
    // A capture can come in the middle of a frame, when the header's lines have moved and are not all drawn again yet.
    let header = || {
        terminal.await_screen("a verdict under the count of samples", |screen| {
            let line = screen.lines().find(|line| line.contains(" samples, ") && line.ends_with(" lost"))?;
            screen.contains("false sharing").then(|| line.to_owned())
        })
    };
    assert!(terminal.await_text("false sharing").starts_with("Memory is a problem here"));
    let first = header();
    eventually("an update", || (header() != first).then_some(()));
    terminal.keys(&["p"]);
    terminal.await_text("PAUSED");
    let paused = header();
    sleep_ms(1500);
    assert_eq!(header(), paused);
    terminal.keys(&["Enter"]);
    terminal.await_text("AAAAAAAA");
    terminal.await_text("BBBBBBBB");
    terminal.keys(&["Enter", "Tab"]);
    // Names come from a worker, some time after their rows. Until then a filter on a name matches nothing.
    let rows = |screen: &str| Some(screen.split_once("SHARE")?.1.to_owned());
    terminal.await_screen("a row for each field", |screen| {
        rows(screen)
            .filter(|rows| ["by field", "ring.head", "ring.tail"].iter().all(|own| rows.contains(own)))
    });
    terminal.keys(&["/", "tail", "Enter"]);
    let filtered = rows(&terminal.await_text("by field /tail")).unwrap_or_default();
    assert!(filtered.contains("ring.tail") && !filtered.contains("ring.head"), "{filtered}");
    terminal.keys(&["d"]);
    terminal.await_text("Another CPU");
    terminal.keys(&["d"]);
    for [width, height] in [["10", "3"], ["130", "40"]] {
        terminal.tmux(&["resize-window", "-x", width, "-y", height]);
        sleep_ms(300);
    }
    eventually("the footer on the last of 40 lines", || {
        terminal.await_text("q quit").lines().nth(39)?.contains("q quit").then_some(())
    });
    terminal.keys(&["q"]);
    terminal.await_text("ended 0 1");
    assert_eq!(terminal.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]).trim(), "0 1");
}

#[test]
fn a_recording_with_hostile_names_can_be_browsed() {
    let scratch = Scratch::default();
    let terminal =
        Terminal::open(&scratch, &format!("{} report --live {}", binary(), recording("hostile-names")));
    terminal.await_text("false sharing");
    terminal.keys(&["Enter"]);
    assert!(terminal.await_text("\\x1b[2J<b>").contains("samples"));
}

#[test]
fn progress_shows_on_a_terminal() {
    let scratch = Scratch::default();
    let terminal = Terminal::open(&scratch, &format!("{} top -- {} hot {LONG_MS}", binary(), probe()));
    eventually("a count of 100 samples", || {
        let screen = terminal.await_text("Ctrl-C stops");
        let count = screen.split(" samples").next()?.rsplit(' ').next()?;
        (count.len() >= 3).then_some(())
    });
    terminal.keys(&["C-c"]);
    assert!(!terminal.await_text("PHYSICAL LINE").contains("Ctrl-C stops"));
}

#[test]
fn the_live_view_ends_when_its_terminal_goes_even_with_no_signal() {
    let scratch = Scratch::default();
    let (file, pid_file) = (recording("hostile-names"), scratch.path("pid"));
    let script = format!("trap '' HUP; echo \\$\\$ > {pid_file}; exec {} report --live {file}", binary());
    let terminal = Terminal::open(&scratch, &format!("sh -c \"{script}\""));
    terminal.await_text("false sharing");
    let status = format!("/proc/{}/stat", std::fs::read_to_string(pid_file).unwrap().trim());
    drop(terminal);
    eventually("it end", || {
        std::fs::read_to_string(&status).ok().is_none_or(|status| status.contains(") Z ")).then_some(())
    });
}

#[test]
fn with_no_hot_line_it_opens_on_the_diagnoses() {
    let scratch = Scratch::default();
    let terminal =
        Terminal::open(&scratch, &format!("{} report --live {}", binary(), recording("causes/column-4096")));
    let screen = terminal.await_text("Swap the loops");
    assert!(screen.starts_with("Memory is a problem here") && !screen.contains("SHARE"), "{screen}");
    terminal.keys(&["Enter"]);
    terminal.await_text("SHARE");
}
