use physaddr_tests::build::{Scratch, compile, project, text};
use physaddr_tests::docs::{self, Kind};
use physaddr_tests::process::{Background, binary, command, shell};

fn pages() -> Vec<String> {
    let paths = project("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain(["README.md", "CONTRIBUTING.md"].map(project));
    paths.filter(|path| path.extension() == Some("md".as_ref())).map(text).collect()
}

fn commands(page: &str) -> Vec<String> {
    docs::commands(&std::fs::read_to_string(page).unwrap())
}

#[test]
fn the_tutorial_works_as_written() {
    let scratch = Scratch::default();
    let script = commands(&text(project("docs/tutorial.md"))).join("\n");
    let setup = format!(
        "set -e; cd {}; ln -s {} demo; ln -s {} physaddr; PATH=$PWD:$PATH; sudo() {{ \"$@\"; }}",
        scratch.path(""),
        text(project("demo")),
        binary()
    );
    let said = shell(&format!("{setup}\n{script}")).succeeded().stdout;
    let (_, mended) = said.rsplit_once("40 frames in").unwrap();
    for diagnosis in ["cache conflicts on pixels[]", "page faults on memory that was just freed"] {
        assert!(said.contains(diagnosis) && !mended.contains(diagnosis), "{said}");
    }
    assert!(said.contains("faults fell from") && said.contains("one CPU (ceiling"), "{said}");
    assert!(
        said.contains("_Alignas(64) atomic_long errors;") && said.contains("False sharing is gone"),
        "{said}"
    );
}

#[test]
fn no_page_has_commands_that_no_test_sees() {
    let is_tested = |page: &String| {
        page.ends_with("tutorial.md") || docs::PAGES.iter().any(|(path, _)| page.ends_with(path))
    };
    assert_eq!(
        pages().into_iter().filter(|page| !commands(page).is_empty()).find(|page| !is_tested(page)),
        None
    );
}

/// Those for a whole machine run in a guest.
#[test]
fn the_commands_for_one_process_or_file_run() {
    let scratch = Scratch::default();
    // It ends sooner than the demo.
    scratch.copy(&compile("tests/workloads/spin.go", &[]), "my-program");
    std::fs::write(scratch.path("app.py"), "sum(range(1000000))").unwrap();
    std::fs::write(scratch.path("app.js"), "Array(100000).fill(1).join()").unwrap();
    scratch.copy(&text(project("physaddr/tests/fixtures/v2-x86_64.physaddr")), "run.physaddr");
    scratch.copy(&scratch.path("run.physaddr"), "before.physaddr");
    scratch.copy(&text(project("physaddr/tests/fixtures/faults.perf.data")), "perf.data");
    let target = Background::workload(&mut command(&[&compile("tests/workloads/idle_counters.c", &["-O2"])]));
    let lines = docs::all_of(Kind::Local);
    for line in &lines {
        let line = line.replace("4121", &target.pid().to_string()).replace("/etc/bash_completion.d/", "");
        docs::assert_works(
            &line.replace("0x7f3a1c000040", &format!("{:#x}", target.fact("ready")[0])),
            &scratch.path(""),
        );
    }
    assert!(lines.len() >= 12);
}

/// No cluster is at hand, and Docker only in the long tests. So what they would run in the container is run here, on a
/// process of our own.
#[test]
fn docker_and_kubectl_get_files_that_exist_and_a_command_that_runs() {
    let (scratch, lines) = (Scratch::default(), docs::all_of(Kind::Container));
    let target = Background::workload(&mut command(&[&compile("tests/workloads/idle_counters.c", &["-O2"])]));
    let mut run = 0;
    for line in &lines {
        for path in line.split_whitespace().filter(|word| word.starts_with("deploy/")) {
            assert!(project(path).exists(), "{line}");
        }
        let Some((_, inside)) = line.split_once("/physaddr:latest ").or(line.split_once("-- physaddr "))
        else {
            let archive = line.strip_prefix("docker load -i ").unwrap();
            assert!(project(&archive.replace("x86_64", std::env::consts::ARCH)).exists(), "{line}");
            continue;
        };
        docs::assert_works(
            &format!("physaddr {} -p {}", inside.replace(" -p 1", ""), target.pid()),
            &scratch.path(""),
        );
        run += 1;
    }
    assert!(run >= 3);
}

#[test]
fn every_link_leads_to_a_file() {
    for page in pages() {
        for target in std::fs::read_to_string(&page)
            .unwrap()
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split([')', '#']).next())
        {
            assert!(
                target.is_empty() || std::path::Path::new(&page).with_file_name(target).exists(),
                "{page}: {target}"
            );
        }
    }
}
