//! Reads the reports of the [`PRODUCERS`], each of which is a table of lines.
//!
//! A pattern says what it has found by the names of its groups.
//!
//! | In a header | |
//! |---|---|
//! | `signal`, `described`, `status` | a signal by name or number, or in words; an exit status |
//! | `kind` | words that name the error |
//! | `pid`, `thread` | the process; a Rust thread |
//! | `expected` | the crash was meant to happen |
//! | `function`, `exact`, `test`, `text`, `command` | keys, the last two without their values |
//! | `condition`, `exception`, `panic` | a key that is also the cause |
//! | `location`, or `file` and `line` | a place in the source, whose file is a key too |
//!
//! | In a frame | |
//! |---|---|
//! | `function`; `location`, or `file` and `line` | what the log knows of the source |
//! | `pc`, `module`, `offset` | the run-time address, the binary, the offset from its start |
//! | `first` | the frame may start a report that has no header |
//! | `annotation` | what an earlier run has added |

use foldhash::HashMap;

use super::event::{Event, Evidence, LogFrame, Membership};
use super::fields;
use super::formats::annotation;
use super::header::{Counts, Header, Standing};
use super::producers::PRODUCERS;
use super::producers::entry::{Effect, Entry, Lead, Phase, Producer};
use crate::model::address::{Image, Place, Role, Site, base_name};
use crate::triage::limits;
use crate::triage::lines::line::Line;
use crate::triage::lines::pattern::{self, Fields};

/// Lines from a frame to the next, at most. Other processes may write between them.
const FRAME_REACH: u64 = 12;

/// A report that is being read.
struct OpenReport {
    producer: &'static Producer,
    label: Vec<u8>,
    /// The length of the header's prefix, and its last byte.
    margin: (usize, Option<u8>),
    phase: Phase,
    last_line: u64,
    /// In the current stack.
    frames: u64,
    /// The header ends in a colon.
    is_introduction: bool,
}

#[derive(Default)]
pub(super) struct TableReader {
    /// One for each producer and writer, the newest last.
    reports: Vec<OpenReport>,
    build_ids: HashMap<String, Vec<u8>>,
}

impl TableReader {
    pub fn follows(&self) -> bool {
        !self.reports.is_empty()
    }

