//! One open binary, and the questions that can be put to it.

mod address;
mod answers;
mod batch;
mod folding;
mod function;
mod source_file;
mod stack;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub(crate) use self::address::{Address, NamedSymbol};
pub use self::function::Span;
use crate::backend::Backend;
use crate::binary::Binary;
use crate::demangle::Demangler;
use crate::loader::Sources;
use crate::model::facts::{Global, Local, Query};
use crate::model::frame::{Frame, InlineChain};

/// An open binary with its debug data. Clones share it, and any thread may use one.
///
/// Addresses are the binary's own, as `nm` prints them, not those of a running process: for those
/// there is [`AddressSpace`](crate::AddressSpace). In an object file or kernel module they are
/// offsets into `.text`.
#[derive(Clone)]
pub struct Module {
    pub(crate) sources: Arc<Sources>,
    pub(crate) demangler: Demangler,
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
        self.locate(address).map(|address| self.frames(address)).unwrap_or_default()
    }

    /// The frames at an offset into the binary's file, as perf and other profilers record them.
    /// It is not the same number as the address, except by chance.
    pub fn symbolize_file_offset(&self, offset: u64) -> Vec<Frame> {
        self.locate_file_offset(offset).map(|address| self.frames(address)).unwrap_or_default()
    }

    /// What [`symbolize`](Self::symbolize) gives for each address, found on all cores.
    pub fn symbolize_all(&self, addresses: &[u64]) -> Vec<InlineChain> {
        let (positions, located): (Vec<_>, Vec<_>) = addresses
            .iter()
            .enumerate()
            .filter_map(|(position, &address)| Some((position, self.locate(address)?)))
            .unzip();
        let mut all = vec![Vec::new(); addresses.len()];
        for (index, frames) in self.frames_of_all(&located) {
            all[positions[index]] = frames;
        }
        all
    }

    /// Each position in `addresses` with its frames, in any order.
    pub(crate) fn frames_of_all(
        &self,
        addresses: &[Address],
    ) -> impl Iterator<Item = (usize, InlineChain)> + use<> {
        let found =
            self.answer_all(addresses, Query::default(), Vec::new, |found, index, answer| {
                found.push((index, Frame::from_answer(answer, &self.demangler)));
            });
        found.into_iter().flatten()
    }

    /// Whether the two are clones.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.sources, &other.sources)
    }

    pub(crate) fn binary(&self) -> &Binary {
        &self.sources.binary
    }

    pub(crate) fn frames(&self, address: Address) -> Vec<Frame> {
        self.answer(address, Query::default(), |answer| Frame::from_answer(answer, &self.demangler))
    }

    /// The variable or function that the symbol table has at `address`.
    pub(crate) fn find_global(&self, address: Address) -> Option<Global> {
        let symbol = self.sources.find_symbol(address.0);
        let mut global = symbol.map_or_else(Global::default, |symbol| Global {
            name: symbol.name.to_vec(),
            start: self.stated(symbol.address),
            size: symbol.size,
            declaration_file: symbol.file.unwrap_or_default().to_vec(),
            declaration_line: 0,
        });
        for variables in self.sources.debug().backends().filter_map(Backend::variables) {
            variables.describe_global(address.0, &mut global);
        }
        (global != Global::default()).then_some(global)
    }

    pub(crate) fn find_locals(&self, address: Address) -> Vec<Local> {
        let mut found = self
            .sources
            .debug()
            .backends()
            .filter_map(Backend::variables)
            .map(|it| it.find_locals(address.0));
        found.find(|locals| !locals.is_empty()).unwrap_or_default()
    }

    /// Announces that the client sends one request at a time, so that an idle core may read ahead.
    pub(crate) fn expect_more(&self) {
        if let Some(grouping) = self.sources.backends().next().and_then(Backend::grouping) {
            grouping.expect_more();
        }
    }
}
