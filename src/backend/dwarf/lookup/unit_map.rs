//! Which unit describes an address.
//!
//! `.debug_aranges` says so without touching `.debug_info`, but clang does not write it and a link
//! may mix objects with and without. So a miss there leads to a second map, built from the root
//! entries of all units.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::DebugAranges;

use super::code_map::CodeMap;
use super::digest::Digest;
use super::finder::FrameFinder;
use super::lines::LineTable;
use super::packed::PackedUnit;
use crate::backend::dwarf::parse::context::Code;
use crate::backend::dwarf::parse::files::read_line_table;
use crate::backend::dwarf::parse::sections::{Id, Sections};
use crate::backend::dwarf::parse::unit::Unit;
use crate::backend::spans::SpanMap;
use crate::model::error::Result;
use crate::model::facts::{FrameRef, Query};
use crate::runtime::memory::{Charge, Slot};

/// What is kept of a unit.
pub(crate) enum ParsedUnit {
    Damaged,
    InMemory(Box<Digest>),
    Packed(PackedUnit),
}

impl ParsedUnit {
    /// Calls `visit` with each position in `addresses`, which ascend, and its frames.
    #[inline]
    pub fn find_each(
        &self,
        addresses: &[u64],
        query: Query,
        mut visit: impl FnMut(usize, &[FrameRef<'_>]),
    ) {
        match self {
            Self::Damaged => (0..addresses.len()).for_each(|position| visit(position, &[])),
            Self::InMemory(digest) => {
                let mut finder = FrameFinder::new(digest, query);
                for (position, &address) in addresses.iter().enumerate() {
                    visit(position, finder.find(address));
                }
            }
            Self::Packed(packed) => packed.find_each(addresses, query, visit),
        }
    }

    /// The offset of the entry of the function at `address`, from the start of its unit.
    pub fn find_function(&self, address: u64) -> Option<u64> {
        match self {
            Self::Damaged => None,
            Self::InMemory(digest) => Some(digest.functions.find(address)?.offset),
            Self::Packed(packed) => packed.find_function(address),
        }
    }

    /// Every address at which the frames may change.
    pub fn boundaries(&self) -> Vec<u64> {
        match self {
            Self::Damaged => Vec::new(),
            Self::InMemory(digest) => digest.boundaries(),
            Self::Packed(packed) => packed.boundaries(),
        }
    }

    /// What stays when the budget needs the memory: nothing, if there is no temporary file.
    fn compact(self: Arc<Self>) -> Option<Arc<Self>> {
        let Self::InMemory(digest) = &*self else {
            return Some(self);
        };
        Some(Self::Packed(PackedUnit::new(digest)?).into())
    }
}

/// A unit's place, and what is known of it.
pub(crate) struct UnitSlot {
    pub offset: u64,
    pub parsed: Arc<Slot<ParsedUnit>>,
    /// Addresses at which it has been found to have nothing, ascending.
    misses: OnceLock<Box<[u64]>>,
    /// Noted whenever the unit is read, so that a scan need not inflate it again.
    extent: OnceLock<UnitExtent>,
}

struct UnitExtent {
    size: u64,
    ranges: Vec<Range<u64>>,
}

impl UnitExtent {
    fn of(unit: &Unit) -> Self {
        Self { size: unit.size, ranges: ranges_of(unit) }
    }
}

impl UnitSlot {
    fn new(offset: u64) -> Arc<Self> {
        let parsed = Slot::compacting(ParsedUnit::compact);
        Arc::new(Self { offset, parsed, misses: OnceLock::new(), extent: OnceLock::new() })
    }

    /// For a unit that a scan has come to. Also says whether it has code.
    pub fn of_scanned(unit: &Unit) -> (Arc<Self>, bool) {
        let slot = Self::new(unit.offset);
        let extent = slot.extent.get_or_init(|| UnitExtent::of(unit));
        (slot.clone(), !extent.ranges.is_empty())
    }

    /// Spares parsing the unit again for these addresses.
    pub fn remember_misses(&self, addresses: Vec<u64>) {
        self.misses.get_or_init(|| addresses.into());
    }

    pub fn is_known_to_lack(&self, addresses: &[u64]) -> bool {
        let misses = self.misses.get();
        misses.is_some_and(|misses| addresses.iter().all(|it| misses.binary_search(it).is_ok()))
    }

    /// Notes what the root of `unit` says about its code.
    pub fn remember_root(&self, unit: &Unit) {
        if unit.root.code != Code::None && unit.context.sections.is_sequential() {
            self.extent.get_or_init(|| UnitExtent::of(unit));
        }
    }
}

/// A root without ranges, as some assemblers write it, is taken to cover what its lines do.
fn ranges_of(unit: &Unit) -> Vec<Range<u64>> {
    if !unit.is_compilation() {
        return Vec::new();
    } else if unit.root.code == Code::None {
        let (lines, _) = LineTable::new(read_line_table(unit).1, |_| true);
        return lines.sequences.into_iter().map(|sequence| sequence.range).collect();
    }
    let mut ranges = Vec::new();
    unit.context.sections.or_warn_at(
        unit.offset,
        unit.context.for_each_range(unit.root.code, |range| ranges.push(range)),
    );
    ranges
}

/// More addresses than a stack trace has lie in too many units to prepare for.
const MOST_EXPECTED: usize = 64;

pub(crate) struct UnitMap {
    /// By offset.
    pub units: Vec<Arc<UnitSlot>>,
    pub spans: SpanMap,
    /// All the addresses that will be asked, if those are known and few.
    expected: OnceLock<Vec<u64>>,
    _charge: Charge,
}

impl UnitMap {
    pub fn from_aranges(sections: &Sections, code: &CodeMap) -> Self {
        let mut claims = Vec::new();
        let result = read_aranges(sections, &mut claims);
        sections.or_warn(result.map_err(|cause| cause.within(".debug_aranges")));
        sections.release_pages();
        Self::new(claims, sections, code, UnitSlot::new)
    }

    /// Has a scan prepare the way back to the units of these addresses.
    pub fn expect_only(&self, addresses: &[u64]) {
        if addresses.len() <= MOST_EXPECTED {
            self.expected.get_or_init(|| addresses.into());
        }
    }

    /// Shares its slots with `listed`, and takes over those that have been `read`, which ascend.
    pub fn from_roots(
        sections: &Arc<Sections>,
        code: &CodeMap,
        listed: &Self,
        read: &[Arc<UnitSlot>],
    ) -> Self {
        let known_slot = |offset| listed.unit_at(offset).or_else(|| slot_at(read, offset));
        let end = sections.or_warn(sections.data(Id::Info)).map_or(0, |info| info.size());
        let (mut claims, mut offset) = (Vec::new(), 0);
        let mut expected = listed.expected.get().cloned().unwrap_or_default();
        while offset < end {
            let known = claims.len();
            let mut claim = |ranges: &[Range<u64>]| {
                claims.extend(ranges.iter().map(|range| (range.clone(), offset)))
            };
            if let Some(extent) = known_slot(offset).and_then(|slot| slot.extent.get()) {
                claim(&extent.ranges);
                offset += extent.size;
            } else if let Some((size, unit)) =
                sections.or_warn_at(offset, Unit::read_root(sections, offset))
            {
                // Padding between units reads as units of no length.
                if size > 4 {
                    claim(
                        &sections
                            .or_warn_at(offset, unit)
                            .map(|unit| ranges_of(&unit))
                            .unwrap_or_default(),
                    );
                }
                // A linker points discarded code at 0.
                let ranges = || claims[known..].iter().filter(|claim| claim.0.start != 0);
                if expected.extract_if(.., |it| ranges().any(|claim| claim.0.contains(it))).count()
                    > 0
                {
                    let _ = sections.data(Id::Info).map(|info| info.expect_return(offset));
                }
                offset += size;
            } else {
                let next = listed.units.partition_point(|slot| slot.offset <= offset);
                offset = listed.units.get(next).map_or(end, |slot| slot.offset);
            }
        }
        sections.release_pages();
        Self::new(claims, sections, code, |offset| {
            known_slot(offset).cloned().unwrap_or_else(|| UnitSlot::new(offset))
        })
    }

    /// `claims` are ranges with the offsets of their units.
    fn new(
        mut claims: Vec<(Range<u64>, u64)>,
        sections: &Sections,
        code: &CodeMap,
        slot: impl Fn(u64) -> Arc<UnitSlot>,
    ) -> Self {
        code.keep_live(&mut claims);
        // GNU ld points every unit's copy of an inline function at the one that it keeps, which is
        // the first. So the first unit wins, except that any range beats one that starts at 0.
        claims.sort_by_key(|&(_, offset)| Reverse(offset));
        let mut units = Vec::new();
        let mut spans = Vec::with_capacity(claims.len());
        let count = claims.chunk_by(|a, b| a.1 == b.1).count();
        for (claims, index) in claims.chunk_by(|a, b| a.1 == b.1).zip((0..count as u32).rev()) {
            units.push(slot(claims[0].1));
            spans.extend(claims.iter().map(|(range, _)| (range.clone(), index)));
        }
        units.reverse();
        let at_zero: Vec<_> = spans.extract_if(.., |(range, _)| range.start == 0).collect();
        let spans = SpanMap::new(at_zero.into_iter().chain(spans));
        let size = spans.memory() + units.len() * 2 * size_of::<UnitSlot>();
        Self { units, spans, expected: OnceLock::new(), _charge: sections.budget.charge(size) }
    }

    pub fn find(&self, address: u64) -> Option<&UnitSlot> {
        Some(&self.units[self.spans.find(address)?])
    }

    pub fn unit_at(&self, offset: u64) -> Option<&Arc<UnitSlot>> {
        slot_at(&self.units, offset)
    }

    /// The units, starting with the one that an address most likely lies in.
    pub fn by_code_size(&self) -> Vec<Arc<UnitSlot>> {
        let mut sized: Vec<_> = self.units.iter().map(|slot| (0, slot.clone())).collect();
        self.spans.spans().for_each(|(range, index)| sized[index].0 += range.end - range.start);
        sized.sort_by_key(|&(size, _)| Reverse(size));
        sized.into_iter().map(|(_, slot)| slot).collect()
    }

    /// Whether all of `range` belongs to a unit other than the one at `offset`.
    pub fn gives_to_another(&self, range: &Range<u64>, offset: u64) -> bool {
        let (span, index) = self.spans.find_stretch(range.start);
        range.end <= span.end && index.is_some_and(|index| self.units[index].offset != offset)
    }
}

fn slot_at(slots: &[Arc<UnitSlot>], offset: u64) -> Option<&Arc<UnitSlot>> {
    Some(&slots[slots.binary_search_by_key(&offset, |slot| slot.offset).ok()?])
}

fn read_aranges(sections: &Sections, claims: &mut Vec<(Range<u64>, u64)>) -> Result<()> {
    let mut headers = DebugAranges::from(sections.reader(Id::Aranges)).headers();
    while let Some(header) = headers.next()? {
        let mut entries = header.entries();
        while let Some(entry) = entries.next_raw()? {
            let range = entry.address()..entry.address().saturating_add(entry.length());
            claims.push((range, header.debug_info_offset().0 as u64));
        }
    }
    Ok(())
}
