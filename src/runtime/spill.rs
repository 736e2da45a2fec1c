//! An unnamed temporary file for what does not fit in the memory budget. It is created on first
//! use, and the system deletes it when it is closed, however the process ends.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use memmap2::{Mmap, MmapOptions};
use parking_lot::{Mutex, MutexGuard};

use super::counters::{self, Counter};
use super::system;

/// Linux caches a file in pieces as large as the writes were, and touching one byte of a mapped
/// piece makes all of it resident.
const WRITE_SIZE: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct SpillFile {
    file: OnceLock<Option<Mutex<File>>>,
    space: Mutex<FreeSpace>,
    /// An attempt to store something has failed, and no part has been freed since.
    is_full: AtomicBool,
}

/// Parts are reused, so that a process that opens binaries for weeks does not fill the disk.
#[derive(Default)]
struct FreeSpace {
    /// Everything from here on is free.
    end: u64,
    /// Before that: the size of each gap, by its start.
    gaps: BTreeMap<u64, u64>,
}

impl FreeSpace {
    fn take(&mut self, size: u64) -> u64 {
        let Some((&start, &gap)) = self.gaps.iter().find(|&(_, &gap)| gap >= size) else {
            self.end += size;
            return self.end - size;
        };
        self.gaps.remove(&start);
        if gap > size {
            self.gaps.insert(start + size, gap - size);
        }
        start
    }

    fn give_back(&mut self, mut start: u64, size: u64) {
        let end = start + size + self.gaps.remove(&(start + size)).unwrap_or(0);
        if let Some((&before, gap)) = self.gaps.range(..start).next_back()
            && before + gap == start
        {
            self.gaps.remove(&before);
            start = before;
        }
        if end == self.end {
            self.end = start;
        } else {
            self.gaps.insert(start, end - start);
        }
    }
}

impl SpillFile {
    /// A part of `size` bytes, which must not be 0. `None` if there can be no such file.
    pub fn reserve(self: &Arc<Self>, size: u64) -> Option<Spilled> {
        self.file()?;
        let start = self.space.lock().take(size);
        let part = Spilled { file: self.clone(), start, size, is_sound: false };
        let is_full = system::file_size_limit().is_some_and(|limit| start + size > limit);
        (!is_full).then_some(part)
    }

    /// Whether more can probably be stored.
    pub fn has_room(&self) -> bool {
        self.file().is_some() && !self.is_full.load(Relaxed)
    }

    fn file(&self) -> Option<&Mutex<File>> {
        self.file.get_or_init(|| tempfile::tempfile().ok().map(Mutex::new)).as_ref()
    }
}

/// A part of the file. It is free again once this is dropped.
pub(crate) struct Spilled {
    file: Arc<SpillFile>,
    start: u64,
    size: u64,
    /// It has been written to with success.
    is_sound: bool,
}

impl Spilled {
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        counters::add(Counter::BytesSpilled, bytes.len());
        let mut file = self.seek(offset, bytes.len())?;
        let outcome = bytes.chunks(WRITE_SIZE).try_for_each(|piece| file.write_all(piece));
        drop(file);
        self.is_sound = outcome.is_ok();
        outcome
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.seek(offset, buffer.len())?.read_exact(buffer)
    }

    /// All of the part must have been written.
    pub fn map(self) -> io::Result<MappedSpill> {
        let mut options = MmapOptions::new();
        options.offset(self.start).len(self.size as usize);
        #[expect(unsafe_code, reason = "it maps a file")]
        // SAFETY: the file has no name, and only `write` changes the part, which takes `&mut self`.
        let mapping = unsafe { options.map(&*self.seek(0, 0)?) }?;
        Ok(MappedSpill(Arc::new((mapping, self))))
    }

    fn seek(&self, offset: u64, size: usize) -> io::Result<MutexGuard<'_, File>> {
        assert!(offset + size as u64 <= self.size, "a part is used within its bounds");
        let mut file = self.file.file().expect("there is no part without a file").lock();
        file.seek(SeekFrom::Start(self.start + offset))?;
        Ok(file)
    }
}

impl Drop for Spilled {
    fn drop(&mut self) {
        self.file.space.lock().give_back(self.start, self.size);
        self.file.is_full.store(!self.is_sound, Relaxed);
    }
}

#[derive(Clone)]
pub(crate) struct MappedSpill(Arc<(Mmap, Spilled)>);

impl AsRef<[u8]> for MappedSpill {
    fn as_ref(&self) -> &[u8] {
        &self.0.0
    }
}

impl MappedSpill {
    /// It goes around the mapping, so the bytes do not become resident.
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.1.read(offset, buffer)
    }

    /// Takes the pages that have been touched out of resident memory.
    pub fn release_pages(&self) {
        #[cfg(unix)]
        #[expect(unsafe_code, reason = "on other kinds of mapping it discards data")]
        // SAFETY: the mapping is of a file and read-only, so every byte reads the same afterwards.
        let _ = unsafe { self.0.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_keep_their_bytes_while_the_space_between_them_is_reused() {
        let file = Arc::new(SpillFile::default());
        let mut random = fastrand::Rng::with_seed(1);
        let mut parts: Vec<(Spilled, Vec<u8>)> = Vec::new();
        for round in 0..2000 {
            let bytes = vec![round as u8; random.usize(1..100)];
            let mut part = file.reserve(bytes.len() as u64).unwrap();
            part.write(0, &bytes).unwrap();
            parts.push((part, bytes));
            if parts.len() > 20 {
                let (part, bytes) = parts.swap_remove(random.usize(..20));
                assert_eq!(part.map().unwrap().as_ref(), bytes);
            }
            assert!(file.space.lock().end < 4000);
        }
        parts.clear();
        assert_eq!(file.space.lock().end, 0);
    }
}
