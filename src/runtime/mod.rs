//! What every stage runs on: limits, the memory budget, threads and counts.

pub(crate) mod contained;
pub(crate) mod counters;
#[cfg(feature = "cli")]
pub(crate) mod in_turn;
pub(crate) mod limits;
pub(crate) mod memory;
pub(crate) mod spill;
pub(crate) mod system;
pub(crate) mod workers;
