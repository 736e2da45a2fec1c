//! A Mach-O program without a dSYM. Its DWARF is still in the object files, and the debug map says
//! which of them each function and variable came from.

use std::ops::Range;
use std::sync::Arc;

use bstr::ByteSlice;
use bytes::Bytes;
use foldhash::HashMap;

use super::dwarf::Dwarf;
use super::shifted::find_moved_frames;
use super::spans::SpanMap;
use super::{Backend, Enumerate, Grouping, Rank, Variables};
use crate::binary::macho::MappedObject;
use crate::binary::{Binary, Contents, string_at};
use crate::model::error::{Cause, Result};
use crate::model::facts::{FrameRef, Global, Local, Query, SourceFile};
use crate::runtime::memory::{Budget, Charge, Slot};

/// Linkers count the padding after a function differently, and may leave only a jump in its place.
const SIZE_TOLERANCE: u64 = 16;

/// What an open object file costs before anything is read.
const OPEN_OBJECT_SIZE: usize = 64 << 10;

/// An object file that has been found.
pub(crate) struct ObjectFile {
    pub dwarf: Dwarf,
    /// For each of [`MappedObject::symbols`], its address in this file.
    addresses: Vec<Option<u64>>,
    _charge: Charge,
}

impl ObjectFile {
    /// Without a date to go by, the functions must at least be those that were linked.
    pub fn new(
        file: &Binary,
        mapped: &MappedObject,
        program: &Symbols,
        dwarf: Dwarf,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let (mut by_name, mut by_linked_start) = (HashMap::default(), HashMap::default());
        for_each_symbol(file, |name, range| {
            // The linker can give a function further names, which the object file does not have.
            if let Some(linked) = program.0.get(&name) {
                by_linked_start.entry(linked.start).or_insert(range.clone());
            }
            // ThinLTO adds this to a static name that it makes visible, and a linker may drop it.
            if let Some(suffix) = name.rfind(".llvm.") {
                by_name.entry(name.slice(..suffix)).or_insert(range.clone());
            }
            by_name.insert(name, range);
        })?;
        let mut addresses = Vec::new();
        for symbol in &mapped.symbols {
            let found = by_name.get(&symbol.name).or_else(|| by_linked_start.get(&symbol.address?));
            if let (0, Some(linked)) = (mapped.modified, symbol.code_size)
                && found.is_none_or(|found| {
                    linked > SIZE_TOLERANCE
                        && linked.abs_diff(found.end - found.start) >= SIZE_TOLERANCE
                })
            {
                let name = symbol.name.escape_ascii();
                return Err(Cause::Unsuitable(format!(
                    "it has changed since the link: {name} is gone or has another size"
                )));
            }
            addresses.push(found.map(|found| found.start));
        }
        Ok(Self {
            dwarf,
            addresses,
            _charge: budget.charge(OPEN_OBJECT_SIZE + file.contents.heap_size()),
        })
    }
}

/// Where the program has each name.
#[derive(Default)]
pub(crate) struct Symbols(HashMap<Bytes, Range<u64>>);

fn for_each_symbol(file: &Binary, mut visit: impl FnMut(Bytes, Range<u64>)) -> Result<()> {
    let names = file.container.symbol_names();
    file.container.for_each_symbol(file, &mut |symbol| {
        let name = names.slice_ref(string_at(&names, symbol.name as usize));
        visit(name, symbol.address..symbol.address.saturating_add(symbol.size));
    })
}

/// A function or variable in the program.
struct LinkedSymbol {
    linked: Range<u64>,
    object: usize,
    symbol: usize,
}

type OpenObject = Box<dyn Fn(&MappedObject, &Symbols) -> Option<ObjectFile> + Send + Sync>;

pub(crate) struct DebugMap {
    objects: Vec<(MappedObject, Arc<Slot<Option<ObjectFile>>>)>,
    /// In the order of `objects`.
    pieces: Vec<LinkedSymbol>,
    spans: SpanMap,
    program: Contents,
    symbols: Symbols,
    open: OpenObject,
    budget: Arc<Budget>,
}

