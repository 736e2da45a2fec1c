//! Turns the message of a report into its kind. Kinds are part of signatures and must not change.

use crate::triage::logs::cursor;

/// The kind that the first matching phrase stands for.
pub(super) fn find(message: &[u8], phrases: &[(&str, &'static str)]) -> Option<&'static str> {
    phrases.iter().find(|(phrase, _)| cursor::contains(message, phrase)).map(|&(_, kind)| kind)
}

/// The words that open a message, up to its first particular, joined by hyphens.
pub(super) fn from_words(message: &[u8]) -> String {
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
        [] => "error".to_owned(),
        [signal] if signal.bytes().all(|byte| byte.is_ascii_uppercase()) => signal.clone(),
        _ => words.join("-").to_ascii_lowercase(),
    }
}

/// `SIGSEGV` is `SEGV`, as the sanitizers have it.
pub(super) fn from_signal(name: &[u8]) -> String {
    cursor::owned(name.strip_prefix(b"SIG").unwrap_or(name))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_stops_before_the_particulars() {
        for (message, kind) in [
            ("heap-use-after-free on address 0x10 at pc 0x20", "heap-use-after-free"),
            ("SEGV on unknown address 0x8", "SEGV"),
            ("data race (pid=15)", "data-race"),
            ("lock-order-inversion (potential deadlock) (pid=1)", "lock-order-inversion"),
            ("memcpy-param-overlap: memory ranges [0x1,0x2)", "memcpy-param-overlap"),
            ("kernel NULL pointer dereference, address: 0", "kernel-null-pointer"),
            ("0x10", "error"),
        ] {
            assert_eq!(from_words(message.as_bytes()), kind);
        }
    }
}
