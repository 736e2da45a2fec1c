//! Replies in the making, in which a name or path that comes again is only referred to.
//!
//! A batch holds its replies until their turn comes. For C++ and Rust that is 100 MB of the same
//! few names, so each is rendered once, and the replies are put together as they are written out.
//!
//! A reply is then a series of a length, that many bytes, and the offset of a phrase.

use std::hash::{BuildHasher, Hasher};
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;

use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;
use hashbrown::HashTable;

/// Shorter text costs less to render again than to look up.
const SHORTEST_PHRASE: usize = 24;

/// What a phrase is rendered from: a path's three parts, or a name and two empty ones.
type PhraseKey<'a> = [&'a [u8]; 3];

/// Two unrelated hash functions, drawn anew for each process.
static SEEDS: LazyLock<[(u64, SharedSeed); 2]> = LazyLock::new(|| {
    let random = |number: u8| std::hash::RandomState::new().hash_one(number);
    [0, 1].map(|_| (random(0), SharedSeed::from_u64(random(1))))
});

/// The names and paths that one thread has rendered.
#[derive(Default)]
pub(crate) struct Phrases {
    /// Each text, after its length.
    bytes: Vec<u8>,
    /// With its offset, a 128-bit fingerprint of each key. Keeping the keys themselves would take
    /// two thirds more memory, and a cache miss for each frame.
    table: HashTable<([u64; 2], u32)>,
}

impl Phrases {
    /// Growing would leave as much again in holes, whereas room that is not touched costs nothing.
    pub fn reserve(&mut self, size: usize) {
        let _ = self.bytes.try_reserve_exact(size);
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + self.table.capacity() * size_of::<([u64; 2], u32)>()
    }

    /// The offset of the text for `key`.
    #[inline]
    fn find_or_add(&mut self, key: PhraseKey<'_>, render: impl FnOnce(&mut Vec<u8>)) -> u32 {
        let fingerprint = SEEDS.each_ref().map(|(seed, shared)| {
            let mut hasher = FoldHasher::with_seed(*seed, shared);
            key.iter().filter(|part| !part.is_empty()).for_each(|part| hasher.write(part));
            hasher.write_u128(key.iter().fold(0, |all, part| all << 40 | part.len() as u128));
            hasher.finish()
        });
        let bytes = &mut self.bytes;
        let entry = self.table.entry(fingerprint[0], |it| it.0 == fingerprint, |it| it.0[0]);
        let phrase = entry.or_insert_with(|| {
            let start = bytes.len();
            bytes.extend_from_slice(&[0; 4]);
            render(bytes);
            write_length(bytes, start);
            (fingerprint, start as u32)
        });
        phrase.get().1
    }

    /// Appends the text of a reply that was drafted with these phrases.
    #[inline]
    pub fn expand(&self, mut reply: &[u8], out: &mut Vec<u8>) {
        while !reply.is_empty() {
            reply = copy_text(reply, out);
            if let Some((offset, rest)) = reply.split_first_chunk() {
                copy_text(&self.bytes[u32::from_ne_bytes(*offset) as usize..], out);
                reply = rest;
            }
        }
    }
}

/// Appends the text that `bytes` start with, after its length, and gives what follows it.
#[inline]
fn copy_text<'a>(bytes: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
    let (length, rest) = bytes.split_first_chunk().expect("a text has its length");
    let (text, rest) = rest.split_at(u32::from_ne_bytes(*length) as usize);
    out.extend_from_slice(text);
    rest
}

/// What a printer appends one reply to.
pub(crate) struct ReplyDraft<'a> {
    bytes: &'a mut Vec<u8>,
    /// With the place in `bytes` for the length of what is being appended.
    phrases: Option<(&'a mut Phrases, usize)>,
}

impl<'a> ReplyDraft<'a> {
    /// The reply is written out in full.
    pub fn plain(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, phrases: None }
    }

    /// Appends to `bytes` the reply that `render` drafts, for [`Phrases::expand`].
    #[inline]
    pub fn with_phrases(
        bytes: &mut Vec<u8>,
        phrases: &mut Phrases,
        render: impl FnOnce(&mut ReplyDraft<'_>),
    ) {
        let start = bytes.len();
        bytes.extend_from_slice(&[0; 4]);
        let mut draft = ReplyDraft { bytes, phrases: Some((phrases, start)) };
        render(&mut draft);
        if let Some((_, start)) = draft.phrases {
            write_length(bytes, start);
        }
    }

    /// Appends what `render` makes of `key`.
    #[inline]
    pub(super) fn phrase(&mut self, key: PhraseKey<'_>, render: impl FnOnce(&mut Vec<u8>)) {
        let is_long = key[0].len() + key[1].len() + key[2].len() >= SHORTEST_PHRASE;
        let Some((phrases, start)) = self.phrases.as_mut().filter(|_| is_long) else {
            return render(self.bytes);
        };
        let offset = phrases.find_or_add(key, render);
        write_length(self.bytes, *start);
        self.bytes.extend_from_slice([offset, 0].map(u32::to_ne_bytes).as_flattened());
        *start = self.bytes.len() - 4;
    }
}

#[inline]
fn write_length(bytes: &mut [u8], at: usize) {
    let length = (bytes.len() - at - 4) as u32;
    bytes[at..at + 4].copy_from_slice(&length.to_ne_bytes());
}

impl Deref for ReplyDraft<'_> {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        self.bytes
    }
}

impl DerefMut for ReplyDraft<'_> {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_rendered_once_and_told_from_one_that_is_split_elsewhere() {
        let long = [b'x'; SHORTEST_PHRASE];
        let keys: [PhraseKey<'_>; 4] =
            [[&long, b"", b""], [b"", b"", &long], [b"a", b"", &long], [b"b", b"", &long]];
        let (mut phrases, mut bytes, mut rendered) = (Phrases::default(), Vec::new(), 0);
        ReplyDraft::with_phrases(&mut bytes, &mut phrases, |draft| {
            for key in keys.repeat(2) {
                draft.push(b' ');
                draft.phrase(key, |out| {
                    out.push(b'0' + rendered);
                    rendered += 1;
                });
            }
        });
        let mut text = Vec::new();
        phrases.expand(&bytes, &mut text);
        assert_eq!(text, b" 0 1 2 3 0 1 2 3");
    }
}
