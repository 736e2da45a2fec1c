//! Answers many addresses at once: grouped by unit, so that each is read once and stays in the
//! processor's cache, and on all cores.

use std::ops::{Range, RangeInclusive};

use parking_lot::Mutex;

use super::{Address, Module};
use crate::backend::symtab::SymbolTable;
use crate::backend::{Backend, Grouping};
use crate::model::facts::{Answer, Query};
use crate::runtime::workers;

/// A large group is cut up, so that one huge unit does not leave the other cores idle.
const TASKS_PER_THREAD: usize = 32;
const ADDRESSES_PER_TASK: RangeInclusive<usize> = 64..=1024;

/// In a last batch, a group is left whole up to the size of this many tasks.
const TASKS_PER_WHOLE_GROUP: usize = 8;

/// From this size on, the symbols are sorted on another core while the addresses are.
const LARGE_BATCH: usize = 4096;

impl Module {
    /// Whether a long batch would take more memory than the module itself.
    pub(crate) fn is_small(&self) -> bool {
        let size = |backend: &dyn Backend| backend.grouping()?.size();
        self.sources.backends().next().is_none_or(|it| size(it).is_some_and(|size| size <= 2 << 20))
    }

    pub(crate) fn has_only_symbols(&self) -> bool {
        self.sources.backends().next().is_none()
    }

    /// Has an idle core read what any large batch needs first.
    pub(crate) fn prepare_in_background(&self) {
        let module = self.clone();
        workers::in_background(move || {
            module
                .sources
                .backends()
                .next()
                .and_then(Backend::grouping)
                .inspect(|it| it.expect_many());
            module.symbols_of_answers().inspect(|symbols| symbols.sort());
        });
    }

    /// `None` if the backend has the symbols in its frames.
    fn symbols_of_answers(&self) -> Option<&SymbolTable> {
        let backend = self.sources.backends().next();
        (!backend.is_some_and(Backend::includes_symbols)).then(|| &self.sources.debug().symbols)
    }

