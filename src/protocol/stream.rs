//! The loop between stdin and stdout: lines in, replies out, and no reply owed while it waits.
//!
//! A client in lock step costs one read and one write for each request. Input that is already
//! waiting is all handed over before any reply is due, so that it can be answered as a batch.

use std::cell::Cell;
use std::io::{self, BufRead, Read};

use super::waiting::{Spinner, is_at_end, is_more_waiting};
use crate::input::text::{self, Visible};
use crate::output::{Stdout, patiently};
use crate::runtime::limits;

const READ_SIZE: usize = 64 << 10;

/// Until the input proves long, since each page of the buffer costs a fault. With less, the standard
/// library would keep bytes in a buffer of its own, where nothing sees that they are waiting.
const FIRST_READ_SIZE: usize = 8 << 10;

/// A read of this much comes from a file or a program that streams, not from a client in lock step.
const BULK_READ: usize = 4096;

pub(crate) enum Line<'a> {
    /// Without its line ending.
    Text(&'a [u8]),
    /// Longer than [`limits::REQUEST_LENGTH`], and dropped.
    TooLong,
}

/// What answers the lines.
pub(crate) trait Responder {
    /// Takes a request. Its reply may wait until [`Responder::catch_up`].
    fn accept(&mut self, line: Line<'_>, output: &mut Output) -> io::Result<()>;

    /// Writes every reply that is owed.
    fn catch_up(&mut self, output: &mut Output) -> io::Result<()>;

    /// Announces that the next [`Responder::catch_up`] is the last.
    fn expect_end(&mut self) {}

    /// Tells the user about a fault in the input.
    fn warn(&mut self, message: &str);
}

/// Answers stdin to its end.
pub(crate) fn serve(responder: &mut impl Responder, output: &mut Output) -> io::Result<()> {
    let start = read_start()?;
    let unread = Cell::new(&start[..]);
    let (mut plain, mut decoded);
    let mut input: &mut dyn Read = if start.len() < text::MARK_SIZE {
        // Without a line, the input has ended, and a terminal would not say so a second time.
        let size = if start.contains(&b'\n') { u64::MAX } else { start.len() as u64 };
        plain = Stdin(&unread).take(size);
        &mut plain
    } else {
        decoded = text::decode(Stdin(&unread));
        &mut decoded
    };
    let (mut lines, mut spinner) = (LineBuffer::new(), Spinner::default());
    let mut is_owing = false;
    loop {
        let mut count = lines.fill(&mut input)?;
        while !unread.get().is_empty() {
            count += lines.fill(&mut input)?;
        }
        // In lock step, looking for the end would cost a system call for each request.
        let may_end = lines.is_first || count >= BULK_READ || is_owing;
        lines.deliver(count == 0, responder, output)?;
        if count == 0 {
            responder.expect_end();
        }
        is_owing =
            count != 0 && (count >= BULK_READ && is_more_waiting() || may_end && is_at_end());
        if !is_owing {
            responder.catch_up(output)?;
            output.flush()?;
        }
        match count {
            0 => return Ok(()),
            1..BULK_READ if !is_owing => spinner.spin(),
            _ => {}
        }
    }
}

/// Reads enough to tell whether a byte order mark comes first, unless a request is complete sooner:
/// perf's first has two bytes, and perf waits for the reply.
fn read_start() -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    while start.len() < text::MARK_SIZE && !start.contains(&b'\n') {
        let mut stdin = io::stdin().lock();
        let count = patiently("read stdin", || {
            stdin.fill_buf().inspect(|bytes| start.extend(*bytes)).map(<[u8]>::len)
        })?;
        stdin.consume(count);
        if count == 0 {
            break;
        }
    }
    Ok(start)
}

/// Standard input, after what is left of the bytes that [`read_start`] took from it.
struct Stdin<'a, 'b>(&'a Cell<&'b [u8]>);

