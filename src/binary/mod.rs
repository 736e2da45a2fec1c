//! Object files, reduced to what symbolizing needs and the same for every container.

mod blocks;
pub(crate) mod breakpad;
mod compression;
mod contents;
mod elf;
mod gsym;
mod inflater;
mod listed;
pub(crate) mod macho;
mod name_list;
mod near;
pub(crate) mod pdb;
pub(crate) mod pe;
mod section_data;
mod text;
mod truncation;
mod unzstd;
pub(crate) mod wasm;
mod window;
mod xcoff;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

pub(crate) use self::compression::unpack;
pub(crate) use self::contents::Contents;
#[cfg(fuzzing)]
pub(crate) use self::contents::FUZZED_FILES;
pub(crate) use self::listed::{SymbolList, SymbolSource};
pub(crate) use self::macho::{Slice, slices};
pub(crate) use self::name_list::ReplacedNames;
pub(crate) use self::near::Neighbourhood;
pub(crate) use self::pe::Stamp;
pub(crate) use self::section_data::{Relocations, SectionData};
pub(crate) use self::truncation::is_truncation;
pub(crate) use crate::model::section::{Compression, Section, SectionKind, SectionMap, Segment};

use crate::model::error::{Cause, Result};
use crate::model::facts::{STUB_SUFFIX, Symbol};
use crate::runtime::memory::Budget;

/// Tells a container from the first bytes of a file.
type Detect = fn(&[u8]) -> bool;
type Parse = fn(&Path, Contents) -> Result<Binary>;

/// COFF has no magic number to speak of, so it comes last.
const CONTAINERS: [(Detect, Parse); 9] = [
    (elf::detect, elf::parse),
    (macho::detect, macho::parse),
    (wasm::detect, wasm::parse),
    (crate::format::gsym::is_gsym, gsym::parse),
    (pdb::detect, pdb::parse),
    (breakpad::detect, breakpad::parse),
    (name_list::detect, name_list::parse),
    (xcoff::detect, xcoff::parse),
    (pe::detect, pe::parse),
];

/// Whether a file that starts so is a PDB or a Breakpad file.
pub(crate) fn is_symbol_file(start: &[u8]) -> bool {
    pdb::detect(start) || breakpad::detect(start)
}

fn find_parser(start: &[u8]) -> Result<Parse> {
    let is_archive =
        || [b"!<arch>\n", b"!<thin>\n", b"<bigaf>\n"].iter().any(|it| start.starts_with(*it));
    let found = CONTAINERS.iter().find(|(detect, _)| detect(start)).map(|&(_, parse)| parse);
    found.ok_or_else(|| if is_archive() { Cause::Archive } else { Cause::NotAnObject })
}

/// The name of a container. Those that other modules treat specially have a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format(&'static str);

impl Format {
    pub const ELF: Self = Self("elf");
    pub const MACH_O: Self = Self("mach-o");
    pub const PE: Self = Self("pe");
    pub const WASM: Self = Self("wasm");
    pub const XCOFF: Self = Self("xcoff");
    pub const GSYM: Self = Self("gsym");
    pub const PDB: Self = Self("pdb");
    pub const BREAKPAD: Self = Self("breakpad");
    pub const NAME_LIST: Self = Self("name-list");

    pub fn name(self) -> &'static str {
        self.0
    }
}

pub(crate) struct Binary {
    pub path: PathBuf,
    pub contents: Contents,
    pub format: Format,
    pub architecture: object::Architecture,
    pub endian: gimli::RunTimeEndian,
    pub address_size: u8,
    /// The address of the first segment.
    pub base_address: u64,
    /// Empty if there is none.
    pub build_id: Bytes,
    /// An object file or kernel module, whose sections have yet to be placed.
    pub is_relocatable: bool,
    /// In the file's own order.
    pub sections: Vec<Section>,
    pub segments: Vec<Segment>,
    pub container: Box<dyn Container>,
}

/// The parts of a file that are read late, and differently in each container.
pub(crate) trait Container: Send + Sync {
    /// The NUL-terminated strings that symbols point into.
    fn symbol_names(&self) -> Bytes;

    /// Whether the table is more than a list of exports.
    fn has_full_symbols(&self) -> bool;

    /// Visits the symbols that name code or data, in table order.
    fn for_each_symbol(&self, binary: &Binary, visit: &mut dyn FnMut(RawSymbol)) -> Result<()>;

