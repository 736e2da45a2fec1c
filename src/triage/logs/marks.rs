//! Searches a log for the marks of all formats at once.
//!
//! This drives one lazy DFA a byte at a time, so that it can step over colour codes, which may
//! split a mark. A search for the marks' literal parts is twice as fast on some logs, but ten times
//! slower on those with an address or `DEBUG: ` on every line.

use std::cell::RefCell;

use regex_automata::MatchKind;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};

use super::line::{self, ESCAPE};
use super::{formats, pattern, wrapped};

const NEVER_GIVES_UP: &str = "the DFA has no bytes to quit on and no limit on clearing its cache";

thread_local! {
    /// The DFA builds its states as it meets them, so all logs share it.
    static SEARCHER: RefCell<Searcher> = RefCell::new(Searcher::new());
}

/// A place in the first of `lines` that has a mark.
pub(crate) fn find(lines: &[u8]) -> Option<usize> {
    SEARCHER.with_borrow_mut(|searcher| {
        let mut walk = searcher.start();
        searcher.advance(lines, &mut walk).then(|| walk.at - 2)
    })
}

/// Sets the flags of the formats whose marks are in a line, in the order of [`formats::all`].
/// One more flag is for the marks of wrappers.
pub(crate) fn find_formats(text: &[u8], marked: &mut [bool]) {
    marked.fill(false);
    SEARCHER.with_borrow_mut(|searcher| {
        let mut walk = searcher.start();
        while searcher.advance(text, &mut walk) {
            let Searcher { dfa, cache } = searcher;
            for index in 0..dfa.match_len(cache, walk.state) {
                marked[dfa.match_pattern(cache, walk.state, index).as_usize()] = true;
            }
        }
    })
}

struct Searcher {
    dfa: DFA,
    cache: Cache,
}

struct SearchState {
    state: LazyStateID,
    /// The next byte to read. The end of the input counts as one.
    at: usize,
}

impl Searcher {
    fn new() -> Self {
        let marks = formats::all().into_iter().map(|format| format.marks()).chain([wrapped::MARKS]);
        let patterns: Vec<_> = marks.map(|marks| pattern::expand(&marks.join("|"))).collect();
        let dfa = DFA::builder()
            .configure(DFA::config().match_kind(MatchKind::All).cache_capacity(8 << 20))
            .syntax(syntax::Config::new().unicode(false).utf8(false).crlf(true))
            .thompson(
                thompson::Config::new().utf8(false).which_captures(thompson::WhichCaptures::None),
            )
            .build_many(&patterns)
            .expect("the marks are valid patterns");
        Self { cache: dfa.create_cache(), dfa }
    }

    fn start(&mut self) -> SearchState {
        let state = self.dfa.start_state(&mut self.cache, &start::Config::new());
        SearchState { state: state.expect(NEVER_GIVES_UP), at: 0 }
    }

    /// Goes on to the next mark, if there is one. The DFA knows a mark by the byte after it.
    fn advance(&mut self, bytes: &[u8], walk: &mut SearchState) -> bool {
        let Self { dfa, cache } = self;
        let SearchState { mut state, mut at } = *walk;
        while at <= bytes.len() {
            while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != ESCAPE)
                && !state.is_tagged()
                && let next = dfa.next_state_untagged(cache, state, byte)
                && !next.is_tagged()
            {
                (state, at) = (next, at + 1);
            }
            let next = match bytes.get(at) {
                Some(&ESCAPE) => {
                    at += line::escape_length(&bytes[at..]);
                    continue;
                }
                Some(&byte) => dfa.next_state(cache, state, byte),
                None => dfa.next_eoi_state(cache, state),
            };
            (state, at) = (next.expect(NEVER_GIVES_UP), at + 1);
            if state.is_match() {
                *walk = SearchState { state, at };
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_found_through_escape_sequences() {
        let before = "a title \x1b]0;that is never ended\n\x1b[32mplain\x1b[m\n";
        for marked in [
            "Stack dump",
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
