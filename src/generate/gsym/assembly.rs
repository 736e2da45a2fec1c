//! Collects records in any order, and decides which of them the address table lists.
//!
//! The rules are llvm-gsymutil's, so that a look-up finds the same function in its file and ours.

use std::collections::BTreeMap;
use std::ops::Range;

use bstr::ByteSlice;
use foldhash::HashMap;

use super::declared_calls::DeclaredCalls;
use crate::backend::spans::SpanMap;
use crate::binary::SectionMap;
use crate::format::gsym::{self, Importer, LineRow, Record, RecordBatch, Stored, Writer};
use crate::model::error::{Cause, Result};

/// What a conversion read, and what it found odd.
#[derive(Default)]
pub(crate) struct Summary {
    pub from_debug_data: usize,
    pub from_symbols: usize,
    /// The functions that are stored inside another's record.
    pub merged: usize,
    pub notices: Vec<Notice>,
    /// The starts of the functions that several units describe, ascending.
    pub repeated: Vec<u64>,
}

/// Names are offsets into the string table.
pub(crate) enum Notice {
    /// Two functions have one range, and only one was kept.
    SharedRange { start: u64, dropped: u64, kept: u64 },
    /// A function starts inside the one before it, and hides the rest of that.
    Overlap { start: u64, name: u64 },
}

pub(super) struct Assembly {
    pub writer: Writer,
    pub summary: Summary,
    entries: Vec<PendingRecord>,
    /// By start, the records without a name. Their rows go to the symbols there.
    loose: BTreeMap<u64, Record>,
}

struct PendingRecord {
    stored: Stored,
    name: u64,
    /// How many inline nodes and rows it has. Of records with one range, the greatest survives.
    detail: (u32, u32),
    is_unplaced: bool,
}

impl PendingRecord {
    fn new(record: &Record, writer: &mut Writer) -> Self {
        Self {
            stored: writer.store(record),
            name: record.name,
            detail: (record.inlines.len() as u32, record.rows.len() as u32),
            is_unplaced: record.is_unplaced(),
        }
    }

    fn range(&self) -> (u64, u32) {
        (self.stored.start, self.stored.size)
    }

    fn has_debug_data(&self) -> bool {
        self.detail != (0, 0)
    }
}

impl Assembly {
    pub fn new(writer: Writer) -> Self {
        Self { writer, summary: Summary::default(), entries: Vec::new(), loose: BTreeMap::new() }
    }

    pub fn add_batch(&mut self, batch: RecordBatch) {
        let mut importer = Importer::new(&batch.tables);
        for mut record in batch.records {
            importer.import(&mut record, &mut self.writer.tables);
            if record.name == 0 {
                self.loose.entry(record.start).or_insert(record);
                continue;
            }
            self.entries.push(PendingRecord::new(&record, &mut self.writer));
            self.summary.from_debug_data += 1;
        }
    }

    /// The code of the records so far. Each has a value of its own.
    pub fn described(&self) -> SpanMap {
        let ranges = self.entries.iter().map(PendingRecord::range);
        let mut ranges: Vec<_> = ranges.collect();
        ranges.sort_unstable();
        let ranges =
            ranges.into_iter().map(|(start, size)| start..start.saturating_add(size.into()));
        SpanMap::new(ranges.zip(0..))
    }

    /// The record without a name that covers `address`.
    fn loose_at(&self, address: u64) -> Option<&Record> {
        let (_, record) = self.loose.range(..=address).next_back()?;
        (address - record.start < record.size.into()).then_some(record)
    }

    pub fn has_loose_lines(&self, address: u64) -> bool {
        self.loose_at(address).is_some()
    }

    /// The rows in `range` that belong to no function. A look-up fails before the first row, and
    /// the last reaches to the end, so line 0 fills what they leave.
    fn loose_rows(&self, range: &Range<u64>) -> Vec<LineRow> {
        let first = self.loose_at(range.start).map_or(range.start, |record| record.start);
        let mut rows = Vec::<LineRow>::new();
        for record in self.loose.range(first..range.end).map(|(_, record)| record) {
            let passed = record.rows.partition_point(|row| row.address <= range.start);
            let end = record.start.saturating_add(record.size.into());
            let after = record.rows.last().map(|&last| LineRow { address: end, line: 0, ..last });
            let own = record.rows[passed.saturating_sub(1)..].iter().copied().chain(after);
            for row in own.take_while(|row| row.address < range.end) {
                let address = row.address.max(range.start);
                while rows.pop_if(|last| last.address >= address).is_some() {}
                if rows.is_empty() && address > range.start {
                    rows.push(LineRow { address: range.start, line: 0, ..row });
                }
                rows.push(LineRow { address, ..row });
            }
        }
        rows
    }

