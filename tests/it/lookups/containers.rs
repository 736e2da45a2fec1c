//! The ways to name a binary, and the containers that have their tables in unusual places.

use std::fs;

use bstr::ByteSlice;
use object::Object;

use super::{ask, assert_all, code_of, in_every_form, path, place};
use crate::elf::{file_by_build_id, main_function};
use crate::support::{Sandbox, address_list, fixture, line_of, quicksym};

#[test]
fn a_library_without_section_headers_still_has_its_exports() {
    for style in ["gnu", "sysv"] {
        in_every_form(&format!("containers/{style}-bare.so"), |sandbox, case| {
            for name in ["add", "start"] {
                let code = code_of(&format!("containers/{style}.so"), name);
                assert_all(sandbox, "", code, &format!("{name} at ??:0"), case);
            }
        });
    }
}

#[test]
fn xcoff_has_names_and_lines() {
    for binary in ["containers/xcoff32.o", "containers/xcoff64.o"] {
        in_every_form(binary, |sandbox, case| {
            for name in ["add", "start"] {
                let start = code_of(binary, &format!(".{name}")).start;
                let reply = &ask(sandbox, "llvm-addr2line -e app", address_list([start]))[0];
                // As in LLVM, the name is that of the symbol; GSYM holds that of the DWARF.
                let dot = if case.ends_with("(gsym)") { "" } else { "." };
                assert!(
                    reply.ends_with(&format!("{dot}{}", place(name, "small.c"))),
                    "{case}: {reply}"
                );
            }
        });
    }
}

#[test]
fn a_member_of_an_archive_can_be_named() {
    let sandbox = Sandbox::new();
    sandbox.copy("lookups/containers/library.a", "lib (old).a");
    let run = |member: &str| {
        sandbox.quicksym("llvm-addr2line -fps 2 -e").arg(format!("lib (old).a{member}"))
    };
    let wanted = place("add", "small.c") + "\n";
    assert_eq!(run("(small.o)").succeeds(), wanted);
    assert_eq!(run("(small.o):x86_64").succeeds(), wanted);
    assert!(run("(other.o)").succeeds().starts_with("unused_other_twin at other.c:"));
    assert!(run("(none.o)").fails(1).contains("has no member none.o"));
    sandbox.quicksym("index --verify").arg("lib (old).a(small.o)").succeeds();
    sandbox.quicksym("llvm-gsymutil -o out --convert").arg("lib (old).a(small.o)").succeeds();
}

#[test]
fn only_the_command_line_can_name_standard_input() {
    let (binary, (address, reply)) =
        (fs::read(fixture("elf/gcc-dwarf5")).unwrap(), main_function());
    let run = quicksym("llvm-addr2line -fps --obj -").arg(&address);
    assert_eq!(run.stdin(&*binary).succeeds(), reply);
    assert!(quicksym("inspect -").stdin(&*binary).succeeds().contains("dwarf"));

    let sandbox = Sandbox::new();
    sandbox.quicksym("llvm-gsymutil --convert - -o app").stdin(binary).succeeds();
    let requests = format!("- {address}\napp {address}\n");
    let replies = sandbox.quicksym("llvm-addr2line -fps").stdin(requests).succeeds();
    assert_eq!(replies, format!("?? at ??:0\n{reply}"));
}

#[test]
fn each_cortex_m_slice_has_its_name() {
    let fat = path("containers/cortex-m.o");
    for name in ["armv6m", "armv7m", "armv7em"] {
        let wanted = place("add", "small.c").replace("add", &format!("add_{name}")) + "\n";
        let run = || quicksym("llvm-addr2line -fps 0 -e");
        assert_eq!(run().arg(format!("{}:{name}", fat.display())).succeeds(), wanted);
        assert_eq!(run().arg(&fat).args(["--default-arch", name]).succeeds(), wanted);
    }
    assert!(quicksym("index").arg(fat).succeeds().contains("cortex-m.o:armv7em: "));
}

#[test]
fn embedded_source_is_shown_in_place_of_the_file() {
    let line = line_of("lookups/src/small.c", "add");
    let source = fs::read_to_string(path("src/small.c")).unwrap();
    let wanted = format!("{line} >: {}\n", source.lines().nth(line - 1).unwrap());
    in_every_form("containers/embedded.o", |sandbox, case| {
        sandbox.write("small.c", "edited\nsince\n");
        let run = || sandbox.quicksym("llvm-symbolizer -s --print-source-context-lines=1 -e app 0");
        assert!(run().succeeds().contains(&wanted), "{case}");
        let json = run().arg("--output-style=JSON").succeeds();
        let json: serde_json::Value = serde_json::from_str(&json).unwrap();
        assert_eq!(json[0]["Symbol"][0]["Source"], wanted, "{case}");
    });
}

#[test]
fn a_gsym_file_needs_no_uuid_where_llvm_would_write_none() {
    let (sandbox, (address, reply)) = (Sandbox::new(), main_function());
    let binary = fs::read(sandbox.copy("elf/stripped", "usual")).unwrap();
    sandbox.write("renamed", binary.replace(".note.gnu.build-id", b".notes\0nu.build-id"));
    sandbox.quicksym("llvm-gsymutil -o out --convert").arg(fixture("elf/gcc-dwarf5")).succeeds();
    let mut gsym = fs::read(sandbox.path("out")).unwrap();
    gsym[7] = 0; // The size of the UUID.
    for (name, wanted) in [("renamed", &*reply), ("usual", "?? at ??:0\n")] {
        sandbox.write(format!("{name}.gsym"), &gsym);
        let run = sandbox.quicksym("llvm-addr2line -fps -e").args([name, &address]);
        assert_eq!(run.succeeds(), wanted);
    }
}

#[test]
fn index_and_inspect_take_a_build_id() {
    let sandbox = Sandbox::new();
    let name = format!("BUILDID:{}", file_by_build_id(&sandbox, "elf/linked.debug"));
    let run = |command| sandbox.quicksym(command).arg("--debug-file-directory=debug").arg(&name);
    assert!(run("inspect --json").succeeds().contains(r#""backend":"dwarf""#));
    assert!(run("index").succeeds().contains("from dwarf"));
    let report = sandbox.quicksym("inspect --json").arg(&name).succeeds();
    assert!(report.contains(r#""backend":"index""#), "{report}");

    // An index is no source for another.
    assert!(sandbox.quicksym("index").arg(&name).fails(1).contains("could not find build ID"));
    assert!(sandbox.quicksym("inspect BUILDID:xyz").fails(1).contains("hex"));
    let bytes = fs::read(fixture("elf/linked.debug")).unwrap();
    let id = object::File::parse(&*bytes).unwrap().build_id().unwrap().map(hex::encode).unwrap();
    assert!(sandbox.path(format!("cache/indexes/{id}.gsym")).exists());
}
