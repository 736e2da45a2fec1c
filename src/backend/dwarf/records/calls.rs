//! The calls that a function makes (DWARF 5, section 3.4, and the GNU extension before it).

use gimli::constants as dw;

use crate::backend::dwarf::lookup::declarations::Naming;
use crate::backend::dwarf::parse::entry::DebugEntry;

pub(super) struct DwarfCall<'a> {
    pub return_address: u64,
    /// Leads to the function called. It leads nowhere for an indirect call.
    pub callee: Naming<'a>,
}

/// The calls in `function`, those of its inlines included, in the order of their entries. A tail
/// call that gives no return address is left out.
pub(super) fn read_calls(function: &DebugEntry) -> Vec<DwarfCall<'_>> {
    let unit = &function.holder.unit;
    let read = |offset| {
        let mut entries = unit.entries_at(offset);
        let (abbreviation, mut address, mut callee) =
            (entries.next().ok()??, None, Naming::default());
        entries.read_attributes(abbreviation, |name, value| match name {
            dw::DW_AT_call_return_pc | dw::DW_AT_low_pc => address = unit.context.address(value),
            dw::DW_AT_call_origin | dw::DW_AT_abstract_origin => callee.next = value.reference(),
            _ => {}
        });
        Some(DwarfCall { return_address: address?, callee })
    };
    let mut calls = Vec::new();
    // The depth of a function defined inside this one, while its entries pass by.
    let mut nested = None;
    for entry in function.descendants() {
        nested.take_if(|depth| entry.depth <= *depth);
        match entry.tag {
            _ if nested.is_some() => {}
            dw::DW_TAG_subprogram => nested = Some(entry.depth),
            dw::DW_TAG_call_site | dw::DW_TAG_GNU_call_site => calls.extend(read(entry.offset)),
            _ => {}
        }
    }
    calls
}
