//! Our readers of abbreviations, entries and line programs, beside gimli's on the same bytes.

use std::ops::ControlFlow;

use bytes::Bytes;
use gimli::{AttributeValue, DwForm, Encoding, Format, RunTimeEndian, constants as dw};

use super::abbreviations::Abbreviations;
use super::entries::{Entries, Reference, StringTable, Value};
use super::line_program::{LineProgram, ProgramRow};
use crate::format::cursor::Cursor;

const BYTE_ORDERS: [RunTimeEndian; 2] = [RunTimeEndian::Little, RunTimeEndian::Big];

/// Bytes in one byte order, written a field at a time.
struct LabelledBytes(Vec<u8>, RunTimeEndian);

impl LabelledBytes {
    fn uint(&mut self, value: u64, size: u8) -> &mut Self {
        let mut bytes = u128::from(value).to_le_bytes()[..size.into()].to_vec();
        if self.1 == RunTimeEndian::Big {
            bytes.reverse();
        }
        self.bytes(&bytes)
    }

    fn uleb(&mut self, value: impl Into<u64>) -> &mut Self {
        self.bytes(gimli::leb128::write::Leb128::unsigned(value.into()).bytes())
    }

    fn sleb(&mut self, value: i64) -> &mut Self {
        self.bytes(gimli::leb128::write::Leb128::signed(value).bytes())
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// With an initial length in front.
    fn framed(&self, format: Format) -> Vec<u8> {
        let mut whole = Self(Vec::new(), self.1);
        if format == Format::Dwarf64 {
            whole.uint(u32::MAX.into(), 4);
        }
        whole.uint(self.0.len() as u64, format.word_size()).bytes(&self.0);
        whole.0
    }
}

/// Every form of DWARF 2 to 5 and of GNU's extensions.
fn forms() -> impl Iterator<Item = DwForm> {
    let gnu = [
        dw::DW_FORM_GNU_addr_index,
        dw::DW_FORM_GNU_str_index,
        dw::DW_FORM_GNU_ref_alt,
        dw::DW_FORM_GNU_strp_alt,
    ];
    (1..=0x2c).map(DwForm).filter(|form| form.static_string().is_some() && form.0 != 2).chain(gnu)
}

/// A value whose bytes all differ, in the size that section 7.5.6 gives the form.
fn write_value(form: DwForm, encoding: Encoding, out: &mut LabelledBytes) -> &mut LabelledBytes {
    let name = &form.static_string().unwrap()["DW_FORM_".len()..];
    let size = match name {
        "flag_present" | "implicit_const" => 0,
        "flag" => return out.bytes(&[1]),
        "string" => return out.bytes(b"name\0"),
        "sdata" => return out.sleb(-300),
        "block1" | "block2" | "block4" => {
            return out.uint(3, name[5..].parse().unwrap()).bytes(b"abc");
        }
        "block" | "exprloc" => return out.uleb(130u8).bytes(&[7; 130]),
        "indirect" => return out.uleb(dw::DW_FORM_data2.0).uint(0x1234, 2),
        "addr" => encoding.address_size,
        "ref_addr" if encoding.version == 2 => encoding.address_size,
        "ref_addr" | "sec_offset" | "strp" | "line_strp" | "strp_sup" | "GNU_ref_alt"
        | "GNU_strp_alt" => encoding.format.word_size(),
        _ => match name.trim_start_matches(|c: char| !c.is_ascii_digit()).parse() {
            Ok(size) => size,
            Err(_) => return out.uleb(70_000u32),
        },
    };
    out.uint(0x0807_0605_0403_0201, size)
}

fn as_ours(value: AttributeValue<gimli::EndianSlice<'_, RunTimeEndian>>) -> Option<Value<'_>> {
    use AttributeValue as Theirs;
    Some(match value {
        Theirs::Addr(address) => Value::Address(address),
        Theirs::Block(bytes) | Theirs::Exprloc(gimli::Expression(bytes)) => {
            Value::Block(bytes.slice())
        }
        Theirs::String(text) => Value::String(text.slice()),
        Theirs::Flag(flag) => Value::Number(flag.into()),
        Theirs::Sdata(number) => Value::Number(number.cast_unsigned()),
        Theirs::SecOffset(offset) => Value::Number(offset as u64),
        Theirs::UnitRef(offset) => Value::Reference(Reference::Unit(offset.0 as u64)),
        Theirs::DebugInfoRef(offset) => Value::Reference(Reference::Section(offset.0 as u64)),
        Theirs::DebugInfoRefSup(offset) => Value::Reference(Reference::Supplement(offset.0 as u64)),
        Theirs::DebugTypesRef(signature) => Value::TypeSignature(signature.0),
        Theirs::DebugStrRef(offset) => Value::StringOffset(StringTable::Strings, offset.0 as u64),
        Theirs::DebugLineStrRef(offset) => {
            Value::StringOffset(StringTable::LineStrings, offset.0 as u64)
        }
        Theirs::DebugStrRefSup(offset) => {
            Value::StringOffset(StringTable::Supplement, offset.0 as u64)
        }
        Theirs::DebugStrOffsetsIndex(index) => Value::StringIndex(index.0 as u64),
        Theirs::DebugAddrIndex(index) => Value::AddressIndex(index.0 as u64, 0),
        Theirs::DebugRngListsIndex(index) => Value::ListIndex(index.0 as u64),
        Theirs::DebugLocListsIndex(index) => Value::ListIndex(index.0 as u64),
        other => Value::Number(other.udata_value()?),
    })
}

/// `.debug_abbrev` and `.debug_info` with an entry for each form, and where the entries start. The
/// form stands between two of fixed width, so that a wrong size shows in the value after it.
fn one_entry_per_form(encoding: Encoding, endian: RunTimeEndian) -> (Vec<u8>, Vec<u8>, usize) {
    let [mut abbreviations, mut unit] = [(); 2].map(|()| LabelledBytes(Vec::new(), endian));
    let offset_size = encoding.format.word_size();
    unit.uint(encoding.version.into(), 2); // version
    match encoding.version {
        5 => unit.bytes(&[dw::DW_UT_compile.0, encoding.address_size]).uint(0, offset_size),
        _ => unit.uint(0, offset_size).bytes(&[encoding.address_size]),
    };
    let header_size = unit.framed(encoding.format).len();
    for form in forms() {
        // Sparse and descending, unlike any compiler's.
        let code = 20_000 - 2 * u32::from(form.0);
        abbreviations.uleb(code).uleb(dw::DW_TAG_variable.0).bytes(&[dw::DW_CHILDREN_no.0]);
        abbreviations.uleb(dw::DW_AT_decl_line.0).uleb(dw::DW_FORM_data1.0);
        abbreviations.uleb(dw::DW_AT_const_value.0).uleb(form.0);
        if form == dw::DW_FORM_implicit_const {
            abbreviations.sleb(-5);
        }
        abbreviations.uleb(dw::DW_AT_decl_column.0).uleb(dw::DW_FORM_data2.0).bytes(&[0, 0]);
        write_value(form, encoding, unit.uleb(code).uint(11, 1)).uint(0x1516, 2);
    }
    abbreviations.bytes(&[0]); // end of the table
    (abbreviations.0, unit.framed(encoding.format), header_size)
}

#[test]
fn every_form_is_read_and_skipped_as_gimli_reads_it() {
    let encodings = [
        (2, Format::Dwarf32, 8),
        (3, Format::Dwarf64, 4),
        (4, Format::Dwarf32, 2),
        (5, Format::Dwarf32, 8),
        (5, Format::Dwarf64, 8),
    ];
    for ((version, format, address_size), endian) in
        encodings.into_iter().flat_map(|it| BYTE_ORDERS.map(|endian| (it, endian)))
    {
        let encoding = Encoding { version, format, address_size };
        let (table, info, start) = one_entry_per_form(encoding, endian);
        let unit = gimli::DebugInfo::new(&info, endian).units().next().unwrap().unwrap();
        let their_table = unit.abbreviations(&gimli::DebugAbbrev::new(&table, endian)).unwrap();
        let mut theirs = unit.entries_raw(&their_table, None).unwrap();
        let table =
            Abbreviations::parse(&mut Cursor::new(&table, 0, endian), encoding, None).unwrap();
        let mut ours = Entries::new(&info, start as u64, endian, &table, encoding);

        for form in forms() {
            let (own, other) =
                (ours.next().unwrap().unwrap(), theirs.read_abbreviation().unwrap().unwrap());
            assert_eq!((own.tag, own.has_children), (other.tag(), other.has_children()));
            let (mut skipping, mut values) = (ours.clone(), Vec::new());
            skipping.skip_attributes(own);
            ours.read_attributes(own, |name, value| values.push((name, value)));
            assert_eq!(values.len(), other.attributes().len());
            for ((name, value), &specification) in values.into_iter().zip(other.attributes()) {
                let attribute = theirs.read_attribute(specification).unwrap();
                assert_eq!(name, attribute.name());
                let value = value.number().map_or(value, Value::Number);
                // Sixteen bytes of data are only ever stepped over.
                if specification.form() != dw::DW_FORM_data16 {
                    assert_eq!(
                        Some(value),
                        as_ours(attribute.raw_value()),
                        "{form} in {encoding:?}"
                    );
                }
            }
            let next = theirs.next_offset().0 as u64;
            assert_eq!((ours.offset(), skipping.offset()), (next, next), "{form} in {encoding:?}");
        }
        assert!(ours.is_done() && ours.check().is_ok());
    }
}

#[test]
fn an_entry_that_is_cut_short_fails_the_check() {
    let (encoding, endian) =
        (Encoding { version: 5, format: Format::Dwarf32, address_size: 8 }, RunTimeEndian::Little);
    let (table, info, start) = one_entry_per_form(encoding, endian);
    let table = Abbreviations::parse(&mut Cursor::new(&table, 0, endian), encoding, None).unwrap();
    let mut entries = Entries::new(&info[..start + 6], start as u64, endian, &table, encoding);
    let first = entries.next().unwrap().unwrap();
    entries.skip_attributes(first);
    assert!(entries.check().is_err());
}

/// A version 4 line program that uses every standard opcode, an unknown one of each kind, and every
/// special opcode.
fn line_program(endian: RunTimeEndian, instruction_length: u8, line_range: u8) -> Vec<u8> {
    const OPCODE_BASE: u8 = 14;
    let [mut header, mut unit] = [(); 2].map(|()| LabelledBytes(Vec::new(), endian));
    header.bytes(&[instruction_length, 1, 1]); // and operations per instruction, default_is_stmt
    header.bytes(&[(-5i8).cast_unsigned(), line_range, OPCODE_BASE]); // line_base first
    header.bytes(&[0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1, 2]); // operands of each; 13 is a vendor's
    header.bytes(b"\0"); // no directories
    header.bytes(b"a.c\0\0\0\0b.h\0\0\0\0\0"); // two files
    unit.uint(4, 2).uint(header.0.len() as u64, 4).bytes(&header.0); // version, header_length
    for start in [0x40_1000, 0x90_0000] {
        unit.bytes(&[0, 9, dw::DW_LNE_set_address.0]).uint(start, 8);
        unit.bytes(&[dw::DW_LNS_advance_line.0]).sleb(5000).bytes(&[dw::DW_LNS_copy.0]);
        unit.bytes(&[dw::DW_LNS_set_file.0, 2, dw::DW_LNS_set_column.0]).uleb(300u16);
        unit.bytes(&[0, 2, dw::DW_LNE_set_discriminator.0, 7]);
        unit.bytes(&[dw::DW_LNS_advance_pc.0]).uleb(200u8).bytes(&[dw::DW_LNS_copy.0]);
        unit.bytes(&[
            dw::DW_LNS_negate_stmt.0,
            dw::DW_LNS_set_basic_block.0,
            dw::DW_LNS_set_isa.0,
            3,
        ]);
        unit.bytes(&[dw::DW_LNS_set_prologue_end.0, dw::DW_LNS_set_epilogue_begin.0]);
        unit.bytes(&[13]).uleb(999u16).uleb(1u8); // the vendor's standard opcode
        unit.bytes(&[0, 3, 0x80, 1, 2]); // a vendor's extended opcode
        unit.bytes(&[dw::DW_LNS_const_add_pc.0, dw::DW_LNS_fixed_advance_pc.0]).uint(0x123, 2);
        unit.bytes(&[dw::DW_LNS_advance_line.0]).sleb(-70);
        unit.bytes(&(OPCODE_BASE..=255).collect::<Vec<_>>());
        unit.bytes(&[dw::DW_LNS_advance_pc.0, 4, 0, 1, dw::DW_LNE_end_sequence.0]);
    }
    unit.framed(Format::Dwarf32)
}

#[test]
fn a_line_program_gives_gimli_s_rows_from_wherever_it_is_resumed() {
    for (endian, instruction_length, line_range) in [
        (BYTE_ORDERS[0], 1, 14),
        (BYTE_ORDERS[1], 4, 1),
        (BYTE_ORDERS[0], 2, 7),
        (BYTE_ORDERS[0], 1, 241),
    ] {
        let bytes = Bytes::from(line_program(endian, instruction_length, line_range));
        let theirs = gimli::DebugLine::new(&bytes, endian)
            .program(gimli::DebugLineOffset(0), 8, None, None)
            .unwrap();
        let ours = LineProgram::new(theirs.header(), &bytes, 0, endian);
        let (mut rows, mut expected) = (theirs.rows(), Vec::new());
        while let Some((_, row)) = rows.next_row().unwrap() {
            let column = match row.column() {
                gimli::ColumnType::LeftEdge => 0,
                gimli::ColumnType::Column(column) => column.get(),
            };
            let [file, line, column, discriminator] =
                [row.file_index(), row.line().unwrap().get(), column, row.discriminator()]
                    .map(|it| it as u32);
            expected.push((
                ProgramRow { address: row.address(), file, line, column, discriminator },
                row.end_sequence(),
            ));
        }
        assert_eq!(expected.len(), 2 * (2 + 242 + 1));

        let run = |offset, row| {
            let mut found = Vec::new();
            let visit = |row: &ProgramRow, is_end, next| {
                found.push(((*row, is_end), next));
                ControlFlow::Continue(())
            };
            ours.run(offset, row, visit).unwrap();
            found.into_iter().unzip::<_, _, Vec<_>, Vec<_>>()
        };
        let (all, offsets) = run(0, ProgramRow::INITIAL);
        assert_eq!(all, expected);
        for (index, &(row, is_end)) in all.iter().enumerate() {
            let state = if is_end { ProgramRow::INITIAL } else { row };
            assert_eq!(run(offsets[index], state).0, expected[index + 1..]);
        }
    }
}
