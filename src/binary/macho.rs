//! Mach-O: executables, libraries, bundles, object files and dSYMs, alone or in a fat file.
//!
//! Specification: Apple's `<mach-o/loader.h>`, `<mach-o/fat.h>`, `<mach-o/nlist.h>` and `<mach-o/stab.h>`.

use std::path::Path;

use bytes::Bytes;
use object::read::macho::{FatArch, MachHeader, MachOFatFile, MachOFile, Nlist, Section as _};
use object::{Endianness, FileKind, Object, ObjectSection, ObjectSegment, ObjectSymbol, macho};

use super::listed::{self, SymbolList};
use super::{Binary, Contents, Format, Section, SectionKind, Stub, truncation};
use crate::model::error::{Cause, Result};

pub(super) fn detect(start: &[u8]) -> bool {
    matches!(start, [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] | [0xfe, 0xed, 0xfa, 0xce | 0xcf, ..])
}

pub(super) fn parse(path: &Path, contents: Contents) -> Result<Binary> {
    match contents.bytes()[..] {
        [0xce, ..] | [_, _, _, 0xce, ..] => check_tables::<macho::MachHeader32<_>>(&contents)?,
        _ => check_tables::<macho::MachHeader64<_>>(&contents)?,
    }
    let file = object::File::parse(&contents.bytes()[..])?;
    Ok(Binary {
        base_address: text_address(&file).unwrap_or(0),
        build_id: file.mach_uuid()?.map(|uuid| Bytes::copy_from_slice(&uuid)).unwrap_or_default(),
        ..listed::describe(path, &contents, &file, Format::MACH_O, kind_of, read_symbols)
    })
}

/// The symbols come after the sections, and only a signature after them.
fn check_tables<Mach: MachHeader<Endian = Endianness>>(contents: &Contents) -> Result<()> {
    let (data, header_size) = (&contents.bytes()[..], size_of::<Mach>() as u64);
    truncation::check_end(contents, "its header", header_size)?;
    let header = Mach::parse(data, 0)?;
    let endian = header.endian()?;
    let end = header_size + u64::from(header.sizeofcmds(endian));
    truncation::check_end(contents, "its Mach-O load commands", end)?;
    let mut commands = header.load_commands(endian, data, 0)?.map_while(Result::ok);
    commands.find_map(|command| command.symtab().ok()?).map_or(Ok(()), |table| {
        let (start, size) = (table.stroff.get(endian), table.strsize.get(endian));
        truncation::check_strings(contents, start.into(), size.into())
    })
}

pub(super) fn read_stubs(binary: &Binary) -> Result<Vec<Stub>> {
    match object::File::parse(&binary.contents.bytes()[..])? {
        object::File::MachO32(file) => stubs_of(&file),
        object::File::MachO64(file) => stubs_of(&file),
        _ => Ok(Vec::new()),
    }
}

/// A section of stubs states their size, and where their functions are in the indirect symbols.
fn stubs_of<Mach: MachHeader<Endian = Endianness>>(
    file: &MachOFile<'_, Mach>,
) -> Result<Vec<Stub>> {
    let (endian, symbols) = (file.endian(), file.macho_symbol_table());
    let mut commands = file.macho_load_commands()?.map_while(Result::ok);
    let Some(command) = commands.find_map(|command| command.dysymtab().ok()?) else {
        return Ok(Vec::new());
    };
    let (indirect, mut stubs) = (command.indirect_symbols(endian, file.data())?, Vec::new());
    for section in file.sections() {
        let size = u64::from(section.macho_section().symbol_stub_size(endian));
        if size == 0 || stubs.len() >= indirect.len() {
            continue;
        }
        let entries = section.macho_section().indirect_symbols(endian, indirect)?;
        for (entry, number) in entries.iter().zip(0..) {
            if let Some(index) = entry.get(endian).index() {
                let symbol = symbols.symbol(object::SymbolIndex(index as usize))?;
                let name = source_name(symbols.symbol_name(endian, symbol)?);
                stubs.push(Stub::new(name, section.address().wrapping_add(number * size), size));
            }
        }
    }
    Ok(stubs)
}

fn text_address<'a>(file: &impl Object<'a>) -> Option<u64> {
    Some(file.segments().find(|segment| segment.name() == Ok(Some("__TEXT")))?.address())
}

fn kind_of(section: &object::Section<'_, '_>) -> SectionKind {
    let instructions = macho::S_ATTR_PURE_INSTRUCTIONS.0 | macho::S_ATTR_SOME_INSTRUCTIONS.0;
    match section.flags() {
        _ if section.segment_name() == Ok(Some("__DWARF")) => SectionKind::Unloaded,
        object::SectionFlags::MachO { flags, .. } if flags.0 & instructions != 0 => {
            SectionKind::Code
        }
        _ if section.kind() == object::SectionKind::Text => SectionKind::Code,
        _ => SectionKind::Data,
    }
}

