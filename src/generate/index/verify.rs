//! Compares an index with what the `addr2line` crate reads in the DWARF.
//!
//! That reader shares only the decompression and relocation of sections with ours. It knows no
//! discriminators or declarations, so names, files, lines and columns are compared.

use std::ops::Range;
use std::sync::Arc;

use bstr::ByteSlice;
use bytes::Bytes;
use gimli::{Dwarf, EndianSlice, RunTimeEndian};

use crate::backend::spans::SpanMap;
use crate::binary::{Binary, Format, wasm};
use crate::format::index::Index;
use crate::model::error::{Cause, Result};
use crate::model::facts::{Frame, PathStyle, Query};
use crate::symbolize::module::Module;

type Reader<'a> = EndianSlice<'a, RunTimeEndian>;

/// The differences that are kept for showing.
const EXAMPLES: usize = 5;

#[derive(Default)]
pub(crate) struct Verdict {
    pub agreeing: usize,
    /// Addresses that the DWARF describes more than once, where readers may pick differently.
    pub ambiguous: usize,
    pub differing: usize,
    pub examples: Vec<String>,
}

/// A frame, as far as both readers know it.
#[derive(Debug, PartialEq, Eq)]
struct Plain {
    name: String,
    file: String,
    line: u32,
    column: u32,
}

/// `None` if `module` has no DWARF of its own to compare with.
pub(crate) fn verify(module: &Module, index: &Bytes) -> Result<Option<Verdict>> {
    let index = Index::parse(index)?;
    index.check_all()?;
    let debug = module.sources.debug();
    let Some(holder) = &debug.holder else {
        return Ok(None);
    };
    let load = |binary: &Binary| {
        gimli::DwarfSections::load(|id| {
            let is_read =
                ![gimli::SectionId::DebugLoc, gimli::SectionId::DebugLocLists].contains(&id);
            let section = binary.sections_named(id.name()).last().filter(|_| is_read);
            binary.section_data(section, &module.sources.search.budget)?.whole().cloned()
        })
    };
    let (sections, supplement) = (
        load(holder)?,
        debug
            .dwarf
            .as_ref()
            .and_then(|ours| ours.supplement())
            .map(|file| load(&file))
            .transpose()?,
    );
    let dwarf = Arc::new(
        sections.borrow_with_sup(supplement.as_ref(), |bytes| Reader::new(bytes, holder.endian)),
    );
    let survey = Survey::of(&dwarf)?;
    let context = addr2line::Context::from_arc_dwarf(dwarf)?;

    let (mut verdict, mut finder) = (Verdict::default(), index.finder(Query::default()));
    let origin = (holder.format == Format::WASM)
        .then(|| wasm::code_in_dwarf(module.binary()))
        .flatten()
        .map_or(0, |(origin, _)| origin);
    for &in_dwarf in &survey.addresses {
        let address = in_dwarf.saturating_add(origin);
        if !module.sources.sections.is_code(address) {
            continue;
        }
        let (mut theirs, is_split) = their_frames(&context, in_dwarf)?;
        let mut found: Vec<_> = finder.find(address)?.frames.iter().map(plain).collect();
        if is_split {
            // The functions are in other files, and only the lines are here.
            for frames in [&mut theirs, &mut found] {
                frames.truncate(1);
                frames.iter_mut().for_each(|frame| frame.name.clear());
            }
        }
        if theirs == found {
            verdict.agreeing += 1;
        } else if survey.overlaps.find(in_dwarf).is_some() {
            verdict.ambiguous += 1;
        } else {
            verdict.differing += 1;
            if verdict.examples.len() < EXAMPLES {
                verdict
                    .examples
                    .push(format!("{address:#x}: the index has {found:?}, the DWARF {theirs:?}"));
            }
        }
    }
    Ok(Some(verdict))
}

