//! The lines of source around a location, for `--print-source-context-lines`.

use std::fs::{self, File};
use std::io::{BufReader, Cursor, Read};

use bstr::ByteSlice;
use bstr::io::BufReadExt;

use super::Printer;
use crate::model::facts::{Location, SourceFile};
use crate::runtime::limits;

/// Gives the contents of a source file that the debug data holds.
pub(crate) type EmbeddedSource<'a> = &'a dyn Fn(SourceFile<'_>) -> Option<Vec<u8>>;

/// Appends nothing if the file cannot be read, or for line 0, where LLVM shows the top of the file.
pub(super) fn write_lines(
    printer: &Printer,
    location: &Location<'_>,
    embedded: EmbeddedSource<'_>,
    out: &mut Vec<u8>,
) {
    if printer.source_lines == 0 || location.line == 0 {
        return;
    }
    // What was compiled beats what is on the disk now.
    let file: Box<dyn Read> = match embedded(location.file) {
        Some(text) => Box::new(Cursor::new(text)),
        None => match open(&location.file.to_vec(printer.paths)) {
            Some(file) => Box::new(file),
            None => return,
        },
    };
    let (wanted, count) = (u64::from(location.line), u64::from(printer.source_lines));
    let first = wanted.saturating_sub(count / 2).max(1);
    let last = first + count - 1;
    // As in LLVM, a column too narrow when the last number is a power of ten.
    let width = (last - 1).checked_ilog10().map_or(0, |power| power as usize + 1);

    let mut number = 0;
    let _ = BufReader::new(file.take(limits::SOURCE_FILE_SIZE)).for_byte_line(|line| {
        number += 1;
        if number >= first {
            let mark = if number == wanted { '>' } else { ' ' };
            out.extend_from_slice(format!("{number:width$} {mark}: ").as_bytes());
            out.extend_from_slice(line);
            out.push(b'\n');
        }
        Ok(number < last)
    });
}

/// The path comes from debug data, and opening a pipe or a device could block forever.
fn open(path: &[u8]) -> Option<File> {
    let path = path.to_path().ok()?;
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    File::open(path).ok()
}
