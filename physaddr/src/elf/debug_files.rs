//! Finds separate debug files, and the binaries of a recording, by build id or by debug link.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Elf, ElfFile, hex};
use crate::sys::target_files::{FileRoot, Handle};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";
const MAX_SCANNED: usize = 20_000;

pub struct DebugSearch {
    folders: Vec<PathBuf>,
    /// Every ELF file below `folders`, with its build id.
    scanned: OnceCell<Vec<(Vec<u8>, PathBuf)>>,
}

fn by_id_path(folder: impl AsRef<Path>, build_id: &[u8]) -> PathBuf {
    let (first, rest) = build_id.split_at(build_id.len().min(1));
    folder.as_ref().join(format!(".build-id/{}/{}.debug", hex(first), hex(rest)))
}

/// A path, and the root that it is in, if that is not physaddr's own.
type Candidate<'a> = (PathBuf, Option<&'a FileRoot>);

/// Says, under `-v`, why a candidate will not do. `objection` gives that for one that is an ELF file.
fn try_candidate(
    (path, root): Candidate<'_>,
    objection: impl Fn(&Elf) -> Option<&'static str>,
) -> Option<(ElfFile, Elf)> {
    let opened = root.map_or_else(|| Handle::at(&path), |root| root.find(&path)).map(ElfFile::open);
    let objection: Option<&str> = match &opened {
        None => Some("is absent, or is no regular file"),
        Some(None) => Some("is no ELF file that can be read"),
        Some(Some((_, elf))) => objection(elf),
    };
    let place = if root.is_some() { " in the target's root" } else { "" };
    log::info!("  {}{place} {}", path.display(), objection.unwrap_or("matches"));
    opened.flatten().filter(|_| objection.is_none())
}

fn other_id(elf: &Elf, wanted: &[u8]) -> Option<&'static str> {
    // Older perf pads every build id to 20 bytes.
    let rest = elf.build_id.as_deref().and_then(|id| wanted.strip_prefix(id));
    rest.is_none_or(|rest| rest.iter().any(|byte| *byte != 0)).then_some("has another build id")
}

impl DebugSearch {
    pub fn new(folders: &[OsString]) -> Self {
        Self { folders: folders.iter().map(PathBuf::from).collect(), scanned: OnceCell::new() }
    }

    fn scan(&self) -> Vec<(Vec<u8>, PathBuf)> {
        let mut paths = self.folders.clone();
        let mut found = Vec::new();
        let mut next = 0;
        while let Some(path) = paths.get(next).filter(|_| next < MAX_SCANNED).cloned() {
            match std::fs::read_dir(&path) {
                Ok(entries) if !path.is_symlink() || next < self.folders.len() => {
                    paths.extend(entries.flatten().map(|entry| entry.path()))
                }
                _ => found.extend(
                    Handle::at(&path).and_then(|file| ElfFile::open(file)?.1.build_id).map(|id| (id, path)),
                ),
            }
            next += 1;
        }
        found.sort();
        found
    }

