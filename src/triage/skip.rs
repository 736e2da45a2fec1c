//! Which frames are machinery and not the user's code.

use foldhash::HashSet;

use super::crash::Frame;

pub(crate) struct SkipList {
    /// Function patterns that have no wildcard, which most do not.
    names: HashSet<String>,
    functions: Vec<String>,
    modules: Vec<String>,
    files: Vec<String>,
}

impl SkipList {
    /// The default list and `patterns`: `NAME`, `module:NAME` or `file:PATH`, with `*` and `?`.
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        let mut list = Self {
            names: HashSet::default(),
            functions: Vec::new(),
            modules: Vec::new(),
            files: Vec::new(),
        };
        let defaults = include_str!("skip.txt")
            .lines()
            .filter(|line| !line.starts_with('#'))
            .flat_map(str::split_whitespace);
        defaults.for_each(|pattern| list.add(pattern));
        patterns.into_iter().for_each(|pattern| list.add(pattern));
        list
    }

    fn add(&mut self, pattern: &str) {
        if let Some(module) = pattern.strip_prefix("module:") {
            self.modules.push(module.to_owned());
        } else if let Some(file) =
            pattern.strip_prefix("file:").filter(|file| !file.starts_with(':'))
        {
            self.files.push(file.to_owned());
        } else if pattern.contains(['*', '?']) {
            self.functions.push(pattern.to_owned());
        } else {
            self.names.insert(pattern.to_owned());
        }
    }

    /// `name` is the frame's normalized name.
    pub(super) fn contains(&self, frame: &Frame, name: &str) -> bool {
        let any = |patterns: &[String], text: &str| {
            !text.is_empty()
                && patterns.iter().any(|pattern| matches(pattern.as_bytes(), text.as_bytes()))
        };
        self.names.contains(name)
            || frame.site.as_ref().is_some_and(|site| any(&self.modules, site.image.base_name()))
            || any(&self.functions, name)
            || any(&self.files, frame.source.file.strip_prefix("./").unwrap_or(&frame.source.file))
    }
}

/// Only `*` and `?` are special: brackets and braces are common in function names.
fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let (mut in_pattern, mut in_text) = (0, 0);
    // Where to go on if the last `*` has to cover one more byte.
    let mut retry = None;
    while in_text < text.len() {
        match pattern.get(in_pattern) {
            Some(b'*') => {
                in_pattern += 1;
                retry = Some((in_pattern, in_text + 1));
            }
            Some(&byte) if byte == b'?' || byte == text[in_text] => {
                (in_pattern, in_text) = (in_pattern + 1, in_text + 1)
            }
            _ => {
                let Some(resumed) = retry else { return false };
                (in_pattern, in_text) = resumed;
                retry = Some((in_pattern, in_text + 1));
            }
        }
    }
    pattern[in_pattern..].iter().all(|&byte| byte == b'*')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_the_whole_text() {
        for (pattern, text, expected) in [
            ("a*", "abc", true),
            ("*b*d", "abcbd", true),
            ("a?c", "a c", true),
            ("a*", "a", true),
            ("a*c", "abcd", false),
            ("b*", "ab", false),
        ] {
            assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern} {text}");
        }
    }
}
