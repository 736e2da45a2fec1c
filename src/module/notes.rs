//! Answers that outlive the debug data that gave them.
//!
//! When the units of a binary do not all fit in memory, each pass over a batch reads them again.
//! Replies to C++ are too long to be rendered in one pass. Their facts, with each string stored
//! once, take a tenth of the room.

use std::ops::Range;

use super::{Address, Module};
use crate::cursor::{Cursor, Leb128};
use crate::facts::{Answer, Frame, Frames, Function, Location, Query, SourceFile, Symbol};
use crate::gsym::Tables;
use crate::workers;

const ANSWERS_PER_TASK: usize = 64;

/// The answers for a list of addresses.
pub(crate) struct Notes {
    pages: Vec<Page>,
    /// For each address: its page, and its offset there.
    places: Vec<(usize, usize)>,
}

/// What one thread noted.
#[derive(Default)]
struct Page {
    strings: Tables,
    /// Numbers in LEB128, in the order in which [`Page::write`] gives them.
    bytes: Vec<u8>,
}

impl Module {
    /// Whether reading on will push units out of memory.
    pub(crate) fn is_short_of_memory(&self) -> bool {
        !self.sources.search.budget.has_room()
    }

    pub(crate) fn take_notes(&self, addresses: &[Address], query: Query) -> Notes {
        let note = |(page, offsets): &mut (Page, Vec<_>), position, answer: Answer<'_>| {
            offsets.push((position, page.bytes.len()));
            page.write(answer);
        };
        let mut notes = Notes { pages: Vec::new(), places: vec![(0, 0); addresses.len()] };
        for (page, offsets) in self.answer_all(addresses, query, Default::default, note) {
            for (position, offset) in offsets {
                notes.places[position] = (notes.pages.len(), offset);
            }
            notes.pages.push(page);
        }
        notes
    }
}

impl Notes {
    /// As [`Module::answer_all`], for the addresses in `range`. Positions count from its start.
    pub fn answer_all<S: Send>(
        &self,
        range: Range<usize>,
        state: impl Fn() -> S + Sync,
        visit: impl Fn(&mut S, usize, Answer<'_>) + Sync,
    ) -> Vec<S> {
        let tasks: Vec<_> = self.places[range].chunks(ANSWERS_PER_TASK).collect();
        workers::run(workers::count(), tasks.len(), state, |state, task| {
            for (&(page, offset), position) in tasks[task].iter().zip(task * ANSWERS_PER_TASK..) {
                let (frames, symbol) = Reader::new(&self.pages[page], offset).answer();
                visit(state, position, Answer { frames: &frames, symbol });
            }
        })
    }
}

impl Page {
    fn write(&mut self, answer: Answer<'_>) {
        self.bytes.uleb(answer.frames.len() as u64);
        for frame in answer.frames {
            self.optional(frame.function, Self::function);
            self.optional(frame.start, |page, start| page.bytes.uleb(start));
            let Location { file, line, column, discriminator } = frame.location;
            self.file(file);
            self.numbers([line, column, discriminator, frame.approximate.into()]);
        }
        self.optional(answer.symbol, |page, Symbol { name, address, size, file, is_code }| {
            page.text(name);
            page.optional(file, Self::text);
            page.numbers([address, size, is_code.into()]);
        });
    }

    fn function(&mut self, function: Function<'_>) {
        self.text(function.linkage_name);
        self.text(function.name);
        self.file(function.declaration_file);
        self.numbers([function.declaration_line, function.links_by_name.into()]);
    }

    fn file(&mut self, file: SourceFile<'_>) {
        for part in [file.compilation_directory, file.directory, file.name] {
            self.text(part);
        }
    }

    fn text(&mut self, text: &[u8]) {
        self.bytes.uleb(self.strings.add_string(text));
    }

    fn numbers(&mut self, numbers: impl IntoIterator<Item = impl Into<u64>>) {
        numbers.into_iter().for_each(|number| self.bytes.uleb(number.into()));
    }

    fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.bytes.push(value.is_some().into());
        if let Some(value) = value {
            write(self, value);
        }
    }
}

struct Reader<'a> {
    strings: &'a Tables,
    cursor: Cursor<'a>,
}

// The fields of each literal are in the order in which they were written.
impl<'a> Reader<'a> {
    fn new(page: &'a Page, offset: usize) -> Self {
        let cursor = Cursor::new(&page.bytes, offset as u64, gimli::RunTimeEndian::Little);
        Self { strings: &page.strings, cursor }
    }

    fn answer(&mut self) -> (Frames<'a>, Option<Symbol<'a>>) {
        let frames = (0..self.cursor.uleb()).map(|_| self.frame()).collect();
        (frames, self.flag().then(|| self.symbol()))
    }

    fn frame(&mut self) -> Frame<'a> {
        Frame {
            function: self.flag().then(|| self.function()),
            start: self.flag().then(|| self.cursor.uleb()),
            location: Location {
                file: self.file(),
                line: self.number(),
                column: self.number(),
                discriminator: self.number(),
            },
            approximate: self.flag(),
        }
    }

    fn function(&mut self) -> Function<'a> {
        Function {
            linkage_name: self.text(),
            name: self.text(),
            declaration_file: self.file(),
            declaration_line: self.number(),
            links_by_name: self.flag(),
        }
    }

    fn symbol(&mut self) -> Symbol<'a> {
        Symbol {
            name: self.text(),
            file: self.flag().then(|| self.text()),
            address: self.cursor.uleb(),
            size: self.cursor.uleb(),
            is_code: self.flag(),
        }
    }

    fn file(&mut self) -> SourceFile<'a> {
        SourceFile { compilation_directory: self.text(), directory: self.text(), name: self.text() }
    }

    fn text(&mut self) -> &'a [u8] {
        self.strings.string(self.cursor.uleb())
    }

    fn number(&mut self) -> u32 {
        self.cursor.uleb() as u32
    }

    fn flag(&mut self) -> bool {
        self.cursor.u8() != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fact_reads_back() {
        let file = |name| SourceFile { compilation_directory: b"/c", directory: b"d", name };
        let function = Function {
            linkage_name: b"_Z1fv",
            name: b"f",
            links_by_name: true,
            declaration_file: file(b"f.h"),
            declaration_line: 1,
        };
        let location = Location { file: file(b"f.c"), line: 200, column: 3, discriminator: 4 };
        let full = Frame { function: Some(function), start: Some(5), location, approximate: true };
        let symbol =
            Symbol { name: b"g", address: u64::MAX, size: 6, file: Some(b""), is_code: true };
        let mut page = Page::default();
        for answer in
            [Answer::default(), Answer { frames: &[full, Frame::default()], symbol: Some(symbol) }]
        {
            let offset = page.bytes.len();
            page.write(answer);
            let (frames, symbol) = Reader::new(&page, offset).answer();
            assert_eq!(Answer { frames: &frames, symbol }, answer);
        }
    }
}