    /// Local files with this build id: in the user's folders first, then in the system's.
    fn with_id<'a>(&'a self, build_id: &'a [u8]) -> impl Iterator<Item = Candidate<'a>> + 'a {
        let folders = self.folders.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_FOLDER)]);
        let scanned = std::iter::once_with(|| self.scanned.get_or_init(|| self.scan())).flatten();
        let scanned = scanned.filter(|(id, _)| build_id.starts_with(id)).map(|(_, path)| path.clone());
        folders.map(|folder| by_id_path(folder, build_id)).chain(scanned).map(|path| (path, None))
    }

    /// One that has the code is better than one with only debug information.
    pub fn binary(&self, path: &Path, build_id: &[u8]) -> Option<(ElfFile, Elf)> {
        let mut without_code = None;
        for candidate in [(path.to_owned(), None)].into_iter().chain(self.with_id(build_id)) {
            match try_candidate(candidate, |elf| other_id(elf, build_id)) {
                Some((file, elf)) if elf.section(".text").is_some() => return Some((file, elf)),
                found => without_code = without_code.or(found),
            }
        }
        without_code
    }

    pub fn debug_file(&self, elf: &Elf, path: &Path, root: Option<&FileRoot>) -> Option<Elf> {
        let ids = elf.build_id.iter();
        let by_id =
            ids.flat_map(|id| [(by_id_path(SYSTEM_FOLDER, id), root)].into_iter().chain(self.with_id(id)));
        let link = elf.debug_link().filter(|(name, _)| name.file_name() == Some(name.as_os_str()));
        let by_link = link.iter().flat_map(|(name, _)| {
            let folder = path.parent().unwrap_or(Path::new("/"));
            let mirrored = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
            let beside = [folder.join(name), folder.join(".debug").join(name), mirrored.join(name)];
            let in_folders = self.folders.iter().map(move |folder| (folder.join(name), None));
            beside.into_iter().map(|path| (path, root)).chain(in_folders)
        });
        let objection = |candidate: &Elf| match &elf.build_id {
            _ if !candidate.has_dwarf() => Some("has no DWARF"),
            Some(id) => other_id(candidate, id),
            None => (candidate.checksum() != link.as_ref().map(|(_, checksum)| *checksum))
                .then_some("has another checksum"),
        };
        by_id.chain(by_link).find_map(|candidate| try_candidate(candidate, objection)).map(|(_, elf)| elf)
    }

    pub fn split_files(&self, binary: &Path, root: Option<&FileRoot>) -> SplitFiles {
        SplitFiles { binary: Some(binary.to_owned()), root: root.cloned(), folders: self.folders.clone() }
    }

    pub fn supplement(&self, debug: &Elf, binary: &Path, root: Option<&FileRoot>) -> Option<Elf> {
        let (path, build_id) = debug.supplement_link()?;
        // A relative path starts at the debug file, which is usually beside the binary.
        let path = binary.parent()?.join(path);
        let is_standard = path.starts_with(SYSTEM_FOLDER)
            && !path.components().any(|part| part == std::path::Component::ParentDir);
        let named = [
            root.map(|root| (path.clone(), Some(root))),
            (is_standard || root.is_none()).then_some((path, None)),
        ];
        let mut candidates = named.into_iter().flatten().chain(self.with_id(&build_id));
        candidates
            .find_map(|candidate| try_candidate(candidate, |elf| other_id(elf, &build_id)))
            .map(|(_, elf)| elf)
    }
}

/// Where the files of split DWARF may be. Each unit has an id, by which its reader checks the file.
#[derive(Default)]
pub struct SplitFiles {
    binary: Option<PathBuf>,
    root: Option<FileRoot>,
    folders: Vec<PathBuf>,
}

impl SplitFiles {
    fn open(&self, in_root: Vec<PathBuf>) -> impl Iterator<Item = Elf> {
        let name = in_root.first().and_then(|path| path.file_name()).map(OsString::from);
        let in_folders =
            self.folders.iter().filter_map(move |folder| Some((folder.join(name.as_ref()?), None)));
        let candidates = in_root.into_iter().map(|path| (path, self.root.as_ref())).chain(in_folders);
        candidates.filter_map(|candidate| try_candidate(candidate, |_| None)).map(|(_, elf)| elf)
    }

    pub fn package(&self) -> Option<Elf> {
        self.open(vec![self.binary.as_ref()?.with_added_extension("dwp")]).next()
    }

    /// Where the compiler wrote it, or beside the binary.
    pub fn units(&self, built_in: &Path, name: &Path) -> impl Iterator<Item = Elf> {
        let beside =
            self.binary.as_ref().zip(name.file_name()).map(|(binary, name)| binary.with_file_name(name));
        self.open(beside.map(|beside| vec![built_in.join(name), beside]).unwrap_or_default())
    }
}
