//! One run over any number of logs.

use std::io::{self, Read, Write};

use foldhash::HashSet;

use super::logs::assemble::Assembler;
use super::logs::chunks::{self, Chunk, Chunks};
use super::logs::event::{Event, EventPosition, LogFrame, ReportRole, What};
use super::logs::line::{LogLine, PerStream};
use super::logs::rewrite::Rewriter;
use super::logs::scan::{LineSink, Scanner};
use super::resolve::Resolver;

use super::report::{self, ReportFormat, ReportWriter, TriagedCrash};
use super::signature::{Recipe, Signature};
use crate::model::address::Role;
use crate::model::error::Error;
use crate::symbolize::symbolizer::Symbolizer;
use crate::triage::limits;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailOn {
    New,
    Any,
}

pub(crate) struct TriageSettings {
    pub layout: ReportFormat,
    pub has_colors: bool,
    pub recipe: Recipe,
    /// `None` if no list was given, in which case reports do not speak of new crashes.
    pub known: Option<HashSet<Signature>>,
    pub fail_on: Option<FailOn>,
}

pub(crate) enum TriageFailure {
    /// This log could not be read, or not to its end.
    Input(io::Error),
    Output(io::Error),
}

pub(crate) struct TriageSession<'a> {
    settings: TriageSettings,
    resolver: Resolver,
    /// `None` if the output is the log itself.
    report: Option<Box<dyn ReportWriter>>,
    out: &'a mut dyn Write,
    notify: &'a dyn Fn(&str),
    notified: HashSet<String>,
    has_failed: bool,
    buffer: Vec<u8>,
}

impl<'a> TriageSession<'a> {
    /// `notify` gets each message for the user once.
    pub fn new(
        settings: TriageSettings,
        symbolizer: Symbolizer,
        out: &'a mut dyn Write,
        notify: &'a dyn Fn(&str),
    ) -> Self {
        Self {
            report: report::new(settings.layout, settings.has_colors),
            settings,
            resolver: Resolver::new(symbolizer),
            out,
            notify,
            notified: HashSet::default(),
            has_failed: false,
            buffer: Vec::new(),
        }
    }

    /// `is_live` says that reading may block, so that output has to be flushed first.
    pub fn read_log(
        &mut self,
        name: &str,
        input: impl Read,
        is_live: bool,
    ) -> Result<(), TriageFailure> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let mut log = Log {
            triage: self,
            name,
            assembler: Assembler::default(),
            rewriter: Rewriter::default(),
            follows_trampoline: PerStream::default(),
            next_line: 1,
        };
        let fault = log.read_all(Chunks::new(input, &mut buffer), is_live);
        self.buffer = buffer;
        fault
            .map_err(TriageFailure::Output)?
            .map_or(Ok(()), |fault| Err(TriageFailure::Input(fault)))
    }

    pub fn miss_log(&mut self, fault: &Error) {
        (self.notify)(&format!("error: {fault}"));
        if let Some(report) = &mut self.report {
            report.miss_log();
        }
    }

    /// Writes the rest of the report, and says whether a crash fails the job.
    pub fn finish(self) -> io::Result<bool> {
        if let Some(report) = self.report {
            report.finish(self.out)?;
        }
        self.out.flush()?;
        Ok(self.has_failed)
    }

    fn notify_once(&mut self, message: &str) {
        if !self.notified.contains(message) && self.notified.len() < limits::LOG_MESSAGES {
            self.notified.insert(message.to_owned());
            (self.notify)(&report::printable(message));
            if self.notified.len() == limits::LOG_MESSAGES {
                (self.notify)(&format!(
                    "warning: no more than {} messages are shown",
                    limits::LOG_MESSAGES
                ));
            }
        }
    }

    fn record(&mut self, finding: TriagedCrash<'_>) -> io::Result<()> {
        let is_crash = !finding.crash.is_sample;
        let is_new = finding.is_new != Some(false);
        if is_crash && self.settings.fail_on.is_some_and(|fail_on| fail_on == FailOn::Any || is_new)
        {
            self.has_failed = true;
            let adjective = if finding.is_new == Some(true) { "new " } else { "" };
            self.notify_once(&format!(
                "{adjective}crash {}: {}",
                finding.identity.signature,
                finding.title()
            ));
        }
        // Each of these could hide a new bug or raise a false alarm, so a gate must not keep quiet.
        if let Some(caveat) =
            finding.identity.caveat.filter(|_| is_crash && self.settings.fail_on.is_some())
        {
            self.notify_once(&format!(
                "warning: {}: {}",
                finding.identity.signature,
                caveat.explanation()
            ));
        }
        let Some(report) = &mut self.report else { return Ok(()) };
        report.add(finding, self.out)?;
        if let Some(warning) = report.take_warning() {
            self.notify_once(&format!("warning: {warning}"));
        }
        Ok(())
    }
}

struct Log<'t, 'a> {
    triage: &'t mut TriageSession<'a>,
    name: &'t str,
    assembler: Assembler,
    rewriter: Rewriter,
    follows_trampoline: PerStream<bool>,
    next_line: u64,
}

