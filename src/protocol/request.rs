//! Reads one request line, by the rules of the imitated tool.
//!
//! ```text
//! binutils   ADDRESS | SYMBOL[+OFFSET]
//! LLVM       [CODE |DATA |FRAME ][[FILE:|BUILDID:]MODULE ](ADDRESS | SYMBOL[+OFFSET])
//! ```

use std::borrow::Cow;

use bstr::ByteSlice;

use crate::input::cursor;

/// Whose rules to read requests by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Syntax {
    /// Addresses are decimal unless a prefix says otherwise.
    #[default]
    LlvmSymbolizer,
    /// Addresses are hex.
    LlvmAddr2line,
    /// As for `llvm-addr2line`, and the session also takes addresses that were [pasted](super::pasted).
    Own,
    Binutils,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Verb {
    #[default]
    Code,
    Data,
    Frame,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ModuleName<'a> {
    Path(Cow<'a, [u8]>),
    BuildId(Vec<u8>),
}

impl ModuleName<'_> {
    /// An odd number of digits is padded in front.
    pub fn parse_build_id(text: &[u8]) -> Option<ModuleName<'static>> {
        let padded = [&b"0"[..text.len() % 2], text].concat();
        hex::decode(padded).ok().filter(|id| !id.is_empty()).map(ModuleName::BuildId)
    }

    pub(super) fn to_static(&self) -> ModuleName<'static> {
        match self {
            Self::Path(path) => ModuleName::Path(path.to_vec().into()),
            Self::BuildId(id) => ModuleName::BuildId(id.clone()),
        }
    }

    /// As replies and messages give it.
    pub(super) fn label(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Path(path) => Cow::Borrowed(path),
            Self::BuildId(id) => hex::encode_upper(id).into_bytes().into(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Target<'a> {
    Address(u64),
    Symbol {
        name: &'a [u8],
        offset: i64,
    },
    /// `,` or `-1`, which addr2line's clients send to find the end of a reply.
    EndMarker,
    /// An empty line.
    #[default]
    Nothing,
    /// With the reason, in LLVM's words.
    Malformed(&'static str),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Request<'a> {
    pub verb: Verb,
    /// `None` where the command line names the module.
    pub module: Option<ModuleName<'a>>,
    pub target: Target<'a>,
}

impl Syntax {
    /// `has_module` says that the command line names the module, so that the line must not.
    pub(super) fn parse(self, line: &[u8], has_module: bool) -> Request<'_> {
        let mut request = Request::default();
        request.target = match line {
            [] => Target::Nothing,
            _ if self == Self::Binutils => parse_binutils(line),
            _ => self.parse_llvm(line, has_module, &mut request).unwrap_or_else(Target::Malformed),
        };
        request
    }

    fn parse_llvm<'a>(
        self,
        mut line: &'a [u8],
        has_module: bool,
        request: &mut Request<'a>,
    ) -> Result<Target<'a>, &'static str> {
        let verbs = [("CODE ", Verb::Code), ("DATA ", Verb::Data), ("FRAME ", Verb::Frame)];
        request.verb = take_prefix(&mut line, verbs).unwrap_or_default();
        request.module = take_module(&mut line, has_module)?;

        let word = first_word(line.trim_ascii());
        let number = match self {
            Self::LlvmSymbolizer => parse_number(word),
            _ => parse_hex(word),
        };
        match (number, word) {
            (Some(address), _) => Ok(Target::Address(address)),
            (_, []) => Err("no module offset has been specified"),
            (_, [b'0'..=b'9', ..]) => Err("expected a number as module offset"),
            (_, b"," | b"-1") if self != Self::LlvmSymbolizer => Ok(Target::EndMarker),
            (_, [b'+', b'0', b'x' | b'X', digits @ ..]) if self != Self::LlvmSymbolizer => {
                Ok(parse_digits(digits, 16).map_or(Target::Nothing, Target::Address))
            }
            _ => Ok(parse_llvm_symbol(line.trim_ascii())),
        }
    }
}

/// The line that nearly every list consists of, and that all tools read alike: `0x` and digits.
/// Knowing it at once halves the part of a batch that runs on one core.
#[inline]
pub(super) fn parse_plain_address(line: &[u8]) -> Option<u64> {
    let digits = line.strip_prefix(b"0x").filter(|digits| (1..=16).contains(&digits.len()))?;
    let (number, seen) = digits.iter().fold((0, 0), |(number, seen), &byte| {
        let digit = cursor::digit_value(byte);
        (number << 4 | u64::from(digit), seen | digit)
    });
    (seen < 16).then_some(number)
}

fn take_module<'a>(
    line: &mut &'a [u8],
    has_module: bool,
) -> Result<Option<ModuleName<'a>>, &'static str> {
    let mut take_is_build_id = || {
        *line = line.trim_ascii_start();
        take_prefix(line, [("FILE:", false), ("BUILDID:", true)])
    };
    let Some(is_build_id) = take_is_build_id() else {
        if has_module {
            return Ok(None);
        }
        let path = take_word(line).ok_or("no input filename has been specified")?;
        return Ok(Some(ModuleName::Path(path.into())));
    };
    if take_is_build_id().is_some() {
        return Err("duplicate input file specification prefix");
    }
    match line {
        [] if is_build_id => return Err("must be followed by a hash"),
        [] => return Err("must be followed by an input file"),
        _ if has_module => return Err("input file has already been specified"),
        _ => {}
    }
    let word = take_word(line).ok_or("unbalanced quotes in input file name")?;
    Ok(Some(if is_build_id {
        ModuleName::parse_build_id(word).ok_or("wrong format of build-id")?
    } else {
        ModuleName::Path(word.into())
    }))
}

