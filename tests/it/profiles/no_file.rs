//! Code that has no ordinary file: the kernel's, and that of JIT compilers.

use super::written::{KERNEL_MARKER, PerfPipe, USER_MARKER, build_id_of, words};
use super::{binary, profile, with_binaries};
use crate::support::{Sandbox, address_of, fixture};

const TEXT: u64 = 0xffff_ffff_8100_0000;
const MODULE: u64 = 0xffff_ffff_c000_1000;
const KERNEL_ID: [u8; 20] = [0xab; 20];

const KALLSYMS: &str = "ffffffff81000000 T _text\nffffffff81000100 T vfs_read\n\
    ffffffff81000400 T do_syscall\nffffffff81001000 T _etext\nffffffffc0001000 t lo_ioctl\t[loop]\n";

/// A kernel that was moved by `shift`, with a sample in it and one in a module.
fn kernel_recording(shift: u64, size: u64) -> Vec<u8> {
    let mut pipe = PerfPipe::new();
    let text = TEXT + shift;
    pipe.map(-1, [text, size, text], "[kernel.kallsyms]_text", &KERNEL_ID);
    pipe.map(-1, [MODULE, 0x1000, 0], "/lib/modules/loop.ko", &[]);
    pipe.load_bpf(MODULE + 0x8000, 0x100, "bpf_prog_filter");
    // The second address follows a call that is the last instruction of its function.
    pipe.sample(0, 0, &[KERNEL_MARKER, text + 0x400, text + 0x400]);
    pipe.sample(0, 0, &[KERNEL_MARKER, MODULE + 0x8010, MODULE + 0x11]);
    pipe.bytes
}

#[test]
fn the_kernel_is_named_by_a_list_and_its_modules_by_one_of_the_same_boot() {
    let sandbox = Sandbox::new();
    sandbox.write("kallsyms", KALLSYMS);
    let fold =
        |flags, shift, size| profile(&sandbox, flags).stdin(kernel_recording(shift, size)).output();
    let named = "swapper;lo_ioctl;bpf_prog_filter 1\nswapper;vfs_read;do_syscall 1\n";
    let moved = named.replace("lo_ioctl", "loop.ko+0x10");
    assert_eq!(fold("--kallsyms kallsyms", 0, 0x1000).stdout, named);
    assert_eq!(fold("--kallsyms kallsyms", 0x20_0000, 0x1000).stdout, moved);

    let (other, without) = (fold("--kallsyms kallsyms", 0, 0x2000), fold("", 0, 0x1000));
    assert!(other.stderr.contains("'kallsyms' is of another kernel"), "{other:?}");
    assert!(without.stdout.contains(";[kernel.kallsyms]+0xffffffff81000400 1"), "{without:?}");
    assert!(without.stderr.contains("missing: the kernel's symbols (--kallsyms)"), "{without:?}");
    assert_eq!(other.stdout, without.stdout);

    if cfg!(unix) {
        sandbox.write(format!(".debug/.build-id/ab/{}/kallsyms", "ab".repeat(19)), KALLSYMS);
        assert_eq!(fold("", 0x20_0000, 0x1000).stdout, moved);
    }
}

#[test]
fn the_kernel_is_named_by_its_debug_file_wherever_it_was_loaded() {
    let (kernel, shift) = (fixture("triage/bin/vmlinux"), 0x1e00_0000);
    let sandbox = Sandbox::new();
    sandbox.copy("triage/bin/vmlinux", "bin/vmlinux-6");
    let address = address_of(&kernel, "probe") + shift;
    let mut pipe = PerfPipe::new();
    pipe.map(-1, [TEXT + shift, 1 << 20, address], "[kernel.kallsyms]probe", &build_id_of(&kernel));
    pipe.sample(0, 0, &[KERNEL_MARKER, address]);
    let folded = profile(&sandbox, "--search-path bin").stdin(pipe.bytes).succeeds();
    assert!(folded.starts_with("swapper;probe"), "{folded}");
}

/// A process whose ID no real one has, with a page for compiled code.
fn jit_process() -> (PerfPipe, i32, u64) {
    let (mut pipe, process, code) = (PerfPipe::new(), 9_999_999, 0x7f00_0000_0000);
    pipe.name(process, process, "node", true);
    pipe.map(process, [code, 0x1000, code], "//anon", &[]);
    (pipe, process, code)
}

#[test]
fn a_jit_map_is_found_beside_the_recording() {
    let (sandbox, (mut pipe, process, code)) = (Sandbox::new(), jit_process());
    pipe.sample(process, process, &[USER_MARKER, code + 4, code + 0x51]);
    sandbox.write("copied/perf.data", pipe.bytes);
    let without = profile(&sandbox, "copied/perf.data").output();
    assert!(without.stderr.ends_with("missing: /tmp/perf-9999999.map\n"), "{without:?}");
    let map = format!("{code:x} 40 JS:*add a.js:1\n{:x} 40 JS:~main a.js:9\n", code + 0x40);
    sandbox.write("copied/perf-9999999.map", map);
    assert_eq!(
        profile(&sandbox, "copied/perf.data").succeeds(),
        "node;JS:~main a.js:9;JS:*add a.js:1 1\n"
    );
}

