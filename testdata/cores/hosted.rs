//! Crashes in the way that its argument names.

use std::hint::black_box;

#[inline(never)]
fn audit(shelf: *const u32) -> u32 {
    unsafe { shelf.read_volatile() + 1 }
}

#[inline(never)]
fn pick(items: &[u32], index: usize) -> u32 {
    items[index]
}

#[inline(never)]
#[allow(unconditional_recursion)]
fn nest(depth: u32) -> u32 {
    let room = black_box([depth; 16]);
    nest(depth + 1) + black_box(room)[0]
}

fn main() {
    let result = match std::env::args().nth(1).as_deref() {
        Some("panic") => pick(black_box(&[1]), black_box(2)),
        Some("deep") => nest(0),
        _ => audit(black_box(8 as *const u32)),
    };
    println!("{result}");
}
