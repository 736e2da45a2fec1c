//! llvm-symbolizer's `JSON` layout. LLVM sorts the keys, so they are written in that order.

use super::json_writer::JsonWriter;
use super::naming::{self, Shown};
use super::{Places, Printer, ReplyDraft, Subject, source};
use crate::model::facts::{Answer, Global, Local};

/// `None` gives an empty list, where a miss has one empty frame.
pub(super) fn write_code(
    printer: &Printer,
    subject: Subject<'_>,
    answer: Option<Answer<'_>>,
    embedded: source::EmbeddedSource<'_>,
    out: &mut ReplyDraft<'_>,
) {
    write_line(printer, out, |json| {
        write_subject(json, subject, |_| {});
        json.key("Symbol").array(|json| {
            let Some(answer) = answer else { return };
            for frame in naming::frames(printer, answer) {
                let mut context = Vec::new();
                source::write_lines(printer, &frame.location, embedded, &mut context);
                write_frame(printer, &frame, &context, json);
            }
        });
    });
}

pub(super) fn write_places(
    printer: &Printer,
    subject: Subject<'_>,
    places: Places<'_>,
    out: &mut ReplyDraft<'_>,
) {
    write_reply(printer, subject, "Loc", out, |json| {
        json.array(|json| {
            places(&mut |answer| {
                let frame = naming::flattened(printer, answer);
                if frame.location.file.is_known() {
                    write_frame(printer, &frame, b"", json);
                }
            });
        });
    });
}

pub(super) fn write_global(
    printer: &Printer,
    subject: Subject<'_>,
    global: &Global,
    out: &mut ReplyDraft<'_>,
) {
    write_reply(printer, subject, "Data", out, |json| {
        json.object(|json| {
            json.key("Name").name(printer, &global.name);
            json.key("Size").hex(Some(global.size));
            json.key("Start").hex(Some(global.start));
        });
    });
}

pub(super) fn write_locals(
    printer: &Printer,
    subject: Subject<'_>,
    locals: &[Local],
    out: &mut ReplyDraft<'_>,
) {
    write_reply(printer, subject, "Frame", out, |json| {
        json.array(|json| locals.iter().for_each(|local| write_local(local, json)));
    });
}

pub(super) fn write_error(
    printer: &Printer,
    subject: Subject<'_>,
    message: &str,
    out: &mut ReplyDraft<'_>,
) {
    write_reply(printer, subject, "Error", out, |json| {
        json.object(|json| json.key("Message").string(message.as_bytes()));
    });
}

fn write_reply(
    printer: &Printer,
    subject: Subject<'_>,
    key: &'static str,
    out: &mut ReplyDraft<'_>,
    value: impl FnOnce(&mut JsonWriter<'_, '_>),
) {
    write_line(printer, out, |json| write_subject(json, subject, |json| value(json.key(key))));
}

fn write_line(
    printer: &Printer,
    out: &mut ReplyDraft<'_>,
    members: impl FnOnce(&mut JsonWriter<'_, '_>),
) {
    let depth = printer.pretty.then_some(usize::from(printer.as_list));
    JsonWriter::new(out, depth).object(members);
    if !printer.as_list {
        out.push(b'\n');
    }
}

/// `between` writes the members whose keys sort after `Address` and before `ModuleName`.
fn write_subject(
    json: &mut JsonWriter<'_, '_>,
    subject: Subject<'_>,
    between: impl FnOnce(&mut JsonWriter<'_, '_>),
) {
    if subject.address.is_some() {
        json.key("Address").hex(subject.address);
    }
    between(json);
    json.key("ModuleName").string(subject.module);
    if !subject.symbol.is_empty() {
        json.key("SymName").string(subject.symbol);
    }
}

fn write_frame(
    printer: &Printer,
    frame: &Shown<'_>,
    context: &[u8],
    json: &mut JsonWriter<'_, '_>,
) {
    let (function, location) = (frame.function.copied().unwrap_or_default(), &frame.location);
    json.element().object(|json| {
        if frame.approximate {
            json.key("Approximate").boolean(true);
        }
        json.key("Column").number(location.column);
        json.key("Discriminator").number(location.discriminator);
        json.key("FileName").path(printer, location.file);
        json.key("FunctionName").name(printer, frame.name);
        json.key("Line").number(location.line);
        if !context.is_empty() {
            json.key("Source").string(context);
        }
        json.key("StartAddress").hex(frame.start);
        json.key("StartFileName").path(printer, function.explicit_file());
        json.key("StartLine").number(function.declaration_line);
    });
}

fn write_local(local: &Local, json: &mut JsonWriter<'_, '_>) {
    json.element().object(|json| {
        json.key("DeclFile").string(&local.declaration_file);
        json.key("DeclLine").number(local.declaration_line);
        if let Some(offset) = local.frame_offset {
            json.key("FrameOffset").number(offset);
        }
        json.key("FunctionName").string(&local.function);
        json.key("Name").string(&local.name);
        json.key("Size").hex(local.size);
        json.key("TagOffset").hex(local.tag_offset);
    });
}
