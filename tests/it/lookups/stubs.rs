//! The linker's stubs are named after the function that they lead to.

use std::fs;

use super::{ask, assert_all, in_every_form, path};
use crate::support::{Sandbox, address_list, address_of, fixture, quicksym, section_range};

/// Each fixture with the stubs that a disassembler labels in it.
fn labelled() -> Vec<(String, Vec<(u64, String)>)> {
    let text = fs::read_to_string(path("stubs/stubs.txt")).unwrap();
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split(' ').collect()).collect();
    let stub = |row: &Vec<&str>| (u64::from_str_radix(&row[1][2..], 16).unwrap(), row[2].into());
    let fixtures = rows.chunk_by(|a, b| a[0] == b[0]);
    fixtures
        .map(|rows| (format!("stubs/{}", rows[0][0]), rows.iter().map(stub).collect()))
        .collect()
}

#[test]
fn every_stub_has_the_name_that_a_disassembler_gives_it() {
    assert_eq!(labelled().len(), 14);
    for (binary, stubs) in labelled() {
        assert_eq!(stubs.len(), 3, "{binary}");
        in_every_form(&binary, |sandbox, case| {
            // No stub is shorter than six bytes.
            for (start, name) in &stubs {
                assert_all(sandbox, "", *start..start + 6, &format!("{name} at ??:0"), case);
            }
        });
    }
}

#[test]
fn a_stub_is_found_by_its_own_name_and_not_by_that_of_its_function() {
    let (binary, stubs) = labelled().remove(0);
    in_every_form(&binary, |sandbox, case| {
        let (start, name) = &stubs[0];
        let requests = format!("{name}+2\n{}\n", name.replace("@plt", "+2"));
        let reply = sandbox.quicksym("addr2line -af -e app").stdin(requests).succeeds();
        let miss = format!("{:#018x}\n??\n??:0\n", 0);
        assert_eq!(reply, format!("{:#018x}\n{name}\n??:?\n{miss}", start + 2), "{case}");
    });
}

#[test]
fn the_lazy_half_of_a_stub_and_the_stub_of_an_indirect_function_have_names() {
    for (binary, wanted) in [
        ("x86_64-ibt", &["??", "beta@plt", "alpha@plt"][..]),
        ("i386-ibt", &["??", "beta@plt", "alpha@plt"]),
        ("x86_64-bfd", &["??", "chosen@plt", "beta@plt", "alpha@plt"]),
    ] {
        let binary = path(&format!("stubs/{binary}"));
        let last_bytes = section_range(&binary, ".plt").skip(15).step_by(16);
        let run = quicksym("llvm-addr2line -f -e").arg(binary).stdin(address_list(last_bytes));
        assert_eq!(run.succeeds().lines().step_by(2).collect::<Vec<_>>(), wanted);
    }
}

#[test]
fn an_index_that_was_made_without_the_code_takes_the_stubs_from_the_binary() {
    let sandbox = Sandbox::new();
    let binary = sandbox.copy("elf/stripped", "app");
    sandbox.quicksym("index").arg(fixture("elf/linked.debug")).succeeds();
    let stub = section_range(&binary, ".plt.got").start;
    let main = address_of(fixture("elf/linked.debug"), "main");
    let replies = ask(&sandbox, "llvm-addr2line -e app", address_list([stub, main]));
    assert_eq!(replies[0], "__cxa_finalize@plt at ??:0");
    assert!(replies[1].starts_with("main at program.c:"), "{replies:?}");
}
