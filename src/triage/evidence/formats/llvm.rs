//! The crash handler of clang and the other LLVM tools (`llvm/lib/Support/Signals.cpp`).
//!
//! ```text
//! Stack dump:
//!  #2 0x00007fb81e5e84b0 (/lib/libLLVM.so.22.1+0x4de84b0)
//! 4  libclang-cpp.so.22.1 0x00007f35cf465180 clang::Parser::Parse() + 5936     no symbolizer
//! ```
//!
//! Offsets are link-time addresses, as `backtrace()` gave them.

use std::fmt::{self, Write};

use bstr::ByteSlice;

use super::{LogFormat, annotation, numbered};
use crate::input::cursor::{self, LineCursor};
use crate::model::address::{Image, Place, Role, Site, SymbolCheck};
use crate::stack::frame::SourceFrame;
use crate::triage::evidence::event::{Event, Evidence, LogFrame, Membership, Symbolized};
use crate::triage::evidence::header::{Counts, Header, Standing};
use crate::triage::evidence::kind::Kind;
use crate::triage::evidence::statement::Stage;
use crate::triage::lines::line::Line;
use crate::triage::lines::pattern;

/// Other programs print "Stack dump:" too, so the heading alone is no crash.
const COUNTS: Counts = Counts::WithFrames(1);
const MEMBERSHIP: Membership = Membership::Starts(Kind::LlvmCrash, COUNTS);

#[derive(Default)]
pub(super) struct Llvm {
    /// Frames of the second form have been announced. Apple's look the same.
    lacks_symbolizer: bool,
}

impl LogFormat for Llvm {
    fn family(&self) -> &'static str {
        numbered::FAMILY
    }

    fn marks(&self) -> &'static [&'static str] {
        &["Stack dump", r"#\d+ 0[xX]", r" \+ \d"]
    }

    fn read(&mut self, line: &Line<'_>, events: &mut Vec<Event>) {
        if let Some(before) = line.text.strip_suffix(b"Stack dump:") {
            self.lacks_symbolizer = false;
            events.push(
                Evidence::Begin(Header::new(
                    Kind::LlvmCrash,
                    b"",
                    Standing::at(Stage::Trace).counts(COUNTS),
                ))
                .at(before.len()),
            );
        } else if cursor::contains(line.text, "Stack dump without symbol names") {
            self.lacks_symbolizer = true;
        } else {
            let exported = || self.lacks_symbolizer.then(|| read_exported_frame(line.text))?;
            events.extend(read_frame(line.text).or_else(exported));
        }
    }
}

fn read_frame(text: &[u8]) -> Option<Event> {
    let head = numbered::find(text)
        .filter(|head| head.pc.is_some() && !head.rest.rest().starts_with(b" in "))?;
    let body = numbered::parse_body(text, head.rest.at, Role::Unwound)?;
    let printed = numbered::parse_names(body.names);
    if body.site.is_none()
        && printed.as_ref().is_none_or(|printed| printed.line == 0 && !body.names.ends_with(b":0"))
        // glibc's frames end in their address.
        || text[body.end..].trim_ascii_start().starts_with(b"[0x")
    {
        return None;
    }
    let frame = LogFrame {
        number: Some(head.number),
        pc: head.pc,
        site: body.site,
        printed,
        ..LogFrame::new(head.start..body.end, write_frame, MEMBERSHIP)
    };
    Some(frame.at(head.start))
}

/// What `dladdr` knows: a base name, and perhaps an exported symbol that is already demangled.
fn read_exported_frame(text: &[u8]) -> Option<Event> {
    // Apple's frames have a second address.
    pattern::is_match_at_any_length(r" 0x\h{8,} [^0].* \+ \d", text).then_some(())?;
    let (before, mut rest) = LineCursor::after(text, " 0x")?;
    let pc = rest.hex()?;
    let module_end = text[..before].trim_ascii_end().len();
    let module = cursor::last_word_start(&text[..module_end]);
    let margin = cursor::last_field_start(text[..module].trim_ascii_end());
    let number = LineCursor::new(text, margin).decimal()?;

    let mut frame = annotation::frame(text, MEMBERSHIP);
    (frame.number, frame.pc) = (Some(number), Some(pc));
    if let Some(plus) = rest.rest().rfind(" + ") {
        let name = rest.rest()[..plus].trim_ascii();
        rest.at += plus + 3;
        let offset = rest.decimal()?;
        frame.printed =
            Some(annotation::parse(rest.rest()).unwrap_or_else(|| SourceFrame::parse(name, b"")));
        let place = Place::Symbol {
            name: cursor::owned(name),
            offset,
            check: SymbolCheck::page_offset(pc),
        };
        let image = Image::named(&text[module..module_end]);
        frame.site = (!name.contains(&b'(')).then_some(Site { image, place, role: Role::Unwound });
    }
    Some(frame.at(margin))
}

fn write_frame(found: &Symbolized<'_>, out: &mut String) -> fmt::Result {
    let address = found.original.split(' ').nth(1).unwrap_or_default();
    found.write_levels(out, |number, source, out| {
        write!(out, "#{number} {address} {} ", source.name())?;
        match &found.frame.site {
            Some(site) if !source.has_file() => write!(out, "({}+{})", site.image.path, site.place),
            _ => write!(out, "{}:{}:{}", source.file, source.line, source.column),
        }
    })
}
