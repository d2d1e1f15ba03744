use physaddr_tests::build::{Scratch, project, text};
use physaddr_tests::process::{binary, shell};

fn pages() -> Vec<String> {
    let paths = project("docs")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain(["README.md", "CONTRIBUTING.md"].map(project));
    paths.filter(|path| path.extension() == Some("md".as_ref())).map(text).collect()
}

/// The lines of a page's `sh` blocks.
fn commands(page: &str) -> Vec<String> {
    let contents = std::fs::read_to_string(page).unwrap().replace("\\\n", " ");
    contents
        .split("```sh\n")
        .skip(1)
        .flat_map(|block| block.split("```").next().unwrap().lines().map(str::to_owned))
        .collect()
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
    assert!(said.contains("a cache line each") && said.contains("False sharing is gone"), "{said}");
}

/// Many would sample a whole machine or a cluster, so each is parsed and not run.
#[test]
fn every_other_command_in_the_docs_is_accepted() {
    let mut checked = 0;
    for line in pages().iter().flat_map(|page| commands(page)) {
        let words: Vec<&str> = line.split('#').next().unwrap().split_whitespace().collect();
        let Some(start) = words.iter().position(|word| *word == "physaddr") else { continue };
        let arguments = words[start + 1..].join(" ");
        let flags = arguments.split(['#', '|', '>']).next().unwrap().split(" -- ").next().unwrap();
        assert!(shell(&format!("$0 {flags} --help")).succeeded().stdout.contains("Usage"), "{line}");
        checked += 1;
    }
    assert!(checked >= 15);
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
