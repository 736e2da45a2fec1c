//! Deaths without a stack: a program's last words, and what its parent says of it.

use super::shape::Phase::Opened;
use super::shape::{Effect, Lead, Shape, ShapeRule, begin, on};
use crate::triage::crash::Runtime;
use crate::triage::logs::event::Stage::{Exit, Finding, Message, Sequel};
use crate::triage::logs::event::traits::{
    ANNOUNCES, ANY_WRITER, FAILED_TEST, HEADING, RECAP, VAGUE,
};

const fn shape(
    family: &'static str,
    marks: &'static [&'static str],
    rules: &'static [ShapeRule],
) -> Shape {
    Shape { family, runtime: Runtime::Native, marks, reach: 3, rules }
}

const ASSERTION: &str = "assertion-failure";
const EXCEPTION: &str = "uncaught-exception";

/// Of glibc, musl, macOS and the BSDs, newlib, Windows, libstdc++, libc++, GLib and Qt.
#[rustfmt::skip]
pub(super) const ASSERT: Shape = shape("assert", &["[aA]ssertion [`'\"]", "[aA]ssertion failed: ", "assert failed: ", "ASSERT: \"", r"assertion failed \(", r":\d+: (libc\+\+ Hardening )?assertion "], &[
    // The C++ library has one assertion for all who misuse it.
    begin(Message, ASSERTION, VAGUE, r"(?P<location>[^\s:]*/c\+\+/[^\s:]+:\d+): (?P<function>.*?): Assertion '(?P<exact>.*)' failed\.$"),
    begin(Message, ASSERTION, VAGUE, r"(?P<location>[^\s:]*/c\+\+/[^\s:]+:\d+): (?:libc\+\+ Hardening )?assertion (?P<exact>.*?) failed: "),
    begin(Message, ASSERTION, 0, r"(?:[^\s:]+: )?(?P<location>[^\s:]*(?:[a-zA-Z+]|\.[a-zA-Z]\w*):\d+): ?(?P<function>.*?):? Assertion [`'](?P<exact>.*)' failed\.$"),
    begin(Message, ASSERTION, 0, r"Assertion failed: \((?P<exact>.*)\), function (?P<function>.+), file (?P<file>.+), line (?P<line>\d+)\.$"),
    begin(Message, ASSERTION, 0, r"Assertion failed: (?P<exact>.*) \((?P<file>[^:]+): (?P<function>\S+): (?P<line>\d+)\)$"),
    begin(Message, ASSERTION, 0, r"Assertion failed: (?P<exact>.*), file (?P<file>.+), line (?P<line>\d+)$"),
    begin(Message, ASSERTION, 0, r#"assertion "(?P<exact>.*)" failed: file "(?P<file>.+)", line (?P<line>\d+)(?:, function:? (?P<function>.+))?$"#),
    begin(Message, ASSERTION, 0, r"assert failed: (?P<function>\S+) (?P<location>\S+:\d+) \((?P<exact>.*)\)$"),
    begin(Message, ASSERTION, 0, r"(?P<expected>Bail out! )?(?:[\w-]+:)?ERROR:(?P<location>[^\s:]+:\d+):(?P<function>.+?): assertion failed:? \((?P<exact>.*?)\)(?:$|: )"),
    begin(Message, ASSERTION, 0, r#"ASSERT: "(?P<exact>.*)" in file (?P<file>.+), line (?P<line>\d+)$"#),
]);

#[rustfmt::skip]
pub(super) const TERMINATE: Shape = shape("terminate", &["terminate called ", r"libc\+\+abi(\.dylib)?: ", "pure virtual method called"], &[
    begin(Message, EXCEPTION, VAGUE, r"terminate called after throwing an instance of '(?P<exact>.+)'$"),
    begin(Message, EXCEPTION, VAGUE, r"libc\+\+abi(?:\.dylib)?: terminating (?:due to|with) uncaught exception of type (?P<exact>.+?)(?:: (?P<text>.*))?$"),
    begin(Message, "pure-virtual-call", VAGUE, r"pure virtual method called$|libc\+\+abi(?:\.dylib)?: Pure virtual function called").after(Lead::Prefix),
    begin(Sequel, "terminate", VAGUE, r"terminate called (?:without an active exception|recursively)$|libc\+\+abi(?:\.dylib)?: terminating$").after(Lead::Prefix),
    on(&[Opened], Effect::Detail(""), r"what\(\): +(?P<text>.*)"),
]);

/// glibc's `malloc_printerr` and `__fortify_fail`, and the allocator of macOS.
#[rustfmt::skip]
pub(super) const ABORT: Shape = shape("abort", &[
    r"(alloc|free|_chunk|_consolidate|_shutdown|memalign)\(\): ",
    "double free or corruption",
    "corrupted (size vs|double-linked)",
    r"\*\*\* (stack smashing|buffer overflow|glibc detected|Error in|longjmp causes|error for object)",
    "Fatal glibc error: ",
], &[
    begin(Message, "stack-smashing", VAGUE, r"\*\*\* stack smashing detected \*\*\*"),
    begin(Message, "buffer-overflow", VAGUE, r"\*\*\* buffer overflow detected \*\*\*"),
    begin(Message, "ABRT", VAGUE, r"\*\*\* (?P<text>longjmp causes .*?) \*\*\*"),
    begin(Message, "heap-corruption", VAGUE, r"\*\*\* (?:Error in `.*'|glibc detected \*\*\* .*?): (?P<text>.*): 0x\h+ \*\*\*$"),
    begin(Message, "heap-corruption", VAGUE, r"(?:\S+ )?malloc: \*\*\* error for object 0x\h+: (?P<text>.*)"),
    begin(Message, "ABRT", VAGUE, r"Fatal glibc error: (?P<text>.*)"),
    begin(Message, "heap-corruption", VAGUE, concat!(
        r"(?P<text>\b(?:malloc|realloc|free|_int_memalign|munmap_chunk|mremap_chunk|malloc_consolidate|tcache_thread_shutdown)\(\): ",
        r"(?:invalid (?:pointer|size|next|old|chunk|fastbin)|corrupted|unaligned|double free|memory corruption|mismatching|unsorted|smallbin|largebin|too many chunks)[-\w ()>]*",
        r"|double free or corruption \([!\w]+\)|corrupted size vs\. prev_size[a-z ]*|corrupted double-linked list(?: \(not small\))?)$",
    )).after(Lead::Prefix),
]);

/// Ruby, Swift and gcc.
#[rustfmt::skip]
pub(super) const RUNTIME: Shape = shape("runtime-message", &[r"\[BUG\] ", r"\.swift:\d+: ", "internal compiler error: "], &[
    begin(Message, "", VAGUE, r"(?:(?P<location>\S+:\d+): )?\[BUG\] (?P<signal>Segmentation fault|Bus Error|Illegal instruction|Aborted) at 0x"),
    begin(Message, "fatal-error", VAGUE, r"(?P<location>\S+\.swift:\d+): (?:Fatal error|Precondition failed|Assertion failed)(?:: (?P<text>.*))?$"),
    begin(Message, "", 0, r"(?P<location>\S+:\d+): internal compiler error: (?P<signal>Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point exception)"),
]);

/// A sanitizer that cannot go on, and UBSan's minimal run time.
#[rustfmt::skip]
pub(super) const SANITIZER: Shape = shape("sanitizer-message", &[
    "Sanitizer( failed to| has encountered| CHECK|:DEADLYSIGNAL|: (CHECK|hard rss|nested bug|unexpected memory|unsupported VMA)| can not mmap)",
    "Shadow memory range interleaves",
    "ASan runtime does not come first",
    "ubsan: [a-z]",
], &[
    begin(Message, "SEGV", ANNOUNCES | VAGUE, r"\w+Sanitizer:DEADLYSIGNAL$"),
    begin(Sequel, "sanitizer-failure", VAGUE, r"\w+Sanitizer: (?P<text>nested bug in the same thread)"),
    begin(Message, "out-of-memory", VAGUE, r"==(?P<pid>\d+)==\w+Sanitizer: (?P<text>hard rss limit exhausted)"),
    begin(Message, "sanitizer-failure", 0, r"(?:==(?P<pid>\d+)==)?\w+Sanitizer:? CHECK failed: (?P<location>\S+:\d+) \x22(?P<exact>.*)\x22"),
    begin(Message, "sanitizer-failure", 0, concat!(
        r"==(?P<pid>\d+)== ?(?:ERROR: )?(?P<text>\w+Sanitizer (?:failed to \w+|has encountered a fatal error)",
        r"|Shadow memory range interleaves|ASan runtime does not come first)",
    )),
    begin(Message, "sanitizer-failure", 0, r"FATAL: (?P<text>\w+Sanitizer(?:: unexpected memory mapping|: unsupported VMA| can not mmap))"),
    begin(Finding, "", VAGUE, r"ubsan: (?P<kind>[a-z]+(?:-[a-z]+)+)(?: by 0x\h+)?$").after(Lead::Prefix),
]);

/// `strsignal`'s words for the signals of a crash, around a pattern.
macro_rules! described {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            r"(?P<signal>Segmentation fault|Aborted|Abort trap|Bus error|Illegal instruction|Floating.point exception|Arithmetic exception|Trace/(?:breakpoint|BPT) trap|Bad system call)(?:: \d+)?",
            $after
        )
    };
}

