//! The replies of one pass, as the threads have left them, and their way out in the order of the
//! requests.

use std::io;
use std::ops::Range;

use super::output::{Phrases, ReplyDraft};
use super::pieces;
use super::stream::Output;

const FETCHED_AT_ONCE: usize = 32;

/// The replies to consecutive look-ups, with gaps if they did not all fit.
#[derive(Default)]
pub(super) struct RenderedReplies {
    first: usize,
    extents: Vec<ReplyExtent>,
    threads: Vec<ThreadReplies>,
    /// How many there are.
    pub count: usize,
}

/// Where a reply is; all 0 if it is missing.
#[derive(Clone, Copy, Default)]
pub(super) struct ReplyExtent {
    pub thread: u32,
    pub start: u32,
    pub end: u32,
}

#[derive(Default)]
pub(super) struct ThreadReplies {
    bytes: Vec<u8>,
    /// Where the last reply starts.
    last: usize,
    /// `None` if the replies are written out in full.
    phrases: Option<Phrases>,
    /// Each look-up, and the end of its reply, which is that of the one before if they are the same.
    /// Threads that filled in one table would fight over it.
    ends: Vec<(u32, u32)>,
}

impl ThreadReplies {
    /// For replies that share their names and paths, and take up to `size` bytes.
    pub fn with_phrases(size: usize) -> Self {
        let (mut bytes, mut phrases) = (Vec::new(), Phrases::default());
        let _ = bytes.try_reserve_exact(size / 4);
        phrases.reserve(size / 2);
        Self { bytes, phrases: Some(phrases), ..Self::default() }
    }

    /// Adds the reply to the look-up at `position` in the pass.
    #[inline]
    pub fn add(&mut self, position: usize, render: impl FnOnce(&mut ReplyDraft<'_>)) {
        let start = self.bytes.len();
        match &mut self.phrases {
            Some(phrases) => ReplyDraft::with_phrases(&mut self.bytes, phrases, render),
            None => render(&mut ReplyDraft::plain(&mut self.bytes)),
        }
        // Neighbours often have one line, and so one reply.
        if self.bytes[self.last..start] == self.bytes[start..] {
            self.bytes.truncate(start);
        } else {
            self.last = start;
        }
        // Beyond that, the offsets in the reply have wrapped.
        if u32::try_from(self.memory()).is_ok() {
            self.ends.push((position as u32, self.bytes.len() as u32));
        }
    }

    #[inline]
    pub fn memory(&self) -> usize {
        self.bytes.len() + self.phrases.as_ref().map_or(0, Phrases::memory)
    }
}

impl RenderedReplies {
    /// `numbers` are those of the look-ups in the pass.
    pub fn new(numbers: Range<usize>, mut threads: Vec<ThreadReplies>) -> Self {
        let (mut extents, mut count) = (vec![ReplyExtent::default(); numbers.len()], 0);
        for (replies, thread) in threads.iter_mut().zip(0..) {
            let mut last = ReplyExtent { thread, start: 0, end: 0 };
            for (position, end) in std::mem::take(&mut replies.ends) {
                last.start = if end == last.end { last.start } else { last.end };
                last.end = end;
                extents[position as usize] = last;
                count += 1;
            }
        }
        Self { first: numbers.start, extents, threads, count }
    }

    /// Writes the first replies of `numbers`, as far as they are here, and says how many that was.
    pub fn write(&self, numbers: Range<usize>, output: &mut Output) -> io::Result<usize> {
        let ahead = self.extents.get(numbers.start - self.first..).unwrap_or_default();
        let count = ahead.iter().take(numbers.len()).take_while(|extent| extent.end != 0).count();
        let start = numbers.start - self.first;
        pieces::write(start..start + count, output, |position, out| self.expand(position, out))?;
        Ok(count)
    }

    #[inline]
    fn expand(&self, position: usize, out: &mut Vec<u8>) {
        if position.is_multiple_of(FETCHED_AT_ONCE) {
            self.fetch(position);
        }
        let ReplyExtent { thread, start, end } = self.extents[position];
        let thread = &self.threads[thread as usize];
        let reply = &thread.bytes[start as usize..end as usize];
        match &thread.phrases {
            Some(phrases) => phrases.expand(reply, out),
            None => out.extend_from_slice(reply),
        }
    }

    /// Replies lie in another order than they are written in, so each is a miss in the processor's
    /// cache. Touching several lets their misses overlap.
    fn fetch(&self, position: usize) {
        let ends = self.extents[position..].iter().take(FETCHED_AT_ONCE).flat_map(|extent| {
            let bytes = &self.threads[extent.thread as usize].bytes;
            [extent.start, extent.end].map(|at| bytes.get(at as usize).copied().unwrap_or(0))
        });
        std::hint::black_box(ends.fold(0, u8::wrapping_add));
    }
}
