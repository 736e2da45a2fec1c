//! Finds the unit for an address, and parses each unit once.

mod ahead;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use self::ahead::Forecast;
use super::lookup::code_map::CodeMap;
use super::lookup::digest::{Demand, Digest};
use super::lookup::packed::PackedUnit;
use super::lookup::unit_map::{ParsedUnit, UnitMap, UnitSlot};
use super::parse::entry::DebugEntry;
use super::parse::referenced::{Referenced, UnitCache};
use super::parse::sections::{Id, Sections};
use super::parse::split::SplitUnits;
use super::parse::unit::Unit;
use crate::runtime::workers;

/// From this size on, compressed data takes longer to inflate than a thread to start.
const WORTH_A_THREAD: u64 = 256 << 10;

/// Shared with the threads that read ahead.
pub(super) struct Units {
    pub sections: Arc<Sections>,
    pub code: CodeMap,
    pub referenced: Arc<UnitCache>,
    pub split: SplitUnits,
    pub skips_scopes: AtomicBool,
    listed: OnceLock<UnitMap>,
    scanned: OnceLock<UnitMap>,
    forecast: Forecast,
    is_closed: AtomicBool,
}

impl Units {
    pub fn new(sections: Arc<Sections>, code: CodeMap, split: SplitUnits) -> Arc<Self> {
        Arc::new(Self {
            referenced: UnitCache::new(sections.clone()),
            sections,
            code,
            split,
            skips_scopes: false.into(),
            listed: OnceLock::new(),
            scanned: OnceLock::new(),
            forecast: Forecast::default(),
            is_closed: false.into(),
        })
    }

    /// Stops the threads that read ahead.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    /// The map from `.debug_aranges`.
    pub fn listed(&self) -> &UnitMap {
        self.listed.get_or_init(|| {
            self.start_inflating();
            UnitMap::from_aranges(&self.sections, &self.code)
        })
    }

    /// The map from the root entries.
    pub fn scanned(&self) -> &UnitMap {
        if self.scanned.get().is_none() && self.parses_on_the_way() {
            self.preload(&self.listed().units);
        }
        self.scanned.get_or_init(|| {
            let read = if self.parses_while_scanning() { self.parse_all() } else { Vec::new() };
            UnitMap::from_roots(&self.sections, &self.code, self.listed(), &read)
        })
    }

    /// Whether [`Self::scanned`] would have to inflate the whole section.
    pub fn is_scan_dear(&self) -> bool {
        self.scanned.get().is_none() && self.sections.is_sequential()
    }

    /// The map that is tried first.
    pub fn map(&self) -> &UnitMap {
        Some(self.listed()).filter(|map| !map.units.is_empty()).unwrap_or_else(|| self.scanned())
    }

    /// The unit to try for `address` when `first`, which [`Self::map`] gave, has nothing there.
    pub fn second_choice(&self, address: u64, first: Option<&UnitSlot>) -> Option<&UnitSlot> {
        let scanned = self.code.may_have_unit(address).then(|| self.scanned().find(address))??;
        first.is_none_or(|first| first.offset != scanned.offset).then_some(scanned)
    }

    /// The units that may describe `address`, best first. The second is only looked for on demand.
    pub fn at(&self, address: u64) -> impl Iterator<Item = &UnitSlot> {
        let first = self.listed().find(address);
        let second = std::iter::once_with(move || self.second_choice(address, first));
        first.into_iter().chain(second.flatten())
    }

    /// The root entry of the unit at `offset`, or of the split unit that it stands for.
    pub fn root(&self, offset: u64) -> Option<DebugEntry> {
        let unit = self.sections.or_warn_at(offset, Unit::read(&self.sections, offset))?;
        let (units, holder) = match self.split.find(&unit) {
            Some(split) => (
                UnitCache::new(split.context.sections.clone()),
                Referenced::new(split, Some(&unit)),
            ),
            None => (self.referenced.clone(), Referenced::new(unit, None)),
        };
        Some(DebugEntry { units, offset: holder.unit.root.offset, holder: Arc::new(holder) })
    }

    pub fn parsed(self: &Arc<Self>, slot: &UnitSlot) -> Arc<ParsedUnit> {
        if !slot.parsed.is_taken() {
            self.forecast.needed.fetch_add(1, Relaxed);
            if self.parses_on_the_way() {
                self.preload_up_to(slot.offset);
            }
        }
        slot.parsed
            .get_or_load(&self.sections.budget, || self.parse(slot, &self.forecast.needed_size))
    }

    pub fn digest(&self, slot: &UnitSlot, demand: Demand<'_>) -> Option<Digest> {
        Some(self.digest_of(&self.read(slot)?, demand))
    }

    fn read(&self, slot: &UnitSlot) -> Option<Unit> {
        let unit = self.sections.or_warn_at(slot.offset, Unit::read(&self.sections, slot.offset));
        unit.inspect(|unit| slot.remember_root(unit))
    }

    fn digest_of(&self, unit: &Unit, demand: Demand<'_>) -> Digest {
        let is_wanted = |range: &_| !self.listed().gives_to_another(range, unit.offset);
        let split = self.split.find(unit);
        let mut digest =
            Digest::new(demand, unit, split.as_ref(), &self.referenced, &self.code, &is_wanted);
        if !self.skips_scopes.load(Relaxed) {
            digest.add_scopes(split.as_ref().unwrap_or(unit));
        }
        digest
    }

    /// Adds the unit's size to `tally`.
    fn parse(&self, slot: &UnitSlot, tally: &AtomicU64) -> ParsedUnit {
        let Some(unit) = self.read(slot) else { return ParsedUnit::Damaged };
        tally.fetch_add(unit.size, Relaxed);
        self.keep(self.digest_of(&unit, Demand::Open))
    }

    fn keep(&self, digest: Digest) -> ParsedUnit {
        // A digest goes on reading the tables that it points into.
        let has_room = digest.context.sections.has_resident_tables()
            && self.sections.has_resident_tables()
            && self.sections.budget.has_room();
        let packed = (!has_room).then(|| PackedUnit::new(&digest)).flatten();
        packed.map_or_else(|| ParsedUnit::InMemory(digest.into()), ParsedUnit::Packed)
    }

    /// Announces that no unit will be read twice, nor out of order, unless another refers to it.
    pub fn expect_one_pass(&self) {
        // dwz puts the units that others refer to first, and they have no code.
        if self.listed().units.first().is_some_and(|slot| slot.offset < 4096)
            && let Ok(info) = self.sections.data(Id::Info)
        {
            info.expect_one_pass();
        }
    }

    /// Has another thread inflate the other sections while this one inflates `.debug_info`.
    pub fn start_inflating(&self) {
        let info = self.sections.data(Id::Info);
        if info.is_ok_and(|info| info.is_compressed() && info.size() >= WORTH_A_THREAD) {
            let sections = self.sections.clone();
            workers::in_background(move || sections.inflate_tables());
        }
    }
}
