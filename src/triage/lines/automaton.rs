//! A DFA that says which of some patterns occur in a text, and is built only as far as it is run.
//!
//! `regex_automata` has one too, and compiles the patterns for this one. But a pattern may start at
//! any byte, so each of its states lists the start of every alternative, and each new step follows
//! them all. The marks have hundreds, which made the steps for one ASan log take 20 ms. Here a state
//! lists only the matches that are under way, and the first step of all others is worked out once.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use regex_automata::nfa::thompson::{self, NFA};
use regex_automata::util::primitives::StateID;
use regex_automata::util::syntax;

/// The bytes of states at which they are all forgotten. No log has been seen to need a tenth.
const CAPACITY: usize = 4 << 20;

/// Where a state's row starts in the table, with a flag.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct State(u32);

impl State {
    /// At the start of a text.
    pub const START: Self = Self(0);
    const UNKNOWN: Self = Self(u32::MAX);
    const HAS_MATCHED: u32 = 1 << 31;

    /// False if a pattern has matched, or if the step has not been worked out.
    #[inline]
    pub fn is_plain(self) -> bool {
        self.0 & Self::HAS_MATCHED == 0
    }

    fn row(self) -> usize {
        (self.0 & !Self::HAS_MATCHED) as usize
    }
}

/// What a state stands for.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Progress {
    /// The states of the NFA that the last byte has led to, ascending.
    under_way: Vec<StateID>,
    /// A bit for each pattern that has ended before the last byte. `\b` and `$` need to see that.
    matched: u128,
    /// A byte that is like the last one to `\b` and `^`.
    last: Option<u8>,
}

pub(super) struct Automaton {
    nfa: NFA,
    /// Bytes that the patterns do not tell apart share a column. The end of the text has the last
    /// but one, and the last stays unknown.
    columns: [u16; 256],
    width: usize,
    table: Vec<State>,
    /// By row.
    states: IndexSet<Progress, RandomState>,
    size: usize,
    /// Where the patterns' starts lead, by [`Progress::last`] and the column.
    first_steps: HashMap<(Option<u8>, usize), Progress>,
    /// The bits of the patterns whose matches leave a state plain, and stay in it for the line.
    quiet: u128,
    /// How often the states have been forgotten. A [`State`] does not outlast that.
    pub clearings: usize,
}

/// At most 128 patterns over bytes. With `has_crlf`, a carriage return ends a line for `.` and `$` too.
pub(super) fn compile(patterns: &[String], has_crlf: bool) -> NFA {
    assert!(patterns.len() <= u128::BITS as usize, "each pattern has a bit");
    thompson::Compiler::new()
        .syntax(syntax::Config::new().unicode(false).utf8(false).crlf(has_crlf))
        .configure(NFA::config().utf8(false).which_captures(thompson::WhichCaptures::None))
        .build_many(patterns)
        .expect("the patterns are valid")
}

impl Automaton {
    /// [`Self::known_step`] never knows the step for a byte of `stops`. The patterns whose bits are
    /// `quiet` interrupt no search.
    pub fn new(nfa: NFA, stops: &[u8], quiet: u128) -> Self {
        let width = nfa.byte_classes().alphabet_len() + 1;
        let column = |byte: usize| match stops.contains(&(byte as u8)) {
            true => width as u16 - 1,
            false => nfa.byte_classes().get(byte as u8).into(),
        };
        let (columns, (table, states, first_steps)) =
            (std::array::from_fn(column), Default::default());
        let mut automaton =
            Self { nfa, columns, width, table, states, size: 0, first_steps, quiet, clearings: 0 };
        automaton.add(Progress::default());
        automaton
    }

    pub fn is_match(&mut self, text: &[u8]) -> bool {
        let (mut state, mut at) = (State::START, 0);
        while at <= text.len() && state.is_plain() {
            (state, at) = self.run(state, text, at);
            (state, at) = (self.step(state, text.get(at).copied()), at + 1);
        }
        !state.is_plain()
    }

    /// Goes on from `at` for as long as the steps are known and plain.
    #[inline]
    pub fn run(&self, mut state: State, text: &[u8], mut at: usize) -> (State, usize) {
        state.0 &= !State::HAS_MATCHED;
        while let Some(&byte) = text.get(at)
            && let next = self.known_step(state, byte)
            && next.is_plain()
        {
            (state, at) = (next, at + 1);
        }
        (state, at)
    }

    /// `state` must be plain.
    #[inline]
    pub fn known_step(&self, state: State, byte: u8) -> State {
        self.table[state.0 as usize + usize::from(self.columns[usize::from(byte)])]
    }

    /// `None` is the end of the text.
    #[inline]
    pub fn step(&mut self, state: State, byte: Option<u8>) -> State {
        let column = byte.map_or(self.width - 2, |byte| self.nfa.byte_classes().get(byte).into());
        match self.table[state.row() + column] {
            State::UNKNOWN => self.work_out(state, byte, column),
            next => next,
        }
    }

    /// A bit for each pattern that has ended just before the byte that led to `state`.
    pub fn matched(&self, state: State) -> u128 {
        self.states[state.row() / self.width].matched
    }

