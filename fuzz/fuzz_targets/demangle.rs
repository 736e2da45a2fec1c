//! C++, Rust and MSVC names, in each spelling.

#![no_main]

use quicksym::fuzzing;

libfuzzer_sys::fuzz_target!(init: quicksym_fuzz::start(), |name: &[u8]| fuzzing::name(name));
