//! `quicksym index`: builds the indexes that make look-ups instant.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::builder::FalseyValueParser;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::Run;
use super::lookup::PlaceFlags;
use crate::binary::{self, Contents, Format};
use crate::format::index::Rank;
use crate::generate::index as indexer;
use crate::generate::index::Built;
use crate::loader::index_store::open_index;
use crate::loader::options::Options;
use crate::model::error::Cause;
use crate::symbolize::module::Module;
use crate::symbolize::symbolizer::Symbolizer;

/// Steps of the progress bar for each binary.
const STEPS: u64 = 100;

/// Index binaries, for instant look-ups without their debug data
#[derive(clap::Parser)]
#[command(after_help = "Examples:
  quicksym index ./app build/lib
  quicksym index ./app -o app.gsym")]
pub(super) struct Index {
    /// Binaries, or folders to search for them
    #[arg(value_name = "BINARY", required = true)]
    binaries: Vec<PathBuf>,

    /// Write the index of one binary to FILE, not to the cache
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// First compare each index with an independent reading of the DWARF
    #[arg(long, env = "QUICKSYM_INDEX_VERIFY", value_parser = FalseyValueParser::new())]
    verify: bool,

    /// Yield the processor, and leave a binary to any process that is already indexing it
    #[arg(long, hide = true)]
    background: bool,

    #[command(flatten)]
    places: PlaceFlags,
}

/// A file to index.
struct Input {
    path: PathBuf,
    /// It was found in a folder, so it may well be no binary.
    is_found: bool,
}

impl Input {
    /// `PATH:ARCH` for each slice of a fat Mach-O file; any other input stays as it is.
    fn each_architecture(self) -> Vec<Self> {
        let slices = |path: &Path| binary::slices(&Contents::open(path).ok()?).ok()?;
        let Some(slices) = slices(&self.path) else {
            return vec![self];
        };
        let name = |slice: binary::Slice| {
            let mut path = self.path.clone().into_os_string();
            path.extend([":", slice.architecture].map(AsRef::<std::ffi::OsStr>::as_ref));
            Self { path: path.into(), ..self }
        };
        slices.into_iter().map(name).collect()
    }
}

impl Run for Index {
    fn run(self, program: &str) -> Result<ExitCode> {
        let started = Instant::now();
        #[cfg(unix)]
        if self.background {
            // Failing to be polite is no reason to stop.
            let _ = rustix::process::nice(19);
        }
        let mut status = ExitCode::SUCCESS;
        let mut options = self.places.options();
        let mut inputs = self.inputs(|error| status = super::report(program, &error));
        if self.output.is_none() && options.default_architecture.is_none() {
            inputs = inputs.into_iter().flat_map(Input::each_architecture).collect();
        }
        ensure!(
            self.output.is_none() || matches!(&inputs[..], [Input { is_found: false, .. }]),
            "--output takes exactly one binary"
        );

        let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {wide_msg}")?;
        let bar = ProgressBar::new(inputs.len() as u64 * STEPS).with_style(style);
        let (warn, shown) = (options.warn, bar.clone());
        options.warn = Arc::new(move |message| shown.suspend(|| warn(message)));
        (options.disable_gsym, options.disable_indexes) = (true, true);

        let (mut count, mut total) = (0, 0);
        for (input, position) in inputs.iter().zip(0..) {
            bar.set_message(input.path.display().to_string());
            let progress =
                |share: f64| bar.set_position(position * STEPS + (share * STEPS as f64) as u64);
            progress(0.0);
            match self.index(input, &options, &progress) {
                Ok(Some((size, report))) => {
                    (count, total) = (count + 1, total + size);
                    bar.suspend(|| writeln!(io::stdout(), "{report}"))?;
                }
                Ok(None) => {}
                Err(error) => status = bar.suspend(|| super::report(program, &error)),
            }
        }
        bar.finish_and_clear();
        ensure!(
            count > 0 || status != ExitCode::SUCCESS || self.background,
            "found no binary to index"
        );
        let noun = if count == 1 { "index" } else { "indexes" };
        writeln!(
            io::stdout(),
            "{count} {noun}, {}, in {:.2} s",
            HumanBytes(total),
            started.elapsed().as_secs_f64()
        )?;
        Ok(status)
    }
}

