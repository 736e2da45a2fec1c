//! Serves the two ends of a file from copies, and the rest from the mapping.
//!
//! An ELF file's headers, notes and section names are at its ends. Touching one byte of a mapping
//! makes up to 2 MB resident, which is a third of what a look-up in an index needs in all.

use std::ops::Range;

use object::ReadRef;

use crate::binary::Contents;
use crate::model::error::Result;

const END_SIZE: u64 = 8 << 10;

pub(super) struct Ends<'a> {
    /// Each with its offset.
    copies: [(u64, Vec<u8>); 2],
    mapped: &'a [u8],
}

impl<'a> Ends<'a> {
    pub fn new(contents: &'a Contents) -> Result<Self> {
        let size = if contents.has_file() { END_SIZE.min(contents.len()) } else { 0 };
        let mut copies = [0, contents.len() - size].map(|offset| (offset, vec![0; size as usize]));
        for (offset, copy) in &mut copies {
            contents.copy_to(*offset, copy)?;
        }
        Ok(Self { copies, mapped: contents.bytes() })
    }

    fn read<'b>(
        &'b self,
        read: impl Fn(&'b [u8], u64) -> Result<&'b [u8], ()>,
        offset: u64,
    ) -> Result<&'b [u8], ()> {
        let copied = self
            .copies
            .iter()
            .find_map(|(start, copy)| read(copy, offset.checked_sub(*start)?).ok());
        copied.map_or_else(|| read(self.mapped, offset), Ok)
    }
}

impl<'a> ReadRef<'a> for &'a Ends<'_> {
    fn len(self) -> Result<u64, ()> {
        Ok(self.mapped.len() as u64)
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.read(|bytes, offset| bytes.read_bytes_at(offset, size), offset)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        let size = range.end.checked_sub(range.start).ok_or(())?;
        self.read(
            |bytes, offset| bytes.read_bytes_at_until(offset..offset + size, delimiter),
            range.start,
        )
    }
}
