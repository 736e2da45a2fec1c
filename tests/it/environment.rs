//! Closed streams, full disks, low limits and odd paths: what `docs/limits.md` promises for each.

#![cfg(target_os = "linux")]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::elf::main_function;
use crate::support::{QUICKSYM, Run, Sandbox};

const TOOLS: [&str; 2] = ["addr2line", "llvm-addr2line"];

/// Runs a script in which `ask` is the tool on the binary `app`, and `$main` an address in it.
fn shell(sandbox: &Sandbox, tool: &str, script: &str) -> Run {
    sandbox.copy("elf/gcc-dwarf5", "app");
    let script = format!("ask() {{ \"$0\" {tool} -fps -e app \"$@\"; }}; {script}");
    sandbox.program("bash").args(["-c", &script, QUICKSYM]).env("main", main_function().0)
}

#[test]
fn a_failed_write_is_reported() {
    for tool in TOOLS {
        for script in ["ask $main > /dev/full", "ask $main >&-", "yes $main | ask > /dev/full"] {
            let message = shell(&Sandbox::new(), tool, script).fails(1);
            assert!(message.contains("cannot write to stdout"), "{script}: {message}");
        }
    }
}

#[test]
fn a_reader_that_leaves_ends_the_program_quietly() {
    for tool in TOOLS {
        let script = "trap '' PIPE; yes $main 2>&- | ask | head -1; exit ${PIPESTATUS[1]}";
        assert_eq!(shell(&Sandbox::new(), tool, script).fails(141), "");
    }
}

#[test]
fn a_closed_stdin_is_empty() {
    for tool in TOOLS {
        assert_eq!(shell(&Sandbox::new(), tool, "ask <&-").succeeds(), "");
    }
}

#[test]
fn a_closed_or_full_stderr_costs_no_reply() {
    for script in ["ask 0xzz $main 2>&-", "ask --explain 0xzz $main 2> /dev/full"] {
        let replies = shell(&Sandbox::new(), "llvm-addr2line", script).succeeds();
        assert_eq!(replies, format!("?? at ??:0\n{}", main_function().1));
    }
}

#[test]
fn many_modules_need_few_open_files() {
    let sandbox = Sandbox::new();
    let (address, reply) = main_function();
    let mut requests = String::new();
    for index in 0..200 {
        sandbox.copy("elf/zlib", index.to_string());
        requests += &format!("{index} {address}\n");
    }
    let run = shell(&sandbox, "", "ulimit -n 10; \"$0\" llvm-addr2line -fps").stdin(requests);
    assert_eq!(run.succeeds(), reply.repeat(200));
}

#[test]
fn a_batch_fits_a_small_address_space() {
    let script = "yes $main | head -20000 > list; ulimit -v 120000; QUICKSYM_THREADS=64 ask < list";
    assert!(
        shell(&Sandbox::new(), "addr2line", script).succeeds() == main_function().1.repeat(20_000)
    );
}

#[test]
fn a_path_need_not_be_utf8_or_free_of_spaces() {
    let sandbox = Sandbox::new();
    let name = OsStr::from_bytes(b"my \xff app");
    sandbox.copy("elf/gcc-dwarf5", name);
    let (address, reply) = main_function();
    for tool in TOOLS {
        assert_eq!(sandbox.quicksym(tool).arg("-fpse").arg(name).arg(&address).succeeds(), reply);
    }
    let request = [b"'", name.as_bytes(), b"' ", address.as_bytes()].concat();
    assert_eq!(sandbox.quicksym("llvm-addr2line -fps").stdin(&*request).succeeds(), reply);
    let json = sandbox.quicksym("llvm-symbolizer --output-style=JSON").stdin(request).succeeds();
    assert!(
        json.contains("\"ModuleName\":\"my \u{fffd} app\"") && json.contains("\"main\""),
        "{json}"
    );
}

#[test]
fn a_named_pipe_is_refused_without_waiting_for_a_writer() {
    for tool in TOOLS {
        let message = shell(&Sandbox::new(), tool, "mkfifo pipe; ask -e pipe 0").fails(1);
        assert!(message.contains("'pipe'"), "{message}");
    }
    let script = "mkfifo program.c; ask --print-source-context-lines=3 $main";
    assert_eq!(shell(&Sandbox::new(), "llvm-addr2line", script).succeeds(), main_function().1);
}

#[test]
fn a_binary_that_is_replaced_keeps_answering_as_it_was_opened() {
    let sandbox = Sandbox::new();
    let app = sandbox.copy("elf/gcc-dwarf5", "app");
    let mut tool = sandbox.quicksym("addr2line -fps -e app").converse();
    tool.ask(",\n", 1);
    std::fs::rename(sandbox.copy("elf/gcc-cpp", "new"), app).unwrap();
    let (address, reply) = main_function();
    assert_eq!(tool.ask(&format!("{address}\n"), 1), [reply.trim_end()]);
}

#[test]
fn a_binary_that_a_request_names_is_the_one_that_is_there_now() {
    for budget in ["0", "1G"] {
        let sandbox = Sandbox::new();
        let mut tool =
            sandbox.quicksym("llvm-addr2line -fps").env("QUICKSYM_CACHE_SIZE", budget).converse();
        assert_eq!(tool.ask("app 0x11c0\n", 1), ["?? at ??:0"]);
        sandbox.copy("elf/gcc-dwarf5", "app");
        assert!(tool.ask("app 0x11c0\n", 1)[0].contains("program.c"));
        std::fs::rename(sandbox.copy("elf/gcc-cpp", "new"), sandbox.path("app")).unwrap();
        assert_eq!(tool.ask("app 0x11c0\n", 1), ["record at shapes.cpp:5"]);
    }
}

#[test]
fn messages_keep_their_turn_among_the_replies() {
    let output = shell(&Sandbox::new(), "llvm-addr2line", "ask $main 0xzz $main 2>&1").succeeds();
    let is_message: Vec<_> = output.lines().map(|line| line.contains("error")).collect();
    assert_eq!(is_message, [false, true, false, false]);
}

#[test]
fn a_binary_that_is_truncated_while_open_gets_a_message() {
    // Only a large file is mapped.
    let script = "truncate -s 1M app; mkfifo replies; \
        { echo ,; head -1 replies > /dev/null; : > app; echo $main; } | ask > replies";
    let message = shell(&Sandbox::new(), "addr2line", script).fails(1);
    assert!(message.contains("truncated"), "{message}");
}
