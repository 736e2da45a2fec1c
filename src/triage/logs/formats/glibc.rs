//! The lines of glibc's `backtrace_symbols` and `backtrace_symbols_fd`.
//!
//! ```text
//! ./app(+0x196c) [0x55c4b93ca96c]                        a link-time address
//! libc.so.6(__libc_start_main+0x85) [0x7f7f4ee03305]     from an exported symbol
//! ./app() [0x40115f]    ./app[0x40115f]                  not position-independent
//! ```

use std::ops::Range;

use bstr::ByteSlice;

use super::{LogFormat, annotation};
use crate::model::address::{Image, Place, Role, Site, SymbolCheck};
use crate::triage::crash::SourceFrame;
use crate::triage::logs::cursor::{self, LineCursor};
use crate::triage::logs::event::{Event, LogFrame, Membership, StackBounds};
use crate::triage::logs::line::LogLine;

/// Where linkers put a program that is not position-independent.
const FIXED_ADDRESSES: Range<u64> = 1 << 16..1 << 40;

/// A new backtrace starts after other output of the same writer, or with the same call to
/// `backtrace()` as the one before.
const BOUNDS: StackBounds = StackBounds {
    starts: |frame, at, top, lines| {
        top == frame.site.as_ref()
            || lines > 1
                && (at.line.is_numbered(at.margin) || !at.line.follows_another_stream(at.margin))
    },
    roots: &["_start", "clone", "clone3", "__clone", "__clone3"],
};

#[derive(Default)]
pub(super) struct Glibc;

impl LogFormat for Glibc {
    fn family(&self) -> &'static str {
        "glibc"
    }

    fn marks(&self) -> &'static [&'static str] {
        &[r"\[0x\h+\]( in |[ \t]*(?m:$))"]
    }

    fn read(&mut self, line: &LogLine<'_>, events: &mut Vec<Event>) {
        events.extend(
            memchr::memchr_iter(b'[', line.text)
                .take(8)
                .find_map(|bracket| read_frame(line.text, bracket)),
        );
    }
}

fn read_frame(text: &[u8], bracket: usize) -> Option<Event> {
    let mut rest = LineCursor::new(text, bracket);
    rest.eat("[0x")?;
    let pc = rest.hex()?;
    rest.eat("]")?;
    let annotated = annotation::parse(rest.rest());
    if !rest.is_at_end() && annotated.is_none() {
        return None;
    }

    let head = &text[..bracket];
    let (path, inside) = match head.strip_suffix(b") ").or_else(|| head.strip_suffix(b")")) {
        Some(head) => head.rsplit_once_str("(")?,
        None => (head, &b""[..]),
    };
    let start = path_start(path);
    let image = Image::named(&path[start..]);
    let mut exported = None;
    let place = match inside.rsplit_once_str("+") {
        Some((name, offset)) => {
            let mut digits = LineCursor::new(offset, 0);
            let offset = digits.hex().filter(|_| digits.is_at_end())?;
            if name.is_empty() {
                Place::Linked(offset)
            } else {
                exported = Some(SourceFrame::parse(name, b""));
                Place::Symbol {
                    name: cursor::owned(name),
                    offset,
                    check: SymbolCheck::page_offset(pc),
                }
            }
        }
        // Without an offset, only a path tells a frame from `table[0x10]`.
        None if inside.is_empty() && image.path.contains('/') && FIXED_ADDRESSES.contains(&pc) => {
            Place::Linked(pc)
        }
        None => return None,
    };
    if image.path.is_empty() {
        return None;
    }
    let frame = LogFrame {
        pc: Some(pc),
        bounds: Some(&BOUNDS),
        site: Some(Site { image, place, role: Role::Unwound }),
        printed: annotated.or(exported),
        ..LogFrame::new(text.len()..text.len(), annotation::write, Membership::Starts("backtrace"))
    };
    Some(frame.at(start))
}

/// A path may hold spaces, so a relative last word belongs to a rooted word before it, unless
/// something between them ends like a prefix.
fn path_start(text: &[u8]) -> usize {
    let previous = |&start: &usize| {
        let before = text[..start].strip_suffix(b" ")?;
        (!matches!(before, [.., b':' | b'|' | b']' | b'>']))
            .then(|| cursor::last_field_start(before))
    };
    let last = cursor::last_field_start(text);
    std::iter::successors(Some(last), previous)
        .take(4)
        .find(|&start| cursor::is_rooted(&text[start..]))
        .unwrap_or(last)
}
