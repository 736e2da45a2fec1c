//! One entry per bug, for a terminal or as GitHub-flavoured Markdown.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::bugs::{Bug, BugRow};

#[derive(Default)]
struct Palette {
    strong: Style,
    faint: Style,
    alarm: Style,
    caution: Style,
    code: Style,
}

pub(super) fn write_plain(heading: &str, groups: &[Bug], out: &mut dyn Write) -> io::Result<()> {
    write(heading, groups, &Palette::default(), out)
}

pub(super) fn write_colored(heading: &str, groups: &[Bug], out: &mut dyn Write) -> io::Result<()> {
    let palette = Palette {
        strong: Style::new().bold(),
        faint: Style::new().dimmed(),
        alarm: AnsiColor::Red.on_default().bold(),
        caution: AnsiColor::Yellow.on_default(),
        code: AnsiColor::Cyan.on_default(),
    };
    write(heading, groups, &palette, out)
}

fn write(heading: &str, groups: &[Bug], palette: &Palette, out: &mut dyn Write) -> io::Result<()> {
    let Palette { strong, faint, alarm, caution, .. } = palette;
    writeln!(out, "{strong}{heading}{strong:#}")?;
    for group in groups {
        write!(out, "\n{strong}{} × {}{strong:#}", group.count, group.title)?;
        match group.is_new {
            Some(true) => writeln!(out, "  {alarm}NEW{alarm:#}")?,
            Some(false) => writeln!(out, "  {faint}known{faint:#}")?,
            None => writeln!(out)?,
        }
        writeln!(out, "  signature {}, first in {}", group.signature, group.first_seen)?;
        if !group.message.is_empty() {
            writeln!(out, "  {faint}{}{faint:#}", group.message)?;
        }
        if let Some(caveat) = group.caveat {
            writeln!(out, "  {caution}note: {}{caution:#}", caveat.explanation())?;
        }
        write_rows(&group.rows, "  ", palette, out)?;
    }
    Ok(())
}

fn write_rows(
    rows: &[BugRow],
    indent: &str,
    palette: &Palette,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Palette { strong, faint, code, .. } = palette;
    rows.iter().try_for_each(|row| match row {
        BugRow::Frame { number, name, place, is_culprit } => {
            let style = if *is_culprit { *strong } else { Style::new() };
            let space = if place.is_empty() { "" } else { " " };
            writeln!(
                out,
                "{indent}  #{number} {style}{name}{style:#}{space}{faint}{place}{faint:#}"
            )
        }
        BugRow::Excerpt(text) => writeln!(out, "{indent}       {code}{text}{code:#}"),
        BugRow::Remark(text) => writeln!(out, "{indent}{text}"),
    })
}

/// Text from a log appears only in code spans and blocks, where it cannot become a link, an image,
/// a mention or HTML.
pub(super) fn write_markdown(heading: &str, groups: &[Bug], out: &mut dyn Write) -> io::Result<()> {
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
        write_rows(&group.rows, "", &Palette::default(), &mut block)?;
        let block = String::from_utf8_lossy(&block);
        let fence = fence(&block, 3);
        writeln!(out, "\n{fence}text\n{block}{fence}")?;
    }
    Ok(())
}

fn status(group: &Bug) -> &'static str {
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
