//! Replies in the making, in which a name or path that comes again is only referred to.
//!
//! A batch holds its replies until their turn comes. For C++ and Rust that is 100 MB of the same
//! few names, so each is rendered once, and the replies are put together as they are written out.
//!
//! A reply is then a series of a length, that many bytes, and the offset and length of a phrase.

use std::hash::{BuildHasher, Hasher};
use std::ops::{Deref, DerefMut};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// Shorter text costs less to render again than to look up.
const SHORTEST_PHRASE: usize = 24;

/// What a phrase is rendered from: a path's three parts, or a name and two empty ones.
type PhraseKey<'a> = [&'a [u8]; 3];

/// The names and paths that one thread has rendered.
#[derive(Default)]
pub(crate) struct Phrases {
    /// Each key, directly followed by its text.
    bytes: Vec<u8>,
    table: HashTable<Phrase>,
    hasher: RandomState,
}

struct Phrase {
    hash: u32,
    start: u32,
    key_lengths: [u32; 3],
    length: u32,
}

impl Phrases {
    /// Growing would leave as much again in holes, whereas room that is not touched costs nothing.
    pub fn reserve(&mut self, size: usize) {
        let _ = self.bytes.try_reserve_exact(size);
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + self.table.capacity() * size_of::<Phrase>()
    }

    /// The offset and length of the text for `key`.
    #[inline]
    fn find_or_add(&mut self, key: PhraseKey<'_>, render: impl FnOnce(&mut Vec<u8>)) -> [u32; 2] {
        let mut hasher = self.hasher.build_hasher();
        key.iter().filter(|part| !part.is_empty()).for_each(|part| hasher.write(part));
        let (hash, key_lengths) = (hasher.finish() as u32, key.map(|part| part.len() as u32));
        let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let bytes = &mut self.bytes;
        let is_key = |phrase: &Phrase| {
            let mut rest = &bytes[phrase.start as usize..];
            let is_next =
                |part: &&[u8]| part.is_empty() || rest.split_off(..part.len()) == Some(part);
            (phrase.hash, phrase.key_lengths) == (hash, key_lengths) && key.iter().all(is_next)
        };
        let entry = self.table.entry(widen(hash), is_key, |phrase| widen(phrase.hash));
        let phrase = entry.or_insert_with(|| {
            let start = bytes.len() as u32;
            key.iter().for_each(|part| bytes.extend_from_slice(part));
            let text = bytes.len();
            render(bytes);
            Phrase { hash, start, key_lengths, length: (bytes.len() - text) as u32 }
        });
        let phrase = phrase.get();
        [key_lengths.into_iter().fold(phrase.start, u32::wrapping_add), phrase.length]
    }

    /// Appends the text of a reply that was drafted with these phrases.
    #[inline]
    pub fn expand(&self, mut reply: &[u8], out: &mut Vec<u8>) {
        let take_number = |reply: &mut &[u8]| {
            let (number, rest) = reply.split_first_chunk()?;
            *reply = rest;
            Some(u32::from_ne_bytes(*number) as usize)
        };
        while let Some(length) = take_number(&mut reply) {
            out.extend_from_slice(&reply[..length]);
            reply = &reply[length..];
            if let Some((start, length)) = take_number(&mut reply).zip(take_number(&mut reply)) {
                out.extend_from_slice(&self.bytes[start..start + length]);
            }
        }
    }
}

/// What a printer appends one reply to.
pub(crate) struct Draft<'a> {
    bytes: &'a mut Vec<u8>,
    /// With the place in `bytes` for the length of what is being appended.
    phrases: Option<(&'a mut Phrases, usize)>,
}

impl<'a> Draft<'a> {
    /// The reply is written out in full.
    pub fn plain(bytes: &'a mut Vec<u8>) -> Self {
        Self { bytes, phrases: None }
    }

    /// Appends to `bytes` the reply that `render` drafts, for [`Phrases::expand`].
    #[inline]
    pub fn with_phrases(
        bytes: &mut Vec<u8>,
        phrases: &mut Phrases,
        render: impl FnOnce(&mut Draft<'_>),
    ) {
        let start = bytes.len();
        bytes.extend_from_slice(&[0; 4]);
        let mut draft = Draft { bytes, phrases: Some((phrases, start)) };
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
        let [offset, length] = phrases.find_or_add(key, render);
        write_length(self.bytes, *start);
        self.bytes.extend_from_slice([offset, length, 0].map(u32::to_ne_bytes).as_flattened());
        *start = self.bytes.len() - 4;
    }
}

#[inline]
fn write_length(bytes: &mut [u8], at: usize) {
    let length = (bytes.len() - at - 4) as u32;
    bytes[at..at + 4].copy_from_slice(&length.to_ne_bytes());
}

impl Deref for Draft<'_> {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        self.bytes
    }
}

impl DerefMut for Draft<'_> {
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
        Draft::with_phrases(&mut bytes, &mut phrases, |draft| {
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
