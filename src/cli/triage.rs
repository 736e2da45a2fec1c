//! `quicksym triage`: symbolizes the crashes in logs, groups them, and fails a job for new ones.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use anstream::{AutoStream, ColorChoice};
use anyhow::{Result, ensure};
use clap::builder::PossibleValue;

use super::Run;
use super::search::SearchFlags;
use crate::input::file;
use crate::input::text::read_list;
use crate::model::notice::Notices;
use crate::output::{Stdout, write_atomically};
use crate::symbolize::symbolizer::Symbolizer;
use crate::triage::{
    self, FailOn, InputPath, KnownList, Recipe, ReportFormat, Session, Settings, SkipList,
};

const EXAMPLES: &str = "\
Examples:
  ./app 2>&1 | quicksym triage
  quicksym triage logs/ --search-path build/ --format summary
  quicksym triage logs/ --search-path build/ --format markdown --known known.txt --fail-on new
  quicksym triage shard-*.json -o crashes.sarif

Exit status: 1 for a crash that --fail-on names, 2 for a usage error or an unreadable input, otherwise 0.";

/// Symbolize the crashes in logs and cores, and group them
#[derive(clap::Parser)]
#[command(after_help = EXAMPLES)]
pub(super) struct Triage {
    /// Logs, cores, minidumps, JSON reports, archives or folders to read; `-` or none for standard input
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,

    #[command(flatten)]
    flags: TriageFlags,
}

/// What to make of crashes, however a command comes by them.
#[derive(clap::Args)]
pub(super) struct TriageFlags {
    /// What to print [default: by the extension of --output, else text for triage and summary for catch]
    #[arg(long, value_enum, env = "QUICKSYM_FORMAT")]
    pub format: Option<ReportFormat>,

    /// Write to this file; .json, .md, .sarif and .xml choose the format
    #[arg(short, long, value_name = "FILE", env = "QUICKSYM_TRIAGE_OUTPUT")]
    pub output: Option<PathBuf>,

    #[command(flatten)]
    search: SearchFlags,

    /// Accepted signatures, one per line; `#` starts a comment
    #[arg(long, value_name = "FILE", env = "QUICKSYM_KNOWN")]
    known: Option<PathBuf>,

    /// Rewrite the --known list: add this run's new bugs, and refine the signatures of earlier releases
    #[arg(long, requires = "known", env = "QUICKSYM_UPDATE_KNOWN", value_parser = clap::builder::FalseyValueParser::new())]
    update_known: bool,

    /// Exit with status 1 if there is such a crash
    #[arg(long, value_enum, value_name = "CRASH", env = "QUICKSYM_FAIL_ON")]
    fail_on: Option<FailOn>,

    /// Leave frames out of signatures: NAME, module:NAME or file:PATH, with * and ?; may be repeated
    #[arg(long, value_name = "PATTERN", env = "QUICKSYM_SKIP")]
    skip: Vec<String>,

    /// Read such patterns from a file, one per line
    #[arg(long, value_name = "FILE", env = "QUICKSYM_SKIP_FILE")]
    skip_file: Option<PathBuf>,

    /// How many frames make a signature
    #[arg(long, value_name = "COUNT", default_value = "3", env = "QUICKSYM_DEPTH")]
    depth: NonZero<usize>,

    /// Colour the summary
    #[arg(long, value_enum, value_name = "WHEN", default_value_t, env = "QUICKSYM_COLOR")]
    color: clap::ColorChoice,
}

impl clap::ValueEnum for ReportFormat {
    fn value_variants<'a>() -> &'a [Self] {
        use ReportFormat::{Folded, Github, Json, Junit, Markdown, Sarif, Summary, Text};
        &[Text, Summary, Json, Markdown, Folded, Sarif, Junit, Github]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::Text => ("text", "The log itself, with its frames symbolized"),
            Self::Summary => ("summary", "One entry per bug, new ones first"),
            Self::Json => ("json", "One object per crash per line"),
            Self::Markdown => ("markdown", "The summary, for a job page or a bug report"),
            Self::Folded => ("folded", "Stacks for flame-graph tools"),
            Self::Sarif => ("sarif", "One result per bug, for code scanning"),
            Self::Junit => ("junit", "One test case per bug, for a CI system's page of tests"),
            Self::Github => ("github", "Annotations on the blamed lines, for GitHub Actions"),
        };
        Some(PossibleValue::new(name).help(help))
    }
}

