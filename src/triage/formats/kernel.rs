//! Linux oopses, warnings and panics, on x86 and arm64.
//!
//! ```text
//! BUG: kernel NULL pointer dereference, address: 0000000000000008
//! RIP: 0010:vfs_read+0xa5/0x310                  exact
//! Call Trace:
//!  lo_ioctl+0x40/0x8a0 [loop 0123…]              a return address; module and build ID
//!  ? stale+0x1/0x20                              found on the stack, but not unwound to
//! ```
//!
//! Frames come out as syzbot writes them: `vfs_read+0xa5/0x310 fs/read_write.c:450`, after a
//! `NAME FILE:LINE [inline]` line for each inlined function.

use std::fmt::{self, Write};

use bstr::ByteSlice;

use super::{Format, kind};
use crate::triage::cursor::{self, Cursor};
use crate::triage::event::{self, Event, Header, LogFrame, Membership, Standing, Symbolized, What};
use crate::triage::frame::{Image, Place, Role, Site, Source, SymbolCheck};
use crate::triage::line::Line;

/// The phrase that starts a report, and its kind. Without one, the words after the phrase give it.
const HEADERS: &[(&str, Option<&str>)] = &[
    ("BUG: kernel NULL pointer", Some("kernel-null-dereference")),
    ("Unable to handle kernel NULL pointer", Some("kernel-null-dereference")),
    ("BUG: unable to handle ", Some("kernel-page-fault")),
    ("Unable to handle kernel ", Some("kernel-page-fault")),
    ("BUG: KASAN: ", None),
    ("BUG: KFENCE: ", None),
    ("BUG: KMSAN: ", None),
    ("BUG: KCSAN: ", None),
    ("BUG: soft lockup", Some("soft-lockup")),
    ("kernel BUG at ", Some("kernel-bug")),
    ("BUG: ", Some("kernel-bug")),
    ("UBSAN: ", None),
    ("WARNING: CPU: ", Some("kernel-warning")),
    ("INFO: task ", Some("hung-task")),
    ("general protection fault", Some("general-protection-fault")),
    ("Oops: ", Some("kernel-oops")),
    ("Kernel panic - not syncing", Some("kernel-panic")),
];

/// Lines from a header to its trace, at most.
const HEADER_REACH: u64 = 100;

const INLINE: &str = " [inline]";

#[derive(Default)]
pub(super) struct Kernel {
    /// A header that no frame has followed yet. `BUG: ` alone is too common to count as a crash.
    header: Option<(u64, Header)>,
    state: State,
    build_id: Vec<u8>,
    /// arm64 starts its trace with the faulting address, which it has printed as `pc : ` before.
    faulting: Option<Place>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Outside,
    BeforeTrace,
    InTrace,
    /// After its end, an oops repeats its `RIP` line.
    Ended,
}

impl Format for Kernel {
    fn family(&self) -> &'static str {
        "kernel"
    }

    fn marks(&self) -> &'static [&'static str] {
        &[
            r"\+0x\h+/0x",
            r" \[inline\]",
            r"\bBUG(: | at )",
            "UBSAN: ",
            "WARNING: CPU: ",
            "INFO: task ",
            "Oops: ",
            "general protection fault",
            "Unable to handle kernel ",
            "Kernel panic",
            "Call [Tt]race:",
            r"---\[ end ",
            "</TASK>",
            " Comm: ",
            "(Allocated|Freed) by task ",
        ]
    }

    fn read(&mut self, line: &Line<'_>, events: &mut Vec<Event>) {
        let text = line.text;
        self.header.take_if(|(number, _)| line.number - *number > HEADER_REACH);
        if let Some(margin) = cursor::find(text, "---[ end ") {
            (self.state, self.header) = (State::Ended, None);
            events.push(What::End(None).at(margin));
        } else if let Some(before) =
            text.strip_suffix(b"Call Trace:").or_else(|| text.strip_suffix(b"Call trace:"))
        {
            if self.state != State::BeforeTrace {
                self.begin(line, before.len(), events);
            }
            self.state = State::InTrace;
        } else if let Some(margin) = cursor::find(text, "Allocated by task ") {
            events.push(What::Section("allocated").at(margin));
        } else if let Some(margin) = cursor::find(text, "Freed by task ") {
            events.push(What::Section("freed").at(margin));
        } else if let Some(before) = text.strip_suffix(b"</TASK>") {
            events.push(What::Section("related").at(before.len()));
        } else if cursor::contains(text, " Comm: ") {
            // With CONFIG_STACKTRACE_BUILD_ID, the kernel's own ID ends this line.
            self.build_id = hex::decode(&text[cursor::last_word_start(text)..])
                .ok()
                .filter(|id| id.len() == 20)
                .unwrap_or_default();
        } else {
            self.note_header(line);
            self.read_frame(line, events);
        }
    }
}

