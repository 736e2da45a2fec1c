//! The stacks that libraries and tools print for a native program.

use super::shape::Phase::{Aside, Stack};
use super::shape::{
    AFTER_HEADER, ANY_PHASE, Effect, IN_HEADER, IN_STACK, Opening, Shape, begin, on,
};
use crate::triage::crash::Runtime;
use crate::triage::logs::event::Stage::{Finding, Message, PostMortem, Trace};
use crate::triage::logs::event::traits::{MAY_LACK_CALLEE, NEEDS_STACK, VAGUE, WEAK};

/// glog, Abseil, folly and TensorFlow.
///
/// ```text
/// F0102 03:04:05.678901 7 shop.cc:12] Check failed: n > 5 (2 vs. 5)
/// *** SIGSEGV (@0x0) received by PID 7 (TID 0x7f3a) from PID 0; stack trace: ***
/// PC: @     0x55d4c3a1b2c0 shop::refund()
///     @     0x55d4c3a1b3f1         32  main               Abseil adds the frame's size
/// ```
#[rustfmt::skip]
pub(super) const GLOG: Shape = Shape {
    family: "glog",
    runtime: Runtime::Native,
    marks: &[r"\*\*\* (SIG[A-Z]+|Signal \d+|Aborted at|Check failure) ", r"\bF\d{4,8} \d\d:", r":FATAL:\S+\] ", r"\d: F \S+:\d+\] "],
    reach: 30,
    rules: &[
        begin(Message, "ABRT", 0, r"(?:\bF\d{4,8} \d\d:\d\d:[\d.]+ +\w+|[-\d]{10} [\d:.]+: F) (?P<location>\S+:\d+)\] (?:Check failed: (?P<exact>.*?) \(.* vs\. |(?P<text>.*))"),
        begin(Message, "ABRT", 0, r"\[[\d:/.]+:FATAL:(?P<file>[^\s(:]+)[(:](?P<line>\d+)\)?\] (?P<text>.*)"),
        on(IN_HEADER, Effect::Stack(""), r"\*\*\* Check failure stack trace: \*\*\*"),
        begin(Message, "ABRT", VAGUE, r"\*\*\* Check failure stack trace: \*\*\*"),
        // glog gives the faulting function before the signal.
        begin(Trace, "crash", VAGUE, r"\*\*\* Aborted at \d+ \([uU]nix time"),
        on(AFTER_HEADER, Effect::Signal, r"\*\*\* (?:Signal \d+ \()?(?P<signal>SIG[A-Z]+)\)? \([^)]*\) received by PID (?P<pid>\d+)"),
        begin(Trace, "", VAGUE, r"\*\*\* (?:Signal \d+ \()?(?P<signal>SIG[A-Z]+)\)? (?:\([^)]*\) )?received (?:by PID (?P<pid>\d+)|at time=)"),
        on(AFTER_HEADER, Effect::Frame, r"(?:PC: )?@ +0x(?P<pc>\h+) +\((?P<module>[^()]+)\+0x(?P<offset>\h+)\)(?P<annotation> in .*)?$"),
        on(AFTER_HEADER, Effect::Frame, r"(?:PC: )?@ +(?:0x)?(?P<pc>\h{6,}|0\b)(?: +(?:\d+|\(unknown\)) )? *(?P<function>.*)$"),
        on(IN_STACK, Effect::Location, r" {20}(?P<location>\S+:\d+)$"),
    ],
};

macro_rules! valgrind {
    ($rest:literal) => {
        concat!(r"==(?:[\d:.]+ )?(?P<pid>\d+)==(?P<start>)", $rest)
    };
}

