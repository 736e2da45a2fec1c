//! Abbreviations, each with a plan for skipping an entry without decoding it.
//!
//! Most entries describe types, and are only stepped over. With the sizes of fixed-width
//! attributes added up beforehand, that is three times as fast as gimli's `skip_attributes`.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use gimli::{DwAt, DwForm, DwTag, Encoding, constants as dw};
use parking_lot::Mutex;

use crate::format::cursor::Cursor;
use crate::model::error::{Cause, Result};
use crate::runtime::limits::ENTRY_ATTRIBUTES;

const STANDARD_FORMS: usize = dw::DW_FORM_addrx4.0 as usize + 1;

#[derive(Clone, Copy)]
pub(crate) struct Specification {
    pub name: DwAt,
    pub form: DwForm,
    /// The bytes of fixed-width attributes between this one and the next of variable width.
    pub fixed_after: u32,
    /// The value of a `DW_FORM_implicit_const`.
    pub constant: i64,
}

pub(crate) struct Abbreviation {
    code: u64,
    pub tag: DwTag,
    pub has_children: bool,
    /// It has `DW_AT_low_pc` or `DW_AT_ranges`.
    pub has_code: bool,
    /// It ends with a four-byte `DW_AT_sibling`, as GCC writes it.
    pub ends_with_sibling: bool,
    /// The bytes before the first attribute of variable width.
    pub fixed_size: u32,
    attributes: Range<u32>,
    variable: Range<u32>,
}

