//! Programs that are built and crashed on the spot, in two builds that have little in common.

use std::collections::BTreeSet;
use std::fs;

use super::{assert_lines, parse_lines};
use crate::support::{Sandbox, fixture, outside_tool};

/// The bug, the sanitizer, its options, the crash's kind, and the lines of its stack.
const BUGS: [(&str, &str, &str, &str, &str); 7] = [
    (
        "overflow",
        "address",
        "symbolize=0",
        "heap-buffer-overflow",
        "at lookup overflow main_overflow",
    ),
    (
        "use-after-free",
        "address",
        "symbolize=0",
        "heap-use-after-free",
        "lambda use_after_free main_use_after_free",
    ),
    ("null", "address", "enable_symbolizer_markup=1", "SEGV", "write_to null_write main_null"),
    ("leak", "address", "symbolize=0", "memory-leak", "leak main_leak"),
    (
        "add",
        "undefined",
        "symbolize=0:print_stacktrace=1",
        "signed-integer-overflow",
        "add main_add",
    ),
    ("race", "thread", "symbolize=0", "data-race", "race main_race"),
    ("handler null", "", "", "backtrace", "on_signal write_to null_write main_null"),
];

#[test]
#[ignore = "needs clang and its sanitizers"]
fn known_bugs_group_across_two_builds() {
    let sandbox = Sandbox::new();
    let source = fs::read_to_string(fixture("triage/bugs.cpp")).unwrap();
    let builds = [
        ("first", "-O0", source.clone()),
        ("second", "-O2", format!("\n\nauto other = [] {{}};\n{source}")),
    ];
    for (build, level, source) in builds {
        let source = sandbox.write(format!("{build}/bugs.cpp"), source);
        for sanitizer in ["address", "undefined", "thread", ""] {
            let program = sandbox.path(format!("{build}/app-{sanitizer}"));
            let flags = [
                "-g",
                level,
                "-fno-omit-frame-pointer",
                "-Wl,--build-id",
                &format!("-fsanitize={sanitizer}"),
            ];
            sandbox
                .program(outside_tool("clang++"))
                .args(flags)
                .arg(&source)
                .arg("-o")
                .arg(&program)
                .succeeds();
            for (bug, _, options, ..) in BUGS.iter().filter(|bug| bug.1 == sanitizer) {
                let run = sandbox.program(&program).args(bug.split(' '));
                let run = ["ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"]
                    .iter()
                    .fold(run, |run, name| run.env(name, options));
                sandbox.write(format!("logs/{bug}/{build}.log"), run.output().stderr);
            }
        }
        // The logs' paths are gone.
        fs::create_dir_all(sandbox.path("artifacts")).unwrap();
        fs::rename(sandbox.path(build), sandbox.path("artifacts").join(build)).unwrap();
    }

    let mut signatures = BTreeSet::new();
    for (bug, _, _, kind, marks) in BUGS {
        let run = sandbox
            .quicksym("triage --format json --search-path artifacts")
            .arg(format!("logs/{bug}"));
        let [first, second] = <[_; 2]>::try_from(parse_lines(&run.succeeds())).unwrap();
        assert_eq!(first["kind"], kind);
        assert_lines(&first["frames"], "bugs.cpp", marks);
        assert_eq!((&first["keys"], &first["signature"]), (&second["keys"], &second["signature"]));
        assert!(signatures.insert(first["signature"].to_string()));
    }
}

#[test]
#[ignore = "needs clang, lld and gold"]
fn folded_functions_are_named_in_a_real_backtrace() {
    for linker in ["lld", "gold"] {
        let sandbox = Sandbox::new();
        let flags = [
            "-g",
            "-O2",
            "-ffunction-sections",
            "-Wl,--icf=all",
            &format!("-fuse-ld={linker}"),
            "-o",
            "app",
        ];
        sandbox
            .program(outside_tool("clang"))
            .args(flags)
            .arg(fixture("triage/folded.c"))
            .succeeds();
        let address = |name| crate::support::address_of(sandbox.path("app"), name);
        assert_eq!(address("left"), address("right"));
        for side in ["left", "right"] {
            let log = sandbox.program(sandbox.path("app")).arg(side).output().stderr;
            let crash =
                &parse_lines(&sandbox.quicksym("triage --format json").stdin(log).succeeds())[0];
            assert_eq!(crash["keys"][1], side);
            assert_lines(&crash["frames"], "folded.c", &format!("trace {side} main_{side}"));
        }
    }
}

#[test]
#[ignore = "needs clang"]
fn a_crash_of_clang_is_known_by_its_own_frames() {
    let sandbox = Sandbox::new();
    sandbox.write("crash.c", "#pragma clang __debug parser_crash\n");
    let crash = |variable| {
        let clang = sandbox.program(outside_tool("clang")).args(["-cc1", "crash.c"]);
        let log = clang.env(variable, "1").output().stderr;
        parse_lines(&sandbox.quicksym("triage --format json").stdin(log).succeeds()).remove(0)
    };
    let (usual, unsymbolized) = (crash("UNUSED"), crash("LLVM_DISABLE_SYMBOLIZATION"));
    assert!(usual["keys"][0].as_str().unwrap().starts_with("clang::Parser::"), "{usual:#}");
    assert_eq!(usual["keys"], unsymbolized["keys"]);
}
