//! Logs, and the lists that go with them.

use std::io;
use std::path::Path;

use super::{options, printer};
use crate::input::text::read_list;
use crate::model::notice::Notices;
use crate::protocol::MarkupFilter;
use crate::triage::{
    FailOn, InputPath, KnownList, Recipe, ReportFormat, Session, Settings, SkipList,
};
use crate::{Symbolizer, cli};

/// A response file, and a list of known crashes or of frames to skip.
pub fn lists(path: &Path, text: &[u8]) {
    cli::arguments::split(text);
    let entries = read_list(path).unwrap_or_default();
    SkipList::new(entries.iter().map(|(_, entry)| entry.as_str()));
    let _ = KnownList::open(path, false, &Notices::new(|_| {}));
}

/// A log of any format, with the layout or the markup filter that `choice` picks.
pub fn log(choice: u8, text: &[u8], binaries: &Path) {
    use ReportFormat::{Folded, Github, Json, Junit, Markdown, Sarif, Summary, Text};
    let layouts = [Text, Summary, Json, Markdown, Folded, Sarif, Junit, Github];
    let has_colors = choice >= 128;
    let Some(&layout) = layouts.get(usize::from(choice) % (layouts.len() + 1)) else {
        let symbolizer = Symbolizer::new(options().debug_file_directory(binaries));
        let printer = printer(0);
        let _ = MarkupFilter::new(&symbolizer, &printer, has_colors).run(text, io::sink());
        return;
    };
    let recipe = Recipe::new(SkipList::new([]), 3);
    let settings = Settings { recipe, known: None, fail_on: Some(FailOn::New) };
    let mut session = Session::new(settings, Symbolizer::new(options().search_path(binaries)));
    session.add_report(layout, has_colors, io::sink());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let _ = session.read_all(InputPath::list(file.path())).and_then(|()| session.finish());
}
