//! GNU addr2line's layout.

use super::text::{write_discriminator, write_function, write_path};
use super::{Names, Printer, ReplyDraft, Subject, naming, write_decimal, write_hex};
use crate::model::facts::Answer;

pub(super) fn write_address(subject: Subject<'_>, out: &mut Vec<u8>) {
    write_hex(subject.address.unwrap_or(0), u32::from(subject.address_size) * 2, out);
}

pub(super) fn write_code(
    printer: &Printer,
    subject: Subject<'_>,
    answer: Answer<'_>,
    out: &mut ReplyDraft<'_>,
) {
    if printer.addresses {
        write_address(subject, out);
        out.extend_from_slice(if printer.pretty { b": " } else { b"\n" });
    }
    if answer.frames.is_empty() && answer.symbol.is_none() {
        if printer.names != Names::None {
            out.extend_from_slice(if printer.pretty { b"?? " } else { b"??\n" });
        }
        return out.extend_from_slice(b"??:0\n");
    }
    // binutils repeats the innermost discriminator on the callers. Parsers strip it and scripts
    // compare it, so it stays.
    let discriminator = answer.frames.first().map_or(0, |frame| frame.location.discriminator);
    for (index, frame) in naming::frames(printer, answer).enumerate() {
        if printer.pretty && index > 0 {
            out.extend_from_slice(b" (inlined by) ");
        }
        if printer.names != Names::None {
            write_function(printer, frame.name, out);
        }
        // A symbol's file without a name is printed as it is, not as an unknown one.
        if frame.location.file.is_known()
            || answer.symbol.is_none_or(|symbol| symbol.file.is_none())
        {
            write_path(printer, frame.location.file, out);
        }
        if frame.location.line == 0 {
            out.extend_from_slice(b":?");
        } else {
            out.push(b':');
            write_decimal(frame.location.line, out);
            write_discriminator(discriminator, out);
        }
        out.push(b'\n');
    }
}
