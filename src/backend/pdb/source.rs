//! Hands the `pdb` crate the streams of a file, and contains its panics.

use std::{fmt, io};

use bytes::Bytes;
use pdb::{SourceSlice, SourceView};

use crate::binary::Contents;
use crate::model::error::{Cause, Result};
use crate::runtime::contained;

pub(super) struct Source(pub Contents);

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.0.len())
    }
}

#[derive(Debug)]
struct View(Bytes);

impl SourceView<'_> for View {
    fn as_slice(&self) -> &[u8] {
        &self.0
    }
}

impl<'a> pdb::Source<'a> for Source {
    /// A stream is scattered over pages, so it is copied together.
    fn view(
        &mut self,
        slices: &[SourceSlice],
    ) -> io::Result<Box<dyn SourceView<'a> + Send + Sync>> {
        let size = slices.iter().fold(0u64, |size, slice| size.saturating_add(slice.size as u64));
        if size > self.0.len() {
            return Err(io::Error::other("a stream is larger than the file"));
        }
        let (mut bytes, mut done) = (vec![0; size as usize], 0);
        for slice in slices {
            self.0
                .copy_to(slice.offset, &mut bytes[done..done + slice.size])
                .map_err(io::Error::other)?;
            done += slice.size;
        }
        Ok(Box::new(View(bytes.into())))
    }
}

/// Runs code that calls the crate, which indexes and adds without checks in places.
pub(super) fn guarded<T>(read: impl FnOnce() -> pdb::Result<T>) -> Result<T> {
    let outcome =
        contained::run(read).ok_or_else(|| Cause::damaged("a record is out of bounds"))?;
    outcome.map_err(Cause::damaged)
}
