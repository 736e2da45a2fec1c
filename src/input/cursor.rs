//! Steps through a line of text. A step that does not match consumes nothing.

use bstr::ByteSlice;

#[derive(Clone, Copy)]
pub(crate) struct LineCursor<'a> {
    text: &'a [u8],
    pub at: usize,
}

impl<'a> LineCursor<'a> {
    pub fn new(text: &'a [u8], at: usize) -> Self {
        Self { text, at }
    }

    /// A cursor just past the first `needle`, and where that starts.
    pub fn after(text: &'a [u8], needle: &str) -> Option<(usize, Self)> {
        let start = find(text, needle)?;
        Some((start, Self::new(text, start + needle.len())))
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    pub fn is_at_end(&self) -> bool {
        self.at == self.text.len()
    }

    pub fn eat(&mut self, literal: &str) -> Option<()> {
        self.rest().starts_with(literal.as_bytes()).then(|| self.at += literal.len())
    }

    pub fn take_while(&mut self, keep: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = self.rest();
        let length = rest.iter().take_while(|&&byte| keep(byte)).count();
        self.at += length;
        &rest[..length]
    }

    /// Skips spaces and tabs, and counts them.
    pub fn spaces(&mut self) -> usize {
        self.take_while(|byte| byte == b' ' || byte == b'\t').len()
    }

    pub fn word(&mut self) -> &'a [u8] {
        self.take_while(|byte| !byte.is_ascii_whitespace())
    }

    /// The text before `needle`; the cursor goes past both.
    pub fn until(&mut self, needle: &str) -> Option<&'a [u8]> {
        let rest = self.rest();
        let length = find(rest, needle)?;
        self.at += length + needle.len();
        Some(&rest[..length])
    }

    pub fn decimal(&mut self) -> Option<u64> {
        self.number(10)
    }

    /// With or without `0x`.
    pub fn hex(&mut self) -> Option<u64> {
        let mut digits = *self;
        digits.eat("0x").or_else(|| digits.eat("0X"));
        let value = digits.number(16)?;
        *self = digits;
        Some(value)
    }

    pub fn hex_bytes(&mut self) -> Option<Vec<u8>> {
        let rest = self.rest();
        let digits = &rest[..rest.iter().take_while(|&&byte| digit_value(byte) < 16).count()];
        let (pairs @ [_, ..], []) = digits.as_chunks() else { return None };
        self.at += digits.len();
        Some(pairs.iter().map(|&[high, low]| digit_value(high) << 4 | digit_value(low)).collect())
    }

    #[inline]
    fn number(&mut self, radix: u8) -> Option<u64> {
        let (mut value, mut length) = (0u64, 0);
        for digit in self.rest().iter().map(|&it| digit_value(it)).take_while(|&it| it < radix) {
            value = value.checked_mul(radix.into())?.checked_add(digit.into())?;
            length += 1;
        }
        self.at += length;
        (length > 0).then_some(value)
    }
}

/// 16 for a byte that is no hex digit. Addresses mix digits and letters at random, so a test for
/// each kind would be mispredicted half of the time.
#[inline]
pub(crate) fn digit_value(byte: u8) -> u8 {
    static VALUES: [u8; 256] = {
        let (mut values, mut byte) = ([16; 256], 0);
        while byte < 128 {
            if let Some(value) = (byte as u8 as char).to_digit(16) {
                values[byte] = value as u8;
            }
            byte += 1;
        }
        values
    };
    VALUES[usize::from(byte)]
}

/// Lines are too short to repay setting up a `memmem` search.
pub(crate) fn find(text: &[u8], needle: &str) -> Option<usize> {
    let needle = needle.as_bytes();
    memchr::memchr_iter(*needle.first()?, text).find(|&at| text[at..].starts_with(needle))
}

pub(crate) fn contains(text: &[u8], needle: &str) -> bool {
    find(text, needle).is_some()
}

/// Where the word that `text` ends in begins.
pub(crate) fn last_word_start(text: &[u8]) -> usize {
    text.iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1)
}

/// Likewise, but after any prefix that has no space behind it: `12:`, `app:test:` or `[job]`.
/// The word may be a path, whose folders may hold the same characters.
pub(crate) fn last_field_start(text: &[u8]) -> usize {
    let start = last_word_start(text);
    let word = &text[start..];
    let first_slash = memchr::memchr2(b'/', b'\\', word).unwrap_or(word.len());
    let ends_prefix = |&at: &usize| {
        let is_drive = matches!(word[..=at], [b'A'..=b'Z', b':']) && at + 1 == first_slash;
        !is_drive && (at < first_slash || word[at] == b':' && is_rooted(&word[at + 1..]))
    };
    start + memchr::memrchr3_iter(b':', b']', b'|', word).find(ends_prefix).map_or(0, |at| at + 1)
}

pub(crate) fn is_rooted(path: &[u8]) -> bool {
    matches!(path, [b'/', ..] | [b'.', b'/', ..] | [b'.', b'.', b'/', ..])
}

/// The `(` that the `)` at `close` pairs with.
pub(crate) fn opening_parenthesis(text: &[u8], close: usize) -> Option<usize> {
    let mut depth = 0_usize;
    memchr::memrchr2_iter(b'(', b')', &text[..=close]).find(|&at| {
        depth = if text[at] == b')' { depth + 1 } else { depth.saturating_sub(1) };
        depth == 0
    })
}

pub(crate) fn owned(text: &[u8]) -> String {
    text.to_str_lossy().into_owned()
}
