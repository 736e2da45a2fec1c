//! The functions, inlined calls and lines that one object file gave to a PDB.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use pdb::{
    AddressMap, FallibleIterator, IdIndex, LineInfo, LineProgram, ModuleInfo,
    PdbInternalSectionOffset, StringRef, SymbolData, SymbolIndex,
};

use crate::backend::spans::SpanMap;
use crate::runtime::limits::INLINE_DEPTH;

/// Line numbers that only tell a debugger to step over or into the code.
const STEPPING_MARKERS: [u32; 2] = [0xfe_efee, 0xf0_0f00];

pub(super) struct Procedure {
    pub code: Range<u64>,
    /// Where the function starts, which is elsewhere if this is its cold part.
    pub entry: u32,
    pub name: Box<[u8]>,
}

#[derive(Clone, Copy)]
pub(super) struct PdbRow {
    pub file: StringRef,
    pub line: u32,
    pub column: u32,
}

/// Rows by address.
#[derive(Default)]
pub(super) struct LineSpans {
    rows: Vec<PdbRow>,
    spans: SpanMap,
}

impl LineSpans {
    fn parse(
        mut lines: impl FallibleIterator<Item = LineInfo, Error = pdb::Error>,
        program: &LineProgram<'_>,
        map: &AddressMap<'_>,
        keeps_empty_row: impl Fn(u64) -> bool,
    ) -> pdb::Result<(Self, Vec<Range<u64>>)> {
        let (mut rows, mut ranges) = (Vec::new(), Vec::new());
        while let Some(line) = lines.next()? {
            let Some(range) = line.length.and_then(|length| range_of(line.offset, length, map))
            else {
                continue;
            };
            let is_kept = range.is_empty() && keeps_empty_row(range.start);
            ranges.push(range.start..range.end + u64::from(is_kept));
            rows.push(PdbRow {
                file: program.get_file_info(line.file_index)?.name,
                line: if STEPPING_MARKERS.contains(&line.line_start) { 0 } else { line.line_start },
                column: line.column_start.unwrap_or(0),
            });
        }
        Ok((Self { spans: first_wins(&ranges), rows }, ranges))
    }

    pub fn find(&self, address: u64) -> Option<PdbRow> {
        Some(self.rows[self.spans.find(address)?])
    }

    fn memory(&self) -> usize {
        size_of_val(&*self.rows) + self.spans.memory()
    }
}

/// Of functions that the linker folded, the first gives both the name and the lines.
fn first_wins(ranges: &[Range<u64>]) -> SpanMap {
    SpanMap::new(ranges.iter().cloned().zip(0..ranges.len() as u32).rev())
}

/// An inlined call. Where it calls another, its own line is that of the call.
pub(super) struct InlineSite {
    pub function: IdIndex,
    pub parent: Option<usize>,
    pub lines: LineSpans,
}

#[derive(Default)]
pub(super) struct Compiland {
    procedures: Vec<Procedure>,
    procedure_spans: SpanMap,
    pub lines: LineSpans,
    pub inlines: Vec<InlineSite>,
    pub innermost: SpanMap,
}

