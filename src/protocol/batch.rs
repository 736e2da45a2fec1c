//! Requests whose replies are owed.
//!
//! Look-ups are far cheaper in the order of the debug data, and on all cores, than in the order
//! of the requests. So they are collected per module, rendered in any order into chunks, and only
//! then copied out in turn. A request costs about 60 bytes here, besides its reply.

use std::io::{self, Write};
use std::ops::Range;

use super::group::{Group, SMALL_WINDOW};
use super::modules::Modules;
use super::output::Printer;
use super::stream::Output;
use crate::symbolize::module::Address;

const MOST_REQUESTS: usize = 128 << 10;

/// The size of a reply, until some have been measured. Those for C++ are five times that.
const GUESSED_REPLY_SIZE: usize = 256;

pub(super) struct Batch {
    order: Vec<Run>,
    /// Messages, and replies that needed no look-up.
    ready: Vec<u8>,
    /// By the position of the module.
    groups: Vec<Group>,
    requests: usize,
    /// The bytes that rendered replies should take. Notes come on top.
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
        self.groups[module].push(address, number);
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
            let share = self.allowance / self.requests * group.len();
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
