//! The symbol table: the name of last resort, and the one LLVM prefers for the outermost frame.

mod names;
mod sorted;
mod stubs;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

pub(crate) use self::names::CopiedNames;
use self::names::strings_with;
pub(super) use self::sorted::NameIndex;
use self::sorted::SortedSymbol;
pub(crate) use self::stubs::StubTable;
use crate::binary::{Binary, Neighbourhood, RawSymbol, SectionMap, SymbolKind, string_at};
use crate::model::facts::{Symbol, SymbolRule};
use crate::model::notice::Notices;
use crate::runtime::counters::{self, Counter};
use crate::runtime::memory::Charge;

/// Sorting the table costs about as much as this many passes over it.
const SCANS_BEFORE_SORTING: usize = 6;

/// The most addresses that one pass looks for.
const ADDRESSES_PER_SCAN: usize = 128;

pub(crate) struct SymbolTable {
    /// Each with its string table, once that is needed. MiniDebugInfo adds a second file's symbols to `.dynsym`.
    sources: Vec<(Arc<Binary>, OnceLock<Bytes>)>,
    sections: SectionMap,
    pub stubs: Arc<StubTable>,
    sorted: OnceLock<Vec<SortedSymbol>>,
    /// The addresses of the last pass, ascending, and the entries that bear on them.
    scanned: Mutex<(Vec<u64>, Vec<SortedSymbol>)>,
    scans: AtomicUsize,
    names: OnceLock<NameIndex>,
    notices: Notices,
    charge: Charge,
}

impl SymbolTable {
    pub fn new(
        sources: &[Arc<Binary>],
        sections: SectionMap,
        stubs: Arc<StubTable>,
        notices: Notices,
        charge: Charge,
    ) -> Self {
        Self {
            sources: sources.iter().map(|binary| (binary.clone(), OnceLock::new())).collect(),
            sections,
            stubs,
            sorted: OnceLock::new(),
            scanned: Mutex::default(),
            scans: 0.into(),
            names: OnceLock::new(),
            notices,
            charge,
        }
    }

    fn names_of(&self, source: usize) -> &[u8] {
        let (binary, names) = &self.sources[source];
        names.get_or_init(|| binary.container.symbol_names())
    }

    pub fn size_of_names(&self) -> usize {
        (0..self.sources.len()).map(|source| self.names_of(source).len()).sum()
    }

