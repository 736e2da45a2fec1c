//! DWARF 2 to 5 (<https://dwarfstd.org/>), read lazily at every level.
//!
//! A look-up goes from the address to its unit (`unit_map`), which is read and boiled down to a
//! digest on first use. The digest gives the function (`functions`), whose inlines are mapped on
//! first use, and the row (`lines`). Strings are found only for the frames that are returned.

// Each module uses only those above it.
mod fingerprint;
mod parse;

mod lookup;

mod records;

mod folding;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

pub(crate) use self::fingerprint::fingerprint;
use self::folding::groups::Folds;
pub(crate) use self::lookup::code_map::CodeMap;
use self::lookup::digest::Digest;
use self::lookup::finder::Finder;
use self::lookup::read_ahead::ReadAhead;
use self::lookup::unit_map::{UnitMap, UnitSlot};
use self::lookup::variables::Globals;
use self::parse::entry::Entry;
use self::parse::referenced::{Referenced, UnitCache};
use self::parse::sections::{Id, Sections};
pub(crate) use self::parse::split::Companions;
use self::parse::split::SplitUnits;
use self::parse::unit::Unit;
use super::{Aliases, Backend, Enumerate, Folding, Grouping, Rank, Variables};
use crate::binary::{Binary, SectionKind};
use crate::format::gsym::Reader;
use crate::model::error::Result;
use crate::model::error::Warnings;
use crate::model::facts::{Frame, Global, Local, Query};
use crate::runtime::memory::Budget;
use crate::runtime::workers;

/// A client that has sent this many requests one at a time is a profiler, not a crash report, and
/// will come to most units.
const REQUESTS_BEFORE_READING_AHEAD: usize = 100;

/// From this size on, a compressed `.debug_info` takes longer to inflate than a thread to start.
const INFLATE_IN_PARALLEL_FROM: u64 = 256 << 10;

/// Whether `binary` has DWARF of its own.
pub(crate) fn is_in(binary: &Binary) -> bool {
    binary.find_section(".debug_info").is_some()
}

pub(crate) struct Dwarf {
    units: Arc<Units>,
    read_ahead: Arc<ReadAhead>,
    lone_requests: AtomicUsize,
    globals: OnceLock<Globals>,
    folds: Folds,
}

/// All that loading a unit takes, shared with the threads that read ahead.
struct Units {
    sections: Arc<Sections>,
    code: CodeMap,
    referenced: Arc<UnitCache>,
    split: SplitUnits,
    listed: OnceLock<UnitMap>,
    scanned: OnceLock<UnitMap>,
}

impl Dwarf {
    /// Reads nothing yet.
    pub fn new(
        binary: Arc<Binary>,
        code: CodeMap,
        companions: Arc<dyn Companions>,
        budget: Arc<Budget>,
        warnings: Warnings,
    ) -> Self {
        let split = SplitUnits::new(companions.clone());
        let sections =
            Arc::new(Sections::new(binary, move || companions.find_supplement(), budget, warnings));
        let units = Units {
            referenced: UnitCache::new(sections.clone()),
            sections,
            code,
            split,
            listed: OnceLock::new(),
            scanned: OnceLock::new(),
        };
        Self {
            units: Arc::new(units),
            read_ahead: Arc::default(),
            lone_requests: 0.into(),
            globals: OnceLock::new(),
            folds: Folds::default(),
        }
    }

    /// The file that dwz moved shared entries to.
    pub fn supplement(&self) -> Option<Arc<Binary>> {
        Some(self.units.sections.supplement()?.binary.clone())
    }

    /// The path of the file that the first unit was compiled from.
    pub fn first_source(&self) -> Option<Vec<u8>> {
        let unit = Unit::read(&self.units.sections, 0).ok()?;
        let mut file =
            crate::model::facts::SourceFile::from_path(unit.root_string(&[gimli::DW_AT_name]));
        file.compilation_directory = unit.root_string(&[gimli::DW_AT_comp_dir]);
        Some(file.to_vec(crate::model::facts::PathStyle::Full))
    }

