//! Makes one crash of all the reports that tell of one death.
//!
//! A failed `assert` may be told by its message, by a handler's stack, by a debugger, and by the
//! shell. The reports are taken in the order in which they start; each joins an earlier death or
//! begins one, and the report that says most stands for the death. A report that is not
//! provisional, such as a sanitizer's, is passed on at once and only absorbs others.

mod account;
mod death;

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashSet;

pub(super) use self::account::{Account, ReportSpan};
use self::death::{Death, STACK_REACH};
use super::event::{Stage, traits};
use super::formats::kind;
use super::verdict::Verdict;
use crate::triage::crash::Crash;
use crate::triage::limits;

/// Lines from a death to the verdict on its test, at most.
const VERDICT_REACH: u64 = 10_000;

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
