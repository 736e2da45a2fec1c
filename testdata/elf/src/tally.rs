//! Rust names, with a generic function and an inlined one.
#![no_std]

#[inline(always)]
fn square(value: u32) -> u32 {
    value * value // @square
}

#[inline(never)]
fn tally<T: Into<u32>>(value: T) -> u32 {
    square(value.into()) + 1 // @tally
}

#[unsafe(no_mangle)]
pub extern "C" fn entry(byte: u8, word: u16) -> u32 {
    tally(byte) ^ tally(word)
}
