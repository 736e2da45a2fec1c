//! `quicksym links`, `quicksym run`, and how a program's name picks the tool.

#![cfg(unix)]

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use crate::support::{QUICKSYM, Sandbox, quicksym};

#[test]
fn the_name_of_the_link_picks_the_tool() {
    let sandbox = Sandbox::new();
    let names = [
        ("addr2line", "GNU addr2line "),
        ("aarch64-linux-gnu-addr2line", "GNU addr2line "),
        ("llvm-addr2line-22", "llvm-addr2line "),
        ("llvm-symbolizer.exe", "llvm-symbolizer "),
        ("renamed", "quicksym "),
    ];
    for (name, version) in names {
        symlink(QUICKSYM, sandbox.path(name)).unwrap();
        assert!(
            sandbox.program(sandbox.path(name)).arg("--version").succeeds().starts_with(version),
            "{name}"
        );
    }
}

#[test]
fn links_can_be_made_again_and_mend_their_own() {
    let sandbox = Sandbox::new();
    let link = sandbox.links().join("addr2line");
    fs::remove_file(&link).unwrap();
    symlink("/uninstalled/quicksym", &link).unwrap();
    for name in ["addr2line", "llvm-addr2line", "llvm-symbolizer"] {
        assert_eq!(
            sandbox.links().join(name).canonicalize().unwrap(),
            Path::new(QUICKSYM).canonicalize().unwrap()
        );
    }
}

#[test]
fn links_replaces_nothing_of_another_program() {
    let sandbox = Sandbox::new();
    let file = sandbox.write("file/llvm-symbolizer", "theirs");
    fs::create_dir(sandbox.path("link")).unwrap();
    symlink(&file, sandbox.path("link/llvm-symbolizer")).unwrap();
    for directory in ["file", "link"] {
        assert!(
            sandbox.quicksym("links").arg(directory).fails(1).contains("llvm-symbolizer' exists")
        );
        assert_eq!(fs::read(sandbox.path(directory).join("llvm-symbolizer")).unwrap(), b"theirs");
        assert_eq!(fs::read_dir(sandbox.path(directory)).unwrap().count(), 1);
    }
}

#[test]
fn run_puts_quicksym_where_clients_look() {
    let script = r#"for tool in addr2line "$ASAN_SYMBOLIZER_PATH" "$TSAN_SYMBOLIZER_PATH" "$UBSAN_SYMBOLIZER_PATH"
        do "$tool" --version; done"#;
    assert_eq!(quicksym("run -- sh -c").arg(script).succeeds().matches("(quicksym ").count(), 4);
    let without_cache =
        quicksym("run sh -c").arg(script).env("QUICKSYM_CACHE_DIR", "/dev/null/cache");
    let sandbox = Sandbox::new();
    assert_eq!(
        without_cache.env("TMPDIR", sandbox.path("")).succeeds().matches("(quicksym ").count(),
        4
    );
}

#[test]
fn run_shadows_the_tools_on_the_path_that_have_a_target_or_a_version() {
    let sandbox = Sandbox::new();
    let shadowed = [
        "riscv64-unknown-elf-addr2line",
        "avr-addr2line",
        "llvm-symbolizer-22",
        "llvm-addr2line-14",
    ];
    let others = ["eu-addr2line", "addr2line-wrapper"];
    for name in shadowed.iter().chain(&others) {
        let tool = sandbox.write(format!("tools/{name}"), "#!/bin/sh\necho theirs\n");
        fs::set_permissions(tool, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let run = |name: &str| {
        sandbox.quicksym("run").args([name, "--version"]).env("PATH", sandbox.path("tools"))
    };
    assert!(shadowed.iter().all(|name| run(name).succeeds().contains("(quicksym ")));
    assert!(others.iter().all(|name| run(name).succeeds() == "theirs\n"));
    fs::remove_file(sandbox.path("tools/llvm-symbolizer-22")).unwrap();
    run("llvm-symbolizer-22").fails(127);
}

#[test]
fn run_passes_on_streams_status_and_signals() {
    assert_eq!(quicksym("run -- cat").stdin("through").succeeds(), "through");
    assert_eq!(quicksym("run -- sh -c").arg("echo oops >&2; exit 42").fails(42), "oops\n");
    assert_eq!(quicksym("run -- sh -c").arg("kill -TERM $$").output().status.signal(), Some(15));
    assert!(quicksym("run -- ./nosuch").fails(127).contains("./nosuch"));
}
