//! The right answer where the imitated tools give a wrong one: the rows of `docs/differences.md`.

use std::fs;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::elf::{file_by_build_id, main_function, store_in_leaf, whole_text};
use crate::support::{
    Sandbox, address_list, address_of, fixture, line_of, quicksym, section_range,
};

const ADDR2LINES: [&str; 2] = ["addr2line", "llvm-addr2line"];

fn ask(tool: &str, flags: &str, binary: &str, requests: impl Into<Vec<u8>>) -> String {
    quicksym(&format!("{tool} {flags} -e"))
        .arg(fixture(&format!("elf/{binary}")))
        .stdin(requests)
        .succeeds()
}

fn names(tool: &str, binary: &str, addresses: impl IntoIterator<Item = u64>) -> Vec<String> {
    ask(tool, "-f", binary, address_list(addresses)).lines().step_by(2).map(str::to_owned).collect()
}

#[test]
fn a_long_line_gets_one_reply() {
    let name = "long".repeat(512);
    assert_eq!(
        ask("addr2line", "-f", "labels", &*name).lines().step_by(2).collect::<Vec<_>>(),
        [&name]
    );
    let (address, reply) = main_function();
    for tool in ADDR2LINES {
        assert_eq!(
            ask(tool, "-fps", "gcc-dwarf5", format!("{}{address}\n", " ".repeat(100_000))),
            reply
        );
    }
}

#[test]
fn an_offset_beyond_its_symbol_is_a_miss_for_llvm() {
    assert_eq!(ask("llvm-addr2line", "-f", "gcc-dwarf5", "main+0x1000"), "??\n??:0\n");
}

#[test]
fn a_word_that_is_not_all_hex_is_a_symbol() {
    let address = address_of(fixture("elf/labels"), "foo");
    assert!(
        ask("addr2line", "-af", "labels", "foo").starts_with(&format!("{address:#018x}\nfoo\n"))
    );
}

#[test]
fn every_alias_can_be_asked_for_by_name() {
    let reply = ask(
        "llvm-addr2line",
        "-s",
        "gcc-dwarf5",
        "leaf+9\nleaf_alias+9\nleaf + 9\nleaf+0x9/0x10\n",
    );
    assert_eq!(
        reply,
        format!("scale.h:{}\n", line_of("elf/src/include/scale.h", "store")).repeat(4)
    );
}

#[test]
fn data_and_frame_take_a_symbol() {
    let address = address_of(fixture("elf/gcc-dwarf5"), "table");
    let line = line_of("elf/src/program.c", "table");
    let reply = ask("llvm-symbolizer", "", "gcc-dwarf5", "DATA table+4");
    assert_eq!(reply, format!("table\n{address} 32\n/src/program.c:{line}\n\n"));
}

#[test]
fn end_markers_never_resolve() {
    for tool in ADDR2LINES {
        let zeros = "0x0000000000000000";
        let replies = ask(tool, "-af", "gcc-dwarf5", ",\n-1\nffffffffffffffff\n");
        assert_eq!(
            replies,
            format!("{zeros}\n??\n??:0\n").repeat(2) + "0xffffffffffffffff\n??\n??:0\n"
        );
        assert_eq!(ask(tool, "-aifp", "gcc-dwarf5", ",\n"), format!("{zeros}: ?? ??:0\n"));
        // Here address 0 is code.
        assert_eq!(ask(tool, "-f -j .text", "gcc-dwarf5", ",\n\njunk!\n"), "??\n??:0\n".repeat(3));
    }
}

#[test]
fn a_symbol_without_a_size_stays_in_its_section() {
    let binary = fixture("elf/gcc-dwarf5");
    let addresses =
        [section_range(&binary, ".plt").start, 0x10_0000, address_of(&binary, "table") + 4];
    for tool in ADDR2LINES {
        assert_eq!(names(tool, "gcc-dwarf5", addresses), ["??", "??", "table"], "{tool}");
        // The Perl pprof ends each request with this one.
        assert_eq!(names(tool, "gcc-dwarf5", [address_of(&binary, "_fini")]), ["_fini"]);
    }
}