impl Log<'_, '_> {
    /// Gives what was wrong with the input; an `Err` is about the output.
    fn read_all(
        &mut self,
        mut chunks: Chunks<'_, impl Read>,
        is_live: bool,
    ) -> io::Result<Option<io::Error>> {
        let mut scanner = Scanner::new();
        let mut fault = None;
        let mut is_first = true;
        loop {
            if is_live {
                self.triage.out.flush()?;
            }
            match chunks.read() {
                Ok(Some(Chunk::Lines(lines))) => {
                    if std::mem::take(&mut is_first) {
                        fault = chunks::find_obstacle(lines).map(io::Error::other);
                    }
                    scanner.feed(lines, self)?;
                }
                Ok(Some(Chunk::Overlong(piece))) => {
                    self.warn_of_limit("a line", limits::LOG_LINE, "is copied but not searched");
                    scanner.skip(piece, self)?;
                }
                Ok(None) => break,
                Err(error) => {
                    fault = Some(error);
                    break;
                }
            }
        }
        scanner.finish(self)?;
        if scanner.passed_limit {
            self.warn_of_limit("a report", limits::LOG_PASSAGE, "is read without its end");
        }
        self.assembler.finish(self.next_line);
        self.pass(&[], self.next_line)?;
        Ok(fault)
    }

    fn warn_of_limit(&mut self, what: &str, limit: usize, effect: &str) {
        self.triage.notify_once(&format!(
            "warning: '{}': {what} of more than {} MiB {effect}",
            self.name,
            limit >> 20
        ));
    }

    fn wants_crashes(&self) -> bool {
        self.triage.report.is_some() || self.triage.settings.fail_on.is_some()
    }

    fn take_frame(&mut self, frame: LogFrame, at: EventPosition<'_>) -> io::Result<()> {
        let found = frame.site.as_ref().filter(|_| !frame.is_symbolized()).map(|site| {
            let is_unwound = site.role == Role::Unwound;
            let was_interrupted = is_unwound && *self.follows_trampoline.get(at.stream);
            self.triage.resolver.find(site, was_interrupted)
        });
        if frame.site.as_ref().is_none_or(|site| site.role == Role::Unwound) {
            *self.follows_trampoline.reset(at.stream) =
                found.as_ref().is_some_and(|found| found.is_trampoline);
        }
        for warning in std::mem::take(&mut self.triage.resolver.warnings) {
            self.triage.notify_once(&format!("warning: {warning}"));
        }
        if self.wants_crashes() {
            self.assembler.frame(&frame, found.clone(), at);
        }
        if self.triage.report.is_none() {
            self.rewriter.frame(frame, found, at, &mut self.triage.resolver, self.triage.out)?;
        }
        Ok(())
    }

    fn deliver_crashes(&mut self, next_line: u64) -> io::Result<()> {
        self.next_line = next_line;
        self.assembler.expire(next_line);
        for report in std::mem::take(&mut self.assembler.finished) {
            if report.passed_limit {
                self.warn_of_limit(
                    "a crash with frames",
                    limits::CRASH_SIZE,
                    "is reported without its last ones",
                );
            }
            if report.header.role != ReportRole::Consequence {
                let crash = report.into_crash(&mut self.triage.resolver);
                let identity = self.triage.settings.recipe.identify(&crash);
                let is_new = self
                    .triage
                    .settings
                    .known
                    .as_ref()
                    .map(|known| !known.contains(&identity.signature));
                self.triage.record(TriagedCrash { crash, identity, is_new, log: self.name })?;
            }
        }
        Ok(())
    }
}

impl LineSink for Log<'_, '_> {
    fn pass(&mut self, bytes: &[u8], line: u64) -> io::Result<()> {
        if self.triage.report.is_none() {
            self.rewriter.pass(bytes, &mut self.triage.resolver, self.triage.out)?;
        }
        self.deliver_crashes(line)
    }

    fn read(
        &mut self,
        line: &LogLine<'_>,
        events: &mut Vec<(&'static str, Event)>,
    ) -> io::Result<()> {
        for (family, Event { margin, what }) in events.drain(..) {
            let at = EventPosition { line, margin, stream: line.stream(margin), family };
            match what {
                What::Frame(frame) => self.take_frame(*frame, at)?,
                _ if !self.wants_crashes() => {}
                What::Begin(header) => self.assembler.begin(header, at),
                What::Section(label) => self.assembler.section(label, at),
                What::InlinedBy(caller) => self.assembler.inlined_by(caller, at),
                What::Location(location) => self.assembler.location(location, at),
                What::End(summary) => self.assembler.end(summary, at),
            }
        }
        if self.triage.report.is_none() {
            self.rewriter.end_line(line, &mut self.triage.resolver, self.triage.out)?;
        }
        self.deliver_crashes(line.number + u64::from(line.raw.ends_with(b"\n")))
    }
}
