//! Sorts the events of a log into reports, which may be interleaved or cut off.

use std::rc::Rc;

use super::cursor;
use super::event::{Header, LogFrame, Membership, STACK_TRACE, Standing};
use super::line::{Line, Stream};
use super::resolve::Found;
use crate::model::address::Site;
use crate::triage::frame::Source;
use crate::triage::limits;

/// A report that has had no event for this many lines is over.
const PATIENCE: u64 = 1000;

/// Lines from a message to its optional stack, at most. UBSan's notes come between them.
const STACK_REACH: u64 = 20;

pub(crate) struct Report {
    pub header: Header,
    pub line: u64,
    pub stacks: Vec<Stack>,
    pub is_cut_off: bool,
    /// Its last line has come.
    pub is_complete: bool,
    /// Another process's report was under way in the same stream.
    pub is_interleaved: bool,
    /// Frames were left out at [`limits::CRASH_SIZE`].
    pub passed_limit: bool,
    pub family: &'static str,
    stream: Stream,
    /// Two of its lines have had the same prefix. A header may follow unfinished output, and some
    /// prefixes change on every line; until then, lines of any stream may join.
    is_stream_certain: bool,
    has_header: bool,
    next_label: Option<&'static str>,
    last_line: u64,
    size: usize,
}

pub(crate) struct Stack {
    /// The crash's own stack has none.
    pub label: Option<&'static str>,
    pub entries: Vec<Entry>,
}

/// One frame line.
pub(crate) struct Entry {
    pub pc: Option<u64>,
    pub site: Option<Rc<Site>>,
    pub found: Option<Rc<Found>>,
    /// What the log says, innermost first.
    pub printed: Vec<Source>,
}

impl Entry {
    /// No frame lies below it.
    fn is_root(&self) -> bool {
        let found = self.found.iter().flat_map(|found| found.chains.iter().flatten());
        self.printed.iter().chain(found).any(|source| {
            matches!(&*source.function, "_start" | "clone" | "clone3" | "__clone" | "__clone3")
        })
    }
}

impl Report {
    fn has_own_stack(&self) -> bool {
        self.stacks.iter().any(|stack| stack.label.is_none())
    }

    /// Its header names the address of a stack that has not come yet.
    fn awaits_stack(&self) -> bool {
        self.header.pc.is_some() && !self.has_own_stack()
    }

    /// The next stack is its own or one that it has announced, and has no address to go by.
    fn expects_stack(&self) -> bool {
        let Header { process, pc, standing, .. } = self.header;
        let is_due = process.is_some() && pc.is_none() && standing != Standing::Announcement;
        self.next_label.is_some() || is_due && !self.has_own_stack()
    }

    fn may_take(&self, frame: &LogFrame, at: Position<'_>) -> bool {
        if self.header.is_stack_optional && self.stacks.is_empty() {
            // With markup, all the modules of the process come first.
            let is_near = at.line.number - self.last_line <= STACK_REACH
                || cursor::contains(at.line.previous, "{{{")
                || at.line.follows_another_stream(at.margin);
            return is_near && frame.membership == Membership::Starts(STACK_TRACE);
        }
        self.has_header
            || frame.number.is_some()
            || self.stream == at.stream
            || at.line.is_numbered(at.margin)
    }

    fn last_entry(&mut self) -> Option<&mut Entry> {
        self.stacks.last_mut()?.entries.last_mut()
    }

    /// Counts `size` more bytes, and says whether they are within the limit.
    fn admits(&mut self, size: usize) -> bool {
        self.size = self.size.saturating_add(size + size_of::<Entry>());
        self.passed_limit = self.size > limits::CRASH_SIZE;
        !self.passed_limit
    }
}

/// Where an event stands in the log.
#[derive(Clone, Copy)]
pub(crate) struct Position<'a> {
    pub line: &'a Line<'a>,
    pub margin: usize,
    pub stream: Stream,
    pub family: &'static str,
}

#[derive(Default)]
pub(crate) struct Assembler {
    /// The one that last had an event is last.
    open: Vec<Report>,
    pub finished: Vec<Report>,
    has_ended: bool,
}

