//! Replies, byte for byte as the imitated tools print them.
//!
//! A [`Printer`] is a set of settings and nothing more: it appends to the caller's buffer, so all
//! threads share one.

mod binutils;
mod draft;
mod json;
mod json_writer;
mod naming;
mod source;
mod text;

pub(super) use self::draft::{Phrases, ReplyDraft};
pub(crate) use self::naming::{Shown, flattened, frames};
use crate::demangle::Demangler;
use crate::model::facts::{Answer, Global, Local, PathStyle, Query, SymbolRule};

/// The layout of a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Style {
    #[default]
    Llvm,
    /// LLVM's `--output-style=GNU`, which is not quite [`Style::Binutils`].
    LlvmGnu,
    Json,
    Binutils,
}

/// Which of a function's names to print.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Names {
    None,
    Short,
    #[default]
    Linkage,
}

#[derive(Default)]
pub(crate) struct Printer {
    pub style: Style,
    pub names: Names,
    pub demangler: Option<Demangler>,
    pub paths: PathStyle,
    pub addresses: bool,
    pub inlines: bool,
    pub pretty: bool,
    pub verbose: bool,
    pub skip_line_zero: bool,
    /// Lines of source to show around each location.
    pub source_lines: u32,
    /// The requests are arguments, whose JSON replies make up one array.
    pub as_list: bool,
}

/// What a reply repeats of its request.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Subject<'a> {
    pub module: &'a [u8],
    pub address: Option<u64>,
    /// Empty unless a symbol was asked for.
    pub symbol: &'a [u8],
    /// In bytes. binutils pads addresses to it.
    pub address_size: u8,
}

/// What stands before, between and after the replies.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Framing {
    pub open: &'static [u8],
    pub separator: &'static [u8],
    pub close: &'static [u8],
}

/// Calls its argument with the answer for each place that a symbol names.
pub(crate) type Places<'a> = &'a dyn Fn(&mut dyn FnMut(Answer<'_>));

impl Printer {
    /// How to look addresses up for this printer.
    pub fn query(&self) -> Query {
        Query {
            symbol_rule: match self.style {
                Style::Binutils => SymbolRule::Preceding,
                _ if self.demangler.is_some_and(|it| !it.is_imitation()) => SymbolRule::Public,
                _ => SymbolRule::Covering,
            },
            skip_line_zero: self.skip_line_zero,
            is_brief: self.names != Names::Short && !self.verbose && self.style != Style::Json,
        }
    }

    /// Whether a reply repeats the address that was asked.
    pub fn shows_addresses(&self) -> bool {
        self.addresses || self.style == Style::Json
    }

    pub fn framing(&self) -> Framing {
        let (open, separator, close): (&[u8], &[u8], &[u8]) = match self.style {
            Style::Json if self.as_list && self.pretty => (b"[\n  ", b",\n  ", b"\n]\n"),
            Style::Json if self.as_list => (b"[", b",", b"]\n"),
            _ => return Framing::default(),
        };
        Framing { open, separator, close }
    }

    /// The reply to a code address. `Answer::default()` gives a miss.
    pub fn write_code(&self, subject: Subject<'_>, answer: Answer<'_>, out: &mut Vec<u8>) {
        self.draft_code(subject, answer, &|_| None, &mut ReplyDraft::plain(out));
    }

    /// Likewise, with the source files that the debug data holds.
    pub(super) fn draft_code(
        &self,
        subject: Subject<'_>,
        answer: Answer<'_>,
        embedded: source::EmbeddedSource<'_>,
        out: &mut ReplyDraft<'_>,
    ) {
        match self.style {
            Style::Binutils => binutils::write_code(self, subject, answer, out),
            Style::Json => json::write_code(self, subject, Some(answer), embedded, out),
            Style::Llvm | Style::LlvmGnu => text::write_code(self, subject, answer, embedded, out),
        }
    }

    /// The reply to a code address in a module whose failure to load has been reported.
    pub fn write_unloaded_code(&self, subject: Subject<'_>, out: &mut Vec<u8>) {
        match self.style {
            Style::Json if self.inlines => {
                json::write_code(self, subject, None, &|_| None, &mut ReplyDraft::plain(out))
            }
            _ => self.write_code(subject, Answer::default(), out),
        }
    }

    /// The reply to the `,` with which perf and faddr2line mark the end of a request. They know
    /// it only as binutils prints it, and wait forever for the one that llvm-addr2line 22 gives.
    pub fn write_end_marker(&self, subject: Subject<'_>, out: &mut Vec<u8>) {
        match self.style {
            Style::LlvmGnu => {
                binutils::write_code(self, subject, Answer::default(), &mut ReplyDraft::plain(out))
            }
            _ => self.write_code(subject, Answer::default(), out),
        }
    }

    /// LLVM's reply to a symbol's name: a location for each symbol of that name.
    pub fn write_places(&self, subject: Subject<'_>, places: Places<'_>, out: &mut Vec<u8>) {
        let out = &mut ReplyDraft::plain(out);
        match self.style {
            Style::Json => json::write_places(self, subject, places, out),
            _ => text::write_places(self, places, out),
        }
    }

    /// The reply to `DATA`. `Global::default()` gives a miss.
    pub fn write_global(&self, subject: Subject<'_>, global: &Global, out: &mut Vec<u8>) {
        let out = &mut ReplyDraft::plain(out);
        match self.style {
            Style::Json => json::write_global(self, subject, global, out),
            _ => text::write_global(self, subject, global, out),
        }
    }

    /// The reply to `FRAME`.
    pub fn write_locals(&self, subject: Subject<'_>, locals: &[Local], out: &mut Vec<u8>) {
        let out = &mut ReplyDraft::plain(out);
        match self.style {
            Style::Json => json::write_locals(self, subject, locals, out),
            _ => text::write_locals(self, subject, locals, out),
        }
    }

    /// A reply that says why a module cannot be used. Only [`Style::Json`] has one.
    pub fn write_json_error(&self, subject: Subject<'_>, message: &str, out: &mut Vec<u8>) {
        json::write_error(self, subject, message, &mut ReplyDraft::plain(out));
    }

    /// The address as a reply repeats it, which is before any name.
    pub(super) fn write_address(&self, subject: Subject<'_>, out: &mut Vec<u8>) {
        match self.style {
            Style::Binutils => binutils::write_address(subject, out),
            _ => write_hex(subject.address.unwrap_or(0), 0, out),
        }
    }

    fn write_name(&self, name: &[u8], out: &mut Vec<u8>) {
        match &self.demangler {
            Some(demangler) => demangler.write(name, out),
            None => out.extend_from_slice(name),
        }
    }
}

// `write!` would cost more than the look-up of an indexed address.

fn write_decimal(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// `0x` and at least `width` digits.
fn write_hex(number: u64, width: u32, out: &mut Vec<u8>) {
    let digits = number.checked_ilog2().map_or(1, |bit| bit / 4 + 1).max(width.min(16));
    let digit = |place: u32| b"0123456789abcdef"[(number >> (4 * place)) as usize & 0xf];
    out.extend_from_slice(b"0x");
    out.extend((0..digits).rev().map(digit));
}
