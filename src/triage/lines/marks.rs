//! Searches a log for the marks of all formats at once.
//!
//! This drives one lazy DFA a byte at a time, so that it can step over colour codes, which may
//! split a mark. A search for the marks' literal parts is twice as fast on some logs, but ten times
//! slower on those with an address or `DEBUG: ` on every line.

use regex_automata::nfa::thompson::NFA;

use super::automaton::{self, Automaton, State};
use super::pattern;
use crate::input::text::{self, ESCAPE, NO_BREAK_SPACE};

/// Each step of the DFA waits for the one before, so several blocks of lines are searched side by side.
const LANES: usize = 4;
const BLOCK_SIZE: usize = 4096;

/// These end the fast loop. `^` may start an escape sequence that is spelled out.
const STOPS: [u8; 3] = [ESCAPE, b'^', NO_BREAK_SPACE[0]];

/// The marks as all threads share them.
pub(crate) struct CompiledMarks(NFA);

/// One thread's search.
pub(crate) struct Marks {
    automaton: Automaton,
    /// The automaton's bit for the hint.
    hint: u128,
}

#[derive(Clone, Copy)]
struct SearchState {
    state: State,
    /// The next byte to read. The end of the input counts as one.
    at: usize,
}

impl SearchState {
    const START: Self = Self { state: State::START, at: 0 };
}

impl CompiledMarks {
    /// Takes one pattern for each reader. `hint` marks no line, and matters only in those that are
    /// read anyway.
    pub fn new(marks: &[String], hint: &str) -> Self {
        let mut patterns: Vec<_> = marks.iter().map(|marks| pattern::expand(marks)).collect();
        patterns.push(hint.to_owned());
        Self(automaton::compile(&patterns, true))
    }
}

impl Marks {
    pub const HINT: u128 = 1 << (u128::BITS - 1);

    pub fn new(CompiledMarks(nfa): &CompiledMarks) -> Self {
        let hint = 1 << (nfa.pattern_len() - 1);
        Self { automaton: Automaton::new(nfa.clone(), &STOPS, hint), hint }
    }

    /// A place in the first of `lines` that has a mark.
    pub fn find(&mut self, lines: &[u8]) -> Option<usize> {
        let mut start = 0;
        while start < lines.len() {
            let mut rest = &lines[start..];
            let size = BLOCK_SIZE.min(rest.len().div_ceil(LANES));
            let blocks = std::array::from_fn(|_| {
                let (within, block) = (size.min(rest.len()), rest);
                rest = &rest[within + text::first_length(&rest[within..])..];
                &block[..block.len() - rest.len()]
            });
            if let Some(at) = self.find_in_blocks(blocks) {
                return Some(start + at);
            }
            start = lines.len() - rest.len();
        }
        None
    }

    /// The readers whose marks are in a line, as one bit for each, and [`Self::HINT`].
    pub fn find_readers(&mut self, text: &[u8]) -> u128 {
        let (mut walk, mut readers) = (SearchState::START, 0);
        while self.advance(text, &mut walk) {
            readers |= self.automaton.matched(walk.state);
        }
        readers |= self.automaton.matched(walk.state);
        if readers & self.hint == 0 { readers } else { readers ^ self.hint | Self::HINT }
    }

    /// A place in the first line with a mark, counted from the start of the first block.
    fn find_in_blocks(&mut self, blocks: [&[u8]; LANES]) -> Option<usize> {
        let mut walks = [SearchState::START; LANES];
        loop {
            self.advance_together(blocks, &mut walks);
            let mut lanes = walks.iter_mut().zip(blocks);
            match lanes.find(|(walk, block)| block.get(walk.at) == Some(&ESCAPE)) {
                Some((walk, block)) => walk.at += text::escape_length(&block[walk.at..]),
                None => break,
            }
        }
        let (clearings, mut passed) = (self.automaton.clearings, 0);
        for (mut walk, block) in walks.into_iter().zip(blocks) {
            if self.automaton.clearings != clearings {
                walk = SearchState::START;
            }
            if self.advance(block, &mut walk) {
                return Some(passed + walk.at - 2);
            }
            passed += block.len();
        }
        None
    }

