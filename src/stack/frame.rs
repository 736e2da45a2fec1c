//! A stack whose frames have been looked up.

use std::fmt;
use std::sync::Arc;

use bstr::ByteSlice;

use crate::demangle::shorten;
use crate::model::address::{Image, Site};

const NAMED_CANDIDATES: usize = 4;

#[derive(Clone, Debug, Default)]
pub(crate) struct Stack {
    /// Empty for a crash's own stack.
    pub label: &'static str,
    /// Innermost first, with a frame for each inlined function.
    pub frames: Vec<StackFrame>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct StackFrame {
    pub source: SourceFrame,
    pub site: Option<Arc<Site>>,
    /// For a frame that a log has symbolized: where the rest of its stack shows it to be.
    pub inferred_site: Option<Arc<Site>>,
    /// For a frame without a site: its binary, which may have no name, and its run-time address.
    pub unplaced: Option<Arc<(Image, Option<u64>)>>,
    /// The other functions that share this code, where the stack does not say which one ran.
    pub alternatives: Vec<SourceFrame>,
    /// A signal handler returns here: the frames above are the handler's.
    pub is_trampoline: bool,
    /// An unwinder has found it by searching the stack, so it may be left from an earlier call.
    pub is_scanned: bool,
    /// It is named from a file that may be another build than the one that ran.
    pub is_doubtful: bool,
    /// The binary has another function of this name, in another source file.
    pub has_namesake: bool,
    /// The name that the sanitizers' own symbolizers give it, where that is another: `run` for
    /// `(anonymous namespace)::Reader::run`. Stored signatures were made from such names.
    pub unscoped: Option<String>,
}

impl StackFrame {
    pub fn image(&self) -> Option<&Image> {
        self.site
            .as_ref()
            .map(|site| &site.image)
            .or(self.unplaced.as_ref().map(|unplaced| &unplaced.0))
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.source.function.len() + self.source.file.len()
    }

    /// `MODULE+0xOFFSET`, or the digits of the address that loading does not change.
    pub fn address(&self) -> Option<String> {
        match (&self.site, self.unplaced.as_deref()) {
            (Some(site), _) => Some(format!("{}+{}", site.image.base_name(), site.place)),
            (None, Some((image, Some(pc)))) => {
                Some(format!("{}+0x…{:03x}", image.base_name(), pc & 0xfff))
            }
            _ => None,
        }
    }

    /// Its name in folded stacks, as `quicksym profile` gives it.
    pub fn short_name(&self) -> String {
        if self.source.function.is_empty() {
            return self.title();
        }
        let functions = [&self.source].into_iter().chain(&self.alternatives);
        let names = functions.map(|source| shorten(source.name()).into_owned().into_bytes());
        join_candidates(names.collect()).to_str_lossy().into_owned()
    }

    /// The function, else the address.
    pub fn title(&self) -> String {
        let address = self.source.function.is_empty().then(|| self.address()).flatten();
        address.unwrap_or_else(|| self.source.name().to_owned())
    }
}

/// One name for code that may be any of several functions: the first few, joined by `|`.
pub(crate) fn join_candidates(mut names: Vec<Vec<u8>>) -> Vec<u8> {
    names.sort_unstable();
    names.dedup();
    names.truncate(NAMED_CANDIDATES);
    names.join(&b'|')
}

/// One level of an inline chain. Empty text and zero mean "unknown".
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SourceFrame {
    pub function: String,
    pub file: String,
    pub line: u32,
    pub column: u32,
    /// The next frame is the function that this one was inlined into.
    pub inlined: bool,
}

impl SourceFrame {
    /// From a name and a `file:line:column` that may stop after any part.
    pub fn parse(function: &[u8], mut location: &[u8]) -> Self {
        let (mut line, mut column) = (0, 0);
        for _ in 0..2 {
            let Some((file, digits)) = location.rsplit_once_str(":") else { break };
            if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
                break;
            }
            (location, line, column) = (file, digits.to_str_lossy().parse().unwrap_or(0), line);
        }
        let [function, file] = [function, location].map(|text| text.to_str_lossy().into_owned());
        Self { function, file, line, column, inlined: false }
    }

    pub fn has_file(&self) -> bool {
        !self.file.is_empty()
    }

    /// The function's name, or the customary mark for an unknown one.
    pub fn name(&self) -> &str {
        if self.function.is_empty() { "??" } else { &self.function }
    }

    /// `file:line:column`, as far as they are known. As in the sanitizers, a leading `./` goes.
    pub fn location(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            f.write_str(self.file.strip_prefix("./").unwrap_or(&self.file))?;
            let mut known = [self.line, self.column].into_iter().take_while(|&number| number != 0);
            known.try_for_each(|number| write!(f, ":{number}"))
        })
    }
}
