//! An index is never stale.

use std::fs;

use bstr::ByteSlice;
use object::{Object, ObjectSymbol};

use super::{ask, backend};
use crate::support::{Sandbox, address_list, address_of, fixture, line_of};

fn expected(marker: &str) -> String {
    format!("moved.c:{}\n", line_of("index/moved.c", marker))
}

#[test]
fn a_rebuild_with_the_same_code_size_and_date_is_noticed() {
    for (kind, command) in
        [("no-id", "index app"), ("fixed-id", "index app"), ("no-id", "index app -o app.gsym")]
    {
        let sandbox = Sandbox::new();
        let binary = sandbox.copy(&format!("index/{kind}-before"), "app");
        let requests = address_list([address_of(&binary, "work")]);
        let date = binary.metadata().unwrap().modified().unwrap();
        sandbox.quicksym(command).succeeds();
        assert_eq!(backend(&sandbox, "app"), "index");
        assert_eq!(ask(&sandbox, "addr2line -s", "app", &requests), expected("before"));

        sandbox.copy(&format!("index/{kind}-after"), "app");
        fs::File::options().append(true).open(&binary).unwrap().set_modified(date).unwrap();
        assert_eq!(
            ask(&sandbox, "addr2line -s", "app", &requests),
            expected("after"),
            "{kind}: {command}"
        );
    }
}

#[test]
fn a_binary_without_a_build_id_keeps_its_index_when_it_is_stripped() {
    let sandbox = Sandbox::new();
    let requests = address_list([address_of(sandbox.copy("index/no-id-before", "app"), "work")]);
    sandbox.quicksym("index app").succeeds();
    sandbox.copy("index/no-id-stripped", "app");
    assert_eq!(ask(&sandbox, "addr2line -s", "app", &requests), expected("before"));

    // Indexing what is left must not cost the lines.
    assert!(sandbox.quicksym("index app").succeeds().contains("kept"));
    assert_eq!(ask(&sandbox, "addr2line -s", "app", &requests), expected("before"));
}

#[test]
fn debug_data_that_is_installed_later_beats_an_index_of_symbols() {
    let sandbox = Sandbox::new();
    let requests = address_list([address_of(sandbox.copy("elf/symbols-only", "linked"), "main")]);
    assert!(sandbox.quicksym("index linked").succeeds().contains("from symbols alone"));
    assert_eq!(backend(&sandbox, "linked"), "index");
    assert!(ask(&sandbox, "addr2line -s", "linked", &requests).starts_with("??:"));

    sandbox.copy("elf/linked", "linked");
    sandbox.copy("elf/linked.debug", "linked.debug");
    assert!(ask(&sandbox, "addr2line -s", "linked", &requests).starts_with("program.c:"));
    assert!(
        sandbox.quicksym("inspect linked").succeeds().contains("better debug data has turned up")
    );
}

#[test]
fn a_binary_with_nothing_to_index_fails_only_if_it_is_named() {
    let sandbox = Sandbox::new();
    sandbox.copy("index/no-id-stripped", "bin/bare");
    sandbox.copy("elf/gcc-cpp", "bin/app");
    let complaint = "has no debug data and no function symbols";
    assert!(sandbox.quicksym("index bin/bare").fails(1).contains(complaint));
    let output = sandbox.quicksym("index bin").output();
    assert!(output.status.success() && output.stderr.contains(complaint), "{output:?}");
}

#[test]
fn a_function_that_is_renamed_in_a_build_without_debug_data_is_noticed() {
    for (name, old, new) in
        [("elf/symbols-only", "framed", "rename"), ("index/no-id-before", "work", "idle")]
    {
        let sandbox = Sandbox::new();
        let binary = sandbox.copy(name, "app");
        let requests = address_list([address_of(&binary, old)]);
        sandbox.quicksym("index app").succeeds();
        let without_dwarf = fs::read(&binary).unwrap().replace(".debug_", ".other_");
        sandbox.write("app", &without_dwarf);
        assert_eq!(backend(&sandbox, "app"), "index");

        sandbox.write("app", without_dwarf.replace(old, new));
        assert!(ask(&sandbox, "addr2line -f", "app", &requests).starts_with(new), "{name}");
        assert!(sandbox.quicksym("index app").succeeds().contains("from symbols alone"));
        assert_eq!(backend(&sandbox, "app"), "index");
    }
}

#[test]
fn more_symbols_beat_fewer_whichever_was_indexed() {
    let (sandbox, full) = (Sandbox::new(), fs::read(fixture("elf/symbols-only")).unwrap());
    let file = object::File::parse(&*full).unwrap();
    let symbol = file.symbol_by_name("framed").unwrap();
    let entry = [symbol.address(), symbol.size()].map(u64::to_le_bytes).concat();
    let mut fewer = full.replace("framed", [0; 6]);
    let end = fewer.rfind(entry).unwrap() + 16;
    fewer[end - 24..end].fill(0);
    sandbox.write("full", &full);
    sandbox.write("fewer", fewer);
    let name = |binary| ask(&sandbox, "addr2line -f", binary, &address_list([symbol.address()]));

    sandbox.quicksym("index fewer").succeeds();
    assert!(!name("fewer").starts_with("framed") && name("full").starts_with("framed"));
    sandbox.quicksym("index full").succeeds();
    assert!(sandbox.quicksym("index fewer").succeeds().contains("kept"));
    assert!(name("fewer").starts_with("framed"));
}

