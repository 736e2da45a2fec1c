//! The debug sections of one file, each opened when it is first read.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use gimli::{EndianSlice, Reader as _, RunTimeEndian};
use parking_lot::Mutex;

use super::abbreviations::RecentTables;
use super::allowance::{Allowance, Shared};
use crate::binary::{Binary, SectionData};
use crate::format::cursor::Cursor;
use crate::model::error::{Cause, Result};
use crate::model::notice::Notices;
use crate::runtime::memory::{Budget, Charge};
use crate::runtime::workers;

pub(crate) type SectionSlice<'a> = EndianSlice<'a, RunTimeEndian>;

/// An initial length in the 64-bit format.
const LONGEST_LENGTH: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Id {
    Info,
    Abbrev,
    Aranges,
    Line,
    Str,
    LineStr,
    StrOffsets,
    Addr,
    Ranges,
    RngLists,
    Loc,
    LocLists,
    CuIndex,
}

const NAMES: [&str; 13] = [
    ".debug_info",
    ".debug_abbrev",
    ".debug_aranges",
    ".debug_line",
    ".debug_str",
    ".debug_line_str",
    ".debug_str_offsets",
    ".debug_addr",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_loc",
    ".debug_loclists",
    ".debug_cu_index",
];

/// The sections that parsing a unit dips into, in the order in which they are first needed.
const TABLES: [Id; 7] =
    [Id::Abbrev, Id::Addr, Id::StrOffsets, Id::RngLists, Id::Ranges, Id::LineStr, Id::Str];

pub(crate) struct Sections {
    pub binary: Arc<Binary>,
    /// The names end in `.dwo`.
    pub is_split: bool,
    data: [OnceLock<Result<SectionData>>; NAMES.len()],
    /// The sections that are read whole. A damaged one is reported, and then counts as empty.
    whole: [OnceLock<Bytes>; NAMES.len()],
    /// Loads the file that dwz moved shared entries and strings to.
    load_supplement: Box<dyn Fn() -> Option<Binary> + Send + Sync>,
    supplement: OnceLock<Option<Arc<Sections>>>,
    pub allowance: Allowance,
    pub recent_tables: RecentTables,
    pub budget: Arc<Budget>,
    pub notices: Notices,
    charge: Charge,
}

impl Sections {
    pub fn new(
        binary: Arc<Binary>,
        load_supplement: impl Fn() -> Option<Binary> + Send + Sync + 'static,
        budget: Arc<Budget>,
        notices: Notices,
    ) -> Self {
        Self {
            binary,
            is_split: false,
            data: Default::default(),
            whole: Default::default(),
            load_supplement: Box::new(load_supplement),
            supplement: OnceLock::new(),
            allowance: Allowance::default(),
            recent_tables: RecentTables::default(),
            charge: budget.charge(size_of::<Self>()),
            budget,
            notices,
        }
    }

    /// The sections of a file that this one points to.
    pub fn companion(&self, binary: Binary, is_split: bool) -> Arc<Self> {
        let size = binary.contents.heap_size() + 2 * size_of_val(&*binary.sections);
        let sections = Self::new(binary.into(), || None, self.budget.clone(), self.notices.clone());
        sections.charge.add(size);
        Arc::new(Self { is_split, ..sections })
    }

    pub fn supplement(&self) -> Option<&Arc<Self>> {
        self.supplement
            .get_or_init(|| Some(self.companion((self.load_supplement)()?, false)))
            .as_ref()
    }

    pub fn endian(&self) -> RunTimeEndian {
        self.binary.endian
    }

    pub fn data(&self, id: Id) -> Result<&SectionData> {
        let data = self.data[id as usize].get_or_init(|| {
            let suffix = if self.is_split && id != Id::CuIndex { ".dwo" } else { "" };
            let name = format!("{}{suffix}", NAMES[id as usize]);
            let index = self
                .binary
                .sections_named(&name)
                .find(|&index| id != Id::Info || !self.holds_type_unit(index));
            let data = self.binary.section_data(index, &self.budget);
            let data = data.map_err(|cause| cause.within(name))?;
            Ok(if id == Id::Info { data.read_once() } else { data })
        });
        data.as_ref().map_err(Cause::clone)
    }

    /// Before linking, each type unit has a `.debug_info` of its own, beside the one for code.
    fn holds_type_unit(&self, index: usize) -> bool {
        let name = &self.binary.sections[index].name;
        let is_last = !self.binary.sections[index + 1..].iter().any(|other| other.name == name);
        let unit_type = || {
            let unit = read_contribution(
                &self.binary.section_data(Some(index), &self.budget).ok()?,
                0,
                self.endian(),
            )
            .ok()?;
            Some(gimli::DebugInfo::new(&unit, self.endian()).units().next().ok()??.type_())
        };
        !is_last
            && matches!(
                unit_type(),
                Some(gimli::UnitType::Type { .. } | gimli::UnitType::SplitType { .. })
            )
    }