    /// Likewise, but it may leave out those that `near` cannot hold.
    fn for_each_symbol_near(
        &self,
        binary: &Binary,
        _near: &Neighbourhood,
        visit: &mut dyn FnMut(RawSymbol),
    ) -> Result<()> {
        self.for_each_symbol(binary, visit)
    }

    /// What [`SymbolSource::find`] gives, for a table that can be searched without being listed.
    fn find_symbols(&self, _address: u64) -> Option<Vec<Symbol<'_>>> {
        None
    }

    /// The relocations to apply to `binary.sections[section]`.
    fn relocations(
        &self,
        _binary: &Binary,
        _section: usize,
    ) -> Result<Option<Box<dyn Relocations>>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SymbolKind {
    /// Untyped, as assembly labels are.
    Label,
    Data,
    Function,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RawSymbol {
    pub address: u64,
    /// 0 if unknown.
    pub size: u64,
    /// An offset into [`Container::symbol_names`].
    pub name: u32,
    /// Likewise, for the source file of a local symbol; 0 if unknown, and past the end if its
    /// name is empty.
    pub file: u32,
    pub kind: SymbolKind,
}

/// Code that the linker made to call a function in another library.
pub(crate) struct Stub {
    pub name: Box<[u8]>,
    pub address: u64,
    pub size: u64,
}

impl Stub {
    fn new(function: &[u8], address: u64, size: u64) -> Self {
        Self { name: [function, STUB_SUFFIX].concat().into(), address, size }
    }
}

impl Binary {
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(path, unpack(Contents::open(path)?)?)
    }

    /// Of a fat Mach-O file, [`macho::select`] must first choose a slice unless there is only one.
    pub fn parse(path: &Path, contents: Contents) -> Result<Self> {
        let contents = macho::select(contents, None)?;
        find_parser(contents.bytes())?(path, contents)
    }

    /// A PDB or a Breakpad file. It has no code, and its addresses count from the program's start.
    pub fn is_symbol_file(&self) -> bool {
        self.format == Format::PDB || self.format == Format::BREAKPAD
    }

    /// Whether it is of the build with this ID. Breakpad's files and older minidumps may know only
    /// 16 bytes of an ELF file's.
    pub fn has_build_id(&self, id: &[u8]) -> bool {
        let is_cut = |id: &[u8]| id.len() >= 16 && id[16..].iter().all(|&byte| byte == 0);
        self.build_id == id
            || self.format == Format::BREAKPAD
                && (is_cut(&self.build_id) || is_cut(id))
                && breakpad::cut_build_id(&self.build_id) == breakpad::cut_build_id(id)
    }

    /// That of a Windows program, or of the one that a Breakpad file describes.
    pub fn stamp(&self) -> Option<Stamp> {
        match self.format {
            Format::PE => pe::stamp(self),
            Format::BREAKPAD => breakpad::Header::parse(self.contents.bytes()).ok()?.stamp,
            _ => None,
        }
    }

    /// The position of the section that ELF calls `name`, if it has bytes in this file.
    pub fn find_section(&self, name: &str) -> Option<usize> {
        self.sections_named(name).next()
    }

    /// An object file has one `.debug_info` for each type unit, besides the main one.
    pub fn sections_named(&self, name: &str) -> impl Iterator<Item = usize> {
        let is_wanted =
            move |section: &Section| !section.file_range.is_empty() && section.is_named(name);
        self.sections
            .iter()
            .enumerate()
            .filter(move |(_, section)| is_wanted(section))
            .map(|(index, _)| index)
    }

    /// The loaded sections, or the segments of a file whose section headers were removed.
    pub fn section_map(&self) -> SectionMap {
        let map = SectionMap::new(&self.sections);
        if map.iter().next().is_some() {
            return map;
        }
        SectionMap::new(&self.segments.iter().map(Segment::to_section).collect::<Vec<_>>())
    }

    /// The architecture as an LLVM target triple starts.
    pub fn triple_name(&self) -> String {
        use gimli::RunTimeEndian::{Big, Little};
        use object::Architecture;

        let irregular = macho::architecture_name(self).or(match (self.architecture, self.endian) {
            (Architecture::X86_64_X32, _) => Some("x86_64"),
            (Architecture::Aarch64, Big) => Some("aarch64_be"),
            (Architecture::Arm, Big) => Some("armeb"),
            (Architecture::Mips, Little) => Some("mipsel"),
            (Architecture::Mips64, Little) => Some("mips64el"),
            (Architecture::PowerPc64, Little) => Some("powerpc64le"),
            _ => None,
        });
        irregular.map_or_else(|| format!("{:?}", self.architecture).to_lowercase(), str::to_owned)
    }

    /// Whether `architecture` is a name for this one.
    pub fn is_for(&self, architecture: &str) -> bool {
        macho::apple_spelling(&self.triple_name()) == macho::apple_spelling(architecture)
    }

    pub fn is_arm_elf(&self) -> bool {
        self.architecture == object::Architecture::Arm && self.format == Format::ELF
    }

    /// Whether it has the code of a section that [holds stubs](Section::holds_stubs). A debug file
    /// does not.
    pub fn has_stubs(&self) -> bool {
        let has_stubs = |section: &Section| section.holds_stubs() && !section.file_range.is_empty();
        !self.is_relocatable && self.format != Format::GSYM && self.sections.iter().any(has_stubs)
    }

    pub fn stubs(&self) -> Result<Vec<Stub>> {
        match self.format {
            Format::ELF => elf::read_stubs(self),
            Format::MACH_O => macho::read_stubs(self),
            _ => Ok(Vec::new()),
        }
    }

    /// A file that has only a part of each section that `parts` names, and the others whole.
    pub fn narrowed<'a>(
        &self,
        parts: impl Iterator<Item = (&'a str, Range<u64>)>,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let mut file = self.without_symbols(&self.path);
        file.contents = self.contents.clone();
        // A part of a compressed section has no place in the file, so all are laid out anew.
        if self.sections.iter().any(|section| section.compression.is_some()) {
            let mut bytes = Vec::new();
            for (index, section) in file.sections.iter_mut().enumerate() {
                let start = bytes.len() as u64;
                if section.debug_name().is_some() {
                    bytes.extend_from_slice(self.section_data(Some(index), budget)?.whole()?);
                }
                (section.file_range, section.compression) = (start..bytes.len() as u64, None);
            }
            file.contents = Bytes::from(bytes).into();
        }
        for (name, part) in parts {
            if let Some(index) = file.find_section(name) {
                let Range { start, end } = file.sections[index].file_range;
                let place = |offset| start.saturating_add(offset).min(end);
                file.sections[index].file_range = place(part.start)..place(part.end);
            }
        }
        Ok(file)
    }

    /// A section's bytes as they are stored.
    pub fn stored(&self, section: &Section) -> Result<Contents> {
        let range = &section.file_range;
        self.contents.slice(range.start, range.end.saturating_sub(range.start))
    }

    /// The stored bytes of the section called `name`, if it is there and lies within the file.
    pub fn find_stored(&self, name: &str) -> Option<Contents> {
        self.stored(&self.sections[self.find_section(name)?]).ok()
    }

    /// `self.sections[index]`, decompressed and relocated; an empty section for `None`.
    pub fn section_data(&self, index: Option<usize>, budget: &Arc<Budget>) -> Result<SectionData> {
        let Some(index) = index else {
            return SectionData::new(Contents::default(), None, None, budget);
        };
        let section = &self.sections[index];
        let relocations = self.container.relocations(self, index)?;
        SectionData::new(self.stored(section)?, section.compression, relocations, budget)
    }
}

/// The NUL-terminated string at `offset`; empty if there is none.
pub(crate) fn string_at(table: &[u8], offset: usize) -> &[u8] {
    let rest = table.get(offset..).unwrap_or_default();
    &rest[..memchr::memchr(0, rest).unwrap_or(0)]
}

/// Appends the NUL-terminated string at the start of `range`; nothing if there is none. `copy` fills
/// a buffer from an offset.
pub(crate) fn copy_string(
    range: Range<u64>,
    copy: impl Fn(u64, &mut [u8]) -> Result<()>,
    out: &mut Vec<u8>,
) -> Result<()> {
    /// Few names are longer.
    const STEP: u64 = 384;
    let start = out.len();
    for at in range.clone().step_by(STEP as usize) {
        let known = out.len();
        out.resize(known + STEP.min(range.end - at) as usize, 0);
        copy(at, &mut out[known..]).inspect_err(|_| out.truncate(start))?;
        if let Some(length) = memchr::memchr(0, &out[known..]) {
            out.truncate(known + length);
            return Ok(());
        }
    }
    out.truncate(start);
    Ok(())
}
