//! The look-ups of a batch in one module. Threads render their replies in the order of the debug
//! data, in one pass if they fit in memory, and they are written out in the order of the requests.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::modules::Opened;
use super::output::{Printer, ReplyDraft};
use super::pieces;
use super::rendered::{RenderedReplies, ThreadReplies};
use super::stream::Output;
use crate::model::facts::{Answer, SourceFile};
use crate::symbolize::module::Address;

/// Fewer replies than this repeat too little to share their names.
const SHARING_FROM: usize = 128;

/// From so many on, a module that has only symbols renders one reply for each function.
const BY_FUNCTION_FROM: usize = 1024;

/// A thread reports its bytes in lots of this size, so that threads do not fight over the count.
const LOT_SIZE: usize = 16 << 10;

/// Look-ups are numbered in the order of the requests.
#[derive(Default)]
pub(super) struct LookupGroup {
    addresses: Vec<Address>,
    /// As the requests gave them, if the replies repeat them.
    stated: Vec<u64>,
    written: usize,
    rendered: RenderedReplies,
}

/// How much a pass may render.
pub(super) struct PassLimits<'a> {
    pub bytes: usize,
    /// What a reply is expected to take. A pass that shows otherwise corrects it.
    pub reply_size: &'a mut usize,
    /// No request follows this batch.
    pub is_last: bool,
}

impl LookupGroup {
    #[inline]
    pub fn push(&mut self, address: Address, stated: Option<u64>) {
        self.addresses.push(address);
        self.stated.extend(stated);
    }

    pub fn len(&self) -> usize {
        self.addresses.len()
    }

    /// Writes the next `count` replies.
    pub fn write(
        &mut self,
        count: usize,
        opened: &Opened,
        printer: &Printer,
        limits: &mut PassLimits<'_>,
        output: &mut Output,
    ) -> io::Result<()> {
        let end = self.written + count;
        if self.len() >= BY_FUNCTION_FROM && opened.module.has_only_symbols() {
            self.write_symbols(end, opened, printer, limits.bytes, output)?;
        }
        while self.written < end {
            let mut count = self.rendered.write(self.written..end, output)?;
            if count == 0 {
                self.render_next(opened, printer, limits);
                count = self.rendered.write(self.written..end, output)?;
            }
            if count == 0 {
                self.look_up(self.written, opened, printer, &mut output.buffer);
                output.flush_if_full()?;
            }
            self.written += count.max(1);
        }
        if self.written == self.len() {
            // The two lists keep their room, so that a lone request allocates nothing.
            self.addresses.clear();
            self.stated.clear();
            (self.written, self.rendered) = Default::default();
        }
        Ok(())
    }

    /// Writes the replies up to number `end`, from texts that may take `most` bytes.
    fn write_symbols(
        &mut self,
        end: usize,
        opened: &Opened,
        printer: &Printer,
        most: usize,
        output: &mut Output,
    ) -> io::Result<()> {
        let replies = &mut *opened.symbol_replies.lock();
        let subject = |number: usize| opened.subject(self.stated.get(number).copied());
        if self.written == 0 {
            replies.render(&opened.module, &self.addresses, subject(0), printer, most);
        }
        pieces::write(self.written..end, output, |number, out| {
            if !replies.append(number, subject(number), printer, out) {
                self.look_up(number, opened, printer, out);
            }
        })?;
        self.written = end;
        Ok(())
    }

    /// Appends one reply, without the help of the others.
    #[inline]
    fn look_up(&self, number: usize, opened: &Opened, printer: &Printer, out: &mut Vec<u8>) {
        opened.module.answer(self.addresses[number], printer.query(), |answer| {
            self.draft(number, answer, opened, printer, &mut ReplyDraft::plain(out));
        });
    }

    /// Renders as many of the replies that are left as are likely to fit, unless that is one.
    fn render_next(&mut self, opened: &Opened, printer: &Printer, limits: &mut PassLimits<'_>) {
        let (next, left) = (self.written, self.len() - self.written);
        let passes = left.div_ceil((limits.bytes / *limits.reply_size).max(1));
        let numbers = next..next + left.div_ceil(passes);
        if numbers.len() > 1 {
            self.rendered = RenderedReplies::default();
            self.rendered = self.render(numbers, opened, printer, limits);
        }
    }

    #[inline]
    fn draft(
        &self,
        number: usize,
        answer: Answer<'_>,
        opened: &Opened,
        printer: &Printer,
        out: &mut ReplyDraft<'_>,
    ) {
        let sources = &opened.module.sources;
        let embedded =
            |file: SourceFile<'_>| sources.find_source(self.addresses[number].get(), file);
        let stated = self.stated.get(number).copied();
        printer.draft_code(opened.subject(stated), answer, &embedded, out);
    }

    /// One pass over the debug data.
    fn render(
        &self,
        numbers: Range<usize>,
        opened: &Opened,
        printer: &Printer,
        limits: &mut PassLimits<'_>,
    ) -> RenderedReplies {
        let (most, size) = (limits.bytes, AtomicUsize::new(0));
        let start_thread = || match numbers.len() {
            SHARING_FROM.. => ThreadReplies::with_phrases(most),
            _ => ThreadReplies::default(),
        };
        let keep = |thread: &mut ThreadReplies, position: usize, answer: Answer<'_>| {
            if size.load(Relaxed) > most {
                return;
            }
            let reported = thread.memory() / LOT_SIZE;
            let number = numbers.start + position;
            thread.add(position, |out| self.draft(number, answer, opened, printer, out));
            if let lots @ 1.. = thread.memory() / LOT_SIZE - reported {
                size.fetch_add(lots * LOT_SIZE, Relaxed);
            }
        };
        // Source lines may be in the debug data, which is then asked again.
        let is_last = limits.is_last && numbers == (0..self.len()) && printer.source_lines == 0;
        let (addresses, query) = (&self.addresses[numbers.clone()], printer.query());
        let threads = opened.module.answer_batch(addresses, query, is_last, start_thread, keep);

        let rendered = RenderedReplies::new(numbers.clone(), threads);
        let has_gaps = rendered.count < numbers.len();
        if has_gaps || numbers.end < self.len() {
            // A shorter pass shares less, hence the margin.
            let measured = (size.into_inner() / rendered.count.max(1) * 3 / 2).max(64);
            *limits.reply_size = measured.max(usize::from(has_gaps) * 2 * most / numbers.len());
        }
        rendered
    }
}
