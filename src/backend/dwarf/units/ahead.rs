//! Parses units before they are asked for, when the requests so far suggest that they will be.
//!
//! A large compressed `.debug_info` can only be inflated in order. One request should cost only
//! the way to its unit. From the second on, the units on the way are parsed as they pass by, since
//! coming back for them would inflate them again. So are those that a scan for a first map passes,
//! if more requests may follow and a second core can do it meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::{Units, WORTH_A_THREAD};
use crate::backend::dwarf::lookup::digest::Demand;
use crate::backend::dwarf::lookup::unit_map::{ParsedUnit, UnitSlot};
use crate::backend::dwarf::parse::sections::Id;
use crate::backend::dwarf::parse::unit::Unit;
use crate::binary::SectionData;
use crate::runtime::workers;

/// A client that has sent this many requests one at a time is a profiler, not a crash report, and
/// will come to most units.
const REQUESTS_OF_A_PROFILER: usize = 100;

/// Likewise a caller that has needed this many, whichever way it asks.
const UNITS_OF_A_PROFILER: usize = 32;

/// Parsing so many bytes of units takes about 20 ms.
const WORTH_A_GUESS: u64 = 8 << 20;

/// The most threads that read units which nobody has asked for.
const MOST_READERS: usize = 4;

/// What the requests so far say about those to come.
#[derive(Default)]
pub(super) struct Forecast {
    lone_requests: AtomicUsize,
    expects_many: AtomicBool,
    /// How many units requests have waited for, and their bytes.
    pub needed: AtomicUsize,
    pub needed_size: AtomicU64,
    /// The bytes of the units that were parsed ahead.
    guessed_size: AtomicU64,
    /// How many threads have been told to read ahead.
    readers: AtomicUsize,
}

impl Units {
    /// The slots of all units in their order. Damage is left for the scan to report.
    pub(super) fn parse_all(&self) -> Vec<Arc<UnitSlot>> {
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

    /// Whether a scan for the first map should parse the units that it inflates.
    pub(super) fn parses_while_scanning(&self) -> bool {
        (self.forecast.expects_many.load(Relaxed) || self.forecast.lone_requests.load(Relaxed) > 0)
            && self.listed().units.is_empty()
            && self.sections.is_sequential()
            && workers::count() > 1
    }

    pub(super) fn parses_on_the_way(&self) -> bool {
        (self.forecast.lone_requests.load(Relaxed) > 1
            || self.forecast.needed.load(Relaxed) > UNITS_OF_A_PROFILER)
            && self.sections.is_sequential()
    }

    /// Parses the units that a read at `offset` would pass over, on two cores.
    pub(super) fn preload_up_to(self: &Arc<Self>, offset: u64) {
        let start = self.sections.data(Id::Info).map_or(offset, |info| info.resumes_at(offset));
        let position = |offset| self.map().units.partition_point(|slot| slot.offset < offset);
        let way = position(start)..position(offset);
        let is_reading_ahead = self.forecast.readers.load(Relaxed) > 0;
        if way.len() > 2 && offset - start > 4 * WORTH_A_THREAD && !is_reading_ahead {
            let (this, way) = (self.clone(), way.clone());
            workers::in_background(move || this.preload(&this.map().units[way]));
        }
        self.preload(&self.map().units[way]);
    }

    /// Threads that work through one list take turns, as each passes over what another has begun.
    pub(super) fn preload(&self, slots: &[Arc<UnitSlot>]) {
        for slot in slots.iter().take_while(|_| !self.is_closed.load(Relaxed) && self.can_keep()) {
            slot.parsed
                .preload(&self.sections.budget, || self.parse(slot, &self.forecast.guessed_size));
        }
    }

    fn can_keep(&self) -> bool {
        self.sections.budget.has_room() || self.sections.budget.spill.has_room()
    }

    /// Announces a large batch, and reads what that needs whatever its addresses are.
    pub fn expect_many(&self) {
        self.forecast.expects_many.store(true, Relaxed);
        self.listed();
    }

    /// Counts a request that came alone, before it is answered.
    pub fn expect_more(self: &Arc<Self>) {
        self.forecast.lone_requests.fetch_add(1, Relaxed);
        let wanted = if self.is_profiled() {
            // One core stays with the requests.
            workers::count().min(MOST_READERS) - 1
        } else {
            usize::from(self.may_guess())
        };
        for _ in self.forecast.readers.fetch_max(wanted, Relaxed)..wanted {
            let this = self.clone();
            workers::in_background(move || this.read_ahead());
        }
    }

    fn is_profiled(&self) -> bool {
        self.forecast.lone_requests.load(Relaxed) > REQUESTS_OF_A_PROFILER
            || self.forecast.needed.load(Relaxed) > UNITS_OF_A_PROFILER
    }

    /// Large units keep a client waiting long before it proves to be a profiler. Until then, an idle
    /// core reads no more bytes than the requests have needed, so a wrong guess at most doubles those.
    fn may_guess(&self) -> bool {
        let needed = self.forecast.needed_size.load(Relaxed);
        needed >= WORTH_A_GUESS
            && self.forecast.guessed_size.load(Relaxed) < needed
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
                self.forecast.readers.store(0, Relaxed);
                return;
            } else if is_open()
                && self.can_keep()
                && (is_sequential || self.sections.budget.has_room())
            {
                slot.parsed.preload(&self.sections.budget, || {
                    self.parse(slot, &self.forecast.guessed_size)
                });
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
}
