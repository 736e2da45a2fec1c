//! llvm-symbolizer's two text layouts, `LLVM` and `GNU`.

use super::naming::{self, Shown};
use super::{Names, Places, Printer, ReplyDraft, Style, Subject, source, write_decimal, write_hex};
use crate::model::facts::{Answer, Global, Local, SourceFile};

const UNKNOWN: &[u8] = b"??";

pub(super) fn write_code(
    printer: &Printer,
    subject: Subject<'_>,
    answer: Answer<'_>,
    embedded: source::EmbeddedSource<'_>,
    out: &mut ReplyDraft<'_>,
) {
    write_header(printer, subject, out);
    for (index, frame) in naming::frames(printer, answer).enumerate() {
        if printer.pretty && index > 0 && printer.names != Names::None {
            out.extend_from_slice(b" (inlined by) ");
        }
        write_frame(printer, &frame, embedded, out);
    }
    write_footer(printer, out);
}

pub(super) fn write_places(printer: &Printer, places: Places<'_>, out: &mut ReplyDraft<'_>) {
    let start = out.len();
    places(&mut |answer| {
        let frame = naming::flattened(printer, answer);
        if frame.location.file.is_known() {
            write_frame(printer, &frame, &|_| None, out);
        }
    });
    if out.len() == start {
        write_frame(printer, &Shown::default(), &|_| None, out);
    }
    write_footer(printer, out);
}

pub(super) fn write_global(
    printer: &Printer,
    subject: Subject<'_>,
    global: &Global,
    out: &mut ReplyDraft<'_>,
) {
    write_header(printer, subject, out);
    write_name(printer, &global.name, out);
    out.push(b'\n');
    write_decimal(global.start, out);
    out.push(b' ');
    write_decimal(global.size, out);
    out.push(b'\n');
    if global.declaration_file.is_empty() {
        out.extend_from_slice(b"??:?\n");
    } else {
        write_declaration(&global.declaration_file, global.declaration_line, out);
    }
    write_footer(printer, out);
}

pub(super) fn write_locals(
    printer: &Printer,
    subject: Subject<'_>,
    locals: &[Local],
    out: &mut ReplyDraft<'_>,
) {
    write_header(printer, subject, out);
    if locals.is_empty() {
        out.extend_from_slice(b"??\n");
    }
    for local in locals {
        for name in [&local.function, &local.name] {
            write_field(name, out);
            out.push(b'\n');
        }
        write_declaration(&local.declaration_file, local.declaration_line, out);
        write_optional(local.frame_offset, b' ', out);
        write_optional(local.size, b' ', out);
        write_optional(local.tag_offset, b'\n', out);
    }
    write_footer(printer, out);
}

fn write_header(printer: &Printer, subject: Subject<'_>, out: &mut ReplyDraft<'_>) {
    if let Some(address) = subject.address.filter(|_| printer.addresses) {
        write_hex(address, 0, out);
        out.extend_from_slice(if printer.pretty { b": " } else { b"\n" });
    }
}

fn write_footer(printer: &Printer, out: &mut ReplyDraft<'_>) {
    if printer.style == Style::Llvm {
        out.push(b'\n');
    }
}

fn write_frame(
    printer: &Printer,
    frame: &Shown<'_>,
    embedded: source::EmbeddedSource<'_>,
    out: &mut ReplyDraft<'_>,
) {
    if printer.names != Names::None {
        write_function(printer, frame.name, out);
    }
    if printer.verbose {
        return write_verbose_location(printer, frame, out);
    }
    let location = &frame.location;
    write_path(printer, location.file, out);
    out.push(b':');
    write_decimal(location.line, out);
    if printer.style == Style::Llvm {
        out.push(b':');
        write_decimal(location.column, out);
    }
    if frame.approximate {
        out.extend_from_slice(b" (approximate)");
    }
    if printer.style == Style::LlvmGnu {
        write_discriminator(location.discriminator, out);
    }
    out.push(b'\n');
    source::write_lines(printer, location, embedded, out);
}

fn write_verbose_location(printer: &Printer, frame: &Shown<'_>, out: &mut ReplyDraft<'_>) {
    let write_number = |label: &[u8], number: u32, out: &mut ReplyDraft<'_>| {
        out.extend_from_slice(label);
        write_decimal(number, out);
    };
    let (function, location) = (frame.function.copied().unwrap_or_default(), &frame.location);
    out.extend_from_slice(b"  Filename: ");
    write_path(printer, location.file, out);
    if function.declaration_line != 0 {
        out.extend_from_slice(b"\n  Function start filename: ");
        function.explicit_file().write(printer.paths, out);
        write_number(b"\n  Function start line: ", function.declaration_line, out);
    }
    if let Some(start) = frame.start.filter(|_| printer.style == Style::Llvm) {
        out.extend_from_slice(b"\n  Function start address: ");
        write_hex(start, 0, out);
    }
    write_number(b"\n  Line: ", location.line, out);
    write_number(b"\n  Column: ", location.column, out);
    if location.discriminator != 0 {
        write_number(b"\n  Discriminator: ", location.discriminator, out);
    }
    if frame.approximate {
        out.extend_from_slice(b"\n  Approximate: true");
    }
    out.push(b'\n');
}

/// The name, and what separates it from the location.
pub(super) fn write_function(printer: &Printer, name: &[u8], out: &mut ReplyDraft<'_>) {
    write_name(printer, name, out);
    out.extend_from_slice(if printer.pretty { b" at " } else { b"\n" });
}

fn write_name(printer: &Printer, name: &[u8], out: &mut ReplyDraft<'_>) {
    let name = or_unknown(name);
    out.phrase([name, b"", b""], |out| {
        let start = out.len();
        printer.write_name(name, out);
        keep_on_one_line(&mut out[start..]);
    });
}

pub(super) fn write_path(printer: &Printer, file: SourceFile<'_>, out: &mut ReplyDraft<'_>) {
    if !file.is_known() {
        return out.extend_from_slice(UNKNOWN);
    }
    out.phrase([file.compilation_directory, file.directory, file.name], |out| {
        let start = out.len();
        file.write(printer.paths, out);
        keep_on_one_line(&mut out[start..]);
    });
}

pub(super) fn write_discriminator(discriminator: u32, out: &mut Vec<u8>) {
    if discriminator != 0 {
        out.extend_from_slice(b" (discriminator ");
        write_decimal(discriminator, out);
        out.push(b')');
    }
}

fn write_declaration(file: &[u8], line: u32, out: &mut Vec<u8>) {
    write_field(file, out);
    out.push(b':');
    write_decimal(line, out);
    out.push(b'\n');
}

fn write_field(text: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(or_unknown(text));
    keep_on_one_line(&mut out[start..]);
}

fn write_optional(number: Option<impl itoa::Integer>, end: u8, out: &mut Vec<u8>) {
    match number {
        Some(number) => write_decimal(number, out),
        None => out.extend_from_slice(UNKNOWN),
    }
    out.push(end);
}

/// Clients count lines, so a line break in a name or a path would put them out of step for good.
fn keep_on_one_line(mut text: &mut [u8]) {
    while let Some(at) = memchr::memchr(b'\n', text) {
        text[at] = b'?';
        text = &mut text[at..];
    }
}

fn or_unknown(text: &[u8]) -> &[u8] {
    if text.is_empty() { UNKNOWN } else { text }
}
