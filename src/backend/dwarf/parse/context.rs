//! What gives a unit's indexed strings, addresses and range lists their meaning.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use gimli::{
    DebugAddr, DebugAddrBase, DwAt, Encoding, RangeLists, RangeListsOffset, constants as dw,
};

use super::allowance::Shared;
use super::entries::{StringTable, Value};
use super::sections::{Id, SectionSlice, Sections};
use super::strings;
use crate::model::error::Result;

/// What an entry of a range list counts for: about the memory that it takes in the end.
const RANGE_COST: u64 = 128;

/// Ranges are counted in lots of this many, since most lists are too short to be worth a lock.
const RANGE_LOT: u64 = 256;

#[derive(Clone)]
pub(crate) struct Context {
    /// The file that holds the unit.
    pub sections: Arc<Sections>,
    /// The file that holds its addresses: another one only for a split unit.
    pub linked: Arc<Sections>,
    pub encoding: Encoding,
    pub base_address: u64,
    pub string_offsets_base: u64,
    pub addresses_base: u64,
    pub range_lists_base: u64,
    pub location_lists_base: u64,
    /// Added to offsets of range lists: `DW_AT_GNU_ranges_base`, or a unit's share of a package.
    pub ranges_bias: u64,
    unit_offset: u64,
    ranges_read: Arc<AtomicU64>,
}

/// The attributes that say where an entry's code is.
#[derive(Clone, Copy, Default)]
pub(crate) struct CodeAttributes<'a> {
    pub low_pc: Option<Value<'a>>,
    high_pc: Option<Value<'a>>,
    ranges: Option<Value<'a>>,
}

impl<'a> CodeAttributes<'a> {
    /// Keeps the attribute if it is one of ours.
    #[inline(always)]
    pub fn offer(&mut self, name: DwAt, value: Value<'a>) {
        match name {
            dw::DW_AT_low_pc => self.low_pc = Some(value),
            dw::DW_AT_high_pc => self.high_pc = Some(value),
            dw::DW_AT_ranges => self.ranges = Some(value),
            _ => {}
        }
    }
}

/// Where an entry's code is. A range list stays undecoded until it is needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Code {
    #[default]
    None,
    /// The size is seven bytes wide, so that the whole fits in sixteen.
    Span {
        start: u64,
        size: [u8; 7],
    },
    List(u64),
}

impl Code {
    /// `DW_AT_low_pc`.
    pub fn start(self) -> Option<u64> {
        if let Self::Span { start, .. } = self { Some(start) } else { None }
    }

    pub fn span(self) -> Option<Range<u64>> {
        let Self::Span { start, size } = self else {
            return None;
        };
        let mut wide = [0; 8];
        wide[..7].copy_from_slice(&size);
        Some(start..start.saturating_add(u64::from_le_bytes(wide)))
    }
}

impl Context {
    pub fn new(sections: Arc<Sections>, unit_offset: u64, encoding: Encoding) -> Self {
        // A split unit states no base. Its offsets follow a length, a version and two spare bytes.
        let has_header = sections.is_split && encoding.version >= 5;
        let header_size = u64::from(encoding.format.initial_length_size()) + 4;
        Self {
            linked: sections.clone(),
            sections,
            encoding,
            base_address: 0,
            string_offsets_base: if has_header { header_size } else { 0 },
            addresses_base: 0,
            range_lists_base: 0,
            location_lists_base: 0,
            ranges_bias: 0,
            unit_offset,
            ranges_read: Arc::default(),
        }
    }

