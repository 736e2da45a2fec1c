//! Kinds and keys from the words of a report. They are part of signatures, and must not change.

use super::kind::Kind;
use crate::input::cursor;
use crate::triage::lines::pattern;

/// The kind that the first matching phrase stands for.
pub(super) fn find(message: &[u8], phrases: &[(&str, &'static str)]) -> Option<&'static str> {
    phrases.iter().find(|(phrase, _)| cursor::contains(message, phrase)).map(|&(_, kind)| kind)
}

/// The words that open a message, up to its first particular, joined by hyphens.
pub(super) fn kind(message: &[u8]) -> Kind {
    let mut words = Vec::new();
    for word in message.split(|&byte| byte == b' ').take(6) {
        let bare = word.strip_suffix(b":").unwrap_or(word);
        let is_plain = bare.first().is_some_and(u8::is_ascii_alphabetic)
            && bare.iter().all(|&byte| byte.is_ascii_alphabetic() || byte == b'-');
        if !is_plain || matches!(bare, b"on" | b"at" | b"in" | b"for") {
            break;
        }
        words.push(cursor::owned(bare));
        if bare.len() < word.len() {
            break;
        }
    }
    match words.as_slice() {
        [] => Kind::other("error"),
        [signal] if signal.bytes().all(|byte| byte.is_ascii_uppercase()) => signal.as_str().into(),
        _ => words.join("-").to_ascii_lowercase().as_str().into(),
    }
}

/// `SIGSEGV` is `SEGV`, as the sanitizers have it.
pub(super) fn signal(name: &[u8]) -> Kind {
    Kind::Signal(cursor::owned(name.strip_prefix(b"SIG").unwrap_or(name)).into())
}

/// The condition in a message such as `Check failed: n > 5 (2 vs. 5)` or `Assertion 'n > 5' failed`.
pub(super) fn find_condition(message: &[u8]) -> Option<String> {
    const CONDITION: &str = concat!(
        r"(?i)\b(?:assert(?:ion)?|d?check|verify|invariant|precondition) (?:fail(?:ed|ure)[:!] +",
        r"(?P<after>.+?)(?: \(.* vs\. .*|[,.]? +(?:at|in|file) \S+[:,(].*|\. .*|\.?$)",
        r#"|[`'"(](?P<before>.+)['")] failed)"#,
    );
    pattern::find(CONDITION, message)?.text(&["after", "before"])
}

/// UBSan's checks, by a phrase from their messages.
pub(super) const UNDEFINED_BEHAVIOR: &[(&str, &str)] = &[
    ("unsigned integer overflow", "unsigned-integer-overflow"),
    ("signed integer overflow", "signed-integer-overflow"),
    ("negation of", "signed-integer-overflow"),
    ("division by zero", "divide-by-zero"),
    ("division of", "signed-integer-overflow"),
    ("shift exponent", "invalid-shift-exponent"),
    ("left shift of", "invalid-shift-base"),
    ("out of bounds for type", "out-of-bounds-index"),
    ("null pointer passed as", "invalid-null-argument"),
    ("null pointer returned from", "invalid-null-return"),
    ("offset to null pointer", "nullptr-with-offset"),
    ("applying ", "pointer-overflow"),
    ("overflowed to", "pointer-overflow"),
    ("null pointer of type", "null-pointer-use"),
    ("misaligned address", "misaligned-pointer-use"),
    ("insufficient space", "insufficient-object-size"),
    ("not a valid value for type 'bool'", "invalid-bool-load"),
    ("not a valid value for type", "invalid-enum-load"),
    ("outside the range of representable", "float-cast-overflow"),
    ("implicit conversion", "implicit-conversion"),
    ("does not point to an object of type", "dynamic-type-mismatch"),
    ("incorrect function type", "function-type-mismatch"),
    ("control flow integrity", "cfi-bad-type"),
    ("unreachable program point", "unreachable-call"),
    ("without returning a value", "missing-return"),
    ("variable length array", "non-positive-vla-index"),
    ("assumption of", "alignment-assumption"),
    ("passing zero to", "invalid-builtin-use"),
];

fn join_words(text: &[u8]) -> String {
    cursor::owned(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A message with `N` for each number, quoted string and absolute path.
pub(super) fn mask_values(message: &str) -> String {
    const VALUES: &str = r#""[^"]*"|\B'[^']*'|\B/[^\s:,]+|-?\b\d[\w.]*|\b\h{8,}\b"#;
    join_words(&pattern::replace_all(VALUES, message.as_bytes(), b"N"))
}

/// A command without its folders and redirections, and with `N` for long numbers and hashes.
pub(super) fn mask_command(command: &str) -> String {
    const VALUES: &str = r"\h{12,}|\d{4,}|\btmp[._-]?\w{6,}|\b\h{8}(-\h{4}){3}-\h{12}";
    let bare = pattern::replace_all(r#" \d?[<>]&? ?\S+|[^\s='"]*[/\\]"#, command.as_bytes(), b"");
    join_words(&pattern::replace_all(VALUES, &bare, b"N"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_stops_before_the_particulars() {
        for (message, expected) in [
            ("heap-use-after-free on address 0x10 at pc 0x20", "heap-use-after-free"),
            ("SEGV on unknown address 0x8", "SEGV"),
            ("data race (pid=15)", "data-race"),
            ("lock-order-inversion (potential deadlock) (pid=1)", "lock-order-inversion"),
            ("memcpy-param-overlap: memory ranges [0x1,0x2)", "memcpy-param-overlap"),
            ("kernel NULL pointer dereference, address: 0", "kernel-null-pointer"),
            ("0x10", "error"),
        ] {
            assert_eq!(kind(message.as_bytes()).as_str(), expected);
        }
    }
}
