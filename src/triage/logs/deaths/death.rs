//! Decides whether a report tells of a death that is already known.

use super::account::Account;
use crate::triage::logs::event::{Stage, traits};

/// Lines from a message, or from a stack, to the next report of the same death, at most.
const MESSAGE_REACH: u64 = 50;
pub(super) const STACK_REACH: u64 = 200;

pub(super) struct Death {
    /// Never empty.
    pub accounts: Vec<Account>,
    pub last_line: u64,
    /// A test has started or ended since.
    pub is_closed: bool,
}

impl Death {
    pub fn has(&self, is_such: impl Fn(&Account) -> bool) -> bool {
        self.accounts.iter().any(is_such)
    }

    /// The last report that came from the process itself or from its remains.
    fn teller(&self) -> &Account {
        let is_own = |account: &&Account| {
            !matches!(account.stage, Stage::Exit | Stage::Sequel | Stage::Finding)
        };
        self.accounts.iter().rfind(is_own).unwrap_or(&self.accounts[0])
    }

    pub fn has_process(&self, next: &Account) -> bool {
        next.pid.is_some() && self.has(|account| account.pid == next.pid)
    }

    /// Whether the prefixes allow one writer. A margin may include a little of the writer's text.
    pub fn has_writer(&self, next: &Account) -> bool {
        next.is(traits::ANY_WRITER)
            || self.has(|account| {
                account.label.starts_with(&next.label) || next.label.starts_with(&account.label)
            })
    }

    /// `is_placed` says that a test runner has shown the two to be of one test.
    pub fn takes(&self, next: &Account, is_placed: bool) -> bool {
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
