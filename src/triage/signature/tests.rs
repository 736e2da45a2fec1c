use super::*;
use crate::stack::frame::{SourceFrame, Stack, StackFrame};
use crate::triage::evidence::statement::Capture;

/// Each word is a function, with `=FILE:LINE` after it if that matters.
fn stack(label: &'static str, words: &str) -> Stack {
    let frame = |word: &str| {
        let (name, place) = word.split_once('=').unwrap_or((word, ""));
        let source = SourceFrame::parse(name.as_bytes(), place.as_bytes());
        StackFrame { source, is_trampoline: name == "__restore_rt", ..StackFrame::default() }
    };
    Stack { label, frames: words.split(' ').map(frame).collect() }
}

fn crash(kind: &str, words: &str) -> Incident {
    Incident { kind: kind.into(), stack: stack("", words), ..Incident::default() }
}

fn recipe() -> Recipe {
    Recipe::new(SkipList::new([]), 3)
}

fn identify(incident: &Incident) -> Identity {
    recipe().identify(incident)
}

fn keys(incident: &Incident) -> String {
    identify(incident).keys.join(" ")
}

#[test]
fn the_recipe_is_the_documented_one() {
    // printf 'heap-buffer-overflow\nstore::Table::at\nstore::lookup\noverflow\n' | sha256sum
    let names = "__asan_memcpy store::Table<int>::at(int) store::lookup(int) overflow.cold main";
    let overflow = crash("heap-buffer-overflow", names);
    assert_eq!(identify(&overflow).signature.to_string(), "d63cf490338b2509");
    // printf 'ABRT\nreserve\nmain\n\ncount > 0\n' | sha256sum
    let cause = Some(Cause::Assertion("count  > 0".into()));
    let assertion = Incident { cause, ..crash("ABRT", "abort __assert_fail reserve main") };
    assert_eq!(identify(&assertion).signature.to_string(), "0af1abfcd9ab3392");
}

#[test]
fn machinery_and_recursion_do_not_count() {
    let names = "raise abort std::terminate() __cxa_throw walk walk walk std::sort<int>() run main \
        __libc_start_main after_main";
    assert_eq!(keys(&crash("ABRT", names)), "walk run main");
    assert_eq!(keys(&crash("ABRT", "abort main after_main")), "main");
    assert_eq!(identify(&crash("ABRT", "raise abort")).caveat, Some(Caveat::NoUserCode));
}

#[test]
fn a_stack_overflow_is_known_by_its_cycle() {
    for names in ["leaf odd even odd even odd even", "even odd even odd even odd even"] {
        assert_eq!(keys(&crash("stack-overflow", names)), "even odd");
    }
}

#[test]
fn the_sides_of_a_race_may_swap() {
    for (own, other) in [("put main", "get"), ("get", "put main")] {
        let related = vec![stack("previous access", other)];
        assert_eq!(keys(&Incident { related, ..crash("data-race", own) }), "get -- put main");
    }
}

#[test]
fn a_lambda_keeps_its_function_unless_that_is_its_caller() {
    assert_eq!(keys(&crash("SEGV", "f()::$_1::operator()() f() main")), "{lambda} f main");
    assert_eq!(keys(&crash("SEGV", "f()::$_1::operator()() std::thread::run()")), "f::{lambda}");
}

#[test]
fn a_projects_own_reporting_is_passed_over_and_the_frame_that_faulted_is_not() {
    use Capture::{MayRaiseAgain, SelfPrinted};
    for (kind, capture, names, expected) in [
        ("ABRT", MayRaiseAgain, "abort die Log::flush Fatal::~Fatal refund main", "refund main"),
        ("TRAP", MayRaiseAgain, "CheckFailed refund main", "refund main"),
        ("ABRT", MayRaiseAgain, "abort checkout main", "checkout main"),
        ("ABRT", MayRaiseAgain, "abort write_log refund main", "write_log refund main"),
        ("ABRT", MayRaiseAgain, "abort __assert_fail stock_check main", "stock_check main"),
        ("ABRT", MayRaiseAgain, "abort free stock_check main", "stock_check main"),
        ("SEGV", MayRaiseAgain, "print_backtrace main", "print_backtrace main"),
        ("SEGV", SelfPrinted, "dump_stack on_signal stock_check main", "stock_check main"),
        ("SEGV", SelfPrinted, "oops __restore_rt on_signal main", "on_signal main"),
        ("ABRT", SelfPrinted, "oops __restore_rt abort my_assert refund main", "refund main"),
        ("backtrace", SelfPrinted, "print_backtrace my_assert refund main", "refund main"),
    ] {
        assert_eq!(keys(&Incident { capture, ..crash(kind, names) }), expected, "{names}");
    }
}

