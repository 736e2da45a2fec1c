//! The scopes around a C++ function that has no linkage name, as GSYM puts them before its name.
//!
//! Entries do not point to their parents, so a parent is found by descending from the root. Few
//! functions need that, and only the scopes on the way to them are listed.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use gimli::constants as dw;

use crate::backend::dwarf::parse::entries::Entries;
use crate::backend::dwarf::parse::entry::DebugEntry;
use crate::backend::dwarf::parse::referenced::UnitCache;
use crate::runtime::limits::REFERENCE_CHAIN;

/// The entries read for one name, which bounds cycles.
const STEPS: usize = 4 * REFERENCE_CHAIN;

#[derive(Default)]
pub(super) struct Scopes {
    /// By file, unit and entry: the extents of its children that have children.
    branches: HashMap<(*const UnitCache, u64, u64), Vec<Range<u64>>>,
    steps_left: usize,
}

impl Scopes {
    /// Appends `outer::inner::` for `function`. Unnamed scopes are left out.
    pub fn write_prefix(&mut self, function: DebugEntry, out: &mut Vec<u8>) {
        self.steps_left = STEPS;
        let scopes = std::iter::successors(Some(function), |entry| self.find_scope(entry));
        let names: Vec<_> = scopes.skip(1).map(|scope| scope.name()).collect();
        for name in names.iter().rev() {
            match &name[..] {
                [] => continue,
                // GCC's `<lambda()>` would read as template arguments.
                [b'<', inner @ .., b'>'] => out.extend([b"{", inner, b"}"].concat()),
                _ => out.extend(name),
            }
            out.extend(b"::");
        }
    }

    fn find_scope(&mut self, entry: &DebugEntry) -> Option<DebugEntry> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        let origin = entry
            .follow(dw::DW_AT_specification)
            .or_else(|| entry.follow(dw::DW_AT_abstract_origin));
        if let Some(scope) = origin.and_then(|origin| self.find_scope(&origin)) {
            return Some(scope);
        }
        let parent = entry.at(self.find_parent(entry)?);
        match parent.tag()? {
            dw::DW_TAG_namespace
            | dw::DW_TAG_structure_type
            | dw::DW_TAG_class_type
            | dw::DW_TAG_union_type
            | dw::DW_TAG_subprogram => Some(parent),
            dw::DW_TAG_lexical_block => self.find_scope(&parent),
            _ => None,
        }
    }

    fn find_parent(&mut self, entry: &DebugEntry) -> Option<u64> {
        let unit = &entry.holder.unit;
        let mut parent = unit.root.offset;
        for _ in 0..REFERENCE_CHAIN {
            let key = (Arc::as_ptr(&entry.units), unit.offset, parent);
            let branches =
                self.branches.entry(key).or_insert_with(|| list_branches(unit.entries_at(parent)));
            match branches[..branches.partition_point(|branch| branch.start < entry.offset)].last()
            {
                Some(branch) if branch.contains(&entry.offset) => parent = branch.start,
                _ => return Some(parent),
            }
        }
        None
    }
}

/// The extents of the first entry's children that have children themselves.
fn list_branches(mut entries: Entries<'_>) -> Vec<Range<u64>> {
    let (mut branches, mut depth) = (Vec::<Range<u64>>::new(), 0_usize);
    while !entries.is_done() {
        let offset = entries.offset();
        if let (1, Some(last)) = (depth, branches.last_mut()) {
            last.end = last.end.min(offset);
        }
        match entries.next() {
            Ok(Some(abbreviation)) if abbreviation.has_children && depth > 0 => {
                branches.extend((depth == 1).then_some(offset..u64::MAX));
                depth += usize::from(!entries.try_skip_children(abbreviation));
            }
            Ok(Some(abbreviation)) => {
                entries.skip_attributes(abbreviation);
                depth += usize::from(abbreviation.has_children);
            }
            Ok(None) if depth > 1 => depth -= 1,
            _ => break,
        }
    }
    branches
}
