//! Opens the binary that a user names: a file, `file:architecture`, or an Apple bundle.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::dsym;
use super::search::to_path;
use crate::binary::{Binary, Contents, macho, unpack};
use crate::model::error::{Cause, Error, Result};

/// How the names of architectures start, in LLVM's and Apple's spellings.
const ARCHITECTURES: [&str; 13] = [
    "aarch64",
    "amd64",
    "arm",
    "i386",
    "i686",
    "loongarch",
    "mips",
    "powerpc",
    "ppc",
    "riscv",
    "s390x",
    "wasm",
    "x86",
];

pub(super) fn open(path: &Path, default_architecture: Option<&str>) -> Result<Binary, Error> {
    let error = match open_file(path, default_architecture) {
        Ok(binary) => return Ok(binary),
        Err(cause) => cause.at(path),
    };
    // Windows refuses the colon instead of finding no such file.
    let Some((file, architecture)) =
        split_architecture(path).filter(|_| matches!(error.cause, Cause::Io(..)))
    else {
        return Err(error);
    };
    let binary = match open_file(&file, Some(architecture)) {
        Err(cause) if cause.is_not_found() => return Err(error),
        outcome => outcome.map_err(|cause| cause.at(&file))?,
    };
    // `x86_64h` runs `x86_64`, and `arm64e` runs `arm64`.
    let wanted = macho::apple_spelling(architecture);
    let own = match macho::architecture_name(&binary) {
        Some(own) if own.starts_with(wanted) || wanted.starts_with(own) => return Ok(binary),
        None if ARCHITECTURES.iter().any(|known| architecture.starts_with(known)) => {
            return Ok(binary);
        }
        Some(own) => own.to_owned(),
        None => format!("{:?}", binary.architecture).to_lowercase(),
    };
    Err(macho::no_such_architecture(architecture, &own).at(file))
}

fn split_architecture(path: &Path) -> Option<(PathBuf, &str)> {
    let (file, architecture) = path.as_os_str().as_encoded_bytes().rsplit_once_str(":")?;
    let is_word = !architecture.is_empty()
        && architecture.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_word.then_some((to_path(file), architecture.to_str().ok()?))
}

fn open_file(path: &Path, architecture: Option<&str>) -> Result<Binary> {
    let (path, contents) = read(path)?;
    Binary::parse(&path, macho::select(contents, architecture)?)
}

pub(super) fn open_slices(path: &Path) -> Result<Vec<Binary>> {
    let (path, contents) = read(path)?;
    match macho::slices(&contents)? {
        Some(slices) => {
            slices.into_iter().map(|slice| Binary::parse(&path, slice.contents)).collect()
        }
        None => Ok(vec![Binary::parse(&path, contents)?]),
    }
}

/// The file at `path`, or the one that stands for the bundle there.
fn read(path: &Path) -> Result<(PathBuf, Contents)> {
    let (path, contents) = match Contents::open(path) {
        Err(Cause::Directory) => {
            let file = file_in_bundle(path).ok_or(Cause::Directory)?;
            let contents = Contents::open(&file)?;
            (file, contents)
        }
        contents => (path.to_owned(), contents?),
    };
    Ok((path, unpack(contents)?))
}

/// The debug file of a dSYM, or the code of a framework, application or plug-in.
fn file_in_bundle(bundle: &Path) -> Option<PathBuf> {
    let name = bundle.file_stem().filter(|_| bundle.extension().is_some())?;
    if let [only] = &dsym::files_in(bundle)[..] {
        return Some(only.clone());
    }
    let folders = [dsym::DEBUG_FILES, "Contents/MacOS", "Versions/Current", "Versions/A", ""];
    folders.iter().map(|folder| bundle.join(folder).join(name)).find(|file| file.is_file())
}
