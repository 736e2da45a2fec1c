//! Looks addresses and names up in an index, in place.
//!
//! Throughout, `None` from a method that reads the file means that it is damaged there.

use std::path::Path;

use bytes::Bytes;
use smallvec::SmallVec;

use super::description::Description;
use super::layout::{DIRECTORY_ENTRY_SIZE, ENDIAN, FILE_SIZE, Footer, Part, node, run};
use super::pages::Pages;
use super::piece::Place;
use crate::binary::Contents;
use crate::cursor::Cursor;
use crate::error::{Cause, Result};
use crate::facts::{
    Frame, Frames, Function, Location, Query, SourceFile, Symbol, SymbolRule, without_version,
};
use crate::gsym::Reader;

pub(crate) struct Index {
    pages: Pages,
    footer: Footer,
    pub description: Description,
}

/// A run as it is read.
#[derive(Clone, Copy)]
struct Run {
    /// In the file.
    node: usize,
    place: Place,
    approximation: Option<Place>,
}

impl Index {
    /// Reads the footer and the description, whatever the size of the file.
    pub fn parse(file: &Bytes) -> Result<Self> {
        let footer = Footer::parse(file)?;
        let pages = Pages::new(file, footer.part(Part::Checksums));
        let description = pages
            .get(footer.part(Part::Description))
            .ok_or_else(damaged)?;
        Ok(Self {
            description: Description::parse(&file.slice_ref(description))?,
            pages,
            footer,
        })
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(Contents::open(path)?.bytes())
    }

    /// Fails if any page is damaged.
    pub fn check_all(&self) -> Result<()> {
        self.pages
            .checked_up_to(self.pages.unchecked().len())
            .map(drop)
            .ok_or_else(damaged)
    }

    /// The GSYM part. Its reader knows no checksums, so all its pages are checked first.
    pub fn gsym(&self) -> Result<Reader> {
        Reader::parse(
            self.pages
                .checked_up_to(self.footer.part(Part::Stream).start)
                .ok_or_else(damaged)?,
        )
    }

    /// Calls `visit` with the frames and the symbol, on a miss too, unless the index is damaged.
    #[inline]
    pub fn answer<'a, R>(
        &'a self,
        address: u64,
        query: Query,
        visit: impl FnOnce(&[Frame<'a>], Option<Symbol<'a>>) -> R,
    ) -> Result<R> {
        let mut frames = SmallVec::new();
        let symbol = self.find(address, query, &mut frames).ok_or_else(damaged)?;
        Ok(visit(&frames, symbol))
    }

