//! The two formats that quicksym writes as well as reads. They know bytes, not paths.

pub(crate) mod cursor;
pub(crate) mod gsym;
pub(crate) mod index;
