//! Reads a symbol's names from its file, and not through the mapping.

use super::sorted::SortedSymbol;
use crate::binary::Contents;

/// Most names are shorter.
const READ_SIZE: usize = 256;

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
            self.address = 0;
            let mut size = READ_SIZE;
            let length = loop {
                self.text.resize(size.min(rest.len()), 0);
                contents.copy_to(offset as u64, &mut self.text).ok()?;
                match memchr::memchr(0, &self.text) {
                    None if size < rest.len() => size *= 4,
                    end => break end.unwrap_or(0),
                }
            };
            self.text.truncate(length);
            self.address = rest.as_ptr().addr();
        }
        Some(&self.text)
    }
}
