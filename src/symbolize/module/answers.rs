//! Puts an answer together: from the index, or from the backends and the symbol table.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Address, Module};
use crate::backend::Backend;
use crate::backend::aliases::most_public;
use crate::backend::symtab::CopiedNames;
use crate::binary::Format;
use crate::demangle::without_version;
use crate::model::facts::{Answer, FrameRef, Query, Symbol, SymbolRule};

/// From so many addresses and bytes of names on, a module that has only symbols copies each name.
const COPYING_FROM: (usize, usize) = (2, 2 << 20);

/// The symbol that was last found, and the address up to which it holds.
#[derive(Default)]
struct LastSymbol<'a> {
    symbol: Option<Symbol<'a>>,
    end: u64,
    /// The other names of that code, if the public one is wanted.
    aliases: Vec<Symbol<'a>>,
    /// The public one, and the start of the function that it was chosen for.
    public: Option<(Option<u64>, Symbol<'a>)>,
}

impl Module {
    #[inline]
    pub(crate) fn answer<R>(
        &self,
        address: Address,
        query: Query,
        visit: impl FnOnce(Answer<'_>) -> R,
    ) -> R {
        let (mut visit, mut result) = (Some(visit), None);
        self.answer_each(&[address.0], query, false, |_, answer| {
            result = visit.take().map(|visit| visit(answer))
        });
        result.expect("every address has one answer")
    }

    /// Like [`Self::find_answers`], with the addresses and symbols as users see them. With
    /// `is_last`, it goes by [`Grouping::find_last`](crate::backend::Grouping::find_last).
    #[inline]
    pub(super) fn answer_each(
        &self,
        addresses: &[u64],
        query: Query,
        is_last: bool,
        mut visit: impl FnMut(usize, Answer<'_>),
    ) {
        // A GSYM file here is an index or a conversion that stands in for its binary.
        let drops_versions =
            query.has_own_names() && [Format::ELF, Format::GSYM].contains(&self.binary().format);
        self.ask_sources(addresses, query, is_last, &mut |position, mut answer| {
            if drops_versions && let Some(symbol) = &mut answer.symbol {
                symbol.name = without_version(symbol.name);
            }
            // `.text` is placed at 0, which is nearly always where it says that it is.
            let is_moved = |address| self.stated(address) != address;
            if !is_moved(addresses[position]) {
                return visit(position, answer);
            }
            let mut frames = SmallVec::<[_; 8]>::from_slice(answer.frames);
            for start in frames.iter_mut().filter_map(|frame| frame.start.as_mut()) {
                *start = self.stated(*start);
            }
            let symbol = answer
                .symbol
                .map(|symbol| Symbol { address: self.stated(symbol.address), ..symbol });
            visit(position, Answer { frames: &frames, symbol });
        });
    }

    /// Calls `visit` with each position in `addresses`, which must ascend, and the answer there.
    pub(crate) fn find_answers(
        &self,
        addresses: &[u64],
        query: Query,
        visit: &mut dyn FnMut(usize, Answer<'_>),
    ) {
        self.ask_sources(addresses, query, false, visit);
    }

    fn ask_sources(
        &self,
        addresses: &[u64],
        query: Query,
        is_last: bool,
        visit: &mut dyn FnMut(usize, Answer<'_>),
    ) {
        let mut done = 0;
        if let Some(index) = self.sources.index() {
            index.read(|index| {
                let mut finder = index.finder(query);
                for &address in addresses {
                    let mut answer = finder.find(address)?;
                    // An index that was made from a debug file has no stubs.
                    if answer.frames.is_empty() && answer.symbol.is_none() {
                        answer.symbol = self.sources.find_stub(address);
                    }
                    visit(done, answer);
                    done += 1;
                }
                Ok(())
            });
        }
        if done < addresses.len() {
            self.ask_backends(&addresses[done..], query, is_last, &mut |position, answer| {
                visit(done + position, answer)
            });
        }
    }

    fn ask_backends(
        &self,
        addresses: &[u64],
        query: Query,
        is_last: bool,
        visit: &mut dyn FnMut(usize, Answer<'_>),
    ) {
        let first = self.sources.backends().next();
        if first.is_none() && self.is_worth_copying_names(addresses, query) {
            return self.ask_symbols(addresses, query.symbol_rule, visit);
        }
        let mut last = LastSymbol::default();
        let mut reply = |position: usize,
                         frames: &[FrameRef<'_>],
                         backend: Option<&dyn Backend>| {
            let symbol =
                self.symbol_for(addresses[position], frames, backend, query.symbol_rule, &mut last);
            visit(position, Answer { frames, symbol });
        };
        let Some(first) = first else {
            return (0..addresses.len()).for_each(|position| reply(position, &[], None));
        };
        let take = &mut |position: usize, frames: &[FrameRef<'_>]| {
            if !frames.is_empty() {
                return reply(position, frames, Some(first));
            }
            let is_found = self.sources.backends().skip(1).any(|backend| {
                let mut is_found = false;
                backend.find_frames(addresses[position], query, &mut |frames| {
                    is_found = true;
                    reply(position, frames, Some(backend));
                });
                is_found
            });
            if !is_found {
                reply(position, &[], None);
            }
        };
        if !first.grouping().is_some_and(|it| is_last && it.find_last(addresses, query, take)) {
            first.find_each(addresses, query, take);
        }
    }

    /// The public name of a function is chosen among all its names, which are read in place.
    fn is_worth_copying_names(&self, addresses: &[u64], query: Query) -> bool {
        addresses.len() >= COPYING_FROM.0
            && !query.has_own_names()
            && self.binary().format == Format::ELF
            && self.sources.debug().symbols.size_of_names() > COPYING_FROM.1
    }

    fn ask_symbols(
        &self,
        addresses: &[u64],
        rule: SymbolRule,
        visit: &mut dyn FnMut(usize, Answer<'_>),
    ) {
        let (symbols, mut copies) = (&self.sources.debug().symbols, CopiedNames::default());
        let mut done = 0;
        while let Some(&first) = addresses.get(done) {
            let (symbol, end) = symbols.find_copied(first, rule, &mut copies);
            let count = addresses[done..].iter().take_while(|&&next| next < end).count().max(1);
            (done..done + count)
                .for_each(|position| visit(position, Answer { frames: &[], symbol }));
            done += count;
        }
    }

    /// Only ELF has aliases, and padding between its symbols. Elsewhere several symbols at one
    /// address are folded functions, and a gap is a nameless function.
    fn rule_of_table(&self, rule: SymbolRule) -> SymbolRule {
        if self.binary().format == Format::ELF { rule } else { SymbolRule::Covering }
    }

    /// Addresses around `address` for which the table has the same symbol, or likewise none.
    pub(crate) fn span_of_symbol(&self, address: Address, query: Query) -> Range<u64> {
        self.sources.debug().symbols.span_at(address.0, self.rule_of_table(query.symbol_rule))
    }

    /// The table's symbol for `address`, where the debug data has the function of `frame`.
    #[inline]
    fn table_symbol<'a>(
        &'a self,
        address: u64,
        frame: Option<&FrameRef<'_>>,
        rule: SymbolRule,
        last: &mut LastSymbol<'a>,
    ) -> Option<Symbol<'a>> {
        if address >= last.end {
            let rule = self.rule_of_table(rule);
            let symbols = &self.sources.debug().symbols;
            (last.symbol, last.end) = symbols.find_with_end(address, rule);
            if let (Some(symbol), SymbolRule::Public) = (last.symbol, rule) {
                (last.aliases, last.public) = (symbols.find_aliases(symbol.address), None);
            }
        }
        let symbol = last.symbol?;
        if last.aliases.len() < 2 {
            return Some(symbol);
        }
        let (start, function) = frame.map_or((None, None), |it| (it.start, it.function.as_ref()));
        let known = last.public.filter(|&(chosen_for, _)| chosen_for == start);
        let choose = || (start, most_public(symbol, &last.aliases, function));
        Some(last.public.insert(known.unwrap_or_else(choose)).1)
    }

    /// `backend` is the one that gave `frames`.
    #[inline]
    fn symbol_for<'a: 'b, 'b>(
        &'a self,
        address: u64,
        frames: &[FrameRef<'b>],
        backend: Option<&dyn Backend>,
        rule: SymbolRule,
        last: &mut LastSymbol<'a>,
    ) -> Option<Symbol<'b>> {
        let mut find = || self.table_symbol(address, frames.last(), rule, last);
        let (Some(FrameRef { function: Some(function), start, .. }), Some(backend)) =
            (frames.last(), backend)
        else {
            return find();
        };
        // LLVM adds no symbol to a function from a PDB, which has neither start nor declaration.
        let is_from_pdb =
            self.binary().format == Format::PE && start.is_none() && function.declaration_line == 0;
        if backend.includes_symbols() {
            Some(Symbol {
                name: function.best_name(),
                address: (*start)?,
                is_code: true,
                ..Symbol::default()
            })
        } else if is_from_pdb || (rule == SymbolRule::Preceding && function.has_linkage_name()) {
            None
        } else {
            let mut symbol = find()?;
            // Only ELF gives a symbol its size. Elsewhere a label looks like the next function.
            if self.binary().format != Format::ELF
                && let Some(start) = start.filter(|&start| start < symbol.address)
            {
                symbol =
                    self.sources.debug().symbols.find_with_end(start, SymbolRule::Covering).0?;
            }
            self.symbol_agreeing_with(function, symbol, backend, Address(address))
        }
    }
}
