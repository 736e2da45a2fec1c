//! One line of a log, with what CI systems add to it: colour codes, a prefix and a line ending.

use std::hash::BuildHasher;
use std::ops::Range;

use bstr::ByteSlice;

use super::pattern;
use crate::input::text::{self, NO_BREAK_SPACE, Visible};
use crate::triage::limits;

#[derive(Default)]
pub(crate) struct Line<'a> {
    /// The bytes in the log, with the line ending.
    pub raw: &'a [u8],
    /// What a terminal would show: no escape sequences, line ending or trailing space.
    pub text: &'a [u8],
    /// See [`Visible::escapes`].
    pub escapes: &'a [(usize, usize)],
    /// The raw line before this one.
    pub previous: &'a [u8],
    /// The end of the log before this line.
    pub recent: &'a [u8],
    /// Who wrote it, where a wrapper says so.
    pub writer: &'a [u8],
    /// From 1.
    pub number: u64,
    pub next_number: u64,
    /// The number that an editor would give it, which is its wrapper's if it has one.
    pub origin: u64,
    /// Of its first byte in the log.
    pub offset: u64,
}

impl<'a> Line<'a> {
    /// A line that stands in no log.
    pub fn of(text: &'a [u8]) -> Self {
        Self { raw: text, text, ..Self::default() }
    }

    /// Where a part of `text` lies in `raw`. Colour codes around it stay outside.
    pub fn raw_range(&self, range: &Range<usize>) -> Range<usize> {
        let position = |index: usize| {
            let before = &self.escapes[..self.escapes.partition_point(|&(at, _)| at <= index)];
            index + before.last().map_or(0, |&(_, removed)| removed)
        };
        let end = range.end.checked_sub(1).map_or(0, |last| position(last) + 1);
        if range.is_empty() { end..end } else { position(range.start)..end }
    }

    /// The line ending to put between lines that are added after this one.
    pub fn ending(&self) -> &[u8] {
        match &self.raw[self.raw.trim_end_with(|c| c == '\r' || c == '\n').len()..] {
            b"" => b"\n",
            ending => ending,
        }
    }

    /// The writer of this line, judging by its first `margin` bytes.
    pub fn stream(&self, margin: usize) -> Writer {
        self.stream_of(self.prefix(margin))
    }

    pub fn stream_of(&self, prefix: &[u8]) -> Writer {
        let Writer(own) = Writer::of(prefix);
        if self.writer.is_empty() {
            Writer(own)
        } else {
            Writer(own ^ Writer::of(self.writer).0.rotate_left(1))
        }
    }

    /// What names the writer in the first `margin` bytes.
    pub fn label(&self, margin: usize) -> Vec<u8> {
        let prefix = if self.is_numbered(margin) { &[][..] } else { self.prefix(margin) };
        [self.writer, &label(prefix)].concat()
    }

    /// The numbers and texts of the lines before this one, the nearest first.
    pub fn earlier(&self) -> impl Iterator<Item = (u64, Vec<u8>)> {
        let ending = if self.recent.contains(&b'\n') { b"\n" } else { b"\r" };
        let raw = self.recent.strip_suffix(ending).unwrap_or(self.recent).rsplit_str(ending);
        (1..).map(|back| self.number.saturating_sub(back)).zip(raw.map(|raw| {
            // Of a progress bar, only its last state is seen.
            let raw = raw.trim_ascii_end();
            Visible::of(&raw[text::last_start(raw)..]).trim_ascii_end().to_vec()
        }))
    }

    /// Shows `read` the lines from number `first` up to this one, as far as they are still known.
    pub fn look_back(&self, first: u64, mut read: impl FnMut(&Line<'_>)) {
        let earlier: Vec<_> =
            self.earlier().take((self.number - first.min(self.number)) as usize).collect();
        let mut previous = &[][..];
        for (number, text) in earlier.iter().rev() {
            let origin = if self.origin == self.number { *number } else { self.origin };
            read(&Line {
                number: *number,
                origin,
                previous,
                writer: self.writer,
                ..Line::of(text)
            });
            previous = text;
        }
    }

    fn prefix(&self, margin: usize) -> &[u8] {
        &self.text[..margin.min(limits::LOG_PREFIX)]
    }

    /// Whether the prefix ends in a line number, as `cat -n` and `grep -n` write it. CTest's number,
    /// which names a writer, has a space after it.
    pub fn is_numbered(&self, margin: usize) -> bool {
        let [before @ .., b':' | b'\t'] = self.prefix(margin) else {
            return false;
        };
        let number = before.rsplit(|byte| b" :".contains(byte)).next().unwrap_or_default();
        !number.is_empty() && number.iter().all(u8::is_ascii_digit)
    }

    /// Whether the line before came from another writer than the one that `margin` names.
    pub fn follows_another_stream(&self, margin: usize) -> bool {
        !label(&Visible::of(self.previous)).starts_with(&label(self.prefix(margin)))
    }

    /// Whether what follows the first `margin` bytes is quoted, as by a script that looks for it.
    pub fn is_quoted(&self, margin: usize) -> bool {
        let (before, after) = self.text.split_at(margin);
        // A runner leaves a test's name, which may hold anything, at the start of an unfinished line.
        if before.trim_ascii().is_empty() || pattern::is_match(r"\.py::| \.\.\.( |$)", before) {
            return false;
        }
        memchr::memchr_iter(b'"', before).count() % 2 == 1 && after.contains(&b'"')
            || pattern::is_match(
                r"(^|[ =(])'[^']*$|\b(grep|echo) |(^|\s)// |\bCHECK[-\w]*:",
                before,
            )
    }
}

/// Numbers the lines of a log.
///
/// A progress bar or a serial console writes lone CRs between lines that belong together, so those
/// count only until the first LF. A log that has no LF at all then still has its distances.
#[derive(Clone, Copy, Default)]
pub(crate) struct LineCount {
    line_feeds: u64,
    lone_returns: u64,
}

impl LineCount {
    /// `bytes` does not end within a line ending.
    pub fn after(mut self, bytes: &[u8]) -> Self {
        if self.line_feeds == 0 {
            let first_line =
                &bytes[..memchr::memchr(b'\n', bytes).map_or(bytes.len(), |at| at + 1)];
            let is_lone = |at: &usize| !matches!(first_line.get(at + 1), Some(b'\r' | b'\n'));
            self.lone_returns +=
                memchr::memchr_iter(b'\r', first_line).filter(is_lone).count() as u64;
        }
        self.line_feeds += memchr::memchr_iter(b'\n', bytes).count() as u64;
        self
    }