    /// The aliases that cover `address`, if the table can find them without being listed.
    fn search(&self, address: u64) -> Option<Vec<Symbol<'_>>> {
        let [(binary, _)] = &self.sources[..] else {
            return None;
        };
        binary.container.find_symbols(address)
    }

    /// Whether it is more than a list of exports.
    pub fn is_full(&self) -> bool {
        self.sources.iter().any(|(binary, _)| binary.container.has_full_symbols())
    }

    /// Visits the symbols of the tables that are more than a list of exports, in table order.
    pub fn for_each_in_full<'a>(&'a self, mut visit: impl FnMut(Symbol<'a>)) {
        self.for_each(|symbol, source| {
            if self.sources[usize::from(source)].0.container.has_full_symbols() {
                visit(self.symbol(&SortedSymbol::new(symbol, source, 0)));
            }
        });
    }

    /// Every symbol in address order, then the stubs.
    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.entries().iter().map(|entry| self.symbol(entry)).chain(self.stubs.iter())
    }

    /// Does now what a search would do sooner or later.
    pub fn sort(&self) {
        self.entries();
    }

    pub fn is_sorted(&self) -> bool {
        self.sorted.get().is_some()
    }

    /// Every symbol, in address order.
    fn entries(&self) -> &[SortedSymbol] {
        self.sorted.get_or_init(|| {
            let mut entries = Vec::new();
            self.for_each(|symbol, source| {
                entries.push(SortedSymbol::new(symbol, source, entries.len()))
            });
            entries.shrink_to_fit();
            counters::add(Counter::SymbolsSorted, entries.len());
            self.charge.add(size_of_val(&*entries) + self.size_of_names());
            sorted::sort(entries)
        })
    }

    fn symbol(&self, entry: &SortedSymbol) -> Symbol<'_> {
        let names = self.names_of(entry.source.into());
        let file = (entry.file != 0).then(|| string_at(names, entry.file as usize));
        self.named(entry, string_at(names, entry.name as usize), file)
    }

    fn named<'a>(
        &self,
        entry: &SortedSymbol,
        name: &'a [u8],
        file: Option<&'a [u8]>,
    ) -> Symbol<'a> {
        let SortedSymbol { address, size, .. } = *entry;
        Symbol { name, address, size, file, is_code: self.sections.is_code(address) }
    }

    /// Visits the symbols of functions, in table order.
    pub fn for_each_function(&self, mut visit: impl FnMut(Symbol<'_>)) {
        self.for_each_in_code(|symbol, kind| {
            if kind == SymbolKind::Function {
                visit(symbol);
            }
        });
    }

    /// Visits the functions and labels that lie in code, in table order.
    pub fn for_each_in_code<'a>(&'a self, visit: impl FnMut(Symbol<'a>, SymbolKind)) {
        self.for_each_in_code_if(|_, _| true, visit);
    }

    /// Likewise, but it may pass over those whose names lack `word`. One search of the string table
    /// takes a third of the time of one for each name.
    pub fn for_each_in_code_with<'a>(
        &'a self,
        word: &[u8],
        visit: impl FnMut(Symbol<'a>, SymbolKind),
    ) {
        let strings = |source| strings_with(word, self.names_of(source));
        let strings: Vec<_> = (0..self.sources.len()).map(strings).collect();
        let is_wanted = |source: usize, name: usize| {
            let next = strings[source].partition_point(|string| string.end <= name);
            strings[source].get(next).is_some_and(|string| string.start <= name)
        };
        self.for_each_in_code_if(is_wanted, visit);
    }

    /// `is_wanted` gets the number of a string table, and the offset of a name in it.
    fn for_each_in_code_if<'a>(
        &'a self,
        is_wanted: impl Fn(usize, usize) -> bool,
        mut visit: impl FnMut(Symbol<'a>, SymbolKind),
    ) {
        self.for_each(|raw, source| {
            if raw.kind != SymbolKind::Data && is_wanted(source.into(), raw.name as usize) {
                let symbol = self.symbol(&SortedSymbol::new(raw, source, 0));
                if symbol.is_code && !symbol.name.is_empty() {
                    visit(symbol, raw.kind);
                }
            }
        });
    }

    /// Where the next symbol after `address` starts, or else its section ends.
    pub fn next_start(&self, address: u64) -> u64 {
        let entries = self.entries();
        let next = entries.get(entries.partition_point(|entry| entry.address <= address));
        let section = self.sections.find(address);
        let end = section.map_or(address, |section| section.address.saturating_add(section.size));
        next.map_or(end, |next| next.address.min(end))
    }

    fn for_each(&self, visit: impl FnMut(RawSymbol, u8)) {
        self.for_each_near(None, visit);
    }

    fn for_each_near(&self, near: Option<&Neighbourhood>, mut visit: impl FnMut(RawSymbol, u8)) {
        for ((binary, _), source) in self.sources.iter().zip(0..) {
            let visit = &mut |symbol| visit(symbol, source);
            let outcome = match near {
                Some(near) => binary.container.for_each_symbol_near(binary, near, visit),
                None => binary.container.for_each_symbol(binary, visit),
            };
            if let Err(cause) = outcome {
                self.notices.warn(cause.within("symbol table").at(&binary.path));
            }
        }
    }

    /// Runs `search` on entries that include all that bear on `address`.
    fn with_entries<R>(&self, address: u64, search: impl FnOnce(&[SortedSymbol]) -> R) -> R {
        if self.sorted.get().is_none() {
            let mut scanned = self.scanned.lock();
            if scanned.0.binary_search(&address).is_ok()
                || self.try_scan(vec![address], &mut scanned)
            {
                return search(&scanned.1);
            }
        }
        search(self.entries())
    }

    /// Finds the entries that bear on `addresses` without sorting the table.
    /// Returns false, having done nothing, once sorting has become the better deal.
    fn try_scan(
        &self,
        mut addresses: Vec<u64>,
        scanned: &mut (Vec<u64>, Vec<SortedSymbol>),
    ) -> bool {
        if self.scans.fetch_add(1, Relaxed) >= SCANS_BEFORE_SORTING {
            return false;
        }
        addresses.sort_unstable();
        let mut entries = self.scan(&addresses, Some(&Neighbourhood::of(&addresses)));
        let is_settled = |&address: &u64| {
            let mut before = entries.iter().filter(|entry| entry.address <= address);
            self.sections.find(address).is_none()
                || before.any(|entry| {
                    entry.address >= Neighbourhood::start(address)
                        || address - entry.address < entry.size
                })
        };
        if !addresses.iter().all(is_settled) {
            entries = self.scan(&addresses, None);
        }
        *scanned = (addresses, entries);
        true
    }

    /// One pass that keeps, for each address, the symbols that cover it and the nearest before it.
    fn scan(&self, addresses: &[u64], near: Option<&Neighbourhood>) -> Vec<SortedSymbol> {
        let mut covering = Vec::new();
        let mut nearest = vec![(0, Vec::new()); addresses.len()];
        let mut order = 0;
        self.for_each_near(near, |symbol, source| {
            order += 1;
            let next = addresses.partition_point(|&address| address < symbol.address);
            let Some((start, aliases)) = nearest.get_mut(next) else {
                return;
            };
            if addresses[next] - symbol.address < symbol.size {
                covering.push(SortedSymbol::new(symbol, source, order));
            } else if symbol.address >= *start {
                if symbol.address > *start {
                    *start = symbol.address;
                    aliases.clear();
                }
                aliases.push(SortedSymbol::new(symbol, source, order));
            }
        });
        covering.extend(nearest.into_iter().flat_map(|(_, aliases)| aliases));
        sorted::sort(covering)
    }

    /// The symbol for `address`, and an address up to which that stays the same.
    pub fn find_with_end(&self, address: u64, rule: SymbolRule) -> (Option<Symbol<'_>>, u64) {
        self.find_as(address, rule, |entry| self.symbol(&entry))
    }

    /// Likewise, but with the names in `copies`. A batch comes to most pages of a string table, and
    /// this leaves them out of resident memory.
    pub fn find_copied<'a>(
        &'a self,
        address: u64,
        rule: SymbolRule,
        copies: &'a mut CopiedNames,
    ) -> (Option<Symbol<'a>>, u64) {
        self.find_as(address, rule, |entry| {
            let source = usize::from(entry.source);
            let (contents, names) = (&self.sources[source].0.contents, self.names_of(source));
            match copies.read(contents, names, &entry) {
                Some((name, file)) => self.named(&entry, name, file),
                None => self.symbol(&entry),
            }
        })
    }

    /// Addresses around `address` that have its symbol. No name is read.
    pub fn span_at(&self, address: u64, rule: SymbolRule) -> Range<u64> {
        let find = |address| self.find_as(address, rule, |entry| self.named(&entry, b"", None));
        let (symbol, end) = find(address);
        // Another symbol may lie within this one, before `address`.
        let start = symbol.map(|symbol| symbol.address).filter(|&start| find(start).1 > address);
        start.unwrap_or(address).min(address)..end.max(address.saturating_add(1))
    }

    fn find_as<'a>(
        &'a self,
        address: u64,
        rule: SymbolRule,
        symbol: impl FnOnce(SortedSymbol) -> Symbol<'a>,
    ) -> (Option<Symbol<'a>>, u64) {
        let Some(section) = self.sections.find(address) else {
            return (None, 0);
        };
        let holds_stubs = section.holds_stubs();
        if holds_stubs && let Some(stub) = self.stubs.find(address) {
            return (Some(stub), stub.address.saturating_add(stub.size));
        }
        if let Some(aliases) = self.search(address) {
            return (aliases.last().copied(), 0);
        }
        let is_complete = self.sorted.get().is_some() && !holds_stubs;
        let (entry, end) = self
            .with_entries(address, |entries| sorted::find(entries, address, section.address, rule));
        (
            entry.map(symbol),
            if is_complete { end.min(section.address.saturating_add(section.size)) } else { 0 },
        )
    }

    /// In address order.
    pub fn find_named(&self, name: &[u8]) -> Vec<Symbol<'_>> {
        let entries = self.entries();
        let symbol = |index: usize| self.symbol(&entries[index]);
        self.names.get_or_init(|| NameIndex::new(entries.len(), symbol)).find(name, symbol)
    }

    /// Every symbol that starts at `address`, in table order.
    pub fn find_aliases(&self, address: u64) -> Vec<Symbol<'_>> {
        if let Some(mut aliases) = self.search(address) {
            aliases.retain(|alias| alias.address == address);
            return aliases;
        }
        self.with_entries(address, |entries| {
            sorted::starting_at(entries, address).iter().map(|entry| self.symbol(entry)).collect()
        })
    }

    /// Announces the addresses of a batch.
    pub fn expect(&self, addresses: impl ExactSizeIterator<Item = u64>) {
        if addresses.len() > ADDRESSES_PER_SCAN {
            self.scans.store(SCANS_BEFORE_SORTING, Relaxed);
        } else if self.sorted.get().is_none() {
            self.try_scan(addresses.collect(), &mut self.scanned.lock());
        }
    }
}
