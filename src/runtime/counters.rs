//! Counts of the expensive steps. Unlike timings they repeat exactly, so tests can guard speed
//! with them; `QUICKSYM_STATS=1` prints them at exit.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    BytesInflated,
    RootsRead,
    UnitsParsed,
    SymbolsSorted,
    /// In the batches of a module that has only symbols.
    SymbolsRendered,
    RelocationsApplied,
    ModulesOpened,
    BytesSpilled,
    /// Of a PDB or a Breakpad file, apart from the few that a search by halves looks at.
    BytesRead,
}

const NAMES: [&str; 9] = [
    "bytes_inflated",
    "roots_read",
    "units_parsed",
    "symbols_sorted",
    "symbols_rendered",
    "relocations_applied",
    "modules_opened",
    "bytes_spilled",
    "bytes_read",
];

static COUNTS: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];

pub(crate) fn add(counter: Counter, amount: usize) {
    COUNTS[counter as usize].fetch_add(amount, Relaxed);
}

pub(crate) fn all() -> impl Iterator<Item = (&'static str, usize)> {
    NAMES.into_iter().zip(COUNTS.iter().map(|count| count.load(Relaxed)))
}
