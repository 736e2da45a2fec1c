//! Takes one log through all the stages.

use std::io::{self, Write};
use std::ops::Range;

use bstr::ByteSlice;

use super::evidence::event::{Event, EventPosition, Evidence, LogFrame};
use super::evidence::general::{self, Claim, GeneralReader};
use super::evidence::header::{Author, Counts};
use super::evidence::rewrite::Rewriter;
pub(super) use super::evidence::runners::Outcome;
use super::evidence::runners::{self, Runner, Step, TestLine};
use super::evidence::scan::{LineSink, Reading, Scanner};
use super::evidence::statement::Stage;
use super::incidents::Incident;
use super::incidents::assemble::{Assembler, RawReport};
use super::incidents::report::Place;
pub(super) use super::incidents::running::TestEvent;
use super::incidents::within::{Item, LogJoiner};
use super::limits;
use super::lines::line::{Line, PerWriter};
use super::lines::wrapper::{TestResult, Wrapper};
pub(super) use super::lines::xml::is_xml;
use super::lines::{json, xml};
use crate::input::text;
use crate::model::address::Role;
use crate::stack::frame::Stack;
use crate::stack::resolver::Resolver;

/// What a log is read with, and where the results go.
pub(crate) struct LogContext<'a> {
    pub name: &'a str,
    pub resolver: &'a mut Resolver,
    /// Gives the names of the top frames in the user's code, or one empty name if they have none.
    pub own_functions: &'a dyn Fn(&Incident) -> Vec<String>,
    /// For the log, symbolized. Here and below, `None` means that nobody asks.
    pub text: Option<&'a mut dyn Write>,
    pub incidents: Option<&'a mut Vec<Incident>>,
    pub samples: Option<&'a mut Vec<Sample>>,
    pub tests: Option<&'a mut Vec<TestEvent>>,
}

/// A stack of a profile that `perf script` has printed.
pub(crate) struct Sample {
    /// What was counted, if the text says so.
    pub event: Option<String>,
    pub weight: u64,
    pub stack: Stack,
}

impl LogContext<'_> {
    fn wants_stacks(&self) -> bool {
        self.incidents.is_some() || self.samples.is_some()
    }

    fn warn_of_limit(&mut self, what: &str, limit: usize, effect: &str) {
        let (name, limit) = (self.name, limit >> 20);
        self.resolver.notices.warn(format!("'{name}': {what} of more than {limit} MiB {effect}"));
    }

    fn with_output<'b>(&'b mut self, out: &'b mut Vec<u8>) -> LogContext<'b> {
        LogContext {
            name: self.name,
            resolver: self.resolver,
            own_functions: self.own_functions,
            text: self.text.is_some().then_some(out as &mut dyn Write),
            incidents: self.incidents.as_deref_mut(),
            samples: self.samples.as_deref_mut(),
            tests: self.tests.as_deref_mut(),
        }
    }
}

#[derive(Default)]
pub(crate) struct LogReader {
    scanner: Scanner,
    stages: LogStages,
}

#[derive(Default)]
struct LogStages {
    general: GeneralReader,
    assembler: Assembler,
    joiner: LogJoiner,
    rewriter: Rewriter,
    follows_trampoline: PerWriter<bool>,
    next_line: u64,
    /// How many wrappers lie around this log.
    depth: usize,
    /// The log within this one's JSON or XML, and its unfinished line.
    inner: Option<Box<(LogReader, Vec<u8>)>>,
}

/// Takes the lines from the scanner to the later stages.
struct Pipeline<'a, 'c> {
    stages: &'a mut LogStages,
    context: &'a mut LogContext<'c>,
}

impl LogReader {
    /// Takes whole lines.
    pub fn feed(&mut self, lines: &[u8], context: &mut LogContext<'_>) -> io::Result<()> {
        self.scanner.feed(lines, &mut Pipeline { stages: &mut self.stages, context })
    }

