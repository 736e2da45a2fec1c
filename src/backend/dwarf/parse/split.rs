//! Finds the split unit that a skeleton stands for, in a package (`.dwp`) or its own file (`.dwo`).
//!
//! DWARF 5, sections 3.1.2, 3.1.3 and 7.3.5; for version 4, <https://gcc.gnu.org/wiki/DebugFission>.
//! The skeleton keeps the line table and the addresses; the split unit has the functions.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use gimli::{DebugCuIndex, IndexSectionId, constants as dw};
use parking_lot::Mutex;

use super::sections::{Id, Sections};
use super::unit::Unit;
use crate::binary::Binary;
use crate::model::error::{Cause, Result};

/// Finds the files that a file's DWARF points to.
pub(crate) trait Companions: Send + Sync {
    /// The file that dwz moved shared entries and strings to, its identity checked.
    fn find_supplement(&self) -> Option<Binary>;

    fn find_package(&self) -> Option<Binary>;

    /// Offers candidates for the file `name`, compiled in `directory`, until `accept` takes one.
    fn find_split_file(
        &self,
        directory: &[u8],
        name: &[u8],
        accept: &mut dyn FnMut(Binary) -> Result<()>,
    );
}

pub(crate) struct SplitUnits {
    companions: Arc<dyn Companions>,
    package: OnceLock<Option<Arc<Sections>>>,
    /// By ID, the file and offset of each unit that shares its file with another, as the units of
    /// a link-time optimisation do. Opening that file for each of them would take quadratic time.
    shared: Mutex<HashMap<u64, (Arc<Sections>, u64)>>,
}

/// Where a unit's share of each section starts. In a file of its own, all at 0.
#[derive(Default)]
struct Shares {
    string_offsets: u64,
    range_lists: u64,
    location_lists: u64,
}

/// The sections of which a package gives each unit a share, and their names.
const SHARED_SECTIONS: [(IndexSectionId, &str); 6] = [
    (IndexSectionId::DebugInfo, ".debug_info.dwo"),
    (IndexSectionId::DebugAbbrev, ".debug_abbrev.dwo"),
    (IndexSectionId::DebugStrOffsets, ".debug_str_offsets.dwo"),
    (IndexSectionId::DebugRngLists, ".debug_rnglists.dwo"),
    (IndexSectionId::DebugLocLists, ".debug_loclists.dwo"),
    (IndexSectionId::DebugLoc, ".debug_loc.dwo"),
];

/// A row of a package's index, in the order of [`SHARED_SECTIONS`].
type PackageRow = [Range<u64>; SHARED_SECTIONS.len()];

impl SplitUnits {
    pub fn new(companions: Arc<dyn Companions>) -> Self {
        Self { companions, package: OnceLock::new(), shared: Mutex::default() }
    }

    /// `None` if `skeleton` is an ordinary unit, or its other half is nowhere to be found.
    pub fn find(&self, skeleton: &Unit) -> Option<Unit> {
        let id = skeleton.root.split_id?;
        let linked = &skeleton.context.sections;
        let known = self.shared.lock().get(&id).cloned();
        if let Some((file, offset)) = known {
            let unit = file.or_warn_at(offset, Unit::read(&file, offset))?;
            return Some(join(unit, &Shares::default(), skeleton));
        }
        let package = self
            .package
            .get_or_init(|| Some(linked.companion(self.companions.find_package()?, true)));
        let mut found = package
            .as_ref()
            .and_then(|package| package.or_warn(self.find_in_package(package, id)).flatten());
        if found.is_none() {
            let directory = skeleton.root_string(&[dw::DW_AT_comp_dir]);
            let name = skeleton.root_string(&[dw::DW_AT_dwo_name, dw::DW_AT_GNU_dwo_name]);
            self.companions.find_split_file(directory, name, &mut |binary| {
                found = Some(self.find_in_file(&linked.companion(binary, true), id)?);
                Ok(())
            });
        }
        found.map(|(unit, shares)| join(unit, &shares, skeleton))
    }

