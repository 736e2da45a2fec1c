//! The output of `perf script`.
//!
//! ```text
//! app 14998 1242.52: 250000 cpu-clock:u:
//!             106e main+0xe (/srv/app)                       a call chain: offsets into the file
//!
//! app 14998 1242.52: 250000 cpu-clock:u:  55a00a0aa1b6 f+0x36 (/srv/app)    a run-time address
//! app 14998 1242.51: PERF_RECORD_MMAP2 14998/14998: [0x55a00a0aa000(0x1000) @ 0x1000 <ID>]: r-xp /srv/app
//! ```
//!
//! Call chains come out as with `--inline -F +srcline`. Callers are return addresses after
//! `perf record -g` and one byte less after `--call-graph dwarf`; the code
//! before the address tells which.

use std::collections::VecDeque;
use std::fmt::{self, Write};
use std::ops::Range;

use bstr::ByteSlice;
use foldhash::HashMap;

use super::{Format, Preview, annotation};
use crate::model::address::{Image, Place, Role, Site, SymbolCheck};
use crate::triage::frame::Source;
use crate::triage::limits;
use crate::triage::logs::cursor::{self, Cursor};
use crate::triage::logs::event::{
    self, Event, Header, LogFrame, Membership, Standing, Symbolized, What,
};
use crate::triage::logs::line::Line;

/// perf prints an address right-aligned in this many columns.
const ADDRESS_WIDTH: usize = 16;

const KERNEL_START: u64 = 0xffff_0000_0000_0000;

#[derive(Default)]
pub(super) struct Perf {
    /// Oldest first.
    mappings: VecDeque<Mapping>,
    build_ids: HashMap<String, Vec<u8>>,
    /// The call chain that is being previewed or read.
    chain: Chain,
}

struct Mapping {
    process: u64,
    addresses: Range<u64>,
    file_offset: u64,
    path: String,
}

#[derive(Default)]
struct Chain {
    in_preview: bool,
    margin: usize,
    /// Lines that have been previewed and not yet read.
    lines: usize,
    /// perf has printed source lines or inline frames itself.
    is_symbolized: bool,
    frames: u64,
    in_kernel: bool,
}

/// `ADDRESS SYMBOL+0xOFFSET (FILE)`
struct Entry<'a> {
    address: u64,
    symbol: &'a [u8],
    offset: Option<u64>,
    file: &'a [u8],
}

impl Format for Perf {
    fn family(&self) -> &'static str {
        "perf"
    }

    fn marks(&self) -> &'static [&'static str] {
        &[
            r"(\+0x\h+|\[unknown\]) \(",
            r"(\t +\h+|\t\h{16}|:  +\h{6,}) .* \((/|\[|inlined)",
            "PERF_RECORD_MMAP",
        ]
    }

    /// A source line follows its frame, so the whole chain is seen before anything is added to it.
    fn preview(&mut self, line: &Line<'_>) -> Preview {
        let frame = parse_chain_line(line.text);
        let chain = &mut self.chain;
        match frame {
            Some((margin, _)) if !chain.in_preview => {
                *chain = Chain { in_preview: true, margin, ..Chain::default() }
            }
            Some(_) => {}
            None if chain.in_preview && parse_source_line(line.text, chain.margin).is_some() => {
                chain.is_symbolized = true
            }
            None => return Preview::No,
        }
        chain.lines += 1;
        Preview::More
    }

    fn end_preview(&mut self) {
        self.chain.in_preview = false;
    }

    fn read(&mut self, line: &Line<'_>, events: &mut Vec<Event>) {
        if self.chain.lines > 0 {
            self.read_chain_line(line.text, events);
        } else if self.read_mapping(line.text).is_none() {
            self.read_lone_sample(line.text, events);
        }
    }
}