    /// Calls `visit` once for each position in `addresses`, in any order, with the state of the
    /// thread that it runs on. Returns those states.
    pub(crate) fn answer_all<S: Send>(
        &self,
        addresses: &[Address],
        query: Query,
        state: impl Fn() -> S + Sync,
        visit: impl Fn(&mut S, usize, Answer<'_>) + Sync,
    ) -> Vec<S> {
        self.answer_batch(addresses, query, false, state, visit)
    }

    /// Likewise. `is_last` says that the module will be asked nothing more, so that only what
    /// these addresses need is parsed, and nothing is kept. If it is asked, that costs only time.
    pub(crate) fn answer_batch<S: Send>(
        &self,
        addresses: &[Address],
        query: Query,
        is_last: bool,
        state: impl Fn() -> S + Sync,
        visit: impl Fn(&mut S, usize, Answer<'_>) + Sync,
    ) -> Vec<S> {
        let grouping = self.sources.backends().next().and_then(Backend::grouping);
        let (symbols, is_large) = (self.symbols_of_answers(), addresses.len() >= LARGE_BATCH);
        grouping.filter(|_| is_large).inspect(|grouping| grouping.expect_many());
        let prepare_symbols = || {
            symbols.inspect(|it| it.expect(addresses.iter().map(|address| address.0)));
            symbols.filter(|_| is_large).inspect(|symbols| symbols.sort());
        };
        let is_worth_a_thread = is_large && symbols.is_some_and(|symbols| !symbols.is_sorted());
        let (sorted, order, groups) =
            workers::alongside(is_worth_a_thread, prepare_symbols, || {
                sort_by_group(addresses, grouping, is_last)
            });
        let task_size = task_size(addresses.len());
        let mut tasks = Vec::new();
        for group in groups {
            if is_last && grouping.is_some() && group.len() <= task_size * TASKS_PER_WHOLE_GROUP {
                tasks.push((group, true));
            } else {
                let starts = group.clone().step_by(task_size);
                tasks.extend(starts.map(|start| (start..group.end.min(start + task_size), false)));
            }
        }

        let put_off = Mutex::new(Vec::new());
        let threads = if tasks.len() <= 1 { 1 } else { workers::count() };
        let mut states = workers::run(threads, tasks.len(), state, |state, task| {
            let (range, is_last): (Range<usize>, _) = tasks[task].clone();
            let mut next = range.start;
            let mut put_off_up_to = |end: usize| {
                if next < end {
                    put_off.lock().extend(next..end);
                }
                next = end + 1;
            };
            self.answer_each(&sorted[range.clone()], query, is_last, |index, answer| {
                put_off_up_to(range.start + index);
                visit(state, order[range.start + index] as usize, answer)
            });
            put_off_up_to(range.end);
            self.sources.index().inspect(|index| index.count_batched(range.len()));
        });
        for index in put_off.into_inner() {
            self.answer(Address(sorted[index]), query, |answer| {
                visit(&mut states[0], order[index] as usize, answer)
            });
        }
        states
    }
}

fn task_size(addresses: usize) -> usize {
    let (fewest, most) = ADDRESSES_PER_TASK.into_inner();
    // Counting the cores takes as long as a small batch does.
    if addresses <= fewest {
        return fewest;
    }
    (addresses / (workers::count() * TASKS_PER_THREAD)).clamp(fewest, most)
}

/// The addresses by group and ascending within each, the position that each came from, and the
/// extent of each group.
fn sort_by_group(
    addresses: &[Address],
    grouping: Option<&dyn Grouping>,
    is_last: bool,
) -> (Vec<u64>, Vec<u32>, Vec<Range<usize>>) {
    let (sorted, order) = sort(addresses);
    let Some(grouping) = grouping else {
        return (sorted, order, std::iter::once(0..addresses.len()).collect());
    };
    if is_last {
        grouping.expect_only(&sorted);
    }
    // Neighbours mostly share a group, so find the runs first, and then sort only those.
    let (mut runs, mut start) = (Vec::new(), 0);
    while let Some(&address) = sorted.get(start) {
        let (group, end) = grouping.group_of(address);
        let length = sorted[start..].iter().take_while(|&&next| next < end).count().max(1);
        runs.push((group, start..start + length));
        start += length;
    }
    runs.sort_by_key(|&(group, _)| group);
    let mut grouped = (Vec::with_capacity(start), Vec::with_capacity(start), Vec::new());
    for runs in runs.chunk_by(|a, b| a.0 == b.0) {
        let start = grouped.0.len();
        for (_, run) in runs {
            grouped.0.extend_from_slice(&sorted[run.clone()]);
            grouped.1.extend_from_slice(&order[run.clone()]);
        }
        grouped.2.push(start..grouped.0.len());
    }
    grouped
}

/// The addresses in ascending order, and the position that each came from.
fn sort(addresses: &[Address]) -> (Vec<u64>, Vec<u32>) {
    let (low, high) = addresses
        .iter()
        .fold((u64::MAX, 0), |(low, high), address| (address.0.min(low), address.0.max(high)));
    let numbered = addresses.iter().map(|address| address.0).zip(0u32..);
    if high.saturating_sub(low) > u32::MAX.into() {
        let mut pairs: Vec<_> = numbered.collect();
        pairs.sort_unstable();
        return pairs.into_iter().unzip();
    }
    // One word for each sorts in half the time, and this part of a batch runs on one core.
    let mut words: Vec<_> =
        numbered.map(|(address, position)| (address - low) << 32 | u64::from(position)).collect();
    sort_by_high_half(&mut words, u64::BITS - high.saturating_sub(low).leading_zeros());
    let order = words.iter().map(|&word| word as u32).collect();
    words.iter_mut().for_each(|word| *word = (*word >> 32) + low);
    (words, order)
}

/// A radix sort by the lowest `bits` of each word's high half, in which the rest is zero. On 100,000
/// words it takes a quarter of the time of `sort_unstable`.
fn sort_by_high_half(words: &mut Vec<u64>, bits: u32) {
    const DIGIT_BITS: u32 = 11;
    if words.len() < 1 << DIGIT_BITS {
        return words.sort_unstable();
    }
    let mut sorted = vec![0; words.len()];
    for shift in (32..32 + bits).step_by(DIGIT_BITS as usize) {
        let digit = |word: u64| (word >> shift) as usize % (1 << DIGIT_BITS);
        let (mut places, mut total) = ([0u32; 1 << DIGIT_BITS], 0);
        words.iter().for_each(|&word| places[digit(word)] += 1);
        places.iter_mut().for_each(|place| (*place, total) = (total, total + *place));
        for &word in &*words {
            sorted[places[digit(word)] as usize] = word;
            places[digit(word)] += 1;
        }
        std::mem::swap(words, &mut sorted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_sorted_however_far_apart_they_are() {
        let mut random = fastrand::Rng::with_seed(1);
        for (count, span) in [(9, 99), (5000, 1), (5000, 2049), (5000, 1 << 32), (5000, 1 << 40)] {
            let addresses = Vec::from_iter((0..count).map(|_| Address(77 + random.u64(..span))));
            let mut expected = Vec::from_iter(addresses.iter().map(|it| it.0).zip(0..));
            expected.sort();
            assert_eq!(sort(&addresses), expected.into_iter().unzip(), "{count} in {span}");
        }
    }
}
