//! A unit of `.debug_info`, with its header and root entry read.

use bytes::Bytes;
use gimli::{DwLang, DwTag, Reader as _, constants as dw};
use std::sync::Arc;

use super::abbreviations::Abbreviations;
use super::allowance::Shared;
use super::context::{Code, CodeAttributes, Context};
use super::entries::{Entries, Value};
use super::sections::{Id, SectionSlice, Sections};
use crate::format::cursor::Cursor;
use crate::model::error::{Cause, Result};
use crate::runtime::counters::{self, Counter};

/// Enough for nearly every header and root entry.
const ROOT_SIZE: usize = 512;

#[derive(Clone, Default)]
pub(crate) struct Root {
    /// The root's own offset, from the start of the unit.
    pub offset: u64,
    pub tag: Option<DwTag>,
    pub language: Option<DwLang>,
    pub code: Code,
    pub line_program: Option<u64>,
    /// Pairs a skeleton with its split unit.
    pub split_id: Option<u64>,
    /// Applies to the split unit, not to the skeleton that has it.
    pub split_ranges_base: u64,
}

#[derive(Clone)]
pub(crate) struct Unit {
    /// In `.debug_info`.
    pub offset: u64,
    pub size: u64,
    bytes: Bytes,
    abbreviations: Arc<Abbreviations>,
    pub context: Context,
    pub root: Root,
}

impl Unit {
    pub fn read(sections: &Arc<Sections>, offset: u64) -> Result<Self> {
        Self::parse(sections, offset, sections.read(Id::Info, offset)?, 0)
    }

    /// `abbreviations_base` is a unit's share of a package; elsewhere 0.
    pub fn parse(
        sections: &Arc<Sections>,
        offset: u64,
        bytes: Bytes,
        abbreviations_base: u64,
    ) -> Result<Self> {
        counters::add(Counter::UnitsParsed, 1);
        Self::parse_start(sections, offset, bytes.len() as u64, bytes, abbreviations_base, false)
    }

    /// The unit's size, and a unit of which only the root can be read.
    pub fn read_root(sections: &Arc<Sections>, offset: u64) -> Result<(u64, Result<Self>)> {
        counters::add(Counter::RootsRead, 1);
        let (size, start) = sections.read_unit_start(offset, ROOT_SIZE)?;
        let is_cut = size > start.len() as u64;
        let unit = Self::parse_start(sections, offset, size, start, 0, true);
        Ok((size, if unit.is_err() && is_cut { Self::read(sections, offset) } else { unit }))
    }

    fn parse_start(
        sections: &Arc<Sections>,
        offset: u64,
        size: u64,
        bytes: Bytes,
        abbreviations_base: u64,
        root_only: bool,
    ) -> Result<Self> {
        sections.allowance.check()?;
        let header = UnitHeader::parse(SectionSlice::new(&bytes, sections.endian()))?;
        let root_code =
            root_only.then(|| Cursor::new(&bytes, header.size, sections.endian()).uleb());
        let table = abbreviations_base.saturating_add(header.abbreviations);
        let abbreviations = read_abbreviations(sections, offset, table, header.encoding, root_code);
        let mut unit = Self {
            offset,
            size,
            abbreviations: abbreviations?,
            context: Context::new(sections.clone(), offset, header.encoding),
            root: Root { offset: header.size, split_id: header.split_id, ..Root::default() },
            bytes,
        };
        unit.parse_root()?;
        Ok(unit)
    }

    fn parse_root(&mut self) -> Result<()> {
        let (endian, encoding) = (self.context.sections.endian(), self.context.encoding);
        let mut entries =
            Entries::new(&self.bytes, self.root.offset, endian, &self.abbreviations, encoding);
        let Some(abbreviation) = entries.next()? else {
            return Ok(());
        };
        let (root, context) = (&mut self.root, &mut self.context);
        let mut code = CodeAttributes::default();
        entries.read_attributes(abbreviation, |name, value| {
            let number = value.number().unwrap_or(0);
            match name {
                dw::DW_AT_language => root.language = Some(DwLang(number as u16)),
                dw::DW_AT_stmt_list => root.line_program = value.number(),
                dw::DW_AT_GNU_dwo_id => root.split_id = value.number(),
                dw::DW_AT_GNU_ranges_base => root.split_ranges_base = number,
                dw::DW_AT_str_offsets_base => context.string_offsets_base = number,
                dw::DW_AT_addr_base | dw::DW_AT_GNU_addr_base => context.addresses_base = number,
                dw::DW_AT_rnglists_base => context.range_lists_base = number,
                dw::DW_AT_loclists_base => context.location_lists_base = number,
                _ => code.offer(name, value),
            }
        });
        entries.check()?;
        root.tag = Some(abbreviation.tag);
        context.base_address = code.low_pc.and_then(|low_pc| context.address(low_pc)).unwrap_or(0);
        root.code = context.code(&code);
        Ok(())
    }

