//! The stubs of the procedure linkage table (PLT), which have no symbols.
//!
//! A stub jumps through a slot of the global offset table, and the relocation of that slot names
//! the function. Linkers differ in the size, order and padding of their stubs, so the instructions
//! are decoded at every place where one could start, and count if their slot has a relocation.

use foldhash::HashMap;
use object::read::elf::{Crel, ElfFile, SectionHeader, Sym};
use object::{Architecture, Endianness, SymbolIndex, elf};

use super::Class;
use crate::binary::{Binary, Section, Stub};
use crate::model::error::Result;

/// lld's stubs for retpolines are the longest.
const LONGEST_STUB: u64 = 32;

/// What a stub says about the function that it leads to.
enum StubTarget {
    Slot(u64),
    /// The offset of its relocation in `.rel.plt`, or its number in `.rela.plt`.
    Relocation(u32),
}

pub(super) fn read<C: Class>(binary: &Binary) -> Result<Vec<Stub>> {
    let Some((alignment, decode)) = decoder(binary.architecture) else {
        return Ok(Vec::new());
    };
    let file = ElfFile::<C>::parse(&binary.contents.bytes()[..])?;
    let got = [".got.plt", ".got"].into_iter().find_map(|name| binary.find_section(name));
    let got = got.map_or(0, |got| binary.sections[got].address);
    let mask = u64::MAX >> (64 - 8 * u32::from(binary.address_size));
    let slots_in_order = lazy_slots(&file, binary);

    let mut found = Vec::new();
    for section in binary.sections.iter().filter(|section| section.holds_stubs()) {
        let code = binary.stored(section)?;
        let (mut offset, code) = (0, code.bytes());
        while offset < code.len() {
            let address = section.address.wrapping_add(offset as u64);
            let decoded = decode(&code[offset..], address, got);
            let slot = match decoded {
                Some((StubTarget::Slot(slot), _)) => Some(slot & mask),
                Some((StubTarget::Relocation(at), _)) => {
                    let step = if binary.architecture == Architecture::I386 { 8 } else { 1 };
                    slots_in_order.get(at as usize / step).copied()
                }
                None => None,
            };
            found.extend(slot.map(|slot| (section, address, slot)));
            offset += decoded.map_or(1, |(_, length)| length).next_multiple_of(alignment);
        }
    }

    let names = name_slots(&file, binary, found.iter().map(|&(.., slot)| slot));
    found.retain(|(.., slot)| names[slot].is_some());
    let mut stubs = Vec::new();
    for in_section in found.chunk_by(|a, b| std::ptr::eq(a.0, b.0)) {
        // The last is as long as the one before it. Code for thread-local variables may follow it.
        let mut size = LONGEST_STUB;
        for (position, &(section, address, slot)) in in_section.iter().enumerate() {
            let left = section.size.saturating_sub(address.wrapping_sub(section.address));
            size = in_section.get(position + 1).map_or(size, |next| next.1.wrapping_sub(address));
            size = size.min(LONGEST_STUB).min(left);
            stubs.push(Stub::new(names[&slot].unwrap_or_default(), address, size));
        }
    }
    Ok(stubs)
}

fn relocations<'a, C: Class>(
    file: &ElfFile<'a, C>,
    header: &C::SectionHeader,
) -> impl Iterator<Item = Crel> + use<'a, C> {
    let (endian, data) = (file.endian(), file.data());
    let rel = header.rel(endian, data).ok().flatten().map_or(&[][..], |(entries, _)| entries);
    let rela = header.rela(endian, data).ok().flatten().map_or(&[][..], |(entries, _)| entries);
    let rel = rel.iter().map(move |entry| Crel::from_rel(entry, endian));
    rel.chain(rela.iter().map(move |entry| Crel::from_rela(entry, endian, false)))
}

/// The slots that are filled on first use, in the order of their relocations.
fn lazy_slots<C: Class>(file: &ElfFile<'_, C>, binary: &Binary) -> Vec<u64> {
    let index = [".rela.plt", ".rel.plt"].into_iter().find_map(|name| binary.find_section(name));
    let table = file.elf_section_table();
    let header = index.and_then(|index| table.section(object::SectionIndex(index)).ok());
    header.into_iter().flat_map(|header| relocations(file, header)).map(|it| it.r_offset).collect()
}

