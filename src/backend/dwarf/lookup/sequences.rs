//! Finds a function's own line sequence where several cover its code.
//!
//! A linker that folds identical functions points all their sequences at the one copy. Nothing in
//! DWARF ties a sequence to a function, except an attribute that clang writes on request. Failing
//! that, a function's sequence is the one with lines soonest after the declarations of the function
//! and of those inlined into it.

use std::ops::Range;

use foldhash::HashMap;
use gimli::DwAt;

use super::declarations::Declarations;
use super::functions::{Functions, Subprogram};
use super::lines::LineTable;
use crate::backend::dwarf::parse::files::Files;
use crate::backend::dwarf::parse::unit::Unit;
use crate::model::facts::SourceFile;

/// The offset of the function's sequence in `.debug_line`.
const DW_AT_LLVM_STMT_SEQUENCE: DwAt = DwAt(0x3e0c);

/// The instances of a template share their lines. So many of them are told apart by their inlines.
const TIES_COMPARED: usize = 64;

/// Real overlaps are read about once each. Damaged ones could make the work quadratic.
const WORK_PER_PROGRAM_BYTE: usize = 16;

/// A line in a file, known by its base name: one file has several numbers, and under link-time
/// optimisation several paths.
pub(crate) type SourcePlace<'a> = (&'a [u8], u32);

pub(crate) fn place(file: SourceFile<'_>, line: u32) -> SourcePlace<'_> {
    (file.name.rsplit(|&byte| byte == b'/').next().unwrap_or_default(), line)
}

/// The sequences that cover one range.
#[derive(Default)]
struct Rivals<'a> {
    /// In the program's order, each with its places, ascending.
    sequences: Vec<(usize, Vec<SourcePlace<'a>>)>,
    /// The places of all, ascending, each with its position in `sequences`.
    places: Vec<(SourcePlace<'a>, usize)>,
}

pub(crate) struct Matcher<'a> {
    unit: &'a Unit,
    lines: &'a LineTable,
    files: &'a Files,
    /// The sequences by start, each with the greatest end so far.
    by_start: Vec<(usize, u64)>,
    rivals: HashMap<Range<u64>, Rivals<'a>>,
    work_left: usize,
}

impl<'a> Matcher<'a> {
    pub fn new(unit: &'a Unit, lines: &'a LineTable, files: &'a Files) -> Self {
        let mut by_start: Vec<_> = (0..lines.sequences.len()).map(|index| (index, 0)).collect();
        by_start.sort_by_key(|&(index, _)| lines.sequences[index].range.start);
        let mut end = 0;
        for (index, reach) in &mut by_start {
            end = end.max(lines.sequences[*index].range.end);
            *reach = end;
        }
        let work_left = lines.memory().saturating_mul(WORK_PER_PROGRAM_BYTE);
        Self { unit, lines, files, by_start, rivals: HashMap::default(), work_left }
    }

    /// The position of the sequence that holds the lines of `function` in `range`.
    pub fn find_sequence(
        &mut self,
        function: &Subprogram,
        declarations: &Declarations,
        range: &Range<u64>,
    ) -> Option<usize> {
        if !self.rivals.contains_key(range) {
            let rivals = self.read_rivals(range);
            self.rivals.insert(range.clone(), rivals);
        }
        let rivals = &self.rivals[range];
        let (first, _) = rivals.sequences.first()?;
        if rivals.sequences.len() == 1 {
            return Some(*first);
        }
        let stated = self
            .stated_sequence(function)
            .filter(|&index| self.lines.sequences[index].range.contains(&range.start));
        let declared = |number| {
            let function = declarations.get(number, self.files);
            place(function.declaration_file, function.declaration_line)
        };
        stated.or_else(|| {
            // In the list, an inline's first child comes right after it.
            let inlines = &function.inlines;
            let has_children = |position: usize| {
                inlines.get(position + 1).is_some_and(|next| next.parent as usize == position + 1)
            };
            let leaves = (0..inlines.len()).filter(|&position| !has_children(position));
            let leaves: Vec<_> =
                leaves.map(|position| declared(inlines[position].declaration)).collect();
            rivals.find_nearest(declared(function.declaration), &leaves).or(Some(*first))
        })
    }

    fn stated_sequence(&self, function: &Subprogram) -> Option<usize> {
        let mut entries = self.unit.entries_at(function.offset);
        let (abbreviation, mut stated) = (entries.next().ok()??, None);
        entries.read_attributes(abbreviation, |name, value| {
            if name == DW_AT_LLVM_STMT_SEQUENCE {
                stated = value.number();
            }
        });
        self.lines.sequence_at(stated?)
    }

    fn read_rivals(&mut self, range: &Range<u64>) -> Rivals<'a> {
        let sequences = &self.lines.sequences;
        let before = &self.by_start[..self
            .by_start
            .partition_point(|&(index, _)| sequences[index].range.start <= range.start)];
        let mut rivals = Rivals::default();
        for &(index, _) in
            before.iter().rev().take_while(|(_, reach)| *reach > range.start).take(self.work_left)
        {
            self.work_left -= 1;
            if sequences[index].range.contains(&range.start) {
                rivals.sequences.push((index, Vec::new()));
            }
        }
        if rivals.sequences.len() < 2 {
            return rivals;
        }
        rivals.sequences.sort_unstable();
        for (position, (index, places)) in rivals.sequences.iter_mut().enumerate() {
            if self.work_left > 0 {
                self.lines.for_each_row(&sequences[*index], range.clone(), |row| {
                    if row.address >= range.start {
                        places.push(place(self.files.get(row.file), row.line));
                    }
                });
            }
            self.work_left = self.work_left.saturating_sub(places.len());
            places.sort_unstable();
            places.dedup();
            rivals.places.extend(places.iter().map(|&place| (place, position)));
        }
        rivals.places.sort_unstable();
        rivals
    }
}

