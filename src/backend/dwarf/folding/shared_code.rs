//! The code that several line sequences cover, found by one pass over `.debug_line`.
//!
//! That is the one trace of folding that every linker leaves: lld erases a folded function's
//! address everywhere else, even in the ranges of its unit.

use std::ops::Range;
use std::sync::Arc;

use gimli::{DebugLine, DebugLineOffset};

use crate::backend::dwarf::lookup::code_map::CodeMap;
use crate::backend::dwarf::lookup::lines::LineTable;
use crate::backend::dwarf::parse::line_program::LineProgram;
use crate::backend::dwarf::parse::sections::{Id, Sections};
use crate::binary::{Binary, Format};
use crate::runtime::memory::Charge;
use crate::runtime::workers;

/// From this size on, the line programs take longer to run than threads to start.
const WORTH_THREADS: u64 = 256 << 10;

/// Whether the linker, as far as the file names it, is one that can fold. GNU ld cannot.
pub(crate) fn may_be_folded(binary: &Binary) -> bool {
    let names_folder = |comment: &[u8]| {
        ["LLD", "mold"].iter().any(|name| memchr::memmem::find(comment, name.as_bytes()).is_some())
    };
    !binary.is_relocatable
        && (binary.format != Format::ELF
            || binary.find_section(".note.gnu.gold-version").is_some()
            || binary.find_stored(".comment").is_none_or(|comment| names_folder(comment.bytes())))
}

#[derive(Clone)]
pub(crate) struct Claim {
    pub range: Range<u64>,
    /// The greatest end of the claims up to this one.
    reach: u64,
    /// The offset of the line program.
    pub program: u64,
    pub first_line: u32,
}

pub(crate) struct SharedCode {
    /// The sequences that overlap another, by start.
    claims: Vec<Claim>,
    _charge: Charge,
}

impl SharedCode {
    pub fn read(sections: &Arc<Sections>, code: &CodeMap) -> Self {
        let mut all = read_claims(sections, code);
        all.sort_by_key(|claim| (claim.range.start, claim.program));

        let (mut claims, mut reach) = (Vec::new(), 0);
        for (index, claim) in all.iter().enumerate() {
            if claim.range.start < reach
                || all.get(index + 1).is_some_and(|next| next.range.start < claim.range.end)
            {
                reach = reach.max(claim.range.end);
                claims.push(Claim { reach, ..claim.clone() });
            }
        }
        Self { _charge: sections.budget.charge(size_of_val(&*claims)), claims }
    }

    /// The sequences that cover `address`, if they overlap others.
    pub fn claims_at(&self, address: u64) -> impl Iterator<Item = &Claim> {
        let before =
            &self.claims[..self.claims.partition_point(|claim| claim.range.start <= address)];
        before
            .iter()
            .rev()
            .take_while(move |claim| claim.reach > address)
            .filter(move |claim| claim.range.contains(&address))
    }
}

/// Damage is reported when a look-up needs the unit that has it.
fn read_claims(sections: &Sections, code: &CodeMap) -> Vec<Claim> {
    let end = sections.data(Id::Line).map_or(0, |lines| lines.size());
    let threads = if end < WORTH_THREADS { 1 } else { workers::count() };
    sections.collect_from_each(Id::Line, threads, |claims, offset, bytes| {
        let table = DebugLine::new(&bytes, sections.endian());
        let Ok(program) =
            table.program(DebugLineOffset(0), sections.binary.address_size, None, None)
        else {
            return;
        };
        let program = LineProgram::new(program.header(), &bytes, offset, sections.endian());
        let (lines, _) = LineTable::new(program, |range| range.start != 0 && code.is_live(range));
        claims.extend(lines.sequences.iter().map(|sequence| Claim {
            range: sequence.range.clone(),
            reach: 0,
            program: offset,
            first_line: lines.find_row(sequence, sequence.range.start).map_or(0, |row| row.line),
        }));
    })
}
