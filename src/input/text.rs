//! From bytes to text, however it was saved: for logs, profiles, requests and every list.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anstyle_parse::state::{State, state_change};
use bstr::ByteSlice;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::compression::Codec;
use crate::model::error::{Cause, Error, Result};

pub(crate) const ESCAPE: u8 = 0x1b;

/// `gh run view --log` and `cat -v` write this for the escape byte.
const SPELLED_ESCAPE: &[u8] = b"^[";

/// Web pages and mail programs put it in place of a space.
pub(crate) const NO_BREAK_SPACE: [u8; 2] = [0xc2, 0xa0];

/// Past the start of a text, it shows where files that each had one were joined.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The bytes that [`decode`] waits for before it gives any.
pub(crate) const MARK_SIZE: usize = BYTE_ORDER_MARK.len();

/// What a user is told of bytes that [`is_text`] or [`is_readable`] turns down.
pub(crate) const NO_TEXT: &str =
    "the input has bytes that are not text; save it as UTF-8, or as UTF-16 with a byte order mark";

/// Takes off a byte order mark, and turns UTF-16 that has one into UTF-8. Other bytes pass as they
/// are, since paths need not be UTF-8.
pub(crate) fn decode(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}

/// All of a short text that has at most `limit` bytes, decompressed and decoded.
pub(crate) fn read_all(input: impl Read, limit: u64) -> Result<Vec<u8>> {
    let mut input = BufReader::new(input);
    let plain = match Codec::detect(input.fill_buf()?) {
        Some(codec) => codec.decode(input)?,
        None => Box::new(input),
    };
    let mut text = Vec::new();
    decode(plain).take(limit + 1).read_to_end(&mut text)?;
    if text.len() as u64 > limit {
        return Err(Cause::Limit(format!("it is longer than the limit of {limit} bytes")));
    } else if !is_readable(&text) || !is_text(&text) {
        return Err(Cause::damaged(NO_TEXT));
    }
    Ok(text)
}

/// The text of a file of at most `limit` bytes, as a terminal would show it.
pub(crate) fn read(path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
    let read = || read_all(super::file::open(path)?, limit);
    Ok(Visible::of(&read().map_err(|cause| cause.at(path))?))
}

/// The entries of a list that a user keeps, each with the number of its line. `#` starts a comment.
#[cfg(feature = "cli")]
pub(crate) fn read_list(path: &Path) -> Result<Vec<(usize, String)>, Error> {
    let text = read(path, crate::runtime::limits::LIST_SIZE)?;
    let entry = |line: &[u8]| line.to_str_lossy().split('#').next().unwrap_or("").trim().to_owned();
    Ok((1..).zip(lines(&text).map(entry)).filter(|(_, entry)| !entry.is_empty()).collect())
}

/// The lines of a text, without their endings.
pub(crate) fn lines(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let line = text.split_off(..first_length(text)).filter(|line| !line.is_empty())?;
        Some(line.trim_end_with(|c| c == '\r' || c == '\n'))
    })
}

/// The length of the first line of `bytes`. A lone CR ends a line too, as after a progress bar.
pub(crate) fn first_length(bytes: &[u8]) -> usize {
    let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) else {
        return bytes.len();
    };
    let end = end + bytes[end..].iter().take_while(|&&byte| byte == b'\r').count();
    end + usize::from(bytes.get(end) == Some(&b'\n'))
}

/// Where the line that `bytes` ends in begins.
pub(crate) fn last_start(bytes: &[u8]) -> usize {
    memchr::memrchr2(b'\n', b'\r', bytes).map_or(0, |end| end + 1)
}

/// Whether bytes are text on the whole, and not a picture or a database. A log may have a stray
/// control character, or a run of zeros where it was truncated while its writer went on.
pub(crate) fn is_text(bytes: &[u8]) -> bool {
    let is_control = |run: &&[u8]| matches!(run[0], 0..=6 | 0x10..=0x1a);
    bytes.chunk_by(|a, b| a == b).filter(is_control).count() <= 1 + bytes.len() / 64
}

/// False if there is a line with zeros among all of its letters, so that no word in it can be found.
/// PowerShell's `>>` leaves such lines in a file that another program began.
pub(crate) fn is_readable(text: &[u8]) -> bool {
    const SHORTEST: usize = 16;
    let is_unreadable = |line: &[u8]| {
        let zeros = line.chunk_by(|a, b| a == b).filter(|run| run[0] == 0).count();
        let is_letter_or_zero = |byte: &u8| matches!(byte, 0 | b'\t' | b' '..);
        zeros >= SHORTEST.max(line.len() / 5) && line.iter().all(is_letter_or_zero)
    };
    memchr::memchr(0, text).is_none() || !lines(text).any(is_unreadable)
}

/// Text as a terminal shows it: without escape sequences and marks, and with plain spaces.
#[derive(Default)]
pub(crate) struct Visible {
    pub text: Vec<u8>,
    /// For each sequence, where in `text` it stood and how many bytes were removed up to there.
    pub escapes: Vec<(usize, usize)>,
}

impl Visible {
    pub fn of(raw: &[u8]) -> Vec<u8> {
        let mut visible = Self::default();
        visible.set(raw);
        visible.text
    }

