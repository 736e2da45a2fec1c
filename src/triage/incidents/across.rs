//! Joins the reports of one crash that lie in different inputs of a run.
//!
//! A test that crashes may leave a runner's line in the job's log, and its stack in a file of its
//! own: a core, a sanitizer's `log_path` or the JVM's `hs_err`.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::incident::Incident;
use super::running::TestEvent;
use crate::demangle;
use crate::model::address::base_name;
use crate::stack::frame::SourceFrame;
use crate::triage::evidence::kind::Kind;
use crate::triage::evidence::runners::Outcome;
use crate::triage::evidence::statement::Stage;
use crate::triage::limits;

/// How many of a file's top frames may be at the place that a message names.
const PLACE_REACH: usize = 32;

/// How many tests are remembered. In a run with more, none excuses a file.
const MAX_TESTS: usize = 1 << 18;

/// What a report in a log and a file have in common if they tell of one crash.
struct Rule {
    of_report: fn(&Incident) -> Vec<String>,
    of_file: fn(&Incident) -> Vec<String>,
    proof: Proof,
}

#[derive(PartialEq)]
enum Proof {
    /// If the report's death was expected, so was the file's.
    Certain,
    Likely,
    /// It holds only if every such report has a file, since it cannot tell which one has none.
    ByCount,
}

/// `line 3: 70 Segmentation fault ./shop`, and the core of process 70.
const SAME_PROCESS: Rule = Rule { of_report: process, of_file: process, proof: Proof::Certain };

/// `Test #1: Cart.Sums ...***Exception: SegFault`, and the core of `./t --gtest_filter=Cart.Sums`
/// or a stack in `Cart_Sums_Test::TestBody`.
const SAME_TEST: Rule = Rule {
    of_report: |it| it.tests.iter().flat_map(|test| [test.clone(), class_of_test(test)]).collect(),
    of_file: |file| words(file).chain(class_in_stack(file)).collect(),
    proof: Proof::Certain,
};

/// ``shop.c:7: refund: Assertion `sum > 0' failed``, and a stack with a frame at `shop.c:7`.
const SAME_PLACE: Rule = Rule {
    of_report: |report| report.location.iter().map(place).collect(),
    of_file: |it| it.stack.frames.iter().take(PLACE_REACH).map(|it| place(&it.source)).collect(),
    proof: Proof::Likely,
};

/// `Segmentation fault ./label`, and the core of `./label`.
const SAME_PROGRAM: Rule = Rule {
    of_report: |report| words(report).take(1).collect(),
    of_file: |file| words(file).collect(),
    proof: Proof::Likely,
};

/// `Segmentation fault (core dumped)`, and a core of that signal which no other rule has placed.
const SAME_SIGNAL: Rule = Rule {
    of_report: |report| report.signal().iter().map(Kind::to_string).collect(),
    of_file: |file| {
        let abort = file.stage != Stage::Snapshot && file.signal() != Some(Kind::ABRT);
        file.signal()
            .into_iter()
            .chain(abort.then_some(Kind::ABRT))
            .map(|it| it.to_string())
            .collect()
    },
    proof: Proof::ByCount,
};

/// `AddressSanitizer:DEADLYSIGNAL`, which names no signal, and the file of a sanitizer's `log_path`.
const ANNOUNCED: Rule = Rule {
    of_report: |report| report.is_announcement().then(String::new).into_iter().collect(),
    of_file: |file| {
        let is_signal = file.signal().is_some_and(|it| it.is_fatal_signal());
        (is_signal && file.stage == Stage::Trace).then(String::new).into_iter().collect()
    },
    proof: Proof::ByCount,
};

/// Takes the incidents of a run in the order of its inputs, and hands them on in that order.
#[derive(Default)]
pub(crate) struct Joiner {
    held: VecDeque<Incident>,
    size: usize,
    /// How often each test has had each [`Outcome`], by its class.
    tests: HashMap<String, [u64; 3]>,
}

impl Joiner {
    pub fn add_verdict(&mut self, test: &TestEvent) {
        if test.name.contains('.') && self.tests.len() <= MAX_TESTS {
            let runs = self.tests.entry(class_of_test(&test.name)).or_default();
            runs[test.outcome as usize] += 1;
        }
    }

    /// `[ OK ] Cart.Refuses`, and a core in `Cart_Refuses_Test::TestBody`. The test has outlived
    /// that process, which was the child of an `EXPECT_DEATH`.
    fn is_of_passed_test(&self, file: &Incident) -> bool {
        let runs = class_in_stack(file).and_then(|class| self.tests.get(&class));
        let count = |outcome: Outcome| runs.map_or(0, |runs| runs[outcome as usize]);
        // A run that crashes starts, and may never end.
        let has_passed = count(Outcome::Passed) >= count(Outcome::Running).max(1);
        let is_fatal = file.has_own_file() && file.signal().is_some_and(|it| it.is_fatal_signal());
        is_fatal && has_passed && count(Outcome::Failed) == 0 && self.tests.len() <= MAX_TESTS
    }