    /// An empty `range` reaches to the next record.
    pub fn add_symbol(&mut self, name: &[u8], range: Range<u64>, takes_lines: bool) {
        let record = Record {
            start: range.start,
            size: range.end.saturating_sub(range.start).try_into().unwrap_or(u32::MAX),
            name: self.writer.tables.add_string(name),
            rows: if takes_lines && !range.is_empty() {
                self.loose_rows(&range)
            } else {
                Vec::new()
            },
            ..Record::default()
        };
        // Aliases of a symbol are no folded functions, whatever lines they have.
        self.entries.push(PendingRecord {
            detail: (0, 0),
            ..PendingRecord::new(&record, &mut self.writer)
        });
        self.summary.from_symbols += 1;
    }

    /// Gives each list of sites to the first function of its name.
    pub fn add_calls(&mut self, calls: DeclaredCalls) -> Result<()> {
        let by_name: HashMap<u64, usize> = self
            .entries
            .iter()
            .enumerate()
            .rev()
            .map(|(index, entry)| (entry.name, index))
            .collect();
        for (name, sites) in calls {
            let Some(&index) = by_name.get(&name) else {
                let name = self.writer.tables.string(name).as_bstr();
                return Err(Cause::Unsuitable(format!("the binary has no function '{name}'")));
            };
            let mut record = self.writer.load(&self.entries[index].stored)?;
            record.call_sites.extend(sites);
            record.is_leaf = record.call_sites.is_empty();
            self.entries[index] = PendingRecord::new(&record, &mut self.writer);
        }
        Ok(())
    }

    /// Fills the address table. With `merges`, functions that share a range all stay, in one record.
    pub fn finish(mut self, merges: bool, sections: &SectionMap) -> Result<(Writer, Summary)> {
        let mut entries = std::mem::take(&mut self.entries);
        entries.sort_by_key(|entry| (entry.range(), entry.detail));
        let mut groups = entries.chunk_by(|a, b| a.range() == b.range()).peekable();
        while let Some(group) = groups.next() {
            let described = &group[group.partition_point(|entry| !entry.has_debug_data())..];
            if described.len() > 1 {
                self.summary.repeated.push(group[0].stored.start);
            }
            let best = &group[group.len() - 1];
            let mut stored = match described {
                [_, _, ..] if merges => self.merge(described)?,
                [only] if only.is_unplaced => self.merge(described)?,
                _ => {
                    self.note_dropped(described, best);
                    best.stored.clone()
                }
            };
            if stored.size == 0 {
                match groups.peek() {
                    Some(next) if next[0].stored.start == stored.start => continue,
                    Some(_) => {}
                    None => stored = self.stretch(&stored, sections)?,
                }
            }
            let previous = self.writer.records().last();
            if previous.is_some_and(|previous| stored.start - previous.start < previous.size.into())
            {
                self.summary.notices.push(Notice::Overlap { start: stored.start, name: best.name });
            }
            self.writer.push(stored);
        }
        Ok((self.writer, self.summary))
    }

    /// Copies of one function, which every unit that uses an inline function may have, are no news.
    fn note_dropped(&mut self, described: &[PendingRecord], kept: &PendingRecord) {
        for dropped in described.iter().filter(|entry| entry.name != kept.name) {
            self.summary.notices.push(Notice::SharedRange {
                start: kept.stored.start,
                dropped: dropped.name,
                kept: kept.name,
            });
        }
    }

    fn merge(&mut self, group: &[PendingRecord]) -> Result<Stored> {
        let records =
            group.iter().map(|entry| self.writer.load(&entry.stored)).collect::<Result<_>>()?;
        let record = gsym::merge(records, &self.writer.tables).expect("a group is not empty");
        self.summary.merged += record.merged.len();
        Ok(self.writer.store(&record))
    }

    /// A last record without a size would answer for every address above it.
    fn stretch(&mut self, stored: &Stored, sections: &SectionMap) -> Result<Stored> {
        let mut record = self.writer.load(stored)?;
        if let Some(section) = sections.find(record.start) {
            record.size =
                (section.size - (record.start - section.address)).try_into().unwrap_or(u32::MAX);
        }
        Ok(self.writer.store(&record))
    }
}