    /// Turns a string's index into its offset, and leaves any other value as it is.
    #[inline]
    pub fn resolve<'a>(&self, value: Value<'a>) -> Value<'a> {
        let Value::StringIndex(index) = value else {
            return value;
        };
        let offset = element(
            &self.sections,
            Id::StrOffsets,
            self.string_offsets_base,
            index,
            self.encoding.format.word_size(),
        );
        Value::StringOffset(StringTable::Strings, offset.unwrap_or(u64::MAX))
    }

    /// Empty if the value is no string.
    pub fn string<'a>(&'a self, value: Value<'a>) -> &'a [u8] {
        match self.resolve(value) {
            Value::String(string) => string,
            Value::StringOffset(table, offset) => strings::find(&self.sections, table, offset),
            _ => &[],
        }
    }

    #[inline]
    pub fn address(&self, value: Value<'_>) -> Option<u64> {
        match value {
            Value::Address(address) => Some(address),
            Value::AddressIndex(index, offset) => element(
                &self.linked,
                Id::Addr,
                self.addresses_base,
                index,
                self.encoding.address_size,
            )?
            .checked_add(offset.into()),
            _ => None,
        }
    }

    #[inline]
    pub fn code(&self, attributes: &CodeAttributes<'_>) -> Code {
        let span = || {
            let start = self.address(attributes.low_pc?)?;
            let size = match attributes.high_pc? {
                Value::Number(size) | Value::Implicit(size) => size,
                end => self.address(end)?.saturating_sub(start),
            };
            // GNU as leaves the bit that selects Thumb in the address of a function.
            let start =
                if start & 1 != 0 && self.linked.binary.is_arm_elf() { start - 1 } else { start };
            Some(Code::Span { start, size: *size.to_le_bytes().first_chunk()? })
        };
        let list = || match attributes.ranges? {
            Value::ListIndex(index) => {
                let base = self.range_lists_base;
                element(
                    &self.sections,
                    Id::RngLists,
                    base,
                    index,
                    self.encoding.format.word_size(),
                )?
                .checked_add(base)
            }
            offset => offset.number()?.checked_add(self.ranges_bias),
        };
        span().or_else(|| list().map(Code::List)).unwrap_or_default()
    }

    /// Visits the ranges that are not empty.
    pub fn for_each_range(&self, code: Code, mut visit: impl FnMut(Range<u64>)) -> Result<()> {
        let Code::List(offset) = code else {
            code.span().into_iter().filter(|span| !span.is_empty()).for_each(visit);
            return Ok(());
        };
        self.sections.allowance.check()?;
        let empty = SectionSlice::new(&[], self.sections.endian());
        let lists = match self.encoding.version {
            ..5 => RangeLists::new(self.linked.reader(Id::Ranges).into(), empty.into()),
            5.. => RangeLists::new(empty.into(), self.sections.reader(Id::RngLists).into()),
        };
        let addresses = DebugAddr::from(self.linked.reader(Id::Addr));
        let (offset, addresses_base) =
            (RangeListsOffset(offset as usize), DebugAddrBase(self.addresses_base as usize));
        let mut ranges =
            lists.ranges(offset, self.encoding, self.base_address, &addresses, addresses_base)?;
        let mut count = 0;
        let mut read = || {
            while let Some(entry) = ranges.next_raw()? {
                count += 1;
                if let Some(range) = ranges.convert_raw(entry)? {
                    visit(range.begin..range.end);
                }
            }
            Ok(())
        };
        let result = read();
        self.count_ranges(count);
        result
    }

    fn count_ranges(&self, count: u64) {
        let before = self.ranges_read.fetch_add(count, Relaxed);
        if before % RANGE_LOT + count >= RANGE_LOT {
            let size = (before + count) * RANGE_COST;
            self.sections.count_shared(self.unit_offset, Shared::Ranges, size);
        }
    }
}

/// Element `index` of the array at `base`.
fn element(sections: &Sections, id: Id, base: u64, index: u64, size: u8) -> Option<u64> {
    let mut cursor = sections.cursor(id, base.saturating_add(index.saturating_mul(size.into())));
    let element = cursor.uint(size);
    sections
        .or_warn(
            cursor
                .check()
                .map_err(|cause| cause.within("an indexed string, address or range list")),
        )
        .map(|()| element)
}
