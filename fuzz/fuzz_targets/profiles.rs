//! `perf.data`, perf's text, pprof's protocol buffer and jitdump, through `profile`.

#![no_main]

libfuzzer_sys::fuzz_target!(init: quicksym_fuzz::start(), |input: &[u8]| {
    if let [profile @ .., choice] = input {
        quicksym::fuzzing::profile(*choice, profile, "profiles/bin".as_ref());
    }
});
