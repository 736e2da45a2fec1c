//! Recovers the functions that lld folded away.
//!
//! lld sets every address in such a function's entries to 0, as it does for one that it discards.
//! But the function keeps its symbol and its line sequence, at the address of the surviving copy.
//! So a sequence that no live function accounts for is looked for among the dead ones, by size and
//! by the symbols at its start.

use std::ops::Range;

use foldhash::HashMap;

use super::builder::{Builder, NameOffsets, root};
use crate::backend::aliases::{Aliases, is_symbol_of, stem};
use crate::backend::dwarf::lookup::code_map::CodeMap;
use crate::backend::dwarf::lookup::declarations::Declarations;
use crate::backend::dwarf::lookup::functions::{Functions, Subprogram};
use crate::backend::dwarf::lookup::sequences::{SourcePlace, place};
use crate::format::gsym::{InlineNode, InlineRanges, Record, UNPLACED};

/// Appends a record for each folded function of the unit, whose live functions are in `records`.
pub(super) fn recover(
    builder: &mut Builder<'_>,
    code: &CodeMap,
    aliases: Aliases<'_>,
    is_wanted: &dyn Fn(&Range<u64>) -> bool,
    records: &mut Vec<Record>,
) {
    let mut vacancies = find_vacancies(builder, records);
    vacancies.retain(|(range, _)| is_wanted(range));
    let vacancies: Vec<_> = vacancies
        .into_iter()
        .map(|(range, count)| (aliases(range.start), range, count))
        .filter(|(symbols, ..)| symbols.len() > 1)
        .collect();
    if vacancies.is_empty() {
        return;
    }
    let (unit, digest) = (builder.unit, builder.digest);
    let declarations = Declarations::new(unit, builder.root.units.clone());
    let dead = Functions::read(unit, declarations, &mut |range| !code.is_live(range));
    let declared =
        |function: &Subprogram| dead.declarations.get(function.declaration, &digest.files);

    // By size and by the stem of the name. That of a function without a linkage name is unknown.
    let mut index = HashMap::<(u64, Vec<u8>), Vec<usize>>::default();
    for (position, function) in dead.list.iter().enumerate() {
        let function_name = declared(function);
        let is_exact = !function_name.linkage_name.is_empty() || function_name.links_by_name;
        let name = if is_exact { stem(function_name.best_name()) } else { Vec::new() };
        let _reported_by_the_walk = digest.context.for_each_range(function.code, |range| {
            index.entry((range.end - range.start, name.clone())).or_default().push(position);
        });
    }

    let mut names = NameOffsets::new(&dead.declarations);
    for (symbols, range, count) in vacancies {
        let mut found = Vec::new();
        for symbol in &symbols {
            let same_size = [stem(symbol.name), Vec::new()]
                .map(|name| index.get(&(range.end - range.start, name)));
            let positions = same_size.into_iter().flatten().flatten();
            found.extend(
                positions
                    .filter(|&&position| is_symbol_of(symbol.name, &declared(&dead.list[position])))
                    .copied(),
            );
        }
        found.sort_unstable();
        found.dedup();
        let mut recovered: Vec<_> = found
            .into_iter()
            .filter_map(|position| rebuild(builder, &dead.list[position], &mut names, &range))
            .collect();
        // The unit's discarded copy of an inline function also matches, but has no lines here.
        recovered.sort_by_key(|&(distance, _)| distance);
        records.extend(recovered.into_iter().take(count).map(|(_, record)| record));
    }
}

/// The ranges that have more sequences than live functions, and how many more.
fn find_vacancies(builder: &Builder<'_>, live: &[Record]) -> Vec<(Range<u64>, usize)> {
    let mut counts = HashMap::<Range<u64>, usize>::default();
    for sequence in &builder.digest.lines.sequences {
        *counts.entry(sequence.range.clone()).or_default() += 1;
    }
    for record in live {
        if let Some(count) = counts.get_mut(&(record.start..record.start + u64::from(record.size)))
        {
            *count = count.saturating_sub(1);
        }
    }
    let mut vacancies: Vec<_> = counts.into_iter().filter(|&(_, count)| count > 0).collect();
    vacancies.sort_unstable_by_key(|(range, _)| (range.start, range.end));
    vacancies
}

