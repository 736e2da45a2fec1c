//! The limits on untrusted input, each set well above real use. `docs/limits.md` lists them.

/// Bytes in one decompressed section or file.
pub(crate) const DECOMPRESSED_SIZE: u64 = 4 << 30;

/// Levels of inlining in one function.
pub(crate) const INLINE_DEPTH: usize = 4096;

/// Steps along `DW_AT_abstract_origin`, `DW_AT_specification` and `DW_AT_type`, which may be cyclic.
pub(crate) const REFERENCE_CHAIN: usize = 64;
