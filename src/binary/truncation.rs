//! Recognises a file whose download or copy did not finish.
//!
//! Such a file is too short or, if its size was set first, ends in zeros. Either way its headers
//! name tables that are not there, and it would otherwise pass for stripped.

use std::fmt::Display;
use std::ops::Range;

use super::{Binary, Contents, Format, Section, SectionKind};
use crate::model::error::{Cause, Result};

/// No table of names or of debug data ends in this many zeros.
const ZEROS: u64 = 64;

/// An empty table of names may be padded to this size.
const PADDING: u64 = 16;

const TRUNCATED: &str = "the file is truncated";

pub(crate) fn is_truncation(cause: &Cause) -> bool {
    matches!(cause, Cause::Damaged(text) if text.starts_with(TRUNCATED))
}

/// Fails if `what`, which ends at `end`, is not all in the file.
pub(super) fn check_end(contents: &Contents, what: impl Display, end: u64) -> Result<()> {
    if end <= contents.len() {
        return Ok(());
    }
    let size = contents.len();
    Err(Cause::damaged(format_args!(
        "{TRUNCATED}: it has {size} bytes, and needs {end} for {what}"
    )))
}

/// Likewise for the names of the symbols, which also must not end in zeros with the file.
pub(super) fn check_strings(contents: &Contents, start: u64, size: u64) -> Result<()> {
    let end = start.saturating_add(size);
    check_end(contents, "its symbols", end)?;
    let is_lost = size > 0 && is_zeroed(start..end, zeros_start(contents)?);
    if is_lost { Err(zeroed("its symbols")) } else { Ok(()) }
}

/// Whether a table of names or debug data is among the zeros from `zeros` on, whole or in part.
fn is_zeroed(table: Range<u64>, zeros: u64) -> bool {
    let is_all_zeros = zeros <= table.start && table.end - table.start > PADDING;
    is_all_zeros || table.start.max(zeros).saturating_add(ZEROS) <= table.end
}

pub(super) fn zeroed(what: impl Display) -> Cause {
    Cause::damaged(format_args!("{TRUNCATED}: it ends in zeros in place of {what}"))
}

/// Where the zeros at the end of the file start.
pub(super) fn zeros_start(contents: &Contents) -> Result<u64> {
    let (mut end, mut piece) = (contents.len(), vec![0; ZEROS as usize]);
    while end > 0 {
        piece.truncate(end.try_into().unwrap_or(usize::MAX));
        end -= piece.len() as u64;
        contents.copy_to(end, &mut piece)?;
        if let Some(last) = piece.iter().rposition(|&byte| byte != 0) {
            return Ok(end + last as u64 + 1);
        }
        piece.resize((piece.len() * 4).min(1 << 16), 0);
    }
    Ok(0)
}

impl Binary {
    /// Fails if the file opened, but lacks some of its contents.
    pub fn check_whole(&self) -> Result<()> {
        // A separate ELF debug file may keep the segments of the binary, without their bytes.
        if self.format == Format::GSYM {
            return Ok(());
        } else if self.format != Format::ELF || self.sections.len() <= 1 {
            for segment in &self.segments {
                let end = segment.file_offset.saturating_add(segment.file_size);
                check_end(&self.contents, "its segments", end)?;
            }
        }
        // These come last.
        let is_table =
            |it: &&Section| it.kind == SectionKind::Unloaded && !it.file_range.is_empty();
        let stored = || self.sections.iter().filter(is_table);
        let Some(end) = stored().map(|section| section.file_range.end).max() else {
            return Ok(());
        };
        check_end(&self.contents, "its sections", end)?;
        let zeros = zeros_start(&self.contents)?;
        let is_lost = |section: &&Section| {
            let (name, range) = (&section.name[..], &section.file_range);
            // Units may be padded with zeros.
            let is_padded = section.is_named(".debug_info") && range.start < zeros;
            (name.is_empty() || name.ends_with(b"tab") || section.debug_name().is_some())
                && !is_padded
                && is_zeroed(range.clone(), zeros)
        };
        stored().find(is_lost).map_or(Ok(()), |_| Err(zeroed("its symbols or debug data")))
    }
}
