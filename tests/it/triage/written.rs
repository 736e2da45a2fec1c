//! Formats whose producers do not run here. The logs are written for our fixtures, as each
//! producer's source or, for Apple, its published reports have them.

use std::fs;

use object::{Object, ObjectSection, ObjectSymbol};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{assert_crash, assert_lines, crashes, log, only_crash, parse_lines, text, triage};
use crate::support::{Sandbox, address_of, fixture, line_of, outside_tool};

const DRIVER: &str = "poke reset probe main";

/// The offsets of a recorded log's frames in one of our programs.
fn offsets(name: &str, before: &str) -> Vec<u64> {
    let offset =
        |line: &str| u64::from_str_radix(line.split_once(before)?.1.split_once(')')?.0, 16).ok();
    log(name).lines().filter_map(offset).collect()
}

pub fn build_id(name: &str) -> String {
    let bytes = fs::read(fixture(&format!("triage/bin/{name}"))).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    file.mach_uuid()
        .unwrap()
        .map_or_else(|| hex::encode(file.build_id().unwrap().unwrap()), hex::encode)
}

#[test]
fn llvm_crash_handler() {
    let mut written = "Stack dump:\n0.\tProgram arguments: plain\n".to_owned();
    for (number, offset) in offsets("plain-backtrace", "plain(+0x").into_iter().enumerate() {
        written += &format!(
            " #{number} {:#018x} (/ci/build/plain+{offset:#x})\n",
            0x5500_0000_0000 + offset
        );
    }
    assert_crash(&written, "llvm-crash", "bugs.cpp", "print_backtrace main_backtrace");
}

#[test]
fn llvm_crash_handler_without_a_symbolizer() {
    let written = "Stack dump:\nStack dump without symbol names (ensure you have llvm-symbolizer in your PATH):\n\
        0  libLLVM.so 0x00007f35c9cb8786 llvm::sys::PrintStackTrace(llvm::raw_ostream&, int) + 54\n\
        1  libc.so.6  0x00007f35c4c5b050\n\
        2  tool       0x00007f35cf465180 Parser::parse(Input&) + 5936\n";
    assert_eq!(only_crash(written)["keys"], json!(["Parser::parse"]));
    assert_eq!(text(written), written);
}

#[test]
fn android_tombstone() {
    let id = build_id("asan");
    let frames = offsets("asan-overflow", "asan+0x");
    let frame = |(number, offset): (usize, &u64)| {
        format!(
            "      #{number:02} pc {offset:016x}  /data/app/base.apk!libx.so (offset 0x1000) (exported(int)+24) (BuildId: {id})\n"
        )
    };
    let stack: String = frames[..3].iter().enumerate().map(frame).collect();
    let written = format!(
        "Fatal signal 11 (SIGSEGV), code 1 (SEGV_MAPERR), fault addr 0x8 in tid 7 (app), pid 7 (app)\n\
         *** *** *** *** *** *** *** *** *** *** *** *** *** *** *** ***\n\
         signal 11 (SIGSEGV), code 1 (SEGV_MAPERR), fault addr 0x8\n\
         \x20   lr  0000007b2c  sp  0000007fc0  pc  0000007b30  pst 0000000060\n\n\
         backtrace:\n{stack}\n\
         --- --- --- --- --- --- --- --- --- --- --- --- --- --- --- ---\n\
         backtrace:\n{stack}"
    );
    let logcat: String = written
        .lines()
        .map(|line| format!("01-02 03:04:05.678  9  9 F DEBUG   : {line}\n"))
        .collect();
    for written in [written, logcat] {
        assert_crash(&written, "SEGV", "bugs.cpp", "at lookup overflow main_overflow");
        assert_eq!(text(&written).matches("(inlined by) store::lookup").count(), 2);
    }
}

/// `NAME+OFFSET/SIZE` for the address after the function's only call.
pub fn after_call(name: &str) -> String {
    let bytes = fs::read(fixture("triage/bin/my-driver.ko")).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let symbol = file.symbol_by_name(name).unwrap();
    let section = file.section_by_index(symbol.section_index().unwrap()).unwrap();
    let code = section.data_range(symbol.address(), symbol.size()).unwrap().unwrap();
    let call = code.iter().position(|&byte| byte == 0xe8).unwrap();
    format!("{name}+{:#x}/{:#x}", call + 5, symbol.size().next_multiple_of(16))
}

