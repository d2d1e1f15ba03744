//! The modules import only from the rows above their own, in the table that `CONTRIBUTING.md` has. From
//! `analysis` to `view`, the files within a folder import in one direction too.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each folder of `src`, with its row. A row of the table starts like "| 2 | `sys`, `machine` |".
fn rows() -> BTreeMap<String, u32> {
    let mut rows = BTreeMap::new();
    for line in include_str!("../../../CONTRIBUTING.md").lines() {
        if let [_, row, folders, ..] = line.split('|').collect::<Vec<_>>()[..]
            && let Ok(row) = row.trim().parse()
        {
            rows.extend(folders.split('`').skip(1).step_by(2).map(|folder| (folder.to_owned(), row)));
        }
    }
    rows
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

/// What the code names at the crate's root. `depth` is the number of modules from there to the code's own.
fn imports(code: &str, depth: usize) -> Vec<String> {
    let mut found = Vec::new();
    for (number, part) in code.split("#[cfg(test)]").enumerate() {
        let lines: Vec<&str> = part.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        let rooted = lines.join("\n").replace(&"super::".repeat(depth + number), "crate::");
        let first_word = |rest: &str| rest.chars().take_while(|letter| letter.is_alphanumeric()).collect();
        found.extend(rooted.split("crate::").skip(1).map(first_word));
    }
    found
}

#[test]
fn no_module_imports_against_the_order() {
    let (rows, source) = (rows(), Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let (mut seen, mut against) = (0, Vec::new());
    for file in files_under(&source).iter().filter(|file| file.extension() == Some("rs".as_ref())) {
        let path = file.strip_prefix(&source).unwrap();
        let folder = path.iter().next().unwrap().to_str().unwrap();
        if ["lib.rs", "main.rs"].contains(&folder) {
            continue;
        }
        let own = rows.get(folder).unwrap_or_else(|| panic!("CONTRIBUTING.md has no row for {folder}"));
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        for import in imports(&std::fs::read_to_string(file).unwrap(), depth) {
            seen += 1;
            if import != folder && import != "Usage" && rows.get(&import).is_none_or(|row| row >= own) {
                against.push(format!("{} imports {import}", path.display()));
            }
        }
    }
    assert!(seen > 300 && against.is_empty(), "{against:#?}");
}

#[test]
fn every_way_to_reach_the_root_is_seen() {
    let code = "use super::super::cli::Cli; use super::sibling; // crate\n// crate::isa\nfn f() { crate::view::f() }";
    assert_eq!(imports(code, 2), ["cli", "view"]);
    // A list hides its modules, so it is taken for one that has no row.
    assert_eq!(imports("use crate::{cli, view};", 2), [""]);
}

/// A module's path from the crate's root.
type Module = Vec<String>;

/// Every path in the code, with lists such as `a::{b, c}` spelled out. A child's declaration is the path `self::child`.
fn paths(code: &str) -> Vec<Module> {
    let lines = code.split("#[cfg(test)]").next().unwrap().lines();
    let code: Vec<&str> = lines.map(|line| line.split("//").next().unwrap()).collect();
    let code = code.join(" ").replace("mod ", "self::").replace("::{", "::<list>");
    let (mut found, mut lists) = (Vec::new(), Vec::<String>::new());
    for piece in code.split_inclusive(|letter: char| !letter.is_alphanumeric() && !"_:<".contains(letter)) {
        let prefix: String = lists.last().cloned().unwrap_or_default();
        if let Some(start) = piece.strip_suffix("<list>") {
            lists.push(prefix + start);
            continue;
        }
        for word in piece.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter)) {
            if !word.is_empty() {
                found.push(format!("{prefix}{word}").split("::").map(str::to_owned).collect());
            }
        }
        if piece.ends_with('}') {
            lists.pop();
        }
    }
    found
}

/// The module that a path in `own` leads into, if it starts with `crate`, `super` or `self`.
fn resolve<'a>(own: &Module, path: &Module, modules: &'a BTreeMap<Module, String>) -> Option<&'a Module> {
    let ups: usize = path.iter().take_while(|part| *part == "super").count();
    let whole: Module = match path[0].as_str() {
        "crate" => path[1..].to_vec(),
        "self" => [own, &path[1..]].concat(),
        // By itself it is a visibility.
        "super" if path.len() > 1 => [&own[..own.len().saturating_sub(ups)], &path[ups..]].concat(),
        _ => return None,
    };
    modules.keys().filter(|module| whole.starts_with(module)).max_by_key(|module| module.len())
}

/// The modules that are on a cycle of imports, or between two. `modules` has the code of each.
fn in_cycles(modules: &BTreeMap<Module, String>) -> Vec<String> {
    let mut edges = BTreeSet::<(&Module, &Module)>::new();
    for (own, code) in modules {
        let imported = paths(code).into_iter().filter_map(|path| resolve(own, &path, modules));
        // The test of the rows checks imports from other folders.
        edges.extend(imported.filter(|other| other[0] == own[0] && *other != own).map(|other| (own, other)));
    }
    loop {
        let (importers, imported): (BTreeSet<&Module>, BTreeSet<&Module>) = edges.iter().copied().unzip();
        let count: usize = edges.len();
        edges.retain(|(own, other)| imported.contains(own) && importers.contains(other));
        if edges.len() == count {
            return importers.into_iter().map(|module| module.join("::")).collect();
        }
    }
}

#[test]
fn no_files_import_each_other_from_analysis_to_view() {
    let (source, mut modules) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), BTreeMap::new());
    for folder in ["analysis", "advice", "report", "gate", "diff", "experiment", "view"] {
        for file in
            files_under(&source.join(folder)).iter().filter(|file| file.extension() == Some("rs".as_ref()))
        {
            let path = file.strip_prefix(&source).unwrap().with_extension("");
            let parts = path.iter().map(|part| part.to_str().unwrap().to_owned());
            modules.insert(
                parts.filter(|part| part != "mod").collect::<Module>(),
                std::fs::read_to_string(file).unwrap(),
            );
        }
    }
    assert!(modules.len() > 50, "{}", modules.len());
    assert_eq!(in_cycles(&modules), [""; 0]);
}

#[test]
fn a_cycle_is_seen_through_a_list_a_parent_or_the_root() {
    let with = |second: &str| {
        let files = [("top", "mod a;\nmod b;"), ("top::a", "use super::{b::{self, B}};"), ("top::b", second)];
        in_cycles(
            &files
                .map(|(path, code)| (path.split("::").map(str::to_owned).collect(), code.to_owned()))
                .into(),
        )
    };
    assert_eq!(with("use crate::other::a; // super::a"), [""; 0]);
    assert_eq!(with("fn f(_: Vec<crate::top::a::A>) {}"), ["top::a", "top::b"]);
    assert_eq!(with("use super::Shared;"), ["top", "top::a", "top::b"]);
}