fn take_prefix<T, const N: usize>(line: &mut &[u8], choices: [(&str, T); N]) -> Option<T> {
    choices.into_iter().find_map(|(prefix, meaning)| {
        *line = line.strip_prefix(prefix.as_bytes())?;
        Some(meaning)
    })
}

/// Takes a word that ends at a space or stands in quotes.
fn take_word<'a>(line: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (word, rest) = match *line {
        [quote @ (b'"' | b'\''), rest @ ..] => rest.split_once_str(&[*quote])?,
        _ => line.split_at(first_word(line).len()),
    };
    *line = rest;
    Some(word).filter(|word| !word.is_empty())
}

/// For LLVM a tab does not end a word.
fn first_word(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr3(b' ', b'\n', b'\r', text).unwrap_or(text.len())]
}

/// The last `+` starts an offset only if a number follows: `operator+` is a name.
fn parse_llvm_symbol(text: &[u8]) -> Target<'_> {
    let word = first_word(text);
    let with_offset = |text| {
        let (name, offset) = <[u8]>::rsplit_once_str(text, "+")?;
        let offset = parse_number(first_word(offset.trim_ascii_start()).split_str("/").next()?)?;
        let name = name.trim_ascii_end();
        let offset = i64::try_from(offset).ok()?;
        (!name.is_empty() && name.len() <= word.len()).then_some(Target::Symbol { name, offset })
    };
    let whole = Target::Symbol { name: word, offset: 0 };
    with_offset(word).or_else(|| with_offset(text)).unwrap_or(whole)
}

fn parse_binutils(line: &[u8]) -> Target<'_> {
    let line = line.trim_ascii_start();
    let end = line.iter().position(|&byte| byte.is_ascii_whitespace() || byte == b'+');
    let (word, rest) = line.split_at(end.unwrap_or(line.len()));
    let offset = rest.trim_ascii_start().strip_prefix(b"+").map(parse_leading_offset);
    match (word, offset) {
        ([], None) => Target::Nothing,
        ([], Some(address)) => Target::Address(address.cast_unsigned()),
        (b"," | b"-1", _) => Target::EndMarker,
        ([b'0'..=b'9', ..], _) => Target::Address(parse_leading(without_hex_prefix(word), 16)),
        // binutils looks at the first letter only, and so reads the symbol `foo` as 0xf.
        (_, None) if word.iter().all(u8::is_ascii_hexdigit) => {
            Target::Address(parse_leading(word, 16))
        }
        (name, offset) => Target::Symbol { name, offset: offset.unwrap_or(0) },
    }
}

/// As C's `strtoul` with base 0, which ignores a tail such as the kernel's `/0x80`.
fn parse_leading_offset(text: &[u8]) -> i64 {
    let (sign, magnitude) = match text.trim_ascii_start() {
        [b'-', magnitude @ ..] => (-1, magnitude),
        magnitude => (1, magnitude),
    };
    let (digits, radix) = split_radix(magnitude);
    parse_leading(digits, radix).cast_signed().wrapping_mul(sign)
}

/// The number that `text` starts with; all ones if it is too large.
fn parse_leading(text: &[u8], radix: u32) -> u64 {
    let mut digits = text.iter().map_while(|&byte| char::from(byte).to_digit(radix));
    digits.try_fold(0, |number, digit| push_digit(number, digit, radix)).unwrap_or(u64::MAX)
}

/// A number as LLVM reads it: decimal, unless `0x`, `0b`, `0o` or `0` comes first.
pub(crate) fn parse_number(text: &[u8]) -> Option<u64> {
    let (digits, radix) = split_radix(text);
    parse_digits(digits, radix)
}

/// With or without `0x`.
pub(super) fn parse_hex(text: &[u8]) -> Option<u64> {
    parse_digits(without_hex_prefix(text), 16)
}

fn split_radix(text: &[u8]) -> (&[u8], u32) {
    match text {
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        [b'0', b'b' | b'B', digits @ ..] => (digits, 2),
        [b'0', b'o', digits @ ..] => (digits, 8),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    }
}

fn without_hex_prefix(text: &[u8]) -> &[u8] {
    match split_radix(text) {
        (digits, 16) => digits,
        _ => text,
    }
}

/// Not `u64::from_str_radix`, which takes a sign and would first have the text checked as UTF-8.
fn parse_digits(digits: &[u8], radix: u32) -> Option<u64> {
    digits.first()?;
    digits
        .iter()
        .try_fold(0, |number, &byte| push_digit(number, char::from(byte).to_digit(radix)?, radix))
}

fn push_digit(number: u64, digit: u32, radix: u32) -> Option<u64> {
    number.checked_mul(radix.into())?.checked_add(digit.into())
}
