//! Applies an object file's relocations to the pieces of its debug sections that are read.
//!
//! The table is larger than the section it patches, and nothing promises that it is sorted. One
//! pass notes the span of offsets in each block of it; a piece then needs only the blocks whose
//! spans meet it. The operations come from each architecture's ELF supplement.

use std::marker::PhantomData;
use std::ops::RangeInclusive;

use object::read::elf::{Crel, CrelIterator};
use object::{Endian, Endianness, elf};

use super::{Class, Elf, RelocationSection, entries, unsupported};
use crate::binary::{Binary, Contents, Relocations};
use crate::model::error::{Cause, Result};
use crate::runtime::counters::{self, Counter};

const ENTRIES_PER_BLOCK: usize = 256;
const BLOCKS_PER_READ: usize = 16;

#[derive(Clone, Copy)]
enum Field {
    Bytes(usize),
    /// Two bytes that must hold all of an address, or it would stand for another.
    ShortAddress,
    /// The low bits of an advance opcode.
    SixBits,
    /// As many bytes as the assembler reserved.
    Uleb128,
}

#[derive(Clone, Copy)]
enum Operation {
    Set,
    Add,
    Subtract,
}

type Classify = fn(elf::RelocationType) -> Option<(Operation, Field)>;

/// The relocations that debug sections use. The rest (thread-local offsets) affect no answer.
fn classifier(machine: elf::Machine) -> Option<Classify> {
    use {Field::*, Operation::*};
    macro_rules! table {
        ($($($name:ident)|+ => $operation:expr, $field:expr;)+) => {
            |kind| match kind { $($(elf::$name)|+ => Some(($operation, $field)),)+ _ => None }
        };
    }
    Some(match machine {
        elf::EM_X86_64 => {
            table! { R_X86_64_32 | R_X86_64_32S => Set, Bytes(4); R_X86_64_64 => Set, Bytes(8); }
        }
        elf::EM_386 => table! { R_386_32 => Set, Bytes(4); },
        elf::EM_AARCH64 => {
            table! { R_AARCH64_ABS32 | R_AARCH64_P32_ABS32 => Set, Bytes(4); R_AARCH64_ABS64 => Set, Bytes(8); }
        }
        elf::EM_ARM => table! { R_ARM_ABS32 | R_ARM_TARGET1 => Set, Bytes(4); },
        elf::EM_PPC => table! { R_PPC_ADDR32 | R_PPC_UADDR32 => Set, Bytes(4); },
        elf::EM_PPC64 => {
            table! { R_PPC64_ADDR32 | R_PPC64_UADDR32 => Set, Bytes(4); R_PPC64_ADDR64 | R_PPC64_UADDR64 => Set, Bytes(8); }
        }
        elf::EM_S390 => table! { R_390_32 => Set, Bytes(4); R_390_64 => Set, Bytes(8); },
        elf::EM_MIPS => table! { R_MIPS_32 => Set, Bytes(4); R_MIPS_64 => Set, Bytes(8); },
        // `object` has no names for R_BPF_64_ABS64 (2) and R_BPF_64_ABS32 (3).
        elf::EM_BPF => |kind| match kind.0 {
            1 | 2 => Some((Set, Bytes(8))),
            3 | 10 => Some((Set, Bytes(4))),
            _ => None,
        },
        elf::EM_SPARC | elf::EM_SPARC32PLUS | elf::EM_SPARCV9 => {
            table! { R_SPARC_32 | R_SPARC_UA32 => Set, Bytes(4); R_SPARC_64 | R_SPARC_UA64 => Set, Bytes(8); }
        }
        elf::EM_HEXAGON => table! { R_HEX_32 => Set, Bytes(4); },
        elf::EM_AVR => table! { R_AVR_16 => Set, ShortAddress; R_AVR_32 => Set, Bytes(4); },
        elf::EM_MSP430 => {
            table! { R_MSP430_16_BYTE => Set, ShortAddress; R_MSP430_32 => Set, Bytes(4); }
        }
        elf::EM_RISCV => table! {
            R_RISCV_SET6 => Set, SixBits; R_RISCV_SUB6 => Subtract, SixBits;
            R_RISCV_SET8 => Set, Bytes(1); R_RISCV_ADD8 => Add, Bytes(1); R_RISCV_SUB8 => Subtract, Bytes(1);
            R_RISCV_SET16 => Set, Bytes(2); R_RISCV_ADD16 => Add, Bytes(2); R_RISCV_SUB16 => Subtract, Bytes(2);
            R_RISCV_32 | R_RISCV_SET32 => Set, Bytes(4); R_RISCV_ADD32 => Add, Bytes(4); R_RISCV_SUB32 => Subtract, Bytes(4);
            R_RISCV_64 => Set, Bytes(8); R_RISCV_ADD64 => Add, Bytes(8); R_RISCV_SUB64 => Subtract, Bytes(8);
            R_RISCV_SET_ULEB128 => Set, Uleb128; R_RISCV_SUB_ULEB128 => Subtract, Uleb128;
        },
        elf::EM_LOONGARCH => table! {
            R_LARCH_ADD6 => Add, SixBits; R_LARCH_SUB6 => Subtract, SixBits;
            R_LARCH_ADD8 => Add, Bytes(1); R_LARCH_SUB8 => Subtract, Bytes(1);
            R_LARCH_ADD16 => Add, Bytes(2); R_LARCH_SUB16 => Subtract, Bytes(2);
            R_LARCH_32 => Set, Bytes(4); R_LARCH_ADD32 => Add, Bytes(4); R_LARCH_SUB32 => Subtract, Bytes(4);
            R_LARCH_64 => Set, Bytes(8); R_LARCH_ADD64 => Add, Bytes(8); R_LARCH_SUB64 => Subtract, Bytes(8);
            R_LARCH_ADD_ULEB128 => Add, Uleb128; R_LARCH_SUB_ULEB128 => Subtract, Uleb128;
        },
        _ => return None,
    })
}

