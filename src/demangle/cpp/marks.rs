//! Rewrites the parts of a mangled name that cpp_demangle would print wrongly.
//!
//! Each such part becomes an identifier or a vendor qualifier, a *mark*, which the crate prints
//! untouched and the [printer](super::printer) acts on. A mark takes up as many substitution
//! numbers as the part did, so the rest of the name keeps its meaning.
//!
//! | Part | What the crate does with it |
//! |---|---|
//! | `C1I`, a constructor template | drops the first parameter |
//! | `DpRKT_`, a pack expansion | qualifies one element only, and repeats no pattern |
//! | `Ut0_`, an unnamed type | gives the first two the same number |
//! | `Ed_`, a default argument's scope | drops the rest of the name |
//! | `srSt7is_same`, GCC's member of a `std` class | rejects it; it gets a cast, which has the same parts |
//! | `RT_` where `T_` is a lambda | may give the `&` to a parameter of the lambda |
//!
//! The search knows no grammar, so it can match inside an identifier. Then the name does not
//! parse, or [`SIGIL`] shows in its text, and the caller starts again without marks.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::demangle::Dialect;

static MEMBER: LazyLock<Finder> = LazyLock::new(|| Finder::new("sr"));

/// Begins each mark. No compiler puts it in an identifier.
pub(super) const SIGIL: &[u8] = b"$.";

/// What follows [`SIGIL`]. A pointer, a reference and `const` keep their mangled letter.
pub(super) const CONSTRUCTOR: u8 = b'c';
pub(super) const EXPANSION: u8 = b'e';
pub(super) const UNNAMED_TYPE: u8 = b'u';
const MODIFIERS: &[u8] = b"PROK";

/// How the crate begins the cast that stands for `sr`.
pub(super) const MEMBER_AS_CAST: &str = "dynamic_cast<";

/// The name with marks in it, or `None` if it needs none.
pub(super) fn insert(dialect: Dialect, name: &[u8]) -> Option<Vec<u8>> {
    let parts = memchr::memchr3_iter(b'C', b'D', b'U', name);
    let marked = replace(name, parts, |at| marks_for(&name[at..]));
    let name = marked.as_deref().unwrap_or(name);
    let members = MEMBER.find_iter(name);
    let cast = replace(name, members, |at| match name[at..] {
        [b's', b'r', b'S', b't', b'1'..=b'9', ..] => Some((2, b"dc".to_vec())),
        // The two tools number the substitutions in this form differently.
        [b's', b'r', b'N', b'S' | b'1'..=b'9', ..] if dialect == Dialect::Gnu => {
            Some((2, b"dc".to_vec()))
        }
        _ => None,
    });
    let name = cast.as_deref().unwrap_or(name);
    let scope = name.starts_with(b"_ZZ").then(|| find_default_argument(name));
    let scope = scope.flatten();
    let unscoped = scope.map(|scope| [&name[..scope.start], &name[scope.end..]].concat());
    unscoped.or(cast).or(marked)
}

/// Marks the modifiers that may apply to a lambda's type, if the name has a lambda with parameters.
pub(super) fn insert_around_lambdas(name: &[u8]) -> Option<Vec<u8>> {
    let has_parameters = |at: usize| matches!(name[at..], [_, b'l', first, ..] if first != b'v');
    memchr::memchr_iter(b'U', name).find(|&at| has_parameters(at))?;
    let starts = (1..name.len()).filter(|&at| {
        // After these, the letters qualify a member function or begin a return type.
        MODIFIERS.contains(&name[at]) && !b"NVrF.ROPK".contains(&name[at - 1])
    });
    replace(name, starts, |at| {
        let count = count_modifiers(&name[at..]);
        let is_type = match &name[at + count..] {
            [b'T', number @ ..] => numbered(number).is_some(),
            [b'S', b'_', ..]
            | [b'S', b'0'..=b'9' | b'A'..=b'Z', b'_', ..]
            | [b'S', b'1'..=b'9', _, b'_', ..] => true,
            rest => rest.starts_with(b"Z"),
        };
        is_type.then(|| (count, qualifiers(&name[at..at + count])))
    })
}

/// At each of `places`, `find` may say how many bytes to replace, and with what.
fn replace(
    name: &[u8],
    places: impl Iterator<Item = usize>,
    find: impl Fn(usize) -> Option<(usize, Vec<u8>)>,
) -> Option<Vec<u8>> {
    let mut marked = Vec::new();
    let mut copied = 0;
    for at in places {
        if at >= copied
            && let Some((length, marks)) = find(at)
        {
            marked.reserve(name.len() + 32 - copied);
            marked.extend_from_slice(&name[copied..at]);
            marked.extend_from_slice(&marks);
            copied = at + length;
        }
    }
    (copied > 0).then(|| {
        marked.extend_from_slice(&name[copied..]);
        marked
    })
}

fn marks_for(rest: &[u8]) -> Option<(usize, Vec<u8>)> {
    match rest {
        [b'C', b'1'..=b'4', b'I', ..] => Some((2, [b"3", SIGIL, &[CONSTRUCTOR]].concat())),
        [b'D', b'p', pattern @ ..] => {
            let count = count_modifiers(pattern);
            match pattern.get(count)? {
                b'T' | b'S' | b'N' | b'1'..=b'9' => {
                    Some((2 + count, qualifiers(&[&[EXPANSION], &pattern[..count]].concat())))
                }
                _ => (count > 0).then(|| (2, qualifiers(&[EXPANSION]))),
            }
        }
        [b'U', b't', tail @ ..] => {
            let number = numbered(tail)?;
            let length = (SIGIL.len() + 1 + number.len()).to_string();
            let mark = [length.as_bytes(), SIGIL, &[UNNAMED_TYPE], number].concat();
            Some((3 + number.len(), mark))
        }
        _ => None,
    }
}

fn count_modifiers(text: &[u8]) -> usize {
    text.iter().take_while(|c| MODIFIERS.contains(c)).count()
}

/// A vendor qualifier for each mark.
fn qualifiers(marks: &[u8]) -> Vec<u8> {
    let qualifier = |&mark| [b'U', b'3', SIGIL[0], SIGIL[1], mark];
    marks.iter().flat_map(qualifier).collect()
}

/// The digits of `[number] _`.
fn numbered(text: &[u8]) -> Option<&[u8]> {
    let count = text.iter().take_while(|c| c.is_ascii_digit()).count();
    (text.get(count) == Some(&b'_')).then(|| &text[..count])
}

/// The `d [number] _` before the name of a lambda in a default argument.
fn find_default_argument(name: &[u8]) -> Option<std::ops::Range<usize>> {
    memchr::memmem::find_iter(name, b"Ed").find_map(|at| {
        let end = at + 3 + numbered(&name[at + 2..])?.len();
        matches!(name[end..], [b'N', b'K', b'U', ..] | [b'N', b'U', ..]).then_some(at + 1..end)
    })
}
