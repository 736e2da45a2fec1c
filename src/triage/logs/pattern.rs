//! Regular expressions over the bytes of a line, in which `\h` is a hex digit.

use std::cell::RefCell;

use foldhash::HashMap;
use regex::bytes::{Captures, Regex, RegexBuilder};

use crate::triage::limits;

thread_local! {
    /// By the address of their text. A run compiles only the patterns that its logs call for.
    static COMPILED: RefCell<HashMap<*const str, Regex>> = RefCell::default();
}

pub(crate) fn expand(pattern: &str) -> String {
    pattern.replace(r"\h", "[[:xdigit:]]")
}

pub(crate) fn with<T>(pattern: &'static str, search: impl FnOnce(&Regex) -> T) -> T {
    let compile = || RegexBuilder::new(&expand(pattern)).unicode(false).build();
    COMPILED.with_borrow_mut(|compiled| {
        search(compiled.entry(pattern).or_insert_with(|| compile().expect("the pattern is valid")))
    })
}

pub(crate) struct Fields<'a>(Captures<'a>);

pub(crate) fn find<'a>(pattern: &'static str, text: &'a [u8]) -> Option<Fields<'a>> {
    (text.len() <= limits::LOG_PATTERN)
        .then(|| with(pattern, |regex| regex.captures(text).map(Fields)))?
}

impl<'a> Fields<'a> {
    /// Where the producer's own text starts: at the group `start`, or else at the match.
    pub fn start(&self) -> usize {
        self.0.name("start").unwrap_or(self.0.get_match()).start()
    }

    pub fn all(&self) -> &'a [u8] {
        self.0.get_match().as_bytes()
    }

    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        self.0.name(name).map(|field| field.as_bytes())
    }

    pub fn number(&self, name: &str, radix: u32) -> Option<u64> {
        u64::from_str_radix(str::from_utf8(self.get(name)?).ok()?, radix).ok()
    }
}
