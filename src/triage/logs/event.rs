//! What a format finds in a line.

use std::fmt;
use std::ops::Range;

use super::cursor;
use crate::model::address::Site;
use crate::triage::frame::Source;
use crate::triage::limits;

pub(crate) struct Event {
    /// How much of the line's text is a prefix that the producer did not write.
    pub margin: usize,
    pub what: What,
}

impl Event {
    pub fn is_frame(&self) -> bool {
        matches!(self.what, What::Frame(_))
    }
}

pub(crate) enum What {
    Begin(Header),
    /// The next stack is not the crash's own but explains it, such as where memory was freed.
    Section(&'static str),
    Frame(Box<LogFrame>),
    /// The function that the frame before was inlined into, in a log that is already symbolized.
    InlinedBy(Source),
    /// The source line of the frame before, likewise.
    Location(Source),
    /// The report is complete. Its last line may stand in for a header that is cut off.
    End(Option<Header>),
}

impl What {
    pub fn at(self, margin: usize) -> Event {
        Event { margin, what: self }
    }
}

/// The line that starts a report.
#[derive(Clone, Debug, Default)]
pub(crate) struct Header {
    /// Lower case with hyphens, or a signal without its `SIG`. It is part of the signature.
    pub kind: String,
    pub message: String,
    pub standing: Standing,
    /// Where the report starts, if that is before the line that shows it to be one.
    pub line: Option<u64>,
    /// The report may have more than one stack.
    pub has_sections: bool,
    /// The run-time address of the crash, which pairs interleaved headers with their stacks.
    pub pc: Option<u64>,
    /// The writer's process ID, in a report that has a last line to wait for.
    pub process: Option<u64>,
    /// A stack is this report's only if it is a sanitizer's and follows closely.
    pub is_stack_optional: bool,
    /// For a report that may come without a stack.
    pub location: Option<Source>,
}

impl Header {
    pub fn new(kind: impl Into<String>, message: &[u8]) -> Self {
        Self {
            kind: kind.into(),
            message: cursor::owned(&message[..message.len().min(limits::LOG_PREFIX)]),
            ..Self::default()
        }
    }

    pub fn with_sections(self) -> Self {
        Self { has_sections: true, ..self }
    }

    pub fn standing(self, standing: Standing) -> Self {
        Self { standing, ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Standing {
    #[default]
    Crash,
    /// It announces the reports that follow, and counts only if none does.
    Announcement,
    /// It repeats or follows from another report, and does not count.
    Consequence,
    /// A profiler's sample: it is reported, but fails no job.
    Sample,
}

pub(crate) struct LogFrame {
    /// The part of the line's text that `style` replaces.
    pub span: Range<usize>,
    pub style: Style,
    pub membership: Membership,
    /// From 0 at the top, in formats that say where a stack starts.
    pub number: Option<u64>,
    /// The run-time address.
    pub pc: Option<u64>,
    pub site: Option<Site>,
    /// In formats whose frames refer to a table of images.
    pub image_index: Option<usize>,
    /// What the log itself says. A frame that has its file is left as it is.
    pub printed: Option<Source>,
}

impl LogFrame {
    pub fn new(span: Range<usize>, style: Style, membership: Membership) -> Self {
        Self {
            span,
            style,
            membership,
            number: None,
            pc: None,
            site: None,
            image_index: None,
            printed: None,
        }
    }

    pub fn is_symbolized(&self) -> bool {
        self.printed.as_ref().is_some_and(|printed| printed.has_file() || printed.inlined)
    }

    pub fn at(self, margin: usize) -> Event {
        What::Frame(Box::new(self)).at(margin)
    }
}

/// The kind of a sanitizer's stack that has no header.
pub(crate) const STACK_TRACE: &str = "stack-trace";

/// How a frame stands to the report around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Membership {
    /// Part of the open report. If there is none, it starts one of this kind.
    Starts(&'static str),
    /// Part of the open report, if there is one.
    Continues,
    /// Part of a stack that is not the crash's, such as another thread's.
    Bystander,
    /// An address outside any stack.
    Mention,
}

/// Writes a symbolized frame as its producer would have.
pub(crate) type Style = fn(&Symbolized<'_>, &mut String) -> fmt::Result;

/// A frame that was found, for a [`Style`] to write.
pub(crate) struct Symbolized<'a> {
    pub frame: &'a LogFrame,
    /// The text of the frame's span.
    pub original: &'a str,
    /// Innermost first, and never empty.
    pub chain: &'a [Source],
    /// The first level's number, counting the inline frames that were added above it.
    pub number: u64,
    pub symbol_offset: u64,
    /// Names the other candidates for folded code, or is empty. It goes after the last level.
    pub doubt: &'a str,
}

impl Symbolized<'_> {
    /// Writes each level on a line of its own. The log's prefix is put after every `\n` later.
    pub fn write_levels(
        &self,
        out: &mut String,
        write: impl Fn(u64, &Source, &mut String) -> fmt::Result,
    ) -> fmt::Result {
        for (index, source) in (0..).zip(self.chain) {
            if index > 0 {
                out.push('\n');
            }
            write(self.number.saturating_add(index), source, out)?;
        }
        out.push_str(self.doubt);
        Ok(())
    }
}

/// Starts [`Symbolized::doubt`].
pub(crate) const DOUBT: &str = " [or, folded into the same code: ";

/// `text` without the note on folded code that an earlier run added to it.
pub(crate) fn without_doubt(text: &[u8]) -> &[u8] {
    match text.last() {
        Some(b']') => &text[..cursor::find(text, DOUBT).unwrap_or(text.len())],
        _ => text,
    }
}
