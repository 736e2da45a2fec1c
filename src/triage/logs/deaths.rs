//! Makes one crash of all the reports that tell of one death.
//!
//! A failed `assert` may be told by its message, by a handler's stack, by a debugger, and by the
//! shell. The reports are taken in the order in which they start; each joins an earlier death or
//! begins one, and the report that says most stands for the death. A report that is not
//! provisional, such as a sanitizer's, is passed on at once and only absorbs others.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashSet;

use super::event::{ReportHeader, Stage, traits};
use super::formats::kind;
use super::verdict::Verdict;
use crate::triage::crash::{Crash, Runtime};
use crate::triage::limits;
use crate::triage::signature::Identity;

/// Lines from a message, or from a stack, to the next report of the same death, at most.
const MESSAGE_REACH: u64 = 50;
const STACK_REACH: u64 = 200;

/// Lines from a death to the verdict on its test, at most.
const VERDICT_REACH: u64 = 10_000;

/// One report of a death.
pub(super) struct Account {
    /// `None` once it has been passed on.
    crash: Option<Crash>,
    stage: Stage,
    traits: u16,
    family: &'static str,
    kind: String,
    /// `None` if the report could be of any signal.
    signal: Option<String>,
    /// A sanitizer exits or aborts, whatever it has caught.
    is_sanitizer: bool,
    pid: Option<u64>,
    /// The names of the top frames in the user's code.
    names: Vec<String>,
    has_user_frames: bool,
    is_in_python: bool,
    label: Vec<u8>,
    tests: Vec<String>,
    running_test: Option<(String, u64)>,
    first_line: u64,
    last_line: u64,
    size: usize,
}

/// Where a report lies in its log.
#[derive(Default)]
pub(super) struct ReportSpan {
    pub family: &'static str,
    /// See [`super::line::LogLine::label`].
    pub label: Vec<u8>,
    pub running_test: Option<(String, u64)>,
    pub first_line: u64,
    pub last_line: u64,
    /// About how many bytes the report takes.
    pub size: usize,
}

impl Account {
    /// A provisional report keeps its crash, and any other hands it back.
    pub fn new(
        header: ReportHeader,
        span: ReportSpan,
        identity: &Identity,
    ) -> (Self, Option<Crash>) {
        let ReportHeader { crash, stage, traits, .. } = header;
        let is_python = |name: &str| name.starts_with("Py") || name.starts_with("_Py");
        let account = Self {
            crash: None,
            stage,
            traits,
            family: span.family,
            kind: crash.kind.clone(),
            signal: kind::signal_of(&crash.kind, stage),
            is_sanitizer: header.process.is_some(),
            pid: header.pid.or(header.process),
            names: identity.names().filter(|name| *name != "main").map(str::to_owned).collect(),
            has_user_frames: identity.culprit.is_some(),
            is_in_python: crash.runtime == Runtime::Python
                || crash.stack.frames.iter().any(|frame| is_python(&frame.source.function)),
            label: span.label,
            tests: header.tests,
            running_test: span.running_test,
            first_line: span.first_line,
            last_line: span.last_line,
            size: span.size + size_of::<Self>() + limits::LOG_PREFIX,
        };
        if account.is(traits::PROVISIONAL) {
            (Self { crash: Some(crash), ..account }, None)
        } else {
            (account, Some(crash))
        }
    }

    fn is(&self, wanted: u16) -> bool {
        self.traits & wanted != 0
    }

    /// Whether a process that has reported `earlier` may go on to this report's signal.
    fn may_follow(&self, earlier: &Self) -> bool {
        match (earlier.signal.as_deref(), self.signal.as_deref()) {
            (_, Some("ABRT")) if earlier.stage != Stage::Exit => true,
            _ if earlier.is_sanitizer => false,
            (_, None) => true,
            (None, Some(later)) => kind::is_fatal(later),
            // Some run times trap in place of aborting.
            (Some("ABRT"), Some("ILL" | "TRAP")) => earlier.stage == Stage::Message,
            (Some(earlier), Some(later)) => earlier == later,
        }
    }