    /// Takes a piece of a line that is too long to be read.
    pub fn skip(&mut self, piece: &[u8], context: &mut LogContext<'_>) -> io::Result<()> {
        context.warn_of_limit("a line", limits::LOG_LINE, "is copied but not searched");
        self.scanner.skip(piece, &mut Pipeline { stages: &mut self.stages, context })
    }

    pub fn feed_xml(&mut self, document: &[u8], context: &mut LogContext<'_>) -> io::Result<()> {
        let text = document.to_str_lossy();
        let mut pipeline = Pipeline { stages: &mut self.stages, context };
        let (mut written, mut counted, mut number) = (0, 0, 1);
        let mut edited = Vec::new();
        for wrapper in xml::read(&text) {
            let start = wrapper.parts.first().map_or(counted, |part| part.span.start);
            number += memchr::memchr_iter(b'\n', &text.as_bytes()[counted..start]).count() as u64;
            counted = start;
            for (span, new) in pipeline.read_wrapper(wrapper, number)? {
                edited.extend([&text.as_bytes()[written..span.start], new.as_bytes()].concat());
                written = span.end;
            }
        }
        let rest = if written == 0 { document } else { &text.as_bytes()[written..] };
        context
            .text
            .iter_mut()
            .try_for_each(|out| out.write_all(&edited).and_then(|()| out.write_all(rest)))
    }

    pub fn finish(&mut self, context: &mut LogContext<'_>) -> io::Result<()> {
        self.flush(context)?;
        if self.scanner.passed_limit {
            context.warn_of_limit("a report", limits::LOG_PASSAGE, "is read without its end");
        }
        let Some((mut inner, line)) = self.stages.inner.take().map(|inner| *inner) else {
            return Ok(());
        };
        let mut unused = Vec::new();
        inner.feed(&line, &mut context.with_output(&mut unused))?;
        inner.finish(&mut context.with_output(&mut unused))
    }

    /// The log, or a test's part of it, is over.
    fn flush(&mut self, context: &mut LogContext<'_>) -> io::Result<()> {
        let mut pipeline = Pipeline { stages: &mut self.stages, context };
        self.scanner.finish(&mut pipeline)?;
        let line = pipeline.stages.next_line;
        pipeline.stages.assembler.finish(line);
        pipeline.stages.general.finish();
        pipeline.pass(&[], line)?;
        pipeline.stages.joiner.finish();
        pipeline.deliver(line);
        Ok(())
    }

    /// The output of this test follows. Its record, on the line `origin`, has its verdict.
    fn begin_test(&mut self, test: &TestResult, origin: u64, context: &mut LogContext<'_>) {
        let outcome = if test.has_passed { Outcome::Passed } else { Outcome::Failed };
        let name = Some(test.name.clone()).filter(|name| !name.is_empty());
        let (runner, step, line) =
            (Runner::Records, Step::EndedBeforeOutput(outcome), self.stages.next_line);
        let said = TestLine { runner, step, id: None, name, writer: Vec::new(), margin: 0 };
        let tests = self.stages.assembler.tests.apply(said, line).into_iter().collect();
        if let Some(mut header) =
            test.failure.as_ref().and_then(|it| runners::read_failure(&test.name, it))
        {
            header.line = Some(origin);
            let place = Place {
                producer: "records",
                tests,
                first_line: line,
                last_line: line,
                ..Place::default()
            };
            Pipeline { stages: &mut self.stages, context }
                .take_report(RawReport::new(header, place));
        }
    }
}

impl LogStages {
    fn wants_every_line(&self) -> bool {
        let is_inner_busy = |(inner, _): &(LogReader, _)| {
            inner.scanner.is_following() || inner.stages.wants_every_line()
        };
        self.joiner.is_waiting()
            || self.general.follows(self.next_line)
            || self.assembler.first_open_line().is_some()
            || self.inner.as_deref().is_some_and(is_inner_busy)
    }
}