impl Assembler {
    pub fn begin(&mut self, header: Header, at: Position<'_>) {
        let is_announcement = |report: &Report| report.header.standing == Standing::Announcement;
        if let Some(index) = self
            .find(at, is_announcement)
            .filter(|&index| self.open[index].header.kind == header.kind)
        {
            self.open.remove(index);
        }
        // Processes that share a stream may each begin a report before the other's is over.
        let is_beside = |report: &Report| report.stream == at.stream && report.family == at.family;
        self.close_if(|report| {
            let is_of_another =
                report.header.process.is_some() && report.header.process != header.process;
            is_beside(report) && !is_of_another && !report.awaits_stack()
        });
        let index = self.start(header, true, at);
        if self.open[..index].iter().any(is_beside) {
            self.open
                .iter_mut()
                .filter(|report| is_beside(report))
                .for_each(|report| report.is_interleaved = true);
        }
    }

    pub fn section(&mut self, label: &'static str, at: Position<'_>) {
        // ASan says where a thread was created after its `SUMMARY` line.
        let index = self
            .find(at, Report::has_own_stack)
            .or_else(|| self.find(at, |_| true))
            .unwrap_or_else(|| {
                self.start(Header::default().standing(Standing::Consequence), false, at)
            });
        self.touch(index, at).next_label = Some(label);
    }

    pub fn end(&mut self, summary: Option<Header>, at: Position<'_>) {
        // Test runners repeat summaries, so one that ends nothing counts only if it is the first.
        let is_remnant = summary.is_some() && !self.has_ended;
        let is_summarized = |report: &Report| {
            report.has_own_stack()
                && summary.as_ref().is_some_and(|summary| summary.kind == report.header.kind)
        };
        let found =
            self.find(at, is_summarized).or_else(|| self.find(at, |report| !report.awaits_stack()));
        if let Some(index) =
            found.or_else(|| is_remnant.then(|| self.start(Header::default(), false, at)))
        {
            let mut report = self.open.remove(index);
            let is_sequel = report.header.standing == Standing::Consequence && self.has_ended;
            if let Some(summary) = summary.filter(|_| !report.has_header && !is_sequel) {
                report.header = summary;
            }
            (self.has_ended, report.is_complete) = (true, true);
            self.finished.push(report);
        }
    }

    pub fn frame(&mut self, frame: &LogFrame, found: Option<Rc<Found>>, at: Position<'_>) {
        if matches!(frame.membership, Membership::Bystander | Membership::Mention) {
            return;
        }
        let Some((index, starts_stack)) = self.place(frame, at) else {
            return;
        };
        let report = self.touch(index, at);
        let printed =
            frame.printed.as_ref().map_or(0, |printed| printed.function.len() + printed.file.len());
        if !report.admits(printed + frame.site.as_ref().map_or(0, |site| site.size())) {
            return;
        }
        if starts_stack {
            let label = report.next_label.take().or(report.has_own_stack().then_some("related"));
            report.is_cut_off |= label.is_none() && frame.number.is_some_and(|number| number > 0);
            report.stacks.push(Stack { label, entries: Vec::new() });
        }
        let entry = Entry {
            pc: frame.pc,
            site: frame.site.clone().map(Rc::new),
            found,
            printed: frame.printed.iter().cloned().collect(),
        };
        // Nothing else says that a backtrace is over.
        let is_complete = frame.number.is_none() && !report.has_header && entry.is_root();
        report
            .stacks
            .last_mut()
            .expect("`place` starts a stack where there is none")
            .entries
            .push(entry);
        if is_complete {
            self.finished.extend(self.open.pop());
        }
    }

    pub fn inlined_by(&mut self, caller: Source, at: Position<'_>) {
        if let Some(printed) = self.amend(&caller, at) {
            printed.iter_mut().rev().take(1).for_each(|callee| callee.inlined = true);
            printed.push(caller);
        }
    }

    pub fn location(&mut self, location: Source, at: Position<'_>) {
        if let Some(source) = self.amend(&location, at).and_then(|printed| printed.last_mut()) {
            (source.file, source.line) = (location.file, location.line);
        }
    }

    /// The log has reached `line`.
    pub fn expire(&mut self, line: u64) {
        self.close_if(|report| line - report.last_line > PATIENCE);
    }

    /// The log is over, and `line` is the one after its last line ending.
    pub fn finish(&mut self, line: u64) {
        for report in &mut self.open {
            // A thread starts in the C library, whose frames may have no names.
            let may_be_whole = !report.has_header
                && report
                    .last_entry()
                    .and_then(|entry| entry.site.as_ref())
                    .is_some_and(|site| site.image.is_system());
            let is_in_own_stack = report.stacks.len() <= 1 && report.next_label.is_none();
            report.is_cut_off |= is_in_own_stack && !may_be_whole && line - report.last_line <= 1;
        }
        self.close_if(|_| true);
    }

