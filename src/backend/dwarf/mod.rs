//! DWARF 2 to 5 (<https://dwarfstd.org/>), read lazily at every level.
//!
//! A look-up goes from the address to its unit (`unit_map`), which is read and boiled down to a
//! digest on first use. The digest gives the function (`functions`), whose inlines are mapped on
//! first use, and the row (`lines`). Strings are found only for the frames that are returned.
//! A digest that the memory budget has no room for is `packed` into a temporary file.

// Each module uses only those above it.
mod fingerprint;
mod parse;

mod lookup;

mod units;

mod records;

mod folding;

use std::sync::{Arc, OnceLock};

pub(crate) use self::fingerprint::fingerprint;
use self::folding::groups::Folds;
pub(crate) use self::lookup::code_map::CodeMap;
use self::lookup::digest::Demand;
use self::lookup::unit_map::{ParsedUnit, UnitSlot};
use self::lookup::variables::{self, GlobalVariables};
use self::parse::files::{Files, read_line_table};
use self::parse::sections::{Id, Sections};
pub(crate) use self::parse::split::Companions;
use self::parse::split::SplitUnits;
use self::parse::unit::Unit;
use self::units::Units;
use super::{Aliases, Backend, Enumerate, FoldedFunction, Folding, Grouping, Rank, Variables};
use crate::binary::{Binary, SectionKind};
use crate::model::error::Result;
use crate::model::facts::{FrameRef, Global, Local, PathStyle, Query, SourceFile};
use crate::model::notice::Notices;
use crate::runtime::memory::Budget;

/// Whether `binary` has DWARF of its own.
pub(crate) fn is_in(binary: &Binary) -> bool {
    binary.find_section(".debug_info").is_some()
}

pub(crate) struct Dwarf {
    units: Arc<Units>,

    globals: OnceLock<GlobalVariables>,
    folds: Folds,
}

impl Dwarf {
    /// Reads nothing yet.
    pub fn new(
        binary: Arc<Binary>,
        code: CodeMap,
        companions: Arc<dyn Companions>,
        budget: Arc<Budget>,
        notices: Notices,
    ) -> Self {
        let split = SplitUnits::new(companions.clone());
        let sections =
            Arc::new(Sections::new(binary, move || companions.find_supplement(), budget, notices));
        Self {
            units: Units::new(sections, code, split),
            globals: OnceLock::new(),
            folds: Folds::default(),
        }
    }

    /// Spares the search for the scopes of functions, where no query will have quicksym's own names.
    pub fn skip_scopes(&self) {
        self.units.skips_scopes.store(true, std::sync::atomic::Ordering::Relaxed);
    }

    /// The MD5 that the compiler recorded for the source file at `path`, of a frame at `address`.
    pub fn find_checksum(&self, address: u64, path: &[u8]) -> Option<[u8; 16]> {
        let find = |files: &Files| Some(files.checksums().find(|(own, _)| own == path)?.1);
        self.units.at(address).find_map(|slot| self.with_files(slot, find))
    }

    /// The full path and the MD5 of every source file that has one, with repeats.
    pub fn checksums(&self) -> impl Iterator<Item = (Vec<u8>, [u8; 16])> {
        let list = |files: &Files| Some(files.checksums().collect::<Vec<_>>());
        self.units.scanned().units.iter().filter_map(move |it| self.with_files(it, list)).flatten()
    }

    fn with_files<R>(&self, slot: &UnitSlot, read: impl Fn(&Files) -> Option<R>) -> Option<R> {
        match &*self.units.parsed(slot) {
            ParsedUnit::Damaged => None,
            ParsedUnit::InMemory(digest) => read(&digest.files),
            ParsedUnit::Packed(_) => {
                let unit = Unit::read_root(&self.units.sections, slot.offset).ok()?.1.ok()?;
                read(&read_line_table(&unit).0)
            }
        }
    }

    /// The file that dwz moved shared entries to.
    pub fn supplement(&self) -> Option<Arc<Binary>> {
        Some(self.units.sections.supplement()?.binary.clone())
    }

