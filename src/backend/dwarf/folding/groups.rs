//! Finds every function at an address, in whichever units they are.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::shared_code::{SharedCode, may_be_folded};
use crate::backend::aliases::{Aliases, is_same_function};
use crate::backend::dwarf::parse::sections::Id;
use crate::backend::dwarf::parse::unit::Unit;
use crate::backend::dwarf::{Dwarf, Units};
use crate::format::gsym::{self, Detail, Encoding, Importer, Reader, Version, Writer};

/// Stacks repeat their frames, so the last groups are kept. Each is about a kilobyte.
const GROUPS_KEPT: usize = 4096;

/// Nothing in it is read until a caller asks about folding.
#[derive(Default)]
pub(crate) struct Folds {
    may_exist: OnceLock<bool>,
    shared: OnceLock<SharedCode>,
    /// The offset of each line program's unit.
    units_by_program: OnceLock<HashMap<u64, u64>>,
    /// By start: the end, and a GSYM file of that one record.
    groups: Mutex<BTreeMap<u64, (u64, Reader)>>,
}

impl Folds {
    pub fn may_exist(&self, units: &Units) -> bool {
        *self.may_exist.get_or_init(|| may_be_folded(&units.sections.binary))
    }

    fn shared(&self, units: &Units) -> &SharedCode {
        self.shared.get_or_init(|| SharedCode::read(&units.sections, &units.code))
    }

    pub fn exist_at(&self, units: &Units, address: u64, aliases: Aliases<'_>) -> bool {
        if !self.may_exist(units) {
            return false;
        }
        let mut claims = self.shared(units).claims_at(address);
        let (Some(first), mut others) = (claims.next(), claims.peekable()) else {
            return false;
        };
        // gold also points every unit's copy of an inline function at the one that it keeps. Those
        // have one line and one name.
        let has_several_names = || {
            aliases(first.range.start)
                .windows(2)
                .any(|pair| !is_same_function(pair[0].name, pair[1].name))
        };
        others.peek().is_some()
            && (others.any(|other| other.first_line != first.first_line) || has_several_names())
    }

    /// The offsets of the units whose lines cover `address`, ascending.
    fn units_sharing(&self, units: &Units, address: u64) -> Vec<u64> {
        let by_program = self.units_by_program.get_or_init(|| list_programs(units));
        let claims = self.shared(units).claims_at(address);
        let mut offsets: Vec<_> =
            claims.filter_map(|claim| by_program.get(&claim.program).copied()).collect();
        offsets.sort_unstable();
        offsets.dedup();
        offsets
    }
}

fn list_programs(units: &Units) -> HashMap<u64, u64> {
    let end = units.sections.data(Id::Info).map_or(0, |info| info.size());
    let (mut programs, mut offset) = (HashMap::default(), 0);
    while offset < end
        && let Ok((size, unit)) = Unit::read_root(&units.sections, offset)
    {
        if let Some(program) =
            unit.ok().filter(Unit::is_compilation).and_then(|unit| unit.root.line_program)
        {
            programs.insert(program, offset);
        }
        offset += size;
    }
    programs
}

impl Dwarf {
    /// The functions at `address` as a GSYM file of one record, so that they come out the same from
    /// DWARF as from a file converted from it.
    pub(crate) fn find_group(&self, address: u64, aliases: Aliases<'_>) -> Option<Reader> {
        if let Some((_, (end, reader))) = self.folds.groups.lock().range(..=address).next_back()
            && address < *end
        {
            return Some(reader.clone());
        }
        let (range, reader) = self.read_group(address, aliases)?;
        let mut groups = self.folds.groups.lock();
        if groups.len() == GROUPS_KEPT {
            groups.clear();
        }
        groups.insert(range.start, (range.end, reader.clone()));
        Some(reader)
    }

    fn read_group(&self, address: u64, aliases: Aliases<'_>) -> Option<(Range<u64>, Reader)> {
        let units = &*self.units;
        let is_folded = self.folds.exist_at(units, address, aliases);
        let offsets = if is_folded {
            self.folds.units_sharing(units, address)
        } else {
            vec![self.units_at(address).next()?.offset]
        };

        let encoding = Encoding { version: Version::One, endian: units.sections.endian() };
        let mut writer = Writer::new(encoding, None, &[]).ok()?;
        let mut group = Vec::new();
        for offset in offsets {
            let Some(bytes) =
                units.sections.or_warn_at(offset, units.sections.read(Id::Info, offset))
            else {
                continue;
            };
            let batch = units.describe(
                offset,
                bytes,
                Detail::ALL,
                is_folded.then_some(aliases),
                &|range| range.contains(&address),
            );
            let mut importer = Importer::new(&batch.tables);
            for mut record in batch.records {
                importer.import(&mut record, &mut writer.tables);
                group.push(record);
            }
        }
        // As in a look-up, a function that lies inside another hides it.
        let (start, size) = group.iter().map(|record| (record.start, record.size)).max()?;
        group.retain(|record| (record.start, record.size) == (start, size));
        let stored = writer.store(&gsym::merge(group, &writer.tables)?);
        writer.push(stored);
        let mut bytes = Vec::new();
        writer.write(&mut bytes).ok()?;
        Some((start..start + u64::from(size), Reader::parse(bytes.into()).ok()?))
    }
}
