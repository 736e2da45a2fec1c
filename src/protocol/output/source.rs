//! The lines of source around a location, for `--print-source-context-lines`.

use std::fs::{self, File};
use std::io::{BufReader, Read};

use bstr::ByteSlice;
use bstr::io::BufReadExt;

use super::Printer;
use crate::model::facts::Location;
use crate::runtime::limits;

/// Appends nothing if the file cannot be read, or for line 0, where LLVM shows the top of the file.
pub(super) fn write_context(printer: &Printer, location: &Location<'_>, out: &mut Vec<u8>) {
    if printer.source_lines == 0 || location.line == 0 {
        return;
    }
    let Some(file) = open(&location.file.to_vec(printer.paths)) else {
        return;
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
