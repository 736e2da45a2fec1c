//! Lines that tell of the end of a process, in anybody's words.

use crate::triage::evidence::header::{Author, Counts, Header, Standing};
use crate::triage::evidence::kind::Kind;
use crate::triage::evidence::statement::{Cause, Stage};
use crate::triage::evidence::{status, words};
use crate::triage::lines::line::Line;
use crate::triage::lines::pattern::{self, Fields};

/// Every line that [`read`] takes for an end has one of these.
pub(crate) const MARKS: &str = concat!(
    r"SIG(SEGV|ABRT|IOT|BUS|FPE|ILL|TRAP|SYS)|EXC(EPTION)?_[A-Z]|\bBUG\b|raised [A-Z]|forrtl: |\] Error [1-9]|[cC]0000[0-4]\h\h\b|-10737|32212",
    r"|signal (SEGV|ABRT|BUS|FPE|ILL)|fault address|[a-z](Error|Exception)([:@)(]|(?m:$))|[tT]raceback[ :]|TRAP: |Runtime error \d",
    r"|[sS]ig(nal)?_?[hH]andler|_sigtramp|__restore_rt|\b(raise|gsignal)( \(|\(|\+| \+)",
    r"|(?i:signal[ :=(#]+(number )?\d|segfault|(segment(ation)?|page|protection|access|hard|bus|usage) ?(fault|violation)|bus error",
    r"|illegal instr|point exception|stack overflow|invalid (memory )?access|\b(fatal|crash(ed)?|panic(ked)?|abort(ing|ed)|unhandled|uncaught)\b",
    r"|wasm trap|(read|write) of size|unaddressable|(data|prefetch) abort|abnormal(ly)? termin|termin\w+ abnormal",
    r"|(un|ir)recoverable|critical error|runtime error|exception error|core dumped|dump(ed|ing) core",
    r"|assert(ion)?[ :(]|(check|invariant|precondition|verify) fail|exception in thread|internal (compiler )?error|error termination|exit(ed with)? (code|status):? [1-9])",
);

/// The kind unless a signal is named, when the line is a crash, its pattern, and a sample. The
/// first that fits a line has it.
#[rustfmt::skip]
const ENDINGS: &[(&str, Counts, &str, &str)] = &[
    ("", Counts::UnlessTestPasses, concat!(
        r"(?i)\b(?:caught|received|got|(?:crashed|killed|terminated|died|exited|aborted) (?:with|by|of|on|from|due to)) (?:(?:a|deadly|fatal|unexpected) )*",
        r"(?:signal[ :=(#']*(?:number )?)?(?P<signal>SIG[A-Z]{3,4}\b|\d+\b)",
    ), "Caught signal 11 (Segmentation fault)"),
    ("", Counts::WithStack, concat!(
        r"(?P<signal>\bSIG(?:SEGV|ABRT|IOT|BUS|FPE|ILL|TRAP|SYS)\b|\bEXC_(?:BAD_\w+|ARITHMETIC)|\bEXCEPTION_[A-Z_]+|\b(?:0x)?[cC]0000[0-4]\h\h\b|-10737\d{5}\b|\b32212\d{5}\b",
        r"|(?i:segment(?:ation)? (?:fault|violation)|segfault|bus error|illegal instruction|floating.point exception|access ?violation|stack overflow|(?:page|protection|access) fault\b|invalid (?:memory )?access))",
    ), "Crash reason:  SIGSEGV /SEGV_MAPERR"),
    ("", Counts::WithStack, r"(?i)\bsignal[ :=(#]+(?:number )?(?P<signal>\d+|(?-i:SEGV|ABRT|BUS|FPE|ILL))\b", "Error: signal 11:"),
    ("SEGV", Counts::WithStack, r"(?i)\b(?:(?:data|prefetch) abort|fault address)\b", "Data abort in the cart"),
    ("invalid-access", Counts::WithStack, r"(?i)\binvalid (?:\w+ )?(?:read|write) of size|\bunaddressable access", "Invalid shared write of size 4"),
    ("assertion-failure", Counts::WithStack, r"(?i)\bassert(?:ion)?\b.*\bfail(?:ed|ure)\b|\bfailed (?:\w+_)?assert(?:ion)?\b|\b(?:d?check|verify|invariant|precondition) fail(?:ed|ure)|(?-i:\bASSERT(?:ION)?:)",
        "Assertion failure: count > 0, at cart.cpp:318"),
    ("uncaught-exception", Counts::WithStack, r"(?i:\b(?:unhandled|uncaught)\b|exception in thread|exception error:|fatal error: exception)|\braised [A-Z][A-Z_.]+\b", "Unhandled exception. System.FormatException"),
    ("panic", Counts::WithStack, r"(?i)\bpanic(?:ked)?\b", "thread 7 panic: reached unreachable code"),
    ("fatal-error", Counts::WithStack, concat!(
        r"(?i:\b(?:fatal|crash(?:ed)?|abort(?:ing|ed)|(?:hard|bus|usage) ?fault|(?:un|ir)recoverable|wasm trap|core dumped|dump(?:ed|ing) core)\b",
        r"|(?:critical|internal(?: compiler)?) error|error termination|abnormal(?:ly)? termin\w+|termin\w+ abnormal\w*)|\bBUG\b|forrtl: |Runtime error \d+ at|RUNTIME ERROR",
    ), "Fatal error. Out of cheese"),
    // An interpreter prints the same whether it logs an error or dies of it.
    ("uncaught-exception", Counts::WithEnding, r"[\w.:]*[a-z](?:Error|Exception)(?:[:@)]|\(\S*\):|$)|Traceback \(|stack traceback:", "ValueError: no cart"),
];

