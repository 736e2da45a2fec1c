//! The entries of `.rela.dyn`, plain or in Android's packed form.
//!
//! The packed form is `APS2` and then signed LEB128 numbers: the count, a first place, and groups.
//! A group has a size and flags, then the fields that its entries share, then each entry's others.
//! Places and addends are differences from the entry before.
//!
//! Specification: `linker/linker_reloc_iterators.h` in Android's Bionic.

use gimli::RunTimeEndian;

use crate::format::cursor::Cursor;

const SHARES_TYPE: i64 = 1;
const SHARES_STEP: i64 = 2;
const SHARES_ADDEND: i64 = 4;
const HAS_ADDENDS: i64 = 8;

/// The place and addend of each entry, by place. One that is relative to the load address has no
/// symbol, and its addend is the whole pointer.
///
/// A packed entry may take no bytes at all, so `most` says how many there can be.
pub(super) fn parse(
    section: &[u8],
    endian: RunTimeEndian,
    pointer_size: u8,
    most: usize,
) -> Vec<(u64, u64)> {
    let plain = |entry| {
        let mut fields = Cursor::new(entry, 0, endian);
        let [place, _, addend] = [(); 3].map(|()| fields.uint(pointer_size));
        (place, addend)
    };
    let mut entries = match section.strip_prefix(b"APS2") {
        Some(packed) => unpack(Cursor::new(packed, 0, endian), most),
        None => section.chunks_exact(3 * usize::from(pointer_size)).map(plain).collect(),
    };
    entries.sort_unstable();
    entries
}

fn unpack(mut numbers: Cursor<'_>, most: usize) -> Vec<(u64, u64)> {
    let count = most.min(numbers.sleb() as usize);
    let (mut place, mut addend) = (numbers.sleb() as u64, 0u64);
    let mut entries = Vec::new();
    while entries.len() < count && !numbers.is_done() {
        let (size, flags) = (numbers.sleb() as usize, numbers.sleb());
        let has = |wanted| flags & wanted == wanted;
        let step = has(SHARES_STEP).then(|| numbers.sleb());
        if has(SHARES_TYPE) {
            numbers.sleb();
        }
        if !has(HAS_ADDENDS) {
            addend = 0;
        } else if has(SHARES_ADDEND) {
            addend = addend.wrapping_add_signed(numbers.sleb());
        }
        for _ in 0..size.min(count - entries.len()) {
            place = place.wrapping_add_signed(step.unwrap_or_else(|| numbers.sleb()));
            if !has(SHARES_TYPE) {
                numbers.sleb();
            }
            if has(HAS_ADDENDS) && !has(SHARES_ADDEND) {
                addend = addend.wrapping_add_signed(numbers.sleb());
            }
            entries.push((place, addend));
        }
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_packed(numbers: &[&[u8]], most: usize) -> Vec<(u64, u64)> {
        parse(&[b"APS2", &*numbers.concat()].concat(), RunTimeEndian::Little, 8, most)
    }

    #[test]
    fn a_group_shares_some_fields_and_its_entries_have_the_rest() {
        let numbers: &[&[u8]] = &[
            &[5, 16],          // Count, first place.
            &[2, 11, 8, 3],    // Size, flags, step, type.
            &[40, 0x7f],       // Addends: 40, then 1 less.
            &[2, 12, 2],       // Size, flags, addend.
            &[16, 3, 0x78, 3], // Step and type, twice: 16 on, then 8 back.
            &[1, 0],           // Size, flags.
            &[24, 3],          // Step, type.
        ];
        assert_eq!(parse_packed(numbers, 99), [(24, 40), (32, 39), (40, 41), (48, 41), (64, 0)]);
    }

    #[test]
    fn an_endless_group_is_cut_short() {
        let numbers: &[&[u8]] = &[
            &[0x7f, 0],       // Count, first place.
            &[0x7f, 3, 8, 3], // Size, flags, step, type.
        ];
        assert_eq!(parse_packed(numbers, 99).len(), 99);
    }
}
