//! A section's bytes as DWARF sees them: decompressed and relocated, whole or a unit at a time.
//!
//! A section that the budget has no room for is read from a file: the binary itself, or the
//! temporary file that it is decompressed into.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::blocks::{self, Blocks};
use super::window::{self, Measure, SeekableStream};
use super::{Compression, Contents};
use crate::model::error::{Cause, Result};
use crate::runtime::memory::{Budget, Charge};
use crate::runtime::spill::MappedSpill;

/// A section up to this size is in memory whatever the budget.
const ALWAYS_RESIDENT_UP_TO: u64 = 64 << 10;

/// A compressed section that is read once is not kept if it inflates to more than this.
const KEEP_WHOLE_UP_TO: u64 = 16 << 20;

/// Nor is one above this size, if its pieces will be read in one pass. On glibc's debug file that
/// saves a quarter of the memory of a stack trace, and a tenth of its time.
const KEEP_FOR_ONE_PASS_UP_TO: u64 = 1 << 20;

/// An uncompressed section up to this size is read from the mapping, which saves a system call for
/// each piece. A larger one is copied piece by piece, so that it does not become resident.
const MAP_UP_TO: u64 = 1 << 20;

/// A unit of this size is read from the mapping too, and its pages are released afterwards. Copying
/// it into fresh memory takes as long as parsing it does.
const MAP_PIECE_FROM: usize = 512 << 10;

/// Touching a page of a mapped file may make this much around it resident.
const FAULT_REACH: u64 = 2 << 20;

/// The relocations of one section.
pub(crate) trait Relocations: Send + Sync {
    /// Patches `piece`, which starts at `offset` in the section.
    fn apply(&self, offset: u64, piece: &mut [u8]) -> Result<()>;
}

/// Where the pieces of a section come from.
enum PieceSource {
    Whole,
    /// Copied from the binary or the temporary file.
    File,
    Blocks(Blocks),
    Stream(SeekableStream),
}

pub(crate) struct SectionData {
    stored: Contents,
    compression: Option<Compression>,
    size: u64,
    relocations: Option<Box<dyn Relocations>>,
    is_read_once: bool,
    is_passed_once: AtomicBool,
    budget: Arc<Budget>,
    /// `None` if the budget has no room for the whole.
    room: OnceLock<Option<Charge>>,
    pieces: OnceLock<Result<Box<PieceSource>>>,
    whole: OnceLock<Result<Bytes>>,
    spilled: OnceLock<MappedSpill>,
}

impl SectionData {
    /// `compression` comes with the size of the decompressed data.
    pub(super) fn new(
        stored: Contents,
        compression: Option<(Compression, u64)>,
        relocations: Option<Box<dyn Relocations>>,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        if let Some((format, size)) = compression {
            format.check_size(&stored, size)?;
        }
        Ok(Self {
            size: compression.map_or(stored.len(), |(_, size)| size),
            compression: compression.map(|(format, _)| format),
            stored,
            relocations,
            is_read_once: false,
            is_passed_once: false.into(),
            budget: budget.clone(),
            room: OnceLock::new(),
            pieces: OnceLock::new(),
            whole: OnceLock::new(),
            spilled: OnceLock::new(),
        })
    }

    /// Says that the section is a series of units, none of which is needed after it has been read.
    pub fn read_once(self) -> Self {
        Self { is_read_once: true, ..self }
    }

    /// Says that its units will be read in their order.
    pub fn expect_one_pass(&self) {
        self.is_passed_once.store(true, Relaxed);
        if let Some(Ok(PieceSource::Stream(stream))) = self.pieces.get().map(Result::as_deref) {
            stream.expect_few_returns();
        }
    }

    /// Takes back [`Self::expect_one_pass`], for a caller that will jump between units.
    pub fn expect_any_order(&self) -> Result<()> {
        let is_worth_keeping =
            self.is_sequential() && self.size <= KEEP_WHOLE_UP_TO && self.is_resident();
        if is_worth_keeping { self.whole().map(drop) } else { Ok(()) }
    }