/// A frame of a signal's handler or of an abort, whose stack may come without any heading.
pub(super) const DYING_FRAME: &str =
    r"[sS]ig(?:nal)?_?[hH]andler\b|_sigtramp|__restore_rt|\b(?:raise|gsignal)(?: ?\(| ?\+)";

/// Words before those of an end that make the line a sentence about one.
const PROSE: &str = r"(?i)\b(?:the|a|if|when|should|will|would|may|fix|tests?|expect(?:ed|s)?)\b";

/// With these words, a line is about a crash that has not happened, or that was survived.
const SURVIVED: &str = concat!(
    r"(?i:\b(?:non-?fatal|not fatal|ignor(?:ed|ing)|recover(?:ed|ing)|continuing|retry(?:ing)?|simulat\w+|first.chance|install(?:ed|ing)|deprecated|no longer|fix(?:e[sd])? (?:an?|the))\b)",
    r"|==ABORTING|Caused by: |\{si_signo=|sigaction\(|\xe2\x9c[\x93\x94]|\bok\b|\bPASS|\[ +(?:RUN|OK|FAILED) +\]|:\d+: (?:fatal error|error|warning|note):",
);

/// A heading such as "Reactor stalled. Backtrace:", or a signal that asks for a dump.
const WARNING: &str = concat!(
    r"(?:(?i:\b(?:warn(?:ing)?|stall(?:ed)?|watchdog|blocked|slow)\b)|\bW\d{4} ).*(?i:stack|trace|called from)",
    r"|\bSIG(?:USR\d|TERM|INT|QUIT|ALRM|PROF|HUP)\b",
);

/// The level of a line after which its writer goes on, whatever else it says.
const WARNING_LEVEL: &str = r"\bWARN(?:ING)?\b|\[[Ww]arn(?:ing)?\]|[a-z]Warning:";

/// A status that is no signal's. It shows only that the stack just before it was the last.
const FAILURE: &str = r"(?i)\bexit(?:ed with)? (?:code|status):? [1-9]|\] Error [1-9]";