    fn is_other_fault(&self, earlier: &Self) -> bool {
        let is_fault = |signal: &str| signal != "ABRT" && kind::is_fatal(signal);
        self.signal.as_deref().is_some_and(is_fault) && self.signal != earlier.signal
    }

    fn is_copy_of(&self, earlier: &Self) -> bool {
        let crashes = self.crash.as_ref().zip(earlier.crash.as_ref());
        crashes.is_some_and(|(own, other)| own.message == other.message)
            && self.names == earlier.names
            && self.label != earlier.label
            && self.label.starts_with(&earlier.label)
    }

    /// Whether nothing in the two stacks speaks against one death.
    fn agrees_with(&self, earlier: &Self) -> bool {
        self.names.is_empty()
            || earlier.names.is_empty()
            || self.names.iter().any(|name| earlier.names.contains(name))
            || self.is_in_python && earlier.is_in_python && self.family != earlier.family
    }
}

struct Death {
    /// Never empty.
    accounts: Vec<Account>,
    last_line: u64,
    /// A test has started or ended since.
    is_closed: bool,
}

impl Death {
    fn has(&self, is_such: impl Fn(&Account) -> bool) -> bool {
        self.accounts.iter().any(is_such)
    }

    /// The last report that came from the process itself or from its remains.
    fn teller(&self) -> &Account {
        let is_own = |account: &&Account| {
            !matches!(account.stage, Stage::Exit | Stage::Sequel | Stage::Finding)
        };
        self.accounts.iter().rfind(is_own).unwrap_or(&self.accounts[0])
    }

    fn has_process(&self, next: &Account) -> bool {
        next.pid.is_some() && self.has(|account| account.pid == next.pid)
    }

    /// Whether the prefixes allow one writer. A margin may include a little of the writer's text.
    fn has_writer(&self, next: &Account) -> bool {
        next.is(traits::ANY_WRITER)
            || self.has(|account| {
                account.label.starts_with(&next.label) || next.label.starts_with(&account.label)
            })
    }

    /// `is_placed` says that a test runner has shown the two to be of one test.
    fn takes(&self, next: &Account, is_placed: bool) -> bool {
        let (teller, is_same) = (self.teller(), self.has_process(next));
        // A parent may name a wrapper's ID, but two that differ are more often two processes.
        if !is_same
            && next.pid.is_some()
            && self.has(|account| account.pid.is_some() && account.stage != Stage::Exit)
        {
            return false;
        }
        let gap = next.first_line.saturating_sub(self.last_line);
        let reach = if teller.stage == Stage::Message && !teller.has_user_frames {
            MESSAGE_REACH
        } else {
            STACK_REACH
        };
        let is_near =
            is_same || is_placed || gap <= reach && !self.is_closed && self.has_writer(next);
        let has_exited = self.has(|account| account.stage == Stage::Exit);
        let is_repeat =
            self.has(|account| (account.family, account.stage) == (next.family, next.stage));
        let is_abort = next.signal.as_deref() == Some("ABRT");
        match next.stage {
            Stage::Unrelated => false,
            // Android's C library logs the abort that ends a sanitizer's report.
            Stage::Message => is_same && teller.is_sanitizer && next.kind == "ABRT" && !has_exited,
            // Valgrind lists what a process that was killed has not freed.
            Stage::Finding => is_same && !has_exited && teller.stage == Stage::PostMortem,
            _ if teller.stage == Stage::Finding => {
                let is_cause = next.signal.is_some()
                    && next.signal == teller.signal
                    && (!next.has_user_frames || next.names == teller.names);
                !is_repeat
                    && is_near
                    && (is_cause || next.stage == Stage::Exit && is_abort && gap <= 2)
            }
            Stage::Sequel => is_near && gap <= 5 && !has_exited,
            Stage::Exit => {
                is_near
                    && !is_repeat
                    && next.may_follow(if has_exited {
                        &self.accounts[self.accounts.len() - 1]
                    } else {
                        teller
                    })
            }
            // A process may go on after a sanitizer's report, and die of another bug.
            _ if teller.is_sanitizer && next.is_other_fault(teller) => false,
            _ if is_same && !is_repeat && !has_exited => true,
            // A handler may print its trace and then log it, behind a longer prefix.
            Stage::Trace if is_repeat && next.is_copy_of(teller) => gap <= 3,
            // The JVM prints the head of the report that it saves.
            Stage::Trace if is_same && next.is(traits::PROVISIONAL) => {
                next.kind == teller.kind && next.family == teller.family && next.size > teller.size
            }
            Stage::PostMortem if is_same && !is_repeat => next.may_follow(teller),
            Stage::Trace => {
                // Only a debugger sees a fault before a sanitizer does, and with the same stack.
                let is_caught_again = next.is_sanitizer
                    && !is_abort
                    && teller.stage != Stage::Message
                    && (next.names.is_empty() || next.names != teller.names);
                is_near
                    && !has_exited
                    && !is_repeat
                    && !is_caught_again
                    && next.may_follow(teller)
                    && (next.agrees_with(teller)
                        || gap <= 1 && next.family != teller.family && next.is(traits::WEAK))
            }
            // A job looks at its cores when its tests are over, and a journal has many writers.
            Stage::PostMortem => {
                let is_inside = next.first_line <= self.last_line;
                let is_fresh =
                    !is_repeat || !teller.has_user_frames && (is_same || teller.is(traits::VAGUE));
                is_inside
                    || gap <= STACK_REACH
                        && is_fresh
                        && next.may_follow(teller)
                        && next.agrees_with(teller)
            }
        }
    }
}

