//! The library's front door: open binaries, kept within a memory budget.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::demangle::{Demangler, Dialect};
use crate::error::{Cause, Error};
use crate::loader::Sources;
use crate::memory::{Budget, Slot};
use crate::module::Module;
pub(crate) use crate::options::Options;

/// Opens binaries, and keeps them for the next request as far as its memory budget allows.
///
/// Threads may share one.
pub struct Symbolizer {
    options: Arc<Options>,
    budget: Arc<Budget>,
    demangler: Arc<Demangler>,
    modules: Mutex<HashMap<Key, Arc<Slot<Sources>>>>,
    /// Called for each binary that has just been read.
    pub(crate) on_open: Option<fn(&Module)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Path(PathBuf),
    BuildId(Vec<u8>),
}

impl Default for Symbolizer {
    fn default() -> Self {
        Self::new(Options::default())
    }
}

impl fmt::Debug for Symbolizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Symbolizer").finish_non_exhaustive()
    }
}

impl Symbolizer {
    /// Reads nothing and starts no thread.
    pub fn new(options: Options) -> Self {
        Self {
            // The rest is for demangled names and for replies that wait their turn.
            budget: Budget::new(usize::try_from(options.budget() / 8 * 5).unwrap_or(usize::MAX)),
            demangler: Arc::new(Demangler::new(Dialect::Llvm).within_budget(options.budget())),
            options: Arc::new(options),
            modules: Mutex::default(),
            on_open: None,
        }
    }

    /// Opens the binary at `path`, whatever its format, and finds its debug data.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or is no object file. Missing debug data is not an error.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Module, Error> {
        let path = path.as_ref();
        self.module(Key::Path(path.to_owned()), || Sources::open(path, &self.options, &self.budget))
    }

    /// Opens the debug file or index with this build ID.
    ///
    /// # Errors
    ///
    /// If there is none in the debug folders, in the index cache, or on a debuginfod server.
    pub fn open_build_id(&self, build_id: &[u8]) -> Result<Module, Error> {
        self.module(Key::BuildId(build_id.to_owned()), || {
            Sources::open_build_id(build_id, &self.options, &self.budget)
        })
    }

    pub(crate) fn demangler(&self) -> &Demangler {
        &self.demangler
    }

    /// The memory budget in bytes.
    pub(crate) fn cache_size(&self) -> u64 {
        self.options.budget()
    }

    fn module(&self, key: Key, open: impl Fn() -> Result<Sources, Error>) -> Result<Module, Error> {
        let slot = {
            let mut modules = self.modules.lock();
            // Before the table grows, forget the names that failed or have been dropped.
            if modules.len() == modules.capacity() {
                modules.retain(|_, slot| slot.is_taken() || Arc::strong_count(slot) > 1);
            }
            modules.entry(key).or_default().clone()
        };
        let is_new = !slot.is_taken();
        let sources = slot.get_or_try_load(&self.budget, || match open() {
            Err(error) if is_out_of_resources(&error.cause) => {
                self.budget.clear();
                open()
            }
            outcome => outcome,
        })?;
        let module = Module { sources, demangler: self.demangler.clone() };
        if let Some(on_open) = self.on_open.filter(|_| is_new) {
            on_open(&module);
        }
        Ok(module)
    }
}

/// Rust has no stable kind for "too many open files", so go by the kinds that it is not.
fn is_out_of_resources(cause: &Cause) -> bool {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    matches!(cause, Cause::Io(kind, _) if ![NotFound, PermissionDenied, NotADirectory, InvalidFilename, InvalidInput].contains(kind))
}
