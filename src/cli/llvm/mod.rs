//! llvm-symbolizer and llvm-addr2line as of LLVM 22, and plain `quicksym`. They share their flags
//! and differ in their defaults.

mod flags;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anstream::{AutoStream, ColorChoice};
use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use self::flags::{BARE, Flags, OutputFlags, SPELLINGS, SearchFlags};
use super::lookup::{self, module_at};
use super::{Run, arguments};
use crate::demangle::{Demangler, Spelling};
use crate::loader::options::Options;
use crate::model::address::Place;
use crate::model::facts::PathStyle;
use crate::protocol::MarkupFilter;
use crate::protocol::output::{Names, Printer, Style, Subject};
use crate::protocol::{Output, Session, Settings, Syntax};

/// What follows the tool's name. Build scripts look for `LLVM version`.
const VERSION: &str =
    concat!("(quicksym ", env!("CARGO_PKG_VERSION"), ")\nLLVM version 22.1.8 compatible");

/// Look up addresses as llvm-symbolizer does
#[derive(clap::Parser)]
#[command(name = "llvm-symbolizer", version = VERSION)]
pub(super) struct LlvmSymbolizer {
    #[command(flatten)]
    flags: Flags,
}

/// Look up addresses as llvm-addr2line does
#[derive(clap::Parser)]
#[command(name = "llvm-addr2line", version = VERSION)]
pub(super) struct LlvmAddr2line {
    #[command(flatten)]
    flags: Flags,
}

/// Turn addresses into functions, files, lines and inlined frames
#[derive(clap::Parser)]
#[command(name = "quicksym", version)]
pub(super) struct Plain {
    #[command(flatten)]
    flags: Flags,

    /// How to spell names: as LLVM or GNU does, without Rust's hashes, or also without parameters
    #[arg(long, value_name = "SPELLING", env = "QUICKSYM_NAMES", default_value = "llvm", value_parser = spellings())]
    names: Spelling,
}

impl Run for LlvmSymbolizer {
    const USAGE_STATUS: u8 = 1;

    fn prepare(arguments: Vec<OsString>) -> Result<Vec<OsString>> {
        prepare("LLVM_SYMBOLIZER_OPTS", arguments)
    }

    fn recognize(arguments: &[OsString]) -> Option<Self> {
        Some(Self { flags: Flags::recognize(arguments)? })
    }

    fn describe_unknown(_program: &str, flag: &str) -> Option<String> {
        Some(format!("error: unknown argument '{flag}'"))
    }

    fn run(self, program: &str) -> Result<ExitCode> {
        self.flags.run(program, Syntax::LlvmSymbolizer, Defaults::Symbolizer, Spelling::Llvm)
    }
}

impl Run for LlvmAddr2line {
    const USAGE_STATUS: u8 = 1;

    fn prepare(arguments: Vec<OsString>) -> Result<Vec<OsString>> {
        prepare("LLVM_ADDR2LINE_OPTS", arguments)
    }

    fn recognize(arguments: &[OsString]) -> Option<Self> {
        Some(Self { flags: Flags::recognize(arguments)? })
    }

    fn describe_unknown(program: &str, flag: &str) -> Option<String> {
        LlvmSymbolizer::describe_unknown(program, flag)
    }

    fn run(self, program: &str) -> Result<ExitCode> {
        self.flags.run(program, Syntax::LlvmAddr2line, Defaults::Addr2line, Spelling::Llvm)
    }
}

fn spellings() -> impl TypedValueParser<Value = Spelling> {
    PossibleValuesParser::new(["llvm", "gnu", "readable", "short"]).map(|name| match &*name {
        "gnu" => Spelling::Gnu,
        "readable" => Spelling::Readable,
        "short" => Spelling::Short,
        _ => Spelling::Llvm,
    })
}

impl Run for Plain {
    const USAGE_STATUS: u8 = 1;

    fn prepare(arguments: Vec<OsString>) -> Result<Vec<OsString>> {
        let mut arguments = prepare("QUICKSYM_OPTS", arguments)?;
        if arguments.is_empty() && io::stdin().is_terminal() {
            arguments.push("--help".into());
        }
        Ok(arguments)
    }

    fn run(self, program: &str) -> Result<ExitCode> {
        let flags = self.flags;
        // Without a binary, a request has at least two words.
        if let Some(first) = flags.requests.first().filter(|_| !flags.has_module())
            && !first.as_encoded_bytes().contains_str(" ")
        {
            bail!(
                "'{}' is not a command, and no binary was named with -e; see 'quicksym --help'",
                first.display()
            );
        }
        flags.run(program, Syntax::Own, Defaults::Symbolizer, self.names)
    }
}

