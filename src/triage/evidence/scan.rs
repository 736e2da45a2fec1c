//! Finds the few lines of a log that matter, and has their formats read them.
//!
//! One search over the whole buffer looks for the marks of all formats at once. What lies between
//! the marked lines is never split into lines.

use std::cell::RefCell;
use std::io;
use std::sync::LazyLock;

use super::event::Event;
use super::formats::{self, LogFormat, Preview};
use super::general::{self, ModuleOffsets};
use super::producers::PRODUCERS;
use super::runners;
use super::table::TableReader;
use crate::input::text::{self, Visible};
use crate::runtime::workers;
use crate::triage::limits;
use crate::triage::lines::json;
use crate::triage::lines::line::{self, Line, LineCount};
use crate::triage::lines::marks::{CompiledMarks, Marks};

/// In the order of their bits: those of the formats, the producers, and then the other readers.
static COMPILED_MARKS: LazyLock<CompiledMarks> = LazyLock::new(|| {
    let formats = formats::all().into_iter().map(|format| format.marks().join("|"));
    let producers = PRODUCERS.iter().map(|producer| producer.marks);
    let others = producers.chain([general::ending::MARKS, ModuleOffsets::MARKS, json::MARKS]);
    let marks: Vec<_> = formats.chain(others.map(str::to_owned)).collect();
    CompiledMarks::new(&marks, &runners::WORDS)
});

thread_local! {
    static MARKS: RefCell<Marks> = Marks::new(&COMPILED_MARKS).into();
}

/// Has an idle core do what the first line of a log would wait for.
pub(crate) fn prepare_in_background() {
    workers::in_background(|| _ = LazyLock::force(&COMPILED_MARKS));
}

