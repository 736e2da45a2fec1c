//! AIX programs and object files (XCOFF).
//!
//! A function's code has the symbol `.name`, and its descriptor `name`. The sections of an object
//! file have distinct addresses, and its DWARF holds them already.

use std::path::Path;

use object::{FileKind, Object, ObjectSection, ObjectSymbol};

use super::listed::{self, SymbolList};
use super::{Binary, Contents, Format, Section, SectionKind};
use crate::model::error::Result;

pub(super) fn detect(data: &[u8]) -> bool {
    matches!(FileKind::parse(data), Ok(FileKind::Xcoff32 | FileKind::Xcoff64))
}

pub(super) fn parse(path: &Path, contents: Contents) -> Result<Binary> {
    let file = object::File::parse(&contents.bytes()[..])?;
    Ok(listed::describe(path, &contents, &file, Format::XCOFF, kind_of, read_symbols))
}

fn kind_of(section: &object::Section<'_, '_>) -> SectionKind {
    match section.kind() {
        object::SectionKind::Text => SectionKind::Code,
        object::SectionKind::Data | object::SectionKind::UninitializedData => SectionKind::Data,
        _ => SectionKind::Unloaded,
    }
}

fn read_symbols(file: &object::File<'_>, sections: &[Section]) -> Result<SymbolList> {
    let mut list = SymbolList::default();
    let is_loaded = |symbol: &object::Symbol<'_, '_>| {
        let section = symbol.section_index().and_then(|index| sections.get(index.0));
        section.is_some_and(|section| section.kind != SectionKind::Unloaded)
    };
    // A control section's size spans the functions in it, whose symbols come after its own.
    for symbol in file.symbols().filter(|symbol| symbol.is_definition() && is_loaded(symbol)) {
        list.push(symbol.name_bytes().unwrap_or_default(), symbol.address(), None);
    }
    Ok(list)
}
