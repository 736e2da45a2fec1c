//! The short spelling of a name that is text already, as perf and other tools print them.

use std::borrow::Cow;

use super::brackets::{after_group, operator_length};
use super::rust;

const QUALIFIERS: [&str; 5] = [" const", " volatile", " restrict", " &&", " &"];

const ANONYMOUS: &str = "(anonymous namespace)";

/// Gives what [`Spelling::Short`](super::Spelling::Short) gives for the mangled name. Takes LLVM's
/// text or GNU's. A name that is neither C++ nor Rust, such as Go's `main.(*T).run`, is left alone.
pub(crate) fn shorten(name: &str) -> Cow<'_, str> {
    let (function, stub) = name.split_at(name.strip_suffix("@plt").unwrap_or(name).len());
    let short = find_short(function).filter(|short| !short.is_empty());
    short.map_or(name.into(), |short| Cow::Owned(short + stub))
}

fn find_short(name: &str) -> Option<String> {
    match rust::without_hash(name) {
        Some(name) => Some(rust::without_generics(&name)),
        None if name.starts_with('<') || name.contains("::<") && !name.contains("::<lambda") => {
            name.contains("::").then(|| rust::without_generics(name))
        }
        None if name.contains(['(', '<', '[', '{']) => shorten_cpp(name),
        None => None,
    }
}

fn shorten_cpp(name: &str) -> Option<String> {
    // `virtual thunk to` and its kind stay.
    let head = &name[..name.find(['(', '<', ':']).unwrap_or(name.len())];
    let kept =
        [" to ", " for ", " in "].iter().filter_map(|word| Some(head.find(word)? + word.len()));
    let kept = kept.max().unwrap_or(0);
    let (mut short, mut rest) = (String::new(), &name[kept..]);
    let mut in_conversion = false;
    while let Some(first) = rest.chars().next() {
        let starts_part = short.is_empty() || short.ends_with("::");
        let length = match first {
            'o' if starts_part && rest.starts_with("operator") => {
                in_conversion = rest["operator".len()..].starts_with([' ', '"']);
                operator_length(rest.as_bytes())
            }
            '(' if rest.starts_with(ANONYMOUS) && starts_part => ANONYMOUS.len(),
            '(' if short == "decltype" => {
                rest = after_group(rest)?;
                continue;
            }
            // A function that returns a pointer to a function or array stands inside that type.
            '(' if short.is_empty() && rest[1..].starts_with(['*', '&']) => {
                rest = rest[1..].trim_start_matches(['*', '&']);
                continue;
            }
            '(' if in_conversion && after_group(rest)?.starts_with('(') => {
                rest.len() - after_group(rest)?.len()
            }
            '(' => {
                // LLVM gives no name to the constructor and destructor of a class that has none.
                if let Some(scopes) = short.strip_suffix("::").or_else(|| short.strip_suffix("::~"))
                {
                    let class = scopes
                        .rsplit("::")
                        .next()
                        .filter(|class| class.len() <= "'unnamed99999'".len());
                    let end = scopes.len();
                    short.extend_from_within(end - class.map_or(0, str::len)..end);
                }
                rest = after_group(rest)?;
                while let Some(after) = QUALIFIERS.iter().find_map(|word| rest.strip_prefix(word)) {
                    rest = after;
                }
                rest = after_requires_clause(rest);
                let is_end = [")", " (", " ["].iter().any(|end| rest.starts_with(end));
                if is_end || rest.is_empty() {
                    break;
                }
                // It was the function around a local name, or a part of the return type.
                rest.starts_with([':', ' ', '*', '&']).then_some(())?;
                in_conversion = false;
                continue;
            }
            '<' | '['
                if first == '<' || rest.starts_with("[abi:") || rest.starts_with("[friend]") =>
            {
                rest = after_group(rest)?;
                continue;
            }
            // The module that the name is attached to.
            '@' if !starts_part => {
                rest = rest[1..]
                    .trim_start_matches(|c: char| c.is_alphanumeric() || c == '_' || c == '.');
                continue;
            }
            'f' if starts_part && rest.starts_with("friend ") => {
                rest = &rest["friend ".len()..];
                continue;
            }
            '{' => {
                let after = after_group(rest)?;
                short += &respell_braces(&rest[..rest.len() - after.len()]);
                rest = after;
                continue;
            }
            ' ' if rest.starts_with(" <") || short == "decltype" && rest.starts_with(" (") => {
                rest = &rest[1..];
                continue;
            }
            ' ' | '[' | ']' | '"' if in_conversion => 1,
            // What came before was the return type.
            ' ' => {
                short.clear();
                rest = &rest[1..];
                continue;
            }
            ':' if rest.starts_with("::") => 2,
            '*' | '&' if !short.is_empty() => 1,
            '_' | '$' | '~' | '\'' => 1,
            _ if first.is_alphanumeric() => first.len_utf8(),
            _ => return None,
        };
        short += &rest[..length];
        rest = &rest[length..];
    }
    Some([&name[..kept], &short].concat())
}

/// Passes over a `requires` clause at the start of `text`. It reaches to the end of the name, or to
/// a lambda within the constrained function.
pub(crate) fn after_requires_clause(text: &str) -> &str {
    let Some(mut rest) = text.strip_prefix(" requires ") else { return text };
    while let Some(at) = rest.find([':', '(', '<', '{']) {
        rest = &rest[at..];
        if ["::'lambda", "::{lambda", "::$_"].iter().any(|lambda| rest.starts_with(lambda)) {
            return rest;
        }
        let is_group = !rest.starts_with(':') && !rest[1..].starts_with([' ', '=', '<']);
        rest = if is_group { after_group(rest).unwrap_or_default() } else { &rest[1..] };
    }
    ""
}

/// GNU's `{lambda(int)#2}` is LLVM's `'lambda0'`.
fn respell_braces(group: &str) -> Cow<'_, str> {
    let word = ["lambda", "unnamed"].into_iter().find(|word| group[1..].starts_with(word));
    let number = group.rsplit_once('#').and_then(|(_, end)| end.strip_suffix('}')?.parse().ok());
    match (word, number) {
        (Some(word), Some(1_u32)) => format!("'{word}'").into(),
        (Some(word), Some(number @ 2..)) => format!("'{word}{}'", number - 2).into(),
        _ => group.into(),
    }
}
