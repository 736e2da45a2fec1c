//! C++ names in the Itanium mangling: <https://itanium-cxx-abi.github.io/cxx-abi/abi.html#mangling>.
//!
//! cpp_demangle reads them. [`marks`] steers it around its faults on the way in, and [`printer`]
//! respells its text on the way out.

mod marks;
mod printer;

use bstr::ByteSlice;
use cpp_demangle::error::Error;
use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use self::printer::Printer;
use super::fuse::Fuse;
use super::{Dialect, guard};
use crate::demangle::limits::NAME_NESTING;

enum Failure {
    Unreadable,
    TooDeep,
}

/// What keeps the parser from running away.
#[derive(Clone, Copy)]
struct Bounds<'a> {
    nesting: u32,
    fuse: Option<&'a Fuse>,
}

impl Bounds<'_> {
    fn apply<R>(self, name: &[u8], parse: impl FnOnce(&[u8], &ParseOptions) -> R) -> R {
        let options = ParseOptions::default().recursion_limit(self.nesting);
        match self.fuse {
            Some(fuse) => fuse.lend(name, |name| parse(name, &options)),
            None => parse(name, &options),
        }
    }
}

/// Appends the text of `name`, which has no clone suffix. On failure `out` may hold a part of it.
pub(super) fn write(dialect: Dialect, name: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match write_within(Bounds { nesting: safe_nesting(name), fuse: None }, dialect, name, out) {
        Ok(()) => Some(()),
        Err(Failure::Unreadable) => None,
        Err(Failure::TooDeep) => guard::run(name, out, move |name, fuse, out| {
            write_within(Bounds { nesting: NAME_NESTING, fuse: Some(fuse) }, dialect, name, out)
                .ok()
        }),
    }
}

/// How deep the parser may go on the caller's thread. On a damaged name it tries each level of
/// template arguments up to four times, and each of a few operators twice, so its time is
/// exponential in the nesting.
fn safe_nesting(name: &[u8]) -> u32 {
    const LEVELS: u32 = 64;
    const LEVELS_PER_OPERATOR: u32 = 3;
    let operators = name.iter().zip(&name[1..]).map(|(&first, &second)| {
        let pair = u16::from_le_bytes([first, second]);
        let retried = [*b"nw", *b"na", *b"dl", *b"da", *b"gs", *b"cv"].map(u16::from_le_bytes);
        u32::from(retried.iter().fold(false, |any, &code| any | (code == pair)))
    });
    LEVELS.saturating_sub(LEVELS_PER_OPERATOR * operators.sum::<u32>()).max(1)
}

fn write_within(
    bounds: Bounds<'_>,
    dialect: Dialect,
    name: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), Failure> {
    let padded = pad_inheriting_constructor(bounds, name);
    let name = padded.as_deref().unwrap_or(name);
    let marked = marks::insert(dialect, name);
    let fully_marked = marks::insert_around_lambdas(marked.as_deref().unwrap_or(name));
    for marked in [fully_marked, marked].into_iter().flatten() {
        let start = out.len();
        let result = print(bounds, dialect, &marked, out);
        if result.is_ok() && !out[start..].contains_str(marks::SIGIL) {
            return result;
        }
        out.truncate(start);
        if let Err(Failure::TooDeep) = result {
            return result;
        }
    }
    print(bounds, dialect, name, out)
}

/// No mark can stand for an inheriting constructor, so it gets a `void` parameter for the crate to
/// drop. The crate finds the place: a qualified name is also a valid type.
fn pad_inheriting_constructor(bounds: Bounds<'_>, name: &[u8]) -> Option<Vec<u8>> {
    let is_inheriting = |&at: &usize| matches!(name[at..], [_, b'I', b'1'..=b'4', ..]);
    let constructor = memchr::memchr_iter(b'C', name).find(is_inheriting)?;
    let unread = bounds.apply(name.strip_prefix(b"_Z")?, |name, options| {
        Symbol::with_tail_and_options(name, options).map(|(_, tail)| tail.len())
    });
    let end = name.len() - unread.ok()?;
    let parameters = &name[end..];
    let is_padded = constructor < end && !matches!(parameters, [] | [b'v']);
    is_padded.then(|| [&name[..end], b"v", parameters].concat())
}

fn print(
    bounds: Bounds<'_>,
    dialect: Dialect,
    name: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), Failure> {
    bounds.apply(name, |name, options| {
        let symbol = Symbol::new_with_options(name, options).map_err(|error| match error {
            Error::TooMuchRecursion => Failure::TooDeep,
            _ => Failure::Unreadable,
        })?;
        let options = DemangleOptions::new().recursion_limit(NAME_NESTING);
        let mut printer = Printer::new(dialect, name, out);
        match symbol.structured_demangle(&mut printer, &options) {
            Ok(()) if !printer.saw_clone_suffix => Ok(()),
            _ => Err(Failure::Unreadable),
        }
    })
}
