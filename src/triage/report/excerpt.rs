//! The line of source code that a frame points at.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use super::printable;
use crate::runtime::limits::SOURCE_FILE_SIZE;
use crate::triage::frame::Source;
use crate::triage::limits;

/// A log names the file, and a summary is often published: it must not quote a key or a password.
const EXTENSIONS: [&str; 26] = [
    "c", "cc", "cpp", "cxx", "c++", "h", "hh", "hpp", "hxx", "inc", "inl", "ipp", "tcc", "m", "mm",
    "rs", "go", "swift", "s", "cu", "d", "zig", "cr", "f", "f90", "adb",
];

/// `LINE | CODE`, if the file is at hand.
pub(super) fn read(source: &Source) -> Option<String> {
    let path = Path::new(&source.file).canonicalize().ok()?;
    let extension = path.extension()?.to_str()?.to_ascii_lowercase();
    if !EXTENSIONS.contains(&&*extension) || !path.is_file() {
        return None;
    }
    let file = BufReader::new(File::open(path).ok()?.take(SOURCE_FILE_SIZE));
    let line = file.split(b'\n').nth(source.line.checked_sub(1)? as usize)?.ok()?;
    let code = line.trim_ascii();
    let code = String::from_utf8_lossy(&code[..code.len().min(limits::LOG_PREFIX)]);
    Some(format!("{} | {}", source.line, printable(&code)))
}