impl Perf {
    fn read_chain_line(&mut self, text: &[u8], events: &mut Vec<Event>) {
        let margin = self.chain.margin.min(text.len());
        if let Some((start, entry)) = parse_chain_line(text) {
            let number = self.chain.frames;
            if number == 0 {
                events.push(begin(margin));
            }
            let in_kernel = entry.address >= KERNEL_START;
            // The first frame outside the kernel is where the program was interrupted.
            let role = if number == 0 || self.chain.in_kernel && !in_kernel {
                Role::Exact
            } else {
                Role::Unwound
            };
            (self.chain.frames, self.chain.in_kernel) = (number + 1, in_kernel);
            let mut frame = self.frame(&entry, None, role, start..text.len());
            frame.number = Some(number);
            frame.site.take_if(|_| self.chain.is_symbolized && entry.symbol != b"[unknown]");
            events.push(frame.at(start));
        } else if let Some(location) = parse_source_line(text, margin) {
            events.push(What::Location(location).at(margin));
        }
        self.chain.lines -= 1;
        if self.chain.lines == 0 {
            events.push(What::End(None).at(margin));
        }
    }

    fn read_lone_sample(&mut self, text: &[u8], events: &mut Vec<Event>) -> Option<()> {
        let end = cursor::find(text, ") in ").map_or(text.len(), |close| close + 1);
        // The time has a colon too, and the period after it could pass for an address.
        let ends_event =
            |&colon: &usize| text[..colon].last().is_some_and(|last| !last.is_ascii_digit());
        let mut colons = text[..end].find_iter(": ").filter(ends_event).take(8);
        let (event_end, entry) =
            colons.find_map(|colon| Some((colon, parse_entry(&text[..end], colon + 1)?)))?;
        // `COMMAND PID[/TID] [CPU] TIME: PERIOD EVENT`
        let fields: Vec<_> = text[..event_end].fields_with(|c| c == ' ').collect();
        let time =
            fields.iter().rposition(|field| field.ends_with(b":") && field[0].is_ascii_digit());
        let process =
            fields[..time?].iter().rev().find_map(|field| Cursor::new(field, 0).decimal());

        let mut frame =
            self.frame(&entry, Some(process.unwrap_or(0)), Role::Exact, text.len()..text.len());
        (frame.style, frame.number) = (annotation::write, Some(0));
        frame.printed = annotation::parse(&text[end..]).or(frame.printed);
        events.extend([begin(0), frame.at(0)]);
        Some(())
    }

    fn read_mapping(&mut self, text: &[u8]) -> Option<()> {
        let (_, mut rest) = Cursor::after(text, "PERF_RECORD_MMAP")?;
        rest.until(" ")?;
        let process = rest.decimal()?;
        rest.until("[")?;
        let start = rest.hex()?;
        rest.eat("(")?;
        let end = start.checked_add(rest.hex()?)?;
        rest.eat(") @ ")?;
        let file_offset = rest.hex()?;
        let build_id = rest.eat(" <").and_then(|()| rest.hex_bytes());
        rest.until("]: ")?;
        rest.until(" ")?;
        let path = cursor::owned(rest.rest());
        if path.len() > limits::LOG_PATH {
            return None;
        }
        if self.mappings.len() == limits::LOG_MAPPINGS {
            let oldest = self.mappings.pop_front()?;
            self.build_ids.remove(&oldest.path);
        }
        self.build_ids.extend(build_id.map(|id| (path.clone(), id)));
        self.mappings.push_back(Mapping { process, addresses: start..end, file_offset, path });
        Some(())
    }

