//! Finds the object files and archive members that a Mach-O file's debug map names.

use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use bstr::ByteSlice;
use object::read::archive::ArchiveFile;

use super::companions::open_dwarf;
use super::search::{Search, directory_of, spellings, to_path};
use crate::backend::debug_map::{DebugMap, ObjectFile};
use crate::backend::dwarf::CodeMap;
use crate::binary::macho::{self, MappedObject};
use crate::binary::{Binary, Contents};
use crate::error::{Cause, Result};

pub(super) fn follow_debug_map(program: &Arc<Binary>, search: &Arc<Search>) -> Option<DebugMap> {
    let map = macho::debug_map(program).and_then(|objects| {
        if objects.is_empty() {
            return Err(Cause::Unsuitable("it names no object files".into()));
        }
        let finder = Finder { program: program.clone(), search: search.clone() };
        DebugMap::new(
            program,
            objects,
            Box::new(move |object| finder.search.needed(finder.find(object))),
            search.budget.clone(),
        )
    });
    search.note("debug map", &program.path, map)
}

struct Finder {
    program: Arc<Binary>,
    search: Arc<Search>,
}

impl Finder {
    fn find(&self, mapped: &MappedObject) -> Option<ObjectFile> {
        let (name, member) =
            match mapped.name.strip_suffix(b")").and_then(|name| name.rsplit_once_str("(")) {
                Some((archive, member)) => (to_path(archive), Some(member)),
                None => (to_path(&mapped.name), None),
            };
        // In a build tree that has moved, some tail of the path leads there from the program.
        let parts: Vec<_> = name.iter().collect();
        let tails =
            (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<std::path::PathBuf>());
        let programs = spellings(&self.program.path);
        let moved = tails
            .flat_map(|tail| programs.iter().map(move |program| directory_of(program).join(&tail)));
        let mut places = [name.clone()].into_iter().chain(moved.filter(|place| place.exists()));
        places.find_map(|place| {
            self.search.note("object file", &place, self.open(&place, member, mapped))
        })
    }

    fn open(
        &self,
        path: &Path,
        member: Option<&[u8]>,
        mapped: &MappedObject,
    ) -> Result<ObjectFile> {
        // Without its file descriptor, since a program can have thousands of these.
        let contents = Contents::from(Contents::open(path)?.bytes().clone());
        let contents = macho::select(contents, macho::architecture_name(&self.program))?;
        let Some(member) = member else {
            let modified =
                std::fs::metadata(path)?.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
            return self.accept(path, contents, modified.as_secs(), mapped);
        };
        // Several members can have one name.
        let mut outcome = Err(Cause::Unsuitable(format!("it has no member {}", member.as_bstr())));
        for entry in ArchiveFile::parse(&contents.bytes()[..])?.members() {
            let entry = entry?;
            if entry.name() == member && outcome.is_err() {
                let (offset, size) = entry.file_range();
                outcome = self.accept(
                    path,
                    contents.slice(offset, size)?,
                    entry.date().unwrap_or(0),
                    mapped,
                );
            }
        }
        outcome
    }

    fn accept(
        &self,
        path: &Path,
        contents: Contents,
        modified: u64,
        mapped: &MappedObject,
    ) -> Result<ObjectFile> {
        if mapped.modified != 0 && mapped.modified != modified {
            return Err(Cause::Unsuitable(
                "it has changed since the link: its date differs".into(),
            ));
        }
        let file = Arc::new(Binary::parse(path, contents)?);
        if (file.format, file.architecture) != (self.program.format, self.program.architecture) {
            return Err(Cause::Unsuitable("it is for another platform".into()));
        }
        let code = CodeMap { sections: file.section_map(), size_at_zero: None };
        ObjectFile::new(
            &file,
            mapped,
            open_dwarf(&file, file.clone(), code, &self.search),
            &self.search.budget,
        )
    }
}