    /// The report that a frame belongs to, and whether the frame starts a stack there.
    fn place(&mut self, frame: &LogFrame, at: Position<'_>) -> Option<(usize, bool)> {
        let is_top = frame.number == Some(0);
        // The header has the address after the call, and the frame one within it.
        let is_awaited = |report: &Report| {
            report.awaits_stack()
                && report.header.pc.zip(frame.pc).is_some_and(|(a, b)| a.abs_diff(b) <= 8)
        };
        if let Some(index) = self.find(at, is_awaited).filter(|_| is_top) {
            self.open[index].next_label = None;
            return Some((index, true));
        }
        let may_join = |report: &Report| report.may_take(frame, at);
        let fits = |report: &Report| {
            may_join(report)
                && if is_top { report.expects_stack() } else { !report.stacks.is_empty() }
        };
        if let Some(index) = self.find(at, fits).or_else(|| self.find(at, may_join)) {
            let report = &mut self.open[index];
            let follows_inline = report
                .last_entry()
                .and_then(|entry| entry.printed.last())
                .is_some_and(|source| source.inlined);
            let starts_stack = match frame.number {
                Some(_) => is_top && !follows_inline,
                None if report.has_header => report.next_label.is_some(),
                None => starts_backtrace(report, frame, at),
            };
            if !starts_stack
                || report.stacks.is_empty()
                || report.header.has_sections
                || report.next_label.is_some()
            {
                return Some((index, starts_stack || report.stacks.is_empty()));
            }
            self.finished.push(self.open.remove(index));
        }
        let Membership::Starts(kind) = frame.membership else {
            return None;
        };
        Some((self.start(Header::new(kind, b""), false, at), true))
    }

    fn start(&mut self, header: Header, has_header: bool, at: Position<'_>) -> usize {
        if self.open.len() == limits::LOG_STREAMS {
            self.finished.push(self.open.remove(0));
        }
        self.open.push(Report {
            line: header.line.unwrap_or(at.line.number),
            header,
            stacks: Vec::new(),
            is_cut_off: false,
            is_complete: false,
            is_interleaved: false,
            passed_limit: false,
            family: at.family,
            stream: at.stream,
            is_stream_certain: false,
            has_header,
            next_label: None,
            last_line: at.line.number,
            size: 0,
        });
        self.open.len() - 1
    }

    /// The latest report that an event at this position may belong to.
    fn find(&self, at: Position<'_>, is_suitable: impl Fn(&Report) -> bool) -> Option<usize> {
        let latest = |is_wanted: &dyn Fn(&Report) -> bool| {
            self.open.iter().rposition(|report| report.family == at.family && is_wanted(report))
        };
        let has_stream = latest(&|report| report.stream == at.stream).is_some();
        latest(&|report| {
            is_suitable(report)
                && if has_stream { report.stream == at.stream } else { !report.is_stream_certain }
        })
    }

    fn touch(&mut self, index: usize, at: Position<'_>) -> &mut Report {
        self.open[index..].rotate_left(1);
        let report = self.open.last_mut().expect("`index` is that of an open report");
        report.is_stream_certain |=
            report.stream == at.stream && report.last_line != at.line.number;
        (report.stream, report.last_line) = (at.stream, at.line.number);
        report
    }

    /// The levels of the frame that a line such as `(inlined by) …` adds to, in any family.
    fn amend(&mut self, addition: &Source, at: Position<'_>) -> Option<&mut Vec<Source>> {
        let is_adjacent = |report: &Report| report.last_line + 1 == at.line.number;
        let index = self
            .open
            .iter()
            .rposition(|report| report.stream == at.stream || is_adjacent(report))?;
        let stream = self.open[index].stream;
        let report = self.touch(index, Position { stream, ..at });
        report
            .admits(addition.function.len() + addition.file.len())
            .then(|| report.last_entry())?
            .map(|entry| &mut entry.printed)
    }

    fn close_if(&mut self, is_over: impl Fn(&Report) -> bool) {
        self.finished.extend(self.open.extract_if(.., |report| is_over(report)));
    }
}

/// Frames without numbers or a header: a new backtrace starts after other output of the same
/// writer, or with the same call to `backtrace()` as the one before.
fn starts_backtrace(report: &Report, frame: &LogFrame, at: Position<'_>) -> bool {
    let first = report.stacks.first().and_then(|stack| stack.entries.first());
    let has_gap = at.line.number > report.last_line + 1;
    first.is_some_and(|first| first.site.as_deref() == frame.site.as_ref())
        || has_gap && (at.line.is_numbered(at.margin) || !at.line.follows_another_stream(at.margin))
}
