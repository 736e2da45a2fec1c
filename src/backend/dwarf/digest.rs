//! What look-ups need of one unit. It is a small part of the unit's size, and does not point into
//! it, so the unit's bytes can be dropped.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;

use super::code_map::CodeMap;
use super::context::Context;
use super::declarations::Declarations;
use super::files::{Files, read_line_table};
use super::folding::own_sequences;
use super::functions::{Functions, Subprogram};
use super::lines::{Lines, Sequence};
use super::referenced::UnitCache;
use super::unit::Unit;
use crate::backend::spans::SpanMap;
use crate::facts::{Frame, Frames, Location, Query};
use crate::memory::Charge;

pub(super) struct Digest {
    /// That of the unit which holds the functions.
    pub context: Context,
    pub files: Files,
    pub lines: Lines,
    pub functions: Functions,
    charge: Charge,
}

impl Digest {
    /// `split` is the other half of `unit`, if that is a skeleton, and `units` are those of the file
    /// that holds `unit`. Only live ranges that `is_wanted` accepts are kept.
    pub fn new(
        unit: &Unit,
        split: Option<&Unit>,
        units: &Arc<UnitCache>,
        code: &CodeMap,
        is_wanted: &dyn Fn(&Range<u64>) -> bool,
    ) -> Self {
        let keep = |range: &Range<u64>| code.may_be_live(range) && is_wanted(range);
        let full = split.unwrap_or(unit);
        let units = split.map_or_else(
            || units.clone(),
            |split| UnitCache::new(split.context.sections.clone()),
        );
        let mut impostors = HashSet::default();
        let functions = Functions::read(full, Declarations::new(full, units), &mut |range| {
            if code.is_impostor(range) {
                impostors.insert(range.clone());
                return false;
            }
            keep(range)
        });

        let sections = &unit.context.sections;
        let (files, program) = read_line_table(unit);
        let (mut lines, result) = Lines::new(program, |range| {
            keep(range) && !(range.start == 0 && impostors.contains(range))
        });
        sections.or_warn_at(
            unit.offset,
            result.map_err(|cause| cause.within("line table")),
        );

        if lines.overlaps {
            lines.prefer(own_sequences(full, &functions, &lines, &files));
        }

        let charge = sections
            .budget
            .charge(size_of::<Self>() + files.memory() + lines.memory() + functions.memory());
        Self {
            context: full.context.clone(),
            files,
            lines,
            functions,
            charge,
        }
    }

    /// Appends the frames at `address`, innermost first; none on a miss.
    pub fn find_frames<'a>(&'a self, address: u64, query: Query, frames: &mut Frames<'a>) {
        self.frames_in(
            self.functions.find(address),
            self.lines.find_sequence(address),
            address,
            query,
            frames,
        );
    }

    /// Likewise, in a given function and sequence.
    pub fn frames_in<'a>(
        &'a self,
        function: Option<&'a Subprogram>,
        sequence: Option<&Sequence>,
        address: u64,
        query: Query,
        frames: &mut Frames<'a>,
    ) {
        let mut row = sequence.and_then(|sequence| self.lines.find_row(sequence, address));
        let mut frame = Frame::default();
        if query.skip_line_zero
            && row.is_some_and(|row| row.line == 0)
            && let Some(earlier) =
                sequence.and_then(|sequence| self.lines.find_row_with_line(sequence, address))
        {
            (row, frame.approximate) = (Some(earlier), true);
        }
        if let Some(row) = row {
            let file = self.files.get(row.file);
            frame.location = Location {
                file,
                line: row.line,
                column: row.column,
                discriminator: row.discriminator,
            };
        }
        let Some(function) = function else {
            return frames.extend(row.map(|_| frame));
        };

        let named = |declaration| Some(self.functions.declarations.get(declaration, &self.files));
        let mut next = if function.inlines.is_empty() {
            None
        } else {
            self.innermost(function).find(address)
        };
        while let Some(inline) = next.map(|position| &function.inlines[position]) {
            frames.push(Frame {
                function: named(inline.declaration),
                start: inline.code.start(),
                ..frame
            });
            frame.approximate = false;
            frame.location = Location {
                file: self.files.get(inline.call_file),
                line: inline.call_line,
                column: inline.call_column,
                discriminator: inline.call_discriminator,
            };
            next = (inline.parent as usize).checked_sub(1);
        }
        frames.push(Frame {
            function: named(function.declaration),
            start: function.code.start(),
            ..frame
        });
    }

    fn innermost<'a>(&self, function: &'a Subprogram) -> &'a SpanMap {
        function.innermost(&self.context, |size| self.charge.add(size))
    }

    /// Every address at which the frames may change.
    pub fn boundaries(&self) -> Vec<u64> {
        let mut boundaries: Vec<_> = self.functions.spans.boundaries().collect();
        for function in &self.functions.list {
            boundaries.extend(self.innermost(function).boundaries());
        }
        for sequence in &self.lines.sequences {
            self.lines
                .for_each_row(sequence, sequence.range.clone(), |row| {
                    boundaries.push(row.address)
                });
            boundaries.push(sequence.range.end);
        }
        boundaries
    }
}
