//! Answers that wait to be rendered.
//!
//! Replies to C++ are too long to be kept for a whole batch. A second pass over the units would take
//! a fifth longer, or twice as long if they do not all fit in memory. Their facts, with each string
//! stored once, take a tenth of the room.

use std::ops::Range;

use crate::format::cursor::{Cursor, Leb128};
use crate::format::gsym::Tables;
use crate::model::facts::{Answer, Frame, Frames, Function, Location, SourceFile, Symbol};
use crate::runtime::workers;

const ANSWERS_PER_TASK: usize = 64;

#[derive(Default)]
pub(super) struct Notes {
    pages: Vec<Page>,
    /// By the number of the look-up: its page, and its offset there.
    places: Vec<Option<(u32, usize)>>,
}

/// What one thread notes.
#[derive(Default)]
pub(super) struct Page {
    strings: Tables,
    /// Numbers in LEB128, in the order in which [`Page::write`] gives them.
    bytes: Vec<u8>,
    /// The number of each look-up, with its offset.
    contents: Vec<(usize, usize)>,
}

impl Notes {
    pub fn new(mut pages: Vec<Page>) -> Self {
        let numbers = pages.iter().flat_map(|page| &page.contents).map(|&(number, _)| number + 1);
        let mut places = vec![None; numbers.max().unwrap_or(0)];
        for (page, position) in pages.iter_mut().zip(0..) {
            for (number, offset) in std::mem::take(&mut page.contents) {
                places[number] = Some((position, offset));
            }
        }
        Self { pages, places }
    }

    /// No look-up from this one on has a note.
    pub fn end(&self) -> usize {
        self.places.len()
    }

    /// Calls `visit` on all cores with each look-up in `range` that has a note, roughly in order.
    /// Returns the state of each thread.
    pub fn for_each<S: Default + Send>(
        &self,
        range: Range<usize>,
        visit: impl Fn(&mut S, usize, Answer<'_>) + Sync,
    ) -> Vec<S> {
        let tasks = range.len().div_ceil(ANSWERS_PER_TASK);
        workers::run(workers::count(), tasks, S::default, |state, task| {
            for number in range.clone().skip(task * ANSWERS_PER_TASK).take(ANSWERS_PER_TASK) {
                if let Some((page, offset)) = self.places[number] {
                    let (frames, symbol) = Reader::new(&self.pages[page as usize], offset).answer();
                    visit(state, number, Answer { frames: &frames, symbol });
                }
            }
        })
    }
}

impl Page {
    pub fn add(&mut self, number: usize, answer: Answer<'_>) {
        self.contents.push((number, self.bytes.len()));
        self.write(answer);
    }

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
