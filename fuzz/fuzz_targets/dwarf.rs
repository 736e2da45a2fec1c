//! DWARF: only the debug sections are mutated, so that every input gets past the loader.

#![no_main]

use std::ops::Range;

use object::{Object, ObjectSection};

libfuzzer_sys::fuzz_target!(init: quicksym_fuzz::start(), |input: &[u8]| {
    quicksym_fuzz::run_binary(input);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, _most: usize, seed: u32| {
    quicksym_fuzz::mutate_task(&mut data[..size], seed);
    let sections = debug_sections(&data[..size]);
    if let Some(choice) = (seed as usize).checked_rem(sections.len()) {
        quicksym_fuzz::mutate_within(data, sections[choice].clone(), seed.rotate_right(8));
    }
    size
});

/// The entries and line programs come three times, as they hold the most structure.
fn debug_sections(file: &[u8]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let Ok(file) = object::File::parse(file) else {
        return ranges;
    };
    for section in file.sections() {
        if let (Ok(name), Some((start, size))) = (section.name(), section.file_range())
            && name.contains("debug_")
        {
            let weight = if name.contains("_info") || name.ends_with("_line") { 3 } else { 1 };
            ranges.extend(std::iter::repeat_n(start as usize..(start + size) as usize, weight));
        }
    }
    ranges
}
