//! Answers many addresses at once: grouped by unit, so that each is read once and stays in the
//! processor's cache, and on all cores.

use super::{Address, Module};
use crate::facts::{Answer, Query};
use crate::workers;

/// A large group is cut up, so that one huge unit does not leave the other cores idle.
const ADDRESSES_PER_TASK: usize = 1024;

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
        let mut order: Vec<_> = addresses
            .iter()
            .zip(0u32..)
            .map(|(address, position)| (address.0, position))
            .collect();
        order.sort_unstable_by_key(|&(address, _)| address);

        // Neighbours mostly share a unit, so find the runs first, and then sort only those.
        let backend = self.sources.backends().next();
        let mut runs: Vec<(u64, std::ops::Range<usize>)> = Vec::new();
        for (index, &(address, _)) in order.iter().enumerate() {
            let group = backend.map_or(0, |backend| backend.group_of(address));
            match runs.last_mut() {
                Some((last, run)) if *last == group && run.len() < ADDRESSES_PER_TASK => {
                    run.end += 1
                }
                _ => runs.push((group, index..index + 1)),
            }
        }
        runs.sort_by_key(|&(group, _)| group);
        let tasks: Vec<_> = runs
            .chunk_by(|a, b| a.0 == b.0 && a.1.len() < ADDRESSES_PER_TASK)
            .collect();

        if let Some(backend) = backend {
            let mut groups: Vec<_> = tasks.iter().map(|runs| runs[0].0).collect();
            groups.dedup();
            backend.expect_groups(&groups);
        }
        if !backend.is_some_and(|backend| backend.includes_symbols()) {
            self.sources
                .debug()
                .symbols
                .expect(addresses.iter().map(|address| address.0));
        }

        let threads = if tasks.len() <= 1 {
            1
        } else {
            workers::count()
        };
        workers::run(threads, tasks.len(), state, |state, task| {
            for &(address, position) in tasks[task].iter().flat_map(|(_, run)| &order[run.clone()])
            {
                self.answer(Address(address), query, |answer| {
                    visit(state, position as usize, answer)
                });
            }
        })
    }
}
