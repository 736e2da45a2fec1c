//! One open binary, and the questions that can be put to it.

mod address;
mod batch;
mod folding;
mod function;
mod stack;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use self::address::{Address, NamedSymbol};
pub use self::function::Span;
use crate::backend::Backend;
use crate::binary::{Binary, Format};
use crate::demangle::Demangler;
use crate::facts::{self, Answer, Global, Local, Query, Symbol, SymbolRule};
use crate::frame::Frame;
use crate::loader::Sources;

/// An open binary with its debug data. Clones share it, and any thread may use one.
///
/// Addresses are the binary's own, as `nm` prints them, not those of a running process. In an
/// object file or kernel module they are offsets into `.text`.
#[derive(Clone)]
pub struct Module {
    pub(crate) sources: Arc<Sources>,
    pub(crate) demangler: Arc<Demangler>,
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Module").field(&self.path()).finish()
    }
}

impl Module {
    /// The file that was opened.
    pub fn path(&self) -> &Path {
        &self.binary().path
    }

    /// The GNU build ID, the Mach-O UUID, or the PDB's GUID and age.
    pub fn build_id(&self) -> Option<&[u8]> {
        Some(&self.binary().build_id[..]).filter(|id| !id.is_empty())
    }

    /// The frames at `address`, innermost first. Empty if nothing is known about it.
    pub fn symbolize(&self, address: u64) -> Vec<Frame> {
        self.locate(address)
            .map(|address| self.frames(address))
            .unwrap_or_default()
    }

    /// What [`symbolize`](Self::symbolize) gives for each address, found on all cores.
    pub fn symbolize_all(&self, addresses: &[u64]) -> Vec<Vec<Frame>> {
        let (positions, located): (Vec<_>, Vec<_>) = addresses
            .iter()
            .enumerate()
            .filter_map(|(position, &address)| Some((position, self.locate(address)?)))
            .unzip();
        let found = self.answer_all(
            &located,
            Query::default(),
            Vec::new,
            |found, index, answer| {
                found.push((
                    positions[index],
                    Frame::from_answer(answer, &self.demangler),
                ));
            },
        );
        let mut all = vec![Vec::new(); addresses.len()];
        for (position, frames) in found.into_iter().flatten() {
            all[position] = frames;
        }
        all
    }

    pub(crate) fn binary(&self) -> &Binary {
        &self.sources.binary
    }

    pub(crate) fn frames(&self, address: Address) -> Vec<Frame> {
        self.answer(address, Query::default(), |answer| {
            Frame::from_answer(answer, &self.demangler)
        })
    }

    #[inline]
    pub(crate) fn answer<R>(
        &self,
        address: Address,
        query: Query,
        visit: impl FnOnce(Answer<'_>) -> R,
    ) -> R {
        self.answer_unstated(address.0, query, |answer| {
            self.with_stated_addresses(answer, visit)
        })
    }

    /// With the addresses that backends use, in the question and in the answer.
    pub(crate) fn answer_unstated<R>(
        &self,
        address: u64,
        query: Query,
        visit: impl FnOnce(Answer<'_>) -> R,
    ) -> R {
        let (mut visit, mut result) = (Some(visit), None);
        self.find_answer(Address(address), query, &mut |answer| {
            result = visit.take().map(|visit| visit(answer))
        });
        result.expect("every address has one answer")
    }

    /// Asks the index, or else each backend in turn and then the symbol table.
    fn find_answer(&self, address: Address, query: Query, visit: &mut dyn FnMut(Answer<'_>)) {
        if let Some(index) = self.sources.index()
            && let Some(()) = index.read(|index| {
                index.answer(address.0, query, |frames, symbol| {
                    visit(Answer { frames, symbol })
                })
            })
        {
            return;
        }
        let mut is_found = false;
        for backend in self.sources.backends() {
            backend.find_frames(address.0, query, &mut |frames| {
                is_found = true;
                visit(Answer {
                    frames,
                    symbol: self.symbol_for(address, frames, backend, query.symbol_rule),
                });
            });
            if is_found {
                return;
            }
        }
        visit(Answer {
            frames: &[],
            symbol: self.sources.find_symbol(address.0, query.symbol_rule),
        });
    }

    /// `backend` is the one that gave `frames`.
    fn symbol_for<'a>(
        &'a self,
        address: Address,
        frames: &[facts::Frame<'a>],
        backend: &dyn Backend,
        rule: SymbolRule,
    ) -> Option<Symbol<'a>> {
        let find = || self.sources.find_symbol(address.0, rule);
        let outermost = frames
            .last()
            .and_then(|frame| Some((frame.function?, frame.start)));
        let Some((function, start)) = outermost else {
            return find();
        };
        // LLVM adds no symbol to a function from a PDB, which has neither start nor declaration.
        let is_from_pdb =
            self.binary().format == Format::Pe && start.is_none() && function.declaration_line == 0;
        if backend.includes_symbols() {
            Some(Symbol {
                name: function.best_name(),
                address: start?,
                is_code: true,
                ..Symbol::default()
            })
        } else if is_from_pdb || (rule == SymbolRule::Preceding && function.has_linkage_name()) {
            None
        } else {
            self.symbol_agreeing_with(&function, find()?, backend, address)
        }
    }

    fn with_stated_addresses<R>(
        &self,
        answer: Answer<'_>,
        visit: impl FnOnce(Answer<'_>) -> R,
    ) -> R {
        if !self.binary().is_relocatable {
            return visit(answer);
        }
        let mut frames = SmallVec::<[_; 8]>::from_slice(answer.frames);
        for start in frames.iter_mut().filter_map(|frame| frame.start.as_mut()) {
            *start = self.stated(*start);
        }
        let symbol = answer.symbol.map(|symbol| Symbol {
            address: self.stated(symbol.address),
            ..symbol
        });
        visit(Answer {
            frames: &frames,
            symbol,
        })
    }

    /// The variable or function that the symbol table has at `address`.
    pub(crate) fn find_global(&self, address: Address) -> Option<Global> {
        let symbol = self.sources.find_symbol(address.0, SymbolRule::Covering);
        let mut global = symbol.map_or_else(Global::default, |symbol| Global {
            name: symbol.name.to_vec(),
            start: self.stated(symbol.address),
            size: symbol.size,
            declaration_file: symbol.file.unwrap_or_default().to_vec(),
            declaration_line: 0,
        });
        for backend in self.sources.debug().backends() {
            backend.describe_global(address.0, &mut global);
        }
        (global != Global::default()).then_some(global)
    }

    pub(crate) fn find_locals(&self, address: Address) -> Vec<Local> {
        let mut found = self
            .sources
            .debug()
            .backends()
            .map(|backend| backend.find_locals(address.0));
        found.find(|locals| !locals.is_empty()).unwrap_or_default()
    }

    /// Announces that the client sends one request at a time, so that an idle core may read ahead.
    pub(crate) fn expect_more(&self) {
        if let Some(backend) = self.sources.backends().next() {
            backend.expect_more();
        }
    }
}
