//! One entry per group, for a terminal.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::groups::{Group, Row};

#[derive(Default)]
pub(super) struct Palette {
    strong: Style,
    faint: Style,
    alarm: Style,
    caution: Style,
    code: Style,
}

pub(super) fn write_plain(heading: &str, groups: &[Group], out: &mut dyn Write) -> io::Result<()> {
    write(heading, groups, &Palette::default(), out)
}

pub(super) fn write_colored(
    heading: &str,
    groups: &[Group],
    out: &mut dyn Write,
) -> io::Result<()> {
    let palette = Palette {
        strong: Style::new().bold(),
        faint: Style::new().dimmed(),
        alarm: AnsiColor::Red.on_default().bold(),
        caution: AnsiColor::Yellow.on_default(),
        code: AnsiColor::Cyan.on_default(),
    };
    write(heading, groups, &palette, out)
}

fn write(
    heading: &str,
    groups: &[Group],
    palette: &Palette,
    out: &mut dyn Write,
) -> io::Result<()> {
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

pub(super) fn write_rows(
    rows: &[Row],
    indent: &str,
    palette: &Palette,
    out: &mut dyn Write,
) -> io::Result<()> {
    let Palette { strong, faint, code, .. } = palette;
    rows.iter().try_for_each(|row| match row {
        Row::Frame { number, name, place, is_culprit } => {
            let style = if *is_culprit { *strong } else { Style::new() };
            let space = if place.is_empty() { "" } else { " " };
            writeln!(
                out,
                "{indent}  #{number} {style}{name}{style:#}{space}{faint}{place}{faint:#}"
            )
        }
        Row::Excerpt(text) => writeln!(out, "{indent}       {code}{text}{code:#}"),
        Row::Remark(text) => writeln!(out, "{indent}{text}"),
    })
}
