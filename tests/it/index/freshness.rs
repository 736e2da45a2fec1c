//! An index is never stale.

use std::fs;

use super::{ask, backend};
use crate::support::{Sandbox, address_list, address_of, line_of};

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