    #[cold]
    fn work_out(&mut self, state: State, byte: Option<u8>, column: usize) -> State {
        let (nfa, from) = (&self.nfa, &self.states[state.row() / self.width]);
        let mut next = follow(nfa, from.under_way.clone(), from.last, byte);
        let first = (self.first_steps.entry((from.last, column)))
            .or_insert_with(|| follow(nfa, vec![nfa.start_anchored()], from.last, byte));
        next.matched |= first.matched;
        if byte != Some(b'\n') {
            next.matched |= from.matched & self.quiet;
        }
        next.under_way.extend(&first.under_way);
        next.under_way.sort_unstable();
        next.under_way.dedup();
        if self.size > CAPACITY {
            (self.table, self.states, self.size) = Default::default();
            self.clearings += 1;
            self.add(Progress::default());
            return self.add(next);
        }
        let next = self.add(next);
        self.table[state.row() + column] = next;
        next
    }

    fn add(&mut self, progress: Progress) -> State {
        let flag = if progress.matched & !self.quiet == 0 { 0 } else { State::HAS_MATCHED };
        let size = size_of::<Progress>() + size_of_val(&*progress.under_way);
        let (index, is_new) = self.states.insert_full(progress);
        if is_new {
            self.table.resize(self.table.len() + self.width, State::UNKNOWN);
            self.size += size + self.width * size_of::<State>();
        }
        State((index * self.width) as u32 | flag)
    }
}

/// Where the states that are `waiting` lead with `byte`, if `last` came before it.
fn follow(nfa: &NFA, mut waiting: Vec<StateID>, last: Option<u8>, byte: Option<u8>) -> Progress {
    let around = [last.unwrap_or(0), byte.unwrap_or(0)];
    let around = &around[usize::from(last.is_none())..1 + usize::from(byte.is_some())];
    let mut next = Progress { last: byte.map(kind_of), ..Progress::default() };
    let mut seen = vec![0u64; nfa.states().len().div_ceil(64)];
    while let Some(id) = waiting.pop() {
        let (word, bit) = (&mut seen[id.as_usize() / 64], 1 << (id.as_usize() % 64));
        if std::mem::replace(word, *word | bit) & bit != 0 {
            continue;
        }
        match nfa.state(id) {
            thompson::State::ByteRange { trans } => {
                next.under_way.extend(byte.filter(|&it| trans.matches_byte(it)).map(|_| trans.next))
            }
            thompson::State::Sparse(steps) => {
                next.under_way.extend(byte.and_then(|byte| steps.matches_byte(byte)))
            }
            thompson::State::Dense(steps) => {
                next.under_way.extend(byte.and_then(|byte| steps.matches_byte(byte)))
            }
            thompson::State::Look { look, next } => {
                if nfa.look_matcher().matches(*look, around, usize::from(last.is_some())) {
                    waiting.push(*next);
                }
            }
            thompson::State::Union { alternates } => waiting.extend(alternates),
            thompson::State::BinaryUnion { alt1, alt2 } => waiting.extend([alt1, alt2]),
            thompson::State::Capture { next, .. } => waiting.push(*next),
            thompson::State::Match { pattern_id } => next.matched |= 1 << pattern_id.as_usize(),
            thompson::State::Fail => {}
        }
    }
    next
}

/// One byte for all those that `\b`, `^` and `$` treat alike.
fn kind_of(byte: u8) -> u8 {
    match byte {
        b'\n' | b'\r' => byte,
        _ if byte.is_ascii_alphanumeric() || byte == b'_' => b'a',
        _ => b' ',
    }
}

#[cfg(test)]
mod tests {
    use regex::bytes::RegexBuilder;

    use super::*;

    /// Compares the answers on random texts with those of the `regex` crate.
    fn compare(pattern: &str, alphabet: &[u8], longest: usize) -> Automaton {
        let regex = RegexBuilder::new(pattern).unicode(false).crlf(true).build().unwrap();
        let mut automaton = Automaton::new(compile(&[pattern.to_owned()], true), b"^", 0);
        let (mut random, mut seen) = (fastrand::Rng::with_seed(1), [false; 2]);
        for _ in 0..3000 {
            let letters = (0..random.usize(..longest)).map(|_| random.choice(alphabet).unwrap());
            let text: Vec<_> = letters.copied().collect();
            let expected = regex.is_match(&text);
            assert_eq!(automaton.is_match(&text), expected, "{pattern} {}", text.escape_ascii());
            seen[usize::from(expected)] = true;
        }
        assert_eq!(seen, [true; 2], "{pattern}");
        automaton
    }

    #[test]
    fn it_agrees_with_regex() {
        for pattern in [
            "ab|b_",
            r"\bab?\b",
            r"\B1|a\B",
            "^a|b$",
            "^$",
            "(?m:^)a.(?m:$)",
            r"(?i)A\d+[^a]*\^",
            r"(?P<name>a|\xff)+?\s*b",
        ] {
            compare(pattern, b"ab1_ ^\r\n\xff", 8);
        }
    }

    #[test]
    fn it_goes_on_after_forgetting_its_states() {
        assert!(compare("a[ab]{20}$", b"ab", 80).clearings > 0);
    }
}
