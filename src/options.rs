//! The settings of a symbolizer. Clients fix our command line, so each has a variable too.

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use etcetera::BaseStrategy;

use crate::error::MessageSink;

const DEFAULT_CACHE_SIZE: u64 = 1 << 30;

/// Where a [`Symbolizer`](crate::Symbolizer) looks for debug data, and how much of it it keeps.
///
/// The default is what the `QUICKSYM_*` variables say, as for the commands.
#[derive(Clone)]
pub struct Options {
    pub(crate) debug_file_directories: Vec<PathBuf>,
    pub(crate) fallback_debug_path: Option<PathBuf>,
    pub(crate) gsym_directories: Vec<PathBuf>,
    pub(crate) disable_gsym: bool,
    pub(crate) dsym_hints: Vec<PathBuf>,
    pub(crate) dwp: Option<PathBuf>,
    pub(crate) default_architecture: Option<String>,
    /// `None` leaves it to `DEBUGINFOD_URLS`.
    pub(crate) debuginfod: Option<bool>,
    /// Where indexes are read and written.
    pub(crate) cache_directory: Option<PathBuf>,
    /// Where more of them are read.
    pub(crate) index_directories: Vec<PathBuf>,
    pub(crate) disable_indexes: bool,
    /// The memory budget in bytes.
    pub(crate) cache_size: Option<u64>,
    pub(crate) explain: bool,
    pub(crate) warn: MessageSink,
}

impl Default for Options {
    fn default() -> Self {
        let warn: MessageSink =
            Arc::new(|message| _ = writeln!(std::io::stderr(), "quicksym: {message}"));
        let platform_cache = || {
            Some(
                etcetera::base_strategy::choose_native_strategy()
                    .ok()?
                    .cache_dir()
                    .join("quicksym"),
            )
        };
        let cache_size = text("QUICKSYM_CACHE_SIZE").and_then(|text| {
            parse_size(&text)
                .map_err(|error| warn(&format!("warning: QUICKSYM_CACHE_SIZE: {error}")))
                .ok()
        });
        Self {
            debug_file_directories: paths("QUICKSYM_DEBUG_FILE_DIRECTORY"),
            fallback_debug_path: path("QUICKSYM_FALLBACK_DEBUG_PATH"),
            gsym_directories: paths("QUICKSYM_GSYM_FILE_DIRECTORY"),
            disable_gsym: is_on("QUICKSYM_DISABLE_GSYM"),
            dsym_hints: paths("QUICKSYM_DSYM_HINT"),
            dwp: path("QUICKSYM_DWP"),
            default_architecture: text("QUICKSYM_DEFAULT_ARCH"),
            debuginfod: switch("QUICKSYM_DEBUGINFOD"),
            cache_directory: path("QUICKSYM_CACHE_DIR").or_else(platform_cache),
            index_directories: paths("QUICKSYM_INDEX_PATH"),
            disable_indexes: is_on("QUICKSYM_DISABLE_INDEX"),
            cache_size,
            explain: is_on("QUICKSYM_EXPLAIN"),
            warn,
        }
    }
}

impl Options {
    /// Adds a folder to search for separate debug files, laid out as `/usr/lib/debug` is.
    #[must_use]
    pub fn debug_file_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.debug_file_directories.push(directory.into());
        self
    }

    /// Adds a folder to search for indexes, laid out as the cache is.
    #[must_use]
    pub fn index_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.index_directories.push(directory.into());
        self
    }

    /// Uses no index, not even one in the cache: every answer comes from the debug data.
    #[must_use]
    pub fn ignore_indexes(mut self) -> Self {
        self.disable_indexes = true;
        self
    }

    /// Sets how many bytes of debug data to keep. Past that, the least recently used is dropped,
    /// and read again if it is needed. The default is 1 GiB.
    #[must_use]
    pub fn memory_budget(mut self, bytes: u64) -> Self {
        self.cache_size = Some(bytes);
        self
    }

    /// Sends messages about damaged debug data to `handler` in place of standard error.
    #[must_use]
    pub fn on_warning(mut self, handler: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.warn = Arc::new(handler);
        self
    }

    /// The variables that make another process find the same debug data.
    pub(crate) fn search_variables(&self) -> [(&'static str, OsString); 6] {
        let list = |paths: &[PathBuf]| env::join_paths(paths).unwrap_or_default();
        [
            ("QUICKSYM_DEBUG_FILE_DIRECTORY", list(&self.debug_file_directories)),
            (
                "QUICKSYM_FALLBACK_DEBUG_PATH",
                self.fallback_debug_path.clone().unwrap_or_default().into(),
            ),
            ("QUICKSYM_DSYM_HINT", list(&self.dsym_hints)),
            ("QUICKSYM_DWP", self.dwp.clone().unwrap_or_default().into()),
            ("QUICKSYM_DEFAULT_ARCH", self.default_architecture.clone().unwrap_or_default().into()),
            (
                "QUICKSYM_DEBUGINFOD",
                self.debuginfod.map(|is_on| is_on.to_string()).unwrap_or_default().into(),
            ),
        ]
    }

    pub(crate) fn budget(&self) -> u64 {
        self.cache_size.unwrap_or(DEFAULT_CACHE_SIZE)
    }
}

/// A number of bytes, with an optional unit in powers of 1024: `4096`, `256M`, `1.5 GB`.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim())
        .map_err(|_| format!("'{text}' is not a size such as 256M"))
}

/// `None` if the variable is unset or empty.
fn switch(name: &str) -> Option<bool> {
    text(name).map(|text| {
        !["0", "no", "off", "false"].contains(&text.trim().to_ascii_lowercase().as_str())
    })
}

pub(crate) fn is_on(name: &str) -> bool {
    switch(name).unwrap_or(false)
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.is_empty())
}

fn path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|text| !text.is_empty()).map(PathBuf::from)
}

/// A list in the form of `PATH`.
pub(crate) fn paths(name: &str) -> Vec<PathBuf> {
    let list = env::var_os(name).unwrap_or_default();
    env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}