    /// The map from the root entries.
    fn scanned(&self) -> &UnitMap {
        let units = &*self.units;
        units.scanned.get_or_init(|| {
            if units.sections.is_sequential() {
                self.read_ahead.wait_for(u64::MAX);
            }
            UnitMap::from_roots(&units.sections, &units.code, units.listed())
        })
    }

    /// The map that is tried first.
    fn map(&self) -> &UnitMap {
        Some(self.units.listed())
            .filter(|listed| !listed.units.is_empty())
            .unwrap_or_else(|| self.scanned())
    }

    /// The units that may describe `address`, best first. The second is only looked for on demand.
    fn units_at(&self, address: u64) -> impl Iterator<Item = &Arc<UnitSlot>> {
        let listed = self.units.listed().find(address);
        let scanned = std::iter::once_with(move || {
            let scanned =
                self.units.code.sections.is_code(address).then(|| self.scanned().find(address))?;
            scanned.filter(|scanned| listed.is_none_or(|listed| listed.offset != scanned.offset))
        });
        listed.into_iter().chain(scanned.flatten())
    }

    fn digest(&self, slot: &UnitSlot) -> Arc<Option<Digest>> {
        if self
            .units
            .sections
            .data(Id::Info)
            .is_ok_and(|info| info.is_sequential() && !slot.digest.is_taken())
        {
            self.read_ahead.wait_for(slot.offset);
        }
        self.units.digest(slot)
    }

    fn start_reading_ahead(&self, slots: Vec<Arc<UnitSlot>>, threads: usize) {
        let units = self.units.clone();
        self.read_ahead.start(slots, threads, move |slot| {
            units.sections.budget.has_room() && {
                units.digest(slot);
                true
            }
        });
    }
}

impl Drop for Dwarf {
    fn drop(&mut self) {
        self.read_ahead.stop();
    }
}

impl Units {
    /// The map from `.debug_aranges`.
    fn listed(&self) -> &UnitMap {
        self.listed.get_or_init(|| {
            self.start_inflating();
            UnitMap::from_aranges(&self.sections, &self.code)
        })
    }

    /// Has another thread inflate the other sections, in the order in which they are first needed,
    /// while this one inflates `.debug_info`.
    fn start_inflating(&self) {
        if self
            .sections
            .data(Id::Info)
            .is_ok_and(|info| info.is_compressed() && info.size() >= INFLATE_IN_PARALLEL_FROM)
        {
            let sections = self.sections.clone();
            workers::in_background(move || {
                for id in [
                    Id::Abbrev,
                    Id::Addr,
                    Id::StrOffsets,
                    Id::RngLists,
                    Id::Ranges,
                    Id::Line,
                    Id::LineStr,
                    Id::Str,
                ] {
                    // A failure is kept, and reported to whoever needs the section.
                    let _ = sections.data(id).and_then(|data| match id {
                        Id::Line => data.prepare_pieces(),
                        _ => data.whole().map(drop),
                    });
                }
            });
        }
    }

    /// The root entry of the unit at `offset`, or of the split unit that it stands for.
    fn root(&self, offset: u64) -> Option<Entry> {
        let unit = self.sections.or_warn_at(offset, Unit::read(&self.sections, offset))?;
        let (units, holder) = match self.split.find(&unit) {
            Some(split) => (
                UnitCache::new(split.context.sections.clone()),
                Referenced::new(split, Some(&unit)),
            ),
            None => (self.referenced.clone(), Referenced::new(unit, None)),
        };
        Some(Entry { units, offset: holder.unit.root.offset, holder: Arc::new(holder) })
    }