/// The record of `function` in `range`, and how far its nearest line is from its declaration.
fn rebuild(
    builder: &mut Builder<'_>,
    function: &Subprogram,
    names: &mut NameOffsets<'_>,
    range: &Range<u64>,
) -> Option<(u32, Record)> {
    let mut record = builder.start_record(function, names, range)?;
    let (declarations, files) = (names.declarations, &builder.digest.files);
    let numbers = [function.declaration]
        .into_iter()
        .chain(function.inlines.iter().map(|inline| inline.declaration));
    let declared: Vec<SourcePlace<'_>> = numbers
        .map(|number| declarations.get(number, files))
        .map(|function| place(function.declaration_file, function.declaration_line))
        .collect();
    let sizes: Vec<u64> = function
        .inlines
        .iter()
        .map(|inline| size_of_ranges(&builder.ranges(inline.code)))
        .collect();

    let tables = &builder.tables;
    let places: Vec<SourcePlace<'_>> = record
        .rows
        .iter()
        .map(|row| (tables.string(tables.file_name(row.file)), row.line))
        .collect();
    let distances = places
        .iter()
        .filter(|(file, _)| *file == declared[0].0)
        .filter_map(|(_, line)| line.checked_sub(declared[0].1));
    let distance = distances.min().unwrap_or(u32::MAX);

    let ranges = ranges_from_rows(function, &record, &places, &declared);
    record.inlines = if ranges.iter().map(|ranges| size_of_ranges(ranges)).eq(sizes.iter().copied())
    {
        builder.inlines(function, names, &record, &ranges)
    } else {
        unplaced_inlines(builder, function, names, &record, &sizes)
    };
    record.call_sites = builder.call_sites(function);
    record.call_sites.iter_mut().for_each(|site| site.return_offset = UNPLACED);
    Some((distance, record))
}

fn size_of_ranges(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().fold(0, |size, range| size.saturating_add(range.end - range.start))
}

/// A guess at the ranges of each inline, to be checked against its size, which lld leaves alone:
/// a row belongs to the function that is declared last before its line. `declared` starts with
/// `function` itself, and `places` are those of the record's rows.
fn ranges_from_rows(
    function: &Subprogram,
    record: &Record,
    places: &[SourcePlace<'_>],
    declared: &[SourcePlace<'_>],
) -> Vec<InlineRanges> {
    let mut scopes: Vec<_> = declared.iter().copied().zip(0_usize..).collect();
    scopes.sort_unstable();
    let mut ranges = vec![InlineRanges::new(); function.inlines.len()];
    let ends = record
        .rows
        .iter()
        .skip(1)
        .map(|row| row.address)
        .chain([record.start + u64::from(record.size)]);
    for ((row, end), place) in
        record.rows.iter().zip(ends).zip(places).filter(|((row, end), _)| row.address < *end)
    {
        let before = scopes[..scopes.partition_point(|(declared, _)| declared <= place)].last();
        let mut scope =
            before.filter(|((file, _), _)| *file == place.0).map_or(0, |&(_, scope)| scope);
        while let Some(position) = scope.checked_sub(1) {
            match ranges[position].last_mut() {
                Some(last) if last.end == row.address => last.end = end,
                _ => ranges[position].push(row.address..end),
            }
            scope = function.inlines[position].parent as usize;
        }
    }
    ranges
}

/// The tree with sizes in place of ranges, for [`crate::format::gsym::merge`] to place.
fn unplaced_inlines(
    builder: &mut Builder<'_>,
    function: &Subprogram,
    names: &mut NameOffsets<'_>,
    record: &Record,
    sizes: &[u64],
) -> Vec<InlineNode> {
    let mut nodes = vec![root(record, 0)];
    // That of the root and of each inline, if it is kept.
    let mut depths = vec![Some(0)];
    for (inline, &size) in function.inlines.iter().zip(sizes) {
        let parent = depths[inline.parent as usize];
        // GCC describes inlines that left no code, which a live function's record omits. Before
        // DWARF 5, a range list that lld has erased looks the same.
        let is_erased = builder.unit.context.encoding.version < 5 && inline.code.span().is_none();
        let depth = parent.filter(|_| size > 0 || is_erased).map(|depth| depth + 1);
        depths.push(depth);
        if let Some(depth) = depth {
            let range = record.start..record.start + size.min(record.size.into());
            nodes.push(InlineNode {
                depth,
                ranges: [range].into(),
                call: builder.call(inline, names),
            });
        }
    }
    if nodes.len() == 1 { Vec::new() } else { nodes }
}
