//! From the text of a log to crashes, and to the same text with its frames symbolized.

// Each module uses only those above it.
pub(super) mod cursor;
pub(super) mod line;

pub(super) mod chunks;
pub(super) mod event;
pub(super) mod markup;

pub(super) mod formats;
pub(super) mod marks;
pub(super) mod scan;

pub(super) mod assemble;
pub(super) mod rewrite;