impl DebugMap {
    /// `open` is called when an object file is first needed.
    pub fn new(
        program: &Binary,
        objects: Vec<MappedObject>,
        open: OpenObject,
        budget: Arc<Budget>,
    ) -> Result<Self> {
        let (mut symbols, mut by_start) = (Symbols::default(), HashMap::default());
        for_each_symbol(program, |name, range| {
            by_start.insert(range.start, range.end);
            symbols.0.insert(name, range);
        })?;
        let mut pieces = Vec::new();
        for (object, mapped) in objects.iter().enumerate() {
            for (symbol, entry) in mapped.symbols.iter().enumerate() {
                let linked = match (entry.address, entry.code_size) {
                    (Some(start), Some(size)) => Some(start..start.saturating_add(size)),
                    (Some(start), None) => Some(
                        start..by_start.get(&start).copied().unwrap_or(start.saturating_add(1)),
                    ),
                    (None, _) => symbols.0.get(&entry.name[..]).cloned(),
                };
                pieces.extend(linked.map(|linked| LinkedSymbol { linked, object, symbol }));
            }
        }
        let spans = SpanMap::new(
            pieces.iter().map(|piece| piece.linked.clone()).zip(0..pieces.len() as u32).rev(),
        );
        Ok(Self {
            objects: objects.into_iter().map(|object| (object, Arc::default())).collect(),
            pieces,
            spans,
            program: program.contents.clone(),
            symbols,
            open,
            budget,
        })
    }

    fn object(&self, index: usize) -> Arc<Option<ObjectFile>> {
        let (mapped, slot) = &self.objects[index];
        slot.get_or_load(&self.budget, || (self.open)(mapped, &self.symbols))
    }

    /// Calls `ask` with the object file's DWARF and the same place in that file.
    fn translate<R>(&self, address: u64, ask: impl FnOnce(&Dwarf, u64) -> R) -> Option<R> {
        let piece = &self.pieces[self.spans.find(address)?];
        let object = self.object(piece.object);
        let object = object.as_ref().as_ref()?;
        Some(ask(
            &object.dwarf,
            object.addresses[piece.symbol]?.checked_add(address - piece.linked.start)?,
        ))
    }
}

impl Backend for DebugMap {
    fn name(&self) -> &'static str {
        "debug-map"
    }

    fn rank(&self) -> Rank {
        Rank::DebugMap
    }

    /// The program holds the date of each object file.
    fn fingerprint(&self) -> Result<u64> {
        Ok(self.program.crc32()?.into())
    }

    fn find_source(&self, address: u64, file: SourceFile<'_>) -> Option<Vec<u8>> {
        self.translate(address, |dwarf, inside| dwarf.find_source(inside, file))?
    }

    fn find_frames(&self, address: u64, query: Query, visit: &mut dyn FnMut(&[FrameRef<'_>])) {
        self.translate(address, |dwarf, inside| {
            find_moved_frames(dwarf, inside, address, query, visit);
        });
    }

    fn enumeration(&self) -> Option<&dyn Enumerate> {
        Some(self)
    }

    fn grouping(&self) -> Option<&dyn Grouping> {
        Some(self)
    }

    fn variables(&self) -> Option<&dyn Variables> {
        Some(self)
    }
}

impl Enumerate for DebugMap {
    fn parts(&self) -> usize {
        self.objects.len()
    }

    fn boundaries(&self, part: usize) -> Vec<u64> {
        let object = self.object(part);
        let Some(object) = &*object else {
            return Vec::new();
        };
        let mut inside: Vec<_> =
            (0..object.dwarf.parts()).flat_map(|part| object.dwarf.boundaries(part)).collect();
        inside.sort_unstable();
        let mut boundaries = Vec::new();
        let pieces = &self.pieces[self.pieces.partition_point(|piece| piece.object < part)..];
        for LinkedSymbol { linked, symbol, .. } in
            pieces.iter().take_while(|piece| piece.object == part)
        {
            boundaries.extend([linked.start, linked.end]);
            let Some(start) = object.addresses[*symbol] else {
                continue;
            };
            let later = inside[inside.partition_point(|&address| address < start)..].iter();
            boundaries.extend(
                later
                    .map(|address| linked.start.saturating_add(address - start))
                    .take_while(|&address| address < linked.end),
            );
        }
        boundaries
    }
}

impl Grouping for DebugMap {
    fn group_of(&self, address: u64) -> (u64, u64) {
        let (span, piece) = self.spans.find_stretch(address);
        (piece.map_or(u64::MAX, |piece| self.pieces[piece].object as u64), span.end)
    }
}

impl Variables for DebugMap {
    fn describe_global(&self, address: u64, global: &mut Global) {
        self.translate(address, |dwarf, inside| dwarf.describe_global(inside, global));
    }

    fn find_locals(&self, address: u64) -> Vec<Local> {
        self.translate(address, |dwarf, inside| dwarf.find_locals(inside)).unwrap_or_default()
    }
}