/// ```text
/// ==7== Invalid write of size 4
/// ==7==    at 0x109249: shop::refund(shop::Cart*) (shop.cpp:10)
/// ==7==    by 0x48F1249: (below main) (in /usr/lib/libc.so.6)
/// ```
#[rustfmt::skip]
pub(super) const VALGRIND: Shape = Shape {
    family: "valgrind",
    runtime: Runtime::Native,
    marks: &["== (Invalid|Mismatched|Conditional jump|Use of uninit|Syscall param|Source and dest|Jump to the|Process terminating|Possible data race)", "are definitely lost in"],
    reach: 12,
    rules: &[
        begin(PostMortem, "", MAY_LACK_CALLEE, valgrind!(r" Process terminating with default action of signal \d+ \((?P<signal>\w+)\)")),
        begin(Finding, "", WEAK | MAY_LACK_CALLEE, valgrind!(r" (?P<kind>Invalid (?:read|write|free)|Mismatched free)")),
        begin(Finding, "invalid-jump", WEAK, valgrind!(r" Jump to the invalid address")),
        begin(Finding, "use-of-uninitialized-value", MAY_LACK_CALLEE, valgrind!(r" (?:Conditional jump|Use of uninitialised|Syscall param .* uninitialised)")),
        begin(Finding, "invalid-read", WEAK, valgrind!(r" Syscall param .* unaddressable")),
        begin(Finding, "param-overlap", 0, valgrind!(r" Source and destination overlap")),
        begin(Finding, "possible-data-race", 0, valgrind!(r" Possible data race")),
        begin(Finding, "memory-leak", 0, valgrind!(r" [\d,]+ (?:\(.*\) )?bytes in [\d,]+ blocks are definitely lost")),
        on(IN_HEADER, Effect::Detail("stack-overflow"), valgrind!(r" Stack overflow in thread")),
        // Such an address lies in no file.
        on(AFTER_HEADER, Effect::Frame, valgrind!(r" +(?:at|by) 0x\h+: \?\?\?$")),
        on(AFTER_HEADER, Effect::Frame, valgrind!(r" +(?:at|by) 0x(?P<pc>\h+): (?P<function>.+?)(?: \((?:in (?P<module>.+)|(?P<location>[^()]+:\d+))\))?$")),
        on(IN_STACK, Effect::Stack("freed"), valgrind!(r" +Address .* block .* free'd$")),
        on(IN_STACK, Effect::Stack("allocated"), valgrind!(r" +(?:Address .* alloc'd|Block was alloc'd at)$")),
        on(IN_STACK, Effect::Stack("uninitialized value created"), valgrind!(r" +Uninitialised value was created")),
        on(IN_STACK, Effect::End, valgrind!("$")),
    ],
};

/// systemd-coredump, in the journal or from `coredumpctl info`.
///
/// ```text
/// Process 7 (shop) of user 1000 dumped core.
/// Module shop with build-id 5d90…
/// Stack trace of thread 7:
/// #0  0x0000555668fbe11d n/a (/srv/shop + 0x111d)
/// ```
#[rustfmt::skip]
pub(super) const SYSTEMD: Shape = Shape {
    family: "systemd",
    runtime: Runtime::Native,
    marks: &[r" of user \d+ (dumped core|terminated)", r"Signal: \d+ \(", "Stack trace of thread "],
    reach: 30,
    rules: &[
        begin(PostMortem, "crash", 0, r"Process (?P<pid>\d+) \((?P<exact>.*)\) of user \d+ dumped core"),
        begin(PostMortem, "", 0, r"Process (?P<pid>\d+) \((?P<exact>.*)\) of user \d+ terminated abnormally with signal \d+/(?P<signal>\w+)"),
        begin(PostMortem, "", VAGUE, r"  Signal: \d+ \((?P<signal>[A-Z]+)\)$"),
        on(IN_HEADER, Effect::Detail(""), r"[Mm]odule (?P<module>\S+) (?:.*build-id:? (?P<id>\h+)|from |without )"),
        on(ANY_PHASE, Effect::Thread, r"Stack trace of thread \d+:$"),
        begin(PostMortem, "crash", NEEDS_STACK, r"Stack trace of thread \d+:$"),
        on(ANY_PHASE, Effect::End, r"ELF object binary architecture"),
        on(ANY_PHASE, Effect::Frame, r"#\d+ +0x(?P<pc>\h+) (?P<function>.+?) \((?:n/a(?: \+ 0x0)?|(?P<module>/.+?|[^()]+?)(?: \(deleted\))?(?: \+ 0x(?P<offset>\h+))?)\)(?P<annotation> in .*)?$"),
    ],
};

/// The threads of a live process, under `PID 7 - process`, are no crash.
///
/// ```text
/// PID 7 - core
/// TID 7:
/// #0  0x000055d4c3a1b2c0 shop::refund(shop::Cart*) - /srv/shop
///     /src/shop.cpp:10:34
/// ```
#[rustfmt::skip]
pub(super) const EU_STACK: Shape = Shape {
    family: "eu-stack",
    runtime: Runtime::Native,
    marks: &[r"PID \d+ - core"],
    reach: 12,
    rules: &[
        begin(PostMortem, "crash", NEEDS_STACK, r"PID (?P<pid>\d+) - core$"),
        on(ANY_PHASE, Effect::Thread, r"TID \d+:$"),
        on(&[Stack, Aside], Effect::Frame, r"#\d+ +0x(?P<pc>\h+)(?: - 1)? *(?P<function>.*?)(?: ?- (?P<module>\S+))?$"),
        on(IN_STACK, Effect::Location, r"    (?P<location>\S.*:\d+)$"),
    ],
};

