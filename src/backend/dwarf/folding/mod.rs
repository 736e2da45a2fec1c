//! Finds the code that the linker folded, and every function in it.

pub(super) mod groups;
pub(super) mod shared_code;
