//! What the targets in `fuzz/` run. Each function uses one input in every way that a command can.

use std::io;
use std::path::Path;

use bstr::ByteSlice;
use bytes::Bytes;
use clap::ValueEnum;

use crate::backend::{Backend, go};
use crate::demangle::{Demangler, Dialect};
use crate::facts::{PathStyle, Query};
use crate::gsym::{Reader, SourceFrames};
use crate::index::Index;
use crate::output::{Names, Printer, Style, Subject};
use crate::process::{Process, Source};
use crate::protocol::{Line, ModuleName, Output, Responder, Session, Settings, Syntax};
use crate::triage::{self, Binaries, Layout, MarkupFilter, Recipe, SkipList, Triage};
use crate::{Module, Options, Symbolizer, cli, contained, indexer, inspect};

/// Of each binary, no more are asked about, so that a run stays short.
const ADDRESSES: usize = 24;

/// libFuzzer's panic hook ends the process, even for a panic that would have been contained.
pub fn allow_contained_panics() {
    contained::silence();
}

/// They use neither the network nor the user's cache.
fn options() -> Options {
    Options {
        debuginfod: Some(false),
        cache_directory: None,
        ..Options::default().on_warning(|_| {})
    }
}

fn symbolizer() -> Symbolizer {
    Symbolizer::new(options())
}

fn printer(choice: usize) -> Printer {
    let has = |bit: u32| choice >> bit & 1 != 0;
    Printer {
        style: [Style::Llvm, Style::LlvmGnu, Style::Json, Style::Binutils][choice % 4],
        names: [Names::Linkage, Names::Short][usize::from(has(2))],
        paths: [PathStyle::Full, PathStyle::Relative][usize::from(has(3))],
        addresses: true,
        inlines: true,
        pretty: has(4),
        verbose: has(5),
        skip_line_zero: has(6),
        ..Printer::default()
    }
}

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
    let is_slow = |size| (1 << 12..=crate::limits::FUNCTION_SIZE).contains(&size);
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
    let boundaries = module.sources.backends().flat_map(|backend| {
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

/// Request lines about `binary`, or about the modules that they name.
pub fn requests(choice: u8, text: &[u8], binary: &Path) {
    let syntaxes = [Syntax::LlvmSymbolizer, Syntax::LlvmAddr2line, Syntax::Binutils];
    let syntax = syntaxes[usize::from(choice) % syntaxes.len()];
    let name = ModuleName::Path(binary.as_os_str().as_encoded_bytes().to_vec().into());
    let settings = Settings {
        syntax,
        module: (syntax == Syntax::Binutils || choice >= 128).then_some(name),
        has_end_markers: true,
        ..Settings::default()
    };
    answer(settings, printer(choice.into()), text);
}

/// A saved list of mappings, which also serves as the requests.
pub fn maps(path: &Path, text: &[u8]) {
    let source = Source::Saved { maps: path.to_owned(), root: Some(".".into()) };
    if let Ok(process) = Process::open(source, None) {
        let settings = Settings {
            syntax: Syntax::LlvmAddr2line,
            process: Some(process),
            ..Settings::default()
        };
        answer(settings, printer(0), &text.replace("-", "\n"));
    }
}

fn answer(settings: Settings, printer: Printer, requests: &[u8]) {
    let mut session = Session::new("fuzz", settings, printer, symbolizer());
    let output = &mut Output::default();
    for line in requests.lines() {
        let _ = session.accept(Line::Text(line), output);
    }
    let _ = session.catch_up(output);
}

/// A response file, and a list of known crashes or of frames to skip.
pub fn lists(path: &Path, text: &[u8]) {
    cli::arguments::split(text);
    let entries = triage::read_list(path).unwrap_or_default();
    SkipList::new(entries.iter().map(|(_, entry)| entry.as_str()));
    for (_, entry) in entries {
        let _ = entry.parse::<triage::Signature>();
    }
}

/// A log of any format, with the layout or the markup filter that `choice` picks.
pub fn log(choice: u8, text: &[u8], binaries: &Path) {
    let (layouts, has_colors) = (Layout::value_variants(), choice >= 128);
    let Some(&layout) = layouts.get(usize::from(choice) % (layouts.len() + 1)) else {
        let symbolizer = Symbolizer::new(options().debug_file_directory(binaries));
        let printer = printer(0);
        let _ = MarkupFilter::new(&symbolizer, &printer, has_colors).run(text, io::sink());
        return;
    };
    let settings = triage::Settings {
        layout,
        has_colors,
        recipe: Recipe { skip: SkipList::new([]), depth: 3 },
        known: Some(Default::default()),
        fail_on: Some(triage::FailOn::New),
    };
    let binaries = Binaries::new(symbolizer(), vec![binaries.to_owned()], None);
    let out = &mut io::sink();
    let mut triage = Triage::new(settings, binaries, out, &|_| {});
    let _ = triage.read_log("log", text, false);
    let _ = triage.finish();
}

/// A name, in both dialects.
pub fn name(name: &[u8]) {
    for dialect in [Dialect::Llvm, Dialect::Gnu] {
        let demangler = Demangler::new(dialect).with_long_names(true);
        let (mut first, mut remembered) = (Vec::new(), Vec::new());
        demangler.write(name, &mut first);
        demangler.write(name, &mut remembered);
        assert_eq!(first, remembered);
    }
}
