//! Real Go programs, linked with `-s -w`.

use super::*;
use crate::support::{address_list, outside_tool};

const SOURCE: &str = "formats/go/main.go";

/// `settings` are variables for `go build`, and `flags` its arguments.
fn assert_stripped_program_has_lines(settings: &str, flags: &[&str], linker_flags: &str) {
    let sandbox = Sandbox::new();
    copy(&sandbox, "go", "source");
    sandbox.write("source/go.mod", "module sample\ngo 1.15\n");
    let go = || {
        sandbox
            .program(outside_tool("go"))
            .current_dir(sandbox.path("source"))
            .env("CGO_ENABLED", "0")
            .env("CC", "clang")
    };
    for (output, strip) in [("../full", "-w"), ("../stripped", "-s -w")] {
        let build = settings
            .split_whitespace()
            .map(|setting| setting.split_once('=').unwrap())
            .fold(go(), |run, (name, value)| run.env(name, value));
        build
            .args(["build", "-o", output, &format!("-ldflags={strip} {linker_flags}")])
            .args(flags)
            .succeeds();
    }
    let symbols = go().args(["tool", "nm", "-n", "../full"]).succeeds();
    let mut starts = symbols
        .lines()
        .skip_while(|line| !line.ends_with(" main.outer"))
        .map(|line| number(line.split_whitespace().next().unwrap()));
    let code = starts.next().unwrap()..starts.next().unwrap();

    let frame = |name: &str, marker| format!("main.{name} main.go:{}", line_of(SOURCE, marker));
    let replies = sandbox
        .quicksym("llvm-symbolizer -e stripped")
        .stdin(address_list(code.clone()))
        .succeeds();
    let chains: Vec<_> = replies.split_terminator("\n\n").map(chain).collect();
    let inlined = ["inner", "middle", "outer"].map(|name| frame(name, name));
    let position = chains
        .iter()
        .position(|chain| *chain == inlined)
        .unwrap_or_else(|| panic!("{settings}: {chains:?}"));
    assert!(
        chains.iter().flatten().all(|frame| frame == UNKNOWN || frame.starts_with("main.")),
        "{chains:?}"
    );

    let address = format!("{:#x}", code.start + position as u64);
    for personality in PERSONALITIES {
        assert_eq!(
            chain(&sandbox.quicksym(personality).args(["-e", "stripped", &address]).succeeds()),
            inlined
        );
    }
    let by_name = || sandbox.quicksym(&format!("addr2line -fi -e stripped main.outer+{position}"));
    assert_eq!(chain(&by_name().succeeds()), inlined);
    sandbox.quicksym("llvm-gsymutil --convert stripped -o out.gsym").succeeds();
    assert_eq!(chain(&sandbox.quicksym("-e out.gsym").arg(&address).succeeds()), inlined);
    sandbox.quicksym("index stripped").succeeds();
    let indexed = sandbox
        .quicksym("llvm-symbolizer --explain -e stripped")
        .stdin(address_list(code))
        .output();
    assert!(indexed.stderr.contains("backend: index") && indexed.stdout == replies, "{indexed:#?}");
    assert_eq!(chain(&by_name().succeeds()), inlined);
}

#[test]
#[ignore = "needs go"]
fn a_stripped_program_has_lines_and_inlined_frames() {
    assert_stripped_program_has_lines("", &[], "");
}

#[test]
#[ignore = "needs go, clang and lld"]
fn with_cgo_and_position_independent_code() {
    assert_stripped_program_has_lines(
        "CGO_ENABLED=1",
        &["-buildmode=pie"],
        "-linkmode=external -extldflags=-fuse-ld=lld",
    );
}

#[test]
#[ignore = "needs go, clang and lld"]
fn with_the_packed_relocations_of_android() {
    assert_stripped_program_has_lines(
        "CGO_ENABLED=1",
        &["-buildmode=c-shared"],
        "-extldflags '-fuse-ld=lld -Wl,--pack-dyn-relocs=android'",
    );
}

#[test]
#[ignore = "needs go"]
fn on_macos() {
    assert_stripped_program_has_lines("GOOS=darwin GOARCH=arm64", &[], "");
}

#[test]
#[ignore = "needs go"]
fn on_32_bit_windows() {
    assert_stripped_program_has_lines("GOOS=windows GOARCH=386", &[], "");
}
