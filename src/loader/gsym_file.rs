//! Finds a binary's GSYM file where llvm-symbolizer does, but also checks that it is the binary's.

use std::path::{Path, PathBuf};

use super::search::{Search, check_build_id};
use crate::backend::dwarf;
use crate::binary::{Binary, Format, SymbolKind};
use crate::format::gsym::Reader;
use crate::format::index;
use crate::model::error::{Cause, Result};

const ROLE: &str = "GSYM file";

pub(super) fn find(binary: &Binary, search: &Search) -> Option<Reader> {
    let read = |file: &Binary| Reader::parse(file.contents.bytes().clone());
    if binary.format == Format::GSYM {
        let is_plain = !index::is_index(binary.contents.bytes());
        return is_plain.then(|| search.note(ROLE, &binary.path, read(binary)))?;
    }
    search.find_map(ROLE, places(binary, search), |file| {
        // Being here, it has been refused as an index, and its GSYM part is no better.
        if index::is_index(file.contents.bytes()) {
            return Err(Cause::Unsuitable("it is an index, and not used as one".into()));
        }
        let reader = read(&file)?;
        check_identity(&file, &reader, binary).map(|()| reader)
    })
}

pub(super) fn places(binary: &Binary, search: &Search) -> impl Iterator<Item = PathBuf> {
    let beside = binary.path.with_added_extension("gsym");
    let name = beside.file_name().unwrap_or_default();
    let elsewhere: Vec<_> =
        search.options.gsym_directories.iter().map(|directory| directory.join(name)).collect();
    [beside].into_iter().chain(elsewhere).filter(|_| !search.options.disable_gsym)
}

fn check_identity(file: &Binary, reader: &Reader, binary: &Binary) -> Result<()> {
    // llvm-gsymutil copies a build ID only from the section of this name. A kernel's is `.notes`.
    if !file.build_id.is_empty() || binary.find_section(".note.gnu.build-id").is_some() {
        return check_build_id(file, &binary.build_id);
    }
    // A binary without DWARF may have been stripped after the conversion, and so be newer.
    let modified = |path: &Path| path.metadata()?.modified();
    if modified(&file.path)? < modified(&binary.path)?
        && (dwarf::is_in(binary) || lacks_a_function(reader, binary)?)
    {
        return Err(Cause::Unsuitable("it has no build ID, and is older than the binary".into()));
    }
    Ok(())
}

/// A conversion makes a record of each function symbol.
fn lacks_a_function(reader: &Reader, binary: &Binary) -> Result<bool> {
    let starts_record =
        |address| reader.find_record(address).is_ok_and(|(_, record)| record.start == address);
    let mut is_lacking = false;
    binary.container.for_each_symbol(binary, &mut |symbol| {
        // LLVM keeps the bit that marks Thumb code.
        is_lacking |= symbol.kind == SymbolKind::Function
            && symbol.size != 0
            && !starts_record(symbol.address)
            && !starts_record(symbol.address | 1);
    })?;
    Ok(is_lacking)
}