    fn digest(&self, slot: &UnitSlot) -> Arc<Option<Digest>> {
        slot.digest.get_or_load(&self.sections.budget, || {
            let unit =
                self.sections.or_warn_at(slot.offset, Unit::read(&self.sections, slot.offset))?;
            slot.note_root(&unit);
            let is_wanted = |range: &_| !self.listed().gives_to_another(range, slot.offset);
            Some(Digest::new(
                &unit,
                self.split.find(&unit).as_ref(),
                &self.referenced,
                &self.code,
                &is_wanted,
            ))
        })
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

    fn find_frames(&self, address: u64, query: Query, visit: &mut dyn FnMut(&[Frame<'_>])) {
        for slot in self.units_at(address) {
            let digest = self.digest(slot);
            let mut finder = digest.as_ref().as_ref().map(|digest| Finder::new(digest, query));
            if let Some(frames @ [_, ..]) = finder.as_mut().map(|finder| finder.find(address)) {
                return visit(frames);
            }
        }
    }

    fn find_each(
        &self,
        addresses: &[u64],
        query: Query,
        visit: &mut dyn FnMut(usize, &[Frame<'_>]),
    ) {
        let (map, mut done) = (self.map(), 0);
        while let Some(&first) = addresses.get(done) {
            let (span, unit) = map.spans.find_stretch(first);
            let digest = unit.map(|unit| self.digest(&map.units[unit]));
            let mut finder = None;
            if let Some(Some(digest)) = digest.as_deref() {
                finder = Some(Finder::new(digest, query));
            }
            for &address in addresses[done..]
                .iter()
                .take_while(|&&address| address < span.end || address == first)
            {
                match finder.as_mut().map(|finder| finder.find(address)) {
                    Some(frames @ [_, ..]) => visit(done, frames),
                    _ => {
                        super::visit_frames(self, address, query, &mut |frames| visit(done, frames))
                    }
                }
                done += 1;
            }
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
        self.units.listed().units.len() + self.scanned().units.len() + 1
    }

    fn boundaries(&self, part: usize) -> Vec<u64> {
        let (listed, scanned) = (self.units.listed(), self.scanned());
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
        self.digest(slot).as_ref().as_ref().map(Digest::boundaries).unwrap_or_default()
    }
}

impl Grouping for Dwarf {
    fn group_of(&self, address: u64) -> (u64, u64) {
        let map = self.map();
        let (span, unit) = map.spans.find_stretch(address);
        (unit.map_or(u64::MAX, |unit| map.units[unit].offset), span.end)
    }

    fn expect_groups(&self, groups: &[u64]) {
        if self.units.sections.is_sequential() {
            let slots = groups.iter().filter_map(|&offset| self.map().unit_at(offset).cloned());
            self.start_reading_ahead(slots.collect(), 2);
        }
    }

    fn expect_more(&self) {
        let requests = self.lone_requests.fetch_add(1, Relaxed);
        // The first request inflates much of the section anyway, so digest what passes by.
        if requests == 0 && self.units.sections.is_sequential() {
            self.start_reading_ahead(self.map().units.clone(), 2);
        } else if requests == REQUESTS_BEFORE_READING_AHEAD {
            self.start_reading_ahead(self.map().units.clone(), 1);
        }
    }
}

impl Folding for Dwarf {
    fn may_be_folded(&self) -> bool {
        self.folds.may_exist(&self.units)
    }

    fn is_folded(&self, address: u64, aliases: Aliases<'_>) -> bool {
        self.folds.exist_at(&self.units, address, aliases)
    }

    fn find_records(&self, address: u64, aliases: Aliases<'_>) -> Option<Reader> {
        self.find_group(address, aliases)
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
                Globals::collect(&units.referenced.offsets().collect::<Vec<_>>(), root)
            });
            globals.describe(section.address..=address, root, global);
        }
    }

    fn find_locals(&self, address: u64) -> Vec<Local> {
        let function = self.units_at(address).find_map(|slot| {
            let offset = self.digest(slot).as_ref().as_ref()?.functions.find(address)?.offset;
            Some(self.units.root(slot.offset)?.at(offset))
        });
        function
            .map(|function| lookup::variables::find_locals(&function, address))
            .unwrap_or_default()
    }
}
