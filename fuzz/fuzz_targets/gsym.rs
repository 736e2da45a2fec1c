//! GSYM files and indexes. An index gets its checksums back after each mutation.

#![no_main]

use quicksym::fuzzing;

// As `docs/index-format.md` has them.
const FOOTER_SIZE: usize = 152;
const CHECKSUMS_EXTENT: usize = 112;
const FOOTER_CHECKSUM: usize = 136;
const PAGE_SIZE: usize = 4096;

libfuzzer_sys::fuzz_target!(init: quicksym_fuzz::start(), |file: &[u8]| {
    fuzzing::gsym(file);
    (0..4).for_each(|task| fuzzing::binary(task, &[("input", file)]));
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    if seed % 16 == 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, most);
    }
    quicksym_fuzz::mutate_within(data, 0..size, seed.rotate_right(4));
    if data[..size].ends_with(b"QUICKSYM") {
        seal(&mut data[..size]);
    }
    size
});

fn seal(index: &mut [u8]) -> Option<()> {
    let (body, footer) = index.split_last_chunk_mut::<FOOTER_SIZE>()?;
    let checksum = crc32fast::hash(&footer[..FOOTER_CHECKSUM]);
    footer[FOOTER_CHECKSUM..][..4].copy_from_slice(&checksum.to_le_bytes());
    let end = u64::from_le_bytes(*footer[CHECKSUMS_EXTENT..].first_chunk()?);
    let (pages, checksums) = body.split_at_mut_checked(end.try_into().ok()?)?;
    for (page, checksum) in pages.chunks(PAGE_SIZE).zip(checksums.chunks_exact_mut(4)) {
        checksum.copy_from_slice(&crc32fast::hash(page).to_le_bytes());
    }
    Some(())
}
