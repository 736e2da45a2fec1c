//! Requests whose replies are owed.
//!
//! Look-ups are far cheaper in the order of the debug data, and on all cores, than in the order
//! of the requests. So they are collected per module, rendered in any order, and only
//! then copied out in turn. A request costs about 40 bytes here, besides its reply.

use std::io::{self, Write};
use std::ops::Range;

use super::group::{LookupGroup, PassLimits};
use super::modules::{Modules, Opened};
use super::output::Printer;
use super::stream::Output;
use crate::runtime::system::within_address_space;
use crate::symbolize::module::Address;

const MOST_REQUESTS: usize = 128 << 10;

/// For small modules, beside which a longer batch would be most of the memory.
const MOST_REQUESTS_IF_SMALL: usize = 20 << 10;

/// For one module that has only symbols, and so keeps most replies from batch to batch.
const MOST_REQUESTS_IF_KEPT: usize = 10 << 10;

/// So many look-ups in one module make it worth opening on another core while the rest are read.
const LOOKUPS_OF_A_LONG_LIST: usize = 2048;

/// Bytes of replies that needed no look-up.
const MOST_READY: usize = 6 << 20;

/// What a reply takes while it waits, until some have been measured. It is enough for C++.
const GUESSED_REPLY_SIZE: usize = 1024;

pub(super) struct Batch {
    order: Vec<ReplyRun>,
    /// Messages, and replies that needed no look-up.
    ready: Vec<u8>,
    /// By the position of the module.
    groups: Vec<LookupGroup>,
    requests: usize,
    /// The bytes that rendered replies should take.
    allowance: usize,
    reply_size: usize,
    /// No request will follow those that it holds.
    pub is_last: bool,
}

/// Consecutive requests whose replies come from the same place.
enum ReplyRun {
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
        let allowance = within_address_space(allowance.clamp(1 << 20, 1 << 30), 16);
        Self {
            order: Vec::new(),
            ready: Vec::new(),
            groups: Vec::new(),
            requests: 0,
            allowance,
            reply_size: GUESSED_REPLY_SIZE,
            is_last: false,
        }
    }

    #[inline]
    pub fn is_full(&self, modules: &Modules) -> bool {
        self.requests >= MOST_REQUESTS
            || self.requests == MOST_REQUESTS_IF_SMALL && modules.are_small()
            || self.requests == MOST_REQUESTS_IF_KEPT && modules.keep_replies()
            || self.ready.len() > self.allowance.min(MOST_READY)
    }

    /// Adds what `write` appends.
    pub fn push_text(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.ready.len();
        write(&mut self.ready);
        match self.order.last_mut() {
            Some(ReplyRun::Ready(range)) => range.end = self.ready.len(),
            _ => self.order.push(ReplyRun::Ready(start..self.ready.len())),
        }
    }

    pub fn push_message(&mut self, message: &str) {
        let start = self.ready.len();
        self.ready.extend_from_slice(message.as_bytes());
        self.order.push(ReplyRun::Message(start..self.ready.len()));
    }

    /// Adds the reply to a code address. `stated` is the request's number, if replies repeat that.
    #[inline]
    pub fn push_lookup(&mut self, opened: &Opened, address: Address, stated: Option<u64>) {
        let module = opened.position;
        if self.groups.len() <= module {
            self.groups.resize_with(module + 1, LookupGroup::default);
        }
        self.groups[module].push(address, stated);
        if self.groups[module].len() == LOOKUPS_OF_A_LONG_LIST {
            opened.prepare();
        }
        self.requests += 1;
        match self.order.last_mut() {
            Some(ReplyRun::Lookups { module: last, count }) if *last == module => *count += 1,
            _ => self.order.push(ReplyRun::Lookups { module, count: 1 }),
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
                ReplyRun::Lookups { module, count } => (module, count),
                ReplyRun::Ready(range) => {
                    output.buffer.extend_from_slice(&self.ready[range]);
                    output.flush_if_full()?;
                    continue;
                }
                ReplyRun::Message(range) => {
                    output.flush()?;
                    // A client may have closed stderr, which must not cost it a reply.
                    let _ = io::stderr().write_all(&self.ready[range]);
                    continue;
                }
            };
            let opened = modules.opened(module);
            let group = &mut self.groups[module];
            let limits = &mut PassLimits {
                bytes: self.allowance / self.requests * group.len(),
                reply_size: &mut self.reply_size,
                is_last: self.is_last,
            };
            if self.requests == 1 && !self.is_last {
                opened.module.expect_more();
            }
            group.write(count, opened, printer, limits, output)?;
        }
        self.ready.clear();
        self.requests = 0;
        Ok(())
    }
}
