//! `llvm-symbolizer --filter-markup`, against output recorded from LLVM 22.

use std::fs;

use crate::support::{Sandbox, fixture};

#[test]
fn the_filter_matches_llvm_byte_for_byte() {
    let read =
        |name: &str| fs::read_to_string(fixture(&format!("triage/logs/markup.{name}"))).unwrap();
    let sandbox = Sandbox::new();
    let id = super::written::build_id("vmlinux");
    sandbox.copy("triage/bin/vmlinux", format!("debug/.build-id/{}/{}.debug", &id[..2], &id[2..]));
    for color in ["never", "always"] {
        let flags =
            format!("llvm-symbolizer --filter-markup --color={color} --debug-file-directory=debug");
        let output = sandbox.quicksym(&flags).stdin(read("txt")).output();
        assert!(output.status.success());
        assert_eq!(output.stdout, read(&format!("{color}.out")));
        assert_eq!(output.stderr, read(&format!("{color}.err")));
    }
}

#[test]
fn each_line_is_answered_at_once() {
    let mut filter = crate::support::quicksym("llvm-symbolizer --filter-markup").converse();
    assert_eq!(filter.ask("a {{{symbol:_Z1fv}}}\n", 1), ["a f()"]);
}
