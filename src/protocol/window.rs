//! The rendered replies to some consecutive look-ups. Threads render them in any order.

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
    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let place = self.places.get(index - self.first)?;
        let Place { chunk, start, end } = *place;
        (end != 0).then(|| &self.chunks[chunk as usize][start as usize..end as usize])
    }
}

/// A window that is being filled.
pub(super) struct Filling {
    first: usize,
    count: usize,
    /// The bytes that it should take. It stops at twice that.
    size: usize,
    /// Replies from this one on are left out. It falls if they turn out longer than expected.
    end: AtomicUsize,
    stock: Mutex<Stock>,
}

struct Stock {
    /// The last window's chunks, since the allocator keeps what one thread frees from the others.
    spare: Vec<Vec<u8>>,
    /// In the chunks that are full.
    bytes: usize,
    replies: usize,
}

/// One thread's replies. A single vector would double, and hold up to twice what it needs.
#[derive(Default)]
pub(super) struct Worker {
    chunks: Vec<Vec<u8>>,
    /// With the position of each request. Threads that filled in one table would fight over it.
    written: Vec<(u32, Place)>,
    /// How many of those the stock knows of.
    counted: usize,
}

impl Filling {
    /// For `count` look-ups from `first` on, in the place of `last`.
    pub fn new(first: usize, count: usize, size: usize, last: Window) -> Self {
        let stock = Mutex::new(Stock { spare: last.chunks, bytes: 0, replies: 0 });
        Self { first, count, size, end: count.into(), stock }
    }

    /// Adds what `render` appends, unless there is no room. `index` counts from the first look-up.
    #[inline]
    pub fn write(&self, worker: &mut Worker, index: usize, render: impl FnOnce(&mut Vec<u8>)) {
        if index >= self.end.load(Relaxed) {
            return;
        }
        if worker.chunks.last().is_none_or(|chunk| chunk.len() >= CHUNK_SIZE / 16 * 15) {
            self.add_chunk(worker);
        }
        let chunk = worker.chunks.len() - 1;
        let out = &mut worker.chunks[chunk];
        let start = out.len() as u32;
        render(out);
        let end = u32::try_from(out.len()).unwrap_or(0);
        worker.written.push((index as u32, Place { chunk: chunk as u32, start, end }));
    }

    #[cold]
    fn add_chunk(&self, worker: &mut Worker) {
        let mut stock = self.stock.lock();
        if let Some(last) = worker.chunks.last_mut() {
            // A long reply may have made it grow.
            last.shrink_to(CHUNK_SIZE);
            stock.bytes += last.len();
            stock.replies += worker.written.len() - worker.counted;
            worker.counted = worker.written.len();
            // By then the average is to be trusted.
            if stock.bytes > self.size / 2 {
                let fitting = self.size / 2 * 3 / (stock.bytes / stock.replies);
                self.end.fetch_min(if stock.bytes / 2 > self.size { 0 } else { fitting }, Relaxed);
            }
        }
        let mut chunk = stock.spare.pop().unwrap_or_default();
        drop(stock);
        chunk.clear();
        chunk.reserve_exact(CHUNK_SIZE.min(self.size));
        worker.chunks.push(chunk);
    }

    /// The window, and the average size of a reply in it.
    pub fn finish(self, workers: Vec<Worker>) -> (Window, usize) {
        let places = vec![Place::default(); self.count];
        let mut window = Window { first: self.first, places, chunks: Vec::new() };
        let replies: usize = workers.iter().map(|worker| worker.written.len()).sum();
        for worker in workers {
            for (index, place) in worker.written {
                let chunk = place.chunk + window.chunks.len() as u32;
                window.places[index as usize] = Place { chunk, ..place };
            }
            window.chunks.extend(worker.chunks);
        }
        let bytes: usize = window.chunks.iter().map(Vec::len).sum();
        (window, bytes / replies.max(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_that_are_too_long_leave_a_full_start_within_twice_the_size() {
        let (count, size) = (10_000, 1 << 20);
        let (filling, mut worker) =
            (Filling::new(5, count, size, Window::default()), Worker::default());
        let reply = |index: usize| format!("{index:1000}").into_bytes();
        for index in (0..count).rev() {
            filling.write(&mut worker, index, |out| out.extend(reply(index)));
        }
        let (window, reply_size) = filling.finish(vec![worker]);
        assert_eq!(reply_size, 1000);
        assert!((0..1000).all(|index| window.get(5 + index) == Some(&reply(index))));
        assert!(window.chunks.len() * CHUNK_SIZE <= 2 * size + 3 * CHUNK_SIZE);
    }
}
