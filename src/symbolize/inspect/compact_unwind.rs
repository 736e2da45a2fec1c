//! Mach-O's `__unwind_info`, as laid out in `<mach-o/compact_unwind_encoding.h>`.
//!
//! An index leads to pages of entries, each with a 32-bit encoding of how to unwind. Neighbouring
//! functions with one encoding share an entry.

use crate::model::error::{Cause, Result};

/// What a function does about the chain of frames. A later one outranks an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Prologue {
    Frameless,
    Omits,
    Keeps,
}

const REGULAR_PAGE: usize = 2;

/// Leaves out the entries that refer to `__eh_frame`.
pub(super) fn for_each(table: &[u8], is_arm: bool, mut visit: impl FnMut(Prologue)) -> Result<()> {
    for_each_encoding(table, |encoding| {
        let (mode, stack_words) = (encoding >> 24 & 0xf, encoding >> 16 & 0xff);
        visit(match (is_arm, mode) {
            (false, 1) | (true, 4) => Prologue::Keeps,
            (false, 2) if stack_words > 1 => Prologue::Omits,
            (false, 3) => Prologue::Omits,
            _ => Prologue::Frameless,
        });
    })
    .ok_or_else(|| Cause::damaged("__unwind_info is damaged"))
}

fn for_each_encoding(table: &[u8], mut visit: impl FnMut(usize)) -> Option<()> {
    let word = |at: usize| Some(u32::from_le_bytes(*table.get(at..)?.first_chunk()?) as usize);
    let (common, common_count, index, index_count) = (word(4)?, word(8)?, word(20)?, word(24)?);
    // Pages that overlap could otherwise multiply the work.
    let mut entries_left = table.len() / 4;
    // The index's last entry only marks the end.
    for number in 0..index_count.saturating_sub(1) {
        let page = word(index + 12 * number + 4)?;
        let (kind, entries) = (word(page)?, word(page + 4)?);
        let (first, count) = (page + (entries & 0xffff), entries >> 16);
        entries_left = entries_left.checked_sub(count)?;
        for entry in 0..count {
            if kind == REGULAR_PAGE {
                visit(word(first + 8 * entry + 4)?);
                continue;
            }
            let choice = word(first + 4 * entry)? >> 24;
            visit(match choice.checked_sub(common_count) {
                None => word(common + 4 * choice)?,
                Some(own) => word(page + (word(page + 8)? & 0xffff) + 4 * own)?,
            });
        }
    }
    Some(())
}
