//! Go's function table, in each version. The input is a mask over a sound table.

#![no_main]

libfuzzer_sys::fuzz_target!(init: quicksym_fuzz::start(), |input: &[u8]| {
    if let [choice, changes @ ..] = input {
        quicksym::fuzzing::go_table(*choice, changes);
    }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, _most: usize, seed: u32| {
    quicksym_fuzz::mutate_within(data, 0..size, seed);
    size
});