impl Compiland {
    pub fn parse(info: &ModuleInfo<'_>, map: &AddressMap<'_>) -> pdb::Result<Self> {
        let program = info.line_program()?;
        let inlinees: HashMap<_, _> =
            info.inlinees()?.map(|inlinee| Ok((inlinee.index(), inlinee))).collect()?;
        let (mut inlines, mut spans) = (Vec::new(), Vec::new());
        // The calls around the current record, each with the record that ends it.
        let mut open: Vec<(SymbolIndex, usize)> = Vec::new();
        let procedures = read_procedures(info, map, |procedure, index, site| {
            open.truncate(open.partition_point(|&(end, _)| end > index));
            let Some(inlinee) = inlinees.get(&site.inlinee).filter(|_| open.len() < INLINE_DEPTH)
            else {
                return Ok(());
            };
            let (lines, ranges) =
                LineSpans::parse(inlinee.lines(procedure, site), &program, map, |_| false)?;
            spans.extend(ranges.into_iter().map(|range| (range, inlines.len() as u32)));
            let parent = open.last().map(|&(_, parent)| parent);
            open.push((site.end, inlines.len()));
            inlines.push(InlineSite { function: site.inlinee, parent, lines });
            Ok(())
        })?;
        let ranges: Vec<_> = procedures.iter().map(|procedure| procedure.code.clone()).collect();
        // Of several rows at one address, LLVM gives the first for that address alone. A row at
        // the end of a function is not about the next one.
        let ends: HashSet<_> = ranges.iter().map(|range| range.end).collect();
        Ok(Self {
            procedure_spans: first_wins(&ranges),
            procedures,
            lines: LineSpans::parse(program.lines(), &program, map, |address| {
                !ends.contains(&address)
            })?
            .0,
            inlines,
            innermost: SpanMap::new(spans),
        })
    }

    pub fn find_procedure(&self, address: u64) -> Option<&Procedure> {
        Some(&self.procedures[self.procedure_spans.find(address)?])
    }

    pub fn boundaries(&self) -> impl Iterator<Item = u64> {
        let lines = self.inlines.iter().map(|inline| &inline.lines).chain([&self.lines]);
        self.procedure_spans.boundaries().chain(lines.flat_map(|lines| lines.spans.boundaries()))
    }

    pub fn memory(&self) -> usize {
        let names: usize = self.procedures.iter().map(|procedure| procedure.name.len()).sum();
        let inlines: usize =
            self.inlines.iter().map(|inline| size_of::<InlineSite>() + inline.lines.memory()).sum();
        let spans = self.procedure_spans.memory() + self.innermost.memory();
        size_of_val(&*self.procedures) + names + inlines + spans + self.lines.memory()
    }
}

/// `on_inline` gets the start of the procedure, and the position and record of a call inlined into it.
pub(super) fn read_procedures(
    info: &ModuleInfo<'_>,
    map: &AddressMap<'_>,
    mut on_inline: impl FnMut(
        PdbInternalSectionOffset,
        SymbolIndex,
        &pdb::InlineSiteSymbol<'_>,
    ) -> pdb::Result<()>,
) -> pdb::Result<Vec<Procedure>> {
    let mut procedures: Vec<Procedure> = Vec::new();
    let mut by_start = HashMap::default();
    let mut current = None;
    let mut symbols = info.symbols()?;
    while let Some(symbol) = symbols.next()? {
        if !symbol.starts_scope() {
            continue;
        }
        let (start, size, parent, name) = match symbol.parse() {
            Ok(SymbolData::Procedure(procedure)) => {
                (procedure.offset, procedure.len, procedure.offset, Some(procedure.name))
            }
            Ok(SymbolData::Thunk(thunk)) => {
                (thunk.offset, thunk.len.into(), thunk.offset, Some(thunk.name))
            }
            Ok(SymbolData::SeparatedCode(code)) => (
                code.offset,
                code.len,
                code.parent_offset,
                by_start.get(&code.parent_offset).copied(),
            ),
            Ok(SymbolData::InlineSite(site)) => {
                current.map_or(Ok(()), |start| on_inline(start, symbol.index(), &site))?;
                continue;
            }
            _ => continue,
        };
        current = None;
        if let (Some(code), Some(entry), Some(name)) =
            (range_of(start, size, map), parent.to_internal_rva(map), name)
            && by_start.insert(start, name).is_none()
        {
            current = Some(start);
            procedures.push(Procedure { code, entry: entry.0, name: name.as_bytes().into() });
        }
    }
    Ok(procedures)
}

pub(super) fn range_of(
    start: PdbInternalSectionOffset,
    size: u32,
    map: &AddressMap<'_>,
) -> Option<Range<u64>> {
    let start = u64::from(start.to_internal_rva(map)?.0);
    Some(start..start + u64::from(size))
}
