//! The docs' Docker commands, against a real engine that has its own socket and data.

use physaddr_tests::build::{Scratch, probe, project, text};
use physaddr_tests::docs::{self, Kind};
use physaddr_tests::evidence::LONG_MS;
use physaddr_tests::process::{Background, Outcome, binary, command, eventually, run};
use rustix::process::Signal;

struct Engine {
    scratch: Scratch,
    path: String,
    daemon: Option<Background>,
}

impl Engine {
    fn start() -> Self {
        let [own, inherited] = ["PHYSADDR_DOCKER_PATH", "PATH"].map(|name| std::env::var(name).unwrap());
        let mut engine =
            Self { scratch: Scratch::default(), path: format!("{own}:{inherited}"), daemon: None };
        let folder = engine.scratch.path("");
        std::fs::write(
            engine.scratch.path("daemon.json"),
            format!(r#"{{"deprecated-key-path": "{folder}/key.json"}}"#),
        )
        .unwrap();
        // In a network namespace of its own, which it may change as it likes.
        let daemon = format!(
            "exec unshare -n dockerd -H $DOCKER_HOST --config-file {folder}/daemon.json --data-root {folder}/data --exec-root {folder}/exec \
             --pidfile {folder}/pid --iptables=false --ip-forward=false --bridge=none --storage-driver=vfs 2> {folder}/log"
        );
        engine.daemon = Some(Background::until(&mut engine.shell(&daemon), ""));
        eventually("the engine", || (engine.run("docker version").status == Some(0)).then_some(()));
        engine
    }

    fn shell(&self, script: &str) -> std::process::Command {
        let mut shell = command(&["sh", "-c", script, &binary()]);
        shell.env("PATH", &self.path).env("DOCKER_HOST", format!("unix://{}", self.scratch.path("socket")));
        shell.env("DOCKER_CONFIG", self.scratch.path("client")).current_dir(project(""));
        shell
    }

    fn run(&self, script: &str) -> Outcome {
        run(&mut self.shell(script))
    }

    /// `script` gives `-it` its terminal.
    fn run_in_terminal(&self, line: &str) -> Outcome {
        run(self.shell(r#"script -qec "$LINE" /dev/null"#).env("LINE", line))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.run("docker ps -aq | xargs -r docker rm -f");
        if let Some(daemon) = self.daemon.take() {
            daemon.signal(Signal::TERM);
            daemon.finish();
        }
        if std::thread::panicking() {
            eprintln!("{}", self.run(&format!("grep -v level=info {}", self.scratch.path("log"))).stdout);
        }
    }
}

#[track_caller]
fn assert_finds_the_ring(outcome: &Outcome) {
    let is_found = ["false sharing", "ring.head"].iter().all(|text| outcome.stdout.contains(text));
    assert!(outcome.status == Some(0) && is_found, "{outcome:?}");
}

#[test]
#[ignore = "starts a Docker engine"]
fn every_docker_command_of_the_docs_works_on_debians_engine() {
    let engine = Engine::start();
    let folder = engine.scratch.path("web");
    std::fs::create_dir(&folder).unwrap();
    engine.scratch.copy(&probe(), "web/web");
    engine.run(&format!("tar -C {folder} -c web | docker import - web")).succeeded();
    engine
        .run(&format!(
            "docker run -d --name web --user 1234 --tmpfs /tmp web /web named /tmp/ring one two {LONG_MS}"
        ))
        .succeeded();

    let lines =
        Vec::from_iter(docs::all_of(Kind::Container).into_iter().filter(|line| line.starts_with("docker ")));
    let (mut runs, arch) = (Vec::new(), std::env::consts::ARCH);
    for line in lines {
        if line.starts_with("docker run") {
            assert_finds_the_ring(&engine.run_in_terminal(&line));
            runs.push(line);
        } else {
            engine.run(&line.replace("x86_64", arch)).succeeded();
        }
    }

    // The flags that the refusal gives are enough.
    let beside = |flags: &str| {
        engine.run(&format!(
            "docker run --rm --network none --pid container:web {flags} localhost/physaddr top -d 2 -p 1"
        ))
    };
    let refusal = beside("");
    refusal.assert_refusal(1, "missing CAP_BPF");
    assert_finds_the_ring(&beside(refusal.stderr.split_once("give the container").unwrap().1.trim()));

    let by_name: String = docs::all_of(Kind::Named).remove(0);
    assert_finds_the_ring(&engine.run(&by_name.replace("sudo physaddr", "$0")));
    engine.run("$0 top --container wbe").assert_refusal(1, "no container has the name wbe");

    let containerfile = std::fs::read_to_string(project("deploy/Containerfile")).unwrap();
    let build = containerfile.lines().find_map(|line| line.strip_prefix("#   docker build")).unwrap();
    engine.run(&format!("docker build --network none --build-arg ARCH={arch} {build}")).succeeded();
    let page = std::fs::read_to_string(text(project("docs/containers.md"))).unwrap();
    let copy = page.split("```dockerfile\n").nth(1).unwrap().split("```").next().unwrap();
    run(engine.shell(r#"printf 'FROM web\n%s' "$COPY" | docker build -t own -"#).env("COPY", copy))
        .succeeded();
    for image in ["physaddr", "own /usr/local/bin/physaddr"] {
        assert!(
            engine
                .run(&format!("docker run --rm {image} --version"))
                .succeeded()
                .stdout
                .starts_with("physaddr ")
        );
    }
    assert!(!runs.is_empty());
}
