//! Answers many addresses at once: grouped by unit, so that each is read once and stays in the
//! processor's cache, and on all cores.

use std::ops::{Range, RangeInclusive};

use super::{Address, Module};
use crate::model::facts::{Answer, Query};
use crate::runtime::workers;

/// A large group is cut up, so that one huge unit does not leave the other cores idle.
const TASKS_PER_THREAD: usize = 32;
const ADDRESSES_PER_TASK: RangeInclusive<usize> = 64..=1024;

impl Module {
    /// Calls `visit` once for each position in `addresses`, in any order, with the state of the
    /// thread that it runs on. Returns those states.
    pub(crate) fn answer_all<S: Send>(
        &self,
        addresses: &[Address],
        query: Query,
        state: impl Fn() -> S + Sync,
        visit: impl Fn(&mut S, usize, Answer<'_>) + Sync,
    ) -> Vec<S> {
        let (sorted, order) = sort(addresses);
        let task_size = task_size(addresses.len());

        // Neighbours mostly share a unit, so find the runs first, and then sort only those.
        let backend = self.sources.backends().next();
        let grouping = backend.and_then(|backend| backend.grouping());
        let mut runs: Vec<(u64, Range<usize>)> = Vec::new();
        let mut start = 0;
        while let Some(&address) = sorted.get(start) {
            let (group, end) = grouping.map_or((0, u64::MAX), |it| it.group_of(address));
            let length = sorted[start..]
                .iter()
                .take(task_size)
                .take_while(|&&next| next < end)
                .count()
                .max(1);
            runs.push((group, start..start + length));
            start += length;
        }
        runs.sort_by_key(|&(group, _)| group);
        let tasks: Vec<_> = runs.chunk_by(|a, b| a.0 == b.0 && a.1.len() < task_size).collect();

        if let Some(grouping) = grouping {
            let mut groups: Vec<_> = tasks.iter().map(|runs| runs[0].0).collect();
            groups.dedup();
            grouping.expect_groups(&groups);
        }
        if !backend.is_some_and(|backend| backend.includes_symbols()) {
            self.sources.debug().symbols.expect(addresses.iter().map(|address| address.0));
        }

        let threads = if tasks.len() <= 1 { 1 } else { workers::count() };
        workers::run(threads, tasks.len(), state, |state, task| {
            for (_, run) in tasks[task] {
                let positions = &order[run.clone()];
                self.answer_each(&sorted[run.clone()], query, |index, answer| {
                    visit(state, positions[index] as usize, answer)
                });
            }
        })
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
    words.sort_unstable();
    let order = words.iter().map(|&word| word as u32).collect();
    words.iter_mut().for_each(|word| *word = (*word >> 32) + low);
    (words, order)
}
