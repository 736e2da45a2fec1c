//! Sections and segments, the same for every container.

use std::ops::Range;

use bytes::Bytes;
use object::Architecture;

/// Where the sections of an object file other than `.text` are placed: far enough from it that an
/// offset past its end does not land in one of them.
const OTHER_SECTIONS_ADDRESS: u64 = 1 << 28;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SectionKind {
    Code,
    Data,
    /// It has no address of its own at run time: debug data, symbol tables, thread-local templates.
    #[default]
    Unloaded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Zlib,
    Zstd,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Section {
    pub name: Bytes,
    pub kind: SectionKind,
    /// The address that backends use. No two loaded sections overlap, even in an object file.
    pub address: u64,
    /// The address that the file gives and users see. In an ELF object file it is usually 0.
    pub stated_address: u64,
    pub size: u64,
    /// Where its bytes are in the file, after any compression header. Empty if it has none there.
    pub file_range: Range<u64>,
    /// With the size of the decompressed data.
    pub compression: Option<(Compression, u64)>,
}

impl Section {
    pub fn contains(&self, address: u64) -> bool {
        self.kind != SectionKind::Unloaded && address.wrapping_sub(self.address) < self.size
    }

    /// Whether this is the section that ELF calls `name`, under any container's spelling.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        let Some(stem) = name.strip_prefix(".debug_") else {
            return self.name == name;
        };
        let prefixes = [".debug_", ".zdebug_", "__debug_", "__zdebug_"];
        prefixes.iter().filter_map(|prefix| self.name.strip_prefix(prefix.as_bytes())).any(|own| {
            // Mach-O cuts names at 16 bytes: `__debug_str_offs`.
            let is_cut = self.name.starts_with(b"__") && self.name.len() == 16;
            own == stem.as_bytes()
                || (is_cut && stem.as_bytes().starts_with(own) && !stem.ends_with(".dwo"))
        })
    }
}

/// Gives each loaded section of an object file an address of its own, as a linker would. `.text`
/// goes at 0. Only loaded sections count, so a stripped copy gets the same layout.
pub(crate) fn place_sections(sections: &mut [Section], architecture: Architecture) {
    let text = sections.iter().position(|section| section.name == ".text");
    let mut end = text.map_or(0, |text| sections[text].size);
    // Their DWARF can have addresses of two bytes, which would not reach that far.
    if !matches!(architecture, Architecture::Avr | Architecture::Msp430) {
        end = end.max(OTHER_SECTIONS_ADDRESS);
    }
    for (index, section) in sections.iter_mut().enumerate() {
        section.address = 0;
        if section.kind != SectionKind::Unloaded && Some(index) != text {
            section.address = end.saturating_add(32) & !15;
            end = section.address.saturating_add(section.size);
        }
    }
}

/// A part of the file that the system maps into memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Segment {
    pub address: u64,
    pub file_offset: u64,
    pub file_size: u64,
    pub is_executable: bool,
}

impl Segment {
    /// The addresses of the whole pages that mapping it takes.
    pub fn pages(&self, page_size: u64) -> Range<u64> {
        let end = self.address.saturating_add(self.file_size).checked_next_multiple_of(page_size);
        self.address / page_size * page_size..end.unwrap_or(u64::MAX)
    }

    pub(crate) fn to_section(&self) -> Section {
        Section {
            kind: if self.is_executable { SectionKind::Code } else { SectionKind::Data },
            address: self.address,
            stated_address: self.address,
            size: self.file_size,
            ..Section::default()
        }
    }
}

/// The loaded sections in address order.
#[derive(Clone, Default)]
pub(crate) struct SectionMap(Vec<Section>);

impl SectionMap {
    pub fn new(sections: &[Section]) -> Self {
        let is_loaded = |section: &&Section| section.contains(section.address);
        let mut loaded: Vec<_> = sections.iter().filter(is_loaded).cloned().collect();
        loaded.sort_by_key(|section| {
            (section.address, section.kind == SectionKind::Code, section.size)
        });
        Self(loaded)
    }

    pub fn find(&self, address: u64) -> Option<&Section> {
        let after = self.0.partition_point(|section| section.address <= address);
        self.0[..after].last().filter(|section| section.contains(address))
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.find(address).is_some_and(|section| section.kind == SectionKind::Code)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Section> {
        self.0.iter()
    }
}