#[test]
fn a_label_or_nested_symbol_does_not_hide_its_function() {
    let outer = address_of(fixture("elf/labels"), "outer");
    for tool in ADDR2LINES {
        assert_eq!(
            names(tool, "labels", [outer, outer + 1, outer + 3, outer + 4]),
            ["outer"; 4],
            "{tool}"
        );
    }
}

#[test]
fn a_discarded_function_does_not_shadow_live_code() {
    let line = line_of("elf/src/dead.c", "main");
    for binary in ["discarded-bfd", "discarded-lld"] {
        let main = address_of(fixture(&format!("elf/{binary}")), "main");
        for tool in ADDR2LINES {
            let replies = ask(tool, "-fs", binary, address_list([main, 0]));
            assert_eq!(
                replies,
                format!("main\ndead.c:{}\n??\n??:0\n", line + 1),
                "{tool} {binary}"
            );
            assert!(!whole_text(&format!("{tool} -f"), binary, binary).contains("dead\n"));
        }
    }
}

#[test]
fn debug_data_of_another_build_is_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.copy("elf/gcc-dwarf5", "program");
    sandbox.copy("elf/stripped", "stripped");
    sandbox.copy("elf/other-build.gsym", "program.gsym");
    file_by_build_id(&sandbox, "elf/gcc-cpp");
    let (address, reply) = main_function();
    let ask = |binary: &str| {
        sandbox
            .quicksym("llvm-addr2line -fps --debug-file-directory=debug -e")
            .args([binary, &address])
    };
    assert_eq!(ask("program").succeeds(), reply);
    assert_eq!(ask("stripped").succeeds(), "?? at ??:0\n");
    assert!(ask("program").arg("--explain").output().stderr.contains("program.gsym"));
}

#[test]
fn inlined_frames_with_indexed_range_lists_are_kept() {
    // The same code, described without and with DW_FORM_rnglistx.
    let inlined = |binary| {
        whole_text("addr2line -fips", binary, binary).matches("(inlined by) framed").count()
    };
    assert_ne!(inlined("clang-dwarf4"), 0);
    assert_eq!(inlined("clang-dwarf5"), inlined("clang-dwarf4"));
}

#[test]
fn an_inlined_function_without_a_linkage_name_has_its_own_name_every_time() {
    let line = line_of("elf/src/shapes.cpp", "record");
    for binary in ["gcc-cpp", "clang-cpp-lines-only"] {
        let note = address_of(fixture(&format!("elf/{binary}")), "_ZN8geometry4noteEi");
        let call = line_of("elf/src/shapes.cpp", "note");
        let reply = format!(
            "record at shapes.cpp:{line}\n (inlined by) geometry::note(int) at shapes.cpp:{call}\n"
        );
        assert_eq!(
            ask("addr2line", "-Cfips", binary, address_list([note; 2])),
            reply.repeat(2),
            "{binary}"
        );
    }
}

#[test]
fn a_relative_compilation_directory_is_not_doubled() {
    let replies = whole_text("addr2line -i", "relative-directory", "relative-directory");
    let mut paths: Vec<_> =
        replies.lines().filter_map(|line| Some(line.split_once(':')?.0)).collect();
    paths.retain(|path| path.contains('/'));
    paths.sort_unstable();
    paths.dedup();
    assert_eq!(paths, ["./build/include/scale.h", "./build/program.c"]);
}

#[test]
fn only_binutils_style_repeats_the_discriminator_on_callers() {
    let repeats = |tool: &str| {
        let replies = whole_text(&format!("{tool} -fip"), "clang-dwarf5", "clang-dwarf5");
        let lines: Vec<_> = replies
            .lines()
            .map(|line| (line.starts_with(' '), line.split_once("(discr")))
            .collect();
        let mut callers = lines.windows(2).filter(|pair| pair[1].0);
        callers.all(|pair| pair[0].1.map(|split| split.1) == pair[1].1.map(|split| split.1))
    };
    assert!(repeats("addr2line"));
    assert!(!repeats("llvm-addr2line"));
}

#[test]
fn a_highly_compressed_section_is_read() {
    assert!(
        whole_text("addr2line -fips", "highly-compressed", "highly-compressed")
            .contains(&store_in_leaf())
    );
}