    /// `raw` is one line.
    pub fn after_line(self, raw: &[u8]) -> Self {
        let Self { line_feeds, lone_returns } = self;
        match raw.last() {
            Some(b'\n') => Self { line_feeds: line_feeds + 1, ..self },
            Some(b'\r') if line_feeds == 0 => Self { lone_returns: lone_returns + 1, ..self },
            _ => self,
        }
    }

    /// See [`Line::number`].
    pub fn number(self) -> u64 {
        self.origin() + self.lone_returns
    }

    /// See [`Line::origin`].
    pub fn origin(self) -> u64 {
        self.line_feeds + 1
    }
}

pub(crate) fn extend_with_plain_spaces(text: &mut Vec<u8>, raw: &[u8]) {
    if memchr::memchr(NO_BREAK_SPACE[0], raw).is_some() {
        raw.replace_into(NO_BREAK_SPACE, " ", text);
    } else {
        text.extend_from_slice(raw);
    }
}

/// Whether two labels allow one writer. A margin may include a little of the writer's own text.
pub(crate) fn may_be_one_writer(one: &[u8], other: &[u8]) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// Tells apart the jobs, containers or processes whose lines one log interleaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Writer(u64);

impl Writer {
    fn of(prefix: &[u8]) -> Self {
        Self(foldhash::fast::FixedState::default().hash_one(label(prefix)))
    }
}

/// The part of a prefix that is the same on every line: all but spaces, dates and times.
fn label(prefix: &[u8]) -> Vec<u8> {
    let is_numeric = |byte: &u8| byte.is_ascii_digit() || b":.,-/".contains(byte);
    let mut label = Vec::new();
    let mut runs = prefix.chunk_by(|a, b| is_numeric(a) == is_numeric(b)).peekable();
    while let Some(run) = runs.next() {
        let has_parts =
            run.split(|byte| !byte.is_ascii_digit()).filter(|part| !part.is_empty()).count() > 1;
        let has_unit =
            runs.peek().is_some_and(|next| next.starts_with(b"s") || next.starts_with(b"ms"));
        // Nine digits and more count seconds since 1970.
        if !(is_numeric(&run[0]) && (has_parts || has_unit || run.len() >= 9)) {
            label.extend(run.iter().filter(|byte| byte.is_ascii_graphic()));
        }
    }
    label
}

/// A value for each of the streams that were seen last.
pub(crate) struct PerWriter<T>(Vec<(Writer, T)>);

impl<T> Default for PerWriter<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Default> PerWriter<T> {
    /// Gives the stream a fresh value.
    pub fn reset(&mut self, stream: Writer) -> &mut T {
        self.0.retain(|(other, _)| *other != stream);
        self.0.truncate(limits::LOG_STREAMS - 1);
        self.0.insert(0, (stream, T::default()));
        &mut self.0[0].1
    }

    /// The stream's value. A prefix that changes on every line gets the newest one.
    pub fn get(&mut self, stream: Writer) -> &mut T {
        if self.0.is_empty() {
            return self.reset(stream);
        }
        let index = self.0.iter().position(|(other, _)| *other == stream);
        &mut self.0[index.unwrap_or(0)].1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_do_not_tell_streams_apart() {
        for (a, b) in [
            ("2026-01-02T03:04:05.1234567Z ", "2026-01-02T03:04:06.7654321Z     "),
            ("[    9.999999][ T12] ", "[   10.000001][ T12]  "),
            ("Jan  2 03:04:05 host app[7]: ", "Jan  2 03:04:59 host app[7]: "),
            ("1767323045123 ", "1767323045999 "),
            ("[9s] ", "[10s] "),
        ] {
            assert_eq!(Writer::of(a.as_bytes()), Writer::of(b.as_bytes()), "{a}");
        }
    }

    #[test]
    fn job_names_and_numbers_do() {
        for (a, b) in [
            ("web-1  | ", "web-2  | "),
            ("12: ", "13: "),
            ("01-02 03:04:05.678  100  100 F DEBUG : ", "01-02 03:04:05.678  200  200 F DEBUG : "),
        ] {
            assert_ne!(Writer::of(a.as_bytes()), Writer::of(b.as_bytes()), "{a}");
        }
    }

    #[test]
    fn a_range_leaves_the_colours_around_it() {
        let raw = b"\x1b[1;31mab\x1b[0mcd\x1b(B\x1b[m\r\n";
        let mut visible = Visible::default();
        visible.set(raw);
        assert_eq!(visible.text, b"abcd\r\n");
        let line = Line { raw, escapes: &visible.escapes, ..Line::of(b"abcd") };
        assert_eq!(&raw[line.raw_range(&(0..4))], b"ab\x1b[0mcd");
        assert_eq!(&raw[line.raw_range(&(2..3))], b"c");
        assert_eq!(line.ending(), b"\r\n");
    }
}
