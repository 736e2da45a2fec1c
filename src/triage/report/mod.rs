//! The reports on crashes, one file for each `--format`.

mod excerpt;
mod folded;
mod groups;
mod json;
mod markdown;
mod summary;

use std::borrow::Cow;
use std::io::{self, Write};

use super::crash::Crash;
use super::signature::{Identity, name};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Layout {
    /// The log itself, with its frames symbolized
    Text,
    /// One entry per bug, most frequent first
    Summary,
    /// One object per crash per line
    Json,
    /// The summary, for a job page or a bug report
    Markdown,
    /// Stacks for flame-graph tools
    Folded,
}

pub(super) trait Report {
    fn add(&mut self, finding: Finding<'_>, out: &mut dyn Write) -> io::Result<()>;

    /// A log could not be read, so the report must not pass for complete.
    fn miss_log(&mut self) {}

    fn finish(self: Box<Self>, _out: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }
}

/// `None` for the text, which is no report but the log itself.
pub(super) fn new(layout: Layout, has_colors: bool) -> Option<Box<dyn Report>> {
    Some(match layout {
        Layout::Text => return None,
        Layout::Summary => Box::new(groups::Groups::new(if has_colors {
            summary::write_colored
        } else {
            summary::write_plain
        })),
        Layout::Markdown => Box::new(groups::Groups::new(markdown::write)),
        Layout::Json => Box::new(json::Json),
        Layout::Folded => Box::<folded::Folded>::default(),
    })
}

/// A crash, and what triage makes of it.
pub(super) struct Finding<'a> {
    pub crash: Crash,
    pub identity: Identity,
    /// `None` without a list of known signatures.
    pub is_new: Option<bool>,
    pub log: &'a str,
}

impl Finding<'_> {
    /// The kind and the function, or else the file.
    pub fn title(&self) -> String {
        let kind = &self.crash.header.kind;
        let culprit = self.identity.culprit.map(|index| &self.crash.frames[index]);
        match (culprit, &self.crash.header.location) {
            (Some(frame), _) if frame.source.function.is_empty() => {
                format!("{kind} in {}", frame.title())
            }
            (Some(frame), _) => format!("{kind} in {}", name::normalize(&frame.source.function)),
            (None, Some(location)) => {
                format!("{kind} in {}", crate::model::address::base_name(&location.file))
            }
            (None, None) => kind.clone(),
        }
    }
}

/// Text from a log or a binary, without anything that would steer a terminal or start a line.
pub(super) fn printable(text: &str) -> Cow<'_, str> {
    if text.contains(char::is_control) {
        text.replace('\t', " ").replace(char::is_control, "\u{fffd}").into()
    } else {
        text.into()
    }
}
