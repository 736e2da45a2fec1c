//! A record's line table: a small state machine, like DWARF's without columns.
//!
//! It opens with the least and the greatest line step that a special opcode can take, and the
//! first line. The state starts at the record's address, in file 1.

use gimli::Reader as _;

use super::encoding::{Encoder, Fault, Input};

const END: u8 = 0;
const SET_FILE: u8 = 1;
/// Emits a row.
const ADVANCE_ADDRESS: u8 = 2;
const ADVANCE_LINE: u8 = 3;
/// From here on, an opcode advances both line and address, and emits a row.
const FIRST_SPECIAL: u8 = 4;

/// The widest range of line steps that LLVM spends special opcodes on.
const STEP_WINDOW: i64 = 14;

/// The source line from an address on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LineRow {
    pub address: u64,
    /// An index into the file table.
    pub file: u32,
    pub line: u32,
}

/// Calls `visit` with each row for as long as it returns true.
#[inline]
pub(super) fn read(
    mut input: Input<'_>,
    start: u64,
    mut visit: impl FnMut(LineRow) -> bool,
) -> Result<(), Fault> {
    let (least, greatest) = (input.read_sleb128()?, input.read_sleb128()?);
    if greatest < least {
        return Err(Fault::EmptyLineRange);
    }
    let steps = greatest.abs_diff(least).min(255) as u32 + 1;
    // Exact for a byte divided by at most 256, and saves a division per row.
    let reciprocal = (1 << 16) / steps + 1;
    let mut row = LineRow { address: start, file: 1, line: input.read_uleb128()? as u32 };
    loop {
        let advance = match input.read_u8()? {
            END => return Ok(()),
            SET_FILE => {
                row.file = input.read_uleb128()? as u32;
                continue;
            }
            ADVANCE_LINE => {
                row.line = row.line.wrapping_add(input.read_sleb128()? as u32);
                continue;
            }
            ADVANCE_ADDRESS => input.read_uleb128()?,
            special => {
                let code = u32::from(special - FIRST_SPECIAL);
                let advance = (code * reciprocal) >> 16;
                let step = (least as u32).wrapping_add(code - advance * steps);
                row.line = row.line.wrapping_add(step);
                advance.into()
            }
        };
        row.address = row.address.wrapping_add(advance);
        if !visit(row) {
            return Ok(());
        }
    }
}

/// Writes the bytes that LLVM would. `rows` is not empty, and ascends from `start`.
pub(super) fn write(rows: &[LineRow], start: u64, out: &mut Encoder<'_>) {
    let (least, greatest) = choose_steps(rows);
    let steps = (greatest - least + 1) as u64;
    let mut previous = LineRow { address: start, file: 1, line: rows[0].line };
    out.sleb(least);
    out.sleb(greatest);
    out.uleb(previous.line.into());
    for &row in rows {
        if row.file != previous.file {
            out.u8(SET_FILE);
            out.uleb(row.file.into());
        }
        let step = line_step(previous, row);
        let advance = row.address.wrapping_sub(previous.address);
        let special = ((least..=greatest).contains(&step) && advance < 256)
            .then(|| u64::from(FIRST_SPECIAL) + (step - least) as u64 + advance * steps);
        if let Some(Ok(opcode)) = special.map(u8::try_from) {
            out.u8(opcode);
        } else {
            if step != 0 {
                out.u8(ADVANCE_LINE);
                out.sleb(step);
            }
            out.u8(ADVANCE_ADDRESS);
            out.uleb(advance);
        }
        previous = row;
    }
    out.u8(END);
}

fn line_step(from: LineRow, to: LineRow) -> i64 {
    i64::from(to.line) - i64::from(from.line)
}

/// The extremes of the first window of line steps that holds the most rows.
fn choose_steps(rows: &[LineRow]) -> (i64, i64) {
    let mut steps: smallvec::SmallVec<[i64; 64]> =
        rows.windows(2).map(|pair| line_step(pair[0], pair[1])).collect();
    steps.sort_unstable();
    let (mut best, mut end) = (0..0, 0);
    for (first, step) in steps.iter().enumerate() {
        while steps.get(end).is_some_and(|last| last - step <= STEP_WINDOW) {
            end += 1;
        }
        if end - first > best.len() {
            best = first..end;
        }
    }
    match steps[best] {
        [] => (0, 0),
        [least, .., greatest] if least < greatest => (least, greatest),
        // The first row's step is 0, so it pays to include that.
        [only, ..] if (1..STEP_WINDOW).contains(&only) => (0, only),
        [only, ..] => (only, only),
    }
}
