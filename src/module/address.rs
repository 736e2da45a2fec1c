//! The ways to name a place in a module: by address, section offset, file offset or symbol.

use super::Module;
use crate::binary::{Section, SectionKind};
use crate::error::{Cause, Error};

/// A place in one module, as its backends count. In a linked file it is the link-time address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address(pub(super) u64);

impl Address {
    /// What sections and segments are placed by.
    pub fn get(self) -> u64 {
        self.0
    }

    pub fn shifted(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }
}

/// A symbol found by name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct NamedSymbol {
    pub start: Address,
    /// `start` as it is printed.
    pub address: u64,
    /// 0 if unknown.
    pub size: u64,
    pub is_code: bool,
    section: (u64, u64),
}

impl NamedSymbol {
    /// The place `offset` bytes on, or back if it wraps, as long as that is in the same section.
    pub fn at(&self, offset: u64) -> Option<Address> {
        let address = self.start.0.wrapping_add(offset);
        (self.section.0..self.section.1).contains(&address).then_some(Address(address))
    }
}

impl Module {
    /// A bare address. In an object file it means `.text` or, where that is too short to have it,
    /// the first other code section that does.
    pub(crate) fn locate(&self, address: u64) -> Option<Address> {
        if !self.binary().is_relocatable {
            return Some(Address(address));
        }
        let mut code =
            self.sources.sections.iter().filter(|section| section.kind == SectionKind::Code);
        code.find_map(|section| {
            self.locate_in(section, address.checked_sub(section.stated_address)?)
        })
    }

    pub(crate) fn find_section(&self, name: &[u8]) -> Result<&Section, Error> {
        let sections = &self.binary().sections;
        sections.iter().find(|section| !name.is_empty() && section.name == name).ok_or_else(|| {
            let loaded = sections.iter().filter(|section| section.kind != SectionKind::Unloaded);
            let names: Vec<_> =
                loaded.map(|section| String::from_utf8_lossy(&section.name)).collect();
            let name = String::from_utf8_lossy(name);
            Cause::Unsuitable(format!("cannot find section {name}; it has {}", names.join(", ")))
                .at(self.path())
        })
    }

    pub(crate) fn locate_in(&self, section: &Section, offset: u64) -> Option<Address> {
        let address = section.address.checked_add(offset)?;
        section.contains(address).then_some(Address(address))
    }

    /// A separate debug file or a plain GSYM does not say where in the binary the code was.
    pub(crate) fn check_file_offsets(&self) -> Result<(), Error> {
        let sections = self.sources.sections.iter();
        let mut code = sections.filter(|section| section.kind == SectionKind::Code).peekable();
        if code.peek().is_some() && code.all(|section| section.file_range.is_empty()) {
            let reason = "it holds no code, so it has no file offsets: name the binary itself";
            return Err(Cause::Unsuitable(reason.into()).at(self.path()));
        }
        Ok(())
    }

    /// Goes by the segments. A kernel module has none, so there it goes by the sections.
    pub(crate) fn locate_file_offset(&self, offset: u64) -> Option<Address> {
        let segments = &self.binary().segments;
        if segments.is_empty() || self.binary().is_relocatable {
            let section = self
                .sources
                .sections
                .iter()
                .find(|section| section.file_range.contains(&offset))?;
            return self.locate_in(section, offset - section.file_range.start);
        }
        let segment = segments
            .iter()
            .find(|segment| offset.wrapping_sub(segment.file_offset) < segment.file_size)?;
        segment.address.checked_add(offset - segment.file_offset).map(Address)
    }

    /// In address order.
    pub(crate) fn find_symbols(&self, name: &[u8]) -> Vec<NamedSymbol> {
        let symbols = self.sources.find_named(name).into_iter();
        let located = symbols.filter_map(|symbol| {
            let section = self.sources.sections.find(symbol.address)?;
            Some(NamedSymbol {
                start: Address(symbol.address),
                address: self.stated(symbol.address),
                size: symbol.size,
                is_code: symbol.is_code,
                section: (section.address, section.address.saturating_add(section.size)),
            })
        });
        located.collect()
    }

    /// A backend's address as users see it.
    pub(crate) fn stated(&self, address: u64) -> u64 {
        let section =
            self.binary().is_relocatable.then(|| self.sources.sections.find(address)).flatten();
        section.map_or(address, |section| {
            (address - section.address).wrapping_add(section.stated_address)
        })
    }
}
