//! What test runners say as a test starts and ends. `producers/parents.rs` has their crashes.

use std::sync::LazyLock;

use self::Outcome::{Failed, Passed};
use self::Step::{AllPassed, Ended, EndedBeforeOutput, OutputEnded, Started};
use super::header::{Author, Header, Standing};
use super::kind::Kind;
use super::producers::entry::Lead;
use super::statement::Stage;
use super::status;
use crate::input::cursor;
use crate::triage::lines::line::Line;
use crate::triage::lines::pattern;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Outcome {
    #[default]
    Running,
    Passed,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Started,
    Ended(Outcome),
    /// The test's output follows its verdict.
    EndedBeforeOutput(Outcome),
    /// What follows belongs to none of the runner's tests.
    OutputEnded,
    /// A whole run or job has succeeded.
    AllPassed,
}

/// What one test of a runner is, from the largest to the smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    /// It may hold the log of any other runner.
    Record,
    Command,
    /// All the tests of one program.
    Program,
    Function,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runner {
    CTest,
    /// CTest's `LastTest.log`.
    CTestLog,
    Meson,
    Nextest,
    Automake,
    /// JUnit's XML and Meson's JSON, which have a record for each test.
    Records,
    RustProgram,
    /// Also Python's `unittest`, which writes the same lines.
    Rust,
    /// Also cmocka.
    GoogleTest,
    Go,
    Pytest,
}

impl Runner {
    pub fn scope(self) -> Scope {
        match self {
            Self::Automake | Self::Rust | Self::GoogleTest | Self::Go | Self::Pytest => {
                Scope::Function
            }
            Self::RustProgram => Scope::Program,
            Self::Records => Scope::Record,
            _ => Scope::Command,
        }
    }
}

pub(crate) struct TestLine {
    pub runner: Runner,
    pub step: Step,
    /// The test's number, or else its name. Without either, the line is about the current test.
    pub id: Option<String>,
    pub name: Option<String>,
    /// See [`Line::label`].
    pub writer: Vec<u8>,
    /// Where the runner's own text starts.
    pub margin: usize,
}

