//! Turns mangled C++ and Rust names into text, spelled as the imitated tool spells them.

mod cache;

use cache::Cache;

/// Whose spelling to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Llvm,
    Gnu,
}

/// Which manglings to read, as GNU's `--demangle=STYLE` chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Languages {
    #[default]
    All,
    /// `gnu-v3`: a legacy Rust name is read as the C++ name that it imitates.
    Cpp,
    Rust,
}

/// Demangles names and remembers the results. One serves all threads.
pub(crate) struct Demangler {
    dialect: Dialect,
    languages: Languages,
    cache: Cache,
}

impl Demangler {
    const DEFAULT_CACHE_SIZE: usize = 32 << 20;

    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            languages: Languages::All,
            cache: Cache::new(Self::DEFAULT_CACHE_SIZE),
        }
    }

    pub fn with_languages(self, languages: Languages) -> Self {
        Self { languages, ..self }
    }

    /// Takes an eighth of the process's memory budget, if that is less than the usual size.
    pub fn within_budget(self, budget: u64) -> Self {
        let size = (budget / 8).min(Self::DEFAULT_CACHE_SIZE as u64);
        let cache = Cache::new(size as usize);
        Self { cache, ..self }
    }

    /// Appends the demangled name, or `name` itself if it is not mangled or cannot be read.
    pub fn write(&self, name: &[u8], out: &mut Vec<u8>) {
        if !matches!(name, [b'_', b'Z' | b'R', ..] | [b'?', ..]) {
            return out.extend_from_slice(name);
        }
        self.cache.write(name, out, |out| {
            let text = str::from_utf8(name)
                .ok()
                .and_then(|name| self.demangle(name));
            out.extend_from_slice(text.as_ref().map_or(name, String::as_bytes));
        });
    }

    fn demangle(&self, name: &str) -> Option<String> {
        if name.starts_with('?') {
            return msvc_demangler::demangle(name, msvc_demangler::DemangleFlags::llvm()).ok();
        }
        let is_rust =
            name.starts_with("_R") || (self.dialect == Dialect::Gnu && name.contains("17h"));
        if is_rust && self.languages != Languages::Cpp {
            return Some(format!("{:#}", rustc_demangle::try_demangle(name).ok()?));
        }
        cpp_demangle::Symbol::new(name).ok()?.demangle().ok()
    }
}