enum Pending {
    Report(Box<Account>),
    Verdict(Verdict),
}

#[derive(Default)]
pub(super) struct Deaths {
    /// By line and arrival. Reports end in another order than they start.
    queue: BTreeMap<(u64, u64), Pending>,
    arrivals: u64,
    recent: VecDeque<Death>,
    /// A runner's line, which comes before the output of its test.
    heading: Option<Account>,
    /// The tests that have been named as dead. Runners name them again in their summaries.
    dead_tests: HashSet<String>,
    has_death: bool,
    /// Where the test started whose name a crash has last taken as its key.
    named_start: Option<u64>,
    size: usize,
    pub finished: Vec<Crash>,
}

impl Deaths {
    pub fn add(&mut self, account: Account) {
        self.size += account.size;
        self.push(account.first_line, Pending::Report(Box::new(account)));
    }

    /// A verdict on a line counts before a report that starts there.
    pub fn add_verdict(&mut self, verdict: Verdict, line: u64) {
        self.push(line, Pending::Verdict(verdict));
    }

    fn push(&mut self, line: u64, pending: Pending) {
        self.arrivals += 1;
        self.queue.insert((line, self.arrivals), pending);
    }

    pub fn is_waiting(&self) -> bool {
        !self.queue.is_empty() || !self.recent.is_empty() || self.heading.is_some()
    }

    /// No report that starts before `line` is still to come.
    pub fn advance(&mut self, line: u64) {
        while let Some(&(first, _)) = self.queue.keys().next() {
            if first >= line
                && self.size <= limits::LOG_PASSAGE
                && self.queue.len() <= limits::LOG_MAPPINGS
            {
                break;
            }
            self.expire(first);
            match self.queue.pop_first() {
                Some((_, Pending::Report(account))) => self.take(*account),
                Some((_, Pending::Verdict(verdict))) => self.judge(verdict),
                None => {}
            }
        }
        self.expire(line);
    }

    /// The log, or a test's part of it, is over.
    pub fn finish(&mut self, has_passed: bool) {
        self.advance(self.queue.keys().next_back().map_or(0, |(last, _)| last + 1));
        self.place_heading();
        for death in std::mem::take(&mut self.recent) {
            if !has_passed || death.has(|account| account.is(traits::FIRM)) {
                self.conclude(death);
            }
        }
        self.size = 0;
    }

