//! The sources of answers. Each turns an address into frames and knows nothing of paths or flags.

pub(crate) mod aliases;
pub(crate) mod debug_map;
pub(crate) mod dwarf;
pub(crate) mod go;
pub(crate) mod gsym;
pub(crate) mod indexed;
pub(crate) mod pdb;
pub(crate) mod shifted;
pub(crate) mod spans;
pub(crate) mod symtab;

use self::aliases::Aliases;
use crate::facts::{Frame, Global, Local, Query};
use crate::gsym::Reader;

/// Addresses are link-time ones; in an object file each section has been given its own.
pub(crate) trait Backend: Send + Sync {
    fn name(&self) -> &'static str;

    /// Calls `visit` once with the frames, innermost first, or not at all on a miss.
    fn find_frames(&self, address: u64, query: Query, visit: &mut dyn FnMut(&[Frame<'_>]));

    /// Calls `visit` with each position in `addresses`, which ascend, and its frames; none on a miss.
    fn find_each(
        &self,
        addresses: &[u64],
        query: Query,
        visit: &mut dyn FnMut(usize, &[Frame<'_>]),
    ) {
        for (position, &address) in addresses.iter().enumerate() {
            visit_frames(self, address, query, &mut |frames| visit(position, frames));
        }
    }

    /// Whether [`Self::find_frames`] has an answer.
    fn describes(&self, address: u64) -> bool {
        let mut is_found = false;
        self.find_frames(address, Query::default(), &mut |_| is_found = true);
        is_found
    }

    /// How many parts [`Self::boundaries`] has.
    fn parts(&self) -> usize;

    /// Over all parts, every address whose answer may differ from that of the address before it.
    /// In any order; repeats and needless ones do no harm.
    fn boundaries(&self, part: usize) -> Vec<u64>;

    /// Addresses with one key share their data, and keys are cheapest to visit in ascending order.
    /// Gives the key, and an address up to which it stays the same.
    fn group_of(&self, _address: u64) -> (u64, u64) {
        (0, u64::MAX)
    }

    /// Announces the groups of a batch, in ascending order.
    fn expect_groups(&self, _groups: &[u64]) {}

    /// Announces that the client sends one request at a time, so more may follow.
    fn expect_more(&self) {}

    /// Whether its names already take the symbol table into account, which then has no say.
    fn includes_symbols(&self) -> bool {
        false
    }

    /// A quick test that spares most binaries [`Self::is_folded`] on the way of ordinary look-ups.
    fn may_be_folded(&self) -> bool {
        false
    }

    /// Whether the linker folded several functions into the code at `address`.
    fn is_folded(&self, _address: u64, _aliases: Aliases<'_>) -> bool {
        false
    }

    /// A GSYM file whose record at `address` has every function there, with its call sites.
    fn find_records(&self, _address: u64, _aliases: Aliases<'_>) -> Option<Reader> {
        None
    }

    /// Fills in where the variable at `address` is declared.
    fn describe_global(&self, _address: u64, _global: &mut Global) {}

    /// The variables in the stack frame of the function at `address`.
    fn find_locals(&self, _address: u64) -> Vec<Local> {
        Vec::new()
    }
}

/// Calls `visit` exactly once: with no frames on a miss.
fn visit_frames(
    backend: &(impl Backend + ?Sized),
    address: u64,
    query: Query,
    visit: &mut dyn FnMut(&[Frame<'_>]),
) {
    let mut is_found = false;
    backend.find_frames(address, query, &mut |frames| {
        is_found = true;
        visit(frames);
    });
    if !is_found {
        visit(&[]);
    }
}