    /// The entries from `offset` on, which counts from the start of the unit.
    pub fn entries_at(&self, offset: u64) -> Entries<'_> {
        Entries::new(
            &self.bytes,
            offset,
            self.context.sections.endian(),
            &self.abbreviations,
            self.context.encoding,
        )
    }

    /// The root's value for the first of `names` that it has.
    pub fn root_attribute(&self, names: &[gimli::DwAt]) -> Option<Value<'_>> {
        let mut entries = self.entries_at(self.root.offset);
        let abbreviation = entries.next().ok()??;
        let mut found = None;
        entries.read_attributes(abbreviation, |name, value| {
            found = found.or(names.contains(&name).then_some(value))
        });
        found.map(|value| self.context.resolve(value))
    }

    pub fn root_string(&self, names: &[gimli::DwAt]) -> &[u8] {
        self.root_attribute(names).map_or(&[], |value| self.context.string(value))
    }

    /// Whether the unit describes code of its own, unlike type units and the partial units of dwz.
    pub fn is_compilation(&self) -> bool {
        matches!(self.root.tag, Some(dw::DW_TAG_compile_unit | dw::DW_TAG_skeleton_unit))
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + self.abbreviations.memory()
    }
}

/// The table at `offset` for the unit at `unit`, or at least its entry with the code `only`.
fn read_abbreviations(
    sections: &Sections,
    unit: u64,
    offset: u64,
    encoding: gimli::Encoding,
    only: Option<u64>,
) -> Result<Arc<Abbreviations>> {
    let count = |size| sections.count_shared(unit, Shared::Abbreviations, size);
    if !sections.is_split
        && let Some(table) = sections.recent_tables.find(offset, encoding)
    {
        count(if only.is_none() { table.size } else { 0 });
        return Ok(table);
    }
    let mut cursor = sections.cursor(Id::Abbrev, offset);
    let start = cursor.position();
    let table = Abbreviations::parse(&mut cursor, encoding, only);
    count(cursor.position().saturating_sub(start) as u64);
    let table = Arc::new(table?);
    if !sections.is_split && only.is_none() {
        sections.recent_tables.add(offset, encoding, table.clone());
    }
    Ok(table)
}

/// gimli's header needs the whole unit, of which a scan of the roots reads only the start.
struct UnitHeader {
    encoding: gimli::Encoding,
    abbreviations: u64,
    split_id: Option<u64>,
    size: u64,
}

impl UnitHeader {
    fn parse(mut input: SectionSlice<'_>) -> Result<Self> {
        let available = input.len();
        let (_, format) = input.read_initial_length()?;
        let version = input.read_u16()?;
        let mut split_id = None;
        let (abbreviations, address_size) = match version {
            2..=4 => (input.read_offset(format)?, input.read_address_size()?),
            5 => {
                let (unit_type, address_size) =
                    (gimli::DwUt(input.read_u8()?), input.read_address_size()?);
                let abbreviations = input.read_offset(format)?;
                match unit_type {
                    dw::DW_UT_skeleton | dw::DW_UT_split_compile => {
                        split_id = Some(input.read_u64()?)
                    }
                    dw::DW_UT_type | dw::DW_UT_split_type => {
                        input.skip(8 + usize::from(format.word_size()))?
                    }
                    _ => {}
                }
                (abbreviations, address_size)
            }
            _ => {
                return Err(Cause::damaged(format_args!("unknown DWARF version {version}")));
            }
        };
        Ok(Self {
            encoding: gimli::Encoding { format, version, address_size },
            abbreviations: abbreviations as u64,
            split_id,
            size: (available - input.len()) as u64,
        })
    }
}