fn jitdump(records: &[(u32, u64, Vec<u8>)]) -> Vec<u8> {
    let (version, size, x86_64) = (1_u32, 40_u32, 62);
    let mut dump =
        [&b"DTiJ"[..], &version.to_le_bytes(), &size.to_le_bytes(), &words(&[x86_64]), &[0; 20]]
            .concat();
    for (kind, time, body) in records {
        dump.extend(words(&[u64::from(*kind) | (16 + body.len() as u64) << 32, *time]));
        dump.extend(body);
    }
    dump
}

#[test]
fn a_jitdump_names_the_function_that_was_at_an_address_at_the_time() {
    let (sandbox, (mut pipe, process, code)) = (Sandbox::new(), jit_process());
    let load =
        |name: &str| [&words(&[0, code, code, 16, 0])[..], name.as_bytes(), &[0; 17]].concat();
    let lines = [&words(&[code, 1, code, 42])[..], b"a.js\0"].concat();
    let moved = words(&[0, 0, code, code + 0x100, 16, 0]);
    let records =
        [(2, 100, lines), (0, 100, load("first")), (1, 200, moved), (0, 200, load("second"))];
    sandbox.write("dumps/jit-7.dump", jitdump(&records));
    pipe.map(process, [0x1000, 0x1000, 0], "/gone/jit-7.dump", &[]);
    pipe.time = 150;
    pipe.sample(process, process, &[USER_MARKER, code + 4]);
    pipe.time = 250;
    pipe.sample(process, process, &[USER_MARKER, code + 4, code + 0x105]);
    let folded = profile(&sandbox, "--search-path dumps").stdin(pipe.bytes).succeeds();
    assert_eq!(folded, "node;first 1\nnode;first;second 1\n");
}

#[test]
fn a_thread_has_its_own_name_and_a_mapping_holds_from_its_time_on() {
    let (sandbox, mut pipe) = (with_binaries(&["fixed"]), PerfPipe::new());
    let (run, code) = (address_of(binary("fixed"), "run"), [0x401000, 0x1000, 0x1000]);
    pipe.name(7, 7, "server", true);
    pipe.name(7, 8, "worker", false);
    // Each processor has its own buffer, so a later record may come first.
    pipe.time = 100;
    pipe.map(7, code, "/srv/plugin", &[1; 20]);
    pipe.sample(7, 7, &[USER_MARKER, run]);
    pipe.time = 50;
    pipe.map(7, code, "/srv/fixed", &build_id_of(binary("fixed")));
    pipe.sample(7, 8, &[USER_MARKER, run]);
    let fold = |root| {
        profile(&sandbox, &format!("--search-path bin --root {root}"))
            .stdin(&*pipe.bytes)
            .succeeds()
    };
    let raw = format!("server;plugin+{:#x} 1\n", run - 0x400000);
    assert_eq!(fold("process"), format!("{raw}server;run 1\n"));
    assert_eq!(fold("thread"), format!("{raw}worker;run 1\n"));
}

#[test]
fn a_library_is_found_in_the_apk_that_it_was_mapped_from() {
    use zip::write::{SimpleFileOptions, ZipWriter};
    let (sandbox, mut pipe) = (Sandbox::new(), PerfPipe::new());
    let mut apk = ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    apk.start_file("lib/x86_64/libwork.so", stored.with_alignment(4096)).unwrap();
    std::io::copy(&mut std::fs::File::open(binary("bare")).unwrap(), &mut apk).unwrap();
    sandbox.write("bin/base.apk", apk.finish().unwrap().into_inner());

    let (base, run) = (0x7f00_0000_0000, address_of(binary("bare"), "run"));
    pipe.map(7, [base + 0x1000, 0x1000, 4096 + 0x1000], "/data/app/base.apk", &[]);
    pipe.sample(7, 7, &[USER_MARKER, base + run]);
    let folded = profile(&sandbox, "--search-path bin --root none").stdin(pipe.bytes).succeeds();
    assert_eq!(folded, "run 1\n");
}

#[test]
fn a_list_names_the_kernel_frames_that_the_text_of_perf_leaves_unknown() {
    let sandbox = Sandbox::new();
    sandbox.write("kallsyms", KALLSYMS);
    let text = "app 7 1.5: 1 cycles: \n\tffffffff81000110 [unknown] ([kernel.kallsyms])\n";
    assert_eq!(profile(&sandbox, "--kallsyms kallsyms").stdin(text).succeeds(), "app;vfs_read 1\n");
}
