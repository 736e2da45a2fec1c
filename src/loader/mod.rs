//! Opens a binary, and chooses where its answers come from. `docs/formats.md` has the order.

mod file_version;
pub(crate) mod index_store;
pub(crate) mod options;
pub(crate) mod search_path;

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
mod index_file;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub(crate) use self::debug_data::DebugData;
use self::debuginfod::Artifact;
use self::file_version::FileVersion;
use self::options::Options;
pub(crate) use self::search::{Search, Step};
use crate::backend::Backend;
use crate::backend::go::Go;
use crate::backend::gsym::Gsym;
use crate::backend::indexed::Indexed;
use crate::binary::{Binary, Contents, Format, Section, SectionMap, unpack};
use crate::format::index::{Index, Provenance};
use crate::model::error::{Cause, Error, Result};
use crate::model::facts::{Query, Symbol, SymbolRule};
use crate::runtime::counters::{self, Counter};
use crate::runtime::memory::{Budget, Charge};

/// What an open binary costs before anything is read: its mappings' first pages, and ours.
const OPEN_BINARY_SIZE: usize = 128 << 10;

/// A binary and everything found for it.
pub(crate) struct Sources {
    pub binary: Arc<Binary>,
    pub sections: SectionMap,
    pub search: Arc<Search>,
    /// Of the file at the binary's path, if it was opened by that.
    version: Option<FileVersion>,
    index: OnceLock<Option<Indexed>>,
    gsym: OnceLock<Option<Gsym>>,
    debug: OnceLock<DebugData>,
    /// For names alone. Apart from `debug`, so that an unknown name starts no search for debug data.
    go: OnceLock<Option<Go>>,
    _charge: Charge,
}

impl Sources {
    pub fn open(path: &Path, options: &Arc<Options>, budget: &Arc<Budget>) -> Result<Self, Error> {
        // Taken first, so that a file that is replaced meanwhile is opened again.
        let version = FileVersion::of(path);
        let binary = named::open(path, options.default_architecture.as_deref())?;
        let binary = index_file::stand_in(binary).map_err(|cause| cause.at(path))?;
        let version = version.or_else(|| FileVersion::of(&binary.path));
        Ok(Self {
            version,
            ..Self::new(binary, Search::new(path, options.clone(), budget.clone()))
        })
    }

    /// Whether opening it again would give the same: the file has not changed, and no server that
    /// was down is due for another try.
    pub fn is_current(&self) -> bool {
        self.version.is_none_or(|version| FileVersion::of(&self.binary.path) == Some(version))
            && !self.search.is_worth_repeating()
    }

    /// Opens a binary that is no file of its own. `name` stands for its path.
    pub fn parse(
        name: &Path,
        contents: Contents,
        options: &Arc<Options>,
        budget: &Arc<Budget>,
    ) -> Result<Self, Error> {
        let binary = unpack(contents).and_then(|contents| Binary::parse(name, contents));
        let binary = binary.and_then(index_file::stand_in).map_err(|cause| cause.at(name))?;
        Ok(Self::new(binary, Search::new(name, options.clone(), budget.clone())))
    }

    /// Downloads the program itself, for those who need its code as well as its debug data.
    pub fn fetch_executable(
        build_id: &[u8],
        options: &Arc<Options>,
        budget: &Arc<Budget>,
    ) -> Result<Self, Error> {
        let name = PathBuf::from(hex::encode_upper(build_id));
        let search = Search::new(&name, options.clone(), budget.clone());
        let binary = search.fetch("executable", build_id, Artifact::Executable);
        Ok(Self::new(binary.ok_or_else(|| Cause::BuildIdNotFound.at(name))?, search))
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
            .or_else(|| index_file::find_by_build_id(build_id, &search))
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
            version: None,
            index: OnceLock::new(),
            gsym: OnceLock::new(),
            debug: OnceLock::new(),
            go: OnceLock::new(),
        }
    }

    /// Looked for on first use.
    pub fn debug(&self) -> &DebugData {
        self.debug.get_or_init(|| DebugData::load(&self.binary, &self.sections, &self.search))
    }

    /// The binary's index, while that is sound. It knows all that the debug data does about code.
    #[inline]
    pub fn index(&self) -> Option<&Indexed> {
        let find = || {
            let is_wanted =
                !self.search.options.disable_indexes || self.binary.format == Format::GSYM;
            let index =
                is_wanted.then(|| index_file::find(&self.binary, &self.search, || self.debug()))?;
            index.inspect(|_| self.search.explain(format_args!("backend: index")))
        };
        self.index.get_or_init(find).as_ref().filter(|index| index.is_sound())
    }

    /// In the order in which they are asked. Each is looked for when the one before has missed.
    pub fn backends(&self) -> impl Iterator<Item = &dyn Backend> {
        let mut position = 0;
        let rest = std::iter::from_fn(move || {
            position += 1;
            self.index().is_none().then(|| self.unindexed_backend(position - 1))?
        });
        self.index().map(|index| index as &dyn Backend).into_iter().chain(rest)
    }

    fn unindexed_backend(&self, position: usize) -> Option<&dyn Backend> {
        let gsym = self.gsym.get_or_init(|| {
            let reader = gsym_file::find(&self.binary, &self.search)?;
            self.search.explain(format_args!("backend: gsym"));
            Some(Gsym::new(reader, self.sections.clone()))
        });
        match gsym {
            Some(gsym) if position == 0 => Some(gsym),
            _ => self.debug().backends().nth(position - usize::from(gsym.is_some())),
        }
    }

    /// What an index would be drawn from, once all of that has been read.
    pub fn provenance(&self) -> Result<Provenance> {
        Ok(Provenance { has_gaps: self.search.has_gaps(), ..index_file::provenance(self.debug())? })
    }

    /// Whether `index` has more than one made now would. A stripped binary and its debug file
    /// share a key, and indexing the first must not cost what the second gave.
    pub fn is_outranked_by(&self, index: &Index) -> bool {
        let is_better = |ours| index_file::is_better(index, ours, &self.binary, self.debug());
        self.provenance().is_ok_and(is_better)
    }

    /// What answers first: "index", "gsym", "dwarf", "symtab" and so on.
    pub fn backend_name(&self) -> &'static str {
        self.backends().next().map_or("symtab", Backend::name)
    }

    /// The symbol that covers `address`.
    pub fn find_symbol(&self, address: u64) -> Option<Symbol<'_>> {
        let indexed = self.index().and_then(|index| {
            index.read(|index| {
                let mut finder = index.finder(Query::default());
                finder.find(address)?;
                Ok(finder.symbol())
            })
        });
        indexed
            .unwrap_or_else(|| self.debug().symbols.find_with_end(address, SymbolRule::Covering).0)
    }

    /// In address order.
    pub fn find_named(&self, name: &[u8]) -> Vec<Symbol<'_>> {
        let indexed = self.index().and_then(|index| index.read(|index| index.find_named(name)));
        let mut found = indexed.unwrap_or_else(|| self.debug().symbols.find_named(name));
        if found.is_empty()
            && let Some(go) = self.go.get_or_init(|| Go::parse(&self.binary)?.ok())
        {
            found = go.find_named(name);
        }
        // An export is in the debug file's table too.
        found.dedup_by_key(|symbol| symbol.address);
        found
    }

    /// Every symbol that starts at `address`.
    pub fn find_aliases(&self, address: u64) -> Vec<Symbol<'_>> {
        let indexed = self.index().and_then(|index| index.find_aliases(address));
        indexed.unwrap_or_else(|| self.debug().symbols.find_aliases(address))
    }
}
