//! The reports on crashes, one file for each `--format`.

mod bugs;
mod folded;
mod json;
mod summary;

use std::borrow::Cow;
use std::io::{self, Write};

use super::crash::{Crash, Runtime};
use super::signature::{Identity, name};
use crate::model::address::base_name;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReportFormat {
    Text,
    Summary,
    Json,
    Markdown,
    Folded,
}

pub(super) trait ReportWriter {
    fn add(&mut self, finding: TriagedCrash<'_>, out: &mut dyn Write) -> io::Result<()>;

    /// A log could not be read, so the report must not pass for complete.
    fn miss_log(&mut self) {}

    /// Something that the user must be told about the report.
    fn take_warning(&mut self) -> Option<String> {
        None
    }

    fn finish(self: Box<Self>, _out: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }
}

/// `None` for the text, which is no report but the log itself.
pub(super) fn new(layout: ReportFormat, has_colors: bool) -> Option<Box<dyn ReportWriter>> {
    Some(match layout {
        ReportFormat::Text => return None,
        ReportFormat::Summary => Box::new(bugs::Bugs::new(if has_colors {
            summary::write_colored
        } else {
            summary::write_plain
        })),
        ReportFormat::Markdown => Box::new(bugs::Bugs::new(summary::write_markdown)),
        ReportFormat::Json => Box::new(json::Json),
        ReportFormat::Folded => Box::<folded::Folded>::default(),
    })
}

/// A crash, and what triage makes of it.
pub(super) struct TriagedCrash<'a> {
    pub crash: Crash,
    pub identity: Identity,
    /// `None` without a list of known signatures.
    pub is_new: Option<bool>,
    pub log: &'a str,
}

impl TriagedCrash<'_> {
    /// The kind and the function, or else the file.
    pub fn title(&self) -> String {
        let kind = &self.crash.kind;
        let culprit = self.identity.culprit.map(|index| &self.crash.stack.frames[index]);
        let stated = self.crash.stated_keys.as_ref().and_then(|keys| keys.first());
        match (culprit, &self.crash.location) {
            (Some(frame), _) if frame.source.function.is_empty() => {
                format!("{kind} in {}", frame.title())
            }
            (Some(_), _) if !matches!(self.crash.runtime, Runtime::Native | Runtime::Kernel) => {
                format!("{kind} in {}", self.identity.keys[0])
            }
            (Some(frame), _) => format!("{kind} in {}", name::normalize(&frame.source.function)),
            (None, Some(location)) => format!("{kind} in {}", base_name(&location.file)),
            (None, None) => stated.map_or_else(|| kind.clone(), |key| format!("{kind}: {key}")),
        }
    }

    /// The stacks of a crash that no log has, as text.
    pub fn write_stacks(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}", printable(&format!("{}: {}", self.log, self.crash.message)))?;
        for stack in std::iter::once(&self.crash.stack).chain(&self.crash.related) {
            if !stack.label.is_empty() {
                writeln!(out, "{}:", stack.label)?;
            }
            for (number, frame) in stack.frames.iter().enumerate() {
                let mut text = format!("#{number} {} {}", frame.title(), bugs::place(frame));
                for other in frame.alternatives.iter().take(8) {
                    text += &format!(
                        " [or, folded into the same code: {} {}]",
                        other.name(),
                        other.location()
                    );
                }
                writeln!(out, "    {}", printable(text.trim_end()))?;
            }
        }
        Ok(())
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
