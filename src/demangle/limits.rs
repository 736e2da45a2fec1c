//! The limits on names, each set well above real use. `docs/names.md` lists them.

/// Bytes in a mangled name. A longer one is printed as it is.
pub(crate) const NAME_LENGTH: usize = 64 << 10;

/// Types, expressions and functions that may lie inside one another in a C++ name.
pub(crate) const NAME_NESTING: u32 = 256;

/// Bytes in a demangled name. Back references let a short name stand for gigabytes.
pub(crate) const DEMANGLED_LENGTH: usize = 512 << 10;

/// Parts of a name that may be visited to print it. Empty packs take steps and write nothing.
pub(crate) const PRINTING_STEPS: u32 = 1 << 20;

/// Time for one try at a deeply nested name, in which a damaged one takes about 90 MB.
pub(crate) const DEMANGLING_TIME: std::time::Duration = std::time::Duration::from_millis(250);

/// Names that may run out of that time before no deeply nested one is tried any more.
pub(crate) const SLOW_NAMES: usize = 4;