    fn find<'a>(
        &'a self,
        address: u64,
        query: Query,
        frames: &mut Frames<'a>,
    ) -> Option<Option<Symbol<'a>>> {
        let Some((start, block)) = self.find_block(address)? else {
            return Some(None);
        };
        self.read_chain(self.find_run(block, address - start)?, query, frames)
    }

    pub fn symbol_count(&self) -> usize {
        self.footer.part(Part::Names).len() / 4
    }

    /// The symbols are in the order of their names.
    pub fn symbol(&self, position: usize) -> Result<Symbol<'_>> {
        let read = || {
            let offset = Cursor::new(self.element(Part::Names, position, 4)?, 0, ENDIAN).u32();
            self.read_symbol(
                self.footer
                    .part(Part::Stream)
                    .start
                    .checked_add(offset as usize)?,
            )
        };
        read().ok_or_else(damaged)
    }

    /// The symbols called `name`, in address order.
    pub fn find_named(&self, name: &[u8]) -> Result<Vec<Symbol<'_>>> {
        let wanted = without_version(name);
        let (mut low, mut high) = (0, self.symbol_count());
        while low < high {
            let middle = low.midpoint(high);
            if without_version(self.symbol(middle)?.name) < wanted {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        let mut found = Vec::new();
        for position in low..self.symbol_count() {
            let symbol = self.symbol(position)?;
            if without_version(symbol.name) != wanted {
                break;
            }
            found.extend(symbol.is_named(name).then_some(symbol));
        }
        Ok(found)
    }

    /// The first address and the offset of the block for `address`; `Some(None)` before the first.
    fn find_block(&self, address: u64) -> Option<Option<(u64, usize)>> {
        let directory = self.footer.part(Part::Directory);
        let (entries, _) = self
            .pages
            .unchecked()
            .get(directory.clone())?
            .as_chunks::<DIRECTORY_ENTRY_SIZE>();
        let after = entries.partition_point(|entry| Cursor::new(entry, 0, ENDIAN).u64() <= address);
        // If the two entries that the search ended between are sound, it does not matter what else is.
        let around = after.saturating_sub(1)..entries.len().min(after + 1);
        self.pages.get(
            directory.start + around.start * DIRECTORY_ENTRY_SIZE
                ..directory.start + around.end * DIRECTORY_ENTRY_SIZE,
        )?;
        let Some(entry) = entries[..after].last() else {
            return Some(None);
        };
        let mut entry = Cursor::new(entry, 0, ENDIAN);
        let (start, offset) = (entry.u64(), entry.u32());
        (start <= address).then_some(Some((
            start,
            self.footer
                .part(Part::Stream)
                .start
                .checked_add(offset as usize)?,
        )))
    }

    /// The run of `block` that holds the address `distance` bytes from its start.
    fn find_run(&self, block: usize, mut distance: u64) -> Option<Run> {
        self.record(block, |cursor| {
            let mut run = Run {
                node: block,
                place: Place::default(),
                approximation: None,
            };
            loop {
                let head = cursor.uleb();
                let Some(left) = distance
                    .checked_sub(head >> run::BITS)
                    .filter(|_| head != 0)
                else {
                    return run;
                };
                distance = left;
                let mut change = |flag| if head & flag != 0 { cursor.sleb() } else { 0 };
                run.node = run.node.wrapping_add(change(run::NODE) as usize);
                run.place.file = run.place.file.wrapping_add(change(run::FILE) as usize);
                run.place.line = run.place.line.wrapping_add(change(run::LINE) as u32);
                let column = cursor.uleb();
                let rest = if column & 1 != 0 { cursor.uleb() } else { 0 };
                (run.place.column, run.place.discriminator) =
                    ((column >> 1) as u32, (rest >> 1) as u32);
                run.approximation = (rest & 1 != 0).then(|| read_place(cursor));
            }
        })
    }

    /// Appends the frames of `run`, and gives its symbol.
    fn read_chain<'a>(
        &'a self,
        run: Run,
        query: Query,
        frames: &mut Frames<'a>,
    ) -> Option<Option<Symbol<'a>>> {
        let approximation = run.approximation.filter(|_| query.skip_line_zero);
        let (mut offset, mut place) = (run.node, approximation.unwrap_or(run.place));
        // Each link leads back in the file, so this ends.
        let distances = loop {
            let (head, fields, call) =
                self.record(offset, |cursor| match (cursor.uleb(), cursor.uleb()) {
                    (0, covering) => (0, [covering, cursor.uleb()], None),
                    (head, function) => {
                        let start = if head & node::START != 0 {
                            cursor.sleb() as u64
                        } else {
                            0
                        };
                        (
                            head,
                            [function, start],
                            (head & node::CALL != 0).then(|| read_place(cursor)),
                        )
                    }
                })?;
            if head == 0 {
                break fields;
            }
            let [function, start] = fields;
            frames.push(Frame {
                function: if function == 0 {
                    None
                } else {
                    Some(self.read_function(function, query)?)
                },
                start: (head & node::START != 0).then_some(start),
                location: Location {
                    file: self.read_file(place.file)?,
                    line: place.line,
                    column: place.column,
                    discriminator: place.discriminator,
                },
                approximate: frames.is_empty() && approximation.is_some(),
            });
            offset = offset.checked_sub(
                usize::try_from(head >> node::BITS)
                    .ok()
                    .filter(|&distance| distance != 0)?,
            )?;
            place = call.unwrap_or_default();
        };

        let symbol = |distance: u64| match distance {
            0 => Some(None),
            _ => self
                .read_symbol(offset.checked_sub(distance as usize)?)
                .map(Some),
        };
        let covering = symbol(distances[0])?;
        let anchor = covering.map_or(self.footer.base, |symbol| symbol.address);
        for start in frames.iter_mut().filter_map(|frame| frame.start.as_mut()) {
            *start = anchor.wrapping_add(*start);
        }
        match query.symbol_rule {
            SymbolRule::Covering => Some(covering),
            SymbolRule::Preceding => symbol(distances[1]),
        }
    }

    fn read_function(&self, offset: u64, query: Query) -> Option<Function<'_>> {
        let offset = self
            .footer
            .part(Part::Functions)
            .start
            .checked_add(offset as usize)?;
        let (linkage_name, name, file, line) = self.record(offset, |cursor| {
            (
                read_text(cursor),
                read_text(cursor),
                cursor.uleb(),
                cursor.uleb(),
            )
        })?;
        let linkage_name = self.string(linkage_name)?;
        Some(Function {
            linkage_name,
            name: if query.is_brief && !linkage_name.is_empty() {
                &[]
            } else {
                self.string(name)?
            },
            links_by_name: file & 1 != 0,
            declaration_file: if query.is_brief {
                SourceFile::default()
            } else {
                self.read_file((file >> 1) as usize)?
            },
            declaration_line: line as u32,
        })
    }

    fn read_symbol(&self, offset: usize) -> Option<Symbol<'_>> {
        let (name, address, size, file) = self.record(offset, |cursor| {
            (
                read_text(cursor),
                cursor.sleb(),
                cursor.uleb(),
                cursor.uleb(),
            )
        })?;
        Some(Symbol {
            name: self.string(name)?,
            address: self.footer.base.wrapping_add_signed(address),
            size,
            file: if file & 2 != 0 {
                Some(self.read_file((file >> 2) as usize)?.name)
            } else {
                None
            },
            is_code: file & 1 != 0,
        })
    }

    #[inline]
    fn read_file(&self, number: usize) -> Option<SourceFile<'_>> {
        let mut entry = Cursor::new(self.element(Part::Files, number, FILE_SIZE)?, 0, ENDIAN);
        let mut next = || self.string((entry.u32().into(), entry.u32().into()));
        Some(SourceFile {
            compilation_directory: next()?,
            directory: next()?,
            name: next()?,
        })
    }

    #[inline]
    fn string(&self, (offset, length): (u64, u64)) -> Option<&[u8]> {
        if length == 0 {
            return Some(&[]);
        }
        let start = self
            .footer
            .part(Part::Strings)
            .start
            .checked_add(offset as usize)?;
        self.pages.get(start..start.checked_add(length as usize)?)
    }

    #[inline]
    fn element(&self, part: Part, index: usize, size: usize) -> Option<&[u8]> {
        let part = self.footer.part(part);
        let start = part
            .start
            .checked_add(index.checked_mul(size)?)
            .filter(|&start| start < part.end)?;
        self.pages.get(start..start + size)
    }

    /// What `read` makes of the bytes at `offset`, if those that it read are sound.
    #[inline]
    fn record<T>(&self, offset: usize, read: impl FnOnce(&mut Cursor<'_>) -> T) -> Option<T> {
        let mut cursor = Cursor::new(self.pages.unchecked(), offset as u64, ENDIAN);
        let value = read(&mut cursor);
        self.pages.get(offset..cursor.position()).map(|_| value)
    }
}

/// A string's offset and length.
#[inline]
fn read_text(cursor: &mut Cursor<'_>) -> (u64, u64) {
    let length = cursor.uleb();
    (if length == 0 { 0 } else { cursor.uleb() }, length)
}

#[inline]
fn read_place(cursor: &mut Cursor<'_>) -> Place {
    let (file, line, column) = (cursor.uleb() as usize, cursor.uleb() as u32, cursor.uleb());
    Place {
        file,
        line,
        column: (column >> 1) as u32,
        discriminator: if column & 1 != 0 {
            cursor.uleb() as u32
        } else {
            0
        },
    }
}

fn damaged() -> Cause {
    Cause::damaged("a page of the index does not match its checksum")
}
