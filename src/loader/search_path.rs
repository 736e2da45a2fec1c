//! The files under the folders of `--search-path`, by name and by build ID.
//!
//! The folders are listed when a frame first needs them, and the files are opened when one first
//! has a build ID; each happens once.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use foldhash::{HashMap, HashSet};
use object::FileKind;
use walkdir::WalkDir;

use crate::binary::{self, Binary, Contents};
use crate::format::gsym;
use crate::model::error::{Cause, Error};
use crate::runtime::workers;

pub(crate) struct SearchPath {
    directories: Vec<PathBuf>,
    files: OnceLock<Listing>,
    by_build_id: OnceLock<HashMap<Vec<u8>, Vec<usize>>>,
}

struct Listing {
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

    fn files(&self) -> &Listing {
        self.files.get_or_init(|| {
            let paths: Vec<_> = FileWalk::new(&self.directories).flatten().collect();
            let mut by_name = HashMap::<_, Vec<_>>::default();
            for (index, path) in paths.iter().enumerate() {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                by_name.entry(plain_name(&name)).or_default().push(index);
            }
            Listing { paths, by_name }
        })
    }
}

/// The regular files under some folders, in order of name. Links are followed, because Bazel and
/// Nix hand out their results as links, but last, and no folder is entered twice.
pub(crate) struct FileWalk {
    waiting: VecDeque<PathBuf>,
    current: Option<walkdir::IntoIter>,
    visited: HashSet<PathBuf>,
}

impl FileWalk {
    pub fn new(roots: &[PathBuf]) -> Self {
        Self {
            waiting: roots.iter().cloned().collect(),
            current: None,
            visited: HashSet::default(),
        }
    }

    /// Says whether the entry is a file.
    fn visit(&mut self, entry: &walkdir::DirEntry) -> std::io::Result<bool> {
        let (path, is_link) = (entry.path(), entry.path_is_symlink());
        let (is_file, is_folder) = if is_link {
            path.metadata().map(|target| (target.is_file(), target.is_dir()))?
        } else {
            (entry.file_type().is_file(), entry.file_type().is_dir())
        };
        if !is_folder {
            return Ok(is_file);
        }
        if is_link && entry.depth() > 0 {
            // A path through a long chain of links could not be opened.
            let parent = path.parent().unwrap_or(path);
            let is_long = path.components().count() > 16;
            let parent = if is_long { parent.canonicalize()? } else { parent.to_owned() };
            self.waiting.push_back(parent.join(entry.file_name()));
        } else if !self.visited.insert(path.canonicalize()?) {
            self.current.iter_mut().for_each(walkdir::IntoIter::skip_current_dir);
        }
        Ok(false)
    }
}

impl Iterator for FileWalk {
    type Item = Result<PathBuf, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.current.as_mut().and_then(Iterator::next) {
                Some(Ok(entry)) => match self.visit(&entry) {
                    Ok(true) => return Some(Ok(entry.into_path())),
                    Ok(false) => {}
                    Err(error) => return Some(Err(Cause::from(error).at(entry.path()))),
                },
                Some(Err(error)) => {
                    let path = error.path().map(Path::to_owned).unwrap_or_default();
                    if let Some(error) = error.into_io_error() {
                        return Some(Err(Cause::from(error).at(path)));
                    }
                }
                None => {
                    let root = self.waiting.pop_front()?;

                    self.current = Some(WalkDir::new(root).sort_by_file_name().into_iter());
                }
            }
        }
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
