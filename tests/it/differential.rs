//! Every code address of the ELF fixtures, against the real tools.

use std::fs;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use crate::support::{address_list, fixture, original, quicksym, section_range};

const C_PROGRAMS: [&str; 8] = [
    "gcc-dwarf2",
    "gcc-dwarf3",
    "gcc-dwarf4",
    "gcc-dwarf5",
    "clang-dwarf4",
    "zlib",
    "symbols-only",
    "stripped",
];

/// What binutils misreads: `tests/it/differences.rs` has the right answers.
const FOR_LLVM_ONLY: [&str; 13] = [
    "gcc-dwarf64",
    "clang-dwarf5",
    "clang-unoptimized",
    "gcc-cpp",
    "clang-cpp",
    "clang-cpp-lines-only",
    "rust-legacy",
    "rust-v0",
    "i386",
    "powerpc",
    "aarch64-be",
    "zstd",
    "relative-directory",
];

fn code_addresses(binary: &str) -> String {
    address_list(section_range(fixture(&format!("elf/{binary}")), ".text"))
}

#[track_caller]
fn assert_agrees(words: &str, binary: &str, requests: &str) {
    let binary = fixture(&format!("elf/{binary}"));
    // Beside the sources, for the sake of `-s --print-source-context-lines`.
    let [theirs, ours] = [original(words), quicksym(words)].map(|run| {
        run.arg("-e").arg(&binary).current_dir(fixture("elf/src")).stdin(requests).succeeds()
    });
    let context = format!("{words} -e {}", binary.display());
    for (number, (theirs, ours)) in theirs.lines().zip(ours.lines()).enumerate() {
        assert_eq!(ours, theirs, "line {number} of {context}");
    }
    assert_eq!(ours.len(), theirs.len(), "{context}");
}

/// Every way to pick one flag from each group.
fn combinations(groups: &[&[&str]]) -> Vec<String> {
    groups.iter().fold(vec![String::new()], |picked, group| {
        picked
            .iter()
            .flat_map(|flags| group.iter().map(move |flag| format!("{flags} {flag}")))
            .collect()
    })
}

#[test]
#[ignore = "needs LLVM 22"]
fn every_address_agrees_with_llvm() {
    for binary in C_PROGRAMS.into_iter().chain(FOR_LLVM_ONLY) {
        let requests = code_addresses(binary);
        for words in
            ["llvm-symbolizer -a", "llvm-addr2line -afi", "llvm-addr2line -aps --skip-line-zero"]
        {
            assert_agrees(words, binary, &requests);
        }
    }
}

#[test]
#[ignore = "needs LLVM 22"]
fn every_field_agrees_with_llvm() {
    for binary in [
        "gcc-dwarf2",
        "gcc-dwarf4",
        "gcc-dwarf5",
        "gcc-cpp",
        "clang-dwarf5",
        "clang-unoptimized",
        "clang-cpp",
        "rust-v0",
        "powerpc",
    ] {
        let requests = code_addresses(binary);
        assert_agrees("llvm-symbolizer --output-style=JSON", binary, &requests);
        assert_agrees(
            "llvm-symbolizer --output-style=JSON",
            binary,
            &requests.replace("0x", "FRAME 0x"),
        );
        assert_agrees("llvm-symbolizer -a", binary, &requests.replace("0x", "FRAME 0x"));
    }
}

#[test]
#[ignore = "needs LLVM 22"]
fn every_variable_agrees_with_llvm() {
    for binary in
        ["gcc-dwarf4", "gcc-dwarf5", "clang-dwarf5", "clang-cpp", "powerpc", "symbols-only"]
    {
        let bytes = fs::read(fixture(&format!("elf/{binary}"))).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let is_loaded = |index| file.section_by_index(index).unwrap().address() != 0;
        let variables = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Data);
        // LLVM loses the place of a variable that gcc has first seen declared in a header.
        let variables = variables.filter(|symbol| symbol.name() != Ok("sink"));
        let variables = variables.filter(|symbol| symbol.section_index().is_some_and(is_loaded));
        let requests = address_list(
            variables.flat_map(|symbol| symbol.address()..symbol.address() + symbol.size()),
        );
        assert!(!requests.is_empty());
        assert_agrees("llvm-symbolizer -a", binary, &requests.replace("0x", "DATA 0x"));
    }
}

#[test]
#[ignore = "needs LLVM 22"]
fn every_combination_of_flags_agrees_with_llvm() {
    let requests = code_addresses("clang-dwarf5") + "main\nframed+0x20\nnosuch\n1\n\n";
    let flags = combinations(&[
        &["", "--output-style=GNU", "--output-style=JSON"],
        &["", "--no-inlines"],
        &["", "-f=short", "-f=none"],
        &[
            "",
            "-ap",
            "--verbose -p",
            "--verbose --skip-line-zero --relativenames",
            "-s --skip-line-zero",
        ],
    ]);
    for flags in flags {
        assert_agrees(&format!("llvm-symbolizer {flags}"), "clang-dwarf5", &requests);
    }
}

#[test]
#[ignore = "needs LLVM 22"]
fn source_context_agrees_with_llvm() {
    for flags in combinations(&[&["=1", "=2", "=7", "=61"], &["", "-p", "--output-style=JSON"]]) {
        let words =
            format!("llvm-symbolizer -s --print-source-context-lines{}", flags.trim_start());
        assert_agrees(&words, "gcc-dwarf4", &code_addresses("gcc-dwarf4"));
    }
}

#[test]
#[ignore = "needs binutils 2.46"]
fn every_address_agrees_with_binutils() {
    for binary in C_PROGRAMS.into_iter().chain(["linked", "rust-legacy", "rust-v0"]) {
        assert_agrees("addr2line -afiC", binary, &code_addresses(binary));
    }
}

#[test]
#[ignore = "needs binutils 2.46"]
fn every_combination_of_flags_agrees_with_binutils() {
    let requests = code_addresses("gcc-dwarf5") + "main\nframed+0x20\nnosuch\n1\n\n,\n";
    for flags in combinations(&[&["", "-a"], &["", "-f"], &["", "-i"], &["", "-p"], &["", "-s"]]) {
        assert_agrees(&format!("addr2line {flags}"), "gcc-dwarf5", &requests);
    }
}
