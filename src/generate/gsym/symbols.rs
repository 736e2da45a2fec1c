//! Adds a record for each symbol that a look-up would name and the debug data has no function for.

use std::ops::Range;

use super::assembly::Assembly;
use crate::backend::spans::SpanMap;
use crate::backend::symtab::SymbolTable;
use crate::binary::SymbolKind;
use crate::model::facts::{Symbol, SymbolRule};

/// `has_sizes` says that the table states them. Otherwise they include padding, and labels have
/// them too.
pub(super) fn add(assembly: &mut Assembly, table: &SymbolTable, has_sizes: bool) {
    let described = assembly.described();
    let is_in_function = |address| described.find(address).is_some();
    let is_past_start = |address: u64| {
        address.checked_sub(1).is_some_and(|before| {
            is_in_function(address) && described.find(before) == described.find(address)
        })
    };
    // Up to the next symbol, or the next function of the debug data.
    let reach = |symbol: &Symbol<'_>| {
        table.next_start(symbol.address).min(described.find_stretch(symbol.address).0.end)
    };

    let (mut functions, mut labels) = (Vec::new(), Vec::new());
    table.for_each_in_code(|symbol, kind| {
        let range = range_of(&symbol);
        if kind == SymbolKind::Label {
            return labels.push(symbol);
        }
        functions.push((range.start..range.end.max(range.start.saturating_add(1)), 0));
        // A record inside another would hide the rest of that one.
        let is_past_symbol = || {
            let around = table.find_with_end(range.start, SymbolRule::Covering).0;
            around.is_some_and(|around| around.address < range.start)
        };
        if (!has_sizes || range.is_empty())
            && (is_past_start(range.start) || has_sizes && is_past_symbol())
        {
            return;
        }
        let range = match described.find_first(&range).is_some() || is_in_function(range.start) {
            true if has_sizes => return assembly.add_symbol(symbol.name, range, false),
            true => range.start..range.start,
            false if range.is_empty() && assembly.has_loose_lines(range.start) => {
                range.start..reach(&symbol)
            }
            false => range,
        };
        assembly.add_symbol(symbol.name, range, true);
    });

    // Assembly need not give its functions a type.
    let functions = if labels.is_empty() { SpanMap::default() } else { SpanMap::new(functions) };
    for label in labels {
        if !is_in_function(label.address)
            && functions.find(label.address).is_none()
            && table.find_with_end(label.address, SymbolRule::Covering).0 == Some(label)
        {
            let range =
                if label.size == 0 { label.address..reach(&label) } else { range_of(&label) };
            assembly.add_symbol(label.name, range, true);
        }
    }
    for stub in table.stubs.iter() {
        assembly.add_symbol(stub.name, range_of(&stub), false);
    }
}

fn range_of(symbol: &Symbol<'_>) -> Range<u64> {
    symbol.address..symbol.address.saturating_add(symbol.size)
}