#[test]
fn damaged_abbreviations_leave_the_symbol_table() {
    let mut bytes = fs::read(fixture("elf/gcc-dwarf5")).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let section = file.section_by_name(".debug_abbrev").unwrap();
    let (start, size) = section.file_range().unwrap();
    bytes[start as usize..][..size as usize].fill(0xff);
    let sandbox = Sandbox::new();
    sandbox.write("damaged", bytes);
    let reply = sandbox.quicksym("llvm-symbolizer -e damaged").arg(main_function().0).succeeds();
    assert!(reply.starts_with("main\n"), "{reply}");
}

#[test]
fn a_tiny_cache_survives_a_binary_and_its_debug_file_in_turn() {
    let (address, reply) = main_function();
    let requests = ["linked", "linked.debug", "linked"].map(|binary| format!("{binary} {address}"));
    let run =
        quicksym("llvm-addr2line -fps --cache-size=1").current_dir(fixture("elf")).args(requests);
    assert_eq!(run.succeeds(), reply.repeat(3));
}

#[test]
fn line_zero_has_no_source_context() {
    let sandbox = Sandbox::new();
    sandbox.copy("elf/src/program.c", "program.c");
    let fill = address_of(fixture("elf/symbols-only"), "fill");
    let run = sandbox
        .quicksym("llvm-addr2line -f --print-source-context-lines=3 -e")
        .arg(fixture("elf/symbols-only"));
    assert_eq!(run.stdin(address_list([fill])).succeeds(), "fill\nprogram.c:0\n");
}

#[test]
fn many_lookups_sort_the_symbol_table_once() {
    let binary = fixture("elf/symbols-only");
    let sorted = |repeats| {
        let requests = address_list(section_range(&binary, ".text")).repeat(repeats);
        let output = quicksym("addr2line -f -e")
            .arg(&binary)
            .env("QUICKSYM_STATS", "1")
            .stdin(requests)
            .output();
        let count = output.stderr.split("symbols_sorted").nth(1).unwrap();
        count
            .split(|c: char| !c.is_ascii_digit())
            .find_map(|word| word.parse::<u64>().ok())
            .unwrap()
    };
    assert_ne!(sorted(1), 0);
    assert_eq!(sorted(20), sorted(1));
}

#[test]
fn a_variable_that_a_header_declares_has_the_place_of_its_definition() {
    let reply = ask("llvm-symbolizer", "", "gcc-dwarf4", "DATA sink");
    assert!(reply.ends_with("\n/src/program.c:4\n\n"), "{reply}");
}

#[test]
fn a_tagged_variable_is_always_found_without_its_tag() {
    let binary = fixture("formats/variables/tagged");
    let bytes = fs::read(&binary).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let tagged =
        file.symbols().find(|symbol| symbol.address() >> 56 != 0 && symbol.is_global()).unwrap();
    let request = format!("DATA {:#x}", tagged.address() << 8 >> 8);
    let reply = quicksym("llvm-symbolizer --no-untag-addresses --no-demangle -e")
        .arg(&binary)
        .arg(request)
        .succeeds();
    assert_eq!(reply.lines().next(), tagged.name().ok());
}

#[test]
fn a_line_break_in_a_name_does_not_add_a_line() {
    let bytes = fs::read(fixture("elf/labels")).unwrap();
    let sandbox = Sandbox::new();
    sandbox.write("odd", bstr::ByteSlice::replace(&bytes[..], "outer\0", "ou\n\nr\0"));
    let requests = address_list([address_of(fixture("elf/labels"), "outer")]);
    assert_eq!(
        sandbox.quicksym("llvm-symbolizer -e odd").stdin(requests).succeeds(),
        "ou??r\n??:0:0\n\n"
    );
}

#[test]
fn harmless_spellings_of_flags_are_accepted() {
    let (address, reply) = main_function();
    for words in [
        "addr2line -fps --demangle=java -e=gcc-dwarf5",
        "llvm-addr2line -fps --cache-size=64M -e gcc-dwarf5 --",
    ] {
        assert_eq!(quicksym(words).arg(&address).current_dir(fixture("elf")).succeeds(), reply);
    }
}

#[test]
fn addr2line_names_a_variable_without_its_line() {
    let address = address_of(fixture("elf/gcc-dwarf4"), "sink");
    assert_eq!(ask("addr2line", "-f", "gcc-dwarf4", address_list([address])), "sink\n??:?\n");
}