    fn find_in_package(&self, package: &Arc<Sections>, id: u64) -> Result<Option<(Unit, Shares)>> {
        let index = DebugCuIndex::from(package.reader(Id::CuIndex)).index()?;
        let Some(number) = index.find(id) else {
            return Ok(None);
        };
        let read_row = |number| {
            let mut row = PackageRow::default();
            for share in index.sections(number)? {
                if let Some(at) = SHARED_SECTIONS.iter().position(|&(id, _)| id == share.section) {
                    row[at] = share.offset.into()..u64::from(share.offset) + u64::from(share.size);
                }
            }
            Ok::<_, Cause>(row)
        };
        let mut row = read_row(number)?;
        let (offset, abbreviations) = (row[0].start, row[1].clone());

        // The units of one file are neighbours that share their abbreviations. They refer to each
        // other from the start of that file, so it is cut out of the package again.
        let sibling = |number| read_row(number).ok().filter(|other| other[1] == abbreviations);
        let first = (1..number).rev().map_while(sibling).last();
        let last = (number..index.unit_count()).map_while(|number| sibling(number + 1)).last();
        if first.is_some() || last.is_some() {
            row[0] =
                first.map_or(offset, |it| it[0].start)..last.map_or(row[0].end, |it| it[0].end);
            let names = SHARED_SECTIONS.iter().map(|&(_, name)| name);
            let file = package.binary.narrowed(names.zip(row), &package.budget)?;
            return self.find_in_file(&package.companion(file, true), id).map(Some);
        }

        let [_, abbreviations, string_offsets, range_lists, new_lists, old_lists] =
            row.map(|share| share.start);
        let location_lists = new_lists.max(old_lists);
        let unit = Unit::parse(package, offset, package.read(Id::Info, offset)?, abbreviations)?;
        if unit.root.split_id != Some(id) {
            return Err(Cause::damaged("the package's index leads to another unit"));
        }
        Ok(Some((unit, Shares { string_offsets, range_lists, location_lists })))
    }

    /// Type units may come before the one for code.
    fn find_in_file(&self, file: &Arc<Sections>, id: u64) -> Result<(Unit, Shares)> {
        let (mut units, mut offset) = (HashMap::default(), 0);
        while offset < file.data(Id::Info)?.size() {
            let (size, root) = Unit::read_root(file, offset)?;
            match root {
                Ok(root) => units.extend(root.root.split_id.map(|id| (id, offset))),
                Err(cause) if !units.contains_key(&id) => return Err(cause),
                Err(_) => break,
            }
            offset += size;
        }
        let Some(&offset) = units.get(&id) else {
            return Err(Cause::Unsuitable(format!(
                "it is from another build: it has no unit with the ID {id:#018x}"
            )));
        };
        if units.len() > 1 {
            self.shared.lock().extend(units.into_iter().map(|(id, at)| (id, (file.clone(), at))));
        }
        Ok((Unit::read(file, offset)?, Shares::default()))
    }
}

/// Gives a split unit the bases that it leaves unsaid.
fn join(mut unit: Unit, shares: &Shares, skeleton: &Unit) -> Unit {
    let context = &mut unit.context;
    context.linked = skeleton.context.sections.clone();
    context.base_address = skeleton.context.base_address;
    context.addresses_base = skeleton.context.addresses_base;
    context.string_offsets_base = shares.string_offsets;
    context.location_lists_base = shares.location_lists;
    context.ranges_bias = skeleton.root.split_ranges_base;
    if context.encoding.version >= 5 {
        // Each array comes after a header: a length, then four or eight bytes.
        let length_size = u64::from(context.encoding.format.initial_length_size());
        context.string_offsets_base += length_size + 4;
        context.location_lists_base += length_size + 8;
        context.range_lists_base = shares.range_lists + length_size + 8;
        context.ranges_bias = shares.range_lists;
    }
    unit
}