fn read_symbols(file: &object::File<'_>, _: &[Section]) -> Result<SymbolList> {
    let mut list = SymbolList::default();
    for symbol in file.symbols().filter(|symbol| symbol.is_definition()) {
        match symbol.name_bytes() {
            // arm64 object files have such a label at the start of each section.
            Ok(name) if name.starts_with(b"ltmp") => list.other_starts.push(symbol.address()),
            Ok(name) => list.push(source_name(name), symbol.address(), None),
            Err(_) => {}
        }
    }
    // `strip` keeps this list, so an exported name does not spread over the functions after it.
    let starts = match file {
        object::File::MachO32(file) => function_starts(file),
        object::File::MachO64(file) => function_starts(file),
        _ => None,
    };
    list.other_starts.extend(starts.unwrap_or_default());
    Ok(list)
}

/// Without the underscore that the platform puts before every name.
fn source_name(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"_").unwrap_or(name)
}

/// `LC_FUNCTION_STARTS`: LEB128 distances, from the start of `__TEXT` up to a zero.
fn function_starts<Mach: MachHeader<Endian = Endianness>>(
    file: &MachOFile<'_, Mach>,
) -> Option<Vec<u64>> {
    let endian = file.endian();
    let mut commands = file.macho_load_commands().ok()?.map_while(Result::ok);
    let command = commands.find(|command| command.cmd() == macho::LC_FUNCTION_STARTS)?;
    let place: &macho::LinkeditDataCommand<Endianness> = command.data().ok()?;
    let starts = place.function_starts(endian, file.data(), text_address(file)?).ok()?;
    // On 32-bit Arm the low bit selects Thumb.
    let mask = !u64::from(file.architecture() == object::Architecture::Arm);
    Some(starts.map_while(Result::ok).map(|address| address & mask).collect())
}

/// The part of a fat file that is for one architecture.
pub(crate) struct Slice {
    pub architecture: &'static str,
    pub contents: Contents,
}

/// `None` if the file is not fat.
pub(crate) fn slices(contents: &Contents) -> Result<Option<Vec<Slice>>> {
    fn list<Fat: FatArch>(contents: &Contents) -> Result<Vec<Slice>> {
        let slice = |entry: &Fat| {
            let (offset, size) = entry.file_range();
            truncation::check_end(contents, "its architectures", offset.saturating_add(size))?;
            if truncation::zeros_start(contents)? <= offset {
                return Err(truncation::zeroed("its last architectures"));
            }
            Ok(Slice {
                architecture: name_of(entry.cputype(), entry.cpusubtype()),
                contents: contents.slice(offset, size)?,
            })
        };
        MachOFatFile::<Fat>::parse(&contents.bytes()[..])?.arches().iter().map(slice).collect()
    }
    match contents.bytes()[..] {
        // A Java class file has the same magic number, and then a version of at least 45.
        [0xca, 0xfe, 0xba, 0xbe, 0, 0, 0, 0..45, ..] => {
            list::<macho::FatArch32>(contents).map(Some)
        }
        [0xca, 0xfe, 0xba, 0xbf, 0, 0, 0, ..] => list::<macho::FatArch64>(contents).map(Some),
        _ => Ok(None),
    }
}

/// The slice for `architecture` if the file is fat, else the whole file.
pub(crate) fn select(contents: Contents, architecture: Option<&str>) -> Result<Contents> {
    let Some(slices) = slices(&contents)? else {
        return Ok(contents);
    };
    let chosen = match architecture.map(apple_spelling) {
        Some(wanted) => slices.iter().find(|slice| slice.architecture == wanted),
        None => slices.first().filter(|_| slices.len() == 1),
    };
    chosen.map(|slice| slice.contents.clone()).ok_or_else(|| {
        let names = slices.iter().map(|slice| slice.architecture).collect::<Vec<_>>().join(", ");
        match architecture {
            Some(name) => no_such_architecture(name, &names),
            None => Cause::Unsuitable(format!(
                "choose an architecture with PATH:ARCH or --default-arch: the file has {names}"
            )),
        }
    })
}

pub(crate) fn no_such_architecture(wanted: &str, present: &str) -> Cause {
    Cause::Unsuitable(format!(
        "No object file for requested architecture {wanted}: the file has {present}"
    ))
}

pub(crate) fn apple_spelling(architecture: &str) -> &str {
    match architecture {
        "aarch64" => "arm64",
        "amd64" | "x86-64" => "x86_64",
        "i686" | "x86" => "i386",
        "powerpc" => "ppc",
        "powerpc64" => "ppc64",
        "thumbv6m" => "armv6m",
        "thumbv7" => "armv7",
        "thumbv7m" => "armv7m",
        "thumbv7em" => "armv7em",
        other => other,
    }
}

