//! Finds every function at an address, in whichever units they are.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::shared_code::{SharedCode, may_be_folded};
use crate::backend::FoldedFunction;
use crate::backend::aliases::{Aliases, is_same_function};
use crate::backend::dwarf::parse::sections::Id;
use crate::backend::dwarf::parse::unit::Unit;
use crate::backend::dwarf::units::Units;
use crate::backend::gsym::recorded_frame;
use crate::format::gsym::{self, Detail, Importer, Record, Tables};
use crate::model::facts::Frames;

/// Stacks repeat their frames, so the last groups are kept. Each is about a kilobyte.
const GROUPS_KEPT: usize = 4096;

/// Nothing in it is read until a caller asks about folding.
#[derive(Default)]
pub(crate) struct Folds {
    may_exist: OnceLock<bool>,
    shared: OnceLock<SharedCode>,
    /// The offset of each line program's unit.
    units_by_program: OnceLock<HashMap<u64, u64>>,
    /// By start.
    groups: Mutex<BTreeMap<u64, Arc<FoldGroup>>>,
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

/// The functions in one range. They are described as a conversion describes them, so that they come
/// out the same from DWARF as from a file converted from it.
pub(crate) struct FoldGroup {
    tables: Tables,
    /// The first function, with the others as its merged ones.
    record: Record,
}

impl Folds {
    pub fn find_group(
        &self,
        units: &Units,
        address: u64,
        aliases: Aliases<'_>,
    ) -> Option<Arc<FoldGroup>> {
        if let Some((start, group)) = self.groups.lock().range(..=address).next_back()
            && address - start < group.record.size.into()
        {
            return Some(group.clone());
        }
        let group = Arc::new(self.read_group(units, address, aliases)?);
        let mut groups = self.groups.lock();
        if groups.len() == GROUPS_KEPT {
            groups.clear();
        }
        groups.insert(group.record.start, group.clone());
        Some(group)
    }

    fn read_group(&self, units: &Units, address: u64, aliases: Aliases<'_>) -> Option<FoldGroup> {
        let is_folded = self.exist_at(units, address, aliases);
        let offsets = if is_folded {
            self.units_sharing(units, address)
        } else {
            vec![units.at(address).next()?.offset]
        };
        let (mut tables, mut group) = (Tables::default(), Vec::new());
        for offset in offsets {
            let bytes = units.sections.read(Id::Info, offset);
            let Some(bytes) = units.sections.or_warn_at(offset, bytes) else {
                continue;
            };
            let aliases = is_folded.then_some(aliases);
            let batch =
                units.describe(offset, bytes, Detail::ALL, aliases, &|it| it.contains(&address));
            let mut importer = Importer::new(&batch.tables);
            for mut record in batch.records {
                importer.import(&mut record, &mut tables);
                group.push(record);
            }
        }
        // As in a look-up, a function that lies inside another hides it.
        let innermost = group.iter().map(|record| (record.start, record.size)).max()?;
        group.retain(|record| (record.start, record.size) == innermost);
        Some(FoldGroup { record: gsym::merge(group, &tables)?, tables })
    }
}

impl FoldGroup {
    /// Each with the call that returns up to `reach` bytes after `address`.
    pub fn functions(&self, address: u64, reach: u64) -> impl Iterator<Item = FoldedFunction<'_>> {
        let text = |&offset: &u64| self.tables.string(offset);
        std::iter::once(&self.record).chain(&self.record.merged).filter_map(move |record| {
            let call = (1..=reach).find_map(|distance| {
                let offset = address - record.start + distance;
                let site = record.call_sites.iter().find(|site| site.return_offset == offset)?;
                Some((distance, site.patterns.iter().map(text).collect()))
            });
            let frames = self.frames(record, address)?;
            Some(FoldedFunction { name: text(&record.name), start: record.start, frames, call })
        })
    }

    fn frames(&self, record: &Record, address: u64) -> Option<Frames<'_>> {
        let tables = &self.tables;
        let frame = |name, file, line| {
            let file = [tables.file_directory(file), tables.file_name(file)];
            recorded_frame(
                tables.string(name),
                record.start,
                file.map(|it| tables.string(it)),
                line,
            )
        };
        if record.rows.is_empty() {
            return Some([frame(record.name, 0, 0)].into_iter().collect());
        }
        let row = record.rows.iter().take_while(|row| row.address <= address).last()?;
        let (mut frames, mut name, mut depth) = (Frames::new(), record.name, 0);
        for inline in &record.inlines {
            if inline.depth < depth {
                break;
            } else if inline.depth == depth && inline.ranges.iter().any(|it| it.contains(&address))
            {
                depth += 1;
                // The root is called from nowhere, and adds no frame.
                if inline.call.file != 0 {
                    frames.push(frame(name, inline.call.file, inline.call.line));
                    name = inline.call.name;
                }
            }
        }
        frames.push(frame(name, row.file, row.line));
        frames.reverse();
        Some(frames)
    }
}
