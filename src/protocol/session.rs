//! Works out which module and which place in it each request means.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io;
use std::mem::ManuallyDrop;

use bstr::ByteVec;

use super::batch::Batch;
use super::modules::Modules;
use super::pasted::{self, Pasted};
use super::process::Process;
use super::replies::Replies;
use super::request::{ModuleName, Request, Syntax, Target, Verb, parse_plain_address};
use super::stream::{self, Line, Output, Responder};
use crate::model::error::Error;

use super::output::{Printer, Style, Subject};
use crate::model::address::Place;
use crate::runtime::limits;
use crate::symbolize::module::{Module, NamedSymbol};
use crate::symbolize::placing::{Placed, Unplaced};
use crate::symbolize::symbolizer::Symbolizer;

const DEFAULT_ADDRESS_SIZE: u8 = 8;

/// How to read requests.
#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub syntax: Syntax,
    /// The module of every request. Without one, each request names its own.
    pub module: Option<ModuleName<'static>>,
    /// What the number in a request counts from.
    pub origin: Place,
    /// Addresses are this process's, and each one's mapping gives its module.
    pub process: Option<Process>,
    /// Subtracted from every address.
    pub adjustment: u64,
    /// Answer the addr2line clients' end markers as binutils does.
    pub has_end_markers: bool,
}

pub(crate) struct Session {
    settings: Settings,
    modules: Modules,
    replies: Replies,
    /// That of the file on the command line.
    address_size: u8,
}

impl Session {
    /// `program` is the name to put in front of messages.
    pub fn new(
        program: &str,
        settings: Settings,
        printer: Printer,
        symbolizer: Symbolizer,
    ) -> Self {
        let batch = Batch::new(usize::try_from(symbolizer.cache_size() / 8).unwrap_or(usize::MAX));
        Self {
            modules: Modules::new(symbolizer, settings.origin.clone(), settings.module.is_some()),
            replies: Replies { program: program.to_owned(), printer, batch },
            address_size: DEFAULT_ADDRESS_SIZE,
            settings,
        }
    }

    /// Opens the file that the command line names, so that a bad one fails before any request.
    pub fn open_file(&mut self) -> Result<Option<&Module>, Error> {
        let Some(name @ ModuleName::Path(_)) = &self.settings.module else {
            return Ok(None);
        };
        let position = self.modules.find(name)?;
        let module = &self.modules.opened(position).module;
        self.address_size = module.binary().address_size;
        Ok(Some(module))
    }

    /// Answers `requests`, or stdin if there are none. The process is expected to end next.
    pub fn run(self, requests: Vec<OsString>) -> io::Result<()> {
        // Freeing parsed units one by one would only delay the exit.
        let session = &mut *ManuallyDrop::new(self);
        let output = &mut Output::default();
        if requests.is_empty() {
            return stream::serve(session, output);
        }
        session.replies.printer.as_list = true;
        let framing = session.replies.printer.framing();
        for (index, request) in requests.iter().enumerate() {
            let before = if index == 0 { framing.open } else { framing.separator };
            if !before.is_empty() {
                session.replies.batch.push_text(|out| out.extend_from_slice(before));
            }
            session.accept(Line::Text(&Vec::from_os_str_lossy(request)), output)?;
        }
        session.expect_end();
        session.catch_up(output)?;
        output.buffer.extend_from_slice(framing.close);
        output.flush()
    }

    fn ask(&mut self, line: &[u8]) {
        let settings = &self.settings;
        let has_module = settings.module.is_some() || settings.process.is_some();
        if settings.syntax == Syntax::Own
            && settings.process.is_none()
            && let Some(pasted) =
                pasted::parse(line).filter(|it| has_module || !it.module.is_empty())
        {
            return self.ask_pasted(line, &pasted);
        }
        let request = settings.syntax.parse(line, has_module);
        self.answer(line, request);
    }

    /// A line that names another binary gets a miss, since its address means nothing in this one.
    fn ask_pasted(&mut self, line: &[u8], &Pasted { module, target }: &Pasted<'_>) {
        let mut request = Request { target, ..Request::default() };
        match &self.settings.module {
            None => request.module = Some(ModuleName::Path(module.into())),
            Some(ModuleName::Path(path))
                if !module.is_empty() && !pasted::is_same_binary(module, path) =>
            {
                request.target = Target::Malformed("it is in another binary than -e names");
            }
            Some(_) => {}
        }
        self.answer(line, request);
    }

