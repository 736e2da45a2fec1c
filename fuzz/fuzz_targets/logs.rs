//! Logs of every format, through `triage` and through the markup filter.

#![no_main]

libfuzzer_sys::fuzz_target!(init: quicksym_fuzz::start(), |input: &[u8]| {
    if let [log @ .., choice] = input {
        quicksym::fuzzing::log(*choice, log, "triage/bin".as_ref());
    }
});
