//! Reads a string table where a job comes to most of it.

use std::ops::Range;

use super::sorted::SortedSymbol;
use crate::binary::{Contents, copy_string};

/// The names of one symbol, read from the file and not through its mapping.
#[derive(Default)]
pub(crate) struct CopiedNames {
    name: CopiedString,
    /// Neighbours mostly share it.
    file: CopiedString,
}

#[derive(Default)]
struct CopiedString {
    /// Where it is in the mapping.
    address: usize,
    text: Vec<u8>,
}

impl CopiedNames {
    /// The name and the file of `entry`. `None` if its table of `names` is not in the file `contents`.
    pub(super) fn read(
        &mut self,
        contents: &Contents,
        names: &[u8],
        entry: &SortedSymbol,
    ) -> Option<(&[u8], Option<&[u8]>)> {
        let at = |offset: u32| names.get(offset as usize..).unwrap_or_default();
        let file = match entry.file {
            0 => None,
            offset => Some(self.file.read(contents, at(offset))?),
        };
        Some((self.name.read(contents, at(entry.name))?, file))
    }
}

impl CopiedString {
    /// What [`string_at`](crate::binary::string_at) gives for the start of `rest`.
    fn read(&mut self, contents: &Contents, rest: &[u8]) -> Option<&[u8]> {
        let Some(first) = rest.first() else { return Some(&[]) };
        if self.address != rest.as_ptr().addr() {
            let offset = contents.bytes().element_offset(first).filter(|_| contents.has_file())?;
            let range = offset as u64..(offset + rest.len()) as u64;
            self.address = 0;
            self.text.clear();
            copy_string(range, |at, buffer| contents.copy_to(at, buffer), &mut self.text).ok()?;
            self.address = rest.as_ptr().addr();
        }
        Some(&self.text)
    }
}

/// Where the strings of a table are that have `word` in them, ascending.
pub(super) fn strings_with(word: &[u8], table: &[u8]) -> Vec<Range<usize>> {
    let (finder, mut strings, mut done) = (memchr::memmem::Finder::new(word), Vec::new(), 0);
    while let Some(at) = table.get(done..).and_then(|rest| finder.find(rest)).map(|at| done + at) {
        let start = memchr::memrchr(0, &table[done..at]).map_or(done, |end| done + end + 1);
        let end = memchr::memchr(0, &table[at..]).map_or(table.len(), |length| at + length);
        strings.push(start..end);
        done = end + 1;
    }
    strings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_string_with_the_word_is_listed_once() {
        assert_eq!(strings_with(b"ab", b"\0abab\0ba\0cabc\0ab"), [1..5, 9..13, 14..16]);
    }
}
