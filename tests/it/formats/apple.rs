//! Mach-O: fat files, dSYMs and the debug map.

use std::time::{Duration, UNIX_EPOCH};

use super::*;

const PROGRAM: &str = "macho/program";

#[test]
fn a_fat_file_takes_the_default_architecture_unless_the_path_names_one() {
    for (default, file, slice) in [
        ("arm64", "macho/fat", "macho/fat:arm64"),
        ("x86_64", "macho/fat", "macho/fat:x86_64"),
        ("x86_64", "macho/fat:aarch64", "macho/fat:arm64"),
    ] {
        let run = quicksym("llvm-symbolizer").arg(format!("--default-arch={default}"));
        assert_eq!(frames(run, path(file), slice, "outer"), expected("outer"));
    }
}

#[test]
fn an_unknown_architecture_is_told_the_ones_that_the_file_has() {
    for (file, present) in [
        ("macho/fat", "x86_64, arm64"),
        ("macho/fat:ppc", "x86_64, arm64"),
        ("macho/program:arm64", "x86_64"),
        ("lto/gcc:vax", "x86_64"),
    ] {
        let message = quicksym("llvm-symbolizer 0x1 -e").arg(path(file)).fails(1);
        assert!(message.contains(&format!("the file has {present}")), "{message}");
    }
}

#[test]
fn a_dsym_or_a_framework_can_be_given_directly() {
    for file in [
        "macho/program.dSYM",
        "macho/program.dSYM/Contents/Resources/DWARF/program",
        "macho/fat.dSYM:x86_64",
    ] {
        assert_eq!(frames(quicksym(""), path(file), PROGRAM, "outer"), expected("outer"));
    }
    let framework = "macho/Sample.framework";
    assert_eq!(
        frames(quicksym(""), path(framework), &format!("{framework}/Versions/A/Sample"), "outer"),
        expected("outer")
    );
}

#[test]
fn a_hint_is_a_dsym_or_a_folder_of_them() {
    let sandbox = Sandbox::new();
    let program = copy(&sandbox, PROGRAM, "renamed");
    assert_eq!(frames(quicksym(""), &program, PROGRAM, "outer"), name_only("outer"));
    for hint in ["macho/program.dSYM", "macho"] {
        let run = quicksym("llvm-symbolizer --dsym-hint").arg(path(hint));
        assert_eq!(frames(run, &program, PROGRAM, "outer"), expected("outer"));
    }
}

#[test]
fn a_dsym_is_matched_by_uuid_and_not_by_name() {
    let sandbox = Sandbox::new();
    let program = copy(&sandbox, PROGRAM, "My.app/Contents/MacOS/program");
    copy(&sandbox, "macho/plugin.so.dSYM", "My.app.dSYM");
    assert_falls_back(&program, PROGRAM, &name_only("outer"), "its build ID is");
    copy(&sandbox, "macho/program.dSYM", "other.dSYM");
    assert_eq!(frames(quicksym(""), &program, PROGRAM, "outer"), expected("outer"));
}

#[test]
fn a_truncated_dsym_is_passed_over() {
    let sandbox = Sandbox::new();
    let program = copy(&sandbox, PROGRAM, "program");
    let name = "program.dSYM/Contents/Resources/DWARF/program";
    sandbox.write(name, &fs::read(path("macho").join(name)).unwrap()[..200]);
    assert_falls_back(&program, PROGRAM, &name_only("outer"), "Mach-O");
}

#[test]
fn a_symbol_ends_where_an_unnamed_function_starts() {
    let sandbox = Sandbox::new();
    let program = copy(&sandbox, PROGRAM, "program");
    patch(&program, b"_hidden\0", b"\0");
    assert_eq!(frames(quicksym(""), &program, PROGRAM, "hidden"), [UNKNOWN]);
}

#[test]
fn an_object_file_with_another_date_is_refused() {
    let sandbox = Sandbox::new();
    let program = copy(&sandbox, "map-arm64", "build").join("dated");
    let set_date = |seconds| {
        let object = fs::File::options().write(true).open(sandbox.path("build/sample.o")).unwrap();
        object.set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
    };
    set_date(1_700_000_000);
    assert_eq!(frames(quicksym(""), &program, "map-arm64/program", "outer"), expected("outer"));
    set_date(1_700_000_001);
    assert_falls_back(&program, "map-arm64/program", &name_only("outer"), "changed since the link");
}

#[test]
fn an_object_file_with_other_functions_costs_only_its_own_lines() {
    let sandbox = Sandbox::new();
    let (program, fixture) =
        (copy(&sandbox, "map-x86_64", "build").join("program"), "map-x86_64/program");
    patch(&sandbox.path("build/sample.o"), b"_crossing\0", b"_crossed\0");
    assert_falls_back(&program, fixture, &name_only("outer"), "crossing is gone");
    assert_eq!(frames(quicksym(""), &program, fixture, "second"), expected("second"));
}

#[test]
fn archive_members_of_one_name_are_told_apart_by_their_source() {
    let sandbox = Sandbox::new();
    let program = copy(&sandbox, "map-names", "build").join("program");
    // In the order of the archive.
    let places = || {
        let reply = quicksym("llvm-symbolizer twin -e").arg(&program).succeeds();
        reply.lines().filter(|line| line.contains(".c:")).map(String::from).collect::<Vec<_>>()
    };
    let line = line_of("formats/src/twin.c", "twin");
    let [left, right] = ["left", "right"].map(|side| format!("./{side}/twin.c:{line}:0"));
    assert_eq!(places(), [&*left, &*right]);
    patch(&program, b"right/twin.c", b"other/twin.c");
    assert_eq!(places(), [left]);
}
