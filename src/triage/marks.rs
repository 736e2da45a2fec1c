//! Searches a log for the marks of all formats at once.
//!
//! This drives one lazy DFA directly. A search for the marks' literal parts is twice as fast on
//! some logs, but ten times slower on those with an address or `DEBUG: ` on every line.

use std::cell::RefCell;
use std::ops::Range;

use regex_automata::hybrid::dfa::{Cache, DFA, OverlappingState};
use regex_automata::nfa::thompson;
use regex_automata::util::syntax;
use regex_automata::{Input, MatchKind};

use super::formats;

/// A set of formats, by their places in [`formats::all`].
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct FormatSet(u32);

impl FormatSet {
    pub fn contains(self, format: usize) -> bool {
        self.0 & 1 << format != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

const NEVER_GIVES_UP: &str = "the DFA has no bytes to quit on and no limit on clearing its cache";

thread_local! {
    /// The DFA builds its states as it meets them, so all logs share it.
    static SEARCHER: RefCell<(DFA, Cache)> = RefCell::new(build());
}

fn build() -> (DFA, Cache) {
    let pattern = |marks: &[&str]| marks.join("|").replace(r"\h", "[[:xdigit:]]");
    let patterns: Vec<_> = formats::all().iter().map(|format| pattern(format.marks())).collect();
    let dfa = DFA::builder()
        .configure(DFA::config().match_kind(MatchKind::All))
        .syntax(syntax::Config::new().unicode(false).utf8(false).crlf(true))
        .thompson(thompson::Config::new().utf8(false))
        .build_many(&patterns)
        .expect("the marks are valid patterns");
    let cache = dfa.create_cache();
    (dfa, cache)
}

/// The last byte of the first mark within `range`.
pub(super) fn find(bytes: &[u8], range: Range<usize>) -> Option<usize> {
    let input = Input::new(bytes).range(range).earliest(true);
    let found = SEARCHER.with_borrow_mut(|(dfa, cache)| dfa.try_search_fwd(cache, &input));
    Some(found.expect(NEVER_GIVES_UP)?.offset() - 1)
}

/// The formats whose marks are in a line.
pub(super) fn find_formats(text: &[u8]) -> FormatSet {
    SEARCHER.with_borrow_mut(|(dfa, cache)| {
        let (input, mut state) = (Input::new(text), OverlappingState::start());
        let next = || {
            dfa.try_search_overlapping_fwd(cache, &input, &mut state).expect(NEVER_GIVES_UP);
            state.get_match()
        };
        FormatSet(std::iter::from_fn(next).fold(0, |set, mark| set | 1 << mark.pattern().as_u32()))
    })
}
