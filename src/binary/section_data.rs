//! A section's bytes as DWARF sees them: decompressed and relocated, whole or a piece at a time.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::blocks::{self, Blocks};
use super::window::Window;
use super::{Compression, Contents};
use crate::model::error::{Cause, Result};
use crate::runtime::memory::{Budget, Charge};

/// A zlib section that inflates to more than this is read through a [`Window`].
const KEEP_WHOLE_UP_TO: u64 = 16 << 20;

/// An uncompressed section up to this size is read from the mapping, which saves a system call for
/// each piece. A larger one is copied piece by piece, so that it does not become resident.
const MAP_UP_TO: u64 = 1 << 20;

/// The relocations of one section.
pub(crate) trait Relocations: Send + Sync {
    /// Patches `piece`, which starts at `offset` in the section.
    fn apply(&self, offset: u64, piece: &mut [u8]) -> Result<()>;
}

/// A zlib section that is inflated only as far as its pieces are read.
enum Stream {
    Kept(Blocks),
    Passing(Window),
}

pub(crate) struct SectionData {
    stored: Contents,
    compression: Option<Compression>,
    size: u64,
    relocations: Option<Box<dyn Relocations>>,
    stream: Option<Stream>,
    whole: OnceLock<Result<Bytes>>,
    charge: Charge,
}

impl SectionData {
    /// `compression` comes with the size of the decompressed data.
    pub(super) fn new(
        stored: Contents,
        compression: Option<(Compression, u64)>,
        relocations: Option<Box<dyn Relocations>>,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let mut stream = None;
        if let Some((format, size)) = compression {
            format.check_size(&stored, size)?;
            let (is_zlib, charge) = (format == Compression::Zlib, budget.charge(0));
            if is_zlib && size > KEEP_WHOLE_UP_TO {
                stream = Some(Stream::Passing(Window::new(stored.clone(), charge)?));
            } else if is_zlib && size > blocks::FIRST_SIZE as u64 && relocations.is_none() {
                stream = Some(Stream::Kept(Blocks::new(stored.clone(), size as usize, charge)?));
            }
        }
        Ok(Self {
            size: compression.map_or(stored.len(), |(_, size)| size),
            compression: compression.map(|(format, _)| format),
            stored,
            relocations,
            stream,
            whole: OnceLock::new(),
            charge: budget.charge(0),
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn is_compressed(&self) -> bool {
        self.compression.is_some()
    }

    /// Whether pieces are best read in order, because the section is inflated on the way.
    pub fn is_sequential(&self) -> bool {
        matches!(self.stream, Some(Stream::Passing(_)))
    }

    /// Decompresses all that [`Self::read`] would keep.
    pub fn prepare_pieces(&self) -> Result<()> {
        match &self.stream {
            Some(Stream::Kept(blocks)) => blocks.read(self.size as usize - 1, 1).map(drop),
            None if self.is_compressed() => self.whole().map(drop),
            _ => Ok(()),
        }
    }

    /// The whole section, which is kept from then on.
    pub fn whole(&self) -> Result<&Bytes> {
        self.whole.get_or_init(|| self.load_whole()).as_ref().map_err(Cause::clone)
    }

    fn load_whole(&self) -> Result<Bytes> {
        let bytes = match self.compression {
            Some(compression) => {
                let mut bytes = compression.decompress(&self.stored, self.size)?;
                self.relocate(0, &mut bytes)?;
                Bytes::from_owner(bytes)
            }
            None if self.relocations.is_some() => self.read(0, 0, &|_| Ok(self.size))?,
            None => self.stored.bytes().clone(),
        };
        self.charge.add(bytes.len());
        Ok(bytes)
    }

    /// The piece at `offset` whose size `measure` works out from its first `header_size` bytes.
    /// Those are relocated too, and are fewer if the section ends sooner.
    pub fn read(
        &self,
        offset: u64,
        header_size: usize,
        measure: &dyn Fn(&[u8]) -> Result<u64>,
    ) -> Result<Bytes> {
        let available = self.size.checked_sub(offset).ok_or_else(past_the_end)?;
        let header_size = available.min(header_size as u64) as usize;
        let framing = Framing { section: self, offset, available, header_size, measure };
        let is_kept =
            self.is_compressed() || (self.relocations.is_none() && self.is_cheap_to_keep());
        let mut piece = match &self.stream {
            Some(Stream::Passing(window)) => {
                window.read(offset, &|fill| framing.read(|_, buffer| fill(buffer)))?
            }
            Some(Stream::Kept(blocks)) => {
                let size = framing.size(&blocks.read(offset as usize, header_size)?)?;
                return blocks.read(offset as usize, size);
            }
            None if is_kept => {
                let (whole, start) = (self.whole()?, offset as usize);
                let size = framing.size(&whole[start..start + header_size])?;
                return Ok(whole.slice(start..start + size));
            }
            None => framing.read(|done, buffer| self.stored.copy_to(offset + done, buffer))?,
        };
        self.relocate(offset, &mut piece)?;
        Ok(piece.into())
    }

    fn is_cheap_to_keep(&self) -> bool {
        self.size <= MAP_UP_TO || !self.stored.has_file()
    }

    fn relocate(&self, offset: u64, piece: &mut [u8]) -> Result<()> {
        self.relocations.as_ref().map_or(Ok(()), |relocations| relocations.apply(offset, piece))
    }
}

/// How to read one piece in a single pass: its header, then the rest.
struct Framing<'a> {
    section: &'a SectionData,
    offset: u64,
    available: u64,
    header_size: usize,
    measure: &'a dyn Fn(&[u8]) -> Result<u64>,
}

impl Framing<'_> {
    fn size(&self, header: &[u8]) -> Result<usize> {
        let size = (self.measure)(header)?;
        usize::try_from(size).ok().filter(|_| size <= self.available).ok_or_else(past_the_end)
    }

    /// `fill` gets the number of bytes read so far, and a buffer for the ones that follow.
    pub fn read(&self, mut fill: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<Vec<u8>> {
        let mut piece = vec![0; self.header_size];
        fill(0, &mut piece)?;
        // RISC-V objects leave even a unit's length to a pair of relocations.
        let mut header = piece.clone();
        self.section.relocate(self.offset, &mut header)?;
        let size = self.size(&header)?;
        piece.try_reserve_exact(size.saturating_sub(piece.len())).map_err(std::io::Error::from)?;
        piece.resize(size, 0);
        if let Some(rest) = piece.get_mut(self.header_size..) {
            fill(self.header_size as u64, rest)?;
        }
        Ok(piece)
    }
}

fn past_the_end() -> Cause {
    Cause::damaged("a length or offset passes the end of the section")
}
