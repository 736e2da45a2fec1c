//! What the targets share. They run in a copy of `testdata`, which `fuzz/run` makes.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

/// The most that one mutation of a range may shift, so that the offsets after it stay right.
const WINDOW: usize = 48;

/// Each line of `companions.txt`: a binary, and a file that it needs.
static COMPANIONS: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let lines = include_str!("../companions.txt").lines();
    lines.filter_map(|line| line.split_once(' ')).collect()
});

pub fn start() {
    let scratch = std::env::var_os("FUZZ_SCRATCH").expect("fuzz/run sets FUZZ_SCRATCH");
    std::env::set_current_dir(scratch).unwrap();
    quicksym::fuzzing::allow_contained_panics();
}

pub fn save(input: &[u8]) -> &'static Path {
    fs::write("input", input).unwrap();
    Path::new("input")
}

/// Saves a binary, or else the companion whose line number is the input's last byte. Gives the
/// binary to open.
pub fn save_binary(input: &[u8]) -> &'static Path {
    let Some((&line, file)) = input.split_last() else {
        return save(input);
    };
    match COMPANIONS.get(usize::from(line.wrapping_sub(1))) {
        Some((binary, companion)) => {
            fs::write(companion, file).unwrap();
            Path::new(binary)
        }
        None => save(file),
    }
}

/// Mutates a few bytes of `file` within `range`, and moves nothing else.
pub fn mutate_within(file: &mut [u8], range: Range<usize>, seed: u32) {
    if let Some(part) = file.get_mut(range).filter(|part| !part.is_empty()) {
        let start = seed as usize % part.len();
        let size = (part.len() - start).min(1 + (seed >> 24) as usize % WINDOW);
        libfuzzer_sys::fuzzer_mutate(&mut part[start..start + size], size, size);
    }
}
