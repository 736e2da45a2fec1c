//! C++ names in the Itanium mangling: <https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangling>.
//! Constraints, template parameter declarations, class-type arguments and modules follow the
//! proposals 24, 47, 63 and 134 in that document's repository, which clang and gcc implement.
//!
//! A name is read in two steps:
//!
//! 1. [`parse`] goes through it once, from left to right, and builds a [`tree`]. A substitution is
//!    a second edge to an earlier node, so the tree is never larger than the name. Where gcc
//!    and clang disagree, a name that fails as one's is read again as the other's.
//! 2. [`print`] walks the tree. It copies the text of a node that it has printed before.
//!
//! Both work in buffers that each thread keeps, so a name costs no allocation.

mod operators;
mod parse;
mod print;
mod tree;

use std::cell::RefCell;

use self::parse::{Mangler, ParseBuffers};
use self::print::PrintBuffers;
use self::tree::NameTree;
use super::Spelling;

/// Why a name was not demangled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    /// It does not follow the grammar, as far as this reader knows the grammar.
    Unreadable,
    /// It is nested too deeply or stands for too much text.
    PastLimit,
}

#[derive(Default)]
struct NameBuffers {
    tree: NameTree,
    parsing: ParseBuffers,
    printing: PrintBuffers,
}

thread_local! {
    static BUFFERS: RefCell<NameBuffers> = RefCell::default();
}

/// Appends the text of `encoding`, which is what follows `_Z`. Gives the rest of it, which is empty
/// or starts with `.` or `_`. On failure `out` is as it was.
pub(super) fn write<'a>(
    spelling: Spelling,
    encoding: &'a [u8],
    out: &mut Vec<u8>,
) -> Result<&'a [u8], Refusal> {
    // A thread's buffers are gone if it is ending, and a destructor asks for a name.
    BUFFERS
        .try_with(|buffers| write_with(&mut buffers.borrow_mut(), spelling, encoding, out))
        .unwrap_or_else(|_| write_with(&mut NameBuffers::default(), spelling, encoding, out))
}

fn write_with<'a>(
    NameBuffers { tree, parsing, printing }: &mut NameBuffers,
    spelling: Spelling,
    encoding: &'a [u8],
    out: &mut Vec<u8>,
) -> Result<&'a [u8], Refusal> {
    let start = out.len();
    for &mangler in Mangler::in_order(spelling) {
        let parsed = parse::parse(encoding, spelling, mangler, tree, parsing);
        let written = parsed.root.and_then(|(root, length)| {
            print::write(encoding, spelling, tree, root, printing, out)?;
            Ok(&encoding[length..])
        });
        if written.is_err() {
            out.truncate(start);
        }
        if written != Err(Refusal::Unreadable) || !parsed.depends_on_mangler {
            return written;
        }
    }
    Err(Refusal::Unreadable)
}

/// Runs `work` with the printer's fast path switched off on this thread.
#[cfg(any(test, fuzzing))]
pub(super) fn without_copying<T>(work: impl FnOnce() -> T) -> T {
    BUFFERS.with_borrow_mut(|buffers| buffers.printing.never_copies = true);
    let result = work();
    BUFFERS.with_borrow_mut(|buffers| buffers.printing.never_copies = false);
    result
}
