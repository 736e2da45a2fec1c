//! Linked ELF programs of any size, whose every answer follows from their shape. The benchmarks
//! use them too.

use std::io::Write;
use std::ops::Range;

use gimli::write::{
    Address, AttributeValue, Dwarf, EndianVec, LineProgram, LineString, Sections, Unit,
};
use gimli::{LittleEndian, constants as dw};
use object::build::elf::{Builder, SectionData, SectionId};
use object::elf;

const TEXT: u64 = 0x1_0000;
const BYTES_PER_ROW: u64 = 4;
const ENCODING: gimli::Encoding =
    gimli::Encoding { format: gimli::Format::Dwarf32, version: 4, address_size: 8 };

/// Unit `u` is `u.c`. Its function `f` is `f_u_f`, and is all one inlined call of `level_1`, which
/// is all `level_2`, and so on. Row `r` of each function is at line `r + 1`.
#[derive(Clone, Copy)]
pub struct Shape {
    pub units: u64,
    /// In each unit.
    pub functions: u64,
    /// In each function.
    pub rows: u64,
    pub inline_depth: u64,
    /// Bytes in each unit that no look-up needs, as types are in a real program.
    pub ballast: usize,
    /// With zlib.
    pub is_compressed: bool,
}

impl Shape {
    pub const SMALL: Self = Self {
        units: 100,
        functions: 10,
        rows: 8,
        inline_depth: 1,
        ballast: 0,
        is_compressed: false,
    };

    pub fn code(&self) -> Range<u64> {
        TEXT..self.start_of(self.units, 0)
    }

    pub fn start_of(&self, unit: u64, function: u64) -> u64 {
        TEXT + (unit * self.functions + function) * self.function_size()
    }

    /// What `addr2line -fips` should print.
    pub fn reply(&self, address: u64) -> String {
        let (number, offset) =
            ((address - TEXT) / self.function_size(), (address - TEXT) % self.function_size());
        let (unit, function) = (number / self.functions, number % self.functions);
        let frames = (0..=self.inline_depth).rev().map(|level| {
            let is_innermost = level == self.inline_depth;
            let line = if is_innermost { offset / BYTES_PER_ROW + 1 } else { level + 1 };
            format!("{} at {unit}.c:{line}\n", name(unit, function, level))
        });
        frames.collect::<Vec<_>>().join(" (inlined by) ")
    }

    pub fn build(&self) -> Vec<u8> {
        let mut file = Builder::new(object::Endianness::Little, true);
        (file.header.e_type, file.header.e_machine) = (elf::ET_EXEC, elf::EM_X86_64);
        add_section(&mut file, ".shstrtab", elf::SHT_STRTAB, SectionData::SectionString);
        add_section(&mut file, ".strtab", elf::SHT_STRTAB, SectionData::String);
        add_section(&mut file, ".symtab", elf::SHT_SYMTAB, SectionData::Symbol);
        self.add_code(&mut file);
        for (name, bytes) in self.debug_sections() {
            let bytes = if self.is_compressed { compress(&bytes) } else { bytes };
            let data = SectionData::Data(bytes.into());
            let section = add_section(&mut file, name, elf::SHT_PROGBITS, data);
            if self.is_compressed {
                file.sections.get_mut(section).sh_flags = elf::SHF_COMPRESSED;
            }
        }
        let mut bytes = Vec::new();
        file.write(&mut bytes).unwrap();
        bytes
    }

    fn function_size(&self) -> u64 {
        self.rows * BYTES_PER_ROW
    }

    /// As in a separate debug file, the code has a place but no bytes.
    fn add_code(&self, file: &mut Builder<'_>) {
        let data = SectionData::UninitializedData(self.code().end - TEXT);
        let text = add_section(file, ".text", elf::SHT_NOBITS, data);
        let section = file.sections.get_mut(text);
        (section.sh_flags, section.sh_addr) = (elf::SHF_ALLOC | elf::SHF_EXECINSTR, TEXT);
        for unit in 0..self.units {
            for function in 0..self.functions {
                let symbol = file.symbols.add();
                symbol.name = name(unit, function, 0).into_bytes().into();
                symbol.section = Some(text);
                symbol.set_st_info(elf::STB_GLOBAL, elf::STT_FUNC);
                symbol.st_value = self.start_of(unit, function);
                symbol.st_size = self.function_size();
            }
        }
    }

