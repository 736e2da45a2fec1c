//! Finds the split unit that a skeleton stands for, in a package (`.dwp`) or its own file (`.dwo`).
//!
//! DWARF 5, sections 3.1.2, 3.1.3 and 7.3.5; for version 4, <https://gcc.gnu.org/wiki/DebugFission>.
//! The skeleton keeps the line table and the addresses; the split unit has the functions.

use std::sync::{Arc, OnceLock};

use gimli::{DebugCuIndex, IndexSectionId, constants as dw};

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
}

/// Where a unit's share of each section starts. In a file of its own, all at 0.
#[derive(Default)]
struct Shares {
    abbreviations: u64,
    string_offsets: u64,
    range_lists: u64,
    location_lists: u64,
}

impl SplitUnits {
    pub fn new(companions: Arc<dyn Companions>) -> Self {
        Self { companions, package: OnceLock::new() }
    }

    /// `None` if `skeleton` is an ordinary unit, or its other half is nowhere to be found.
    pub fn find(&self, skeleton: &Unit) -> Option<Unit> {
        let id = skeleton.root.split_id?;
        let linked = &skeleton.context.sections;
        let package = self
            .package
            .get_or_init(|| Some(linked.companion(self.companions.find_package()?, true)));
        let mut found = package
            .as_ref()
            .and_then(|package| package.or_warn(find_in_package(package, id)).flatten());
        if found.is_none() {
            let directory = skeleton.root_string(&[dw::DW_AT_comp_dir]);
            let name = skeleton.root_string(&[dw::DW_AT_dwo_name, dw::DW_AT_GNU_dwo_name]);
            self.companions.find_split_file(directory, name, &mut |binary| {
                found = Some(find_in_file(&linked.companion(binary, true), id)?);
                Ok(())
            });
        }
        found.map(|(unit, shares)| join(unit, &shares, skeleton))
    }
}

fn find_in_package(package: &Arc<Sections>, id: u64) -> Result<Option<(Unit, Shares)>> {
    let index = DebugCuIndex::from(package.reader(Id::CuIndex)).index()?;
    let Some(row) = index.find(id) else {
        return Ok(None);
    };
    let (mut shares, mut offset) = (Shares::default(), 0);
    for share in index.sections(row)? {
        let start = match share.section {
            IndexSectionId::DebugInfo => &mut offset,
            IndexSectionId::DebugAbbrev => &mut shares.abbreviations,
            IndexSectionId::DebugStrOffsets => &mut shares.string_offsets,
            IndexSectionId::DebugRngLists => &mut shares.range_lists,
            IndexSectionId::DebugLocLists | IndexSectionId::DebugLoc => &mut shares.location_lists,
            _ => continue,
        };
        *start = share.offset.into();
    }
    let unit = Unit::parse(package, offset, package.read(Id::Info, offset)?, shares.abbreviations)?;
    if unit.root.split_id != Some(id) {
        return Err(Cause::damaged("the package's index leads to another unit"));
    }
    Ok(Some((unit, shares)))
}

/// Type units may come before the one for code.
fn find_in_file(file: &Arc<Sections>, id: u64) -> Result<(Unit, Shares)> {
    let mut offset = 0;
    while offset < file.data(Id::Info)?.size() {
        let (size, root) = Unit::read_root(file, offset)?;
        if root?.root.split_id == Some(id) {
            return Ok((Unit::read(file, offset)?, Shares::default()));
        }
        offset += size;
    }
    Err(Cause::Unsuitable(format!(
        "it is from another build: it has no unit with the ID {id:#018x}"
    )))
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
