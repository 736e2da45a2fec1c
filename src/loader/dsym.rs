//! Finds the dSYM of a Mach-O file. Names only say where to look first: the UUID decides.

use std::path::{Path, PathBuf};

use super::search::{Search, check_build_id, directory_of, spellings};
use crate::backend::dwarf;
use crate::binary::{Binary, Contents, macho};
use crate::model::error::{Cause, Result};

pub(super) const DEBUG_FILES: &str = "Contents/Resources/DWARF";

/// `Name.app/Contents/MacOS/Name` and `Name.framework/Versions/A/Name` are this deep in their bundle.
const BUNDLE_DEPTH: usize = 3;

pub(super) fn find(binary: &Binary, search: &Search) -> Option<Binary> {
    if binary.build_id.is_empty() {
        return search.note(
            "dSYM",
            &binary.path,
            Err(Cause::Unsuitable("it has no UUID to match one by".into())),
        );
    }
    let (paths, hints) = (spellings(&binary.path), &search.options.dsym_hints);
    // A dSYM is named after the file or after the bundle around it, and lies beside that.
    let is_bundle = |folder: &&Path| folder.extension().is_some();
    let owners: Vec<_> = paths
        .iter()
        .flat_map(|path| {
            [&**path]
                .into_iter()
                .chain(path.ancestors().skip(1).take(BUNDLE_DEPTH).filter(is_bundle))
        })
        .collect();
    let named = owners
        .iter()
        .map(|owner| owner.with_added_extension("dSYM"))
        .chain(hints.iter().filter(|hint| is_dsym(hint)).cloned());
    // The file may have been renamed, and a hint may be a folder of dSYMs.
    let folders =
        hints.iter().map(PathBuf::as_path).chain(owners.iter().map(|owner| directory_of(owner)));
    let others = folders.flat_map(list).filter(|path| is_dsym(path));

    named.chain(others).find_map(|bundle| {
        let mut files = files_in(&bundle);
        if files.is_empty() {
            files.push(bundle.join(DEBUG_FILES).join(binary.path.file_name()?));
        }
        files
            .iter()
            .find_map(|file| search.note("dSYM", file, open_matching(file, &binary.build_id)))
    })
}

fn is_dsym(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("dSYM"))
}

pub(super) fn files_in(bundle: &Path) -> Vec<PathBuf> {
    list(&bundle.join(DEBUG_FILES))
}

/// Sorted, and empty if the folder cannot be read.
fn list(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| folder.join(entry.file_name())).collect();
    paths.sort();
    paths
}

fn open_matching(path: &Path, uuid: &[u8]) -> Result<Binary> {
    let contents = Contents::open(path)?;
    let file = match macho::slices(&contents)? {
        None => Binary::parse(path, contents)?,
        Some(slices) => {
            let mut files =
                slices.into_iter().filter_map(|slice| Binary::parse(path, slice.contents).ok());
            let wrong = || {
                Cause::Unsuitable(format!(
                    "none of its architectures has the UUID {}",
                    hex::encode(uuid)
                ))
            };
            files.find(|file| file.build_id == uuid).ok_or_else(wrong)?
        }
    };
    check_build_id(&file, uuid)?;
    dwarf::is_in(&file).then_some(file).ok_or_else(|| Cause::Unsuitable("it has no DWARF".into()))
}