    fn answer(&mut self, line: &[u8], request: Request<'_>) {
        let settings = &self.settings;
        if let Target::Malformed(reason) = request.target {
            self.replies.complain_of(line, reason);
        }
        match request.target {
            Target::Address(number) if settings.process.is_some() => {
                self.ask_process(request.verb, number)
            }
            Target::Address(number) => self.ask_address(&request, number),
            Target::Symbol { .. } if settings.process.is_some() && settings.module.is_none() => {
                self.replies.complain_of(line, "--pid and --maps take run-time addresses alone");
                self.pass(&request);
            }
            Target::Symbol { name, offset } => self.ask_symbol(&request, name, offset),
            Target::EndMarker | Target::Nothing | Target::Malformed(_) => self.pass(&request),
        }
    }

    fn ask_address(&mut self, request: &Request<'_>, number: u64) {
        if let Some(position) = self.open(request) {
            self.ask_module(request.verb, position, number);
        }
    }

    #[inline(always)]
    fn ask_module(&mut self, verb: Verb, position: usize, mut number: u64) {
        let opened = self.modules.opened(position);
        if self.settings.syntax == Syntax::Binutils {
            number &= opened.address_mask();
        }
        // All ones ends a request for pprof and the sanitizers, which wait for its miss.
        let is_marker = number == u64::MAX || number == opened.address_mask();
        let address = self.modules.locate(opened, number.wrapping_sub(self.settings.adjustment));
        self.replies.answer(
            verb,
            opened.subject(Some(number)),
            opened,
            address.filter(|_| !is_marker),
        );
    }

    /// A run-time address, whose mapping gives the module.
    fn ask_process(&mut self, verb: Verb, number: u64) {
        let target = Target::Address(number);
        let adjusted = number.wrapping_sub(self.settings.adjustment);
        let placed = self.settings.process.as_mut().map_or(Err(Unplaced::default()), |process| {
            self.modules.symbolizer.place(process.space_for(adjusted), adjusted)
        });
        match placed {
            Ok(Placed { build, address }) => {
                let position = self.modules.hold(build.debug);
                let opened = self.modules.opened(position);
                self.replies.answer(verb, opened.subject(Some(number)), opened, Some(address));
            }
            Err(Unplaced { error: Some(error), .. }) => {
                let name = ModuleName::Path(Vec::from_path_lossy(error.path()));
                self.fail(&Request { verb, module: None, target }, &name, &error);
            }
            Err(_) => self.replies.miss(verb, subject_of(target, b"")),
        }
    }

    fn ask_symbol(&mut self, request: &Request<'_>, name: &[u8], offset: i64) {
        let Some(position) = self.open(request) else {
            return;
        };
        let opened = self.modules.opened(position);
        let is_binutils = self.settings.syntax == Syntax::Binutils;
        let offset = offset.cast_unsigned();
        let mut symbols = opened.module.find_symbols(name);
        if symbols.is_empty() && is_binutils {
            symbols = opened.find_demangled(name);
        }
        let path = opened.module.path().as_os_str().as_encoded_bytes();
        if symbols.is_empty()
            && self.settings.syntax == Syntax::Own
            && offset != 0
            && pasted::is_same_binary(name, path)
        {
            return self.ask_address(request, offset);
        }
        // binutils adds any offset. LLVM drops one that leaves the symbol, and we miss instead.
        let locate = |symbol: &NamedSymbol| {
            symbol.at(offset).filter(|_| is_binutils || symbol.size == 0 || offset < symbol.size)
        };
        let mut subject = Subject { symbol: name, ..opened.subject(None) };
        if !is_binutils && request.verb == Verb::Code {
            let places: Vec<_> = symbols.iter().filter_map(locate).collect();
            return self.replies.places(subject, opened, &places);
        }
        if self.replies.printer.style != Style::Json {
            subject.address =
                Some(symbols.first().map_or(0, |symbol| symbol.address.wrapping_add(offset)));
        }
        self.replies.answer(request.verb, subject, opened, symbols.first().and_then(locate));
    }

