//! One entry at a time, with its references followed wherever they lead. This is too slow for code
//! addresses, and serves the rare questions: about variables, scopes and call sites.

use std::sync::Arc;

use gimli::{DwAt, DwTag, constants as dw};

use super::context::{CodeAttributes, Context};
use super::entries::{Entries, Reference, Value};
use super::referenced::{Referenced, UnitCache};
use crate::model::facts::PathStyle;
use crate::runtime::limits::REFERENCE_CHAIN;

#[derive(Clone)]
pub(crate) struct DebugEntry {
    /// The units of the same file.
    pub units: Arc<UnitCache>,
    pub holder: Arc<Referenced>,
    /// From the start of the unit.
    pub offset: u64,
}

impl DebugEntry {
    pub fn context(&self) -> &Context {
        &self.holder.unit.context
    }

    /// Another entry of the same unit.
    pub fn at(&self, offset: u64) -> Self {
        Self { offset, ..self.clone() }
    }

    pub fn tag(&self) -> Option<DwTag> {
        Some(self.holder.unit.entries_at(self.offset).next().ok()??.tag)
    }

    fn for_each_attribute<'a>(&'a self, visit: impl FnMut(DwAt, Value<'a>)) -> Option<()> {
        let mut entries = self.holder.unit.entries_at(self.offset);
        let abbreviation = entries.next().ok()??;
        entries.read_attributes(abbreviation, visit);
        entries.check().ok()
    }

    pub fn attribute(&self, wanted: DwAt) -> Option<Value<'_>> {
        let mut found = None;
        self.for_each_attribute(|name, value| found = found.or((name == wanted).then_some(value)))?;
        found
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.attribute(name)?.number()
    }

    /// The entry that the attribute `name` refers to.
    pub fn follow(&self, name: DwAt) -> Option<Self> {
        self.resolve(self.attribute(name)?.reference()?)
    }

    /// The entry that a reference in this one's unit leads to.
    pub fn resolve(&self, reference: Reference) -> Option<Self> {
        match reference {
            Reference::Unit(offset) => Some(self.at(offset)),
            reference => {
                let (units, holder, offset) =
                    self.context().sections.or_warn(self.units.follow(reference))??;
                Some(Self { units, holder, offset })
            }
        }
    }

    /// The first entry that has `name`: this one, or one that it completes.
    pub fn having(&self, name: DwAt) -> Option<Self> {
        let next = |entry: &Self| {
            entry
                .follow(dw::DW_AT_abstract_origin)
                .or_else(|| entry.follow(dw::DW_AT_specification))
        };
        std::iter::successors(Some(self.clone()), next)
            .take(REFERENCE_CHAIN)
            .find(|entry| entry.attribute(name).is_some())
    }

    pub fn name(&self) -> Vec<u8> {
        let name =
            |entry: Self| Some(entry.context().string(entry.attribute(dw::DW_AT_name)?).to_vec());
        self.having(dw::DW_AT_name).and_then(name).unwrap_or_default()
    }

    /// The file and line of the declaration. `file_number` reads `DW_AT_decl_file`.
    pub fn declaration(&self, file_number: fn(Value<'_>) -> u32) -> (Vec<u8>, u32) {
        let number = |entry: &Self, name| entry.attribute(name).map_or(0, Value::small_number);
        let file = self.having(dw::DW_AT_decl_file).map(|entry| {
            entry
                .holder
                .files()
                .get(entry.attribute(dw::DW_AT_decl_file).map_or(u32::MAX, file_number))
                .to_vec(PathStyle::Full)
        });
        let line =
            self.having(dw::DW_AT_decl_line).map(|entry| number(&entry, dw::DW_AT_decl_line));
        (file.unwrap_or_default(), line.unwrap_or(0))
    }

    pub fn covers(&self, address: u64) -> bool {
        let (mut code, mut is_covered) = (CodeAttributes::default(), false);
        self.for_each_attribute(|name, value| code.offer(name, value));
        let ranges = self.context().for_each_range(self.context().code(&code), |range| {
            is_covered |= range.contains(&address)
        });
        ranges.is_ok() && is_covered
    }

    /// Every entry below this one, in order.
    pub fn descendants(&self) -> impl Iterator<Item = Descendant> {
        let mut entries = self.holder.unit.entries_at(self.offset);
        let mut depth =
            step(&mut entries).flatten().map_or(0, |(_, has_children)| usize::from(has_children));
        std::iter::from_fn(move || {
            while depth > 0 {
                let offset = entries.offset();
                let Some((tag, has_children)) = step(&mut entries)? else {
                    depth -= 1;
                    continue;
                };
                let descendant = Descendant { offset, tag, depth };
                depth += usize::from(has_children);
                return Some(descendant);
            }
            None
        })
    }

    /// The size of this variable's type.
    pub fn variable_size(&self) -> Option<u64> {
        let pointer_size = u64::from(self.context().encoding.address_size);
        let (mut kind, mut count) = (self.having(dw::DW_AT_type)?.follow(dw::DW_AT_type)?, 1u64);
        for _ in 0..REFERENCE_CHAIN {
            let inner = || kind.follow(dw::DW_AT_type);
            let size = kind.number(dw::DW_AT_byte_size).or_else(|| match kind.tag()? {
                dw::DW_TAG_ptr_to_member_type if inner()?.tag()? == dw::DW_TAG_subroutine_type => {
                    Some(2 * pointer_size)
                }
                dw::DW_TAG_ptr_to_member_type
                | dw::DW_TAG_pointer_type
                | dw::DW_TAG_reference_type
                | dw::DW_TAG_rvalue_reference_type => Some(pointer_size),
                _ => None,
            });
            if let Some(size) = size {
                return size.checked_mul(count);
            }
            if kind.tag()? == dw::DW_TAG_array_type {
                let mut dimensions =
                    kind.descendants().filter(|child| child.tag == dw::DW_TAG_subrange_type);
                count = dimensions.try_fold(count, |count, child| {
                    count.checked_mul(kind.at(child.offset).length())
                })?;
            }
            kind = inner()?;
        }
        None
    }

    /// The length of an array's dimension. One that is only known at run time counts as 1, as in LLVM.
    fn length(&self) -> u64 {
        let lower = self.number(dw::DW_AT_lower_bound).unwrap_or(0);
        let from_bounds =
            || Some(self.number(dw::DW_AT_upper_bound)?.wrapping_sub(lower).wrapping_add(1));
        self.number(dw::DW_AT_count).or_else(from_bounds).unwrap_or(1)
    }
}

pub(crate) struct Descendant {
    pub offset: u64,
    pub tag: DwTag,
    /// 1 for a child.
    pub depth: usize,
}

/// Passes an entry and gives its tag and whether it has children: `Some(None)` at the end of a
/// list of children, `None` at the end of the unit or at damage.
fn step(entries: &mut Entries<'_>) -> Option<Option<(DwTag, bool)>> {
    if entries.is_done() {
        return None;
    }
    Some(entries.next().ok()?.map(|abbreviation| {
        entries.skip_attributes(abbreviation);
        (abbreviation.tag, abbreviation.has_children)
    }))
}
