//! One crash, with all that the inputs tell of it.

use std::collections::BTreeSet;

use crate::stack::frame::{SourceFrame, Stack, StackFrame};
use crate::triage::evidence::kind::Kind;
use crate::triage::evidence::statement::{Capture, Cause, Runtime, Stage};

#[derive(Clone, Debug, Default)]
pub(crate) struct Incident {
    pub kind: Kind,
    pub message: String,
    pub cause: Option<Cause>,
    /// The place that the message names.
    pub location: Option<SourceFrame>,
    /// Lines that reports show as they are, such as ASan's "WRITE of size 8" or a core's registers.
    pub facts: Vec<String>,
    /// What its report says of the bug. These are the keys if the stack gives none.
    pub stated_keys: Option<Vec<String>>,

    /// Whole, and innermost first.
    pub stack: Stack,
    /// The stacks that explain it, such as where memory was freed.
    pub related: Vec<Stack>,
    pub capture: Capture,
    pub runtime: Runtime,
    pub caveats: BTreeSet<Caveat>,

    /// The name of its input.
    pub log: String,
    /// Where its report starts in a log, or 0 in a snapshot.
    pub line: u64,
    /// Where the last of its reports in that log ends.
    pub last_line: u64,
    pub stage: Stage,
    pub process: Option<u64>,
    /// The command that was running, or only the name of its program.
    pub command: Option<String>,
    /// The tests that were running, the outermost first: CTest's, say, and then GoogleTest's.
    pub tests: Vec<String>,
    /// It happened under a test that passed, as in a death test.
    pub is_expected: bool,

    /// The other reports of the same crash, each as it would stand alone.
    pub joined: Vec<Incident>,
    /// No list of signatures of the first or second recipe can have an entry for this report.
    pub is_newly_read: bool,
    /// Its lines stood within JSON or XML, which the first release did not unescape.
    pub was_wrapped: bool,
}

/// What may be wrong with the stacks of an incident.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Caveat {
    /// The input starts or ends within the stack.
    CutOff,
    /// Frames were found without unwind tables, so callers may be missing from the middle.
    MaySkipFrames,
    /// The report lacks its last line, so a further stack may be missing.
    Unfinished,
    /// Its lines were mixed with another report's, with no prefix to tell them apart.
    Interleaved,
}

impl Incident {
    pub fn has_stack(&self) -> bool {
        !self.stack.frames.is_empty()
    }

    pub fn test(&self) -> Option<&str> {
        self.tests.last().map(String::as_str)
    }

    /// The signal that goes with this report, or its kind if none does. `None` if it could be any.
    pub fn signal(&self) -> Option<Kind> {
        let is_message = matches!(self.stage, Stage::Message | Stage::Continuation);
        Some(match self.kind.as_str() {
            _ if self.kind.is_unknown() => return None,
            "deadly-signal" => return None,
            "stack-overflow" if self.runtime == Runtime::Rust => Kind::ABRT,
            "stack-overflow" | "invalid-read" | "invalid-write" | "invalid-jump" => Kind::SEGV,
            "null-pointer-use" | "misaligned-pointer-use" => Kind::SEGV,
            "divide-by-zero" => "FPE".into(),
            _ if is_message && !self.kind.is_fatal_signal() => Kind::ABRT,
            _ => self.kind.clone(),
        })
    }

    /// Whether it is only a sanitizer's word that a report follows.
    pub(super) fn is_announcement(&self) -> bool {
        self.stage == Stage::Message && self.message.ends_with("Sanitizer:DEADLYSIGNAL")
    }

    /// Takes in another report of the same crash, and from it whatever this one does not say.
    pub fn absorb(&mut self, mut other: Self) {
        if self.kind == Kind::UnknownSignal {
            self.kind = other.signal().filter(Kind::is_fatal_signal).unwrap_or_default();
        }
        // A runner kills a test that hangs, so the signal says less than the runner does.
        if other.kind == Kind::Timeout && self.stage == Stage::Snapshot {
            self.kind = Kind::Timeout;
        }
        let has_message = |report: &Self| report.stage == Stage::Message;
        if has_message(&other) && !has_message(self) && !self.joined.iter().any(has_message) {
            self.message.clone_from(&other.message);
        }
        if other.stage != Stage::Finding {
            self.cause = self.cause.take().or_else(|| other.cause.clone());
        }
        self.location = self.location.take().or_else(|| other.location.clone());
        self.command = self.command.take().or_else(|| other.command.clone());
        if self.tests.len() < other.tests.len() {
            self.tests.clone_from(&other.tests);
        }
        self.process = self.process.or(other.process);
        self.joined.append(&mut other.joined);
        self.joined.push(other);
    }

    /// About how many bytes it takes.
    pub fn size(&self) -> usize {
        let frames = self.related.iter().chain([&self.stack]).flat_map(|stack| &stack.frames);
        let own = size_of::<Self>() + 4 * self.message.len() + self.log.len();
        own + frames.map(StackFrame::size).chain(self.joined.iter().map(Self::size)).sum::<usize>()
    }
}
