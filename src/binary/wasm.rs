//! WebAssembly modules and object files.
//!
//! DWARF counts addresses from the start of the code section, as do the addresses of an object file.
//! Those of a linked module count from the start of the file, as browsers print them. An object file
//! needs no relocation: the assembler gives each field the value that it has within that file.
//!
//! Specification: <https://webassembly.github.io/spec/core/binary/> and
//! <https://github.com/WebAssembly/tool-conventions>.

use std::path::Path;

use bytes::Bytes;
use wasmparser::{
    BinaryReader, ExternalKind, KnownCustom, Linking, Name, Parser, Payload, SymbolInfo, TypeRef,
};

use super::listed::{Listed, SymbolList};
use super::{Binary, Contents, Format, Section, SectionKind, SectionMap, truncation};
use crate::model::error::{Cause, Result};

const HEADER_SIZE: usize = 8;
const CUSTOM_SECTION: u8 = 0;
const CODE_SECTION: u8 = 10;

impl From<wasmparser::BinaryReaderError> for Cause {
    fn from(error: wasmparser::BinaryReaderError) -> Self {
        Self::damaged(error)
    }
}

pub(super) fn detect(start: &[u8]) -> bool {
    start.starts_with(b"\0asm")
}

pub(super) fn parse(path: &Path, contents: Contents) -> Result<Binary> {
    let data = contents.bytes().clone();
    let mut sections = parse_sections(&data)?;
    let has = |name| sections.iter().any(|section| section.name == name);
    let has_names = has("linking") || has("name");
    let is_linked = !has("linking") || is_linked_with_relocations(&data)?;
    let mut origin = 0;
    if let Some(code) =
        sections.iter_mut().find(|section| is_linked && section.kind == SectionKind::Code)
    {
        origin = code.file_range.start;
        (code.address, code.stated_address) = (origin, origin);
    }
    let mut binary = Binary {
        path: path.to_owned(),
        contents,
        format: Format::WASM,
        architecture: object::Architecture::Wasm32,
        endian: gimli::RunTimeEndian::Little,
        address_size: 4,
        base_address: 0,
        build_id: Bytes::new(),
        is_relocatable: false,
        container: Box::new(Listed::new(&sections, has_names, move || read_symbols(&data, origin))),
        sections,
        segments: Vec::new(),
    };
    binary.build_id = counted_bytes(&binary, "build_id").unwrap_or_default();
    Ok(binary)
}

/// `wasm-ld --emit-relocs` leaves a module the "linking" section of an object file. Of the true
/// object files, a compiler's import `__linear_memory`, and those of `wasm-ld -r` export nothing.
fn is_linked_with_relocations(data: &[u8]) -> Result<bool> {
    for payload in Parser::new(0).parse_all(data) {
        match payload? {
            Payload::ImportSection(section) => {
                let mut imports = section.into_imports().map_while(Result::ok);
                if imports.any(|import| import.name == "__linear_memory") {
                    break;
                }
            }
            Payload::ExportSection(section) => return Ok(section.count() > 0),
            Payload::CodeSectionStart { .. } => break,
            _ => {}
        }
    }
    Ok(false)
}

/// The module's address for DWARF's 0, and the code as DWARF sees it. That leaves out the first
/// byte, which counts the functions, because Binaryen moves the DWARF of dead code to address 0.
pub(crate) fn code_in_dwarf(binary: &Binary) -> Option<(u64, SectionMap)> {
    let code = binary.sections.iter().find(|section| section.kind == SectionKind::Code)?;
    Some((
        code.address,
        SectionMap::new(&[Section { address: 1, size: code.size - 1, ..code.clone() }]),
    ))
}

/// The file that holds the module's DWARF, as Emscripten's `-gseparate-dwarf` records it.
pub(crate) fn external_debug_file(binary: &Binary) -> Option<Bytes> {
    counted_bytes(binary, "external_debug_info")
}

/// The contents of a custom section that holds a length and that many bytes.
fn counted_bytes(binary: &Binary, section: &str) -> Option<Bytes> {
    let stored = binary.find_stored(section)?;
    let mut reader = BinaryReader::new(stored.bytes(), 0);
    let size = reader.read_var_u32().ok()?;
    Some(stored.bytes().slice_ref(reader.read_bytes(size as usize).ok()?))
}

