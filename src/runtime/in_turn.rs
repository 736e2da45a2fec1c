//! Work on all cores whose results are taken in order as they come, so that only a few are held.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use parking_lot::{Condvar, Mutex};

use super::workers;

struct Queue<T, F, E> {
    /// The task whose result is to be taken next. Past the last, once the work has ended.
    due: usize,
    waiting: BTreeMap<usize, T>,
    take: F,
    outcome: Result<(), E>,
}

/// Hands the result of each of the tasks `0..tasks` to `take`. The first error ends the work.
pub(crate) fn map<T: Send, E: Send>(
    tasks: usize,
    task: impl Fn(usize) -> T + Sync,
    take: impl FnMut(T) -> Result<(), E> + Send,
) -> Result<(), E> {
    let queue = Mutex::new(Queue { due: 0, waiting: BTreeMap::new(), take, outcome: Ok(()) });
    let (progress, most_ahead) = (Condvar::new(), 2 * workers::count());
    let work = |index: usize| {
        let mut guard = queue.lock();
        progress.wait_while(&mut guard, |queue| index.saturating_sub(queue.due) > most_ahead);
        if guard.due > index {
            return;
        }
        drop(guard);
        let result = task(index);
        // Whoever has the result that is due takes those after it too, so threads seldom wait.
        let Queue { due, waiting, take, outcome } = &mut *queue.lock();
        waiting.insert(index, result);
        while let Some(result) = waiting.remove(due) {
            *outcome = take(result);
            *due = if outcome.is_ok() { *due + 1 } else { tasks };
        }
        progress.notify_all();
    };
    // After a panic, the others would wait for that result for ever.
    let end_all = |panic| {
        queue.lock().due = tasks;
        progress.notify_all();
        resume_unwind(panic)
    };
    let guarded =
        |(): &mut (), index| catch_unwind(AssertUnwindSafe(|| work(index))).unwrap_or_else(end_all);
    workers::run(workers::count(), tasks, || (), guarded);
    queue.into_inner().outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_taken_in_turn_up_to_the_first_error() {
        let mut taken = Vec::new();
        let square = |index: usize| {
            (0..index % 7).for_each(|_| std::thread::yield_now());
            index * index
        };
        let outcome = map(1000, square, |result| {
            taken.push(result);
            if result < 250_000 { Ok(()) } else { Err(result) }
        });
        assert_eq!(outcome, Err(250_000));
        assert!(taken.into_iter().eq((0..=500).map(|index| index * index)));
    }

    #[test]
    #[should_panic(expected = "the third task")]
    fn a_task_that_panics_leaves_no_thread_waiting() {
        let _ = map(1000, |index| assert!(index != 2, "the third task"), Ok::<_, ()>);
    }
}
