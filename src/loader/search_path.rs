//! The files under the folders of `--search-path`, by name and by build ID.
//!
//! The folders are listed when a frame first needs them, and the files are opened when one first
//! has a build ID; each happens once.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use foldhash::HashMap;
use object::FileKind;
use walkdir::WalkDir;

use crate::binary::{self, Binary, Contents};
use crate::format::gsym;
use crate::runtime::workers;

pub(crate) struct SearchPath {
    directories: Vec<PathBuf>,
    files: OnceLock<Files>,
    by_build_id: OnceLock<HashMap<Vec<u8>, Vec<usize>>>,
}

struct Files {
    paths: Vec<PathBuf>,
    by_name: HashMap<String, Vec<usize>>,
}

impl SearchPath {
    pub fn new(directories: Vec<PathBuf>) -> Self {
        Self { directories, files: OnceLock::new(), by_build_id: OnceLock::new() }
    }

    pub fn find_named(&self, base_name: &str) -> impl Iterator<Item = &Path> {
        self.paths(self.files().by_name.get(&plain_name(base_name)))
    }

    pub fn find_build_id(&self, build_id: &[u8]) -> impl Iterator<Item = &Path> {
        let index = self.by_build_id.get_or_init(|| read_build_ids(&self.files().paths));
        self.paths(index.get(build_id))
    }

    fn paths<'a>(&'a self, indexes: Option<&'a Vec<usize>>) -> impl Iterator<Item = &'a Path> {
        indexes.into_iter().flatten().map(|&index| &*self.files().paths[index])
    }

    fn files(&self) -> &Files {
        self.files.get_or_init(|| {
            // Bazel and Nix hand out their results as links.
            let walk = |directory| WalkDir::new(directory).follow_links(true).sort_by_file_name();
            let entries = self.directories.iter().flat_map(walk).flatten();
            let paths: Vec<_> = entries
                .filter(|entry| entry.file_type().is_file())
                .map(|entry| entry.into_path())
                .collect();
            let mut by_name = HashMap::<_, Vec<_>>::default();
            for (index, path) in paths.iter().enumerate() {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                by_name.entry(plain_name(&name)).or_default().push(index);
            }
            Files { paths, by_name }
        })
    }
}

/// The name that a log would use for a file.
fn plain_name(name: &str) -> String {
    let name = [".xz", ".zst", ".gz", ".debug", ".dbg"]
        .iter()
        .fold(name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name));
    if name.starts_with("vmlinux-") {
        "vmlinux".to_owned()
    } else if name.ends_with(".ko") {
        // The kernel does this to a module's name.
        name.replace('-', "_")
    } else {
        name.to_owned()
    }
}

fn read_build_ids(paths: &[PathBuf]) -> HashMap<Vec<u8>, Vec<usize>> {
    let threads = workers::count().min(paths.len().div_ceil(64)).max(1);
    let read = |found: &mut Vec<_>, index: usize| {
        found.extend(read_own_ids(&paths[index]).into_iter().map(|id| (index, id)))
    };
    let mut found = workers::run(threads, paths.len(), Vec::new, read).concat();
    found.sort_unstable();
    let mut by_build_id = HashMap::<_, Vec<_>>::default();
    for (index, build_id) in found {
        by_build_id.entry(build_id).or_default().push(index);
    }
    by_build_id
}

/// A universal Mach-O file has one for each architecture.
fn read_own_ids(path: &Path) -> Vec<Vec<u8>> {
    let is_binary =
        File::open(path).is_ok_and(|file| is_binary(&mut BufReader::with_capacity(1024, file)));
    let Some(contents) = is_binary.then(|| Contents::open(path).ok()).flatten() else {
        return Vec::new();
    };
    let parts = match binary::slices(&contents) {
        Ok(Some(slices)) => slices.into_iter().map(|slice| slice.contents).collect(),
        _ => vec![contents],
    };
    let binaries = parts.into_iter().filter_map(|part| Binary::parse(path, part).ok());
    binaries.map(|binary| binary.build_id.to_vec()).filter(|id| !id.is_empty()).collect()
}

/// Judges a file by its first bytes, so that the rest of a build folder is never read.
pub(crate) fn is_binary(input: &mut impl BufRead) -> bool {
    input.fill_buf().is_ok_and(|start| FileKind::parse(start).is_ok() || gsym::is_gsym(start))
}
