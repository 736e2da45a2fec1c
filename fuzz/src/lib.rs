//! What the targets share. They run in a copy of `testdata`, which `fuzz/run` makes.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

/// The most that one mutation of a range may shift, so that the offsets after it stay right.
const WINDOW: usize = 48;

/// The last byte of a whole file's input has the task in its low bits, and above them the line of
/// `companions.txt`.
const TASK_BITS: u8 = 3;

/// Each line of `companions.txt`: a binary, with its bytes, and a file that it needs.
static COMPANIONS: LazyLock<Vec<(&str, Vec<u8>, &str)>> = LazyLock::new(|| {
    let lines = include_str!("../companions.txt").lines().filter_map(|line| line.split_once(' '));
    lines.map(|(binary, companion)| (binary, fs::read(binary).unwrap(), companion)).collect()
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

/// Uses the input as a binary, or else as the companion that its last byte picks.
pub fn run_binary(input: &[u8]) {
    let Some((&last, file)) = input.split_last() else { return };
    let task = last % (1 << TASK_BITS);
    match COMPANIONS.get(usize::from((last >> TASK_BITS).wrapping_sub(1))) {
        Some((binary, bytes, companion)) => {
            quicksym::fuzzing::binary(task, &[(binary, bytes), (companion, file)]);
        }
        None => quicksym::fuzzing::binary(task, &[("input", file)]),
    }
}

/// Gives the input another task now and then.
pub fn mutate_task(input: &mut [u8], seed: u32) {
    if let Some(last) = input.last_mut().filter(|_| seed.is_multiple_of(5)) {
        *last ^= (seed >> 16) as u8 % (1 << TASK_BITS);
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
