//! The sources of answers. Each turns an address into frames and knows nothing of paths or flags.

pub(crate) mod aliases;
pub(crate) mod breakpad;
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

use crate::format::index::Rank;
use crate::model::error::Result;
use crate::model::facts::{FrameRef, Frames, Global, Local, Query, SourceFile};

/// Addresses are link-time ones; in an object file each section has been given its own.
pub(crate) trait Backend: Send + Sync {
    fn name(&self) -> &'static str;

    /// How good its answers are. An index gives way to a backend of a higher rank than its own.
    fn rank(&self) -> Rank;

    /// Changes when the data behind its answers does, which makes an index of that data stale.
    fn fingerprint(&self) -> Result<u64>;

    /// Calls `visit` once with the frames, innermost first, or not at all on a miss.
    fn find_frames(&self, address: u64, query: Query, visit: &mut dyn FnMut(&[FrameRef<'_>]));

    /// Calls `visit` with each position in `addresses`, which ascend, and its frames; none on a miss.
    fn find_each(
        &self,
        addresses: &[u64],
        query: Query,
        visit: &mut dyn FnMut(usize, &[FrameRef<'_>]),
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

    /// The contents of `file`, of a frame at `address`, if the debug data holds them.
    fn find_source(&self, _address: u64, _file: SourceFile<'_>) -> Option<Vec<u8>> {
        None
    }

    /// Whether its names already take the symbol table into account, which then has no say.
    fn includes_symbols(&self) -> bool {
        false
    }

    fn enumeration(&self) -> Option<&dyn Enumerate> {
        None
    }

    fn grouping(&self) -> Option<&dyn Grouping> {
        None
    }

    fn folding(&self) -> Option<&dyn Folding> {
        None
    }

    fn variables(&self) -> Option<&dyn Variables> {
        None
    }

    fn unwinding(&self) -> Option<&dyn Unwinding> {
        None
    }
}

/// Lists where the answers change, which is all that writing an index or a GSYM file needs.
pub(crate) trait Enumerate: Sync {
    /// How many parts [`Self::boundaries`] has.
    fn parts(&self) -> usize;

    /// Over all parts, every address whose answer may differ from that of the address before it.
    /// In any order; repeats and needless ones do no harm.
    fn boundaries(&self, part: usize) -> Vec<u64>;
}

/// For a backend that parses its data a group of addresses at a time, such as a unit.
pub(crate) trait Grouping {
    /// Addresses with one key share their data, and keys are cheapest to visit in ascending order.
    /// Gives the key, and an address up to which it stays the same.
    fn group_of(&self, address: u64) -> (u64, u64);

    /// The bytes of all groups, if that is known without reading them.
    fn size(&self) -> Option<u64> {
        None
    }

    /// Announces all the addresses that will ever be asked, ascending, before any of them is.
    fn expect_only(&self, _addresses: &[u64]) {}

    /// Like [`Backend::find_each`], for all the addresses that will ever be asked of one group, so
    /// that nothing need be kept. It may pass over some that are cheaper to answer after the rest.
    /// Returns false, having done nothing, if it has no better way than the usual one.
    fn find_last(
        &self,
        _addresses: &[u64],
        _query: Query,
        _visit: &mut dyn FnMut(usize, &[FrameRef<'_>]),
    ) -> bool {
        false
    }

    /// Announces so many addresses that most groups will be needed.
    fn expect_many(&self) {}

    /// Announces a request that came alone. Many of them mark a client that will ask about all.
    fn expect_more(&self) {}
}

/// For a backend that can tell apart the functions that a linker folded.
pub(crate) trait Folding {
    /// A quick test that spares most binaries [`Self::is_folded`] on the way of ordinary look-ups.
    fn may_be_folded(&self) -> bool {
        false
    }

    /// Whether the linker folded several functions into the code at `address`.
    fn is_folded(&self, address: u64, aliases: Aliases<'_>) -> bool;

    /// Visits every function at `address`, with the call that returns up to `reach` bytes after it.
    /// Returns false if the backend knows nothing there.
    fn find_candidates(
        &self,
        address: u64,
        reach: u64,
        aliases: Aliases<'_>,
        visit: &mut dyn FnMut(FoldedFunction<'_>),
    ) -> bool;
}

/// One of the functions that share some code, as GSYM would record it: with one name and no columns.
pub(crate) struct FoldedFunction<'a> {
    pub name: &'a [u8],
    pub start: u64,
    pub frames: Frames<'a>,
    /// How far after the address the call returns, and patterns for the function that it calls.
    pub call: Option<(u64, Vec<&'a [u8]>)>,
}

/// For a backend that knows variables as well as code.
pub(crate) trait Variables {
    /// Fills in where the variable at `address` is declared.
    fn describe_global(&self, _address: u64, _global: &mut Global) {}

    /// The variables in the stack frame of the function at `address`.
    fn find_locals(&self, address: u64) -> Vec<Local>;
}

/// For a backend that knows how to get from a frame to its caller's.
pub(crate) trait Unwinding {
    /// The `STACK CFI` rules in force at `address`, such as `.cfa: $rsp 8 + .ra: .cfa -8 + ^`. A
    /// later one overrides what an earlier one says of the same register.
    fn find_cfi_rules(&self, _address: u64) -> Vec<&[u8]> {
        Vec::new()
    }

    /// Of the records that cover `address`, the innermost with a program, or else one without.
    fn find_frame_data(&self, address: u64) -> Option<FrameData<'_>>;

    /// The bytes of arguments that the function at `address` takes on the stack.
    fn find_parameters_size(&self, address: u64) -> Option<u32> {
        Some(self.find_frame_data(address)?.parameters_size)
    }
}

/// The layout of a frame on 32-bit Windows, from a PDB or a `STACK WIN` record. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FrameData<'a> {
    /// The first address that the record covers.
    pub start: u64,
    pub prologue_size: u32,
    pub parameters_size: u32,
    pub saved_registers_size: u32,
    pub locals_size: u32,
    /// Assignments in postfix, such as `$T0 $ebp = $eip $T0 4 + ^ =`. The older records have none.
    pub program: &'a [u8],
    /// A function without a program has saved `ebp`, to use it as any other register.
    pub uses_base_pointer: bool,
}

/// Calls `visit` exactly once: with no frames on a miss.
fn visit_frames(
    backend: &(impl Backend + ?Sized),
    address: u64,
    query: Query,
    visit: &mut dyn FnMut(&[FrameRef<'_>]),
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
