//! From a record and an address to frames.

use smallvec::SmallVec;

use super::encoding::Fault;
use super::reader::{FilePath, Reader};
use super::record::RecordView;
use super::{inlines, lines};

/// One level of an inline chain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RecordFrame<'a> {
    pub name: &'a [u8],
    /// The first address of the record, or of the inlined call.
    pub start: u64,
    pub file: FilePath<'a>,
    pub line: u32,
}

/// An inline chain, innermost first. Reused, it keeps look-ups free of allocation at any depth.
pub(crate) type SourceFrames<'a> = SmallVec<[RecordFrame<'a>; 16]>;

impl Reader {
    /// Replaces `frames` with those of `record` at `address`.
    pub fn find_frames<'a>(
        &'a self,
        record: &RecordView<'a>,
        address: u64,
        frames: &mut SourceFrames<'a>,
    ) -> Result<(), Fault> {
        frames.clear();
        let mut frame = RecordFrame {
            name: self.string(record.name),
            start: record.start,
            ..RecordFrame::default()
        };
        if let Some(table) = record.lines {
            let mut found = None;
            lines::read(table, record.start, |row| {
                if row.address <= address {
                    found = Some(row);
                }
                row.address <= address
            })?;
            let row = found.filter(|row| row.file != 0).ok_or(Fault::NoRow(address))?;
            if let Some(tree) = record.inlines {
                inlines::find(tree, record.encoding, record.start, address, |call, start| {
                    let file = self.file(call.file)?;
                    // The root is called from nowhere, and adds no frame.
                    if file != FilePath::default() {
                        frames.push(RecordFrame { file, line: call.line, ..frame });
                        (frame.name, frame.start) = (self.string(call.name), start);
                    }
                    Ok(())
                })?;
            }
            (frame.file, frame.line) = (self.file(row.file)?, row.line);
        }
        frames.push(frame);
        frames.reverse();
        Ok(())
    }
}
