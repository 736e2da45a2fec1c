//! Finds the row for an address.
//!
//! One run of the program notes the sequences and a checkpoint every few rows. A look-up searches
//! the checkpoints and runs the program from there. That takes a sixth of the memory of all rows.
//! A table that is read all over and then dropped keeps every row, which spares the second run.

use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};

use crate::backend::dwarf::parse::line_program::{LineProgram, ProgramRow};
use crate::backend::spans::SpanMap;
use crate::model::error::Result;

const ROWS_PER_CHECKPOINT: u32 = 32;

/// All the rows of a program take about ten times its size.
const LARGEST_DENSE_PROGRAM: usize = 256 << 10;

/// Storing the rows of this many bytes of a program costs what running it for one look-up does.
const BYTES_PER_LOOKUP: usize = 128;

#[derive(Clone, Copy)]
struct Checkpoint {
    row: ProgramRow,
    /// Where the program goes on after `row`.
    offset: usize,
}

pub(crate) struct Sequence {
    pub range: Range<u64>,
    /// Where its opcodes start in the file's program.
    pub offset: usize,
    /// Where they end in the table's, which [`LineTable::trim`] may have shortened.
    end_offset: usize,
    checkpoints: Range<usize>,
}

#[derive(Default)]
pub(crate) struct LineTable {
    program: LineProgram,
    checkpoints: Vec<Checkpoint>,
    /// In the program's order.
    pub sequences: Vec<Sequence>,
    /// Some code has several sequences, as after identical code folding.
    pub overlaps: bool,
    spans: SpanMap,
    /// Every row is a checkpoint.
    is_dense: bool,
}

impl LineTable {
    /// Indexes the sequences that `keep` accepts. On an error, those before it are still there.
    pub fn new(program: LineProgram, keep: impl Fn(&Range<u64>) -> bool) -> (Self, Result<()>) {
        Self::for_lookups(0, program, keep)
    }

    /// Likewise, for a table that is dropped after `count` look-ups.
    pub fn for_lookups(
        count: usize,
        program: LineProgram,
        keep: impl Fn(&Range<u64>) -> bool,
    ) -> (Self, Result<()>) {
        let is_dense =
            program.memory() <= LARGEST_DENSE_PROGRAM.min(count.saturating_mul(BYTES_PER_LOOKUP));
        let spacing = if is_dense { 1 } else { ROWS_PER_CHECKPOINT };
        let (mut checkpoints, mut sequences) = (Vec::<Checkpoint>::new(), Vec::new());
        checkpoints.reserve(program.memory() / 3 / spacing as usize);
        let (mut first, mut start_offset) = (0, 0);
        let (mut last_address, mut last_offset, mut until_checkpoint) = (0, 0, 0);
        let result = program.run(
            0,
            ProgramRow::INITIAL,
            #[inline(always)]
            |row, is_end, offset| {
                // Addresses must not go back within a sequence. Where they do, start another.
                if is_end || row.address < last_address {
                    let end = row.address.max(last_address);
                    let range =
                        checkpoints.get(first).map_or(end, |checkpoint| checkpoint.row.address)
                            ..end;
                    if !range.is_empty() && keep(&range) {
                        let checkpoints = first..checkpoints.len();
                        first = checkpoints.end;
                        sequences.push(Sequence {
                            range,
                            offset: start_offset,
                            end_offset: last_offset,
                            checkpoints,
                        });
                    }
                    checkpoints.truncate(first);
                    (start_offset, last_address, until_checkpoint) = (offset, 0, 0);
                }
                if !is_end {
                    if until_checkpoint == 0 {
                        checkpoints.push(Checkpoint { row: *row, offset });
                        until_checkpoint = spacing;
                    }
                    until_checkpoint -= 1;
                    (last_address, last_offset) = (row.address, offset);
                }
                ControlFlow::Continue(())
            },
        );
        if !is_dense {
            checkpoints.shrink_to_fit();
        }

        // A later start wins, so that nothing long hides what lies inside it. Of sequences for the
        // same code, the first wins: it belongs to the function that a linker keeps when it folds.
        let mut spans: Vec<_> =
            sequences.iter().map(|sequence| sequence.range.clone()).zip(0..).collect();
        spans.sort_unstable_by_key(|(range, index)| (range.start, Reverse(*index)));
        let overlaps = spans.windows(2).any(|pair| pair[1].0.start < pair[0].0.end);
        (
            Self {
                program,
                checkpoints,
                sequences,
                overlaps,
                spans: SpanMap::new(spans),
                is_dense,
            },
            result,
        )
    }

    /// Frees the header, and the opcodes of the sequences that were not kept, such as a unit's own
    /// copies of inline functions. In ceph that is a tenth of the program.
    pub fn trim(&mut self) {
        let mut size = 0;
        let kept = self.sequences.iter_mut().map(|sequence| {
            let checkpoints = &mut self.checkpoints[sequence.checkpoints.clone()];
            let range = checkpoints[0].offset..sequence.end_offset;
            checkpoints.iter_mut().for_each(|it| it.offset = it.offset - range.start + size);
            size += range.len();
            sequence.end_offset = size;
            range
        });
        self.program.keep_only(kept);
    }