/// `margin` is the length of the line's prefix.
pub(super) fn read(line: &Line<'_>, margin: usize) -> Option<Header> {
    if pattern::is_match(SURVIVED, line.text) {
        return None;
    }
    let text = &line.text[margin..];
    let (kind, counts, fields) = ENDINGS.iter().find_map(|&(kind, counts, pattern, _)| {
        let fields = pattern::find(pattern, line.text).filter(|fields| is_said(line, fields))?;
        let Some(signal) = fields.get("signal") else {
            return Some((kind.into(), counts, fields));
        };
        // "Got 11 rows" names no signal, but a status of Windows speaks for itself.
        let is_bare_number = signal[0].is_ascii_digit()
            && !pattern::is_match("(?i)signal", fields.all())
            && (signal.len() < 8 || status::from_exit(signal).is_none());
        (!is_bare_number).then(|| (status::from_description(signal), counts, fields))
    })?;
    let (before, rest) = (&line.text[..fields.start()], &line.text[fields.end()..]);
    let is_survived = match kind {
        Kind::Signal(_) => !kind.is_fatal_signal(),
        _ => pattern::is_match(WARNING_LEVEL, before),
    };
    if is_survived {
        return Some(header(kind, text, Stage::Message, Counts::Never));
    }
    let is_prose = counts == Counts::UnlessTestPasses && pattern::is_match(PROSE, before);
    let counts = if is_prose { Counts::WithStack } else { counts };
    let cause = match kind {
        Kind::Exception | Kind::FatalError => {
            const TYPE: &str = r"(?P<type>\b[\w.:]*[A-Z]\w*(?:Exception|Error|_ERROR)\b)|exception (?P<name>[A-Z][\w.]+)";
            pattern::find(TYPE, text)
                .and_then(|it| it.text(&["type", "name"]))
                .map(Cause::Exception)
        }
        Kind::Panic => pattern::find(r"\w.*", rest)
            .map(|it| Cause::Panic(Header::new("", it.all(), Standing::ALONE).message)),
        _ => None,
    };
    let cause = words::find_condition(text).map(Cause::Assertion).or(cause);
    Some(Header { cause, ..header(kind, text, Stage::Message, counts) })
}

pub(super) fn read_warning(text: &[u8]) -> Option<Header> {
    pattern::is_match(WARNING, text)
        .then(|| header(Kind::default(), text, Stage::Message, Counts::Never))
}

pub(super) fn read_failure(text: &[u8]) -> Option<Header> {
    pattern::is_match(FAILURE, text)
        .then(|| header(Kind::UnknownSignal, text, Stage::Exit, Counts::WithStack))
}

fn header(kind: Kind, text: &[u8], stage: Stage, counts: Counts) -> Header {
    let standing = Standing::at(stage).by(Author::Unknown).counts(counts).vague().newly_read();
    Header { keys: Some(Vec::new()), ..Header::new(kind, text.trim_ascii(), standing) }
}

/// Whether the words are the program's own, and not part of a path, a name, a call or a quotation.
fn is_said(line: &Line<'_>, fields: &Fields<'_>) -> bool {
    let (before, after) = (&line.text[..fields.start()], &line.text[fields.end()..]);
    let is_joined = matches!(
        before,
        [.., b'/' | b'.' | b'@'] | [.., b'a'..=b'z', b'-'] | [.., b':', b':']
    ) && !before.ends_with(b"..")
        || matches!(after, [b'(' | b'/' | b'-', b'a'..=b'z' | b'"' | b')', ..] | [b'.', b'a'..=b'z' | b'A'..=b'Z', ..]);
    !is_joined && !line.is_quoted(fields.start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ending_reads_its_sample() {
        for &(kind, counts, _, sample) in ENDINGS {
            let header = read(&Line::of(sample.as_bytes()), 0).expect(sample);
            let expected = if kind.is_empty() { Kind::SEGV } else { kind.into() };
            assert_eq!((header.kind, header.standing.counts), (expected, counts), "{sample}");
            assert!(pattern::is_match(MARKS, sample.as_bytes()), "{sample}");
        }
    }

    #[test]
    fn a_name_or_a_survived_error_ends_nothing() {
        for line in [
            "Building src/panic.c",
            "got 11 rows",
            "unhandled event, ignored",
            "a.c:1:2: fatal error: b.h",
        ] {
            assert!(read(&Line::of(line.as_bytes()), 0).is_none(), "{line}");
        }
    }
}