    /// The miss for a line that asks nothing. It has the shape of `CODE` whatever the verb.
    fn pass(&mut self, request: &Request<'_>) {
        let path = match request.module.as_ref().or(self.settings.module.as_ref()) {
            Some(ModuleName::Path(path)) if request.target != Target::Nothing => &path[..],
            _ => b"",
        };
        let subject =
            Subject { address_size: self.address_size, ..subject_of(request.target, path) };
        if request.target == Target::EndMarker && self.settings.has_end_markers {
            self.replies.end_marker(subject);
        } else {
            self.replies.miss(Verb::Code, subject);
        }
    }

    /// The position of the request's module. If there is none, the request has had its reply.
    fn open(&mut self, request: &Request<'_>) -> Option<usize> {
        let Some(name) = request.module.as_ref().or(self.settings.module.as_ref()) else {
            self.pass(request);
            return None;
        };
        let error = match self.modules.find(name) {
            Ok(position) => return Some(position),
            Err(error) => error,
        };
        self.fail(request, &name.to_static(), &error);
        None
    }

    fn fail(&mut self, request: &Request<'_>, name: &ModuleName<'_>, error: &Error) {
        let error = self.modules.should_report(name).then_some(error);
        self.replies.failure(request.verb, subject_of(request.target, &name.label()), error);
    }
}

impl Responder for Session {
    fn accept(&mut self, line: Line<'_>, output: &mut Output) -> io::Result<()> {
        match line {
            Line::Text(text) => match parse_plain_address(text) {
                Some(number)
                    if self.settings.process.is_none()
                        && let Some(position) = self.modules.fixed() =>
                {
                    self.ask_module(Verb::Code, position, number)
                }
                _ => self.ask(&clean(text, self.settings.syntax)),
            },
            Line::TooLong => {
                self.warn(&format!(
                    "a request is longer than the limit of {} bytes",
                    limits::REQUEST_LENGTH
                ));
                self.ask(b"");
            }
        }
        if self.replies.batch.is_full(&self.modules) || self.modules.is_full() {
            self.catch_up(output)?;
        }
        Ok(())
    }

    fn catch_up(&mut self, output: &mut Output) -> io::Result<()> {
        self.replies.batch.drain(&self.modules, &self.replies.printer, output)?;
        self.modules.release();
        if let Some(process) = &mut self.settings.process {
            process.pause();
        }
        Ok(())
    }

    fn expect_end(&mut self) {
        self.replies.batch.is_last = true;
    }

    fn warn(&mut self, message: &str) {
        self.replies.complain(message);
    }
}

/// The originals read a line as a C string, and LLVM deletes every carriage return in it.
fn clean(line: &[u8], syntax: Syntax) -> Cow<'_, [u8]> {
    if memchr::memchr2(0, b'\r', line).is_none() {
        return line.into();
    }
    let is_kept = |&byte: &u8| byte != b'\r' || syntax == Syntax::Binutils;
    line.iter().copied().take_while(|&byte| byte != 0).filter(is_kept).collect()
}

/// The subject of a request that has no open module.
fn subject_of<'a>(target: Target<'a>, module: &'a [u8]) -> Subject<'a> {
    let (address, symbol) = match target {
        Target::Address(number) => (Some(number), &b""[..]),
        Target::Symbol { name, .. } => (None, name),
        _ => (None, &b""[..]),
    };
    Subject { module, address, symbol, address_size: DEFAULT_ADDRESS_SIZE }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::demangle::{Demangler, Spelling};
    use crate::loader::options::Options;

    #[test]
    fn a_warm_request_allocates_nothing() {
        let binary = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata/elf/gcc-cpp");
        let request = format!("CODE \"{binary}\" 0x11c0");
        for style in [Style::Llvm, Style::Json] {
            let demangler = Some(Demangler::new(Spelling::Llvm));
            let printer = Printer { style, demangler, inlines: true, ..Printer::default() };
            let symbolizer = Symbolizer::new(Options::default().ignore_indexes());
            let mut session = Session::new("test", Settings::default(), printer, symbolizer);
            let mut output = Output::default();
            let mut ask = || {
                output.buffer.clear();
                session.accept(Line::Text(request.as_bytes()), &mut output).unwrap();
                session.catch_up(&mut output).unwrap();
            };
            assert!(allocation_counter::measure(&mut ask).count_total > 0);
            assert_eq!(allocation_counter::measure(&mut ask).count_total, 0);
            assert!(String::from_utf8_lossy(&output.buffer).contains("geometry::note(int)"));
        }
    }
}
