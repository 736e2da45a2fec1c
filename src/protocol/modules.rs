//! The modules that the requests in hand name, and what their addresses mean.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::Once;

use bstr::{ByteSlice, ByteVec};
use parking_lot::Mutex;

use super::output::Subject;
use super::request::ModuleName;
use super::symbol_replies::SymbolReplies;
use crate::binary::{Format, Section};
use crate::demangle::{Demangler, Spelling};
use crate::model::address::Place;
use crate::model::error::Error;
use crate::symbolize::module::{Address, Module, NamedSymbol};
use crate::symbolize::symbolizer::Symbolizer;

/// A module that is held cannot be closed to meet the memory budget, so a batch holds few.
const HELD_MODULES: usize = 32;

const REMEMBERED_FAILURES: usize = 1 << 16;

/// A module that is ready for look-ups.
pub(super) struct Opened {
    pub module: Module,
    pub position: usize,
    pub symbol_replies: Mutex<SymbolReplies>,
    preparation: Once,
    label: Vec<u8>,
    section: Option<Section>,
}

impl Opened {
    fn new(module: Module, position: usize, label: Vec<u8>, section: Option<Section>) -> Self {
        let (symbol_replies, preparation) = (Mutex::default(), Once::new());
        Self { module, position, symbol_replies, preparation, label, section }
    }

    /// Has an idle core read what any long list needs first.
    pub fn prepare(&self) {
        self.preparation.call_once(|| self.module.prepare_in_background());
    }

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
        let demangler = Demangler::new(Spelling::Gnu);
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
    pub symbolizer: Symbolizer,
    /// What the number in a request counts from.
    origin: Place,
    /// The module of the command line is opened once. Others are the file that is there now.
    is_fixed: bool,
    /// The held module is left from before the last wait, and its file may have changed.
    is_unchecked: bool,
    held: Vec<(ModuleName<'static>, Result<Opened, Error>)>,
    /// The position of the latest request's module.
    latest: usize,
    /// Hashes of the names whose failure has been reported.
    reported: HashSet<u64>,
}

impl Modules {
    pub fn new(symbolizer: Symbolizer, origin: Place, is_fixed: bool) -> Self {
        Self {
            symbolizer,
            origin,
            is_fixed,
            is_unchecked: false,
            held: Vec::new(),
            latest: 0,
            reported: HashSet::new(),
        }
    }

    /// The position of the module, which is opened unless it is held already.
    pub fn find(&mut self, name: &ModuleName<'_>) -> Result<usize, Error> {
        if std::mem::take(&mut self.is_unchecked) {
            let is_usable = |opened: &Opened| self.is_fixed || opened.module.sources.is_current();
            self.held.retain(|(_, opened)| opened.as_ref().is_ok_and(is_usable));
        }
        if self.held.get(self.latest).is_none_or(|(held, _)| held != name) {
            let position = self.held.iter().position(|(held, _)| held == name);
            self.latest = position.unwrap_or_else(|| {
                self.held.push((name.to_static(), self.open(name, self.held.len())));
                self.held.len() - 1
            });
        }
        self.held[self.latest].1.as_ref().map(|_| self.latest).map_err(Error::clone)
    }

    /// The position of the command line's module, if that is open and the only one.
    #[inline]
    pub fn fixed(&self) -> Option<usize> {
        (self.is_fixed && matches!(self.held[..], [(_, Ok(_))])).then_some(0)
    }

    /// The position of a module that is open already.
    pub fn hold(&mut self, module: Module) -> usize {
        self.is_unchecked = false;
        let is_same =
            |held: &Result<Opened, _>| held.as_ref().is_ok_and(|it| it.module.is(&module));
        self.latest =
            self.held.iter().position(|(_, held)| is_same(held)).unwrap_or(self.held.len());
        if self.latest == self.held.len() {
            let label = Vec::from_path_lossy(module.path()).into_owned();
            let name = ModuleName::Path(label.clone().into());
            self.held.push((name, Ok(Opened::new(module, self.latest, label, None))));
        }
        self.latest
    }

    pub fn opened(&self, position: usize) -> &Opened {
        self.held[position].1.as_ref().expect("only an open module's position is given out")
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= HELD_MODULES
    }

    pub fn are_small(&self) -> bool {
        self.held.iter().flat_map(|(_, held)| held).all(|opened| opened.module.is_small())
    }

    /// Whether the next batch will find the replies of this one.
    pub fn keep_replies(&self) -> bool {
        matches!(&self.held[..], [(_, Ok(opened))] if opened.module.has_only_symbols())
    }

    /// Lets go of all but the latest module, which the next request will probably name again.
    pub fn release(&mut self) {
        self.is_unchecked = true;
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

    #[inline]
    pub fn locate(&self, opened: &Opened, number: u64) -> Option<Address> {
        let module = &opened.module;
        match (&opened.section, &self.origin) {
            (Some(section), _) => module.locate_in(section, number),
            (_, Place::Linked(0)) => module.locate(number),
            // In LLVM, only a PE file has an image base.
            (_, Place::FromBase(_)) if module.binary().format != Format::PE => {
                module.locate(number)
            }
            (_, origin) => module.locate_place(origin, number).ok(),
        }
    }

    fn open(&self, name: &ModuleName<'_>, position: usize) -> Result<Opened, Error> {
        let module = match name {
            ModuleName::Path(path) => self.symbolizer.open(path.to_path_lossy())?,
            ModuleName::BuildId(id) => self.symbolizer.open_build_id(id)?,
        };
        let section = match &self.origin {
            Place::InSection { name, .. } => Some(module.find_section(name)?.clone()),
            Place::FileOffset(_) => module.check_file_offsets().map(|()| None)?,
            _ => None,
        };
        Ok(Opened::new(module, position, name.label().into_owned(), section))
    }
}