impl Rivals<'_> {
    /// The sequence with lines nearest to the declarations of a function's innermost inlines, which
    /// may have all its code; then nearest to its own; then the shortest, since a function that
    /// inlined this one has more lines.
    fn find_nearest(&self, own: SourcePlace<'_>, leaves: &[SourcePlace<'_>]) -> Option<usize> {
        let nearest_to = |declared: SourcePlace<'_>| {
            let after = &self.places[self.places.partition_point(|&(place, _)| place < declared)..];
            let nearest =
                after.first().map(|&(place, _)| place).filter(|(file, _)| *file == declared.0);
            after.iter().take_while(move |&&(place, _)| Some(place) == nearest).take(TIES_COMPARED)
        };
        let likely = nearest_to(own)
            .chain(leaves.iter().flat_map(|&leaf| nearest_to(leaf)).take(TIES_COMPARED));
        let best =
            likely.map(|&(_, position)| &self.sequences[position]).min_by_key(|(index, places)| {
                let distance = |declared: SourcePlace<'_>| match places
                    .get(places.partition_point(|&place| place < declared))
                {
                    Some(&(file, line)) if file == declared.0 => u64::from(line - declared.1),
                    _ => u32::MAX.into(),
                };
                (
                    leaves.iter().copied().map(distance).sum::<u64>(),
                    distance(own),
                    places.len(),
                    *index,
                )
            });
        best.map(|&(index, _)| index)
    }
}

/// For the code of each function that look-ups find, the position of that function's sequence.
pub(crate) fn own_sequences(
    unit: &Unit,
    functions: &Functions,
    lines: &LineTable,
    files: &Files,
) -> Vec<(Range<u64>, u32)> {
    let mut matcher = Matcher::new(unit, lines, files);
    let with_sequence = |(range, function): (Range<u64>, usize)| {
        let sequence =
            matcher.find_sequence(&functions.list[function], &functions.declarations, &range)?;
        Some((range.start..range.end.min(lines.sequences[sequence].range.end), sequence as u32))
    };
    functions.spans.spans().filter_map(with_sequence).collect()
}
