//! Writes many replies in order, while all cores put them together.

use std::io;
use std::ops::Range;

use super::stream::Output;
use crate::runtime::{in_turn, workers};

/// From this many replies on, threads pay. Each takes about so many bytes at a time.
const WORTH_THREADS: usize = 4096;
const PIECE_SIZE: usize = 96 << 10;

/// `append` adds the reply that has this number.
pub(super) fn write(
    mut numbers: Range<usize>,
    output: &mut Output,
    append: impl Fn(usize, &mut Vec<u8>) + Sync,
) -> io::Result<()> {
    // Takes at least one reply from the front, and goes on until `out` has `size` bytes.
    let fill = |numbers: &mut Range<usize>, size: usize, out: &mut Vec<u8>| {
        for number in numbers {
            append(number, out);
            if out.len() >= size {
                break;
            }
        }
    };
    let write_on_one_core = |mut numbers: Range<usize>, output: &mut Output| {
        while !numbers.is_empty() {
            fill(&mut numbers, Output::WRITE_SIZE, &mut output.buffer);
            output.flush_if_full()?;
        }
        Ok(())
    };
    let count = numbers.len();
    if count < WORTH_THREADS || workers::count() == 1 {
        return write_on_one_core(numbers, output);
    }
    // The first piece shows how many replies make one.
    output.flush()?;
    fill(&mut numbers, PIECE_SIZE, &mut output.buffer);
    let length = count - numbers.len();
    let make_piece = |index: usize| {
        let start = numbers.start + index * length;
        let mut piece = start..numbers.end.min(start + length);
        let mut text = Vec::with_capacity(PIECE_SIZE / 4 * 5);
        fill(&mut piece, 4 * PIECE_SIZE, &mut text);
        (text, piece)
    };
    in_turn::map(numbers.len().div_ceil(length), make_piece, |(text, left_over)| {
        output.write_large(&text)?;
        write_on_one_core(left_over, output)
    })
}