/// A runner, a step, a word that the line must have, its pattern, and a sample.
type Entry = (Runner, Step, &'static str, &'static str, &'static str);

/// The first that fits a line has it. A pattern that starts with `\b` must be alone on its line.
#[rustfmt::skip]
const ENTRIES: &[Entry] = &[
    (Runner::GoogleTest, Started, "RUN ", r"\[ RUN      \] (?P<test>\S+)", "[ RUN      ] Cart.Total"),
    (Runner::GoogleTest, Ended(Passed), "OK ", r"\[       OK \] (?P<test>\S+)", "[       OK ] Cart.Total (0 ms)"),
    (Runner::GoogleTest, Ended(Failed), "FAIL", r"\[  FAILED  \] (?P<test>\S+?),?(?: |$)", "[  FAILED  ] Cart.Total (0 ms)"),
    (Runner::GoogleTest, Ended(Failed), "SKIP", r"\[  SKIPPED \] (?P<test>\S+)", "[  SKIPPED ] Cart.Total (0 ms)"),
    (Runner::Go, Started, "=== ", r"=== (?:RUN|CONT|NAME) +(?P<test>\S+)", "=== RUN   TestTotal"),
    (Runner::Go, Ended(Passed), "PASS", r"--- PASS: (?P<test>\S+)", "--- PASS: TestTotal (0.00s)"),
    (Runner::Go, Ended(Failed), "SKIP", r"--- SKIP: (?P<test>\S+)", "--- SKIP: TestTotal (0.00s)"),
    (Runner::Go, EndedBeforeOutput(Failed), "FAIL", r"--- FAIL: (?P<test>\S+)", "--- FAIL: TestTotal (0.00s)"),
    (Runner::Go, OutputEnded, "FAIL", r"FAIL\t", "FAIL\tshop\t0.004s"),
    (Runner::CTest, Started, "Start ", r"Start +{number}: {test}$", "    Start 1: refund"),
    (Runner::CTest, Ended(Passed), "Test ", r"(?:\d+/\d+ +)?Test +#{number}: {test} \.* +Passed +[\d.]+ sec$", "1/2 Test #1: refund ...   Passed    0.01 sec"),
    (Runner::CTest, EndedBeforeOutput(Failed), "Test ", r"(?:\d+/\d+ +)?Test +#{number}: (?:{test} \.\.)?.*\*\*\*", "1/2 Test #1: refund ...***Failed    0.01 sec"),
    (Runner::CTest, OutputEnded, "passed", r"(?:^|\D)(?P<start>\d\d?)% tests passed", "50% tests passed, 1 tests failed out of 2"),
    (Runner::CTestLog, Started, "Testing: ", r"\d+/\d+ Testing: {test}$", "1/2 Testing: refund"),
    (Runner::CTestLog, Ended(Passed), "Test ", r"Test Passed\.$", "Test Passed."),
    (Runner::CTestLog, Ended(Failed), "Test ", r"Test Failed\.$", "Test Failed."),
    (Runner::Meson, Started, "RUN", r"{number}/\d+ {test} +RUNNING$", "1/2 refund   RUNNING"),
    (Runner::Meson, EndedBeforeOutput(Passed), "OK ", r"{number}/\d+ {test} +OK +[\d.]+ ?s\b", "1/2 refund   OK   0.01s"),
    (Runner::Meson, EndedBeforeOutput(Passed), "FAIL", r"{number}/\d+ {test} +EXPECTEDFAIL +[\d.]+ ?s\b", "1/2 trap   EXPECTEDFAIL   0.01s"),
    (Runner::Meson, EndedBeforeOutput(Failed), "s  ", r"{number}/\d+ {test} +(?:FAIL|ERROR|TIMEOUT) +[\d.]+ ?s\b", "1/2 refund   FAIL   0.01s   exit status 1"),
    (Runner::Meson, OutputEnded, "Fail", r"(?:Expected )?Fail: +\d+$", "Expected Fail:      1"),
    (Runner::Nextest, Started, "START", r"(?:TRY \d+ )?START +(?:\[.*?\] )?(?:\(.*?\) )?(?P<test>\S+ \S+)$", "       START             shop tests::refund"),
    (Runner::Nextest, EndedBeforeOutput(Failed), "s] ", r"(?:TRY \d+ )?(?:FAIL \+ LEAK|FL\+LK|FLKY-FL \d+/\d+) \[ *[\d.]+s\] (?:\(.*?\) )?{test}$", " FAIL + LEAK [   0.020s] shop tests::refund"),
    (Runner::Nextest, EndedBeforeOutput(Passed), "s] ", r"(?:TRY \d+ )?(?:(?:SLOW ?\+ ?)?(?:PASS|LEAK|TMPASS)|TIMEOUT-PASS|FLAKY \d+/\d+) \[ *[\d.]+s\] (?:\(.*?\) )?{test}$", "        PASS [   0.020s] (1/1) shop tests::refund"),
    (Runner::Nextest, OutputEnded, "s] ", r"Summary \[ *[\d.]+s\] ", "     Summary [   0.050s] 1 test run: 1 passed"),
    (Runner::Nextest, EndedBeforeOutput(Failed), "s] ", r"(?:TRY \d+ |ABORT )?(?:[A-Z]{3,}|SIG \d+) \[ *[\d.]+s\] (?:\(.*?\) )?{test}$", "  TRY 1 FAIL [   0.020s] shop tests::refund"),
    (Runner::RustProgram, Started, "running ", r"running \d+ tests?$", "running 2 tests"),
    (Runner::RustProgram, Ended(Passed), "test ", r"test result: ok", "test result: ok. 2 passed"),
    (Runner::RustProgram, Ended(Failed), "test ", r"test result: ", "test result: FAILED. 1 passed; 1 failed"),
    (Runner::Rust, Ended(Passed), " ...", r"test {test}(?: - should panic)? \.\.\. ok$", "test rejects - should panic ... ok"),
    (Runner::Rust, Ended(Failed), " ...", r"test {test}(?: - should panic)? \.\.\. (?:FAILED|ignored.*)$", "test totals ... FAILED"),
    (Runner::Rust, Started, " ...", r"test (?P<test>\S+)(?: - should panic)? \.\.\.(?: |$)", "test totals ... "),
    (Runner::Rust, OutputEnded, " ...", r"\w+ \([\w.]+\) \.\.\. (?:ok|FAIL|ERROR)$", "test_total (shop.Cart) ... ok"),
    (Runner::Rust, Started, " ...", r"(?P<test>\w+) \([\w.]+\) \.\.\.(?: |$)", "test_total (shop.Cart) ... "),
    (Runner::Rust, Ended(Passed), "ok", r"\bok$", "ok"),
    (Runner::Rust, Ended(Failed), "FAIL", r"\bFAIL(?:ED)?$", "FAILED"),
    (Runner::Pytest, Ended(Passed), ".py::", r"(?P<test>\S+\.py::.+?) (?:PASSED|XFAIL)\b", "test_job.py::test_rows PASSED [ 50%]"),
    (Runner::Pytest, OutputEnded, ".py::", r"(?:FAILED|ERROR|PASSED) \S+\.py::|\S+\.py::.+ (?:FAILED|ERROR|SKIPPED)\b", "test_job.py::test_rows FAILED [ 50%]"),
    (Runner::Pytest, Started, ".py::", r"(?P<test>\S+\.py::[^\s\[]+(?:\[.*?\])?)", "test_job.py::test_rows "),
    (Runner::Pytest, Ended(Passed), "PASS", r"PASSED(?: +\[ *\d+%\])?$", "PASSED"),
    (Runner::Pytest, EndedBeforeOutput(Failed), "___ ", r"_{3,} (?P<test>\S.*) _{3,}$", "_______ test_rows _______"),
    (Runner::Records, AllPassed, " passed", r"={3,} \d+ passed(?:, \d+ (?:skipped|xfailed|deselected|warnings?))* in \d", "===== 3 passed, 1 warning in 0.10s ====="),
    (Runner::Pytest, OutputEnded, "=== ", r"={3,} (?:test session starts|short test summary|\d+ \w+.* in \d)", "===== test session starts ====="),
    (Runner::Automake, Started, "test-driver: ", r"\S*test-driver: ", "./test-driver: line 112: 71 Aborted"),
    (Runner::Automake, Ended(Passed), "FAIL", r"XFAIL: ", "XFAIL: trap"),
    (Runner::Automake, Ended(Failed), "FAIL", r"FAIL: ", "FAIL: refund"),
    (Runner::Records, AllPassed, "pass", r"(?i)(?:all (?:\d+ )?|100% )(?:tests?|checks?) passed|\d+ passing \(|tests passed$", "All 48 tests passed"),
    (Runner::Records, AllPassed, "exit", r"exit(?:ed)?(?: with)?(?: exit)?(?: code| status)?:? 0\b", "+++ exited with 0 +++"),
    // A debugger has only looked at the process.
    (Runner::Records, AllPassed, "detached", r"\(process \d+\) detached", "[Inferior 1 (process 7) detached]"),
    (Runner::Records, AllPassed, "Failures: 0", r"Failures: 0, Errors: 0\b", "Tests run: 6, Failures: 0, Errors: 0"),
    (Runner::Records, AllPassed, "Passed!", r"Passed! +- Failed: +0", "Passed!  - Failed:     0, Passed:    12"),
    (Runner::Records, AllPassed, "0 fail", r"\d (?:passed|examples?|tests?)[,;] 0 fail", "12 examples, 0 failures"),
    (Runner::Records, AllPassed, "Result: ", r"\bResult: PASS$", "Result: PASS"),
    (Runner::Records, AllPassed, "SUCCESS", r"(?:BUILD|Finished:) SUCCESS", "[INFO] BUILD SUCCESS"),
    (Runner::Records, AllPassed, "normally", r"\) exited normally\]", "[Inferior 1 (process 7) exited normally]"),
    (Runner::Records, AllPassed, "OK", r"\bOK(?: \((?:skipped=|expected |\d+ tests?).*\))?$", "OK (skipped=2)"),
    (Runner::Records, AllPassed, "Done in", r"\bDone in [\d.]+s\.$", "Done in 1.20s."),
    (Runner::Records, AllPassed, "succeeded", r"Job succeeded$", "Job succeeded"),
];

/// A pattern for the words of all entries. One search for them is faster than one for each.
pub(super) static WORDS: LazyLock<String> = LazyLock::new(|| {
    ENTRIES.iter().map(|(_, _, word, ..)| regex::escape(word)).collect::<Vec<_>>().join("|")
});

pub(crate) fn read(line: &Line<'_>) -> Option<TestLine> {
    pattern::is_match(&WORDS, line.text).then(|| read_marked(line))?
}

/// For a line that has one of the [`WORDS`].
pub(crate) fn read_marked(line: &Line<'_>) -> Option<TestLine> {
    ENTRIES.iter().find_map(|&(runner, step, word, pattern, _)| {
        cursor::find(line.text, word)?;
        let fields = pattern::find(pattern, line.text)?;
        if pattern.starts_with(r"\b") && !Lead::Nothing.admits(line, fields.start()) {
            return None;
        }
        // Anything may say "OK". unittest does so below its count of tests.
        let is_count = |(_, text): (u64, Vec<u8>)| cursor::contains(&text, "Ran ");
        if fields.all() == b"OK" && !line.earlier().take(2).any(is_count) {
            return None;
        }
        let (id, name) = (fields.text(&["number", "test"]), fields.text(&["test"]));
        // nextest pads a status to twelve columns.
        let padded = cursor::find(fields.all(), " [").filter(|_| runner == Runner::Nextest);
        let margin = padded.map_or(fields.start(), |end| (fields.start() + end).saturating_sub(12));
        Some(TestLine { runner, step, id, name, writer: line.label(fields.start()), margin })
    })
}

/// The crash that a record of JUnit's or Meson's gives as the reason why its test has failed.
pub(crate) fn read_failure(test: &str, reason: &str) -> Option<Header> {
    const CRASH: &str = concat!(
        r"^(?P<signal>SEGFAULT|ILLEGAL|NUMERICAL|OTHER_FAULT|Subprocess (?:aborted|killed)|Bus error|SIG[A-Z]+)$",
        r"|(?:aborted|killed) (?:with|by) (?:signal|code) (?P<number>\w+)|^(?:test )?(?P<word>(?i:timeout)|abort)(?: with leaked handles)?$",
    );
    let fields = pattern::find(CRASH, reason.as_bytes())?;
    let kind = status::from_description(fields.text(&["signal", "number", "word"])?.as_bytes());
    let is_newly_read =
        kind == Kind::Timeout || !reason.starts_with("killed") && fields.get("signal").is_none();
    let standing = Standing {
        is_newly_read,
        ..Standing::at(Stage::Exit).by(Author::TestRunner).before_output()
    };
    let header = Header::new(kind, format!("{test}: {reason}").as_bytes(), standing);
    Some(Header { keys: Some(vec![test.to_owned()]), test: Some(test.to_owned()), ..header })
}

/// The number that `ctest --verbose` has put before a line, given that line's label.
pub(crate) fn ctest_number(label: &[u8]) -> Option<String> {
    let before = &label[..memchr::memchr(b':', label)?];
    let digits = before.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    (digits > 0).then(|| cursor::owned(&before[before.len() - digits..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_entry_reads_its_sample() {
        for &(runner, step, .., sample) in ENTRIES {
            let found = read(&Line::of(sample.trim_end().as_bytes()));
            assert_eq!(
                found.map(|found| (found.runner, found.step)),
                Some((runner, step)),
                "{sample}"
            );
        }
    }
}