    /// Whether each piece that is read takes memory of its own.
    pub fn copies_pieces(&self) -> bool {
        matches!(self.pieces(), Ok(PieceSource::File))
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn is_compressed(&self) -> bool {
        self.compression.is_some()
    }

    /// Whether the whole may stay in memory. Asking reserves the room.
    pub fn is_resident(&self) -> bool {
        let reserve = || {
            let size = usize::try_from(self.size).ok()?;
            if self.relocations.is_none() && !self.is_compressed() && self.stored.heap_size() > 0 {
                // The file was read whole, and has been charged.
                Some(self.budget.charge(0))
            } else if self.size <= ALWAYS_RESIDENT_UP_TO || self.relocations.is_some() {
                Some(self.budget.charge(size))
            } else {
                self.budget.try_reserve(size)
            }
        };
        self.room.get_or_init(reserve).is_some()
    }

    /// Undoes what reading [`Self::whole`] has added to resident memory, if there is no room for it.
    pub fn release_pages(&self) {
        if matches!(self.room.get(), Some(None)) && self.whole.get().is_some() {
            self.spilled.get().map_or_else(|| self.stored.release_pages(), |it| it.release_pages());
        }
    }

    /// Whether pieces are best read in order, because the section is inflated on the way.
    pub fn is_sequential(&self) -> bool {
        matches!(self.pieces(), Ok(PieceSource::Stream(_)))
    }

    /// The start of the bytes that a read at `offset` would have to pass over.
    pub fn resumes_at(&self, offset: u64) -> u64 {
        match self.pieces() {
            Ok(PieceSource::Stream(stream)) => stream.resumes_at(offset),
            _ => offset,
        }
    }

    /// Says that the unit whose start has just been read will be needed later.
    pub fn expect_return(&self, offset: u64) {
        if let Ok(PieceSource::Stream(stream)) = self.pieces() {
            stream.expect_return(offset);
        }
    }

    /// Decompresses all that [`Self::read`] would keep.
    pub fn prepare_pieces(&self) -> Result<()> {
        match self.pieces()? {
            PieceSource::Blocks(blocks) => blocks.read(self.size as usize - 1, 1).map(drop),
            PieceSource::Whole | PieceSource::File if self.is_compressed() => {
                self.whole().map(drop)
            }
            _ => Ok(()),
        }
    }

    /// The whole section, which is kept from then on.
    pub fn whole(&self) -> Result<&Bytes> {
        self.whole.get_or_init(|| self.load_whole()).as_ref().map_err(Cause::clone)
    }

    fn load_whole(&self) -> Result<Bytes> {
        let is_resident = self.is_resident();
        let Some(compression) = self.compression else {
            return match self.relocations {
                Some(_) => self.read(0, 0, &|_| Ok(self.size)),
                None => Ok(self.stored.bytes().clone()),
            };
        };
        if !is_resident
            && let Some(spilled) = compression.spill(&self.stored, self.size, &self.budget.spill)?
        {
            return Ok(Bytes::from_owner(self.spilled.get_or_init(|| spilled).clone()));
        }
        let mut bytes = compression.decompress(&self.stored, self.size)?;
        self.relocate(0, &mut bytes)?;
        Ok(Bytes::from_owner(bytes))
    }

    fn pieces(&self) -> Result<&PieceSource> {
        let choose = || {
            let is_zlib = self.compression == Some(Compression::Zlib);
            let is_final = self.relocations.is_none();
            let is_passed_once = self.is_passed_once.load(Relaxed) && is_final;
            let kept_up_to =
                if is_passed_once { KEEP_FOR_ONE_PASS_UP_TO } else { KEEP_WHOLE_UP_TO };
            Ok(Box::new(if !self.is_compressed() {
                let is_small = self.size <= MAP_UP_TO || self.stored.heap_size() > 0;
                let is_kept = is_final && is_small && self.is_resident();
                if is_kept { PieceSource::Whole } else { PieceSource::File }
            } else if self.is_read_once
                && (self.size > kept_up_to || !self.is_resident())
                && let Some(stream) = self.open_stream()
            {
                PieceSource::Stream(stream)
            } else if !self.is_resident() {
                PieceSource::File
            } else if is_zlib && is_final && self.size > blocks::FIRST_SIZE as u64 {
                PieceSource::Blocks(Blocks::new(self.stored.clone(), self.size as usize)?)
            } else {
                PieceSource::Whole
            }))
        };
        let source = self.pieces.get_or_init(choose).as_deref().map_err(Cause::clone)?;
        let is_kept = || {
            self.relocations.is_none()
                && matches!(self.whole.get(), Some(Ok(_)))
                && self.is_resident()
        };
        Ok(match source {
            PieceSource::Stream(_) if is_kept() => &PieceSource::Whole,
            PieceSource::Stream(stream) if stream.is_given_up() => &PieceSource::File,
            _ => source,
        })
    }

    fn open_stream(&self) -> Option<SeekableStream> {
        let (stored, budget) = (self.stored.clone(), self.budget.clone());
        match self.compression? {
            Compression::Zlib => Some(SeekableStream::zlib(stored, self.size, budget)),
            // The whole, which it may come to, would have been relocated already.
            Compression::Zstd if self.relocations.is_some() => None,
            Compression::Zstd => {
                SeekableStream::zstd(stored, self.size, self.is_passed_once.load(Relaxed), budget)
            }
        }
    }

    /// The piece at `offset` whose size `measure` works out from its first `header_size` bytes.
    /// Those are relocated too, and are fewer if the section ends sooner.
    pub fn read(&self, offset: u64, header_size: usize, measure: Measure<'_>) -> Result<Bytes> {
        self.read_start(offset, header_size, measure, u64::MAX)
    }

    /// Likewise, but no more than `limit` bytes of it.
    pub fn read_start(
        &self,
        offset: u64,
        header_size: usize,
        measure: Measure<'_>,
        limit: u64,
    ) -> Result<Bytes> {
        let available = self.size.checked_sub(offset).ok_or_else(past_the_end)?;
        let header_size = available.min(header_size as u64) as usize;
        let request =
            PieceRequest { section: self, offset, available, header_size, measure, limit };
        let mut piece = match self.pieces()? {
            PieceSource::Whole => {
                let (whole, start) = (self.whole()?, offset as usize);
                let size = request.size(&whole[start..start + header_size])?;
                return Ok(whole.slice(start..start + size));
            }
            PieceSource::Blocks(blocks) => {
                let size = request.size(&blocks.read(offset as usize, header_size)?)?;
                return blocks.read(offset as usize, size);
            }
            PieceSource::File => {
                let copy = |done, buffer: &mut [u8]| self.copy_to(offset + done, buffer);
                let (start, size) = request.read_header(copy)?;
                let is_stored = !self.is_compressed() && self.relocations.is_none();
                if is_stored && self.is_read_once && size >= MAP_PIECE_FROM {
                    return self.map_piece(offset, size as u64);
                }
                read_rest(start, size, copy)?
            }
            PieceSource::Stream(stream) => {
                if let Some(start) =
                    stream.find_start(offset).filter(|_| self.relocations.is_none())
                    && let Some(size) = request.size(&start).ok().filter(|&it| it <= start.len())
                {
                    return Ok(start.slice(..size));
                }
                // After reading past the end of a small unit, it would have to go back for the next.
                let header_size = header_size.min(window::HEADER_SIZE as usize);
                let request = PieceRequest { header_size, ..request };
                let piece = stream.read(offset, measure, &|fill| {
                    let (start, size) = request.read_header(|_, buffer| fill(buffer))?;
                    read_rest(start, size, |_, buffer| fill(buffer))
                });
                if piece.is_err() && stream.is_given_up() {
                    return self.read_start(offset, header_size, measure, limit);
                }
                piece?
            }
        };
        self.relocate(offset, &mut piece)?;
        Ok(piece.into())
    }

    fn map_piece(&self, offset: u64, size: u64) -> Result<Bytes> {
        let start = offset.saturating_sub(FAULT_REACH);
        let around =
            self.stored.slice(start, self.size.min(offset + size + FAULT_REACH) - start)?;
        let piece = Bytes::from_owner(ReleasedOnDrop(around));
        Ok(piece.slice((offset - start) as usize..(offset - start + size) as usize))
    }

    /// Appends the string at `offset` without making its page resident; nothing if there is none.
    pub fn copy_string(&self, offset: u64, out: &mut Vec<u8>) -> Result<()> {
        if self.is_resident() {
            let offset = usize::try_from(offset).unwrap_or(usize::MAX);
            out.extend_from_slice(super::string_at(self.whole()?, offset));
            return Ok(());
        }
        super::copy_string(offset..self.size, |at, buffer| self.copy_to(at, buffer), out)
    }

    /// The range must lie within the section. No relocation is applied.
    fn copy_to(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        if !self.is_compressed() {
            self.stored.copy_to(offset, buffer)?;
            if !self.stored.has_file() {
                self.stored.release_pages();
            }
            return Ok(());
        }
        let whole = self.whole()?;
        match self.spilled.get() {
            Some(spilled) => spilled.read(offset, buffer)?,
            None => buffer.copy_from_slice(&whole[offset as usize..][..buffer.len()]),
        }
        Ok(())
    }

    fn relocate(&self, offset: u64, piece: &mut [u8]) -> Result<()> {
        self.relocations.as_ref().map_or(Ok(()), |relocations| relocations.apply(offset, piece))
    }
}

struct ReleasedOnDrop(Contents);

impl AsRef<[u8]> for ReleasedOnDrop {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl Drop for ReleasedOnDrop {
    fn drop(&mut self) {
        self.0.release_pages();
    }
}

/// How to read one piece in a single pass: its header, then the rest.
struct PieceRequest<'a> {
    section: &'a SectionData,
    offset: u64,
    available: u64,
    header_size: usize,
    measure: Measure<'a>,
    limit: u64,
}

impl PieceRequest<'_> {
    fn size(&self, header: &[u8]) -> Result<usize> {
        let size = (self.measure)(header)?;
        let size = Some(size).filter(|&size| size <= self.available).ok_or_else(past_the_end)?;
        usize::try_from(size.min(self.limit)).map_err(|_| past_the_end())
    }

    /// The header as it is stored, and the size of the piece.
    fn read_header(
        &self,
        fill: impl FnOnce(u64, &mut [u8]) -> Result<()>,
    ) -> Result<(Vec<u8>, usize)> {
        let mut start = vec![0; self.header_size];
        fill(0, &mut start)?;
        // RISC-V objects leave even a unit's length to a pair of relocations.
        let mut header = start.clone();
        self.section.relocate(self.offset, &mut header)?;
        Ok((start, self.size(&header)?))
    }
}

/// `fill` gets the number of bytes read so far, and a buffer for the ones that follow.
fn read_rest(
    mut start: Vec<u8>,
    size: usize,
    fill: impl FnOnce(u64, &mut [u8]) -> Result<()>,
) -> Result<Vec<u8>> {
    if size <= start.len() {
        start.truncate(size);
        return Ok(start);
    }
    let mut piece = vec![0; size];
    piece[..start.len()].copy_from_slice(&start);
    fill(start.len() as u64, &mut piece[start.len()..])?;
    Ok(piece)
}

fn past_the_end() -> Cause {
    Cause::damaged("a length or offset passes the end of the section")
}