fn oops(module: &str, kernel_id: &str) -> String {
    let (probe, main) = (after_call("probe"), after_call("main"));
    let lines = format!(
        "BUG: kernel NULL pointer dereference, address: 0000000000000000\n\
         Oops: 0002 [#1] PREEMPT SMP\n\
         CPU: 0 PID: 7 Comm: insmod Not tainted 6.12.0 #1{kernel_id}\n\
         RIP: 0010:reset+0x0/0x10{module}\n\
         Call Trace:\n <TASK>\n ? {main}{module}\n {probe}{module}\n {main}{module}\n </TASK>\n\
         ---[ end trace 0000000000000000 ]---\n\
         RIP: 0010:reset+0x0/0x10{module}\n\
         Kernel panic - not syncing: Fatal exception\n"
    );
    lines.lines().zip(0..).map(|(line, tick)| format!("[    9.{tick:06}] {line}\n")).collect()
}

#[test]
fn kernel_oops() {
    // `main` is in `.init.text`, at the same offset as `reset` in `.text`.
    for written in
        [oops("", ""), oops("", &format!(" {}", build_id("vmlinux"))), oops(" [my_driver]", "")]
    {
        assert_eq!(
            assert_crash(&written, "kernel-null-dereference", "driver.c", DRIVER)["line"],
            1
        );
        let poke = line_of("triage/driver.c", "poke");
        assert!(text(&written).contains(&format!(
            "] RIP: 0010:poke /ci/src/driver.c:{poke} [inline]\n[    9.000003] RIP: 0010:reset+0x0"
        )));
    }
}

#[test]
fn arm64_repeats_the_faulting_address_in_its_trace() {
    let written = format!(
        "Unable to handle kernel NULL pointer dereference at virtual address 0\n\
         Internal error: Oops: 0000000096000044 [#1] SMP\n\
         pc : {0}\nlr : {1}\nCall trace:\n {0}\n {1}\n",
        after_call("probe"),
        after_call("main")
    );
    let frames = &only_crash(&written)["frames"];
    assert_eq!(frames[0]["line"], line_of("triage/driver.c", "probe") + 1);
    assert_eq!(frames[1]["line"], line_of("triage/driver.c", "main"));
}

#[test]
#[ignore = "needs objcopy"]
fn the_kernel_prints_a_name_without_thinltos_suffix() {
    let sandbox = Sandbox::new();
    sandbox.copy("triage/bin/vmlinux", "vmlinux");
    let rename = ["--redefine-sym", "reset=reset.llvm.1234", "vmlinux"];
    sandbox.program(outside_tool("objcopy")).args(rename).succeeds();
    let run = sandbox.quicksym("triage --format json --search-path .").stdin(oops("", ""));
    assert_lines(&parse_lines(&run.succeeds())[0]["frames"], "driver.c", DRIVER);
}

#[test]
fn another_kernel_is_not_used() {
    let other_id = oops("", &format!(" {}", "ab".repeat(20)));
    let other_sizes = "Call Trace:\n probe+0x2/0x3\n".to_owned();
    for written in [other_id, other_sizes] {
        let output = triage("").stdin(&*written).output();
        assert_eq!(output.stdout, written);
        assert!(output.stderr.contains("another build"), "{output:?}");
    }
}

/// From the load address: `reset`'s store, and where `probe` and `main` go on after their calls.
fn apple_offsets() -> [u64; 3] {
    let from_base = |name| address_of(fixture("triage/bin/Driver.dwarf"), name) - (1 << 32);
    // `mov`, then `str`; `stp`, `mov`, `adrp`, `ldr`, `bl`; `stp`, `mov`, `bl`.
    [from_base("_reset") + 4, from_base("_probe") + 20, from_base("_main") + 12]
}

