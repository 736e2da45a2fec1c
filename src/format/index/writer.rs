//! Joins pieces into the extension, and appends it to a GSYM file.

use foldhash::HashMap;

use super::description::Description;
use super::layout::{Footer, MARK, Part, function, node, run, sort_key};
use super::pages;
use super::piece::{
    AnswerRun, ChainNode, FileEntry, FunctionEntry, IndexedLocation, Piece, Set, StringOffset,
    SymbolEntry,
};
use crate::format::cursor::Leb128;
use crate::format::gsym::{self, Tables};
use crate::model::error::{Cause, Result};
use crate::model::facts::{PathStyle, SourceFile};

/// More would make the file smaller, and a look-up slower.
const RUNS_PER_BLOCK: usize = 16;

/// A longer run starts a block, so that a distance always has room for its flags.
const LONGEST_RUN: u64 = 1 << 32;

/// The extension in the making. Its strings go into the GSYM's table.
pub(crate) struct Extension {
    gsym: gsym::Writer,
    base: u64,
    stream: Vec<u8>,
    directory: Vec<u8>,
    functions: Vec<u8>,
    function_offsets: HashMap<FunctionEntry, u64>,
    files: Set<FileEntry>,
    symbol_offsets: HashMap<SymbolEntry, usize>,
    named: Vec<SymbolEntry>,
}

/// What the numbers of the piece being joined have become.
struct Renumbering {
    files: Vec<usize>,
    functions: Vec<u64>,
    /// Each node's offset in the stream, and the address that its chain's starts are relative to.
    nodes: Vec<(usize, u64)>,
}

impl Extension {
    /// `base` is any address near the code.
    pub fn new(gsym: gsym::Writer, base: u64) -> Self {
        Self {
            gsym,
            base,
            stream: Vec::new(),
            directory: Vec::new(),
            // Offset 0 is no function, and file 0 is no file.
            functions: vec![0],
            function_offsets: HashMap::default(),
            files: Set::from_iter([FileEntry::default()]),
            symbol_offsets: HashMap::default(),
            named: Vec::new(),
        }
    }

    /// The pieces must come in address order.
    pub fn add(&mut self, piece: &Piece) {
        let files: Vec<_> = piece
            .files
            .iter()
            .map(|file| self.add_file(file.map(|part| piece.strings.string(part))))
            .collect();
        let functions = piece
            .functions
            .iter()
            .map(|entry| self.add_function(entry, &piece.strings, files[entry.file]))
            .collect();
        let mut numbers = Renumbering { files, functions, nodes: Vec::new() };

        let blocks = piece
            .runs
            .chunk_by(|a, b| b.0 - a.0 < LONGEST_RUN)
            .flat_map(|runs| runs.chunks(RUNS_PER_BLOCK));
        for block in blocks {
            // Nodes go just before the block that first needs them, and so mostly in its page.
            let last_node = block.iter().map(|(_, run)| run.node).max().unwrap_or(0);
            while numbers.nodes.len() <= last_node {
                let placed =
                    self.write_node(piece.nodes[numbers.nodes.len()], &piece.strings, &numbers);
                numbers.nodes.push(placed);
            }
            self.write_block(block, &numbers);
        }
        for &entry in &piece.named {
            let entry = self.import_symbol(entry, &piece.strings);
            self.named.push(entry);
        }
    }

    fn add_file(&mut self, parts: [&[u8]; 3]) -> usize {
        let entry = parts.map(|part| self.gsym.tables.add_string(part));
        self.files.insert_full(entry).0
    }

