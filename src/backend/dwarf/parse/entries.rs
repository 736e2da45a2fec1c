//! Steps through a unit's entries and decodes their attributes (DWARF 5, section 7.5).

use gimli::{DwAt, DwForm, Encoding, RunTimeEndian, constants as dw};

use super::abbreviations::{Abbreviation, Abbreviations, Specification, form_size};
use crate::format::cursor::Cursor;
use crate::model::error::{Cause, Result};

/// LLVM's extension for an indexed address plus an offset (`-mllvm -minimize-addr-in-v5=Form`).
const DW_FORM_LLVM_ADDRX_OFFSET: DwForm = DwForm(0x2001);

/// Where another entry is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reference {
    /// From the start of the same unit.
    Unit(u64),
    /// From the start of `.debug_info`, as link-time optimisation and dwz write.
    Section(u64),
    /// In the file that dwz moved shared entries to.
    Supplement(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StringTable {
    Strings,
    LineStrings,
    Supplement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Value<'a> {
    /// A constant, a flag or an offset into another section.
    Number(u64),
    /// A constant that is stored in the abbreviation.
    Implicit(u64),
    Address(u64),
    /// An index into `.debug_addr`, and an offset to add.
    AddressIndex(u64, u32),
    /// An index into the offsets of range lists or location lists.
    ListIndex(u64),
    Reference(Reference),
    String(&'a [u8]),
    StringOffset(StringTable, u64),
    StringIndex(u64),
    Block(&'a [u8]),
    TypeSignature(u64),
}

impl Value<'_> {
    pub fn number(self) -> Option<u64> {
        if let Self::Number(number) | Self::Implicit(number) = self { Some(number) } else { None }
    }

    /// A line, column or file number.
    pub fn small_number(self) -> u32 {
        self.number().unwrap_or(0) as u32
    }

    pub fn reference(self) -> Option<Reference> {
        if let Self::Reference(reference) = self { Some(reference) } else { None }
    }
}

/// By the first byte of an entry: its whole size, and how it changes the depth. The size is 0 for
/// the entries that must be looked at.
pub(crate) struct SkipTable([(u8, i8); 256]);

/// After [`Self::next`] gives an entry, call exactly one of the methods that pass its attributes.
#[derive(Clone)]
pub(crate) struct Entries<'a> {
    bytes: &'a [u8],
    cursor: Cursor<'a>,
    abbreviations: &'a Abbreviations,
    encoding: Encoding,
}

impl<'a> Entries<'a> {
    /// `bytes` are those of the whole unit.
    pub fn new(
        bytes: &'a [u8],
        offset: u64,
        endian: RunTimeEndian,
        abbreviations: &'a Abbreviations,
        encoding: Encoding,
    ) -> Self {
        let cursor = Cursor::new(bytes, offset, endian);
        Self { bytes, cursor, abbreviations, encoding }
    }

    /// From the start of the unit.
    pub fn offset(&self) -> u64 {
        self.cursor.position() as u64
    }

    pub fn is_done(&self) -> bool {
        self.cursor.is_done()
    }

    /// Fails if an entry so far was cut short or had an unknown form.
    pub fn check(&self) -> Result<()> {
        self.cursor
            .check()
            .map_err(|_| Cause::damaged("an entry is cut short or has an unknown form"))
    }

    /// `None` for the null entry that ends a list of children.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<&'a Abbreviation>> {
        match self.cursor.uleb() {
            0 => Ok(None),
            code => {
                self.abbreviations.find(code).map(Some).ok_or_else(|| unknown_abbreviation(code))
            }
        }
    }

    #[inline(always)]
    pub fn skip_attributes(&mut self, abbreviation: &Abbreviation) {
        self.cursor.skip(abbreviation.fixed_size.into());
        for attribute in self.abbreviations.variable_attributes(abbreviation) {
            let size = match attribute.form {
                dw::DW_FORM_exprloc => self.cursor.uleb(),
                dw::DW_FORM_string => {
                    self.cursor.string();
                    0
                }
                _ => {
                    self.skip_rare(attribute);
                    0
                }
            };
            self.cursor.skip(size.saturating_add(attribute.fixed_after.into()));
        }
    }

    /// For the entries of fixed size that `is_passed` accepts.
    pub fn skip_table(&self, is_passed: impl Fn(&Abbreviation) -> bool) -> SkipTable {
        let mut table = [(0, 0); 256];
        table[0] = (1, -1);
        for (code, abbreviation) in self.abbreviations.with_short_codes() {
            if abbreviation.has_fixed_size() && is_passed(abbreviation) {
                let size = u8::try_from(abbreviation.fixed_size + 1).unwrap_or(0);
                table[usize::from(code)] = (size, abbreviation.has_children.into());
            }
        }
        SkipTable(table)
    }

    /// Passes over the entries in `table` for as long as `depth` stays above `floor`. No branch
    /// depends on the kind of entry, which makes it twice as fast as taking them one by one.
    #[inline(always)]
    pub fn skip_while(&mut self, table: &SkipTable, depth: &mut usize, floor: usize) {
        let start = self.cursor.position();
        let mut position = start;
        while let Some(&code) = self.bytes.get(position) {
            let (size, change) = table.0[usize::from(code)];
            let next_depth = depth.wrapping_add_signed(change.into());
            if size == 0 || next_depth.cast_signed() <= floor.cast_signed() {
                break;
            }
            (position, *depth) = (position + usize::from(size), next_depth);
        }
        self.cursor.skip((position - start) as u64);
    }

    /// Skips the attributes, and the children too if the entry says where they end. Returns
    /// whether it did.
    #[inline(always)]
    pub fn try_skip_children(&mut self, abbreviation: &Abbreviation) -> bool {
        self.skip_attributes(abbreviation);
        if !abbreviation.ends_with_sibling {
            return false;
        }
        let distance = u64::from(self.cursor.last_u32()).checked_sub(self.offset());
        distance.map(|distance| self.cursor.skip(distance)).is_some()
    }

    #[inline(always)]
    pub fn read_attributes(
        &mut self,
        abbreviation: &Abbreviation,
        mut visit: impl FnMut(DwAt, Value<'a>),
    ) {
        for attribute in self.abbreviations.attributes(abbreviation) {
            visit(attribute.name, self.read(attribute));
        }
    }

    #[inline(always)]
    fn skip_rare(&mut self, attribute: &Specification) {
        // Through a copy, so that the loops that call this can keep their cursor in registers.
        let mut cursor = self.cursor.clone();
        read_rare(&mut cursor, attribute.form, self.encoding);
        self.cursor = cursor;
    }

    #[inline(always)]
    fn read(&mut self, attribute: &Specification) -> Value<'a> {
        let (cursor, word_size) = (&mut self.cursor, self.encoding.format.word_size());
        match attribute.form {
            dw::DW_FORM_data1 | dw::DW_FORM_flag => Value::Number(cursor.u8().into()),
            dw::DW_FORM_data2 => Value::Number(cursor.u16().into()),
            dw::DW_FORM_data4 => Value::Number(cursor.u32().into()),
            dw::DW_FORM_data8 => Value::Number(cursor.u64()),
            dw::DW_FORM_sec_offset => Value::Number(cursor.uint(word_size)),
            dw::DW_FORM_implicit_const => Value::Implicit(attribute.constant as u64),
            dw::DW_FORM_flag_present => Value::Number(1),
            dw::DW_FORM_addr => Value::Address(cursor.uint(self.encoding.address_size)),
            dw::DW_FORM_ref4 => Value::Reference(Reference::Unit(cursor.u32().into())),
            dw::DW_FORM_strp => Value::StringOffset(StringTable::Strings, cursor.uint(word_size)),
            form => {
                let mut cursor = self.cursor.clone();
                let value = read_rare(&mut cursor, form, self.encoding);
                self.cursor = cursor;
                value
            }
        }
    }
}

