//! Turns each request into a look-up for the batch, or into a reply at once.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, Write};
use std::mem::ManuallyDrop;

use bstr::{ByteSlice, ByteVec};

use super::batch::Batch;
use super::modules::{Modules, Opened, Origin};
use super::request::{ModuleName, Syntax, Target, Verb};
use super::stream::{self, Line, Output, Responder};
use crate::error::Error;
use crate::facts::{Answer, Global};
use crate::limits;
use crate::module::{Address, Module};
use crate::output::{Printer, Style, Subject};
use crate::process::{Place, Process};
use crate::symbolizer::Symbolizer;

/// How to read requests.
#[derive(Debug, Default)]
pub(crate) struct Settings {
    /// The name in front of messages.
    pub program: String,
    pub syntax: Syntax,
    /// The module of every request. Without one, each request names its own.
    pub module: Option<ModuleName<'static>>,
    pub origin: Origin,
    /// Addresses are this process's, and each one's mapping gives its module.
    pub process: Option<Process>,
    /// Subtracted from every address.
    pub adjustment: u64,
    /// Answer the addr2line clients' end markers as binutils does.
    pub has_end_markers: bool,
}

pub(crate) struct Session {
    settings: Settings,
    printer: Printer,
    modules: Modules,
    batch: Batch,
}

impl Session {
    pub fn new(settings: Settings, printer: Printer, symbolizer: Symbolizer) -> Self {
        let allowance = usize::try_from(symbolizer.cache_size() / 4).unwrap_or(usize::MAX);
        let modules = Modules::new(symbolizer, settings.origin.clone());
        Self {
            settings,
            printer,
            modules,
            batch: Batch::new(allowance),
        }
    }

    /// Opens the file that the command line names, so that a bad one fails before any request.
    pub fn open_file(&mut self) -> Result<Option<&Module>, Error> {
        let Some(name @ ModuleName::Path(_)) = &self.settings.module else {
            return Ok(None);
        };
        let position = self.modules.find(name);
        self.modules
            .get(position)
            .map(|opened| Some(&opened.module))
            .map_err(Error::clone)
    }

    /// Answers `requests`, or stdin if there are none. The process is expected to end next.
    pub fn run(self, requests: Vec<OsString>) -> io::Result<()> {
        // Freeing parsed units one by one would only delay the exit.
        let session = &mut *ManuallyDrop::new(self);
        let output = &mut Output::default();
        if requests.is_empty() {
            return stream::serve(session, output);
        }
        session.printer.as_list = true;
        let framing = session.printer.framing();
        for (index, request) in requests.iter().enumerate() {
            let before = if index == 0 {
                framing.open
            } else {
                framing.separator
            };
            if !before.is_empty() {
                session.batch.push_text(|out| out.extend_from_slice(before));
            }
            session.accept(Line::Text(&Vec::from_os_str_lossy(request)), output)?;
        }
        session.catch_up(output)?;
        output.buffer.extend_from_slice(framing.close);
        output.flush()
    }