    fn add_function(&mut self, entry: &FunctionEntry, strings: &Tables, file: usize) -> u64 {
        let tables = &mut self.gsym.tables;
        let [linkage_name, name] =
            [entry.linkage_name, entry.name].map(|text| tables.add_string(strings.string(text)));
        *self
            .function_offsets
            .entry(FunctionEntry { linkage_name, name, file, ..*entry })
            .or_insert_with(|| {
                let offset = self.functions.len() as u64;
                write_text(&mut self.functions, linkage_name, tables);
                // The plain name is the end of the string that has the scopes.
                write_text(&mut self.functions, name + u64::from(entry.scopes_length), tables);
                let explicit_file = if entry.is_file_implicit { 0 } else { file as u64 };
                self.functions.uleb(explicit_file << 1 | u64::from(entry.links_by_name));
                self.functions.uleb(entry.line.into());
                let flags = u64::from(entry.is_local) * function::IS_LOCAL
                    + u64::from(entry.is_file_implicit) * function::IS_FILE_IMPLICIT;
                self.functions.uleb(u64::from(entry.scopes_length) << function::BITS | flags);
                if entry.is_file_implicit {
                    self.functions.uleb(file as u64);
                }
                offset
            })
    }

    fn import_symbol(&mut self, entry: SymbolEntry, strings: &Tables) -> SymbolEntry {
        let mut import = |text| self.gsym.tables.add_string(strings.string(text));
        SymbolEntry { name: import(entry.name), file: entry.file.map(import), ..entry }
    }

    /// The offset of the symbol's record, which is written on first use.
    fn place_symbol(&mut self, entry: SymbolEntry) -> usize {
        *self.symbol_offsets.entry(entry).or_insert_with(|| {
            let (offset, file) =
                (self.stream.len(), self.files.insert_full([0, 0, entry.file.unwrap_or(0)]).0);
            write_text(&mut self.stream, entry.name, &self.gsym.tables);
            self.stream.sleb(entry.address.wrapping_sub(self.base) as i64);
            self.stream.uleb(entry.size);
            self.stream.uleb(
                (file as u64) << 2
                    | u64::from(entry.file.is_some()) << 1
                    | u64::from(entry.is_code),
            );
            offset
        })
    }

    fn write_node(
        &mut self,
        node: ChainNode,
        strings: &Tables,
        numbers: &Renumbering,
    ) -> (usize, u64) {
        match node {
            ChainNode::Root(symbols) => {
                let records = symbols.map(|entry| {
                    let entry = self.import_symbol(entry?, strings);
                    Some(self.place_symbol(entry))
                });
                let offset = self.stream.len();
                self.stream.uleb(0);
                for record in records {
                    self.stream.uleb(record.map_or(0, |record| offset - record) as u64);
                }
                (offset, symbols[0].map_or(self.base, |symbol| symbol.address))
            }
            ChainNode::Frame { parent, function, start, call } => {
                let (offset, (parent, anchor)) = (self.stream.len(), numbers.nodes[parent]);
                let flags = start.map_or(0, |_| node::START) | call.map_or(0, |_| node::CALL);
                self.stream.uleb(((offset - parent) as u64) << node::BITS | flags);
                self.stream.uleb(function.map_or(0, |function| numbers.functions[function]));
                if let Some(start) = start {
                    self.stream.sleb(start.wrapping_sub(anchor) as i64);
                }
                if let Some(call) = call {
                    self.write_place(call, numbers);
                }
                (offset, anchor)
            }
        }
    }

    fn write_place(&mut self, place: IndexedLocation, numbers: &Renumbering) {
        self.stream.uleb(numbers.files[place.file] as u64);
        self.stream.uleb(place.line.into());
        self.stream.uleb(u64::from(place.column) << 1 | u64::from(place.discriminator != 0));
        if place.discriminator != 0 {
            self.stream.uleb(place.discriminator.into());
        }
    }

