//! Which frames are machinery and not the user's code.

use foldhash::HashSet;

use super::name;
use crate::triage::crash::CrashFrame;

const ANYWHERE: &str = include_str!("skip.txt");
const IN_KERNEL: &str = include_str!("skip-kernel.txt");
const WITHOUT_SOURCE: &str = include_str!("interceptors.txt");

/// Bounds the search for the function that a frame is inlined into.
const DEEPEST_INLINING: usize = 32;

pub(crate) struct SkipList {
    anywhere: Patterns,
    in_kernel: Patterns,
    without_source: Patterns,
}

impl SkipList {
    /// The default lists and `patterns`: `NAME`, `module:NAME` or `file:PATH`, with `*` and `?`.
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            anywhere: Patterns::new(words(ANYWHERE).chain(patterns)),
            in_kernel: Patterns::new(words(IN_KERNEL)),
            without_source: Patterns::new(words(WITHOUT_SOURCE)),
        }
    }

    /// Whether the first of `frames`, whose normalized name is `name`, is machinery.
    pub(crate) fn contains(&self, frames: &[CrashFrame], name: &str, is_kernel: bool) -> bool {
        let Some(frame) = frames.first() else {
            return false;
        };
        if self.anywhere.contains(frame, name) {
            return true;
        }
        if !is_kernel {
            return !frame.source.has_file() && self.without_source.contains(frame, name);
        }
        // The kernel's machinery inlines only its own helpers, whose names change often.
        let host = frames.iter().take(DEEPEST_INLINING).find(|frame| !frame.source.inlined);
        self.in_kernel.contains(frame, name)
            || host.is_some_and(|host| {
                self.in_kernel.contains(host, &name::normalize(&host.source.function))
            })
    }
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace)
}

#[derive(Default)]
struct Patterns {
    /// Function patterns that have no wildcard, which most do not.
    names: HashSet<String>,
    functions: Vec<String>,
    modules: Vec<String>,
    files: Vec<String>,
}

impl Patterns {
    fn new<'a>(patterns: impl Iterator<Item = &'a str>) -> Self {
        let mut list = Self::default();
        patterns.for_each(|pattern| list.add(pattern));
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

    fn contains(&self, frame: &CrashFrame, name: &str) -> bool {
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
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn the_default_lists_are_part_of_the_recipe() {
        // grep -hv '^#' skip.txt skip-kernel.txt interceptors.txt | tr -d ' \n' | sha256sum
        let patterns: String =
            [ANYWHERE, IN_KERNEL, WITHOUT_SOURCE].into_iter().flat_map(words).collect();
        assert_eq!(hex::encode(&Sha256::digest(patterns)[..8]), "89cd1dfb1b6613c1");
    }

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
