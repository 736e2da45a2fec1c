//! Runs a line program (DWARF 5, section 6.2) from any row on.
//!
//! gimli parses the header. Its interpreter can only resume at the start of a sequence, which in C
//! is the whole unit; this one resumes anywhere, so that rows need not be stored.

use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use gimli::{DwLne, DwLns, LineProgramHeader, RunTimeEndian, constants as dw};

use super::sections::SectionSlice;
use crate::format::cursor::Cursor;
use crate::model::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProgramRow {
    pub address: u64,
    pub file: u32,
    pub line: u32,
    pub column: u32,
    pub discriminator: u32,
}

impl ProgramRow {
    /// The state at the start of a sequence.
    pub const INITIAL: Self = Self { address: 0, file: 1, line: 1, column: 0, discriminator: 0 };
}

#[derive(Default)]
pub(crate) struct LineProgram {
    opcodes: Bytes,
    /// Where they start in the section.
    pub start: u64,
    operand_counts: Bytes,
    endian: RunTimeEndian,
    instruction_length: u64,
    line_base: i32,
    line_range: u32,
    opcode_base: u8,
}

impl LineProgram {
    /// `header` was parsed from `bytes`, which are at `offset` in the section.
    pub fn new(
        header: &LineProgramHeader<SectionSlice<'_>>,
        bytes: &Bytes,
        offset: u64,
        endian: RunTimeEndian,
    ) -> Self {
        Self {
            opcodes: bytes.slice_ref(header.raw_program_buf().slice()),
            start: offset + (bytes.len() - header.raw_program_buf().slice().len()) as u64,
            operand_counts: bytes.slice_ref(header.standard_opcode_lengths().slice()),
            endian,
            instruction_length: header.minimum_instruction_length().into(),
            line_base: header.line_base().into(),
            line_range: header.line_range().into(),
            opcode_base: header.opcode_base(),
        }
    }

    /// Visits the rows after `row`, whose opcodes end at `offset`. `visit` gets each row, whether
    /// it only ends a sequence, and the offset at which to resume after it.
    #[inline(always)]
    pub fn run(
        &self,
        offset: usize,
        mut row: ProgramRow,
        mut visit: impl FnMut(&ProgramRow, bool, usize) -> ControlFlow<()>,
    ) -> Result<()> {
        let mut cursor = Cursor::new(&self.opcodes, offset as u64, self.endian);
        // Exact for numbers below 256, and much faster than dividing for each row.
        let reciprocal = (1 << 16) / self.line_range.max(1) + 1;
        let advance = |row: &mut ProgramRow, instructions: u64| {
            row.address =
                row.address.wrapping_add(instructions.wrapping_mul(self.instruction_length));
        };
        row.discriminator = 0;
        while !cursor.is_done() {
            let opcode = cursor.u8();
            if let Some(special) = opcode.checked_sub(self.opcode_base).map(u32::from) {
                let instructions = (special * reciprocal) >> 16;
                advance(&mut row, instructions.into());
                row.line = row.line.wrapping_add_signed(
                    self.line_base + (special - instructions * self.line_range) as i32,
                );
            } else if DwLns(opcode) == dw::DW_LNS_set_column {
                row.column = cursor.uleb() as u32;
                continue;
            } else if DwLns(opcode) != dw::DW_LNS_copy {
                match DwLns(opcode) {
                    dw::DW_LNS_advance_pc => advance(&mut row, cursor.uleb()),
                    dw::DW_LNS_advance_line => {
                        row.line = row.line.wrapping_add(cursor.sleb() as u32)
                    }
                    dw::DW_LNS_set_file => row.file = cursor.uleb() as u32,
                    dw::DW_LNS_const_add_pc => advance(
                        &mut row,
                        ((u32::from(255 - self.opcode_base) * reciprocal) >> 16).into(),
                    ),
                    dw::DW_LNS_fixed_advance_pc => {
                        row.address = row.address.wrapping_add(cursor.u16().into())
                    }
                    dw::DW_LNS_negate_stmt => {}
                    DwLns(0) => {
                        let length = cursor.uleb();
                        let mut operands = Cursor::new(cursor.take(length), 0, self.endian);
                        match DwLne(operands.u8()) {
                            dw::DW_LNE_set_discriminator => {
                                row.discriminator = operands.uleb() as u32
                            }
                            dw::DW_LNE_set_address => {
                                row.address = operands.uint((length - 1).min(8) as u8)
                            }
                            dw::DW_LNE_end_sequence => {
                                if visit(&row, true, cursor.position()).is_break() {
                                    return Ok(());
                                }
                                row = ProgramRow::INITIAL;
                            }
                            _ => {}
                        }
                    }
                    _ => {
                        for _ in 0..self.operand_counts[usize::from(opcode) - 1] {
                            cursor.uleb();
                        }
                    }
                }
                continue;
            }
            if visit(&row, false, cursor.position()).is_break() {
                return Ok(());
            }
            row.discriminator = 0;
        }
        cursor.check()
    }

    /// Drops all opcodes but those in `ranges`, which then follow each other.
    pub fn keep_only(&mut self, ranges: impl Iterator<Item = Range<usize>>) {
        self.opcodes = ranges.map(|range| &self.opcodes[range]).collect::<Vec<_>>().concat().into();
        self.operand_counts = Bytes::copy_from_slice(&self.operand_counts);
    }

    pub fn memory(&self) -> usize {
        self.opcodes.len()
    }
}
