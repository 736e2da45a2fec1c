//! The names of string literals, which hold the start of the string.

use std::fmt::Write;

use super::parse::split_number;

/// `literal` follows `??_C@_`: whether it is of `wchar_t`, its size, a checksum, and its bytes.
pub(super) fn read(literal: &str) -> Option<String> {
    let (kind, rest) = literal.split_at_checked(1)?;
    let (size, rest) = split_number(rest)?;
    let (size, (_, rest)) = (usize::try_from(size).ok()?, rest.split_once('@')?);
    let bytes = unescape(rest.split_once('@')?.0.as_bytes())?;
    let (prefix, width) = match kind {
        "1" => ("L", 2),
        "0" => guess_encoding(&bytes, size),
        _ => return None,
    };
    let is_cut = size > bytes.len();
    let mut units: Vec<_> = bytes.chunks_exact(width).collect();
    // The zero at the end.
    units.pop_if(|_| !is_cut);
    let mut text = format!("{prefix}\"");
    for unit in units {
        let join = |value: u32, &byte: &u8| value << 8 | u32::from(byte);
        // Only `wchar_t` is written with its high byte first.
        match if kind == "1" { unit.iter().fold(0, join) } else { unit.iter().rfold(0, join) } {
            0 => text += "\\0",
            value @ 7..14 => text.extend(['\\', char::from(b"abtnvfr"[value as usize - 7])]),
            value @ (0x22 | 0x27 | 0x5c) => text.extend(['\\', char::from(value as u8)]),
            value @ 0x20..0x7f => text.push(char::from(value as u8)),
            value => {
                let digits = 2 * (value.ilog2() as usize / 8 + 1);
                write!(text, "\\x{value:0digits$X}").ok()?;
            }
        }
    }
    Some(text + if is_cut { "\"..." } else { "\"" })
}

fn unescape(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let (byte, length) = match *rest {
            [] => return Some(bytes),
            [b'?', b'$', high @ b'A'..=b'P', low @ b'A'..=b'P', ..] => {
                ((high - b'A') << 4 | (low - b'A'), 4)
            }
            [b'?', digit @ b'0'..=b'9', ..] => (b",/\\:. \n\t'-"[usize::from(digit - b'0')], 2),
            [b'?', letter, ..] if letter.is_ascii_alphabetic() => (letter | 0x80, 2),
            [b'?', ..] => return None,
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// The name does not say whether a string is of `char`, `char16_t` or `char32_t`. Its zeros do.
fn guess_encoding(bytes: &[u8], size: usize) -> (&'static str, usize) {
    /// A name holds at least this much of its string.
    const HELD: usize = 32;
    let (zeros, for_two, for_four) = if size < HELD {
        (bytes.iter().rev().take_while(|&&byte| byte == 0).count(), 2, 4)
    } else {
        (bytes.iter().filter(|&&byte| byte == 0).count(), bytes.len() / 3, 2 * bytes.len() / 3)
    };
    match size % 4 {
        0 if zeros >= for_four => ("U", 4),
        0 | 2 if zeros >= for_two => ("u", 2),
        _ => ("", 1),
    }
}
