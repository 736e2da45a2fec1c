//! Regular expressions over the bytes of a line, in which `\h` is a hex digit and `{name}` is one
//! of the [`PARTS`].

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;
use regex_automata::meta::{self, Regex};
use regex_automata::nfa::thompson::NFA;
use regex_automata::util::captures::Captures;
use regex_automata::util::syntax;

use super::automaton::{self, Automaton};
use crate::input::cursor;
use crate::triage::limits;

/// Each matches as a group of its own name.
const PARTS: &[(&str, &str)] = &[
    ("command", ".*"),
    ("condition", ".*"),
    ("described", DESCRIBED),
    ("file", ".+"),
    ("function", ".+?"),
    ("line", r"\d+"),
    ("location", r"\S+:\d+"),
    ("number", r"\d+"),
    ("offset", r"\h+"),
    ("pc", r"\h+"),
    ("pid", r"\d+"),
    ("signal", r"SIG[A-Z]+|\d+"),
    ("status", r"0[xX]\h+|-?\d+"),
    ("test", ".+?"),
    ("text", ".*"),
];

/// `strsignal`'s words for the signals of a crash.
pub(crate) const DESCRIBED: &str = "Segmentation fault|Abort(?:ed| trap)|Bus error|Illegal instruction|(?:Floating.point|Arithmetic) exception|Trace/(?:breakpoint|BPT) trap|Bad system call";

/// A run compiles only the patterns that its logs call for, and each once for all threads.
#[derive(Default)]
struct Compiled {
    nfa: OnceLock<NFA>,
    /// It tells where a match is, and takes several times as long to compile. Most patterns that are
    /// tried never match, and do not need it.
    regex: OnceLock<Regex>,
}

/// One thread's search for a pattern.
struct Matcher {
    pattern: &'static str,
    compiled: Arc<Compiled>,
    automaton: Automaton,
    regex: Option<Regex>,
}

impl Matcher {
    fn new(pattern: &'static str) -> Self {
        static COMPILED: LazyLock<Mutex<HashMap<&str, Arc<Compiled>>>> =
            LazyLock::new(Mutex::default);
        let compiled = Arc::clone(COMPILED.lock().entry(pattern).or_default());
        let nfa = compiled.nfa.get_or_init(|| automaton::compile(&[expand(pattern)], false));
        Self { pattern, automaton: Automaton::new(nfa.clone(), &[], 0), compiled, regex: None }
    }

    /// `None` if there is no match in `text`.
    fn regex_for(&mut self, text: &[u8]) -> Option<&Regex> {
        let compile = || {
            let syntax = syntax::Config::new().unicode(false).utf8(false);
            let config = meta::Config::new().utf8_empty(false).auto_prefilter(false);
            let regex =
                Regex::builder().syntax(syntax).configure(config).build(&expand(self.pattern));
            regex.expect("the pattern is valid")
        };
        // A clone has scratch space of its own.
        let own = || self.compiled.regex.get_or_init(compile).clone();
        self.automaton.is_match(text).then(|| &*self.regex.get_or_insert_with(own))
    }
}

pub(crate) fn expand(pattern: &str) -> String {
    let fill = |pattern: String, (name, part): &(&str, &str)| {
        pattern.replace(&format!("{{{name}}}"), &format!("(?P<{name}>{part})"))
    };
    let named = if pattern.contains('{') { PARTS } else { &[] };
    named.iter().fold(pattern.to_owned(), fill).replace(r"\h", "[[:xdigit:]]")
}

fn with<T>(pattern: &'static str, search: impl FnOnce(&mut Matcher) -> T) -> T {
    thread_local! {
        /// By the address of their text.
        static MATCHERS: RefCell<HashMap<*const str, Box<Matcher>>> = RefCell::default();
    }
    MATCHERS.with_borrow_mut(|matchers| {
        search(matchers.entry(pattern).or_insert_with(|| Matcher::new(pattern).into()))
    })
}

pub(crate) fn is_match(pattern: &'static str, text: &[u8]) -> bool {
    text.len() <= limits::LOG_PATTERN && is_match_at_any_length(pattern, text)
}

pub(crate) fn is_match_at_any_length(pattern: &'static str, text: &[u8]) -> bool {
    with(pattern, |matcher| matcher.automaton.is_match(text))
}

pub(crate) fn replace_all(pattern: &'static str, text: &[u8], replacement: &[u8]) -> Vec<u8> {
    let (mut replaced, mut done) = (Vec::new(), 0);
    with(pattern, |matcher| {
        for found in matcher.regex_for(text).into_iter().flat_map(|regex| regex.find_iter(text)) {
            replaced.extend_from_slice(&text[done..found.start()]);
            replaced.extend_from_slice(replacement);
            done = found.end();
        }
    });
    replaced.extend_from_slice(&text[done..]);
    replaced
}

pub(crate) struct Fields<'a> {
    text: &'a [u8],
    range: Range<usize>,
    groups: Captures,
}

pub(crate) fn find<'a>(pattern: &'static str, text: &'a [u8]) -> Option<Fields<'a>> {
    if text.len() > limits::LOG_PATTERN {
        return None;
    }
    with(pattern, |matcher| {
        let regex = matcher.regex_for(text)?;
        let mut groups = regex.create_captures();
        regex.captures(text, &mut groups);
        Some(Fields { text, range: groups.get_match()?.range(), groups })
    })
}

impl<'a> Fields<'a> {
    /// Where the producer's own text starts: at the group `start`, or else at the match.
    pub fn start(&self) -> usize {
        self.groups.get_group_by_name("start").map_or(self.range.start, |span| span.start)
    }

    pub fn all(&self) -> &'a [u8] {
        &self.text[self.range.clone()]
    }

    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.groups.get_group_by_name(name).map(|span| &self.text[span.range()])
    }

    pub fn end(&self) -> usize {
        self.range.end
    }

    /// The first of these groups that has matched, trimmed, and cut to a length that is kept.
    pub fn text(&self, names: &[&str]) -> Option<String> {
        let text = names.iter().find_map(|name| self.get(name))?;
        Some(cursor::owned(text[..text.len().min(limits::LOG_PREFIX)].trim_ascii()))
    }

    pub fn number(&self, name: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(str::from_utf8(self.get(name)?).ok()?, radix).ok()
    }
}
