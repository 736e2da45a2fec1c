//! Tables of each version, built field by field, for tests and for fuzzing.

use gimli::RunTimeEndian;

#[cfg(fuzzing)]
use super::table::VERSIONS;
use super::*;

pub(super) const TEXT: u64 = 0x1000;
pub(super) const TABLE: u64 = 0x8000;
pub(super) const MODULE: u64 = 0x9000;

/// Where the parts are, from the start of the table.
const FUNCTIONS: u64 = 0x60;
const RECORD: u64 = 0xa0;
const NAMES: u64 = 0x140;
const UNIT_FILES: u64 = 0x160;
const FILE_NAMES: u64 = 0x180;
const RUNS: u64 = 0x1a0;
const CALLS: u64 = 0x1e0;

struct SampleWriter {
    bytes: Vec<u8>,
    endian: RunTimeEndian,
    pointer_size: usize,
}

impl SampleWriter {
    fn at(&mut self, offset: u64) -> &mut Self {
        assert!(self.bytes.len() <= offset as usize);
        self.bytes.resize(offset as usize, 0);
        self
    }

    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend(bytes);
        self
    }

    fn numbers(&mut self, size: usize, numbers: &[u64]) -> &mut Self {
        for number in numbers {
            match self.endian {
                RunTimeEndian::Little => self.bytes(&number.to_le_bytes()[..size]),
                RunTimeEndian::Big => self.bytes(&number.to_be_bytes()[8 - size..]),
            };
        }
        self
    }

    fn words(&mut self, words: &[u64]) -> &mut Self {
        self.numbers(self.pointer_size, words)
    }
}

/// `main.f` has 16 bytes of code and 16 of padding. Bytes 0 to 8 are at a.go:10, bytes 8 to 12 at
/// b.go:3 in an inlined `main.g`, and bytes 12 to 16, which stand for that call, at a.go:11.
pub(super) fn build(
    magic: u32,
    version: TableVersion,
    endian: RunTimeEndian,
    pointer_size: usize,
) -> Vec<u8> {
    let mut out = SampleWriter { bytes: Vec::new(), endian, pointer_size };
    // The first version counts every offset from the start of the table.
    let within = |part, offset| {
        if version == TableVersion::Go1_2 { part + offset } else { offset }
    };
    let parts = [NAMES, UNIT_FILES, FILE_NAMES, RUNS, FUNCTIONS];
    out.numbers(4, &[magic.into()]).bytes(&[0, 0, 4, pointer_size as u8]).words(&[1]);
    match version {
        TableVersion::Go1_2 => out.words(&[TEXT, RECORD, TEXT + 32]).numbers(4, &[UNIT_FILES]),
        TableVersion::Go1_16 => out.words(&[2]).words(&parts).at(FUNCTIONS).words(&[
            TEXT,
            RECORD - FUNCTIONS,
            TEXT + 32,
        ]),
        _ => out
            .words(&[2, TEXT])
            .words(&parts)
            .at(FUNCTIONS)
            .numbers(4, &[0, RECORD - FUNCTIONS, 32]),
    };

    let is_relative = version >= TableVersion::Go1_18;
    if is_relative {
        out.at(RECORD).numbers(4, &[0])
    } else {
        out.at(RECORD).words(&[TEXT])
    };
    // Name, arguments, deferred return, stack table, file table, line table, number of extra tables.
    out.numbers(4, &[within(NAMES, 0), 0, 0, 0, within(RUNS, 1), within(RUNS, 8), 3]);
    let first_file_and_start_line: &[u64] = match version {
        TableVersion::Go1_2 => &[],
        TableVersion::Go1_20 => &[0, 9],
        _ => &[0],
    };
    out.numbers(4, first_file_and_start_line)
        .bytes(&[0, 0, 0, 5])
        .numbers(4, &[0, 0, within(RUNS, 15)]);
    let aligned = out.bytes.len().next_multiple_of(pointer_size) as u64;
    match version {
        TableVersion::Go1_2 => out.at(aligned).words(&[0, 0, 0, 0, TABLE + CALLS]),
        TableVersion::Go1_16 => out.at(aligned).words(&[0, 0, 0, TABLE + CALLS, 0]),
        _ => out.numbers(4, &[!0, !0, !0, 8, !0]),
    };

    out.at(NAMES).bytes(b"main.f\0main.g\0");
    out.at(UNIT_FILES).numbers(4, &[3, within(FILE_NAMES, 0), within(FILE_NAMES, 5)]);
    out.at(FILE_NAMES).bytes(b"a.go\0b.go\0");
    out.at(RUNS + 1).bytes(&[4, 2, 2, 1, 1, 1, 0]); // Files 1, 2, 1.
    out.bytes(&[22, 2, 13, 1, 16, 1, 0]); // Lines 10, 3, 11.
    out.bytes(&[0, 2, 2, 1, 1, 1, 0]); // Inlined calls -1, 0, -1.
    match version {
        // Kind, name, caller, start line.
        TableVersion::Go1_20 => out.at(CALLS).numbers(4, &[0, 7, 12, 2]),
        // Parent and kind, file, line, name, caller.
        _ => out.at(CALLS).numbers(4, &[0, 1, 11, within(NAMES, 7), 12]),
    };

    // After the header come the names or, in the first version, two sizes and the functions.
    let module = match version {
        TableVersion::Go1_2 => [TABLE, 0, 0, TABLE + 8 + pointer_size as u64],
        _ => [TABLE, TABLE + NAMES, 0, 0],
    };
    out.at(MODULE - TABLE).words(&[0]).words(&module).words(&[0; 16]).words(&[
        TEXT,
        TEXT + 32,
        TEXT,
    ]);
    out.words(&vec![0; if version == TableVersion::Go1_20 { 17 } else { 15 }])
        .words(&[TABLE + CALLS - 8]);
    out.bytes
}

pub(super) fn parse(bytes: Vec<u8>, endian: RunTimeEndian, pointer_size: usize) -> Result<Go> {
    let image = GoImage::new(vec![(TABLE, bytes.into())], endian, pointer_size as u8);
    FunctionTable::parse(&image, TABLE, &[MODULE]).map(|table| Go {
        image,
        table,
        names: OnceLock::new(),
    })
}

/// One of the tables, with the bits flipped that are set in `changes`.
#[cfg(fuzzing)]
pub(crate) fn changed(choice: usize, changes: &[u8]) -> Result<Go> {
    let (magic, version) = VERSIONS[choice / 2 % VERSIONS.len()];
    let (endian, size) = [(RunTimeEndian::Little, 8), (RunTimeEndian::Big, 4)][choice % 2];
    let mut bytes = build(magic, version, endian, size);
    let (table, module) = bytes.split_at_mut((MODULE - TABLE) as usize);
    let used = table[..CALLS as usize + 0x80].iter_mut().chain(module);
    used.zip(changes).for_each(|(byte, change)| *byte ^= change);
    parse(bytes, endian, size)
}
