//! The rendered replies to some consecutive look-ups. Threads render them in any order.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

/// Small enough for the allocator to reuse it without asking the system.
const CHUNK_SIZE: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Window {
    first: usize,
    places: Vec<Place>,
    chunks: Vec<Vec<u8>>,
}

/// Where a reply is; all 0 until it is rendered.
#[derive(Clone, Copy, Default)]
struct Place {
    chunk: u32,
    start: u32,
    end: u32,
}

impl Window {
    #[inline]
    pub fn get(&self, number: usize) -> Option<&[u8]> {
        let Place { chunk, start, end } = *self.places.get(number - self.first)?;
        (end != 0).then(|| &self.chunks[chunk as usize][start as usize..end as usize])
    }

    /// Of the replies in it, on average.
    pub fn reply_size(&self) -> Option<usize> {
        let replies = self.places.iter().filter(|place| place.end != 0).count();
        self.chunks.iter().map(Vec::len).sum::<usize>().checked_div(replies)
    }
}

/// A window that is being filled.
pub(super) struct Filling {
    numbers: Range<usize>,
    size: usize,
    /// The bytes in the chunks that are full.
    filled: AtomicUsize,
    /// The last window's chunks, since the allocator keeps what one thread frees from the others.
    spare: Mutex<Vec<Vec<u8>>>,
}

/// One thread's replies. A single vector would double, and hold up to twice what it needs.
#[derive(Default)]
pub(super) struct Worker {
    chunks: Vec<Vec<u8>>,
    /// With the number of each look-up. Threads that filled in one table would fight over it.
    written: Vec<(u32, Place)>,
}

impl Filling {
    /// For the look-ups with these `numbers`, in about `size` bytes, in the place of `last`.
    pub fn new(numbers: Range<usize>, size: usize, last: Window) -> Self {
        Self { numbers, size, filled: 0.into(), spare: last.chunks.into() }
    }

    /// Adds what `render` appends. Returns false, having done nothing, if there is no room.
    #[inline]
    pub fn write(
        &self,
        worker: &mut Worker,
        number: usize,
        render: impl FnOnce(&mut Vec<u8>),
    ) -> bool {
        if worker.chunks.last().is_none_or(|chunk| chunk.len() >= CHUNK_SIZE / 16 * 15) {
            if self.filled.load(Relaxed) > self.size {
                return false;
            }
            self.add_chunk(worker);
        }
        let chunk = worker.chunks.len() - 1;
        let out = &mut worker.chunks[chunk];
        let start = out.len() as u32;
        render(out);
        let end = u32::try_from(out.len()).unwrap_or(0);
        worker.written.push((number as u32, Place { chunk: chunk as u32, start, end }));
        true
    }

    #[cold]
    fn add_chunk(&self, worker: &mut Worker) {
        if let Some(last) = worker.chunks.last_mut() {
            // A long reply may have made it grow.
            last.shrink_to(CHUNK_SIZE);
            self.filled.fetch_add(last.len(), Relaxed);
        }
        let mut chunk = self.spare.lock().pop().unwrap_or_default();
        chunk.clear();
        chunk.reserve_exact(CHUNK_SIZE.min(self.size));
        worker.chunks.push(chunk);
    }

    pub fn finish(self, workers: Vec<Worker>) -> Window {
        let (first, places) = (self.numbers.start, vec![Place::default(); self.numbers.len()]);
        let mut window = Window { first, places, chunks: Vec::new() };
        for worker in workers {
            for (number, place) in worker.written {
                let chunk = place.chunk + window.chunks.len() as u32;
                window.places[number as usize - first] = Place { chunk, ..place };
            }
            window.chunks.extend(worker.chunks);
        }
        window
    }
}
