//! From a core file to a crash.
