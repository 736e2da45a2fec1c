//! The `cpp_demangle` crate, for an Itanium name that our own reader declines.

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use super::Spelling;
use super::limits::DEMANGLED_LENGTH;
use crate::runtime::contained;

const LONGEST: usize = 1024;

/// Grammar productions open at once. On a damaged name the crate tries each level of template
/// arguments, which is about eight productions, up to four times.
const NESTING: u32 = 40;

/// It also tries each of these operators twice, at three productions each.
const RETRIED: [&[u8]; 6] = [b"nw", b"na", b"dl", b"da", b"gs", b"cv"];

struct BoundedText(String);

impl fmt::Write for BoundedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() <= DEMANGLED_LENGTH { Ok(()) } else { Err(fmt::Error) }
    }
}

/// The crate's own text for `name`, which starts with `_Z`. It is close to GNU's.
pub(super) fn read(name: &[u8], nesting: u32) -> Option<String> {
    let mut text = BoundedText(String::new());
    // The crate panics on a few malformed names.
    contained::run(|| {
        let options = ParseOptions::default().recursion_limit(nesting);
        let symbol = Symbol::new_with_options(name, &options).ok()?;
        symbol.structured_demangle(&mut text, &DemangleOptions::new()).ok()
    })??;
    Some(text.0)
}

/// Appends the text of `name`, within a nesting at which the crate cannot run away.
#[cold]
pub(super) fn write(spelling: Spelling, name: &[u8], out: &mut Vec<u8>) -> Option<()> {
    (name.len() <= LONGEST).then_some(())?;
    let retried = name.windows(2).filter(|code| RETRIED.contains(code)).count() as u32;
    let text = read(name, NESTING.saturating_sub(3 * retried).max(1))?;
    let text =
        if spelling == Spelling::Short { super::shorten(&text) } else { text.as_str().into() };
    out.extend_from_slice(text.as_bytes());
    Some(())
}