impl Pipeline<'_, '_> {
    /// Gives the parts whose frames are now symbolized, escaped as they were.
    fn read_wrapper(
        &mut self,
        wrapper: Wrapper,
        line: u64,
    ) -> io::Result<Vec<(Range<usize>, String)>> {
        let (inner, unfinished) = &mut **self.stages.inner.get_or_insert_default();
        inner.stages.depth = self.stages.depth + 1;
        let (mut edits, mut out) = (Vec::new(), Vec::new());
        if inner.scanner.writer != wrapper.writer && !unfinished.is_empty() {
            unfinished.push(b'\n');
            inner.feed(&std::mem::take(unfinished), &mut self.context.with_output(&mut out))?;
        }
        (inner.scanner.origin, inner.scanner.writer) = (Some(line), wrapper.writer);
        if let Some(test) = &wrapper.test {
            inner.begin_test(test, line, self.context);
        }
        for part in wrapper.parts {
            let was_clear = unfinished.is_empty() && !inner.scanner.is_holding();
            unfinished.extend(&part.text);
            let is_ended = unfinished.ends_with(b"\n");
            if !is_ended && (!part.may_continue || unfinished.len() > limits::LOG_LINE) {
                unfinished.push(b'\n');
            }
            let whole = text::last_start(unfinished);
            out.clear();
            let context = &mut self.context.with_output(&mut out);
            inner.feed(&unfinished[..whole], context)?;
            if let Some(out) = &mut context.text {
                inner.stages.rewriter.pass(&[], context.resolver, *out)?;
            }
            let is_changed = out != unfinished[..whole];
            unfinished.drain(..whole);
            // Lines that are held back belong to several wrappers, which therefore stay as they are.
            let is_clear = was_clear && unfinished.is_empty() && !inner.scanner.is_holding();
            if is_changed && is_clear && self.context.text.is_some() && !part.span.is_empty() {
                out.pop_if(|_| !is_ended);
                edits.push((part.span, (part.escape)(&out.to_str_lossy())));
            }
        }
        if wrapper.test.is_some() {
            inner.flush(&mut self.context.with_output(&mut out))?;
            inner.scanner.forget();
        }
        Ok(edits)
    }

    fn take_frame(&mut self, frame: LogFrame, at: EventPosition<'_>) -> io::Result<()> {
        let (stages, context) = (&mut *self.stages, &mut *self.context);
        let found = frame.site.as_ref().filter(|_| !frame.is_symbolized()).map(|site| {
            let was_interrupted =
                site.role == Role::Unwound && *stages.follows_trampoline.get(at.stream);
            match &frame.symbol {
                Some((name, offset)) => {
                    context.resolver.find_named(site, was_interrupted.into(), name, *offset)
                }
                None => context.resolver.find(site, was_interrupted),
            }
        });
        let found = found.filter(|found| !(frame.may_be_expanded && found.has_inlined_call()));
        if frame.site.as_ref().is_none_or(|site| site.role == Role::Unwound) {
            *stages.follows_trampoline.reset(at.stream) =
                found.as_ref().is_some_and(|found| found.is_trampoline);
        }
        if context.wants_stacks() {
            stages.assembler.frame(&frame, found.clone(), at);
        }
        match &mut context.text {
            Some(out) => stages.rewriter.frame(frame, found, at, context.resolver, *out),
            None => Ok(()),
        }
    }