    fn write_block(&mut self, runs: &[(u64, AnswerRun)], numbers: &Renumbering) {
        let (mut last_address, mut last_node, mut last_file, mut last_line) =
            (runs[0].0, self.stream.len(), 0, 0);
        self.directory.extend(last_address.to_le_bytes());
        self.directory.extend((self.stream.len() as u32).to_le_bytes());
        for &(address, AnswerRun { node, place, approximation }) in runs {
            let (node, file) = (numbers.nodes[node].0, numbers.files[place.file]);
            let changes = [
                (run::NODE, node as i64 - last_node as i64),
                (run::FILE, file as i64 - last_file as i64),
                (run::LINE, i64::from(place.line) - i64::from(last_line)),
            ];
            let changes = changes.iter().filter(|(_, change)| *change != 0);
            self.stream.uleb(
                changes
                    .clone()
                    .fold((address - last_address) << run::BITS, |head, (flag, _)| head | flag),
            );
            changes.for_each(|&(_, change)| self.stream.sleb(change));
            let rest = u64::from(place.discriminator) << 1 | u64::from(approximation.is_some());
            self.stream.uleb(u64::from(place.column) << 1 | u64::from(rest != 0));
            if rest != 0 {
                self.stream.uleb(rest);
            }
            if let Some(approximation) = approximation {
                self.write_place(approximation, numbers);
            }
            (last_address, last_node, last_file, last_line) = (address, node, file, place.line);
        }
        self.stream.uleb(0);
    }

    /// The whole index. `checksums` has the MD5 of source files, by full path.
    pub fn finish(
        mut self,
        description: &Description,
        checksums: &HashMap<Vec<u8>, [u8; 16]>,
    ) -> Result<Vec<u8>> {
        let mut named: Vec<_> = std::mem::take(&mut self.named)
            .into_iter()
            .map(|entry| (entry.name, self.place_symbol(entry)))
            .collect();
        let tables = &self.gsym.tables;
        named.sort_by_cached_key(|&(name, _)| sort_key(tables.string(name)));
        let names: Vec<_> =
            named.iter().flat_map(|&(_, offset)| (offset as u32).to_le_bytes()).collect();
        let extent = |text: StringOffset| {
            [text as u32, tables.string(text).len() as u32].map(u32::to_le_bytes)
        };
        let files: Vec<_> =
            self.files.iter().flatten().flat_map(|&text| extent(text)).flatten().collect();
        let checksum = |entry: &FileEntry| {
            let [compilation_directory, directory, name] = entry.map(|text| tables.string(text));
            let path =
                SourceFile { compilation_directory, directory, name }.to_vec(PathStyle::Full);
            checksums.get(&path).copied().unwrap_or_default()
        };
        let listed = self.files.iter().filter(|_| !checksums.is_empty());
        let source_checksums: Vec<_> = listed.flat_map(checksum).collect();
        let mut described = Vec::new();
        description.write(&mut described);
        if u32::try_from(self.stream.len()).is_err() {
            return Err(Cause::Limit("the index would pass its limit of 4 GiB of answers".into()));
        }

        let mut file = Vec::new();
        self.gsym.tables.append_unshared(MARK);
        self.gsym.write_even_if_empty(&mut file)?;
        let mut footer = Footer { base: self.base, ..Footer::default() };
        footer.parts[Part::Strings as usize] = self.gsym.string_table_range();
        file.resize(file.len().next_multiple_of(8), 0);
        let mut append = |file: &mut Vec<u8>, part: Part, bytes: &[u8]| {
            footer.parts[part as usize] = file.len()..file.len() + bytes.len();
            file.extend_from_slice(bytes);
        };
        append(&mut file, Part::Stream, &self.stream);
        append(&mut file, Part::Names, &names);
        append(&mut file, Part::Functions, &self.functions);
        append(&mut file, Part::Directory, &self.directory);
        append(&mut file, Part::Files, &files);
        file.extend_from_slice(&source_checksums);
        append(&mut file, Part::Description, &described);
        let checksums = pages::checksums(&file);
        append(&mut file, Part::Checksums, &checksums);
        footer.write(&mut file);
        Ok(file)
    }
}

/// The length and, unless that is 0, the offset.
fn write_text(out: &mut Vec<u8>, text: StringOffset, tables: &Tables) {
    let length = tables.string(text).len();
    out.uleb(length as u64);
    if length != 0 {
        out.uleb(text);
    }
}