    /// The path of the file that the first unit was compiled from.
    pub fn first_source(&self) -> Option<Vec<u8>> {
        let unit = Unit::read(&self.units.sections, 0).ok()?;
        let mut file = SourceFile::from_path(unit.root_string(&[gimli::DW_AT_name]));
        file.compilation_directory = unit.root_string(&[gimli::DW_AT_comp_dir]);
        Some(file.to_vec(PathStyle::Full))
    }

    /// Answers an address about which `first`, its unit by the first map, has nothing to say.
    fn find_in_second_unit(
        &self,
        address: u64,
        first: Option<&UnitSlot>,
        query: Query,
        mut visit: impl FnMut(&[FrameRef<'_>]),
    ) {
        match self.units.second_choice(address, first) {
            Some(slot) => self.units.parsed(slot).find_each(&[address], query, |_, it| visit(it)),
            None => visit(&[]),
        }
    }
}

impl Drop for Dwarf {
    fn drop(&mut self) {
        self.units.close();
    }
}

impl Backend for Dwarf {
    fn name(&self) -> &'static str {
        "dwarf"
    }

    fn rank(&self) -> Rank {
        Rank::Full
    }

    fn fingerprint(&self) -> Result<u64> {
        fingerprint(&self.units.sections.binary)
    }

    fn find_frames(&self, address: u64, query: Query, visit: &mut dyn FnMut(&[FrameRef<'_>])) {
        self.find_each(&[address], query, &mut |_, frames| {
            if !frames.is_empty() {
                visit(frames);
            }
        });
    }

    fn find_source(&self, address: u64, file: SourceFile<'_>) -> Option<Vec<u8>> {
        let find = |files: &Files| Some(files.find_source(file)?.to_vec());
        self.units.at(address).find_map(|slot| self.with_files(slot, find))
    }

    fn find_each(
        &self,
        addresses: &[u64],
        query: Query,
        visit: &mut dyn FnMut(usize, &[FrameRef<'_>]),
    ) {
        let (map, mut done) = (self.units.map(), 0);
        while let Some(&first) = addresses.get(done) {
            let (span, unit) = map.spans.find_stretch(first);
            let length = addresses[done..].iter().take_while(|&&next| next < span.end).count();
            let stretch = &addresses[done..][..length.max(1)];
            let slot = unit.map(|unit| &*map.units[unit]);
            let mut take = |index: usize, frames: &[FrameRef<'_>]| match frames {
                [] => self
                    .find_in_second_unit(stretch[index], slot, query, |it| visit(done + index, it)),
                _ => visit(done + index, frames),
            };
            match slot.filter(|slot| !slot.is_known_to_lack(stretch)) {
                Some(slot) => self.units.parsed(slot).find_each(stretch, query, take),
                None => (0..stretch.len()).for_each(|index| take(index, &[])),
            }
            done += stretch.len();
        }
    }

    fn enumeration(&self) -> Option<&dyn Enumerate> {
        Some(self)
    }

    fn grouping(&self) -> Option<&dyn Grouping> {
        Some(self)
    }

    fn folding(&self) -> Option<&dyn Folding> {
        Some(self)
    }

    fn variables(&self) -> Option<&dyn Variables> {
        Some(self)
    }
}

impl Enumerate for Dwarf {
    fn parts(&self) -> usize {
        self.units.listed().units.len() + self.units.scanned().units.len() + 1
    }

    fn boundaries(&self, part: usize) -> Vec<u64> {
        let (listed, scanned) = (self.units.listed(), self.units.scanned());
        let slot = match part.checked_sub(listed.units.len()) {
            None => &listed.units[part],
            Some(index) if index == scanned.units.len() => {
                return listed.spans.boundaries().chain(scanned.spans.boundaries()).collect();
            }
            Some(index) if listed.unit_at(scanned.units[index].offset).is_some() => {
                return Vec::new();
            }
            Some(index) => &scanned.units[index],
        };
        self.units.parsed(slot).boundaries()
    }
}

impl Grouping for Dwarf {
    fn group_of(&self, address: u64) -> (u64, u64) {
        let map = self.units.map();
        let (span, unit) = map.spans.find_stretch(address);
        // An address without a unit starts a scan. That is best begun early, unless it can use what
        // the others have inflated.
        let unlisted = if self.units.sections.is_sequential() { u64::MAX } else { 0 };
        (unit.map_or(unlisted, |unit| unit as u64 + 1), span.end)
    }

    fn size(&self) -> Option<u64> {
        Some(self.units.sections.data(Id::Info).ok()?.size())
    }

    fn expect_only(&self, addresses: &[u64]) {
        self.units.listed().expect_only(addresses);
        let (listed, mut end) = (&self.units.listed().spans, 0);
        // Code without a listed unit starts a scan, which is a second pass.
        let mut starts_scan = |address| {
            address >= end && {
                let (span, unit) = listed.find_stretch(address);
                end = if unit.is_some() { span.end } else { 0 };
                unit.is_none() && self.units.code.may_have_unit(address)
            }
        };
        if !addresses.iter().any(|&address| starts_scan(address)) {
            self.units.expect_one_pass();
        }
    }

    fn find_last(
        &self,
        addresses: &[u64],
        query: Query,
        visit: &mut dyn FnMut(usize, &[FrameRef<'_>]),
    ) -> bool {
        let slot = addresses.first().and_then(|&first| self.units.map().find(first));
        let Some(slot) = slot.filter(|slot| !slot.parsed.is_taken()) else {
            return false;
        };
        let digest = self.units.digest(slot, Demand::At(addresses));
        let unit = digest.map_or(ParsedUnit::Damaged, |it| ParsedUnit::InMemory(it.into()));
        let mut put_off = Vec::new();
        unit.find_each(addresses, query, |index, frames| match frames {
            // A scan would rush the stream past the units that are still to come.
            [] if self.units.is_scan_dear() => put_off.push(addresses[index]),
            [] => {
                self.find_in_second_unit(addresses[index], Some(slot), query, |it| visit(index, it))
            }
            _ => visit(index, frames),
        });
        slot.remember_misses(put_off);
        if let ParsedUnit::InMemory(digest) = unit {
            digest.release_pages();
        }
        true
    }

    fn expect_many(&self) {
        self.units.expect_many();
    }

    fn expect_more(&self) {
        self.units.expect_more();
    }
}

impl Folding for Dwarf {
    fn may_be_folded(&self) -> bool {
        self.folds.may_exist(&self.units)
    }

    fn is_folded(&self, address: u64, aliases: Aliases<'_>) -> bool {
        self.folds.exist_at(&self.units, address, aliases)
    }

    fn find_candidates(
        &self,
        address: u64,
        reach: u64,
        aliases: Aliases<'_>,
        visit: &mut dyn FnMut(FoldedFunction<'_>),
    ) -> bool {
        let group = self.folds.find_group(&self.units, address, aliases);
        group.inspect(|group| group.functions(address, reach).for_each(visit)).is_some()
    }
}

impl Variables for Dwarf {
    fn describe_global(&self, address: u64, global: &mut Global) {
        let units = &*self.units;
        if let Some(section) =
            units.code.sections.find(address).filter(|section| section.kind != SectionKind::Code)
        {
            let root = |offset| units.root(offset);
            let globals = self.globals.get_or_init(|| {
                GlobalVariables::collect(&units.referenced.offsets().collect::<Vec<_>>(), root)
            });
            globals.describe(section.address..=address, root, global);
        }
    }

    fn find_locals(&self, address: u64) -> Vec<Local> {
        let function = self.units.at(address).find_map(|slot| {
            let offset = self.units.parsed(slot).find_function(address)?;
            Some(self.units.root(slot.offset)?.at(offset))
        });
        function.map(|function| variables::find_locals(&function, address)).unwrap_or_default()
    }
}
