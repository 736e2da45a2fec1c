//! Opens a binary, and chooses where its answers come from. `docs/formats.md` has the order.

mod debuginfod;
mod search;

mod companions;
mod debug_file;
mod dsym;
mod gsym_file;
mod named;
mod objects;
mod pdb;

mod debug_data;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub(crate) use self::debug_data::DebugData;
use self::debuginfod::Artifact;
pub(crate) use self::search::{Search, Step};
use crate::backend::Backend;
use crate::backend::gsym::Gsym;
use crate::backend::symtab::Symbols;
use crate::binary::{Binary, Section, SectionMap};
use crate::counters::{self, Counter};
use crate::error::{Cause, Error};
use crate::memory::{Budget, Charge};
use crate::options::Options;

/// What an open binary costs before anything is read: its mappings' first pages, and ours.
const OPEN_BINARY_SIZE: usize = 128 << 10;

/// A binary and everything found for it.
pub(crate) struct Sources {
    pub binary: Arc<Binary>,
    pub sections: SectionMap,
    pub search: Arc<Search>,
    gsym: OnceLock<Option<Gsym>>,
    debug: OnceLock<DebugData>,
    _charge: Charge,
}

impl Sources {
    pub fn open(path: &Path, options: &Arc<Options>, budget: &Arc<Budget>) -> Result<Self, Error> {
        let binary = named::open(path, options.default_architecture.as_deref())?;
        Ok(Self::new(
            binary,
            Search::new(path, options.clone(), budget.clone()),
        ))
    }

    /// Opens each architecture of a fat file, or else the one binary.
    pub fn open_slices(
        path: &Path,
        options: &Arc<Options>,
        budget: &Arc<Budget>,
    ) -> Result<Vec<Self>, Error> {
        let binaries = named::open_slices(path).map_err(|cause| cause.at(path))?;
        let open = |binary| Self::new(binary, Search::new(path, options.clone(), budget.clone()));
        Ok(binaries.into_iter().map(open).collect())
    }

    /// Opens whatever file has this build ID.
    pub fn open_build_id(
        build_id: &[u8],
        options: &Arc<Options>,
        budget: &Arc<Budget>,
    ) -> Result<Self, Error> {
        let name = PathBuf::from(hex::encode_upper(build_id));
        let search = Search::new(&name, options.clone(), budget.clone());
        let binary = debug_file::find_by_build_id(build_id, &search)
            .or_else(|| debug_file::fetch(build_id, &search))
            .or_else(|| search.fetch("executable", build_id, Artifact::Executable))
            .ok_or_else(|| Cause::BuildIdNotFound.at(name))?;
        Ok(Self::new(binary, search))
    }

    fn new(binary: Binary, search: Search) -> Self {
        counters::add(Counter::ModulesOpened, 1);
        let size = OPEN_BINARY_SIZE
            + binary.contents.heap_size()
            + binary.sections.len() * 3 * size_of::<Section>();
        Self {
            sections: binary.section_map(),
            binary: Arc::new(binary),
            _charge: search.budget.charge(size),
            search: Arc::new(search),
            gsym: OnceLock::new(),
            debug: OnceLock::new(),
        }
    }

    /// Looked for on first use.
    pub fn debug(&self) -> &DebugData {
        self.debug
            .get_or_init(|| DebugData::load(&self.binary, &self.sections, &self.search))
    }

    /// In the order in which they are asked. Debug data is not looked for until GSYM has missed.
    pub fn backends(&self) -> impl Iterator<Item = &dyn Backend> {
        let gsym = self.gsym.get_or_init(|| {
            let reader = gsym_file::find(&self.binary, &self.search)?;
            self.search.explain(format_args!("backend: gsym"));
            Some(Gsym::new(reader, self.sections.clone()))
        });
        let rest = std::iter::once_with(|| self.debug().backends()).flatten();
        gsym.iter().map(|gsym| gsym as &dyn Backend).chain(rest)
    }

    /// What answers first: "index", "gsym", "dwarf", "symtab" and so on.
    pub fn backend_name(&self) -> &'static str {
        self.backends().next().map_or("symtab", Backend::name)
    }

    pub fn symbols(&self) -> &dyn Symbols {
        &self.debug().symbols
    }
}