    fn expire(&mut self, line: u64) {
        if self
            .heading
            .as_ref()
            .is_some_and(|heading| line.saturating_sub(heading.last_line) > VERDICT_REACH)
        {
            self.place_heading();
        }
        while let Some(death) = self.recent.front() {
            let awaits_verdict = self.heading.is_some()
                || death.has(|account| account.crash.is_some() && !account.tests.is_empty());
            let reach = if awaits_verdict { VERDICT_REACH } else { STACK_REACH };
            let has_room =
                self.size <= limits::LOG_PASSAGE && self.recent.len() <= limits::LOG_DEATHS;
            if has_room && line.saturating_sub(death.last_line) <= reach {
                break;
            }
            if let Some(death) = self.recent.pop_front() {
                self.conclude(death);
            }
        }
    }

    fn judge(&mut self, verdict: Verdict) {
        if let Verdict::Next(_) = verdict {
            self.place_heading();
        }
        match &verdict {
            Verdict::Passed(test) | Verdict::Next(Some(test)) => self.recent.retain(|death| {
                let is_excused = death.has(|account| account.tests.contains(test))
                    && !death.has(|account| account.is(traits::FIRM | traits::FAILED_TEST));
                self.size -= if is_excused {
                    death.accounts.iter().map(|account| account.size).sum()
                } else {
                    0
                };
                !is_excused
            }),
            Verdict::Settled(test) => {
                let accounts = self.recent.iter_mut().flat_map(|death| &mut death.accounts);
                accounts.for_each(|account| account.tests.retain(|own| own != test));
            }
            Verdict::Next(None) => {}
        }
        // Rust's tests run side by side, so their verdicts come between any two lines.
        if !matches!(&verdict, Verdict::Passed(test) if test.contains("::")) {
            self.recent.iter_mut().for_each(|death| death.is_closed = true);
        }
    }

    fn take(&mut self, account: Account) {
        // An announcement counts only if no report follows, and then only once.
        let is_announced = |death: &mut Death| {
            matches!(&*death.accounts, [only] if only.is(traits::ANNOUNCES) && account.first_line <= only.last_line + 5)
                && (account.is_sanitizer || account.is(traits::ANNOUNCES))
        };
        if let Some(death) = self.recent.pop_back_if(is_announced) {
            self.size -= death.accounts[0].size;
        }
        if account.is(traits::FAILED_TEST | traits::RECAP) && self.is_recap(&account) {
            self.size -= account.size;
        } else if !account.is(traits::HEADING) {
            self.join(account, |_| false);
        } else {
            self.place_heading();
            // With `--verbose`, the output comes first.
            let test = account.tests.first().cloned().unwrap_or_default();
            let is_of_test = |death: &Death| {
                death.has(|other| other.tests.contains(&test) && other.stage != Stage::Exit)
            };
            if self.recent.iter().any(is_of_test) {
                self.join(account, is_of_test);
            } else {
                self.heading = Some(account);
            }
        }
    }

    fn is_recap(&mut self, account: &Account) -> bool {
        let keys = account.crash.as_ref().and_then(|crash| crash.stated_keys.as_ref());
        let Some(test) = keys.and_then(|keys| keys.first()) else {
            return self.has_death;
        };
        let is_known = self.dead_tests.contains(test);
        if self.dead_tests.len() < limits::LOG_MAPPINGS {
            self.dead_tests.insert(test.clone());
        }
        is_known && account.is(traits::RECAP)
    }

    fn place_heading(&mut self) {
        if let Some(heading) = self.heading.take() {
            let line = heading.first_line;
            self.join(heading, |death| death.accounts[0].first_line > line);
        }
    }

