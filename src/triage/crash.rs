//! A crash, whether a log or a core file told of it.

use std::fmt;
use std::rc::Rc;

use bstr::ByteSlice;

use crate::model::address::{Image, Site};

/// Labels the other side of a data race.
pub(super) const PREVIOUS_ACCESS: &str = "previous access";

/// Labels the frames of an interpreted language that have called the crash's native ones.
pub(super) const CALLERS: &str = "callers";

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
    pub runtime: Runtime,
    /// What its report says of the bug. These are the keys if the stack gives none.
    pub stated_keys: Option<Vec<String>>,
    /// The stack may start in a handler that has raised a second signal.
    pub may_raise_again: bool,
    /// The input starts or ends within the stack.
    pub is_cut_off: bool,
    /// Frames were found without unwind tables, so callers may be missing from the middle.
    pub may_skip_frames: bool,
    /// None of its stacks is missing.
    pub is_complete: bool,
    /// Its lines were mixed with another report's, with no prefix to tell them apart.
    pub is_interleaved: bool,
    /// A sanitizer has announced a report that is not in the same log.
    pub awaits_report: bool,
    /// A sanitizer's report of a signal that has no announcement, as in the file of `log_path`.
    pub lacks_announcement: bool,
}

impl Crash {
    /// A native stack goes on with its [`CALLERS`], unless it has reached them by itself.
    pub fn adopt_callers(&mut self) {
        let Some(index) = self.related.iter().position(|stack| stack.label == CALLERS) else {
            return;
        };
        let callers = self.related.remove(index).frames;
        let first = callers.first().map(|frame| &frame.source.function);
        if !self.stack.frames.iter().any(|frame| Some(&frame.source.function) == first) {
            self.stack.frames.extend(callers);
        }
    }

    /// A list of threads may come without a signal. The one that is in `abort` has crashed.
    pub fn infer_signal(&mut self) {
        if self.kind != "crash" || !self.may_raise_again {
            return;
        }
        let is_aborting = |stack: &Stack| {
            stack
                .frames
                .iter()
                .any(|frame| matches!(&*frame.source.function, "abort" | "__GI_abort"))
        };
        if let Some(thread) = self
            .related
            .iter_mut()
            .find(|stack| is_aborting(stack))
            .filter(|_| !is_aborting(&self.stack))
        {
            std::mem::swap(&mut thread.frames, &mut self.stack.frames);
        }
        if is_aborting(&self.stack) && !self.stack.frames.iter().any(|frame| frame.is_trampoline) {
            self.kind = "ABRT".to_owned();
        }
    }

    /// Only the sanitizers and Valgrind say that a stack has run out. A `SEGV` at the bottom of a
    /// recursion is taken for that if the stack is very deep, or longer than the report.
    pub fn recognize_stack_overflow(&mut self) {
        let names = || self.stack.frames.iter().map(CrashFrame::title);
        let top: Vec<_> = names().take(60).collect();
        let is_recursive = top.len() == 60
            && top[30..].iter().all(|name| top.iter().filter(|other| *other == name).count() > 2);
        let has_end = names()
            .take(200)
            .any(|name| matches!(&*name, "main" | "_start" | "start_thread" | "clone" | "clone3"));
        if self.kind == "SEGV" && self.may_raise_again && is_recursive && !has_end {
            self.kind = "stack-overflow".to_owned();
        }
    }
}

/// What was running the code that crashed. Each has its own machinery, which signatures leave out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Runtime {
    #[default]
    Native,
    Kernel,
    Firmware,
    Rust,
    Go,
    Python,
    Java,
    Node,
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
    /// For a frame without a site: its binary, which may have no name, and its run-time address.
    pub unplaced: Option<Rc<(Image, Option<u64>)>>,
    /// The other functions that share this code, where the stack does not say which one ran.
    pub alternatives: Vec<SourceFrame>,
    /// A signal handler returns here: the frames above are the handler's.
    pub is_trampoline: bool,
}

impl CrashFrame {
    pub fn image(&self) -> Option<&Image> {
        self.site
            .as_ref()
            .map(|site| &site.image)
            .or(self.unplaced.as_ref().map(|unplaced| &unplaced.0))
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

    /// The function, else the address.
    pub fn title(&self) -> String {
        let address = self.source.function.is_empty().then(|| self.address()).flatten();
        address.unwrap_or_else(|| self.source.name().to_owned())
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