fn apple_text() -> String {
    let base = 0x1_04c8_8000_u64;
    let frame = |(number, offset)| {
        format!("{number:<4}My Driver 2      \t{:#018x} {base:#x} + {offset}\n", base + offset)
    };
    let stack: String = apple_offsets().into_iter().enumerate().map(frame).collect();
    format!(
        "Exception Type:  EXC_BAD_ACCESS (SIGSEGV)\n\nThread 0:\n{stack}\nThread 1 Crashed:\n{stack}\n\
         Thread 1 crashed with ARM Thread State (64-bit):\n    x0: 0x0000000000000000   x1: 0x0000000000000001\n\n\
         Binary Images:\n       {base:#x} -        {:#x} My Driver 2 arm64  <{}> /Applications/My Driver 2\n\nEOF\n",
        base + 0xffff,
        build_id("Driver.dwarf")
    )
}

fn ips_body() -> Value {
    let frames = apple_offsets().map(|offset| json!({"imageOffset": offset, "imageIndex": 1}));
    let id = build_id("Driver.dwarf");
    json!({
        "exception": {"type": "EXC_BAD_ACCESS", "signal": "SIGSEGV"},
        "faultingThread": 1,
        "threads": [{"name": "a \"}\" b", "frames": [{"imageOffset": 8, "imageIndex": 0}]}, {"triggered": true, "frames": frames}],
        "usedImages": [
            {"base": 0, "size": 0, "uuid": "00000000-0000-0000-0000-000000000000"},
            {"base": 4375216128_u64, "uuid": format!("{}-{}", &id[..8], &id[8..]), "path": "/Applications/Driver"},
        ],
    })
}

const IPS_HEADER: &str = "{\"app_name\":\"Driver\",\"bug_type\":\"309\"}\n";

#[test]
fn apple_report_as_text() {
    let written = apple_text();
    assert_crash(&written, "SEGV", "driver.c", DRIVER);
    let poke = format!(" poke + 4 (driver.c:{}) [inlined]\n", line_of("triage/driver.c", "poke"));
    assert_eq!(text(&written).matches(&poke).count(), 2);
}

#[test]
fn apple_report_as_json_stays_json() {
    for body in [format!("{}\n", ips_body()), format!("{:#}\n", ips_body())] {
        let written = format!("{IPS_HEADER}{body}");
        assert_crash(&written, "SEGV", "driver.c", DRIVER);
        let body: Value =
            serde_json::from_str(text(&written).strip_prefix(IPS_HEADER).unwrap()).unwrap();
        let frames = &body["threads"][1]["frames"];
        assert_eq!((&frames[0]["symbol"], &frames[0]["inline"]), (&json!("poke"), &json!(true)));
        assert_eq!(frames[2]["sourceLine"], line_of("triage/driver.c", "probe"));
    }
}

#[test]
fn a_report_in_both_forms_is_one_crash() {
    only_crash(&format!(
        "Translated Report (Full Report Below)\n{}{IPS_HEADER}{}\n",
        apple_text(),
        ips_body()
    ));
}

#[test]
fn formats_mix_even_where_a_report_is_cut_off() {
    let apple = apple_text();
    let ips = format!("{IPS_HEADER}{:#}\n", ips_body());
    let parts = [
        &apple[..apple.find("Binary Images").unwrap()],
        &log("asan-null"),
        &ips[..ips.find("  \"usedImages").unwrap()],
        &oops("", ""),
        &apple,
        &log("dmesg"),
        &ips,
        &log("plain-backtrace"),
    ];
    let mut found = crashes(&parts.concat());
    found.sort_by_key(|crash| crash["line"].as_u64());
    let kinds: Vec<_> = found.iter().map(|crash| crash["kind"].as_str().unwrap()).collect();
    assert_eq!(
        kinds,
        ["SEGV", "SEGV", "crash", "kernel-null-dereference", "SEGV", "SEGV", "SEGV", "backtrace"]
    );
    assert_lines(&found[1]["frames"], "bugs.cpp", "write_to null_write main_null");
    assert_lines(&found[4]["frames"], "driver.c", DRIVER);
}

