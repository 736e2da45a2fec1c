//! The loaded segments, as they are in the file that runs.

use object::elf;
use object::read::elf::ProgramHeader;

use crate::binary::Segment;

/// `objcopy --only-keep-debug` keeps each segment's address, size and alignment, but not its place
/// in the program's file. Linkers put a segment at the first offset after the one before that is
/// aligned as its address is, so the places can be worked out again.
pub(super) fn read<H: ProgramHeader>(headers: &[H], endian: H::Endian) -> Vec<Segment> {
    let loaded = headers.iter().filter(|header| header.p_type(endian) == elf::PT_LOAD);
    let stated = |header: &H| Segment {
        address: header.p_vaddr(endian).into(),
        file_offset: header.p_offset(endian).into(),
        file_size: header.p_filesz(endian).into(),
        is_executable: header.p_flags(endian).contains(elf::PF_X),
    };
    let has_lost_code = |header: &H| {
        stated(header).is_executable
            && header.p_filesz(endian).into() < header.p_memsz(endian).into()
    };
    let is_debug_file = loaded
        .clone()
        .any(|header| has_lost_code(header) && !header.p_flags(endian).contains(elf::PF_W));
    // Firmware and kernels do not load the file's header, and then nothing shows where they start.
    let first = loaded.clone().map(stated).next();
    if !is_debug_file || first.is_none_or(|first| first.file_offset != 0 || first.file_size == 0) {
        return loaded.map(stated).collect();
    }
    let mut end = 0u64;
    let restored = |header: &H| {
        let segment = stated(header);
        let padding = segment.address.wrapping_sub(end) % header.p_align(endian).into().max(1);
        let (file_offset, file_size) = (end.wrapping_add(padding), header.p_memsz(endian).into());
        end = file_offset.wrapping_add(file_size);
        Segment { file_offset, file_size, ..segment }
    };
    loaded.map(restored).collect()
}
