//! `quicksym inspect`.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Sandbox, address_list, address_of, fixture, line_of, outside_tool, quicksym};

fn inspect(binary: &Path) -> Value {
    serde_json::from_str(&quicksym("inspect --json").arg(binary).succeeds()).unwrap()
}

fn frame_pointers(name: &str) -> Value {
    inspect(&fixture(name))["frame_pointers"].take()
}

#[test]
fn the_share_follows_the_compiler_s_flag() {
    let c = "-fno-omit-frame-pointer";
    for (name, cure) in
        [("gcc", c), ("aarch64", c), ("macho", c), ("rust", "-C force-frame-pointers=yes")]
    {
        let kept = frame_pointers(&format!("inspect/{name}-kept"));
        assert_eq!((&kept["share"], &kept["cure"]), (&json!(1.0), &Value::Null), "{name}");
        let omitted = frame_pointers(&format!("inspect/{name}-omitted"));
        assert_eq!((&omitted["share"], &omitted["cure"]), (&json!(0.0), &json!(cure)), "{name}");
    }
}

#[test]
fn only_functions_with_a_stack_frame_are_counted() {
    for name in ["gcc-kept", "gcc-omitted", "aarch64-kept", "debug-frame"] {
        assert_eq!(frame_pointers(&format!("inspect/{name}"))["functions"], 3, "{name}");
    }
}

#[test]
fn a_file_that_does_not_tell_has_a_reason_and_no_share() {
    for (name, reason) in [
        ("elf/powerpc", "x86-64 and AArch64"),
        ("elf/labels", "no unwind table"),
        ("elf/linked.debug", "debug file"),
    ] {
        let report = frame_pointers(name);
        assert_eq!((&report["verdict"], &report["share"]), (&json!("unknown"), &Value::Null));
        assert!(report["reason"].as_str().unwrap().contains(reason), "{report}");
    }
}

#[test]
fn the_text_warns_of_broken_stacks_only_without_frame_pointers() {
    let text = |name| quicksym("inspect").arg(fixture(name)).succeeds();
    let omitted = text("inspect/gcc-omitted");
    for part in ["elf, x86_64", "0 of 3", "`perf record -g`", "-fno-omit-frame-pointer"] {
        assert!(omitted.contains(part), "{omitted}");
    }
    assert!(!text("inspect/gcc-kept").contains("perf record"));
}

#[test]
fn each_place_comes_with_why_it_was_passed_over() {
    let sandbox = Sandbox::new();
    let binary = sandbox.copy("elf/linked", "linked");
    sandbox.copy("elf/gcc-cpp", "linked.debug");
    let outcome_at = |report: &Value, place: &str| {
        let place = json!(sandbox.path(place));
        let mut steps = report["searched"].as_array().unwrap().iter();
        steps.find(|step| step["place"] == place).unwrap()["reason"].to_string()
    };
    let report = inspect(&binary);
    assert_eq!(
        (&report["backend"], &report["coverage"]["with_line"]),
        (&json!("symtab"), &json!(0))
    );
    assert!(outcome_at(&report, "linked.debug").contains("its build ID is"));

    sandbox.copy("elf/linked.debug", Path::new(".debug").join("linked.debug"));
    let report = inspect(&binary);
    assert_eq!(report["backend"], "dwarf");
    assert_eq!(
        outcome_at(&report, &format!(".debug{}linked.debug", std::path::MAIN_SEPARATOR)),
        "null"
    );
    assert_ne!(report["coverage"]["with_line"], 0);
}

#[test]
fn files_that_are_sought_late_show_too() {
    let sandbox = Sandbox::new();
    for (source, role) in
        [("formats/split/clang5", "split DWARF"), ("formats/dwz/gnu", "dwz supplement")]
    {
        sandbox.copy(source, "alone");
        let text = sandbox.quicksym("inspect alone").succeeds();
        assert!(text.contains(role), "{text}");
    }
}

#[test]
fn a_bad_binary_costs_only_its_own_report() {
    let output = quicksym("inspect --json absent").arg(fixture("elf/gcc-dwarf5")).output();
    let reports: Vec<Value> =
        output.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(reports[0]["error"].is_string() && output.stderr.contains("'absent'"));
    assert_eq!(reports[1]["backend"], "dwarf");
    assert_eq!(output.status.code(), Some(1));
}

#[cfg(unix)]
#[test]
fn control_characters_in_a_path_stay_text() {
    let sandbox = Sandbox::new();
    let name = "a\n\x1b[2J\"b";
    let binary = sandbox.copy("elf/gcc-dwarf5", name);
    assert_eq!(inspect(&binary)["path"], json!(binary));
    let text = sandbox.quicksym("inspect").arg(name).succeeds();
    assert_eq!(text.lines().next(), Some(r#"a\n\u{1b}[2J"b"#));
}

#[test]
#[ignore = "needs crystal"]
fn a_crystal_program_is_symbolized_and_gets_its_own_cure() {
    let sandbox = Sandbox::new();
    let source = fixture("inspect/mixer.cr");
    (sandbox.program(outside_tool("crystal")))
        .env("CRYSTAL_CACHE_DIR", sandbox.path("objects"))
        .args(["build", "--debug", "-o", "mixer"])
        .arg(&source)
        .succeeds();
    let binary = sandbox.path("mixer");
    let report = inspect(&binary);
    assert_eq!((&report["compiler"], &report["backend"]), (&json!("Crystal"), &json!("dwarf")));
    assert!(report["frame_pointers"]["share"].as_f64().unwrap() < 0.05);
    assert_eq!(report["frame_pointers"]["cure"], "--frame-pointers=always");

    let name = "*Demo::Mixer(UInt32)@Demo::Mixer(T)#mix<UInt32>:UInt32";
    let start = address_of(&binary, name);
    let run = sandbox.quicksym("llvm-symbolizer -e mixer");
    let replies = run.stdin(address_list(start..start + 24)).succeeds();
    assert_eq!(replies.lines().filter(|line| *line == name).count(), 24, "{replies}");
    let line = line_of("inspect/mixer.cr", "mix");
    assert!(replies.contains(&format!("mixer.cr:{line}:")), "{replies}");
}
