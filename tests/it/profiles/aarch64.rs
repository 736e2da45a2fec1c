//! Stack copies from AArch64. No recording can be made under an emulator, so the registers and the
//! stack are those of a core.

use std::fs;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSegment, elf};

use super::profile;
use super::written::{PerfPipe, build_id_of};
use crate::support::{Sandbox, fixture};

/// x0 to x30, sp and pc, in perf's order and in that of a core.
const REGISTERS: usize = 33;

/// Of `pr_reg` in `NT_PRSTATUS`.
const REGISTERS_OFFSET: usize = 112;

fn recording_of(core: &str) -> Vec<u8> {
    let packed = fs::read(fixture(&format!("cores/{core}.core.zst"))).unwrap();
    let bytes = zstd::decode_all(&packed[..]).unwrap();
    let core = ElfFile64::<LittleEndian>::parse(&*bytes).unwrap();
    let headers = core.elf_program_headers().iter();
    let mut notes = headers.filter_map(|it| it.notes(LittleEndian, &*bytes).unwrap()).flatten();
    let status = notes.find(|it| it.as_ref().unwrap().n_type(LittleEndian) == elf::NT_PRSTATUS);
    let registers = &status.unwrap().unwrap().desc()[REGISTERS_OFFSET..][..8 * REGISTERS];
    let [sp, pc] = [31, 32].map(|it| u64::from_le_bytes(registers.as_chunks().0[it]));
    let stack = core.segments().find(|it| sp.wrapping_sub(it.address()) < it.size()).unwrap();
    let stack = &stack.data().unwrap()[(sp - stack.address()) as usize..];

    let program = fixture("cores/bin/aarch64");
    let program_bytes = fs::read(&program).unwrap();
    let file = object::File::parse(&*program_bytes).unwrap();
    let code = file.section_by_name(".text").unwrap();
    let (offset, size) = code.file_range().unwrap();
    let place = [code.address() - offset, (offset + size).next_multiple_of(4096), 0];

    let mut pipe = PerfPipe::with_registers((1 << REGISTERS) - 1);
    pipe.name(7, 7, "app", true);
    pipe.map(7, place, program.to_str().unwrap(), &build_id_of(&program));
    pipe.stack_copy(7, pc, registers, &stack[..stack.len().min(16 << 10)]);
    pipe.bytes
}

#[test]
fn a_stack_with_signed_return_addresses_is_unwound_to_its_end() {
    let folded = profile(&Sandbox::new(), "").stdin(recording_of("aarch64-segv")).succeeds();
    assert_eq!(folded, "app;_start;enter;main;order;checkout;total_of 1\n");
}