/// The code section and the custom ones. Their headers are enough: no function is visited.
fn parse_sections(data: &Bytes) -> Result<Vec<Section>> {
    let mut reader = BinaryReader::new(data, 0);
    if !Parser::is_core_wasm(reader.read_bytes(HEADER_SIZE)?) {
        return Err(Cause::Unsuitable("not a WebAssembly core module of version 1".into()));
    }
    let mut sections = Vec::new();
    while !reader.eof() {
        let id = reader.read_u8()?;
        // A section of no size has no room for the name that a custom one starts with.
        match (id, reader.clone().read_var_u32()) {
            (CUSTOM_SECTION, Ok(0)) => return Err(truncation::zeroed("its last sections")),
            (_, size) => {
                let end = reader.original_position() + 1 + u64::from(size.unwrap_or(0));
                truncation::check_end(&data.clone().into(), "its sections", end)?;
            }
        }
        let mut body = reader.read_reader()?;
        let (name, kind) = match id {
            CUSTOM_SECTION => {
                (data.slice_ref(body.read_string()?.as_bytes()), SectionKind::Unloaded)
            }
            CODE_SECTION if !body.eof() => (Bytes::from_static(b"CODE"), SectionKind::Code),
            _ => continue,
        };
        let (start, size) = (body.original_position(), body.bytes_remaining() as u64);
        sections.push(Section {
            name,
            kind,
            size,
            file_range: start..start + size,
            ..Section::default()
        });
    }
    Ok(sections)
}

/// Names each function by the name section, else by the linker's symbol table, else by its export.
fn read_symbols(data: &[u8], origin: u64) -> Result<SymbolList> {
    let (mut imported, mut code_start) = (0, 0);
    // A function starts with its size, where the one before it ends.
    let mut starts = Vec::new();
    let (mut exports, mut symbols, mut names) = (Vec::new(), Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(data) {
        match payload? {
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    imported +=
                        u32::from(matches!(import?.ty, TypeRef::Func(_) | TypeRef::FuncExact(_)));
                }
            }
            Payload::ExportSection(section) => {
                let functions = section
                    .into_iter()
                    .map_while(Result::ok)
                    .filter(|export| export.kind == ExternalKind::Func);
                exports.extend(functions.map(|export| (export.index, export.name)));
            }
            Payload::CodeSectionStart { unchecked_range, size, .. } => {
                code_start = unchecked_range.start;
                starts = vec![(unchecked_range.end - code_start).saturating_sub(size.into())];
            }
            Payload::CodeSectionEntry(body) => starts.push(body.range().end - code_start),
            // The specification has a reader ignore what it cannot parse in a custom section.
            Payload::CustomSection(section) => {
                let list = if section.name() == "name" { &mut names } else { &mut symbols };
                _ = read_names(section.as_known(), list);
            }
            _ => {}
        }
    }
    names.extend(symbols.into_iter().chain(exports));
    names.sort_by_key(|&(index, _)| index);
    names.dedup_by_key(|(index, _)| *index);
    let mut list = SymbolList::default();
    for (index, name) in names {
        if let Some([start, end, ..]) =
            index.checked_sub(imported).and_then(|index| starts.get(index as usize..))
        {
            list.push(name.as_bytes(), origin + start, Some(end - start));
        }
    }
    Ok(list)
}

fn read_names<'a>(section: KnownCustom<'a>, names: &mut Vec<(u32, &'a str)>) -> Result<()> {
    match section {
        KnownCustom::Name(subsections) => {
            for subsection in subsections {
                if let Name::Function(functions) = subsection? {
                    names.extend(
                        functions
                            .into_iter()
                            .map_while(Result::ok)
                            .map(|naming| (naming.index, naming.name)),
                    );
                }
            }
        }
        KnownCustom::Linking(subsections) => {
            for subsection in subsections {
                let Linking::SymbolTable(symbols) = subsection? else {
                    continue;
                };
                for symbol in symbols {
                    if let SymbolInfo::Func { index, name: Some(name), .. } = symbol? {
                        names.push((index, name));
                    }
                }
            }
        }
        _ => {}
    }
    Ok(())
}
