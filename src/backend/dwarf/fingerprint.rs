//! Tells one version of a file's DWARF from another, so that an index is not used beside newer data.

use crate::binary::{Binary, Format};
use crate::model::error::Result;

/// How much of each end of a section goes into a fingerprint, when a build ID vouches for the rest.
const SAMPLE_SIZE: u64 = 16 << 10;

pub(crate) fn fingerprint(holder: &Binary) -> Result<u64> {
    let is_sampled = holder.format == Format::ELF && !holder.build_id.is_empty();
    let (mut hasher, mut total) = (crc32fast::Hasher::new(), 0u64);
    for section in [".debug_info", ".debug_line", ".debug_str", ".debug_line_str"]
        .into_iter()
        .filter_map(|name| holder.find_stored(name))
    {
        let size = section.len();
        let samples = if is_sampled && size > 2 * SAMPLE_SIZE {
            vec![(0, SAMPLE_SIZE), (size - SAMPLE_SIZE, SAMPLE_SIZE)]
        } else {
            vec![(0, size)]
        };
        for (offset, size) in samples {
            section
                .slice(offset, size)?
                .for_each_piece(128 << 10, |_, piece| hasher.update(piece))?;
        }
        total = total.wrapping_add(size);
    }
    Ok(total << 32 | u64::from(hasher.finalize()))
}
