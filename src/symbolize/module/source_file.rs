//! Which source file a function is from: whether another file has a function of its name, and what
//! the file held when it was compiled.

use memchr::memmem::Finder;

use super::{Address, Module};
use crate::demangle::{Demangler, key};
use crate::model::facts::{Function, Query, SourceFile, Symbol};

/// How many symbols of one name are looked up to find a namesake. A `static` function of a header
/// has a symbol in each of hundreds of units, and each look-up reads a unit.
const NAMESAKES_TRIED: usize = 16;

impl Module {
    /// Whether a symbol names another function that has the name of the local `function`, such as a
    /// second `static void helper()` in another file. It reads the whole symbol table.
    pub(crate) fn has_namesake(&self, function: &Function<'_>) -> bool {
        let key_of = |name: &[u8]| {
            let mut text = Vec::new();
            Demangler::for_crashes().write(name, &mut text);
            key(&String::from_utf8_lossy(&text))
        };
        let Some(own_file) = function.local_file().map(SourceFile::normalized) else {
            return false;
        };
        let own_key = key_of(function.best_name());
        // Only the few symbols that spell the name's last word are demangled. A mangled name has the
        // word after its length, and any other starts with it.
        let is_word = |it: &&str| it.chars().all(|c| c.is_alphanumeric() || c == '_');
        let word = own_key.rsplit("::").find(is_word).unwrap_or(&own_key);
        let mangled_word = format!("{}{word}", word.len());
        let mangled_word = Finder::new(&mangled_word);
        let mut starts = Vec::new();
        let mut consider = |symbol: Symbol<'_>| {
            let is_likely = symbol.name.starts_with(word.as_bytes())
                || mangled_word.find(symbol.name).is_some();
            if symbol.is_code && is_likely && key_of(symbol.name) == own_key {
                starts.push(symbol.address);
            }
        };
        let indexed = self.sources.index().and_then(|index| {
            index.read(|index| {
                (0..index.symbol_count()).try_for_each(|at| index.symbol(at).map(&mut consider))
            })
        });
        if indexed.is_none() {
            let symbols = &self.sources.debug().symbols;
            symbols.for_each_in_code_with(word.as_bytes(), |symbol, _| consider(symbol));
        }
        starts.sort_unstable();
        starts.dedup();
        starts.into_iter().take(NAMESAKES_TRIED).any(|start| {
            self.answer(Address(start), Query::default(), |answer| {
                let other = answer.frames.last().and_then(|frame| frame.function);
                let file = other.unwrap_or_default().declaration_file;
                file.is_known() && file.normalized() != own_file
            })
        })
    }

    /// The MD5 that the compiler recorded for the source file at `path`, of a frame at `address`.
    pub(crate) fn source_checksum(&self, address: Address, path: &[u8]) -> Option<[u8; 16]> {
        match self.sources.index() {
            Some(index) => index.read(|index| index.find_checksum(path))?,
            None => self.sources.debug().dwarf.as_ref()?.find_checksum(address.0, path),
        }
    }
}

#[cfg(feature = "cli")]
#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::facts::PathStyle;
    use crate::{Options, Symbolizer};

    /// Visits a fixture, and then its index in its place.
    fn with_and_without_index(name: &str, visit: impl Fn(&Module)) {
        let symbolizer = Symbolizer::new(Options::without_environment());
        let path = format!("{}/testdata/names/scopes/{name}", env!("CARGO_MANIFEST_DIR"));
        let module = symbolizer.open(path).unwrap();
        visit(&module);
        let index = tempfile::NamedTempFile::new().unwrap();
        let built = crate::generate::index::build(&module, &|_| {}).unwrap();
        std::fs::write(index.path(), &built.bytes).unwrap();
        visit(&symbolizer.open(index.path()).unwrap());
    }

    fn starts(module: &Module, name: &str) -> Vec<Address> {
        let symbols = module.sources.find_named(name.as_bytes());
        symbols.iter().map(|symbol| Address(symbol.address)).collect()
    }

    #[test]
    fn only_a_function_from_another_file_is_a_namesake() {
        with_and_without_index("aliases", |module| {
            let have_namesakes = |name| {
                let starts = starts(module, name).into_iter();
                Vec::from_iter(starts.map(|start| {
                    module.answer(start, Query::default(), |answer| {
                        module.has_namesake(&answer.frames[0].function.unwrap())
                    })
                }))
            };
            assert_eq!(have_namesakes("helper"), [true, true]);
            assert_eq!(have_namesakes("alone"), [false]);
            // Both units have a copy of this one, from one header.
            assert_eq!(have_namesakes("shared"), [false, false]);
        });
    }

    #[test]
    fn a_source_file_has_the_checksum_that_clang_recorded() {
        with_and_without_index("clang", |module| {
            let start = starts(module, "start")[0];
            let path = module.answer(start, Query::default(), |answer| {
                answer.frames[0].location.file.to_vec(PathStyle::Full)
            });
            // What `md5sum shop.cpp` prints.
            let checksum = module.source_checksum(start, &path).map(hex::encode);
            assert_eq!(checksum.as_deref(), Some("7a6af8406fe5b84c3278ca17981cf134"));
            assert_eq!(module.source_checksum(start, b"other.cpp"), None);
        });
    }
}