impl clap::ValueEnum for FailOn {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::New, Self::Any]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::New => PossibleValue::new("new").help("A crash whose signature is not known"),
            Self::Any => PossibleValue::new("any").help("Any crash"),
        })
    }
}

impl Run for Triage {
    fn run(self, program: &str) -> Result<ExitCode> {
        let notices = Notices::to_stderr(program);
        match self.triage(&notices) {
            Ok(status) => Ok(ExitCode::from(status)),
            Err(error)
                if error
                    .downcast_ref::<io::Error>()
                    .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
            {
                Err(error)
            }
            Err(error) => {
                notices.error(format_args!("{error:#}"));
                Ok(ExitCode::from(2))
            }
        }
    }
}

impl Triage {
    fn triage(mut self, notices: &Notices) -> Result<u8> {
        if self.logs.is_empty() {
            ensure!(!io::stdin().is_terminal(), "name a log, or pipe one in; see --help");
            self.logs.push("-".into());
        }
        triage::prepare_in_background();
        // They are listed first, since the output may be written into one of the folders.
        let inputs = self.logs.iter().flat_map(|named| InputPath::list(named)).collect();
        let flags = &self.flags;
        let (settings, symbolizer) = flags.prepare(notices)?;
        let run = |colors, out: &mut dyn Write| {
            let mut session = Session::new(settings, symbolizer);
            session.add_report(flags.format(ReportFormat::Text), flags.has_colors(colors), out);
            session.read_all(inputs).and_then(|()| session.finish())
        };
        let outcome = match flags.output.as_ref().filter(|path| *path != "-") {
            Some(path) => write_atomically(path, |out| Ok(run(ColorChoice::Never, out)?))
                .map_err(|cause| cause.at(path))?,
            None => {
                let mut stdout = BufWriter::with_capacity(64 << 10, Stdout);
                run(AutoStream::choice(&io::stdout()), &mut stdout)?
            }
        };
        Ok(if outcome.missed_inputs > 0 { 2 } else { outcome.has_failed.into() })
    }
}

impl TriageFlags {
    /// Reads the lists, and gives what [`Session::new`] takes.
    pub fn prepare(&self, notices: &Notices) -> Result<(Settings, Symbolizer)> {
        if self.output.is_some() {
            file::remember_inputs();
        }
        Ok((self.settings(notices)?, Symbolizer::new(self.search.options(notices)?)))
    }

    pub fn format(&self, default: ReportFormat) -> ReportFormat {
        let extension = self.output.as_ref().and_then(|path| path.extension()?.to_str());
        self.format.unwrap_or(match extension {
            Some("json" | "jsonl") => ReportFormat::Json,
            Some("md") => ReportFormat::Markdown,
            Some("sarif") => ReportFormat::Sarif,
            Some("xml") => ReportFormat::Junit,
            _ => default,
        })
    }

    /// `own` is what suits the stream.
    pub fn has_colors(&self, own: ColorChoice) -> bool {
        match self.color {
            clap::ColorChoice::Auto => own != ColorChoice::Never,
            choice => choice == clap::ColorChoice::Always,
        }
    }

    fn settings(&self, notices: &Notices) -> Result<Settings> {
        let listed = self.skip_file.as_deref().map(read_list).transpose()?.unwrap_or_default();
        let patterns = self.skip.iter().chain(listed.iter().map(|(_, pattern)| pattern));
        let skip = SkipList::new(patterns.map(String::as_str));
        let known =
            self.known.as_ref().map(|path| KnownList::open(path, self.update_known, notices));
        let recipe = Recipe::new(skip, self.depth.get());
        Ok(Settings { recipe, known: known.transpose()?, fail_on: self.fail_on })
    }
}
