//! Code at address 0, overlays, assembly, and units that share a split file.

use std::fs;

use object::{Object, ObjectSection, ObjectSymbol};

use super::{ask, assert_all, code_of, in_every_form, path, place};
use crate::support::{Sandbox, address_list, section_range};

#[test]
fn discarded_functions_answer_nowhere_in_firmware_that_starts_at_0() {
    let names = [
        "vectors-lld",
        "vectors-bfd",
        "thumb-assembly",
        "riscv",
        "lines-only",
        "gcc-bfd",
        "gcc-gold",
    ];
    for binary in names.map(|name| format!("firmware/{name}")) {
        in_every_form(&binary, |sandbox, case| {
            let functions =
                [("first", "firmware.c"), ("run", "firmware.c"), ("from_other", "other.c")];
            for (name, source) in functions {
                assert_all(sandbox, "", code_of(&binary, name), &place(name, source), case);
            }
            if binary.contains("vectors") {
                let boot = code_of(&binary, "boot");
                assert_all(sandbox, "", 0..boot.start, "?? at ??:0", case);
                assert_all(sandbox, "", boot, "boot at ??:0", case);
            }
            let text = address_list(section_range(path(&binary), ".text"));
            let replies = ask(sandbox, "addr2line -e app", text).concat();
            assert!(!replies.contains("unused"), "{case}: {replies}");
            if let Ok(gsym) = fs::read(sandbox.path("app.gsym")) {
                assert!(!String::from_utf8_lossy(&gsym).contains("unused_"), "{case}");
            }
        });
    }
}

#[test]
fn thumb_assembly_starts_at_even_addresses_with_or_without_a_type() {
    let binary = "firmware/thumb-assembly";
    in_every_form(binary, |sandbox, case| {
        let boot = 0..code_of(binary, "typed").start;
        assert_all(sandbox, "", boot, &place("boot", "thumb.s"), case);
        for name in ["typed", "sized"] {
            assert_all(sandbox, "", code_of(binary, name), &place(name, "thumb.s"), case);
        }
    });
}

#[test]
fn a_program_of_untyped_assembly_has_names_and_lines() {
    let binary = "firmware/untyped";
    let start = |name| code_of(binary, name).start;
    let end = section_range(path(binary), ".text").end;
    let functions = [
        ("_start", start("_start")..start("sized")),
        ("sized", start("sized")..start("last")),
        ("last", start("last")..end),
    ];
    in_every_form(binary, |sandbox, case| {
        for (name, code) in functions.clone() {
            assert_all(sandbox, "", code, &place(name, "plain.S"), case);
        }
    });
}

#[test]
fn a_symbol_without_a_size_does_not_hide_the_function_around_it() {
    in_every_form("firmware/nested", |sandbox, case| {
        assert_all(sandbox, "", code_of("firmware/nested", "outer"), "outer at ??:0", case);
    });
}

#[test]
fn discarded_functions_do_not_fail_the_verification_of_webassembly() {
    in_every_form("containers/discarded.wasm", |sandbox, case| {
        let size = sandbox.path("app").metadata().unwrap().len();
        let replies = ask(sandbox, "addr2line -e app", address_list(0..size));
        assert!(replies.contains(&place("from_other", "other.c")), "{case}");
        assert!(
            replies.iter().all(|it| !it.contains("unused") && !it.contains("callee")),
            "{case}"
        );
    });
}

#[test]
fn a_section_or_a_symbol_chooses_among_overlays() {
    let sources = [".ov1 radio.c", ".ov2 motor.c", ".ov3 resident.c", ".ov4 resident.c"];
    for binary in ["overlays/gcc", "overlays/thumb"] {
        let bytes = fs::read(path(binary)).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        in_every_form(binary, |sandbox, case| {
            let mut checked = 0;
            for (name, source) in sources.map(|pair| pair.split_once(' ').unwrap()) {
                let section = file.section_by_name(name).unwrap();
                let own = file.symbols().filter(|it| it.section_index() == Some(section.index()));
                for symbol in own.filter(|symbol| symbol.size() > 0) {
                    let thumb_bit = u64::from(binary.ends_with("thumb"));
                    let start = (symbol.address() & !thumb_bit) - section.address();
                    let (code, function) = (start..start + symbol.size(), symbol.name().unwrap());
                    let wanted = place(function, source);
                    assert_all(sandbox, &format!("-j {name}"), code.clone(), &wanted, case);
                    let offset = section.file_range().unwrap().0 + start;
                    assert_all(sandbox, "--file-offsets", offset..offset + 1, &wanted, case);
                    if symbol.is_global() {
                        let request = format!("{function}+2\n");
                        assert_eq!(ask(sandbox, "llvm-addr2line -e app", request), [&*wanted]);
                    }
                    checked += 1;
                }
            }
            assert_eq!(checked, 7, "{case}");

            // A bare address means the first overlay that has it.
            assert_all(sandbox, "", code_of(binary, "radio"), &place("radio", "radio.c"), case);
            assert_all(sandbox, "", code_of(binary, "brake"), &place("brake", "motor.c"), case);
            let reply = sandbox.quicksym("llvm-symbolizer --verbose -j .ov3 -e app 2").succeeds();
            assert!(reply.contains("start address: 0x8000\n"), "{case}: {reply}");
        });
    }
}

#[test]
fn units_that_share_a_split_file_take_names_from_each_other() {
    let chain = [("inner", "callee.c"), ("helper", "callee.c"), ("work", "caller.c")];
    let chain = chain.map(|(name, source)| place(name, source)).join("|");
    for binary in ["split/lto4", "split/lto5"] {
        let check = |sandbox: &Sandbox, case: &str| {
            let replies = ask(sandbox, "addr2line -e app", address_list(code_of(binary, "work")));
            assert!(replies.contains(&chain), "{case}: {replies:?}");
        };
        in_every_form(binary, check);

        let sandbox = Sandbox::new();
        sandbox.copy(&format!("lookups/{binary}"), "app");
        sandbox.copy(&format!("lookups/{binary}.package"), "app.dwp");
        check(&sandbox, "in a package");
    }
}

#[test]
fn labels_and_helper_symbols_do_not_name_a_windows_function() {
    let programs = ["mingw.exe", "i686.exe", "program.exe", "symbols.exe"];
    for binary in programs.map(|name| format!("windows/{name}")) {
        let prefix = if binary.contains("mingw") || binary.contains("686") { "_" } else { "" };
        let start = |name: &str| code_of(&binary, name).start;
        let wanted = |name| match &*binary {
            "windows/symbols.exe" => format!("{name} at ??:0"),
            _ => place(name, "windows.c"),
        };
        let work = start(&format!("{prefix}work"))..start("_fu0___state") + 2;
        let bytes = fs::read(path(&binary)).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let soft = file.symbols().find(|it| it.name().unwrap().starts_with(".weak.")).unwrap();
        in_every_form(&binary, |sandbox, case| {
            assert_all(sandbox, "", work.clone(), &wanted("work"), case);
            assert_all(sandbox, "", soft.address()..soft.address() + 4, &wanted("soft"), case);
        });
    }
}
