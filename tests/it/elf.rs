//! ELF files of every kind give the lines that their source has.

use std::fs;

use object::{Object, ObjectSection};

use crate::support::{
    Sandbox, address_list, address_of, fixture, line_of, quicksym, section_range,
};

const TOOLS: [&str; 3] =
    ["addr2line -fips", "llvm-addr2line -fips", "llvm-symbolizer --output-style=GNU -ps"];

/// The replies to every address of `.text`, where the fixture `layout` has it.
pub fn whole_text(tool: &str, binary: &str, layout: &str) -> String {
    let addresses = address_list(section_range(fixture(&format!("elf/{layout}")), ".text"));
    let output =
        quicksym(tool).arg("-e").arg(fixture(&format!("elf/{binary}"))).stdin(addresses).output();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    output.stdout
}

/// How the store in `leaf` is printed, up to the outermost name, which may be its alias.
pub fn store_in_leaf() -> String {
    let line = |marker| line_of("elf/src/include/scale.h", marker);
    format!(
        "store at scale.h:{}\n (inlined by) scale at scale.h:{}\n (inlined by) leaf",
        line("store"),
        line("scale")
    )
}

#[test]
fn every_compiler_version_class_and_byte_order_gives_the_inline_chain() {
    let call = line_of("elf/src/program.c", "leaf");
    let chain = format!("{} at program.c:{call}\n", store_in_leaf());
    let gcc = ["gcc-dwarf2", "gcc-dwarf3", "gcc-dwarf4", "gcc-dwarf5", "gcc-dwarf64"];
    let clang =
        ["clang-dwarf4", "clang-dwarf5", "clang-unoptimized", "i386", "powerpc", "aarch64-be"];
    for binary in gcc.into_iter().chain(clang) {
        for tool in TOOLS {
            let replies = whole_text(tool, binary, binary).replace("leaf_alias", "leaf");
            assert!(replies.contains(&chain), "{tool} {binary}:\n{replies}");
        }
    }
}

#[test]
fn compressed_and_separate_debug_data_answer_as_the_plain_file_does() {
    for tool in TOOLS {
        let plain = whole_text(tool, "gcc-dwarf5", "gcc-dwarf5");
        for binary in ["zlib", "zstd", "zdebug", "linked", "linked.debug"] {
            assert_eq!(whole_text(tool, binary, "gcc-dwarf5"), plain, "{tool} {binary}");
        }
    }
}

/// Puts `source` where the debug file of `gcc-dwarf5` belongs under `debug`, and returns the ID.
pub fn file_by_build_id(sandbox: &Sandbox, source: &str) -> String {
    let bytes = fs::read(fixture("elf/gcc-dwarf5")).unwrap();
    let id = object::File::parse(&*bytes).unwrap().build_id().unwrap().map(hex::encode).unwrap();
    sandbox.copy(source, format!("debug/.build-id/{}/{}.debug", &id[..2], &id[2..]));
    id
}

/// The request for the start of `main` in `gcc-dwarf5`, and its line of the reply.
pub fn main_function() -> (String, String) {
    let address = address_of(fixture("elf/gcc-dwarf5"), "main");
    (
        format!("{address:#x}"),
        format!("main at program.c:{}\n", line_of("elf/src/program.c", "main")),
    )
}

#[test]
fn a_build_id_finds_the_debug_file() {
    let sandbox = Sandbox::new();
    let id = file_by_build_id(&sandbox, "elf/linked.debug");
    sandbox.copy("elf/stripped", "stripped");
    let (address, reply) = main_function();
    let tool = || sandbox.quicksym("llvm-addr2line -fps --debug-file-directory=debug");
    assert_eq!(tool().args(["-e", "stripped", &address]).succeeds(), reply);
    assert_eq!(tool().args(["--build-id", &id, &address]).succeeds(), reply);
    assert_eq!(tool().stdin(format!("BUILDID:{} {address}", id.to_uppercase())).succeeds(), reply);
}

#[test]
fn a_debug_link_with_the_wrong_checksum_is_not_followed() {
    let sandbox = Sandbox::new();
    sandbox.copy("elf/linked", "linked");
    sandbox.copy("elf/gcc-cpp", "linked.debug");
    assert_eq!(
        sandbox.quicksym("addr2line -f -e linked").arg(main_function().0).succeeds(),
        "??\n??:0\n"
    );
}

#[test]
fn sections_and_file_offsets_work_in_every_tool() {
    // lld gives code an address that is not its file offset.
    let binary = fixture("elf/clang-dwarf5");
    let bytes = fs::read(&binary).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let in_section = address_of(&binary, "main") - section_range(&binary, ".text").start;
    let in_file = in_section + text.file_range().unwrap().0;
    let reply = main_function().1;
    for tool in TOOLS.into_iter().chain(["--output-style=GNU -ps"]) {
        let ask = |offset: u64| quicksym(tool).arg("-e").arg(&binary).arg(format!("{offset:#x}"));
        assert_eq!(ask(in_section).args(["-j", ".text"]).succeeds(), reply);
        assert_eq!(ask(in_section).env("QUICKSYM_SECTION", ".text").succeeds(), reply);
        assert_eq!(ask(in_file).arg("--file-offsets").succeeds(), reply);
        assert_eq!(ask(in_file).env("QUICKSYM_FILE_OFFSETS", "1").succeeds(), reply);
        assert!(ask(0).arg("--section=.nosuch").fails(1).contains(".rodata"));
    }
}

#[test]
fn plain_quicksym_reads_hex_with_or_without_a_prefix() {
    let (address, reply) = main_function();
    let replies = quicksym("--output-style=GNU -ps -e")
        .arg(fixture("elf/gcc-dwarf5"))
        .args([&address, &address[2..]]);
    assert_eq!(replies.succeeds(), reply.repeat(2));
}

#[test]
fn frame_gives_the_locals_of_the_source() {
    let binary = fixture("elf/clang-unoptimized");
    let request = format!("FRAME {:#x}", address_of(&binary, "framed"));
    let reply =
        quicksym("llvm-symbolizer --output-style=JSON -e").arg(binary).stdin(request).succeeds();
    let reply: serde_json::Value = serde_json::from_str(&reply).unwrap();
    let buffer =
        reply["Frame"].as_array().unwrap().iter().find(|local| local["Name"] == "buffer").unwrap();
    assert_eq!(buffer["Size"], "0x18");
    assert_eq!(buffer["DeclLine"], line_of("elf/src/program.c", "buffer"));
    assert!(buffer["FrameOffset"].as_i64().unwrap() < 0);
}

#[test]
fn source_context_surrounds_the_line() {
    let line = line_of("elf/src/program.c", "main");
    let source = fs::read_to_string(fixture("elf/src/program.c")).unwrap();
    let text = |number: usize| source.lines().nth(number - 1).unwrap();
    let (before, after) = (line - 1, line + 1);
    let context = format!(
        "{before}  : {}\n{line} >: {}\n{after}  : {}\n",
        text(before),
        text(line),
        text(after)
    );

    let sandbox = Sandbox::new();
    sandbox.write("program.c", source.replace('\n', "\r\n"));
    let (address, reply) = main_function();
    let ask = || {
        let run = sandbox.quicksym("llvm-addr2line -fps --print-source-context-lines=3 -e");
        run.arg(fixture("elf/gcc-dwarf5")).arg(&address)
    };
    assert_eq!(ask().succeeds(), reply + &context);
    let json: serde_json::Value =
        serde_json::from_str(&ask().arg("--output-style=JSON").succeeds()).unwrap();
    assert_eq!(json[0]["Symbol"][0]["Source"], context);
}
