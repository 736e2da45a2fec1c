//! A frame as a log gives it, and as the source has it.

use std::fmt;

use super::logs::cursor::{self, Cursor};

/// One level of an inline chain. Empty text and zero mean "unknown".
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    pub function: String,
    pub file: String,
    pub line: u32,
    pub column: u32,
    /// The next frame is the function that this one was inlined into.
    pub inlined: bool,
}

impl Source {
    /// From a name and a `file:line:column` that may stop after any part.
    pub fn parse(function: &[u8], mut location: &[u8]) -> Self {
        let mut numbers = [0; 2];
        for _ in 0..2 {
            let Some(colon) = memchr::memrchr(b':', location) else {
                break;
            };
            let mut digits = Cursor::new(location, colon + 1);
            let Some(number) = digits.decimal().filter(|_| digits.is_at_end()) else {
                break;
            };
            numbers = [u32::try_from(number).unwrap_or(0), numbers[0]];
            location = &location[..colon];
        }
        Self {
            function: cursor::owned(function),
            file: cursor::owned(location),
            line: numbers[0],
            column: numbers[1],
            inlined: false,
        }
    }

    pub fn has_file(&self) -> bool {
        !self.file.is_empty()
    }

    /// The function's name, or the customary mark for an unknown one.
    pub fn name(&self) -> &str {
        if self.function.is_empty() { "??" } else { &self.function }
    }

    /// `file:line:column`, as far as they are known. As in the sanitizers, a leading `./` goes.
    pub fn location(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            f.write_str(self.file.strip_prefix("./").unwrap_or(&self.file))?;
            let mut known = [self.line, self.column].into_iter().take_while(|&number| number != 0);
            known.try_for_each(|number| write!(f, ":{number}"))
        })
    }
}
