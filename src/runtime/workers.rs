//! Threads for one job at a time. There is no pool, so a single look-up starts none.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use super::system::{is_address_space_short, within_address_space};

/// As much as a main thread has, so that an answer does not depend on who works it out.
const STACK_SIZE: usize = 8 << 20;

/// Under `ulimit -v`, a thread is counted as this much address space: its stack, the data that it
/// works on, and the 64 MiB of heap that glibc may reserve for it.
const ADDRESS_SPACE_PER_THREAD: u64 = 256 << 20;

/// `QUICKSYM_THREADS`, else the number of cores, as far as there is address space for them.
pub(crate) fn count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let chosen = std::env::var("QUICKSYM_THREADS").ok().and_then(|text| text.parse().ok());
        let count = chosen.or_else(|| thread::available_parallelism().ok()).map_or(1, NonZero::get);
        within_address_space(count, ADDRESS_SPACE_PER_THREAD).max(1)
    });
    *COUNT
}

/// Runs tasks `0..tasks`, started in order, on up to `threads` threads including the caller's.
/// Returns the state of each thread. If the system refuses a thread, the others do its share.
pub(crate) fn run<S: Send>(
    threads: usize,
    tasks: usize,
    state: impl Fn() -> S + Sync,
    task: impl Fn(&mut S, usize) + Sync,
) -> Vec<S> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut state = state();
        std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&index| index < tasks)
            .for_each(|index| task(&mut state, index));
        state
    };
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads.min(tasks))
            .filter_map(|_| builder()?.spawn_scoped(scope, work).ok())
            .collect();
        let mut states = vec![work()];
        for other in others {
            states.push(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        states
    })
}

/// The result of each task, in order, worked out on all cores.
pub(crate) fn map<T: Send>(tasks: usize, task: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let states = run(count(), tasks, Vec::new, |results, index| results.push((index, task(index))));
    let mut results: Vec<_> = states.into_iter().flatten().collect();
    results.sort_unstable_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Does both `side` and `main`, at once if that `is_worth_a_thread`.
pub(crate) fn alongside<T>(
    is_worth_a_thread: bool,
    side: impl Fn() + Sync,
    main: impl FnOnce() -> T,
) -> T {
    thread::scope(|scope| {
        let start = |builder: thread::Builder| builder.spawn_scoped(scope, &side).is_ok();
        if !(is_worth_a_thread && count() > 1 && builder().is_some_and(start)) {
            side();
        }
        main()
    })
}

/// Starts work that nobody waits for, if there is a core to spare. Returns whether it did.
pub(crate) fn in_background(work: impl FnOnce() + Send + 'static) -> bool {
    count() > 1 && builder().is_some_and(|builder| builder.spawn(work).is_ok())
}

/// `None` if the binaries that are mapped by now leave no room for another thread's work.
fn builder() -> Option<thread::Builder> {
    (!is_address_space_short()).then(|| thread::Builder::new().stack_size(STACK_SIZE))
}
