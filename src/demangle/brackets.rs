//! Matches the brackets in the text of a name, and tells them from operators.

/// Longest first.
const OPERATORS: [&str; 39] = [
    "<=>", "<<=", ">>=", "->*", "()", "[]", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "++",
    "--", "->", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<", ">", "+", "-", "*", "/", "%",
    "&", "|", "^", "~", "!", "=", ",",
];

/// Of the word `operator` that `text` starts with, and of the symbol after it.
pub(super) fn operator_length(text: &[u8]) -> usize {
    let after = &text["operator".len()..];
    let symbol = match after {
        // LLVM sets no space between `operator<` and its template arguments.
        [b'<', b'<', next, ..] if !b"( =<[".contains(next) => Some(&"<"),
        _ => OPERATORS.iter().find(|symbol| after.starts_with(symbol.as_bytes())),
    };
    "operator".len() + symbol.map_or(0, |symbol| symbol.len())
}

/// What follows the bracketed group that `text` starts with. Within other brackets, and between
/// spaces or parentheses, `<` and `>` are operators.
pub(super) fn after_group(text: &str) -> Option<&str> {
    let bytes = text.as_bytes();
    let (mut angles, mut others) = (0_usize, 0_usize);
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let (before, after) = (&bytes[..at], &bytes[at + 1..]);
        match byte {
            b'o' if after.starts_with(b"perator") && before.ends_with(b":") => {
                at += operator_length(&bytes[at..]) - 1
            }
            b'(' | b'[' | b'{' => others += 1,
            b')' | b']' | b'}' => others = others.checked_sub(1)?,
            _ if others > 0 => {}
            b'<' if matches!(before, [.., b')'] | [.., b')', b'<'])
                && !before.ends_with(b"operator()") => {}
            b'<' if matches!(after, [b' ' | b'=', ..] | [b'<', b' ', ..]) && at > 0 => {}
            b'>' if before.ends_with(b"-") || after.starts_with(b"=") => {}
            b'<' => angles += 1,
            b'>' => angles = angles.checked_sub(1)?,
            _ => {}
        }
        at += 1;
        if angles + others == 0 {
            return text.get(at..);
        }
    }
    None
}