#[test]
fn a_complete_index_is_not_replaced_once_its_split_dwarf_is_gone() {
    let sandbox = Sandbox::new();
    for name in ["gcc5", "gcc5-sample.dwo", "gcc5-second.dwo"] {
        sandbox.copy(&format!("formats/split/{name}"), name);
    }
    assert!(!sandbox.quicksym("index gcc5").succeeds().contains("incomplete"));
    fs::remove_file(sandbox.path("gcc5-sample.dwo")).unwrap();
    assert!(sandbox.quicksym("index gcc5").output().stdout.contains("kept"));
}

#[test]
fn an_older_gsym_without_a_build_id_must_have_the_functions_of_the_binary() {
    let sandbox = Sandbox::new();
    let bytes = fs::read(sandbox.copy("index/no-id-before", "app")).unwrap();
    let start = address_of(sandbox.path("app"), "work");
    sandbox.quicksym("llvm-gsymutil --convert app").succeeds();
    let gsym = fs::File::options().append(true).open(sandbox.path("app.gsym")).unwrap();
    gsym.set_modified(std::time::UNIX_EPOCH).unwrap();
    let without_dwarf = bytes.replace(".debug_", ".other_");
    sandbox.write("app", &without_dwarf);
    assert_eq!(backend(&sandbox, "app"), "gsym");

    sandbox.write("app", without_dwarf.replace(start.to_le_bytes(), (start + 2).to_le_bytes()));
    assert_eq!(backend(&sandbox, "app"), "symtab");
}

/// `binary` with a section that is long enough for its checksums to be remembered, and the offset of
/// a byte in the middle of that. The section moves to the end of the file.
fn with_long_section(binary: &str, name: &str) -> (Vec<u8>, usize) {
    use object::ObjectSection;

    const PADDING: usize = 600 << 10;
    let original = fs::read(fixture(binary)).unwrap();
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*original).unwrap();
    let section = file.section_by_name(name).unwrap();
    let data = [section.data().unwrap(), &[1; PADDING]].concat();
    // sh_offset and sh_size are at 24 and 32 in a header of 64 bytes.
    let header =
        file.elf_header().e_shoff.get(object::LittleEndian) as usize + 64 * section.index().0;
    let mut bytes = [&original[..], &data].concat();
    let fields = [original.len(), data.len()].map(|field| (field as u64).to_le_bytes());
    bytes[header + 24..][..16].copy_from_slice(fields.as_flattened());
    (bytes, original.len() + data.len() - PADDING / 2)
}

#[test]
fn one_byte_that_changes_in_the_middle_of_any_debug_data_is_noticed() {
    let cases: [(&[&str], _); 5] = [
        (&["elf/gcc-dwarf5"], ".debug_str"),
        (&["elf/linked", "elf/linked.debug"], ".debug_str"),
        (&["formats/dwz/gnu", "formats/dwz/gnu.shared"], ".debug_str"),
        (&["formats/package/clang5", "formats/package/clang5.dwp"], ".debug_str.dwo"),
        (&["lookups/split/lto5", "lookups/split/lto5-dwo/0.dwo"], ".debug_str.dwo"),
    ];
    for (fixtures, section) in cases {
        let sandbox = Sandbox::new();
        let folder = fixtures[0].rfind('/').unwrap() + 1;
        let (binary, changed) = (&fixtures[0][folder..], fixtures[fixtures.len() - 1]);
        sandbox.copy(fixtures[0], binary);
        if binary == "lto5" {
            sandbox.copy("lookups/split/small5.dwo", "small5.dwo");
        }
        let (mut bytes, middle) = with_long_section(changed, section);
        let path = sandbox.write(&changed[folder..], &bytes);
        let date = path.metadata().unwrap().modified().unwrap();
        sandbox.quicksym("index").arg(binary).succeeds();
        // Checksums are remembered only once the files are a tick of the clock old.
        let started = std::time::Instant::now();
        while fs::read_dir(sandbox.path("cache/indexes")).unwrap().count() < 2 {
            assert_eq!(backend(&sandbox, binary), "index", "{changed}");
            assert!(started.elapsed() < crate::support::DEADLINE, "{changed} is not remembered");
        }
        assert_eq!(backend(&sandbox, binary), "index", "{changed}");

        for (byte, wanted) in [(2, "dwarf"), (1, "index")] {
            bytes[middle] = byte;
            fs::write(&path, &bytes).unwrap();
            fs::File::options().append(true).open(&path).unwrap().set_modified(date).unwrap();
            assert_eq!(backend(&sandbox, binary), wanted, "{changed}");
        }
    }
}

#[test]
fn a_change_to_a_pdb_is_noticed() {
    let sandbox = Sandbox::new();
    sandbox.copy("lookups/windows/program.exe", "app");
    let pdb = fs::read(sandbox.copy("lookups/windows/program.pdb", "program.pdb")).unwrap();
    sandbox.quicksym("index app").succeeds();
    assert_eq!(backend(&sandbox, "app"), "index");
    sandbox.write("program.pdb", pdb.replace("windows.c", "renamed.c"));
    assert_eq!(backend(&sandbox, "app"), "pdb");
}

#[test]
fn an_index_stays_current_when_its_debug_data_is_compressed_or_split_off() {
    let sandbox = Sandbox::new();
    sandbox.quicksym("index").arg(fixture("elf/gcc-dwarf5")).succeeds();
    for binary in ["zlib", "zstd", "zdebug", "linked", "linked.debug"] {
        let binary = fixture(&format!("elf/{binary}"));
        assert_eq!(backend(&sandbox, binary.to_str().unwrap()), "index", "{binary:?}");
    }
}
