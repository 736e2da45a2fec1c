//! Maps addresses to small numbers, given ranges that may nest or overlap.

use std::collections::BinaryHeap;
use std::ops::Range;

const NOTHING: u32 = u32::MAX;

/// The value from `start` up to the next step.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
struct Step {
    start: u64,
    value: u32,
}

#[derive(Default)]
pub(crate) struct SpanMap(Box<[Step]>);

/// A span's rank, end and value.
type OpenSpan = (u32, u64, u32);

/// The spans that have started. Those that have ended go once they are in the way.
#[derive(Default)]
struct OpenSpans {
    /// By rank. Nested spans come in that order, and so are spared the heap.
    stack: Vec<OpenSpan>,
    others: BinaryHeap<OpenSpan>,
}

impl OpenSpans {
    #[inline]
    fn push(&mut self, span: OpenSpan) {
        match self.stack.last() {
            Some(top) if top.0 > span.0 => self.others.push(span),
            _ => self.stack.push(span),
        }
    }

    #[inline]
    fn drop_ended(&mut self, address: u64) {
        while self.stack.pop_if(|(_, end, _)| *end <= address).is_some() {}
        while self.others.peek().is_some_and(|&(_, end, _)| end <= address) {
            self.others.pop();
        }
    }

    #[inline]
    fn winner(&self) -> Option<OpenSpan> {
        self.stack.last().into_iter().chain(self.others.peek()).max_by_key(|span| span.0).copied()
    }
}

impl SpanMap {
    /// Where spans overlap, the later one wins.
    pub fn new(spans: impl IntoIterator<Item = (Range<u64>, u32)>) -> Self {
        let mut spans: Vec<_> = spans
            .into_iter()
            .zip(0u32..)
            .map(|((range, value), rank)| (range, value, rank))
            .collect();
        spans.sort_by_key(|(range, ..)| range.start);

        let mut steps: Vec<Step> = Vec::with_capacity(spans.len() * 2);
        let mut open = OpenSpans::default();
        let mut waiting = spans.into_iter().peekable();
        loop {
            // The winner changes only where a span starts or the winner ends.
            let next_start = waiting.peek().map(|(range, ..)| range.start);
            let Some(start) =
                next_start.into_iter().chain(open.winner().map(|(_, end, _)| end)).min()
            else {
                return Self(steps.into());
            };
            open.drop_ended(start);
            while let Some((range, value, rank)) =
                waiting.next_if(|(range, ..)| range.start == start)
            {
                if !range.is_empty() {
                    open.push((rank, range.end, value));
                }
            }
            let value = open.winner().map_or(NOTHING, |(.., value)| value);
            if steps.last().map_or(NOTHING, |step| step.value) != value {
                steps.push(Step { start, value });
            }
        }
    }

    pub fn find(&self, address: u64) -> Option<usize> {
        self.find_stretch(address).1
    }

    /// The value at the first address in `range` that has one.
    pub fn find_first(&self, range: &Range<u64>) -> Option<usize> {
        let later = &self.0[self.0.partition_point(|step| step.start <= range.start)..];
        let next = later.first().filter(|step| step.start < range.end);
        self.find(range.start).or_else(|| self.find(next?.start))
    }

    /// Every stretch that has a value, ascending.
    pub fn spans(&self) -> impl Iterator<Item = (Range<u64>, usize)> {
        let stretches = self.0.windows(2).filter(|pair| pair[0].value != NOTHING);
        stretches.map(|pair| (pair[0].start..pair[1].start, pair[0].value as usize))
    }

    /// The stretch around `address` that has one value, or none.
    #[inline]
    pub fn find_stretch(&self, address: u64) -> (Range<u64>, Option<usize>) {
        let after = self.0.partition_point(|step| step.start <= address);
        let (step, next) = (self.0[..after].last(), self.0.get(after));
        let value = step.map(|step| step.value).filter(|&value| value != NOTHING);
        (
            step.map_or(0, |step| step.start)..next.map_or(u64::MAX, |next| next.start),
            value.map(|value| value as usize),
        )
    }

    /// Every address at which the value changes.
    pub fn boundaries(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|step| step.start)
    }

    pub fn memory(&self) -> usize {
        size_of_val(&*self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn finds_the_first_value_in_a_range() {
        let map = SpanMap::new([(4..6, 0), (8..9, 1)]);
        assert_eq!(
            [0..4, 0..5, 5..9, 6..9, 9..20].map(|range| map.find_first(&range)),
            [None, Some(0), Some(0), Some(1), None]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_a_linear_search(spans in prop::collection::vec((0..40u64, 0..40u64, 0..5u32), 0..12)) {
            let map = SpanMap::new(spans.iter().map(|&(start, end, value)| (start..end, value)));
            for address in 0..42 {
                let last = spans.iter().rfind(|&&(start, end, _)| (start..end).contains(&address));
                prop_assert_eq!(map.find(address), last.map(|&(.., value)| value as usize));
            }
        }
    }
}