/// The function that each of `slots` is filled with.
fn name_slots<'a, C: Class>(
    file: &ElfFile<'a, C>,
    binary: &Binary,
    slots: impl Iterator<Item = u64>,
) -> HashMap<u64, Option<&'a [u8]>> {
    let (endian, exports) = (file.endian(), file.elf_dynamic_symbol_table());
    let mut names: HashMap<_, _> = slots.map(|slot| (slot, None)).collect();
    let mut indirect = None;
    let is_loaded = |header: &&C::SectionHeader| header.sh_flags(endian).contains(elf::SHF_ALLOC);
    // Sections that overlap could make the work quadratic.
    let all = file.elf_section_table().iter().filter(is_loaded);
    let all = all.flat_map(|header| relocations(file, header)).take(file.data().len() / 8);
    for relocation in all {
        let Some(name) = names.get_mut(&relocation.r_offset) else { continue };
        let found = match relocation.r_sym {
            // The slot gets what a resolver returns, and an `STT_GNU_IFUNC` symbol names that.
            0 => resolver(&relocation, binary).and_then(|resolver| {
                indirect.get_or_insert_with(|| indirect_functions(file)).get(&resolver).copied()
            }),
            index => (exports.symbol(SymbolIndex(index as usize)).ok())
                .and_then(|symbol| exports.symbol_name(endian, symbol).ok()),
        };
        *name = found.filter(|name| !name.is_empty());
    }
    names
}

/// Without addends in the relocations, the slot holds the address.
fn resolver(relocation: &Crel, binary: &Binary) -> Option<u64> {
    if relocation.r_addend != 0 || binary.address_size != 4 {
        return Some(relocation.r_addend as u64);
    }
    let holds_it = |section: &&Section| section.contains(relocation.r_offset);
    let got = [".got.plt", ".got"].into_iter().filter_map(|name| binary.find_section(name));
    let section = got.map(|index| &binary.sections[index]).find(holds_it)?;
    let word = binary.stored(section).ok()?.slice(relocation.r_offset - section.address, 4).ok()?;
    Some(gimli::Endianity::read_u32(binary.endian, word.bytes()).into())
}

/// Of aliases, the shortest exported name: `strlen`, not `__strlen`.
fn indirect_functions<'a, C: Class>(file: &ElfFile<'a, C>) -> HashMap<u64, &'a [u8]> {
    let endian: Endianness = file.endian();
    let mut functions = Vec::new();
    for (table, rank) in [(file.elf_dynamic_symbol_table(), 0), (file.elf_symbol_table(), 1)] {
        for symbol in table.iter().filter(|symbol| symbol.st_type() == elf::STT_GNU_IFUNC) {
            let name = table.symbol_name(endian, symbol).unwrap_or_default();
            functions.push((rank, symbol.st_bind() == elf::STB_WEAK, name, symbol));
        }
    }
    functions.sort_by_key(|&(rank, is_weak, name, _)| {
        std::cmp::Reverse((rank, name.starts_with(b"_"), is_weak, name.len(), name))
    });
    functions.into_iter().map(|(.., name, symbol)| (symbol.st_value(endian).into(), name)).collect()
}

/// Takes the code from a stub's start, its address and that of the global offset table. Gives the
/// target, and how many bytes it read.
type Decode = fn(&[u8], u64, u64) -> Option<(StubTarget, usize)>;

/// With the alignment of stubs.
fn decoder(architecture: Architecture) -> Option<(usize, Decode)> {
    Some(match architecture {
        Architecture::X86_64 | Architecture::X86_64_X32 => {
            (8, |code, address, _| x86(code, address, None))
        }
        Architecture::I386 => (8, |code, address, got| x86(code, address, Some(got))),
        Architecture::Arm => (4, |code, address, _| arm(code, address)),
        Architecture::Aarch64 | Architecture::Aarch64_Ilp32 => {
            (4, |code, address, _| aarch64(code, address))
        }
        Architecture::Riscv32 | Architecture::Riscv64 => {
            (4, |code, address, _| riscv(code, address))
        }
        _ => return None,
    })
}

/// Little-endian word number `index`. Only the oldest Arm systems store instructions otherwise.
fn word(code: &[u8], index: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*code.get(4 * index..)?.first_chunk()?))
}

fn add(address: u64, distance: u32) -> u64 {
    address.wrapping_add_signed(distance.cast_signed().into())
}

