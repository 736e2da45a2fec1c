//! Sections and segments, the same for every container.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;
use object::Architecture;

/// Where the sections of an object file other than `.text` are placed: far enough from it that an
/// offset past its end does not land in one of them.
const OTHER_SECTIONS_ADDRESS: u64 = 1 << 28;

/// Where overlays are placed, unless the file has addresses that high.
const OVERLAYS_ADDRESS: u64 = 1 << 32;

/// XCOFF's names for the debug sections, after `.dw`, and ELF's, after `.debug_`.
const XCOFF_NAMES: [(&str, &str); 8] = [
    ("abrev", "abbrev"),
    ("arnge", "aranges"),
    ("frame", "frame"),
    ("info", "info"),
    ("line", "line"),
    ("loc", "loc"),
    ("rnges", "ranges"),
    ("str", "str"),
];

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
    /// The address that backends use. Sections that the file puts at one address, as in an object
    /// file or with overlays, each have their own.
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
        self.kind != SectionKind::Unloaded
            && address.checked_sub(self.address).is_some_and(|within| within < self.size)
    }

    /// Whether backends know it by another address than users do.
    pub fn is_moved(&self) -> bool {
        self.address != self.stated_address
    }

    pub fn stated_range(&self) -> Range<u64> {
        self.stated_address..self.stated_address.saturating_add(self.size)
    }

    /// Whether it has the linker's stubs for calls to other libraries.
    pub fn holds_stubs(&self) -> bool {
        self.kind == SectionKind::Code
            && match &self.name[..] {
                b".plt" | b".plt.sec" | b".plt.got" | b".plt.bnd" | b".iplt" => true,
                b"__stubs" | b"__auth_stubs" => true,
                name => name.starts_with(b"__symbol_stub") || name.starts_with(b"__picsymbolstub"),
            }
    }

    /// What follows `.debug_` in ELF's name for it, if it is one of DWARF's.
    pub fn debug_name(&self) -> Option<&[u8]> {
        if let Some(own) = self.name.strip_prefix(b".dw") {
            return Some(XCOFF_NAMES.iter().find(|(name, _)| name.as_bytes() == own)?.1.as_bytes());
        }
        let prefixes = [".debug_", ".zdebug_", "__debug_", "__zdebug_"];
        prefixes.iter().find_map(|prefix| self.name.strip_prefix(prefix.as_bytes()))
    }

    /// Whether this is the section that ELF calls `name`, under any container's spelling.
    pub(crate) fn is_named(&self, name: &str) -> bool {
        let Some(stem) = name.strip_prefix(".debug_") else {
            return self.name == name;
        };
        self.debug_name().is_some_and(|own| {
            // Mach-O cuts names at 16 bytes: `__debug_str_offs`.
            let is_cut = self.name.starts_with(b"__") && self.name.len() == 16;
            own == stem.as_bytes()
                || (is_cut && stem.as_bytes().starts_with(own) && !stem.ends_with(".dwo"))
        })
    }
}

/// Gives each overlay of a linked file an address of its own. The first code at an address stays
/// there. Data moves only if it lies over code or starts where other data does, since linker
/// scripts also reserve room with sections that span others.
pub(crate) fn place_overlays(sections: &mut [Section]) {
    let is_loaded = |section: &Section| section.contains(section.address);
    let ranges = || sections.iter().filter(|it| is_loaded(it)).map(Section::stated_range);
    if ranges().zip(ranges().skip(1)).all(|(one, next)| one.end <= next.start) {
        return;
    }
    let mut free = ranges().map(|range| range.end).fold(OVERLAYS_ADDRESS, u64::max);
    let (mut code, mut data) = (BTreeMap::new(), BTreeSet::new());
    for kind in [SectionKind::Code, SectionKind::Data] {
        for section in sections.iter_mut().filter(|it| it.kind == kind && is_loaded(it)) {
            let range = section.stated_range();
            let before = code.range(..range.end).next_back();
            let stays = before.is_none_or(|(_, &end)| end <= range.start)
                && match kind {
                    SectionKind::Code => code.insert(range.start, range.end).is_none(),
                    _ => data.insert(range.start),
                };
            // With a gap, so that an offset past the end of one does not land in the next.
            if !stays
                && let Some(start) = (free | 0xfff).checked_add(0x1001)
                && let Some(end) = start.checked_add(section.size)
            {
                (section.address, free) = (start, end);
            }
        }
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
            file_range: self.file_offset..self.file_offset.saturating_add(self.file_size),
            ..Section::default()
        }
    }
}

/// The loaded sections in address order.
#[derive(Clone, Default)]
pub(crate) struct SectionMap {
    sections: Vec<Section>,
    has_moved: bool,
}

impl SectionMap {
    pub fn new(sections: &[Section]) -> Self {
        let is_loaded = |section: &&Section| section.contains(section.address);
        let mut sections: Vec<_> = sections.iter().filter(is_loaded).cloned().collect();
        sections.sort_by_key(|section| {
            (section.address, section.kind == SectionKind::Code, section.size)
        });
        Self { has_moved: sections.iter().any(Section::is_moved), sections }
    }

    pub fn find(&self, address: u64) -> Option<&Section> {
        let after = self.sections.partition_point(|section| section.address <= address);
        self.sections[..after].last().filter(|section| section.contains(address))
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.find(address).is_some_and(|section| section.kind == SectionKind::Code)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Section> {
        self.sections.iter()
    }

    /// Whether backends know any section by another address than users do.
    #[inline]
    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    /// A backend's address as users see it.
    #[inline]
    pub fn stated(&self, address: u64) -> u64 {
        match self.has_moved.then(|| self.find(address)).flatten() {
            Some(section) => (address - section.address).wrapping_add(section.stated_address),
            None => address,
        }
    }

    /// A linked file's address as backends see it. Of overlays, it means the first that has it.
    #[inline]
    pub fn place(&self, stated: u64) -> Option<u64> {
        if !self.has_moved {
            return Some(stated);
        }
        let found = self.find(stated);
        if found.is_some_and(|section| !section.is_moved()) {
            return Some(stated);
        }
        match self.iter().find(|section| section.stated_range().contains(&stated)) {
            Some(overlay) => overlay.address.checked_add(stated - overlay.stated_address),
            None => found.is_none().then_some(stated),
        }
    }
}
