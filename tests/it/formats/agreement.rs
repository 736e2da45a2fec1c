//! Every address of every fixture, against llvm-symbolizer.

use std::ops::Range;

use object::{Object, ObjectSection, SectionKind};

use super::*;
use crate::support::{address_list, original};

/// llvm-symbolizer does not read these, or mixes up their sections.
const UNREAD_BY_LLVM: [&str; 8] = ["object/", "map-arm64/program", "map-x86_64/program", "dwz/gnu", "dwz/standard", "stripped/symbols", "stripped/mini", "wasm/"];

/// The addresses of the sections of one kind.
pub(super) fn ranges(fixture: &str, kind: SectionKind) -> Vec<Range<u64>> {
    let thin = match fixture {
        "macho/fat:arm64" => "macho/library.dylib",
        "macho/fat:x86_64" => "macho/program",
        _ if fixture.starts_with("object/gcc.ko") => "object/gcc.ko",
        _ => fixture,
    };
    let bytes = fs::read(path(thin)).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let range = |section: object::Section<'_, '_>| {
        let start = if fixture.ends_with(".wasm") { section.file_range().unwrap().0 } else { section.address() };
        start..start + section.size()
    };
    file.sections().filter(|section| section.kind() == kind).map(range).collect()
}

/// The replies of quicksym and of llvm-symbolizer, run where it finds the split files.
fn replies(flags: &str, fixture: &str, ours: String, theirs: String) -> Vec<(String, String)> {
    let ask = |run: Run, requests| {
        let file = path(fixture);
        let replies = run.current_dir(file.parent().unwrap()).arg("-e").arg(&file).stdin(requests).succeeds();
        replies.split_terminator("\n\n").map(String::from).collect::<Vec<_>>()
    };
    let words = format!("llvm-symbolizer {flags}");
    let (ours, theirs) = (ask(quicksym(&words), ours), ask(original(&words), theirs));
    assert!(!ours.is_empty() && ours.len() == theirs.len(), "{fixture}");
    ours.into_iter().zip(theirs).collect()
}

/// Notes the first of the replies that differ, with their number.
fn compare(fixture: &str, replies: Vec<(String, String)>, faults: &mut String) {
    let different: Vec<_> = replies.iter().enumerate().filter(|(_, (ours, theirs))| ours != theirs).collect();
    if let Some((index, (ours, theirs))) = different.first() {
        *faults += &format!("{fixture}: {} replies differ, first number {index}:\n{ours}\n-- LLVM:\n{theirs}\n\n", different.len());
    }
}

fn without_lines(reply: &str, starts: &[&str]) -> String {
    reply.lines().filter(|line| !starts.iter().any(|start| line.trim_start().starts_with(start))).collect::<Vec<_>>().join("\n")
}

#[test]
#[ignore = "needs llvm-symbolizer"]
fn every_code_address_agrees_with_llvm() {
    let mut faults = String::new();
    for fixture in fixtures().iter().filter(|fixture| !UNREAD_BY_LLVM.iter().any(|unread| fixture.starts_with(unread))) {
        let requests = address_list(ranges(fixture, SectionKind::Text).into_iter().flatten());
        compare(fixture, replies("--verbose", fixture, requests.clone(), requests), &mut faults);
    }
    assert!(faults.is_empty(), "{faults}");
}

#[test]
#[ignore = "needs llvm-symbolizer"]
fn webassembly_agrees_with_llvm_at_offsets_into_the_code() {
    let mut faults = String::new();
    for fixture in ["wasm/dwarf.wasm", "wasm/sample.o"] {
        let code = ranges(fixture, SectionKind::Text).remove(0);
        let (ours, theirs) = (address_list(code.clone()), address_list(0..code.end - code.start));
        compare(fixture, replies("--functions=short", fixture, ours, theirs), &mut faults);
    }
    let requests = address_list(ranges("wasm/names.wasm", SectionKind::Text).remove(0));
    compare("wasm/names.wasm", replies("--verbose", "wasm/names.wasm", requests.clone(), requests), &mut faults);
    assert!(faults.is_empty(), "{faults}");
}

#[test]
#[ignore = "needs llvm-symbolizer"]
fn data_and_frame_agree_with_llvm() {
    let mut faults = String::new();
    for fixture in fixtures().iter().filter(|fixture| ["variables/", "lto/", "package/", "macho/program"].iter().any(|start| fixture.starts_with(start))) {
        for (command, kind) in [("FRAME", SectionKind::Text), ("DATA", SectionKind::Data)] {
            let requests: String = ranges(fixture, kind).into_iter().flatten().map(|address| format!("{command} {address:#x}\n")).collect();
            compare(&format!("{command} {fixture}"), replies("", fixture, requests.clone(), requests), &mut faults);
        }
    }
    assert!(faults.is_empty(), "{faults}");
}