const DESCRIPTIONS: &str = "Segmentation fault|Abort(ed| trap)|Bus error|Illegal instruction|(Floating.point|Arithmetic) exception|Trace/(breakpoint|BPT) trap|Bad system call";

/// bash, dash, zsh and fish.
#[rustfmt::skip]
pub(super) const SHELL: Shape = shape("shell", &[DESCRIPTIONS, r"(zsh:|\d) (segmentation fault|abort |IOT instruction|bus error|illegal hardware|floating point exception|trace trap)", "terminated by signal SIG"], &[
    // Autoconf's probes die to give their answers.
    begin(Exit, "", 0, described!(r"(?P<script>[^\s:]+): line \d+: +(?P<pid>\d+) ", r" *(?:\(core dumped\))? *(?P<command>(?P<expected>\./conftest)?.*)")),
    begin(Exit, "", 0, described!(r"(?:\b\w*sh: +|\[\d+\][-+ ] *)(?:(?P<pid>\d{2,}) )?", r"(?: +\(core dumped\) |  +)(?P<command>[|./\x22$a-z].*)")),
    begin(Exit, "", 0, described!(r"  (?P<pid>\d{2,}) ", r" +(?:\(core dumped\) )?\| (?P<command>.*)")),
    begin(Exit, "", VAGUE, described!("", r" +\(core dumped\)$")).after(Lead::Prefix),
    // bash 5.3 adds the command.
    begin(Exit, "", 0, described!("", r" +\(core dumped\) (?P<command>[./].*)")).after(Lead::Nothing),
    begin(Exit, "", VAGUE, described!("", "$")).after(Lead::Nothing),
    begin(Exit, "", 0, r"(?:zsh:|\[\d+\] +[-+]? *(?P<pid>\d+)) (?P<signal>segmentation fault|abort|IOT instruction|bus error|illegal hardware instruction|floating point exception|trace trap) +(?:\(core dumped\) +)?(?P<command>.*)"),
    begin(Exit, "", 0, r"fish: (?:Job \d+, )?'(?P<command>.*)' terminated by signal (?P<signal>SIG\w+)"),
]);

