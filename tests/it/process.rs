//! Run-time addresses: `--maps` and `--pid`.

use std::fs;
use std::path::Path;

use object::{Object, ObjectSegment};

use crate::support::{Sandbox, address_list, address_of, fixture, quicksym};

const BASE: u64 = 0x5555_0000_0000;
const PAGE: u64 = 0x1000;

/// The lines that the kernel would list for a fixture loaded `bias` above its own addresses.
fn mappings(name: &str, bias: u64, listed: impl AsRef<Path>) -> String {
    let bytes = fs::read(fixture(name)).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let lines = file.segments().map(|segment| {
        let start = bias + segment.address() / PAGE * PAGE;
        let end = bias + (segment.address() + segment.size()).next_multiple_of(PAGE);
        let offset = segment.file_range().0 / PAGE * PAGE;
        let execute = if segment.permissions().executable() { 'x' } else { '-' };
        format!(
            "{start:x}-{end:x} r-{execute}p {offset:08x} fe:01 7   {}\n",
            listed.as_ref().display()
        )
    });
    lines.collect()
}

fn reply(name: &str, symbol: &str) -> String {
    let address = address_of(fixture(name), symbol);
    let reply = quicksym("-e").arg(fixture(name)).stdin(address_list([address])).succeeds();
    assert!(reply.contains(symbol) && reply.contains(".c:"), "{reply}");
    reply
}

#[test]
fn each_address_goes_to_its_own_file_whatever_the_layout() {
    // Position-independent with GNU ld's and with lld's segments, and at a fixed address.
    let files = [("elf/gcc-dwarf5", BASE), ("elf/clang-dwarf5", 2 * BASE), ("elf/i386", 0)];
    let sandbox = Sandbox::new();
    sandbox.write("maps", files.map(|(name, bias)| mappings(name, bias, fixture(name))).concat());
    let addresses = files.map(|(name, bias)| bias + address_of(fixture(name), "framed"));
    let replies = sandbox.quicksym("--maps maps").stdin(address_list(addresses)).succeeds();
    assert_eq!(replies, files.map(|(name, _)| reply(name, "framed")).concat());
}

#[test]
fn a_page_that_lld_maps_twice_is_code_only_once() {
    let (sandbox, name) = (Sandbox::new(), "elf/clang-dwarf5");
    sandbox.write("maps", mappings(name, BASE, fixture(name)));
    let (main, table) = (address_of(fixture(name), "main"), address_of(fixture(name), "table"));
    let requests = format!("{:#x}\nDATA {:#x}\n", BASE + main % PAGE, BASE + table);
    let replies = sandbox.quicksym("llvm-symbolizer --maps maps").stdin(requests).succeeds();
    assert!(replies.starts_with("??\n??:0:0\n\ntable\n"), "{replies}");
}

#[test]
fn every_personality_echoes_the_run_time_address_and_misses_outside_the_files() {
    let (sandbox, name) = (Sandbox::new(), "elf/gcc-dwarf5");
    let maps = sandbox.write("maps", mappings(name, BASE, fixture(name)));
    let main = BASE + address_of(fixture(name), "main");
    for tool in ["addr2line", "llvm-addr2line", "llvm-symbolizer"] {
        let run = sandbox.quicksym(tool).args(["-a", "-f"]).env("QUICKSYM_MAPS", &maps);
        let replies = run.stdin(address_list([main, 0x1234, u64::MAX]) + "main\n").succeeds();
        assert!(replies.contains(&format!("{main:x}\nmain\n/src/program.c:")), "{replies}");
        assert!(replies.contains("1234\n??\n??:0"), "{replies}");
        assert_eq!(replies.matches("??:0").count(), 3, "{replies}");
    }
}

#[test]
fn a_deleted_file_is_not_mistaken_for_its_successor_but_can_be_supplied() {
    let (sandbox, name) = (Sandbox::new(), "elf/gcc-dwarf5");
    let successor = sandbox.copy("elf/clang-dwarf5", "app");
    sandbox.write("maps", mappings(name, BASE, format!("{} (deleted)", successor.display())));
    let request = address_list([BASE + address_of(fixture(name), "framed")]);
    let output = sandbox.quicksym("--maps maps").stdin(request.clone()).output();
    assert!(
        output.stdout.starts_with("??") && output.stderr.contains("app (deleted)"),
        "{output:?}"
    );

    for (source, copy) in [(name, "old/app"), ("elf/linked.debug", "old/app.debug")] {
        let run = sandbox.quicksym("--maps maps -e").arg(sandbox.copy(source, copy));
        assert_eq!(run.stdin(request.clone()).succeeds(), reply(name, "framed"));
    }
    let stranger = sandbox.quicksym("--maps maps -e").arg(fixture(name));
    assert!(stranger.fails(1).contains("no file of this name"));
}

