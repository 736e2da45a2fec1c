//! From an address to its unit, and from there to the function, the inlined calls and the row.

// Each module uses only those above it.
pub(super) mod code_map;
pub(super) mod lines;

pub(super) mod declarations;
pub(super) mod functions;
pub(super) mod variables;

pub(super) mod sequences;

pub(super) mod digest;

pub(super) mod finder;
pub(super) mod packed;

pub(super) mod unit_map;