struct RelocationTable<C> {
    entries: Contents,
    /// Without them (`SHT_REL`), the addend is what the field holds.
    has_addends: bool,
    endian: Endianness,
    is_mips64el: bool,
    classify: Classify,
    symbol_values: Vec<u64>,
    block_spans: Vec<RangeInclusive<u64>>,
    class: PhantomData<fn() -> C>,
}

impl<C: Class> Elf<C> {
    pub(super) fn open_relocations(
        &self,
        binary: &Binary,
        section: &RelocationSection,
    ) -> Result<Box<dyn Relocations>> {
        let stored = binary.stored(&binary.sections[section.index])?;
        let (entries, has_addends) = match section.kind {
            elf::SHT_CREL => self.expand(stored.bytes())?,
            kind => (stored, kind == elf::SHT_RELA),
        };
        let mut table = RelocationTable::<C> {
            entries,
            has_addends,
            endian: self.endian,
            is_mips64el: self.is_mips64el && section.kind != elf::SHT_CREL,
            classify: classifier(self.machine).ok_or_else(|| {
                unsupported(format_args!("relocations for {:?}", binary.architecture))
            })?,
            symbol_values: self.symbol_values(binary)?,
            block_spans: Vec::new(),
            class: PhantomData,
        };
        let mut spans = Vec::new();
        table.entries.for_each_piece(table.block_size() * BLOCKS_PER_READ, |_, piece| {
            for block in piece.chunks(table.block_size()) {
                let (mut first, mut last) = (u64::MAX, 0);
                table.for_each_entry(block, |entry| {
                    (first, last) = (first.min(entry.r_offset), last.max(entry.r_offset))
                });
                spans.push(first..=last);
            }
        })?;
        table.block_spans = spans;
        Ok(Box::new(table))
    }

    /// Turns LLVM's compact relocations into ordinary entries, and says whether those have addends.
    fn expand(&self, compact: &[u8]) -> Result<(Contents, bool)> {
        let relocations = CrelIterator::new(compact)?;
        let (has_addends, mut entries) = (relocations.is_rela(), Vec::new());
        for relocation in relocations {
            let Crel { r_offset, r_sym, r_type, r_addend } = relocation?;
            let info = u64::from(r_sym) << if C::is_type_64_sized() { 32 } else { 8 }
                | u64::from(r_type.0);
            for &word in &[r_offset, info, r_addend as u64][..2 + usize::from(has_addends)] {
                match C::is_type_64_sized() {
                    true => entries.extend(self.endian.write_u64(word)),
                    false => entries.extend(self.endian.write_u32(word as u32)),
                }
            }
        }
        Ok((bytes::Bytes::from(entries).into(), has_addends))
    }
}