#[test]
fn a_saved_root_holds_the_files() {
    let (sandbox, name) = (Sandbox::new(), "elf/gcc-dwarf5");
    sandbox.copy(name, "image/opt/my app");
    sandbox.write("maps", mappings(name, BASE, "/opt/my app"));
    let run = sandbox.quicksym("--maps maps --maps-root image");
    let request = address_list([BASE + address_of(fixture(name), "framed")]);
    assert_eq!(run.stdin(request).succeeds(), reply(name, "framed"));
}

#[test]
fn unreadable_mappings_are_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("notes", "no mappings here\n");
    assert!(
        sandbox.quicksym("--maps notes 0x1").fails(1).contains("'notes': it lists no mappings")
    );
    assert!(sandbox.quicksym("addr2line --pid 0 0x1").fails(1).contains("/proc/0/maps"));
}

#[test]
fn a_request_that_is_no_run_time_address_gets_a_message() {
    let sandbox = Sandbox::new();
    sandbox.write("maps", mappings("elf/gcc-dwarf5", BASE, fixture("elf/gcc-dwarf5")));
    let output = sandbox.quicksym("llvm-addr2line --maps maps main+4").output();
    assert!(output.stdout == "??:0\n" && output.stderr.contains("'main+4'"), "{output:?}");
}

#[test]
fn an_empty_variable_is_unset() {
    for variable in ["QUICKSYM_PID", "QUICKSYM_MAPS", "QUICKSYM_MAPS_ROOT"] {
        let run = quicksym("main -e").arg(fixture("elf/gcc-dwarf5")).env(variable, "");
        assert!(run.succeeds().starts_with("main\n"), "{variable}");
    }
}

#[test]
fn a_list_of_the_kernel_s_symbols_stands_in_for_a_binary() {
    let clean = "0000000000000000 A fixed_percpu_data\nffffffff81000000 T _text\nffffffff81000000 T startup_64\n\
        ffffffff81000100 T vfs_read\nffffffff81000400 t helper\nffffffff82000000 D jiffies\n\
        ffffffffc0002000 t lo_end\t[loop]\nffffffffc0001000 t lo_ioctl\t[loop]\n";
    let saved = format!(
        "\u{feff}{}",
        clean.replace('\n', "\r\n\r\n").replace("ff", "FF").replace("jiFF", "jiff")
    );
    let cases = [
        ("ffffffff81000004", "startup_64"),
        ("ffffffff810003ff", "vfs_read"),
        ("ffffffff81000ff0", "helper"),
        ("ffffffff81800000", "??"),
        ("ffffffffc0001fff", "lo_ioctl"),
        ("ffffffffc0003000", "??"),
        ("10", "??"),
    ];
    for list in [clean, &saved] {
        let sandbox = Sandbox::new();
        sandbox.write("kallsyms", list);
        let replies =
            sandbox.quicksym("addr2line -fe kallsyms").args(cases.map(|it| it.0)).succeeds();
        assert_eq!(replies.lines().step_by(2).collect::<Vec<_>>(), cases.map(|it| it.1));
    }
}

#[test]
fn a_list_of_symbols_whose_addresses_are_hidden_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("kallsyms", "0000000000000000 T _text\n0000000000000000 T vfs_read\n");
    assert!(sandbox.quicksym("-e kallsyms 10").fails(1).contains("as root"));
}

#[test]
fn the_latest_line_of_a_jit_map_wins() {
    let sandbox = Sandbox::new();
    // The first size could pass for a symbol's type, and the last line is still being written.
    sandbox.write(
        "perf-7.map",
        "7f001000 b old one\n0x7f002000 0x40 Foo::bar (I)V\n7f001008 20 new one\n7f00",
    );
    let replies =
        sandbox.quicksym("addr2line -fe perf-7.map 7f001000 7f001009 7f00203f 7f002040").succeeds();
    assert_eq!(
        replies.lines().step_by(2).collect::<Vec<_>>(),
        ["??", "new one", "Foo::bar (I)V", "??"]
    );
}

#[cfg(target_os = "linux")]
mod running {
    use super::*;
    use crate::support::{Conversation, outside_tool};

    #[inline(never)]
    fn landmark() -> u32 {
        std::process::id()
    }

