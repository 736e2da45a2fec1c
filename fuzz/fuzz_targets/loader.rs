//! Whole files of every container, and their companions.

#![no_main]

libfuzzer_sys::fuzz_target!(init: quicksym_fuzz::start(), |input: &[u8]| {
    quicksym_fuzz::run_binary(input);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    quicksym_fuzz::mutate_task(&mut data[..size], seed);
    if seed % 8 == 0 || size == 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, most);
    }
    // Most of a PDB or Mach-O file is padding.
    let from = (seed >> 3) as usize % size;
    let used = data[from..size].iter().position(|&byte| !matches!(byte, 0 | 0xff));
    let start = used.map_or(0, |distance| from + distance);
    quicksym_fuzz::mutate_within(data, start..size.min(start + 256), seed.rotate_left(11));
    size
});