    fn take_report(&mut self, report: RawReport) {
        let context = &mut *self.context;
        if report.has_passed_limit() {
            context.warn_of_limit(
                "a crash with frames",
                limits::CRASH_SIZE,
                "is reported without its last ones",
            );
        }
        let (standing, weight) = (report.header.standing, report.header.weight.clone());
        if standing.counts == Counts::AsSample {
            if let Some(samples) = &mut context.samples
                && let Some(report) = report.resolve(context.resolver)
            {
                let (event, weight) =
                    weight.map_or((None, 1), |(event, weight)| (Some(event), weight));
                samples.push(Sample { event, weight, stack: report.incident.stack });
            }
        } else if context.incidents.is_some()
            // A warning that the general reader has seen explains the stack after it.
            && (standing.counts != Counts::Never || standing.author == Author::Unknown)
            && let Some(mut report) = report.resolve(context.resolver)
        {
            report.incident.log = context.name.to_owned();
            report.incident.was_wrapped = self.stages.depth > 0;
            report.incident.joined.iter_mut().for_each(|it| it.log = context.name.to_owned());
            self.stages.joiner.add_report(report, context.own_functions);
        }
    }

    /// Takes what the general reader has found, while the tests that it lies in are still running.
    fn take_guesses(&mut self) {
        for passage in std::mem::take(&mut self.stages.general.found) {
            let report = RawReport::of_passage(
                passage,
                &mut self.stages.assembler.tests,
                self.context.resolver,
            );
            self.take_report(report);
        }
        for (output, line, label) in self.stages.general.output.drain(..) {
            self.stages.joiner.add(line, Item::Output(output, label));
        }
    }

    /// Says whether the line starts or ends a test.
    fn read_tests(&mut self, line: &Line<'_>, reading: &Reading) -> bool {
        self.stages.assembler.tests.catch_up(line);
        let is_frame = reading.events.iter().any(|(_, event)| event.is_frame());
        let said =
            if is_frame || !reading.may_be_runners { None } else { runners::read_marked(line) };
        let is_runners = said.is_some();
        if let Some(said) = &said {
            self.stages.general.finish();
            self.take_guesses();
            let has_succeeded = said.step == Step::AllPassed;
            let item =
                if has_succeeded { Item::Success } else { Item::TestBoundary(said.runner.scope()) };
            self.stages.joiner.add(line.number, item);
        }
        let event = self.stages.assembler.tests.read(line, said);
        if let Some(tests) = &mut self.context.tests {
            tests.extend(event);
        }
        is_runners
    }

    fn deliver(&mut self, next_line: u64) {
        self.stages.next_line = next_line;
        if !self.context.wants_stacks() {
            return;
        }
        self.stages.assembler.expire(next_line);
        for report in std::mem::take(&mut self.stages.assembler.finished) {
            self.take_report(report);
        }
        self.take_guesses();
        let LogStages { assembler, general, joiner, .. } = self.stages;
        let open = assembler.first_open_line().into_iter().chain(general.first_open_line());
        joiner.advance(open.min().unwrap_or(next_line));
        if let Some(incidents) = &mut self.context.incidents {
            incidents.append(&mut joiner.finished);
        }
    }
}

/// How much of a line is left to the general reader, once a format has found `event` in it.
fn claim_of(family: &str, event: &Event) -> Claim {
    match &event.what {
        _ if family == general::NAME => Claim::None,
        // Other programs say "panic:" too.
        Evidence::Begin(header)
            if matches!(header.standing.counts, Counts::WithFrames(_))
                && header.standing.stage == Stage::Message =>
        {
            Claim::None
        }
        Evidence::Begin(header) if header.standing.stage == Stage::Exit => Claim::Exit,
        Evidence::Begin(_) | Evidence::Detail(_) => Claim::Header,
        // The general reader knows this line too, and the frame before it may be its own.
        Evidence::InlinedBy(_) => Claim::None,
        _ => Claim::Report,
    }
}

impl LineSink for Pipeline<'_, '_> {
    fn wants_every_line(&self) -> bool {
        self.context.tests.is_some() || self.stages.wants_every_line()
    }