    /// `marked` has a bit for each producer whose marks are in the line.
    pub fn read(&mut self, line: &Line<'_>, marked: u128, events: &mut Vec<(&'static str, Event)>) {
        if marked & ((1 << PRODUCERS.len()) - 1) == 0 && self.reports.is_empty() {
            return;
        }
        self.reports.retain(|report| line.number - report.last_line <= report.producer.reach);
        for (index, &producer) in PRODUCERS.iter().enumerate() {
            if marked >> index & 1 == 0 && !self.reports.iter().any(|report| report.is_of(producer))
            {
                continue;
            }
            let mut emit = |event| events.push((producer.name, event));
            producer.lines.iter().find_map(|entry| self.apply(producer, entry, line, &mut emit));
            if events.last().is_some_and(|(_, event)| event.is_frame()) {
                break;
            }
        }
    }

    fn apply(
        &mut self,
        producer: &'static Producer,
        entry: &Entry,
        line: &Line<'_>,
        emit: &mut dyn FnMut(Event),
    ) -> Option<()> {
        let is_frame =
            matches!(entry.effect, Effect::Frame | Effect::FrameOr(..) | Effect::Location);
        let fits = |report: &OpenReport| {
            let is_far = is_frame
                && report.phase == Phase::Stack
                && line.number - report.last_line > FRAME_REACH;
            let is_late = matches!(entry.effect, Effect::Signal) && report.frames > 1;
            report.is_of(producer) && entry.phases.contains(&report.phase) && !is_far && !is_late
        };
        let may_begin = matches!(entry.effect, Effect::Begin(..) | Effect::FrameOr(..));
        if !may_begin && !self.reports.iter().any(fits) {
            return None;
        }
        let mut introduced = self.reports.iter().rev().filter(|it| fits(it) && it.is_introduction);
        let skipped = match entry.lead {
            Lead::AsHeader => introduced.find_map(|report| report.body(line))?,
            _ => 0,
        };
        let fields = pattern::find(entry.pattern, &line.text[skipped..])?;
        let margin = skipped + fields.start();
        if !entry.lead.admits(line, margin) {
            return None;
        }
        let label = line.label(margin);
        let own = self.reports.iter().rposition(|it| it.is_of(producer) && it.label == label);
        let mut index = own
            .or_else(|| self.reports.iter().rposition(|report| report.is_of(producer)))
            .filter(|&index| fits(&self.reports[index]));

        let has_header = index.is_some_and(|index| self.reports[index].phase != Phase::Stack);
        let header = match entry.effect {
            Effect::Begin(kind, standing) => {
                Some(fields::header(kind, standing, &fields, &line.text[margin..]))
            }
            Effect::FrameOr(kind, standing) if fields.get("first").is_some() && !has_header => {
                Some(Header { keys: Some(Vec::new()), ..Header::new(kind, b"", standing) })
            }
            _ => None,
        };
        if let Some(header) = header {
            let Producer { runtime, capture, reach, .. } = *producer;
            let header = Header { runtime, capture, reach: Some(reach), ..header.with_sections() };
            emit(Evidence::Begin(header).at(margin));
            self.build_ids.clear();
            // A header may follow unfinished output.
            self.reports.retain(|it| !it.is_of(producer) || !label.starts_with(&it.label));
            self.reports.drain(..self.reports.len().saturating_sub(limits::LOG_STREAMS));
            index = Some(self.reports.len());
            self.reports.push(OpenReport {
                producer,
                label,
                margin: (margin, line.text[..margin].last().copied()),
                phase: Phase::Opened,
                last_line: line.number,
                frames: 0,
                is_introduction: line.text.ends_with(b":"),
            });
        }
        self.perform(entry.effect, index?, &fields, line, &mut |what| emit(what.at(margin)));
        Some(())
    }

    fn perform(
        &mut self,
        effect: Effect,
        index: usize,
        fields: &Fields<'_>,
        line: &Line<'_>,
        emit: &mut dyn FnMut(Evidence),
    ) {
        let report = &mut self.reports[index];
        report.last_line = line.number;
        let is_aside = report.phase == Phase::Aside;
        match effect {
            Effect::Begin(..) => {}
            Effect::Detail(kind) => {
                report.phase = Phase::Header;
                emit(Evidence::Detail(fields::detail(kind, fields)));
            }
            Effect::Signal => emit(Evidence::Detail(fields::header(
                "",
                Standing::default(),
                fields,
                fields.all(),
            ))),
            Effect::Module => {
                report.phase = Phase::Header;
                if let Some((module, id)) = fields.text(&["module"]).zip(fields.get("id"))
                    && self.build_ids.len() < limits::LOG_MAPPINGS
                {
                    let id = hex::decode(id).unwrap_or_default();
                    self.build_ids.insert(base_name(&module).to_owned(), id);
                }
            }
            Effect::Continue => emit(Evidence::Detail(Header::default())),
            Effect::Thread if is_aside || report.phase == Phase::Stack => {
                (report.phase, report.frames) = (Phase::Aside, 0)
            }
            Effect::Aside => report.phase = Phase::Aside,
            Effect::Thread | Effect::Stack(_) => {
                (report.phase, report.frames) = (Phase::Stack, 0);
                emit(Evidence::Section(if let Effect::Stack(label) = effect { label } else { "" }));
            }
            Effect::Frame | Effect::FrameOr(..) => {
                if !is_aside {
                    report.phase = Phase::Stack;
                }
                report.frames += 1;
                let role = if report.frames == 1 { Role::Exact } else { Role::Return };
                let membership =
                    if is_aside { Membership::Bystander } else { Membership::Continues };
                let frame = annotation::frame(line.text, membership);
                emit(Evidence::Frame(Box::new(self.fill(frame, fields, role))));
            }
            Effect::Location => emit(Evidence::Location(fields::source(fields))),
            Effect::End | Effect::Cancel => {
                if let Effect::Cancel = effect {
                    let mut cancelled = Header::default();
                    cancelled.standing.counts = Counts::Never;
                    emit(Evidence::Detail(cancelled));
                }
                emit(Evidence::End(None));
                self.reports.remove(index);
            }
        }
    }

    fn fill(&self, mut frame: LogFrame, fields: &Fields<'_>, role: Role) -> LogFrame {
        frame.pc = fields.number("pc", 16);
        let printed = Some(fields::source(fields)).filter(|source| !source.function.is_empty());
        frame.printed = fields.get("annotation").and_then(annotation::parse).or(printed);
        let mut image = fields.get("module").map(Image::named);
        if let Some(offset) = fields.number("offset", 16)
            && let Some(mut image) = image.take()
        {
            image.build_id = self.build_ids.get(&*image.base_name()).cloned().unwrap_or_default();
            frame.site = Some(Site { image, place: Place::FromBase(offset), role });
        } else {
            frame.module = image.or_else(|| frame.pc.and_then(guess_module));
        }
        frame
    }
}

/// Linux maps libraries at the top of the address space, so a lower address is the program's.
pub(super) fn guess_module(pc: u64) -> Option<Image> {
    let bit = pc.checked_ilog2().filter(|&bit| bit >= 16)?;
    (!matches!(pc >> (bit / 4 * 4), 0x7 | 0xb | 0xf)).then(Image::default)
}

/// The header that one line by itself would be, such as the message of an `abort` in a core.
pub(crate) fn read_message(text: &[u8]) -> Option<Header> {
    let mut events = Vec::new();
    let messages = PRODUCERS.iter().enumerate().filter(|(_, it)| pattern::is_match(it.marks, text));
    let marked = messages.map(|(index, _)| 1 << index).sum();
    TableReader::default().read(&Line::of(text), marked, &mut events);
    events.into_iter().find_map(|(_, event)| match event.what {
        Evidence::Begin(header) => Some(header),
        _ => None,
    })
}

impl OpenReport {
    fn is_of(&self, producer: &Producer) -> bool {
        std::ptr::eq(self.producer, producer)
    }

    /// Where the text starts on a line that has the header's prefix. A number in it may grow.
    fn body(&self, line: &Line<'_>) -> Option<usize> {
        let (margin, last) = self.margin;
        let is_alike = |&at: &usize| {
            line.text.get(..at).is_some_and(|prefix| prefix.last().copied() == last)
                && line.label(at) == self.label
        };
        let found = [margin, margin + 1, margin.saturating_sub(1)].into_iter().find(is_alike);
        found.or((!self.label.contains(&b'|')).then_some(0))
    }
}
