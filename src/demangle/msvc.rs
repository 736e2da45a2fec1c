//! C++ names in Microsoft's mangling, as llvm-symbolizer prints them.

use std::time::{Duration, Instant};

use bstr::ByteSlice;
use msvc_demangler::{DemangleFlags, Type};

use super::guard;
use crate::demangle::limits::DEMANGLED_LENGTH;

/// Compilers replace a longer name by its hash.
const LONGEST: usize = 4096;

/// The crate has no limit on its recursion, but a name this short cannot overflow a stack.
const LONGEST_UNGUARDED: usize = 128;

const CALLING_CONVENTIONS: [&str; 6] =
    ["__cdecl", "__thiscall", "__stdcall", "__fastcall", "__pascal", "__regcall"];

pub(super) fn write(name: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match name.len() {
        length if length <= LONGEST_UNGUARDED => write_unguarded(name, out),
        length if length <= LONGEST => {
            guard::run(name, out, |name, _, out| write_unguarded(name, out))
        }
        _ => None,
    }
}

fn write_unguarded(name: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let name = name.to_str().ok().filter(|name| !balloons(name))?;
    // The crate cannot read a deduced return type, and none is printed.
    let name = name.replace("?A?<auto>@@", "X");
    let symbol = msvc_demangler::parse(&name).ok()?;
    let mut flags =
        DemangleFlags::llvm() | DemangleFlags::NO_ACCESS_SPECIFIERS | DemangleFlags::NO_MEMBER_TYPE;
    if let Type::MemberFunction(..) | Type::NonMemberFunction(..) = symbol.symbol_type {
        flags |= DemangleFlags::NO_FUNCTION_RETURNS;
    }
    let text = msvc_demangler::serialize(&symbol, flags);
    // Only the function's own calling convention goes, not those of its parameters.
    let text = match text.split_once(' ') {
        Some((first, rest)) if CALLING_CONVENTIONS.contains(&first) => rest,
        _ => &text,
    };
    (text.len() <= DEMANGLED_LENGTH).then(|| out.extend_from_slice(text.as_bytes()))
}

/// Any digit may be a back reference, which the crate copies: each can double the tree, and a
/// hundred bytes can ask for all memory. Parsing ever longer beginnings of the name finds that out
/// while the tree is still small. The crate shows no size, so time stands in for it.
fn balloons(name: &str) -> bool {
    const HARMLESS_DIGITS: usize = 12;
    const DIGITS_PER_STEP: usize = 3;
    /// Fifty times what the longest real name takes.
    const SLOW: Duration = Duration::from_millis(10);
    let digits = name.match_indices(|c: char| c.is_ascii_digit());
    let mut ends = digits.skip(HARMLESS_DIGITS).step_by(DIGITS_PER_STEP);
    ends.any(|(end, _)| {
        // Several tries, so that a busy machine does not pass for a large tree.
        (0..5).all(|_| {
            let start = Instant::now();
            drop(msvc_demangler::parse(&name[..end]));
            start.elapsed() > SLOW
        })
    })
}
