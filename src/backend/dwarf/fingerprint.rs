//! Tells one version of a file's DWARF from another, so that an index is not used beside newer data.

use crate::binary::{Binary, Section};
use crate::model::error::Result;
use crate::runtime::memory::Budget;
use crate::runtime::workers;

/// The sections that answers about code come from, after `.debug_`.
const NAMES: [&str; 10] = [
    "info", "abbrev", "aranges", "line", "str", "line_str", "str_offs", "addr", "ranges",
    "rnglists",
];

const PIECE_SIZE: u64 = 256 << 10;

/// A hash of all those sections. It stays the same when they are compressed, or moved to a
/// separate debug file.
pub(crate) fn fingerprint(holder: &Binary) -> Result<u64> {
    let is_read = |section: &Section| {
        let name = section.debug_name().unwrap_or_default();
        let name = name.strip_suffix(b".dwo").unwrap_or(name);
        // Mach-O has no room for the whole of `str_offsets`.
        let name = name.strip_suffix(b"ets").unwrap_or(name);
        !section.file_range.is_empty() && NAMES.iter().any(|known| known.as_bytes() == name)
    };
    let mut read: Vec<_> = holder.sections.iter().zip(0..).filter(|(it, _)| is_read(it)).collect();
    read.sort_by_key(|(section, _)| section.debug_name());
    // Sections that overlap could make the work quadratic.
    let mut left = holder.contents.len();
    read.retain(|(section, _)| {
        let size = section.file_range.end.saturating_sub(section.file_range.start);
        left.checked_sub(size).map(|rest| left = rest).is_some()
    });

    let hash = |position: usize| {
        let (section, index) = read[position];
        // A damaged section counts as it is stored.
        hash_section(holder, index).or_else(|_| holder.stored(section)?.crc32()).unwrap_or(0)
    };
    let hashes = match holder.contents.has_file() {
        true => workers::map(read.len(), hash),
        false => (0..read.len()).map(hash).collect(),
    };
    Ok(hashes.into_iter().fold(0, |all: u64, hash| all.rotate_left(29) ^ u64::from(hash)))
}

fn hash_section(holder: &Binary, index: usize) -> Result<u32> {
    let section = &holder.sections[index];
    if section.compression.is_none() && !holder.is_relocatable {
        return holder.stored(section)?.crc32();
    }
    let data = holder.section_data(Some(index), &Budget::new(usize::MAX))?;
    // A piece could end within a relocation.
    if holder.is_relocatable {
        return Ok(crc32fast::hash(data.whole()?));
    }
    let mut hasher = crc32fast::Hasher::new();
    for offset in (0..data.size()).step_by(PIECE_SIZE as usize) {
        hasher.update(&data.read(offset, 0, &|_| Ok(PIECE_SIZE.min(data.size() - offset)))?);
    }
    Ok(hasher.finalize())
}
