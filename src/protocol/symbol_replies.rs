//! The replies of a module that has only symbols: one for each function, kept for later batches.
//!
//! Beside such a module a long batch would be most of the memory, and short ones would demangle the
//! same names again and again. Large functions that come early are the likeliest to come again,
//! so theirs are the replies that stay.

use std::cmp::Reverse;
use std::ops::Range;

use bstr::ByteSlice;

use super::output::{Printer, Subject};
use super::rendered::ReplyExtent;
use crate::model::facts::Answer;
use crate::runtime::counters::{self, Counter};
use crate::runtime::workers;
use crate::symbolize::module::{Address, Module};

/// The bytes that outlive a batch.
const MOST_KEPT: usize = 2560 << 10;

#[derive(Default)]
pub(super) struct SymbolReplies {
    /// The replies that are kept, and then what each thread has rendered for the latest batch. They
    /// lack the address that a reply may repeat.
    texts: Vec<Vec<u8>>,
    /// Where such an address goes.
    address_at: usize,
    kept: SortedSpans,
    latest: Vec<Span>,
    /// For each look-up of the latest batch.
    extents: Vec<ReplyExtent>,
}

/// Addresses that have one reply.
struct Span {
    addresses: Range<u64>,
    reply: ReplyExtent,
}

/// A search by halves of all the spans would take a sixth of a batch's time, and on one core.
#[derive(Default)]
struct SortedSpans {
    /// By their ends, and then by their starts.
    spans: Vec<Span>,
    /// For each slot of `1 << shift` addresses from `low` on, how many spans end before it.
    slots: Vec<u32>,
    low: u64,
    shift: u32,
}

#[derive(Default)]
struct ThreadSpans {
    text: Vec<u8>,
    address_at: usize,
    spans: Vec<Span>,
    /// The position of each look-up, and that of its span.
    found: Vec<(u32, u32)>,
}

impl SymbolReplies {
    /// Starts a batch, and renders what that lacks, as far as it fits in `most` bytes.
    pub fn render(
        &mut self,
        module: &Module,
        addresses: &[Address],
        subject: Subject<'_>,
        printer: &Printer,
        most: usize,
    ) {
        self.keep_latest(MOST_KEPT.min(most / 2));
        self.extents = addresses.iter().map(|address| self.kept.find(address.get())).collect();
        let (numbers, missing): (Vec<usize>, Vec<Address>) =
            addresses.iter().enumerate().filter(|it| self.extents[it.0].end == 0).unzip();

        let (query, share) = (printer.query(), most / 2 / workers::count());
        let start_thread = || {
            let mut thread = ThreadSpans::default();
            let _ = thread.text.try_reserve_exact(share);
            thread
        };
        let add = |thread: &mut ThreadSpans, position: usize, answer: Answer<'_>| {
            let address = missing[position];
            if !thread.spans.last().is_some_and(|span| span.addresses.contains(&address.get())) {
                if thread.text.len() > share {
                    return;
                }
                thread.add(module.span_of_symbol(address, query), subject, answer, printer);
            }
            thread.found.push((position as u32, thread.spans.len() as u32 - 1));
        };
        for mut thread in module.answer_all(&missing, query, start_thread, add) {
            counters::add(Counter::SymbolsRendered, thread.spans.len());
            thread.spans.iter_mut().for_each(|span| span.reply.thread = self.texts.len() as u32);
            for (position, span) in thread.found {
                self.extents[numbers[position as usize]] = thread.spans[span as usize].reply;
            }
            self.address_at = self.address_at.max(thread.address_at);
            self.texts.push(thread.text);
            self.latest.extend(thread.spans);
        }
    }

    /// Keeps the larger half of the functions that the last batch added, up to `most` bytes in all.
    fn keep_latest(&mut self, most: usize) {
        let size = |span: &Span| span.addresses.end - span.addresses.start;
        let mut added = std::mem::take(&mut self.latest);
        added.sort_unstable_by_key(|span| Reverse(size(span)));
        added.truncate(added.len().div_ceil(2));
        let mut texts = std::mem::take(&mut self.texts);
        let mut kept = texts.first_mut().map_or_else(|| Vec::with_capacity(most), std::mem::take);
        let mut count = self.kept.spans.len();
        added.retain_mut(|span| {
            let ReplyExtent { thread, start, end } = span.reply;
            let reply =
                texts[thread as usize].get(start as usize..end as usize).unwrap_or_default();
            let (start, end) = (kept.len(), kept.len() + reply.len());
            let fits = !reply.is_empty() && end + count * size_of::<Span>() <= most;
            if fits {
                kept.extend_from_slice(reply);
                span.reply = ReplyExtent { thread: 0, start: start as u32, end: end as u32 };
                count += 1;
            }
            fits
        });
        self.texts = vec![kept];
        if !added.is_empty() {
            self.kept.extend(added);
        }
    }

    /// Appends the reply to the batch's look-up `number`, and says whether it is here.
    #[inline]
    pub fn append(
        &self,
        number: usize,
        subject: Subject<'_>,
        printer: &Printer,
        out: &mut Vec<u8>,
    ) -> bool {
        let ReplyExtent { thread, start, end: end @ 1.. } = self.extents[number] else {
            return false;
        };
        let mut reply = &self.texts[thread as usize][start as usize..end as usize];
        if subject.address.is_some() {
            out.extend_from_slice(&reply[..self.address_at]);
            printer.write_address(subject, out);
            reply = &reply[self.address_at..];
        }
        out.extend_from_slice(reply);
        true
    }
}