    /// Gives the incidents that there is no more room to hold.
    pub fn add(&mut self, incident: Incident) -> Vec<Incident> {
        self.size += incident.size();
        self.held.push_back(incident);
        if self.size <= limits::HELD_SIZE {
            return Vec::new();
        }
        let (mut kept, mut done): (Vec<_>, Vec<_>) =
            self.finish().into_iter().partition(|it| !it.has_stack() || it.has_own_file());
        self.size = kept.iter().map(Incident::size).sum();
        if self.size > limits::HELD_SIZE / 2 {
            done.append(&mut kept);
            self.size = 0;
        }
        self.held = kept.into();
        done
    }

    /// Gives all that are held. A reader of one live log calls this whenever it has added some.
    pub fn finish(&mut self) -> Vec<Incident> {
        let mut all: Vec<_> = self.held.drain(..).map(Some).collect();
        self.size = 0;
        for file in all.iter_mut().flatten().filter(|_| !self.tests.is_empty()) {
            file.is_expected |= self.is_of_passed_test(file);
        }
        for rule in [SAME_PROCESS, SAME_TEST, SAME_PLACE, SAME_PROGRAM, ANNOUNCED, SAME_SIGNAL] {
            apply(&rule, &mut all);
        }
        all.into_iter().flatten().collect()
    }
}

fn apply(rule: &Rule, all: &mut [Option<Incident>]) {
    let mut files: HashMap<String, Vec<usize>> = HashMap::default();
    for (index, file) in all.iter().enumerate().rev() {
        if let Some(file) = file.as_ref().filter(|file| file.has_own_file() && !is_taken(file)) {
            (rule.of_file)(file)
                .into_iter()
                .for_each(|key| files.entry(key).or_default().push(index));
        }
    }
    let is_report = |report: &&Incident| {
        !report.has_own_file() && (!report.is_expected || rule.proof == Proof::Certain)
    };
    if rule.proof == Proof::ByCount && !files.is_empty() {
        let mut counts: HashMap<String, usize> = HashMap::default();
        let reports = all.iter().flatten().filter(is_report).filter(|report| !report.has_stack());
        reports.flat_map(rule.of_report).for_each(|key| *counts.entry(key).or_default() += 1);
        files.retain(|key, files| counts.get(key).is_some_and(|&count| count <= files.len()));
    }
    for index in 0..if files.is_empty() { 0 } else { all.len() } {
        let Some(report) = all[index].as_ref().filter(is_report) else {
            continue;
        };
        let found = (rule.of_report)(report).iter().find_map(|key| {
            let files = files.get_mut(key)?;
            // Some have been joined under another key.
            while files.pop_if(|file| all[*file].as_ref().is_none_or(is_taken)).is_some() {}
            let fits = |&file: &usize| all[file].as_ref().is_some_and(|file| fits(report, file));
            let place = files.iter().rev().take(limits::RIVAL_FILES).position(fits)?;
            Some(files.remove(files.len() - 1 - place))
        });
        if let Some(file) = found
            && let Some(report) = all[index].take()
            && let Some(file) = &mut all[file]
        {
            file.is_expected |= report.is_expected;
            file.absorb(report);
        }
    }
}

/// Whether nothing speaks against one crash.
fn fits(report: &Incident, file: &Incident) -> bool {
    let is_same_process = report.process.is_some() && report.process == file.process;
    let is_other_process = report.process.is_some() && file.process.is_some() && !is_same_process;
    let is_other_program = !is_same_process
        && file.command.is_some()
        && report.command.is_some()
        && !words(report).any(|word| words(file).next() == Some(word));
    let has_same_signal = match (report.signal(), file.signal()) {
        _ if report.is_announcement() => true,
        (Some(Kind::Timeout), Some(signal)) => !signal.is_fatal_signal() || is_same_process,
        // A sanitizer or a JVM aborts, whatever it has caught.
        (Some(told), Some(signal)) => {
            told == signal
                || told == Kind::ABRT
                    && (is_same_process
                        || report.stage == Stage::Exit && file.stage != Stage::Snapshot)
        }
        _ => true,
    };
    let has_same_stack = || {
        let names = file.stack.frames.iter().map(|frame| &frame.source.function);
        let mut own = report.stack.frames.iter().map(|frame| &frame.source.function);
        is_same_process && own.any(|name| !name.is_empty() && names.clone().any(|it| it == name))
    };
    let has_same_cause =
        report.cause.is_none() || file.cause.is_none() || report.cause == file.cause;
    let is_fatal = !matches!(report.stage, Stage::Unrelated | Stage::Finding);
    is_fatal
        && !(is_taken(file) || is_other_process || is_other_program)
        && (has_same_signal && has_same_cause)
        && (!report.has_stack() || has_same_stack())
}

fn is_taken(file: &Incident) -> bool {
    file.is_expected || file.joined.iter().any(|other| other.log != file.log)
}