/// ```text
/// 1/2 Test #1: refund ....***Exception: SegFault  0.01 sec
/// 2/2 Test #2: reserve ...Subprocess aborted***Exception:   0.01 sec
///       1 - refund (SEGFAULT)
/// ```
#[rustfmt::skip]
pub(super) const CTEST: Shape = shape("ctest", &[r"\*\*\*Exception: ", r"\((SEGFAULT|ILLEGAL|NUMERICAL|OTHER_FAULT|(Subprocess|Child) (aborted|killed)|Bus error|SIG[A-Z]+)\)"], &[
    begin(Exit, "", FAILED_TEST | HEADING, r"(?:\d+/\d+ )?Test +#(?P<number>\d+): (?P<test>.+?) \.*(?P<signal>[^.*]+)\*\*\*Exception:"),
    begin(Exit, "", FAILED_TEST | HEADING, r"(?:\d+/\d+ )?Test +#(?P<number>\d+): (?P<test>.+?) \.*\*\*\*Exception: (?P<signal>.*?)(?: +[\d.]+ sec)?$"),
    begin(Exit, "", FAILED_TEST | RECAP, r"(?:\t|  ) *(?P<number>\d+) - (?P<test>.+) \((?P<signal>SEGFAULT|ILLEGAL|NUMERICAL|OTHER_FAULT|(?:Subprocess|Child) (?:aborted|killed)|Bus error|SIG[A-Z]+)\)(?:  .*)?$"),
]);