/// With whether the unit is a skeleton.
fn their_frames(
    context: &addr2line::Context<Reader<'_>>,
    address: u64,
) -> Result<(Vec<Plain>, bool)> {
    let (mut frames, mut found) = (context.find_frames(address).skip_all_loads()?, Vec::new());
    while let Some(frame) = frames.next()? {
        let location = frame.location.as_ref();
        found.push(Plain::new(
            frame.function.map_or(&[][..], |function| function.name.slice()),
            location.and_then(|location| location.file).unwrap_or_default().as_bytes(),
            location.and_then(|location| location.line).unwrap_or(0),
            location.and_then(|location| location.column).unwrap_or(0),
        ));
    }
    let unit = context.find_dwarf_and_unit(address).skip_all_loads();
    Ok((found, unit.is_some_and(|unit| unit.dwo_id.is_some())))
}

fn plain(frame: &Frame<'_>) -> Plain {
    let location = frame.location;
    Plain::new(
        frame.function.unwrap_or_default().best_name(),
        &location.file.to_vec(PathStyle::Full),
        location.line,
        location.column,
    )
}

impl Plain {
    fn new(name: &[u8], file: &[u8], line: u32, column: u32) -> Self {
        // The crate joins with backslashes under a Windows root, and has no column for line 0.
        let file = file.to_str_lossy().replace('\\', "/");
        Self {
            name: name.to_str_lossy().into_owned(),
            file,
            line,
            column: if line == 0 { 0 } else { column },
        }
    }
}

/// What gimli alone says about where to look.
struct Survey {
    /// Of every row, and of the start of every range of a function or an inline.
    addresses: Vec<u64>,
    overlaps: SpanMap,
}

impl Survey {
    fn of(dwarf: &Dwarf<Reader<'_>>) -> Result<Self> {
        let (mut addresses, mut sequences, mut overlaps) = (Vec::new(), Vec::new(), Vec::new());
        let mut headers = dwarf.units();
        while let Some(header) = headers.next()? {
            let unit = dwarf.unit(header)?;
            survey_scopes(dwarf, &unit, &mut addresses, &mut overlaps)?;
            let Some(program) =
                unit.line_program.filter(|_| unit.header.type_() != gimli::UnitType::Partial)
            else {
                continue;
            };
            let (mut rows, mut start) = (program.rows(), None);
            while let Some((_, row)) = rows.next_row()? {
                if row.end_sequence() {
                    sequences.extend(start.take().map(|start| start..row.address()));
                } else {
                    start.get_or_insert(row.address());
                    addresses.push(row.address());
                }
            }
        }
        addresses.sort_unstable();
        addresses.dedup();
        find_overlaps(&mut sequences, &mut overlaps);
        Ok(Self { addresses, overlaps: SpanMap::new(overlaps.into_iter().map(|range| (range, 0))) })
    }
}

/// Notes where functions, or inlines of one depth, start and where they overlap.
fn survey_scopes(
    dwarf: &Dwarf<Reader<'_>>,
    unit: &gimli::Unit<Reader<'_>>,
    addresses: &mut Vec<u64>,
    overlaps: &mut Vec<Range<u64>>,
) -> Result<()> {
    let (mut levels, mut open) = (Vec::<Vec<Range<u64>>>::new(), Vec::new());
    let mut entries = unit.entries();
    while let Some(entry) = entries.next_dfs()? {
        while open.pop_if(|&mut (depth, _)| depth >= entry.depth()).is_some() {}
        let level = match entry.tag() {
            gimli::DW_TAG_subprogram => 0,
            gimli::DW_TAG_inlined_subroutine => open.last().map_or(0, |(_, level)| level + 1),
            _ => continue,
        };
        open.push((entry.depth(), level));
        levels.resize_with(levels.len().max(level + 1), Vec::new);
        let mut ranges = dwarf.die_ranges(unit, entry).map_err(Cause::from)?;
        while let Some(range) = ranges.next()? {
            addresses.push(range.begin);
            levels[level].push(range.begin..range.end);
        }
    }
    levels.iter_mut().for_each(|ranges| find_overlaps(ranges, overlaps));
    Ok(())
}

fn find_overlaps(ranges: &mut [Range<u64>], overlaps: &mut Vec<Range<u64>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    let mut end = 0;
    for range in ranges {
        if range.start < end {
            overlaps.push(range.start..range.end.min(end));
        }
        end = end.max(range.end);
    }
}