    fn unwrap(&mut self, line: &Line<'_>) -> io::Result<bool> {
        let Some(wrapper) = (self.stages.depth < limits::LOG_WRAPPERS)
            .then(|| json::read_line(line.text))
            .flatten()
        else {
            return Ok(false);
        };
        let (mut edited, mut written) = (Vec::new(), 0);
        for (span, new) in self.read_wrapper(wrapper, line.origin)? {
            let span = line.raw_range(&span);
            edited.extend([&line.raw[written..span.start], new.as_bytes()].concat());
            written = span.end;
        }
        self.pass(&edited, line.number)?;
        self.pass(&line.raw[written..], line.next_number)?;
        Ok(true)
    }

    fn pass(&mut self, bytes: &[u8], line: u64) -> io::Result<()> {
        if let Some(out) = &mut self.context.text {
            self.stages.rewriter.pass(bytes, self.context.resolver, *out)?;
        }
        self.deliver(line);
        Ok(())
    }

    fn read(&mut self, line: &Line<'_>, reading: &mut Reading) -> io::Result<()> {
        let wants_incidents = self.context.incidents.is_some();
        let mut claim = if reading.is_previewed { Claim::Report } else { Claim::None };
        // Most lines with a word such as "fatal" have nothing to do with a crash.
        let matters = !reading.events.is_empty()
            || self.wants_every_line()
            || wants_incidents && general::ends_process(line);
        if wants_incidents && matters && self.read_tests(line, reading) {
            claim = Claim::Test;
        }
        let is_frame = !reading.is_previewed && reading.events.iter().any(|(_, it)| it.is_frame());
        for (family, event) in reading.events.drain(..) {
            claim = claim.max(claim_of(family, &event));
            let Event { margin, what } = event;
            let stream = match &what {
                Evidence::Frame(frame) => frame.stream,
                _ => None,
            };
            let stream = stream.unwrap_or_else(|| line.stream(margin));
            let at = EventPosition { line, margin, stream, family };
            let assembler = &mut self.stages.assembler;
            match what {
                Evidence::Frame(frame) => self.take_frame(*frame, at)?,
                _ if !self.context.wants_stacks() => {}
                Evidence::Begin(header) => assembler.begin(header, at),
                Evidence::Detail(detail) => assembler.detail(detail, at),
                Evidence::Fact(fact) => assembler.fact(fact, at),
                Evidence::Section(label) => assembler.section(label, at),
                Evidence::InlinedBy(caller) => assembler.inlined_by(caller, at),
                Evidence::Location(location) => assembler.location(location, at),
                Evidence::End(summary) => assembler.end(summary, at),
            }
        }
        if wants_incidents && matters {
            let LogStages { assembler, general, .. } = self.stages;
            if claim == Claim::Report {
                if assembler.has_loose_frame(line.number) {
                    claim = Claim::LooseFrame;
                } else if is_frame && assembler.is_idle() && general.follows(line.number) {
                    // Other producers have borrowed the shape of the format's frames.
                    claim = Claim::None;
                }
            }
            general.read(line, claim, reading.may_be_ending);
        }
        if let Some(out) = &mut self.context.text {
            self.stages.rewriter.end_line(line, self.context.resolver, *out)?;
        }
        self.deliver(line.next_number);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::triage::incidents::RULES;
    use crate::{Options, Symbolizer};

    #[test]
    fn each_rule_joins_the_reports_of_its_example() {
        let mut resolver = Resolver::new(Symbolizer::new(Options::default()));
        let names = |incident: &Incident| {
            incident.stack.frames.iter().map(|it| it.source.function.clone()).collect()
        };
        for rule in RULES {
            let (mut reader, mut incidents) = (LogReader::default(), Vec::new());
            let mut context = LogContext {
                name: rule.name,
                resolver: &mut resolver,
                own_functions: &names,
                text: None,
                incidents: Some(&mut incidents),
                samples: None,
                tests: None,
            };
            reader.feed(rule.example.as_bytes(), &mut context).unwrap();
            reader.finish(&mut context).unwrap();
            assert_eq!(
                (incidents.len(), reader.stages.joiner.applied.last()),
                (1, Some(&rule.name)),
                "{}",
                rule.name
            );
        }
    }
}