impl Read for Stdin<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut unread = self.0.get();
        if unread.is_empty() {
            return patiently("read stdin", || io::stdin().read(buffer));
        }
        unread.read(buffer).inspect(|_| self.0.set(unread))
    }
}

/// Splits input into lines within a bounded buffer.
struct LineBuffer {
    buffer: Vec<u8>,
    filled: usize,
    /// The front of the buffer that is known to hold no line ending.
    searched: usize,
    /// The start of the current line has been dropped.
    is_too_long: bool,
    is_first: bool,
    read_size: usize,
}

impl LineBuffer {
    fn new() -> Self {
        Self {
            buffer: Vec::new(),
            read_size: FIRST_READ_SIZE,
            filled: 0,
            searched: 0,
            is_too_long: false,
            is_first: true,
        }
    }

    fn fill(&mut self, input: &mut impl Read) -> io::Result<usize> {
        if self.filled > limits::REQUEST_LENGTH {
            (self.filled, self.searched, self.is_too_long) = (0, 0, true);
        }
        if self.buffer.len() < self.filled + self.read_size {
            self.buffer.resize(self.filled + self.read_size, 0);
        }
        let count = input.read(&mut self.buffer[self.filled..])?;
        if count >= BULK_READ {
            self.read_size = READ_SIZE;
        }
        self.filled += count;
        Ok(count)
    }

    /// Hands over the complete lines, and at the end of input what is left.
    fn deliver(
        &mut self,
        is_end: bool,
        responder: &mut impl Responder,
        output: &mut Output,
    ) -> io::Result<()> {
        let text = &self.buffer[..self.filled];
        let is_unfinished = text.last().map_or(self.is_too_long, |&byte| byte != b'\n');
        let ends = memchr::memchr_iter(b'\n', &text[self.searched..]).map(|at| self.searched + at);
        let (mut start, mut visible) = (0, Visible::default());
        // One search of the buffer spares a batch the search of each line.
        let may_have_escapes = text::may_have_escapes(text);
        for end in ends.chain((is_end && is_unfinished).then_some(text.len())) {
            let mut line = &text[start..end];
            start = text.len().min(end + 1);
            if may_have_escapes && text::may_have_escapes(line) {
                visible.set(line);
                line = &visible.text;
            }
            if std::mem::take(&mut self.is_first)
                && let Some(fault) = find_saving_fault(line)
            {
                responder.warn(fault);
            }
            let line =
                if std::mem::take(&mut self.is_too_long) || line.len() > limits::REQUEST_LENGTH {
                    Line::TooLong
                } else {
                    Line::Text(line.strip_suffix(b"\r").unwrap_or(line))
                };
            responder.accept(line, output)?;
        }
        self.buffer.copy_within(start..self.filled, 0);
        self.filled -= start;
        self.searched = self.filled;
        Ok(())
    }
}

/// Why a list that starts with this line cannot be read.
fn find_saving_fault(line: &[u8]) -> Option<&'static str> {
    if !text::is_text(line) {
        Some(text::NO_TEXT)
    } else if line.trim_ascii().contains(&b'\r') {
        Some("a carriage return alone ends no line: save the input with line feeds")
    } else {
        None
    }
}

/// Stdout, behind a buffer that replies are rendered into.
#[derive(Default)]
pub(crate) struct Output {
    pub buffer: Vec<u8>,
}

impl Output {
    pub const WRITE_SIZE: usize = 64 << 10;

    /// For replies that are too many to be worth copying into the buffer.
    pub fn write_large(&mut self, replies: &[u8]) -> io::Result<()> {
        self.flush()?;
        io::Write::write_all(&mut Stdout, replies)
    }

    /// Call it between replies.
    pub fn flush_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() < Self::WRITE_SIZE { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        io::Write::write_all(&mut Stdout, &self.buffer)?;
        self.buffer.clear();
        Ok(())
    }
}

/// For text that is not divided into replies.
impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush_if_full()?;
        self.buffer.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Self::flush(self)
    }
}
