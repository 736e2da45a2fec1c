//! The kernel's reports other than oopses, written after `kernel/panic.c`, `kernel/hung_task.c`
//! and the `report.c` of each checker.

use serde_json::{Value, json};

use super::written::after_call;
use super::{crashes, only_crash};
use crate::support::line_of;

const TASK: &str = "CPU: 1 UID: 0 PID: 9 Comm: insmod Not tainted 6.19.4 #1\n";
const END: &str = "---[ end trace 0000000000000000 ]---\n";

fn stack(names: &str) -> String {
    names.split(' ').map(|name| format!(" {name}+0x20/0x80\n")).collect()
}

fn trace(names: &str) -> String {
    format!("Call Trace:\n <TASK>\n{} </TASK>\n", stack(names))
}

/// The kind and keys of each crash, none of which has a caveat.
#[track_caller]
fn bugs(log: &str) -> Value {
    let stamped: String =
        log.lines().zip(0..).map(|(line, tick)| format!("[    9.{tick:06}] {line}\n")).collect();
    let bug = |crash: &Value| {
        assert_eq!(crash["caveat"], Value::Null, "{crash:#}");
        json!([crash["kind"], crash["keys"]])
    };
    crashes(&stamped).iter().map(bug).collect()
}

#[test]
fn kmsan() {
    let origins = [
        "Uninit was stored to memory at:",
        "Uninit was created at:",
        "Local variable x created at:",
    ];
    for origin in origins {
        let written = format!(
            "BUG: KMSAN: uninit-value in get+0x20/0x80\n{}\n{origin}\n{}\n{TASK}\
             Kernel panic - not syncing: kmsan.panic set ...\n{TASK}{}",
            stack("get serve"),
            stack("make"),
            trace("panic get serve"),
        );
        assert_eq!(bugs(&written), json!([["uninit-value", ["get", "serve"]]]));
    }
}

#[test]
fn kcsan_with_either_side_first() {
    let write = format!(
        "write (marked) to 0xffff8880 of 4 bytes by interrupt on cpu 0:\n{}",
        stack("put tick")
    );
    let read = format!("read to 0xffff8880 of 4 bytes by task 9 on cpu 1:\n{}", stack("get"));
    for (first, second) in [(&write, &read), (&read, &write)] {
        let written = format!(
            "BUG: KCSAN: data-race in get / put\n\n{first}\n{second}\n\
             Reported by Kernel Concurrency Sanitizer on:\n{TASK}"
        );
        assert_eq!(bugs(&written), json!([["data-race", ["get", "--", "put", "tick"]]]));
    }
}

#[test]
fn kfence_starts_at_the_faulting_instruction_and_may_repeat_its_trace() {
    let (probe, main) = (after_call("probe"), after_call("main"));
    let written = format!(
        "BUG: KFENCE: use-after-free read in {probe}\n\n\
         Use-after-free read at 0xffff8880 (in kfence-#7):\n {probe}\n {main}\n\n\
         kfence-#7 [0xffff8880-0xffff889f, size=32, cache=kmalloc-32] allocated by task 9:\n{}\n\
         freed by task 9:\n{}\n{TASK}RIP: 0010:{probe}\nCall Trace:\n {main}\n",
        stack("make"),
        stack("drop"),
    );
    assert_eq!(bugs(&written), json!([["use-after-free-read", ["probe", "main"]]]));
    let crash = only_crash(&written);
    assert_eq!(crash["frames"][0]["line"], line_of("triage/driver.c", "probe") + 1);
    assert_eq!(crash["related"][1]["label"], "freed");
}

#[test]
fn kmemleak() {
    let leak = |name| {
        format!(
            "unreferenced object 0xffff8880 (size 32):\n  backtrace:\n{}",
            stack(name).replace(' ', "    [<00000000c0ffee00>] ")
        )
    };
    let written = leak("__kmalloc_noprof make a b") + &leak("kmem_cache_alloc copy a b");
    assert_eq!(
        bugs(&written),
        json!([["memory-leak", ["make", "a", "b"]], ["memory-leak", ["copy", "a", "b"]]])
    );
}

#[test]
fn warnings_before_and_since_6_19_are_the_same() {
    let headers = [
        "WARNING: CPU: 1 PID: 9 at drivers/x.c:14 get+0x20/0x80",
        "WARNING: drivers/x.c:14 at get+0x20/0x80, CPU#1: insmod/9",
        "WARNING: at get+0x20/0x80 [x], CPU#1: insmod/9",
    ];
    let report =
        |header| format!("{header}\n{TASK}RIP: 0010:get+0x20/0x80\n{}{END}", trace("serve"));
    let bug = json!(["kernel-warning", ["get", "serve"]]);
    assert_eq!(bugs(&headers.map(report).concat()), json!([bug, bug, bug]));
}

#[test]
fn a_warning_counts_when_its_only_trace_is_the_panic_that_it_causes() {
    let written = format!(
        "WARNING: drivers/x.c:14 at get+0x20/0x80, CPU#1: insmod/9\n\
         Kernel panic - not syncing: kernel: panic_on_warn set ...\n{TASK}{}",
        trace("dump_stack_lvl panic __warn get")
    );
    assert_eq!(bugs(&written), json!([["kernel-warning", ["get"]]]));
}

#[test]
fn lockdep_is_known_by_the_caller_of_the_lock() {
    let written = format!(
        "WARNING: possible circular locking dependency detected\n\
         ffff8880 (&a){{+.+.}}-{{3:3}}, at: get+0x20/0x80\n-> #1 (&a){{+.+.}}-{{3:3}}:\n{}\
         stack backtrace:\n{TASK}{}",
        stack("lock_acquire other").repeat(60),
        trace(
            "dump_stack_lvl print_circular_bug check_noncircular __lock_acquire lock_acquire __mutex_lock get"
        ),
    );
    assert_eq!(bugs(&written), json!([["lockdep", ["get"]]]));
}

#[test]
fn a_hung_task_is_known_by_what_waits() {
    let waiting =
        trace("__schedule schedule schedule_preempt_disabled __mutex_lock.constprop.0 get")
            .replace("<TASK>\n", "<TASK>\n any_helper kernel/sched/core.c:1 [inline]\n");
    let written = format!(
        "INFO: task a:9 blocked for more than 120 seconds.\n{waiting}\
         INFO: task a:9 is blocked on a mutex likely owned by task b:8.\n{}",
        trace("__schedule hold")
    );
    assert_eq!(bugs(&written), json!([["hung-task", ["get"]]]));
}

#[test]
fn a_panic_or_a_failed_check_is_known_by_its_caller() {
    let written = format!(
        "kernel BUG at lib/list_debug.c:62!\nOops: invalid opcode: 0000 [#1] SMP\n{TASK}\
         RIP: 0010:__list_del_entry_valid_or_report+0x20/0x80\n{}{END}\
         Kernel panic - not syncing: no device\n{TASK}{}",
        trace("put"),
        trace("dump_stack_lvl vpanic panic get"),
    );
    assert_eq!(bugs(&written), json!([["kernel-bug", ["put"]], ["kernel-panic", ["get"]]]));
}

#[test]
fn a_trace_whose_frames_cannot_be_read_is_still_a_crash() {
    let written = "INFO: task a:9 blocked for more than 120 seconds.\n\
        Call Trace:\n <TASK>\n get (drivers/x.c:14)\n </TASK>\n";
    assert_eq!(only_crash(written)["caveat"], "no-stack");
}