    fn ask(&mut self, line: &[u8]) {
        let has_module = self.settings.module.is_some() || self.settings.process.is_some();
        let mut request = self.settings.syntax.parse(line, has_module);
        if let Target::Malformed(reason) = request.target {
            report(&self.settings.program, line, reason);
        }
        let mut place = None;
        if let Some(process) = &mut self.settings.process {
            if let Target::Address(number) = request.target {
                place = process.find(number.wrapping_sub(self.settings.adjustment));
            }
            match (place, request.target) {
                (Some(place), _) => {
                    let path = Vec::from_path_lossy(process.file(place));
                    request.module = Some(ModuleName::Path(path.into_owned().into()));
                }
                (None, Target::Address(number)) => return self.miss(request.verb, number),
                _ => {}
            }
        }
        let name = request.module.as_ref().or(self.settings.module.as_ref());
        let is_question = matches!(request.target, Target::Address(_) | Target::Symbol { .. });
        let needs_module =
            is_question || (request.module.is_none() && self.settings.has_end_markers);
        let position = name
            .filter(|_| needs_module)
            .map(|name| self.modules.find(name));

        match (name, position) {
            (_, Some(position)) if is_question && self.modules.get(position).is_ok() => {
                self.look_up(position, place, request.verb, request.target);
            }
            (Some(name), Some(position)) if is_question => {
                let is_news = self.modules.should_report(name);
                let error = self.modules.get(position).err().filter(|_| is_news);
                let label = name.label();
                let subject = subject_of(
                    request.target,
                    Subject {
                        module: &label,
                        ..Subject::default()
                    },
                );
                let (printer, program) = (&self.printer, &self.settings.program);
                self.batch.push_text(|out| {
                    write_failure(printer, program, subject, request.verb, error, out)
                });
            }
            _ => {
                let opened = position.and_then(|position| self.modules.get(position).ok());
                let subject = Subject {
                    module: match name {
                        Some(ModuleName::Path(path)) if request.target != Target::Nothing => path,
                        _ => b"",
                    },
                    address_size: opened.map_or(8, |opened| opened.subject(None).address_size),
                    ..Subject::default()
                };
                self.batch.push_text(|out| match request.target {
                    Target::EndMarker if self.settings.has_end_markers => {
                        self.printer.write_end_marker(subject, out)
                    }
                    _ => self.printer.write_code(subject, Answer::default(), out),
                });
            }
        }
    }

    /// The reply for a run-time address that lies in no file.
    fn miss(&mut self, verb: Verb, number: u64) {
        let subject = Subject {
            address: Some(number),
            address_size: 8,
            ..Subject::default()
        };
        let printer = &self.printer;
        self.batch.push_text(|out| match verb {
            Verb::Code => printer.write_code(subject, Answer::default(), out),
            _ => write_failure(printer, "", subject, verb, None, out),
        });
    }

    fn look_up(&mut self, position: usize, place: Option<Place>, verb: Verb, target: Target<'_>) {
        let opened = self.modules.get(position).expect("the caller checked");
        let (module, printer) = (&opened.module, &self.printer);
        let mut subject = subject_of(target, opened.subject(None));
        let is_binutils = self.settings.syntax == Syntax::Binutils;
        let address = match target {
            Target::Address(mut number) => {
                if is_binutils {
                    number &= opened.address_mask();
                    subject.address = Some(number);
                }
                // All ones marks the end of a request for pprof and the sanitizers, which wait
                // for its miss.
                let is_marker = number == u64::MAX || number == opened.address_mask();
                let adjusted = number.wrapping_sub(self.settings.adjustment);
                if is_marker {
                    None
                } else if let Some((process, place)) = self.settings.process.as_ref().zip(place) {
                    let address = process.link_address(place, module.binary());
                    address.and_then(|address| module.locate(address))
                } else {
                    self.modules.locate(opened, adjusted)
                }
            }
            Target::Symbol { name, offset } => {
                let places = find_places(opened, name, offset, is_binutils);
                if !is_binutils && verb == Verb::Code {
                    let answer_each = |visit: &mut dyn FnMut(Answer<'_>)| {
                        for address in places.iter().filter_map(|place| place.0) {
                            module.answer(address, printer.query(), &mut *visit);
                        }
                    };
                    return self
                        .batch
                        .push_text(|out| printer.write_places(subject, &answer_each, out));
                }
                let (address, number) = places.first().copied().unwrap_or_default();
                subject.address = (printer.style != Style::Json).then_some(number);
                address
            }
            _ => None,
        };
        match (verb, address.zip(subject.address)) {
            (Verb::Code, Some((address, number))) => {
                self.batch.push_lookup(position, address, number)
            }
            (Verb::Code, None) => self
                .batch
                .push_text(|out| printer.write_code(subject, Answer::default(), out)),
            (Verb::Data, _) => {
                let global = address
                    .and_then(|address| module.find_global(address))
                    .unwrap_or_default();
                self.batch
                    .push_text(|out| printer.write_global(subject, &global, out));
            }
            (Verb::Frame, _) => {
                let locals = address
                    .map(|address| module.find_locals(address))
                    .unwrap_or_default();
                self.batch
                    .push_text(|out| printer.write_locals(subject, &locals, out));
            }
        }
    }
}

