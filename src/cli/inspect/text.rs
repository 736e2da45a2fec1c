//! The report for people.

use std::fmt::{self, Display, Formatter};

use crate::symbolize::inspect::{Coverage, FramePointerVerdict, FramePointers, Report};

/// Paths and messages come from files and servers, and must not move the cursor or forge a line.
pub(in crate::cli) struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character.is_control() {
            true => character.escape_default().fmt(f),
            false => character.fmt(f),
        })
    }
}

fn row(f: &mut Formatter<'_>, label: &str, value: impl Display) -> fmt::Result {
    writeln!(f, "  {label:<16}{value}")
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", Escaped(&self.path))?;
        row(f, "Format", format_args!("{}, {}", self.format, self.architecture))?;
        row(f, "Build ID", self.build_id.as_deref().unwrap_or("none"))?;
        row(f, "Compiler", self.compiler.unwrap_or("unknown"))?;
        row(f, "Backend", self.backend)?;
        let Coverage { sampled, with_function, with_line } = self.coverage;
        row(
            f,
            "Answers",
            format_args!(
                "of {sampled} addresses across the code, {with_function} have a function and {with_line} a line"
            ),
        )?;
        if sampled > 0 && with_line == 0 {
            row(
                f,
                "",
                "For lines, build with debug information, or put its file in a place below.",
            )?;
        }
        for (index, step) in self.searched.iter().enumerate() {
            let outcome = Escaped(step.reason.as_deref().unwrap_or("used"));
            let label = if index == 0 { "Searched" } else { "" };
            row(f, label, format_args!("{} '{}': {outcome}", step.role, Escaped(&step.place)))?;
        }
        for warning in &self.warnings {
            row(f, "Damage", Escaped(warning.trim_start_matches("warning: ")))?;
        }
        self.frame_pointers.fmt(f)
    }
}

impl Display for FramePointers {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let verdict = match self.verdict {
            FramePointerVerdict::Kept => "kept",
            FramePointerVerdict::Mixed => "kept in part",
            FramePointerVerdict::Omitted => "omitted",
            FramePointerVerdict::Unknown => "unknown",
        };
        let evidence = match self.share {
            None => self.reason.clone().unwrap_or_default(),
            Some(share) => format!(
                "{} of {} functions with a stack frame keep one ({:.0}%)",
                self.keeping,
                self.functions,
                100.0 * share
            ),
        };
        row(f, "Frame pointers", format_args!("{verdict}: {evidence}"))?;
        if self.orc {
            row(f, "", "The kernel does not need them: it unwinds this code by its ORC tables.")?;
        }
        if let Some(cure) = self.cure {
            row(f, "", "`perf record -g` will give broken stacks.")?;
            row(f, "", format_args!("Rebuild with {cure}, or record with --call-graph dwarf."))?;
        }
        Ok(())
    }
}
