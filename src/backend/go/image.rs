//! A Go program's data as the run time would see it, read by address.

use std::sync::OnceLock;

use bytes::Bytes;
use gimli::{Endianity, RunTimeEndian};

use super::relocations;
use crate::binary::{Binary, Format, SectionKind};

/// The bits of a Mach-O chained fix-up that hold its target.
const FIX_UP_TARGET: u64 = (1 << 36) - 1;

pub(super) struct GoImage {
    /// Each loaded data section, with its address.
    pub sections: Vec<(u64, Bytes)>,
    pub endian: RunTimeEndian,
    pub pointer_size: u64,
    /// In Mach-O, what a pointer is relative to if it is too small to be an address.
    fix_up_base: Option<u64>,
    /// `.rela.dyn`: lld leaves the pointers of a position-independent program zero in the file.
    relocations: Bytes,
    file_size: usize,
    relocated: OnceLock<Vec<(u64, u64)>>,
}

impl GoImage {
    pub fn new(sections: Vec<(u64, Bytes)>, endian: RunTimeEndian, pointer_size: u8) -> Self {
        let pointer_size = pointer_size.into();
        Self {
            sections,
            endian,
            pointer_size,
            fix_up_base: None,
            relocations: Bytes::new(),
            file_size: 0,
            relocated: OnceLock::new(),
        }
    }

    pub fn of(binary: &Binary) -> Self {
        let sections = (binary.sections.iter().filter(|section| section.kind == SectionKind::Data))
            .filter_map(|section| {
                Some((section.address, binary.stored(section).ok()?.bytes().clone()))
            })
            .collect();
        Self {
            fix_up_base: (binary.format == Format::MACH_O).then_some(binary.base_address),
            relocations: binary.find_stored(".rela.dyn").unwrap_or_default().bytes().clone(),
            file_size: binary.contents.bytes().len(),
            ..Self::new(sections, binary.endian, binary.address_size)
        }
    }

    pub fn crc32(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        self.sections.iter().for_each(|(_, bytes)| hasher.update(bytes));
        hasher.finalize()
    }

    /// The bytes from `address` to the end of its section.
    pub fn bytes(&self, address: u64) -> Option<&[u8]> {
        self.sections.iter().find_map(|(start, bytes)| {
            let rest = bytes.get(usize::try_from(address.checked_sub(*start)?).ok()?..)?;
            (!rest.is_empty()).then_some(rest)
        })
    }

    /// The element `index` of an array of 32-bit numbers.
    pub fn u32(&self, array: u64, index: u64) -> Option<u32> {
        Some(self.endian.read_u32(self.bytes(element(array, index, 4)?)?.get(..4)?))
    }

    /// The element `index` of an array of numbers as wide as a pointer.
    pub fn word(&self, array: u64, index: u64) -> Option<u64> {
        let bytes = self.bytes(element(array, index, self.pointer_size)?)?;
        Some(self.decode(bytes.get(..self.pointer_size as usize)?))
    }

    /// The element `index` of an array of pointers.
    pub fn pointer(&self, array: u64, index: u64) -> Option<u64> {
        Some(self.resolve(element(array, index, self.pointer_size)?, self.word(array, index)?))
    }

    /// Each word of the section at `start`: its address, and where it points if it is a pointer.
    pub fn pointers(&self, start: u64) -> impl Iterator<Item = (u64, u64)> {
        let words = self.bytes(start).unwrap_or_default().chunks_exact(self.pointer_size as usize);
        words.enumerate().filter_map(move |(index, word)| {
            let address = element(start, index as u64, self.pointer_size)?;
            Some((address, self.resolve(address, self.decode(word))))
        })
    }

    fn decode(&self, word: &[u8]) -> u64 {
        if word.len() == 8 { self.endian.read_u64(word) } else { self.endian.read_u32(word).into() }
    }

    fn resolve(&self, address: u64, stored: u64) -> u64 {
        match self.fix_up_base {
            Some(base) if stored != 0 => match stored & FIX_UP_TARGET {
                offset if offset < base => base.wrapping_add(offset),
                target => target,
            },
            _ if stored == 0 => {
                let relocated = self.relocated.get_or_init(|| self.read_relocations());
                relocated
                    .binary_search_by_key(&address, |&(place, _)| place)
                    .map_or(0, |at| relocated[at].1)
            }
            _ => stored,
        }
    }

    fn read_relocations(&self) -> Vec<(u64, u64)> {
        let most = self.file_size / self.pointer_size as usize;
        relocations::parse(&self.relocations, self.endian, self.pointer_size as u8, most)
    }
}

pub(super) fn element(array: u64, index: u64, size: u64) -> Option<u64> {
    array.checked_add(index.checked_mul(size)?)
}