    fn join(&mut self, account: Account, is_placed: impl Fn(&Death) -> bool) {
        self.has_death |= account.stage != Stage::Finding;
        // Without a process ID or a test to go by, only the writer's last death can be meant.
        let is_candidate =
            |death: &Death| death.has_writer(&account) || account.stage == Stage::PostMortem;
        let last =
            self.recent.iter().rposition(is_candidate).filter(|_| !account.is(traits::HEADING));
        let found = self.recent.iter_mut().enumerate().rfind(|(index, death)| {
            let is_placed = is_placed(death);
            (is_placed || Some(*index) == last || death.has_process(&account))
                && death.takes(&account, is_placed)
        });
        let last_line = account.last_line;
        match found {
            Some((_, death)) => {
                death.last_line = death.last_line.max(last_line);
                if death.accounts.len() < limits::LOG_STREAMS {
                    death.accounts.push(account);
                } else {
                    self.size -= account.size;
                }
            }
            None => self.recent.push_back(Death {
                accounts: vec![account],
                last_line,
                is_closed: false,
            }),
        }
    }

    fn conclude(&mut self, Death { mut accounts, .. }: Death) {
        self.size = self.size.saturating_sub(accounts.iter().map(|account| account.size).sum());
        if accounts.iter().any(|account| account.crash.is_none()) {
            return;
        }
        let rank = |&index: &usize| {
            let account = &accounts[index];
            if account.has_user_frames {
                let says_why = !matches!(&*account.kind, "ABRT" | "backtrace" | "crash");
                (true, !account.is(traits::WEAK), says_why, account.names.len())
            } else {
                let has_keys = account
                    .crash
                    .as_ref()
                    .and_then(|crash| crash.stated_keys.as_ref())
                    .is_some_and(|keys| !keys.is_empty());
                (
                    false,
                    account.stage == Stage::Message,
                    has_keys && account.stage != Stage::Exit,
                    usize::from(account.stage != Stage::Exit),
                )
            }
        };
        let Some(best) = (0..accounts.len()).rev().max_by_key(rank) else { return };
        let Some(mut crash) = accounts[best].crash.take() else { return };
        let others =
            || accounts.iter().filter_map(|account| Some((account, account.crash.as_ref()?)));
        if crash.kind == "crash" {
            let signal = others()
                .filter_map(|(account, _)| account.signal.clone())
                .find(|signal| kind::is_fatal(signal));
            crash.kind = signal.unwrap_or(crash.kind);
        }
        if let Some((_, first)) = others()
            .find(|(account, _)| account.stage == Stage::Message)
            .filter(|_| accounts[best].stage != Stage::Message)
        {
            crash.message.clone_from(&first.message);
        }
        // A test's name tells apart the deaths whose own words are all the same.
        let is_exit = accounts[best].stage == Stage::Exit;
        if accounts[best].is(traits::VAGUE) || is_exit && !accounts[best].is(traits::FAILED_TEST) {
            let keys_of = |is_wanted: &dyn Fn(&Account) -> bool| {
                let keys = others()
                    .filter(|(account, _)| is_wanted(account))
                    .filter_map(|(_, crash)| crash.stated_keys.clone());
                { keys }.find(|keys| !keys.is_empty())
            };
            let running = accounts[0]
                .running_test
                .clone()
                .filter(|(_, start)| self.named_start.replace(*start) != Some(*start));
            let test = keys_of(&|account| account.is(traits::FAILED_TEST))
                .or(running.map(|(name, _)| vec![name]));
            let keys = crash.stated_keys.get_or_insert_default();
            let says_enough = crash.kind == "uncaught-exception" && keys.len() > 1;
            match test {
                _ if says_enough => {}
                Some(test) if is_exit => *keys = test,
                Some(test) => keys.extend(test),
                None if is_exit && !keys.is_empty() => {}
                None => keys
                    .extend(keys_of(&|account| account.stage == Stage::Exit).unwrap_or_default()),
            }
        }
        crash.awaits_report = accounts[best].is(traits::ANNOUNCES);
        crash.recognize_stack_overflow();
        self.finished.push(crash);
    }
}