/// ```text
/// * thread #1, name = 'shop', stop reason = signal SIGSEGV: invalid address
///   * frame #0: 0x0000555555555249 shop`shop::refund(c=0x0) at shop.cpp:10:34
/// ```
#[rustfmt::skip]
pub(super) const LLDB: Shape = Shape {
    family: "lldb",
    runtime: Runtime::Native,
    marks: &["stop reason = "],
    reach: 30,
    rules: &[
        // `bt` repeats the line.
        on(ANY_PHASE, Effect::Stack(""), r"\* thread #\d+.*stop reason = (?:signal|EXC_)"),
        begin(Trace, "", 0, r"(?:\* )?thread #\d+.*stop reason = (?:signal )?(?P<signal>SIG[A-Z]+|EXC_BAD_\w+|EXC_ARITHMETIC)"),
        on(ANY_PHASE, Effect::Aside, r"thread #\d+"),
        on(ANY_PHASE, Effect::Frame, r"(?:\* )?frame #\d+: 0x(?P<pc>\h+)(?: (?P<module>[^`]+)`(?:.* \[inlined\] )?(?P<function>.+?)(?: \+ \d+| at (?P<location>\S+))?(?: \[\w+\])*)?$"),
    ],
};

/// ```text
/// Program received signal SIGSEGV: Segmentation fault - invalid memory reference.
/// #3  0x55d4018cd1c9 in refine
///     at /src/model.f90:12
/// ```
#[rustfmt::skip]
pub(super) const GFORTRAN: Shape = Shape {
    family: "gfortran",
    runtime: Runtime::Native,
    marks: &["Program received signal SIG[A-Z]+: "],
    reach: 12,
    rules: &[
        begin(Trace, "", VAGUE, r"Program received signal (?P<signal>SIG[A-Z]+): [A-Z]"),
        on(AFTER_HEADER, Effect::Frame, r"#\d+ +0x(?P<pc>\h+) in (?P<function>\S+)$"),
        on(IN_STACK, Effect::Location, r"\tat (?P<location>.+:\d+)$"),
    ],
};

const OWN_TRACE: Effect = Effect::FrameOr(Opening(Trace, "backtrace", 0));

/// Boost.Stacktrace and `std::stacktrace`.
///
/// ```text
///  0# shop::refund(shop::Cart*) at /src/shop.cpp:10
///  1# 0x00007F3A5C03C050 in /lib/libc.so.6
/// ```
#[rustfmt::skip]
pub(super) const STACKTRACE: Shape = Shape {
    family: "stacktrace",
    runtime: Runtime::Native,
    marks: &[r"\b0# ", r"\b0> \S.*!"],
    reach: 12,
    rules: &[
        on(IN_STACK, OWN_TRACE, r"\b(?:(?P<first>0)|\d+)# (?P<function>.*?) at (?P<file>.*):(?P<line>\d+)(?: \[0x\h+\])?$"),
        on(IN_STACK, OWN_TRACE, r"\b(?:(?P<first>0)|\d+)# (?:0x(?P<pc>\h+)|(?P<function>.+)) in (?P<module>\S+|/.+)$"),
        on(IN_STACK, OWN_TRACE, r"\b(?:(?P<first>0)|\d+)# +(?:0x(?P<pc>\h{8,})|<unknown>.*)$"),
        // With neither a file nor a module, only a signature's parentheses show a first frame.
        on(IN_STACK, OWN_TRACE, r"\b(?P<first>0)# (?P<function>[\w:~]+[(<].*\)(?: const)?)(?: \[0x\h+\])?$"),
        on(IN_STACK, Effect::Frame, r"\b\d+# (?P<function>\S+|.*\)(?: const)?)(?: \[0x\h+\])?$"),
        on(IN_STACK, OWN_TRACE, r"\b(?:(?P<first>0)|\d+)> (?:(?P<file>.+)\((?P<line>\d+)\): )?(?P<module>\w+)!(?P<function>.+)\+0x\h+$"),
    ],
};

/// `backtrace_symbols` on macOS, whose frames look like those of a crash report.
#[rustfmt::skip]
pub(super) const DARWIN: Shape = Shape {
    family: "darwin",
    runtime: Runtime::Native,
    marks: &[r" \+ \d+[ \t]*(?m:$)"],
    reach: 12,
    rules: &[
        on(IN_STACK, OWN_TRACE, r"\b(?:(?P<first>0)|\d+) +(?P<module>\S+) +0x(?P<pc>\h{16}) (?P<function>[^0].*) \+ \d+$"),
    ],
};
