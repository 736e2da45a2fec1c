//! `quicksym inspect`: why an address gives `??`, and why a stack is one frame deep.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::FalseyValueParser;
use serde_json::json;

use super::Run;
use crate::inspect::Report;
use crate::options::Options;
use crate::symbolizer::Symbolizer;

/// Explain a binary's debug data and frame pointers
#[derive(clap::Parser)]
#[command(after_help = "Examples:
  quicksym inspect ./app
  quicksym inspect --json ./app /usr/lib/libc.so.6")]
pub(super) struct Inspect {
    /// The programs, libraries or modules to inspect
    #[arg(value_name = "BINARY", required = true)]
    binaries: Vec<PathBuf>,

    /// Print one JSON object per binary, each on a line
    #[arg(long, env = "QUICKSYM_INSPECT_JSON", value_parser = FalseyValueParser::new())]
    json: bool,

    /// Also search this folder for separate debug files [env: QUICKSYM_DEBUG_FILE_DIRECTORY]
    #[arg(long, value_name = "DIR")]
    debug_file_directory: Vec<PathBuf>,

    /// Also search this folder for GSYM files [env: QUICKSYM_GSYM_FILE_DIRECTORY]
    #[arg(long, value_name = "DIR")]
    gsym_file_directory: Vec<PathBuf>,

    /// Also try this dSYM bundle [env: QUICKSYM_DSYM_HINT]
    #[arg(long, value_name = "PATH")]
    dsym_hint: Vec<PathBuf>,

    /// The architecture to take from a fat Mach-O file [env: QUICKSYM_DEFAULT_ARCH]
    #[arg(long, value_name = "ARCH")]
    default_arch: Option<String>,

    /// Ask no debuginfod server [env: QUICKSYM_DEBUGINFOD=0]
    #[arg(long)]
    no_debuginfod: bool,
}

impl Run for Inspect {
    fn run(self, program: &str) -> Result<ExitCode> {
        // The report holds the warnings.
        let mut options = Options::default().on_warning(|_| {});
        options
            .debug_file_directories
            .extend(self.debug_file_directory);
        options.gsym_directories.extend(self.gsym_file_directory);
        options.dsym_hints.extend(self.dsym_hint);
        options.default_architecture = self.default_arch.or(options.default_architecture);
        if self.no_debuginfod {
            options.debuginfod = Some(false);
        }
        let symbolizer = Symbolizer::new(options);
        let mut out = io::stdout().lock();
        let mut status = ExitCode::SUCCESS;
        let mut separator = "";
        for path in &self.binaries {
            match symbolizer.open(path).map(|module| Report::new(&module)) {
                Ok(report) if self.json => writeln!(out, "{}", serde_json::to_string(&report)?)?,
                Ok(report) => write!(out, "{}{report}", std::mem::replace(&mut separator, "\n"))?,
                Err(error) => {
                    if self.json {
                        let (path, cause) = (path.to_string_lossy(), error.cause.to_string());
                        writeln!(out, "{}", json!({ "path": path, "error": cause }))?;
                    }
                    status = super::report(program, &error.into());
                }
            }
        }
        Ok(status)
    }
}
