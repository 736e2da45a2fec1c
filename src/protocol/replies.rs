//! Gives the batch the reply that each kind of request is owed.

use super::batch::Batch;
use super::modules::Opened;
use super::output::{Printer, Style, Subject};
use super::request::Verb;
use crate::model::error::Error;
use crate::model::facts::{Answer, Global, Local};
use crate::symbolize::module::Address;

pub(super) struct Replies {
    /// The name in front of messages.
    pub program: String,
    pub printer: Printer,
    pub batch: Batch,
}

impl Replies {
    /// The answer for `address`. Only code is worth a batch: `DATA` and `FRAME` come a few at a time.
    #[inline(always)]
    pub fn answer(
        &mut self,
        verb: Verb,
        subject: Subject<'_>,
        opened: &Opened,
        address: Option<Address>,
    ) {
        let Some(address) = address else {
            return self.miss(verb, subject);
        };
        match verb {
            Verb::Code => {
                let stated = self.printer.shows_addresses().then(|| subject.address.unwrap_or(0));
                self.batch.push_lookup(opened, address, stated);
            }
            Verb::Data => {
                self.global(subject, &opened.module.find_global(address).unwrap_or_default())
            }
            Verb::Frame => self.locals(subject, &opened.module.find_locals(address)),
        }
    }

    /// LLVM's answer for the places that a symbol names.
    pub fn places(&mut self, subject: Subject<'_>, opened: &Opened, places: &[Address]) {
        let answer_each = |visit: &mut dyn FnMut(Answer<'_>)| {
            for &address in places {
                opened.module.answer(address, self.printer.query(), &mut *visit);
            }
        };
        self.batch.push_text(|out| self.printer.write_places(subject, &answer_each, out));
    }

    pub fn miss(&mut self, verb: Verb, subject: Subject<'_>) {
        match verb {
            Verb::Code => {
                self.batch.push_text(|out| self.printer.write_code(subject, Answer::default(), out))
            }
            Verb::Data => self.global(subject, &Global::default()),
            Verb::Frame => self.locals(subject, &[]),
        }
    }

    pub fn end_marker(&mut self, subject: Subject<'_>) {
        self.batch.push_text(|out| self.printer.write_end_marker(subject, out));
    }

    /// For a module that did not open. `error` is `None` once it has been reported.
    pub fn failure(&mut self, verb: Verb, subject: Subject<'_>, error: Option<&Error>) {
        if let Some(reason) = error.map(|error| error.cause.to_string()) {
            if self.printer.style == Style::Json {
                return self
                    .batch
                    .push_text(|out| self.printer.write_json_error(subject, &reason, out));
            }
            self.complain_of(subject.module, &reason);
        }
        match (verb, subject.address) {
            (Verb::Code, Some(_)) => {
                self.batch.push_text(|out| self.printer.write_unloaded_code(subject, out))
            }
            (Verb::Code, None) => {
                self.batch.push_text(|out| self.printer.write_places(subject, &|_| {}, out))
            }
            _ => self.miss(verb, subject),
        }
    }

    pub fn complain_of(&mut self, culprit: &[u8], reason: &str) {
        self.complain(&format!("'{}': {reason}", String::from_utf8_lossy(culprit)));
    }

    pub fn complain(&mut self, message: &str) {
        self.batch.push_message(&format!("{}: error: {message}\n", self.program));
    }

    fn global(&mut self, subject: Subject<'_>, global: &Global) {
        self.batch.push_text(|out| self.printer.write_global(subject, global, out));
    }

    fn locals(&mut self, subject: Subject<'_>, locals: &[Local]) {
        self.batch.push_text(|out| self.printer.write_locals(subject, locals, out));
    }
}