    /// Makes each sequence of `chosen`, given by its position, the one that is found in its range.
    pub fn prefer(&mut self, chosen: Vec<(Range<u64>, u32)>) {
        let known = self.spans.spans().map(|(range, index)| (range, index as u32));
        self.spans = SpanMap::new(known.chain(chosen));
    }

    /// The position of the sequence that starts at `offset` in the section.
    pub fn sequence_at(&self, offset: u64) -> Option<usize> {
        let offset = offset.checked_sub(self.program.start)?;
        self.sequences.binary_search_by_key(&offset, |sequence| sequence.offset as u64).ok()
    }

    /// For a function whose first bytes have no line.
    pub fn find_first_sequence(&self, range: &Range<u64>) -> Option<&Sequence> {
        Some(&self.sequences[self.spans.find_first(range)?])
    }

    /// The last row at or before `address`, which `sequence` covers.
    pub fn find_row(&self, sequence: &Sequence, address: u64) -> Option<ProgramRow> {
        let checkpoint = self.checkpoints_up_to(sequence, address).last()?;
        let mut found = checkpoint.row;
        self.visit_rows(sequence, checkpoint, address, |row| found = *row);
        Some(found)
    }

    /// The last row with a line, at or before `address` in its sequence.
    pub fn find_row_with_line(&self, address: u64) -> Option<ProgramRow> {
        let sequence = &self.sequences[self.spans.find(address)?];
        self.checkpoints_up_to(sequence, address).iter().rev().find_map(|checkpoint| {
            let (mut found, mut left) = (None, ROWS_PER_CHECKPOINT);
            self.try_visit_rows(sequence, checkpoint, address, |row| {
                found = Some(*row).filter(|row| row.line != 0).or(found);
                left -= 1;
                left > 0
            });
            found
        })
    }

    /// Visits, in order, the rows of `sequence` that are in force somewhere in `range`, and a few
    /// before them.
    pub fn for_each_row(
        &self,
        sequence: &Sequence,
        range: Range<u64>,
        visit: impl FnMut(&ProgramRow),
    ) {
        let passed = range
            .start
            .checked_sub(1)
            .map_or(0, |before| self.checkpoints_up_to(sequence, before).len());
        let ahead = &self.checkpoints[sequence.checkpoints.clone()][passed.saturating_sub(1)..];
        let last_address = range.end.saturating_sub(1);
        if self.is_dense {
            ahead
                .iter()
                .map(|it| &it.row)
                .take_while(|row| row.address <= last_address)
                .for_each(visit);
        } else {
            self.visit_rows(sequence, &ahead[0], last_address, visit);
        }
    }

    fn checkpoints_up_to(&self, sequence: &Sequence, address: u64) -> &[Checkpoint] {
        let checkpoints = &self.checkpoints[sequence.checkpoints.clone()];
        &checkpoints[..checkpoints.partition_point(|checkpoint| checkpoint.row.address <= address)]
    }

    #[inline(always)]
    fn visit_rows(
        &self,
        sequence: &Sequence,
        from: &Checkpoint,
        last_address: u64,
        mut visit: impl FnMut(&ProgramRow),
    ) {
        self.try_visit_rows(sequence, from, last_address, |row| {
            visit(row);
            true
        });
    }

    /// Visits rows from a checkpoint on, until `visit` returns false or they pass `last_address`.
    #[inline(always)]
    fn try_visit_rows(
        &self,
        sequence: &Sequence,
        from: &Checkpoint,
        last_address: u64,
        mut visit: impl FnMut(&ProgramRow) -> bool,
    ) {
        if from.row.address <= last_address && visit(&from.row) {
            // These opcodes have been run before, and any error was reported then.
            let _ = self.program.run(from.offset, from.row, |row, _, offset| {
                let goes_on =
                    offset <= sequence.end_offset && row.address <= last_address && visit(row);
                if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
        }
    }

    pub fn memory(&self) -> usize {
        self.program.memory()
            + size_of_val(&*self.checkpoints)
            + size_of_val(&*self.sequences)
            + self.spans.memory()
    }
}

/// Finds the rows at ascending addresses. Up to the next checkpoint, it reads on from the last.
pub(crate) struct RowFinder<'a> {
    lines: &'a LineTable,
    /// The sequence for the addresses up to `sequence_end`, and its checkpoints that lie ahead.
    sequence: Option<(&'a Sequence, &'a [Checkpoint])>,
    sequence_end: u64,
    row: Option<ProgramRow>,
    /// The row after `row`.
    next: Option<Checkpoint>,
}

impl<'a> RowFinder<'a> {
    pub fn new(lines: &'a LineTable) -> Self {
        Self { lines, sequence: None, sequence_end: 0, row: None, next: None }
    }