    #[test]
    fn this_process_is_symbolized() {
        let request = address_list([landmark as fn() -> u32 as usize as u64]);
        let run = quicksym("--pid").arg(landmark().to_string());
        let reply = run.stdin(request).succeeds();
        assert!(reply.contains("running::landmark"), "{reply}");
    }

    #[test]
    fn another_build_is_no_substitute() {
        let (sandbox, own) = (Sandbox::new(), std::env::current_exe().unwrap());
        let namesake = sandbox.copy("elf/gcc-dwarf5", own.file_name().unwrap());
        let run = quicksym("0 --pid").arg(landmark().to_string()).arg("-e").arg(namesake);
        assert!(run.fails(1).contains("another build"));
    }

    #[test]
    #[ignore = "needs gcc"]
    fn a_deleted_program_and_a_library_that_it_loads_later_are_found() {
        let sandbox = Sandbox::new();
        for (source, flags) in [("host.c", "-ohost"), ("plugin.c", "-oplugin.so -shared -fPIC")] {
            let gcc = sandbox.program(outside_tool("gcc")).arg(fixture("process").join(source));
            gcc.arg("-g").args(flags.split(' ')).succeeds();
        }
        let mut host = sandbox.program(sandbox.path("host")).converse();
        let own = host.ask("", 2);
        fs::remove_file(sandbox.path("host")).unwrap();
        sandbox.copy("elf/gcc-dwarf5", "host");

        let run = sandbox.quicksym("llvm-symbolizer --pid").arg(host.process_id().to_string());
        let mut symbolizer = run.converse();
        assert_eq!(symbolizer.ask(&format!("{}\n", own[0]), 3)[0], "main");
        assert_eq!(symbolizer.ask(&format!("DATA {}\n", own[1]), 4)[0], "zeros");
        let loaded = host.ask("\n", 1);
        assert_eq!(symbolizer.ask(&format!("{}\n", loaded[0]), 3)[0], "plugged_in");
    }

    fn build_unusual(flags: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        let gcc = sandbox.program(outside_tool("gcc")).arg(fixture("process/unusual.c"));
        gcc.args(["-g", "-pthread", "-oapp", "-Wl,--build-id"])
            .args(flags.split_whitespace())
            .succeeds();
        sandbox
    }

    /// Starts the program. The result has it print its next address, and gives the reply to that.
    fn watch(sandbox: &Sandbox, kind: &str, flags: &str) -> impl FnMut(&str) -> String {
        let mut app = sandbox.program(sandbox.path("app")).arg(kind).converse();
        let command = format!("addr2line -fps {flags} --pid {}", app.process_id());
        let mut tool: Option<Conversation> = None;
        move |nudge| {
            let address = format!("{}\n", app.ask(nudge, 1)[0]);
            tool.get_or_insert_with(|| sandbox.quicksym(&command).converse())
                .ask(&address, 1)
                .remove(0)
        }
    }

    #[test]
    #[ignore = "needs gcc"]
    fn code_without_a_file_is_named() {
        let sandbox = build_unusual("");
        let reply = watch(&sandbox, "vdso", "")("");
        assert!(reply.contains("getcpu") || reply.contains("clock_getres"), "{reply}");
        let mut ask = watch(&sandbox, "jit", "");
        let replies = [ask(""), ask("\n"), ask("\n")];
        assert!(
            replies[0].starts_with("JS:~add a.js:1 at") && replies[1].starts_with("JS:*mul"),
            "{replies:?}"
        );
    }

    #[test]
    #[ignore = "needs gcc"]
    fn a_process_whose_main_thread_has_left_is_symbolized() {
        let reply = watch(&build_unusual(""), "thread", "")("");
        assert!(reply.starts_with("outlive at unusual.c:"), "{reply}");
    }

    #[test]
    #[ignore = "needs gcc, objcopy and patchelf"]
    fn a_debug_file_from_before_patchelf_fits() {
        for flags in ["-no-pie", "-pie"] {
            let sandbox = build_unusual(flags);
            for command in [
                "objcopy --only-keep-debug app app.debug",
                "strip app",
                "patchelf --set-rpath /opt/some/where/lib app",
            ] {
                let (tool, arguments) = command.split_once(' ').unwrap();
                sandbox.program(outside_tool(tool)).args(arguments.split(' ')).succeeds();
            }
            let reply = watch(&sandbox, "main", "-e app.debug")("");
            assert!(reply.starts_with("main at unusual.c:"), "{flags}: {reply}");
        }
    }
}
