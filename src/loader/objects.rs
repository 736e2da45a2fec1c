//! Finds the object files and archive members that a Mach-O file's debug map names.

use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use bstr::ByteSlice;
use object::read::archive::ArchiveFile;

use super::companions::open_dwarf;
use super::named::split_member;
use super::search::{Search, directory_of, spellings, to_path};
use crate::backend::debug_map::{DebugMap, ObjectFile, Symbols};
use crate::backend::dwarf::CodeMap;
use crate::binary::macho::{self, MappedObject};
use crate::binary::{Binary, Contents};
use crate::model::error::{Cause, Result};

const ROLE: &str = "object file";

pub(super) fn follow_debug_map(program: &Arc<Binary>, search: &Arc<Search>) -> Option<DebugMap> {
    let map = macho::debug_map(program).and_then(|objects| {
        if objects.is_empty() {
            return Err(Cause::Unsuitable("it names no object files".into()));
        }
        let (shared, search) = (program.clone(), search.clone());
        let budget = search.budget.clone();
        let open = move |mapped: &MappedObject, symbols: &Symbols| {
            ObjectSearch { program: &shared, symbols, search: &search, mapped }.find()
        };
        DebugMap::new(program, objects, Box::new(open), budget)
    });
    search.note("debug map", &program.path, map)
}

struct ObjectSearch<'a> {
    program: &'a Binary,
    symbols: &'a Symbols,
    search: &'a Arc<Search>,
    mapped: &'a MappedObject,
}

impl ObjectSearch<'_> {
    fn find(&self) -> Option<ObjectFile> {
        let whole = (&self.mapped.name[..], None);
        let (name, member) = split_member(&self.mapped.name).map_or(whole, |(a, b)| (a, Some(b)));
        let name = to_path(name);
        // In a build tree that has moved, some tail of the path leads there from the program.
        let parts: Vec<_> = name.iter().collect();
        let tails =
            (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<std::path::PathBuf>());
        let programs = spellings(&self.program.path);
        let moved = tails
            .flat_map(|tail| programs.iter().map(move |program| directory_of(program).join(&tail)));
        let mut places = [name.clone()].into_iter().chain(moved.filter(|place| place.exists()));
        let found =
            places.find_map(|place| self.search.note(ROLE, &place, self.open(&place, member)));
        self.search.needed(ROLE, &name, found)
    }

    fn open(&self, path: &Path, member: Option<&[u8]>) -> Result<ObjectFile> {
        // Without its file descriptor, since a program can have thousands of these.
        let contents = Contents::from(Contents::open(path)?.bytes().clone());
        let contents = macho::select(contents, macho::architecture_name(self.program))?;
        let Some(member) = member else {
            let modified =
                std::fs::metadata(path)?.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
            return self.accept(path, contents, modified.as_secs());
        };
        self.choose_member(path, &contents, member)
    }

    /// Several members can have one name, and without dates even the same functions.
    fn choose_member(&self, path: &Path, archive: &Contents, name: &[u8]) -> Result<ObjectFile> {
        let mut refusal = Cause::Unsuitable(format!("it has no member {}", name.as_bstr()));
        let mut fitting = Vec::new();
        for entry in ArchiveFile::parse(&archive.bytes()[..])?.members() {
            let entry = entry?;
            if entry.name() == name {
                let (offset, size) = entry.file_range();
                let contents = archive.slice(offset, size)?;
                match self.accept(path, contents.clone(), entry.date().unwrap_or(0)) {
                    Ok(object) => fitting.push((contents, object)),
                    Err(cause) => refusal = cause,
                }
            }
        }
        // A file that was added twice is still one file.
        fitting.dedup_by(|a, b| a.0.bytes() == b.0.bytes());
        if fitting.len() > 1 {
            let source = to_path(&self.mapped.source.concat());
            fitting.retain(|(_, object)| {
                object.dwarf.first_source().is_some_and(|own| to_path(&own) == source)
            });
            refusal = Cause::Unsuitable(format!(
                "nothing tells which of its members called {} was linked",
                name.as_bstr()
            ));
        }
        <[_; 1]>::try_from(fitting).map(|[(_, object)]| object).map_err(|_| refusal)
    }

    fn accept(&self, path: &Path, contents: Contents, modified: u64) -> Result<ObjectFile> {
        if self.mapped.modified != 0 && self.mapped.modified != modified {
            return Err(Cause::Unsuitable(
                "it has changed since the link: its date differs".into(),
            ));
        }
        let file = Arc::new(Binary::parse(path, contents)?);
        if (file.format, file.architecture) != (self.program.format, self.program.architecture) {
            return Err(Cause::Unsuitable("it is for another platform".into()));
        }
        let code = CodeMap::new(file.section_map());
        let dwarf = open_dwarf(&file, file.clone(), code, self.search);
        ObjectFile::new(&file, self.mapped, self.symbols, dwarf, &self.search.budget)
    }
}