    fn debug_sections(&self) -> Vec<(&'static str, Vec<u8>)> {
        let mut dwarf = Dwarf::new();
        for unit in 0..self.units {
            dwarf.units.add(self.unit(unit));
        }
        let mut sections = Sections::new(EndianVec::new(LittleEndian));
        dwarf.write(&mut sections).unwrap();
        let mut all = vec![(".debug_aranges", self.aranges(sections.debug_info.slice()))];
        let keep = |id: gimli::SectionId, bytes: &mut EndianVec<_>| {
            all.push((id.name(), bytes.take()));
            Ok::<_, ()>(())
        };
        sections.for_each_mut(keep).unwrap();
        all.retain(|(_, bytes)| !bytes.is_empty());
        all
    }

    /// gimli does not write this section.
    fn aranges(&self, info: &[u8]) -> Vec<u8> {
        let mut headers = gimli::DebugInfo::new(info, LittleEndian).units();
        let mut bytes = Vec::new();
        for unit in 0..self.units {
            let offset = headers.next().unwrap().unwrap().offset().0 as u32;
            let (length, version, address_size) = (44_u32, 2_u16, 8);
            bytes.extend(length.to_le_bytes());
            bytes.extend(version.to_le_bytes());
            bytes.extend(offset.to_le_bytes());
            bytes.extend([address_size, 0, 0, 0, 0, 0]);
            let range = [self.start_of(unit, 0), self.functions * self.function_size(), 0, 0];
            bytes.extend(range.into_iter().flat_map(u64::to_le_bytes));
        }
        bytes
    }

    fn unit(&self, number: u64) -> Unit {
        let text = |text: &str| LineString::String(text.into());
        let source = text(&format!("{number}.c"));
        let mut lines = LineProgram::new(
            ENCODING,
            Default::default(),
            text("/src"),
            None,
            source.clone(),
            None,
        );
        let file = lines.add_file(source, lines.default_directory(), None);
        lines.begin_sequence(Some(Address::Constant(self.start_of(number, 0))));
        for row in 0..self.functions * self.rows {
            let next = lines.row();
            (next.address_offset, next.file, next.line) =
                (row * BYTES_PER_ROW, file, row % self.rows + 1);
            lines.generate_row();
        }
        lines.end_sequence(self.functions * self.function_size());

        let mut unit = Unit::new(ENCODING, lines);
        let cover = |unit: &mut Unit, entry, start, size| {
            let entry = unit.get_mut(entry);
            entry.set(dw::DW_AT_low_pc, AttributeValue::Address(Address::Constant(start)));
            entry.set(dw::DW_AT_high_pc, AttributeValue::Udata(size));
        };
        let root = unit.root();
        cover(&mut unit, root, self.start_of(number, 0), self.functions * self.function_size());
        unit.get_mut(root).set(dw::DW_AT_language, AttributeValue::Language(dw::DW_LANG_C99));
        let ballast = unit.add(root, dw::DW_TAG_constant);
        let bytes = (0..self.ballast).map(|at| (at as u64 % 251 + number) as u8).collect();
        unit.get_mut(ballast).set(dw::DW_AT_const_value, AttributeValue::Block(bytes));
        for function in 0..self.functions {
            let mut entry = root;
            for level in 0..=self.inline_depth {
                if level == 0 {
                    entry = unit.add(entry, dw::DW_TAG_subprogram);
                } else {
                    entry = unit.add(entry, dw::DW_TAG_inlined_subroutine);
                    let call = unit.get_mut(entry);
                    call.set(dw::DW_AT_call_file, AttributeValue::FileIndex(Some(file)));
                    call.set(dw::DW_AT_call_line, AttributeValue::Udata(level));
                }
                let name = AttributeValue::String(name(number, function, level).into());
                unit.get_mut(entry).set(dw::DW_AT_name, name);
                cover(&mut unit, entry, self.start_of(number, function), self.function_size());
            }
        }
        unit
    }
}

fn name(unit: u64, function: u64, level: u64) -> String {
    if level == 0 { format!("f_{unit}_{function}") } else { format!("level_{level}") }
}

fn add_section<'a>(
    file: &mut Builder<'a>,
    name: &'a str,
    kind: elf::SectionType,
    data: SectionData<'a>,
) -> SectionId {
    let section = file.sections.add();
    (section.name, section.sh_type, section.sh_addralign) = (name.as_bytes().into(), kind, 8);
    section.data = data;
    section.id()
}

fn compress(bytes: &[u8]) -> Vec<u8> {
    let (zlib, alignment) = (1, 1);
    let header = [zlib, bytes.len() as u64, alignment].map(u64::to_le_bytes).concat();
    let mut encoder = flate2::write::ZlibEncoder::new(header, flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
