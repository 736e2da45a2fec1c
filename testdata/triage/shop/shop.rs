//! Dies in the way that its argument names. Its tests pass, though they panic.
#![allow(unconditional_recursion, dead_code)]

use std::hint::black_box;

#[inline(never)]
fn lookup(prices: &[u32], index: usize) -> u32 {
    prices[index] // @lookup
}

#[inline(never)]
fn port(text: &str) -> u32 {
    text.parse().unwrap() // @port
}

#[inline(never)]
fn nest(depth: u32) -> u32 {
    nest(black_box(depth)) + black_box([depth; 16])[0]
}

fn main() {
    let result = match std::env::args().nth(1).unwrap().as_str() {
        "lookup" => lookup(&[1], black_box(2)), // @main_lookup
        "port" => port(black_box("x")),         // @main_port
        "thread" => std::thread::spawn(|| black_box(port("x"))).join().unwrap_or(0),
        _ => nest(0),
    };
    println!("{result}");
}

#[test]
#[should_panic]
fn rejects_a_word() {
    port("x");
}

#[test]
fn survives_a_segmentation_fault() {
    assert!(std::thread::spawn(|| lookup(&[], 1)).join().is_err());
}

#[test]
#[ignore = "it fails"]
fn finds_a_price() {
    lookup(&[], 1); // @test_lookup
}