    /// An address up to which the last row that was found stays the same.
    #[inline]
    pub fn end(&self) -> u64 {
        let ahead = self.sequence.and_then(|(_, ahead)| ahead.first());
        self.next.iter().chain(ahead).fold(self.sequence_end, |end, it| end.min(it.row.address))
    }

    /// The last row at or before `address`, which must not be below the last one.
    #[inline]
    pub fn find(&mut self, address: u64) -> Option<ProgramRow> {
        let lines = self.lines;
        if address >= self.sequence_end {
            let (span, position) = lines.spans.find_stretch(address);
            let sequence = position.map(|position| &lines.sequences[position]);
            self.sequence = sequence
                .map(|sequence| (sequence, &lines.checkpoints[sequence.checkpoints.clone()]));
            (self.sequence_end, self.row, self.next) = (span.end, None, None);
        }
        let (sequence, ahead) = self.sequence.as_mut()?;
        let is_passed = |checkpoint: &Checkpoint| checkpoint.row.address <= address;
        if ahead.first().is_some_and(is_passed) {
            // The next address is seldom far, and far checkpoints are not in the processor's cache.
            let near = &ahead[..ahead.len().min(if lines.is_dense { 16 } else { 2 })];
            let passed = if near.last().is_some_and(is_passed) { *ahead } else { near }
                .partition_point(is_passed);
            (self.next, *ahead) = (Some(ahead[passed - 1]), &ahead[passed..]);
            if lines.is_dense {
                self.row = self.next.take().map(|it| it.row);
            }
        }
        if let Some(from) = self.next.take_if(|next| is_passed(next)) {
            let (mut found, mut next) = (from.row, None);
            // These opcodes have been run before, and any error was reported then.
            let _ = lines.program.run(from.offset, from.row, |&row, _, offset| {
                if offset <= sequence.end_offset && row.address <= address {
                    found = row;
                    return ControlFlow::Continue(());
                }
                next = (offset <= sequence.end_offset).then_some(Checkpoint { row, offset });
                ControlFlow::Break(())
            });
            (self.row, self.next) = (Some(found), next);
        }
        self.row
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use gimli::write::{self, Address, EndianVec, LineString};

    use super::*;

    /// Each sequence's start and number of rows. Those at 0 stand for discarded functions.
    const SEQUENCES: [(u64, u64); 6] =
        [(0, 9), (0x2000, 60), (0, 50), (0x1000, 1), (0x1010, 33), (0, 2)];

    /// Row `r` of a sequence covers four bytes, at line `start + r + 1`.
    fn program() -> LineProgram {
        let endian = gimli::RunTimeEndian::Little;
        let encoding =
            gimli::Encoding { format: gimli::Format::Dwarf32, version: 4, address_size: 8 };
        let name = || LineString::String(b"a".into());
        let mut program =
            write::LineProgram::new(encoding, Default::default(), name(), None, name(), None);
        for (start, rows) in SEQUENCES {
            program.begin_sequence(Some(Address::Constant(start)));
            for row in 0..rows {
                (program.row().address_offset, program.row().line) = (row * 4, start + row + 1);
                program.generate_row();
            }
            program.end_sequence(rows * 4);
        }
        let mut section = write::DebugLine(EndianVec::new(endian));
        program
            .write(&mut section, encoding, &mut Default::default(), &mut Default::default())
            .unwrap();
        let bytes = Bytes::from(section.0.into_vec());
        let parsed =
            gimli::DebugLine::new(&bytes, endian).program(gimli::DebugLineOffset(0), 8, None, None);
        LineProgram::new(parsed.unwrap().header(), &bytes, 0, endian)
    }

    #[test]
    fn a_table_has_its_rows_whether_it_is_dense_or_trimmed() {
        let line_at = |address: u64| {
            let mut live = SEQUENCES.into_iter().filter(|&(start, _)| start != 0);
            let (start, _) =
                live.find(|&(start, rows)| (start..start + rows * 4).contains(&address))?;
            Some((start + (address - start) / 4 + 1) as u32)
        };
        for (lookups, is_trimmed) in [(0, false), (0, true), (usize::MAX, false)] {
            let (mut table, _) =
                LineTable::for_lookups(lookups, program(), |range| range.start != 0);
            if is_trimmed {
                table.trim();
                assert!(table.program.memory() < program().memory() * 2 / 3);
            }
            for step in [1, 7, 90] {
                let mut finder = RowFinder::new(&table);
                for address in (0..0x2100).step_by(step) {
                    assert_eq!(finder.find(address).map(|row| row.line), line_at(address));
                }
            }
            for sequence in &table.sequences {
                let mut lines = Vec::new();
                table.for_each_row(sequence, sequence.range.clone(), |row| lines.push(row.line));
                assert!(
                    lines.into_iter().eq(sequence.range.clone().step_by(4).filter_map(line_at))
                );
            }
        }
    }
}