/// Cargo, nextest, Meson, `go test`, Catch2, doctest, GoogleTest on Windows, Boost.Test and xdist.
#[rustfmt::skip]
pub(super) const TEST_RUNNER: Shape = shape("test-runner", &[r"\(signal: \d+, SIG", r"SIG[A-Z]+ (\[|- )", r"signal \d+ SIG", "signal: (segm|abort|bus|illegal|floating|trace)", "SEH exception with", "fatal error: in ", "crashed while running"], &[
    begin(Exit, "", 0, r"process didn't exit successfully: `(?P<command>.*)` \(signal: \d+, (?P<signal>SIG\w+)"),
    begin(Exit, "", FAILED_TEST | RECAP, r"(?P<signal>SIG[A-Z]+) \[ *[\d.]+s\] (?:\(.*?\) )?(?P<test>.+)"),
    begin(Exit, "", FAILED_TEST | RECAP | HEADING, r"(?P<number>\d+)/\d+ (?P<test>.+?) +(?:FAIL|ERROR) +[\d.]+ ?s +\(?(?:killed by|exit status \d+ or) signal \d+ (?P<signal>SIG[A-Z]+)"),
    begin(Exit, "", VAGUE, r"signal: (?P<signal>segmentation fault|aborted|abort trap|bus error|illegal instruction|floating point exception|trace/\w+ trap)(?: \(core dumped\))?$").after(Lead::Nothing),
    begin(Message, "", VAGUE, r"(?:test case CRASHED: |  )(?P<signal>SIG[A-Z]+) - (?:Segmentation violation|Abort \(abnormal termination\)|Illegal instruction|Floating point error) signal$"),
    begin(Message, "", VAGUE, r"(?:unknown file: error: )?SEH exception with code (?P<signal>0xc0000005) thrown"),
    begin(Message, "", 0, r#"(?:unknown location\(0\): )?fatal error: in "(?P<test>.+)": (?:signal: )?(?P<signal>memory access violation|SIGABRT|illegal op|integer divide)"#),
    begin(Exit, "crash", FAILED_TEST | RECAP, r"[Ww]orker 'gw\d+' crashed while running '(?P<test>.+)'$"),
]);

/// make, systemd, Python's `subprocess`, Open MPI, QEMU, npm, PostgreSQL, xargs, find, time, and Android's C library.
#[rustfmt::skip]
pub(super) const PARENT: Shape = shape("parent", &[
    r"\*\*\* \[.*\] [SABIFT]",
    "code=(dumped|killed), status=",
    r"died with <Signals\.",
    "exited on signal ",
    "uncaught target signal ",
    "npm (ERR!|error) signal ",
    r"terminated by signal \d",
    r"Fatal signal \d+ \(",
], &[
    begin(Exit, "", 0, described!(r"g?make(?:\[\d+\])?: \*\*\* \[(?:\S+:\d+: )?(?P<command>.*)\] ", r"(?: \(core dumped\))?$")),
    begin(Exit, "", ANY_WRITER, r"(?P<command>\S+): Main process exited, code=(?:dumped|killed), status=\d+/(?P<signal>\w+)"),
    begin(Exit, "", 0, r"subprocess\.CalledProcessError: Command '(?P<command>.*)' died with <Signals\.(?P<signal>\w+)"),
    begin(Exit, "", VAGUE, r"\w+ noticed that process rank \d+ .* exited on signal (?P<signal>\d+)"),
    begin(Exit, "", VAGUE, r"qemu: uncaught target signal (?P<signal>\d+)"),
    begin(Exit, "", VAGUE, r"npm (?:ERR!|error) signal (?P<signal>SIG\w+)$"),
    begin(Exit, "", VAGUE | ANY_WRITER, r"LOG:  .* \(PID \d+\) was terminated by signal (?P<signal>\d+)"),
    begin(Exit, "", 0, r"(?:xargs|find): (?:'|\xe2\x80\x98)?(?P<command>\S+?)(?:[:']|\xe2\x80\x99) terminated by signal (?P<signal>\d+)$"),
    begin(Exit, "", VAGUE, r"Command terminated by signal (?P<signal>\d+)$"),
    begin(Message, "", 0, r"Fatal signal \d+ \((?P<signal>SIG\w+)\), code .* in tid \d+ \(.*?\)(?:, pid (?P<pid>\d+) \((?P<exact>.*)\))?$"),
]);

/// A shell hands a signal on as an exit status, which may be all that a log has of it.
#[rustfmt::skip]
pub(super) const STATUS: Shape = shape("status", &[r"(exit (code|status):?|Error|with code) 13[24569]\b"], &[
    begin(Exit, "", RECAP | VAGUE, concat!(
        r"(?:Process completed with exit code|script returned exit code|Command failed with exit code|Job failed: exit (?:code|status)|did not complete successfully: exit code:|Exited with code exit status|make(?:\[\d+\])?: \*\*\* \[.*\] Error)",
        r" (?P<status>13[24569])\.?$",
    )),
    begin(Exit, "", RECAP | VAGUE, r"[\w.]+[-_]\d+ exited with code (?P<status>13[24569])$"),
]);
