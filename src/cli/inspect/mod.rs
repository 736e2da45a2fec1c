//! `quicksym inspect`: why an address gives `??`, and why a stack is one frame deep.

mod text;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::FalseyValueParser;
use serde_json::json;

pub(super) use self::text::Escaped;
use super::Run;
use super::lookup::PlaceFlags;
use crate::loader::read_if_piped;
use crate::model::error::{Cause, Error};
use crate::protocol::ModuleName;
use crate::symbolize::inspect::Report;
use crate::symbolize::module::Module;
use crate::symbolize::symbolizer::Symbolizer;

/// Explain a binary's debug data and frame pointers
#[derive(clap::Parser)]
#[command(after_help = "Examples:
  quicksym inspect ./app
  quicksym inspect --json ./app /usr/lib/libc.so.6")]
pub(super) struct Inspect {
    /// The programs, libraries or modules to inspect; BUILDID:HEX finds one by its build ID
    #[arg(value_name = "BINARY", required = true)]
    binaries: Vec<PathBuf>,

    /// Print one JSON object per binary, each on a line
    #[arg(long, env = "QUICKSYM_INSPECT_JSON", value_parser = FalseyValueParser::new())]
    json: bool,

    /// Also search this folder for GSYM files [env: QUICKSYM_GSYM_FILE_DIRECTORY]
    #[arg(long, value_name = "DIR")]
    gsym_file_directory: Vec<PathBuf>,

    #[command(flatten)]
    places: PlaceFlags,
}

impl Run for Inspect {
    fn run(self, program: &str) -> Result<ExitCode> {
        // The report holds the warnings.
        let mut options = self.places.options().on_warning(|_| {});
        options.gsym_directories.extend(self.gsym_file_directory);
        let symbolizer = Symbolizer::new(options);
        let mut out = io::stdout().lock();
        let mut status = ExitCode::SUCCESS;
        let mut separator = "";
        for path in &self.binaries {
            match open_binary(&symbolizer, path).map(|module| Report::new(&module)) {
                Ok(report) if self.json => writeln!(out, "{}", serde_json::to_string(&report)?)?,
                Ok(report) => write!(out, "{}{report}", std::mem::replace(&mut separator, "\n"))?,
                Err(error) => {
                    if self.json {
                        let (path, cause) = (path.to_string_lossy(), error.cause.to_string());
                        writeln!(out, "{}", json!({ "path": path, "error": cause }))?;
                    }
                    status =
                        super::report(program, &anyhow::anyhow!("{}", Escaped(&error.to_string())));
                }
            }
        }
        Ok(status)
    }
}

/// Opens what a command line names: a path, `-` for standard input, or `BUILDID:HEX`.
pub(super) fn open_binary(symbolizer: &Symbolizer, name: &Path) -> Result<Module, Error> {
    let Some(digits) = name.as_os_str().as_encoded_bytes().strip_prefix(b"BUILDID:") else {
        return read_if_piped(name).and_then(|()| symbolizer.open(name));
    };
    match ModuleName::parse_build_id(digits) {
        Some(ModuleName::BuildId(id)) => symbolizer.open_build_id(&id),
        _ => Err(Cause::Unsuitable("a build ID is a number in hex".into()).at(name)),
    }
}
