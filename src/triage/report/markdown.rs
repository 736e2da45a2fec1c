//! The summary as GitHub-flavoured Markdown. Text from a log appears only in code spans and
//! blocks, where it cannot become a link, an image, a mention or HTML.

use std::io::{self, Write};

use super::groups::Group;
use super::summary::{self, Palette};

pub(super) fn write(heading: &str, groups: &[Group], out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "## {heading}")?;
    if !groups.is_empty() {
        writeln!(out, "\n| Count | Crash | Signature |\n|---:|---|---|")?;
    }
    for group in groups {
        // In a table, a bar ends the cell even within a code span, and backslashes pair up first.
        let title = code(&group.title).replace("\\|", "\\ |").replace('|', "\\|");
        writeln!(out, "| {} | {title}{} | `{}` |", group.count, status(group), group.signature)?;
    }
    for group in groups {
        writeln!(out, "\n### {} × {}{}\n", group.count, code(&group.title), status(group))?;
        writeln!(out, "Signature `{}`, first in {}.", group.signature, code(&group.first_seen))?;
        if let Some(caveat) = group.caveat {
            writeln!(out, "\nNote: {}.", caveat.explanation())?;
        }
        let mut block = Vec::new();
        if !group.message.is_empty() {
            writeln!(block, "{}", group.message)?;
        }
        summary::write_rows(&group.rows, "", &Palette::default(), &mut block)?;
        let block = String::from_utf8_lossy(&block);
        let fence = fence(&block, 3);
        writeln!(out, "\n{fence}text\n{block}{fence}")?;
    }
    Ok(())
}

fn status(group: &Group) -> &'static str {
    match group.is_new {
        Some(true) => " **new**",
        Some(false) => " (known)",
        None => "",
    }
}

fn code(text: &str) -> String {
    let fence = fence(text, 1);
    let padding = if text.contains('`') { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// More backticks than `text` has in a row.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}
