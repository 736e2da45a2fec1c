//! Core files and their programs, through `triage` and the unwinder.

#![no_main]

libfuzzer_sys::fuzz_target!(init: quicksym_fuzz::start(), |input: &[u8]| {
    quicksym::fuzzing::core_file(input, "cores".as_ref());
});
