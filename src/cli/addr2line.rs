//! GNU addr2line, as of binutils 2.46.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::ArgAction;

use super::lookup::{self, LookupFlags, module_at};
use super::{Run, arguments};
use crate::binary::{Binary, Format};
use crate::demangle::{Demangler, Languages, Spelling};
use crate::model::error::{Cause, Error};
use crate::model::facts::PathStyle;
use crate::protocol::output::{Names, Printer, Style};
use crate::protocol::{Session, Settings, Syntax};

/// Look up addresses as GNU addr2line does
#[derive(clap::Parser)]
#[command(
    name = "addr2line",
    // Build scripts look for the first words, and take the last one as the version.
    display_name = "GNU addr2line",
    version = concat!("(quicksym ", env!("CARGO_PKG_VERSION"), ") 2.46"),
    after_help = "@FILE stands for the arguments in FILE.",
    args_override_self = true,
    infer_long_args = true,
    disable_help_flag = true,
    disable_version_flag = true
)]
pub(super) struct Addr2line {
    /// Hex addresses, or SYMBOL+OFFSET; without any, one is read from each line of stdin
    #[arg(value_name = "ADDRESS", trailing_var_arg = std::env::var_os("POSIXLY_CORRECT").is_some())]
    requests: Vec<OsString>,

    /// The binary that the addresses are in [default: a.out]
    // The aliases here and on other flags keep the prefixes that our own flags would make ambiguous.
    #[arg(short, long, value_name = "FILE", allow_hyphen_values = true, aliases = ["e", "ex"])]
    exe: Option<OsString>,

    /// Print each address before its answer
    #[arg(short, long)]
    addresses: bool,

    /// Print the names of functions
    #[arg(short, long, alias = "f")]
    functions: bool,

    /// Also print the callers that the code was inlined into
    #[arg(short, long)]
    inlines: bool,

    /// Print each frame on one line
    #[arg(short, long, alias = "p")]
    pretty_print: bool,

    /// Print file names without their directories
    #[arg(short = 's', long)]
    basenames: bool,

    /// Demangle C++ and Rust names
    #[arg(short = 'C', long, value_name = "STYLE", num_args = 0..=1, require_equals = true, default_missing_value = "auto")]
    demangle: Option<Mangling>,

    /// Leave C++ names of over 1,024 bytes mangled (the default)
    #[arg(short = 'R', long, alias = "recursion-limit", overrides_with = "no_recurse_limit")]
    recurse_limit: bool,

    /// Demangle long names too
    #[arg(short = 'r', long, alias = "no-recursion-limit")]
    no_recurse_limit: bool,

    /// Fail unless the binary is of this BFD target's kind, such as elf64-x86-64
    #[arg(short = 'b', long, value_name = "NAME")]
    target: Option<String>,

    #[command(flatten)]
    lookup: LookupFlags,

    /// Print this help
    #[arg(short, long, short_alias = 'H', action = ArgAction::HelpShort)]
    help: (),

    /// Print the version
    #[arg(short, long, short_alias = 'V', action = ArgAction::Version)]
    version: (),
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mangling {
    None,
    #[value(aliases = ["java", "gnat", "dlang"])]
    Auto,
    GnuV3,
    Rust,
}

impl Run for Addr2line {
    const USAGE_STATUS: u8 = 1;

    fn prepare(arguments: Vec<OsString>) -> Result<Vec<OsString>> {
        arguments::expand_files(arguments)
    }

    fn describe_unknown(program: &str, flag: &str) -> Option<String> {
        let complaint = match flag.strip_prefix('-')? {
            long if long.starts_with('-') => format!("unrecognized option '{flag}'"),
            letter => format!("invalid option -- '{letter}'"),
        };
        Some(format!(
            "{program}: {complaint}\nUsage: {program} [OPTIONS] [ADDRESS]...; --help lists the options"
        ))
    }

    fn run(self, program: &str) -> Result<ExitCode> {
        let symbolizer = lookup::symbolizer(self.lookup.options());
        let printer = self.printer();
        let process = self.lookup.process(self.exe.as_ref())?;
        let exe = self.exe.or_else(|| process.is_none().then(|| "a.out".into()));
        let settings = Settings {
            syntax: Syntax::Binutils,
            module: exe.map(module_at),
            process,
            origin: self.lookup.origin().unwrap_or_default(),
            has_end_markers: true,
            ..Settings::default()
        };
        let mut session = Session::new(program, settings, printer, symbolizer);
        let complaint = match session.open_file() {
            Ok(module) => module
                .zip(self.target)
                .and_then(|(module, target)| check_target(module.binary(), &target)),
            Err(error) => Some(describe(&error)),
        };
        if let Some(complaint) = complaint {
            let _ = writeln!(io::stderr(), "{program}: {complaint}");
            return Ok(ExitCode::FAILURE);
        }
        session.run(self.requests)?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Addr2line {
    fn printer(&self) -> Printer {
        let languages = self.demangle.and_then(|mangling| match mangling {
            Mangling::None => None,
            Mangling::Auto => Some(Languages::All),
            Mangling::GnuV3 => Some(Languages::Cpp),
            Mangling::Rust => Some(Languages::Rust),
        });
        let demangler = |languages| {
            Demangler::new(Spelling::Gnu)
                .with_languages(languages)
                .with_long_names(self.no_recurse_limit)
        };
        Printer {
            style: Style::Binutils,
            names: if self.functions { Names::Linkage } else { Names::None },
            demangler: languages.map(demangler),
            paths: if self.basenames { PathStyle::BaseName } else { PathStyle::Joined },
            addresses: self.addresses,
            inlines: self.inlines,
            pretty: self.pretty_print,
            ..Printer::default()
        }
    }
}

/// The format is always told from the bytes, so a target can only disagree with it.
fn check_target(binary: &Binary, target: &str) -> Option<String> {
    let path = binary.path.display();
    let kind = match binary.format {
        Format::ELF => format!("elf{}", 8 * u32::from(binary.address_size)),
        format => format.name().to_owned(),
    };
    // binutils also takes a triple, such as x86_64-pc-linux-gnu.
    let is_triple = binary.format == Format::ELF && target.contains("-linux");
    if target == "default" || is_triple || target.starts_with(&kind) {
        None
    } else if ["elf32-", "elf64-", "pe-", "pei-", "mach-o", "wasm"]
        .iter()
        .any(|kind| target.starts_with(kind))
    {
        Some(format!("{path}: file format not recognized"))
    } else {
        Some(format!("{path}: invalid bfd target"))
    }
}

/// In binutils' words where it has some, since scripts match them.
fn describe(error: &Error) -> String {
    let path = error.path.display();
    match &error.cause {
        cause if cause.is_not_found() => format!("'{path}': No such file"),
        Cause::Directory => format!("Warning: '{path}' is a directory"),
        Cause::NotRegularFile => format!("Warning: '{path}' is not an ordinary file"),
        Cause::NotAnObject => format!("{path}: file format not recognized"),
        Cause::Damaged(what) => format!("{path}: file format not recognized: {what}"),
        Cause::Archive => format!("{path}: cannot get addresses from archive"),
        cause => format!("{path}: {cause}"),
    }
}
