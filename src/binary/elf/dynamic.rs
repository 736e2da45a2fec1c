//! Finds the exported symbols of a file without section headers, as the dynamic linker does.

use object::read::elf::{Dyn, GnuHashTable, HashTable, ProgramHeader};
use object::{Endianness, elf};

use super::{Class, entries};
use crate::binary::{Contents, Segment};

/// The symbol table and its strings.
pub(super) fn find_symbols<C: Class>(
    contents: &Contents,
    headers: &[C::ProgramHeader],
    segments: &[Segment],
    endian: Endianness,
) -> Option<(Contents, Contents)> {
    let (offset, size) =
        headers.iter().find(|header| header.p_type(endian) == elf::PT_DYNAMIC)?.file_range(endian);
    let table = contents.slice(offset, size).ok()?;
    let value = |tag| {
        let all = entries::<C::Dyn>(table.bytes()).iter();
        let mut used = all.take_while(|entry| entry.tag(endian) != elf::DT_NULL);
        Some(used.find(|entry| entry.tag(endian) == tag)?.val(endian))
    };
    // From the address that `tag` gives to the end of its segment.
    let data = |tag| {
        let address = value(tag)?;
        segments.iter().find_map(|segment| {
            let skipped = address.checked_sub(segment.address)?;
            let left = segment.file_size.checked_sub(skipped).filter(|&left| left > 0)?;
            contents.slice(segment.file_offset.checked_add(skipped)?, left).ok()
        })
    };
    // Nothing states the number of symbols, but a hash table has an entry for each.
    let count = match data(elf::DT_HASH) {
        Some(hash) => HashTable::<C>::parse(endian, hash.bytes()).ok()?.symbol_table_length(),
        None => GnuHashTable::<C>::parse(endian, data(elf::DT_GNU_HASH)?.bytes())
            .ok()?
            .symbol_table_length(endian)?,
    };
    let symbols = data(elf::DT_SYMTAB)?.slice(0, u64::from(count) * size_of::<C::Sym>() as u64);
    Some((symbols.ok()?, data(elf::DT_STRTAB)?.slice(0, value(elf::DT_STRSZ)?).ok()?))
}