impl Abbreviation {
    pub fn has_fixed_size(&self) -> bool {
        self.variable.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Abbreviations {
    /// By code.
    list: Vec<Abbreviation>,
    attributes: Vec<Specification>,
    /// Again, just those of variable width.
    variable: Vec<Specification>,
    /// The bytes that it was parsed from.
    pub size: u64,
}

impl Abbreviations {
    /// Parses the table at `cursor`, or of its entries `only` the one with that code.
    pub fn parse(cursor: &mut Cursor<'_>, encoding: Encoding, only: Option<u64>) -> Result<Self> {
        let (mut table, start) = (Self::default(), cursor.position());
        // A `match` for each attribute would be a jump that is often mispredicted.
        let sizes = std::array::from_fn(|form| form_size(DwForm(form as u16), encoding));
        if only.is_none() {
            table.list.reserve(128);
            table.attributes.reserve(1024);
        }
        while !cursor.is_done() {
            let code = cursor.uleb();
            if code == 0 {
                break;
            } else if only.is_some_and(|only| only != code) {
                skip_one(cursor);
                continue;
            }
            table.parse_one(code, cursor, &sizes, encoding)?;
            if only.is_some() {
                break;
            }
        }
        cursor.check().map_err(|cause| cause.within("abbreviations"))?;
        table.size = (cursor.position() - start) as u64;
        if !table.list.is_sorted_by_key(|abbreviation| abbreviation.code) {
            table.list.sort_by_key(|abbreviation| abbreviation.code);
        }
        Ok(table)
    }

    fn parse_one(
        &mut self,
        code: u64,
        cursor: &mut Cursor<'_>,
        sizes: &[Option<u8>; STANDARD_FORMS],
        encoding: Encoding,
    ) -> Result<()> {
        let (first, first_variable) = (self.attributes.len(), self.variable.len());
        let (tag, has_children) = (DwTag(cursor.uleb() as u16), cursor.u8() != 0);
        let (mut fixed_size, mut has_code) = (0, false);
        loop {
            let (name, form) = (DwAt(cursor.uleb() as u16), DwForm(cursor.uleb() as u16));
            if (name.0, form.0) == (0, 0) {
                break;
            } else if self.attributes.len() - first == ENTRY_ATTRIBUTES {
                return Err(Cause::Limit(format!(
                    "an entry has more than the limit of {ENTRY_ATTRIBUTES} attributes"
                )));
            }
            let constant = if form == dw::DW_FORM_implicit_const { cursor.sleb() } else { 0 };
            let specification = Specification { name, form, fixed_after: 0, constant };
            self.attributes.push(specification);
            has_code |= matches!(name, dw::DW_AT_low_pc | dw::DW_AT_ranges);
            let size =
                sizes.get(usize::from(form.0)).map_or_else(|| form_size(form, encoding), |&it| it);
            match (size, self.variable[first_variable..].last_mut()) {
                (Some(size), Some(previous)) => previous.fixed_after += u32::from(size),
                (Some(size), None) => fixed_size += u32::from(size),
                (None, _) => self.variable.push(specification),
            }
        }
        let last = self.attributes[first..].last();
        self.list.push(Abbreviation {
            code,
            tag,
            has_children,
            has_code,
            ends_with_sibling: last.is_some_and(|last| {
                (last.name, last.form) == (dw::DW_AT_sibling, dw::DW_FORM_ref4)
            }),
            fixed_size,
            attributes: first as u32..self.attributes.len() as u32,
            variable: first_variable as u32..self.variable.len() as u32,
        });
        Ok(())
    }

    #[inline]
    pub fn find(&self, code: u64) -> Option<&Abbreviation> {
        // Every known producer numbers them from 1.
        match self.list.get((code as usize).wrapping_sub(1)) {
            Some(abbreviation) if abbreviation.code == code => Some(abbreviation),
            _ => self
                .list
                .binary_search_by_key(&code, |other| other.code)
                .ok()
                .map(|index| &self.list[index]),
        }
    }

    #[inline]
    pub fn attributes(&self, abbreviation: &Abbreviation) -> &[Specification] {
        &self.attributes
            [abbreviation.attributes.start as usize..abbreviation.attributes.end as usize]
    }

    #[inline]
    pub fn variable_attributes(&self, abbreviation: &Abbreviation) -> &[Specification] {
        if abbreviation.variable.is_empty() {
            return &[];
        }
        &self.variable[abbreviation.variable.start as usize..abbreviation.variable.end as usize]
    }

    /// Those whose code takes one byte, with that code.
    pub fn with_short_codes(&self) -> impl Iterator<Item = (u8, &Abbreviation)> {
        (1..0x80).filter_map(|code| Some((code, self.find(code.into())?)))
    }

    pub fn memory(&self) -> usize {
        self.list.capacity() * size_of::<Abbreviation>()
            + self.attributes.capacity() * size_of::<Specification>()
    }
}

/// Passes what follows an abbreviation's code.
fn skip_one(cursor: &mut Cursor<'_>) {
    let _tag_and_children = (cursor.uleb(), cursor.u8());
    loop {
        match (cursor.uleb() as u16, DwForm(cursor.uleb() as u16)) {
            (0, DwForm(0)) => return,
            (_, dw::DW_FORM_implicit_const) => _ = cursor.sleb(),
            _ => {}
        }
    }
}

/// The last few tables, by offset. Link-time optimisation gives runs of units one table, and parsing
/// it for each would take a twentieth of the time on a Rust program.
#[derive(Default)]
pub(crate) struct RecentTables(Mutex<VecDeque<(u64, Encoding, Arc<Abbreviations>)>>);

impl RecentTables {
    const CAPACITY: usize = 4;

    pub fn find(&self, offset: u64, encoding: Encoding) -> Option<Arc<Abbreviations>> {
        let tables = self.0.lock();
        tables.iter().find(|it| (it.0, it.1) == (offset, encoding)).map(|it| it.2.clone())
    }

    pub fn add(&self, offset: u64, encoding: Encoding, table: Arc<Abbreviations>) {
        let mut tables = self.0.lock();
        tables.truncate(Self::CAPACITY - 1);
        tables.push_front((offset, encoding, table));
    }
}

/// `None` for a form of variable width, or one that we do not know.
pub(crate) fn form_size(form: DwForm, encoding: Encoding) -> Option<u8> {
    Some(match form {
        dw::DW_FORM_flag_present | dw::DW_FORM_implicit_const => 0,
        dw::DW_FORM_data1
        | dw::DW_FORM_ref1
        | dw::DW_FORM_flag
        | dw::DW_FORM_strx1
        | dw::DW_FORM_addrx1 => 1,
        dw::DW_FORM_data2 | dw::DW_FORM_ref2 | dw::DW_FORM_strx2 | dw::DW_FORM_addrx2 => 2,
        dw::DW_FORM_strx3 | dw::DW_FORM_addrx3 => 3,
        dw::DW_FORM_data4
        | dw::DW_FORM_ref4
        | dw::DW_FORM_ref_sup4
        | dw::DW_FORM_strx4
        | dw::DW_FORM_addrx4 => 4,
        dw::DW_FORM_data8 | dw::DW_FORM_ref8 | dw::DW_FORM_ref_sup8 | dw::DW_FORM_ref_sig8 => 8,
        dw::DW_FORM_data16 => 16,
        dw::DW_FORM_addr => encoding.address_size,
        dw::DW_FORM_ref_addr if encoding.version == 2 => encoding.address_size,
        dw::DW_FORM_ref_addr
        | dw::DW_FORM_sec_offset
        | dw::DW_FORM_strp
        | dw::DW_FORM_line_strp
        | dw::DW_FORM_strp_sup
        | dw::DW_FORM_GNU_ref_alt
        | dw::DW_FORM_GNU_strp_alt => encoding.format.word_size(),
        _ => return None,
    })
}