    pub fn set(&mut self, raw: &[u8]) {
        self.text.clear();
        self.escapes.clear();
        if raw.is_ascii() && memchr::memchr2(ESCAPE, SPELLED_ESCAPE[0], raw).is_none() {
            return self.text.extend_from_slice(raw);
        }
        let mut done = 0;
        let marked = memchr::memchr3_iter(ESCAPE, SPELLED_ESCAPE[0], NO_BREAK_SPACE[0], raw);
        let mut marked = marked.peekable();
        let mut joints = memchr::memchr_iter(BYTE_ORDER_MARK[0], raw).peekable();
        let next = std::iter::from_fn(|| match joints.peek() {
            Some(joint) => marked.next_if(|at| at < joint).or_else(|| joints.next()),
            None => marked.next(),
        });
        for at in next {
            let (length, shown) = match &raw[at..] {
                _ if at < done => continue,
                rest if rest.starts_with(&NO_BREAK_SPACE) => (NO_BREAK_SPACE.len(), Some(b' ')),
                rest if rest.starts_with(BYTE_ORDER_MARK) => (BYTE_ORDER_MARK.len(), None),
                rest => (escape_length(rest), None),
            };
            if length > 0 {
                self.text.extend_from_slice(&raw[done..at]);
                self.text.extend(shown);
                done = at + length;
                self.escapes.push((self.text.len(), done - self.text.len()));
            }
        }
        self.text.extend_from_slice(&raw[done..]);
    }
}

/// False if there is certainly no escape sequence and no byte order mark in `raw`.
pub(crate) fn may_have_escapes(raw: &[u8]) -> bool {
    memchr::memchr3(ESCAPE, SPELLED_ESCAPE[0], BYTE_ORDER_MARK[0], raw).is_some()
}

/// The length of the escape sequence of ECMA-48 that `bytes` start with, or 0 if there is none.
pub(crate) fn escape_length(bytes: &[u8]) -> usize {
    let start = match bytes {
        [ESCAPE, ..] => 1,
        // A regular expression such as `^[a-z]` or `^[[:alpha:]]` starts with the same two bytes.
        [b'^', b'[', b'[', b'0'..=b'9' | b'?' | b'm' | b'K' | b'H' | b'J', ..]
        | [b'^', b'[', b']', b'0'..=b'9', ..]
        | [b'^', b'[', b'(', b'B', ..] => SPELLED_ESCAPE.len(),
        _ => return 0,
    };
    let mut state = State::Escape;
    for (at, &byte) in bytes.iter().enumerate().skip(start) {
        if !matches!(byte, b' '..=b'~') {
            return at;
        }
        state = match state_change(state, byte).0 {
            State::Ground => return at + 1,
            State::OscString | State::SosPmApcString | State::DcsEntry => {
                return at + 1 + string_length(&bytes[at + 1..]);
            }
            // The table's word for a byte that changes nothing.
            State::Anywhere => state,
            next => next,
        };
    }
    bytes.len()
}

/// A control string, such as a title, a hyperlink or Buildkite's timestamp, runs to a BEL or to
/// `ESC \`. One that is not ended on its line hides nothing.
fn string_length(string: &[u8]) -> usize {
    for at in 0..string.len() {
        match string[at..] {
            [7, ..] => return at + 1,
            [ESCAPE, b'\\', ..] | [b'^', b'G', ..] => return at + 2,
            [b'^', b'[', b'\\', ..] => return at + 3,
            [ESCAPE | b'\n' | b'\r', ..] | [b'^', b'[', ..] => break,
            _ => {}
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utf16(text: &str) -> Vec<u8> {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    }

    #[test]
    fn a_terminal_shows_no_escape_sequence() {
        for raw in [
            "\x1b[01;32m\x1b[Ka b\x1b[m\x1b(B",
            "\x1b[?25ha\x1b[?2004l b",
            "\x1b]0;title\x07a \x1b]8;;http://a/\x1b\\b",
            "\x1b_bk;t=17\x07a\u{a0}b",
            "^[[31;1ma^[[0m ^[]8;;http://a/^[\\b^[]8;;^G^[(B",
            "a \u{feff}b",
        ] {
            assert_eq!(Visible::of(raw.as_bytes()).as_bstr(), "a b", "{raw:?}");
        }
    }

    #[test]
    fn what_only_looks_like_one_stays() {
        for raw in ["grep '^[a-z]' ^[[:alpha:]]", "2^8 \u{b5}s \u{fffd}"] {
            assert_eq!(Visible::of(raw.as_bytes()).as_bstr(), raw);
        }
        assert_eq!(Visible::of(b"\x1b]0;never ended\nnext\x07"), b"0;never ended\nnext\x07");
    }

    #[test]
    fn only_a_mark_changes_the_bytes() {
        assert_eq!(read_all(&*utf16("\u{feff}caf\u{e9}\r\n"), 99).unwrap(), "café\r\n".as_bytes());
        assert_eq!(read_all(&b"\xef\xbb\xbfcaf\xe9"[..], 99).unwrap(), b"caf\xe9");
        assert_eq!(read_all(&b"caf\xe9"[..], 99).unwrap(), b"caf\xe9");
    }

    #[test]
    fn zeros_among_letters_are_told_from_a_hole() {
        let appended = [b"started\r\n", &*utf16("a line that PowerShell wrote\r\n")].concat();
        assert!(!is_readable(&appended));
        let truncated = [&[0; 4096][..], b"a line after the hole\n"].concat();
        assert!(is_readable(&truncated) && is_text(&truncated));
    }

    #[test]
    fn any_ending_ends_a_line() {
        assert_eq!(lines(b"a\r\n\nb\rc").collect::<Vec<_>>(), [&b"a"[..], b"", b"b", b"c"]);
    }
}