#[test]
fn a_function_that_is_only_named_like_a_check_still_tells_bugs_apart() {
    let [stock, price] = ["abort stock_check main", "abort price_check main"]
        .map(|names| identify(&crash("ABRT", names)).signature);
    assert_ne!(stock, price);
}

#[test]
fn an_assertion_is_blamed_on_the_line_that_it_names() {
    let incident = Incident {
        cause: Some(Cause::Assertion("sum < 0".into())),
        location: Some(SourceFrame::parse(b"", b"../src/till.cc:9")),
        ..crash("ABRT", "abort bail=base.cc:9 must=base.cc:20 refund=/src/till.cc:9 main")
    };
    assert_eq!(keys(&incident), "refund main");
}

#[test]
fn keys_stop_below_a_tests_own_function() {
    for (runtime, names, expected) in [
        (Runtime::Native, "total Cart_Sums_Test::TestBody() testing::Test::Run() main", "total"),
        (Runtime::Native, "pop pops_fn tcase_run_tfun_fork main", "pop"),
        (Runtime::Native, "Cart_Sums_Test::TestBody() main", "Cart_Sums_Test::TestBody main"),
        (Runtime::Native, "total test_sums=tests/cart.c:1 main", "total"),
        (Runtime::Native, "total test_bit=src/bits.h:1 main", "total test_bit main"),
        (Runtime::Go, "a.f a.TestF.func1 a.each a.TestF testing.tRunner", "a.f"),
        (Runtime::Go, "shop.add shop.TestAdd.func1 testing.tRunner", "shop.add"),
        (Runtime::Python, "cell=a.py:1 test_sheet=b.py:2 patched=c.py:3", "cell"),
        (
            Runtime::Rust,
            "a::f a::t a::t::{{closure}} core::ops::function::FnOnce::call_once",
            "a::f",
        ),
    ] {
        assert_eq!(keys(&Incident { runtime, ..crash("SEGV", names) }), expected);
    }
}

#[test]
fn a_panic_without_a_stack_is_keyed_on_its_test_only_if_it_is_the_tests_own() {
    for (message, file, expected) in [
        ("no row", "a.rs", "a"),
        ("assertion failed: b", "a.rs", "a t"),
        ("no row", "tests/a.rs", "a t"),
    ] {
        let incident = Incident {
            cause: Some(Cause::Panic(message.into())),
            location: Some(SourceFrame::parse(b"", file.as_bytes())),
            stated_keys: Some(vec!["a".into(), "t".into()]),
            tests: vec!["t".into()],
            ..Incident::default()
        };
        assert_eq!(keys(&incident), expected);
    }
}

#[test]
fn an_entry_for_a_runners_line_accepts_no_crash_whose_stack_was_read_too() {
    let line = Incident {
        kind: Kind::SEGV,
        stated_keys: Some(vec!["cart".into()]),
        ..Incident::default()
    };
    let entry = identify(&line).signature;
    for is_newly_read in [false, true] {
        let joined = vec![line.clone()];
        let incident = Incident { joined, is_newly_read, ..crash("SEGV", "total main") };
        let former = recipe().former_signatures(&incident, identify(&incident).signature);
        assert_eq!(former.contains(&entry), is_newly_read);
    }
}

#[test]
fn an_entry_for_the_core_of_a_go_stack_overflow_holds() {
    let names = "runtime.raise.abi0 runtime.dieFromSignal runtime.crash runtime.fatalthrow.func1 \
        runtime.fatalthrow runtime.throw runtime.newstack runtime.morestack.abi0";
    let related = vec![stack("run time", names)];
    let overflow = Incident { related, ..crash("stack-overflow", "main.walk main.walk main.walk") };
    let former = recipe().former_signatures(&overflow, identify(&overflow).signature);
    // What commit 06c1d6b wrote for a core with these stacks.
    assert!(former.contains(&"3ae83fd796b67c6c".parse().unwrap()), "{former:?}");
}
