//! Finds a binary's GSYM file where llvm-symbolizer does, but also checks that it is the binary's.

use std::path::{Path, PathBuf};

use super::search::{Search, check_build_id};
use crate::backend::dwarf;
use crate::binary::{Binary, Format};
use crate::error::{Cause, Result};
use crate::gsym::Reader;

const ROLE: &str = "GSYM file";

pub(super) fn find(binary: &Binary, search: &Search) -> Option<Reader> {
    let read = |file: &Binary| Reader::parse(file.contents.bytes().clone());
    if binary.format == Format::Gsym {
        return search.note(ROLE, &binary.path, read(binary));
    } else if search.options.disable_gsym {
        return None;
    }
    let mut beside = binary.path.clone();
    beside.as_mut_os_string().push(".gsym");
    let name = PathBuf::from(beside.file_name()?);
    let elsewhere = search
        .options
        .gsym_directories
        .iter()
        .map(|directory| directory.join(&name));
    search.find_map(ROLE, [beside].into_iter().chain(elsewhere), |file| {
        let reader = read(&file)?;
        check_identity(&file, binary).map(|()| reader)
    })
}

fn check_identity(file: &Binary, binary: &Binary) -> Result<()> {
    // llvm-gsymutil copies an ELF file's build ID, but not that of a PE file.
    if !file.build_id.is_empty() || (binary.format == Format::Elf && !binary.build_id.is_empty()) {
        return check_build_id(file, &binary.build_id);
    }
    // A binary without DWARF was stripped after the conversion, so its being newer says nothing.
    let modified = |path: &Path| path.metadata()?.modified();
    if dwarf::is_in(binary) && modified(&file.path)? < modified(&binary.path)? {
        return Err(Cause::Unsuitable(
            "it has no build ID, and is older than the binary".into(),
        ));
    }
    Ok(())
}