#[test]
fn an_exception_of_older_ios_has_its_stack_on_one_line() {
    let [_, probe, main] = apple_offsets().map(|offset| 0x1_04c8_8000 + offset);
    let stack =
        format!("Last Exception Backtrace:\n(0x18f74c114 {probe:#x} {main:#x})\n\nThread 0:");
    assert_crash(&apple_text().replace("Thread 0:", &stack), "SEGV", "driver.c", "probe main");
}

#[test]
fn oopses_of_other_architectures() {
    let (probe, main) = (after_call("probe"), after_call("main"));
    let head = "Unable to handle kernel NULL pointer dereference at virtual address 0\nCPU: 0 PID: 7 Comm: insmod\n";
    for trace in [
        format!(
            "PC is at reset+0x0/0x10\nLR is at {probe}\n reset from {probe}\n[<c0001000>] (probe) from [<c0001100>] ({main})\n"
        ),
        format!(
            "epc : reset+0x0/0x10\n ra : {probe}\n[<ffff1000>] reset+0x0/0x10\n[<ffff1100>] {probe}\n[<ffff1200>] {main}\n"
        ),
        format!(
            "NIP [c0001000] reset+0x0/0x10\nLR [c0001100] {probe}\nCall Trace:\n[c00a0000] [c0001200] {main} (unreliable)\n[c00a0040] [c0001200] {main}\n"
        ),
    ] {
        assert_crash(&format!("{head}{trace}"), "kernel-null-dereference", "driver.c", DRIVER);
    }
}

#[test]
fn esp_idf_finds_its_firmware_by_digest_or_by_address() {
    let program = fixture("triage/bin/fixed");
    let address =
        |line: &str| u64::from_str_radix(line.split_once(" [0x")?.1.strip_suffix(']')?, 16).ok();
    let addresses: Vec<_> = log("fixed-backtrace").lines().filter_map(address).collect();
    let pairs: String =
        addresses[..2].iter().map(|after| format!(" {:#010x}:0x3ffb4e10", after - 1)).collect();
    let panic = |digest: &str| {
        format!(
            "Guru Meditation Error: Core  0 panic'ed (LoadProhibited).\n\nBacktrace:{pairs}\n\nELF file SHA256: {digest}\n"
        )
    };
    let digest = hex::encode(Sha256::digest(fs::read(program).unwrap()));
    for digest in [&digest[..9], "0000000000000000"] {
        assert_crash(
            &panic(digest),
            "loadprohibited",
            "bugs.cpp",
            "print_backtrace main_backtrace",
        );
    }
    let output = triage("").stdin(panic("0123456789abcdef")).output();
    assert_eq!(output.stdout, panic("0123456789abcdef"));
    assert!(output.stderr.contains("another build"), "{output:?}");
}

#[test]
fn systemd_gives_offsets_and_build_ids() {
    let frame = |(number, offset): (usize, &u64)| {
        format!(
            "#{number}  0x0000555500000000 n/a (gone + {:#x})\n",
            offset + u64::from(number > 0)
        )
    };
    let stack: String =
        offsets("asan-overflow", "asan+0x")[..3].iter().enumerate().map(frame).collect();
    let written = format!(
        "Process 7 (gone) of user 0 dumped core.\nModule gone with build-id {}\nStack trace of thread 7:\n{stack}",
        build_id("asan")
    );
    assert_crash(&written, "crash", "bugs.cpp", "at lookup overflow main_overflow");
}

#[test]
fn a_build_id_may_have_more_bytes_after_it() {
    let address = address_of(fixture("triage/bin/Driver.dwarf"), "_probe");
    for rest in ["00000000", "32000000200000000100000000000b00"] {
        let frame = format!(
            "    #0 0x1  (/gone/Driver:arm64+{address:#x}) (BuildId: {}{rest})\n",
            build_id("Driver.dwarf")
        );
        assert_eq!(only_crash(&frame)["keys"], json!(["probe"]));
    }
}

/// One log of each written format, for tests that reshape or damage logs.
pub fn samples() -> [String; 3] {
    [oops("", ""), apple_text(), format!("{IPS_HEADER}{:#}\n", ips_body())]
}
