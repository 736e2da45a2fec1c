//! C++ names in Microsoft's mangling, as llvm-symbolizer prints them. Microsoft publishes no
//! specification, so the reference is what its compiler and clang write and what LLVM makes of it.
//!
//! A name is `?`, the parts of the qualified name from the innermost out, and then what kind of
//! thing it is, with its type. A digit refers back to one of the first ten names or parameter types.
//! As for Itanium names, one pass builds a tree, and a printer with counted steps walks it.

mod codes;
mod parse;
mod print;
mod strings;
mod tree;

use super::Spelling;

/// Appends the text of `name`. On failure `out` may hold a part of it.
pub(super) fn write(spelling: Spelling, name: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let name = str::from_utf8(name).ok()?;
    let text = match name.strip_prefix("??_C@_") {
        Some(literal) => strings::read(literal)?,
        None => {
            let (parts, root) = parse::parse(name)?;
            print::print(spelling, &parts, root)?
        }
    };
    (!text.is_empty()).then(|| out.extend_from_slice(text.as_bytes()))
}