/// `got` is given for 32-bit code, which has no addressing from the instruction pointer.
fn x86(code: &[u8], address: u64, got: Option<u64>) -> Option<(StubTarget, usize)> {
    let rest = match code {
        // endbr; push: the lazy half of a stub whose other half is in `.plt.sec`.
        [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, 0x68, number @ ..] => {
            return Some((StubTarget::Relocation(word(number, 0)?), 9));
        }
        [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, rest @ ..] => rest,
        _ => code,
    };
    let rest = match rest {
        // mold first puts the number of the relocation in r11d or ecx.
        [0x41, 0xbb, _, _, _, _, rest @ ..] | [0xb9, _, _, _, _, rest @ ..] => rest,
        [0xf2, rest @ ..] => rest, // bnd
        _ => rest,
    };
    let end = |operand: &[u8]| code.len() - operand.len() + 4;
    let (base, operand) = match (rest, got) {
        // jmp *slot(%rip), or the mov to r11 of a retpoline
        ([0xff, 0x25, operand @ ..] | [0x4c, 0x8b, 0x1d, operand @ ..], None) => {
            (address.wrapping_add(end(operand) as u64), operand)
        }
        ([0xff, 0x25, operand @ ..], Some(_)) => (0, operand), // jmp *slot
        ([0xff, 0xa3, operand @ ..], Some(got)) => (got, operand), // jmp *slot(%ebx)
        _ => return None,
    };
    Some((StubTarget::Slot(add(base, word(operand, 0)?)), end(operand)))
}

fn arm(code: &[u8], address: u64) -> Option<(StubTarget, usize)> {
    // A caller in Thumb code may enter through `bx pc` and two bytes of padding.
    let skipped = if code.starts_with(&[0x78, 0x47]) { 4 } else { 0 };
    let (code, address) = (code.get(skipped..)?, address.wrapping_add(skipped as u64));
    let (first, second) = (word(code, 0)?, word(code, 1)?);
    let (slot, words) = if first & !0xfff == 0xe28f_c000 {
        // add ip, pc, #a; add ip, ip, #b, once or twice; ldr pc, [ip, #c]!
        let rotated = |word: u32| (word & 0xff).rotate_right(2 * (word >> 8 & 0xf));
        let is_add =
            |&index: &usize| word(code, index).is_some_and(|it| it & !0xfff == 0xe28c_c000);
        let count = 1 + (1..3).take_while(is_add).count();
        let load = word(code, count).filter(|load| load & !0xfff == 0xe5bc_f000)?;
        let added = (0..count).filter_map(|index| word(code, index)).map(rotated);
        (added.fold(add(address, 8 + (load & 0xfff)), add), count + 1)
    } else if (first, second) == (0xe59f_c004, 0xe08c_c00f) {
        // ldr ip, [pc, #4]; add ip, ip, pc; ldr pc, [ip]; the distance
        (add(address.wrapping_add(12), word(code, 3)?), 4)
    } else if (first & 0x8f00_fbf0, second & 0x8f00_fbf0) == (0x0c00_f240, 0x0c00_f2c0) {
        // In Thumb: movw ip, #low; movt ip, #high; add ip, pc; ldr pc, [ip]
        let half = |word: u32| {
            (word & 0xf) << 12 | (word >> 10 & 1) << 11 | (word >> 28 & 7) << 8 | word >> 16 & 0xff
        };
        (add(address.wrapping_add(12), half(second) << 16 | half(first)), 3)
    } else {
        return None;
    };
    Some((StubTarget::Slot(slot), skipped + 4 * words))
}

/// Perhaps `bti c`; then `adrp x16, page; ldr x17, [x16, #offset]`.
fn aarch64(code: &[u8], address: u64) -> Option<(StubTarget, usize)> {
    let first = usize::from(word(code, 0)? == 0xd503_245f);
    let adrp = word(code, first).filter(|word| word & 0x9f00_001f == 0x9000_0010)?;
    let load = word(code, first + 1).filter(|word| word & 0xbfc0_03ff == 0xb940_0211)?;
    let pages = (((adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3) << 11).cast_signed() >> 11;
    let page = (address.wrapping_add(4 * first as u64) & !0xfff)
        .wrapping_add_signed(i64::from(pages) << 12);
    let offset = (load >> 10 & 0xfff) << (load >> 30);
    Some((StubTarget::Slot(add(page, offset)), 4 * (first + 2)))
}

/// `auipc t3, high; ld t3, low(t3)`, or `lw`.
fn riscv(code: &[u8], address: u64) -> Option<(StubTarget, usize)> {
    let high = word(code, 0).filter(|word| word & 0xfff == 0xe17)? & !0xfff;
    let low = word(code, 1).filter(|word| word & 0xf_efff == 0xe_2e03)?.cast_signed() >> 20;
    Some((StubTarget::Slot(add(add(address, high), low.cast_unsigned())), 8))
}