impl Index {
    /// A folder is walked, unless it is a bundle such as a dSYM, which stands for one binary.
    fn inputs(&self, mut report: impl FnMut(anyhow::Error)) -> Vec<Input> {
        let mut inputs = Vec::new();
        for path in &self.binaries {
            if !path.is_dir() || self.output.is_some() {
                inputs.push(Input { path: path.clone(), is_found: false });
                continue;
            }
            for entry in walkdir::WalkDir::new(path).sort_by_file_name() {
                match entry {
                    Ok(entry) if entry.file_type().is_file() => {
                        inputs.push(Input { path: entry.into_path(), is_found: true })
                    }
                    Ok(_) => {}
                    Err(error) => report(error.into()),
                }
            }
        }
        inputs
    }

    /// The size of the index and what to say about it; `None` if the file was passed over.
    fn index(
        &self,
        input: &Input,
        options: &Options,
        progress: &dyn Fn(f64),
    ) -> Result<Option<(u64, String)>> {
        let started = Instant::now();
        let module = match Symbolizer::new(options.clone()).open(&input.path) {
            Err(error)
                if input.is_found && matches!(error.cause, Cause::NotAnObject | Cause::Archive) =>
            {
                return Ok(None);
            }
            Ok(module) if input.is_found && is_by_product(&module) => return Ok(None),
            module => module?,
        };
        let path = self.output.clone().map_or_else(|| indexer::cache_path(&module), Ok)?;
        ensure!(
            !same_file::is_same_file(&path, module.path()).unwrap_or(false),
            "'{}' is the binary itself",
            path.display()
        );
        let lock = self.background.then(|| indexer::lock_for(&path));
        if matches!(lock, Some(None)) {
            return Ok(None);
        }

        let name = input.path.display();
        // Gaps in the debug data show only once all of it has been read.
        let built = (!is_bare(&module)).then(|| indexer::build(&module, progress)).transpose()?;
        if self.output.is_none()
            && open_index(&path).is_ok_and(|old| module.sources.is_outranked_by(&old))
        {
            let kept = path.display();
            return Ok(Some((
                0,
                format!("{name}: kept {kept}, which was made from better debug data"),
            )));
        }
        let Some(built) = built else {
            let complaint = format!("'{name}' has no debug data and no function symbols");
            ensure!(input.is_found, complaint);
            (options.warn)(&format!("warning: {complaint}"));
            return Ok(None);
        };
        let verdict = if self.verify { verify(&module, &built)? } else { String::new() };
        let size = built.bytes.len() as u64;
        built.write_to(&path)?;
        let (seconds, source) = (started.elapsed().as_secs_f64(), describe_source(&module, &built));
        Ok(Some((
            size,
            format!(
                "{name}: {} from {source} in {seconds:.2} s: {}{verdict}",
                HumanBytes(size),
                path.display()
            ),
        )))
    }
}

/// A GSYM file, or a file of split DWARF or of data alone.
fn is_by_product(module: &Module) -> bool {
    let binary = module.binary();
    let has_code = module
        .sources
        .sections
        .iter()
        .any(|section| module.sources.sections.is_code(section.address));
    binary.format == Format::GSYM || !has_code
}

fn is_bare(module: &Module) -> bool {
    let (debug, mut has_functions) = (module.sources.debug(), false);
    debug.backends().next().is_none() && {
        debug.symbols.for_each_function(|_| has_functions = true);
        !has_functions
    }
}

fn describe_source(module: &Module, built: &Built) -> String {
    let backend = module.sources.backend_name();
    match (built.provenance.rank, built.provenance.has_gaps) {
        (Rank::Symbols, _) if backend == "symtab" => "symbols alone".to_owned(),
        (_, true) => format!("incomplete {backend} (it is used only where that is not at hand)"),
        _ => backend.to_owned(),
    }
}

fn verify(module: &Module, built: &Built) -> Result<String> {
    let Some(verdict) =
        indexer::verify(module, &built.bytes).map_err(|cause| cause.at(module.path()))?
    else {
        return Ok("\n  not verified: there is no DWARF to compare with".to_owned());
    };
    if verdict.differing > 0 {
        let examples = verdict.examples.join("\n  ");
        bail!(
            "'{}': the index and the DWARF differ at {} addresses:\n  {examples}",
            module.path().display(),
            verdict.differing
        );
    }
    Ok(format!(
        "\n  verified: {} addresses agree; the DWARF is ambiguous at {} more",
        verdict.agreeing, verdict.ambiguous
    ))
}
