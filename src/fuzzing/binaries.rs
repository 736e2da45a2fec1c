//! Whole files of every container, and the tables in them.

use std::path::Path;

use bytes::Bytes;

use super::{printer, symbolizer};
use crate::Module;
use crate::backend::{Backend, Enumerate, go};
use crate::format::gsym::{Reader, SourceFrames};
use crate::format::index::Index;
use crate::generate::index as indexer;
use crate::model::facts::Query;
use crate::protocol::output::{Printer, Subject};
use crate::symbolize::inspect;

/// Of each binary, no more are asked about, so that a run stays short.
const ADDRESSES: usize = 24;

/// Look-ups of every kind, a conversion and an index, for a file of any format.
pub fn binary(path: &Path) {
    let Ok(module) = symbolizer().open(path) else {
        return;
    };
    let addresses = interesting_addresses(&module);
    for (number, &address) in addresses.iter().enumerate() {
        ask(&module, address, &printer(number * 5));
    }
    let _ = module.symbolize_all(&addresses);
    // Within the limit, a large function takes seconds when every comparison is traced.
    let is_slow = |size| (1 << 12..=crate::runtime::limits::FUNCTION_SIZE).contains(&size);
    if !module.find_symbols(b"main").iter().any(|symbol| is_slow(symbol.size)) {
        let _ = module.symbolize_function("main");
    }
    let stack: Vec<_> = addresses.iter().map(|&at| (&module, at)).take(4).collect();
    let _ = Module::symbolize_stack(&stack);
    if let Ok(built) = indexer::build(&module, &|_| {}) {
        let index = Index::parse(&built.bytes).expect("an index that was written can be read");
        for address in addresses {
            let mut finder = index.finder(Query::default());
            finder.find(address).expect("an index that was written is sound");
        }
    }
}

/// What `quicksym inspect` and `quicksym index --verify` read besides.
pub fn reports(path: &Path) {
    if let Ok(module) = symbolizer().open(path) {
        inspect::Report::new(&module);
        if let Ok(built) = indexer::build(&module, &|_| {}) {
            let _ = indexer::verify(&module, &built.bytes);
        }
    }
}

/// Some at which the debug data's answer changes, and some in the loaded sections.
fn interesting_addresses(module: &Module) -> Vec<u64> {
    let boundaries =
        module.sources.backends().filter_map(Backend::enumeration).flat_map(|backend| {
            (0..backend.parts().min(ADDRESSES)).flat_map(|part| backend.boundaries(part))
        });
    let in_sections = module.sources.sections.iter().flat_map(|section| {
        (0..4).map(|quarter| section.address.wrapping_add(section.size / 4 * quarter))
    });
    let sample = |all: Vec<u64>| {
        let step = all.len() / ADDRESSES + 1;
        all.into_iter().step_by(step)
    };
    sample(boundaries.collect()).chain(sample(in_sections.collect())).chain([0, u64::MAX]).collect()
}

fn ask(module: &Module, number: u64, printer: &Printer) {
    let _ = (module.candidates(number), module.callees(number));
    module.locate_file_offset(number);
    let Some(address) = module.locate(number) else {
        return;
    };
    let subject = Subject {
        address: Some(number),
        address_size: module.binary().address_size,
        ..Subject::default()
    };
    let out = &mut Vec::new();
    module.answer(address, printer.query(), |answer| {
        printer.write_code(subject, answer, out);
    });
    let global = module.find_global(address).unwrap_or_default();
    module.find_symbols(&global.name);
    printer.write_global(subject, &global, out);
    printer.write_locals(subject, &module.find_locals(address), out);
}

/// Every record of a GSYM file, as llvm-gsymutil reads it, and every run and name of an index.
pub fn gsym(file: &[u8]) {
    let file = Bytes::copy_from_slice(file);
    let (Ok(reader), index) = (Reader::parse(file.clone()), Index::parse(&file).ok()) else {
        return;
    };
    for position in 0..reader.record_count().min(ADDRESSES) {
        let Ok(view) = reader.record(position) else {
            continue;
        };
        let _ = view.decode();
        for offset in [0, 1, 5, 17, 40] {
            let address = reader.address(position).wrapping_add(offset);
            for member in view.candidates().unwrap_or_default() {
                let _ = reader.find_frames(&member, address, &mut SourceFrames::new());
                let _ = member.find_call_site(address);
            }
            if let Some(index) = &index {
                let _ = index.finder(Query::default()).find(address);
                let _ = index.symbol(position);
            }
        }
    }
}

/// A Go table of the version that `choice` picks, with the bits of `changes` flipped.
pub fn go_table(choice: u8, changes: &[u8]) {
    if let Ok(table) = go::samples::changed(choice.into(), changes) {
        for address in (0..table.parts().min(2)).flat_map(|part| table.boundaries(part)) {
            table.find_frames(address, Query::default(), &mut |_| {});
        }
    }
}
