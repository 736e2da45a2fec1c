//! One run over any number of inputs: it joins their crashes, judges them, and reports them.

mod ahead;
mod reader;

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use self::ahead::Workers;
pub(crate) use self::reader::InputPath;
use self::reader::{Found, InputReader, Sink, Wanted};
use super::incidents::{Incident, Joiner};
use super::known::KnownList;
use super::log::Sample;
use super::report::{Crash, ReportFormat, Reports};
use super::signature::{Caveat, Recipe};
use crate::model::error::Error;
use crate::model::notice::Notices;
use crate::runtime::workers;
use crate::stack::frame::StackFrame;
use crate::stack::resolver::Resolver;
use crate::symbolize::symbolizer::Symbolizer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailOn {
    New,
    Any,
}

pub(crate) struct Settings {
    pub recipe: Recipe,
    /// Without one, reports do not speak of new crashes.
    pub known: Option<KnownList>,
    pub fail_on: Option<FailOn>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Outcome {
    /// A crash fails the job.
    pub has_failed: bool,
    /// How many inputs could not be read, or not to their end.
    pub missed_inputs: u64,
}

pub(crate) struct Session<'a> {
    symbolizer: Arc<Symbolizer>,
    reader: InputReader,
    judge: Judge<'a>,
}

/// Takes all that the inputs give, in their order.
struct Judge<'a> {
    recipe: Arc<Recipe>,
    known: Option<KnownList>,
    fail_on: Option<FailOn>,
    /// For the checksums of source files.
    resolver: Resolver,
    notices: Notices,
    joiner: Joiner,
    /// There is one input, so no crash has to wait for a report in another.
    is_alone: bool,
    lists_expected: bool,
    /// That of the first sample. Weights of different events cannot be added up.
    event: Option<String>,
    reports: Reports<'a>,
    outcome: Outcome,
}

impl<'a> Session<'a> {
    pub fn new(settings: Settings, symbolizer: Symbolizer) -> Self {
        let Settings { recipe, known, fail_on } = settings;
        let (symbolizer, recipe) = (Arc::new(symbolizer), Arc::new(recipe));
        let notices = symbolizer.notices().clone();
        let wanted = Wanted { crashes: known.is_some() || fail_on.is_some(), ..Wanted::default() };
        let reader = new_reader(&symbolizer, &recipe, wanted, notices.clone());
        let judge = Judge {
            recipe,
            known,
            fail_on,
            resolver: Resolver::new(symbolizer.clone()),
            notices,
            joiner: Joiner::default(),
            is_alone: false,
            lists_expected: false,
            event: None,
            reports: Reports::default(),
            outcome: Outcome::default(),
        };
        Self { symbolizer, reader, judge }
    }

    /// Adds a report, before the first input. Only a summary has colours.
    pub fn add_report(&mut self, format: ReportFormat, has_colors: bool, out: impl Write + 'a) {
        self.reader.wanted.crashes |= format != ReportFormat::Text;
        self.reader.wanted.samples |= format == ReportFormat::Folded;
        self.judge.reports.add(format, has_colors, Box::new(out));
    }

