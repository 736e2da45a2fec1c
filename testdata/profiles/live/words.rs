//! Counts and sorts made-up words on two threads.

use std::collections::BTreeMap;
use std::hint::black_box;

#[inline(never)]
fn count(mut seed: u32) -> Vec<u32> {
    let mut counts = BTreeMap::new();
    for _ in 0..40_000 {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        *counts.entry(format!("word {}", seed % 20_000)).or_insert(0) += 1;
    }
    counts.into_values().collect()
}

fn work(seed: u32) {
    for round in 0..16 {
        black_box(count(seed + round)).sort();
    }
}

fn main() {
    let other = std::thread::spawn(|| work(1));
    work(2);
    other.join().unwrap();
}
