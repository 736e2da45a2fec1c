//! Turns the panic of a dependency that trusts its input into a plain failure.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

thread_local! {
    static IS_CONTAINED: Cell<bool> = const { Cell::new(false) };
}

/// `None` if `work` panics.
pub(crate) fn run<T>(work: impl FnOnce() -> T) -> Option<T> {
    let was_contained = IS_CONTAINED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CONTAINED.set(was_contained);
    outcome.ok()
}

/// Keeps contained panics off stderr. The hook belongs to the process, so the library leaves it alone.
pub(crate) fn silence() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !IS_CONTAINED.get() {
            report(panic);
        }
    }));
}
