//! The commands: picks one, runs it, and turns an error into a message and an exit status.
//!
//! To add a command, implement [`Run`] for its flags and give it a line in [`COMMANDS`].

mod addr2line;
pub(crate) mod arguments;
mod cache;
mod catch;
mod gsymutil;
mod help;
mod index;
mod inspect;
mod links;
mod llvm;
mod lookup;
mod profile;
mod run;
mod search;
mod triage;
#[cfg(unix)]
mod truncation;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::error::{ContextKind, ErrorKind};

use crate::loader::options;
use crate::runtime::counters;

const COMMANDS: &[Entry] = &[
    // Tools that quicksym stands in for.
    Entry::personality::<addr2line::Addr2line>("addr2line"),
    Entry::personality::<llvm::LlvmSymbolizer>("llvm-symbolizer"),
    Entry::personality::<llvm::LlvmAddr2line>("llvm-addr2line"),
    Entry::personality::<gsymutil::Gsymutil>("llvm-gsymutil"),
    // Its own.
    Entry::own::<index::IndexCommand>("index"),
    Entry::own::<cache::Cache>("cache"),
    Entry::own::<inspect::Inspect>("inspect"),
    Entry::own::<links::Links>("links"),
    Entry::own::<profile::Profile>("profile"),
    Entry::own::<run::RunCommand>("run"),
    Entry::own::<triage::Triage>("triage"),
    Entry::own::<catch::Catch>("catch"),
    Entry::own::<help::Completions>("completions"),
    Entry::own::<help::Man>("man"),
];

/// What a shell reports for a program that `SIGPIPE` ended.
const BROKEN_PIPE_STATUS: u8 = 128 + 13;

/// A command, as the flags that clap parses for it.
trait Run: clap::Parser {
    /// The exit status after a mistake on the command line.
    const USAGE_STATUS: u8 = 2;

    /// Rewrites what clap cannot read. `arguments` come without the program's name.
    fn prepare(arguments: Vec<OsString>) -> Result<Vec<OsString>> {
        Ok(arguments)
    }

    /// What clap would make of `arguments`, if that is plain to see. Building its flags takes a tenth
    /// of a look-up from an index.
    fn recognize(_arguments: &[OsString]) -> Option<Self> {
        None
    }

    /// The imitated tool's complaint about a flag that it does not know, in place of clap's.
    fn describe_unknown(_program: &str, _flag: &str) -> Option<String> {
        None
    }

    /// `program` is the name to put in front of messages.
    fn run(self, program: &str) -> Result<ExitCode>;
}

/// A command whose flags are not built until it is chosen: clients start a process per address.
struct Entry {
    name: &'static str,
    /// It stands in for another program, and is also chosen by a link with that program's name.
    is_personality: bool,
    command: fn() -> clap::Command,
    start: fn(&str, Vec<OsString>) -> Result<ExitCode>,
}

impl Entry {
    const fn own<T: Run>(name: &'static str) -> Self {
        Self { name, is_personality: false, command: T::command, start: start::<T> }
    }

    const fn personality<T: Run>(name: &'static str) -> Self {
        Self { is_personality: true, ..Self::own::<T>(name) }
    }
}

fn personalities() -> impl Iterator<Item = &'static Entry> {
    COMMANDS.iter().filter(|entry| entry.is_personality)
}

/// To Windows, `ADDR2LINE.EXE` is `addr2line.exe`.
fn comparable_name(file_name: &str) -> String {
    if cfg!(windows) { file_name.to_ascii_lowercase() } else { file_name.to_owned() }
}

/// Windows's shells leave wildcards to each program. So those in a command that we are to start
/// are left to that.
fn process_arguments() -> Vec<OsString> {
    let typed: Vec<_> = std::env::args_os().collect();
    #[cfg(windows)]
    if typed.get(1).is_none_or(|command| command != "run" && command != "catch") {
        return wild::args_os().collect();
    }
    typed
}

/// The tool that a program name such as `aarch64-linux-gnu-addr2line` or `llvm-addr2line-22` means.
fn find_personality(program: &OsStr) -> Option<&'static Entry> {
    let name = comparable_name(&Path::new(program).file_name()?.to_string_lossy());
    personalities().filter(|entry| name.contains(entry.name)).max_by_key(|entry| entry.name.len())
}

fn start<T: Run>(program: &str, arguments: Vec<OsString>) -> Result<ExitCode> {
    let arguments = T::prepare(arguments)?;
    if let Some(flags) = T::recognize(&arguments) {
        return flags.run(program);
    }
    let command = T::command().no_binary_name(true).bin_name(program.to_owned());
    let command = ignore_empty_variables(command);
    let parsed = command
        .try_get_matches_from(arguments)
        .and_then(|mut matches| T::from_arg_matches_mut(&mut matches));
    match parsed {
        Ok(flags) => flags.run(program),
        Err(mistake) if mistake.use_stderr() => {
            let flag = mistake
                .get(ContextKind::InvalidArg)
                .filter(|_| mistake.kind() == ErrorKind::UnknownArgument);
            let _ = match flag.and_then(|flag| T::describe_unknown(program, &flag.to_string())) {
                Some(complaint) => writeln!(io::stderr(), "{complaint}"),
                None => mistake.print(),
            };
            Ok(ExitCode::from(T::USAGE_STATUS))
        }
        Err(text) => {
            if program == "quicksym" && text.kind() == ErrorKind::DisplayHelp {
                io::stdout().write_all(help::overview().as_bytes())?;
            } else {
                text.print()?;
            }
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// clap takes an empty variable for a missing value, but it is how scripts unset one.
fn ignore_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |flag: &clap::Arg| {
        flag.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty())
    };
    let command = command.mut_subcommands(ignore_empty_variables);
    if command.get_arguments().any(is_empty) {
        command.mut_args(|flag| if is_empty(&flag) { flag.env(None) } else { flag })
    } else {
        command
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    crate::runtime::contained::silence();
    crate::runtime::system::spare_address_space();
    crate::output::remove_on_signals(true);
    #[cfg(unix)]
    truncation::report_and_exit();
    let mut arguments = process_arguments().into_iter();
    let invoked_as = arguments.next().unwrap_or_default();
    let mut arguments: Vec<_> = arguments.collect();
    let personality = find_personality(&invoked_as);
    if personality.is_none() && arguments.first().is_some_and(|first| first == "help") {
        arguments.remove(0);
        arguments.push("--help".into());
    }
    let named = |first: &OsString| COMMANDS.iter().find(|entry| first == entry.name);

    let (program, start) = if let Some(entry) = personality {
        (invoked_as.to_string_lossy().into_owned(), entry.start)
    } else if let Some(entry) = arguments.first().and_then(named) {
        arguments.remove(0);
        (format!("quicksym {}", entry.name), entry.start)
    } else {
        ("quicksym".to_owned(), start::<llvm::Plain> as _)
    };
    let status = start(&program, arguments).unwrap_or_else(|error| report(&program, &error));
    if options::is_on("QUICKSYM_STATS") {
        for (name, count) in counters::all() {
            let _ = writeln!(io::stderr(), "{name} {count}");
        }
    }
    status
}

fn report(program: &str, error: &anyhow::Error) -> ExitCode {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref());
    if causes.any(|cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::from(BROKEN_PIPE_STATUS);
    }
    // Not `eprintln!`, which panics when stderr cannot be written.
    let _ = writeln!(io::stderr(), "{program}: error: {error:#}");
    ExitCode::FAILURE
}
