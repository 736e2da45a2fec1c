//! Requests whose replies are owed.
//!
//! Look-ups are far cheaper in the order of the debug data, and on all cores, than in the order
//! of the requests. So they are collected per module, rendered in any order into chunks, and only
//! then copied out in turn. A request costs about 60 bytes here, besides its reply.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::modules::{Modules, Opened};
use super::stream::Output;
use crate::binary::SectionKind;
use crate::facts::Answer;
use crate::module::{Address, Module};
use crate::output::Printer;

const MOST_REQUESTS: usize = 128 << 10;

/// Small enough for the allocator to reuse it without asking the system.
const CHUNK_SIZE: usize = 64 << 10;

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
    fn write_next(
        &mut self,
        opened: &Opened,
        printer: &Printer,
        share: usize,
        reply_size: &mut usize,
        out: &mut Vec<u8>,
    ) {
        let next = self.written;
        let left = self.addresses.len() - next;
        if left > 1 && self.window.get(next).is_none() {
            self.window = Window::default();
            let wanted = share.min(useful_window(&opened.module));
            // Windows of equal size: each one may have to read the whole debug data again.
            let count = left.div_ceil(left.div_ceil((wanted / *reply_size).max(1)));
            if count > 1 {
                self.window =
                    self.render(next..next + count, opened, printer, share.saturating_mul(2));
                *reply_size = self.window.reply_size.max(1);
            }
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
            (self.written, self.window) = (0, Window::default());
        }
    }

    /// Renders the replies in `range`, and leaves out those that come after `limit` bytes.
    fn render(
        &self,
        range: Range<usize>,
        opened: &Opened,
        printer: &Printer,
        limit: usize,
    ) -> Window {
        let numbers = &self.numbers[range.clone()];
        let bytes = AtomicUsize::new(0);
        let render = |worker: &mut Worker, index: usize, answer: Answer<'_>| {
            if worker.needs_chunk() {
                if bytes.load(Relaxed) > limit {
                    return;
                }
                bytes.fetch_add(worker.chunks.last().map_or(0, Vec::len), Relaxed);
                worker.add_chunk(CHUNK_SIZE.min(limit));
            }
            worker.write(index, |out| {
                printer.write_code(opened.subject(Some(numbers[index])), answer, out)
            });
        };
        let workers = opened.module.answer_all(
            &self.addresses[range.clone()],
            printer.query(),
            Worker::default,
            render,
        );

        let mut window = Window {
            first: range.start,
            places: vec![Place::default(); range.len()],
            ..Window::default()
        };
        let replies: usize = workers.iter().map(|worker| worker.written.len()).sum();
        for worker in workers {
            for (index, place) in worker.written {
                window.places[index as usize] =
                    Place { chunk: place.chunk + window.chunks.len() as u32, ..place };
            }
            window.chunks.extend(worker.chunks);
        }
        window.reply_size = window.chunks.iter().map(Vec::len).sum::<usize>() / replies.max(1);
        window
    }
}

/// The bytes of replies beyond which rendering more at once only costs memory. A large window saves
/// passes over the debug data, whose size goes with that of the code; an index needs no passes.
fn useful_window(module: &Module) -> usize {
    if matches!(module.sources.backend_name(), "index" | "gsym" | "symtab") {
        return SMALL_WINDOW;
    }
    let code = module.sources.sections.iter().filter(|section| section.kind == SectionKind::Code);
    let size = code.fold(0, |size: u64, section| size.saturating_add(section.size));
    usize::try_from(size.saturating_mul(3)).unwrap_or(usize::MAX).max(SMALL_WINDOW)
}

/// The rendered replies to some consecutive look-ups of a group.
#[derive(Default)]
struct Window {
    first: usize,
    places: Vec<Place>,
    chunks: Vec<Vec<u8>>,
    /// On average.
    reply_size: usize,
}

impl Window {
    fn get(&self, index: usize) -> Option<&[u8]> {
        let place = self.places.get(index - self.first)?;
        let Place { chunk, start, end } = *place;
        (end != 0).then(|| &self.chunks[chunk as usize][start as usize..end as usize])
    }
}

/// Where a reply is; all 0 until it is rendered.
#[derive(Clone, Copy, Default)]
struct Place {
    chunk: u32,
    start: u32,
    end: u32,
}

/// One thread's replies. A single vector would double, and hold up to twice what it needs.
#[derive(Default)]
struct Worker {
    chunks: Vec<Vec<u8>>,
    /// With the position of each request. Threads that filled in one table would fight over it.
    written: Vec<(u32, Place)>,
}

impl Worker {
    fn needs_chunk(&self) -> bool {
        self.chunks.last().is_none_or(|chunk| chunk.len() >= CHUNK_SIZE / 16 * 15)
    }

    fn add_chunk(&mut self, capacity: usize) {
        // A long reply may have made the last one grow.
        if let Some(last) = self.chunks.last_mut() {
            last.shrink_to(CHUNK_SIZE);
        }
        self.chunks.push(Vec::with_capacity(capacity));
    }

    fn write(&mut self, index: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let chunk = self.chunks.len() - 1;
        let out = &mut self.chunks[chunk];
        let start = out.len() as u32;
        write(out);
        let end = u32::try_from(out.len()).unwrap_or(0);
        self.written.push((index as u32, Place { chunk: chunk as u32, start, end }));
    }
}