impl Incident {
    /// Whether the crash has an input to itself: a core, `asan.70` or `hs_err_pid70.log`.
    pub fn has_own_file(&self) -> bool {
        let is_in_name = |process: u64| {
            let mut numbers = base_name(&self.log).split(|c: char| !c.is_ascii_digit());
            // In a sanitizer's file, findings may come before the fatal report.
            let before = self.log.strip_suffix(itoa::Buffer::new().format(process));
            before.is_some_and(|before| before.ends_with('.'))
                || self.line <= 5 && numbers.any(|number| number.parse() == Ok(process))
        };
        self.stage == Stage::Snapshot
            || self.stage == Stage::Trace && self.process.is_some_and(is_in_name)
    }
}

/// The class that GoogleTest makes for a test: `Cart_Sums_Test` for `Small/Cart.Sums/0`.
pub(super) fn class_of_test(test: &str) -> String {
    let Some((suite, name)) = test.split_once('.') else { return test.to_owned() };
    let suite = suite.rsplit('/').find(|part| part.parse::<u32>().is_err()).unwrap_or(suite);
    format!("{suite}_{}_Test", name.split(['/', '<', ',']).next().unwrap_or(name))
}

/// That class, if the crash was under a test of GoogleTest's.
pub(super) fn class_in_stack(incident: &Incident) -> Option<String> {
    let mut functions = incident.stack.frames.iter().map(|frame| &frame.source.function);
    let key = demangle::key(functions.rfind(|name| name.contains("::TestBody"))?);
    key.split("::TestBody").next()?.rsplit("::").next().map(str::to_owned)
}

fn place(source: &SourceFrame) -> String {
    format!("{}:{}", base_name(&source.file), source.line)
}

fn process(incident: &Incident) -> Vec<String> {
    incident.process.iter().map(u64::to_string).collect()
}

/// The words of a command, without folders and the names of flags.
fn words(incident: &Incident) -> impl Iterator<Item = String> {
    let words = incident.command.iter().flat_map(|command| command.split([' ', '=']));
    words.filter(|word| !word.starts_with('-')).take(16).map(|word| base_name(word).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::frame::StackFrame;

    fn line(kind: Kind, test: &str) -> Incident {
        Incident { kind, tests: vec![test.to_owned()], stage: Stage::Exit, ..Incident::default() }
    }

    /// Of process 2, with one frame at `a.c:7`.
    fn core(command: &str, function: &str) -> Incident {
        let source = SourceFrame::parse(function.as_bytes(), b"/src/a.c:7");
        let mut core = Incident { kind: Kind::SEGV, stage: Stage::Snapshot, ..Incident::default() };
        core.stack.frames.push(StackFrame { source, ..StackFrame::default() });
        Incident { log: "core".into(), command: Some(command.to_owned()), process: Some(2), ..core }
    }

    /// Each crash as its test and its command.
    fn join(incidents: impl IntoIterator<Item = Incident>) -> Vec<String> {
        let mut joiner = Joiner { held: incidents.into_iter().collect(), ..Joiner::default() };
        use Outcome::{Passed, Running};
        for (name, outcome) in [("Dies", Running), ("Dies", Passed), ("Flaky", Passed)]
            .into_iter()
            .chain([("Flaky", Running); 2])
        {
            joiner.add_verdict(&TestEvent {
                name: format!("A.{name}"),
                outcome,
                line: 0,
                outer: None,
                is_function: true,
            });
        }
        let describe = |it: Incident| it.tests.concat() + ":" + &it.command.unwrap_or_default();
        joiner.finish().into_iter().filter(|it| !it.is_expected).map(describe).collect()
    }

    #[test]
    fn each_rule_finds_the_line_that_a_core_belongs_to() {
        let (two, location) =
            (line(Kind::SEGV, "A.Two/0"), Some(SourceFrame::parse(b"", b"a.c:7")));
        for (rule, two, command, function) in [
            ("same process", Incident { process: Some(2), ..two.clone() }, "t", "f"),
            ("same test", two.clone(), "t --run=A.Two", "A_Two_Test::TestBody()"),
            ("same place", Incident { location, ..two.clone() }, "t", "f"),
            ("same program", Incident { command: Some("./t".into()), ..two }, "t", "f"),
        ] {
            let joined = join([line(Kind::SEGV, "one"), two, core(command, function)]);
            assert_eq!(joined, ["one:".to_owned(), format!("A.Two/0:{command}")], "{rule}");
        }
    }

    #[test]
    fn the_same_signal_joins_only_what_is_not_in_doubt() {
        let [abort, fault] = [Kind::ABRT, Kind::SEGV].map(|it| line(it.clone(), it.as_str()));
        let expected = Incident { is_expected: true, ..fault.clone() };
        assert_eq!(join([abort, fault.clone(), core("t", "f")]), ["ABRT:", "SEGV:t"]);
        assert_eq!(join([fault.clone(), fault, core("t", "f")]), ["SEGV:", "SEGV:", ":t"]);
        assert_eq!(join([expected, core("t", "f")]), [":t"]);
    }

    #[test]
    fn a_core_under_a_test_that_always_passed_is_expected() {
        let cores = ["Dies", "Flaky"].map(|it| core(it, &format!("A_{it}_Test::TestBody()")));
        assert_eq!(join(cores), [":Flaky"]);
    }
}
