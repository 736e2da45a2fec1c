//! The string and file tables of a file being written. Each entry is stored once, in the order of
//! first use.

use std::hash::BuildHasher;

use bstr::ByteSlice;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::record::Record;

#[inline]
pub(super) fn string_at(table: &[u8], offset: u64) -> &[u8] {
    let rest = usize::try_from(offset).ok().and_then(|offset| table.get(offset..));
    until_nul(rest.unwrap_or_default())
}

#[inline]
fn until_nul(text: &[u8]) -> &[u8] {
    &text[..text.find_byte(0).unwrap_or(text.len())]
}

/// The strings and files that records refer to.
pub(crate) struct Tables {
    pub(super) strings: Vec<u8>,
    /// The hash and offset of each string. With the hash at hand, growing reads no string again.
    string_index: HashTable<(u64, usize)>,
    hasher: RandomState,
    /// The string offsets of each file's directory and name.
    pub(super) files: Vec<(u64, u64)>,
    file_index: HashMap<(u64, u64), u32>,
}

impl Default for Tables {
    /// Offset 0 is the empty string, and file 0 is no file.
    fn default() -> Self {
        Self {
            strings: vec![0],
            string_index: HashTable::new(),
            hasher: RandomState::default(),
            files: vec![(0, 0)],
            file_index: HashMap::from_iter([((0, 0), 0)]),
        }
    }
}

impl Tables {
    /// The string offset of a file's directory.
    pub fn file_directory(&self, index: u32) -> u64 {
        self.files[index as usize].0
    }

    /// The offset of `text`, which is cut at its first NUL.
    pub fn add_string(&mut self, text: &[u8]) -> u64 {
        let text = until_nul(text);
        if text.is_empty() {
            return 0;
        }
        let hash = self.hasher.hash_one(text);
        let strings = &mut self.strings;
        let is_text = |&(other, at): &(u64, usize)| {
            other == hash && strings[at..].starts_with(text) && strings[at + text.len()] == 0
        };
        let entry = self.string_index.entry(hash, is_text, |&(hash, _)| hash);
        let entry = entry.or_insert_with(|| {
            let at = strings.len();
            strings.extend_from_slice(text);
            strings.push(0);
            (hash, at)
        });
        entry.get().1 as u64
    }

    /// Makes `text` the last string, even if an earlier one is the same.
    pub fn append_unshared(&mut self, text: &[u8]) {
        self.strings.extend_from_slice(text);
        self.strings.push(0);
    }

    pub fn string(&self, offset: u64) -> &[u8] {
        string_at(&self.strings, offset)
    }

    /// The index of the file at `path`, which is split as llvm-gsymutil splits it.
    pub fn add_file(&mut self, path: &[u8]) -> u32 {
        let (directory, name) = path.split_at(path.rfind_byte(b'/').map_or(0, |at| at + 1));
        let length =
            directory.rfind_not_byteset(b"/").map_or(directory.len().min(1), |last| last + 1);
        let entry = (self.add_string(&directory[..length]), self.add_string(name));
        self.add_file_entry(entry)
    }

    /// The string offset of a file's name, without its directory.
    pub fn file_name(&self, index: u32) -> u64 {
        self.files[index as usize].1
    }

    fn add_file_entry(&mut self, entry: (u64, u64)) -> u32 {
        *self.file_index.entry(entry).or_insert_with(|| {
            self.files.push(entry);
            (self.files.len() - 1) as u32
        })
    }
}

/// Records with tables of their own, so that threads can each build some without sharing anything.
#[derive(Default)]
pub(crate) struct RecordBatch {
    pub tables: Tables,
    pub records: Vec<Record>,
}

/// Moves records from one pair of tables to another, which gains only what those records use.
pub(crate) struct Importer<'a> {
    source: &'a Tables,
    strings: HashMap<u64, u64>,
    files: Vec<Option<u32>>,
}

impl<'a> Importer<'a> {
    pub fn new(source: &'a Tables) -> Self {
        Self { source, strings: HashMap::default(), files: vec![None; source.files.len()] }
    }

    /// Makes `record` refer to `target`, which must be the same in every call.
    pub fn import(&mut self, record: &mut Record, target: &mut Tables) {
        record.name = self.string(record.name, target);
        for row in &mut record.rows {
            row.file = self.file(row.file, target);
        }
        for inline in &mut record.inlines {
            inline.call.name = self.string(inline.call.name, target);
            inline.call.file = self.file(inline.call.file, target);
        }
        for pattern in record.call_sites.iter_mut().flat_map(|site| &mut site.patterns) {
            *pattern = self.string(*pattern, target);
        }
        for member in &mut record.merged {
            self.import(member, target);
        }
    }

    fn string(&mut self, offset: u64, target: &mut Tables) -> u64 {
        *self.strings.entry(offset).or_insert_with(|| target.add_string(self.source.string(offset)))
    }

    fn file(&mut self, index: u32, target: &mut Tables) -> u32 {
        if let Some(known) = self.files[index as usize] {
            return known;
        }
        let (directory, name) = self.source.files[index as usize];
        let entry = (self.string(directory, target), self.string(name, target));
        *self.files[index as usize].insert(target.add_file_entry(entry))
    }
}