    /// `process` is given for a sample without a chain, whose address is always a run-time one.
    fn frame(
        &self,
        entry: &Entry<'_>,
        process: Option<u64>,
        role: Role,
        span: Range<usize>,
    ) -> LogFrame {
        let mut frame = LogFrame::new(span, write_frame, Membership::Continues);
        let inlined = entry.file == b"inlined";
        if entry.symbol != b"[unknown]" {
            frame.printed = Some(Source { inlined, ..Source::parse(entry.symbol, b"") });
        }
        let mut image = match entry.file {
            b"[kernel.kallsyms]" => Image::named(b"vmlinux"),
            [b'/', ..] => {
                Image::named(entry.file.strip_suffix(b" (deleted)").unwrap_or(entry.file))
            }
            _ => return frame,
        };
        image.build_id = self.build_ids.get(&image.path).cloned().unwrap_or_default();

        let is_small = entry.address < 1 << 32;
        let mapped = || {
            let covering = self.mappings.iter().rev().filter(|mapping| {
                mapping.addresses.contains(&entry.address) && mapping.path == image.path
            });
            let mapping = covering
                .clone()
                .find(|mapping| Some(mapping.process) == process)
                .or_else(|| covering.clone().next())?;
            Some(Place::FileOffset(
                (entry.address - mapping.addresses.start).checked_add(mapping.file_offset)?,
            ))
        };
        let named = || {
            let check = SymbolCheck::page_offset(entry.address);
            Some(Place::Symbol { name: cursor::owned(entry.symbol), offset: entry.offset?, check })
        };
        let place = if is_small && process.is_none() {
            Some(Place::FileOffset(entry.address))
        } else {
            // Only a program that is not position-independent runs at a small address.
            mapped().or(is_small.then_some(Place::Linked(entry.address))).or_else(named)
        };
        frame.site = place.map(|place| Site { image, place, role });
        frame
    }
}

fn begin(margin: usize) -> Event {
    What::Begin(Header::new("sample", b"").standing(Standing::Sample)).at(margin)
}

/// Also gives the place of the tab that starts the line.
fn parse_chain_line(text: &[u8]) -> Option<(usize, Entry<'_>)> {
    let tab = memchr::memrchr(b'\t', text).or(text.starts_with(b" ").then_some(0))?;
    Some((tab, parse_entry(event::without_doubt(text), tab + 1)?))
}

fn parse_entry(text: &[u8], start: usize) -> Option<Entry<'_>> {
    let close = text.len().checked_sub(1).filter(|&last| text[last] == b')')?;
    let open = cursor::opening_parenthesis(text, close)?;
    let mut rest = Cursor::new(text.get(..open).filter(|head| head.len() > start)?, start);
    rest.spaces();
    let address = rest.hex()?;
    let is_aligned = rest.at - start >= ADDRESS_WIDTH;
    rest.eat(" ")?;
    let name = rest.rest().strip_suffix(b" ")?;
    let (symbol, offset) = match name.rsplit_once_str("+0x") {
        Some((symbol, offset)) => (symbol, Cursor::new(offset, 0).hex()),
        None => (name, None),
    };
    // `add` is a number too. A process's name comes before its ID and a time that ends in a colon.
    let is_frame = (is_aligned || offset.is_some() || symbol == b"[unknown]")
        && !cursor::contains(symbol, ": ");
    is_frame.then_some(Entry { address, symbol, offset, file: &text[open + 1..close] })
}

/// `  FILE:LINE`, or `  FILE[ADDRESS]` where perf found no line.
fn parse_source_line(text: &[u8], margin: usize) -> Option<Source> {
    let text = event::without_doubt(text).get(margin..)?.strip_prefix(b"  ")?;
    let text = text.strip_suffix(b" (inlined)").unwrap_or(text);
    let location = Source::parse(b"", text);
    if text.starts_with(b" ") || cursor::contains(text, ": ") {
        None
    } else if location.line != 0 {
        Some(location)
    } else {
        (text.ends_with(b"]") || text.ends_with(b":0")).then(Source::default)
    }
}

fn write_frame(found: &Symbolized<'_>, out: &mut String) -> fmt::Result {
    let original = found.original.as_bytes();
    let Some((_, entry)) = parse_chain_line(original) else {
        return out.write_str(found.original);
    };
    found.write_levels(out, |_, source, out| {
        let file = if source.inlined { "inlined".into() } else { entry.file.to_str_lossy() };
        write!(
            out,
            "\t{:ADDRESS_WIDTH$x} {}+{:#x} ({file})",
            entry.address,
            source.name(),
            found.symbol_offset
        )?;
        if source.has_file() {
            write!(out, "\n  {}:{}", source.file, source.line)?;
        }
        Ok(())
    })
}
