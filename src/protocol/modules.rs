//! The modules that the requests in hand name, and what their addresses mean.

use std::collections::HashSet;
use std::hash::BuildHasher;

use bstr::ByteSlice;

use super::request::ModuleName;
use crate::binary::{Format, Section};
use crate::demangle::{Demangler, Dialect};
use crate::error::Error;
use crate::module::{Address, Module, NamedSymbol};
use crate::output::Subject;
use crate::symbolizer::Symbolizer;

/// A module that is held cannot be closed to meet the memory budget, so a batch holds few.
const HELD_MODULES: usize = 32;

const REMEMBERED_FAILURES: usize = 1 << 16;

/// What the number in a request counts from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Nothing: it is the address that the linker gave.
    #[default]
    Zero,
    /// The image base of a PE file.
    ImageBase,
    Section(Vec<u8>),
    FileStart,
}

/// A module that is ready for look-ups.
pub(super) struct Opened {
    pub module: Module,
    pub position: usize,
    label: Vec<u8>,
    section: Option<Section>,
}

impl Opened {
    pub fn subject(&self, address: Option<u64>) -> Subject<'_> {
        let address_size = self.module.binary().address_size;
        Subject { module: &self.label, address, symbol: b"", address_size }
    }

    /// The functions that binutils demangles to `text`, such as `geometry::note(int)`.
    pub fn find_demangled(&self, text: &[u8]) -> Vec<NamedSymbol> {
        let Some(end) =
            text.find_byteset(b":(<").filter(|_| text.contains_str("::") || text.ends_with(b")"))
        else {
            return Vec::new();
        };
        // Demangling a whole table takes seconds, and a mangled name spells out its first word.
        let is_abbreviated = text.starts_with(b"std::") || text.starts_with(b"operator");
        let first_word = bstr::Finder::new(&text[..if is_abbreviated { 0 } else { end }]);
        let demangler = Demangler::new(Dialect::Gnu).within_budget(0);
        let (mut demangled, mut found) = (Vec::new(), None);
        self.module.sources.debug().symbols.for_each_function(|symbol| {
            if found.is_none() && first_word.find(symbol.name).is_some() {
                demangled.clear();
                demangler.write(symbol.name, &mut demangled);
                found = (demangled == text).then(|| symbol.name.to_vec());
            }
        });
        found.map_or_else(Vec::new, |name| self.module.find_symbols(&name))
    }

    /// All ones in an address of this module's size.
    pub fn address_mask(&self) -> u64 {
        u64::MAX >> (64 - 8 * u32::from(self.module.binary().address_size.clamp(1, 8)))
    }
}

/// Modules are known by their position, which holds until [`Modules::release`].
pub(super) struct Modules {
    symbolizer: Symbolizer,
    origin: Origin,
    held: Vec<(ModuleName<'static>, Result<Opened, Error>)>,
    /// The position of the latest request's module.
    latest: usize,
    /// Hashes of the names whose failure has been reported.
    reported: HashSet<u64>,
}

impl Modules {
    pub fn new(symbolizer: Symbolizer, origin: Origin) -> Self {
        Self { symbolizer, origin, held: Vec::new(), latest: 0, reported: HashSet::new() }
    }

    /// The position of the module, which is opened unless it is held already.
    pub fn find(&mut self, name: &ModuleName<'_>) -> Result<usize, Error> {
        if self.held.get(self.latest).is_none_or(|(held, _)| held != name) {
            let position = self.held.iter().position(|(held, _)| held == name);
            self.latest = position.unwrap_or_else(|| {
                self.held.push((name.to_static(), self.open(name, self.held.len())));
                self.held.len() - 1
            });
        }
        self.held[self.latest].1.as_ref().map(|_| self.latest).map_err(Error::clone)
    }

    pub fn opened(&self, position: usize) -> &Opened {
        self.held[position].1.as_ref().expect("only an open module's position is given out")
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= HELD_MODULES
    }

    /// Lets go of all but the latest module, which the next request will probably name again.
    pub fn release(&mut self) {
        if self.held.len() > 1 {
            self.held.swap(0, std::mem::take(&mut self.latest));
            self.held.truncate(1);
            if let Ok(opened) = &mut self.held[0].1 {
                opened.position = 0;
            }
        }
    }

    /// Whether to report that `name` failed to open. LLVM reports a path once, a build ID always.
    pub fn should_report(&mut self, name: &ModuleName<'_>) -> bool {
        if self.reported.len() == REMEMBERED_FAILURES {
            self.reported.clear();
        }
        matches!(name, ModuleName::BuildId(_))
            || self.reported.insert(self.reported.hasher().hash_one(name))
    }

    pub fn locate(&self, opened: &Opened, number: u64) -> Option<Address> {
        let module = &opened.module;
        match (&opened.section, &self.origin) {
            (Some(section), _) => module.locate_in(section, number),
            (_, Origin::FileStart) => module.locate_file_offset(number),
            (_, Origin::ImageBase) if module.binary().format == Format::PE => {
                module.locate(number.checked_add(module.binary().base_address)?)
            }
            _ => module.locate(number),
        }
    }

    fn open(&self, name: &ModuleName<'_>, position: usize) -> Result<Opened, Error> {
        let module = match name {
            ModuleName::Path(path) => self.symbolizer.open(path.to_path_lossy())?,
            ModuleName::BuildId(id) => self.symbolizer.open_build_id(id)?,
        };
        let section = match &self.origin {
            Origin::Section(name) => Some(module.find_section(name)?.clone()),
            Origin::FileStart => module.check_file_offsets().map(|()| None)?,
            _ => None,
        };
        Ok(Opened { module, position, label: name.label().into_owned(), section })
    }
}