    /// Goes on in all blocks, until one ends or comes to a step that needs more than the table.
    #[inline]
    fn advance_together(&self, blocks: [&[u8]; LANES], walks: &mut [SearchState; LANES]) {
        let rests: [_; LANES] = std::array::from_fn(|lane| &blocks[lane][walks[lane].at..]);
        let length = rests.iter().map(|rest| rest.len()).min().unwrap_or(0);
        let rests = rests.map(|rest| &rest[..length]);
        let (mut states, mut done) = (walks.map(|walk| walk.state), 0);
        while done < length {
            let step = |lane: usize| self.automaton.known_step(states[lane], rests[lane][done]);
            let next: [_; LANES] = std::array::from_fn(step);
            if !next.iter().all(|state| state.is_plain()) {
                break;
            }
            (states, done) = (next, done + 1);
        }
        *walks = std::array::from_fn(|lane| SearchState {
            state: states[lane],
            at: walks[lane].at + done,
        });
    }

    /// Goes on to the next mark, if there is one. The DFA knows a mark by the byte after it.
    fn advance(&mut self, bytes: &[u8], walk: &mut SearchState) -> bool {
        let SearchState { mut state, mut at } = *walk;
        while at <= bytes.len() {
            (state, at) = self.automaton.run(state, bytes, at);
            let byte = match bytes.get(at) {
                Some(byte) if STOPS.contains(byte) => {
                    let escape = text::escape_length(&bytes[at..]);
                    if escape > 0 {
                        at += escape;
                        continue;
                    }
                    let is_space = bytes[at..].starts_with(&NO_BREAK_SPACE);
                    at += usize::from(is_space);
                    Some(if is_space { b' ' } else { b'~' })
                }
                byte => byte.copied(),
            };
            (state, at) = (self.automaton.step(state, byte), at + 1);
            if !state.is_plain() {
                *walk = SearchState { state, at };
                return true;
            }
        }
        *walk = SearchState { state, at };
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(lines: &[u8]) -> Option<usize> {
        let marks = ["Stack dump".to_owned(), r"\[0x\h+\](?mR:$)".to_owned()];
        Marks::new(&CompiledMarks::new(&marks, "plain")).find(lines)
    }

    #[test]
    fn a_hint_is_told_wherever_it_stands_in_the_line() {
        let mut marks = Marks::new(&CompiledMarks::new(&["a".into(), "b".into()], "OK"));
        let found = ["OK b", "b OK", "OK.", "O K a"].map(|it| marks.find_readers(it.as_bytes()));
        assert_eq!(found, [2 | Marks::HINT, 2 | Marks::HINT, Marks::HINT, 1]);
    }

    #[test]
    fn the_first_mark_is_found_in_any_block() {
        let (plain, marked) = ("a plain \x1b[1mline\x1b[0m of a log\n", "Stack dump\n");
        for count in 0..(LANES + 2) * BLOCK_SIZE / plain.len() {
            let before = plain.repeat(count);
            let log = format!("{before}{marked}{}", format!("{plain}{marked}").repeat(200));
            let line = before.len()..before.len() + marked.len();
            assert!(find(log.as_bytes()).is_some_and(|at| line.contains(&at)), "{count}");
        }
    }

    #[test]
    fn a_mark_is_found_through_escape_sequences() {
        let before = "a title \x1b]0;that is never ended\n\x1b[32mplain\x1b[m\n";
        for marked in [
            "Stack dump",
            "Stack\u{a0}dump",
            "^ Stack ^[[1;31mdump^[[0m",
            "Stack \x1b[1;31mdump\x1b[0m",
            "Sta\x1b]8;;http://a/\x07ck dump",
            "./app(+0x11) [0x11]\x1b[m",
        ] {
            for after in ["", "\n", "\r\nplain\x07\n"] {
                let found = find(format!("{before}{marked}{after}").as_bytes());
                let line = before.len()..before.len() + marked.len();
                assert!(found.is_some_and(|at| line.contains(&at)), "{marked:?}: {found:?}");
            }
        }
        assert_eq!(find(before.as_bytes()), None);
    }
}
