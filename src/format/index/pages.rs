//! Checks each page of an index against its CRC when it is first read.
//!
//! One checksum for the file would make opening it as slow as reading it. With one for each page,
//! a look-up pays for the few that it touches, and still never trusts a damaged byte.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use super::layout::PAGE_SIZE;

pub(super) struct Pages {
    /// The file up to the checksums.
    bytes: Bytes,
    checksums: Bytes,
    /// A bit for each page that has passed.
    checked: Box<[AtomicU64]>,
}

impl Pages {
    pub fn new(file: &Bytes, checksums: Range<usize>) -> Self {
        Self {
            bytes: file.slice(..checksums.start),
            checked: (0..checksums.start.div_ceil(PAGE_SIZE * 64))
                .map(|_| AtomicU64::new(0))
                .collect(),
            checksums: file.slice(checksums),
        }
    }

    /// For a record whose end is not known until it is read. Pass its range to [`Self::get`]
    /// before using what it says.
    pub fn unchecked(&self) -> &[u8] {
        &self.bytes
    }

    /// `None` if the range is outside the file, or a page of it is damaged.
    #[inline]
    pub fn get(&self, range: Range<usize>) -> Option<&[u8]> {
        let bytes = self.bytes.get(range.clone())?;

        let (first, last) = (range.start / PAGE_SIZE, range.end.wrapping_sub(1) / PAGE_SIZE);
        let is_sound = (first == last && self.is_checked(first))
            || range.is_empty()
            || self.check_each(first..last + 1);
        is_sound.then_some(bytes)
    }

    /// The start of the file, if all of that is sound.
    pub fn checked_up_to(&self, end: usize) -> Option<Bytes> {
        self.get(0..end).map(|bytes| self.bytes.slice_ref(bytes))
    }

    #[inline]
    fn is_checked(&self, page: usize) -> bool {
        self.checked[page / 64].load(Relaxed) >> (page % 64) & 1 != 0
    }

    #[cold]
    fn check_each(&self, mut pages: Range<usize>) -> bool {
        pages.all(|page| self.is_checked(page) || self.check(page))
    }

    fn check(&self, page: usize) -> bool {
        let bytes = &self.bytes[page * PAGE_SIZE..self.bytes.len().min((page + 1) * PAGE_SIZE)];
        let is_intact = self.checksums.get(page * 4..page * 4 + 4)
            == Some(&crc32fast::hash(bytes).to_le_bytes());
        self.checked[page / 64].fetch_or(u64::from(is_intact) << (page % 64), Relaxed);
        is_intact
    }
}

/// The checksums of `file`.
pub(super) fn checksums(file: &[u8]) -> Vec<u8> {
    file.chunks(PAGE_SIZE).flat_map(|page| crc32fast::hash(page).to_le_bytes()).collect()
}