fn prepare(variable: &str, arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    let mut all = arguments::from_variable(variable);
    all.extend(arguments);
    let respell = |argument: OsString| {
        let spelling = SPELLINGS.iter().find(|(odd, _)| argument == *odd);
        spelling.map_or(argument, |(_, usual)| usual.into())
    };
    Ok(arguments::expand_files(all)?.into_iter().map(respell).collect())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Defaults {
    /// Names, inlined frames and demangling, in LLVM style.
    Symbolizer,
    /// None of those, in GNU style.
    Addr2line,
}

impl Flags {
    fn has_module(&self) -> bool {
        self.obj.is_some() || self.build_id.is_some() || self.lookup.has_process()
    }

    fn run(
        self,
        program: &str,
        syntax: Syntax,
        defaults: Defaults,
        spelling: Spelling,
    ) -> Result<ExitCode> {
        ensure!(
            self.obj.is_none() || self.build_id.is_none(),
            "cannot specify both --build-id and --obj"
        );
        let symbolizer =
            lookup::symbolizer(self.search.options(self.lookup.options()).spelling(spelling));
        let printer = self.output.printer(defaults, spelling);
        if self.filter_markup {
            // LLVM shows inline frames here whatever the flags say.
            let printer = Printer { inlines: true, ..printer };
            let has_colors = match self.output.color.as_deref() {
                Some("always") => true,
                Some("never") => false,
                _ => AutoStream::choice(&io::stdout()) != ColorChoice::Never,
            };
            MarkupFilter::new(&symbolizer, &printer, has_colors)
                .run(io::stdin().lock(), io::stdout().lock())?;
            return Ok(ExitCode::SUCCESS);
        }
        if let Some(path) = &self.obj {
            crate::loader::read_if_piped(path.as_ref())?;
        }
        let origin = self.lookup.origin().or(self.relative_address.then_some(Place::FromBase(0)));
        let settings = Settings {
            syntax,
            process: self.lookup.process(self.obj.as_ref())?,
            module: self.obj.map(module_at).or(self.build_id),
            origin: origin.unwrap_or_default(),
            adjustment: self.adjust_vma.unwrap_or(0),
            has_end_markers: defaults == Defaults::Addr2line,
        };
        let is_json = printer.style == Style::Json;
        let mut session = Session::new(program, settings, printer, symbolizer);
        match session.open_file() {
            Ok(_) => session.run(self.requests)?,
            Err(error) if is_json => {
                let module = error.path.as_os_str().as_encoded_bytes();
                let subject = Subject { module, address: Some(0), ..Subject::default() };
                let printer = Printer { pretty: self.output.pretty_print, ..Printer::default() };
                let mut output = Output::default();
                printer.write_json_error(subject, &error.cause.to_string(), &mut output.buffer);
                output.flush()?;
                return Ok(ExitCode::FAILURE);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl OutputFlags {
    /// As in LLVM, an unknown style means `LLVM` and an unknown kind of name `linkage`.
    fn printer(&self, defaults: Defaults, spelling: Spelling) -> Printer {
        let is_symbolizer = defaults == Defaults::Symbolizer;
        let demangles = choice(self.demangle, self.no_demangle).unwrap_or(is_symbolizer);
        Printer {
            style: match self.output_style.as_deref() {
                Some("JSON") => Style::Json,
                Some("GNU") => Style::LlvmGnu,
                None if !is_symbolizer => Style::LlvmGnu,
                _ => Style::Llvm,
            },
            names: match self.functions.last().map(String::as_str) {
                _ if self.functions.iter().any(|kind| kind == BARE) => Names::Linkage,
                Some("short") => Names::Short,
                Some("none") => Names::None,
                None if !is_symbolizer => Names::None,
                _ => Names::Linkage,
            },
            demangler: demangles.then(|| Demangler::new(spelling)),
            paths: match choice(self.basenames, self.relativenames) {
                Some(true) => PathStyle::BaseName,
                Some(false) => PathStyle::Relative,
                None => PathStyle::Full,
            },
            addresses: self.addresses,
            inlines: choice(self.inlines, self.no_inlines).unwrap_or(is_symbolizer),
            pretty: self.pretty_print,
            verbose: self.verbose,
            skip_line_zero: self.skip_line_zero,
            source_lines: self
                .print_source_context_lines
                .map_or(0, |count| count.try_into().unwrap_or(u32::MAX)),
            as_list: false,
        }
    }
}

impl SearchFlags {
    /// Puts these flags on top of `options`, which hold what the variables say.
    fn options(self, mut options: Options) -> Options {
        let (hints, others): (Vec<_>, _) = self
            .dsym_hint
            .into_iter()
            .partition(|hint| hint.extension() == Some("dSYM".as_ref()) || hint.is_dir());
        for hint in others {
            let hint = hint.display();
            let _ = writeln!(
                io::stderr(),
                "Warning: invalid dSYM hint: \"{hint}\" (must have the '.dSYM' extension)."
            );
        }
        // Wrappers pass `--flag=` for a setting that they lack.
        let path = |text: OsString| (!text.is_empty()).then(|| PathBuf::from(text));
        options.dsym_hints.splice(..0, hints);
        options
            .debug_file_directories
            .splice(..0, self.debug_file_directory.into_iter().filter_map(path));
        options.gsym_directories.splice(..0, self.gsym_file_directory.into_iter().filter_map(path));
        options.disable_gsym |= self.disable_gsym;
        options.dwp = self.dwp.and_then(path).or(options.dwp);
        options.pdb = self.pdb.and_then(path).or(options.pdb);
        options.fallback_debug_path =
            self.fallback_debug_path.and_then(path).or(options.fallback_debug_path);
        options.default_architecture =
            self.default_arch.filter(|name| !name.is_empty()).or(options.default_architecture);
        options.debuginfod = choice(self.debuginfod, self.no_debuginfod).or(options.debuginfod);
        options.cache_size = self.cache_size.or(options.cache_size);
        options
    }
}

/// Which of two flags that override each other came last.
fn choice(yes: bool, no: bool) -> Option<bool> {
    (yes || no).then_some(yes)
}