/// What the formats and the producers have made of a line.
#[derive(Default)]
pub(crate) struct Reading {
    /// Each with the name of the format or the producer that found it.
    pub events: Vec<(&'static str, Event)>,
    /// It has words that the general reader may take for the end of a process.
    pub may_be_ending: bool,
    /// It has a word that a test runner uses.
    pub may_be_runners: bool,
    /// It lies within a report that a format has previewed.
    pub is_previewed: bool,
}

/// Receives every byte of the log once, in order.
pub(crate) trait LineSink {
    /// Lines without marks are to be read too, though they hold no events.
    fn wants_every_line(&self) -> bool;
    /// Takes a line that has a log within it, and says whether this is one.
    fn unwrap(&mut self, line: &Line<'_>) -> io::Result<bool>;
    /// Bytes that mean nothing to any format; `line` is the number of the line after them.
    fn pass(&mut self, bytes: &[u8], line: u64) -> io::Result<()>;
    /// A line, and what it holds.
    fn read(&mut self, line: &Line<'_>, reading: &mut Reading) -> io::Result<()>;
}

struct FormatReader {
    format: Box<dyn LogFormat>,
    /// The format has previewed the log up to this offset, and reads every line before it.
    previewed: u64,
    /// What the format said of the next line, when it last read one.
    follows: bool,
}

/// Lines held back while a format looks ahead.
struct Passage {
    reader: usize,
    bytes: Vec<u8>,
}

/// The state for one log.
pub(crate) struct Scanner {
    readers: Vec<FormatReader>,
    table: TableReader,
    passage: Option<Passage>,
    /// The furthest that any reader has previewed.
    previewed: u64,
    /// Up to the first line that the sink has not had.
    count: LineCount,
    offset: u64,
    previous: Vec<u8>,
    /// Ends with the last [`limits::LOG_LOOK_BACK`] bytes.
    recent: Vec<u8>,
    /// A format wants the next line, marked or not.
    is_following: bool,
    /// For a log within wrappers, the line of the current one and the writer that it names.
    pub origin: Option<u64>,
    pub writer: Vec<u8>,
    visible: Visible,
    found: Vec<Event>,
    reading: Reading,
    /// A passage was given up at [`limits::LOG_PASSAGE`].
    pub passed_limit: bool,
}

impl Default for Scanner {
    fn default() -> Self {
        let readers: Vec<_> = formats::all()
            .into_iter()
            .map(|format| FormatReader { format, previewed: 0, follows: false })
            .collect();
        Self {
            table: TableReader::default(),
            readers,
            passage: None,
            previewed: 0,
            count: LineCount::default(),
            offset: 0,
            previous: Vec::with_capacity(limits::LOG_PREFIX),
            recent: Vec::with_capacity(limits::LOG_LOOK_BACK / 2),
            is_following: false,
            origin: None,
            writer: Vec::new(),
            visible: Visible::default(),
            found: Vec::new(),
            reading: Reading::default(),
            passed_limit: false,
        }
    }
}

impl Scanner {
    pub fn is_following(&self) -> bool {
        self.is_following || self.is_holding()
    }

    pub fn is_holding(&self) -> bool {
        self.passage.is_some()
    }

    /// The lines so far are another test's.
    pub fn forget(&mut self) {
        self.recent.clear();
    }

    /// Takes whole lines.
    pub fn feed(&mut self, lines: &[u8], sink: &mut impl LineSink) -> io::Result<()> {
        let mut at = 0;
        while at < lines.len() {
            if !self.is_following() && self.previewed <= self.offset && !sink.wants_every_line() {
                let mark = MARKS.with_borrow_mut(|marks| marks.find(&lines[at..]));
                let start =
                    mark.map_or(lines.len(), |mark| at + text::last_start(&lines[at..at + mark]));
                self.pass(&lines[at..start], sink)?;
                at = start;
                if at == lines.len() {
                    break;
                }
            }
            let end = at + text::first_length(&lines[at..]);
            self.take_line(&lines[at..end], sink)?;
            at = end;
        }
        Ok(())
    }

    /// Hands on bytes unread, after all that was held back.
    pub fn skip(&mut self, bytes: &[u8], sink: &mut impl LineSink) -> io::Result<()> {
        self.finish(sink)?;
        self.pass(bytes, sink)
    }

    pub fn finish(&mut self, sink: &mut impl LineSink) -> io::Result<()> {
        while self.passage.is_some() {
            self.release(sink)?;
        }
        Ok(())
    }

    fn pass(&mut self, bytes: &[u8], sink: &mut impl LineSink) -> io::Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.advance(bytes);
        sink.pass(bytes, self.count.number())
    }

    fn advance(&mut self, bytes: &[u8]) {
        self.count = self.count.after(bytes);
        let last = &bytes[text::last_start(bytes.trim_ascii_end())..];
        self.remember(bytes, last, line::extend_with_plain_spaces);
    }

    /// Likewise for the line that [`Self::take_line`] has, which spares searching it four times.
    fn advance_line(&mut self, raw: &[u8]) {
        self.count = self.count.after_line(raw);
        if self.visible.escapes.is_empty() {
            self.remember(raw, raw, Vec::extend_from_slice);
        } else {
            self.remember(raw, raw, line::extend_with_plain_spaces);
        }
    }

    /// `last` is the last line of `bytes` that is not blank.
    fn remember(&mut self, bytes: &[u8], last: &[u8], append: impl Fn(&mut Vec<u8>, &[u8])) {
        self.offset += bytes.len() as u64;
        if self.recent.len() > 3 * limits::LOG_LOOK_BACK {
            self.recent.drain(..self.recent.len() - limits::LOG_LOOK_BACK);
        }
        append(&mut self.recent, &bytes[bytes.len().saturating_sub(limits::LOG_LOOK_BACK)..]);
        self.previous.clear();
        append(&mut self.previous, &last[..last.len().min(limits::LOG_PREFIX)]);
    }

    fn take_line(&mut self, raw: &[u8], sink: &mut impl LineSink) -> io::Result<()> {
        self.visible.set(raw);
        let mut line = Line {
            raw,
            text: self.visible.text.trim_ascii_end(),
            escapes: &self.visible.escapes,
            previous: &self.previous,
            recent: &self.recent[self.recent.len().saturating_sub(limits::LOG_LOOK_BACK)..],
            writer: &self.writer,
            number: self.count.number(),
            next_number: self.count.after_line(raw).number(),
            origin: self.origin.unwrap_or(self.count.origin()),
            offset: self.offset,
        };
        if let Some(passage) = &mut self.passage {
            line.offset += passage.bytes.len() as u64;
            let preview = self.readers[passage.reader].format.preview(&line);
            if preview == Preview::No {
                self.release(sink)?;
                return self.take_line(raw, sink);
            }
            passage.bytes.extend_from_slice(raw);
            let is_full = passage.bytes.len() > limits::LOG_PASSAGE;
            self.passed_limit |= is_full;
            return if preview == Preview::Last || is_full { self.release(sink) } else { Ok(()) };
        }

        let marked = MARKS.with_borrow_mut(|marks| marks.find_readers(line.text));
        let is_marked = |index: usize| marked >> index & 1 != 0;
        if self.previewed <= line.offset && sink.unwrap(&line)? {
            self.advance_line(raw);
            return Ok(());
        }
        for (index, reader) in self.readers.iter_mut().enumerate() {
            if !is_marked(index) || reader.previewed > line.offset {
                continue;
            }
            let preview = reader.format.preview(&line);
            if preview != Preview::No {
                self.passage = Some(Passage { reader: index, bytes: raw.to_vec() });
                return if preview == Preview::Last { self.release(sink) } else { Ok(()) };
            }
        }
        let Reading { events, may_be_ending, may_be_runners, is_previewed } = &mut self.reading;
        for (index, reader) in self.readers.iter_mut().enumerate() {
            if is_marked(index) || reader.follows || reader.previewed > line.offset {
                reader.format.read(&line, &mut self.found);
                reader.follows = reader.format.follows();
                let has_frame = self.found.iter().any(Event::is_frame);
                let family = reader.format.family();
                events.extend(self.found.drain(..).map(|event| (family, event)));
                if has_frame {
                    break;
                }
            }
        }
        let (formats, others) = (self.readers.len(), self.readers.len() + PRODUCERS.len());
        if !events.iter().any(|(_, event)| event.is_frame()) {
            self.table.read(&line, marked >> formats, events);
        }
        if events.is_empty() && is_marked(others + 1) {
            events.extend(ModuleOffsets::read(&line).map(|event| (general::NAME, event)));
        }
        (*may_be_ending, *is_previewed) = (is_marked(others), self.previewed > line.offset);
        *may_be_runners = marked & Marks::HINT != 0;
        self.is_following = self.table.follows() || self.readers.iter().any(|it| it.follows);
        if events.is_empty() && !*may_be_ending && !sink.wants_every_line() {
            return self.pass(raw, sink);
        }
        sink.read(&line, &mut self.reading)?;
        self.reading.events.clear();
        self.advance_line(raw);
        Ok(())
    }

    /// Reads the lines that were held back. Another format may hold some of them again.
    fn release(&mut self, sink: &mut impl LineSink) -> io::Result<()> {
        let Some(passage) = self.passage.take() else {
            return Ok(());
        };
        let reader = &mut self.readers[passage.reader];
        reader.format.end_preview();
        reader.previewed = self.offset + passage.bytes.len() as u64;
        self.previewed = self.previewed.max(reader.previewed);
        self.feed(&passage.bytes, sink)
    }
}
