//! Demangled names.