impl Kernel {
    /// An oops has several lines that could start one. The first says most.
    fn note_header(&mut self, line: &Line<'_>) -> Option<()> {
        let text = line.text;
        let (start, rest, kind) = HEADERS.iter().find_map(|&(phrase, kind)| {
            let (start, rest) = Cursor::after(text, phrase)?;
            // Not the end of `DEBUG: `.
            (!text[..start].last().is_some_and(u8::is_ascii_alphabetic))
                .then_some((start, rest, kind))
        })?;
        let kind = kind.map_or_else(|| kind::from_words(rest.rest()), str::to_owned);
        let mut header = Header::new(kind, &text[start..]).with_sections();
        if ["Fatal exception", "panic_on_", "softlockup", "hung_task"]
            .iter()
            .any(|cause| cursor::contains(rest.rest(), cause))
        {
            header.standing = Standing::Consequence;
        }
        let is_sequel = matches!(&*header.kind, "kernel-oops" | "general-protection-fault");
        if self.header.is_none() || !is_sequel {
            self.header = Some((line.number, header));
            self.state = State::Outside;
        }
        Some(())
    }

    fn begin(&mut self, line: &Line<'_>, margin: usize, events: &mut Vec<Event>) {
        let (number, header) =
            self.header.take().unwrap_or((line.number, Header::new("call-trace", b"")));
        events.push(What::Begin(Header { line: Some(number), ..header }).at(margin));
        self.state = State::BeforeTrace;
    }

    fn read_frame(&mut self, line: &Line<'_>, events: &mut Vec<Event>) -> Option<()> {
        let (mut frame, is_exact) = self.parse_frame(event::without_doubt(line.text))?;
        let before = &line.text[..frame.span.start];
        let mut margin = before.len();
        let mut role = if is_exact { Role::Exact } else { Role::Return };
        if let Some(start) = before.rfind("RIP: ") {
            (margin, role) = (start, Role::Exact);
            if self.state == State::Outside {
                self.begin(line, margin, events);
            }
        } else if let Some(start) = before.strip_suffix(b"pc : ") {
            (margin, role, frame.membership) = (start.len(), Role::Exact, Membership::Mention);
            self.faulting = frame.site.as_ref().map(|site| site.place.clone());
        } else if let Some(start) =
            before.strip_suffix(b"? ").or_else(|| before.strip_suffix(b"lr : "))
        {
            (margin, frame.membership) = (start.len(), Membership::Mention);
        } else if self.header.as_ref().is_some_and(|(number, _)| *number == line.number) {
            // The next lines give the same address again.
            return None;
        } else if self
            .faulting
            .take_if(|place| frame.site.as_ref().is_some_and(|site| site.place == *place))
            .is_some()
        {
            role = Role::Exact;
        }
        if let Some(site) = &mut frame.site {
            site.role = role;
        }
        frame.span.start = margin;
        events.push(frame.at(margin));
        Some(())
    }

    /// Also says whether the address cannot be a return address.
    fn parse_frame(&self, text: &[u8]) -> Option<(LogFrame, bool)> {
        if let Some(inlined) = text.strip_suffix(INLINE.as_bytes()) {
            let location = cursor::last_word_start(inlined);
            let name_end = location.checked_sub(1)?;
            let start = name_start(&text[..name_end]);
            let mut frame = LogFrame::new(start..text.len(), write_frame, Membership::Continues);
            frame.printed = Some(Source {
                inlined: true,
                ..Source::parse(&text[start..name_end], &inlined[location..])
            });
            return Some((frame, true));
        }
        let (name_end, mut rest) = Cursor::after(text, "+0x")?;
        let start = name_start(&text[..name_end]);
        let name = Some(&text[start..name_end]).filter(|name| !name.is_empty())?;
        let offset = rest.hex()?;
        rest.eat("/")?;
        let size = rest.hex()?;

        let mut image = Image { path: "vmlinux".to_owned(), build_id: self.build_id.clone() };
        let mut location = &b""[..];
        let mut is_exact = offset == 0;
        while rest.spaces() > 0 {
            if rest.eat("[").is_some() {
                let module = rest.until("]")?;
                let (module, id) = module.split_once_str(" ").unwrap_or((module, b""));
                image =
                    Image { path: cursor::owned(module) + ".ko", build_id: hex::decode(id).ok()? };
            } else if rest.eat("(").is_some() {
                // arm64 marks where the unwinder got an address: `P` is an interrupted pc.
                is_exact |= rest.until(")")?.starts_with(b"P");
            } else {
                location = Some(rest.word()).filter(|word| word.contains(&b'.'))?;
            }
        }
        let place =
            Place::Symbol { name: cursor::owned(name), offset, check: SymbolCheck::Size(size) };
        let frame = LogFrame {
            site: Some(Site { image, place, role: Role::Return }),
            printed: Some(Source::parse(name, location)),
            ..LogFrame::new(start..text.len(), write_frame, Membership::Continues)
        };
        rest.is_at_end().then_some((frame, is_exact))
    }
}

fn name_start(text: &[u8]) -> usize {
    text.iter()
        .rposition(|&byte| !byte.is_ascii_alphanumeric() && !b"_.$".contains(&byte))
        .map_or(0, |at| at + 1)
}

/// The span starts at the `RIP: 0010:` or `? `, which every level repeats.
fn write_frame(found: &Symbolized<'_>, out: &mut String) -> fmt::Result {
    let before_offset = found.original.split("+0x").next().unwrap_or_default();
    let lead = &before_offset[..name_start(before_offset.as_bytes())];
    found.write_levels(out, |_, source, out| {
        if source.inlined {
            write!(out, "{lead}{} {}:{}{INLINE}", source.name(), source.file, source.line)
        } else {
            write!(out, "{} {}:{}", found.original, source.file, source.line)
        }
    })
}
