//! Decompresses whole sections and whole files, within limits on their size.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use memmap2::MmapMut;

use super::Contents;
use super::inflater::Inflater;
use crate::input::compression::Codec;
use crate::model::error::{Cause, Result};
use crate::model::section::Compression;
use crate::runtime::counters::{self, Counter};
use crate::runtime::limits::{DECOMPRESSED_BASE, DECOMPRESSED_RATIO, DECOMPRESSED_SIZE};
use crate::runtime::spill::{MappedSpill, SpillFile};
use crate::runtime::system::out_of_memory;

impl Compression {
    /// Refuses a stated size that `compressed` cannot produce, before anything is allocated for it.
    pub(super) fn check_size(self, compressed: &Contents, size: u64) -> Result<()> {
        let best_ratio = match self {
            Self::Zlib => 1032,  // two bits for a run of 258
            Self::Zstd => 32768, // four bytes for a block of 128 kB
        };
        if size > most_output(compressed) {
            Err(too_big(compressed))
        } else if size / best_ratio > compressed.len() {
            Err(Cause::damaged(format_args!(
                "{} compressed bytes cannot hold {size}",
                compressed.len()
            )))
        } else {
            Ok(())
        }
    }

    pub(super) fn decompress(self, compressed: &Contents, size: u64) -> Result<MmapMut> {
        self.check_size(compressed, size)?;
        let mut output = allocate(usize::try_from(size).map_err(|_| too_big(compressed))?);
        match self {
            Self::Zlib => Inflater::new()?.fill(compressed, &mut output)?,
            Self::Zstd => {
                let written = zstd::bulk::decompress_to_buffer(compressed.bytes(), &mut output);
                compressed.release_pages();
                if written.map_err(Cause::damaged)? != output.len() {
                    return Err(Cause::damaged("the zstd stream ends early"));
                }
            }
        }
        counters::add(Counter::BytesInflated, output.len());
        Ok(output)
    }

    /// Decompresses into the temporary file. `None` if that cannot be written.
    pub(super) fn spill(
        self,
        compressed: &Contents,
        size: u64,
        file: &Arc<SpillFile>,
    ) -> Result<Option<MappedSpill>> {
        const STEP: u64 = 256 << 10;
        let Some(mut part) = file.reserve(size) else {
            return Ok(None);
        };
        let mut copy = |fill: &mut dyn FnMut(&mut [u8]) -> Result<()>| {
            let mut buffer = vec![0; STEP as usize];
            for offset in (0..size).step_by(STEP as usize) {
                let buffer = &mut buffer[..STEP.min(size - offset) as usize];
                fill(buffer)?;
                counters::add(Counter::BytesInflated, buffer.len());
                if part.write(offset, buffer).is_err() {
                    return Ok(false);
                }
            }
            Ok::<_, Cause>(true)
        };
        let is_written = match self {
            Self::Zlib => {
                let mut inflater = Inflater::new()?;
                copy(&mut |buffer| inflater.fill(compressed, buffer))?
            }
            // A stream with a long window is refused here, and read in one piece by the caller.
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(&compressed.bytes()[..])?;
                let is_written = copy(&mut |buffer| {
                    compressed.release_pages();
                    decoder.read_exact(buffer).map_err(Cause::damaged)
                });
                is_written == Ok(true) && decoder.read(&mut [0]).is_ok_and(|count| count == 0)
            }
        };
        Ok(is_written.then(|| part.map().ok()).flatten())
    }
}

/// A buffer to decompress into.
pub(super) fn allocate(size: usize) -> MmapMut {
    let output = MmapMut::map_anon(size).unwrap_or_else(|_| out_of_memory(size));
    // One call costs less than a fault for each page, but a header may claim far more than its
    // stream holds. Huge pages would be better still, except that a virtual machine may have handed
    // its free ones back to its host. They then take six times as long.
    #[cfg(target_os = "linux")]
    let _ = output.advise_range(memmap2::Advice::PopulateWrite, 0, size.min(4 << 20));
    output
}

/// The file inside a compressed file, as kernel modules are shipped; any other file as it is.
pub(crate) fn unpack(contents: Contents) -> Result<Contents> {
    let bytes = &contents.bytes()[..];
    #[cfg(feature = "debuginfod")]
    if bytes.starts_with(b"MSCF\0\0\0\0") {
        return unpack_cabinet(&contents);
    }
    match Codec::detect(bytes) {
        Some(codec) => read_binary(codec.decode(bytes)?, &contents),
        None => Ok(contents),
    }
}

/// The first file of a cabinet, which is how a symbol store compresses one.
#[cfg(feature = "debuginfod")]
fn unpack_cabinet(contents: &Contents) -> Result<Contents> {
    let unpack = || {
        let mut cabinet = cab::Cabinet::new(io::Cursor::new(contents.bytes())).map_err(failed)?;
        let first = cabinet.folder_entries().flat_map(|folder| folder.file_entries()).next();
        let name = first.ok_or_else(|| Cause::damaged("the cabinet is empty"))?.name().to_owned();
        read_binary(cabinet.read_file(&name).map_err(failed)?, contents)
    };
    crate::runtime::contained::run(unpack)
        .unwrap_or_else(|| Err(Cause::damaged("the cabinet is damaged")))
}

fn failed(error: io::Error) -> Cause {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => {
            Cause::damaged("the file is truncated: its compressed stream ends early")
        }
        _ => Cause::damaged(format_args!("cannot decompress: {error}")),
    }
}

fn read_binary(decoder: impl Read, compressed: &Contents) -> Result<Contents> {
    let mut decoder = decoder.take(most_output(compressed) + 1);
    // Look at the start first, so that a compressed log or disk image is refused at once.
    let mut output = Vec::new();
    decoder.by_ref().take(4096).read_to_end(&mut output).map_err(failed)?;
    super::find_parser(&output)?;
    decoder.read_to_end(&mut output).map_err(failed)?;
    if decoder.limit() == 0 {
        return Err(too_big(compressed));
    }
    counters::add(Counter::BytesInflated, output.len());
    Ok(Bytes::from(output).into())
}

/// So that a small file cannot take much memory or time.
fn most_output(compressed: &Contents) -> u64 {
    DECOMPRESSED_SIZE.min(DECOMPRESSED_BASE + compressed.len() * DECOMPRESSED_RATIO)
}

fn too_big(compressed: &Contents) -> Cause {
    Cause::Limit(format!(
        "decompresses to more than the limit of {} MiB for {} compressed bytes",
        most_output(compressed) >> 20,
        compressed.len()
    ))
}
