//! A crash, whether a log or a core file told of it.

use std::fmt;
use std::rc::Rc;

use bstr::ByteSlice;

use crate::model::address::Site;

/// Labels the other side of a data race.
pub(super) const PREVIOUS_ACCESS: &str = "previous access";

#[derive(Clone, Debug, Default)]
pub(super) struct Crash {
    /// Lower case with hyphens, or a signal without its `SIG`. It is part of the signature.
    pub kind: String,
    pub message: String,
    /// The place that the message names.
    pub location: Option<SourceFrame>,
    /// Where its report starts in a log.
    pub line: u64,
    pub stack: Stack,
    /// The stacks that explain it, such as where memory was freed.
    pub related: Vec<Stack>,
    /// A profiler's sample: it is reported, but fails no job.
    pub is_sample: bool,
    /// For a sample, the event that was counted and how many of them it stands for.
    pub weight: Option<(String, u64)>,
    pub is_kernel: bool,
    /// The input starts or ends within the stack.
    pub is_cut_off: bool,
    /// Frames were found without unwind tables, so callers may be missing from the middle.
    pub may_skip_frames: bool,
    /// None of its stacks is missing.
    pub is_complete: bool,
    /// Its lines were mixed with another report's, with no prefix to tell them apart.
    pub is_interleaved: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Stack {
    /// Empty for a crash's own stack.
    pub label: &'static str,
    /// Innermost first, with a frame for each inlined function.
    pub frames: Vec<CrashFrame>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct CrashFrame {
    pub source: SourceFrame,
    pub site: Option<Rc<Site>>,
    /// The other functions that share this code, where the stack does not say which one ran.
    pub alternatives: Vec<SourceFrame>,
    /// A signal handler returns here: the frames above are the handler's.
    pub is_trampoline: bool,
}

impl CrashFrame {
    /// The function, else `MODULE+0xOFFSET`.
    pub fn title(&self) -> String {
        match &self.site {
            Some(site) if self.source.function.is_empty() => {
                format!("{}+{}", site.image.base_name(), site.place)
            }
            _ => self.source.name().to_owned(),
        }
    }
}

/// One level of an inline chain. Empty text and zero mean "unknown".
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SourceFrame {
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

/// The kind for a signal's number on Linux.
pub(super) fn signal_kind(number: u64) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM \
        STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = (1..).zip(NAMES.split(' ')).find(|&(own, _)| own == number);
    name.map_or_else(|| format!("signal-{number}"), |(_, name)| name.to_owned())
}

// For `report/folded.rs`, until it uses the names above.
pub(super) use self::CrashFrame as Frame;
impl std::ops::Deref for Crash {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.stack
    }
}
