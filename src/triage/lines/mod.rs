//! The first stage: from a log to its lines, without what was put around them.

mod automaton;
pub(super) mod json;
pub(super) mod line;
pub(super) mod marks;
pub(super) mod pattern;
pub(super) mod wrapper;
pub(super) mod xml;