impl<C: Class> RelocationTable<C> {
    fn block_size(&self) -> usize {
        ENTRIES_PER_BLOCK
            * if self.has_addends { size_of::<C::Rela>() } else { size_of::<C::Rel>() }
    }

    fn for_each_entry(&self, bytes: &[u8], visit: impl FnMut(Crel)) {
        if self.has_addends {
            let convert = |entry| Crel::from_rela(entry, self.endian, self.is_mips64el);
            entries::<C::Rela>(bytes).iter().map(convert).for_each(visit);
        } else {
            entries::<C::Rel>(bytes)
                .iter()
                .map(|entry| Crel::from_rel(entry, self.endian))
                .for_each(visit);
        }
    }

    fn patch(
        &self,
        place: &mut [u8],
        (operation, field): (Operation, Field),
        value: u64,
    ) -> Option<()> {
        let combine = |old: u64| match operation {
            Operation::Set if self.has_addends => value,
            Operation::Set | Operation::Add => old.wrapping_add(value),
            Operation::Subtract => old.wrapping_sub(value),
        };
        match field {
            Field::Bytes(4) => {
                let place = place.first_chunk_mut()?;
                *place = self.endian.write_u32(combine(self.endian.read_u32(*place).into()) as u32);
            }
            Field::Bytes(8) => {
                let place = place.first_chunk_mut()?;
                *place = self.endian.write_u64(combine(self.endian.read_u64(*place)));
            }
            Field::Bytes(2) | Field::ShortAddress => {
                let place = place.first_chunk_mut()?;
                *place = self.endian.write_u16(combine(self.endian.read_u16(*place).into()) as u16);
            }
            Field::Bytes(_) => place[0] = combine(place[0].into()) as u8,
            Field::SixBits => place[0] = place[0] & 0xc0 | combine(place[0].into()) as u8 & 0x3f,
            Field::Uleb128 => {
                let last = place.iter().take(10).position(|byte| byte & 0x80 == 0)?;
                let place = &mut place[..=last];
                let mut new =
                    combine(place.iter().rfold(0, |old, byte| old << 7 | u64::from(byte & 0x7f)));
                for byte in place {
                    *byte = *byte & 0x80 | new as u8 & 0x7f;
                    new >>= 7;
                }
            }
        }
        Some(())
    }
}

impl<C: Class> Relocations for RelocationTable<C> {
    fn apply(&self, offset: u64, piece: &mut [u8]) -> Result<()> {
        let range = offset..offset + piece.len() as u64;
        let mut block = vec![0; self.block_size()];
        let (mut applied, mut outcome) = (0, Ok(()));
        for (index, span) in self.block_spans.iter().enumerate() {
            if *span.end() < range.start || *span.start() >= range.end {
                continue;
            }
            let start = (index * self.block_size()) as u64;
            let block =
                &mut block[..(self.entries.len() - start).min(self.block_size() as u64) as usize];
            self.entries.copy_to(start, block)?;
            self.for_each_entry(block, |entry| {
                let Some(kind) =
                    (self.classify)(entry.r_type).filter(|_| range.contains(&entry.r_offset))
                else {
                    return;
                };
                let Some(symbol) = self.symbol_values.get(entry.r_sym as usize) else {
                    outcome =
                        Err(Cause::damaged("a relocation names a symbol that does not exist"));
                    return;
                };
                let value = symbol.wrapping_add_signed(entry.r_addend);
                if matches!(kind.1, Field::ShortAddress) && value > u16::MAX.into() {
                    outcome = Err(unsupported("16-bit relocations to sections of over 64 KiB"));
                }
                // A field that the end of the piece cuts is one that the reader did not ask for.
                let place = &mut piece[(entry.r_offset - offset) as usize..];
                applied += usize::from(self.patch(place, kind, value).is_some());
            });
        }
        counters::add(Counter::RelocationsApplied, applied);
        outcome
    }
}