impl SortedSpans {
    fn extend(&mut self, added: Vec<Span>) {
        self.spans.extend(added);
        self.spans.sort_by_key(|span| (span.addresses.end, span.addresses.start));
        let ends = || self.spans.iter().map(|span| span.addresses.end);
        self.low = ends().next().unwrap_or(0);
        let width = ends().next_back().unwrap_or(0) - self.low;
        self.shift = (width / self.spans.len() as u64).checked_ilog2().unwrap_or(0);
        self.slots.clear();
        for (end, before) in ends().zip(0..) {
            self.slots.resize(((end - self.low) >> self.shift) as usize + 1, before);
        }
    }

    #[inline]
    fn find(&self, address: u64) -> ReplyExtent {
        let slot = usize::try_from(address.saturating_sub(self.low) >> self.shift);
        let nearby = match slot.ok().and_then(|slot| self.slots.get(slot..)) {
            Some(&[first, next, ..]) => &self.spans[first as usize..=next as usize],
            Some(&[first]) => &self.spans[first as usize..],
            _ => &[],
        };
        let next = nearby.get(nearby.partition_point(|span| span.addresses.end <= address));
        next.filter(|span| span.addresses.start <= address).map(|it| it.reply).unwrap_or_default()
    }
}

impl ThreadSpans {
    fn add(
        &mut self,
        addresses: Range<u64>,
        subject: Subject<'_>,
        answer: Answer<'_>,
        printer: &Printer,
    ) {
        let start = self.text.len();
        printer.write_code(subject, answer, &mut self.text);
        if subject.address.is_some() {
            let mut address = Vec::new();
            printer.write_address(subject, &mut address);
            self.address_at = self.text[start..].find(&address).expect("it precedes all names");
            self.text.drain(start + self.address_at..start + self.address_at + address.len());
        }
        // An end that is out of reach becomes 0, which marks a reply as missing.
        let end = u32::try_from(self.text.len()).unwrap_or(0);
        self.spans
            .push(Span { addresses, reply: ReplyExtent { thread: 0, start: start as u32, end } });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_in_its_span_however_the_spans_are_spread() {
        let mut random = fastrand::Rng::with_seed(1);
        for (count, widest_gap) in [(1, 1), (300, 1), (300, 50), (300, 1 << 55)] {
            let (mut end, mut sorted) = (7, SortedSpans::default());
            let ranges = Vec::from_iter((0..count).map(|turn| {
                let start = end + random.u64(..[2, widest_gap][usize::from(turn % 9 == 0)]);
                end = start + random.u64(1..9);
                start..end
            }));
            for parity in [0, 1] {
                let half = ranges.iter().cloned().zip(1..).skip(parity).step_by(2);
                let reply = |end| ReplyExtent { end, ..ReplyExtent::default() };
                sorted
                    .extend(half.map(|it| Span { addresses: it.0, reply: reply(it.1) }).collect());
            }
            for address in ranges.iter().flat_map(|it| it.start - 2..it.end + 2).chain([0, !0]) {
                let expected = ranges.iter().position(|range| range.contains(&address));
                assert_eq!(sorted.find(address).end as usize, expected.map_or(0, |at| at + 1));
            }
        }
    }
}