    /// Reads all the inputs of a run. What is wrong with one is reported, and an `Err` is about
    /// the output.
    pub fn read_all(&mut self, inputs: Vec<Result<InputPath, Error>>) -> io::Result<()> {
        let Self { symbolizer, reader, judge } = self;
        judge.is_alone = inputs.len() == 1;
        let is_log = |input: &InputPath| {
            let extension = input.path.extension().unwrap_or_default();
            ["log", "txt", "xml", "json"].iter().any(|own| extension == *own)
        };
        reader.wanted.tests = !judge.is_alone && !inputs.iter().flatten().all(is_log);
        let (recipe, wanted) = (reader.recipe.clone(), reader.wanted);
        let new_reader = |notices| new_reader(symbolizer, &recipe, wanted, notices);
        let (readers, mut inputs) = (Workers::default(), inputs.into_iter());
        while inputs.len() > 0 {
            let results = readers.read(inputs.as_slice(), judge.text().is_some(), &new_reader);
            for (results, input) in results.into_iter().zip(&mut inputs) {
                match (input, results) {
                    (Err(fault), _) => judge.take(Found::Fault(fault))?,
                    (Ok(input), None) => reader.read_path(&input, judge)?,
                    (Ok(_), Some(results)) => {
                        results.notices.iter().for_each(|message| judge.notices.tell(message));
                        if let Some((out, text)) = judge.text().zip(results.text) {
                            out.write_all(&text.0)?;
                        }
                        results.found.into_iter().try_for_each(|found| judge.take(found))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Writes the rest of the reports, and the list of known crashes if that is to be updated. The
    /// process is expected to end next.
    pub fn finish(mut self) -> io::Result<Outcome> {
        let last = self.judge.joiner.finish();
        self.judge.judge(&last)?;
        // Freeing them would only delay the exit, by a tenth.
        #[cfg(not(fuzzing))]
        std::mem::forget(last);
        let Judge { known, reports, outcome, notices, .. } = self.judge;
        let absent = known.as_ref().map(KnownList::absent).unwrap_or_default();
        reports.finish(&absent, outcome.missed_inputs)?;
        known.map_or(Ok(()), |known| known.finish(&notices)).map_err(io::Error::other)?;
        Ok(outcome)
    }
}

/// For a caller that watches a run, and so knows best which reports are of one crash.
impl Session<'_> {
    /// Has summaries list the deaths under tests that passed. They count as no crash either way.
    pub fn list_expected(&mut self) {
        self.judge.lists_expected = true;
    }

    pub fn resolver(&mut self) -> (&mut Resolver, &Recipe) {
        (&mut self.reader.resolver, &self.reader.recipe)
    }

    /// The incidents in a file, which do not count until they are handed back.
    pub(super) fn find_incidents(&mut self, path: &Path) -> io::Result<Vec<Incident>> {
        let (mut found, mut incidents) = (Vec::new(), Vec::new());
        self.reader
            .read_path(&InputPath { path: path.to_owned(), is_in_folder: true }, &mut found)?;
        for found in found {
            match found {
                Found::Incident(incident) => incidents.push(*incident),
                other => self.judge.take(other)?,
            }
        }
        Ok(incidents)
    }

    pub(super) fn add_incident(&mut self, incident: Incident) -> io::Result<()> {
        self.judge.judge(&[incident])
    }
}

impl Sink for Vec<Found> {
    fn text(&mut self) -> Option<&mut dyn Write> {
        None
    }

    fn take(&mut self, found: Found) -> io::Result<()> {
        self.push(found);
        Ok(())
    }
}

fn new_reader(
    symbolizer: &Arc<Symbolizer>,
    recipe: &Arc<Recipe>,
    wanted: Wanted,
    notices: Notices,
) -> InputReader {
    let resolver = Resolver::new(symbolizer.clone()).with_notices(notices.clone());
    InputReader { resolver, recipe: recipe.clone(), notices, wanted, buffer: Vec::new() }
}

impl Sink for Judge<'_> {
    fn text(&mut self) -> Option<&mut dyn Write> {
        self.reports.text()
    }

    fn take(&mut self, found: Found) -> io::Result<()> {
        match found {
            Found::Incident(incident) => {
                let joined = self.joiner.add(*incident);
                self.judge(&joined)
            }
            Found::Test(test) => {
                self.joiner.add_verdict(&test);
                Ok(())
            }
            Found::Crash(crash) => self.record(*crash),
            Found::Sample(sample) => self.fold(sample),
            Found::Fault(fault) => {
                self.outcome.missed_inputs += 1;
                self.notices.error(fault);
                Ok(())
            }
            Found::Pause if self.is_alone => self.release().and_then(|()| self.reports.flush()),
            Found::Pause => self.reports.flush(),
        }
    }
}

impl Judge<'_> {
    /// Judges the incidents that have waited for further reports.
    fn release(&mut self) -> io::Result<()> {
        let joined = self.joiner.finish();
        self.judge(&joined)
    }

    fn judge(&mut self, incidents: &[Incident]) -> io::Result<()> {
        /// As many as are worth a thread.
        const BATCH: usize = 64;
        // A JSON report may meet a list of known crashes later, when it is merged.
        let needs_former = self.known.is_some() || self.reports.has(ReportFormat::Json);
        let (recipe, batches) = (&self.recipe, Vec::from_iter(incidents.chunks(BATCH)));
        let identify = |incident| {
            let mut crash = Crash::new(incident, recipe.identify(incident));
            if needs_former {
                crash.former_signatures = recipe.former_signatures(incident, crash.signature);
            }
            crash
        };
        let identify_all = |index: usize| Vec::from_iter(batches[index].iter().map(identify));
        let crashes = workers::map(batches.len(), identify_all).into_iter().flatten();
        crashes.zip(incidents).try_for_each(|(crash, incident)| self.complete(crash, incident))
    }

    fn complete(&mut self, mut crash: Crash, incident: &Incident) -> io::Result<()> {
        if incident.is_expected {
            // The user has handed over such a file as a crash, and must learn why it is none.
            if self.lists_expected || incident.has_own_file() {
                self.reports.add_expected(&crash);
            }
            return Ok(());
        }
        if self.reports.shows_frames_of(crash.signature) {
            crash.add_frames(incident);
            let blamed = crash.culprit.map(|index| &incident.stack.frames[index]);
            crash.source_md5 = blamed.and_then(|frame| self.find_checksum(frame)).map(hex::encode);
        }
        self.record(crash)
    }

    fn find_checksum(&mut self, frame: &StackFrame) -> Option<[u8; 16]> {
        let site = frame.site.clone().or_else(|| frame.inferred_site.clone());
        let (module, address) = self.resolver.place_of(&StackFrame { site, ..frame.clone() })?;
        module.source_checksum(address, frame.source.file.as_bytes())
    }

    fn record(&mut self, mut crash: Crash) -> io::Result<()> {
        if let Some(known) = &mut self.known {
            crash.is_new = Some(!known.accepts(&crash));
        }
        let Crash { signature, title, is_new, caveat, .. } = &crash;
        if self.fail_on.is_some_and(|fail_on| fail_on == FailOn::Any || *is_new != Some(false)) {
            self.outcome.has_failed = true;
            let adjective = if *is_new == Some(true) { "new " } else { "" };
            self.notices.tell(format_args!("{adjective}crash {signature}: {title}"));
        }
        // A caveat could hide a new bug or raise a false alarm, so a gate must not keep quiet.
        let is_refused = *caveat == Some(Caveat::NoKeys) && self.known.is_some();
        if let Some(caveat) = caveat.filter(|_| self.fail_on.is_some() || is_refused) {
            self.notices.warn(format_args!("{signature}: {}", caveat.explanation()));
        }
        self.reports.add_crash(&crash)
    }

    fn fold(&mut self, Sample { event, weight, stack }: Sample) -> io::Result<()> {
        if let Some(event) = event {
            let shown = self.event.get_or_insert_with(|| event.clone());
            if *shown != event {
                self.notices.warn(format_args!(
                    "only the samples of {shown} are folded; quicksym profile --event {event} folds those of {event}"
                ));
                return Ok(());
            }
        }
        let names: Vec<_> = stack.frames.iter().map(StackFrame::short_name).collect();
        self.reports.add_sample(&names, weight)
    }
}
