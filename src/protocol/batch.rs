//! Requests whose replies are owed.
//!
//! Look-ups are far cheaper in the order of the debug data, and on all cores, than in the order
//! of the requests. So they are collected per module, rendered in any order into chunks, and only
//! then copied out in turn. A request costs about 60 bytes here, besides its reply.

use std::io::{self, Write};
use std::ops::Range;

use super::modules::{Modules, Opened};
use super::stream::Output;
use super::window::{Filling, Window, Worker};
use crate::binary::SectionKind;
use crate::facts::Answer;
use crate::module::{Address, Module, Notes};
use crate::output::Printer;

const MOST_REQUESTS: usize = 128 << 10;

/// Enough replies to be worth starting threads for.
const SMALL_WINDOW: usize = 6 << 20;

/// The size of a reply, until some have been measured. Those for C++ are five times that.
const GUESSED_REPLY_SIZE: usize = 256;

pub(super) struct Batch {
    order: Vec<Run>,
    /// Messages, and replies that needed no look-up.
    ready: Vec<u8>,
    /// By the position of the module.
    groups: Vec<Group>,
    requests: usize,
    /// The bytes that rendered replies should take. They never take much more than twice that.
    allowance: usize,
    reply_size: usize,
}

/// Consecutive requests whose replies come from the same place.
enum Run {
    Ready(Range<usize>),
    /// For stderr, where it keeps its turn in case that is stdout too.
    Message(Range<usize>),
    Lookups {
        module: usize,
        count: usize,
    },
}

/// The look-ups in one module, in the order of the requests.
#[derive(Default)]
struct Group {
    addresses: Vec<Address>,
    /// As the requests gave them.
    numbers: Vec<u64>,
    written: usize,
    window: Window,
    /// The answers from that look-up on, where memory is short.
    notes: Option<(usize, Notes)>,
}

impl Batch {
    pub fn new(allowance: usize) -> Self {
        Self {
            order: Vec::new(),
            ready: Vec::new(),
            groups: Vec::new(),
            requests: 0,
            allowance,
            reply_size: GUESSED_REPLY_SIZE,
        }
    }

    pub fn is_full(&self) -> bool {
        self.requests >= MOST_REQUESTS || self.ready.len() > self.allowance.min(SMALL_WINDOW)
    }

    /// Adds what `write` appends.
    pub fn push_text(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.ready.len();
        write(&mut self.ready);
        match self.order.last_mut() {
            Some(Run::Ready(range)) => range.end = self.ready.len(),
            _ => self.order.push(Run::Ready(start..self.ready.len())),
        }
    }

    pub fn push_message(&mut self, message: &str) {
        let start = self.ready.len();
        self.ready.extend_from_slice(message.as_bytes());
        self.order.push(Run::Message(start..self.ready.len()));
    }

    /// Adds the reply to the code address that a request gave as `number`.
    pub fn push_lookup(&mut self, module: usize, address: Address, number: u64) {
        if self.groups.len() <= module {
            self.groups.resize_with(module + 1, Group::default);
        }
        self.groups[module].addresses.push(address);
        self.groups[module].numbers.push(number);
        self.requests += 1;
        match self.order.last_mut() {
            Some(Run::Lookups { module: last, count }) if *last == module => *count += 1,
            _ => self.order.push(Run::Lookups { module, count: 1 }),
        }
    }

    /// Writes every reply, and is then empty. It keeps its vectors for the next requests.
    pub fn drain(
        &mut self,
        modules: &Modules,
        printer: &Printer,
        output: &mut Output,
    ) -> io::Result<()> {
        for run in self.order.drain(..) {
            let (module, count) = match run {
                Run::Lookups { module, count } => (module, count),
                Run::Ready(range) => {
                    output.buffer.extend_from_slice(&self.ready[range]);
                    output.flush_if_full()?;
                    continue;
                }
                Run::Message(range) => {
                    output.flush()?;
                    // A client may have closed stderr, which must not cost it a reply.
                    let _ = io::stderr().write_all(&self.ready[range]);
                    continue;
                }
            };
            let opened = modules.opened(module);
            let group = &mut self.groups[module];
            let share = self.allowance / self.requests * group.addresses.len();
            for _ in 0..count {
                group.write_next(opened, printer, share, &mut self.reply_size, &mut output.buffer);
                output.flush_if_full()?;
            }
            if self.requests == 1 {
                opened.module.expect_more();
            }
        }
        self.ready.clear();
        self.requests = 0;
        Ok(())
    }
}

impl Group {
    /// `share` is the bytes that its replies may take, and `reply_size` their average so far.
    fn write_next(
        &mut self,
        opened: &Opened,
        printer: &Printer,
        share: usize,
        reply_size: &mut usize,
        out: &mut Vec<u8>,
    ) {
        let next = self.written;
        if self.addresses.len() - next > 1 && self.window.get(next).is_none() {
            self.render_more(opened, printer, share, reply_size);
        }
        match self.window.get(next) {
            Some(reply) => out.extend_from_slice(reply),
            None => opened.module.answer(self.addresses[next], printer.query(), |answer| {
                printer.write_code(opened.subject(Some(self.numbers[next])), answer, out);
            }),
        }
        self.written += 1;
        if self.written == self.addresses.len() {
            self.addresses.clear();
            self.numbers.clear();
            (self.written, self.window, self.notes) = (0, Window::default(), None);
        }
    }

    #[inline(never)]
    fn render_more(
        &mut self,
        opened: &Opened,
        printer: &Printer,
        share: usize,
        reply_size: &mut usize,
    ) {
        let (module, next, query) = (&opened.module, self.written, printer.query());
        let left = self.addresses.len() - next;
        let mut size = share.min(useful_window(module));
        let needs_passes = left > size / *reply_size && has_units(module);
        if self.notes.is_none() && needs_passes && module.is_short_of_memory() {
            self.window = Window::default();
            self.notes = Some((next, module.take_notes(&self.addresses[next..], query)));
        }
        if self.notes.is_some() {
            size = size.min(SMALL_WINDOW);
        }

        let count = left.div_ceil(left.div_ceil((size / *reply_size).max(1)));
        let filling = Filling::new(next, count, size, std::mem::take(&mut self.window));
        let render = |worker: &mut Worker, index: usize, answer: Answer<'_>| {
            filling.write(worker, index, |out| {
                printer.write_code(opened.subject(Some(self.numbers[next + index])), answer, out)
            });
        };
        let workers = match &self.notes {
            Some((first, notes)) => {
                notes.answer_all(next - first..next - first + count, Worker::default, render)
            }
            None => {
                module.answer_all(&self.addresses[next..][..count], query, Worker::default, render)
            }
        };
        let (window, measured) = filling.finish(workers);
        (self.window, *reply_size) = (window, measured.max(1));
    }
}

/// Whether its debug data has to be parsed, and is not read in place.
fn has_units(module: &Module) -> bool {
    !matches!(module.sources.backend_name(), "index" | "gsym" | "symtab")
}

/// The bytes of replies beyond which rendering more at once only costs memory. A large window saves
/// passes over the units, whose size goes with that of the code.
fn useful_window(module: &Module) -> usize {
    let code = module.sources.sections.iter().filter(|section| section.kind == SectionKind::Code);
    let size = code.fold(0, |size: u64, section| size.saturating_add(section.size));
    let size = if has_units(module) { size.saturating_mul(2) } else { 0 };
    usize::try_from(size).unwrap_or(usize::MAX).max(SMALL_WINDOW)
}
