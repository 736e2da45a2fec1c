//! Variables: where a global one is declared (`DATA`), and those of a stack frame (`FRAME`).

use std::ops::RangeInclusive;

use gimli::{DwAt, DwOp, LocationLists, LocationListsOffset, RawLocListEntry, constants as dw};

use crate::backend::dwarf::parse::context::Context;
use crate::backend::dwarf::parse::entries::Value;
use crate::backend::dwarf::parse::entry::DebugEntry;
use crate::backend::dwarf::parse::sections::Id;
use crate::format::cursor::Cursor;
use crate::model::facts::{Global, Local};
use crate::runtime::workers;

/// What HWASan adds to the frame's tag for this variable.
const DW_AT_LLVM_TAG_OFFSET: DwAt = DwAt(0x3e03);

/// The variables that have a fixed address. No section lists them, so every unit is read, once.
pub(crate) struct GlobalVariables(Vec<GlobalEntry>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GlobalEntry {
    address: u64,
    unit: u64,
    entry: u64,
}

impl GlobalVariables {
    /// `root` reads the unit at one of the offsets in `units`.
    pub fn collect(units: &[u64], root: impl Fn(u64) -> Option<DebugEntry> + Sync) -> Self {
        let found = workers::run(
            workers::count().min(units.len()),
            units.len(),
            Vec::new,
            |places, index| {
                let unit = units[index];
                let Some(root) = root(unit) else { return };
                let entries = root
                    .descendants()
                    .filter(|entry| entry.tag == dw::DW_TAG_variable)
                    .map(|entry| entry.offset);
                places.extend(entries.filter_map(|entry| {
                    Some(GlobalEntry { address: fixed_address(&root.at(entry))?, unit, entry })
                }));
            },
        );
        let mut places: Vec<_> = found.into_iter().flatten().collect();
        places.sort_unstable();
        // An inline variable is described by each unit that uses it.
        places.dedup_by_key(|place| place.address);
        Self(places)
    }

    /// Fills in the declaration of the last variable that starts in `range`, if it reaches the end.
    pub fn describe(
        &self,
        range: RangeInclusive<u64>,
        root: impl Fn(u64) -> Option<DebugEntry>,
        global: &mut Global,
    ) {
        let before = &self.0[..self.0.partition_point(|place| place.address <= *range.end())];
        let Some(place) = before.last().filter(|place| range.contains(&place.address)) else {
            return;
        };
        let Some(variable) = root(place.unit).map(|root| root.at(place.entry)) else {
            return;
        };
        // LLVM finds no file for a number that GCC has put in the abbreviation.
        let (file, line) = variable.declaration(|file| match file {
            Value::Number(number) => number as u32,
            _ => u32::MAX,
        });
        if line != 0 && range.end() - place.address < variable.variable_size().unwrap_or(1).max(1) {
            (global.declaration_file, global.declaration_line) = (file, line);
        }
    }
}

/// An address alone, or plus a constant where the compiler merged several variables into one.
fn fixed_address(variable: &DebugEntry) -> Option<u64> {
    let Value::Block(expression) = variable.attribute(dw::DW_AT_location)? else {
        return None;
    };
    let context = variable.context();
    let mut cursor = Cursor::new(expression, 0, context.sections.endian());
    let mut address = match DwOp(cursor.u8()) {
        dw::DW_OP_addr => cursor.uint(context.encoding.address_size),
        dw::DW_OP_addrx | dw::DW_OP_GNU_addr_index => {
            context.address(Value::AddressIndex(cursor.uleb(), 0))?
        }
        _ => return None,
    };
    if !cursor.is_done() {
        (DwOp(cursor.u8()) == dw::DW_OP_plus_uconst).then_some(())?;
        address = address.checked_add(cursor.uleb())?;
    }
    (cursor.is_done() && cursor.check().is_ok()).then_some(address)
}

/// As in LLVM: the variables of the innermost function or inlined call at `address`, with those of
/// all that is inlined into it.
pub(crate) fn find_locals(function: &DebugEntry, address: u64) -> Vec<Local> {
    let calls = function.descendants().filter(|entry| entry.tag == dw::DW_TAG_inlined_subroutine);
    let scope =
        calls.map(|call| function.at(call.offset)).filter(|call| call.covers(address)).last();
    let scope = scope.as_ref().unwrap_or(function);

    // The functions around the current entry, each with its depth.
    let mut owners = vec![(0, scope.clone())];
    let mut locals = Vec::new();
    for descendant in scope.descendants() {
        owners.truncate(owners.partition_point(|&(depth, _)| depth < descendant.depth));
        let entry = scope.at(descendant.offset);
        match (descendant.tag, owners.last()) {
            (dw::DW_TAG_inlined_subroutine, _) => owners.push((descendant.depth, entry)),
            (dw::DW_TAG_variable | dw::DW_TAG_formal_parameter, Some((_, owner))) => {
                locals.push(describe(&entry, owner))
            }
            _ => {}
        }
    }
    locals
}

fn describe(variable: &DebugEntry, owner: &DebugEntry) -> Local {
    // Here, unlike elsewhere, LLVM reads the file's number in every form.
    let (declaration_file, declaration_line) = variable.declaration(|file| file.small_number());
    let base_register = match owner.attribute(dw::DW_AT_frame_base) {
        Some(Value::Block(&[operation, ..])) => {
            operation.checked_sub(dw::DW_OP_reg0.0).filter(|&register| register < 32)
        }
        _ => None,
    };
    let offset_in = |expression: &[u8]| frame_offset(expression, base_register);
    Local {
        function: owner.name(),
        name: variable.name(),
        declaration_file,
        declaration_line,
        frame_offset: variable
            .attribute(dw::DW_AT_location)
            .and_then(|location| find_in_locations(variable.context(), location, offset_in)),
        size: variable.variable_size(),
        tag_offset: variable.number(DW_AT_LLVM_TAG_OFFSET),
    }
}

/// The offset from the frame base, if the expression is that alone or a Fortran array's descriptor there.
fn frame_offset(expression: &[u8], base_register: Option<u8>) -> Option<i64> {
    let (&operation, mut rest) = expression.split_first()?;
    if operation != dw::DW_OP_fbreg.0
        && Some(operation) != base_register.map(|register| dw::DW_OP_breg0.0 + register)
    {
        return None;
    }
    let mut cursor = Cursor::new(rest, 0, gimli::RunTimeEndian::Little);
    let offset = cursor.sleb();
    cursor.check().ok()?;
    rest = &rest[cursor.position()..];
    (rest.is_empty() || rest == [dw::DW_OP_deref.0]).then_some(offset)
}

/// The first result of `test` on the expressions of a location or a location list.
fn find_in_locations(
    context: &Context,
    location: Value<'_>,
    test: impl Fn(&[u8]) -> Option<i64>,
) -> Option<i64> {
    let (sections, encoding, base) =
        (&context.sections, context.encoding, context.location_lists_base);
    let is_split = !std::sync::Arc::ptr_eq(sections, &context.linked);
    let offset = match location {
        Value::Block(expression) => return test(expression),
        Value::ListIndex(index) => {
            let size = encoding.format.word_size();
            base.checked_add(
                sections
                    .cursor(Id::LocLists, base.checked_add(index.checked_mul(size.into())?)?)
                    .uint(size),
            )?
        }
        // Before version 5, the base of a split unit is its share of a package.
        offset => {
            offset.number()?.checked_add(if is_split && encoding.version < 5 { base } else { 0 })?
        }
    };
    let section = sections.reader(if encoding.version < 5 { Id::Loc } else { Id::LocLists });
    let (lists, offset) = (
        LocationLists::new(section.into(), section.into()),
        LocationListsOffset(offset.try_into().ok()?),
    );
    let mut entries = if is_split {
        lists.raw_locations_dwo(offset, encoding)
    } else {
        lists.raw_locations(offset, encoding)
    }
    .ok()?;
    std::iter::from_fn(|| entries.next().ok()?).find_map(|entry| match entry {
        RawLocListEntry::BaseAddress { .. } | RawLocListEntry::BaseAddressx { .. } => None,
        RawLocListEntry::AddressOrOffsetPair { data, .. }
        | RawLocListEntry::StartxEndx { data, .. }
        | RawLocListEntry::StartxLength { data, .. }
        | RawLocListEntry::OffsetPair { data, .. }
        | RawLocListEntry::DefaultLocation { data }
        | RawLocListEntry::StartEnd { data, .. }
        | RawLocListEntry::StartLength { data, .. } => test(data.0.slice()),
    })
}
