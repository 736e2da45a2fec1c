//! Opens the binary that a user names: a file, `file:architecture`, `archive(member)`, an Apple
//! bundle, or `-` for standard input.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bstr::ByteSlice;
use bytes::Bytes;
use object::read::archive::ArchiveFile;

use super::dsym;
use super::search::{directory_of, to_path};
use crate::binary::{Binary, Contents, macho, unpack};
use crate::model::error::{Cause, Error, Result};
use crate::runtime::limits::PIPED_BINARY_SIZE;

/// How the names of architectures start, in LLVM's and Apple's spellings.
const ARCHITECTURES: [&str; 14] = [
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
    "thumb",
    "wasm",
    "x86",
];

/// Standard input can be read only once, and a binary may be opened again.
static PIPED: OnceLock<Contents> = OnceLock::new();

/// Makes `path` stand for standard input if it is `-`. Only a command line may ask for that: a
/// request that named `-` would swallow the requests after it.
pub(crate) fn read_if_piped(path: &Path) -> Result<(), Error> {
    if path != "-" || PIPED.get().is_some() {
        return Ok(());
    }
    let (mut bytes, mut input) = (Vec::new(), std::io::stdin().lock().take(PIPED_BINARY_SIZE + 1));
    input.read_to_end(&mut bytes).map_err(|error| Cause::from(error).at(path))?;
    if input.limit() == 0 {
        let limit = PIPED_BINARY_SIZE >> 30;
        return Err(Cause::Limit(format!("it is larger than the limit of {limit} GiB")).at(path));
    }
    PIPED.get_or_init(|| Bytes::from(bytes).into());
    Ok(())
}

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
        && architecture.iter().all(|&byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
    is_word.then_some((to_path(file), architecture.to_str().ok()?))
}

fn open_file(path: &Path, architecture: Option<&str>) -> Result<Binary> {
    let (path, contents) = read(path, architecture)?;
    Binary::parse(&path, macho::select(contents, architecture)?)
}

pub(super) fn open_slices(path: &Path) -> Result<Vec<Binary>> {
    let (path, contents) = read(path, None)?;
    match macho::slices(&contents)? {
        Some(slices) => {
            slices.into_iter().map(|slice| Binary::parse(&path, slice.contents)).collect()
        }
        None => Ok(vec![Binary::parse(&path, contents)?]),
    }
}

/// The file at `path`, or the one that stands for the bundle there.
fn read(path: &Path, architecture: Option<&str>) -> Result<(PathBuf, Contents)> {
    let piped = PIPED.get().filter(|_| path == "-").cloned();
    let (path, contents) = match piped.map_or_else(|| Contents::open(path), Ok) {
        Err(cause) if cause.is_not_found() => {
            let (archive, name) = split_member(path.as_os_str().as_encoded_bytes()).ok_or(cause)?;
            (path.to_owned(), read_member(&to_path(archive), name, architecture)?)
        }
        Err(Cause::Directory) => {
            let file = file_in_bundle(path).ok_or(Cause::Directory)?;
            let contents = Contents::open(&file)?;
            (file, contents)
        }
        contents => (path.to_owned(), contents?),
    };
    Ok((path, unpack(contents)?))
}

/// The two parts of `archive(member)`.
pub(super) fn split_member(name: &[u8]) -> Option<(&[u8], &[u8])> {
    name.strip_suffix(b")")?.rsplit_once_str("(")
}

/// Of members with one name, the first for `architecture`, or else the first.
fn read_member(path: &Path, name: &[u8], architecture: Option<&str>) -> Result<Contents> {
    let contents = macho::select(Contents::open(path)?, architecture)?;
    let archive = ArchiveFile::parse(&contents.bytes()[..])
        .map_err(|cause| Cause::Unsuitable(format!("it is not in an archive: {cause}")))?;
    let mut first = None;
    for member in archive.members() {
        let member = member?;
        if member.name() != name {
            continue;
        }
        let (offset, size) = member.file_range();
        let found = match member.is_thin() {
            true => Contents::open(&directory_of(path).join(to_path(name)))?,
            false => contents.slice(offset, size)?,
        };
        let is_for = |wanted| Binary::parse(path, found.clone()).is_ok_and(|it| it.is_for(wanted));
        if architecture.is_none_or(is_for) {
            return Ok(found);
        }
        first = first.or(Some(found));
    }
    first.ok_or_else(|| Cause::Unsuitable(format!("the archive has no member {}", name.as_bstr())))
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