impl Responder for Session {
    fn accept(&mut self, line: Line<'_>, output: &mut Output) -> io::Result<()> {
        match line {
            Line::Text(text) => self.ask(&clean(text, self.settings.syntax)),
            Line::TooLong => {
                self.warn(&format!(
                    "a request is longer than the limit of {} bytes",
                    limits::REQUEST_LENGTH
                ));
                self.ask(b"");
            }
        }
        if self.batch.is_full() || self.modules.is_full() {
            self.catch_up(output)?;
        }
        Ok(())
    }

    fn catch_up(&mut self, output: &mut Output) -> io::Result<()> {
        self.batch.drain(&self.modules, &self.printer, output)?;
        self.modules.release();
        if let Some(process) = &mut self.settings.process {
            process.pause();
        }
        Ok(())
    }

    fn warn(&self, message: &str) {
        write_error(&self.settings.program, message);
    }
}

/// The originals read a line as a C string, and LLVM deletes every carriage return in it.
fn clean(line: &[u8], syntax: Syntax) -> Cow<'_, [u8]> {
    if memchr::memchr2(0, b'\r', line).is_none() {
        return line.into();
    }
    let is_kept = |&byte: &u8| byte != b'\r' || syntax == Syntax::Binutils;
    line.iter()
        .copied()
        .take_while(|&byte| byte != 0)
        .filter(is_kept)
        .collect()
}

fn subject_of<'a>(target: Target<'a>, module: Subject<'a>) -> Subject<'a> {
    match target {
        Target::Address(number) => Subject {
            address: Some(number),
            ..module
        },
        Target::Symbol { name, .. } => Subject {
            symbol: name,
            ..module
        },
        _ => module,
    }
}

/// For each symbol called `name`, the place `offset` bytes into it and the address to print.
///
/// An offset outside the symbol is a miss, where LLVM would answer for the symbol's start.
/// binutils adds any offset, and so does `may_leave`.
fn find_places(
    opened: &Opened,
    name: &[u8],
    offset: i64,
    may_leave: bool,
) -> Vec<(Option<Address>, u64)> {
    let offset = offset.cast_unsigned();
    let symbols = opened.module.find_symbols(name).into_iter();
    symbols
        .map(|symbol| {
            let is_inside = may_leave || symbol.size == 0 || offset < symbol.size;
            (
                symbol.at(offset).filter(|_| is_inside),
                symbol.address.wrapping_add(offset),
            )
        })
        .collect()
}

/// The reply for a module that did not open: `error` the first time, then a miss of the verb's shape.
fn write_failure(
    printer: &Printer,
    program: &str,
    subject: Subject<'_>,
    verb: Verb,
    error: Option<&Error>,
    out: &mut Vec<u8>,
) {
    if let Some(error) = error {
        let reason = error.cause.to_string();
        if printer.style == Style::Json {
            return printer.write_json_error(subject, &reason, out);
        }
        report(program, subject.module, &reason);
    }
    match verb {
        Verb::Code if subject.address.is_none() => printer.write_places(subject, &|_| {}, out),
        Verb::Code => printer.write_unloaded_code(subject, out),
        Verb::Data => printer.write_global(subject, &Global::default(), out),
        Verb::Frame => printer.write_locals(subject, &[], out),
    }
}

fn report(program: &str, culprit: &[u8], reason: &str) {
    write_error(program, &format!("'{}': {reason}", culprit.to_str_lossy()));
}

/// One write, so that the line stays whole among a crashing program's own. A client may have
/// closed stderr, which must not cost it a reply.
fn write_error(program: &str, message: &str) {
    let _ = io::stderr().write_all(format!("{program}: error: {message}\n").as_bytes());
}