    #[inline]
    pub fn bytes(&self, id: Id) -> &[u8] {
        self.whole[id as usize].get_or_init(|| {
            let whole = self
                .data(id)
                .and_then(|data| data.whole().map_err(|cause| cause.within(NAMES[id as usize])));
            self.or_warn(whole.cloned()).unwrap_or_default()
        })
    }

    pub fn reader(&self, id: Id) -> SectionSlice<'_> {
        SectionSlice::new(self.bytes(id), self.endian())
    }

    pub fn cursor(&self, id: Id, offset: u64) -> Cursor<'_> {
        Cursor::new(self.bytes(id), offset, self.endian())
    }

    /// The unit or line program at `offset`, from its length field on.
    pub fn read(&self, id: Id, offset: u64) -> Result<Bytes> {
        read_contribution(self.data(id)?, offset, self.endian())
    }

    /// Visits each unit or line program with its offset, up to the first that cannot be read. They are
    /// read in order, and visited on `threads` threads. Gives all that they have collected.
    pub fn collect_from_each<T: Send>(
        &self,
        id: Id,
        threads: usize,
        visit: impl Fn(&mut Vec<T>, u64, Bytes) + Sync,
    ) -> Vec<T> {
        let (end, position) = (self.data(id).map_or(0, SectionData::size), Mutex::new(0));
        let read_next = || {
            let mut position = position.lock();
            let offset = std::mem::replace(&mut *position, end);
            let bytes = (offset < end).then(|| self.read(id, offset))?.ok()?;
            *position = offset + bytes.len() as u64;
            Some((offset, bytes))
        };
        let lists = workers::run(threads, threads, Vec::new, |list, _| {
            std::iter::from_fn(read_next).for_each(|(offset, bytes)| visit(list, offset, bytes));
        });
        lists.into_iter().flatten().collect()
    }

    /// The size of the unit at `offset`, and its first `limit` bytes.
    pub fn read_unit_start(&self, offset: u64, limit: usize) -> Result<(u64, Bytes)> {
        let (limit, measure) =
            (limit.max(LONGEST_LENGTH), |start: &[u8]| measure(start, self.endian()));
        let start = self.data(Id::Info)?.read_start(offset, limit, &measure, limit as u64)?;
        Ok((measure(&start)?, start))
    }

    /// Inflates what parsing the units will need. A failure is kept for whoever needs the section.
    pub fn inflate_tables(&self) {
        for id in TABLES {
            if id == Id::LineStr {
                let _ = self.data(Id::Line).and_then(SectionData::prepare_pieces);
            }
            let _ = self.data(id).and_then(SectionData::whole);
        }
    }

    /// Whether the budget lets the tables stay in memory, those of the supplement included.
    pub fn has_resident_tables(&self) -> bool {
        let supplement = self.supplement.get().and_then(Option::as_ref);
        TABLES.iter().all(|&id| self.data(id).map_or(true, SectionData::is_resident))
            && supplement.is_none_or(|supplement| supplement.has_resident_tables())
    }

    /// Takes the pages of the sections that the budget has no room for out of resident memory.
    pub fn release_pages(&self) {
        self.data.iter().filter_map(OnceLock::get).flatten().for_each(SectionData::release_pages);
        self.supplement.get().into_iter().flatten().for_each(|other| other.release_pages());
    }

    /// Counts the `size` bytes that the unit at `offset` has read against [`Self::allowance`].
    pub fn count_shared(&self, offset: u64, kind: Shared, size: u64) {
        let debug_size = || {
            let sections = [Id::Info, Id::Line, Id::Ranges, Id::RngLists];
            let sizes = sections.map(|id| self.data(id).map_or(0, SectionData::size));
            sizes.iter().sum()
        };
        self.allowance.count(offset, kind, size, debug_size);
    }

    pub fn is_sequential(&self) -> bool {
        self.data(Id::Info).is_ok_and(SectionData::is_sequential)
    }

    /// Reports a failure as damage to this file.
    pub fn or_warn<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|cause| self.notices.warn(cause.at(&self.binary.path))).ok()
    }

    /// Likewise, for the unit at `offset`.
    pub fn or_warn_at<T>(&self, offset: u64, result: Result<T>) -> Option<T> {
        self.or_warn(
            result.map_err(|cause| cause.within(format_args!("DWARF unit at {offset:#x}"))),
        )
    }
}

fn read_contribution(data: &SectionData, offset: u64, endian: RunTimeEndian) -> Result<Bytes> {
    data.read(offset, LONGEST_LENGTH, &|start| measure(start, endian))
}

/// The size that an initial length gives, its own bytes included.
fn measure(start: &[u8], endian: RunTimeEndian) -> Result<u64> {
    let (length, format) = SectionSlice::new(start, endian).read_initial_length()?;
    Ok((length as u64).saturating_add(format.initial_length_size().into()))
}
