//! Inflates a zlib stream only as far as it is read, and keeps what comes out.
//!
//! Nearly every stack ends in the C library's start-up code, which is in the first fiftieth of its
//! `.debug_info`. Each block is as large as all before it, so there are few.

use std::sync::OnceLock;

use bytes::Bytes;
use parking_lot::Mutex;

use super::Contents;
use super::compression::allocate;
use super::inflater::Inflater;
use crate::model::error::{Cause, Result};
use crate::runtime::counters::{self, Counter};

/// A stream up to this size has one block, so its checksum is tested before any of it is used.
pub(super) const FIRST_SIZE: usize = 256 << 10;

pub(super) struct Blocks {
    compressed: Contents,
    size: usize,
    /// At the start of the first block that is missing.
    inflater: Mutex<Inflater>,
    blocks: Vec<OnceLock<Result<Bytes>>>,
}

impl Blocks {
    pub fn new(compressed: Contents, size: usize) -> Result<Self> {
        let blocks = vec![OnceLock::new(); block_of(size.saturating_sub(1)) + 1];
        Ok(Self { compressed, size, inflater: Mutex::new(Inflater::new()?), blocks })
    }

    /// The range must lie within the stream. It is copied only if it spans blocks.
    pub fn read(&self, offset: usize, size: usize) -> Result<Bytes> {
        let (end, mut parts) = (offset + size, Vec::new());
        let mut at = offset;
        while at < end {
            let index = block_of(at);
            let (block, start) = (self.block(index)?, start_of(index));
            let part = at - start..block.len().min(end - start);
            if part.len() == size {
                return Ok(block.slice(part));
            }
            at += part.len();
            parts.push(&block[part]);
        }
        Ok(parts.concat().into())
    }

    fn block(&self, index: usize) -> Result<&Bytes> {
        self.blocks[index].get_or_init(|| self.inflate(index)).as_ref().map_err(Cause::clone)
    }

    fn inflate(&self, index: usize) -> Result<Bytes> {
        if let Some(previous) = index.checked_sub(1) {
            self.block(previous)?;
        }
        let mut block = allocate(start_of(index + 1).min(self.size) - start_of(index));
        self.inflater.lock().fill(&self.compressed, &mut block)?;
        counters::add(Counter::BytesInflated, block.len());

        Ok(Bytes::from_owner(block))
    }
}

fn block_of(offset: usize) -> usize {
    (offset / FIRST_SIZE).checked_ilog2().map_or(0, |log| log as usize + 1)
}

fn start_of(index: usize) -> usize {
    index.checked_sub(1).map_or(0, |doublings| FIRST_SIZE << doublings)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    const SIZE: usize = 5 * FIRST_SIZE + 7;

    /// The plain bytes, and their blocks after `damage` has had the compressed ones.
    fn stream(damage: fn(&mut Vec<u8>)) -> (Vec<u8>, Blocks) {
        let plain: Vec<_> = (0..SIZE).map(|index| (index % 251) as u8).collect();
        let mut compressed = Vec::new();
        let mut encoder = flate2::read::ZlibEncoder::new(&plain[..], Default::default());
        encoder.read_to_end(&mut compressed).unwrap();
        damage(&mut compressed);

        (plain, Blocks::new(Bytes::from(compressed).into(), SIZE).unwrap())
    }

    #[test]
    fn any_range_reads_as_in_the_plain_stream() {
        let (plain, blocks) = stream(|_| {});
        let edges = [1, 2, 4].map(|count| count * FIRST_SIZE);
        let places: Vec<_> =
            edges.iter().flat_map(|&edge| edge - 1..=edge + 1).chain([0, SIZE]).collect();
        for &start in &places {
            for &end in places.iter().filter(|&&end| end >= start) {
                assert!(blocks.read(start, end - start).unwrap() == plain[start..end]);
            }
        }
    }

    #[test]
    fn a_wrong_checksum_is_found_at_the_end() {
        let (_, blocks) = stream(|compressed| *compressed.last_mut().unwrap() ^= 1);
        assert!(blocks.read(SIZE - 1, 1).is_err());
    }
}