/// What Apple's tools call the architecture of a thin file.
pub(crate) fn architecture_name(binary: &Binary) -> Option<&'static str> {
    // The 64-bit header starts with the same fields.
    let (header, _) =
        object::from_bytes::<macho::MachHeader32<Endianness>>(binary.contents.bytes()).ok()?;
    let endian = if binary.endian == gimli::RunTimeEndian::Little {
        Endianness::Little
    } else {
        Endianness::Big
    };
    (binary.format == Format::MACH_O)
        .then(|| name_of(header.cputype.get(endian), header.cpusubtype.get(endian)))
}

fn name_of(cpu: macho::CpuType, subtype: macho::CpuSubtype) -> &'static str {
    match (cpu, subtype.id()) {
        (macho::CPU_TYPE_X86, _) => "i386",
        (macho::CPU_TYPE_X86_64, macho::CPU_SUBTYPE_X86_64_H) => "x86_64h",
        (macho::CPU_TYPE_X86_64, _) => "x86_64",
        (macho::CPU_TYPE_ARM64, macho::CPU_SUBTYPE_ARM64E) => "arm64e",
        (macho::CPU_TYPE_ARM64, _) => "arm64",
        (macho::CPU_TYPE_ARM64_32, _) => "arm64_32",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V4T) => "armv4t",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V5TEJ) => "armv5e",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_XSCALE) => "xscale",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V6) => "armv6",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V6M) => "armv6m",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V7M) => "armv7m",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V7EM) => "armv7em",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V8M_BASE) => "armv8m.base",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V8M_MAIN) => "armv8m.main",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V8_1M_MAIN) => "armv8.1m.main",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V7) => "armv7",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V7S) => "armv7s",
        (macho::CPU_TYPE_ARM, macho::CPU_SUBTYPE_ARM_V7K) => "armv7k",
        (macho::CPU_TYPE_ARM, _) => "arm",
        (macho::CPU_TYPE_POWERPC, _) => "ppc",
        (macho::CPU_TYPE_POWERPC64, _) => "ppc64",
        _ => "unknown",
    }
}

/// An object file that went into a program and still holds its DWARF.
pub(crate) struct MappedObject {
    /// A path, or `archive(member)`.
    pub name: Bytes,
    /// The file that it was compiled from, as a folder and a name. lld puts it all in the name.
    pub source: [Bytes; 2],
    /// In seconds since 1970; 0 from a reproducible link.
    pub modified: u64,
    pub symbols: Vec<MappedSymbol>,
}

/// Where the linker put a function or variable.
pub(crate) struct MappedSymbol {
    pub name: Bytes,
    /// `None` for an external variable, which is found by name in the symbol table.
    pub address: Option<u64>,
    /// `None` for a variable.
    pub code_size: Option<u64>,
}

/// The debug map, which the linker leaves in the symbol table as STABS entries.
pub(crate) fn debug_map(binary: &Binary) -> Result<Vec<MappedObject>> {
    let data = binary.contents.bytes();
    match FileKind::parse(&data[..])? {
        FileKind::MachO32 => read_debug_map::<macho::MachHeader32<Endianness>>(data),
        _ => read_debug_map::<macho::MachHeader64<Endianness>>(data),
    }
}

fn read_debug_map<Mach: MachHeader<Endian = Endianness>>(
    data: &Bytes,
) -> Result<Vec<MappedObject>> {
    let file = MachOFile::<Mach>::parse(&data[..])?;
    let (table, endian) = (file.macho_symbol_table(), file.endian());
    let mut objects: Vec<MappedObject> = Vec::new();
    let mut source = <[Bytes; 2]>::default();
    for entry in table.iter() {
        let Some(kind) = entry.stab() else { continue };
        let name = entry.name(endian, table.strings()).unwrap_or_default();
        let value = entry.n_value(endian).into();
        let symbol = |address| MappedSymbol {
            name: data.slice_ref(source_name(name)),
            address,
            code_size: None,
        };
        match (kind, objects.last_mut()) {
            // The one that ends the previous object file has no name.
            (macho::N_SO, _) => source = [source[1].clone(), data.slice_ref(name)],
            (macho::N_OSO, _) => objects.push(MappedObject {
                name: data.slice_ref(name),
                source: std::mem::take(&mut source),
                modified: value,
                symbols: Vec::new(),
            }),
            // A function has two entries: its name and address, then no name and its size.
            (macho::N_FUN, Some(object)) if name.is_empty() => {
                if let Some(function) = object.symbols.last_mut() {
                    function.code_size = Some(value);
                }
            }
            (macho::N_FUN | macho::N_STSYM, Some(object)) => {
                object.symbols.push(symbol(Some(value)))
            }
            (macho::N_GSYM, Some(object)) => object.symbols.push(symbol(None)),
            _ => {}
        }
    }
    Ok(objects)
}
