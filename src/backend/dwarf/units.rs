//! Finds the unit for an address, and parses each unit once.
//!
//! A large compressed `.debug_info` can only be inflated in order. One request should cost only
//! the way to its unit. From the second on, the units on the way are parsed as they pass by, since
//! coming back for them would inflate them again. So are those that a scan for a first map passes,
//! if more requests may follow and a second core can do it meanwhile.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::lookup::code_map::CodeMap;
use super::lookup::digest::{Demand, Digest};
use super::lookup::packed::PackedUnit;
use super::lookup::unit_map::{ParsedUnit, UnitMap, UnitSlot};
use super::parse::entry::DebugEntry;
use super::parse::referenced::{Referenced, UnitCache};
use super::parse::sections::{Id, Sections};
use super::parse::split::SplitUnits;
use super::parse::unit::Unit;
use crate::binary::SectionData;
use crate::runtime::workers;

/// A client that has sent this many requests one at a time is a profiler, not a crash report, and
/// will come to most units.
const REQUESTS_OF_A_PROFILER: usize = 100;

/// Likewise a caller that has needed this many, whichever way it asks.
const UNITS_OF_A_PROFILER: usize = 32;

/// Parsing so many bytes of units takes about 20 ms.
const WORTH_A_GUESS: u64 = 8 << 20;

/// From this size on, compressed data takes longer to inflate than a thread to start.
const WORTH_A_THREAD: u64 = 256 << 10;

/// The most threads that read units which nobody has asked for.
const MOST_READERS: usize = 4;

/// Shared with the threads that read ahead.
pub(super) struct Units {
    pub sections: Arc<Sections>,
    pub code: CodeMap,
    pub referenced: Arc<UnitCache>,
    pub split: SplitUnits,
    pub skips_scopes: AtomicBool,
    listed: OnceLock<UnitMap>,
    scanned: OnceLock<UnitMap>,
    lone_requests: AtomicUsize,
    needed: AtomicUsize,
    expects_many: AtomicBool,
    /// The bytes of the units that requests have waited for, and of the others that were parsed.
    needed_size: AtomicU64,
    guessed_size: AtomicU64,
    /// How many threads have been told to read ahead.
    readers: AtomicUsize,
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
            lone_requests: 0.into(),
            needed: 0.into(),
            expects_many: false.into(),
            needed_size: 0.into(),
            guessed_size: 0.into(),
            readers: 0.into(),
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
            let expects_more =
                self.expects_many.load(Relaxed) || self.lone_requests.load(Relaxed) > 0;
            let is_first_pass = self.listed().units.is_empty() && self.sections.is_sequential();
            let parses = expects_more && is_first_pass && workers::count() > 1;
            let read = if parses { self.parse_all() } else { Vec::new() };
            UnitMap::from_roots(&self.sections, &self.code, self.listed(), &read)
        })
    }

    /// The slots of all units in their order. Damage is left for the scan to report.
    fn parse_all(&self) -> Vec<Arc<UnitSlot>> {
        let sections = &self.sections;
        let _ = sections.data(Id::Info).map(SectionData::expect_one_pass);
        let threads = workers::count().min(MOST_READERS);
        let mut slots = sections.collect_from_each(Id::Info, threads, |slots, offset, bytes| {
            let Ok(unit) = Unit::parse(sections, offset, bytes, 0) else { return };
            let (slot, has_code) = UnitSlot::of_scanned(&unit);
            if has_code && self.can_keep() {
                let parse = || self.keep(self.digest_of(&unit, Demand::Open));
                slot.parsed.preload(&sections.budget, parse);
            }
            slots.push(slot);
        });
        slots.sort_unstable_by_key(|slot| slot.offset);
        slots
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
            self.needed.fetch_add(1, Relaxed);
            if self.parses_on_the_way() {
                self.preload_up_to(slot.offset);
            }
        }
        slot.parsed.get_or_load(&self.sections.budget, || self.parse(slot, &self.needed_size))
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

    fn parses_on_the_way(&self) -> bool {
        (self.lone_requests.load(Relaxed) > 1 || self.needed.load(Relaxed) > UNITS_OF_A_PROFILER)
            && self.sections.is_sequential()
    }

    /// Parses the units that a read at `offset` would pass over, on two cores.
    fn preload_up_to(self: &Arc<Self>, offset: u64) {
        let start = self.sections.data(Id::Info).map_or(offset, |info| info.resumes_at(offset));
        let position = |offset| self.map().units.partition_point(|slot| slot.offset < offset);
        let way = position(start)..position(offset);
        let is_reading_ahead = self.readers.load(Relaxed) > 0;
        if way.len() > 2 && offset - start > 4 * WORTH_A_THREAD && !is_reading_ahead {
            let (this, way) = (self.clone(), way.clone());
            workers::in_background(move || this.preload(&this.map().units[way]));
        }
        self.preload(&self.map().units[way]);
    }

    /// Threads that work through one list take turns, as each passes over what another has begun.
    fn preload(&self, slots: &[Arc<UnitSlot>]) {
        for slot in slots.iter().take_while(|_| !self.is_closed.load(Relaxed) && self.can_keep()) {
            slot.parsed.preload(&self.sections.budget, || self.parse(slot, &self.guessed_size));
        }
    }

    fn can_keep(&self) -> bool {
        self.sections.budget.has_room() || self.sections.budget.spill.has_room()
    }

    /// Announces a large batch, and reads what that needs whatever its addresses are.
    pub fn expect_many(&self) {
        self.expects_many.store(true, Relaxed);
        self.listed();
    }

    /// Counts a request that came alone, before it is answered.
    pub fn expect_more(self: &Arc<Self>) {
        self.lone_requests.fetch_add(1, Relaxed);
        let wanted = if self.is_profiled() {
            // One core stays with the requests.
            workers::count().min(MOST_READERS) - 1
        } else {
            usize::from(self.may_guess())
        };
        for _ in self.readers.fetch_max(wanted, Relaxed)..wanted {
            let this = self.clone();
            workers::in_background(move || this.read_ahead());
        }
    }

    fn is_profiled(&self) -> bool {
        self.lone_requests.load(Relaxed) > REQUESTS_OF_A_PROFILER
            || self.needed.load(Relaxed) > UNITS_OF_A_PROFILER
    }

    /// Large units keep a client waiting long before it proves to be a profiler. Until then, an idle
    /// core reads no more bytes than the requests have needed, so a wrong guess at most doubles those.
    fn may_guess(&self) -> bool {
        let needed = self.needed_size.load(Relaxed);
        needed >= WORTH_A_GUESS
            && self.guessed_size.load(Relaxed) < needed
            && !self.sections.is_sequential()
    }

    /// Where a unit can be read at any time, it is not worth a place in the temporary file yet.
    fn read_ahead(&self) {
        let is_sequential = self.sections.is_sequential();
        let slots =
            if is_sequential { self.map().units.clone() } else { self.map().by_code_size() };
        let is_open = || !self.is_closed.load(Relaxed);
        for slot in &slots {
            if !self.is_profiled() && !self.may_guess() {
                self.readers.store(0, Relaxed);
                return;
            } else if is_open()
                && self.can_keep()
                && (is_sequential || self.sections.budget.has_room())
            {
                slot.parsed.preload(&self.sections.budget, || self.parse(slot, &self.guessed_size));
            } else {
                break;
            }
        }
        for slot in slots.iter().take_while(|_| is_open() && self.is_profiled()) {
            if let Some(ParsedUnit::InMemory(digest)) = slot.parsed.peek().as_deref()
                && self.sections.budget.has_room()
            {
                digest.map_large_functions();
            }
        }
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
