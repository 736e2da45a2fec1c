//! `quicksym run`: starts a command with quicksym in the place of every symbolizer it may look for.

use std::collections::BTreeSet;
use std::env::{self, consts::EXE_SUFFIX};
use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

use super::links::make_links;
use super::personalities;
use crate::loader::options::Options;

/// Each sanitizer reads only its own. LLVM's crash handler and `asan_symbolize` read the last.
const SYMBOLIZER_VARIABLES: [&str; 8] = [
    "ASAN_SYMBOLIZER_PATH",
    "HWASAN_SYMBOLIZER_PATH",
    "LSAN_SYMBOLIZER_PATH",
    "MSAN_SYMBOLIZER_PATH",
    "RTSAN_SYMBOLIZER_PATH",
    "TSAN_SYMBOLIZER_PATH",
    "UBSAN_SYMBOLIZER_PATH",
    "LLVM_SYMBOLIZER_PATH",
];

/// The targets of binutils whose names are one word.
const SHORT_TARGETS: [&str; 3] = ["avr", "msp430", "mingw32"];

/// Run pprof, perf or a sanitized program with quicksym in place
#[derive(clap::Parser)]
#[command(after_help = "Example:\n  quicksym run -- pprof -top -lines ./app app.prof")]
pub(super) struct RunCommand {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl super::Run for RunCommand {
    fn run(self, program: &str) -> Result<ExitCode> {
        let inherited = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        let links = links_directory(&find_other_names(&inherited))?;
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);

        let path =
            env::join_paths([links.clone()].into_iter().chain(env::split_paths(&inherited)))?;
        command.env("PATH", path);
        for name in ["PPROF_TOOLS", "JEPROF_TOOLS"] {
            command.env(name, pprof_tools(&links, name));
        }
        for name in SYMBOLIZER_VARIABLES {
            command.env(name, links.join(format!("llvm-symbolizer{EXE_SUFFIX}")));
        }

        hand_over(command).or_else(|error| {
            let _ = writeln!(
                io::stderr(),
                "{program}: error: cannot run '{}': {error}",
                self.command[0].display()
            );
            // As a shell does.
            Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
        })
    }
}

/// The symbolizers on `path` that have a target or a version in their name, such as
/// `riscv64-unknown-elf-addr2line` and `llvm-symbolizer-22`.
fn find_other_names(path: &OsStr) -> BTreeSet<String> {
    let entries = env::split_paths(path).filter_map(|directory| directory.read_dir().ok());
    let names = entries.flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    names.filter(|name| name.strip_suffix(EXE_SUFFIX).is_some_and(is_other_name)).collect()
}

/// `eu-addr2line` and `gimli-addr2line` are other programs, with flags of their own.
fn is_other_name(name: &str) -> bool {
    personalities().any(|tool| {
        let Some((target, version)) = name.split_once(tool.name) else {
            return false;
        };
        let is_number = |number: &str| {
            number.starts_with(|c: char| c.is_ascii_digit())
                && number.chars().all(|c| c.is_ascii_digit() || c == '.')
        };
        let is_target = |target: &str| target.contains('-') || SHORT_TARGETS.contains(&target);
        name != tool.name
            && (target.is_empty() || target.strip_suffix('-').is_some_and(is_target))
            && (version.is_empty() || version.strip_prefix('-').is_some_and(is_number))
    })
}

/// The links stay after the command, whose children may outlive it. Each installed copy of
/// quicksym has its own, and so has each set of `other_names`: a link to a tool that is not
/// installed would mislead a script that looks for it.
fn links_directory(other_names: &BTreeSet<String>) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    (env::current_exe()?, other_names).hash(&mut hasher);
    let in_cache = |cache: PathBuf| {
        let directory = std::path::absolute(cache)?.join(format!("links/{:016x}", hasher.finish()));
        make_links(&directory, other_names).map(|_| directory)
    };
    match Options::default().cache_directory.map(in_cache) {
        Some(Ok(directory)) => Ok(directory),
        // Containers often have no home directory that can be written.
        _ => {
            let directory = tempfile::Builder::new().prefix("quicksym-links-").tempdir();
            let directory = directory.context("cannot create a directory for the links")?.keep();
            make_links(&directory, other_names).map(|_| directory)
        }
    }
}

/// A list for `variable` that every pprof reads. Go's takes `TOOL:DIRECTORY` and looks on `PATH`
/// for the rest. The Perl one and jeprof take `TOOL:FILE`, and then need a prefix for their other
/// tools; without the list they look beside themselves before they look on `PATH`.
fn pprof_tools(links: &Path, variable: &str) -> OsString {
    let mut tools = OsString::new();
    for (tool, file) in [("llvm-symbolizer", ""), ("addr2line", "addr2line")] {
        tools.push(format!("{tool}:"));
        tools.push(links.join(file));
        tools.push(",");
    }
    let has_objdump =
        |directory: &PathBuf| directory.join(format!("objdump{EXE_SUFFIX}")).is_file();
    let binutils = || {
        env::split_paths(&env::var_os("PATH")?)
            .find(has_objdump)
            .map(|directory| directory.join("").into())
    };
    tools.push(
        env::var_os(variable)
            .filter(|tools| !tools.is_empty())
            .or_else(binutils)
            .unwrap_or_default(),
    );
    tools
}

/// Becomes the command, so that its exit status and signals need no passing on.
#[cfg(unix)]
fn hand_over(mut command: Command) -> io::Result<ExitCode> {
    Err(std::os::unix::process::CommandExt::exec(&mut command))
}

#[cfg(windows)]
fn hand_over(mut command: Command) -> io::Result<ExitCode> {
    // An `ExitCode` has 8 bits, and a crash's status on Windows has 32.
    std::process::exit(command.status()?.code().unwrap_or(1))
}
