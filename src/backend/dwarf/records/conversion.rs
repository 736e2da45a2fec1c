//! Describes every unit as GSYM records: read in file order, so that a compressed section is
//! inflated once, described on all cores, and handed on in file order again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::backend::aliases::Aliases;
use crate::backend::dwarf::Dwarf;
use crate::backend::dwarf::lookup::digest::{Demand, Digest};
use crate::backend::dwarf::parse::entry::DebugEntry;
use crate::backend::dwarf::parse::referenced::Referenced;
use crate::backend::dwarf::parse::sections::Id;
use crate::backend::dwarf::parse::unit::Unit;
use crate::backend::dwarf::units::Units;
use crate::format::gsym::{Detail, RecordBatch};
use crate::runtime::workers;

/// The next unit to read.
#[derive(Default)]
struct Position {
    number: usize,
    offset: u64,
}

impl Dwarf {
    /// Calls `consume` with the records of each unit. Their order does not depend on `threads`.
    /// Lines that lie in no function come in records without a name.
    pub fn describe_units(
        &self,
        detail: Detail,
        aliases: Aliases<'_>,
        threads: usize,
        consume: impl FnMut(RecordBatch) + Send,
    ) {
        let (units, detail) = (&*self.units, Detail { loose_lines: true, ..detail });
        let aliases = (detail.merged_functions && self.folds.may_exist(units)).then_some(aliases);
        let position = Mutex::new(Position::default());
        let finished = Mutex::new(BTreeMap::new());
        let consumer = Mutex::new((0, consume));
        let hand_on = || {
            // Whoever has the lock is handing on already, and what it misses waits for the next turn.
            let Some(mut consumer) = consumer.try_lock() else {
                return;
            };
            let (next, consume) = &mut *consumer;
            let take = |number: usize| finished.lock().remove(&number);
            while let Some(batch) = take(*next) {
                consume(batch);
                *next += 1;
            }
        };
        if threads > 1 {
            units.start_inflating();
        }
        let work = |(): &mut (), _| {
            while let Some((number, offset, bytes)) = units.read_next(&position) {
                let batch = units.describe(offset, bytes, detail, aliases, &|_| true);
                finished.lock().insert(number, batch);
                hand_on();
            }
        };
        workers::run(threads, threads, || (), work);
        hand_on();
    }

    /// Looks for the supplement and for the file of every split unit.
    pub fn open_companions(&self) {
        let units = &*self.units;
        units.sections.supplement();
        for offset in units.referenced.offsets() {
            if let Ok((_, Ok(root))) = Unit::read_root(&units.sections, offset) {
                units.split.find(&root);
            }
        }
    }
}

impl Units {
    /// A unit whose length cannot be read ends the section: nothing says where the next one starts.
    fn read_next(&self, position: &Mutex<Position>) -> Option<(usize, u64, Bytes)> {
        let info = self.sections.or_warn(self.sections.data(Id::Info))?;
        let mut position = position.lock();
        let Position { number, offset } = *position;
        position.offset = info.size();
        (offset < info.size()).then_some(())?;
        let read = || self.sections.or_warn_at(offset, self.sections.read(Id::Info, offset));
        if info.is_compressed() {
            let bytes = read()?;
            *position = Position { number: number + 1, offset: offset + bytes.len() as u64 };
            return Some((number, offset, bytes));
        }
        // The other threads need not wait while the unit is copied.
        let (size, _) =
            self.sections.or_warn_at(offset, self.sections.read_unit_start(offset, 0))?;
        *position = Position { number: number + 1, offset: offset + size };
        drop(position);
        Some((number, offset, read().unwrap_or_default()))
    }

    /// The records of the unit `bytes`, for the ranges that `is_wanted` accepts. With `aliases`,
    /// those of the functions that lld folded away too.
    pub(crate) fn describe(
        &self,
        offset: u64,
        bytes: Bytes,
        detail: Detail,
        aliases: Option<Aliases<'_>>,
        is_wanted: &dyn Fn(&Range<u64>) -> bool,
    ) -> RecordBatch {
        // Padding between units reads as units of no length.
        let unit = (bytes.len() > 4).then(|| {
            self.sections.or_warn_at(offset, Unit::parse(&self.sections, offset, bytes, 0))
        });
        let Some(unit) = unit.flatten().filter(Unit::is_compilation) else {
            return RecordBatch::default();
        };
        let mut discarded_end = 0;
        let _reported_by_look_ups = unit.context.for_each_range(unit.root.code, |range| {
            if range.start == 0 && !self.code.has_sequence(offset, &range) {
                discarded_end = discarded_end.max(range.end);
            }
        });
        let split = self.split.find(&unit);
        let digest = Digest::new(
            Demand::Whole,
            &unit,
            split.as_ref(),
            &self.referenced,
            &self.code,
            is_wanted,
        );
        let holder = Arc::new(Referenced::new(split.unwrap_or(unit), None));
        let units = digest.functions.declarations.units().clone();
        let root = DebugEntry { units, offset: holder.unit.root.offset, holder };
        // gold leaves a discarded function its offset in its section, whose range starts at 0.
        let is_live = |range: &Range<u64>| {
            self.code.has_piece(offset, range)
                && (range.end > discarded_end || digest.lines.find_first_sequence(range).is_some())
        };
        super::describe(&root, &digest, &self.code, &is_live, detail, aliases, is_wanted)
    }
}