/// Reads any form that has its value in the entry.
fn read_rare<'a>(cursor: &mut Cursor<'a>, mut form: DwForm, encoding: Encoding) -> Value<'a> {
    while form == dw::DW_FORM_indirect {
        form = DwForm(cursor.uleb() as u16);
    }
    let number = match (form_size(form, encoding), form) {
        (Some(size), _) => cursor.uint(size),
        (_, dw::DW_FORM_string) => return Value::String(cursor.string()),
        (_, dw::DW_FORM_sdata) => cursor.sleb() as u64,
        (_, dw::DW_FORM_block1) => cursor.u8().into(),
        (_, dw::DW_FORM_block2) => cursor.u16().into(),
        (_, dw::DW_FORM_block4) => cursor.u32().into(),
        _ => cursor.uleb(),
    };
    match form {
        dw::DW_FORM_data1
        | dw::DW_FORM_data2
        | dw::DW_FORM_data4
        | dw::DW_FORM_data8
        | dw::DW_FORM_data16
        | dw::DW_FORM_sdata
        | dw::DW_FORM_udata
        | dw::DW_FORM_flag
        | dw::DW_FORM_sec_offset => Value::Number(number),
        dw::DW_FORM_flag_present => Value::Number(1),
        dw::DW_FORM_addr => Value::Address(number),
        dw::DW_FORM_addrx
        | dw::DW_FORM_addrx1
        | dw::DW_FORM_addrx2
        | dw::DW_FORM_addrx3
        | dw::DW_FORM_addrx4
        | dw::DW_FORM_GNU_addr_index => Value::AddressIndex(number, 0),
        DW_FORM_LLVM_ADDRX_OFFSET => Value::AddressIndex(number, cursor.u32()),
        dw::DW_FORM_rnglistx | dw::DW_FORM_loclistx => Value::ListIndex(number),
        dw::DW_FORM_ref1
        | dw::DW_FORM_ref2
        | dw::DW_FORM_ref4
        | dw::DW_FORM_ref8
        | dw::DW_FORM_ref_udata => Value::Reference(Reference::Unit(number)),
        dw::DW_FORM_ref_addr => Value::Reference(Reference::Section(number)),
        dw::DW_FORM_ref_sup4 | dw::DW_FORM_ref_sup8 | dw::DW_FORM_GNU_ref_alt => {
            Value::Reference(Reference::Supplement(number))
        }
        dw::DW_FORM_ref_sig8 => Value::TypeSignature(number),
        dw::DW_FORM_strp => Value::StringOffset(StringTable::Strings, number),
        dw::DW_FORM_line_strp => Value::StringOffset(StringTable::LineStrings, number),
        dw::DW_FORM_strp_sup | dw::DW_FORM_GNU_strp_alt => {
            Value::StringOffset(StringTable::Supplement, number)
        }
        dw::DW_FORM_strx
        | dw::DW_FORM_strx1
        | dw::DW_FORM_strx2
        | dw::DW_FORM_strx3
        | dw::DW_FORM_strx4
        | dw::DW_FORM_GNU_str_index => Value::StringIndex(number),
        dw::DW_FORM_exprloc
        | dw::DW_FORM_block
        | dw::DW_FORM_block1
        | dw::DW_FORM_block2
        | dw::DW_FORM_block4 => Value::Block(cursor.take(number)),
        _ => {
            cursor.give_up();
            Value::Number(0)
        }
    }
}

#[cold]
fn unknown_abbreviation(code: u64) -> Cause {
    Cause::damaged(format_args!("an entry uses abbreviation {code}, which is not defined"))
}
